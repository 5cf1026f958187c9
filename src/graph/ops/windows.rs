//! Ops that reach along a dim in ways that factors cannot describe, so that it must stay whole.

use candle_core::Tensor;

use super::binary::broadcast;
use super::linear::product;
use super::parts::{bounds, spread};
use super::site::Outcome;
use super::{Call, Computed, Gradient, Kernel, Op};
use crate::device::DType;
use crate::diagnostic::Result;
use crate::graph::rule::FactorKind::{Free, Reduced, Whole};
use crate::graph::rule::{Dim, Linearity, Rule, bad_operands};
use crate::layout::{Reduce, python_index};

pub const OPS: &[Op] = &[
    Op {
        name: "conv2d",
        parameters: &["input", "weight", "stride", "padding", "dilation", "groups"],
        rule: conv2d,
        run: convolve,
        gradient: Gradient::each(convolution_gradient),
    },
    Op {
        name: "cumsum",
        parameters: &["input", "dim"],
        rule: cumsum,
        run: |k| Ok(vec![running_sums(k.value("input", k.result_type())?, k.input_dim("dim")?)?]),
        gradient: Gradient::each(|k, gradient, _| {
            let dim = k.input_dim("dim")?;
            Ok(running_sums(gradient.contiguous()?.flip(&[dim])?, dim)?.flip(&[dim])?)
        }),
    },
    // `input[..., a, b, ...]`, with the first of `indices` on `dim`.
    Op {
        name: "index",
        parameters: &["input", "indices", "dim"],
        rule: index,
        run: look_up,
        gradient: Gradient::each(index_gradient),
    },
    // `input` with a slice of it replaced by `src`.
    Op {
        name: "slice_scatter",
        parameters: &["input", "src", "dim", "start", "end"],
        rule: slice_scatter,
        run: |k| Ok(vec![with_slice(k, k.shard("input")?, &k.value("src", k.result_type())?)?]),
        gradient: Gradient::each(|k, gradient, of| {
            let dim = k.input_dim("dim")?;
            let (start, end, _) = bounds(k, gradient.dim(dim)?)?;
            let replaced = gradient.narrow(dim, start, end - start)?;
            if of == "src" {
                Ok(replaced)
            } else {
                with_slice(k, gradient, &replaced.zeros_like()?)
            }
        }),
    },
];

fn cumsum(call: &Call) -> Result<Rule> {
    let (input, mut rule) = (call.tensor("input")?, Rule::default());
    let dims = rule.free_except(&input.fact.shape, &[call.dim("dim", &input)?], Whole);
    rule.takes(&input, &dims, Linearity::Scales)?;
    let dtype = if input.fact.dtype.is_float() { input.fact.dtype } else { DType::I64 };
    Ok(rule.gives(dtype, &dims))
}

/// Each round doubles how far back a sum reaches. candle's own multiplies by a triangle of ones,
/// which takes the square of the length in memory and spreads an infinity as NaNs.
fn running_sums(mut sums: Tensor, dim: usize) -> Outcome<Tensor> {
    let (len, mut reach) = (sums.dim(dim)?, 1);
    while reach < len {
        sums = (&sums + sums.narrow(dim, 0, len - reach)?.pad_with_zeros(dim, reach, 0)?)?;
        reach *= 2;
    }
    Ok(sums)
}

fn slice_scatter(call: &Call) -> Result<Rule> {
    let (input, mut rule) = (call.tensor("input")?, Rule::default());
    let along = call.dim("dim", &input)?;
    let (start, end, _) = bounds(call, input.fact.shape[along])?;
    let dims = rule.free_except(&input.fact.shape, &[along], Whole);
    let mut part = dims.clone();
    part[along] = rule.dim(end - start, Whole);
    rule.takes(&input, &dims, Linearity::Adds)?;
    rule.takes(&call.tensor("src")?, &part, Linearity::Adds)?;
    Ok(rule.gives(input.fact.dtype, &dims))
}

fn with_slice(k: &Kernel, x: &Tensor, slice: &Tensor) -> Outcome<Tensor> {
    let dim = k.input_dim("dim")?;
    let (start, end, _) = bounds(k, x.dim(dim)?)?;
    let (before, after) = (x.narrow(dim, 0, start)?, x.narrow(dim, end, x.dim(dim)? - end)?);
    let mut parts = vec![before, slice.clone(), after];
    parts.retain(|part| part.elem_count() > 0);
    Ok(Tensor::cat(&parts, dim)?)
}

/// Stride, padding, dilation and groups. Each is the same on both sides of the window.
fn settings(call: &Call) -> Result<[usize; 4]> {
    let setting =
        |name, default| match call.get(name).map(|_| call.sizes(name)).transpose()?.as_deref() {
            None => Ok(default),
            Some([first, others @ ..])
                if others.iter().all(|other| other == first)
                    && (default..1 << 24).contains(first) =>
            {
                Ok(*first)
            }
            Some(_) => Err(bad_operands(format!("`{name}` must be one size for both dims"))),
        };
    Ok([
        setting("stride", 1)?,
        setting("padding", 0)?,
        setting("dilation", 1)?,
        setting("groups", 1)?,
    ])
}

fn conv2d(call: &Call) -> Result<Rule> {
    let ((input, [batch, channels, height, width]), (weight, [outputs, each, rows, columns])) =
        (call.sized("input")?, call.sized("weight")?);
    let ([stride, padding, dilation, groups], mut rule) = (settings(call)?, Rule::default());
    let places = |size: usize, window: usize| {
        let span = window.checked_sub(1)?.checked_mul(dilation)?.checked_add(1)?;
        Some((size + 2 * padding).checked_sub(span)? / stride + 1)
    };
    let fits = each.checked_mul(groups) == Some(channels) && outputs.is_multiple_of(groups);
    let (down, across) =
        places(height, rows).zip(places(width, columns)).filter(|_| fits).ok_or_else(|| {
            bad_operands(format!("{} does not fit a window of {}", input.fact, weight.fact))
        })?;
    let (batch, outputs) =
        (rule.dim(batch, Free), rule.dim(outputs, if groups == 1 { Free } else { Whole }));
    let channels = rule.dim(channels, if groups == 1 { Reduced(Reduce::Sum) } else { Whole });
    let [height, width, each_group, rows, columns, down, across] =
        [height, width, each, rows, columns, down, across].map(|size| rule.dim(size, Whole));
    rule.takes(&input, &[batch.clone(), channels.clone(), height, width], Linearity::Scales)?;
    rule.takes(
        &weight,
        &[outputs.clone(), if groups == 1 { channels } else { each_group }, rows, columns],
        Linearity::Scales,
    )?;
    Ok(rule.gives(input.fact.dtype, &[batch, outputs, down, across]))
}

fn convolve(k: &Kernel) -> Computed {
    let (x, [stride, padding, dilation, groups]) = (k.shard("input")?.contiguous()?, settings(k)?);
    if x.elem_count() == 0 {
        return Ok(vec![k.filled(0, 0.0)?]);
    }
    Ok(vec![x.conv2d(&k.shard("weight")?.contiguous()?, padding, stride, dilation, groups)?])
}

/// Each cell of the window is a matrix product. candle's own is wrong where a stride leaves a rest.
fn convolution_gradient(k: &Kernel, gradient: &Tensor, of: &str) -> Outcome<Tensor> {
    let ([stride, padding, dilation, groups], weight) = (settings(k)?, k.shard("weight")?);
    let (x, (batch, _, down, across)) = (k.shard("input")?, gradient.dims4()?);
    let padded = x.pad_with_zeros(2, padding, padding)?.pad_with_zeros(3, padding, padding)?;
    let (width, (outputs, each, rows, columns)) = (padded.dim(3)?, weight.dims4()?);
    let padded = padded.reshape((batch, groups, each, ()))?;
    let gradient = gradient.reshape((batch, groups, outputs / groups, down * across))?;
    let places = |cell: usize| {
        let (top, left) = (cell / columns * dilation, cell % columns * dilation);
        (0..down * across)
            .map(move |n| (top + n / across * stride) * width + left + n % across * stride)
    };
    if of == "weight" {
        let of_cell = |cell| -> Outcome<Tensor> {
            let indices = Tensor::from_iter(places(cell).map(|n| n as u32), x.device())?;
            Ok(product(&gradient, &padded.index_select(&indices, 3)?.t()?)?.sum(0)?)
        };
        let cells = (0..rows * columns).map(of_cell).collect::<Outcome<Vec<_>>>()?;
        return Ok(Tensor::stack(&cells, 3)?.reshape(weight.shape())?);
    }
    let (weight, mut total) =
        (weight.reshape((1, groups, outputs / groups, each, ()))?, padded.zeros_like()?);
    for cell in 0..rows * columns {
        let part = product(&weight.get_on_dim(4, cell)?.t()?, &gradient)?;
        total = (total + spread(&part, &padded, 3, places(cell))?)?;
    }
    let total = total.reshape((batch, groups * each, (), width))?;
    Ok(total.narrow(2, padding, x.dim(2)?)?.narrow(3, padding, x.dim(3)?)?)
}

fn index(call: &Call) -> Result<Rule> {
    let (input, indices, mut rule) =
        (call.tensor("input")?, call.tensors("indices")?, Rule::default());
    let indexed: Vec<_> = (call.dim("dim", &input)?..).take(indices.len()).collect();
    let is_index = |dtype: DType| !dtype.is_float() && dtype != DType::Bool;
    if indexed[0] + indices.len() > input.fact.shape.len()
        || !indices.iter().all(|index| is_index(index.fact.dtype))
    {
        return Err(bad_operands("`indices` must be integer tensors, at most one for each dim"));
    }
    let mut dims = rule.free_except(&input.fact.shape, &indexed, Whole);
    let picked: Vec<Dim> = rule.free(
        &indices.iter().fold(Vec::new(), |shape, index| broadcast(&shape, &index.fact.shape)),
    );
    rule.takes(&input, &dims, Linearity::Scales)?;
    indices.iter().try_for_each(|index| rule.broadcasts(index, &picked, Linearity::None))?;
    dims.splice(indexed[0]..indexed[0] + indices.len(), picked);
    Ok(rule.gives(input.fact.dtype, &dims))
}

/// Where each picked element lies among the indexed dims, once they are merged; and their shape.
fn flat_places(k: &Kernel) -> Outcome<(Vec<u32>, Vec<usize>)> {
    let (x, first, indices) = (k.shard("input")?, k.input_dim("dim")?, &k.site.operands[1..]);
    let shape = indices.iter().fold(Vec::new(), |shape, index| broadcast(&shape, index.dims()));
    let mut flat = vec![0u32; shape.iter().product()];
    for (index, &len) in indices.iter().zip(&x.dims()[first..]) {
        let positions = index.broadcast_as(&shape[..])?.flatten_all()?.to_vec1::<i64>()?;
        for (place, index) in flat.iter_mut().zip(positions) {
            let outside = || format!("index {index} lies outside a dim of {len}");
            *place = *place * len as u32 + python_index(index, len).ok_or_else(outside)? as u32;
        }
    }
    Ok((flat, shape))
}

fn index_gradient(k: &Kernel, gradient: &Tensor, _: &str) -> Outcome<Tensor> {
    let (x, first, (flat, _)) = (k.shard("input")?, k.input_dim("dim")?, flat_places(k)?);
    let merged = x.flatten(first, first + k.site.operands.len() - 2)?;
    let mut shape = merged.dims().to_vec();
    shape[first] = flat.len();
    let places = flat.into_iter().map(|place| place as usize);
    Ok(spread(&gradient.reshape(shape)?, &merged, first, places)?.reshape(x.shape())?)
}

fn look_up(k: &Kernel) -> Computed {
    let (x, first, indices) = (k.shard("input")?, k.input_dim("dim")?, &k.site.operands[1..]);
    let (flat, shape) = flat_places(k)?;
    let (before, after) = (&x.dims()[..first], &x.dims()[first + indices.len()..]);
    let merged = x.flatten(first, first + indices.len() - 1)?.contiguous()?;
    Ok(vec![
        merged
            .index_select(&Tensor::new(flat, x.device())?, first)?
            .reshape([before, &shape, after].concat())?,
    ])
}

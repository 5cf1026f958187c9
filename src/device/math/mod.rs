//! The arithmetic that a run spends its time in. On the CPU it has kernels of our own, which pick
//! their instructions at run time and share rayon's threads. Elsewhere it is candle's.

mod blocks;
mod matrix;
mod product;
mod rows;
mod tile;

use candle_core::{D, DType, Result, Tensor};
pub use product::product;
pub use rows::of_each_row;
use rows::{has_kernels, map_rows};
use rten_simd::{SimdOp, SimdUnaryOp};
use rten_vecmath::{MaxNum, Sigmoid, Silu, Softmax, SumExpSub};

/// A weight may be kept in the 16 bits that it is stored in.
pub fn widened(tensor: &Tensor) -> Result<Tensor> {
    if is_narrow(tensor) { tensor.to_dtype(DType::F32) } else { Ok(tensor.clone()) }
}

pub fn is_narrow(tensor: &Tensor) -> bool {
    matches!(tensor.dtype(), DType::BF16 | DType::F16)
}

/// `kernel` on pairs of elements, if `right` can be broadcast to `left`.
fn paired(
    left: &Tensor,
    right: &Tensor,
    kernel: impl Fn(f32, f32) -> f32 + Sync,
) -> Option<Result<Tensor>> {
    let fits = right.rank() <= left.rank() && right.broadcast_as(left.shape()).is_ok();
    (fits && has_kernels(&[left, right])).then(|| {
        map_rows([left, right], left.dim(D::Minus1)?, |[left, right], made| match *right {
            [only] => {
                made.iter_mut().zip(left).for_each(|(made, &left)| *made = kernel(left, only))
            }
            _ => made
                .iter_mut()
                .zip(left.iter().zip(right))
                .for_each(|(made, (&left, &right))| *made = kernel(left, right)),
        })
    })
}

pub fn add(left: &Tensor, right: &Tensor) -> Result<Tensor> {
    paired(left, right, |a, b| a + b).unwrap_or_else(|| left.broadcast_add(right))
}

pub fn sub(left: &Tensor, right: &Tensor) -> Result<Tensor> {
    paired(left, right, |a, b| a - b).unwrap_or_else(|| left.broadcast_sub(right))
}

pub fn mul(left: &Tensor, right: &Tensor) -> Result<Tensor> {
    paired(left, right, |a, b| a * b).unwrap_or_else(|| left.broadcast_mul(right))
}

pub fn scaled(x: &Tensor, factor: f64) -> Result<Tensor> {
    mul(x, &Tensor::new(factor as f32, x.device())?)
}

/// Along the last dim, which is kept with size 1.
pub fn dot(left: &Tensor, right: &Tensor) -> Result<Tensor> {
    const LANES: usize = 16;
    if !has_kernels(&[left, right]) || left.dims() != right.dims() {
        return left.broadcast_mul(right)?.sum_keepdim(D::Minus1);
    }
    map_rows([left, right], 1, |[left, right], made| {
        let mut sums = [0f32; LANES];
        for (left, right) in left.chunks(LANES).zip(right.chunks(LANES)) {
            sums.iter_mut().zip(left.iter().zip(right)).for_each(|(sum, (a, b))| *sum += a * b);
        }
        made[0] = sums.iter().sum();
    })
}

/// `kernel` changes a copy of each row.
fn changed(x: &Tensor, kernel: impl Fn(&mut [f32]) + Sync) -> Result<Tensor> {
    map_rows([x], x.dim(D::Minus1)?, |[row], made| {
        made.copy_from_slice(row);
        kernel(made);
    })
}

pub fn silu(x: &Tensor) -> Result<Tensor> {
    if has_kernels(&[x]) { changed(x, |row| Silu {}.map_mut(row)) } else { x.silu() }
}

pub fn silu_slope(x: &Tensor) -> Result<Tensor> {
    if !has_kernels(&[x]) {
        let gate = candle_nn::ops::sigmoid(x)?;
        return ((x * (1.0 - &gate)?)? + 1.0)? * gate;
    }
    map_rows([x], x.dim(D::Minus1)?, |[row], gates| {
        gates.copy_from_slice(row);
        Sigmoid {}.map_mut(gates);
        gates.iter_mut().zip(row).for_each(|(gate, x)| *gate *= 1.0 + x * (1.0 - *gate));
    })
}

/// Along the last dim.
pub fn softmax(x: &Tensor) -> Result<Tensor> {
    match has_kernels(&[x]) {
        true => changed(x, |row| _ = Softmax::new_mut(row).dispatch()),
        false => softmax_in_parts(x, i32::MAX as usize),
    }
}

/// candle's CUDA kernel indexes with an `int`, so it gets at most `most` elements at a time.
fn softmax_in_parts(x: &Tensor, most: usize) -> Result<Tensor> {
    if x.elem_count() <= most {
        return candle_nn::ops::softmax_last_dim(&x.contiguous()?);
    }
    let rows = x.reshape(((), x.dim(D::Minus1)?))?;
    let (count, each) = (rows.dim(0)?, (most / rows.dim(1)?).max(1));
    let part = |first| {
        candle_nn::ops::softmax_last_dim(&rows.narrow(0, first, each.min(count - first))?)
    };
    Tensor::cat(&(0..count).step_by(each).map(part).collect::<Result<Vec<_>>>()?, 0)?
        .reshape(x.shape())
}

/// That of `scores` + `mask`. As in PyTorch's attention, a row that is all masked gives zeros.
pub fn masked_softmax(scores: &Tensor, mask: &Tensor) -> Result<Tensor> {
    if !has_kernels(&[scores, mask]) || mask.dim(D::Minus1)? != scores.dim(D::Minus1)? {
        let shares = softmax(&scores.broadcast_add(mask)?)?;
        let is_open = mask.max_keepdim(D::Minus1)?.gt(f32::NEG_INFINITY)?;
        return is_open.broadcast_as(shares.shape())?.where_cond(&shares, &shares.zeros_like()?);
    }
    map_rows([scores, mask], scores.dim(D::Minus1)?, |[scores, mask], made| {
        if let Some(last) = mask.iter().rposition(|&added| added != f32::NEG_INFINITY) {
            let open = &mut made[..=last];
            open.iter_mut()
                .zip(scores.iter().zip(mask))
                .for_each(|(sum, (score, added))| *sum = score + added);
            Softmax::new_mut(open).dispatch();
        }
    })
}

/// Along the last dim, which goes.
pub fn log_sum_exp(x: &Tensor) -> Result<Tensor> {
    if !has_kernels(&[x]) {
        return x.log_sum_exp(D::Minus1);
    }
    let sums = map_rows([x], 1, |[row], made| {
        let peak = MaxNum::new(row).dispatch();
        made[0] = peak + SumExpSub::new(row, peak).dispatch().ln();
    });
    sums?.squeeze(D::Minus1)
}

/// With a row's halves as (a, b): (a, b) * `straight` + (-b, a) * `across`.
pub fn rotated(x: &Tensor, straight: &Tensor, across: &Tensor) -> Result<Tensor> {
    let (width, half) = (x.dim(D::Minus1)?, x.dim(D::Minus1)? / 2);
    if !has_kernels(&[x, straight, across])
        || [straight, across].iter().any(|it| it.dims().last() != Some(&width))
    {
        let turned = Tensor::cat(
            &[x.narrow(D::Minus1, half, half)?.neg()?, x.narrow(D::Minus1, 0, half)?],
            D::Minus1,
        )?;
        return x.broadcast_mul(straight)? + turned.broadcast_mul(across)?;
    }
    map_rows([x, straight, across], width, |[x, straight, across], made| {
        for (start, other, sign) in [(0, half, -1.0), (half, 0, 1.0)] {
            let terms = x[start..]
                .iter()
                .zip(&straight[start..])
                .zip(x[other..].iter().zip(&across[start..]));
            for (made, ((x, straight), (other, across))) in
                made[start..start + half].iter_mut().zip(terms)
            {
                *made = x * straight + sign * other * across;
            }
        }
    })
}

/// Calls `work` on one of rayon's threads. A kernel that is called from outside them has to sleep
/// until they are done, which takes longer than a small kernel does.
pub fn among_threads<T: Send>(device: &candle_core::Device, work: impl FnOnce() -> T + Send) -> T {
    if device.is_cpu() { rayon::scope(|_| work()) } else { work() }
}

#[cfg(test)]
mod tests;

//! Applies a kernel to the rows of broadcast, strided tensors, on several threads.

use candle_core::{D, DType, Layout, Result, Storage, Tensor, bail};
use rayon::prelude::*;

/// Fewer elements are not worth handing to another thread.
const LEAST_SHARED: usize = 1 << 14;

pub fn has_kernels(tensors: &[&Tensor]) -> bool {
    let suits = |tensor: &&Tensor| {
        tensor.device().is_cpu() && tensor.dtype() == DType::F32 && tensor.elem_count() > 0
    };
    tensors[0].rank() > 0 && tensors.iter().all(suits)
}

/// Where item `index` of the first `leading` dims starts, counted row-major.
pub fn offset(layout: &Layout, leading: usize, mut index: usize) -> usize {
    let mut offset = layout.start_offset();
    for (size, stride) in layout.dims()[..leading].iter().zip(layout.stride()).rev() {
        offset += index % size * stride;
        index /= size;
    }
    offset
}

/// Filled by all threads, since one alone would keep the others waiting.
pub fn zeros(count: usize) -> Vec<f32> {
    rayon::iter::repeat_n(0.0, count).with_min_len(LEAST_SHARED).collect()
}

type RowAt<'a, const N: usize> = &'a (dyn Fn(usize) -> [&'a [f32]; N] + Sync);

/// Each input keeps its own last dim, and is broadcast to the first one's others. `visit` gets those
/// dims, and a way to each row.
fn with_rows<const N: usize, T>(
    inputs: [&Tensor; N],
    visit: impl FnOnce(&[usize], RowAt<N>) -> T,
) -> Result<T> {
    let Some((_, leading)) = inputs[0].dims().split_last() else { bail!("a scalar has no rows") };
    let aligned = |input: &&Tensor| {
        let (last, stride) = (input.dims().last().copied().unwrap_or(1), input.stride().last());
        let dense =
            if last == 1 || stride == Some(&1) { (*input).clone() } else { input.contiguous()? };
        dense.broadcast_as([leading, &[last]].concat())
    };
    let inputs = inputs.iter().map(aligned).collect::<Result<Vec<_>>>()?;
    let held: Vec<_> = inputs.iter().map(Tensor::storage_and_layout).collect();
    let mut sources = Vec::new();
    for (storage, layout) in &held {
        let Storage::Cpu(storage) = &**storage else { bail!("a kernel's input is not on the CPU") };
        sources.push((storage.as_slice::<f32>()?, *layout));
    }
    let row_of = |input: usize, row: usize| {
        let (elements, layout) = sources[input];
        &elements[offset(layout, leading.len(), row)..][..layout.dims()[leading.len()]]
    };
    Ok(visit(leading, &|row| std::array::from_fn(|input| row_of(input, row))))
}

/// `kernel` gets a row of each input, and a row of `width` zeros to fill.
pub fn map_rows<const N: usize>(
    inputs: [&Tensor; N],
    width: usize,
    kernel: impl Fn([&[f32]; N], &mut [f32]) + Sync,
) -> Result<Tensor> {
    let fewest = LEAST_SHARED.div_ceil(inputs[0].dim(D::Minus1)?);
    with_rows(inputs, |leading, row_at| {
        let mut made = zeros(leading.iter().product::<usize>() * width);
        let rows = made.par_chunks_mut(width).enumerate().with_min_len(fewest);
        rows.for_each(|(row, made)| kernel(row_at(row), made));
        Tensor::from_vec(made, [leading, &[width]].concat(), inputs[0].device())
    })?
}

/// What `kernel` gives for each row, in order. The inputs are f32 on the CPU, and not empty.
pub fn of_each_row<const N: usize, T: Send>(
    inputs: [&Tensor; N],
    kernel: impl Fn([&[f32]; N]) -> T + Sync,
) -> Result<Vec<T>> {
    let fewest = LEAST_SHARED.div_ceil(inputs[0].dim(D::Minus1)?);
    with_rows(inputs, |leading, row_at| {
        let rows = (0..leading.iter().product::<usize>()).into_par_iter().with_min_len(fewest);
        rows.map(|row| kernel(row_at(row))).collect()
    })
}

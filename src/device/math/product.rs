//! The matrix product of two tensors, whose leading dims are broadcast.

use candle_core::{CpuStorage, D, DType, Layout, Result, Shape, Storage, Tensor, bail};
use rayon::prelude::*;

use super::blocks::multiply;
use super::matrix::{Elements, Matrix};
use super::rows::{offset, zeros};
use crate::diagnostic::words;

/// On the CPU, either may be a 16-bit weight. The result is f32.
pub fn product(left: &Tensor, right: &Tensor) -> Result<Tensor> {
    let depth = left.dim(D::Minus1)?;
    if depth != right.dim(D::Minus2)? {
        let [left, right] = [left, right].map(|x| words::dims(x.dims()));
        bail!("shapes {left} and {right} cannot be multiplied")
    }
    if right.rank() == 2 && left.rank() != 2 {
        let leading = &left.dims()[..left.rank() - 1];
        let flat = product(&left.reshape((leading.iter().product::<usize>(), depth))?, right)?;
        return flat.reshape([leading, &[right.dim(1)?]].concat());
    }
    let is_float = |x: &Tensor| matches!(x.dtype(), DType::F32 | DType::BF16 | DType::F16);
    if left.device().is_cpu() && is_float(left) && is_float(right) {
        return on_cpu(left, right);
    }
    // candle misreads a transposed batch against a broadcast matrix, and takes no slice of columns.
    let dense = |x: &Tensor| {
        if x.rank() == 2 && x.t()?.is_contiguous() { Ok(x.clone()) } else { x.contiguous() }
    };
    dense(left)?.broadcast_matmul(&dense(right)?)
}

fn on_cpu(left: &Tensor, right: &Tensor) -> Result<Tensor> {
    let batch_of = |x: &Tensor| Shape::from(&x.dims()[..x.rank() - 2]);
    let batch = batch_of(left).broadcast_shape_binary_op(&batch_of(right), "matmul")?;
    let [rows, columns] = [left.dim(D::Minus2)?, right.dim(D::Minus1)?];
    let [left, right] = [left, right].map(|x| {
        let dense =
            if x.stride()[x.rank() - 2..].contains(&1) { x.clone() } else { x.force_contiguous()? };
        dense.broadcast_as([batch.dims(), &x.dims()[x.rank() - 2..]].concat())
    });
    let (left, right, threads) = (left?, right?, rayon::current_num_threads());
    let (of_left, of_right) = (left.storage_and_layout(), right.storage_and_layout());
    let (left_elements, right_elements) = (elements(&of_left.0)?, elements(&of_right.0)?);
    let mut made = zeros(batch.elem_count() * rows * columns);
    let each = threads.div_ceil(batch.elem_count().max(1));
    made.par_chunks_mut((rows * columns).max(1)).enumerate().for_each(|(index, sum)| {
        multiply(
            matrix(left_elements, of_left.1, index),
            matrix(right_elements, of_right.1, index),
            sum,
            each,
        )
    });
    Tensor::from_vec(made, [batch.dims(), &[rows, columns]].concat(), left.device())
}

fn elements(storage: &Storage) -> Result<Elements<'_>> {
    Ok(match storage {
        Storage::Cpu(CpuStorage::F32(all)) => Elements::F32(all),
        Storage::Cpu(CpuStorage::BF16(all)) => Elements::Bf16(all),
        Storage::Cpu(CpuStorage::F16(all)) => Elements::F16(all),
        _ => bail!("only floats on the CPU can be multiplied"),
    })
}

fn matrix<'a>(elements: Elements<'a>, layout: &Layout, index: usize) -> Matrix<'a> {
    let leading = layout.dims().len() - 2;
    let [shape, strides] =
        [layout.dims(), layout.stride()].map(|all| [all[leading], all[leading + 1]]);
    Matrix { elements, start: offset(layout, leading, index), shape, strides }
}

//! Our kernels against candle's plain operations in f64.

use candle_core::{D, DType, Device, Result, Tensor};

use super::*;

fn random(shape: &[usize], seed: u64) -> Tensor {
    let mut random = fastrand::Rng::with_seed(seed);
    let values = (0..shape.iter().product()).map(|_: usize| 4.0 * random.f32() - 2.0);
    Tensor::from_iter(values, &Device::Cpu).unwrap().reshape(shape).unwrap()
}

fn exact(x: &Tensor) -> Tensor {
    x.to_dtype(DType::F64).unwrap().contiguous().unwrap()
}

#[track_caller]
fn assert_close(got: Result<Tensor>, want: Result<Tensor>) {
    let (got, want) = (exact(&got.unwrap()), want.unwrap());
    assert_eq!(got.dims(), want.dims());
    let [got, want] = [got, want].map(|x| x.flatten_all().unwrap().to_vec1::<f64>().unwrap());
    let scale = want.iter().fold(1.0, |most, x| x.abs().max(most));
    assert!(got.iter().zip(&want).all(|(a, b)| (a - b).abs() < 1e-5 * scale));
}

#[test]
fn products_are_right_across_tiles_chunks_blocks_and_threads() {
    let sizes = [
        [1, 1, 1],
        [13, 65, 33],
        [2, 130, 75],
        [70, 3, 5],
        [3, 1100, 14],
        [2, 1030, 170],
        [170, 1030, 2],
        [100, 70, 80],
    ];
    for ([rows, depth, columns], number) in sizes.into_iter().zip(0..) {
        for (flips, dtype) in [
            ([0, 0], DType::F32),
            ([0, 1], DType::BF16),
            ([1, 0], DType::F16),
            ([1, 1], DType::F32),
        ] {
            // Each is a slice of a larger matrix, as a shard is.
            let operand = |[rows, columns]: [usize; 2], is_flipped: bool, dtype| {
                let stored = if is_flipped { [columns, rows] } else { [rows, columns] };
                let whole = random(&stored.map(|size| size + 2), number).to_dtype(dtype).unwrap();
                let part = whole.narrow(0, 1, stored[0]).unwrap().narrow(1, 2, stored[1]).unwrap();
                if is_flipped { part.t().unwrap() } else { part }
            };
            let left = operand([rows, depth], flips[0] == 1, DType::F32);
            let right = operand([depth, columns], flips[1] == 1, dtype);
            assert_close(product(&left, &right), exact(&left).matmul(&exact(&right)));
        }
    }
}

#[test]
fn batches_are_broadcast_and_may_be_strided() {
    let (left, right) =
        (random(&[2, 5, 3, 7], 1).transpose(1, 2).unwrap(), random(&[3, 4, 7], 2).t().unwrap());
    assert_close(product(&left, &right), exact(&left).broadcast_matmul(&exact(&right)));
    let repeated = random(&[1, 1], 3).broadcast_as((7, 4)).unwrap();
    assert_close(product(&left, &repeated), exact(&left).broadcast_matmul(&exact(&repeated)));
}

#[test]
fn kernels_on_rows_agree_with_their_general_forms() {
    let x = (random(&[3, 2, 38], 1) * 20.0).unwrap().transpose(0, 1).unwrap();
    let (table, column) = (random(&[3, 38], 2), random(&[2, 1, 1], 3));
    for function in [silu, silu_slope, softmax, log_sum_exp] {
        assert_close(function(&x), function(&exact(&x)));
    }
    for function in [add, sub, mul, dot] {
        for other in [&x, &table, &column] {
            assert_close(function(&x, other), function(&exact(&x), &exact(other)));
        }
    }
    let other = random(&[38], 4);
    assert_close(rotated(&x, &table, &other), rotated(&exact(&x), &exact(&table), &exact(&other)));
    // The first row is all masked.
    let is_open = table
        .gt(0.0)
        .unwrap()
        .broadcast_mul(&Tensor::new(&[[0u8], [1], [1]], &Device::Cpu).unwrap());
    let mask = is_open.unwrap().to_dtype(DType::F32).unwrap().log().unwrap();
    assert_close(masked_softmax(&x, &mask), masked_softmax(&exact(&x), &exact(&mask)));
    let sums = masked_softmax(&x, &mask).and_then(|shares| shares.sum(D::Minus1));
    assert_close(sums, Tensor::new(&[[0.0, 1.0, 1.0]; 2], &Device::Cpu));
}

#[test]
fn a_nan_is_never_lost() {
    let x = Tensor::new(&[1.0, f32::NAN, 2.0], &Device::Cpu).unwrap();
    for function in [silu, silu_slope, softmax, log_sum_exp] {
        assert!(function(&x).unwrap().sum_all().unwrap().to_scalar::<f32>().unwrap().is_nan());
    }
}

#[test]
fn a_softmax_in_parts_is_that_of_the_whole() {
    let logs = Tensor::arange(1f32, 25.0, &candle_core::Device::Cpu).unwrap().log().unwrap();
    let shares = softmax_in_parts(&logs.reshape((2, 3, 4)).unwrap(), 17).unwrap();
    let last = &shares.to_vec3::<f32>().unwrap()[1][2];
    assert!(
        last.iter().zip([21.0, 22.0, 23.0, 24.0]).all(|(got, n)| (got - n / 90.0).abs() < 1e-6)
    );
}

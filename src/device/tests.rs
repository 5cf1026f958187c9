//! The CPU's stacking. `tests/program/gpu.rs` holds the GPU's against it.

use super::*;

fn stacked(rows: &[Tensor]) -> (Vec<usize>, Vec<i64>) {
    let tensor =
        Device::cpu().stack(&[Column::new(rows.iter().collect()).unwrap()]).unwrap().0.remove(0);
    (tensor.shape.clone(), tensor.values().unwrap().into_iter().map(Scalar::as_i64).collect())
}

fn pad(value: i64, side: Side, at_least: usize) -> Pad {
    Pad { value, side, at_least }
}

#[test]
fn masks_and_positions_are_made_around_the_padding() {
    let left = pad(0, Side::Left, 4);
    assert_eq!(
        stacked(&[3, 1].map(|n| Tensor::ones(DType::F16, vec![n]).padded(left))).1,
        [0, 1, 1, 1, 0, 0, 0, 1]
    );
    assert_eq!(
        stacked(&[3, 2].map(|n| Tensor::positions(n).padded(left))).1,
        [0, 0, 1, 2, 0, 0, 0, 1]
    );
}

#[test]
fn missing_choices_are_copies_of_the_first() {
    let row = |shape: &[usize], values: &[i16]| {
        Tensor::new(shape, values)
            .unwrap()
            .padded(pad(-1, Side::Right, 0))
            .with_choices_up_to(0)
            .unwrap()
    };
    let rows = [row(&[3, 1], &[1, 2, 3]), row(&[2, 2], &[4, 5, 6, 7])];
    assert_eq!(stacked(&rows), (vec![2, 3, 2], vec![1, -1, 2, -1, 3, -1, 4, 5, 6, 7, 4, 5]));
}

#[test]
fn a_field_past_the_limit_is_refused_before_anything_is_allocated() {
    let row = Tensor::ones(DType::I64, vec![1]).padded(pad(0, Side::Right, usize::MAX / 2));
    assert!(matches!(Column::new(vec![&row; 4]), Err(Misfit::TooLarge { .. })));
}

#[test]
fn a_summary_is_exact_at_the_extremes_and_sets_nans_aside() {
    let floats =
        Tensor::new(&[5], &[-1.5_f32, f32::NAN, 0.0, 8.0, -2.5]).unwrap().summary().unwrap();
    assert_eq!(
        floats,
        Summary {
            range: Some((Scalar::Float(-2.5), Scalar::Float(8.0))),
            mean: 1.0,
            zeros: 1,
            nans: 1
        }
    );
    let ints = Tensor::new(&[2], &[i64::MAX - 1, -3]).unwrap().summary().unwrap();
    assert_eq!(ints.range, Some((Scalar::Int(-3), Scalar::Int(i64::MAX - 1))));
}

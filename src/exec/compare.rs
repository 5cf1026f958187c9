//! Holds each rank's shard against its piece of the unsharded run.

use std::collections::HashMap;

use candle_core::{DType, Device, Result, Tensor};

use super::mesh;
use crate::device::math;
use crate::diagnostic::{Code, Diagnostic, Subject, words};
use crate::layout::Sharding;
use crate::plan::{Plan, StepId, ValueId};

/// The largest difference that counts as rounding, as a share of each token's values in the whole
/// run, and as a root mean square over the tokens.
/// `docs/benchmarks.md` has what real models reach.
pub const TOLERANCE: f64 = 1e-3;
/// A result near zero is judged as if it were this share of its operands, which may have cancelled.
const CANCELLATION: f64 = 1e-2;

/// The first step at which the sharded run departs from the whole one.
#[derive(Clone, Debug)]
pub struct Divergence {
    pub step: StepId,
    pub value: ValueId,
    /// Of the job's mesh.
    pub ranks: Vec<usize>,
    pub kind: Departure,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Departure {
    Values(Difference),
    Shape { held: Vec<usize>, wanted: Vec<usize> },
    Failed(String),
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Difference {
    pub largest: f64,
    pub relative: f64,
}

/// The positions that depart, with how the first does, and the largest difference among the others.
pub fn compare(
    whole: &Tensor,
    shards: &[Tensor],
    sharding: &Sharding,
    operands: &[Tensor],
) -> Result<(Vec<(usize, Departure)>, f64)> {
    let shapes = shards.iter().enumerate().filter_map(|(position, shard)| {
        let (held, wanted) = (shard.dims().to_vec(), sharding.shard_at(position).shape());
        (held != wanted).then_some((position, Departure::Shape { held, wanted }))
    });
    let mut departures: Vec<_> = shapes.collect();
    if !departures.is_empty() {
        return Ok((departures, 0.0));
    }
    let (mut judged, mut rounding) = (HashMap::new(), 0f64);
    for (position, shard) in mesh::reduced(shards, sharding)?
        .iter()
        .enumerate()
        .filter(|(_, shard)| shard.id() != whole.id())
    {
        let key = (shard.id(), sharding.shard_at(position).ranges);
        if !judged.contains_key(&key) {
            judged.insert(
                key.clone(),
                difference(shard, &mesh::piece(whole, sharding, position)?, operands)?,
            );
        }
        match judged[&key] {
            difference if difference.relative <= TOLERANCE => {
                rounding = rounding.max(difference.relative)
            }
            difference => departures.push((position, Departure::Values(difference))),
        }
    }
    Ok((departures, rounding))
}

/// What `judge` gives for each token of these tensors, which have one shape.
fn of_each_token<const N: usize, T: Send>(
    tensors: [&Tensor; N],
    judge: impl Fn([&[f32]; N]) -> T + Sync,
) -> Result<Vec<T>> {
    if tensors[0].elem_count() == 0 {
        return Ok(Vec::new());
    }
    let readable =
        |tensor: &&Tensor| tensor.to_device(&Device::Cpu)?.to_dtype(DType::F32)?.unsqueeze(0);
    let tensors = tensors.iter().map(readable).collect::<Result<Vec<_>>>()?;
    math::of_each_row(std::array::from_fn(|index| &tensors[index]), judge)
}

/// The largest error, and the sums of the squares of the errors and of the wanted values.
type Errors = (f32, f64, f64);

/// In f32 and in lanes, which the compiler vectorizes. `None` where f32 would not do.
fn errors_of_usual(actual: &[f32], wanted: &[f32]) -> Option<Errors> {
    const LANES: usize = 16;
    let ((actual, []), (wanted, [])) = (actual.as_chunks::<LANES>(), wanted.as_chunks::<LANES>())
    else {
        return None;
    };
    let [mut largest, mut errors, mut squares] = [[0f32; LANES]; 3];
    for (got, want) in actual.iter().zip(wanted) {
        for lane in 0..LANES {
            let error = (got[lane] - want[lane]).abs();
            largest[lane] = if error > largest[lane] { error } else { largest[lane] };
            errors[lane] += error * error;
            squares[lane] += want[lane] * want[lane];
        }
    }
    let [errors, squares] =
        [errors, squares].map(|lanes| lanes.into_iter().map(f64::from).sum::<f64>());
    let is_usual = errors.is_finite() && squares.is_finite() && squares > 1e-12;
    is_usual.then(|| (largest.into_iter().fold(0.0, f32::max), errors, squares))
}

fn errors_of(actual: &[f32], wanted: &[f32]) -> Errors {
    if let Some(errors) = errors_of_usual(actual, wanted) {
        return errors;
    }
    let (mut largest, mut errors, mut squares) = (0f32, 0f64, 0f64);
    for (&got, &want) in actual.iter().zip(wanted) {
        // The same infinity, or a NaN in both, is no difference.
        let error =
            if got == want || (got.is_nan() && want.is_nan()) { 0.0 } else { (got - want).abs() };
        let error = if error.is_nan() { f32::INFINITY } else { error };
        largest = largest.max(error);
        errors += f64::from(error).powi(2);
        squares += if want.is_finite() { f64::from(want).powi(2) } else { 0.0 };
    }
    (largest, errors, squares)
}

/// A token is one row along the last dim. Each is judged on its own scale, so that a huge
/// activation in one hides nothing in the others.
pub fn difference(got: &Tensor, want: &Tensor, operands: &[Tensor]) -> Result<Difference> {
    let tokens = of_each_token([got, want], |[actual, wanted]| errors_of(actual, wanted))?;
    let width = want.dims().last().map_or(1, |&width| width.max(1));
    let largest = tokens.iter().fold(0f32, |most, token| most.max(token.0)).into();
    if largest == 0.0 {
        return Ok(Difference::default());
    }
    // A token that is smaller than `floor` is judged as if it were that large.
    let relative_to = |floor: f64| {
        let shares = tokens.iter().map(|(_, errors, squares)| errors / squares.max(floor));
        (shares.filter(|share| !share.is_nan()).sum::<f64>() / tokens.len() as f64).sqrt()
    };
    let mut floor = usual(tokens.iter().map(|token| token.2).collect());
    if !got.dtype().is_float() {
        return Ok(Difference { largest, relative: relative_to(floor).max(1.0) });
    } else if relative_to(floor) > TOLERANCE {
        for operand in operands.iter().filter(|operand| operand.dtype().is_float()) {
            floor = floor.max(usual_square(operand)? * CANCELLATION.powi(2) * width as f64);
        }
    }
    Ok(Difference { largest, relative: relative_to(floor) })
}

/// The median of those that are not zero.
fn usual(mut sizes: Vec<f64>) -> f64 {
    sizes.retain(|&size| size > 0.0);
    let middle = sizes.len() / 2;
    if sizes.is_empty() { 0.0 } else { *sizes.select_nth_unstable_by(middle, f64::total_cmp).1 }
}

/// The mean square of the usual token's values. A mask's huge values do not count.
fn usual_square(tensor: &Tensor) -> Result<f64> {
    let mean_square = |[token]: [&[f32]; 1]| {
        let ordinary = token.iter().filter(|value| value.abs() < 1e30);
        ordinary.map(|&value| f64::from(value).powi(2)).sum::<f64>() / token.len() as f64
    };
    Ok(usual(of_each_token([tensor], mean_square)?))
}

impl Divergence {
    pub fn kind_name(&self) -> &'static str {
        match self.kind {
            Departure::Values(_) => "values",
            Departure::Shape { .. } => "shape",
            Departure::Failed(_) => "failure",
        }
    }

    pub fn difference(&self) -> Option<Difference> {
        if let Departure::Values(difference) = self.kind { Some(difference) } else { None }
    }

    pub fn diagnostic(&self, plan: &Plan) -> Diagnostic {
        let step = plan.flow.step(self.step);
        let ranks = match &self.ranks[..] {
            [only] => format!("rank {only}"),
            all if all.len() <= 8 => format!("ranks {}", words::join(all, ", ")),
            all => format!("{}, from {}", words::count(all.len(), "rank"), all[0]),
        };
        let message = match &self.kind {
            Departure::Values(Difference { largest, relative }) => {
                format!(
                    "on {ranks} it differs from the unsharded run by {:.1}%, and by up to {}",
                    relative * 100.0,
                    words::number(*largest)
                )
            }
            Departure::Shape { held, wanted } => format!(
                "on {ranks} it has shape {}, where {} is needed",
                words::dims(held),
                words::dims(wanted)
            ),
            Departure::Failed(reason) => format!("on {ranks} it fails: {reason}"),
        };
        let name = &plan.graph.expr(step.expr).name;
        let cause = plan.foretold(self.step);
        let help = cause.map_or(
            "this is the first expr to go wrong; look at its operands in the Graph pane".to_owned(),
            |cause| format!("this is the first expr to go wrong, as `{}` foretold", cause.code()),
        );
        let finding = Diagnostic::new(Code::Diverged, message)
            .context(plan.step_name(step))
            .about(Subject::Op(name.clone()))
            .help(help);
        cause.and_then(|cause| cause.location.as_deref()).into_iter().fold(finding, Diagnostic::at)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_huge_token_hides_no_error_in_the_others() {
        let tokens = |small: f32| {
            let values = [[1e4, 1e4], [small; 2], [small; 2], [small; 2]];
            Tensor::new(&values, &candle_core::Device::Cpu).unwrap()
        };
        let found = difference(&tokens(1.5), &tokens(1.0), &[tokens(1.0)]).unwrap();
        // Three tokens of four are off by a half.
        assert!((found.relative - (0.75f64 * 0.25).sqrt()).abs() < 1e-6, "{found:?}");
    }

    #[test]
    fn the_relative_difference_is_the_same_at_any_scale_and_length() {
        for (scale, length) in [(1.0, 64), (1.0, 63), (1e-25, 64), (1e25, 64)] {
            let [got, want] = [5.0, 4.0].map(|value: f32| {
                Tensor::full(value * scale, length, &candle_core::Device::Cpu).unwrap()
            });
            let Difference { largest, relative } = difference(&got, &want, &[]).unwrap();
            assert!(
                (relative - 0.25).abs() < 1e-6 && (largest / f64::from(scale) - 1.0).abs() < 1e-6,
                "{scale}"
            );
        }
    }
}

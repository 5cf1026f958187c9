//! Cross-entropy. A run that takes the loss of a model's logits uses these functions too.

use candle_core::{D, DType as Stored, Tensor};

use super::gradient::indicator;
use super::lookup::by_label;
use super::site::Outcome;
use super::{Gradient, Op, Saved};
use crate::device::{DType, IGNORED_LABEL, math};
use crate::graph::rule::{FactorKind, Linearity, Rule};

pub(super) const OPS: &[Op] = &[
    // Each position's loss, not reduced.
    Op {
        name: "cross_entropy",
        parameters: &["input", "target"],
        rule: |call| by_label(call, FactorKind::Whole, Linearity::None),
        run: |k| Ok(vec![cross_entropy(k.shard("input")?, k.shard("target")?)?]),
        gradient: Gradient::each(|k, gradient, _| {
            cross_entropy_gradient(k.shard("input")?, k.shard("target")?, gradient)
        })
        .saving(&[Saved::Intermediate, Saved::Operand(1)])
        .with_temporaries(1),
    },
    Op {
        name: "shift_labels",
        parameters: &["input"],
        rule: |call| {
            let ((labels, last), mut rule) = (call.with_last_dim("input")?, Rule::default());
            let dims = rule.free_except(&labels.fact.shape, &[last], FactorKind::Whole);
            rule.takes(&call.indices("input")?, &dims, Linearity::None)?;
            Ok(rule.gives(DType::I64, &dims))
        },
        run: |k| Ok(vec![shifted(k.shard("input")?)?]),
        gradient: Gradient::ZERO,
    },
];

/// Each position gets the next one's label.
pub fn shifted(labels: &Tensor) -> Outcome<Tensor> {
    let labels = labels.to_dtype(Stored::I64)?;
    let end =
        Tensor::full(IGNORED_LABEL, labels.narrow(D::Minus1, 0, 1)?.shape(), labels.device())?;
    let padded = Tensor::cat(&[&labels, &end], D::Minus1)?;
    Ok(padded.narrow(D::Minus1, 1, labels.dim(D::Minus1)?)?)
}

/// Each position's loss, which is 0 where its label is ignored.
pub fn cross_entropy(logits: &Tensor, labels: &Tensor) -> Outcome<Tensor> {
    let (classes, is_counted) = classes(logits, labels)?;
    let picked = logits.contiguous()?.gather(&classes, D::Minus1)?.squeeze(D::Minus1)?;
    let losses = (math::log_sum_exp(logits)? - picked)?;
    Ok(is_counted.where_cond(&losses, &losses.zeros_like()?)?)
}

/// That of the logits, from the `gradient` of each position's loss.
pub fn cross_entropy_gradient(
    logits: &Tensor,
    labels: &Tensor,
    gradient: &Tensor,
) -> Outcome<Tensor> {
    let (classes, is_counted) = classes(logits, labels)?;
    let weights = (gradient * indicator(is_counted)?)?.unsqueeze(D::Minus1)?;
    let shares = math::mul(&math::softmax(logits)?, &weights)?.contiguous()?;
    shares.scatter_add_set(&classes, &weights.neg()?, D::Minus1)?;
    Ok(shares)
}

/// The labels as indices, with 0 for one that is ignored, and which of them count.
fn classes(logits: &Tensor, labels: &Tensor) -> Outcome<(Tensor, Tensor)> {
    let (labels, count) = (labels.to_dtype(Stored::I64)?, logits.dim(D::Minus1)?);
    let class = |label: i64| match u32::try_from(label) {
        Ok(class) if (class as usize) < count => Ok(class),
        _ if label == IGNORED_LABEL => Ok(0),
        _ => Err(format!("the label {label} lies outside the {count} classes of the logits")),
    };
    let classes = labels.flatten_all()?.to_vec1()?.into_iter().map(class);
    let shape = [labels.dims(), &[1]].concat();
    let classes = Tensor::from_vec(classes.collect::<Result<_, _>>()?, shape, labels.device())?;
    Ok((classes, labels.ne(IGNORED_LABEL)?))
}

//! GLM's `my_collate`, as fill rules: missing choices are copies of the first.

use crate::data::{Field, Instance};
use crate::device::{DType, Pad, Side, Tensor};
use crate::diagnostic::Result;

pub fn collate(instances: &mut [Instance]) -> Result<()> {
    let shape_of = |instance: &Instance, name| Some(instance.get(name)?.tensor()?.filled_shape());
    let counts = |instances: &[Instance], name| {
        instances
            .iter()
            .map(|instance| shape_of(instance, name)?.first().copied())
            .collect::<Option<Vec<_>>>()
    };
    let mut at_least = 0;
    if instances
        .first()
        .and_then(|first| shape_of(first, "text"))
        .is_some_and(|shape| shape.len() == 2)
        && let Some(counts) = counts(instances, "text")
    {
        at_least = fill_choices(instances, &counts, |name| name != "label")?;
    }
    // The decoder's choices get a `loss_mask` only if their numbers differ.
    let counts: Vec<_> = counts(instances, "dec_text")
        .into_iter()
        .flatten()
        .map(|count| count.max(at_least))
        .collect();
    if counts.iter().any(|count| *count != counts[0]) {
        fill_choices(instances, &counts, |name| name.starts_with("dec_"))?;
    }
    Ok(())
}

/// Gives the largest count.
fn fill_choices(
    instances: &mut [Instance],
    counts: &[usize],
    is_per_choice: impl Fn(&str) -> bool,
) -> Result<usize> {
    let most = counts.iter().copied().max().unwrap_or(0);
    for (instance, &count) in instances.iter_mut().zip(counts) {
        // An empty list has no first entry to copy, and stays empty.
        let per_choice = instance
            .tensors()
            .into_iter()
            .filter(|(name, tensor)| is_per_choice(name) && tensor.filled_shape() != [0]);
        let marked: Vec<_> = per_choice
            .map(|(name, tensor)| Ok((name, tensor.with_choices_up_to(most)?)))
            .collect::<Result<_>>()?;
        marked.into_iter().for_each(|(name, tensor)| instance.set(name, Field::Tensor(tensor)));
        instance.set(
            "loss_mask",
            Tensor::ones(DType::I64, vec![count]).padded(Pad {
                value: 0,
                side: Side::Right,
                at_least: most,
            }),
        );
    }
    Ok(most)
}

//! What a collator does to a batch's samples before they are stacked.

use super::batch::Sample;
use crate::data::{Built, Field, Instance, LoaderConfig, Mark, Packing, Recipe, SamplerKind};
use crate::device::{DType, IGNORED_LABEL, Pad, Scalar, Side, Tensor};
use crate::diagnostic::Result;

/// The slots of a batch, each with its fields.
pub type Slots = Vec<(Sample, Instance)>;

/// A preference batch is all the chosen sequences, and then all the rejected ones.
pub fn into_slots(samples: Vec<(Vec<usize>, Built)>) -> Slots {
    let (mut slots, mut rejected) = (Vec::new(), Vec::new());
    for (rows, built) in samples {
        rejected.extend(built.rejected.map(|other| {
            (
                Sample { rows: rows.clone(), sequence: other.sequence, choices: Vec::new() },
                other.instance,
            )
        }));
        slots.push((
            Sample { rows, sequence: built.sequence, choices: built.choices },
            built.instance,
        ));
    }
    slots.extend(rejected);
    slots
}

/// `slots` are a causal model's, and there is at least one.
pub fn collate(mut slots: Slots, settings: &LoaderConfig, recipe: &Recipe) -> Result<Slots> {
    let has_labels = slots[0].1.has("labels");
    let is_flat = settings.padding_free && has_labels;
    if is_flat {
        slots = vec![flattened(slots, recipe)?];
    }
    let longest = slots.iter().map(|(_, fields)| length(fields)).max().unwrap_or(0);
    let width = settings.padded_width(longest);
    let is_trls_pack =
        settings.sampler == SamplerKind::Trainer && recipe.packing == Some(Packing::BestFit);
    for (_, fields) in &mut slots {
        if is_flat || is_trls_pack {
            count_through_padding(fields, width, recipe.pad.side)?;
        }
        fields.for_each_leaf("", &mut |_, field| {
            if let Field::Tensor(tensor) = field
                && let Some(pad) = tensor.pad().filter(|_| settings.pad_to_multiple_of > 1)
            {
                *tensor = tensor.clone().padded(Pad { at_least: width, ..pad });
            }
        });
    }
    Ok(slots)
}

fn length(fields: &Instance) -> usize {
    fields.get("input_ids").and_then(Field::tensor).map_or(0, Tensor::len)
}

fn values(fields: &Instance, name: &str) -> Result<Option<Vec<Scalar>>> {
    fields.get(name).and_then(Field::tensor).map(Tensor::values).transpose()
}

fn counting(length: usize) -> Vec<Scalar> {
    (0..length as i64).map(Scalar::Int).collect()
}

fn row_of(values: Vec<Scalar>, pad: Pad) -> Tensor {
    Tensor::from_scalars(DType::I64, vec![values.len()], values.into_iter()).padded(pad)
}

/// One row, in which positions start again for each sequence.
fn flattened(slots: Slots, recipe: &Recipe) -> Result<(Sample, Instance)> {
    let mut joined = Sample::default();
    let (mut labels, mut positions) = (Vec::new(), Vec::new());
    for (sample, fields) in slots {
        let (sequence, start) = (&mut joined.sequence, positions.len());
        let inner = sample.sequence.boundaries.iter().map(|boundary| start + boundary);
        sequence.boundaries.extend((start > 0).then_some(start).into_iter().chain(inner));
        sequence.ids.extend(sample.sequence.kept().map(|(id, _)| id));
        sequence.marks.extend(sample.sequence.kept().map(|(_, mark)| mark));
        joined.rows.extend(sample.rows);
        labels.extend(values(&fields, "labels")?.unwrap_or_default());
        positions.extend(values(&fields, "position_ids")?.unwrap_or(counting(length(&fields))));
    }
    // Nothing of its sequence comes before a first token to predict it from.
    for first in (0..positions.len()).filter(|&index| positions[index] == Scalar::Int(0)) {
        (labels[first], joined.sequence.marks[first]) = (Scalar::Int(IGNORED_LABEL), Mark::Masked);
    }
    let mut fields = Instance::new();
    fields.set("input_ids", Tensor::tokens(joined.sequence.ids[..].into()).padded(recipe.pad));
    fields.set("labels", row_of(labels, Pad { value: IGNORED_LABEL, ..recipe.pad }));
    fields.set("position_ids", row_of(positions, Pad { value: 0, ..recipe.pad }));
    Ok((joined, fields))
}

/// With no attention mask, TRL keeps the padding apart by numbering it as one more sequence.
fn count_through_padding(fields: &mut Instance, width: usize, side: Side) -> Result<()> {
    fields.remove("attention_mask");
    let positions = values(fields, "position_ids")?.unwrap_or_default();
    let padding = counting(width - positions.len());
    let all = if side == Side::Left { [padding, positions] } else { [positions, padding] };
    fields.set("position_ids", row_of(all.concat(), Pad { value: 0, side, at_least: width }));
    Ok(())
}

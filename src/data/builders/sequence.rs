//! A row's tokens with what becomes of each, and the fields that a causal model gets from them.

use std::ops::Range;
use std::sync::Arc;

use super::{Built, Recipe};
use crate::data::{Instance, Packing};
use crate::device::IGNORED_LABEL;
use crate::device::{DType, Pad, Scalar, Side, Tensor};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mark {
    Trained,
    /// The model sees it, but is not trained to give it.
    Masked,
    Cut,
    Padding,
}

#[derive(Clone, Debug, Default)]
pub struct Sequence {
    pub ids: Vec<u32>,
    pub marks: Vec<Mark>,
    /// The row's own, one for each of `ids`. Otherwise a token that is trained is its own label.
    pub labels: Option<Vec<i64>>,
    /// In a pack, where each document but the first starts.
    pub boundaries: Vec<usize>,
    /// Far more is cut off than was tokenized.
    pub has_more: bool,
}

impl Sequence {
    pub fn new(ids: Vec<u32>, mark: impl Fn(usize) -> Mark) -> Self {
        Self { marks: (0..ids.len()).map(mark).collect(), ids, ..Self::default() }
    }

    pub fn count(&self, mark: Mark) -> usize {
        self.marks.iter().filter(|&&other| other == mark).count()
    }

    pub fn kept(&self) -> impl Iterator<Item = (u32, Mark)> {
        self.ids
            .iter()
            .copied()
            .zip(self.marks.iter().copied())
            .filter(|(_, mark)| *mark != Mark::Cut)
    }

    /// One for each token that is kept.
    pub fn kept_labels(&self) -> impl Iterator<Item = i64> {
        let label = |(index, mark): (usize, &Mark)| match mark {
            Mark::Cut => None,
            Mark::Trained => {
                Some(self.labels.as_ref().map_or(self.ids[index].into(), |it| it[index]))
            }
            Mark::Masked | Mark::Padding => Some(IGNORED_LABEL),
        };
        self.marks.iter().enumerate().filter_map(label)
    }

    /// Cuts within `body`: transformers spares the tokens that the tokenizer adds. TRL's packing does not.
    pub(super) fn truncate(&mut self, body: Range<usize>, recipe: &Recipe) {
        let (body, side) = match recipe.packing {
            None => (body, recipe.truncation_side),
            Some(Packing::BestFit) => (0..self.ids.len(), Side::Right),
            Some(Packing::Wrapped) => return,
        };
        let excess = self.ids.len().saturating_sub(recipe.max_length).min(body.len());
        let cut = match side {
            Side::Left => body.start..body.start + excess,
            Side::Right => body.end - excess..body.end,
        };
        self.marks[cut].fill(Mark::Cut);
    }

    pub fn into_built(self, recipe: &Recipe) -> Built {
        let ids: Arc<[u32]> = self.kept().map(|(id, _)| id).collect();
        let length = ids.len();
        let labels = self.count(Mark::Trained);
        let mut instance = token_fields(ids, recipe.pad);
        let padded = |values: &mut dyn Iterator<Item = i64>, value| {
            Tensor::from_scalars(DType::I64, vec![length], values.map(Scalar::Int))
                .padded(Pad { value, ..recipe.pad })
        };
        if labels < length || self.labels.is_some() {
            instance.set("labels", padded(&mut self.kept_labels(), IGNORED_LABEL));
        }
        if recipe.packing == Some(Packing::BestFit) {
            let start_of = |index| {
                self.boundaries[..self.boundaries.partition_point(|&start| start <= index)]
                    .last()
                    .unwrap_or(&0)
            };
            instance.set(
                "position_ids",
                padded(&mut (0..length).map(|index| (index - start_of(index)) as i64), 0),
            );
        } else if recipe.position_ids {
            instance.set(
                "position_ids",
                Tensor::positions(length).padded(Pad { value: 0, ..recipe.pad }),
            );
        }
        Built { instance, sequence: self, length, labels, ..Built::default() }
    }
}

/// Only the ids are stored. The device makes the mask and the labels from them.
pub fn token_fields(ids: Arc<[u32]>, pad: Pad) -> Instance {
    let mut instance = Instance::new();
    instance.set("input_ids", Tensor::tokens(ids.clone()).padded(pad));
    instance.set(
        "attention_mask",
        Tensor::ones(DType::I64, vec![ids.len()]).padded(Pad { value: 0, ..pad }),
    );
    instance.set("labels", Tensor::tokens(ids).padded(Pad { value: IGNORED_LABEL, ..pad }));
    instance
}

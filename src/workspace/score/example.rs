//! What the model is given of a row, and what it is to predict.

use crate::data::{Built, Field, InputsConfig, Mark};
use crate::device::{IGNORED_LABEL, Scalar};
use crate::models::{LABELS, POSITION_IDS};

/// What the model's output is held against.
#[derive(Clone, Copy, PartialEq)]
pub enum Prediction {
    NextToken,
    SameToken,
    Class,
}

pub struct Example {
    pub ids: Vec<u32>,
    pub targets: Vec<Target>,
    /// Only where they do not simply count up, as in a row that is packed already.
    pub positions: Option<Vec<i64>>,
    /// Without a mask, a restart of the positions keeps documents apart.
    pub has_mask: bool,
}

pub struct Target {
    /// The position whose output predicts it.
    pub from: usize,
    pub class: u32,
    /// The token that its loss is shown on, among those that the row keeps.
    pub shown_on: Option<usize>,
}

fn integers(built: &Built, name: &str) -> Option<Vec<i64>> {
    let tensor =
        built.instance.get(name).and_then(Field::tensor).filter(|it| it.shape().len() == 1)?;
    Some(tensor.values().ok()?.into_iter().map(Scalar::as_i64).collect())
}

impl Example {
    /// One, or one for each choice or each side of a pair. Also gives the one that is the row's own.
    pub fn all_of(
        built: &Built,
        config: &InputsConfig,
        prediction: Prediction,
        max_length: usize,
    ) -> (Vec<Self>, usize) {
        if built.choices.is_empty() || prediction == Prediction::Class {
            let sides = [built].into_iter().chain(built.rejected.as_deref());
            return (
                sides.map(|side| Self::of_side(side, config, prediction, max_length)).collect(),
                0,
            );
        }
        let choices = built.choices.iter().map(|choice| {
            let target = |(from, class): (usize, &Option<u32>)| {
                Some(Target { from, class: (*class)?, shown_on: Some(from) })
            };
            let targets = choice.targets.iter().enumerate().filter_map(target).collect();
            Self { ids: choice.ids.clone(), targets, positions: None, has_mask: true }
        });
        (choices.collect(), built.choices.iter().position(|choice| choice.is_right).unwrap_or(0))
    }

    /// Puts each target's loss on its token.
    pub fn on_tokens(&self, losses: &[f32]) -> Vec<Option<f32>> {
        let mut on_tokens = Vec::new();
        for (at, &loss) in self.targets.iter().map(|target| target.shown_on).zip(losses) {
            if let Some(at) = at {
                on_tokens.resize(at, None);
                on_tokens.push(Some(loss));
            }
        }
        on_tokens
    }

    fn of_side(
        built: &Built,
        config: &InputsConfig,
        prediction: Prediction,
        max_length: usize,
    ) -> Self {
        let field = |input| integers(built, config.field_for(input));
        let (tokens, labels): (Vec<i64>, Vec<i64>) =
            match field("input_ids").filter(|_| built.sequence.ids.is_empty()) {
                Some(tokens) => (tokens.clone(), field(LABELS).unwrap_or(tokens)),
                None => {
                    let kept = built.sequence.kept().zip(built.sequence.kept_labels());
                    // A document that is packed whole may be of any length.
                    let real = kept
                        .take_while(|((_, mark), _)| *mark != Mark::Padding)
                        .take(max_length.max(2));
                    real.map(|((id, _), label)| (i64::from(id), label)).unzip()
                }
            };
        let mask = field("attention_mask");
        let is_seen = |&at: &usize| mask.as_ref().is_none_or(|mask| mask.get(at) != Some(&0));
        let seen: Vec<_> = (0..tokens.len()).filter(is_seen).collect();
        // An id that is none fails in the model, and is then the row's finding.
        let id = |number: i64| u32::try_from(number).unwrap_or(u32::MAX);
        let target = |(place, &at): (usize, &usize)| {
            let label = *labels.get(at).filter(|&&label| label != IGNORED_LABEL)?;
            let from = place.checked_sub(usize::from(prediction == Prediction::NextToken))?;
            Some(Target { from, class: id(label), shown_on: Some(at) })
        };
        let targets = match prediction {
            Prediction::Class => Vec::from_iter(built.class.map(|class| Target {
                from: 0,
                class: id(class),
                shown_on: None,
            })),
            _ => seen.iter().enumerate().filter_map(target).collect(),
        };
        let positions = field(POSITION_IDS)
            .map(|all| Vec::from_iter(seen.iter().filter_map(|&at| all.get(at).copied())));
        Self {
            ids: seen.iter().map(|&at| id(tokens[at])).collect(),
            targets,
            positions: positions.filter(|given| {
                given.len() == seen.len() && !given.iter().copied().eq(0..given.len() as i64)
            }),
            has_mask: mask.is_some(),
        }
    }
}

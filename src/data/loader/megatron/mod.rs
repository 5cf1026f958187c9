//! Megatron-LM's `GPTDataset`, and its blend of several.

mod prefix;

use std::sync::{Mutex, OnceLock, PoisonError};

use self::prefix::{Prefix, Windows};
use super::numpy::normalized;
use super::packing::Piece;
use crate::data::builders::checks;
use crate::data::{Built, Instance, LoaderConfig, Mark, Sequence, Task};
use crate::device::{DType, Scalar, Tensor};
use crate::diagnostic::{Code, Diagnostic, Result, words};

/// Megatron builds this much more of each prefix than its weight asks for.
const SURPLUS: f64 = 1.005;
/// The blend's state is kept once in this many samples, since each depends on all before it.
const SAVE_EVERY: usize = 4096;

#[derive(Clone, Debug, PartialEq)]
pub struct BlendRules {
    /// How many the whole run takes.
    pub samples: usize,
    pub length: usize,
    pub seed: u32,
    pub training_share: f64,
    /// For each prefix, unless the blend is unweighted.
    pub weights: Option<Vec<f64>>,
}

#[derive(Debug)]
pub struct Blend {
    rules: BlendRules,
    /// Each is shuffled when a sample of it is first wanted.
    prefixes: Vec<(Prefix, OnceLock<Result<Windows>>)>,
    weights: Vec<f64>,
    len: usize,
    /// How many samples each prefix has given, before every [`SAVE_EVERY`]th.
    saved: Mutex<Vec<Vec<usize>>>,
}

impl Blend {
    pub fn of(task: &Task, rules: &BlendRules) -> Result<Self> {
        let given = rules.weights.as_deref().map(normalized);
        let prefix = |index: usize| {
            let at = &task.config.parts[index].path.at;
            let (first_row, mut lengths) = task.file.token_counts(index).map_err(|it| it.at(at))?;
            let trained = (rules.training_share * lengths.len() as f64).round_ties_even();
            lengths.truncate(trained as usize);
            let tokens = lengths.iter().map(|&length| length as usize).sum();
            if tokens == 0 {
                let empty = Diagnostic::new(Code::NoSteps, "its training split has no token");
                return Err(empty.at(at).help("give training a larger share in `split`"));
            }
            let wanted = match &given {
                Some(weights) => {
                    Some(((rules.samples as f64 * weights[index]).ceil() * SURPLUS).ceil() as usize)
                }
                None => (task.config.parts.len() == 1).then_some(rules.samples),
            };
            Ok(Prefix { first_row, lengths, tokens, wanted })
        };
        let prefixes = (0..task.config.parts.len()).map(prefix).collect::<Result<Vec<_>>>()?;
        let sizes = || prefixes.iter().map(|prefix| prefix.samples(rules.length));
        let len = if given.is_some() { rules.samples } else { rules.samples.min(sizes().sum()) };
        let weights = given.unwrap_or_else(|| sizes().map(|size| size as f64).collect());
        Ok(Self {
            rules: rules.clone(),
            saved: Mutex::new(vec![vec![0; prefixes.len()]]),
            prefixes: prefixes.into_iter().map(|prefix| (prefix, OnceLock::new())).collect(),
            weights: normalized(&weights),
            len,
        })
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// Gives `sample` to the prefix that is furthest behind its weight, and says which that is.
    fn draw(&self, sample: usize, taken: &mut [usize]) -> usize {
        let (mut chosen, mut greatest) = (0, f64::NEG_INFINITY);
        for (index, (weight, &count)) in self.weights.iter().zip(&*taken).enumerate() {
            let lag = weight * sample.max(1) as f64 - count as f64;
            if lag > greatest {
                (chosen, greatest) = (index, lag);
            }
        }
        taken[chosen] += 1;
        chosen
    }

    /// The prefix that `sample` comes from, and its number there.
    fn source(&self, sample: usize) -> (usize, usize) {
        if self.prefixes.len() == 1 {
            return (0, sample);
        }
        let mut saved = self.saved.lock().unwrap_or_else(PoisonError::into_inner);
        let nearest = (sample / SAVE_EVERY).min(saved.len() - 1);
        let mut taken = saved[nearest].clone();
        for earlier in nearest * SAVE_EVERY..sample {
            self.draw(earlier, &mut taken);
            if earlier + 1 == saved.len() * SAVE_EVERY {
                saved.push(taken.clone());
            }
        }
        let prefix = self.draw(sample, &mut taken);
        (prefix, taken[prefix] - 1)
    }

    fn windows(&self, index: usize) -> Result<(&Prefix, &Windows)> {
        let (prefix, windows) = &self.prefixes[index];
        let windows = windows.get_or_init(|| prefix.shuffled(self.rules.length, self.rules.seed));
        Ok((prefix, windows.as_ref().map_err(Clone::clone)?))
    }

    pub fn pieces(&self, sample: usize) -> Result<Vec<Piece>> {
        let (index, number) = self.source(sample);
        let (prefix, windows) = self.windows(index)?;
        windows.pieces(prefix, number).ok_or_else(|| {
            let has = words::count(prefix.samples(self.rules.length), "sample");
            let message = format!("the blend asks prefix {index} for more than its {has}");
            Diagnostic::new(Code::NoSteps, message).help("Megatron fails here too; add data")
        })
    }

    /// The samples that hold any of `row`.
    pub fn holding(&self, row: usize) -> Result<Vec<usize>> {
        let index = self.prefixes.partition_point(|(prefix, _)| prefix.first_row <= row) - 1;
        let (prefix, windows) = self.windows(index)?;
        let numbers = windows.holding(prefix, row - prefix.first_row);
        let mut taken = vec![0; self.prefixes.len()];
        let holds = |&sample: &usize| {
            self.draw(sample, &mut taken) == index
                && numbers.binary_search(&(taken[index] - 1)).is_ok()
        };
        Ok((0..self.len).filter(holds).collect())
    }

    pub fn build(&self, sample: usize, task: &Task, settings: &LoaderConfig) -> Result<Built> {
        let (mut sequence, pieces) = (Sequence::default(), self.pieces(sample)?);
        for Piece { row, tokens } in &pieces {
            sequence.boundaries.extend((!sequence.ids.is_empty()).then_some(sequence.ids.len()));
            sequence.ids.extend(task.file.tokens(*row as usize, tokens.clone())?);
        }
        let (ids, length) = (&sequence.ids, self.rules.length);
        let needs_eod = settings.eod_mask_loss || settings.reset_position_ids;
        let eod = needs_eod.then(|| task.recipe.special("eos")).transpose()?;
        let is_trained = |input: &u32| !settings.eod_mask_loss || Some(*input) != eod;
        let positions = ids[..length].iter().scan(0, |next, &id| {
            let position = *next;
            *next = if settings.reset_position_ids && Some(id) == eod { 0 } else { position + 1 };
            Some(Scalar::Int(position))
        });
        let mask = ids[..length].iter().map(|input| Scalar::Int(is_trained(input).into()));
        let mut instance = Instance::new();
        instance.set("tokens", Tensor::tokens(ids[..length].into()));
        instance.set("labels", Tensor::tokens(ids[1..].into()));
        instance.set("loss_mask", Tensor::from_scalars(DType::F32, vec![length], mask));
        instance.set("position_ids", Tensor::from_scalars(DType::I64, vec![length], positions));
        // A token is a label if the loss counts at the one before it.
        let mark = |input| if is_trained(input) { Mark::Trained } else { Mark::Masked };
        sequence.marks = [Mark::Masked].into_iter().chain(ids[..length].iter().map(mark)).collect();
        let fault = checks::out_of_range(ids.iter().map(|&id| id.into()), &task.recipe);
        let findings = Vec::from_iter(fault.map(|it| task.point_at(pieces[0].row as usize, it)));
        let labels = sequence.count(Mark::Trained);
        Ok(Built { instance, sequence, length, labels, findings, ..Built::default() })
    }
}

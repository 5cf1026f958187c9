//! The step's one loss: token by token, on each rank, and where the backward pass starts.

use std::ops::Range;

use candle_core::{DType, Tensor};

use super::{Pass, Run, mesh};
use crate::device::{IGNORED_LABEL, failed, math};
use crate::diagnostic::{Code, Diagnostic, Result, words};
use crate::graph::loss::{cross_entropy, cross_entropy_gradient, shifted};
use crate::layout::{AxisRole, Layout, Sharding};
use crate::models::LABELS;
use crate::plan::{Objective, Tracking};

type Outcome<T> = std::result::Result<T, Box<dyn std::error::Error>>;

pub struct TokenLosses {
    /// Each row's tokens, with the loss of predicting each one that has a label.
    pub rows: Vec<Vec<(u32, Option<f32>)>>,
    /// For each data rank that is run.
    batches: Vec<RankRows>,
}

struct RankRows {
    replica: usize,
    first_row: usize,
    choices: Option<usize>,
}

pub(super) fn op_failed(error: Box<dyn std::error::Error>) -> Diagnostic {
    Diagnostic::new(Code::OpFailed, error.to_string().lines().next().unwrap_or_default())
}

fn counted(targets: &Tensor) -> Outcome<Tensor> {
    Ok(targets.ne(IGNORED_LABEL)?.to_dtype(DType::F32)?)
}

impl TokenLosses {
    /// As transformers takes it: over all labels of the step. NaN if there are none.
    pub fn mean(&self) -> f64 {
        let losses = self.rows.iter().flatten().filter_map(|(_, loss)| loss.map(f64::from));
        losses.clone().sum::<f64>() / losses.count() as f64
    }

    /// The rows of that slot of a data rank's batch: one, or one for each choice.
    pub fn rows_in_slot(&self, replica: usize, slot: usize) -> Range<usize> {
        let at = self.batches.iter().position(|batch| batch.replica == replica).unwrap_or(0);
        let end = self.batches.get(at + 1).map_or(self.rows.len(), |next| next.first_row);
        let (first, each) = (self.batches[at].first_row, self.batches[at].choices.unwrap_or(1));
        let start = first + slot.min((end - first).saturating_sub(1) / each) * each;
        start..end.min(start + each)
    }

    /// For a GLM batch, each slot's choices' log-probabilities. A slot may have fewer than others.
    pub fn choice_scores(&self, replica: usize) -> Option<Vec<Vec<f64>>> {
        let each = self.batches.iter().find(|batch| batch.replica == replica)?.choices?;
        let rows = self.rows_in_slot(replica, 0).start..self.rows_in_slot(replica, usize::MAX).end;
        let score = |row: &Vec<(u32, Option<f32>)>| {
            row.iter().filter_map(|(_, loss)| loss.map(|it| -f64::from(it))).reduce(|a, b| a + b)
        };
        Some(
            self.rows[rows]
                .chunks(each)
                .map(|slot| slot.iter().filter_map(score).collect())
                .collect(),
        )
    }
}

impl Pass {
    /// The label that each position is to predict, and by how much the labels are shifted for that.
    /// `None` for a model with no logits, or a batch with no labels.
    fn targets(&self) -> Option<Outcome<(Tensor, usize)>> {
        let (Objective::TokenLosses { is_causal, .. } | Objective::Logits { is_causal, .. }) =
            *self.plan.flow.objective.as_ref()?
        else {
            return None;
        };
        let (ids, labels) = (self.inputs.get("input_ids")?, self.inputs.get(LABELS)?);
        if labels.dims() != ids.dims() {
            let [labels, ids] = [labels, ids].map(|tensor| words::dims(tensor.dims()));
            return Some(Err(format!("the labels are {labels}, but the tokens are {ids}").into()));
        }
        let targets = if is_causal {
            shifted(labels)
        } else {
            labels.to_dtype(DType::I64).map_err(Into::into)
        };
        Some(targets.map(|targets| (targets, usize::from(is_causal))))
    }

    /// Each position's loss, from the objective's value.
    fn token_losses(&self, output: &Tensor, targets: &Tensor) -> Outcome<Tensor> {
        match self.plan.flow.objective {
            Some(Objective::Logits { .. }) => cross_entropy(output, targets),
            _ => Ok(output.clone()),
        }
    }

    /// The objective's gradient by one of the model's outputs.
    pub(super) fn seed(&self, output: &Tensor, labels: usize) -> Result<Tensor> {
        let seed = || match self.plan.flow.objective {
            Some(Objective::Scalar(_)) => Ok(output.ones_like()?),
            Some(Objective::Squares(_)) => {
                Ok((math::widened(output)? * (2.0 / output.elem_count() as f64))?)
            }
            ref objective => {
                let (targets, _) =
                    self.targets().ok_or("the batch has no labels to take a loss of")??;
                let shares = (counted(&targets)?
                    / Some(labels)
                        .filter(|&count| count > 0)
                        .ok_or("no token of the batch has a label")? as f64)?;
                match objective {
                    Some(Objective::Logits { .. }) => {
                        cross_entropy_gradient(output, &targets, &shares)
                    }
                    _ => Ok(shares),
                }
            }
        };
        seed().map_err(op_failed)
    }
}

impl Run {
    pub(super) fn counted_labels(&self) -> Result<usize> {
        let count = |targets: Outcome<(Tensor, usize)>| {
            Ok(counted(&targets?.0)?.sum_all()?.to_scalar::<f32>()? as usize)
        };
        self.passes
            .iter()
            .filter_map(|pass| pass.targets())
            .map(count)
            .sum::<Outcome<_>>()
            .map_err(op_failed)
    }

    /// Of the unsharded run. `None` for a model with no logits or a batch with no labels, or before
    /// the forward pass has ended.
    pub fn losses(&self) -> Option<Result<TokenLosses>> {
        let held = Some(self.held(self.plan().flow.objective.as_ref()?.values()[0]))
            .filter(|held| !held.is_empty())?;
        let mut all = TokenLosses { rows: Vec::new(), batches: Vec::new() };
        for (pass, held) in self.passes.iter().zip(held) {
            let rows = |(targets, shift): (Tensor, usize)| {
                let losses = pass.token_losses(&held.whole, &targets)?.to_vec2::<f32>()?;
                let [ids, targets] = [&pass.inputs["input_ids"], &targets]
                    .map(|it| it.to_dtype(DType::I64)?.to_vec2::<i64>());
                let row = |((ids, targets), losses): ((Vec<i64>, Vec<i64>), Vec<f32>)| {
                    let loss = |at: usize| {
                        at.checked_sub(shift)
                            .filter(|&from| targets[from] != IGNORED_LABEL)
                            .map(|from| losses[from])
                    };
                    ids.iter().enumerate().map(|(at, &id)| (id as u32, loss(at))).collect()
                };
                Ok(ids?.into_iter().zip(targets?).zip(losses).map(row).collect::<Vec<_>>())
            };
            let rows = match pass.targets()?.and_then(rows) {
                Ok(rows) => rows,
                Err(error) => return Some(Err(op_failed(error))),
            };
            let replicas = pass
                .replica
                .map_or(0..pass.plan.grid.size_of(AxisRole::Data), |only| only..only + 1);
            let (before, each) = (all.rows.len(), rows.len().div_ceil(replicas.len()));
            all.batches.extend(replicas.zip(0..).map(|(replica, number)| RankRows {
                replica,
                first_row: before + (number * each).min(rows.len()),
                choices: pass.choices,
            }));
            all.rows.extend(rows);
        }
        Some(Ok(all))
    }

    /// What the job would compute on `rank`, over that rank's own labels. `None` where there is no
    /// loss, or where the job would raise.
    pub fn sharded_loss(&self, rank: usize) -> Option<f64> {
        let ((index, position), output) =
            (self.locate(rank)?, self.plan().flow.objective.as_ref()?.values()[0]);
        let (pass, mut shards) =
            (&self.passes[index], self.held(output).get(index)?.shards.clone()?);
        let (plan, mut sharding) = (&pass.plan, pass.sharding(output));
        // The job puts a tensor together if it knows its layout.
        let is_local = plan.flow.value(output).tracking == Tracking::Local;
        let known = plan.grid.axes().filter(|&axis| {
            !(plan.data_axes.contains(axis) || is_local && plan.local_axes.contains(axis))
        });
        for hop in
            sharding.layout.route(&sharding.layout.clone().without(known.collect()), |a, b| {
                plan.are_parts_of_one(a, b)
            })
        {
            let next = Sharding { layout: hop.layout, ..sharding.clone() };
            (shards, sharding) = (
                mesh::exchange(&shards, &sharding, &next, hop.exchange, hop.axes)
                    .map_err(failed)
                    .ok()?,
                next,
            );
        }
        let (targets, _) = pass.targets()?.ok()?;
        let by_rows = Layout { dims: sharding.layout.dims[..2].to_vec(), partial: Vec::new() }
            .without(plan.local_axes);
        let targets = mesh::piece(
            &targets,
            &Sharding { shape: targets.dims().to_vec(), layout: by_rows, ..sharding },
            position,
        )
        .ok()?;
        let losses = pass
            .token_losses(&shards[position], &targets)
            .ok()
            .filter(|losses| losses.dims() == targets.dims())?;
        let sum = |tensor: Tensor| {
            tensor.to_dtype(DType::F64).and_then(|it| it.sum_all()?.to_scalar::<f64>()).ok()
        };
        Some(sum(losses)? / sum(counted(&targets).ok()?)?)
    }
}

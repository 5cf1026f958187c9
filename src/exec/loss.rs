//! The loss of the whole run, token by token.

use candle_core::{D, DType, Tensor};

use super::Run;
use crate::device::failed;
use crate::diagnostic::{Code, Diagnostic, Result, words};
use crate::graph::IGNORED;
use crate::layout::AxisRole;
use crate::models::LABELS;

pub struct TokenLosses {
    /// Each row's tokens, with the loss of predicting each one that has a label.
    pub rows: Vec<Vec<(u32, Option<f32>)>>,
}

impl TokenLosses {
    /// As transformers takes it: over all labels of the batch. NaN if there are none.
    pub fn mean(&self) -> f64 {
        let losses = self.rows.iter().flatten().filter_map(|(_, loss)| loss.map(f64::from));
        losses.clone().sum::<f64>() / losses.count() as f64
    }
}

impl Run {
    /// Which of the losses' rows is in that slot of the rank's batch.
    pub fn row_in_slot(&self, losses: &TokenLosses, rank: usize, slot: usize) -> usize {
        let (pass, rows) = (&self.pass, losses.rows.len());
        let each = rows.div_ceil(pass.plan.topology.mesh.size_of(AxisRole::Data));
        let before = if pass.replica.is_some() {
            0
        } else {
            pass.mesh.coord_on(rank, AxisRole::Data) * each
        };
        (before + slot).min((before + each).min(rows).saturating_sub(1))
    }

    /// `None` for a model with no logits or a batch with no labels, or before the run's end.
    pub fn losses(&self) -> Option<Result<TokenLosses>> {
        let (pass, logits) = (&self.pass, self.output()?);
        let (ids, labels) = (pass.inputs.get("input_ids")?, pass.inputs.get(LABELS)?);
        let shift = usize::from(pass.is_causal?);
        // An export may give its own loss first, or only the last position's logits.
        let is_for_each_token = logits.dims().split_last()?.1 == ids.dims();
        is_for_each_token.then(|| losses(&logits, ids, labels, shift))
    }
}

/// The logits at one position predict the label `shift` further on.
fn losses(logits: &Tensor, ids: &Tensor, labels: &Tensor, shift: usize) -> Result<TokenLosses> {
    if labels.dims() != ids.dims() {
        let message = format!(
            "the labels are {}, but the tokens are {}",
            words::dims(labels.dims()),
            words::dims(ids.dims())
        );
        return Err(Diagnostic::new(Code::OpFailed, message));
    }
    let [ids, labels] = [ids, labels].map(|tensor| tensor.to_dtype(DType::I64)?.to_vec2::<i64>());
    let row = |(index, (ids, labels)): (usize, (Vec<i64>, Vec<i64>))| {
        let row_logits = logits.get(index)?;
        let norms = row_logits.log_sum_exp(D::Minus1)?.to_vec1::<f32>()?;
        let token = |(at, (id, label)): (usize, (i64, i64))| {
            let Some(from) = at.checked_sub(shift).filter(|_| label != IGNORED) else {
                return Ok((id as u32, None));
            };
            if !(0..row_logits.dim(1)? as i64).contains(&label) {
                candle_core::bail!("the label {label} lies outside the vocabulary")
            }
            let logit = row_logits.get(from)?.get(label as usize)?.to_scalar::<f32>()?;
            Ok((id as u32, Some(norms[from] - logit)))
        };
        ids.into_iter().zip(labels).enumerate().map(token).collect()
    };
    let rows = ids.map_err(failed)?.into_iter().zip(labels.map_err(failed)?).enumerate().map(row);
    Ok(TokenLosses { rows: rows.collect::<candle_core::Result<_>>().map_err(failed)? })
}

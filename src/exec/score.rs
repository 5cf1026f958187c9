//! A forward pass for its losses alone. It never holds more than a few tokens' logits.

use candle_core::Tensor;

use super::size::last_uses;
use super::{Extent, Pass};
use crate::device::{failed, math};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::graph::OpKind;
use crate::graph::loss::cross_entropy;
use crate::plan::{Step, StepId, StepKind, ValueId};
use crate::progress::Progress;

const LOGITS_AT_ONCE: usize = 1 << 23;

/// For each value of the flow, its tensor while that is needed.
type Values = Vec<Option<Tensor>>;

/// The last steps, from the hidden states to the logits.
struct Head {
    hidden: ValueId,
    steps: Vec<StepId>,
}

impl Pass {
    /// The loss of each target, in order. A target is a row, a position in it, and its class.
    /// `may_split` says that the model's head treats each token by itself. `None` if it was cancelled.
    pub fn losses_at(
        &self,
        targets: &[(usize, usize, u32)],
        may_split: bool,
        progress: &Progress,
    ) -> Result<Option<Vec<f32>>> {
        let no_output = || Diagnostic::new(Code::BadModel, "the model has no output");
        let logits = self.plan.output_of("").ok_or_else(no_output)?;
        let head =
            if may_split { self.head(logits) } else { Head { hidden: logits, steps: Vec::new() } };
        let classes = self.shape(logits).last().copied().unwrap_or(1).max(1);
        math::among_threads(&self.device, || {
            let Some(mut values) = self.up_to(&head, progress)? else { return Ok(None) };
            let hidden = values[head.hidden.0].take().ok_or_else(no_output)?;
            let mut losses = Vec::new();
            for some in targets.chunks((LOGITS_AT_ONCE / classes).max(1)) {
                values[head.hidden.0] = Some(self.picked(&hidden, some).map_err(failed)?);
                head.steps
                    .iter()
                    .try_for_each(|&id| self.run_into(self.plan.flow.step(id), &mut values))?;
                let logits = values[logits.0].take().ok_or_else(no_output)?;
                let of_logits = || -> std::result::Result<Vec<f32>, Box<dyn std::error::Error>> {
                    let labels = Tensor::from_iter(some.iter().map(|it| it.2), &self.device)?;
                    Ok(cross_entropy(&math::widened(&logits)?.squeeze(0)?, &labels)?.to_vec1()?)
                };
                losses.extend(of_logits().map_err(super::loss::op_failed)?);
            }
            Ok(Some(losses))
        })
    }

    /// Back from the logits, for as long as each step makes logits out of one tensor of tokens.
    fn head(&self, logits: ValueId) -> Head {
        let (flow, shape) = (&self.plan.flow, self.shape(logits));
        let mut head = Head { hidden: logits, steps: Vec::new() };
        while self.shape(head.hidden) == shape {
            let id = flow.value(head.hidden).step;
            let step = flow.step(id);
            let rule = self
                .plan
                .graph
                .expr(step.expr)
                .rule()
                .filter(|_| matches!(step.kind, StepKind::Op(_)));
            let of_tokens: Vec<_> =
                step.inputs.iter().filter(|&&it| self.shape(it).len() == shape.len()).collect();
            match (&of_tokens[..], rule.map(|rule| &rule.kind)) {
                ([only], None | Some(OpKind::Compute | OpKind::Cast)) => head.hidden = **only,
                _ => break,
            }
            head.steps.insert(0, id);
        }
        head
    }

    fn up_to(&self, head: &Head, progress: &Progress) -> Result<Option<Values>> {
        let (flow, mut last_use) = (&self.plan.flow, last_uses(&self.plan, Extent::Forward));
        head.steps
            .iter()
            .flat_map(|&id| &flow.step(id).inputs)
            .for_each(|it| last_use[it.0] = usize::MAX);
        let mut values = vec![None; flow.values.len()];
        for (index, step) in flow.steps[..flow.forward_len].iter().enumerate() {
            if progress.is_cancelled() {
                return Ok(None);
            } else if !head.steps.contains(&StepId(index)) {
                self.run_into(step, &mut values)?;
                let spent =
                    step.inputs.iter().chain(&step.outputs).filter(|it| last_use[it.0] == index);
                spent.for_each(|value| values[value.0] = None);
            }
        }
        Ok(Some(values))
    }

    fn run_into(&self, step: &Step, values: &mut Values) -> Result<()> {
        let inputs: Vec<_> =
            step.inputs.iter().filter_map(|input| values[input.0].clone()).collect();
        let made =
            self.run_whole(step, &inputs, 0).map_err(|error| self.failure(step, &inputs, error))?;
        step.outputs.iter().zip(made).for_each(|(output, tensor)| values[output.0] = Some(tensor));
        Ok(())
    }

    /// The targets' hidden states, as one row. A classifier has one position in each row.
    fn picked(
        &self,
        hidden: &Tensor,
        targets: &[(usize, usize, u32)],
    ) -> candle_core::Result<Tensor> {
        let flat = hidden.flatten_to(hidden.rank().saturating_sub(2))?.contiguous()?;
        let length = flat.dim(0)? / hidden.dim(0)?;
        let places = targets.iter().map(|(row, position, _)| (row * length + position) as u32);
        flat.index_select(&Tensor::from_iter(places, &self.device)?, 0)?.unsqueeze(0)
    }
}

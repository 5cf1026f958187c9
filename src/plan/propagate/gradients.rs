//! The backward pass of an op on plain tensors, where nothing reduces a gradient.

use super::Walk;
use crate::diagnostic::{Code, Diagnostic};
use crate::graph::ExprId;
use crate::layout::{MeshAxis, Placement};
use crate::plan::flow::ValueId;

impl Walk<'_> {
    /// A replicated operand that meets a cut one gets only its rank's share of its gradient.
    pub(super) fn judge_gradients(&mut self, id: ExprId, inputs: &[ValueId], tp: MeshAxis) {
        let is_whole = |input: ValueId| self.placement(input, tp) == Placement::Replicate;
        let Some(cut) = inputs.iter().position(|&input| !is_whole(input)) else {
            return self.judge_summed_gradients(id, inputs, tp);
        };
        // A layer that cuts its own weight sums its input's gradient too, as Megatron's do.
        if inputs.iter().any(|&input| self.is_weight(input) && !is_whole(input)) {
            return;
        }
        let starved = |(index, &input): (usize, &ValueId)| {
            Some((index, self.value(input).unsummed_weight.filter(|_| is_whole(input))?))
        };
        let Some((index, weight)) = inputs.iter().enumerate().find_map(starved) else { return };
        let (name, module) = (&self.graph.producer(weight).name, self.module_of(weight));
        let (whole, cut) = (self.operand_name(id, index), self.operand_name(id, cut));
        let (message, help) = match self.is_weight(inputs[index]) {
            true => (
                format!(
                    "{name} is replicated but sees only its rank's part of `{cut}`, so its \
                     gradient is partial on tp and is never summed"
                ),
                format!("add \"{module}\" = \"replicated_with_grad_allreduce\""),
            ),
            false => (
                format!(
                    "`{whole}` is replicated but meets only its rank's part of `{cut}`, so the \
                     gradients of {name} and of all before it are partial on tp and are never \
                     summed"
                ),
                format!(
                    "cut `{whole}` as `{cut}` is cut; if it cannot be, use a smaller tp or sum \
                     its gradient in the model's code"
                ),
            ),
        };
        let finding = Diagnostic::new(Code::GradPartial, message).help(help);
        self.report(id, id, self.blamed_on(finding, inputs));
    }

    fn judge_summed_gradients(&mut self, id: ExprId, inputs: &[ValueId], tp: MeshAxis) {
        // What is done to a weight alone, as in `1 + weight`, decides nothing yet.
        let summed =
            inputs.iter().find_map(|&input| Some((input, self.value(input).summed_weight?)));
        if let Some((weight, node)) = summed.filter(|_| self.grid.size(tp) > 1 && inputs.len() > 1)
        {
            let (name, ranks) = (&self.graph.producer(node).name, self.grid.size(tp));
            let message = format!(
                "every rank has all of the gradient of {name}, so summing it over tp makes it \
                 {ranks} times too large"
            );
            let finding =
                Diagnostic::new(Code::GradOvercounted, message).help("remove the module's style");
            self.report(id, id, self.blamed_on(finding, &[weight]));
        }
    }
}

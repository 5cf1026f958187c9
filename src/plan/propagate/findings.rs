//! Which values are in doubt, which line is to blame, and how faults are merged into findings.

use std::collections::HashSet;

use super::Walk;
use crate::diagnostic::{Code, Diagnostic, Location, Subject, words};
use crate::graph::{ExprId, Node};
use crate::layout::Placement;
use crate::plan::flow::{Finding, Flow, ValueId};

impl Walk<'_> {
    pub(super) fn operand_name(&self, id: ExprId, index: usize) -> &str {
        self.graph.expr(id).op().map_or("", |(_, rule)| &rule.operands[index].name)
    }

    /// A glob for the module of `weight`, in every layer.
    pub(super) fn module_of(&self, weight: Node) -> String {
        words::unnumbered(self.graph.module_path(self.graph.node(weight).producer))
    }

    /// The line behind an operand that is cut or partial on tp, a weight if there is one.
    pub(super) fn cause(&self, inputs: &[ValueId]) -> Option<Location> {
        let is_whole =
            |input| self.tp.is_none_or(|tp| self.placement(input, tp) == Placement::Replicate);
        let caused = inputs.iter().filter(|&&input| self.value(input).cause.is_some());
        self.value(*caused.min_by_key(|&&input| (is_whole(input), !self.is_weight(input)))?)
            .cause
            .clone()
    }

    pub(super) fn blamed_on(&self, finding: Diagnostic, inputs: &[ValueId]) -> Diagnostic {
        // The user's own line is likelier to be at fault than a standard plan.
        let has_users_line = |&&input: &&ValueId| {
            self.value(input).cause.as_ref().is_some_and(|at| !self.plan.is_preset(at))
        };
        let suspects: Vec<_> = inputs.iter().filter(has_users_line).copied().collect();
        self.cause(&suspects).or_else(|| self.cause(inputs)).iter().fold(finding, Diagnostic::at)
    }

    pub(super) fn doubt(&self, id: ValueId) -> Option<ValueId> {
        self.value(id).doubt.or_else(|| self.blamed.get(&id).copied())
    }

    pub(super) fn blame(&mut self, values: &[ValueId]) {
        // A mask or a table of positions goes to every layer, and is not what is wrong.
        let (from, flow) = (self.next_value(), &self.flow);
        let is_suspect = |&&value: &&ValueId| values.len() == 1 || flow.value(value).follows_weight;
        self.blamed.extend(values.iter().filter(is_suspect).map(|&value| (value, from)));
    }

    /// Marks `expr`. Findings of one code about `about`, in whichever layer, are one finding.
    pub(super) fn report(&mut self, expr: ExprId, about: ExprId, diagnostic: Diagnostic) {
        let (name, about) = (&self.graph.expr(expr).name, &self.graph.expr(about).name);
        let subject =
            if self.graph.expr(expr).op().is_some() { Subject::Op } else { Subject::Tensor };
        let finding = self
            .findings
            .entry((diagnostic.code, words::unnumbered(about)))
            .or_insert_with(|| Finding {
                diagnostic: diagnostic.context(about).about(subject(name.clone())),
                exprs: Vec::new(),
            });
        finding.exprs.push(expr);
    }

    pub(super) fn finish(mut self) -> Flow {
        // A hook that sums a gradient is right where the ops after it leave that gradient partial.
        if self.findings.keys().any(|(code, _)| *code == Code::GradPartial) {
            self.findings.retain(|(code, _), _| *code != Code::GradOvercounted);
        }
        // One line is one mistake, and a wrong forward pass says more than the gradients after it.
        let mut blamed_lines = Vec::new();
        self.findings.sort_by_key(|(code, _), _| *code == Code::GradPartial);
        for (_, mut finding) in self.findings {
            let Diagnostic { code, location, severity, .. } = &finding.diagnostic;
            let repeats = matches!(
                code,
                Code::LayoutMismatch | Code::GradPartial | Code::HeadsSplit | Code::CostlyReshard
            );
            if let Some(at) = location.clone().filter(|_| repeats) {
                // A standard plan is many entries on one line.
                let call = self.graph.expr(finding.exprs[0]).parent;
                let block = call.filter(|_| self.plan.is_preset(&at));
                let block = block.map(|call| words::unnumbered(self.graph.module_path(call)));
                let line = (at, *severity, block);
                if blamed_lines.contains(&line) {
                    continue;
                }
                blamed_lines.push(line);
            }
            let layers: HashSet<_> =
                finding.exprs.iter().map(|&expr| self.graph.expr(expr).layer).collect();
            if layers.len() > 1 {
                finding.diagnostic.message +=
                    &format!(" (in {})", words::count(layers.len(), "layer"));
            }
            self.flow.findings.push(finding);
        }
        self.flow
    }
}

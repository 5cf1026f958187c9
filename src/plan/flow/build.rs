//! Adding steps to a flow, and finding the line behind its values.

use std::sync::Arc;

use super::{Flow, Phase, Step, StepId, StepKind, Value, ValueId};
use crate::diagnostic::Location;
use crate::graph::ExprId;
use crate::layout::Placement;
use crate::plan::Deployment;
use crate::plan::annotate::Entries;

/// Where a step goes among the exprs.
#[derive(Clone, Copy)]
pub struct Place {
    pub expr: ExprId,
    pub is_before: bool,
    pub phase: Phase,
}

impl Place {
    pub fn before(expr: ExprId) -> Self {
        Self { expr, is_before: true, phase: Phase::Forward }
    }

    pub fn after(expr: ExprId) -> Self {
        Self { is_before: false, ..Self::before(expr) }
    }
}

impl Flow {
    pub(in crate::plan) fn next_value(&self) -> ValueId {
        ValueId(self.values.len())
    }

    pub(in crate::plan) fn next_step(&self) -> StepId {
        StepId(self.steps.len())
    }

    pub(in crate::plan) fn push(
        &mut self,
        place: Place,
        kind: StepKind,
        inputs: Vec<ValueId>,
        outputs: impl IntoIterator<Item = Value>,
    ) -> &[ValueId] {
        let (Place { expr, is_before, phase }, step, first) =
            (place, self.next_step(), self.values.len());
        if let (StepKind::Move(_), Phase::Forward) = (&kind, phase) {
            self.moves.entry(expr).or_default().push(step);
        }
        self.values.extend(outputs.into_iter().map(|value| Value { step, ..value }));
        let outputs = (first..self.values.len()).map(ValueId).collect();
        self.steps.push(Step { expr, is_before, phase, kind, inputs, outputs });
        &self.steps[step.0].outputs
    }

    /// A step that makes one value from another.
    pub(in crate::plan) fn derive(
        &mut self,
        place: Place,
        kind: StepKind,
        from: ValueId,
        change: impl FnOnce(&mut Value),
    ) -> ValueId {
        let mut value = self.value(from).clone();
        change(&mut value);
        self.push(place, kind, vec![from], [value])[0]
    }

    /// The line behind a value that is sharded or partial on tp, a weight if there is one.
    pub(in crate::plan) fn cause(
        &self,
        on: &Deployment,
        values: &[ValueId],
    ) -> Option<&Arc<Location>> {
        let caused =
            values.iter().map(|&value| self.value(value)).filter(|value| value.cause.is_some());
        let is_replicated =
            |value: &Value| value.layout.placement_on(on.tp) == Placement::Replicate;
        caused
            .min_by_key(|value| (is_replicated(value), !on.graph.is_attribute(value.node)))?
            .cause
            .as_ref()
    }

    /// The user's own line is likelier to be at fault than a standard plan.
    pub(in crate::plan) fn line_to_blame(
        &self,
        on: &Deployment,
        entries: &Entries,
        values: &[ValueId],
    ) -> Option<Location> {
        let has_users_line = |&value: &ValueId| {
            self.value(value).cause.as_ref().is_some_and(|at| !entries.is_preset(at))
        };
        let suspects: Vec<_> = values.iter().copied().filter(has_users_line).collect();
        self.cause(on, &suspects).or_else(|| self.cause(on, values)).map(|at| (**at).clone())
    }
}

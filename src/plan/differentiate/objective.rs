//! The one number that a step makes smaller, and the weights that have no part in any output.

use super::{Backward, dual};
use crate::graph::Node;
use crate::plan::annotate::Annotations;
use crate::plan::fault::{FlowFault, Found};
use crate::plan::flow::{Flow, Phase, Place, StepKind, ValueId};
use crate::plan::{Deployment, PlanSpec};

#[derive(Clone, Debug)]
pub enum Objective {
    /// The mean of each token's loss, which the graph computes, over the labels that count.
    TokenLosses { losses: ValueId, is_causal: bool },
    /// The same, for a graph that ends at its logits.
    Logits { logits: ValueId, is_causal: bool },
    /// An output that is a single number.
    Scalar(ValueId),
    /// For a model with no loss, the sum of these outputs' mean squares.
    Squares(Vec<ValueId>),
}

impl Objective {
    pub(super) fn of(
        on: &Deployment,
        spec: &PlanSpec,
        flow: &Flow,
        is_causal: Option<bool>,
    ) -> Option<Self> {
        let graph = &on.graph;
        let outputs: Vec<_> = graph.outputs.iter().filter_map(|&node| flow.of_node(node)).collect();
        let shape = |value: ValueId| graph.shape(flow.value(value).node);
        let trained: Vec<_> =
            outputs.iter().copied().filter(|&value| flow.value(value).is_trained()).collect();
        let (first, ids) =
            (*outputs.first()?, graph.inputs().find(|(name, _)| *name == "input_ids"));
        // An export may give only the last position's logits.
        let has_all_logits = shape(first)
            .split_last()
            .zip(ids)
            .is_some_and(|((_, tokens), (_, ids))| tokens == graph.shape(ids));
        Some(match (is_causal, trained.iter().find(|&&value| shape(value).is_empty())) {
            (Some(is_causal), _) if spec.loss().is_some() => {
                Self::TokenLosses { losses: *outputs.last()?, is_causal }
            }
            (_, Some(&scalar)) => Self::Scalar(scalar),
            (Some(is_causal), None) if has_all_logits => Self::Logits { logits: first, is_causal },
            _ => Self::Squares(Some(trained).filter(|trained| !trained.is_empty())?),
        })
    }

    pub fn values(&self) -> &[ValueId] {
        match self {
            Self::TokenLosses { losses: value, .. }
            | Self::Logits { logits: value, .. }
            | Self::Scalar(value) => std::slice::from_ref(value),
            Self::Squares(values) => values,
        }
    }
}

impl Backward<'_> {
    pub(super) fn seed(&mut self) {
        for output in
            self.flow.objective.as_ref().map(|it| it.values().to_vec()).unwrap_or_default()
        {
            let value = self.value(output);
            if value.is_trained() {
                let place = Place {
                    phase: Phase::Backward,
                    ..Place::after(self.flow.step(value.step).expr)
                };
                let gradient = self.gradient(output, dual(&value.layout));
                let gradient = self.flow.push(place, StepKind::Seed, vec![output], [gradient])[0];
                self.add(output, gradient, place);
            }
        }
    }
}

pub fn unreached(on: &Deployment, annotations: &Annotations, flow: &Flow) -> Option<Found> {
    let (graph, mut reaches) = (&on.graph, vec![false; flow.values.len()]);
    graph
        .outputs
        .iter()
        .filter_map(|&node| flow.of_node(node))
        .for_each(|value| reaches[value.0] = true);
    for step in flow.steps.iter().rev() {
        if step.outputs.iter().any(|&value| reaches[value.0] && flow.value(value).is_trained()) {
            step.inputs.iter().for_each(|value| reaches[value.0] = true);
        }
    }
    let is_reached = |node: Node| flow.of_node(node).is_some_and(|value| reaches[value.0]);
    let is_unreached = |&node: &Node| {
        let mut twins =
            annotations.ties.iter().filter(|tie| tie.weight == node || tie.twin == node);
        !is_reached(node)
            && annotations.tensor(node).is_some_and(|tensor| tensor.is_trained)
            && !twins.any(|tie| is_reached(tie.weight) || is_reached(tie.twin))
    };
    let weights: Vec<_> =
        graph.weights.iter().map(|weight| weight.node).filter(is_unreached).collect();
    let first = graph.node(*weights.first()?).producer;
    Some(Found::in_expr(FlowFault::NoGradient(weights), first, None))
}

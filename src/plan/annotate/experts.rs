//! Whether the experts, their styles and the expert group fit each other.

use super::Annotations;
use super::styled::Styles;
use crate::graph::{ExprId, Graph, OpKind, Rule};
use crate::layout::Placement;
use crate::plan::Deployment;
use crate::plan::fault::{Fault, Found, GroupFault, SpecFault};
use crate::plan::spec::{ExpertExchange, ExpertStyle, PlanSpec};

/// The op of a module of experts.
fn op_in(graph: &Graph, call: ExprId) -> Option<&Rule> {
    graph
        .children(Some(call))
        .filter_map(|id| graph.expr(id).rule())
        .find(|rule| rule.kind == OpKind::Experts)
}

/// A module whose weights do not suit its style computes on them as they are.
pub fn check_modules(on: &Deployment, styles: &mut Styles) -> Vec<Found> {
    let mut found = Vec::new();
    for (&call, styled) in &mut styles.modules {
        let Some(style) = styled.style.experts else { continue };
        let weights = op_in(&on.graph, call).map_or(&[][..], |rule| &rule.operands[2..]);
        let is_sharded = |weight| {
            let layout = styles.weights.get(&weight).and_then(|(_, layout)| layout.as_ref());
            layout.is_some_and(|layout| layout.placement_on(on.tp) != Placement::Replicate)
        };
        let mut nodes = weights.iter().map(|operand| operand.node);
        let odd = match style {
            ExpertStyle::Dispatch => nodes.find(|weight| !styles.dealt_experts.contains(weight)),
            ExpertStyle::Summed => nodes.find(|&weight| !is_sharded(weight)),
        };
        if odd.is_some() || weights.is_empty() {
            styled.style.experts = None;
        }
        if let Some(weight) =
            odd.filter(|_| style == ExpertStyle::Dispatch && !on.expert_axes.is_empty())
        {
            found.push(Found::in_expr(
                Fault::Spec(SpecFault::ExpertsKept(weight)),
                call,
                Some((*styled.at).clone()),
            ));
        }
    }
    found.sort_by_key(|found| found.expr);
    found
}

pub fn faults(on: &Deployment, spec: &PlanSpec, annotations: &Annotations) -> Vec<Found> {
    let (parallel, graph) = (&spec.parallel, &on.graph);
    let dealt = annotations.dealt_experts.iter().min_by_key(|weight| weight.0);
    let Some(ep) = &parallel.ep else {
        let styled =
            dealt.and_then(|&weight| Some(annotations.tensor(weight)?.laid_out_by()?.at()));
        let at = styled.or(parallel.ep_exchange.as_ref().map(|it| &it.at));
        return at.map(|at| Found::at(SpecFault::NoExpertGroup, at)).into_iter().collect();
    };
    let Some(&dealt) = dealt else {
        return vec![Found::at(SpecFault::NoExperts, &ep.at)]
            .into_iter()
            .filter(|_| graph.has_model())
            .collect();
    };
    let (grid, experts, tp) = (&on.written_grid, graph.shape(dealt)[0], on.grid.group_size(on.tp));
    let fault_of = |ranks: usize| {
        let is_group = |axis| {
            ranks.is_multiple_of(grid.stride(axis))
                && (grid.stride(axis) * grid.size(axis)).is_multiple_of(ranks)
        };
        match () {
            () if !experts.is_multiple_of(ranks) => Some(GroupFault::Experts(experts)),
            () if !grid.axes().any(is_group)
                || (ranks == ep.value && on.expert_axes.is_empty()) =>
            {
                Some(GroupFault::Mesh)
            }
            () if parallel.expert_exchange() == ExpertExchange::AllReduce
                && (ranks != tp || (ranks == ep.value && on.expert_axes != on.tp)) =>
            {
                Some(GroupFault::Masked)
            }
            () if parallel.is_of_transformers() && !ranks.is_multiple_of(tp) => {
                Some(GroupFault::Transformers)
            }
            () => None,
        }
    };
    let found = fault_of(ep.value).map(|fault| {
        let sizes = (2..=experts.min(grid.ranks())).filter(|&ranks| fault_of(ranks).is_none());
        let fault = SpecFault::ExpertGroup {
            fault,
            ranks: ep.value,
            sizes: [1].into_iter().chain(sizes).collect(),
        };
        Found::at(fault, &ep.at)
    });
    found.into_iter().collect()
}

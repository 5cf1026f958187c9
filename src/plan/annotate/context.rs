//! Which input context parallel shards, and whether the model's sizes allow it.

use super::Annotations;
use crate::graph::{Graph, Node, OpKind, gcd};
use crate::layout::{AxisRole, Mesh, MeshAxis, Split};
use crate::plan::Deployment;
use crate::plan::fault::{Found, SpecFault};
use crate::plan::spec::{Balance, ContextMethod, PlanSpec};

/// The query heads and the KV heads of the first attention.
fn heads(graph: &Graph) -> Option<[usize; 2]> {
    let rule = graph
        .exprs()
        .filter_map(|(_, expr)| expr.rule())
        .find(|rule| rule.kind == OpKind::Attention)?;
    Some([0, 1].map(|operand| graph.shape(rule.operands[operand].node)[1]))
}

/// Under Ulysses, ranks that outnumber the KV heads get copies of them.
pub fn cut(graph: &Graph, grid: &Mesh, spec: &PlanSpec) -> Option<(MeshAxis, usize)> {
    let cp = grid
        .axes_with(AxisRole::Context)
        .next()
        .filter(|_| spec.parallel.context_method() == ContextMethod::Ulysses)?;
    let [_, shared] = heads(graph)?;
    Some((cp, gcd(shared / gcd(shared, grid.size_of(AxisRole::Tensor)), grid.size(cp))))
}

/// Only the first input is sharded. The others are sliced where they meet it, so labels are shifted
/// and positions are counted over all of the sequence.
pub fn sequence(on: &Deployment, spec: &PlanSpec, is_causal: bool) -> Option<(Node, Split)> {
    let (_, tokens) = on.graph.inputs().next().filter(|_| !on.context_axes.is_empty())?;
    let length = *on.graph.shape(tokens).get(1).filter(|_| heads(&on.graph).is_some())?;
    Some((tokens, spec.parallel.sequence_split(&on.grid, length, is_causal)?))
}

pub fn faults(on: &Deployment, spec: &PlanSpec, annotations: &Annotations) -> Vec<Found> {
    let parallel = &spec.parallel;
    let (method, balance) = (parallel.context.as_ref(), parallel.context_balance.as_ref());
    let Some((tokens, split)) = &annotations.sequence else {
        let at = method.map(|it| &it.at).or(balance.map(|it| &it.at));
        let is_idle = on.grid.axes_with(AxisRole::Context).next().is_none();
        return at
            .filter(|_| is_idle)
            .map(|at| Found::at(SpecFault::NoContextAxis, at))
            .into_iter()
            .collect();
    };
    let (length, is_balanced) = (on.graph.shape(*tokens)[1], !split.segments.is_empty());
    let tp = if parallel.shards_sequence() { on.grid.group_size(on.tp) } else { 1 };
    let pieces = on.grid.group_size(on.context_axes) * tp * if is_balanced { 2 } else { 1 };
    let uneven = (!length.is_multiple_of(pieces)).then(|| Found {
        at: balance.map(|it| it.at.clone()),
        ..SpecFault::ContextLength { length, pieces, is_balanced }.into()
    });
    let ignored = balance.filter(|it| it.value == Balance::HeadTail && !is_balanced);
    uneven.into_iter().chain(ignored.map(|it| Found::at(SpecFault::NotBalanced, &it.at))).collect()
}

//! Tied weights: one tensor under two names.

use super::Annotations;
use super::tensors::ByNode;
use crate::graph::{Graph, Node};
use crate::plan::fault::{Found, SpecFault};
use crate::plan::spec::PlanSpec;
use crate::plan::tensor::Origin;
use crate::plan::{Deployment, PlannedTensor};

#[derive(Clone, Copy, Debug)]
pub struct Tie {
    pub weight: Node,
    /// The earlier weight that it is tied to.
    pub twin: Node,
    pub kind: TieKind,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TieKind {
    /// The job holds one tensor.
    Shared,
    /// Each stage has a copy. The job is taken to sum their gradients.
    Copied,
    /// A style has made two weights of it, and the job leaves it so.
    Broken,
}

/// Each tied weight, with the one that it is tied to.
pub fn tied_nodes(graph: &Graph) -> impl Iterator<Item = (Node, Node)> {
    graph.weights.iter().filter_map(|weight| {
        Some((weight.node, graph.weight_named(weight.tied_to.as_deref()?)?.node))
    })
}

/// `parallelize_module` gives a styled module a new weight.
fn is_untied_by_style(on: &Deployment, pair: [&PlannedTensor; 2]) -> bool {
    on.rules().has_local_tensors
        && pair.iter().any(|tensor| matches!(tensor.origin, Origin::Style(_)))
}

pub fn find(on: &Deployment, spec: &PlanSpec, tensors: &ByNode) -> Vec<Tie> {
    let tie = |(weight, twin)| {
        let pair: [&PlannedTensor; 2] = [tensors.get(&weight)?, tensors.get(&twin)?];
        let [here, there] = pair.map(|tensor| tensor.submesh.with_grid(&on.grid));
        let kind = match here == there {
            _ if !spec.parallel.reties() && is_untied_by_style(on, pair) => TieKind::Broken,
            true => TieKind::Shared,
            false => TieKind::Copied,
        };
        Some(Tie { weight, twin, kind })
    };
    tied_nodes(&on.graph).filter_map(tie).collect()
}

pub fn faults(on: &Deployment, spec: &PlanSpec, annotations: &Annotations) -> Vec<Found> {
    let pair = |tie: &Tie| Some([annotations.tensor(tie.weight)?, annotations.tensor(tie.twin)?]);
    let layouts = |tie: &Tie| {
        let pair @ [first, twin] = pair(tie)?;
        let layouts = [first.sharding()?, twin.sharding()?]
            .map(|it| it.layout.clone().effective(it.grid()).short(it.grid()));
        let at = first.laid_out_by().or(twin.laid_out_by())?.at();
        match &spec.parallel.retie {
            _ if layouts[0] != layouts[1] => {
                Some(Found::at(SpecFault::TiedLayouts(*tie, layouts), at))
            }
            Some(retie) if tie.kind == TieKind::Broken => {
                Some(Found::at(SpecFault::Untied(*tie), &retie.at))
            }
            _ => is_untied_by_style(on, pair).then(|| Found::at(SpecFault::Retied(*tie), at)),
        }
    };
    let is_across_stages = |tie: &&Tie| {
        let stages =
            pair(tie).and_then(|[first, twin]| first.submesh.stage().zip(twin.submesh.stage()));
        on.rules().has_local_tensors && stages.is_some_and(|(one, other)| one != other)
    };
    let across = annotations.ties.iter().find(is_across_stages);
    annotations
        .ties
        .iter()
        .filter_map(layouts)
        .chain(across.map(|&tie| SpecFault::TiedAcrossStages(tie).into()))
        .collect()
}

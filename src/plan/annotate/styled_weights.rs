//! Styles that name a weight, such as those of all experts. They only shard it.

use super::Entries;
use super::styled::Styles;
use crate::diagnostic::{Code, Diagnostic, Problems, Result, Subject, grouped};
use crate::graph::{ExprKind, Graph, Node, OpKind, Weight};
use crate::layout::{AxisLayout, AxisSet, Layout, Placement};
use crate::plan::Deployment;
use crate::plan::fault::{Found, SpecFault};
use crate::plan::spec::{Style, StyleKind};

/// A layer's `weight` and `bias` go by the style of their module.
pub fn takes_style(graph: &Graph, node: Node) -> bool {
    let is_named = |name: &str| !["weight", "bias"].contains(&name);
    graph.is_parameter(node)
        && matches!(&graph.producer(node).kind, ExprKind::GetAttr { name, .. } if is_named(name))
}

pub fn apply(
    on: &Deployment,
    entries: &Entries,
    styles: &mut Styles,
    problems: &mut Problems,
) -> Vec<Found> {
    let (graph, mut bad, mut scrambled) = (&*on.graph, Vec::new(), None);
    for &Weight { node, .. } in graph.weights.iter().filter(|it| takes_style(graph, it.node)) {
        let name = &graph.producer(node).name;
        let is_latest =
            |index: &usize| styles.weights.get(&node).is_none_or(|(earlier, _)| earlier < index);
        let Some(index) = entries.matching(name).max().filter(is_latest) else { continue };
        let Some(written) = &entries.all[index].style else { continue };
        let mut style = written.value.clone();
        if let Ok(style @ Style { kind: StyleKind::Colwise, segments: None, .. }) = &mut style
            && is_fused_gate(graph, node)
        {
            *style = Style::with_name("packed_colwise").unwrap_or_default();
            scrambled.get_or_insert(Found::at(SpecFault::ScrambledExperts(node), &written.at));
        }
        let layout = match style.clone().and_then(|style| layout(on, node, &style)) {
            Ok(None) => continue,
            Ok(layout) => layout,
            Err(fault) => {
                bad.push(fault.at(&written.at).context(name).about(Subject::Tensor(name.clone())));
                None
            }
        };
        styles
            .dealt_experts
            .extend(style.is_ok_and(|it| it.kind == StyleKind::GroupedGemm).then_some(node));
        styles.weights.insert(node, (index, layout));
    }
    problems.extend(grouped(bad, "tensor"));
    scrambled.into_iter().collect()
}

/// Whether it is the experts' first matrix, with all gates and then all ups in its middle dim.
fn is_fused_gate(graph: &Graph, weight: Node) -> bool {
    let mut rules =
        graph.children(graph.producer(weight).parent).filter_map(|id| graph.expr(id).rule());
    rules.any(|rule| {
        rule.kind == OpKind::Experts
            && rule.operands[2].node == weight
            && rule.operands[2].dims[1].0.len() == 2
    })
}

/// `None` for a style that leaves the weight as it is.
fn layout(on: &Deployment, weight: Node, style: &Style) -> Result<Option<Layout>> {
    let shape = on.graph.shape(weight);
    let (dim, axes) = match style.kind {
        _ if shape.is_empty() => return Ok(None),
        // The expert group is blamed for that.
        StyleKind::GroupedGemm if !shape[0].is_multiple_of(on.grid.group_size(on.expert_axes)) => {
            (0, AxisSet::default())
        }
        StyleKind::GroupedGemm => (0, on.expert_axes),
        StyleKind::Colwise => (shape.len().saturating_sub(2), on.tp),
        StyleKind::Rowwise => (shape.len() - 1, on.tp),
        StyleKind::SequenceParallel | StyleKind::ReducedGradients => {
            return Ok(Some(Layout::replicated(shape.len())));
        }
        StyleKind::Hooks if *style == Style::default() => return Ok(None),
        StyleKind::Hooks => {
            let message = format!("{} is a style for a module, and this is a weight", style.name());
            return Err(Diagnostic::new(Code::BadStyle, message)
                .help("name its module, or narrow the glob"));
        }
    };
    let segments =
        style.segments.as_ref().map(|it| it.lengths(shape[dim])).transpose()?.unwrap_or_default();
    let sharded = |layout: Layout, axis| {
        layout
            .with(axis, AxisLayout { placement: Placement::Shard(dim), segments: segments.clone() })
    };
    Ok(Some(axes.iter().fold(Layout::replicated(shape.len()), sharded)))
}

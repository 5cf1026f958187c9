//! The modules that have a style, and how it shards their weights.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use foldhash::fast::RandomState;

use super::{Annotations, Entries};
use crate::diagnostic::{Code, Diagnostic, Located, Location, Problems, Result, Subject, grouped};
use crate::graph::{Action, ExprId, FactorKind, Graph, Node, OpKind, Rule, gcd};
use crate::layout::{AxisLayout, AxisSet, Layout, Mesh, MeshAxis, Placement};
use crate::plan::Deployment;
use crate::plan::fault::{Found, SpecFault};
use crate::plan::spec::{ExpertStyle, Style, StyleKind};

#[derive(Clone, Debug)]
pub struct StyledModule {
    pub style: Style,
    pub at: Arc<Location>,
    /// The lengths of its fused parts, if it has any.
    pub segments: Vec<usize>,
    /// The parts of tp that shard its weights. On the others, ranks hold copies.
    pub axes: AxisSet,
    /// It is an embedding.
    pub is_lookup: bool,
}

#[derive(Default)]
pub struct Styles {
    pub modules: HashMap<ExprId, StyledModule, RandomState>,
    /// For each weight under a style, its entry and its layout, unless the style is at fault.
    pub weights: HashMap<Node, (usize, Option<Layout>), RandomState>,
    pub dealt_experts: HashSet<Node>,
    pub gradient_hooks: HashMap<Node, Arc<Location>>,
    pub faults: Vec<(ExprId, Diagnostic)>,
}

/// Each call of a module whose last entry is a style, with that entry's place.
fn styled_calls<'a>(
    graph: &'a Graph,
    entries: &'a Entries,
) -> impl Iterator<Item = (ExprId, usize)> {
    graph.exprs().filter_map(|(call, expr)| {
        let Action::Module { path, .. } = &expr.action else { return None };
        let index = entries.matching(path).max()?;
        entries.all[index].style.as_ref().map(|_| (call, index))
    })
}

/// Styles that keep heads whole shard over the outer parts of tp alone.
pub fn cuts(graph: &Graph, grid: &Mesh, entries: &Entries) -> Vec<(MeshAxis, usize)> {
    let keeping = |style: &&Style| style.keeps_heads;
    let is_needed = entries.all.iter().any(|entry| entry.style().filter(keeping).is_some());
    let Some(tp) = grid.tensor_axis().filter(|_| is_needed) else { return Vec::new() };
    let groups = styled_calls(graph, entries).filter_map(|(call, index)| {
        let (rule, factor) =
            sharded_factor(graph, call, entries.all[index].style().filter(keeping)?)?;
        Some((tp, gcd(heads(graph, call, rule.factors[factor].size)?, grid.size(tp))))
    });
    groups.collect()
}

pub fn apply(on: &Deployment, entries: &Entries, problems: &mut Problems) -> Styles {
    let (graph, mut styles) = (&*on.graph, Styles::default());
    for (call, index) in styled_calls(graph, entries) {
        let Some(written) = &entries.all[index].style else { continue };
        let applied =
            written.value.clone().and_then(|style| apply_one(on, call, style, &written.at));
        let outputs = graph.body(call).flat_map(|id| &graph.expr(ExprId(id)).outputs).copied();
        // `SequenceParallel` makes DTensors of a module's buffers too.
        let takes_buffers =
            written.value.as_ref().is_ok_and(|it| it.kind == StyleKind::SequenceParallel);
        let parameters = outputs
            .filter(|&node| graph.weight(node).is_some_and(|it| takes_buffers || !it.is_buffer));
        match applied {
            Ok((styled, mut layouts)) => {
                for node in parameters.filter(|_| styled.style.kind != StyleKind::Hooks) {
                    let layout = layouts
                        .remove(&node)
                        .unwrap_or_else(|| Layout::replicated(graph.shape(node).len()));
                    styles.weights.insert(node, (index, Some(layout)));
                }
                if styled.style.sums_rotary_key {
                    styles
                        .gradient_hooks
                        .extend(last_part(graph, call).map(|key| (key, styled.at.clone())));
                }
                styles.modules.insert(call, styled);
            }
            Err(fault) => {
                let path = graph.module_path(call);
                styles.weights.extend(parameters.map(|node| (node, (index, None))));
                let fault =
                    fault.at(&written.at).context(path).about(Subject::Tensor(path.to_owned()));
                styles.faults.push((call, fault));
            }
        }
    }
    problems.extend(grouped(styles.faults.iter().map(|(_, fault)| fault.clone()), "module"));
    styles
}

/// The last of the parts that a module's output is split into, or else all of it.
fn last_part(graph: &Graph, call: ExprId) -> Option<Node> {
    let output = *graph.expr(call).outputs.first()?;
    let mut siblings = graph.children(graph.expr(call).parent).map(|id| graph.expr(id));
    let split = siblings.find(|expr| {
        expr.outputs.len() > 1
            && expr.rule().is_some_and(|rule| rule.operands.iter().any(|it| it.node == output))
    });
    Some(split.and_then(|split| split.outputs.last().copied()).unwrap_or(output))
}

/// The rule of the module's matrix product, and the factor of it that the style shards.
fn sharded_factor<'a>(graph: &'a Graph, call: ExprId, style: &Style) -> Option<(&'a Rule, usize)> {
    let has_matrix = |rule: &&Rule| {
        rule.operands
            .iter()
            .any(|operand| graph.is_attribute(operand.node) && operand.dims.len() == 2)
    };
    let rule =
        graph.children(Some(call)).filter_map(|id| graph.expr(id).rule()).find(has_matrix)?;
    let reduced =
        rule.factors.iter().position(|factor| matches!(factor.kind, FactorKind::Reduced(_)))?;
    let outputs = *rule.results.first()?.1.last()?.0.first()?;
    Some((rule, if style.kind == StyleKind::Colwise { outputs } else { reduced }))
}

/// How many heads of the attention beside a module fit into `features`.
fn heads(graph: &Graph, call: ExprId, features: usize) -> Option<usize> {
    let mut rules = graph.children(graph.expr(call).parent).filter_map(|id| graph.expr(id).rule());
    let width = graph.shape(rules.find(|rule| rule.kind == OpKind::Attention)?.operands[0].node)[3];
    features.checked_div(width).filter(|_| features.is_multiple_of(width))
}

fn apply_one(
    on: &Deployment,
    call: ExprId,
    style: Style,
    at: &Location,
) -> Result<(StyledModule, HashMap<Node, Layout>)> {
    let graph = &*on.graph;
    let mut styled = StyledModule {
        style,
        at: at.clone().into(),
        segments: Vec::new(),
        axes: on.tp,
        is_lookup: false,
    };
    if styled.style.kind == StyleKind::GroupedGemm {
        return Err(Diagnostic::new(
            Code::BadStyle,
            "grouped_gemm is a style for a weight, and this is a module",
        )
        .help("name the weights of the experts, such as `**.experts.gate_up_proj`"));
    } else if !styled.style.shards_weights() {
        return Ok((styled, HashMap::new()));
    }
    let bad = |message: String| {
        Diagnostic::new(Code::BadStyle, format!("{} {message}", styled.style.name()))
    };
    let (rule, factor) = sharded_factor(graph, call, &styled.style).ok_or_else(|| {
        bad(format!(
            "needs a linear layer or an embedding, and this is a {}",
            graph.module_class(call)
        ))
        .help("name the projections inside it, or narrow the glob")
    })?;
    let features = rule.factors[factor].size;
    if styled.style.keeps_heads {
        let axes = heads(graph, call, features).and_then(|heads| {
            let groups = gcd(heads, on.grid.group_size(on.tp));
            on.grid.first_that_make(groups, on.tp.iter())
        });
        styled.axes = axes.ok_or_else(|| {
            bad("needs a projection whose features are the heads of an attention beside it"
                .to_owned())
            .help("use colwise or rowwise")
        })?;
    }
    styled.is_lookup = matches!(rule.kind, OpKind::Lookup { .. });
    if let Some(segments) = &styled.style.segments {
        styled.segments = segments.lengths(features)?;
    }
    let weights = rule.operands.iter().filter(|operand| graph.is_attribute(operand.node));
    let layouts = weights.filter_map(|operand| {
        let placement = Placement::Shard(operand.dims.iter().position(|dim| dim.0 == [factor])?);
        let sharded = |layout: Layout, axis| {
            layout.with(axis, AxisLayout { placement, segments: styled.segments.clone() })
        };
        Some((
            operand.node,
            styled.axes.iter().fold(Layout::replicated(operand.dims.len()), sharded),
        ))
    });
    let layouts = layouts.collect();
    Ok((styled, layouts))
}

impl Annotations {
    /// The first of GPT-2's projections that a style shards, which PyTorch's styles refuse.
    pub fn sharded_conv1d(&self, graph: &Graph) -> Option<(ExprId, &Location)> {
        let sharded = self.styled.iter().filter(|(_, styled)| styled.style.shards_weights());
        let found = sharded.filter(|(call, _)| graph.module_class(**call) == "Conv1D");
        found.map(|(&call, styled)| (call, &*styled.at)).min_by_key(|(call, _)| *call)
    }
}

/// The first case of each way in which the styles would not do what the plan says.
pub fn faults(on: &Deployment, annotations: &Annotations) -> Vec<Found> {
    let (graph, entries) = (&*on.graph, &annotations.entries);
    let needs_tp = |style: &&Located<Result<Style>>| {
        !style.value.as_ref().is_ok_and(|it| {
            it.kind == StyleKind::GroupedGemm || it.experts == Some(ExpertStyle::Dispatch)
        })
    };
    let Some(first) = entries.all.iter().find_map(|entry| entry.style.as_ref().filter(needs_tp))
    else {
        return Vec::new();
    };
    if on.tp.is_empty() {
        return vec![Found::at(SpecFault::StylesWithoutTp, &first.at)];
    } else if on.local_axes.is_empty() {
        return Vec::new();
    }
    let mut written =
        entries.all.iter().filter(|entry| !entry.is_preset && entry.style().is_some());
    let crossing = written.find(|entry| entry.key.text.contains("**"));
    let shards = |&index: &usize| {
        !entries.all[index].is_preset
            && entries.all[index].style().is_some_and(Style::shards_weights)
    };
    let twice = annotations.styled.keys().filter_map(|&call| {
        let matching: BTreeSet<_> =
            entries.matching(graph.module_path(call)).filter(shards).collect();
        Some((call, matching.into_iter().nth(1)?))
    });
    [
        crossing.map(|entry| Found::at(SpecFault::CrossingGlob, &entry.key.at)),
        twice.min().map(|(call, second)| {
            Found::at(SpecFault::TwoStyles(call), &entries.all[second].key.at)
        }),
        annotations
            .sharded_conv1d(graph)
            .map(|(call, at)| Found::at(SpecFault::ShardedConv1d(call), at)),
    ]
    .into_iter()
    .flatten()
    .collect()
}

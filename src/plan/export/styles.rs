//! Each module's style, as a Python expression.

use std::collections::HashMap;

use indexmap::IndexMap;

use super::literals::{boolean, placement, quoted};
use crate::diagnostic::words;
use crate::graph::{Action, ExprId, ExprKind, Node};
use crate::layout::AxisNotation;
use crate::plan::Plan;
use crate::plan::annotate::StyledModule;
use crate::plan::spec::{ExpertStyle, Style, StyleKind, TensorEntry};

#[derive(Clone, PartialEq)]
pub struct PythonStyle {
    pub source: String,
    /// It names a class of `plan_styles.py`.
    pub is_extra: bool,
}

/// A weight that a style names by itself, and not through its module.
pub struct StyledWeight<'a> {
    pub node: Node,
    /// Within its module.
    pub name: &'a str,
    pub style: &'a Style,
    pub entry: &'a TensorEntry,
    /// The dim that a colwise or rowwise style shards, and its fused parts.
    pub dim: usize,
    pub segments: &'a [usize],
}

impl StyledWeight<'_> {
    fn placement(&self) -> String {
        match self.segments.len() {
            0 => placement(AxisNotation::Shard(self.dim as i64)),
            parts => format!("packed({}, {parts})", self.dim),
        }
    }
}

/// The part of a style that PyTorch, or the plain template, has a class for.
fn plain_style(style: &Style) -> String {
    let cut = [("input_layouts", style.input), ("output_layouts", style.output)];
    let (hook_in, hook_out) = (style.input_hook(false), style.output_hook());
    let hooks = [
        ("input", style.input),
        ("desired_input", hook_in.and_then(|hook| hook.wanted)),
        ("output", style.output),
        ("desired_output", hook_out.and_then(|hook| hook.wanted)),
    ];
    let (class, layouts, local) = match style.kind {
        StyleKind::Colwise => ("tp.ColwiseParallel", &cut[..], style.local_output),
        StyleKind::Rowwise => ("tp.RowwiseParallel", &cut[..], style.local_output),
        StyleKind::SequenceParallel => ("tp.SequenceParallel", &[][..], style.local_output),
        StyleKind::ReducedGradients => ("ReducedGradients", &[][..], None),
        StyleKind::Hooks | StyleKind::GroupedGemm => {
            ("Relayout", &hooks[..], hook_out.or(hook_in).map(|hook| hook.is_local))
        }
    };
    let arguments = layouts
        .iter()
        .filter_map(|&(key, layout)| Some(format!("{key}={}", placement(layout?))))
        .chain(style.sequence_dim.map(|dim| format!("sequence_dim={dim}")))
        .chain(local.map(|on| format!("use_local_output={}", boolean(on))));
    format!("{class}({})", words::join(arguments, ", "))
}

impl Plan {
    pub(super) fn styled_weights(&self) -> impl Iterator<Item = StyledWeight<'_>> {
        self.graph.weights.iter().filter_map(|weight| {
            let tensor = self.annotations.tensor(weight.node)?;
            let ExprKind::GetAttr { name, .. } = &self.graph.producer(weight.node).kind else {
                return None;
            };
            let goes_by_module = ["weight", "bias"].contains(&name.as_str());
            let entry = tensor.laid_out_by().filter(|entry| entry.key.matches(&tensor.name))?;
            let style = entry.style().filter(|_| !goes_by_module)?;
            let from_end = if style.kind == StyleKind::Colwise { 2 } else { 1 };
            let dim = tensor.shape.len().saturating_sub(from_end);
            let segments = &tensor.layout.as_ref()?.dims.get(dim)?.segments;
            Some(StyledWeight { node: weight.node, name, style, entry, dim, segments })
        })
    }

    /// Each styled module's path, or one glob where all layers are alike, with its style.
    pub(super) fn module_styles(&self) -> Vec<(String, PythonStyle)> {
        if self.tp.is_empty() {
            return Vec::new();
        }
        let mut sharded_weights = HashMap::<_, Vec<_>>::new();
        for weight in self.styled_weights().filter(|weight| weight.style.shards_weights()) {
            let owner = self.graph.producer(weight.node).parent;
            sharded_weights.entry(owner).or_default().push(weight);
        }
        let mut families = IndexMap::<_, IndexMap<_, _>>::new();
        for (id, expr) in self.graph.exprs() {
            if let Action::Module { path, .. } = &expr.action {
                let weights = sharded_weights.get(&Some(id)).map_or(&[][..], Vec::as_slice);
                let style = self.module_style(id, weights);
                families.entry(words::unnumbered(path)).or_default().insert(path, style);
            }
        }
        let mut styles = Vec::new();
        for (glob, members) in &families {
            // A `*` would match a sibling that has a name instead of a number, too.
            let parent = glob.rsplit_once('*').map_or("", |(parent, _)| parent);
            let is_named = |other: &String| {
                other.strip_prefix(parent).is_some_and(|rest| !rest.starts_with('*'))
            };
            let has_named_sibling = !parent.is_empty() && families.keys().any(is_named);
            // PyTorch warns of each layer that lacks the module, as a dense one lacks experts.
            let layers = families.get(&format!("{parent}*"));
            let is_in_all = layers.is_none_or(|layers| layers.len() == members.len());
            let are_alike = members.values().all(|style| *style == members[0]);
            if are_alike && is_in_all && !has_named_sibling {
                styles.extend(members[0].clone().map(|style| (glob.clone(), style)));
            } else {
                let one_by_one = members
                    .iter()
                    .filter_map(|(&path, style)| Some((path.clone(), style.clone()?)));
                styles.extend(one_by_one);
            }
        }
        styles
    }

    fn module_style(&self, call: ExprId, sharded_weights: &[StyledWeight]) -> Option<PythonStyle> {
        let extra = |source: String| PythonStyle { source, is_extra: true };
        let mut steps = Vec::new();
        if !sharded_weights.is_empty() {
            let placements =
                sharded_weights.iter().map(|it| format!("{}: {}", quoted(it.name), it.placement()));
            steps.push(extra(format!("ShardedWeights({{{}}})", words::join(placements, ", "))));
        }
        // Experts that are dealt out are on another mesh, so `plan_experts.py` styles them.
        let is_on_tp = |styled: &&StyledModule| styled.style.experts != Some(ExpertStyle::Dispatch);
        if let Some(StyledModule { style, segments, .. }) =
            self.annotations.styled.get(&call).filter(is_on_tp)
        {
            if style.has_local_params && !sharded_weights.is_empty() {
                steps.push(extra("LocalWeights()".to_owned()));
            }
            if let Some(width) = self.rotary_key_width(call).filter(|_| style.sums_rotary_key) {
                steps.push(extra(format!("SummedRotaryKey(width={width})")));
            }
            let has_hooks = style.input_hook(false).or(style.output_hook()).is_some();
            if style.experts == Some(ExpertStyle::Summed) {
                steps.push(extra("SummedExperts()".to_owned()));
            } else if !segments.is_empty() {
                steps.push(extra(format!("PackedColwise(parts={})", segments.len())));
            } else if style.kind != StyleKind::Hooks || has_hooks {
                steps.push(PythonStyle { source: plain_style(style), is_extra: false });
            }
        }
        if steps.len() <= 1 {
            return steps.pop();
        }
        let sources = steps.iter().map(|step| &step.source);
        Some(extra(format!("InOrder({})", words::join(sources, ", "))))
    }

    /// Of the hooked tensor that is a module's output, or that is split from it.
    fn rotary_key_width(&self, call: ExprId) -> Option<usize> {
        let output = *self.graph.expr(call).outputs.first()?;
        let is_split_from_output = |key: Node| {
            let rule = self.graph.producer(key).rule();
            rule.is_some_and(|rule| rule.operands.iter().any(|operand| operand.node == output))
        };
        let mut hooked = self.annotations.gradient_hooks.keys().copied();
        let key = hooked.find(|&key| key == output || is_split_from_output(key))?;
        self.graph.shape(key).last().copied()
    }
}

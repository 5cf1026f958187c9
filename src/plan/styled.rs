//! The modules that have a style, and how it cuts their weights.

use std::collections::HashMap;

use super::Plan;
use super::style::{Style, StyleKind};
use crate::diagnostic::{Code, Diagnostic, Location, Problems, Result, Subject, grouped};
use crate::graph::{Action, ExprId, FactorKind, Graph, Node, Rule};
use crate::layout::{AxisLayout, Framework, Placement};

#[derive(Clone, Debug)]
pub struct StyledModule {
    pub style: Style,
    pub at: Location,
    /// The lengths of its fused parts, if it has any.
    pub segments: Vec<usize>,
    /// It is an embedding.
    pub is_lookup: bool,
}

/// For each weight under a style, its entry and its layout on tp, unless the style is at fault.
pub type StyledWeights = HashMap<Node, (usize, Option<AxisLayout>)>;

impl Plan {
    pub(super) fn apply_styles(
        &mut self,
        used: &mut [bool],
        problems: &mut Problems,
    ) -> StyledWeights {
        let (graph, mut weights, mut faults) =
            (self.graph.clone(), StyledWeights::new(), Vec::new());
        let Some(first) = self.entries.iter().find_map(|entry| entry.style.as_ref()) else {
            return weights;
        };
        if self.grid.tensor_axis().is_none() {
            let finding = Diagnostic::new(
                Code::NoMatch,
                "styles cut over `tp`, and the mesh has no such axis, so they have no effect",
            );
            problems.push(finding.at(&first.at).help("add a tp axis under [mesh]"));
        }
        for (call, expr) in graph.exprs() {
            let Action::Module { path, class, .. } = &expr.action else { continue };
            let Some(index) = self.last_match(path, true, used) else { continue };
            let Some(written) = &self.entries[index].style else { continue };
            let applied = written
                .value
                .clone()
                .and_then(|style| apply(&graph, call, class, style, &written.at));
            let inside = graph.body(call).map(|id| graph.expr(ExprId(id)));
            let outputs = inside.flat_map(|expr| &expr.outputs).copied();
            let parameters = outputs.filter(|&node| graph.is_parameter(node));
            match applied {
                Ok((styled, cuts)) => {
                    let cut = |node| cuts.get(&node).cloned().unwrap_or(AxisLayout::REPLICATED);
                    let parameters = parameters.filter(|_| styled.style.kind != StyleKind::Hooks);
                    weights.extend(parameters.map(|node| (node, (index, Some(cut(node))))));
                    self.styled.insert(call, styled);
                }
                Err(fault) => {
                    weights.extend(parameters.map(|node| (node, (index, None))));
                    faults.push((
                        call,
                        fault.at(&written.at).context(path).about(Subject::Tensor(path.clone())),
                    ));
                }
            }
        }
        problems.extend(grouped(faults.iter().map(|(_, fault)| fault.clone()), "module"));
        self.bad_styles = faults;
        if self.topology.framework == Framework::Torch && self.grid.tensor_axis().is_some() {
            problems.extend(self.pytorch_differences());
        }
        weights
    }
}

fn apply(
    graph: &Graph,
    call: ExprId,
    class: &str,
    style: Style,
    at: &Location,
) -> Result<(StyledModule, HashMap<Node, AxisLayout>)> {
    let mut styled = StyledModule { style, at: at.clone(), segments: Vec::new(), is_lookup: false };
    if !styled.style.cuts_weights() {
        return Ok((styled, HashMap::new()));
    }

    let has_matrix = |rule: &Rule| {
        rule.operands
            .iter()
            .any(|operand| graph.is_attribute(operand.node) && operand.dims.len() == 2)
    };
    let mut ops = graph.children(Some(call)).filter_map(|id| graph.expr(id).op());
    let product = ops.find(|(_, rule)| has_matrix(rule)).and_then(|(_, rule)| {
        let reduced =
            rule.factors.iter().position(|factor| matches!(factor.kind, FactorKind::Reduced(_)))?;
        Some((rule, reduced, *rule.results.first()?.1.last()?.0.first()?))
    });
    let (rule, reduced, outputs) = product.ok_or_else(|| {
        Diagnostic::new(
            Code::BadStyle,
            format!(
                "{} needs a linear layer or an embedding, and this is a {class}",
                styled.style.name()
            ),
        )
        .help("name the projections inside it, or narrow the glob")
    })?;
    let factor = if styled.style.kind == StyleKind::Colwise { outputs } else { reduced };
    styled.is_lookup = rule.factors[reduced].needs_offset;
    if let Some(segments) = &styled.style.segments {
        styled.segments = segments.lengths(rule.factors[factor].size)?;
    }
    let cuts = rule.operands.iter().filter(|operand| graph.is_attribute(operand.node)).filter_map(
        |operand| {
            let placement =
                Placement::Shard(operand.dims.iter().position(|dim| dim.0 == [factor])?);
            Some((operand.node, AxisLayout { placement, segments: styled.segments.clone() }))
        },
    );
    let cuts = cuts.collect();
    Ok((styled, cuts))
}

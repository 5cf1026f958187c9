//! The frameworks, layouts and styles that the exported code cannot carry out.

use super::refused;
use crate::diagnostic::Result;
use crate::graph::ExprId;
use crate::layout::AxisNotation::Replicate;
use crate::plan::annotate::StyledModule;
use crate::plan::spec::StyleKind;
use crate::plan::{Plan, TensorKind};

impl Plan {
    pub(super) fn check_framework(&self) -> Result<()> {
        if self.rules().has_local_tensors {
            return Ok(());
        }
        let framework = self.topology.framework;
        Err(refused(
            format!("this plan was judged under {framework}'s rules, not PyTorch's"),
            "set framework = \"torch\"",
        ))
    }

    pub(super) fn check_styles(&self) -> Result<()> {
        let tensors = self.annotations.tensors.iter();
        let by_hand = tensors
            .filter(|tensor| matches!(tensor.kind, TensorKind::Weight | TensorKind::Activation))
            .find_map(|tensor| Some((&tensor.name, tensor.written()?.1)));
        if let Some((name, at)) = by_hand {
            return Err(refused(
                format!("{name} is laid out directly, which parallelize_module cannot do"),
                "give its module a style instead",
            )
            .at(at));
        }
        if let Some((call, at)) = self.annotations.sharded_conv1d(&self.graph) {
            let path = self.graph.module_path(call);
            return Err(refused(
                format!("{path} is a Conv1D, which PyTorch's styles cannot shard"),
                "make each an nn.Linear, and plan a torch.export file of that model",
            )
            .at(at));
        }
        for (call, _) in self.graph.exprs().filter(|_| !self.tp.is_empty()) {
            if let Some(styled) = self.annotations.styled.get(&call) {
                self.check_module(call, styled).map_err(|refusal| refusal.at(&styled.at))?;
            }
        }
        for weight in self.styled_weights().filter(|_| !self.tp.is_empty()) {
            let name = &self.graph.producer(weight.node).name;
            let verdict = match weight.style.kind {
                StyleKind::SequenceParallel | StyleKind::ReducedGradients => Err(refused(
                    format!(
                        "{name} is a weight, and {} is exported for modules",
                        weight.style.name()
                    ),
                    "give the style to its module",
                )),
                StyleKind::GroupedGemm => Ok(()),
                _ => self.check_segments(name, weight.dim, weight.segments),
            };
            verdict.map_err(|refusal| refusal.at(weight.entry.at()))?;
        }
        Ok(())
    }

    fn check_module(&self, call: ExprId, styled: &StyledModule) -> Result<()> {
        let (path, style) = (self.graph.module_path(call), &styled.style);
        let is_packed_colwise = style.kind == StyleKind::Colwise
            && !styled.is_lookup
            && style.input.is_none_or(|layout| layout == Replicate)
            && style.output.is_none()
            && style.local_output != Some(false);
        if styled.axes != self.tp {
            Err(refused(
                format!(
                    "{} copies heads to several ranks here, which PyTorch's styles cannot do",
                    style.name()
                ),
                "use transformers' own tp_plan, or a smaller tp",
            ))
        } else if !styled.segments.is_empty() && !is_packed_colwise {
            Err(refused(
                format!(
                    "{path} is sharded by segments, and of such styles only a plain packed_colwise is exported"
                ),
                "split the fused weight into a module for each part",
            ))
        } else {
            self.check_segments(path, 0, &styled.segments)
        }
    }

    /// DTensor describes fused parts by a strided shard, which has only their number.
    fn check_segments(&self, name: &str, dim: usize, segments: &[usize]) -> Result<()> {
        let tp = self.grid.group_size(self.tp);
        if segments.iter().any(|&length| length != segments[0] || !length.is_multiple_of(tp)) {
            Err(refused(
                format!(
                    "DTensor cannot shard {name} by segments that are unequal, or that tp does not divide"
                ),
                "split the fused weight into a module for each part",
            ))
        } else if !segments.is_empty() && dim == 0 && !self.annotations.fsdp.is_empty() {
            Err(refused(
                format!(
                    "{name} is sharded by segments, and fully_shard would save its rows in the wrong order"
                ),
                "use parallel.plan = \"transformers\", which gathers its output, or turn `fsdp` off",
            ))
        } else {
            Ok(())
        }
    }
}

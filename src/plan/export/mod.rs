//! The mesh and plan as Python, for `parallelize_module` and `fully_shard`.
//!
//! The code is in `assets/python/plan_*.py`, and this module writes the constants that it reads.

mod axes;
mod context;
mod experts;
mod gaps;
mod literals;
mod refusals;
mod styles;
mod template;

use indexmap::IndexMap;

use self::literals::{boolean, dict, quoted, torch_dtype, tuple};
use super::{Plan, PlannedTensor};
use crate::diagnostic::{Code, Diagnostic, Result};

fn refused(message: impl Into<String>, help: &str) -> Diagnostic {
    Diagnostic::new(Code::Unsupported, message).help(help)
}

impl Plan {
    pub fn to_python(&self) -> Result<String> {
        self.check_framework()?;
        self.check_styles()?;
        self.check_axes()?;
        self.check_experts()?;
        self.check_context()?;
        let styles = self.module_styles();
        let (experts, context) = (self.expert_constants(), self.context_constants());
        let needs_styles = experts.is_some() || styles.iter().any(|(_, style)| style.is_extra);
        let additions = [
            needs_styles.then_some(template::STYLES),
            experts.as_ref().map(|_| template::EXPERTS),
            context.as_ref().map(|_| template::CONTEXT),
        ];
        let steps = [
            context.as_ref().map(|_| "check_context_parallel".to_owned()),
            experts.as_ref().map(|_| "deal_out_experts".to_owned()),
        ];
        let gaps = self.left_to_the_job();
        let constants = [
            gaps.iter().map(|gap| format!("# Not applied here: {gap}\n")).collect(),
            self.axis_constants(),
            dict(
                "PLAN: dict[str, tp.ParallelStyle]",
                styles.into_iter().map(|(glob, style)| (glob, style.source)),
            ),
            self.weight_constants(),
            self.setting_constants(),
            experts.unwrap_or_default(),
            context.unwrap_or_default(),
            tuple(
                "EXTRA_STEPS: tuple[Callable[[torch.nn.Module, DeviceMesh], None], ...]",
                steps.into_iter().flatten(),
            ),
        ];
        Ok(template::fill(additions.into_iter().flatten(), &constants.concat()))
    }

    fn weight_constants(&self) -> String {
        let (graph, parallel) = (&self.graph, &self.spec.parallel);
        let ties = graph.weights.iter().filter(|_| parallel.reties()).filter_map(|weight| {
            Some((&graph.producer(weight.node).name, quoted(weight.tied_to.as_ref()?)))
        });
        // PEFT freezes what it does not adapt, and renames some of it.
        let has_adapters = self.has_adapters();
        let is_frozen_here = |tensor: &&PlannedTensor| {
            let is_named = || parallel.frozen.iter().any(|glob| glob.matches(&tensor.name));
            tensor.is_parameter && !tensor.is_trained && (!has_adapters || is_named())
        };
        let weights = graph.weights.iter().filter_map(|it| self.annotations.tensor(it.node));
        let frozen = weights.filter(is_frozen_here).map(|tensor| quoted(&tensor.name));
        dict("TIES: dict[str, str]", ties) + &tuple("FROZEN: tuple[str, ...]", frozen)
    }

    fn setting_constants(&self) -> String {
        let (graph, parallel, stages) = (&self.graph, &self.spec.parallel, &self.topology.stages);
        let calls = graph.exprs().filter(|(_, expr)| expr.is_layer());
        let layers: IndexMap<_, _> = calls
            .map(|(id, expr)| (graph.module_path(id), self.stage_of_layer(expr.layer).to_string()))
            .collect();
        let schedule = stages.schedule.as_ref().map(|schedule| quoted(schedule.name()));
        [
            format!(
                "RESHARD_AFTER_FORWARD: bool = {}\n",
                boolean(parallel.reshards_after_forward())
            ),
            format!(
                "PARAM_DTYPE: torch.dtype | None = {}\n",
                torch_dtype(parallel.param_dtype.as_deref())
            ),
            format!(
                "REDUCE_DTYPE: torch.dtype | None = {}\n",
                torch_dtype(parallel.reduce_dtype.as_deref())
            ),
            format!("RECOMPUTE: bool = {}\n", boolean(self.spec.memory.recomputes)),
            dict("LAYER_STAGES: dict[str, int]", layers),
            tuple(
                "STAGE_RANKS: tuple[int, ...]",
                (0..stages.count()).map(|stage| stages.pp_coord(stage).to_string()),
            ),
            format!("SCHEDULE: str | None = {}\n", schedule.as_deref().unwrap_or("None")),
        ]
        .concat()
    }
}

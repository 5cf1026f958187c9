//! The mesh and plan as Python, for `parallelize_module` and `fully_shard`.

use indexmap::IndexMap;

use super::spec::{Style, StyleKind};
use super::{Plan, TensorKind};
use crate::device::DType;
use crate::diagnostic::{Code, Diagnostic, Result, words};
use crate::graph::Action;
use crate::layout::{AxisNotation, AxisRole, MeshAxis};
use crate::models::Loss;

const TEMPLATE: &str = include_str!("../../assets/python/plan_template.py");
const MARKS: [&str; 2] = ["# The plan.\n", "# End of the plan.\n"];

fn refused(message: impl Into<String>, help: &str) -> Diagnostic {
    Diagnostic::new(Code::Unsupported, message).help(help)
}

/// A Python string with nothing but printable ASCII in its source.
fn quoted(text: &str) -> String {
    let escaped = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        ' '..='~' => c.to_string(),
        _ => format!("\\U{:08x}", c as u32),
    };
    format!("\"{}\"", text.chars().map(escaped).collect::<String>())
}

fn dict<K: AsRef<str>>(
    declaration: &str,
    entries: impl IntoIterator<Item = (K, String)>,
) -> String {
    let lines: String = entries
        .into_iter()
        .map(|(key, value)| format!("\n    {}: {value},", quoted(key.as_ref())))
        .collect();
    format!("{declaration} = {{{lines}{}}}\n", if lines.is_empty() { "" } else { "\n" })
}

fn tuple(declaration: &str, items: impl IntoIterator<Item = String>) -> String {
    let items: Vec<_> = items.into_iter().collect();
    let inside = match &items[..] {
        [only] => format!("{only},"),
        _ if items.iter().map(|item| item.len() + 2).sum::<usize>() <= 60 => items.join(", "),
        _ => format!("\n    {},\n", items.join(",\n    ")),
    };
    format!("{declaration} = ({inside})\n")
}

fn boolean(is_on: bool) -> &'static str {
    if is_on { "True" } else { "False" }
}

fn torch_dtype(dtype: Option<&DType>) -> &'static str {
    // The config takes only floating-point dtypes.
    match dtype {
        None => "None",
        Some(DType::F16) => "torch.float16",
        Some(DType::BF16) => "torch.bfloat16",
        Some(DType::F64) => "torch.float64",
        Some(_) => "torch.float32",
    }
}

fn placement(notation: AxisNotation) -> String {
    match notation {
        AxisNotation::Replicate => "Replicate()".to_owned(),
        AxisNotation::Partial(reduce) => format!("Partial({})", quoted(reduce.name())),
        AxisNotation::Shard(dim) => format!("Shard({dim})"),
    }
}

fn python(style: &Style) -> String {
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
    pub fn to_python(&self) -> Result<String> {
        self.check_exportable()?;
        let (graph, mesh) = (&self.graph, &self.topology.mesh);
        let ties =
            graph.weights.iter().filter(|_| self.spec.parallel.reties()).filter_map(|weight| {
                Some((&graph.producer(weight.node).name, quoted(weight.tied_to.as_ref()?)))
            });
        let calls = graph.exprs().filter(|(_, expr)| expr.is_layer());
        let layers: IndexMap<_, _> = calls
            .map(|(id, expr)| (graph.module_path(id), self.stage_of_layer(expr.layer).to_string()))
            .collect();
        let (parallel, stages) = (&self.spec.parallel, &self.topology.stages);
        let replicated = self.replicating_axes().filter(|_| !self.annotations.fsdp.is_empty());
        let fsdp = replicated.chain(self.annotations.fsdp.iter());
        let weights = graph.weights.iter().filter_map(|it| self.annotations.tensor(it.node));
        let frozen = weights.filter(|tensor| tensor.is_parameter && !tensor.is_trained);
        let schedule = stages.schedule.as_ref().map(|schedule| quoted(schedule.name()));
        // The code below the constants asks for axes by these names.
        let name = |axis| match mesh.role(axis) {
            Some(AxisRole::Tensor) => "tp",
            Some(AxisRole::Pipeline) => "pp",
            Some(AxisRole::Data)
                if self.annotations.fsdp.is_empty()
                    && mesh.size(axis) == mesh.size_of(AxisRole::Data)
                    && mesh.size(axis) > 1 =>
            {
                "dp"
            }
            _ => mesh.name(axis),
        };
        let data_axes = mesh.axes_with(AxisRole::Data).filter(|&axis| mesh.size(axis) > 1);
        let constants = [
            self.left_to_the_job()
                .iter()
                .map(|gap| format!("# Not applied here: {gap}\n"))
                .collect(),
            dict(
                "MESH: dict[str, int]",
                mesh.axes().map(|axis| (name(axis), mesh.size(axis).to_string())),
            ),
            dict("PLAN: dict[str, tp.ParallelStyle]", self.python_styles()),
            dict("TIES: dict[str, str]", ties),
            tuple("FROZEN: tuple[str, ...]", frozen.map(|tensor| quoted(&tensor.name))),
            tuple("DATA_AXES: tuple[str, ...]", data_axes.map(|axis| quoted(name(axis)))),
            tuple("FSDP_AXES: tuple[str, ...]", fsdp.map(|axis| quoted(self.grid.name(axis)))),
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
        ];
        let [(head, _), (_, tail)] =
            MARKS.map(|mark| TEMPLATE.split_once(mark).unwrap_or_default());
        Ok([head, &constants.concat(), tail].concat())
    }

    /// The settings that the exported code does not carry out, each with what the job must do.
    pub fn left_to_the_job(&self) -> Vec<&'static str> {
        let (parallel, memory) = (&self.spec.parallel, &self.spec.memory);
        let (stages, has_fsdp) = (&self.topology.stages, !self.annotations.fsdp.is_empty());
        let mut weights = self.annotations.tensors.iter().filter(|tensor| tensor.is_trained);
        let has_narrow_weights = weights.any(|tensor| tensor.dtype.is_some_and(|it| it.size() < 4));
        let has_layers = self.graph.exprs().any(|(_, expr)| expr.is_layer());
        [
            (
                stages.count() > 1 || stages.schedule.is_some(),
                "the pipeline. Split the model by LAYER_STAGES and STAGE_RANKS, and run SCHEDULE.",
            ),
            (
                self.spec.loss() == Some(Loss::VocabParallel),
                "parallel.loss. Run the loss and its backward pass under loss_parallel().",
            ),
            (
                !has_fsdp && parallel.param_dtype.is_some(),
                "parallel.param_dtype, which only FSDP has. Use torch.autocast.",
            ),
            (
                !has_fsdp && parallel.reshard_after_forward.is_some(),
                "parallel.reshard_after_forward, which only FSDP has.",
            ),
            (
                !has_fsdp && parallel.reduce_dtype.is_some(),
                "keeping gradients in parallel.reduce_dtype. They are only reduced in it.",
            ),
            (
                memory.recomputes && !has_layers,
                "memory.recompute, because the model has no layers.",
            ),
            (
                memory.shards_optimizer && self.replicating_axes().next().is_some(),
                "memory.shard_optimizer. The job makes the optimizer, and must shard its state.",
            ),
            (
                memory.has_master_weights && has_narrow_weights,
                "memory.master_weights. torch.optim keeps no f32 copy of 16-bit weights.",
            ),
            (
                self.spec.tensors.iter().any(|entry| entry.offload_device.is_some()),
                "offload_device. Every tensor stays on the mesh's device.",
            ),
        ]
        .into_iter()
        .filter_map(|(applies, gap)| applies.then_some(gap))
        .collect()
    }

    /// The data axes over which every rank keeps the same weights.
    fn replicating_axes(&self) -> impl Iterator<Item = MeshAxis> {
        let axes = self.grid.axes_with(AxisRole::Data);
        axes.filter(|axis| self.grid.size(*axis) > 1 && !self.annotations.fsdp.contains(*axis))
    }

    /// Each styled module's path, or one glob where all layers are alike, with its style.
    fn python_styles(&self) -> Vec<(String, String)> {
        let has_tp = self.grid.tensor_axis().is_some();
        let mut families = IndexMap::<_, IndexMap<_, _>>::new();
        for (id, expr) in self.graph.exprs() {
            if let Action::Module { path, .. } = &expr.action {
                let style =
                    self.annotations.styled.get(&id).filter(|_| has_tp).map(|styled| &styled.style);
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
            if members.values().all(|style| *style == members[0]) && !has_named_sibling {
                styles.extend(members[0].map(|style| (glob.clone(), python(style))));
            } else {
                let one_by_one = members
                    .iter()
                    .filter_map(|(&path, &style)| Some((path.clone(), python(style?))));
                styles.extend(one_by_one);
            }
        }
        styles
    }

    fn check_exportable(&self) -> Result<()> {
        let by_hand = self
            .annotations
            .tensors
            .iter()
            .filter(|tensor| matches!(tensor.kind, TensorKind::Weight | TensorKind::Activation))
            .find_map(|tensor| Some((&tensor.name, tensor.written()?.1)));
        let fused = self
            .annotations
            .styled
            .iter()
            .filter(|(_, styled)| !styled.segments.is_empty())
            .min_by_key(|(id, _)| **id);
        let is_idle = |&axis: &_| {
            self.grid.size(axis) > 1
                && matches!(self.grid.role(axis), None | Some(AxisRole::Context))
        };
        let shard_axis = self.annotations.fsdp.iter().next();
        if !self.rules().has_local_tensors {
            Err(refused(
                format!(
                    "this plan was judged under {}'s rules, not PyTorch's",
                    self.topology.framework
                ),
                "set framework = \"torch\"",
            ))
        } else if let Some((name, at)) = by_hand {
            Err(refused(
                format!("{name} is laid out directly, which parallelize_module cannot do"),
                "give its module a style instead",
            )
            .at(at))
        } else if let Some(entry) = self.annotations.entries.all.iter().find(|entry| {
            entry.style().is_some_and(|it| {
                it.has_local_params || it.sums_rotary_key || it.kind == StyleKind::GroupedGemm
            })
        }) {
            Err(refused(
                "PyTorch's styles cannot shard experts, sinks or a latent key",
                "use transformers' own tp_plan and ep_plan",
            )
            .at(entry.at()))
        } else if let Some((&id, styled)) = fused {
            Err(refused(
                format!(
                    "{} is sharded by segments, which PyTorch's styles cannot do",
                    self.graph.expr(id).name
                ),
                "split the fused weight into a module for each part",
            )
            .at(&styled.at))
        } else if let Some((call, at)) = self.annotations.sharded_conv1d(&self.graph) {
            let message = format!(
                "{} is a Conv1D, which PyTorch's styles cannot shard",
                self.graph.module_path(call)
            );
            Err(refused(
                message,
                "make each an nn.Linear, and plan a torch.export file of that model",
            )
            .at(at))
        } else if let Some(styled) = self
            .annotations
            .styled
            .iter()
            .filter(|(_, styled)| styled.axes != self.tp)
            .min_by_key(|(id, _)| **id)
            .map(|(_, styled)| styled)
        {
            Err(refused(
                format!(
                    "{} copies heads to several ranks here, which PyTorch's styles cannot do",
                    styled.style.name()
                ),
                "use transformers' own tp_plan, or a smaller tp",
            )
            .at(&styled.at))
        } else if self.annotations.fsdp.iter().count() > 1 {
            Err(refused(
                "fully_shard cuts weights over one axis",
                "merge the axes of `fsdp` into one",
            ))
        } else if shard_axis.is_some() && self.replicating_axes().count() > 1 {
            Err(refused(
                "fully_shard replicates weights over one axis",
                "merge the data axes that FSDP does not shard over into one",
            ))
        } else if shard_axis.is_some_and(|shard| self.replicating_axes().any(|axis| axis > shard)) {
            Err(refused(
                "fully_shard needs the axis that replicates weights before the one that shards them",
                "swap the two axes in the mesh",
            ))
        } else if let Some(axis) = self.grid.axes().find(is_idle) {
            Err(refused(
                format!("parallelize_module has no use for the axis `{}`", self.grid.name(axis)),
                "export a mesh of dp, tp, pp and the axis of `fsdp`",
            ))
        } else {
            Ok(())
        }
    }
}

//! The mesh and plan as Python, for `parallelize_module` and `fully_shard`.

use indexmap::IndexMap;

use super::spec::{Style, StyleKind};
use super::{Plan, TensorKind};
use crate::diagnostic::{Code, Diagnostic, Result, words};
use crate::graph::Action;
use crate::layout::{AxisNotation, AxisRole, MeshAxis};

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
        StyleKind::Hooks => {
            ("Relayout", &hooks[..], hook_out.or(hook_in).map(|hook| hook.is_local))
        }
    };
    let arguments = layouts
        .iter()
        .filter_map(|&(key, layout)| Some(format!("{key}={}", placement(layout?))))
        .chain(style.sequence_dim.map(|dim| format!("sequence_dim={dim}")))
        .chain(local.map(|on| format!("use_local_output={}", if on { "True" } else { "False" })));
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
        let replicated = self.replicating_axes().filter(|_| !self.annotations.fsdp.is_empty());
        let fsdp = replicated.chain(self.annotations.fsdp.iter());
        let fsdp: String = fsdp.map(|axis| quoted(self.grid.name(axis)) + ",").collect();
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
        let constants = [
            dict(
                "MESH: dict[str, int]",
                mesh.axes().map(|axis| (name(axis), mesh.size(axis).to_string())),
            ),
            dict("PLAN: dict[str, tp.ParallelStyle]", self.python_styles()),
            dict("TIES: dict[str, str]", ties),
            format!("FSDP_AXES: tuple[str, ...] = ({fsdp})\n"),
            dict("LAYER_STAGES: dict[str, int]", layers),
        ];
        let [(head, _), (_, tail)] =
            MARKS.map(|mark| TEMPLATE.split_once(mark).unwrap_or_default());
        Ok([head, &constants.concat(), tail].concat())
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
        } else if let Some(styled) =
            self.annotations.styled.values().find(|styled| styled.axes != self.tp)
        {
            Err(refused(
                "PyTorch's styles cannot copy heads to several ranks",
                "use transformers' own tp_plan, or a smaller tp",
            )
            .at(&styled.at))
        } else if self.annotations.fsdp.iter().count() > 1 {
            Err(refused(
                "fully_shard cuts weights over one axis",
                "merge the axes of `fsdp` into one",
            ))
        } else if self.replicating_axes().count() > 1 {
            Err(refused(
                "the exported code averages gradients over one axis",
                "merge the data axes that FSDP does not shard over into one",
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

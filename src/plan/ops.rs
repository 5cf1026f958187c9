//! Each operator's attribute.

use std::sync::Arc;

use super::config::{OpEntry, OperandEntry};
use super::{Plan, PlanConfig};
use crate::diagnostic::{Code, Diagnostic, Located, Location, Problems, Subject, grouped, words};
use crate::graph::{Action, ExprId, Node};
use crate::layout::{AxisRole, DimsMapping, Layout, Marked, OpAttr, OpOperand, Submesh};

#[derive(Clone, Debug)]
pub struct PlannedOp {
    pub name: String,
    /// `None` for an op that exists only in the config.
    pub expr: Option<ExprId>,
    /// Which of the config's entries annotates it.
    pub entry: Option<usize>,
    /// The config gives it a stage or a process mesh, on this line.
    pub at: Option<Location>,
    /// The layouts that the config asks of its operands and results, by their index.
    pub input_layouts: Vec<(usize, Located<Layout>)>,
    pub output_layouts: Vec<(usize, Located<Layout>)>,
    pub attr: OpAttr,
    pub findings: Vec<Diagnostic>,
}

impl Plan {
    /// With the layouts that propagation gives its operands. `None` for an expr that is no op.
    pub fn op(&self, id: ExprId) -> Option<PlannedOp> {
        let mut op = self.annotated_op(id).cloned().or_else(|| self.plain_op(id))?;
        let step = self.flow.op_step(*self.graph.expr(id).outputs.first()?)?;
        let values = step.inputs.iter().chain(&step.outputs).map(|&value| self.flow.value(value));
        for (operand, value) in op.attr.inputs.iter_mut().chain(&mut op.attr.outputs).zip(values) {
            operand.dims_mapping.value.get_or_insert_with(|| DimsMapping::of(&value.layout));
        }
        if op.at.is_none() {
            op.attr.process_mesh.value = self.sharding(self.flow.value(step.outputs[0])).submesh;
            op.attr.pipeline_stage = op.attr.process_mesh.value.stage();
        }
        Some(op)
    }

    pub fn annotated_op(&self, id: ExprId) -> Option<&PlannedOp> {
        self.by_expr.get(&id).map(|op| &**op)
    }

    pub(super) fn annotate_ops(&mut self, config: &PlanConfig, problems: &mut Problems) {
        let graph = self.graph.clone();
        let ops = || graph.exprs().filter(|(_, expr)| matches!(expr.action, Action::Op { .. }));
        for (id, expr) in ops() {
            if let Some(entry) = config.ops.iter().rposition(|entry| entry.key.matches(&expr.name))
                && let Some(op) = self.plain_op(id)
            {
                let op = Arc::new(
                    self.annotate_op(PlannedOp { entry: Some(entry), ..op }, &config.ops[entry]),
                );
                self.by_expr.insert(id, op.clone());
                self.ops.push(op);
            }
        }
        let names = || ops().map(|(_, expr)| expr.name.as_str());
        for entry in config.ops.iter().filter(|entry| !names().any(|name| entry.key.matches(name)))
        {
            if entry.op_type.is_some() && entry.key.is_plain() {
                let id = graph.exprs().len() + self.ops.len();
                let op = self.blank_op(&entry.key.text, "", id, 0);
                self.ops.push(Arc::new(self.annotate_op(op, entry)));
            } else {
                problems.push(entry.key.unmatched(
                    "op",
                    names(),
                    "name a model, or give a `type` to declare an op",
                ));
            }
        }
        problems.extend(grouped(self.ops.iter().flat_map(|op| op.findings.clone()), "op"));
    }

    fn blank_op(&self, name: &str, op_type: &str, id: usize, layer: usize) -> PlannedOp {
        let submesh = self.submesh(layer);
        let attr = OpAttr {
            op_type: op_type.to_owned(),
            id,
            pipeline_stage: submesh.stage(),
            process_mesh: Marked::new(submesh, false),
            inputs: Vec::new(),
            outputs: Vec::new(),
            impl_idx: None,
        };
        let (expr, entry, at, input_layouts, output_layouts, findings) = Default::default();
        PlannedOp {
            name: name.to_owned(),
            expr,
            entry,
            at,
            input_layouts,
            output_layouts,
            attr,
            findings,
        }
    }

    fn plain_op(&self, id: ExprId) -> Option<PlannedOp> {
        let expr = self.graph.expr(id);
        let Action::Op { op, rule } = &expr.action else { return None };
        let operand = |name: String, node: Node| {
            Some(OpOperand {
                name,
                shape: self.graph.fact(node)?.shape.iter().map(|&size| size as i64).collect(),
                dims_mapping: Marked::given(None),
                is_parameter: self
                    .annotated_tensor(node)
                    .is_some_and(|tensor| tensor.attr.is_parameter),
            })
        };
        let output_name =
            |index| if expr.outputs.len() == 1 { "out".to_owned() } else { format!("out{index}") };
        let mut planned =
            PlannedOp { expr: Some(id), ..self.blank_op(&expr.name, op, id.0, expr.layer) };
        planned.attr.inputs = rule
            .operands
            .iter()
            .filter_map(|input| operand(input.name.clone(), input.node))
            .collect();
        planned.attr.outputs = expr
            .outputs
            .iter()
            .enumerate()
            .filter_map(|(i, &node)| operand(output_name(i), node))
            .collect();
        Some(planned)
    }

    fn annotate_op(&self, mut op: PlannedOp, entry: &OpEntry) -> PlannedOp {
        let (attr, mesh, mut findings) = (&mut op.attr, &self.topology.mesh, Vec::new());
        attr.op_type = entry.op_type.clone().unwrap_or(attr.op_type.clone());
        attr.impl_idx = entry.impl_idx;
        if let Some(stage) = &entry.pipeline_stage {
            attr.pipeline_stage = Some(stage.value);
            if stage.value < mesh.size_of(AxisRole::Pipeline) {
                attr.process_mesh.value = Submesh::of_stage(mesh, stage.value);
            } else if entry.process_mesh.is_none() {
                let message = format!(
                    "there is no stage {} among {}",
                    stage.value,
                    mesh.size_of(AxisRole::Pipeline)
                );
                findings.push(
                    Diagnostic::new(Code::BadStage, message)
                        .at(&stage.at)
                        .help("stages count from 0"),
                );
            }
        }
        if let Some(grid) = &entry.process_mesh {
            match Submesh::listed(mesh, grid) {
                Ok(submesh) => attr.process_mesh = Marked::new(submesh, true),
                Err(fault) => findings.push(fault.at(&grid.at)),
            }
        }
        let lines = [
            entry.process_mesh.as_ref().map(|process_mesh| &process_mesh.at),
            entry.pipeline_stage.as_ref().map(|stage| &stage.at),
        ];
        op.at = lines.into_iter().flatten().next().cloned();
        let declared = op.expr.is_none();
        for (is_input, entries) in [(true, &entry.inputs), (false, &entry.outputs)] {
            for given in entries {
                let operands = if is_input { &mut attr.inputs } else { &mut attr.outputs };
                let finding = match annotate_operand(operands, given, declared) {
                    // Judged alone, so that the finding points at its own line.
                    Ok(operand) => {
                        let (inputs, outputs) = if is_input {
                            (vec![operand], vec![])
                        } else {
                            (vec![], vec![operand])
                        };
                        OpAttr { inputs, outputs, ..attr.clone() }.validity().finding()
                    }
                    Err(fault) => Some(fault),
                };
                findings.extend(finding.map(|finding| finding.at(&given.at)));
                let (operands, layouts) = match is_input {
                    true => (&attr.inputs, &mut op.input_layouts),
                    false => (&attr.outputs, &mut op.output_layouts),
                };
                let index = operands.iter().position(|operand| operand.name == given.name);
                let layout = index.filter(|_| given.shape.is_none()).and_then(|index| {
                    let layout = given
                        .dims_mapping
                        .as_ref()?
                        .resolve(operands[index].shape.len(), &self.grid);
                    Some((index, Located::new(layout.ok()?, &given.at)))
                });
                layouts.extend(layout);
            }
        }
        op.findings = findings
            .into_iter()
            .map(|f| f.context(&op.name).about(Subject::Op(op.name.clone())))
            .collect();
        op
    }
}

fn annotate_operand(
    operands: &mut Vec<OpOperand>,
    given: &OperandEntry,
    declared: bool,
) -> Result<OpOperand, Diagnostic> {
    if declared {
        let shape = given.shape.clone().ok_or_else(|| {
            Diagnostic::new(Code::BadValue, format!("`{}` has no shape", given.name))
                .help("an op that the model lacks needs each operand's `shape`")
        })?;
        operands.push(OpOperand {
            name: given.name.clone(),
            shape,
            dims_mapping: Marked::given(None),
            is_parameter: false,
        });
    }
    let Some(index) = operands.iter().position(|operand| operand.name == given.name) else {
        let help =
            words::suggest(&given.name, operands.iter().map(|operand| operand.name.as_str()));
        return Err(Diagnostic::new(
            Code::UnknownKey,
            format!("it has no operand `{}`", given.name),
        )
        .help(help));
    };
    let operand = &mut operands[index];
    operand.shape = given.shape.clone().unwrap_or(operand.shape.clone());
    operand.is_parameter = given.parameter.unwrap_or(operand.is_parameter);
    if given.dims_mapping.is_some() {
        operand.dims_mapping = Marked::given(given.dims_mapping.clone());
    }
    Ok(operand.clone())
}

//! Each operator's attribute.

use std::sync::Arc;

use super::tensors::ByNode;
use crate::diagnostic::{Code, Diagnostic, Located, Location, Problems, Subject, grouped, words};
use crate::graph::{ExprId, Node};
use crate::layout::{Layout, Marked, OpAttr, OpOperand, Submesh};
use crate::plan::Deployment;
use crate::plan::spec::{GlobIndex, OpEntry, OperandEntry};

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

/// The ops that `entries` annotate, and then those that they declare.
pub fn annotate(
    on: &Deployment,
    entries: &[OpEntry],
    tensors: &ByNode,
    problems: &mut Problems,
) -> Vec<Arc<PlannedOp>> {
    let exprs = || on.graph.exprs().filter(|(_, expr)| expr.op().is_some());
    let index = GlobIndex::new(entries.iter().map(|entry| &entry.key));
    let (mut ops, mut is_used) = (Vec::new(), vec![false; entries.len()]);
    for (id, expr) in exprs().take_while(|_| !entries.is_empty()) {
        let matching =
            index.candidates(&expr.name).filter(|&entry| entries[entry].key.matches(&expr.name));
        if let Some(entry) = matching.inspect(|&entry| is_used[entry] = true).max()
            && let Some(op) = unannotated_op(on, tensors, id)
        {
            ops.push(annotate_op(on, PlannedOp { entry: Some(entry), ..op }, &entries[entry]));
        }
    }
    for (entry, _) in entries.iter().zip(is_used).filter(|(_, is_used)| !is_used) {
        if entry.op_type.is_some() && entry.key.is_plain() {
            let op = blank_op(on, &entry.key.text, "", on.graph.exprs().len() + ops.len(), 0);
            ops.push(annotate_op(on, op, entry));
        } else {
            let names = exprs().map(|(_, expr)| expr.name.as_str());
            problems.push(entry.key.unmatched(
                "op",
                names,
                "name a model, or give a `type` to declare an op",
            ));
        }
    }
    problems.extend(grouped(ops.iter().flat_map(|op| op.findings.clone()), "op"));
    ops.into_iter().map(Arc::new).collect()
}

fn blank_op(on: &Deployment, name: &str, op_type: &str, id: usize, layer: usize) -> PlannedOp {
    let submesh = on.submesh_of_layer(layer);
    let attr = OpAttr {
        op_type: op_type.to_owned(),
        id,
        pipeline_stage: submesh.stage(),
        process_mesh: Marked::new(submesh, false),
        inputs: Vec::new(),
        outputs: Vec::new(),
        impl_idx: None,
    };
    PlannedOp {
        name: name.to_owned(),
        expr: None,
        entry: None,
        at: None,
        input_layouts: Vec::new(),
        output_layouts: Vec::new(),
        attr,
        findings: Vec::new(),
    }
}

/// `None` for an expr that is no op.
pub fn unannotated_op(on: &Deployment, tensors: &ByNode, id: ExprId) -> Option<PlannedOp> {
    let expr = on.graph.expr(id);
    let (op, rule) = (expr.op()?.name(), expr.rule()?);
    let operand = |name: String, node: Node| {
        Some(OpOperand {
            name,
            shape: on.graph.fact(node)?.shape.iter().map(|&size| size as i64).collect(),
            dims_mapping: Marked::given(None),
            is_parameter: tensors.get(&node).is_some_and(|tensor| tensor.attr().is_parameter),
        })
    };
    let output_name =
        |index| if expr.outputs.len() == 1 { "out".to_owned() } else { format!("out{index}") };
    let mut planned =
        PlannedOp { expr: Some(id), ..blank_op(on, &expr.name, op, id.0, expr.layer) };
    planned.attr.inputs =
        rule.operands.iter().filter_map(|input| operand(input.name.clone(), input.node)).collect();
    planned.attr.outputs = expr
        .outputs
        .iter()
        .enumerate()
        .filter_map(|(i, &node)| operand(output_name(i), node))
        .collect();
    Some(planned)
}

fn annotate_op(on: &Deployment, mut op: PlannedOp, entry: &OpEntry) -> PlannedOp {
    let (attr, mesh, mut findings) = (&mut op.attr, &on.topology.mesh, Vec::new());
    attr.op_type = entry.op_type.clone().unwrap_or(attr.op_type.clone());
    attr.impl_idx = entry.impl_idx;
    if let Some(stage) = &entry.pipeline_stage {
        attr.pipeline_stage = Some(stage.value);
        if stage.value < on.topology.stages.count() {
            attr.process_mesh.value = on.topology.stage_submesh(stage.value);
        } else if entry.process_mesh.is_none() {
            let message =
                format!("there is no stage {} among {}", stage.value, on.topology.stages.count());
            findings.push(
                Diagnostic::new(Code::BadStage, message).at(&stage.at).help("stages count from 0"),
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
                    let (inputs, outputs) =
                        if is_input { (vec![operand], vec![]) } else { (vec![], vec![operand]) };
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
                    .resolve(operands[index].shape.len(), &on.written_grid);
                Some((index, Located::new(layout.ok()?.refined(&on.grid), &given.at)))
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

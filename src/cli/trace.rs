//! `shardscope trace`.

use std::path::PathBuf;

use serde_json::{Value, json};

use super::output::layout_json;
use super::{Answer, Context, Outcome};
use crate::diagnostic::{Code, Diagnostic, words};
use crate::formats;
use crate::graph::Graph;
use crate::graph::{self, Action, Expr, ExprId, Node};
use crate::plan::{Plan, PlannedOp, PlannedTensor, StepId, TensorKind};
use crate::view::outline::{self, Filter, Outline};
use crate::view::style::{PLAIN, STRONG};
use crate::view::text::{Line, line, span};
use crate::workspace::Needs;

/// Where the types start, unless an expr is longer.
const EXPR_WIDTH: usize = 72;

#[derive(clap::Args)]
pub struct Arguments {
    /// The config file, or a model's folder or hub name
    config: PathBuf,
    /// Print every layer, even those that are alike
    #[arg(long)]
    all: bool,
    /// Print Paddle's tensor and operator attributes instead of the exprs
    #[arg(long)]
    attrs: bool,
    /// Write the graph to a new .graph file, which loads back as a model
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
}

pub fn run(Arguments { config, all, attrs, save }: Arguments, context: &Context) -> Outcome {
    let snapshot = context.load_model(config, Needs::Plan, true)?;
    let (plan, mut answer) =
        (&snapshot.plan, Answer { problems: snapshot.problems.clone(), ..Answer::default() });
    if let Some(path) = save {
        if !formats::has_ending(&path, graph::file::ENDING) {
            return Err(Diagnostic::new(
                Code::BadArgument,
                "a graph file's name must end in .graph",
            )
            .into());
        }
        let text = plan.graph.to_file()?;
        Graph::from_file(&path, &text)
            .map_err(|error| error.context("it is not saved, since it could not be read again"))?;
        formats::write_new_text(&path, &text)?;
        answer.text.push(line(format!("wrote {}", path.display()), PLAIN));
        return Ok(answer);
    }
    match (context.format.json, attrs || !plan.graph.has_model()) {
        (true, _) => answer.json = json(plan),
        (false, true) => answer.text = attributes(plan),
        (false, false) => answer.text = exprs(plan, !all),
    }
    Ok(answer)
}

fn exprs(plan: &Plan, fold: bool) -> Vec<Line> {
    let (graph, outline) = (&plan.graph, Outline::new(plan));
    let title = format!(
        "{}: {} on {}",
        graph.class_name(),
        words::count(graph.parameters(), "parameter"),
        plan.topology.mesh
    );
    let mut lines = vec![line(title, STRONG)];
    for entry in outline.entries(
        plan,
        Filter {
            is_backward: false,
            fold,
            unfolded: None,
            terse: false,
            flat: false,
            is_open: &|_| true,
        },
    ) {
        let mut line = line("  ".repeat(entry.depth), PLAIN);
        line.extend(outline::label(plan, entry, false, false));
        line.push_span(span(" ".repeat(EXPR_WIDTH.saturating_sub(line.width())), PLAIN));
        line.extend(
            outline.columns(plan, entry).into_iter().flat_map(|column| [span("  ", PLAIN), column]),
        );
        lines.push(line);
    }
    lines.push(line(format!("return {}", graph.labels(&graph.outputs)), PLAIN));
    lines
}

fn attributes(plan: &Plan) -> Vec<Line> {
    let tensors = plan.annotations.tensors.iter().map(|tensor| tensor.attr().to_string());
    let ops = plan.annotations.ops.iter().map(|op| format!("{}: {}", op.name, op.attr));
    tensors.chain(ops).map(|text| line(text, PLAIN)).collect()
}

fn json(plan: &Plan) -> Value {
    let declared =
        plan.annotations.tensors.iter().filter(|tensor| tensor.kind == TensorKind::Declared);
    let declared_ops = plan.annotations.ops.iter().filter(|op| op.expr.is_none());
    let op = |PlannedOp { name, attr, .. }: &PlannedOp| {
        let valid = attr.validity().passes();
        json!({"name": name, "valid": valid, "attr": attr.to_string()})
    };
    let mut object = json!({"class": plan.graph.class_name(), "params": plan.graph.parameters()});
    object["exprs"] = plan.graph.exprs().map(|(id, expr)| expr_json(plan, id, expr)).collect();
    object["declared_tensors"] = declared.map(|tensor| tensor_json(tensor)).collect();
    object["declared_ops"] = declared_ops.map(|declared| op(declared)).collect();
    object
}

fn expr_json(plan: &Plan, id: ExprId, expr: &Expr) -> Value {
    let graph = &plan.graph;
    let output = |&node: &Node| {
        let module = || json!({"class": graph.node(node).kind.to_string()});
        let mut object = plan.tensor(node).map_or_else(module, |tensor| tensor_json(&tensor));
        object["node"] = node.0.into();
        object
    };
    let module = expr.parent.map_or("", |call| match &graph.expr(call).action {
        Action::Module { path, .. } => path,
        _ => "",
    });
    let mut object = json!({
        "id": id.0,
        "kind": expr.kind.name(),
        "name": expr.name,
        "module": module,
        "text": graph.expr_text(id),
    });
    object["outputs"] = expr.outputs.iter().map(output).collect();
    if let Some(source) = &expr.source {
        object["source"] = json!(**source);
    }
    object["moves"] =
        plan.flow.moves_beside(id).iter().filter_map(|&step| move_json(plan, step)).collect();
    if let (Some(op), Some(planned)) = (expr.op(), plan.op(id)) {
        let attr = &planned.attr;
        object["op"] = json!({
            "type": op.name(),
            "rule": op.rule.to_string(),
            "valid": attr.validity().passes(),
            "attr": attr.to_string(),
        });
    }
    object
}

fn move_json(plan: &Plan, id: StepId) -> Option<Value> {
    let (step, flow) = (plan.flow.step(id), &plan.flow);
    let (movement, [from, to]) = (step.as_move()?, [step.inputs[0], step.outputs[0]]);
    Some(json!({
        "kind": plan.exchange(step).map(|it| it.name()),
        "axis": plan.axis_name(step),
        "when": if step.is_before { "before" } else { "after" },
        "node": flow.value(from).node.0,
        "bytes": plan.input_bytes(step),
        "from": layout_json(&plan.shown_sharding(from)),
        "to": layout_json(&plan.shown_sharding(to)),
        "inferred": movement.is_inferred(),
        "reason": plan.move_reason(step, flow),
    }))
}

fn tensor_json(tensor: &PlannedTensor) -> Value {
    json!({
        "name": tensor.name,
        "dtype": tensor.dtype.map(|dtype| dtype.to_string()),
        "shape": tensor.shape,
        "layout": tensor.sharding().as_ref().map(layout_json),
        "annotated": tensor.is_annotated(),
        "reason": tensor.reason().unwrap_or_default(),
        "in_doubt": tensor.is_in_doubt,
        "valid": tensor.attr().validity().passes(),
        "attr": tensor.attr().to_string(),
    })
}

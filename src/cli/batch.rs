//! `shardscope batch`.

use std::path::PathBuf;

use serde_json::{Map, Value, json};

use super::output::layout_json;
use super::{Answer, Context, Outcome};
use crate::data::{Batch, BatchField, Cursor, Loader};
use crate::device::Scalar;
use crate::diagnostic::{Code, Result, words};
use crate::view::batch;
use crate::view::style::{FAINT, PLAIN, STRONG};
use crate::view::text::{Line, line, pair, span};
use crate::workspace::Needs;

const SLOTS_SHOWN: usize = 16;

#[derive(clap::Args)]
pub struct Arguments {
    /// The config file
    config: PathBuf,
    /// The epoch, as passed to the sampler's set_epoch
    #[arg(long, default_value_t = 0)]
    epoch: usize,
    /// The step within the epoch, counting from 0
    #[arg(long, default_value_t = 0)]
    step: usize,
    /// The rank in the whole mesh
    #[arg(long, default_value_t = 0)]
    rank: usize,
}

pub fn run(Arguments { config, epoch, step, rank }: Arguments, context: &Context) -> Outcome {
    let snapshot = context.load(config, Needs::Data)?;
    let mut answer = Answer { problems: snapshot.problems.clone(), ..Answer::default() };
    let Ok(loader) = &snapshot.loader else { return Err(answer.problems) };
    let chosen = snapshot.choose_device().insist()?;
    let Some(batch) = answer.problems.keep(chosen.batch(loader, Cursor { epoch, step, rank }))
    else {
        // That a rank gets nothing is the answer, not a failure to find one.
        let answered = answer.problems.iter().any(|problem| problem.code == Code::NoSteps);
        answer.json = json!({"rows": [], "fields": {}});
        return if answered { Ok(answer) } else { Err(answer.problems) };
    };
    answer.problems.extend(batch.problems.clone());
    if context.format.json {
        answer.json = json(&batch, loader)?;
    } else {
        answer.text = text(&batch, loader, context.format.width)?;
    }
    Ok(answer)
}

fn text(batch: &Batch, loader: &Loader, width: usize) -> Result<Vec<Line>> {
    let (Cursor { epoch, step, rank }, task) = (batch.cursor, &loader.tasks[batch.task]);
    let (last, coords) = (loader.steps() - 1, loader.topology.mesh.describe_rank(rank));
    let title = format!(
        "task {}, epoch {epoch}, step {step} of 0-{last}, rank {rank} ({coords})",
        task.config.name
    );
    let mut lines = vec![line(title, STRONG)];
    lines.extend(pair("rows", words::join(&batch.rows, " "), PLAIN, width));
    lines.extend(pair(
        "lines",
        words::join(batch.rows.iter().map(|&row| task.file.line(row)), " "),
        PLAIN,
        width,
    ));
    lines.extend(pair("time", batch::times(batch), PLAIN, width));
    lines.push(Line::default());
    lines.extend(batch::fields(batch, width));
    let shown = &batch.slots[..batch.slots.len().min(SLOTS_SHOWN)];
    let margin = task.file.len().to_string().len() + 4;
    for field in &batch.fields {
        lines.extend([
            Line::default(),
            vec![
                span(&field.config.name, STRONG),
                span(format!("  {}", batch::summary(field)), FAINT),
            ]
            .into(),
        ]);
        let labels =
            std::iter::once(String::new()).chain(shown.iter().map(|row| format!("row {row}")));
        for (mut values, label) in
            batch::values(field, 0..shown.len(), 0, width - margin)?.into_iter().zip(labels)
        {
            values.spans.insert(0, span(format!("{label:margin$}"), FAINT));
            lines.push(values);
        }
        if shown.len() < batch.slots.len() {
            lines.push(line(format!("… and {} more", batch.slots.len() - shown.len()), FAINT));
        }
    }
    lines.extend([Line::default(), line("--json prints every value", FAINT)]);
    Ok(lines)
}

fn json(batch: &Batch, loader: &Loader) -> Result<Value> {
    let task = &loader.tasks[batch.task];
    let fields =
        batch.fields.iter().map(|field| Ok((field.config.name.clone(), field_json(field)?)));
    Ok(json!({
        "task": task.config.name,
        "steps": loader.steps(),
        "rows": batch.rows,
        "lines": batch.rows.iter().map(|&row| task.file.line(row)).collect::<Value>(),
        "stacked_rows": batch.slots,
        "device": batch.device.to_string(),
        "fields": fields.collect::<Result<Map<_, _>>>()?,
    }))
}

fn field_json(field: &BatchField) -> Result<Value> {
    let global = field.global.as_ref().ok().zip(field.plan.as_ref()).map(|(global, plan)| {
        json!({
            "shape": field.global_shape(),
            "nd_sbp": plan.nd_sbp(),
            "device_type": plan.device_type.to_string(),
            "from_ranks": plan.origin.ranks().collect::<Value>(),
            "ranks": plan.target.ranks().collect::<Value>(),
            "layout": layout_json(global),
        })
    });
    let shape = field.tensor.shape();
    let mut object =
        json!({"dtype": field.tensor.dtype().to_string(), "shape": shape, "global": global});
    let (summary, number) = (field.summary, |value| nested(&[], &mut std::iter::once(value)));
    let (min, max) = summary.range.map(|(min, max)| (number(min), number(max))).unzip();
    object["stats"] = json!({"min": min, "max": max, "mean": summary.mean, "zeros": summary.zeros, "nans": summary.nans});
    object["data"] = nested(shape, &mut field.tensor.values()?.into_iter());
    Ok(object)
}

fn nested(shape: &[usize], values: &mut impl Iterator<Item = Scalar>) -> Value {
    if let Some((&len, inner)) = shape.split_first() {
        return (0..len).map(|_| nested(inner, values)).collect();
    }
    match values.next() {
        Some(Scalar::Bool(flag)) => flag.into(),
        Some(Scalar::Int(n)) => n.into(),
        // By way of its text, so that a float32 keeps its own few digits.
        float => float.and_then(|float| float.to_string().parse::<f64>().ok()).into(),
    }
}

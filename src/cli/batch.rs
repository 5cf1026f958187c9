//! `shardscope batch`.

use std::path::PathBuf;

use serde_json::{Map, Value, json};

use super::output::layout_json;
use super::{Answer, Context, Outcome};
use crate::data::{Batch, BatchField, Cursor, Leftover, Loader, Slot, Source};
use crate::device::Scalar;
use crate::diagnostic::{Code, Result, words};
use crate::view;
use crate::view::style::{FAINT, PLAIN, STRONG};
use crate::view::text::{Line, line, pair, span};
use crate::view::{batch, step};
use crate::workspace::Needs;

const SLOTS_SHOWN: usize = 16;

#[derive(clap::Args)]
pub struct Arguments {
    /// The config, or another framework's job file
    config: PathBuf,
    #[command(flatten)]
    cursor: CursorArguments,
    /// The step as the trainer's log numbers it: across epochs, and from 1
    #[arg(long, value_name = "N", conflicts_with_all = ["epoch", "step"])]
    log_step: Option<usize>,
    /// List every data rank's microbatches of the step
    #[arg(long, conflicts_with_all = ["rank", "micro"])]
    all: bool,
}

#[derive(clap::Args)]
pub struct CursorArguments {
    /// The epoch, as passed to the sampler's set_epoch
    #[arg(long, default_value_t = 0)]
    epoch: usize,
    /// The step within the epoch, counting from 0
    #[arg(long, default_value_t = 0)]
    step: usize,
    /// Which of the step's accumulated batches
    #[arg(long, default_value_t = 0)]
    micro: usize,
    /// The rank in the whole mesh
    #[arg(long, default_value_t = 0)]
    rank: usize,
}

impl CursorArguments {
    pub fn cursor(&self) -> Cursor {
        let &Self { epoch, step, micro, rank } = self;
        Cursor { epoch, step, micro, rank }
    }
}

pub fn run(Arguments { config, cursor, log_step, all }: Arguments, context: &Context) -> Outcome {
    let snapshot = context.load(config, Needs::Data)?;
    let mut answer = Answer { problems: snapshot.problems.clone(), ..Answer::default() };
    let Ok(loader) = &snapshot.loader else { return Err(answer.problems) };
    let cursor = log_step.map_or(Ok(cursor.cursor()), |it| loader.at_log_step(it, cursor.cursor()));
    let Some(cursor) = answer.problems.keep(cursor) else { return Err(answer.problems) };
    if all {
        return whole_step(loader, cursor, answer, context);
    }
    let chosen = snapshot.choose_device().insist()?;
    let Some(batch) = answer.problems.keep(chosen.batch(loader, cursor)) else {
        // That a rank gets nothing is the answer, not a failure to find one.
        let answered = answer.problems.iter().any(|problem| problem.code == Code::NoSteps);
        answer.json = json!({"rows": [], "fields": {}});
        return if answered { Ok(answer) } else { Err(answer.problems) };
    };
    answer.problems.extend(batch.problems.clone());
    let kept = snapshot.kept_positions(&batch);
    if context.format.json {
        answer.json = json(&batch, loader)?;
        answer.json["positions"] =
            kept.map(|kept| Value::from_iter(kept.into_iter().flatten())).into();
    } else {
        answer.text = text(&batch, loader, context.format.width)?;
        answer.text.splice(1..1, kept.map(|kept| view::batch::kept_positions(&kept)));
    }
    Ok(answer)
}

fn whole_step(loader: &Loader, cursor: Cursor, mut answer: Answer, context: &Context) -> Outcome {
    let Some(batches) = answer.problems.keep(loader.whole_step(cursor, !context.format.json))
    else {
        return Err(answer.problems);
    };
    let title = format!("{}: {}", position(loader, cursor), step::totals(&batches));
    answer.text = vec![line(title, STRONG)];
    answer.text.extend(step::batches(&batches, loader, context.format.width));
    let listed = batches.iter().map(|batch| {
        let task = &loader.tasks[batch.task].config.name;
        json!({"rank": batch.rank, "micro": batch.micro, "task": task, "rows": batch.rows})
    });
    answer.json = position_json(loader, cursor);
    answer.json["batches"] = listed.collect();
    Ok(answer)
}

fn position(loader: &Loader, cursor: Cursor) -> String {
    let last = loader.steps_at(cursor).saturating_sub(1);
    let of = (!loader.is_endless()).then(|| format!(" of 0-{last}"));
    let logged = loader.is_logged().then(|| format!(" (log step {})", loader.log_step(cursor)));
    let [of, logged] = [of, logged].map(Option::unwrap_or_default);
    format!("epoch {}, step {}{of}{logged}", cursor.epoch, cursor.step)
}

fn position_json(loader: &Loader, cursor: Cursor) -> Value {
    json!({
        "epoch": cursor.epoch,
        "step": cursor.step,
        "log_step": loader.log_step(cursor),
        "steps": (!loader.is_endless()).then(|| loader.steps_at(cursor)),
    })
}

fn text(batch: &Batch, loader: &Loader, width: usize) -> Result<Vec<Line>> {
    let (Cursor { micro, rank, .. }, task) = (batch.cursor, &loader.tasks[batch.task]);
    let micro = if loader.settings.accumulation > 1 {
        format!(", micro-batch {micro}")
    } else {
        String::new()
    };
    let coords = loader.topology.mesh.describe_rank(rank);
    let mut lines = vec![line(
        format!(
            "task {}, {}{micro}, rank {rank} ({coords})",
            task.config.name,
            position(loader, batch.cursor)
        ),
        STRONG,
    )];
    if batch.rows.is_empty() {
        return Ok([lines, vec![line("an empty batch: only rank 0 loads data", PLAIN)]].concat());
    }
    lines.extend(pair("rows", words::join(&batch.rows, " "), PLAIN, width));
    lines.extend(pair(
        "from",
        words::join(
            batch.rows.iter().take(SLOTS_SHOWN).map(|&row| task.file.location(row).short()),
            " ",
        ),
        PLAIN,
        width,
    ));
    lines.extend(
        batch.uids.iter().flat_map(|uids| pair("uid", words::join(uids, " "), PLAIN, width)),
    );
    lines.extend(pair("time", batch::times(batch), PLAIN, width));
    lines.push(Line::default());
    lines.extend(batch::fields(batch, width));
    if !batch.inputs.is_empty() {
        lines.push(Line::default());
        lines.extend(batch::inputs(batch, width));
    }
    let shown = &batch.slots[..batch.slots.len().min(SLOTS_SHOWN)];
    let margin = task.file.len().to_string().len() + 5;
    for field in &batch.fields {
        lines.extend([
            Line::default(),
            vec![span(&field.name, STRONG), span(format!("  {}", batch::summary(field)), FAINT)]
                .into(),
        ]);
        let label =
            |rows: &[usize]| format!("row {}{}", rows[0], if rows.len() > 1 { "+" } else { "" });
        let labels =
            std::iter::once(String::new()).chain(shown.iter().map(|slot| label(&slot.rows)));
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
    if let Some((_, tokenizer)) = shown.first().zip(task.recipe.tokenizer.as_deref()) {
        let text = batch::slot_text(batch, 0, &|_| None, Some(tokenizer), width);
        lines.push(Line::default());
        lines.extend(text.into_iter().take(1 + SLOTS_SHOWN));
    }
    lines.extend([Line::default(), line("--json prints every value", FAINT)]);
    Ok(lines)
}

fn json(batch: &Batch, loader: &Loader) -> Result<Value> {
    let task = &loader.tasks[batch.task];
    let fields = batch.fields.iter().map(|field| Ok((field.name.clone(), field_json(field)?)));
    let uids = batch.uids.iter().map(|uids| {
        Ok(("uid".to_owned(), json!({"dtype": "object", "shape": [uids.len()], "data": uids})))
    });
    let mut object = json!({
        "task": task.config.name,
        "rows": batch.rows,
        "lines": batch.rows.iter().map(|&row| task.file.line(row)).collect::<Value>(),
        "slots": batch.slots.iter().map(|slot| json!(slot.rows)).collect::<Value>(),
        "device": batch.device.to_string(),
        "inputs": batch.inputs.iter().enumerate().map(|it| slot_json(it, batch.slots.len())).collect::<Result<Value>>()?,
    });
    for (key, value) in position_json(loader, batch.cursor).as_object().into_iter().flatten() {
        object[key] = value.clone();
    }
    object["fields"] = fields.chain(uids).collect::<Result<Map<_, _>>>()?.into();
    Ok(object)
}

fn slot_json(
    (position, Slot { spec, source, feeds }): (usize, &Slot),
    rows: usize,
) -> Result<Value> {
    let (kind, key, value) = match source {
        Source::Field(name) => ("reader", "field", json!(name)),
        Source::Computed(value) => ("computed", "value", json!(value)),
        Source::Stale(_) => ("stale", "field", Value::Null),
        Source::Placeholder => ("placeholder", "zeros", json!(spec.zero_shape())),
    };
    let mut object = json!({
        "position": position,
        "name": spec.name,
        "dtype": spec.dtype.to_string(),
        "shape": spec.shape,
        "feeds": feeds,
        "source": kind,
        key: value,
        "zero_batch_x": spec.zero_shape_for(rows),
    });
    if let Source::Stale(Some(Leftover { task, rows, tensor, .. })) = source {
        let data = nested(tensor.shape(), &mut tensor.values()?.into_iter());
        object["stale"] =
            json!({"task": task, "rows": rows, "shape": tensor.shape(), "data": data});
    }
    Ok(object)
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
    object["stats"] = json!({
        "min": min,
        "max": max,
        "mean": summary.mean,
        "zeros": summary.zeros,
        "nans": summary.nans,
    });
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

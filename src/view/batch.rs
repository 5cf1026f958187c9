//! A stacked batch.

use std::ops::Range;
use std::sync::Arc;

use super::gallery::{Gallery, Graphics};
use super::style::{self, ACCENT, BAD, FAINT, GOOD, NOTICE, PLAIN, STRONG};
use super::tensor::{self, Frame};
use super::text::{Line, Span, clip, line, pair, span, table};
use super::{cloze, pair, tokens};
use crate::data::{
    Batch, BatchField, Leftover, PixelLayout, Sample, Slot, Source, Task, Tokenizer,
};
use crate::device::Scalar;
use crate::diagnostic::{Diagnostic, Result, Subject, words};
use crate::workspace::RowLoss;

/// A heading, and then a line for each field. Where room is short, sbp and placement stay.
pub fn fields(batch: &Batch, width: usize) -> Vec<Line> {
    let heading = ["field", "dtype", "shape", "schema", "sbp", "placement", "global", "device"];
    let row = |field: &BatchField| {
        let schema = match field.meets_schema {
            Some(true) => span("✓", GOOD),
            Some(false) => span("✗", BAD),
            None => span("-", FAINT),
        };
        let plan = field.plan.as_ref();
        vec![
            span(&field.name, PLAIN),
            span(field.tensor.dtype().to_string(), PLAIN),
            span(words::dims(field.tensor.shape()), PLAIN),
            schema,
            span(plan.map_or(field.config.sbp.to_string(), |plan| plan.nd_sbp()), ACCENT),
            plan.map_or(span("✗", BAD), |plan| span(plan.target.to_string(), PLAIN)),
            field.global_shape().map_or(span("✗", BAD), |shape| span(words::dims(shape), PLAIN)),
            span(batch.device.to_string(), PLAIN),
        ]
    };
    let rows: Vec<Vec<_>> = [heading.map(|title| span(title, FAINT)).into()]
        .into_iter()
        .chain(batch.fields.iter().map(row))
        .collect();
    let first_to_go = match batch.fields.iter().any(|field| field.meets_schema.is_some()) {
        true => ["device", "global", "dtype", "schema", "shape"],
        false => ["schema", "device", "global", "dtype", "shape"],
    };
    let without = |count: usize| {
        let is_kept = |(title, _): &(&str, &Span)| !first_to_go[..count].contains(title);
        let kept = |row: &Vec<Span>| {
            heading.into_iter().zip(row).filter(is_kept).map(|(_, cell)| cell.clone()).collect()
        };
        table(rows.iter().map(kept).collect())
    };
    (0..5)
        .map(without)
        .find(|lines| lines.iter().all(|line| line.width() <= width))
        .unwrap_or_else(|| without(5))
}

/// A heading, and then the merged input slots in the order of their positions.
pub fn inputs(batch: &Batch, width: usize) -> Vec<Line> {
    let row = |(position, Slot { spec, source, feeds }): (usize, &Slot)| {
        let source = match source {
            Source::Field(name) if spec.name.ends_with(name) => span("this batch", PLAIN),
            Source::Field(name) => span(format!("this batch's {name}"), PLAIN),
            Source::Computed(value) => span(format!("computed: {value}"), PLAIN),
            Source::Stale(_) => span("stale", NOTICE),
            Source::Placeholder => {
                span(format!("placeholder: zeros {}", words::dims(spec.zero_shape())), NOTICE)
            }
        };
        let about = [
            position.to_string(),
            spec.name.clone(),
            spec.dtype.to_string(),
            words::dims(&spec.shape),
        ];
        let feeds = feeds.as_ref().map(|input| span(format!("feeds {input}"), ACCENT));
        about.map(|cell| span(cell, PLAIN)).into_iter().chain([source]).chain(feeds).collect()
    };
    let heading =
        ["position", "input", "dtype", "shape", "holds"].map(|title| span(title, FAINT)).into();
    let lines =
        table([heading].into_iter().chain(batch.inputs.iter().enumerate().map(row)).collect());
    let remarks = batch.inputs.iter().map(|slot| {
        let remark = match (&slot.source, slot.spec.zero_shape_for(batch.slots.len())) {
            (Source::Stale(Some(leftover)), _) => leftover_text(leftover, width),
            (Source::Placeholder, Some(shape)) => {
                format!("_zero_batch_x would give {}", words::dims(shape))
            }
            (Source::Placeholder, None) => "_zero_batch_x would raise on this shape".to_owned(),
            _ => return None,
        };
        Some(line(clip(&format!("{:10}{remark}", ""), width), FAINT))
    });
    let lines = lines.into_iter().zip([None].into_iter().chain(remarks));
    lines.flat_map(|(line, remark)| [line].into_iter().chain(remark)).collect()
}

fn leftover_text(
    Leftover { task, rows, tensor, is_yet_to_come }: &Leftover,
    width: usize,
) -> String {
    let values = tensor.read(0..tensor.len().min(width / 2)).unwrap_or_default();
    let which = if *is_yet_to_come { "first" } else { "last" };
    let rows = words::join(rows.iter().take(4), " ") + if rows.len() > 4 { " …" } else { "" };
    format!("the {which} batch of {task}, rows {rows}: {}", words::join(values, " "))
}

/// From slot `first` on: `field` if it holds pictures, or else any field or column that does.
pub fn pictures(
    batch: &Batch,
    task: &Task,
    (field, first): (usize, usize),
    graphics: &Graphics,
    room: (usize, usize),
) -> Gallery {
    let has_text = batch.slots.iter().any(|slot| !slot.sequence.ids.is_empty());
    let mut fields = batch.fields.get(field).into_iter().chain(&batch.fields).filter(|_| !has_text);
    let pixels =
        fields.find_map(|field| Some((field, PixelLayout::of(&field.tensor.shape()[1..])?)));
    let picture = |slot: usize| match pixels {
        Some((field, layout)) => {
            let values =
                field.tensor.read(slot * slot_len(field)..(slot + 1) * slot_len(field)).ok()?;
            layout.picture(&Vec::from_iter(values.into_iter().map(Scalar::as_f64)))
        }
        None => {
            let row = batch.slots[slot].rows[0];
            task.images(row, &task.file.row(row).ok()?).first()?.1.decode().ok()
        }
    };
    // Reading whole rows is slow where they hold audio, so the first speaks for all.
    let has_any =
        |row: usize| task.file.row(row).is_ok_and(|columns| !task.images(row, &columns).is_empty());
    let slots = batch.slots.get(first..).unwrap_or_default();
    let count = slots
        .first()
        .filter(|slot| pixels.is_some() || has_any(slot.rows[0]))
        .map_or(0, |_| slots.len());
    graphics.gallery(count, room, |index| {
        Some((
            format!("slot {}, row {}", first + index, slots[index].rows[0]),
            picture(first + index)?,
        ))
    })
}

pub fn summary(field: &BatchField) -> String {
    let summary = field.summary;
    let numbers = summary
        .range
        .map(|(min, max)| format!("min {min}, max {max}, mean {:?}", summary.mean as f32));
    let counts = [(summary.zeros, "zero"), (summary.nans, "NaN")]
        .into_iter()
        .filter(|(count, _)| *count > 0);
    words::join(
        numbers.into_iter().chain(counts.map(|(count, noun)| words::count(count, noun))),
        ", ",
    )
}

pub fn times(batch: &Batch) -> String {
    let (times, on_device) = (batch.times, batch.times.device);
    let upload = (!batch.device.is_cpu()).then(|| {
        format!(
            ", upload {} ({})",
            words::duration(on_device.pack + on_device.upload),
            words::bytes(on_device.uploaded_bytes)
        )
    });
    let [read, build, stack] = [times.read, times.build, on_device.stack].map(words::duration);
    format!("read {read}, tokenize {build}{}, stack {stack}", upload.unwrap_or_default())
}

pub fn findings(batch: &Batch, field: &BatchField) -> Vec<Diagnostic> {
    let subject = Some(Subject::Field(field.config.name.clone()));
    batch.problems.iter().filter(|problem| problem.subject == subject).cloned().collect()
}

/// A field as the global tensor that it becomes.
pub fn field_layout(batch: &Batch, field: &BatchField, frame: Frame) -> Vec<Line> {
    let (config, width) = (&field.config, frame.width);
    let mut lines = tensor::findings(&findings(batch, field), width);
    let above = lines.len() + 2;
    lines
        .extend(field.global.iter().flat_map(|global| tensor::sharding(global, frame.less(above))));

    let caveat =
        if field.width_varies { "; other dp ranks pad to their own longest row" } else { "" };
    lines.extend(pair("local shape", words::dims(field.tensor.shape()) + caveat, PLAIN, width));
    lines.extend(pair("sbp_list", config.sbp.to_string(), PLAIN, width));
    lines.extend(pair("placement_idx", config.placement_idx.to_string(), PLAIN, width));
    if let Some(plan) = &field.plan {
        let onward =
            (plan.target != plan.origin).then(|| format!(", then sent to {}", plan.target));
        let route = format!(
            "{} on {}, from the batches of {}{}",
            plan.nd_sbp(),
            plan.device_type,
            plan.origin,
            onward.unwrap_or_default()
        );
        lines.extend(pair("to_global", route, PLAIN, width));
    }
    lines
}

/// How many values one slot of a field has.
pub fn slot_len(field: &BatchField) -> usize {
    field.tensor.shape()[1..].iter().product()
}

/// The values of `slots`, flattened, from `first` on for as many as fit. Line 0 has their indices.
pub fn values(
    field: &BatchField,
    slots: Range<usize>,
    first: usize,
    width: usize,
) -> Result<Vec<Line>> {
    let each = slot_len(field);
    let columns = first.min(each)..each.min(first + width / 2);
    let read = |slot: usize| {
        let values = field.tensor.read(slot * each + columns.start..slot * each + columns.end)?;
        let width = field.tensor.shape().last().copied().unwrap_or(1).max(1);
        let is_padding = |column| {
            field.unpadded.as_ref().is_some_and(|spans| !spans[slot].contains(&(column % width)))
        };
        let cell = |(value, column): (_, usize)| {
            span(format!("{value}"), if is_padding(column) { FAINT } else { PLAIN })
        };
        Ok(values.iter().zip(columns.clone()).map(cell).collect::<Vec<_>>())
    };
    let indices =
        columns.clone().map(|column| span(column.to_string(), FAINT.underlined())).collect();
    let rows: Vec<Vec<Span>> =
        std::iter::once(Ok(indices)).chain(slots.map(read)).collect::<Result<_>>()?;
    let cell = rows.iter().flatten().map(Span::width).max().unwrap_or(0) + 1;
    let shown = width.saturating_sub(2) / cell;
    let more = (columns.start + shown < each).then(|| span(" …", FAINT));
    let aligned = |row: Vec<Span>| {
        let cells = row
            .into_iter()
            .take(shown)
            .flat_map(|value| [span(" ".repeat(cell - value.width()), PLAIN), value]);
        cells.chain(more.clone()).collect()
    };
    Ok(rows.into_iter().map(aligned).collect())
}

/// A slot's tokens under a line that counts them. Nothing for a slot that has none.
pub fn slot_text(
    batch: &Batch,
    slot: usize,
    loss_of: &dyn Fn(usize) -> Option<Arc<RowLoss>>,
    tokenizer: Option<&Tokenizer>,
    width: usize,
) -> Vec<Line> {
    let Sample { rows, sequence, choices } = &batch.slots[slot];
    if sequence.ids.is_empty() {
        return Vec::new();
    }
    let losses: Vec<_> = rows.iter().map(|&row| loss_of(row)).collect();
    let only = losses[0].as_deref().filter(|_| rows.len() == 1);
    let row = if rows.len() == 1 { format!(", row {}", rows[0]) } else { String::new() };
    let mean = only.map(|it| {
        span(format!("  loss {}", words::number(it.loss.into())), style::loss(it.loss).bold())
    });
    if batch.pairs > 0 {
        let sides = [slot % batch.pairs, slot % batch.pairs + batch.pairs];
        let heading = [span(format!("slots {} and {}{row}", sides[0], sides[1]), STRONG)]
            .into_iter()
            .chain(mean);
        let text =
            pair::side_by_side(sides.map(|it| &batch.slots[it].sequence), only, tokenizer, width);
        return [vec![heading.collect()], text].concat();
    }
    let uid = batch.uids.as_ref().map(|uids| format!(", uid {}", uids[slot])).unwrap_or_default();
    let mut heading = Line::from(span(format!("slot {slot}{row}{uid}"), STRONG));
    match mean {
        Some(mean) => {
            heading.extend([mean, span(" ", PLAIN)].into_iter().chain(tokens::loss_legend()))
        }
        None => heading.extend(tokens::legend(sequence)),
    }
    let named = |(row, loss): (&usize, &Option<Arc<RowLoss>>)| {
        format!(
            "{row}{}",
            loss.as_ref().map(|it| format!(" (loss {:.2})", it.loss)).unwrap_or_default()
        )
    };
    let joined = (rows.len() > 1).then(|| {
        line(
            clip(
                &format!(
                    "rows {}",
                    words::join(rows.iter().zip(&losses).take(width).map(named), " ┃ ")
                ),
                width,
            ),
            FAINT,
        )
    });
    // A piece of a document has other losses than the document has alone.
    let shaded = choices.iter().position(|choice| choice.is_right).unwrap_or(0);
    let by_token = only.and_then(|loss| loss.by_token.get(shaded)).filter(|_| batch.has_whole_rows);
    let text = tokens::text(sequence, by_token.map_or(&[], Vec::as_slice), tokenizer, width);
    [heading]
        .into_iter()
        .chain(joined)
        .chain(text)
        .chain(cloze::choices(choices, only, tokenizer, width))
        .collect()
}

/// What context parallel leaves a rank of each row.
pub fn kept_positions(kept: &[std::ops::Range<usize>]) -> Line {
    let runs = kept
        .iter()
        .filter(|run| !run.is_empty())
        .map(|run| format!("{}-{}", run.start, run.end - 1));
    line(
        format!("Under cp, this rank keeps positions {} of each row", words::join(runs, " and ")),
        ACCENT,
    )
}

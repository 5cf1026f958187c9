//! A stacked batch.

use std::ops::Range;

use super::style::{ACCENT, BAD, FAINT, GOOD, NOTICE, PLAIN, STRONG};
use super::tensor::{self, Frame};
use super::text::{Line, Span, clip, line, pair, span, table};
use super::{pair, tokens};
use crate::data::{Batch, BatchField, Slot, Source, Tokenizer};
use crate::diagnostic::{Diagnostic, Result, Subject, words};

/// A heading, and then a line for each field. The last columns are left out if they do not fit.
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
    let first = |columns: usize| table(rows.iter().map(|row| row[..columns].to_vec()).collect());
    (4..=heading.len())
        .rev()
        .map(first)
        .find(|lines| lines.iter().all(|line| line.width() <= width))
        .unwrap_or_else(|| first(3))
}

/// A heading, and then the merged input slots in the order of their positions.
pub fn inputs(batch: &Batch) -> Vec<Line> {
    let row = |(position, Slot { spec, source, feeds }): (usize, &Slot)| {
        let source = match source {
            Source::Field(name) => span(format!("the reader's {name}"), PLAIN),
            Source::Computed(value) => span(format!("computed: {value}"), PLAIN),
            Source::Stale => span("stale: an earlier batch of another task", NOTICE),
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
    table([heading].into_iter().chain(batch.inputs.iter().enumerate().map(row)).collect())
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
    lines.extend(field.global.iter().flat_map(|global| tensor::sharding(global, frame)));
    lines.push(Line::default());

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
    tokenizer: Option<&Tokenizer>,
    width: usize,
) -> Vec<Line> {
    let sequence = &batch.slots[slot].sequence;
    if sequence.ids.is_empty() {
        return Vec::new();
    }
    if batch.pairs > 0 {
        let sides = [slot % batch.pairs, slot % batch.pairs + batch.pairs];
        let heading = line(format!("slots {} and {}", sides[0], sides[1]), STRONG);
        let text = pair::side_by_side(sides.map(|it| &batch.slots[it].sequence), tokenizer, width);
        return [vec![heading], text, vec![Line::default()]].concat();
    }
    let uid = batch.uids.as_ref().map(|uids| format!(", uid {}", uids[slot])).unwrap_or_default();
    let mut heading = Line::from(span(format!("slot {slot}{uid}"), STRONG));
    heading.extend(tokens::legend(sequence));
    let rows = &batch.slots[slot].rows;
    let joined = (rows.len() > 1).then(|| {
        line(clip(&format!("rows {}", words::join(rows.iter().take(width), " ┃ ")), width), FAINT)
    });
    let text = tokens::text(sequence, tokenizer, width);
    [heading].into_iter().chain(joined).chain(text).chain([Line::default()]).collect()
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

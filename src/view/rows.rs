//! Rows of a data file.

use serde_json::Value;

use super::style::{ACCENT, FAINT, PLAIN, STRONG};
use super::text::{Line, Span, clip, hanging, line, pair, paragraph, span};
use super::{problem, tensor, tokens};
use crate::data::{Row, Task};

/// A row can be megabytes long, and a screen is not.
const MAX_CELLS: usize = 8000;
const MAX_COLUMNS: usize = 4096;

fn value_text(value: &Value, cells: usize) -> String {
    match value {
        Value::String(text) => clip(text, cells),
        _ => clip(&value.to_string(), cells),
    }
}

/// Every column on one line.
pub fn preview(row: &Row, width: usize) -> Vec<Span> {
    let column = |(name, value): (&String, _)| {
        [span(format!("{name}: "), FAINT), span(value_text(value, width) + "  ", PLAIN)]
    };
    row.iter().take(width).flat_map(column).collect()
}

/// Every column on lines of its own.
pub fn columns(row: &Row, width: usize) -> Vec<Line> {
    let column = |(name, value): (&String, _)| {
        hanging(
            span(format!("{}: ", clip(name, width / 3)), ACCENT),
            &value_text(value, MAX_CELLS),
            PLAIN,
            width,
        )
    };
    row.iter().take(MAX_COLUMNS).flat_map(column).collect()
}

/// One row at each stage: as it is in the file, as formatted, as tokens, and as fields.
pub fn stages(task: &Task, row: usize, width: usize) -> Vec<Line> {
    let raw = task.file.row(row).map(|raw| columns(&raw, width)).unwrap_or_default();
    let built = match task.build(row) {
        Ok(built) => built,
        Err(error) => {
            return [problem::in_full(&error, width), vec![Line::default()], raw].concat();
        }
    };
    let mut lines = tensor::findings(&built.findings, width);
    lines.push(line("In the file", STRONG));
    lines.extend(raw);
    let (sequence, tokenizer) = (&built.sequence, task.recipe.tokenizer.as_deref());
    if let Some(formatted) = &built.formatted {
        lines.extend([Line::default(), line("Formatted", STRONG)]);
        lines.extend(
            formatted[..formatted.floor_char_boundary(MAX_CELLS)]
                .lines()
                .flat_map(|part| paragraph(part, PLAIN, width)),
        );
    }
    if !sequence.ids.is_empty() {
        lines.extend([
            Line::default(),
            [span("Tokens", STRONG)].into_iter().chain(tokens::legend(sequence)).collect(),
        ]);
        lines.extend(tokens::text(sequence, tokenizer, width));
    }
    if let Some(cloze) = &built.cloze {
        lines.push(Line::default());
        lines.extend(tokens::cloze(cloze, sequence, tokenizer, width));
    }
    if !built.instance.is_empty() {
        lines.extend([Line::default(), line("Fields, before padding", STRONG)]);
        lines.extend(
            built
                .instance
                .tensors()
                .into_iter()
                .flat_map(|(name, tensor)| pair(&name, tensor.to_string(), PLAIN, width)),
        );
    }
    lines
}

//! Rows of a data file.

use serde_json::Value;

use super::style::{ACCENT, FAINT, PLAIN, SPECIAL, STRONG};
use super::text::{Line, Span, clip, hanging, line, pair, span};
use super::{problem, tensor};
use crate::data::{Row, Task, TokenRole};
use crate::diagnostic::words;

/// A row can be megabytes long, and a screen is not.
const MAX_CELLS: usize = 8000;
const MAX_TOKENS: usize = 4096;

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
    row.iter().take(MAX_TOKENS).flat_map(column).collect()
}

/// One row at each stage: as it is in the file, as tokens, and as fields.
pub fn stages(task: &Task, row: usize, width: usize) -> Vec<Line> {
    let raw = task.file.row(row).map(|raw| columns(&raw, width)).unwrap_or_default();
    let built = match task.build(row) {
        Ok(built) => built,
        Err(error) => {
            return [problem::in_full(&error, width), vec![Line::default()], raw].concat();
        }
    };
    let mut lines = tensor::findings(&task.faults(row, &built).collect::<Vec<_>>(), width);
    lines.push(line("In the file", STRONG));
    lines.extend(raw);
    let (kept, cut) = built.token_counts();
    if kept + cut > 0 {
        let cut_style = FAINT.crossed_out();
        let counts = span(format!("  {} kept   ", words::thousands(kept)), PLAIN);
        let legend = [
            span("special", SPECIAL),
            span("   ", PLAIN),
            span(format!("{} cut", words::thousands(cut)), cut_style),
        ];
        lines.extend([
            Line::default(),
            [span("Tokens", STRONG), counts].into_iter().chain(legend).collect(),
        ]);
        let mut current = Line::default();
        for (index, token) in built.tokens(&task.recipe, MAX_TOKENS).into_iter().enumerate() {
            let style = match token.role {
                TokenRole::Cut => cut_style,
                TokenRole::Special => SPECIAL,
                // Every other token is coloured, to show where each ends.
                TokenRole::Trained => [PLAIN, ACCENT][index % 2],
            };
            let piece = span(&token.text, style);
            if current.width() + piece.width() > width {
                lines.push(std::mem::take(&mut current));
            }
            current.push_span(piece);
        }
        current.extend((kept + cut > MAX_TOKENS).then(|| span("…", FAINT)));
        lines.push(current);
    }
    if !built.instance.is_empty() {
        lines.extend([Line::default(), line("Fields", STRONG)]);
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

//! Rows of a data file.

use serde_json::Value;

use super::style::{ACCENT, FAINT, PLAIN, STRONG};
use super::text::{Line, Span, clip, hanging, line, pair, paragraph, span};
use super::{problem, tokens};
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

/// Who speaks and what they say, if `value` is a list of plain chat messages.
fn turns(value: &Value) -> Option<Vec<(&str, &str)>> {
    fn turn(message: &Value) -> Option<(&str, &str)> {
        let text = |keys: [&str; 2]| keys.into_iter().find_map(|key| message.get(key)?.as_str());
        text(["role", "from"])
            .zip(text(["content", "value"]))
            .filter(|_| message.as_object().is_some_and(|keys| keys.len() == 2))
    }
    value.as_array().filter(|messages| !messages.is_empty())?.iter().map(turn).collect()
}

/// Every column on one line, with a conversation first.
pub fn preview(row: &Row, width: usize) -> Vec<Span> {
    let labelled =
        |name: &str, text: String| [span(format!("{name}: "), FAINT), span(text + "  ", PLAIN)];
    let spoken = row
        .values()
        .filter_map(turns)
        .flatten()
        .filter(|(role, _)| *role != "system")
        .map(|(role, text)| labelled(role, clip(text, width)));
    let others = row
        .iter()
        .filter(|(_, value)| turns(value).is_none())
        .map(|(name, value)| labelled(name, value_text(value, width)));
    spoken.chain(others).take(width).flatten().collect()
}

/// Every column, and every message of a conversation, on lines of its own.
pub fn columns(row: &Row, width: usize) -> Vec<Line> {
    let labelled = |name: &str, text: &str| {
        hanging(span(format!("{}: ", clip(name, width / 3)), ACCENT), text, PLAIN, width)
    };
    let column = |(name, value): (&String, &Value)| match turns(value) {
        Some(turns) => [labelled(name, "")]
            .into_iter()
            .chain(
                turns
                    .into_iter()
                    .map(|(role, text)| labelled(&format!("  {role}"), &clip(text, MAX_CELLS))),
            )
            .flatten()
            .collect(),
        None => labelled(name, &value_text(value, MAX_CELLS)),
    };
    row.iter().take(MAX_COLUMNS).flat_map(column).collect()
}

/// One row at each stage. Its tokens come first, since a long row would push them off the screen.
pub fn stages(task: &Task, row: usize, width: usize) -> Vec<Line> {
    let raw = task.file.row(row).map(|raw| columns(&raw, width)).unwrap_or_default();
    let built = match task.build(row) {
        Ok(built) => built,
        Err(error) => {
            return [problem::in_full(&error, width), vec![Line::default()], raw].concat();
        }
    };
    let (sequence, tokenizer) = (&built.sequence, task.recipe.tokenizer.as_deref());
    let findings = built.findings.iter().flat_map(|finding| problem::in_brief(finding, width));
    let mut stages = vec![findings.collect()];
    if !sequence.ids.is_empty() {
        let heading: Line =
            [span("Tokens", STRONG)].into_iter().chain(tokens::legend(sequence)).collect();
        let heading = match heading.width() > width {
            true => tokens::legend(sequence).into_iter().skip(1).collect(),
            false => heading,
        };
        stages.push([vec![heading], tokens::text(sequence, tokenizer, width)].concat());
    }
    stages.extend(built.cloze.iter().map(|own| tokens::cloze(own, sequence, tokenizer, width)));
    if let Some(formatted) = &built.formatted {
        let parts = formatted[..formatted.floor_char_boundary(MAX_CELLS)].lines();
        let text = parts.flat_map(|part| paragraph(part, PLAIN, width));
        stages.push([line("Formatted", STRONG)].into_iter().chain(text).collect());
    }
    stages.push([vec![line("In the file", STRONG)], raw].concat());
    if !built.instance.is_empty() {
        let tensors = built.instance.tensors().into_iter();
        let fields = tensors.flat_map(|(name, own)| pair(&name, own.to_string(), PLAIN, width));
        stages.push([line("Fields, before padding", STRONG)].into_iter().chain(fields).collect());
    }
    stages.retain(|stage| !stage.is_empty());
    stages.join(&Line::default())
}

//! Rows of a data file.

use super::style::{ACCENT, FAINT, PLAIN, STRONG};
use super::text::{Line, Span, clip, hanging, line, pair, paragraph, span};
use super::{pair, problem, tokens};
use crate::data::{Care, Row, Task};
use crate::diagnostic::words;
use crate::formats::Datum;

/// A row can be megabytes long, and a screen is not.
const MAX_CELLS: usize = 8000;
const MAX_COLUMNS: usize = 4096;

fn value_text(value: &Datum, cells: usize) -> String {
    match value {
        Datum::Text(text) => clip(text, cells),
        _ => clip(&without_bytes(value).to_string(), cells),
    }
}

/// An image would be a screen of hex.
fn without_bytes(value: &Datum) -> Datum {
    match value {
        Datum::Bytes(bytes) => Datum::Text(format!("<{} of binary>", words::bytes(bytes.len()))),
        Datum::List(items) => items.iter().take(MAX_CELLS).map(without_bytes).collect(),
        Datum::Map(entries) => {
            Datum::map(entries.iter().map(|(key, it)| (&key[..], without_bytes(it))))
        }
        _ => value.clone(),
    }
}

/// One chat message: who speaks, what they say, and its other keys, such as its tool calls.
struct Turn<'a> {
    placement: &'a str,
    content: &'a Datum,
    others: Vec<(&'a String, &'a Datum)>,
}

impl<'a> Turn<'a> {
    fn all(value: &'a Datum) -> Option<Vec<Self>> {
        let turn = |message: &'a Datum| {
            let keys = [["role", "content"], ["from", "value"]];
            let [placement, content] =
                keys.into_iter().find(|[placement, _]| message[placement].is_text())?;
            let others = message
                .entries()
                .filter(|(key, it)| *key != placement && *key != content && !it.is_null());
            Some(Self {
                placement: message[placement].as_str()?,
                content: &message[content],
                others: others.collect(),
            })
        };
        value.as_list().filter(|messages| !messages.is_empty())?.iter().map(turn).collect()
    }

    /// Content that is in parts shows as it is, since a template may treat that differently.
    fn text(&self, cells: usize) -> String {
        if self.content.is_null() { String::new() } else { value_text(self.content, cells) }
    }

    fn words(&self, cells: usize) -> String {
        let mut parts = self.content.items().iter().filter_map(|part| part["text"].as_str());
        parts.next().map_or_else(|| self.text(cells), |first| clip(first, cells))
    }
}

/// Every column on one line, with a conversation first.
pub fn preview(row: &Row, width: usize) -> Vec<Span> {
    let labelled =
        |name: &str, text: String| [span(format!("{name}: "), FAINT), span(text + "  ", PLAIN)];
    let turns =
        row.values().filter_map(Turn::all).flatten().filter(|turn| turn.placement != "system");
    let spoken = turns.map(|turn| labelled(turn.placement, turn.words(width)));
    let others = row
        .iter()
        .filter(|(_, value)| Turn::all(value).is_none())
        .map(|(name, value)| labelled(name, value_text(value, width)));
    spoken.chain(others).take(width).flatten().collect()
}

/// Every column, and every message of a conversation, on lines of its own.
pub fn columns(row: &Row, width: usize) -> Vec<Line> {
    let labelled = |name: &str, text: &str| {
        hanging(span(format!("{}: ", clip(name, width / 2)), ACCENT), text, PLAIN, width)
    };
    let message = |turn: Turn| {
        let others = turn
            .others
            .iter()
            .map(|(key, it)| labelled(&format!("    {key}"), &value_text(it, MAX_CELLS)));
        let first = labelled(&format!("  {}", turn.placement), &turn.text(MAX_CELLS));
        [first].into_iter().chain(others).flatten().collect::<Vec<_>>()
    };
    let column = |(name, value): (&String, &Datum)| match Turn::all(value) {
        Some(turns) => {
            labelled(name, "").into_iter().chain(turns.into_iter().flat_map(message)).collect()
        }
        None => labelled(name, &value_text(value, MAX_CELLS)),
    };
    row.iter().take(MAX_COLUMNS).flat_map(column).collect()
}

/// One row at each stage. Its tokens come first, since a long row would push them off the screen.
pub fn stages(task: &Task, row: usize, width: usize) -> Vec<Line> {
    let raw = task.file.row(row).map(|raw| columns(&raw, width)).unwrap_or_default();
    let built = match task.build(row, Care::Thorough) {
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
        stages.push(match &built.rejected {
            Some(rejected) => [
                vec![line("Tokens", STRONG)],
                pair::side_by_side([sequence, &rejected.sequence], tokenizer, width),
            ]
            .concat(),
            None => [vec![heading], tokens::text(sequence, tokenizer, width)].concat(),
        });
    }
    stages.extend(built.cloze.iter().map(|cloze| tokens::cloze(cloze, sequence, tokenizer, width)));
    if let Some(formatted) = &built.formatted {
        let parts = formatted[..formatted.floor_char_boundary(MAX_CELLS)].lines();
        let text = parts.flat_map(|part| paragraph(part, PLAIN, width));
        stages.push([line("Formatted", STRONG)].into_iter().chain(text).collect());
    }
    stages.push([vec![line("In the file", STRONG)], raw].concat());
    if !built.instance.is_empty() {
        let tensors = built.instance.tensors().into_iter();
        let fields =
            tensors.flat_map(|(name, tensor)| pair(&name, tensor.to_string(), PLAIN, width));
        stages.push([line("Fields, before padding", STRONG)].into_iter().chain(fields).collect());
    }
    stages.retain(|stage| !stage.is_empty());
    stages.join(&Line::default())
}

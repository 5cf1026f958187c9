//! Rows of a data file.

use super::gallery::{Gallery, Graphics};
use super::style::{self, ACCENT, FAINT, PLAIN, STRONG};
use super::text::{Line, Span, clip, hanging, line, pair, paragraph, span};
use super::{cloze, pair, problem, tokens};
use crate::data::{Care, PixelLayout, Row, Task, array_shape};
use crate::diagnostic::words;
use crate::formats::Datum;
use crate::workspace::RowLoss;

/// A row can be megabytes long, and a screen is not.
const MAX_CELLS: usize = 8000;
const MAX_COLUMNS: usize = 4096;

fn value_text(value: &Datum, cells: usize) -> String {
    match value {
        Datum::Text(text) => clip(text, cells),
        _ => match without_bytes(value) {
            Datum::Text(kind) => clip(&kind, cells),
            other => clip(&other.to_string(), cells),
        },
    }
}

/// An image would be a screen of hex, or of numbers.
fn without_bytes(value: &Datum) -> Datum {
    match value {
        Datum::Bytes(bytes) => {
            let kind = infer::get(bytes).map_or("binary", |kind| kind.mime_type());
            Datum::Text(format!("<{} of {kind}>", words::bytes(bytes.len())))
        }
        _ if let Some(shape) =
            array_shape(value).filter(|shape| PixelLayout::of(shape).is_some()) =>
        {
            Datum::Text(format!("<{} numbers>", words::dims(shape)))
        }
        Datum::List(items) => items.iter().take(MAX_CELLS).map(without_bytes).collect(),
        Datum::Map(entries) => {
            Datum::map(entries.iter().map(|(key, it)| (&key[..], without_bytes(it))))
        }
        _ => value.clone(),
    }
}

/// One chat message: who speaks, what they say, and its other keys, such as its tool calls.
struct Turn<'a> {
    role: &'a str,
    content: &'a Datum,
    others: Vec<(&'a String, &'a Datum)>,
}

impl<'a> Turn<'a> {
    fn all(value: &'a Datum) -> Option<Vec<Self>> {
        let turn = |message: &'a Datum| {
            let keys = [["role", "content"], ["from", "value"]];
            let [role, content] = keys.into_iter().find(|[role, _]| message[role].is_text())?;
            let others = message
                .entries()
                .filter(|(key, it)| *key != role && *key != content && !it.is_null());
            Some(Self {
                role: message[role].as_str()?,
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

/// Megatron's files hold ids, which read better as text.
pub fn readable(task: &Task, mut row: Row, tokens: usize) -> Row {
    let tokenizer = task.recipe.tokenizer.as_deref().filter(|_| task.config.builder.is_some());
    for name in ["text", "input_ids"] {
        if let Some((value, tokenizer)) = row.get_mut(name).filter(|it| it.is_list()).zip(tokenizer)
        {
            let id = |id: &Datum| u32::try_from(id.as_i64()?).ok();
            let ids: Option<Vec<_>> = value.items().iter().take(tokens).map(id).collect();
            *value = ids.map_or(value.clone(), |ids| Datum::Text(tokenizer.pieces(&ids).concat()));
        }
    }
    row
}

/// The row's images, and a finding for each that is broken.
pub fn pictures(task: &Task, row: usize, graphics: &Graphics, room: (usize, usize)) -> Gallery {
    let columns = task.file.row(row).unwrap_or_default();
    let (images, mut faults) = (task.images(row, &columns), Vec::new());
    let mut gallery = graphics.gallery(images.len(), room, |index| {
        let (column, image) = &images[index];
        let decoded = image
            .decode()
            .map_err(|reason| faults.push(task.bad_image(row, column, &reason)))
            .ok()?;
        Some((format!("{column}, {}×{}", decoded.width(), decoded.height()), decoded))
    });
    gallery.lines.extend(faults.iter().flat_map(|fault| problem::in_brief(fault, room.0)));
    gallery.lines.extend((!images.is_empty()).then(Line::default));
    gallery
}

/// `Loss 2.31 over 14 tokens`, and what the shades of its tokens mean.
pub fn loss_heading(loss: &RowLoss, width: usize) -> Line {
    let mut heading = Line::from(vec![
        span("Loss ", STRONG),
        span(words::number(loss.loss.into()), style::loss(loss.loss).bold()),
    ]);
    let over = span(format!(" over {}", words::count(loss.tokens, "label")), FAINT);
    heading.extend((width >= 44).then_some(over));
    heading.extend([span(" ", PLAIN)].into_iter().chain(tokens::loss_legend()));
    heading
}

/// Every column on one line, with a conversation first.
pub fn preview(row: &Row, width: usize) -> Vec<Span> {
    let labelled =
        |name: &str, text: String| [span(format!("{name}: "), FAINT), span(text + "  ", PLAIN)];
    let turns = row.values().filter_map(Turn::all).flatten().filter(|turn| turn.role != "system");
    let spoken = turns.map(|turn| labelled(turn.role, turn.words(width)));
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
        let first = labelled(&format!("  {}", turn.role), &turn.text(MAX_CELLS));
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
pub fn stages(task: &Task, row: usize, loss: Option<&RowLoss>, width: usize) -> Vec<Line> {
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
        let shaded = built.choices.iter().position(|choice| choice.is_right).unwrap_or(0);
        let losses = loss.and_then(|loss| loss.by_token.get(shaded)).map_or(&[][..], Vec::as_slice);
        let (heading, text) = match &built.rejected {
            Some(other) => (
                line("Tokens", STRONG),
                pair::side_by_side([sequence, &other.sequence], loss, tokenizer, width),
            ),
            None => (heading, tokens::text(sequence, losses, tokenizer, width)),
        };
        let heading = loss.map_or(heading, |loss| loss_heading(loss, width));
        stages.push(
            [vec![heading], text, cloze::choices(&built.choices, loss, tokenizer, width)].concat(),
        );
    } else {
        stages.push(loss.iter().map(|loss| loss_heading(loss, width)).collect());
    }
    stages.push(cloze::layout(&built.choices, tokenizer, width));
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

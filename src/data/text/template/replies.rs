//! Where the replies lie, under a template that has no generation markers.
//!
//! A reply runs from the end of its generation prompt to the end of its turn. Both are found by
//! rendering the conversation up to there. Templates write a turn differently once others follow,
//! so only what comes after the nearest anchor is compared. No reply reaches past an anchor of
//! another message, so a prompt or a tool's result is never trained on.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use super::Renderer;
use super::marks::{MAX_TEXTS, Mark, Marked};
use super::python::to_value;
use super::trace::{Anchor, Trace};
use crate::formats::Datum;

/// What looks like a special token: `<|end|>`, `</s>`, `[/INST]`.
static MARKER: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r"(<[^<>\s]+>|\[/?[A-Z_]+\])\n?").ok());

pub struct Finder<'a> {
    pub trace: &'a Trace,
    pub renderer: &'a Renderer<'a>,
}

/// What a rendering has after an anchor.
#[derive(PartialEq)]
struct Tail {
    text: String,
    /// Where the template's last loop ended. What follows belongs to no turn.
    loop_end: usize,
}

impl Tail {
    fn of(rendering: &Marked, after: Option<Anchor>) -> Option<Self> {
        let from = after.map_or(Some(0), |anchor| rendering.find(anchor.mark))?;
        let text = rendering.text[from..].to_owned();
        let last = rendering
            .marks
            .iter()
            .rfind(|(mark, _)| mark.text().is_some() || *mark == Mark::LoopEnd);
        let loop_end = last.filter(|(mark, _)| *mark == Mark::LoopEnd).map(|(_, at)| at - from);
        Some(Self { loop_end: loop_end.unwrap_or(text.len()), text })
    }

    fn trailer(&self) -> &str {
        &self.text[self.loop_end..]
    }
}

impl Finder<'_> {
    /// One stretch, unless the template writes another message in the middle of it.
    pub fn reply(&self, turn: usize) -> Vec<Range<usize>> {
        let anchors = &self.trace.anchors;
        let mut runs: Vec<Range<usize>> = Vec::new();
        for index in (0..anchors.len()).filter(|&index| anchors[index].message == turn) {
            match runs.last_mut() {
                Some(run) if run.end == index => run.end += 1,
                _ => runs.push(index..index + 1),
            }
        }
        if runs.is_empty() {
            let place = anchors.iter().rposition(|it| it.message < turn).map_or(0, |at| at + 1);
            runs.push(place..place);
        }
        let stretches = runs.into_iter().filter_map(|run| self.stretch(turn, run));
        stretches.filter(|bytes| !bytes.is_empty()).collect()
    }

    /// `run` gives the reply's anchors, or if it has none, where they would be.
    fn stretch(&self, turn: usize, run: Range<usize>) -> Option<Range<usize>> {
        let anchors = &self.trace.anchors;
        let before = |index: usize| index.checked_sub(1).map(|index| anchors[index]);
        let (previous, last) = (before(run.start), before(run.end));
        let prompt = self.tail(turn, true, previous);
        let first_said = anchors[run.clone()].first().map(|anchor| anchor.at);
        let start = prompt.as_ref().map(|prompt| self.start(turn, run.start, prompt));
        // Some templates end with the generation prompt whether or not they are asked to.
        let is_prompt = |trailer: &str| {
            prompt.as_ref().is_some_and(|prompt| {
                prompt.trailer() == trailer && self.gap(run.start).1.starts_with(&prompt.text)
            })
        };
        let (from, gap) = self.gap(run.end);
        let length = match self.tail(turn + 1, false, last) {
            Some(turn) if gap.starts_with(&turn.text) && !is_prompt(turn.trailer()) => {
                turn.text.len()
            }
            Some(turn) => turn_length(gap, &turn.text[..turn.loop_end]),
            None if run.is_empty() => return None,
            None => through_marker(gap, 0),
        };
        Some(start.or(first_said)?..from + length)
    }

    /// The text between the anchor of this index and the one before it, and where that starts.
    fn gap(&self, index: usize) -> (usize, &str) {
        let (anchors, text) = (&self.trace.anchors, &self.trace.rendering.text);
        let from = index.checked_sub(1).map_or(0, |before| anchors[before].at);
        (from, &text[from..anchors.get(index).map_or(text.len(), |anchor| anchor.at)])
    }

    /// What the rendering of the first `count` messages has after `anchor`.
    fn tail(&self, count: usize, adds_prompt: bool, anchor: Option<Anchor>) -> Option<Tail> {
        let messages = &self.trace.messages;
        let rendering =
            match count == messages.len() && adds_prompt == self.renderer.ends_with_prompt {
                true => Cow::Borrowed(&self.trace.rendering),
                false => Cow::Owned(self.renderer.probe(&messages[..count], adds_prompt)?),
            };
        Tail::of(&rendering, anchor)
    }

    /// Where the reply whose first anchor has this index starts.
    fn start(&self, turn: usize, index: usize, prompt: &Tail) -> usize {
        let (from, gap) = self.gap(index);
        let prompted = shared_start(gap, &prompt.text);
        let previous = index.checked_sub(1).map(|before| self.trace.anchors[before]);
        // With no messages, a template may leave out its default system message.
        if turn == 0 && prompted < prompt.text.len() && !prompt.trailer().is_empty() {
            return gap.find(prompt.trailer()).map_or(gap.len(), |at| at + prompt.trailer().len());
        }
        if prompted == gap.len()
            || !prompt.trailer().is_empty()
            || self.tail(turn, false, previous).as_ref() != Some(prompt)
        {
            return from + prompted;
        }
        // The template has no generation prompt, but may put a heading before a reply.
        let heading = self.heading(turn, previous).map_or(0, |heading| shared_start(gap, &heading));
        let has_heading = gap.get(prompted..heading).is_some_and(|text| !text.trim().is_empty());
        from + if has_heading { heading } else { prompted }
    }

    /// What the template writes between `previous` and a plain reply in this place.
    fn heading(&self, turn: usize, previous: Option<Anchor>) -> Option<String> {
        let mark = Mark::TextStart(MAX_TEXTS);
        let text = Datum::Text(mark.written() + "a");
        let parts =
            Datum::List(vec![Datum::map([("type", "text".into()), ("text", text.clone())])]);
        [text, parts].into_iter().find_map(|content| {
            let reply = Datum::map([("role", "assistant".into()), ("content", content)]);
            let messages = [&self.trace.messages[..turn], &[to_value(&reply)]].concat();
            let rendering = self.renderer.probe(&messages, false)?;
            let from = previous.map_or(Some(0), |anchor| rendering.find(anchor.mark))?;
            rendering.text.get(from..rendering.find(mark)?).map(str::to_owned)
        })
    }
}

/// How much of `gap` is the end of a turn, which reads `ending` when it is the last.
fn turn_length(gap: &str, ending: &str) -> usize {
    let shared = shared_start(gap, ending);
    let last_marker = MARKER.as_ref().and_then(|marker| marker.find_iter(&gap[..shared]).last());
    // A closing tag, such as `</tool_call>`, ends a part of the reply and not the turn.
    let has_ended = last_marker.is_some_and(|marker| {
        let is_tag = marker.as_str().starts_with("</") && !marker.as_str().starts_with("</s>");
        !is_tag && gap[marker.end()..shared].trim().is_empty()
    });
    if has_ended || ending[shared..].trim().is_empty() {
        shared
    } else {
        through_marker(gap, shared)
    }
}

/// To the end of the first marker from `start` on, with a newline after that.
fn through_marker(gap: &str, start: usize) -> usize {
    MARKER.as_ref().and_then(|marker| marker.find_at(gap, start)).map_or(start, |it| it.end())
}

/// The length of what both start with, short of a marker that they share only in part.
fn shared_start(text: &str, other: &str) -> usize {
    let same = text.bytes().zip(other.bytes()).take_while(|(one, other)| one == other).count();
    if same == other.len() {
        return same;
    }
    let markers = MARKER.iter().flat_map(|marker| marker.captures_iter(text));
    let mut markers = markers.filter_map(|found| found.get(1));
    let parted = markers.find(|marker| marker.end() > same).filter(|marker| marker.start() < same);
    parted.map_or(text.floor_char_boundary(same), |marker| marker.start())
}

//! Where each text of a conversation lands in the rendering.
//!
//! The conversation is rendered a second time, with marks around its texts. Its shape stays as it
//! is, so a strict template takes it. A mark that changes the rendering is left out.

use std::ops::Range;

use minijinja::Value;

use super::marks::{MAX_TEXTS, Mark, Marked};
use super::python::to_value;
use super::{REASONING_KEYS, Renderer, THINK_TAGS};
use crate::formats::Datum;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Part {
    Content,
    Reasoning,
    /// The name of a function that is called.
    Call,
    /// Text within content that is neither plain nor a list of text parts.
    Data,
}

/// One text of one message.
#[derive(Debug)]
pub struct Said {
    pub message: usize,
    pub part: Part,
    /// The template has written nothing of it.
    pub is_left_out: bool,
}

/// The place in the rendering where a text starts or ends, the first time that it is written.
#[derive(Clone, Copy, Debug)]
pub struct Anchor {
    pub mark: Mark,
    pub at: usize,
    pub message: usize,
}

pub struct Trace {
    /// The messages with their marks, and what the template makes of them.
    pub messages: Vec<Value>,
    pub rendering: Marked,
    pub said: Vec<Said>,
    /// In the order of the rendering.
    pub anchors: Vec<Anchor>,
}

impl Trace {
    /// `text` is the rendering of `messages` as they are.
    pub fn of(messages: &[Datum], text: &str, renderer: &Renderer) -> Self {
        let attempt = |is_marked: &dyn Fn(usize) -> bool| {
            let mut marker = Marker { is_marked, said: Vec::new(), message: 0 };
            let messages = marker.conversation(messages);
            let rendering = renderer.probe(&messages, renderer.ends_with_prompt);
            (messages, rendering.filter(|rendering| rendering.text == text), marker.said)
        };
        let (mut messages, mut rendering, mut said) = attempt(&|_| true);
        let mut is_marked = vec![true; said.len()];
        if rendering.is_none() {
            is_marked = (0..said.len()).map(|only| attempt(&|it| it == only).1.is_some()).collect();
            (messages, rendering, _) = attempt(&|text| is_marked[text]);
        }
        if rendering.is_none() {
            is_marked.fill(false);
            (messages, rendering, _) = attempt(&|_| false);
        }
        let rendering = rendering.unwrap_or(Marked { text: text.to_owned(), marks: Vec::new() });
        let (mut anchors, mut is_seen) = (Vec::new(), vec![[false; 2]; said.len()]);
        for &(mark, at) in &rendering.marks {
            let Some(text) = mark.text().filter(|&text| text < said.len()) else { continue };
            let side = usize::from(mark == Mark::TextEnd(text));
            if !std::mem::replace(&mut is_seen[text][side], true) {
                anchors.push(Anchor { mark, at, message: said[text].message });
            }
        }
        for (text, said) in said.iter_mut().enumerate() {
            said.is_left_out = is_marked[text] && is_seen[text] == [false; 2];
        }
        Self { messages, rendering, said, anchors }
    }

    /// Whether `bytes` hold the texts of one message, and of no other.
    pub fn is_of_one_message(&self, bytes: Range<usize>) -> bool {
        let within = self.anchors.iter().filter(|anchor| anchor.is_within(&bytes));
        let mut messages = within.map(|anchor| anchor.message);
        messages.next().is_some_and(|first| messages.all(|other| other == first))
    }
}

impl Anchor {
    /// At an edge, that depends on which side its text lies.
    pub fn is_within(&self, bytes: &Range<usize>) -> bool {
        match self.mark {
            Mark::TextStart(_) => bytes.contains(&self.at),
            _ => bytes.start < self.at && self.at <= bytes.end,
        }
    }
}

struct Marker<'a> {
    is_marked: &'a dyn Fn(usize) -> bool,
    said: Vec<Said>,
    message: usize,
}

impl Marker<'_> {
    fn conversation(&mut self, messages: &[Datum]) -> Vec<Value> {
        let marked = |(index, message): (usize, &Datum)| {
            self.message = index;
            let mut message = message.clone();
            self.mark_message(&mut message);
            to_value(&message)
        };
        messages.iter().enumerate().map(marked).collect()
    }

    fn mark_message(&mut self, message: &mut Datum) {
        let is_reply = message["role"] == "assistant";
        for key in REASONING_KEYS {
            self.mark_text(message.get_mut(key), Part::Reasoning);
        }
        match message.get_mut("content") {
            Some(Datum::List(parts)) => {
                parts.iter_mut().for_each(|it| self.mark_part(it, is_reply))
            }
            Some(Datum::Text(text)) => *text = self.marked_content(text, is_reply),
            Some(other) => self.mark_data(other),
            None => {}
        }
        if let Some(Datum::List(calls)) = message.get_mut("tool_calls") {
            for call in calls {
                let name = match call.get("function") {
                    Some(_) => call.get_mut("function").and_then(|it| it.get_mut("name")),
                    None => call.get_mut("name"),
                };
                self.mark_text(name, Part::Call);
            }
        }
    }

    fn mark_part(&mut self, part: &mut Datum, is_reply: bool) {
        if part["thinking"].is_text() {
            self.mark_text(part.get_mut("thinking"), Part::Reasoning);
        } else if let Some(Datum::Text(text)) = part.get_mut("text") {
            *text = self.marked_content(text, is_reply);
        } else if !part["type"].is_text() {
            self.mark_data(part);
        }
    }

    fn mark_data(&mut self, data: &mut Datum) {
        match data {
            Datum::List(items) => items.iter_mut().for_each(|item| self.mark_data(item)),
            Datum::Map(entries) => entries.values_mut().for_each(|value| self.mark_data(value)),
            _ => self.mark_text(Some(data), Part::Data),
        }
    }

    fn mark_text(&mut self, datum: Option<&mut Datum>, part: Part) {
        if let Some(Datum::Text(text)) = datum {
            *text = self.marked(text, part);
        }
    }

    /// Templates cut a reply at its think tags, so the reasoning and the answer are two texts.
    fn marked_content(&mut self, text: &str, is_reply: bool) -> String {
        let [open, close] = THINK_TAGS;
        let Some((thought, answer)) = text.rsplit_once(close).filter(|_| is_reply) else {
            return self.marked(text, Part::Content);
        };
        let (before, reasoning) =
            thought.split_at(thought.rfind(open).map_or(0, |at| at + open.len()));
        [
            before,
            &self.marked(reasoning, Part::Reasoning),
            close,
            &self.marked(answer, Part::Content),
        ]
        .concat()
    }

    /// The marks go within the whitespace at the ends, which templates trim.
    fn marked(&mut self, text: &str, part: Part) -> String {
        let (number, core) = (self.said.len(), text.trim());
        if core.is_empty() || number == MAX_TEXTS {
            return text.to_owned();
        }
        self.said.push(Said { message: self.message, part, is_left_out: false });
        if !(self.is_marked)(number) {
            return text.to_owned();
        }
        let (before, rest) = text.split_at(text.len() - text.trim_start().len());
        let [start, end] = [Mark::TextStart(number), Mark::TextEnd(number)].map(Mark::written);
        [before, &start, core, &end, &rest[core.len()..]].concat()
    }
}

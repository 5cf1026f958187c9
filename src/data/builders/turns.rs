//! Conversations that are tokenized piece by piece, by formats and with no chat template.
//! LLaMA-Factory does this, and so does axolotl with Alpaca rows.

use super::{Built, Inputs, Mark, Recipe, Sequence, bad_row};
use crate::config::Section;
use crate::data::text::template::THINK_TAGS;
use crate::diagnostic::{Code, Diagnostic, Problems, Result, words};
use crate::formats::Datum;

pub const INPUTS: &[&str] =
    &["messages", "instruction", "input", "output", "history", "system", "tools"];
pub const KEYS: &[&str] =
    &["format", "tags", "default_system", "train_on_prompt", "last_reply_only", "cut_each_turn"];

const FORMATS: [&str; 7] =
    ["start", "system", "user", "user_with_input", "assistant", "after_reply", "empty_reasoning"];
const TAGS: [(&str, &str); 5] = [
    ("role", "from"),
    ("content", "value"),
    ("user", "human"),
    ("assistant", "gpt"),
    ("system", "system"),
];

/// Each piece is tokenized on its own.
type Format = Vec<String>;

#[derive(Debug, PartialEq)]
pub struct Options {
    start: Format,
    /// Without one, the system prompt opens the first question.
    system: Option<Format>,
    user: Format,
    user_with_input: Option<Format>,
    assistant: Format,
    after_reply: Format,
    empty_reasoning: Format,
    /// In the order of [`TAGS`].
    tags: Vec<String>,
    default_system: String,
    train_on_prompt: bool,
    last_reply_only: bool,
    cut_each_turn: bool,
}

/// A question and its reply, as pieces of text or as tokens.
type Exchange<T> = [Vec<T>; 2];

impl Options {
    pub fn read(task: &Section, problems: &mut Problems) -> Result<Self> {
        let formats = task.section("format", &FORMATS, problems)?;
        let tags = task.section("tags", &TAGS.map(|(name, _)| name), problems)?;
        let flag = |key| Result::Ok(task.get(key)?.unwrap_or(false));
        let tag = |&(name, usual): &(&str, &str)| Ok(tags.get(name)?.unwrap_or(usual.to_owned()));
        Ok(Self {
            start: formats.get("start")?.unwrap_or_default(),
            system: formats.get("system")?,
            user: formats.require("user")?,
            user_with_input: formats.get("user_with_input")?,
            assistant: formats.require("assistant")?,
            after_reply: formats.get("after_reply")?.unwrap_or_default(),
            empty_reasoning: formats.get("empty_reasoning")?.unwrap_or_default(),
            tags: TAGS.iter().map(tag).collect::<Result<_>>()?,
            default_system: task.get("default_system")?.unwrap_or_default(),
            train_on_prompt: flag("train_on_prompt")?,
            last_reply_only: flag("last_reply_only")?,
            cut_each_turn: flag("cut_each_turn")?,
        })
    }

    /// `None` for a conversation whose turns do not alternate from a question to a last reply.
    fn exchanges(&self, inputs: &Inputs) -> Result<Option<Vec<Exchange<Piece>>>> {
        let optional = |input| inputs.get(input).map_or(Ok(""), |_| inputs.text(input));
        if inputs
            .get("tools")
            .is_some_and(|it| *it != "" && *it != "[]" && it.as_list() != Some(&[]))
        {
            return Err(no_tools());
        }
        let (mut system, mut said) = (optional("system")?, Vec::new());
        let mut input = "";
        if inputs.form(&["messages", "instruction", "input"]).is_none_or(|it| it == "messages") {
            let Some(texts) = self.alternating(inputs, &mut system)? else { return Ok(None) };
            said.extend(texts.into_iter().map(str::to_owned));
        } else {
            let earlier = inputs.get("history").map_or(&[][..], Datum::items);
            for text in earlier.iter().flat_map(Datum::items) {
                let text =
                    text.as_str().ok_or_else(|| inputs.wrong_type("history", "pairs of texts"));
                said.push(text?.to_owned());
            }
            let mut question = vec![optional("instruction")?, optional("input")?];
            if self.user_with_input.is_some() {
                input = question.pop().unwrap_or_default();
            }
            said.push(words::join(question.into_iter().filter(|it| !it.is_empty()), "\n"));
            said.push(inputs.text("output")?.to_owned());
        }
        let system = if system.is_empty() { &self.default_system } else { system };
        let user =
            self.user_with_input.as_ref().filter(|_| !input.is_empty()).unwrap_or(&self.user);
        let exchange = |(index, [asked, reply]): (usize, &[String; 2])| {
            let opening = match &self.system {
                _ if index > 0 => filled(&self.after_reply, "", ""),
                Some(format) if !system.is_empty() => {
                    [filled(&self.start, "", ""), filled(format, system, "")].concat()
                }
                _ => filled(&self.start, "", ""),
            };
            let leads = index == 0 && self.system.is_none() && !system.is_empty();
            let asked = if leads { format!("{system}\n\n{asked}") } else { asked.clone() };
            let reasons = THINK_TAGS.iter().any(|tag| reply.contains(tag));
            let reasoning = filled(if reasons { &[] } else { &self.empty_reasoning }, "", "");
            [
                [opening, filled(user, &asked, input)].concat(),
                [reasoning, filled(&self.assistant, reply, "")].concat(),
            ]
        };
        Ok(Some(said.as_chunks().0.iter().enumerate().map(exchange).collect()))
    }

    fn alternating<'a>(
        &self,
        inputs: &Inputs<'a>,
        system: &mut &'a str,
    ) -> Result<Option<Vec<&'a str>>> {
        let listed = inputs.require("messages")?.as_list();
        let listed = listed.ok_or_else(|| inputs.wrong_type("messages", "a list of messages"))?;
        let mut texts = Vec::new();
        for (index, message) in listed.iter().enumerate() {
            let text_at = |key: &String| {
                let lacking = || bad_row(format!("message {index} has no text under `{key}`"));
                message[key].as_str().ok_or_else(lacking)
            };
            let (role, content) = (text_at(&self.tags[0])?, text_at(&self.tags[1])?);
            match role {
                _ if index == 0 && role == self.tags[4] => *system = content,
                _ if role == self.tags[2 + texts.len() % 2] => texts.push(content),
                "function_call" | "observation" | "tool" => return Err(no_tools()),
                _ => return Ok(None),
            }
        }
        Ok((!texts.is_empty() && texts.len().is_multiple_of(2)).then_some(texts))
    }

    /// The row's text has this many bytes, if it is a conversation.
    pub fn bytes(&self, inputs: &Inputs) -> Option<usize> {
        let pieces = self.exchanges(inputs).ok()??.into_iter().flatten().flatten();
        Some(
            pieces
                .map(|piece| if let Piece::Text(text) = piece { text.len() + 1 } else { 4 })
                .sum(),
        )
    }
}

#[derive(Clone)]
enum Piece {
    Text(String),
    Special(&'static str),
    /// What the tokenizer puts before any text.
    Added,
}

fn filled(format: &[String], content: &str, input: &str) -> Vec<Piece> {
    let piece = |written: &String| match &written[..] {
        "{bos}" => Piece::Special("bos"),
        "{eos}" => Piece::Special("eos"),
        "{added}" => Piece::Added,
        _ => {
            let parts = written.split("{content}").map(|part| part.replace("{input}", input));
            Piece::Text(words::join(parts, content))
        }
    };
    format.iter().map(piece).collect()
}

fn no_tools() -> Diagnostic {
    Diagnostic::new(Code::Unsupported, "it has tools, which the `turns` builder has no format for")
        .help("the `chat` builder renders them, with the tokenizer's template")
}

fn encode(pieces: &[Piece], recipe: &Recipe) -> Result<Vec<u32>> {
    let (tokenizer, mut ids) = (recipe.tokenizer()?, Vec::new());
    for piece in pieces {
        match piece {
            Piece::Text(text) => ids.extend(tokenizer.encode_with_offsets(text)?.0),
            Piece::Special("bos") => ids.extend(recipe.special.get("bos")),
            Piece::Special(role) => ids.push(recipe.special(role)?),
            Piece::Added => {
                let probe = tokenizer.encode("a")?;
                ids.extend(&probe.ids[..probe.body.start]);
            }
        }
    }
    Ok(ids)
}

pub fn build(inputs: &Inputs, options: &Options, recipe: &Recipe) -> Result<Built> {
    let Some(exchanges) = options.exchanges(inputs)? else {
        let dropped = Some("its turns do not alternate from a question to a last reply");
        return Ok(Built { dropped, ..Built::default() });
    };
    let encoded =
        exchanges.iter().map(|[asked, reply]| Ok([encode(asked, recipe)?, encode(reply, recipe)?]));
    let exchanges: Vec<Exchange<u32>> = encoded.collect::<Result<_>>()?;
    let mut kept: Vec<_> = exchanges.iter().map(|it| it.each_ref().map(Vec::len)).collect();
    if options.cut_each_turn {
        let (mut room, mut turns) = (recipe.max_length, Vec::from_iter(&mut kept));
        if options.last_reply_only {
            turns.reverse();
        }
        for lengths in turns {
            *lengths = fitted(*lengths, room);
            room -= lengths[0] + lengths[1];
        }
    }
    let prompt_mark = if options.train_on_prompt { Mark::Trained } else { Mark::Masked };
    let (mut sequence, last) = (Sequence::default(), exchanges.len() - 1);
    let mut append = |ids: Vec<u32>, kept: usize, mark| {
        sequence.marks.extend((0..ids.len()).map(|at| if at < kept { mark } else { Mark::Cut }));
        sequence.ids.extend(ids);
    };
    for (index, ([asked, reply], kept)) in exchanges.into_iter().zip(kept).enumerate() {
        let is_trained = index == last || !options.last_reply_only;
        append(asked, kept[0], prompt_mark);
        append(reply, kept[1], if is_trained { Mark::Trained } else { Mark::Masked });
    }
    append(encode(&filled(&options.after_reply, "", ""), recipe)?, usize::MAX, prompt_mark);
    if !options.cut_each_turn {
        sequence.truncate(0..sequence.ids.len(), recipe);
    }
    Ok(sequence.into_built(recipe))
}

/// LLaMA-Factory's cut: a side that is shorter than half of the room is spared, and otherwise
/// both lose in proportion.
fn fitted([asked, reply]: [usize; 2], room: usize) -> [usize; 2] {
    let most = match (2 * reply < room, 2 * asked < room) {
        (true, _) => reply,
        (false, true) => room - asked,
        (false, false) => (room as f64 * (reply as f64 / (asked + reply) as f64)) as usize,
    };
    let reply = reply.min(most);
    [asked.min(room - reply), reply]
}

//! Conversations through the tokenizer's template, with labels on the assistant's turns.

mod forms;
mod media;
mod messages;
mod replies;
mod tools;

use std::ops::Range;

pub use forms::{listed, replies_in};
pub use media::COLUMNS as MEDIA_COLUMNS;

use super::{Built, Inputs, Mark, Recipe, Sequence, checks, prose, text};
use crate::config::Section;
use crate::data::Tokenizer;
use crate::data::text::template::{Chat, ChatTemplate, Conversation, Reply};
use crate::diagnostic::Result;
use crate::formats::Datum;

pub const INPUTS: &[&str] = &[
    "messages",
    "conversations",
    "tools",
    "chat_template_kwargs",
    "system",
    "prompt",
    "completion",
    "instruction",
    "input",
    "output",
    "history",
];

pub const KEYS: &[&str] =
    &["last_reply_only", "assistant_only_loss", "completion_only_loss", "train_after_end"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Options {
    last_reply_only: bool,
    /// Unless it is set, a prompt and its completion go by `completion_only`.
    assistant_only: Option<bool>,
    completion_only: bool,
    /// Whether what the template writes after a reply's end token, such as a newline, is trained.
    train_after_end: bool,
}

/// Which of a conversation's tokens are labels.
#[derive(Clone, Copy, PartialEq)]
enum Trained {
    Replies,
    AfterPrompt,
    All,
}

impl Options {
    pub fn read(task: &Section) -> Result<Self> {
        Ok(Self {
            last_reply_only: task.get("last_reply_only")?.unwrap_or(false),
            assistant_only: task.get("assistant_only_loss")?,
            completion_only: task.get("completion_only_loss")?.unwrap_or(true),
            train_after_end: task.get("train_after_end")?.unwrap_or(true),
        })
    }

    pub fn finds_replies(self) -> bool {
        self.assistant_only != Some(false)
    }

    fn trained(self, has_prompt: bool) -> Trained {
        match self.assistant_only.unwrap_or(self.completion_only || !has_prompt) {
            true => Trained::Replies,
            false if has_prompt && self.completion_only => Trained::AfterPrompt,
            false => Trained::All,
        }
    }
}

/// A row at every stage, for the checks.
struct Rendered<'a> {
    conversation: &'a Conversation,
    template: &'a ChatTemplate,
    chat: &'a Chat,
    /// Those of the chat's replies that are trained on.
    replies: &'a [Reply],
    tokenizer: &'a Tokenizer,
    sequence: &'a Sequence,
    offsets: &'a [(usize, usize)],
}

fn is_plain_completion(inputs: &Inputs) -> bool {
    let is_plain =
        |value: &Datum| value.is_text() || value.items().first().is_some_and(Datum::is_number);
    inputs.get("messages").is_none() && inputs.get("completion").is_some_and(is_plain)
}

/// The row's conversation, and what is trained of it.
fn read(inputs: &Inputs, options: Options) -> Result<(Conversation, Trained)> {
    let mut conversation = forms::conversation(inputs)?;
    let trained = options.trained(forms::form(inputs) == "completion");
    if !options.completion_only {
        conversation.first_trained = 0;
    }
    Ok((conversation, trained))
}

/// `messages` as the template renders them with the row's tools and variables.
pub fn text_of(
    inputs: &Inputs,
    messages: Vec<Datum>,
    is_prompt: bool,
    recipe: &Recipe,
) -> Result<String> {
    let conversation = forms::around(inputs, messages, 0)?;
    let template = recipe.tokenizer()?.templates.choose(&conversation)?;
    template.text(&conversation, conversation.messages.len(), is_prompt)
}

/// How many bytes of a row must survive the cut for it to keep a label, or with `all`, every token.
pub fn bytes_to_keep(
    inputs: &Inputs,
    options: Options,
    all: bool,
    recipe: &Recipe,
) -> Option<usize> {
    if is_plain_completion(inputs) {
        return text::bytes_to_keep(inputs, all);
    }
    let (conversation, trained) = read(inputs, options).ok()?;
    let template = recipe.tokenizer().ok()?.templates.choose(&conversation).ok()?;
    let messages = &conversation.messages;
    let is_reply = |&turn: &usize| {
        messages[turn]["role"] == "assistant" && texts_of(&messages[turn]).any(|it| !it.is_empty())
    };
    let mut replies = (conversation.first_trained..messages.len()).filter(is_reply);
    let reply = if options.last_reply_only { replies.next_back() } else { replies.next() };
    // Markers may leave out any reply, and only building the row shows which.
    let has_label = |reply| match template.has_markers && trained == Trained::Replies {
        true => template.apply(&conversation).ok()?.replies.last().map(|it| it.stretches[0].start),
        false => template.text(&conversation, reply, true).ok().map(|prompt| prompt.len()),
    };
    let before_label = if trained == Trained::All { 0 } else { has_label(reply?)? };
    let whole = || template.text(&conversation, messages.len(), false).ok().map(|it| it.len());
    if all { whole() } else { Some(before_label) }
}

pub fn build(inputs: &Inputs, options: Options, recipe: &Recipe) -> Result<Built> {
    if is_plain_completion(inputs) {
        return text::completion(inputs, options.completion_only, recipe);
    }
    let ((conversation, trained), tokenizer) = (read(inputs, options)?, recipe.tokenizer()?);
    let template = tokenizer.templates.choose(&conversation)?;
    let chat =
        template.apply(&conversation).map_err(|error| messages::explain(&conversation, error))?;
    let (ids, offsets) = tokenizer.encode_with_offsets(&chat.text)?;
    let skipped = if options.last_reply_only { chat.replies.len().saturating_sub(1) } else { 0 };
    let replies = &chat.replies[skipped..];
    let mut findings = prose::faults(&chat.text);
    let masked = match trained {
        Trained::Replies => ids.len(),
        Trained::All => 0,
        Trained::AfterPrompt => {
            let prompt = template.text(&conversation, conversation.first_trained, true)?;
            let (prompt, _) = tokenizer.encode_with_offsets(&prompt)?;
            let shared = ids.iter().zip(&prompt).take_while(|(one, other)| one == other).count();
            findings.extend((shared < prompt.len()).then(|| checks::boundary_moved(false)));
            shared
        }
    };
    let mut sequence =
        Sequence::new(ids, |index| if index < masked { Mark::Masked } else { Mark::Trained });
    let stretches = replies.iter().flat_map(|reply| &reply.stretches);
    for stretch in stretches.filter(|_| trained == Trained::Replies) {
        let mut tokens = tokens_of(&offsets, stretch);
        if !options.train_after_end {
            let end_token = tokens.clone().rfind(|&at| tokenizer.is_special(sequence.ids[at]));
            tokens.end = end_token.map_or(tokens.end, |at| at + 1);
        }
        sequence.marks[tokens].fill(Mark::Trained);
    }
    sequence.truncate(0..sequence.ids.len(), recipe);

    let rendered = Rendered {
        conversation: &conversation,
        template,
        chat: &chat,
        replies,
        tokenizer,
        sequence: &sequence,
        offsets: &offsets,
    };
    findings.extend(messages::faults(&rendered, recipe));
    let wants_every_reply = trained == Trained::Replies && !options.last_reply_only;
    findings.extend(replies::faults(&rendered, wants_every_reply, recipe));
    findings.extend(tools::faults(&rendered, inputs.source.has_one_schema));
    findings.extend(media::faults(inputs, &conversation.messages, recipe));
    if inputs.source.compares_ids {
        findings.extend(checks::tokenizer_differs(tokenizer, &chat.text, &sequence.ids, false));
    }
    Ok(Built { formatted: Some(chat.text), findings, ..sequence.into_built(recipe) })
}

/// A token counts if any of it lies within `bytes`.
fn tokens_of(offsets: &[(usize, usize)], bytes: &Range<usize>) -> Range<usize> {
    let first = offsets.partition_point(|&(_, end)| end <= bytes.start);
    first..offsets.partition_point(|&(start, _)| start < bytes.end).max(first)
}

impl Rendered<'_> {
    fn messages(&self) -> &[Datum] {
        &self.conversation.messages
    }
}

/// A message's content, whether that is one text or a list of parts.
fn texts_of(message: &Datum) -> impl Iterator<Item = &str> {
    let content = &message["content"];
    let parts = content.items().iter().filter_map(|part| part["text"].as_str());
    content.as_str().into_iter().chain(parts)
}

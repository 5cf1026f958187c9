//! Conversations through the tokenizer's template, with labels on the assistant's turns.

mod forms;
mod media;
mod messages;
mod replies;
mod tools;

use std::ops::Range;

pub use media::COLUMNS as MEDIA_COLUMNS;

use super::{Built, Inputs, Mark, Recipe, Sequence, checks, prose, text};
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

pub fn build(inputs: &Inputs, last_reply_only: bool, recipe: &Recipe) -> Result<Built> {
    let is_plain =
        |value: &Datum| value.is_text() || value.items().first().is_some_and(Datum::is_number);
    if inputs.get("messages").is_none() && inputs.get("completion").is_some_and(is_plain) {
        return text::completion(inputs, recipe);
    }
    let (conversation, tokenizer) = (forms::conversation(inputs)?, recipe.tokenizer()?);
    let template = tokenizer.templates.choose(&conversation)?;
    let chat =
        template.apply(&conversation).map_err(|error| messages::explain(&conversation, error))?;
    let (ids, offsets) = tokenizer.encode_with_offsets(&chat.text)?;
    let skipped = if last_reply_only { chat.replies.len().saturating_sub(1) } else { 0 };
    let replies = &chat.replies[skipped..];
    let mut sequence = Sequence::new(ids, |_| Mark::Masked);
    for stretch in replies.iter().flat_map(|reply| &reply.stretches) {
        sequence.marks[tokens_of(&offsets, stretch)].fill(Mark::Trained);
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
    let mut findings = prose::faults(&chat.text);
    findings.extend(messages::faults(&rendered, recipe));
    findings.extend(replies::faults(&rendered, last_reply_only, recipe));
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

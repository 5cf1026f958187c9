//! Faults that show in a conversation's messages, and in what the template made of them.

use super::{Rendered, texts_of};
use crate::data::builders::{Recipe, checks, prose};
use crate::data::text::template::{Conversation, Part, THINK_TAGS, printed};
use crate::diagnostic::{Code, Diagnostic};
use crate::formats::Datum;

const ROLES: [&str; 7] =
    ["system", "developer", "user", "assistant", "tool", "function", "ipython"];

/// The keys with which other trainers leave a reply out of the loss.
const WEIGHT_KEYS: [&str; 5] = ["weight", "loss", "loss_mask", "train", "training"];

/// Special tokens that data holds on purpose have one of these in their names.
const MEANT_TOKENS: [&str; 7] = ["image", "img", "video", "audio", "vision", "think", "tool"];

/// The first of each kind.
pub(super) fn faults(rendered: &Rendered, recipe: &Recipe) -> Vec<Diagnostic> {
    let messages = rendered.messages();
    let trained = &messages[rendered.conversation.first_trained..];
    let found = [
        messages.iter().find_map(unknown_role),
        left_out(rendered),
        trained.iter().any(is_empty_reply).then(checks::empty_reply),
        messages.iter().find_map(|message| content_as_repr(message, &rendered.chat.text)),
        trained.iter().find_map(|message| unused_weight(message, &rendered.template.source)),
        marker_not_token(rendered),
    ];
    found.into_iter().flatten().chain(special_tokens(rendered, recipe)).collect()
}

fn unknown_role(message: &Datum) -> Option<Diagnostic> {
    let role = message["role"].as_str().filter(|role| !ROLES.contains(role))?;
    let usual = match &role.to_lowercase()[..] {
        "human" => Some("user"),
        "gpt" | "bot" | "model" | "ai" => Some("assistant"),
        lower => ROLES.into_iter().find(|known| *known == lower),
    };
    let help = usual
        .map_or("call the model's turns `assistant`, and the prompts `user`".to_owned(), |usual| {
            format!("call it `{usual}`")
        });
    let message = format!("a message has the role `{role}`, which is never trained on");
    Some(Diagnostic::new(Code::UnknownRole, message).help(help))
}

/// Any other key, such as a tool call or reasoning, may hold what is said.
fn says_only(message: &Datum, is_nothing: impl Fn(&Datum) -> bool) -> bool {
    is_nothing(&message["content"])
        && message.entries().all(|(key, _)| ["role", "content", "name"].contains(&&key[..]))
}

fn is_empty_reply(message: &Datum) -> bool {
    let is_blank = |content: &Datum| {
        content.is_null() || content.as_str().is_some_and(|text| text.trim().is_empty())
    };
    message["role"] == "assistant" && says_only(message, is_blank)
}

/// Adds the likely cause to a template's failure.
pub fn explain(conversation: &Conversation, mut failure: Diagnostic) -> Diagnostic {
    let messages = &conversation.messages;
    let lacking = messages.iter().find(|message| says_only(message, Datum::is_null));
    if let Some(role) = lacking.and_then(|message| message["role"].as_str()) {
        failure.message += &format!("; a message from `{role}` has no `content`");
    } else if messages.iter().any(|message| message["content"].is_list()) {
        failure.message += "; the template may not take `content` as a list of parts";
    }
    failure
}

fn left_out(rendered: &Rendered) -> Option<Diagnostic> {
    let lost = rendered.chat.said.iter().filter(|said| said.is_left_out).find_map(|said| {
        let role = rendered.messages()[said.message]["role"].as_str()?;
        match said.part {
            Part::Content => Some(format!("message {}, from `{role}`", said.message)),
            Part::Call => Some(format!("a tool call in message {}", said.message)),
            Part::Reasoning | Part::Data => None,
        }
    });
    let lost = lost.or(rendered.chat.leaves_out_tools.then(|| "the row's `tools`".to_owned()))?;
    Some(
        Diagnostic::new(Code::LeftOut, format!("the chat template leaves out {lost}"))
            .help("use a template that renders it, or put it in another message's content"),
    )
}

fn content_as_repr(message: &Datum, text: &str) -> Option<Diagnostic> {
    let content = &message["content"];
    let is_structure = !content.items().is_empty() || content.entries().next().is_some();
    let role =
        message["role"].as_str().filter(|_| is_structure && text.contains(&printed(content)))?;
    let message = format!("the content of a message from `{role}` is written as a Python literal");
    Some(
        Diagnostic::new(Code::ContentAsRepr, message)
            .help("give the content as one text, or use a template that reads its parts"),
    )
}

fn unused_weight(message: &Datum, template: &str) -> Option<Diagnostic> {
    let is_reduced =
        |value: &Datum| *value == Datum::Bool(false) || value.as_f64().is_some_and(|it| it != 1.0);
    let is_read = |key: &str| {
        ["'", "\"", "."].iter().any(|before| template.contains(&format!("{before}{key}")))
    };
    let key = WEIGHT_KEYS
        .into_iter()
        .find(|key| message["role"] == "assistant" && is_reduced(&message[key]))?;
    let message = format!("a reply has `{key}` = {}, but is trained on in full", message[key]);
    (!is_read(key)).then(|| {
        Diagnostic::new(Code::UnusedColumn, message)
            .help("to train on the last reply alone, set last_reply_only = true in the task")
    })
}

/// Looks for `<|name|>`, the one form that is never meant as plain text.
fn marker_not_token(rendered: &Rendered) -> Option<Diagnostic> {
    let (text, Conversation { messages, tools, .. }) = (&rendered.chat.text, rendered.conversation);
    let marker_at = |start: usize| {
        let rest = &text[start..];
        let bar = ["|", "｜"].into_iter().find(|bar| rest[1..].starts_with(bar))?;
        let end = rest[1..].find(|c: char| c == '>' || c == '<' || c.is_whitespace())? + 1;
        (rest[..end].ends_with(bar) && rest[end..].starts_with('>')).then(|| &rest[..=end])
    };
    let is_in_row = |marker: &str| {
        messages.iter().chain(tools).any(|value| value.any_text(&|said| said.contains(marker)))
    };
    let mut markers = memchr::memchr_iter(b'<', text.as_bytes()).filter_map(marker_at);
    let marker = markers.find(|it| rendered.tokenizer.id_of(it).is_none() && !is_in_row(it))?;
    let message = format!("the template's `{marker}` is no token, so it is spelled out");
    Some(
        Diagnostic::new(Code::MarkerNotToken, message)
            .help("use the model's own template, or add the token and resize the embedding"),
    )
}

fn special_tokens(rendered: &Rendered, recipe: &Recipe) -> impl Iterator<Item = Diagnostic> {
    let tokenizer = rendered.tokenizer;
    let texts = rendered.messages().iter().flat_map(texts_of);
    let found = texts.flat_map(|text| tokenizer.special_in(text).map(move |bytes| &text[bytes]));
    let is_meant = |token: &str| {
        THINK_TAGS.contains(&token)
            || MEANT_TOKENS.iter().any(|word| token.to_lowercase().contains(word))
    };
    let (ends, others): (Vec<_>, Vec<_>) = found
        .filter(|token| !is_meant(token))
        .partition(|token| tokenizer.id_of(token).as_ref() == recipe.special.get("eos"));
    let eos = ends.first().map(|eos| {
        let message = format!("a message has `{eos}` in its text, which becomes the end token");
        Diagnostic::new(Code::EosInText, message)
            .help("the template adds that token: take it out of the text")
    });
    eos.into_iter().chain(others.first().map(|token| prose::special_in_text(token)))
}

//! Faults that show in a conversation's messages.

use serde_json::Value;

use super::{bad_row, checks};
use crate::diagnostic::{Code, Diagnostic};

const ROLES: [&str; 7] =
    ["system", "developer", "user", "assistant", "tool", "function", "ipython"];

/// The first of each kind. `text` is what the template made of them.
pub fn faults(
    messages: &[Value],
    first_trained: usize,
    text: &str,
    eos: Option<&str>,
) -> Vec<Diagnostic> {
    let found = [
        messages.iter().find_map(unknown_role),
        messages.iter().find_map(|message| left_out(message, text)),
        messages[first_trained..].iter().any(is_empty_reply).then(checks::empty_reply),
        messages.iter().find_map(|message| eos_in_text(message, eos?)),
    ];
    found.into_iter().flatten().collect()
}

fn unknown_role(message: &Value) -> Option<Diagnostic> {
    let role = message["role"].as_str().filter(|role| !ROLES.contains(role))?;
    let usual = match &role.to_lowercase()[..] {
        "human" => Some("user"),
        "gpt" | "bot" | "model" | "ai" => Some("assistant"),
        lower => ROLES.into_iter().find(|own| *own == lower),
    };
    let help = usual
        .map_or("call the model's turns `assistant`, and the prompts `user`".to_owned(), |usual| {
            format!("call it `{usual}`")
        });
    let message = format!("a message has the role `{role}`, which is never trained on");
    Some(Diagnostic::new(Code::UnknownRole, message).help(help))
}

/// Any other key, such as a tool call or reasoning, may hold what is said.
fn says_only(message: &Value, is_nothing: impl Fn(&Value) -> bool) -> bool {
    let mut others = message.as_object().into_iter().flatten().map(|(key, _)| key);
    is_nothing(&message["content"])
        && others.all(|key| ["role", "content", "name"].contains(&&key[..]))
}

fn is_empty_reply(message: &Value) -> bool {
    let is_blank = |content: &Value| {
        content.is_null() || content.as_str().is_some_and(|text| text.trim().is_empty())
    };
    message["role"] == "assistant" && says_only(message, is_blank)
}

pub fn no_content(message: &Value) -> Option<Diagnostic> {
    let role = message["role"].as_str().filter(|_| says_only(message, Value::is_null))?;
    Some(bad_row(format!("a message from `{role}` has no `content`")))
}

fn eos_in_text(message: &Value, eos: &str) -> Option<Diagnostic> {
    message["content"].as_str().filter(|text| !eos.is_empty() && text.contains(eos))?;
    let finding = Diagnostic::new(
        Code::EosInText,
        format!("a message has `{eos}` in its text, which becomes the end token"),
    );
    Some(finding.help("the template adds that token: take it out of the text"))
}

/// Looks only for a message's last word, since templates may trim, escape or drop its reasoning.
fn left_out(message: &Value, text: &str) -> Option<Diagnostic> {
    let is_absent = |part: &Value| {
        let last_word = part.as_str().and_then(|said| {
            said.rsplit(|c: char| !c.is_alphanumeric()).find(|word| !word.is_empty())
        });
        last_word.is_some_and(|word| word.is_ascii() && !text.contains(word))
    };
    let mut calls = message["tool_calls"].as_array().into_iter().flatten();
    let what = match calls.any(|call| is_absent(&call.get("function").unwrap_or(call)["name"])) {
        true => "a tool call".to_owned(),
        false => message["role"]
            .as_str()
            .filter(|_| is_absent(&message["content"]))
            .map(|role| format!("a message from `{role}`"))?,
    };
    Some(
        Diagnostic::new(Code::LeftOut, format!("the chat template leaves out {what}"))
            .help("use a template that renders it, or put it in another message's content"),
    )
}

//! Conversations through the tokenizer's template, with labels on the assistant's turns.

use serde::Deserialize;
use serde_json::{Value, json};

use super::{Built, Inputs, Mark, Recipe, Sequence, bad_row, checks, text};
use crate::diagnostic::{Code, Diagnostic, Result, words};

pub const INPUTS: &[&str] = &[
    "messages",
    "tools",
    "system",
    "prompt",
    "completion",
    "instruction",
    "input",
    "output",
    "history",
];

const ROLES: [&str; 7] =
    ["system", "developer", "user", "assistant", "tool", "function", "ipython"];

pub fn build(inputs: &Inputs, last_reply_only: bool, recipe: &Recipe) -> Result<Built> {
    if inputs.get("messages").is_none()
        && inputs.get("completion").is_some_and(|value| value.is_string() || value[0].is_number())
    {
        return text::completion(inputs, recipe);
    }
    let (messages, first_trained) = conversation(inputs)?;
    let tools = match inputs.get("tools") {
        Some(Value::String(text)) if text.is_empty() => None,
        Some(Value::String(text)) => Some(
            serde_json::from_str(text)
                .map_err(|_| inputs.wrong_type("tools", "a list, or JSON text"))?,
        ),
        tools => tools.cloned(),
    };
    let tokenizer = recipe.tokenizer()?;
    let chat = tokenizer.template()?.apply(&messages, tools.as_ref(), first_trained);
    let chat = chat.map_err(|error| messages.iter().find_map(no_content).unwrap_or(error))?;
    let (ids, offsets) = tokenizer.encode_with_offsets(&chat.text)?;
    let replies =
        &chat.replies[if last_reply_only { chat.replies.len().saturating_sub(1) } else { 0 }..];
    // A token counts if any of it lies in a reply.
    let tokens_of = |reply: &std::ops::Range<usize>| {
        offsets.partition_point(|&(_, end)| end <= reply.start)
            ..offsets.partition_point(|&(start, _)| start < reply.end)
    };
    let replies: Vec<_> =
        replies.iter().map(tokens_of).filter(|tokens| !tokens.is_empty()).collect();
    let mut sequence = Sequence::new(ids, |_| Mark::Masked);
    replies.iter().for_each(|tokens| sequence.marks[tokens.clone()].fill(Mark::Trained));
    sequence.truncate(0..sequence.ids.len(), recipe);

    let mut findings: Vec<_> = checks::control_characters(&chat.text).into_iter().collect();
    findings.extend(
        messages
            .iter()
            .find_map(unknown_role)
            .into_iter()
            .chain(messages.iter().find_map(|message| left_out(message, &chat.text))),
    );
    findings.extend(messages[first_trained..].iter().any(is_empty_reply).then(checks::empty_reply));
    let eos = recipe
        .special
        .get("eos")
        .filter(|&&id| tokenizer.is_special(id))
        .map(|&id| tokenizer.pieces(&[id]).concat());
    findings
        .extend(eos.and_then(|eos| messages.iter().find_map(|message| eos_in_text(message, &eos))));
    let is_end = |index: &usize| {
        tokenizer.is_special(sequence.ids[*index])
            || recipe.special.get("eos") == Some(&sequence.ids[*index])
    };
    let mut begun =
        replies.iter().filter(|&tokens| sequence.marks[tokens.clone()].contains(&Mark::Trained));
    findings.extend(begun.find_map(|tokens| match tokens.clone().rfind(is_end) {
        Some(end) => (sequence.marks[end] == Mark::Cut).then(|| checks::end_not_trained(true)),
        None => Some(checks::end_not_trained(false)),
    }));
    let spoken =
        messages[first_trained..].iter().filter(|message| message["role"] == "assistant").count();
    if !last_reply_only && (1..spoken).contains(&replies.len()) {
        let message = format!(
            "the template marks only {} of its {spoken} replies for training",
            replies.len()
        );
        findings.push(
            Diagnostic::new(Code::RepliesNotTrained, message)
                .help("move the template's generation markers, or set last_reply_only = true"),
        );
    }
    Ok(Built { formatted: Some(chat.text), findings, ..sequence.into_built(recipe) })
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

fn no_content(message: &Value) -> Option<Diagnostic> {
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

/// The messages, and the index of the first that may be trained on.
fn conversation(inputs: &Inputs) -> Result<(Vec<Value>, usize)> {
    let list = |input| -> Result<Vec<Value>> {
        inputs
            .require(input)?
            .as_array()
            .ok_or_else(|| inputs.wrong_type(input, "a list of messages"))?
            .iter()
            .map(message)
            .collect()
    };
    let said = |role, content: &str| json!({"role": role, "content": content});
    let is_given = |input| inputs.get(input).is_some_and(|value| value != "");
    let optional = |input| is_given(input).then(|| inputs.text(input)).transpose();
    let forms = ["messages", "conversations", "completion", "instruction"];
    let first_present = forms.into_iter().find(|input| inputs.get(input).is_some());
    let first_present =
        first_present.or(forms.into_iter().find(|input| inputs.has_instead_of(input, "messages")));
    let (mut messages, prompt_len) = match first_present.unwrap_or("messages") {
        "completion" => {
            let prompt = list("prompt")?;
            ([prompt.clone(), list("completion")?].concat(), prompt.len())
        }
        "instruction" => {
            let history = inputs.get("history").filter(|_| is_given("history"));
            let mut turns = history
                .map_or(Ok(Vec::new()), Vec::<[String; 2]>::deserialize)
                .map_err(|_| inputs.wrong_type("history", "a list of pairs of texts"))?;
            let question = [inputs.text("instruction")?].into_iter().chain(optional("input")?);
            turns.push([words::join(question, "\n"), inputs.text("output")?.to_owned()]);
            let pair =
                |[asked, reply]: &[String; 2]| [said("user", asked), said("assistant", reply)];
            (turns.iter().flat_map(pair).collect(), 0)
        }
        input => (list(input)?, 0),
    };
    let system = optional("system")?
        .filter(|_| messages.first().is_none_or(|first| first["role"] != "system"));
    messages.splice(0..0, system.map(|text| said("system", text)));
    Ok((messages, prompt_len + system.iter().len()))
}

/// A message as templates expect it. ShareGPT names its keys and roles differently.
fn message(written: &Value) -> Result<Value> {
    if written["role"].is_string() {
        // Arrow gives every message the keys of all. transformers drops the null ones too.
        let keys = written.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
        return Ok(keys.map(|(key, value)| (key.clone(), value.clone())).collect());
    }
    let (Some(from), value) = (written["from"].as_str(), &written["value"]) else {
        return Err(bad_row("a message has neither `role` nor `from`".to_owned()));
    };
    let role = match from {
        "human" => "user",
        "gpt" => "assistant",
        "observation" => "tool",
        "function_call" => {
            let call = value.as_str().and_then(|text| serde_json::from_str::<Value>(text).ok());
            let calls =
                match call.ok_or_else(|| bad_row("a function_call is not JSON text".to_owned()))? {
                    Value::Array(calls) => calls,
                    call => vec![call],
                };
            let calls: Value = calls
                .into_iter()
                .map(|call| json!({"type": "function", "function": call}))
                .collect();
            return Ok(json!({"role": "assistant", "content": "", "tool_calls": calls}));
        }
        other => other,
    };
    Ok(json!({"role": role, "content": value}))
}

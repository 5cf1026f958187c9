//! Conversations through the tokenizer's template, with labels on the assistant's turns.

use serde::Deserialize;
use serde_json::{Value, json};

use super::{Built, Inputs, Mark, Recipe, Sequence, bad_row, checks, messages, text};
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
    let chat =
        chat.map_err(|error| messages.iter().find_map(messages::no_content).unwrap_or(error))?;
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
    let eos = recipe.special.get("eos").filter(|&&id| tokenizer.is_special(id));
    let eos = eos.map(|&id| tokenizer.pieces(&[id]).concat());
    findings.extend(messages::faults(&messages, first_trained, &chat.text, eos.as_deref()));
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
    let form = inputs.form(&["messages", "conversations", "completion", "instruction"]);
    let (mut messages, prompt_len) = match form.unwrap_or("messages") {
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

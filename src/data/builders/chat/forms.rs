//! A row in any of the usual forms, as the conversation that a template is given.

use crate::data::builders::{Inputs, bad_row};
use crate::data::text::template::{Conversation, REASONING_KEYS};
use crate::diagnostic::{Result, words};
use crate::formats::{Datum, Entries};

/// The input that says which form the row has.
pub fn form(inputs: &Inputs) -> &'static str {
    inputs.form(&["messages", "conversations", "completion", "instruction"]).unwrap_or("messages")
}

pub fn conversation(inputs: &Inputs) -> Result<Conversation> {
    let (messages, prompt_len) = match form(inputs) {
        "completion" => {
            let prompt = listed(inputs, "prompt")?;
            ([prompt.clone(), listed(inputs, "completion")?].concat(), prompt.len())
        }
        "instruction" => (alpaca(inputs)?, 0),
        input => (listed(inputs, input)?, 0),
    };
    around(inputs, messages, prompt_len)
}

/// `messages` with the row's system prompt, tools and variables.
pub fn around(
    inputs: &Inputs,
    mut messages: Vec<Datum>,
    prompt_len: usize,
) -> Result<Conversation> {
    let has_system = messages.first().is_some_and(|first| first["role"] == "system");
    let system = optional_text(inputs, "system")?.filter(|_| !has_system);
    messages.splice(0..0, system.map(|text| said("system", text)));

    let mut variables = match decoded(inputs, "chat_template_kwargs")? {
        Datum::Null => Entries::new(),
        Datum::Map(variables) => *variables,
        _ => return Err(inputs.wrong_type("chat_template_kwargs", "an object, or JSON text")),
    };
    let is_sharegpt =
        inputs.get(form(inputs)).is_some_and(|it| it.items().iter().any(|it| it["from"].is_text()));
    let tools = match decoded(inputs, "tools")? {
        Datum::Null => None,
        // TRL takes an empty list for none.
        Datum::List(tools) if tools.is_empty() => None,
        Datum::List(tools) if is_sharegpt => Some(tools.into_iter().map(as_function).collect()),
        tools @ Datum::List(_) => Some(tools),
        _ => return Err(inputs.wrong_type("tools", "a list, or JSON text")),
    };
    let tools = variables.shift_remove("tools").or(tools).filter(|tools| !tools.is_null());
    Ok(Conversation { messages, first_trained: prompt_len + system.iter().len(), tools, variables })
}

/// An input that may be given as JSON text. Null if it is absent or empty.
fn decoded(inputs: &Inputs, input: &str) -> Result<Datum> {
    match inputs.get(input) {
        None => Ok(Datum::Null),
        Some(Datum::Text(text)) if text.is_empty() => Ok(Datum::Null),
        Some(Datum::Text(text)) => text.parse().map_err(|_| inputs.wrong_type(input, "JSON")),
        Some(value) => Ok(value.clone()),
    }
}

fn optional_text<'a>(inputs: &Inputs<'a>, input: &str) -> Result<Option<&'a str>> {
    inputs.get(input).filter(|value| *value != "").map(|_| inputs.text(input)).transpose()
}

fn said(role: &str, content: &str) -> Datum {
    Datum::map([("role", role.into()), ("content", content.into())])
}

/// ShareGPT leaves out the wrapping that templates expect around a tool or a call.
fn as_function(function: Datum) -> Datum {
    match function.get("function") {
        Some(_) => function,
        None => Datum::map([("type", "function".into()), ("function", function)]),
    }
}

/// One side of a preference pair: messages, ShareGPT's one turn, or the text of a reply.
pub fn replies_in(inputs: &Inputs, input: &str) -> Result<Vec<Datum>> {
    match inputs.require(input)? {
        Datum::Text(reply) => Ok(vec![said("assistant", reply)]),
        turn @ Datum::Map(_) => Ok(vec![message(turn)?]),
        _ => listed(inputs, input),
    }
}

pub fn listed(inputs: &Inputs, input: &str) -> Result<Vec<Datum>> {
    let written = inputs.require(input)?.as_list();
    written
        .ok_or_else(|| inputs.wrong_type(input, "a list of messages"))?
        .iter()
        .map(message)
        .collect()
}

fn alpaca(inputs: &Inputs) -> Result<Vec<Datum>> {
    let exchange = |asked: &str, reply: &str| [said("user", asked), said("assistant", reply)];
    let earlier = |pair: &Datum| match pair.items() {
        [asked, reply] => Some(exchange(asked.as_str()?, reply.as_str()?)),
        _ => None,
    };
    let history = inputs.get("history").filter(|history| *history != "");
    let mut exchanges = history
        .map_or(Some(Vec::new()), |history| history.as_list()?.iter().map(earlier).collect())
        .ok_or_else(|| inputs.wrong_type("history", "a list of pairs of texts"))?;
    let question = [inputs.text("instruction")?].into_iter().chain(optional_text(inputs, "input")?);
    exchanges.push(exchange(&words::join(question, "\n"), inputs.text("output")?));
    Ok(exchanges.into_flattened())
}

/// A message as transformers hands it to a template.
fn message(written: &Datum) -> Result<Datum> {
    // Arrow gives every message the keys of all.
    let given = written.entries().filter(|(_, value)| !value.is_null());
    let mut message: Entries = given.map(|(key, value)| (key.clone(), value.clone())).collect();
    if !written["role"].is_text() {
        message = from_sharegpt(message)?;
    }
    if let Some(reasoning) = REASONING_KEYS.iter().find_map(|key| message.get(*key)).cloned() {
        let thinking = message.shift_remove("thinking").unwrap_or_else(|| reasoning.clone());
        message.shift_insert(0, "thinking".to_owned(), thinking);
        message.insert("reasoning_content".to_owned(), reasoning);
    }
    Ok(message.into())
}

fn from_sharegpt(mut written: Entries) -> Result<Entries> {
    let Some(Datum::Text(from)) = written.shift_remove("from") else {
        return Err(bad_row("a message has neither `role` nor `from`".to_owned()));
    };
    let mut content = written.shift_remove("value");
    let role = match &from[..] {
        "human" => "user",
        "gpt" => "assistant",
        "observation" => "tool",
        "function_call" => {
            let text = content.replace("".into());
            let calls = match text.as_ref().and_then(Datum::as_str).map(str::parse) {
                Some(Ok(Datum::List(calls))) => calls,
                Some(Ok(call)) => vec![call],
                _ => return Err(bad_row("a function_call is not JSON text".to_owned())),
            };
            written.insert("tool_calls".to_owned(), calls.into_iter().map(as_function).collect());
            "assistant"
        }
        other => other,
    };
    let first = [("role", Some(role.into())), ("content", content)].into_iter();
    Ok(first.filter_map(|(key, value)| Some((key.to_owned(), value?))).chain(written).collect())
}

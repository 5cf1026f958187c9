//! Faults in a conversation's tools, and in the calls to them.

use super::Rendered;
use crate::diagnostic::{Code, Diagnostic};
use crate::formats::Datum;

/// `has_one_schema` says that the file gives every object the keys of all.
pub(super) fn faults(rendered: &Rendered, has_one_schema: bool) -> Vec<Diagnostic> {
    let text = &rendered.chat.text;
    let tools = rendered.conversation.tools.iter().flat_map(Datum::items).map(function);
    let calls = rendered.messages().iter().flat_map(|it| it["tool_calls"].items()).map(function);
    let is_padding = |call: &Datum, key: &str| {
        let tool = tools.clone().find(|tool| tool["name"] == call["name"]);
        tool.map_or(has_one_schema, |tool| tool["parameters"]["properties"][key].is_null())
    };
    let of_tools = tools.clone().flat_map(|tool| {
        null_keys(&tool["parameters"]["properties"]).map(move |key| ("the schema of", tool, key))
    });
    let of_calls = calls.clone().flat_map(|call| {
        let padding = null_keys(&call["arguments"]).filter(move |key| is_padding(call, key));
        padding.map(move |key| ("a call to", call, key))
    });
    let padded = of_tools.chain(of_calls).find(|(.., key)| text.contains(*key));
    let padded = padded.map(|(what, function, key)| {
        let name = function["name"].as_str().unwrap_or_default();
        let message = format!("{what} `{name}` has `{key}` = null, which belongs to another tool");
        Diagnostic::new(Code::NullPadded, message).help(
            "Arrow gives every object the keys of all; store them with `datasets`' Json feature",
        )
    });
    padded.into_iter().chain(calls.clone().find_map(|call| double_encoded(call, text))).collect()
}

/// A tool or a call may be wrapped as `{"type": "function", "function": ...}`.
fn function(wrapped: &Datum) -> &Datum {
    wrapped.get("function").unwrap_or(wrapped)
}

fn null_keys(object: &Datum) -> impl Iterator<Item = &str> {
    object.entries().filter(|(_, value)| value.is_null()).map(|(key, _)| &key[..])
}

fn double_encoded(call: &Datum, text: &str) -> Option<Diagnostic> {
    let arguments = &call["arguments"];
    arguments.as_str()?.parse::<Datum>().ok()?.as_map()?;
    // Templates differ in how they escape what is not ASCII.
    let quoted = arguments.to_string();
    let plain_start = quoted.split(|c: char| !c.is_ascii()).next()?;
    let name = call["name"].as_str().unwrap_or_default();
    text.contains(plain_start).then(|| {
        let message = format!(
            "the arguments of a call to `{name}` are JSON text, which the template encodes again"
        );
        Diagnostic::new(Code::ArgumentsDoubleEncoded, message).help("give `arguments` as an object")
    })
}

//! What `check` finds in the rows of real jobs, and that it finds none of it in sound rows.

use serde_json::json;

use super::builders::{TEMPLATE, codes, data, project, turns};
use super::*;

const CALLS: &str = "{{ tools | tojson }}{% for m in messages %}{{ m.content }}\
    {% for call in m.tool_calls %}{{ call.function.arguments | tojson }}{% endfor %}</s>{% endfor %}";

fn chat(question: Value, reply: Value) -> Value {
    let mut said = json!({"role": "assistant", "content": "Until noon."});
    said.as_object_mut().unwrap().extend(reply.as_object().unwrap().clone());
    json!({"messages": [{"role": "user", "content": question}, said]})
}

fn with(mut row: Value, column: &str, value: Value) -> Value {
    row[column] = value;
    row
}

fn assert_tells_apart(builder: &str, template: &str, code: &str, [faulty, sound]: [Value; 2]) {
    for (row, is_faulty) in [(faulty, true), (sound, false)] {
        let project = project(&format!("builder = '{builder}'"), "", [row.clone()]);
        project.write("chat.jinja", template);
        project.write("fog.png", "");
        let codes = codes(&project);
        assert_eq!(codes.iter().any(|it| it == code), is_faulty, "{code}: {codes:?} for {row}");
    }
}

#[test]
fn faults_of_conversations_are_told_from_sound_ones() {
    let reply = |reply: Value| chat(json!("Fog?"), reply);
    let says = |text: &str| reply(json!({"content": text}));
    let asks = |question: Value| chat(question, json!({}));
    let calls = |arguments: Value| {
        let call = json!({"function": {"name": "tide", "arguments": arguments}});
        let tool = json!({"name": "tide", "parameters": {"properties": {"at": {}}}});
        with(reply(json!({"tool_calls": [call]})), "tools", json!([tool]))
    };
    let shows = |text: &str, file: &str| with(asks(json!(text)), "images", json!([file]));
    let parts = json!([{"type": "text", "text": "Fog?"}]);
    for (code, rows) in [
        ("reasoning-dropped", [reply(json!({"reasoning_content": "Look."})), says("No.")]),
        ("reasoning-tags", [says("<think>Look. No."), says("<think>Look.</think>No.")]),
        ("arguments-double-encoded", [calls(json!("{\"at\": 6}")), calls(json!({"at": 6}))]),
        ("null-padded", [calls(json!({"at": 6, "city": null})), calls(json!({"at": null}))]),
        ("content-as-repr", [asks(parts), asks(json!("Fog?"))]),
        ("media-missing", [shows("<image>", "tide.png"), shows("<image>", "fog.png")]),
        ("media-count", [shows("<image><image>", "fog.png"), shows("<image>", "fog.png")]),
        ("special-in-text", [says("Strike <s> out."), says("Strike <b> out.")]),
        ("broken-encoding", [says("The cafÃ© is shut."), says("„Fuß“ is not MAÇÃ.")]),
        ("repeated-text", [says(&"Fog again. ".repeat(40)), says("Fog again.")]),
        ("unused-column", [reply(json!({"weight": 0})), reply(json!({"weight": 1}))]),
    ] {
        assert_tells_apart("chat", CALLS, code, rows);
    }
}

#[test]
fn faults_of_texts_and_tokens_are_told_from_sound_ones() {
    let beside = |column: &str| with(json!({"text": "Fog."}), column, json!("Be brief."));
    assert_tells_apart("text", "", "unused-column", [beside("system"), beside("source")]);
    let ids = [1, 5, 6, 7, 8, 9, 2];
    let labelled = |labels: &[i64]| json!({"input_ids": ids, "labels": labels});
    let rows = [labelled(&[5, 6, 7, 8, 9, 2, -100]), labelled(&ids)];
    assert_tells_apart("tokens", "", "labels-shifted", rows);
}

#[test]
fn a_marker_that_is_no_token_is_named() {
    let row = json!({"messages": turns(&[("user", "Fog?"), ("assistant", "No.")])});
    let project = project("builder = 'chat'", "", [row]);
    project.write("chat.jinja", format!("<|start|>{TEMPLATE}"));
    assert!(project.text("check run.toml").contains("`<|start|>` is no token"));
}

#[test]
fn tokenized_rows_keep_their_labels_masks_and_positions() {
    let rows = [
        json!({"input_ids": [5, 6, 7], "labels": [-100, 9, 7], "position_ids": [0, 0, 1]}),
        json!({"input_ids": [8, 2], "completion_mask": [0, 1], "position_ids": [0, 1]}),
    ];
    let project = project("builder = 'tokens'", "", rows);
    assert_eq!(data(&project, "labels"), json!([[-100, 9, 7], [-100, 2, -100]]));
    assert_eq!(data(&project, "position_ids"), json!([[0, 0, 1], [0, 1, 0]]));

    project.write("t.jsonl", jsonl([json!({"input_ids": [5, 6], "labels": [6]})]));
    assert_eq!(project.json("check run.toml").faults(), ["bad-row t.jsonl:1"]);
}

#[test]
fn a_number_that_is_not_finite_is_found_in_a_tensors_row() {
    let project = project("builder = 'tensors'", "", []);
    project.write("t.jsonl", "{\"x\": [1.0]}\n{\"x\": [NaN]}\n");
    assert_eq!(project.json("check run.toml").faults(), ["non-finite t.jsonl:2"]);
}

#[test]
fn a_pipeline_is_warned_of_batches_whose_shapes_vary() {
    for (padding, is_warned) in [("longest", true), ("max_length", false)] {
        let settings =
            format!("mesh = {{ names = ['pp'], shape = [2] }}\nloader.padding = '{padding}'");
        let rows = (1..=40).map(|length| json!({"text": "Fog. ".repeat(length)}));
        let codes = codes(&project("builder = 'text'", &settings, rows));
        assert_eq!(codes.contains(&"varying-shapes".to_owned()), is_warned, "{codes:?}");
    }
}

#[test]
fn tokenized_rows_count_positions_within_documents_and_without_padding() {
    let rows = [
        json!({"input_ids": [5, 6, 7, 8, 9], "seq_lengths": [3, 2]}),
        json!({"input_ids": [0, 0, 7, 8, 9], "attention_mask": [0, 0, 1, 1, 1]}),
    ];
    let project = project("builder = 'tokens'", "loader.position_ids = true", rows);
    assert_eq!(data(&project, "position_ids"), json!([[0, 1, 2, 0, 1], [0, 0, 0, 1, 2]]));
    assert_eq!(data(&project, "labels")[0], json!([-100, 6, 7, -100, 9]));
}

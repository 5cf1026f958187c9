//! Chats, cloze patterns and packing, with the demo's tokenizer.

use serde_json::json;

use super::*;

pub const TEMPLATE: &str = include_str!("../fixtures/data/chat.jinja");

pub fn project(task: &str, rest: &str, rows: impl IntoIterator<Item = Value>) -> Project {
    let config = format!(
        "tokenizer.path = '{DEMO_MODEL}'\ntokenizer.chat_template = 'chat.jinja'\n\
         loader.shuffle = false\n{rest}\n[[task]]\npath = 't.jsonl'\n{task}"
    );
    Project::new(&[("run.toml", &config), ("t.jsonl", &jsonl(rows)), ("chat.jinja", TEMPLATE)])
}

pub fn data(project: &Project, field: &str) -> Value {
    let mut report = project.json("batch run.toml");
    assert!(report.status < 2, "{}", report.json);
    report.json["fields"][field]["data"].take()
}

pub fn codes(project: &Project) -> Vec<String> {
    project.json("check run.toml").json["diagnostics"]
        .as_array()
        .unwrap()
        .iter()
        .map(|found| found["code"].as_str().unwrap().to_owned())
        .collect()
}

pub fn turns(said: &[(&str, &str)]) -> Value {
    said.iter().map(|(role, content)| json!({"role": role, "content": content})).collect()
}

#[test]
fn labels_are_transformers_assistant_mask_with_or_without_markers() {
    for case in fixture("data/chat.jsonl") {
        let project = project("builder = 'chat'", "", [case["row"].clone()]);
        for template in [
            TEMPLATE.to_owned(),
            TEMPLATE.replace("endgeneration", "endif").replace(" generation %", " if true %"),
        ] {
            project.write("chat.jinja", &template);
            assert_eq!(
                [&data(&project, "input_ids")[0], &data(&project, "labels")[0]],
                [&case["input_ids"], &case["labels"]],
                "{template}"
            );
            assert_eq!(
                codes(&project).contains(&"no-generation-markers".to_owned()),
                template != TEMPLATE
            );
        }
    }
}

#[test]
fn sharegpt_alpaca_and_prompt_rows_are_the_same_conversation() {
    let want = &fixture("data/chat.jsonl")[0];
    let (messages, said) = (want["row"]["messages"].as_array().unwrap(), |turn: usize| {
        &want["row"]["messages"][turn]["content"]
    });
    let rows = [
        json!({"system": said(0), "conversations": [{"from": "human", "value": said(1)}, {"from": "gpt", "value": said(2)}]}),
        json!({"system": said(0), "instruction": "When is the tide?", "input": "Today", "output": said(2)}),
        json!({"prompt": messages[..2], "completion": messages[2..]}),
    ];
    assert_eq!(
        data(&project("builder = 'chat'", "", rows), "labels"),
        json!(vec![&want["labels"]; 3])
    );
}

#[test]
fn a_part_of_an_alpaca_row_is_not_dropped_for_its_type() {
    for column in ["input", "history", "system"] {
        let row = json!({"instruction": "Double it", "output": "14", column: 7});
        let faults = project("builder = 'chat'", "", [row]).json("check run.toml").faults();
        assert_eq!(faults, ["bad-row t.jsonl:1"], "{column}");
    }
}

#[test]
fn only_a_completion_is_trained_and_it_gets_an_eos() {
    let project = project("builder = 'text'", "", [json!({"prompt": [5, 6], "completion": [7]})]);
    assert_eq!(
        (data(&project, "input_ids"), data(&project, "labels")),
        (json!([[5, 6, 7, 2]]), json!([[-100, -100, 7, 2]]))
    );
}

#[test]
fn faults_of_chats_and_texts_are_found() {
    let chat = json!({"messages": turns(&[("user", "Fog?"), ("assistant", "The fog lay on the harbour until noon.")])});
    let twice = json!({"messages": turns(&[("user", "a"), ("assistant", "b"), ("user", "c"), ("assistant", "d")])});
    let each = |body: &str| format!("{{% for m in messages %}}{body}{{% endfor %}}");
    for (builder, setting, template, row, code) in [
        ("chat", "loader.max_length = 8", TEMPLATE, &chat, "no-trained-tokens"),
        ("chat", "loader.max_length = 20", TEMPLATE, &chat, "eos-not-trained"),
        (
            "chat",
            "",
            &each("{% generation %}{{ m.content }}{% endgeneration %}</s>"),
            &chat,
            "eos-not-trained",
        ),
        (
            "chat",
            "",
            &each(
                "{% if loop.last %}{% generation %}{{ m.content }}</s>{% endgeneration %}{% endif %}",
            ),
            &twice,
            "replies-not-trained",
        ),
        ("chat", "", &format!("<s>{TEMPLATE}"), &chat, "double-bos"),
        ("chat", "", TEMPLATE, &json!({"messages": turns(&[("narrator", "")])}), "bad-row"),
        (
            "chat",
            "",
            "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
            &chat,
            "bad-row",
        ),
        ("chat", "", "{% for a in range(9999) %}{{ 'x' * 999999 }}{% endfor %}", &chat, "bad-row"),
        ("chat", "", &each("{{ m.role }}</s>"), &chat, "left-out"),
        (
            "chat",
            "",
            &each("{{ m.content }}</s>"),
            &json!({"conversations": [{"from": "bard", "value": "Hi"}]}),
            "unknown-role",
        ),
        ("text", "", "", &json!({"text": [5, 6], "labels": [-100, 6]}), "left-out"),
        ("chat", "", "{% if", &chat, "bad-tokenizer"),
        ("text", "", "", &json!({"text": "<s>Fog"}), "double-bos"),
        ("text", "", "", &json!({"text": "Fog\u{4}"}), "control-characters"),
        ("text", "", "", &json!({"text": "Fog. ".repeat(100_000)}), "truncated"),
        ("text", "", "", &json!({"text": [5]}), "no-eos"),
        ("text", "tokenizer.special.unk = 5", "", &json!({"text": [5]}), "unknown-tokens"),
        ("text", "", "", &json!({"prompt": "On the ", "completion": "harbour"}), "boundary-moved"),
        ("text", "loader.padding = 'max_length'", "", &json!({"text": "Fog"}), "padding"),
        ("text", "loader.packing = 'wrapped'", "", &json!({"text": "Fog"}), "packing-no-reset"),
    ] {
        let project = project(&format!("builder = '{builder}'"), setting, [row.clone()]);
        project.write("chat.jinja", template);
        assert!(
            codes(&project).contains(&code.to_owned()),
            "{code} is not among {:?}",
            codes(&project)
        );
    }
    assert_eq!(
        project("builder = 'chat'", "", [chat, twice]).json("check run.toml").faults(),
        Vec::<String>::new()
    );
}

#[test]
fn a_pattern_makes_a_choice_of_each_verbalizer_and_is_shortened_around_its_mask() {
    let task = "builder = 'glm'\npattern = { by = 'kind', why = '{premise}{mask}' }\nchoices = ['{options}']";
    let special =
        "tokenizer.special = { cls = 1, sep = 3, mask = 4, sop = 5 }\nloader.max_length = 7";
    // In the demo's vocabulary the digits 1 to 9 are the ids 19 to 27, and never merge.
    let rows = [
        json!({"kind": "why", "premise": "12345", "options": ["6", "78", "9"], "label": 1, "uid": "a"}),
        json!({"kind": "why", "premise": "1", "options": ["2"], "label": "0", "uid": "b"}),
    ];
    let project = project(task, special, rows);
    let first = [[1, 19, 20, 21, 4, 2, 5], [1, 19, 20, 4, 2, 5, 25], [1, 19, 20, 21, 4, 2, 5]];
    assert_eq!(data(&project, "text"), json!([first, vec![[1, 19, 4, 2, 5, 2, 2]; 3]]));
    assert_eq!(
        [data(&project, "loss_mask"), data(&project, "uid")],
        [json!([[1, 1, 1], [1, 0, 0]]), json!(["a", "b"])]
    );
    assert_eq!(project.json("check run.toml").faults(), Vec::<String>::new());
}

#[test]
fn a_label_of_any_type_picks_the_choice_of_its_name() {
    let special = "tokenizer.special = { cls = 1, sep = 3, mask = 4, sop = 5 }";
    for (choices, labels) in [
        ("{ 1 = 'bad', 2 = 'good' }", [json!(1), json!(2.0), json!("2")]),
        ("{ true = 'yes', false = 'no' }", [json!(true), json!(false), json!("false")]),
    ] {
        let task = format!("builder = 'glm'\npattern = '{{mask}}'\nchoices = {choices}");
        let project = project(&task, special, labels.map(|label| json!({"label": label})));
        assert_eq!(data(&project, "label"), json!([0, 1, 1]), "{choices}");
    }
}

#[test]
fn packs_reset_their_positions_and_lead_back_to_their_rows() {
    let rows = [json!({"text": [5, 6]}), json!({"text": [7, 8, 9]}), json!({"text": [3, 3, 3, 3]})];
    let project =
        project("builder = 'text'", "loader.packing = 'bfd'\nloader.max_length = 5", rows);
    assert_eq!(data(&project, "input_ids"), json!([[3, 3, 3, 3, 0], [7, 8, 9, 5, 6]]));
    assert_eq!(data(&project, "position_ids"), json!([[0, 1, 2, 3, 0], [0, 1, 2, 0, 1]]));
    assert_eq!(data(&project, "labels")[1], json!([-100, 8, 9, -100, 6]));
    assert_eq!(project.json("batch run.toml").json["slots"], json!([[2], [1, 0]]));
    assert_eq!(
        project.json("where run.toml --row 0").json["hits"],
        json!([{"step": 0, "rank": 0, "slot": 1}])
    );
}

#[test]
fn what_a_message_lacks_or_should_not_hold_is_named() {
    let call = json!([{"function": {"name": "fog"}}]);
    for (reply, expected) in [
        (json!({"role": "assistant", "content": " \n"}), Some("empty-reply")),
        (json!({"role": "assistant", "content": "", "tool_calls": call}), None),
        (json!({"role": "assistant", "content": "No.</s>"}), Some("eos-in-text")),
        (json!({"role": "Assistant", "content": "No."}), Some("call it `assistant`")),
        (json!({"role": "human", "content": "No."}), Some("call it `user`")),
        (json!({"role": "assistant", "content": null}), Some("`assistant` has no `content`")),
    ] {
        let row = json!({"messages": [{"role": "user", "content": "Fog?"}, reply]});
        let project = project("builder = 'chat'", "", [row]);
        project
            .write("chat.jinja", "{% for m in messages %}{{ m.role + m.content }}</s>{% endfor %}");
        let report = project.json("check run.toml").json.to_string();
        assert!(
            expected.map_or(!report.contains("empty-reply"), |text| report.contains(text)),
            "{report}"
        );
    }
}

#[test]
fn a_null_completion_is_named_and_every_row_of_a_finding_is_listed() {
    let row = |row| json!({"prompt": [1, row], "completion": (row % 2 == 0).then_some([5])});
    let report = project("builder = 'text'", "", (0..40).map(row)).json("check run.toml");
    let finding = &report.json["diagnostics"][0];
    assert!(finding["message"].as_str().unwrap().contains("`completion` is null"), "{finding}");
    assert_eq!(finding["rows"], (1..40).step_by(2).collect::<Value>());
    assert_eq!(finding["lines"], (2..41).step_by(2).collect::<Value>());
}

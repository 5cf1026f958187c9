//! Checks against what transformers renders.

use serde_json::{Value as Json, json};

use super::*;
use crate::testing::{cases, fixture, row};

fn source(name: &str, text: &str) -> TemplateSource {
    let file = format!("{name}.jinja").into();
    TemplateSource { name: name.to_owned(), text: text.to_owned(), file, is_whole_file: true }
}

fn conversation(messages: &Json) -> Conversation {
    let messages = Datum::from(messages).items().to_vec();
    Conversation { messages, first_trained: 0, tools: None, variables: Entries::new() }
}

fn apply(text: &str, conversation: &Conversation) -> Result<Chat> {
    ChatTemplate::compile(&source("default", text), &[])?.apply(conversation)
}

fn question() -> Conversation {
    conversation(&json!([{"role": "user", "content": "Fog?"}]))
}

#[test]
fn values_are_written_as_python_writes_them() {
    let lines = std::fs::read_to_string(fixture("templates/expressions.jsonl")).unwrap();
    for case in lines.lines().map(|line| line.parse::<Datum>().unwrap()) {
        let variables = case["values"].as_map().unwrap().clone();
        let template = format!("{{{{ {} }}}}", case["expression"].as_str().unwrap());
        let chat = apply(&template, &Conversation { variables, ..question() });
        assert_eq!(chat.unwrap().text, case["text"].as_str().unwrap(), "{template}");
    }
}

#[test]
fn replies_lie_where_generation_markers_would_put_them() {
    for case in cases("templates/replies.jsonl", |_| true) {
        let path = fixture("templates").join(case["template"].as_str().unwrap());
        let marked = std::fs::read_to_string(path).unwrap();
        let unmarked = marked.replace("endgeneration", "endif").replace("- generation", "- if 1");
        for template in [marked, unmarked] {
            let chat = apply(&template, &conversation(&case["messages"])).unwrap();
            let stretches = chat.replies.iter().flat_map(|reply| &reply.stretches);
            let replies: Json = stretches.map(|bytes| json!([bytes.start, bytes.end])).collect();
            assert_eq!([&json!(chat.text), &replies], [&case["text"], &case["replies"]], "{case}");
        }
    }
}

#[test]
fn a_row_chooses_among_named_templates() {
    let sources = ["default", "tool_use", "rag"].map(|name| source(name, name));
    let templates = ChatTemplates::new(sources.into(), Vec::new());
    let chosen = |row: Conversation| templates.choose(&row).map(|it| it.source.clone()).ok();
    let asking_for =
        |name: &str| Conversation { variables: row(&json!({"chat_template": name})), ..question() };
    let with_tools = Conversation { tools: Some((&json!([{}])).into()), ..question() };
    assert_eq!(chosen(question()).unwrap(), "default");
    assert_eq!(chosen(with_tools).unwrap(), "tool_use");
    assert_eq!(chosen(asking_for("rag")).unwrap(), "rag");
    assert_eq!(chosen(asking_for("other")), None);
}

#[test]
fn a_failure_names_the_templates_line_and_the_message() {
    let template = "{% for m in messages %}\n{{ m.content + '.' }}\n{% endfor %}";
    let messages = json!([{"role": "user", "content": "a"}, {"role": "tool", "content": [1]}]);
    let failure = apply(template, &conversation(&messages)).err().unwrap();
    assert!(failure.message.contains("line 2, on message 1, from `tool`"), "{}", failure.message);

    let broken = apply("\r\n\r\n{% if", &question()).err().unwrap();
    assert_eq!(broken.location.unwrap().short(), "default.jinja:3");
}

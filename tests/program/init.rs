//! From a data file and a model to a config that works.

use serde_json::json;

use super::*;

fn project(name: &str, rows: &str) -> Project {
    let project = Project::new(&[(name, rows)]);
    for file in ["config.json", "tokenizer.json", "tokenizer_config.json"] {
        let content = std::fs::read(Path::new(DEMO_MODEL).join(file)).unwrap();
        project.write(&format!("model/{file}"), content);
    }
    project.write("model/chat_template.jinja", include_str!("../../demo_data/chat/template.jinja"));
    project
}

#[test]
fn the_builder_follows_the_rows_and_the_config_passes_its_check() {
    let turns =
        json!([{"role": "user", "content": "Fog?"}, {"role": "assistant", "content": "No."}]);
    let shared = json!([{"from": "human", "value": "Fog?"}, {"from": "gpt", "value": "No."}]);
    for (row, builder) in [
        (json!({"id": "a b", "Messages": turns}), "chat"),
        (json!({"dialogue": turns}), "chat"),
        (json!({"conversations": shared}), "chat"),
        (json!({"instruction": "Fog?", "input": "", "output": "No."}), "chat"),
        (json!({"prompt": [1, 5], "completion": [6, 7]}), "text"),
        (json!({"id": 3, "title": "Fog", "the \"body\"\n": "Fog lay on the harbour."}), "text"),
        (json!({"input_ids": [1, 5, 2]}), "tokens"),
        (json!({"input_ids": [1, 5, 2], "labels": [-100, 5, 2]}), "tokens"),
        (json!({"id": "r17", "x": [0.5, 1.5]}), "tensors"),
    ] {
        let project = project("t.jsonl", &format!("\u{feff}{}", jsonl(vec![row.clone(); 2])));
        let report = project.json("init t.jsonl model");
        assert_eq!((report.status, &report.json["builder"]), (0, &json!(builder)), "{row}");
        assert_eq!(project.json("check run.toml").faults(), [""; 0], "{row}");
    }
}

#[test]
fn a_question_is_not_left_out_for_its_longer_answer() {
    let project = project("t.csv", "ID,Question,Answer\n1,Fog?,It lay on the harbour.\n");
    project.json("init t.csv model");
    let labels = project.json("batch run.toml").json["fields"]["labels"]["data"][0].take();
    assert!(labels[1] == -100 && labels.as_array().unwrap().last().unwrap() != -100, "{labels}");
}

#[test]
fn tp_is_the_largest_that_keeps_heads_whole_and_paths_hold_from_another_folder() {
    // The model has 4 KV heads. Megatron's plan reduces twice a layer, and once for the embedding.
    let project = project("t.csv", "n;text\r\n1;Fog lay.\r\n2;Ice came.\r\n");
    project.write("configs/other", "");
    assert_eq!(project.json("init t.csv model --save configs/a.toml").json["mesh"], "dp=2,tp=4");
    assert_eq!(project.json("plan configs/a.toml").json["collectives"]["all_reduce"], 2 * 4 + 1);
    assert_eq!(project.json("check configs/a.toml").faults(), [""; 0]);
    let report = project.json("init t.csv model --mesh tp=8");
    assert!(report.status == 1 && report.faults()[0].starts_with("heads-split run.toml"));
}

#[test]
fn nothing_is_overwritten_and_nothing_is_written_for_bad_input() {
    let project = project("t.jsonl", "{\"text\": \"Fog.\"}");
    project.write("empty.jsonl", "");
    for line in ["init absent.jsonl model", "init empty.jsonl model", "init t.jsonl ./absent"] {
        assert_eq!((project.json(line).status, project.path("run.toml").exists()), (2, false));
    }
    project.write("run.toml", "mine");
    assert_eq!(project.json("init t.jsonl model").status, 2);
    assert_eq!(std::fs::read_to_string(project.path("run.toml")).unwrap(), "mine");
}

#[test]
fn max_length_stays_within_the_models_positions_and_a_longer_one_is_noted() {
    let project = project("t.jsonl", "{\"text\": \"Fog.\"}");
    project.json("init t.jsonl model");
    assert!(project.text("plan run.toml").contains("on [16,128]"));
    let is_noted = |length| {
        let report = project.text(&format!("plan run.toml --set loader.max_length={length}"));
        report.contains("note[past-positions]")
    };
    assert_eq!([128, 129].map(is_noted), [false, true]);
}

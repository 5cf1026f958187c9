//! From a loss spike to its rows, and out to a cleaned file: `stats`, `score`, `filter` and the log.

use serde_json::json;

use super::*;

const DEMO: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/demo_data");
const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");

fn read_json(path: &str) -> Value {
    serde_json::from_str(&std::fs::read_to_string(path).unwrap()).unwrap()
}

fn assert_near(got: &Value, want: f64) {
    assert!((got.as_f64().unwrap() - want).abs() < 2e-4, "{got} is not {want}");
}

/// The rows of a model's fixture, without their padding, as a project's data.
fn rows_of_fixture(model: &str, builder: &str, more: impl Fn(usize) -> Value) -> (Project, Value) {
    let expected = read_json(&format!("{FIXTURES}/zoo/{model}/expected.json"));
    let inputs = expected["inputs"].as_object().unwrap();
    let row = |index: usize| {
        let mask = inputs.get("attention_mask").map(|masks| masks[index].as_array().unwrap());
        let length = mask.map_or(usize::MAX, |mask| mask.iter().filter(|it| **it == 1).count());
        let mut row = more(index);
        for (name, rows) in inputs {
            row[name] = rows[index].as_array().unwrap().iter().take(length).cloned().collect();
        }
        row
    };
    let config = format!(
        "model.path = '{FIXTURES}/zoo/{model}'\ntask = [{{ path = 't.jsonl', builder = '{builder}' }}]"
    );
    (Project::new(&[("run.toml", &config), ("t.jsonl", &jsonl([0, 1].map(row)))]), expected)
}

#[test]
fn a_steps_rows_have_the_loss_that_the_trainer_logged() {
    let (project, log) =
        (Project::new(&[]), read_json(&format!("{DEMO}/spike/trainer_state.json")));
    // Only the first step is taken with the weights that were saved.
    let first = project.json(&format!("score {DEMO}/spike.toml --log-step 1")).json;
    assert_near(&first["loss"], log["log_history"][0]["loss"].as_f64().unwrap());
    let spikes = &project.json(&format!("check {DEMO}/spike.toml")).json["spikes"];
    assert_eq!(spikes.as_array().unwrap().len(), 1);
    let step =
        project.json(&format!("score {DEMO}/spike.toml --log-step {} --top 1", spikes[0]["step"]));
    // The row that `make_demo.py` garbles.
    assert_eq!((&step.json["rows"][0]["row"], &step.json["scored"]), (&json!(131), &json!(4)));
}

#[test]
fn padding_and_a_capped_head_leave_the_losses_as_transformers_has_them() {
    for model in ["gemma2", "mixtral", "granite"] {
        let (project, expected) = rows_of_fixture(model, "tokens", |_| json!({}));
        assert_near(
            &project.json("score run.toml").json["loss"],
            expected["loss"].as_f64().unwrap(),
        );
    }
    let (project, expected) = rows_of_fixture("llama-packed", "tensors", |_| json!({}));
    assert_near(&project.json("score run.toml").json["loss"], expected["loss"].as_f64().unwrap());
}

#[test]
fn a_classifier_scores_a_row_by_its_class() {
    let (project, expected) =
        rows_of_fixture("bert-classifier", "tensors", |row| json!({"label": row}));
    let logits: Vec<f64> =
        serde_json::from_value(expected["outputs"][""]["first"].clone()).unwrap();
    let rows = &project.json("score run.toml").json["rows"];
    for (row, logits) in logits.chunks(3).enumerate() {
        assert_eq!(rows[row]["row"], row);
        assert_near(
            &rows[row]["loss"],
            logits.iter().map(|it| it.exp()).sum::<f64>().ln() - logits[row],
        );
    }
}

#[test]
fn a_row_that_cannot_be_scored_is_its_own_finding() {
    let rows = "{\"text\": [5, 6, 7]}\n{\"text\": [5, 9999]}\n{\"text\": [5]}\n{\"te\n{\"text\": [8, 6]}\n";
    let config =
        format!("model.path = '{DEMO}/spike'\ntask = [{{ path = 't.jsonl', builder = 'text' }}]");
    let report = Project::new(&[("run.toml", &config), ("t.jsonl", rows)]).json("score run.toml");
    let mut faults = report.faults();
    faults.sort();
    assert_eq!(faults, [2, 3, 4].map(|line| format!("not-scored t.jsonl:{line}")));
    assert_eq!((report.status, &report.json["scored"]), (0, &json!(2)));
}

#[test]
fn a_glm_batch_runs_its_choices_as_rows() {
    let project = Project::new(&[]);
    let run = project.json(&format!("run {DEMO}/glm.toml"));
    let batch = project.json(&format!("batch {DEMO}/glm.toml")).json;
    let scored = project.json(&format!("score {DEMO}/glm.toml --step 0")).json;
    for (slot, row) in batch["rows"].as_array().unwrap().iter().enumerate() {
        let alone = scored["rows"].as_array().unwrap().iter().find(|it| it["row"] == *row).unwrap();
        for choice in 0..2 {
            assert_near(
                &run.json["choice_scores"][slot][choice],
                alone["choice_scores"][choice].as_f64().unwrap(),
            );
            let mask = batch["fields"]["logit_mask"]["data"][slot][choice].as_array().unwrap();
            let losses = run.json["token_losses"][2 * slot + choice].as_array().unwrap();
            assert!(
                mask.iter()
                    .zip(&losses[1..])
                    .all(|(counts, loss)| (*counts == 1) == loss.is_number())
            );
        }
    }
    assert!(
        run.json["diagnostics"]
            .to_string()
            .contains("does not take these fields: label, types, position, mask")
    );
}

#[test]
fn stats_count_lengths_before_the_cut_and_tokens_after_it() {
    let rows = jsonl((1..=100).map(|length| json!({"prompt": [3], "completion": vec![4; length]})));
    let config = "tokenizer.special.eos = 2\nloader.max_length = 92\ntask = [{ path = 't.jsonl', builder = 'text' }]";
    let stats = &Project::new(&[("run.toml", config), ("t.jsonl", &rows)])
        .json("stats run.toml")
        .json["tasks"][0];
    // With the prompt and eos, the lengths are 3 to 102.
    let tokens = (3..=92).sum::<usize>() + 10 * 92;
    assert_eq!(stats["length"], json!({"min": 3, "p50": 52, "p90": 92, "p99": 101, "max": 102}));
    let counts = ["tokens", "trained_tokens", "truncated", "cut_tokens"].map(|key| &stats[key]);
    assert_eq!(json!(counts), json!([tokens, tokens - 100, 10, 55]));
}

#[test]
fn rows_of_a_text_format_are_saved_byte_for_byte() {
    for (name, text, kept) in [
        (
            "t.jsonl",
            "{\"k\":1.50,\"t\":\"\\u00e9\"}\r\n\r\n{\"k\":2}\r\n{ \"k\": 1e400 }",
            "{\"k\":1.50,\"t\":\"\\u00e9\"}\r\n{ \"k\": 1e400 }\n",
        ),
        (
            "t.csv",
            "\u{feff}Title;\nk;t\n1.50;\"a\r\nb\"\n2;x\n3;007",
            "\u{feff}Title;\nk;t\n1.50;\"a\r\nb\"\n3;007\n",
        ),
        (
            "t.json",
            "[{\"k\": 1.0},\n {\"k\": 2},\n {\"k\":\n 3}]",
            "[\n  {\"k\": 1.0},\n  {\"k\":\n 3}\n]\n",
        ),
    ] {
        let project = Project::new(&[(name, text)]);
        let report = project.json(&format!("filter {name} --drop-where K=2 --save out"));
        let saved = std::fs::read_to_string(project.path(report.json["file"].as_str().unwrap()));
        assert_eq!(saved.unwrap(), kept);
        assert_eq!(project.json(&format!("filter {name} --save {name}")).status, 2);
        assert_eq!(std::fs::read_to_string(project.path(name)).unwrap(), text);
    }
}

#[test]
fn parquet_keeps_every_value_that_python_read() {
    let project = Project::new(&[]);
    project.json(&format!("filter {FIXTURES}/files/cells.parquet --drop-rows 1 --save kept"));
    project.json("rows kept.parquet --save kept.jsonl");
    let expected =
        std::fs::read_to_string(format!("{FIXTURES}/files/cells.expected.jsonl")).unwrap();
    let expected = expected.replace("\\u00e9", "é");
    let saved = std::fs::read_to_string(project.path("kept.jsonl")).unwrap();
    assert!(saved.lines().eq(expected.lines().step_by(2)), "{saved}");
}

#[test]
fn a_save_that_would_change_a_value_is_refused_and_leaves_nothing() {
    let project = Project::new(&[("t.jsonl", "{\"k\": [1]}\n{\"k\": [\"a\"]}\n")]);
    for (arguments, said) in [
        ("--save o.parquet", "in row 1, `k`"),
        ("--save o.csv", "would not keep the values"),
        ("--where kk=1 --save o.jsonl", "did you mean `k`"),
        ("--drop-rows 1-2 --save o.jsonl", "no row 2"),
        ("--drop truncted --save o.jsonl", "did you mean `truncated`"),
    ] {
        let text = project.text(&format!("filter t.jsonl {arguments}"));
        assert!(text.contains(said), "{text}");
    }
    assert_eq!(project.path("").read_dir().unwrap().count(), 1);
}

#[test]
fn more_rows_are_dropped_than_a_finding_lists() {
    let project = Project::new(&[("t.jsonl", &"{\"k\": 1}\n".repeat(10_050))]);
    assert_eq!(project.json("filter t.jsonl --drop duplicate-rows --save o").json["kept"], 1);
    let statuses = ["", "--deny warnings", "--deny notes", "--deny bad-row,duplicate-rows"];
    assert_eq!(
        statuses.map(|deny| project.json(&format!("check t.jsonl {deny}")).status),
        [0, 0, 1, 1]
    );
}

#[test]
fn a_broken_or_huge_image_is_its_rows_finding() {
    let project = Project::new(&[]);
    let mut png = std::io::Cursor::new(Vec::new());
    image::RgbImage::new(9, 9).write_to(&mut png, image::ImageFormat::Png).unwrap();
    project.write("good.png", png.get_ref());
    project.write("cut.png", &png.get_ref()[..50]);
    // A GIF's header, for 65,535 by 65,535 pixels.
    project.write("huge.gif", b"GIF89a\xff\xff\xff\xff\0\0\0,\0\0\0\0\x01\0\x01\0\0\x02\0;");
    let name = |row| match row {
        1 | 1200 => "cut.png",
        2 => "huge.gif",
        _ => "good.png",
    };
    project.write("t.jsonl", jsonl((0..1300).map(|row| json!({"id": row, "file": name(row)}))));
    assert_eq!(
        project.json("check t.jsonl").faults(),
        ["bad-image t.jsonl:2", "bad-image t.jsonl:3"]
    );
    assert!(project.text("check t.jsonl").contains("65535×65535"));
    assert_eq!(project.json("filter t.jsonl --drop bad-image --save o").json["dropped"], 3);
}

#[test]
fn a_log_gives_the_same_spikes_however_it_is_written() {
    let loss = |step: usize| {
        if step == 70 { 3.0 } else { 2.0 - step as f64 / 100.0 + (step % 20) as f64 / 1000.0 }
    };
    let lines = |line: fn(usize, f64) -> String| {
        String::from_iter((1..=12).map(|it| line(10 * it, loss(10 * it))))
    };
    let history = lines(|step, loss| {
        format!("{{\"step\":{step},\"loss\":{loss}}},{{\"step\":{step},\"eval_loss\":NaN}},")
    });
    let state = format!("{{\"log_history\":[{history}{{\"step\":120,\"train_loss\":9}}]}}");
    let rows = lines(|step, loss| format!("{{\"global_step\":{step},\"train/loss\":{loss}}}\n"));
    for (name, text) in [
        ("out/checkpoint-120/trainer_state.json", state),
        (
            "log.csv",
            "\u{feff}Step;Loss\r\n".to_owned() + &lines(|step, loss| format!("{step};{loss}\r\n")),
        ),
        ("resumed.jsonl", format!("{{\"global_step\":50,\"train/loss\":99}}\n{rows}{{\"global_st")),
    ] {
        let config = format!("job.log = '{}'", name.split('/').next().unwrap());
        let report = Project::new(&[("run.toml", &config), (name, &text)]).json("check run.toml");
        assert_eq!(report.json["spikes"], json!([{"step": 70, "loss": 3.0}]), "{name}");
    }
    let broken =
        Project::new(&[("run.toml", "job.log = 'l.csv'"), ("l.csv", "step,loss\n1,2\n2,high\n")]);
    assert_eq!(broken.json("check run.toml").faults(), ["bad-file l.csv:3"]);
}

#[test]
fn a_stale_slot_holds_the_other_tasks_last_batch_or_else_its_first() {
    let project = Project::new(&[]);
    let batches: Vec<_> = (0..6)
        .map(|step| project.json(&format!("batch {DEMO}/palm.toml --step {step}")).json)
        .collect();
    for (step, batch) in batches.iter().enumerate() {
        let (name, field) = if batch["task"] == "flags" {
            ("harbour.labels", "labels")
        } else {
            ("flags.label", "label")
        };
        let slot =
            batch["inputs"].as_array().unwrap().iter().find(|slot| slot["name"] == name).unwrap();
        let is_other = |other: &&Value| other["task"] != batch["task"];
        let source =
            batches[..step].iter().rfind(is_other).or(batches.iter().find(is_other)).unwrap();
        assert_eq!(slot["stale"]["data"], source["fields"][field]["data"], "step {step}");
    }
}

//! The loaders of Trainer, TRL, Megatron, `datasets`, axolotl and LLaMA-Factory.

use std::collections::BTreeSet;

use serde_json::json;

use super::*;

/// With the tiny model of `trainers/` as `model`.
pub fn with_model(files: &[(&str, &str)]) -> Project {
    let project = Project::new(files);
    let model = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/trainers/model");
    std::os::unix::fs::symlink(model, project.path("model")).ok();
    project
}

fn project_of(case: &Value) -> Project {
    let files = case["files"].as_object().unwrap();
    let has_model = files.contains_key("model/config.json");
    let project = if has_model { Project::new(&[]) } else { with_model(&[]) };
    for (name, content) in files {
        match content.as_str() {
            Some(text) => project.write(name, text),
            None => {
                project.write(name, serde_json::from_value::<Vec<u8>>(content.clone()).unwrap())
            }
        }
    }
    project
}

pub fn named_case(file: &str, name: &str) -> Project {
    let cases = fixture(&format!("trainers/{file}.jsonl"));
    project_of(cases.iter().find(|case| case["name"] == name).unwrap())
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn assert_cases(file: &str) {
    for case in fixture(&format!("trainers/{file}.jsonl")) {
        let project = project_of(&case);
        for check in items(&case["checks"]) {
            let words = items(&check["args"]).iter().map(|word| word.as_str().unwrap());
            let line = words.collect::<Vec<_>>().join(" ");
            let report = project.json(&line);
            let about = format!("{}: {line}: {}", case["name"], report.json["diagnostics"]);
            let allowed = check.get("status").cloned().unwrap_or(json!([0]));
            assert!(items(&allowed).contains(&report.status.into()), "{about}");
            for (path, want) in check["values"].as_object().into_iter().flatten() {
                let got = report.json.pointer(&format!("/{}", path.replace('.', "/")));
                assert_eq!(got, Some(want), "{path} of {about}");
            }
            let has = |code: &Value| {
                items(&report.json["diagnostics"]).iter().any(|it| it["code"] == *code)
            };
            assert!(items(&check["expect"]).iter().all(has), "{about}");
            assert!(!items(&check["forbid"]).iter().any(has), "{about}");
        }
    }
}

#[test]
fn trainer_deals_and_groups_these_rows() {
    assert_cases("trainer");
}

#[test]
fn trl_makes_these_batches_of_its_job_files() {
    assert_cases("trl");
}

#[test]
fn megatron_cuts_and_blends_these_samples() {
    assert_cases("megatron");
}

#[test]
fn streamed_datasets_give_each_rank_these_rows() {
    assert_cases("streaming");
    assert_cases("long_streams");
}

#[test]
fn llama_factory_encodes_and_cuts_turns_so() {
    assert_cases("llama_factory");
}

#[test]
fn axolotl_encodes_alpaca_and_chat_rows_so() {
    assert_cases("axolotl");
}

#[test]
fn jobs_have_their_frameworks_meshes_parameters_and_refusals() {
    assert_cases("plans");
}

#[test]
fn where_is_the_reverse_of_every_loader() {
    let jobs = [
        ("trainer", "grouped-accumulation", "run.toml --epoch 1"),
        ("streaming", "buffer-workers", "run.toml --epoch 1"),
        ("streaming", "workers-on-rows", "run.toml"),
        ("megatron", "blend-three-split", "run.toml"),
        ("trl", "replies-dropped", "job.yaml --gpus 2"),
        ("trl", "best-fit", "job.yaml"),
    ];
    for (file, name, job) in jobs {
        let (project, mut seats) = (named_case(file, name), Vec::new());
        for step in 0.. {
            let report = project.json(&format!("batch {job} --all --step {step}"));
            if report.status == 2 {
                break;
            }
            for batch in items(&report.json["batches"]) {
                let seat = [&json!(step), &batch["micro"], &batch["rank"]].map(Value::as_u64);
                seats.extend(items(&batch["rows"]).iter().map(|row| (row.clone(), seat)));
            }
        }
        assert!(!seats.is_empty(), "{name}");
        for row in [0, 4, 7, 10] {
            let found = project.json(&format!("where {job} --row {row}"));
            let seat = |hit: &Value| {
                [hit["step"].as_u64(), hit["micro"].as_u64().or(Some(0)), hit["rank"].as_u64()]
            };
            let got: BTreeSet<_> = items(&found.json["hits"]).iter().map(seat).collect();
            let want = seats.iter().filter(|(held, _)| *held == row).map(|(_, seat)| *seat);
            assert_eq!(got, want.collect(), "{name}, row {row}");
        }
    }
}

#[test]
fn the_log_counts_steps_from_one_and_across_epochs() {
    // Its epochs have 7 steps, and this is Trainer's batch at the last of the third.
    let project = named_case("trainer", "grouped-accumulation");
    let batch = project.json("batch run.toml --log-step 21 --rank 1").json;
    assert_eq!(
        [&batch["epoch"], &batch["step"], &batch["rows"]],
        [&json!(2), &json!(6), &json!([49, 10])]
    );
    assert_eq!(project.json("batch run.toml --log-step 0").status, 2);
    assert_eq!(named_case("megatron", "eod-flags").json("batch run.toml --log-step 6").status, 2);
}

#[test]
fn a_pair_that_is_cut_to_one_sequence_is_reported() {
    let row = json!({"prompt": "the ferry", "chosen": " leaves at the noon", "rejected": " leaves at the fog"});
    let config = "model.path = 'model'\ntask = [{ path = 'rows.jsonl', builder = 'preference' }]";
    let project = with_model(&[("run.toml", config), ("rows.jsonl", &jsonl([row]))]);
    assert!(project.json("check run.toml").faults().is_empty());
    let cut = project.json("check run.toml --set loader.max_length=6");
    assert_eq!(cut.faults(), ["same-pair rows.jsonl:1"]);
}

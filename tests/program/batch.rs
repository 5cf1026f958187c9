use serde_json::json;

use super::*;

const TENSORS: &str =
    "task = [{ path = 't.jsonl', builder = 'tensors' }]\nloader.shuffle = false\n";

#[test]
fn text_is_cut_and_padded_as_transformers_does_it() {
    for case in fixture("data/text.jsonl") {
        let Value::Array(texts) = &case["texts"] else { panic!() };
        let config = format!(
            "model.path = '{DEMO_MODEL}'\ntask = [{{ path = 't.jsonl', builder = 'text' }}]\n[loader]\nshuffle = false\n\
             padding = {}\nmax_length = {}\npadding_side = {side}\ntruncation_side = {side}",
            case["padding"],
            case["max_length"],
            side = case["side"],
        );
        let rows = jsonl(texts.iter().map(|text| json!({"Text": text})));
        let fields = Project::new(&[("run.toml", &config), ("t.jsonl", &rows)])
            .json("batch run.toml")
            .json["fields"]
            .take();
        let [ids, mask] = ["input_ids", "attention_mask"].map(|name| {
            assert_eq!(fields[name]["data"], case[name], "{case}");
            serde_json::from_value::<Vec<Vec<i64>>>(case[name].clone()).unwrap().concat()
        });
        let labels: Vec<_> =
            ids.iter().zip(mask).map(|(&id, real)| if real == 1 { id } else { -100 }).collect();
        assert_eq!(
            serde_json::from_value::<Vec<Vec<i64>>>(fields["labels"]["data"].clone())
                .unwrap()
                .concat(),
            labels
        );
    }
}

#[test]
fn numeric_columns_stack_with_their_types() {
    let rows = jsonl([
        json!({"n": 1, "x": [[2, 3]], "ok": true, "name": "a", "m": {"w": 0.1}, "none": null}),
        json!({"n": 2, "x": [[0.5, 1]], "ok": false, "name": "b", "m": {"w": 2}, "none": null}),
    ]);
    let report = Project::new(&[("run.toml", TENSORS), ("t.jsonl", &rows)]).json("batch run.toml");
    let fields = report.json["fields"].as_object().unwrap();
    let got: Vec<_> =
        fields.iter().map(|(name, field)| json!([name, field["dtype"], field["data"]])).collect();
    let want = json!([
        ["n", "int64", [1, 2]],
        ["x", "float32", [[[2.0, 3.0]], [[0.5, 1.0]]]],
        ["ok", "bool", [true, false]],
        ["m.w", "float32", [0.1, 2.0]],
    ]);
    assert_eq!((report.status, Value::from(got)), (0, want));
}

#[test]
fn any_step_of_any_rank_is_pytorchs() {
    let usable = |case: &Value| {
        case["shuffle"] == true && case["ranks"][1].get(4).is_some() && case["drop_last"] == false
    };
    let case = fixture("data/sampler.jsonl").into_iter().find(usable).unwrap();
    let rows = jsonl((0..case["n"].as_u64().unwrap()).map(|n| json!({"x": n})));
    let config = format!(
        "{TENSORS}loader.batch_size = 2\nloader.seed = {}\nmesh = {{ names = ['pp', 'dp', 'tp'], shape = [2, {}, 2] }}",
        case["seed"], case["replicas"],
    );
    let project = Project::new(&[("run.toml", &config), ("t.jsonl", &rows)]);
    let second_stage = 2 * case["replicas"].as_u64().unwrap();
    for rank in [2, 3, second_stage + 2] {
        let report = project.json(&format!(
            "batch run.toml --set loader.shuffle=true --epoch {} --step 1 --rank {rank}",
            case["epoch"]
        ));
        assert_eq!(
            report.json["fields"]["x"]["data"],
            json!([case["ranks"][1][2], case["ranks"][1][3]])
        );
    }
    assert_eq!(project.json("batch run.toml --step 99999999").status, 2);
    assert_eq!(project.json("batch run.toml --rank 99999").status, 2);
}

#[test]
fn a_bad_row_keeps_its_place_and_the_rest_is_stacked() {
    let project =
        Project::new(&[("run.toml", TENSORS), ("t.jsonl", "{\"x\": 1}\n\n{\"x\": \n{\"x\": 3}\n")]);
    let report = project.json("batch run.toml");
    assert_eq!((report.status, report.faults()), (1, vec!["bad-row t.jsonl:3".to_owned()]));
    assert_eq!(
        (&report.json["rows"], &report.json["fields"]["x"]["data"]),
        (&json!([0, 1, 2]), &json!([1, 3]))
    );
    assert_eq!(project.json("rows t.jsonl --limit 1").json["count"], 3);
}

#[test]
fn a_broadcast_is_reported_only_where_it_overwrites_something() {
    let fields = "fields.same.sbp = ['broadcast', 'broadcast']\n\
                  fields.own.sbp = ['broadcast', 'broadcast']\n\
                  fields.twice.sbp = ['split_0', 'split_0']";
    let config = format!("{TENSORS}mesh = {{ names = ['dp', 'tp'], shape = [2, 2] }}\n{fields}");
    let rows = jsonl((0..4).map(|n| json!({"same": 7, "own": n, "twice": n})));
    let report = Project::new(&[("run.toml", &config), ("t.jsonl", &rows)]).json("batch run.toml");
    assert_eq!(report.faults(), ["broadcast-overwrites run.toml:5", "copies-joined run.toml:6"]);
    assert_eq!(report.json["fields"]["twice"]["global"]["shape"], json!([8]));
}

#[test]
fn a_field_goes_through_the_first_stage_unless_its_placement_is_given() {
    let config = format!(
        "{TENSORS}mesh = {{ names = ['pp', 'dp'], shape = [2, 2] }}\n\
         pipeline.stages = [0, 1, 1]\nfields.a.placement_idx = 1\n\
         fields.b.to_global = {{ placement = [3, 2], device_type = 'cpu' }}"
    );
    let rows = jsonl((0..2).map(|n| json!({"a": n, "b": n})));
    let report = Project::new(&[("run.toml", &config), ("t.jsonl", &rows)]).json("batch run.toml");
    let route = |name: &str| {
        json!(
            ["from_ranks", "ranks", "device_type"]
                .map(|key| &report.json["fields"][name]["global"][key])
        )
    };
    assert_eq!(route("a"), json!([[0, 1], [2, 3], "cuda"]));
    assert_eq!(route("b"), json!([[2, 3], [2, 3], "cpu"]));
    assert_eq!(report.faults(), ["ranks-sorted run.toml:6"]);
}

#[test]
fn no_control_character_of_a_users_file_is_printed() {
    let row = jsonl([json!({"k\u{1b}[2J": [1], "text": "a\u{1b}]0;x\u{7}\u{9b}1m\u{7f}"})]);
    let project = Project::new(&[
        ("run.toml", &format!("{TENSORS}\"\\u001b[1m\" = 1")),
        ("t.jsonl", &(row + "\u{1b}[0m\n")),
    ]);
    for line in [
        "rows t.jsonl",
        "rows t.jsonl --json",
        "batch run.toml",
        "check run.toml",
        "check run.toml --json",
    ] {
        let text = project.text(line);
        assert!(
            text.contains("1b") && !text.contains(|c: char| c.is_control() && c != '\n'),
            "{line}: {text:?}"
        );
    }
    assert_eq!(
        project.json("rows t.jsonl").json["rows"][0]["text"],
        "a\u{1b}]0;x\u{7}\u{9b}1m\u{7f}"
    );
}

//! The whole training step, against PyTorch's gradients, collectives and memory.

use serde_json::json;

use super::plan::project;
use super::*;

const MODELS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/models");

/// The job of a fixture's row, on the model in `path` or else on the row's own config.json.
fn job(case: &Value, path: Option<String>) -> Project {
    let mut setup = case["setup"].clone();
    setup["model"]["path"] = path.unwrap_or("m".to_owned()).into();
    Project::new(&[
        ("m/config.json", &case["config"].to_string()),
        ("run.toml", &toml::to_string(&setup).unwrap()),
    ])
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

fn codes(report: &Report) -> Vec<&str> {
    report.json["diagnostics"]
        .as_array()
        .unwrap()
        .iter()
        .map(|found| found["code"].as_str().unwrap())
        .collect()
}

#[test]
fn gradients_are_those_of_transformers() {
    for case in fixture("step/gradients.jsonl") {
        let project = job(&case, Some(format!("{MODELS}/{}", case["model"].as_str().unwrap())));
        project.write("inputs.json", case["inputs"].to_string());
        let (report, wanted) = (
            project.json("run run.toml --inputs inputs.json --backward"),
            case["grads"].as_object().unwrap(),
        );
        assert_eq!(
            report.json["gradients"].as_object().unwrap().len(),
            wanted.len(),
            "{}",
            case["name"]
        );
        let figures = |of: &Value| {
            let ends = ["first", "last"].into_iter().flat_map(|key| of[key].as_array().unwrap());
            ends.chain([&of["mean"], &of["absmax"]]).map(number).collect::<Vec<_>>()
        };
        for (name, want) in wanted {
            let (got, tolerance) =
                (&report.json["gradients"][name], 2e-4 * number(&want["absmax"]) + 1e-7);
            assert!(
                figures(got).iter().zip(figures(want)).all(|(a, b)| (a - b).abs() <= tolerance),
                "{name} of {}: {got}",
                case["name"]
            );
        }
    }
}

#[test]
fn each_phase_has_pytorchs_collectives_and_the_same_gradients_go_wrong() {
    for case in fixture("step/collectives.jsonl") {
        let (project, name) = (job(&case, None), &case["name"]);
        let plan = project.json("plan run.toml");
        assert_eq!(plan.status, i32::from(case["status"] != "ok"), "{name}");
        for (phase, measure) in ["forward", "backward", "grad_reductions"]
            .into_iter()
            .flat_map(|phase| [(phase, "counts"), (phase, "bytes")])
        {
            let mut got = plan.json["step"][phase][measure].as_object().unwrap().clone();
            got.retain(|_, figure| figure != 0);
            assert_eq!(Value::from(got), case[phase][measure], "{measure} in {phase} of {name}");
        }
        if let Some(wanted) = case["wrong_grads"].as_array() {
            let run = project.json("run run.toml --backward");
            let sorted = |names: &[Value]| {
                names.iter().map(Value::to_string).collect::<std::collections::BTreeSet<_>>()
            };
            assert_eq!(
                sorted(run.json["wrong_gradients"].as_array().unwrap()),
                sorted(wanted),
                "{name}"
            );
            assert_eq!(run.json["gradient_divergence"].is_object(), !wanted.is_empty(), "{name}");
        }
    }
}

#[test]
fn memory_is_what_pytorchs_trackers_measure() {
    for case in fixture("step/memory.jsonl") {
        let memory = &job(&case, None).json("plan run.toml --rank 0").json["memory"];
        let held =
            ["weights", "gradients", "optimizer"].map(|part| (part, &case["held"][part], 0.001));
        for (key, want, share) in held.into_iter().chain([
            ("saved_activations", &case["saved_activations"], 0.02),
            ("peak", &case["peak"], 0.05),
        ]) {
            assert!(
                (number(&memory[key]) / number(want) - 1.0).abs() <= share,
                "{key} of {}: {} against {want}",
                case["name"],
                memory[key]
            );
        }
    }
}

/// A project on the tiny Llama, with two rows of each of these lengths.
fn with_rows(lengths: [usize; 2], mesh: &str, config: &str) -> Project {
    let project = project(
        json!({}),
        mesh,
        &format!("task = [{{ path = 'rows.jsonl', builder = 'tokens' }}]\n{config}"),
    );
    let row = |number: usize| {
        json!({"input_ids": (0..lengths[number % 2]).map(|at| 3 + 17 * number + 5 * at).collect::<Vec<_>>()}).to_string() + "\n"
    };
    project.write("rows.jsonl", (0..4).map(row).collect::<String>());
    project
}

#[test]
fn data_ranks_with_batches_of_two_shapes_give_the_gradients_of_one_padded_batch() {
    let run = |mesh, config, flags| {
        with_rows([8, 5], mesh, config)
            .json(&format!("run run.toml --backward --set loader.shuffle=false {flags}"))
    };
    let single = run("dp=1", "", "--set loader.batch_size=4");
    for (mesh, config) in
        [("dp=2,tp=2", "parallel = { plan = 'standard', fsdp = true }"), ("dp=2", "")]
    {
        let ragged = run(mesh, config, "--rank 1");
        assert_eq!(
            (ragged.status, &ragged.json["wrong_gradients"]),
            (0, &json!([])),
            "{}",
            ragged.json["diagnostics"]
        );
        assert!((number(&ragged.json["loss"]) - number(&single.json["loss"])).abs() < 1e-5);
        for (name, want) in single.json["gradients"].as_object().unwrap() {
            assert!(
                (number(&ragged.json["gradients"][name]["absmax"]) / number(&want["absmax"]) - 1.0)
                    .abs()
                    < 1e-4,
                "{name} on {mesh}"
            );
        }
    }
    assert_eq!(run("dp=2", "", "--rank 1").json["outputs"][""]["shape"], json!([2, 5, 256]));
}

#[test]
fn the_sharded_loss_is_the_one_that_the_rank_would_report() {
    let losses = |config| {
        let report = with_rows([8, 8], "tp=2", config).json("run run.toml --rank 1");
        (number(&report.json["loss"]) - number(&report.json["sharded_loss"])).abs()
    };
    assert!(losses("parallel.plan = 'standard'") < 1e-5);
    assert!(losses("parallel = { plan = 'sequence', loss = 'vocab_parallel' }") < 1e-5);
    assert!(losses("plan.lm_head = { style = 'rowwise', input = 'R', output = 'P' }") > 1e-3);
}

#[test]
fn check_judges_the_plan_at_the_length_that_a_batch_really_has() {
    let config = "[plan]\n\
                  'model.layers.0.mlp.down_proj' = { output = 'R', desired_output = 'S(1)' }\n\
                  'model.layers.0.mlp' = { output = 'S(1)', desired_output = 'R' }";
    let mismatches = |lengths| {
        codes(&with_rows(lengths, "tp=2", config).json("check run.toml"))
            .contains(&"layout-mismatch")
    };
    assert_eq!([mismatches([6, 6]), mismatches([7, 7])], [false, true]);
}

#[test]
fn kv_heads_that_are_copied_to_two_ranks_give_the_unsharded_gradients() {
    let config = "parallel.plan = 'standard'\nplan.'**.[kv]_proj' = 'unit_colwise'";
    for (heads, mesh, fsdp) in [(2, "tp=4", false), (1, "tp=2", false), (2, "dp=2,tp=4", true)] {
        let project = project(json!({"num_key_value_heads": heads}), mesh, config);
        let run = project.json(&format!("run run.toml --backward --set parallel.fsdp={fsdp}"));
        assert_eq!(
            (run.faults(), &run.json["divergence"]),
            (vec![], &Value::Null),
            "{heads} on {mesh}"
        );
    }
    // One all_reduce for each of the two layers' o_proj and down_proj, and the embedding's.
    let plan = project(json!({"num_key_value_heads": 2}), "tp=4", config).json("plan run.toml");
    assert_eq!(plan.json["collectives"]["all_reduce"], 5);
}

#[test]
fn fsdp_over_two_axes_gathers_each_layer_in_one_collective() {
    let report =
        project(json!({}), "dp=2,dp_shard=2", "parallel.fsdp = true").json("plan run.toml");
    assert_eq!(
        (&report.json["collectives"]["all_gather"], &report.json["traffic"][0]["axis"]),
        (&json!(3), &json!("dp+dp_shard"))
    );
}

#[test]
fn a_schedule_places_its_stages_and_is_refused_as_pytorch_refuses_it() {
    let plan = |pipeline: &str, accumulation: usize| {
        let project = project(
            json!({"num_hidden_layers": 4}),
            "pp=2",
            &format!("pipeline = {{ {pipeline} }}"),
        );
        project.json(&format!("plan run.toml --set loader.accumulation={accumulation}"))
    };
    let v_shaped = plan("schedule = 'ZBVZeroBubble', stages_per_rank = 2", 4);
    assert_eq!(
        (&v_shaped.json["schedule"]["stage_to_rank"], &v_shaped.json["schedule"]["layers"]),
        (&json!([0, 1, 1, 0]), &json!([[0], [1], [2], [3]]))
    );
    // Rank 0 has the embedding and the head, of 256 x 64 each, and the final norm.
    assert_eq!(
        number(&v_shaped.json["rank_params"][0]) - number(&v_shaped.json["rank_params"][1]),
        (2 * 256 * 64 + 64) as f64
    );
    assert_eq!((plan("", 1).status, codes(&plan("", 1))), (0, vec!["few-microbatches"]));
    assert_eq!(plan("schedule = '1f1b'", 1).faults(), ["few-microbatches run.toml:4"]);
    let saved =
        |name| number(&plan(&format!("schedule = '{name}'"), 8).json["stages"][0]["activations"]);
    assert_eq!(saved("GPipe"), 4.0 * saved("1F1B"));
}

#[test]
fn the_help_of_over_memory_names_a_setting_that_does_make_it_fit() {
    let project = project(json!({"num_hidden_layers": 8}), "dp=1", "memory.device_size = '20 MiB'");
    let report =
        project.json("plan run.toml --set loader.max_length=512 --set loader.batch_size=1");
    let help = report.json["diagnostics"][0]["help"].as_str().unwrap();
    assert!(
        report.status == 1
            && help.starts_with("memory.recompute=true saves")
            && help.ends_with("and fits"),
        "{help}"
    );
    assert_eq!(project.json("plan run.toml --set loader.max_length=512 --set loader.batch_size=1 --set memory.recompute=true").status, 0);
}

#[test]
fn graphs_have_the_notes_and_the_stops_of_a_backward_pass() {
    let run = |body: &str, config: &str| {
        let graph = format!(
            "%x = Input(x) f32[2,4,8]\n%w = GetAttr(%self, \"w\") f32[8,8]\n%y = linear(%x, %w)\n{body}"
        );
        let config =
            format!("model.path = 'm.graph'\nmesh = {{ names = ['tp'], shape = [2] }}\n{config}");
        Project::new(&[("m.graph", &graph), ("run.toml", &config)]).json("run run.toml --backward")
    };
    let unused = "%u = GetAttr(%self, \"u\") f32[8]\nreturn %y";
    assert!(codes(&run(unused, "")).contains(&"no-gradient"));
    assert!(!codes(&run(unused, "parallel.frozen = ['u']")).contains(&"no-gradient"));

    let by_hand = "plan.w = { placements = 'S(0)', local = true }";
    assert!(codes(&run("%z = %y.view(2, -1, 4, 2)\nreturn %z", by_hand)).contains(&"fixed-view"));
    assert!(!codes(&run("%z = %y.view(2, 4, -1, 2)\nreturn %z", by_hand)).contains(&"fixed-view"));
    let written = run(
        "%e = full([2, 6, 8], 0, \"f32\")\n%z = slice_scatter(%e, %y, 1, 0, 4)\nreturn %z",
        by_hand,
    );
    assert_eq!(
        (written.faults(), &written.json["divergence"]),
        (vec!["cut-output run.toml:3".to_owned()], &Value::Null)
    );

    let stopped = run("%c, %s = rotary_tables(%y, 4, \"f32\")\nreturn %c", "");
    assert_eq!((stopped.status, &stopped.json["gradients"]), (1, &json!({})));
    assert!(["unknown-gradient", "op-failed"].iter().all(|code| codes(&stopped).contains(code)));
}

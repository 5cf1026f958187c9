//! Today's architectures against transformers, and their plans against the unsharded run.

use serde_json::json;

use super::run::{assert_outputs, with_expected};
use super::*;

const ZOO: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/zoo");

fn folders() -> Vec<String> {
    let all = std::fs::read_dir(ZOO).unwrap().map(|entry| entry.unwrap().path());
    let folders = all.filter(|path| path.is_dir());
    folders.map(|path| path.file_name().unwrap().to_str().unwrap().to_owned()).collect()
}

/// A project with the model of that folder and its inputs, on a mesh such as `dp=2,tp=2`.
pub fn on_mesh(name: &str, mesh: &str, config: &str) -> (Project, Value) {
    let (project, expected) = with_expected(&format!("{ZOO}/{name}"));
    let (names, shape): (Vec<_>, Vec<_>) =
        mesh.split(',').map(|axis| axis.split_once('=').unwrap()).unzip();
    let mesh = format!("mesh = {{ names = {names:?}, shape = [{}] }}", shape.join(","));
    project.write(
        "run.toml",
        format!("model.path = '{ZOO}/{name}'\n{mesh}\nloader.max_length = 8\n{config}"),
    );
    (project, expected)
}

/// Every rank agrees with the unsharded run, and that has transformers' loss and gradients.
#[track_caller]
pub fn assert_step(name: &str, mesh: &str, config: &str) -> Report {
    let (project, expected) = on_mesh(name, mesh, config);
    let (report, case) = (
        project.json("run run.toml --inputs inputs.json --backward"),
        format!("{name} on {mesh}, {config}"),
    );
    assert_eq!(report.faults(), [""; 0], "{case}: {}", report.json["diagnostics"]);
    let close = |got: &Value, want: &Value, scale: &Value| {
        (got.as_f64().unwrap() - want.as_f64().unwrap()).abs()
            <= 1e-3 * scale.as_f64().unwrap() + 1e-7
    };
    assert!(close(&report.json["loss"], &expected["loss"], &json!(0.1)), "{case}");
    let wanted = expected["gradients"].as_object().unwrap();
    assert_eq!(report.json["gradients"].as_object().unwrap().len(), wanted.len(), "{case}");
    for (weight, want) in wanted {
        let got = &report.json["gradients"][weight];
        assert!(
            close(&got["mean"], &want[0], &want[1]) && close(&got["absmax"], &want[1], &want[1]),
            "{weight} of {case}: {got} against {want}"
        );
    }
    report
}

#[test]
fn each_type_gives_transformers_outputs_under_its_standard_plan() {
    for name in folders() {
        let (project, expected) = on_mesh(&name, "tp=2", "parallel.plan = 'standard'");
        assert_eq!(assert_outputs(&project, "run.toml", &expected).faults(), [""; 0], "{name}");
    }
}

#[test]
fn each_type_has_transformers_gradients_under_the_sequence_plan() {
    for name in folders()
        .into_iter()
        .filter(|name| !name.ends_with("classifier") && !name.ends_with("lora"))
    {
        assert_step(&name, "tp=2", "parallel.plan = 'sequence'");
    }
}

#[test]
fn public_configs_and_bare_types_have_transformers_parameters() {
    for case in [fixture("zoo/sizes.jsonl"), fixture("zoo/defaults.jsonl")].concat() {
        let config =
            case.get("config").cloned().unwrap_or(json!({"model_type": case["model_type"]}));
        let report = Project::new(&[("m/config.json", &config.to_string())]).json("plan m");
        assert_eq!(report.json["params"], case["params"], "{config}");
    }
}

#[test]
fn transformers_plans_have_its_parameters_collectives_and_faults() {
    for case in fixture("zoo/plans.jsonl") {
        let (name, axis) = (&case["name"], &case["axis"]);
        let axes = ["dp", "tp"].into_iter().filter(|name| axis[name].is_u64());
        let mut config = json!({
            "model": {"path": "m"},
            "mesh": {"names": axes.clone().collect::<Vec<_>>(), "shape": axes.map(|name| &axis[name]).collect::<Vec<_>>()},
            "loader": {"batch_size": case["batch"], "max_length": case["seq"]},
            "parallel": {"plan": "transformers", "fsdp": axis["dp"].is_u64()},
            "plan": case["plan"],
        });
        if axis["ep"].is_u64() {
            config["parallel"]["ep"] = axis["ep"].clone();
            config["parallel"]["ep_exchange"] = case["ep_implementation"].clone();
        }
        let project = Project::new(&[
            ("m/config.json", &case["config"].to_string()),
            ("run.toml", &toml::to_string(&config).unwrap()),
        ]);
        let plan = project.json("plan run.toml");
        assert_eq!(plan.status, i32::from(case["status"] != "ok"), "{name}");
        if case["status"] == "ok" {
            assert_eq!(plan.json["rank_params"], case["rank_params"], "{name}");
            // transformers' FSDP has other groups.
            let counts = case["forward_collectives"].as_object().unwrap().iter();
            for (kind, count) in
                counts.filter(|(kind, _)| axis["dp"].is_null() || *kind != "all_gather")
            {
                assert_eq!(&plan.json["collectives"][kind], count, "{kind} of {name}");
            }
            let accumulated = project.json("plan run.toml --set loader.accumulation=2");
            assert_eq!(
                accumulated.status == 1,
                case["wrong_grads_when_accumulated"].is_array(),
                "{name}"
            );
        } else if let Some(block) = case["first_wrong_module"].as_str() {
            let found = project.json("run run.toml").json["divergence"]["module"].clone();
            let found = found.as_str().unwrap();
            assert!(found.starts_with(block) || block == format!("{found}.mlp"), "{name}: {found}");
        } else if let Some(wanted) = case["wrong_grads"].as_array() {
            let wrong = project.json("run run.toml --backward").json["wrong_gradients"].clone();
            let unnumbered =
                |name: &Value| name.as_str().unwrap().replace(|c: char| c.is_ascii_digit(), "*");
            let wrong: std::collections::BTreeSet<_> =
                wrong.as_array().unwrap().iter().map(unnumbered).collect();
            assert_eq!(wrong, wanted.iter().map(unnumbered).collect(), "{name}");
        }
    }
}

#[test]
fn what_changes_the_result_and_is_not_modelled_is_named() {
    let said = |keys: Value, command: &str| {
        let project = super::plan::project(keys, "tp=1", "parallel.plan = 'standard'");
        let report = project.json(&format!("{command} run.toml"));
        (report.status, report.faults()[0].clone(), report.json["diagnostics"][0].to_string())
    };
    let unsupported = "unsupported m/config.json:1".to_owned();
    for (keys, status, words) in [
        (
            json!({"model_type": "gemma2", "use_bidirectional_attention": true}),
            2,
            "changes the result",
        ),
        (json!({"model_type": "deepseek_v3", "scoring_func": "softmax"}), 2, "changes the result"),
        (json!({"model_type": "mixtral", "output_router_logits": true}), 0, "balancing loss"),
        (json!({"rope_scaling": {"rope_type": "proportional"}}), 0, "planned, but not run"),
        (
            json!({"architectures": ["Qwen3NextForCausalLM"], "model_type": "qwen3_next"}),
            2,
            "Qwen3",
        ),
    ] {
        let (got_status, fault, text) = said(keys, "plan");
        assert_eq!((got_status, &fault), (status, &unsupported), "{text}");
        assert!(text.contains(words), "{text}");
    }
}

#[test]
fn layers_of_several_kinds_fold_by_kind() {
    let model = json!({"model_type": "gemma3_text", "num_hidden_layers": 12});
    let text = super::plan::project(model, "tp=1", "").text("trace run.toml");
    assert!(text.contains("(×10 of this kind)") && text.contains("(×2 of this kind)"), "{text}");
}

#[test]
fn adapters_leave_the_outputs_alone_and_train_what_peft_trains() {
    let (project, expected) = on_mesh("llama-lora", "tp=2", "parallel.plan = 'standard'");
    let config = std::fs::read_to_string(project.path("run.toml")).unwrap();
    project.write(
        "run.toml",
        config + "\n" + &toml::to_string(&json!({"lora": expected["lora"]})).unwrap(),
    );
    assert_outputs(&project, "run.toml", &expected);
    let report =
        project.json("run run.toml --inputs inputs.json --backward --set run.weights=random");
    let elements = |gradient: &Value| {
        gradient["shape"]
            .as_array()
            .unwrap()
            .iter()
            .map(|size| size.as_u64().unwrap())
            .product::<u64>()
    };
    let trained: u64 = report.json["gradients"].as_object().unwrap().values().map(elements).sum();
    assert_eq!((json!(trained), report.status), (expected["trained"].clone(), 0));
    assert_eq!(project.json("plan run.toml --set lora.targets=['c_attn']").status, 1);
}

#[test]
fn a_class_that_the_classifier_lacks_is_an_error() {
    let (project, _) =
        on_mesh("bert-classifier", "dp=1", "task = [{ path = 'rows.jsonl', builder = 'tensors' }]");
    for (class, faults) in [(2, vec![]), (3, vec!["label-out-of-range rows.jsonl:2"])] {
        project.write(
            "rows.jsonl",
            jsonl([0, class].map(|class| json!({"input_ids": [5, 6 + class], "label": class}))),
        );
        assert_eq!(project.json("check run.toml --set loader.batch_size=2").faults(), faults);
    }
}

#[test]
fn an_unknown_architecture_is_the_first_thing_said() {
    let text = Project::new(&[("m/config.json", r#"{"model_type": "qwen3_next"}"#)]).text("plan m");
    assert!(text.starts_with("error[unsupported] the architecture `qwen3_next`"), "{text}");
    assert!(text.contains("torch.export.save"), "{text}");
}

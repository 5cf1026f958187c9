use serde_json::{Map, json};

use super::*;

fn trace(config: &str) -> (Project, Report) {
    let config = format!(
        "model.path = '{DEMO_MODEL}'\nmesh = {{ names = ['pp', 'dp', 'tp'], shape = [2, 2, 2] }}\n\
         {config}"
    );
    let project = Project::new(&[("run.toml", &config)]);
    let report = project.json("trace run.toml");
    (project, report)
}

#[test]
fn llama_has_the_weights_and_module_outputs_that_transformers_gives_it() {
    for case in fixture("models/llama.jsonl") {
        let project = Project::new(&[("m/config.json", &case["config"].to_string())]);
        let report = project.json("trace m --set loader.batch_size=3 --set loader.max_length=5");
        let (mut weights, mut outputs) = (Map::new(), Map::new());
        for expr in report.json["exprs"].as_array().unwrap() {
            let (name, first) = (expr["name"].as_str().unwrap().to_owned(), &expr["outputs"][0]);
            if expr["text"].as_str().unwrap().contains("__call__") {
                outputs.insert(name, json!([first["dtype"], first["shape"]]));
            } else if expr["kind"] == "GetAttr" && first["shape"].is_array() {
                weights.insert(name, first["shape"].clone());
            }
        }
        assert_eq!(Value::from(weights), case["weights"]);
        assert_eq!(Value::from(outputs), case["outputs"]);
        assert_eq!(report.json["params"], case["params"]);
        let tables = report.expr("model.rotary_emb.rotary_tables")["text"].as_str().unwrap();
        assert!(tables.contains(&format!("theta={}", case["theta"])), "{tables}");
        assert_eq!(
            tables.contains("\"factor\": 2.0"),
            case["config"].to_string().contains("factor")
        );
    }
}

#[test]
fn a_bad_model_config_is_reported_at_its_line() {
    for (text, want) in [
        (
            "{\"model_type\": \"llama\",\n\"num_hidden_layers\": 1000000}",
            "bad-model m/config.json:2",
        ),
        ("{\"model_type\": \"llama\",\n\"num_key_value_heads\": 5}", "bad-model m/config.json:2"),
        ("{\n\"architectures\": [\"Other\"]}", "unsupported m/config.json:2"),
        ("{\n\n\"model_type\"", "bad-model m/config.json:3"),
    ] {
        let report = Project::new(&[("m/config.json", text)]).json("trace m");
        assert!(
            report.status == 2 && report.faults().contains(&want.to_owned()),
            "{}",
            report.json
        );
    }
}

#[test]
fn the_later_key_wins_and_layers_go_to_their_stages() {
    let (project, report) = trace(
        "[plan]\n'**.q_proj.weight' = { spec = ['tp'] }\n\
         model.layers.3.self_attn.q_proj.weight.sbp = ['split_1', 'broadcast']",
    );
    let layout = |layer| {
        let name = format!("model.layers.{layer}.self_attn.q_proj.weight");
        &report.expr(&name)["outputs"][0]["layout"]
    };
    assert_eq!((&layout(1)["dims_mapping"], &layout(1)["stage"]), (&json!("[1, -1]"), &json!(0)));
    assert_eq!((&layout(3)["dims_mapping"], &layout(3)["stage"]), (&json!("[-1, 0]"), &json!(1)));
    let text = project.text("trace run.toml");
    assert!(
        text.contains("(×3 of this kind)")
            && text.contains("%layers.3 =")
            && !text.contains("%layers.2"),
        "{text}"
    );
}

#[test]
fn a_fault_in_every_layer_is_one_finding_at_its_line() {
    for (entry, want) in [
        ("[plan]\n'**.up_proj.weight' = { dims_mapping = [0] }", "dims-mapping-rank"),
        ("[plan]\n'**.up_proj.weight' = { dims_mapping = [2, -1] }", "dims-mapping-range"),
        ("[plan]\n'**.mlp' = { dims_mapping = [1, -1, 1] }", "dims-mapping-reuse"),
        (
            "[plan]\n'**.up_proj.weight' = { dims_mapping = [1, -1], process_mesh = [0, 1] }",
            "dims-mapping-range",
        ),
        ("[plan]\n'**.up_proj.weight' = { dims_mapping = [9], reader = true }", "reader-exempt"),
        ("[plan]\n'**.up_proj.weight' = { process_mesh = [0, 8] }", "bad-mesh"),
        ("[plan]\n'**.up_proj.weight' = { shape = [1] }", "shape-ignored"),
        ("[plan]\n'**.up_proj.weight' = { sbp = 'splat' }", "bad-layout"),
        ("[plan]\n'**.up_prj.weight' = { sbp = 'B,B' }", "no-match"),
        ("[ops.'**.mlp.mul']\ninputs.other.dims_mapping = [0, 0, -1]", "dims-mapping-reuse"),
        (
            "[ops.'**.mlp.mul']\ninputs.other = { dims_mapping = [0, 1, -1], shape = [2] }",
            "dims-mapping-rank",
        ),
        ("[ops.'**.mlp.mul']\ninputs.left.parameter = true", "unknown-key"),
        ("[ops.'**.mlp.mul']\npipeline_stage = 2", "bad-stage"),
        (
            "[ops.feed]\noutputs.x = { shape = [2], dims_mapping = [5] }\ntype = 'spread'",
            "reader-exempt",
        ),
    ] {
        assert_eq!(trace(entry).1.faults(), [format!("{want} run.toml:4")], "{entry}");
    }
}

#[test]
fn tied_weights_share_one_layout() {
    let faults = |plan: &str| {
        let config =
            format!("model.path = 'm'\nmesh = {{ names = ['tp'], shape = [2] }}\n[plan]\n{plan}");
        let model =
            r#"{"model_type": "llama", "num_hidden_layers": 1, "tie_word_embeddings": true}"#;
        let report =
            Project::new(&[("run.toml", &config), ("m/config.json", model)]).json("trace run.toml");
        (
            report.faults(),
            report.expr("model.embed_tokens.weight")["outputs"][0]["layout"]["sbp"].clone(),
        )
    };
    let head = "'lm_head.weight'.sbp = 'S0'";
    assert_eq!(faults(head), (vec![], json!("[split_0]")));
    assert_eq!(
        faults(&format!("{head}\n'**.embed_tokens.weight'.sbp = 'S1'")).0,
        ["tied-layouts run.toml:4", "costly-reshard run.toml:5"]
    );
}

#[test]
fn attributes_from_the_config_print_as_paddle_prints_them() {
    let paddles = fixture("layouts/paddle_valid.jsonl");
    let config = "mesh = { names = ['x', 'y'], shape = [2, 2] }\n\
        plan.'linear_0.w_0' = { shape = [8, 16], dims_mapping = [0, -1], \
        process_mesh = [[0, 1], [2, 3]], parameter = true }";
    let want = paddles.iter().find(|case| case["name"] == "linear_0.w_0").unwrap()["str"]
        .as_str()
        .unwrap();
    assert_eq!(
        Project::new(&[("run.toml", config)]).text("trace run.toml --attrs").trim_end(),
        want.replace("id: 7", "id: 0")
    );
}

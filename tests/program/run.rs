//! Running models: against transformers' numbers, and against what PyTorch does with a plan.

use serde_json::json;

use super::*;

const MODELS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/models");
const IDEA: &str = include_str!("../../demo_data/idea.graph");
const ARCHITECTURES: [&str; 14] = [
    "llama",
    "qwen2",
    "qwen3",
    "gpt2",
    "bert",
    "llama3",
    "mistral",
    "qwen2_sliding",
    "gpt2_scaled",
    "bert_masked",
    "both_ways",
    "two_ropes",
    "tied_but_saved",
    "gpt2_aliases",
];

/// A project with the inputs that go with a folder's `expected.json`, and that.
pub fn with_expected(folder: &str) -> (Project, Value) {
    let expected: Value =
        serde_json::from_slice(&std::fs::read(format!("{folder}/expected.json")).unwrap()).unwrap();
    (Project::new(&[("inputs.json", &expected["inputs"].to_string())]), expected)
}

/// Runs `model`, and holds each module's output against the expected one.
#[track_caller]
pub fn assert_outputs(project: &Project, model: &str, expected: &Value) -> Report {
    let outputs = expected["outputs"].as_object().unwrap();
    let watches: String = outputs
        .keys()
        .filter(|name| !name.is_empty())
        .map(|name| format!(" --watch {name}"))
        .collect();
    let report = project.json(&format!("run {model} --inputs inputs.json{watches}"));
    assert_eq!(
        (report.status, &report.json["divergence"]),
        (0, &Value::Null),
        "{model}: {}",
        report.json["diagnostics"]
    );
    let figures = |output: &Value| {
        let ends = ["first", "last"].into_iter().flat_map(|key| output[key].as_array().unwrap());
        ends.chain([&output["mean"], &output["absmax"]])
            .map(|x| x.as_f64().unwrap())
            .collect::<Vec<_>>()
    };
    for (name, want) in outputs {
        let got = &report.json["outputs"][name];
        let tolerance = 1e-4 * want["absmax"].as_f64().unwrap().max(1.0);
        assert_eq!(got["shape"], want["shape"], "{name} of {model}");
        assert!(
            figures(got).iter().zip(figures(want)).all(|(a, b)| (a - b).abs() <= tolerance),
            "{name} of {model}: {got} against {want}"
        );
    }
    report
}

#[test]
fn each_architecture_gives_transformers_outputs_and_loss() {
    for name in ARCHITECTURES {
        let (project, expected) = with_expected(&format!("{MODELS}/{name}"));
        let report = assert_outputs(&project, &format!("{MODELS}/{name}"), &expected);
        if let Some(loss) = expected["loss"].as_f64() {
            assert!((report.json["loss"].as_f64().unwrap() - loss).abs() < 1e-4, "{name}");
        }
    }
}

#[test]
fn standard_plans_agree_with_the_whole_run_across_all_axes() {
    for (name, options) in [
        ("llama", "plan = 'sequence', loss = 'vocab_parallel'"),
        ("qwen2", "plan = 'standard', loss = 'whole'"),
        ("qwen3", "plan = 'sequence'"),
        ("gpt2", "plan = 'standard'"),
        ("bert", "plan = 'standard'"),
    ] {
        for framework in ["torch", "paddle"] {
            let (project, expected) = with_expected(&format!("{MODELS}/{name}"));
            let mesh = "mesh = { names = ['pp', 'dp', 'tp'], shape = [2, 2, 2] }";
            let config = format!(
                "framework = '{framework}'\nmodel.path = '{MODELS}/{name}'\n{mesh}\n\
                 parallel = {{ fsdp = true, {options} }}"
            );
            project.write("run.toml", config);
            let rounding =
                assert_outputs(&project, "run.toml", &expected).json["rounding"].as_f64().unwrap();
            // Partial sums are added in another order, so a real sharded run is never exact.
            assert!(0.0 < rounding && rounding < 1e-5, "{name}: {rounding}");
        }
    }
}

#[test]
fn both_traced_losses_are_transformers_loss() {
    let (project, expected) = with_expected(&format!("{MODELS}/llama3"));
    let labels = expected["inputs"]["labels"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|row| &row.as_array().unwrap()[1..]);
    let counted = labels.filter(|label| **label != -100).count() as f64;
    for loss in ["whole", "vocab_parallel"] {
        let report = project.json(&format!(
            "run {MODELS}/llama3 --inputs inputs.json --watch loss --set parallel.loss={loss}"
        ));
        let mean = report.json["outputs"]["loss"]["mean"].as_f64().unwrap() * 16.0 / counted;
        assert!((mean - expected["loss"].as_f64().unwrap()).abs() < 1e-4, "{loss}");
    }
}

#[test]
fn the_virtual_mesh_goes_wrong_exactly_where_pytorch_does() {
    let tiny = fixture("plans/tp_models.jsonl")
        .into_iter()
        .filter(|case| case["name"].as_str().unwrap().starts_with("tiny"));
    for case in tiny.chain(fixture("plans/mutated.jsonl")) {
        let report = plan::of_case(&case).json(&format!(
            "run run.toml --set loader.max_length={}",
            case["seq"].as_u64().unwrap_or(8)
        ));
        let is_wrong = case["status"] == "error" || case["status"] == "wrong_output";
        assert_eq!(
            report.json["divergence"].is_object(),
            is_wrong,
            "{case}\n{}",
            report.json["diagnostics"]
        );
        if case["name"] == "tiny/tp2/kv-unsharded" {
            let found = &report.json["divergence"];
            assert_eq!(
                (&found["module"], &found["ranks"]),
                (&json!("model.layers.0.self_attn"), &json!([0, 1]))
            );
        }
    }
}

#[test]
fn dp_ranks_whose_batches_differ_in_length_are_each_held_against_their_own() {
    let config = format!(
        "model.path = '{DEMO_MODEL}'\nparallel.plan = 'standard'\n\
         mesh = {{ names = ['pp', 'dp', 'tp'], shape = [2, 2, 2] }}\n\
         loader = {{ batch_size = 1, shuffle = false }}\n\
         task = [{{ path = 't.jsonl', builder = 'text' }}]\n\
         plan.'model.layers.3.self_attn.k_proj' = 'replicate'"
    );
    let project = Project::new(&[
        ("run.toml", &config),
        ("t.jsonl", "{\"text\": [5, 6, 7]}\n{\"text\": [5, 6, 7, 8, 9]}"),
    ]);
    let report = project.json("run run.toml --rank 2");
    assert_eq!(report.json["outputs"][""]["shape"], json!([1, 5, 512]));
    assert_eq!((&report.json["divergence"]["ranks"], report.status), (&json!([4, 5, 6, 7]), 1));
    assert_eq!(project.json("run run.toml --layers 3").json["divergence"], Value::Null);
    assert!(
        project
            .json("run run.toml --set framework=oneflow")
            .faults()
            .contains(&"local-shapes".to_owned())
    );
}

#[test]
fn a_model_that_is_too_large_is_refused_and_can_be_run_shrunk() {
    let model = json!({"model_type": "llama", "hidden_size": 1 << 20, "intermediate_size": 1 << 22,
                       "vocab_size": 64, "num_hidden_layers": 2,
                       "num_attention_heads": 16, "num_key_value_heads": 2});
    let config = "model.path = 'm'\nmesh = { names = ['tp'], shape = [4] }\n\
                  parallel.plan = 'standard'\nloader.max_length = 4";
    let project = Project::new(&[("m/config.json", &model.to_string()), ("run.toml", config)]);
    let refused = project.json("run run.toml");
    assert_eq!((refused.status, &refused.faults()[0][..]), (2, "over-limit"));
    // It keeps its 2 KV heads, and so its fault.
    let shrunk = project.json("run run.toml --shrink");
    assert_eq!(shrunk.json["divergence"]["expr"], "model.layers.0.self_attn.view_1");
    assert!(shrunk.json["diagnostics"].to_string().contains("shrunk to a width of 64"));
}

#[test]
fn bad_weights_name_the_tensor_and_the_file() {
    let read = |name: &str| std::fs::read(format!("{MODELS}/llama/{name}")).unwrap();
    let (weights, config) =
        (read("model.safetensors"), String::from_utf8(read("config.json")).unwrap());
    for (config, weights, said) in [
        (
            config.replace("\"num_hidden_layers\": 2", "\"num_hidden_layers\": 3"),
            &weights[..],
            "no model.layers.2.input_layernorm.weight (and 8 more tensors)",
        ),
        (
            config.replace("\"vocab_size\": 128", "\"vocab_size\": 100"),
            &weights[..],
            "embed_tokens.weight has shape [128,32], but the model needs [100,32]",
        ),
        (config.clone(), &weights[..weights.len() - 4], "no whole safetensors file"),
        (config.clone(), b"version https://git-lfs", "no whole safetensors file"),
    ] {
        let project = Project::new(&[("m/config.json", &config)]);
        project.write("m/model.safetensors", weights);
        let report = project.json("run m --set loader.max_length=4");
        assert_eq!(
            (report.status, report.faults()),
            (2, vec!["bad-weights m/model.safetensors".to_owned()])
        );
        assert!(
            report.json["diagnostics"][0]["message"].as_str().unwrap().contains(said),
            "{}",
            report.json
        );
    }
    let index = json!({"weight_map": {"lm_head.weight": "../elsewhere.safetensors"}});
    let project = Project::new(&[
        ("m/config.json", &config),
        ("m/model.safetensors.index.json", &index.to_string()),
    ]);
    assert_eq!(project.json("run m").faults(), ["bad-weights m/model.safetensors.index.json"]);
}

#[test]
fn a_failing_op_is_named_with_its_operands() {
    let project = Project::new(&[("inputs.json", r#"{"input_ids": [[1, 512]]}"#)]);
    let report = project.json(&format!("run {DEMO_MODEL} --inputs inputs.json"));
    let error = &report.json["diagnostics"][0];
    assert_eq!(
        (report.status, &error["help"]),
        (1, &json!("its operands are input [1,2], weight [512,64]"))
    );
    assert_eq!(
        error["message"],
        "model.embed_tokens.embedding: index 512 lies outside the 512 entries of `weight`"
    );
}

#[test]
fn outputs_are_saved_to_new_files_only() {
    let project = Project::new(&[(
        "c.graph",
        "%c = Constant(f32[2] [1.5, -2.0])\n%y = mul(%c, 2)\nreturn %y",
    )]);
    for (name, start) in [("y.npy", &b"\x93NUMPY"[..]), ("y.safetensors", b"")] {
        assert_eq!(
            [0, 1].map(|_| project.json(&format!("run c.graph --save {name}")).status),
            [0, 2]
        );
        let bytes = std::fs::read(project.path(name)).unwrap();
        assert!(
            bytes.starts_with(start)
                && bytes.ends_with(&[3f32, -4.0].map(f32::to_le_bytes).concat())
        );
    }
}

#[test]
fn a_saved_graph_loads_back_as_the_same_model() {
    for name in ["qwen2", "gpt2", "bert", "llama3"] {
        let (project, expected) = with_expected(&format!("{MODELS}/{name}"));
        let shape = "--set loader.batch_size=2 --set loader.max_length=8";
        assert_eq!(
            project.json(&format!("trace {MODELS}/{name} {shape} --save m.graph")).status,
            0
        );
        assert_eq!(
            project.json("trace m.graph").json,
            project.json(&format!("trace {MODELS}/{name} {shape}")).json
        );
        assert_outputs(&project, &format!("m.graph --set run.weights={MODELS}/{name}"), &expected);
    }
}

#[test]
fn a_graph_file_of_version_1_still_runs() {
    let (project, expected) = with_expected(&format!("{MODELS}/qwen2"));
    assert_outputs(&project, &format!("{MODELS}/qwen2/version1.graph"), &expected);
}

/// MegEngine's first tracer could not replay these.
#[test]
fn keywords_lists_text_and_constants_replay_as_written() {
    let text = "%c = Constant(i64[2,2] [1, 2, 3, 4])\n%x = %c.to(\"float16\")\n\
                %twice = cat([%x, %x], dim=0)\n%y = %twice.sum(keepdim=False, dim=1)\nreturn %y";
    let report = Project::new(&[("m.graph", text)]).json("run m.graph");
    assert_eq!(report.json["outputs"][""]["first"], json!([3.0, 7.0, 3.0, 7.0]));
}

#[test]
fn a_number_added_to_a_partial_in_a_graph_by_hand_counts_on_each_rank() {
    let config = "model.path = 'm.graph'\nmesh = { names = ['tp'], shape = [2] }\n\
                  plan.up = { placements = 'S(0)', local = true }\n\
                  plan.down = { placements = 'S(1)', local = true }";
    let saved_on_windows = format!("\u{feff}{}", IDEA.replace('\n', "\r\n\r\n"));
    let report =
        Project::new(&[("m.graph", &saved_on_windows), ("run.toml", config)]).json("run run.toml");
    assert_eq!(report.faults(), ["diverged run.toml:4", "layout-mismatch run.toml:4"]);
    assert_eq!(report.json["divergence"]["expr"], "add");
}

#[test]
fn a_mistake_in_a_graph_file_is_reported_at_its_line() {
    for (from, to, want) in [
        ("graph 1", "graph 2", "unsupported m.graph:1"),
        ("f32[8,16]", "f32[8,", "bad-graph m.graph:3"),
        ("f32[8,16]", "f32[8,17]", "bad-operands m.graph:6"),
        ("relu(%wide)", "relu(%wider)", "bad-graph m.graph:7"),
        ("relu(", "rellu(", "bad-operands m.graph:7"),
        ("%active =", "%active, %more =", "bad-graph m.graph:7"),
        ("return %y", "", "bad-graph m.graph"),
        ("f32[16,64]", "f32[16,64] tied \"upp\"", "bad-operands m.graph:5"),
        ("f32[16,64]", "f32[16,64] tied \"up\"", "bad-operands m.graph:5"),
        ("\"down\"", "\"up\"", "bad-operands m.graph:5"),
        ("GetAttr(%self, \"up\")", "Input(x)", "bad-operands m.graph"),
    ] {
        assert_eq!(
            Project::new(&[("m.graph", &IDEA.replace(from, to))]).json("trace m.graph").faults(),
            [want]
        );
    }
}

#[test]
fn mixed_types_and_long_sums_give_what_pytorch_does() {
    for (lines, last) in [
        ("%a = Constant(i64[1] [1])\n%b = Constant(f32[1] [0.5])\n%y = cat([%a, %b])", 0.5),
        ("%a = Constant(bool[1] [True])\n%y = add(%a, %a)", 1.0),
        ("%a = arange(200000)\n%y = cumsum(%a, 0)", 199_999.0 * 100_000.0),
        ("%a = Constant(f32[2] [3, inf])\n%b = cumsum(%a, 0)\n%y = select(%b, 0, 0)", 3.0),
    ] {
        let report =
            Project::new(&[("m.graph", &format!("{lines}\nreturn %y"))]).json("run m.graph");
        let values = report.json["outputs"][""]["last"].as_array().unwrap();
        assert_eq!(values.last().unwrap(), last, "{lines}");
    }
}

#[test]
fn a_huge_input_buffer_or_broadcast_is_refused_before_it_is_made() {
    for lines in [
        "%y = Input(x) f32[1000000,1000000,100]",
        "%y = GetAttr(%self, \"b\") f32[1000000,1000000,100] buffer",
        "%x = Input(x) f32[1]\n%y = expand(%x, 100000000000000)",
    ] {
        let report =
            Project::new(&[("m.graph", &format!("{lines}\nreturn %y"))]).json("run m.graph");
        assert_eq!((report.status, report.faults()), (2, vec!["over-limit".to_owned()]), "{lines}");
    }
}

#[test]
fn logits_for_the_last_position_alone_have_no_loss() {
    let text = "%self = Input(self) LlamaForCausalLM\n%ids = Input(input_ids) i64[1,4]\n\
                %labels = Input(labels) i64[1,4]\n%y = full([1, 1, 8], 0, \"f32\")\nreturn %y";
    let inputs = json!({"input_ids": [[1, 2, 3, 4]], "labels": [[1, 2, 3, 4]]}).to_string();
    let report = Project::new(&[("m.graph", text), ("in.json", &inputs)])
        .json("run m.graph --inputs in.json");
    assert_eq!((report.status, &report.json["loss"]), (0, &Value::Null));
}

#[test]
fn attention_with_a_mask_that_is_causal_too_is_refused_as_in_pytorch() {
    let status = |options: &str| {
        let text = format!(
            "%x = Input(x) f32[1,2,4,8]\n%m = Input(m) f32[4,4]\n\
             %y = scaled_dot_product_attention(%x, %x, %x, {options})\nreturn %y"
        );
        Project::new(&[("m.graph", &text)]).json("trace m.graph").status
    };
    assert_eq!(
        ["attn_mask=%m", "is_causal=True", "attn_mask=%m, is_causal=True"].map(status),
        [0, 0, 2]
    );
}

#[test]
fn the_token_losses_shown_are_those_of_the_ranks_own_row() {
    let config = format!(
        "model.path = '{DEMO_MODEL}'\nmesh = {{ names = ['dp'], shape = [2] }}\n\
         loader = {{ batch_size = 1, shuffle = false }}\n\
         task = [{{ path = 't.txt', builder = 'text' }}]"
    );
    let project = Project::new(&[("run.toml", &config), ("t.txt", "QQ\nZZ")]);
    let shown = project.text("run run.toml --rank 1");
    assert!(shown.contains('Z') && !shown.contains('Q'), "{shown}");
}

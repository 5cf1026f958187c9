//! Plans, against what PyTorch and LiBai do with them, and against faults that users have reported.

use serde_json::json;

use super::*;

const TINY: &str = r#""hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2,
    "vocab_size": 256, "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 8"#;

/// `config` on a small Llama, whose `changes` are keys of its config.json.
pub fn project(changes: Value, mesh: &str, config: &str) -> Project {
    let mut model: Value =
        serde_json::from_str(&format!("{{\"model_type\": \"llama\", {TINY}}}")).unwrap();
    model.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    let (names, shape): (Vec<_>, Vec<_>) =
        mesh.split(',').map(|axis| axis.split_once('=').unwrap()).unzip();
    let head =
        format!("model.path = 'm'\nmesh = {{ names = {names:?}, shape = [{}] }}", shape.join(","));
    let config = format!("{head}\nloader = {{ batch_size = 2, max_length = 8 }}\n{config}");
    Project::new(&[("m/config.json", &model.to_string()), ("run.toml", &config)])
}

fn plan(changes: Value, mesh: &str, config: &str) -> Report {
    project(changes, mesh, config).json("plan run.toml")
}

/// The styles of a fixture's plan, as lines under `[plan]`.
pub fn styles(plan: &Value) -> String {
    let cut = "style = 'rowwise', output = 'S(1)', local_output = false";
    let entry = |style: &Value| match (style.as_str(), style.as_object()) {
        (Some("rowwise_seq_out"), _) => format!("{{ {cut} }}"),
        (Some("embedding_rowwise_seq_out"), _) => format!("{{ {cut}, input = 'R' }}"),
        (Some("gather_seq_input" | "gather_seq_hidden_states"), _) => {
            "{ input = 'S(1)', desired_input = 'R' }".to_owned()
        }
        (Some("colwise_seq_in_gather_output"), _) => {
            "{ style = 'colwise', input = 'S(1)', output = 'R' }".to_owned()
        }
        (_, Some(keys)) => format!(
            "{{ {} }}",
            keys.iter()
                .map(|(key, value)| format!("{key} = {value}"))
                .collect::<Vec<_>>()
                .join(", ")
        ),
        _ => style.to_string(),
    };
    let lines = plan
        .as_object()
        .unwrap()
        .iter()
        .map(|(key, style)| format!("'{key}' = {}\n", entry(style)));
    format!("[plan]\n{}", lines.collect::<String>())
}

pub fn of_case(case: &Value) -> Project {
    let retie = format!("parallel.retie = {}\n", case["retied"] != false);
    project(
        case["config"].clone(),
        &format!("tp={}", case["tp"].as_u64().unwrap_or(2)),
        &(retie + &styles(&case["plan"])),
    )
}

impl Report {
    fn collectives(&self) -> Value {
        self.json["collectives"]
            .as_object()
            .unwrap()
            .clone()
            .into_iter()
            .filter(|(_, count)| count != 0)
            .collect()
    }

    /// Holds that there is exactly one error or warning, and gives its message and its help.
    #[track_caller]
    fn only(&self, fault: &str) -> String {
        assert_eq!(self.faults(), [fault], "{}", self.json["diagnostics"]);
        format!(
            "{} / {}",
            self.json["diagnostics"][0]["message"], self.json["diagnostics"][0]["help"]
        )
    }
}

fn layout(report: &Report, name: &str) -> Value {
    report.expr(name)["outputs"][0]["layout"].clone()
}

#[test]
fn verdicts_parameters_and_collectives_are_pytorchs() {
    for case in fixture("plans/tp_models.jsonl") {
        let shape = format!(
            "--set loader.batch_size={} --set loader.max_length={}",
            case["batch"], case["seq"]
        );
        let report = of_case(&case).json(&format!("plan run.toml {shape}"));
        let name = &case["name"];
        assert_eq!(
            (&report.json["params"], &report.json["rank_params"]),
            (&case["total_params"], &case["rank_params"]),
            "{name}"
        );
        assert_eq!(
            report.faults().len(),
            usize::from(case["status"] != "ok"),
            "{name}: {}",
            report.json["diagnostics"]
        );
        if case["status"] == "ok" {
            assert_eq!(report.collectives(), case["forward_collectives"], "{name}");
            for (kind, elements) in case["forward_in_elems"].as_object().unwrap() {
                let traffic = report.json["traffic"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .filter(|row| row["kind"] == *kind);
                assert_eq!(
                    traffic.map(|row| row["bytes"].as_u64().unwrap() / 4).sum::<u64>(),
                    *elements,
                    "{name}"
                );
            }
        }
    }
}

#[test]
fn edited_plans_fail_exactly_where_pytorch_raises_or_goes_wrong() {
    for case in fixture("plans/mutated.jsonl") {
        let report = of_case(&case).json("plan run.toml");
        let mut errors = report.json["diagnostics"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|diagnostic| diagnostic["severity"] == "error");
        let verdict = match report.status {
            0 => "ok",
            _ if errors.all(|error| error["code"] == "grad-partial") => "wrong_grads",
            _ => "wrong",
        };
        let want = case["status"].as_str().filter(|status| ["ok", "wrong_grads"].contains(status));
        assert_eq!(verdict, want.unwrap_or("wrong"), "{case}\n{}", report.json["diagnostics"]);
        // gloo has an all_gather in place of an all_to_all.
        if want.is_some() && report.json["collectives"]["all_to_all"] == 0 {
            assert_eq!(report.collectives(), case["collectives"], "{case}");
        }
    }
}

#[test]
fn layouts_under_oneflow_are_those_of_libais_layers() {
    for case in fixture("layouts/libai_layers.jsonl") {
        let (module, inner) = match case["layer"].as_str().unwrap() {
            "VocabEmbedding" => ("model.embed_tokens", "embedding"),
            "Linear col" => ("model.layers.1.mlp.up_proj", "linear"),
            "Linear row" => ("model.layers.1.mlp.down_proj", "linear"),
            "LMLogits" => ("lm_head", ""),
            "MultiheadAttention" => ("model.layers.1.self_attn", ""),
            _ => continue,
        };
        let axes = ["dp", "tp"]
            .into_iter()
            .filter(|&axis| case[axis] != 1)
            .map(|axis| format!("{axis}={}", case[axis]));
        let mesh = format!("pp={},{}", case["pp"], axes.collect::<Vec<_>>().join(","));
        let config =
            "framework = 'oneflow'\nparallel = { plan = 'standard', loss = 'vocab_parallel' }";
        let report = project(json!({"mlp_bias": true}), &mesh, config).json("trace run.toml");
        for (key, name) in
            [("output", ""), ("inner", inner), ("weight", "weight"), ("bias", "bias")]
        {
            let name = format!("{module}.{name}");
            if let Some(want) =
                case[key]["sbp"].as_array().filter(|_| key == "output" || !inner.is_empty())
            {
                let want =
                    Value::from(want.clone()).to_string().replace('"', "").replace(',', ", ");
                assert_eq!(
                    layout(&report, name.trim_end_matches('.'))["sbp"],
                    want,
                    "{name} of {case}"
                );
            }
        }
    }
}

#[test]
fn each_architectures_standard_plan_is_sound_under_every_framework() {
    let gpt2 = json!({"model_type": "gpt2", "n_embd": 32, "n_head": 4, "n_layer": 2});
    let others =
        ["llama", "mistral", "qwen2", "qwen3", "bert"].map(|name| json!({"model_type": name}));
    for model in others.into_iter().chain([gpt2]) {
        for framework in ["torch", "oneflow", "paddle", "jax"] {
            let report = plan(
                model.clone(),
                "dp=2,tp=2",
                &format!("framework = '{framework}'\nparallel.plan = 'standard'"),
            );
            // Megatron's count: the embedding, two for each layer, and the logits.
            assert_eq!(
                (report.faults(), report.collectives()),
                (vec![], json!({"all_reduce": 5, "all_gather": 1})),
                "{model} {framework}"
            );
        }
    }
    let sequence = fixture("plans/tp_models.jsonl")
        .into_iter()
        .find(|case| case["name"] == "tiny/tp2/sp")
        .unwrap();
    assert_eq!(
        plan(json!({"model_type": "qwen3"}), "tp=2", "parallel.plan = 'sequence'").collectives(),
        sequence["forward_collectives"]
    );
}

#[test]
fn a_vocabulary_parallel_loss_reduces_three_numbers_a_token_and_gathers_nothing() {
    let report =
        plan(json!({}), "tp=2", "parallel = { plan = 'standard', loss = 'vocab_parallel' }");
    let loss = report.json["traffic"]
        .as_array()
        .unwrap()
        .iter()
        .find(|row| row["module"] == "loss")
        .unwrap();
    assert_eq!((report.faults(), report.collectives()), (vec![], json!({"all_reduce": 8})));
    assert_eq!((&loss["count"], &loss["bytes"]), (&json!(3), &json!(3 * 2 * 8 * 4)));
    let said = plan(json!({}), "tp=2", "parallel.loss = 'whole'\nplan.lm_head = 'colwise'")
        .only("layout-mismatch run.toml:5");
    assert!(said.contains("cross_entropy needs all of that dim"), "{said}");
    // Megatron's loss takes the maximum of the logits as it gets them.
    let partial = "parallel.loss = 'vocab_parallel'\n\
                   plan.lm_head = { style = 'rowwise', input = 'R', output = 'P' }";
    let said = plan(json!({}), "tp=2", partial).only("layout-mismatch run.toml:5");
    assert!(said.contains("amax is not linear"), "{said}");
}

#[test]
fn all_axes_together_hold_each_parameter_once() {
    let config = "parallel = { plan = 'standard', fsdp = ['dp', 'cp'] }\n\
                  plan.input_ids.spec = ['dp', 'cp']\nframework = 'jax'";
    let (mesh, model) = ("pp=2,dp=2,cp=2,tp=2", json!({}));
    let report = plan(model, mesh, config);
    let held: u64 =
        report.json["rank_params"].as_array().unwrap().iter().map(|n| n.as_u64().unwrap()).sum();
    // Only the five norms are on both tp ranks.
    assert_eq!((held, report.status), (106_816 + 5 * 64, 0));
    let rows = report.json["traffic"].as_array().unwrap();
    let count = |kind: &str, axis: &str| {
        rows.iter()
            .filter(|row| row["kind"] == kind && row["axis"] == axis)
            .map(|row| row["count"].as_u64().unwrap())
            .sum::<u64>()
    };
    // FSDP gathers each layer once, and what lies outside the layers once on each stage.
    assert_eq!((count("all_gather", "dp+cp"), count("send_recv", "pp")), (4, 1));
}

#[test]
fn memory_follows_the_usual_arithmetic_and_is_held_against_the_device() {
    let memory = |config: &str| plan(json!({"dtype": "bfloat16"}), "dp=4", config);
    let states = |report: Report| {
        ["weights", "gradients", "optimizer"]
            .map(|key| report.json["memory"][key].as_u64().unwrap())
    };
    // The ZeRO paper's 2 + 2 + 12 bytes for each parameter, and its stages 1 and 3.
    let n = 106_816;
    assert_eq!(states(memory("")), [2 * n, 2 * n, 12 * n]);
    assert_eq!(states(memory("memory.shard_optimizer = true")), [2 * n, 2 * n, 3 * n]);
    assert_eq!(states(memory("parallel.fsdp = true")), [n / 2, n / 2, 3 * n]);
    let activations = |config| memory(config).json["memory"]["activations"].as_u64().unwrap();
    assert!(activations("memory.recompute = true") < activations(""));
    let peak = memory("").json["memory"]["peak"].as_u64().unwrap();
    assert!(peak > 16 * n);
    let over = vec!["over-memory run.toml:4".to_owned()];
    for (size, want) in [(peak - 1, (over, 1)), (peak, (vec![], 0))] {
        let report = memory(&format!("memory.device_size = '{size} B'"));
        assert_eq!((report.faults(), report.status), want);
    }
}

/// Faults from the trackers of transformers, PyTorch, torchtitan, NeMo, GPT-NeoX, XLA, OneFlow and
/// Paddle.
#[test]
fn reported_faults_are_each_one_finding_that_names_its_cause() {
    let standard = "parallel.plan = 'standard'\n";
    let by_hand = "[plan]\n'**.up_proj' = 'colwise'\n'**.gate_proj' = 'colwise'\n\
                   '**.down_proj' = 'all_reduce'\n\
                   '**.down_proj.weight' = { placements = 'S(1)', local = true }";
    let (gpt2, tied) =
        (json!({"model_type": "gpt2", "n_layer": 3}), json!({"tie_word_embeddings": true}));
    let check = |model, mesh, config: &str, fault, cause| {
        let said = plan(model, mesh, config).only(fault);
        assert!(said.contains(cause), "{config}\n{said}");
    };
    check(
        json!({"num_key_value_heads": 2}),
        "tp=4",
        standard,
        "heads-split run.toml:4",
        "2 KV heads cannot be sharded 4 ways; tp may be 1 or 2 (in 2 layers)",
    );
    check(
        json!({"num_key_value_heads": 1}),
        "tp=2",
        standard,
        "heads-split run.toml:4",
        "1 KV head cannot be sharded 2 ways",
    );
    check(
        gpt2,
        "tp=2",
        &format!("{standard}plan.'**.c_attn' = 'colwise'"),
        "layout-mismatch run.toml:5",
        "segments = [64, 64, 64]",
    );
    check(
        json!({}),
        "tp=2",
        &format!("{standard}plan.'**.o_proj' = {{ style = 'rowwise', output = 'P' }}"),
        "layout-mismatch run.toml:5",
        "counts 2 times",
    );
    check(
        json!({}),
        "tp=2",
        "plan.'**.gate_proj' = { style = 'rowwise', input = 'R', output = 'P' }",
        "layout-mismatch run.toml:4",
        "silu is not linear",
    );
    check(
        json!({"mlp_bias": true}),
        "tp=2",
        by_hand,
        "layout-mismatch run.toml:8",
        "adds `bias` to its partial sum, so it counts 2 times",
    );
    check(
        json!({"intermediate_size": 129}),
        "tp=2",
        standard,
        "layout-mismatch run.toml:4",
        "ranks take it for 130 and 128",
    );
    check(
        json!({"vocab_size": 5}),
        "tp=4",
        "plan.lm_head = 'colwise_rep'",
        "empty-shard run.toml:4",
        "some are empty",
    );
    check(
        tied.clone(),
        "tp=2",
        &format!("{standard}parallel.retie = false"),
        "tied-layouts run.toml:5",
        "drift apart",
    );
    check(
        tied,
        "tp=2",
        "plan.lm_head = 'colwise_rep'",
        "tied-layouts run.toml:4",
        "is S(0), but it is tied to",
    );
    check(
        json!({"model_type": "qwen3"}),
        "tp=2",
        &format!("{standard}plan.'**.q_norm' = 'replicate'"),
        "grad-partial run.toml:4",
        "q_norm\\\" = \\\"replicated_with_grad_allreduce",
    );
    check(
        json!({}),
        "tp=2",
        "plan.'**.embed_tokens' = 'colwise'",
        "layout-mismatch run.toml:4",
        "rms_norm needs all of that dim",
    );
    check(
        json!({}),
        "tp=2",
        "plan.'**.embed_tokens.weight' = { placements = 'S(0)', local = true }",
        "layout-mismatch run.toml:4",
        "does not know where its shard lies",
    );
    check(
        json!({}),
        "x=4,y=2",
        "framework = 'jax'\n\
         plan.lm_head.spec = [[], ['x', 'y']]\n\
         ops.'lm_head.linear'.inputs.input.dims_mapping = [-1, -1, -1]\n\
         plan.'model.layers.1.mlp.act_fn'.spec = ['y', '', 'x']\n\
         plan.'model.layers.1.mlp.up_proj'.spec = [[], ['x', 'y']]",
        "costly-reshard run.toml:8",
        "mlp.mul: nobody asked for all_to_all(y), all_to_all(x)",
    );
    check(
        json!({}),
        "pp=2",
        "framework = 'oneflow'\nplan.'model.norm.weight'.process_mesh = [0]",
        "stage-mismatch run.toml:5",
        "runs on stage 1, but model.norm.weight lives on stage 0",
    );
    check(
        json!({}),
        "tp=2",
        "plan.'model.norm.weight'.process_mesh = [0, 2]",
        "bad-mesh run.toml:4",
        "no rank 2",
    );
    check(
        json!({"vocab_size": 5}),
        "tp=4",
        "framework = 'paddle'\nplan.'**.embed_tokens.weight'.dims_mapping = [0, -1]",
        "cannot-split run.toml:5",
        "Paddle raises",
    );
    check(
        json!({}),
        "tp=2",
        &format!("{standard}plan.'**.up_proj' = 'colwize'"),
        "bad-style run.toml:5",
        "did you mean `colwise`",
    );
    check(
        json!({}),
        "tp=2",
        "plan.'**.mlp.up_prj' = 'colwise'",
        "no-match run.toml:4",
        "names: `model.layers.*.mlp.up_proj`",
    );
    assert_eq!(plan(json!({}), "tp=2", by_hand).faults(), [""; 0]);
}

#[test]
fn fsdp_cuts_what_tensor_parallelism_left_on_the_rank() {
    let report = project(json!({}), "dp=2,tp=2", "parallel = { plan = 'standard', fsdp = true }")
        .json("trace run.toml");
    // As `fully_shard` over `parallelize_module` prints them.
    for (module, want) in [
        ("up_proj", "(_StridedShard(0, split_factor=2), Shard(0))"),
        ("down_proj", "(Shard(0), Shard(1))"),
    ] {
        assert_eq!(
            layout(&report, &format!("model.layers.0.mlp.{module}.weight"))["placements"],
            want
        );
    }
}

#[test]
fn a_weight_cut_on_its_contracted_dim_is_reduced_unasked_under_oneflow() {
    let report = project(
        json!({}),
        "tp=4",
        "framework = 'oneflow'\nplan.'**.gate_proj.weight'.sbp = 'split_1'",
    )
    .json("trace run.toml");
    let moves = |name: &str| report.expr(&format!("model.layers.1.mlp.{name}"))["moves"][0].clone();
    let [slice, reduce] = ["gate_proj.linear", "act_fn.silu"]
        .map(moves)
        .map(|movement| json!([movement["kind"], movement["inferred"], movement["bytes"]]));
    assert_eq!(
        (slice, reduce),
        (json!(["slice", true, 16 * 64 * 4]), json!(["all_reduce", true, 16 * 128 * 4]))
    );
}

#[test]
fn two_faults_in_every_layer_are_two_findings_and_the_rest_is_still_laid_out() {
    let config = "parallel.plan = 'standard'\n[plan]\n'**.k_proj' = 'replicate'\n\
                  '**.up_proj' = 'colwise_rep'";
    let report = project(json!({"num_hidden_layers": 126}), "tp=2", config).json("trace run.toml");
    assert_eq!(report.faults().len(), 2, "{}", report.json["diagnostics"]);
    for finding in &report.json["diagnostics"].as_array().unwrap()[..2] {
        assert!(finding["message"].as_str().unwrap().ends_with("(in 126 layers)"), "{finding}");
    }
    assert_eq!(report.expr("model.layers.7.mlp.mul")["outputs"][0]["in_doubt"], true);
    assert_eq!(report.expr("model.norm")["outputs"][0]["in_doubt"], false);
}

#[test]
fn every_example_that_explain_gives_has_its_fault() {
    let (project, mut examples) = (Project::new(&[]), 0);
    let mut model: Value = serde_json::from_str(
        &std::fs::read_to_string(format!("{DEMO_MODEL}/config.json")).unwrap(),
    )
    .unwrap();
    for code in project.json("explain").json["codes"].as_array().unwrap() {
        let code = code.as_str().unwrap();
        let Some(example) =
            project.json(&format!("explain {code}")).json["example"].as_str().map(str::to_owned)
        else {
            continue;
        };
        model["tie_word_embeddings"] = code.contains("tied").into();
        project.write("m/config.json", model.to_string());
        project.write("run.toml", format!("model.path = 'm'\n{example}"));
        let found = project.json("plan run.toml").json["diagnostics"].clone();
        assert_eq!(found[0]["code"], code, "{found}");
        examples += 1;
    }
    assert_eq!(examples, include_str!("../../docs/verdicts.md").matches("```toml").count());
}

#[test]
fn stages_go_by_the_layers_that_are_traced() {
    // GPT-2 has 12 layers by default: 12 d² + 13 d parameters each, and 2 d in the final norm.
    let config =
        "model = { path = 'm', class = 'GPT2Model' }\nmesh = { names = ['pp'], shape = [2] }";
    let project = Project::new(&[("m/config.json", "{}"), ("run.toml", config)]);
    let d = 768;
    assert_eq!(
        project.json("plan run.toml").json["rank_params"][1],
        6 * (12 * d * d + 13 * d) + 2 * d
    );
}

#[test]
fn a_plain_scalar_that_is_partial_is_not_reduced_by_a_dtensor_beside_it() {
    let graph = "%x = Input(x) f32[4]\n%w = GetAttr(%self, \"w\") f32[4]\n\
                 %total = sum(%x)\n%y = div(%w, %total)\nreturn %y";
    let config = "model.path = 'm.graph'\nmesh = { names = ['tp'], shape = [2] }\n\
                  plan.x = { placements = 'S(0)', local = true }\nplan.w.placements = 'R'";
    let report = Project::new(&[("m.graph", graph), ("run.toml", config)]).json("plan run.toml");
    assert!(report.only("layout-mismatch run.toml:3").contains("taken to be replicated"));
}

/// `parallelize_module` matches each part with `fnmatch`, and raises on a second style or a Conv1D.
#[test]
fn keys_that_pytorch_reads_otherwise_are_noted() {
    let mlp = |first: &str| {
        format!("[plan]\n'{first}' = 'colwise'\n'model.layers.*.mlp.down_proj' = 'rowwise'")
    };
    let gpt2 = json!({"model_type": "gpt2", "n_layer": 1, "n_embd": 16, "n_head": 2});
    let conv =
        "[plan]\n'transformer.h.*.mlp.c_fc' = 'colwise'\n'transformer.h.*.mlp.c_proj' = 'rowwise'";
    for (model, config, note, export_status) in [
        (json!({}), &mlp("model.layers.*.mlp.[gu]*_proj")[..], None, 0),
        (json!({}), &mlp("model.layers.*.mlp.*_proj"), Some("has two styles"), 0),
        (json!({}), &mlp("**.mlp.[!d]*_proj"), Some("takes `**` for a single"), 0),
        (gpt2, conv, Some("is a Conv1D"), 2),
    ] {
        let project = project(model, "tp=2", config);
        let report = project.json("plan run.toml");
        let notes = report.json["diagnostics"].as_array().unwrap().iter();
        let notes: Vec<_> = notes.filter(|note| note["code"] == "pytorch-differs").collect();
        assert_eq!((report.faults().len(), notes.len()), (0, note.iter().len()), "{notes:?}");
        assert!(note.is_none_or(|text| notes[0].to_string().contains(text)), "{notes:?}");
        assert_eq!(project.json("export run.toml").status, export_status);
    }
}

#[test]
fn the_help_names_the_style_or_the_key_that_was_meant() {
    for (entries, help) in [
        ("'lm_head' = 'ColwiseParallel()'", "did you mean `colwise`?"),
        ("'mlp.up_proj' = 'colwise'", "try `model.layers.*.mlp.up_proj`"),
        ("'model.layers.*.mlp.*_proj' = 'colwise'", "use rowwise"),
    ] {
        let report = plan(json!({}), "tp=2", &format!("[plan]\n{entries}")).json;
        assert!(report["diagnostics"].to_string().contains(help), "{}", report["diagnostics"]);
    }
}

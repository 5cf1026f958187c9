//! Exports and checkpoints as jobs really save them, and what PyTorch demands of their weights.

use serde_json::json;

use super::*;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");

fn project(model: &str, settings: &str) -> Project {
    Project::new(&[("run.toml", &format!("model.path = '{FIXTURES}/{model}'\n{settings}"))])
}

fn codes(project: &Project, line: &str) -> Vec<String> {
    let all = project.json(line).json["diagnostics"].take();
    all.as_array().unwrap().iter().map(|found| found["code"].as_str().unwrap().into()).collect()
}

#[test]
fn an_export_with_frozen_weights_and_narrow_types_costs_and_runs_as_in_pytorch() {
    let (project, want) = (project("training/adapters.pt2", ""), fixture("training/adapters.json"));
    project.write("inputs.json", want[0]["inputs"].to_string());
    let mean = project.json("run run.toml --inputs inputs.json").json["outputs"][""]["mean"].take();
    assert!((mean.as_f64().unwrap() - want[0]["mean"].as_f64().unwrap()).abs() < 1e-4);

    assert_eq!(project.json("trace run.toml --save saved.graph").status, 0);
    for model in ["run.toml", "saved.graph"] {
        let memory = project.json(&format!("plan {model}")).json["memory"].take();
        assert!(
            ["gradients", "optimizer"].iter().all(|key| memory[key] == want[0][key]),
            "{memory}"
        );
    }
}

#[test]
fn an_export_of_fake_tensors_runs_on_random_weights() {
    assert_eq!(project("training/fake.pt2", "").json("run run.toml").json["random_weights"], true);
}

#[test]
fn what_a_plan_cannot_do_with_its_weights_is_told_from_what_it_can() {
    const FSDP: &str = "mesh = { names = ['dp'], shape = [2] }\nparallel.fsdp = true";
    const TP: &str = "mesh = { names = ['dp', 'tp'], shape = [2, 2] }\nparallel.plan = 'standard'";
    let (adapters, llama, gpt2) = ("training/adapters.pt2", "jobs/model", "models/gpt2_scaled");
    let (stages, both) =
        ("mesh = { names = ['pp'], shape = [2] }", format!("{TP}\nparallel.fsdp = true"));
    for (code, cases) in [
        ("fsdp-dtypes", [("training/unfrozen.pt2", FSDP), (adapters, FSDP)]),
        ("fixed-sizes", [(adapters, "loader.max_length = 4"), (adapters, "loader.max_length = 3")]),
        ("mixed-parameters", [(llama, TP), (llama, &both)]),
        ("tied-across-stages", [(gpt2, stages), (gpt2, FSDP)]),
    ] {
        let found =
            cases.map(|(model, settings)| codes(&project(model, settings), "plan run.toml"));
        assert_eq!(found.map(|codes| codes.iter().any(|it| it == code)), [true, false], "{code}");
    }
}

#[test]
fn weights_are_found_under_a_jobs_own_keys_and_with_metadata_for_each_rank() {
    let project = project("jobs/model", "loader = { batch_size = 1, max_length = 4 }");
    let nested = format!("run run.toml --set run.weights={FIXTURES}/training/nested");
    let [whole, nested] =
        ["run run.toml", &nested].map(|line| project.json(line).json["outputs"].take());
    assert!(whole[""]["mean"].is_number() && whole == nested);
}

#[test]
fn weights_that_transformers_would_drop_or_untie_are_named() {
    for (model, want) in [
        ("gpt2_aliases", &["unused-weights"][..]),
        ("tied_but_saved", &["tied-differ"]),
        ("gpt2_scaled", &[]),
    ] {
        let line = format!("tensors {FIXTURES}/models/{model} --config run.toml");
        assert_eq!(codes(&project(&format!("models/{model}"), ""), &line), want);
    }
}

#[test]
fn quantized_weights_are_not_run_as_if_they_were_plain() {
    let project = Project::new(&[]);
    let read = |name| std::fs::read(format!("{FIXTURES}/jobs/model/{name}")).unwrap();
    let mut card: Value = serde_json::from_slice(&read("config.json")).unwrap();
    card["quantization_config"] = json!({"quant_method": "fp8"});
    project.write("m/config.json", card.to_string());
    project.write("m/model.safetensors", read("model.safetensors"));
    let report = project.json("run m");
    assert!(report.status > 0 && report.faults()[0].starts_with("unsupported"));
}

#[test]
fn a_mask_and_an_offload_take_a_weight_off_ranks_and_off_the_device() {
    let plan = |keys: &str| {
        let settings = format!(
            "framework = 'paddle'\nmesh = {{ names = ['dp', 'tp'], shape = [2, 2] }}\n\
             plan.'model.norm.weight' = {{ dims_mapping = [-1], {keys} }}"
        );
        project("models/mistral", &settings).json("plan run.toml")
    };
    let figure = |report: &Report, path| report.json.pointer(path).unwrap().as_u64().unwrap();
    let (masked, offloaded) =
        (plan("shard_mask = [[1, 1], [0, 1]]"), plan("offload_device = 'cpu'"));
    // The norm has 16 elements, in f16.
    assert_eq!(figure(&masked, "/rank_params/3") - figure(&masked, "/rank_params/2"), 16);
    assert_eq!(figure(&masked, "/memory/weights") - figure(&offloaded, "/memory/weights"), 32);
    for keys in ["shard_mask = [1, 0]", "shard_mask = [1, 1, 2, 1]", "offload_device = 'disk'"] {
        assert_eq!(plan(keys).faults(), ["bad-value run.toml:4"], "{keys}");
    }
}

#[test]
fn a_summed_gradient_is_judged_where_its_weight_meets_the_activations() {
    const GRAPH: &str = r#"%x = Input(x) f32[4,8]
        %up = GetAttr(%self, "up") Linear
        %u = CallMethod(%up, __call__)(%x)
            %i = Input(input) f32[4,8]
            %v = GetAttr(%self, "weight") f32[8,8]
            %o = linear(%i, %v)
            return %o
        %norm = GetAttr(%self, "norm") Norm
        %y = CallMethod(%norm, __call__)(%u)
            %h = Input(h) f32[4,8]
            %w = GetAttr(%self, "weight") f32[8]
            %scale = add(%w, 1.0)
            %z = mul(%h, %scale)
            return %z
        return %y"#;
    // Behind a colwise layer with its output sharded by rows, each rank sees other rows.
    for (output, is_overcounted) in [("S(0)", false), ("R", true)] {
        let config = format!(
            "model.path = 'm.graph'\nmesh = {{ names = ['tp'], shape = [2] }}\n[plan]\n\
             up = {{ style = 'colwise', output = '{output}' }}\nnorm = 'replicated_with_grad_allreduce'"
        );
        let codes =
            codes(&Project::new(&[("m.graph", GRAPH), ("run.toml", &config)]), "plan run.toml");
        assert_eq!(codes.contains(&"grad-overcounted".to_owned()), is_overcounted, "{codes:?}");
    }
}

#[test]
fn a_local_shard_may_pass_through_a_norm_but_not_set_the_sequences_length() {
    let local_norm = "{ style = 'sequence_parallel', local_output = true }";
    let local_embedding = "{ style = 'rowwise', input = 'R', output = 'S(1)' }";
    for (model, preset, entry, is_sound) in [
        ("models/qwen3", "standard", format!("'**.[qk]_norm' = {local_norm}"), true),
        ("models/qwen3", "standard", format!("'**.input_layernorm' = {local_norm}"), false),
        ("jobs/model", "sequence", format!("'**.embed_tokens' = {local_embedding}"), false),
    ] {
        let settings = format!(
            "mesh = {{ names = ['tp'], shape = [2] }}\nparallel.plan = '{preset}'\n[plan]\n{entry}"
        );
        let faults = project(model, &settings).json("plan run.toml").faults();
        let want = (!is_sound).then_some("layout-mismatch run.toml:5");
        assert_eq!(faults.first().map(String::as_str), want, "{entry}");
    }
}

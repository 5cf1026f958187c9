//! Checkpoints, captures and exported plans, on what a 4-process job wrote.

use std::path::Path;

use serde_json::{Value, json};

use super::*;

const JOBS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/jobs");

fn copy(from: &Path, to: &Path) {
    std::fs::create_dir_all(to).unwrap();
    for entry in from.read_dir().unwrap().map(Result::unwrap) {
        match entry.path().is_dir() {
            true => copy(&entry.path(), &to.join(entry.file_name())),
            false => _ = std::fs::copy(entry.path(), to.join(entry.file_name())).unwrap(),
        }
    }
}

fn jobs() -> Project {
    let project = Project::new(&[]);
    copy(JOBS.as_ref(), &project.path(""));
    project
}

impl Project {
    fn replace(&self, name: &str, old: &str, new: &str) {
        let mut bytes = std::fs::read(self.path(name)).unwrap();
        let at = bytes.windows(old.len()).position(|window| window == old.as_bytes()).unwrap();
        bytes.splice(at..at + old.len(), new.bytes());
        self.write(name, bytes);
    }

    pub fn assert_says(&self, line: &str, words: &[&str]) {
        let text = self.text(line).split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(words.iter().all(|word| text.contains(word)), "{line}: {text}");
    }
}

#[test]
fn a_checkpoints_placements_are_inferred_and_its_values_equal_the_models() {
    let project = jobs();
    let [saved, whole] = ["fsdp-checkpoint", "model/model.safetensors"]
        .map(|path| project.json(&format!("tensors {path} --stats")).json["tensors"].take());
    for (name, tensor) in whole.as_object().unwrap() {
        assert!(
            (saved[name]["sum"].as_f64().unwrap() - tensor["sum"].as_f64().unwrap()).abs() < 1e-9,
            "{name}"
        );
    }
    let placements = |name: &str| {
        saved[format!("model.layers.0.mlp.{name}.weight")]["layout"]["placements"].to_string()
    };
    assert!(placements("up_proj").contains("_StridedShard"));
    assert!(placements("down_proj").contains("Shard(0), Shard(1)"));
    let outputs = |line| project.json(line).json["outputs"].take();
    assert_eq!(
        outputs("run fsdp.toml --set run.weights=fsdp-checkpoint"),
        outputs("run fsdp.toml")
    );
    project.assert_says("tensors fsdp-checkpoint --show lm_head.weight", &["__3_0.distcp", "mean"]);
}

#[test]
fn a_checkpoint_is_held_against_the_config() {
    let project = jobs();
    assert!(project.json("tensors fsdp-checkpoint --config fsdp.toml").faults().is_empty());
    assert_eq!(
        project.json("tensors fsdp-checkpoint --config standard.toml").faults(),
        ["saved-layout fsdp-checkpoint"]
    );
    project.replace("model/config.json", "\"vocab_size\": 32", "\"vocab_size\": 64");
    project.assert_says(
        "tensors fsdp-checkpoint --config fsdp.toml",
        &["bad-weights", "the model needs [64,8]"],
    );
}

#[test]
fn lost_files_are_named_though_listing_reads_none() {
    let project = jobs();
    let file = "fsdp-checkpoint/__1_0.distcp";
    project.write(file, vec![0; std::fs::metadata(project.path(file)).unwrap().len() as usize]);
    assert_eq!(project.json("tensors fsdp-checkpoint").status, 0);
    project.assert_says("tensors fsdp-checkpoint --stats", &[file, "cannot be read"]);
    project.write(file, "short");
    project.assert_says("tensors fsdp-checkpoint", &[file, "cut short"]);
    std::fs::remove_file(project.path(file)).unwrap();
    project.assert_says("tensors fsdp-checkpoint", &[file, "missing"]);
    project.replace("fsdp-checkpoint/.metadata", "__0_0.distcp", "../_0.distcp");
    project.assert_says("tensors fsdp-checkpoint", &["no file in the checkpoint's folder"]);
}

#[test]
fn gaps_overlaps_and_nans_are_found_in_safetensors_shards() {
    let shard = |offset: usize, value: f32| {
        let sharding = json!({"w": {"saved_offsets": [offset]}}).to_string();
        let tensor = json!({"dtype": "F32", "shape": [2], "data_offsets": [0, 8]});
        let header =
            json!({"__metadata__": {"DCP_SHARDING_INFO": sharding}, "w": tensor}).to_string();
        [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &value.to_le_bytes().repeat(2)]
            .concat()
    };
    let project = Project::new(&[]);
    project.write("saved/a.safetensors", shard(0, 1.0));
    for (offset, value, words) in [
        (3, 1.0, "a gap of 1 element"),
        (1, 1.0, "overlap"),
        (2, f32::NAN, "first in its chunk at [2]"),
        (2, 3.0, "mean 2"),
    ] {
        project.write("saved/b.safetensors", shard(offset, value));
        project.assert_says("tensors saved --stats", &[words]);
    }
    project.replace("saved/b.safetensors", "F32", "I32");
    project.assert_says("tensors saved", &["w is in another file too"]);
}

#[test]
fn an_f64_past_the_range_of_f32_is_finite() {
    let values = [1e300_f64, -0.1].map(f64::to_le_bytes).concat();
    let tensor = safetensors::tensor::TensorView::new(safetensors::Dtype::F64, vec![2], &values);
    let project = Project::new(&[]);
    project.write("w.safetensors", safetensors::serialize([("w", tensor.unwrap())], None).unwrap());
    let Report { status, json } = project.json("tensors w.safetensors --stats");
    let range = ["min", "max"].map(|key| json["tensors"]["w"][key].as_f64());
    assert_eq!((status, range), (0, [Some(-0.1), Some(1e300)]));
}

#[test]
fn a_sound_job_equals_its_prediction() {
    let report = jobs().json("diff standard.toml standard");
    assert_eq!(report.json, json!({"steps": [0], "first_difference": null, "diagnostics": []}));
}

#[test]
fn a_copy_of_a_step_does_not_stand_in_for_it() {
    let project = jobs();
    copy(&project.path("world-rank/step0"), &project.path("standard/step0.old"));
    assert_eq!(project.json("diff standard.toml standard").status, 0);
}

#[test]
fn what_only_one_side_has_is_named_once() {
    let project = jobs();
    for step in ["renamed/step0", "renamed/step1"] {
        copy(&project.path("standard/step0"), &project.path(step));
        for rank in 0..4 {
            for ending in ["json", "safetensors"] {
                let file = format!("{step}/rank{rank}.{ending}");
                project.replace(&file, "batch/labels", "batch/target");
            }
        }
    }
    copy(&project.path("standard/step0"), &project.path("standard/step1"));
    project.assert_says("diff standard.toml renamed --step 0", &["the config builds no target"]);
    assert_eq!(project.text("diff standard renamed").matches("batch/target").count(), 1);
}

#[test]
fn each_planted_fault_is_named() {
    let project = jobs();
    for expected in ["standard.toml", "standard"] {
        project.assert_says(
            &format!("diff {expected} world-rank"),
            &["tp-data-differs", "ranks 1 and 0", "batch-differs"],
        );
        project.assert_says(
            &format!("diff {expected} other-norm"),
            &["output-differs", "model.layers.1.mlp is off"],
        );
    }
    project.assert_says("diff fsdp.toml standard", &["placement-differs", "embed_tokens"]);
    project.assert_says(
        "diff standard.toml standard --set loader.seed=1",
        &["batch-differs", "input_ids[0,0]"],
    );
    project.assert_says(
        "diff standard.toml standard --set run.weights=random",
        &["not-compared", "other values"],
    );
    project.assert_says(
        "diff standard.toml standard --set mesh.shape=[4,1]",
        &["the job's mesh is dp=2"],
    );
}

#[test]
fn a_capture_alone_shows_faults_between_its_ranks() {
    let project = jobs();
    assert_eq!(project.json("check standard").status, 0);
    let file = |rank: usize, ending| format!("standard/step0/rank{rank}.{ending}");
    let mut index: Value =
        serde_json::from_slice(&std::fs::read(project.path(&file(1, "json"))).unwrap()).unwrap();
    index["parameters"]["model.norm.weight"]["sums"][0] = 8.001.into();
    project.write(&file(1, "json"), index.to_string());
    std::fs::copy(project.path(&file(0, "safetensors")), project.path(&file(2, "safetensors")))
        .unwrap();
    std::fs::remove_file(project.path(&file(3, "json"))).unwrap();
    let faults = [
        "ranks-missing standard/step0/",
        "dp-data-same standard/step0/rank2.json",
        "replicas-drifted standard/step0/rank1.json",
    ];
    assert_eq!(project.json("check standard").faults(), faults);
}

#[test]
fn a_damaged_or_newer_capture_is_refused() {
    let project = jobs();
    project.write("standard/step0/rank2.safetensors", "half");
    project.assert_says(
        "diff standard.toml standard",
        &["bad-capture", "half written", "rank2.safetensors"],
    );
    project.replace("standard/step0/rank0.json", "\"version\": 1", "\"version\": 3");
    project.assert_says("diff standard.toml standard", &["versions 1 to 2, not 3"]);
    project.assert_says("diff standard.toml model", &["no step has been captured"]);
}

#[test]
fn export_writes_the_plan_and_refuses_what_pytorch_cannot_run() {
    let project = jobs();
    project.assert_says(
        "export fsdp.toml",
        &["\"model.layers.*.self_attn.q_proj\": tp.ColwiseParallel(),", "= (\"dp\",)"],
    );
    project.assert_says("export fsdp.toml --set framework=oneflow", &["unsupported"]);
    project.assert_says("export fsdp.toml --set mesh.shape=[1,4]", &["heads-split"]);
    project.assert_says("export --helper", &["class Capture"]);
    project.write("taken.py", "mine");
    assert_eq!(project.json("export fsdp.toml --save taken.py").status, 2);
    assert_eq!(std::fs::read(project.path("taken.py")).unwrap(), b"mine");
}

#[test]
fn a_wrappers_name_before_every_parameter_changes_no_comparison() {
    let project = jobs();
    for rank in 0..4 {
        let name = format!("standard/step0/rank{rank}.json");
        let mut capture: Value =
            serde_json::from_slice(&std::fs::read(project.path(&name)).unwrap()).unwrap();
        let parameters = capture["parameters"].as_object().unwrap().clone().into_iter();
        capture["parameters"] =
            parameters.map(|(name, it)| (format!("module.{name}"), it)).collect();
        project.write(&name, capture.to_string());
    }
    assert!(!project.text("diff standard.toml standard").contains("not-compared"));
}

impl Project {
    /// Changes the index of each rank of a capture's step 0.
    fn edit_indexes(&self, capture: &str, edit: impl Fn(usize, &mut Value)) {
        for rank in 0..4 {
            let name = format!("{capture}/step0/rank{rank}.json");
            let mut index =
                serde_json::from_slice(&std::fs::read(self.path(&name)).unwrap()).unwrap();
            edit(rank, &mut index);
            self.write(&name, index.to_string());
        }
    }

    fn codes(&self, line: &str) -> Vec<String> {
        let found = self.json(line).json["diagnostics"].take();
        found.as_array().unwrap().iter().map(|it| it["code"].as_str().unwrap().to_owned()).collect()
    }
}

#[test]
fn a_capture_of_version_1_opens_whole_beside_one_of_version_2() {
    let project = jobs();
    project.edit_indexes("standard", |_, index| assert_eq!(index["version"], 1));
    // Each field and output of the newer capture is found in the older one, with the same values.
    assert_eq!(project.codes("diff standard backward/standard"), ["not-compared"]);
    project.assert_says("diff standard backward/standard", &["gradients are not compared"]);
    project.assert_says("diff backward/standard other-norm", &["model.layers.1.mlp is off"]);
}

#[test]
fn sound_gradients_equal_the_prediction_and_each_other_under_any_layout() {
    let project = jobs();
    for line in ["diff standard.toml backward/standard", "diff fsdp.toml backward/fsdp"] {
        assert_eq!(project.codes(line), [""; 0], "{line}");
    }
    assert_eq!(project.codes("diff backward/standard backward/fsdp"), ["placement-differs"]);
    let partial = "diff standard.toml backward/partial --set parallel.plan=sequence";
    assert_eq!(project.codes(partial), [""; 0]);
    std::fs::remove_file(project.path("backward/partial/step0/rank1.json")).unwrap();
    project.assert_says(partial, &["too little of that of model.norm.weight"]);
}

#[test]
fn the_first_wrong_gradient_is_named_in_backward_order() {
    let project = jobs();
    // The job scales the gradient that leaves the last layer's activation function. Of the 25
    // weights, only the head, the last norm and that layer's down_proj and up_proj escape it.
    let words = ["wrong-gradient", "model.layers.1.mlp.gate_proj.weight has norm", "first of 21"];
    for expected in ["standard.toml", "backward/standard", "backward/fsdp"] {
        project.assert_says(&format!("diff {expected} backward/steep"), &words);
    }
    project.edit_indexes("backward/steep", |_, index| {
        let gradients = index["gradients"].as_object_mut().unwrap();
        gradients.values_mut().for_each(|gradient| gradient["has_values"] = false.into());
    });
    for expected in ["standard.toml", "backward/standard", "backward/fsdp"] {
        project.assert_says(&format!("diff {expected} backward/steep"), &words);
    }
}

#[test]
fn a_weight_that_only_one_side_trains_is_named() {
    let project = jobs();
    project.assert_says(
        "diff standard.toml backward/standard --set parallel.frozen=[\"model.norm.weight\"]",
        &["model.norm.weight exists, but the config freezes"],
    );
    project.edit_indexes("backward/standard", |_, index| {
        index["gradients"].as_object_mut().unwrap().remove("model.norm.weight");
    });
    for expected in ["standard.toml", "backward/fsdp"] {
        let line = format!("diff {expected} backward/standard");
        project.assert_says(&line, &["model.norm.weight is missing"]);
    }
}

#[test]
fn gradients_that_cannot_be_predicted_are_not_called_right() {
    let project = jobs();
    let line = "diff standard.toml backward/steep";
    project
        .assert_says(&format!("{line} --set run.weights=random"), &["gradients are not compared"]);
    project.edit_indexes("backward/steep", |_, index| index["batches"] = 2.into());
    project.assert_says(line, &["in what could be compared", "several batches"]);
}

#[test]
fn a_capture_alone_shows_unreduced_and_non_finite_gradients_in_the_panes() {
    let project = jobs();
    project.edit_indexes("backward/standard", |rank, index| {
        index["gradients"]["model.norm.weight"]["sums"] =
            json!([1.0, if rank == 3 { 49 } else { 9 }]);
        index["gradients"]["model.embed_tokens.weight"]["sums"] = Value::Null;
    });
    project.assert_says(
        "check backward/standard",
        &[
            "model.norm.weight is replicated over dp, but has norm 7, not 3",
            "embed_tokens.weight has NaNs",
        ],
    );
    let mut session = super::terminal::Session::start(&project, &["backward/standard"], &[]);
    session.wait_for("batch/input_ids");
    session.press(":tensor gradient/model.norm.weight\r");
    session.wait_for("local norm");
    session.wait_for("wrong-gradient");
}

#[test]
fn a_job_that_dies_in_its_forward_pass_leaves_each_ranks_batch() {
    let project = jobs();
    project.assert_says(
        "diff standard.toml backward/killed",
        &["in what could be compared", "has not ended on ranks 0, 1, 2, 3"],
    );
    project
        .assert_says("diff standard.toml backward/killed --set loader.seed=1", &["batch-differs"]);
}

#[test]
fn damaged_gradients_are_refused() {
    let project = jobs();
    project.edit_indexes("backward/steep", |_, index| {
        index["gradients"]["lm_head.weight"]["shape"] = json!([1u64 << 40, 8]);
    });
    project.assert_says("diff backward/fsdp backward/steep", &["not-compared", "lm_head.weight"]);
    project.assert_says("diff backward/steep backward/steep", &["bad-capture", "another shape"]);
    std::fs::remove_file(project.path("backward/fsdp/step0/rank2.gradients.safetensors")).unwrap();
    project.assert_says("check backward/fsdp", &["half written", "rank2.gradients.safetensors"]);
}

#[test]
fn export_writes_each_setting_or_says_that_it_does_not() {
    let project = jobs();
    for (setting, words) in [
        ("parallel.frozen=[\"lm_head.*\"]", "FROZEN: tuple[str, ...] = (\"lm_head.weight\",)"),
        ("parallel.param_dtype=bf16", "PARAM_DTYPE: torch.dtype | None = torch.bfloat16"),
        ("parallel.reduce_dtype=f16", "REDUCE_DTYPE: torch.dtype | None = torch.float16"),
        ("parallel.reshard_after_forward=false", "RESHARD_AFTER_FORWARD: bool = False"),
        ("memory.recompute=true", "RECOMPUTE: bool = True"),
        ("parallel.loss=vocab_parallel", "# Not applied here: parallel.loss"),
    ] {
        project.assert_says(&format!("export fsdp.toml --set {setting}"), &[words]);
        assert!(!project.text("export fsdp.toml").contains(words), "{setting}");
    }
    project.assert_says(
        "export standard.toml --set memory.shard_optimizer=true --save plan.py",
        &["not applied memory.shard_optimizer"],
    );
    let hsdp =
        |names| format!("export fsdp.toml --set mesh.shape=[2,2,2] --set mesh.names={names}");
    project.assert_says(
        &hsdp(r#"["dp_replicate","dp_shard","tp"]"#),
        &["(\"dp_replicate\", \"dp_shard\")"],
    );
    project.assert_says(&hsdp(r#"["dp_shard","dp_replicate","tp"]"#), &["swap the two axes"]);
    let units = "[plan]\n\"model.layers.*.self_attn.k_proj\" = \"unit_colwise\"\n\
                 \"model.layers.*.self_attn.v_proj\" = \"unit_colwise\"";
    let config = std::fs::read_to_string(project.path("standard.toml")).unwrap();
    project.write("units.toml", format!("{config}\n{units}"));
    project.assert_says("export units.toml", &["k_proj\": tp.ColwiseParallel()"]);
    project.assert_says("export units.toml --set mesh.shape=[1,4]", &["unit_colwise copies heads"]);
}

/// A tiny model of the zoo on two axes of 2 ranks, with `parallel` as that table.
fn zoo(model: &str, axes: [&str; 2], parallel: &str) -> Project {
    let path = json!(format!("{}/tests/fixtures/zoo/{model}", env!("CARGO_MANIFEST_DIR")));
    let project = Project::new(&[]);
    let mesh = format!("mesh = {{ names = {axes:?}, shape = [2, 2] }}");
    project.write("run.toml", format!("{mesh}\nmodel.path = {path}\n[parallel]\n{parallel}"));
    project
}

#[test]
fn export_adds_code_only_for_what_a_plan_uses() {
    let additions = ["class ShardedWeights", "def deal_out_experts", "def shard_sequence"];
    for (model, axis, parallel, added, words) in [
        ("granite", "tp", "plan = 'standard'", [false; 3], "tp.RowwiseParallel()"),
        ("glm4", "tp", "plan = 'standard'", [true, false, false], "PackedColwise(parts=2)"),
        ("gpt_oss", "tp", "plan = 'standard'", [true, false, false], "{\"sinks\": Shard(0)}"),
        ("deepseek_v3", "tp", "plan = 'standard'", [true, false, false], "RotaryKey(width=4)"),
        ("mixtral", "tp", "plan = 'standard'\nep = 4", [true, true, false], "\"ep\": 4,"),
        ("granite", "cp", "fsdp = true", [false, false, true], "\"dp_cp\": (\"dp\", \"cp\")"),
        ("granite", "cp", "context = 'all_gather'", [false, false, true], "= \"allgather\""),
    ] {
        let report = zoo(model, ["dp", axis], parallel).json("export run.toml").json;
        let python = report["python"].as_str().unwrap_or_else(|| panic!("{model}: {report}"));
        assert_eq!(additions.map(|code| python.contains(code)), added, "{model}: {parallel}");
        assert!(python.contains(words) && !python.contains("from plan_"), "{model}: {python}");
    }
}

#[test]
fn export_refuses_what_would_train_or_save_wrongly() {
    for (model, axis, parallel, words) in [
        ("granite", "cp", "context = 'ulysses'", "has no Ulysses"),
        ("mixtral", "cp", "", "a sliding window"),
        ("gpt_oss", "cp", "", "this has sinks"),
        ("gemma2", "cp", "", "capped scores"),
        ("glm4", "tp", "plan = 'standard'\nfsdp = true", "rows in the wrong order"),
        ("mixtral", "tp", "plan = 'sequence'", "needs them whole"),
    ] {
        zoo(model, ["dp", axis], parallel).assert_says("export run.toml", &["unsupported", words]);
    }
    let outer_tp = zoo("mixtral", ["tp", "dp"], "plan = 'standard'\nep = 2");
    outer_tp.assert_says("export run.toml", &["all of tp inside an expert group"]);
}

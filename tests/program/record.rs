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

    fn assert_says(&self, line: &str, words: &[&str]) {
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
    project.replace("standard/step0/rank0.json", "\"version\": 1", "\"version\": 2");
    project.assert_says("diff standard.toml standard", &["version 1, not 2"]);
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

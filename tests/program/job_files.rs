//! Other frameworks' job files: how they are read, and what is said of them.

use serde_json::json;

use super::loaders::{named_case, with_model};
use super::*;

const SFT: &str = "model_name_or_path: model\ndataset_name: data\nlearning_rate: 2e-5\n";
const ROWS: &str = "{\"text\": \"the fog\"}\n{\"text\": \"a boat\"}\n";
const PRETRAIN: &str = "TP=$(nproc)
python pretrain_gpt.py --num-layers 2 --hidden-size 64 --num-attention-heads 4 --seq-length 8 \\
    --micro-batch-size 1 --train-iters 2 --tokenizer-type NullTokenizer --vocab-size 100 \\
    --tensor-model-parallel-size $TP --save $NOWHERE --data-path $DATA
touch ran
";

fn sft(more: &str) -> Project {
    with_model(&[("job.yaml", &format!("{SFT}{more}")), ("data/train.jsonl", ROWS)])
}

#[test]
fn every_key_is_accounted_for() {
    let report =
        sft("load_in_4bit: true\nuse_liger_kernel: false\nmax_lenght: 9\n").json("check job.yaml");
    let job = json!({
        "framework": "TRL",
        "read": ["model_name_or_path", "dataset_name"],
        "no_effect": ["learning_rate", "use_liger_kernel"],
        "not_modelled": ["load_in_4bit"],
        "unknown": ["max_lenght"],
    });
    assert_eq!(report.json["job"], job);
    assert_eq!(report.faults(), ["not-modelled job.yaml:4", "not-modelled job.yaml:6"]);
}

#[test]
fn overrides_set_the_jobs_keys_or_the_configs() {
    let project = sft("");
    for change in ["per_device_train_batch_size=1", "loader.batch_size=1"] {
        assert_eq!(project.json(&format!("batch job.yaml --set {change}")).json["steps"], 2);
    }
    assert_eq!(project.json("batch job.yaml --set batch=1").faults(), ["unknown-key --set"]);
}

#[test]
fn a_fault_leads_to_its_line_in_the_file_that_has_it() {
    let project = sft("deepspeed: ds.json\n");
    project.write(
        "ds.json",
        "{\n\t\"zero_optimization\": {\"stage\": 1},\n\t\"train_batch_size\": 16\n}",
    );
    assert_eq!(project.json("plan job.yaml --gpus 2").status, 0);
    assert_eq!(project.json("plan job.yaml --gpus 4").faults(), ["launch-refused ds.json:3"]);
    assert_eq!(sft("seed: [1\nbf16: true\n").json("plan job.yaml").status, 2);
    assert_eq!(sft("max_length: long\n").json("plan job.yaml").faults(), ["bad-value job.yaml:4"]);
}

#[test]
fn accelerates_deepspeed_keys_are_held_against_the_job_too() {
    let project = sft("accelerate_config: launch.yaml\ngradient_accumulation_steps: 2\n");
    for (steps, faults) in [(2, vec![]), (4, vec!["launch-refused launch.yaml:4"])] {
        let plugin =
            format!("deepspeed_config:\n  zero_stage: 1\n  gradient_accumulation_steps: {steps}");
        project.write(
            "launch.yaml",
            format!("distributed_type: DEEPSPEED\n{plugin}\nnum_processes: 2"),
        );
        assert_eq!(project.json("plan job.yaml").faults(), faults);
    }
}

#[test]
fn a_file_saved_on_windows_is_the_same_job() {
    for (project, file, line) in [
        (named_case("trl", "best-fit"), "job.yaml", "batch job.yaml"),
        (named_case("plans", "megatron-llama-arrays"), "pretrain.sh", "plan pretrain.sh"),
    ] {
        let (clean, text) =
            (project.json(line), std::fs::read_to_string(project.path(file)).unwrap());
        project.write(file, format!("\u{feff}{}\r\n\r\n", text.replace('\n', "\r\n")));
        assert_eq!((clean.status, clean.json), (0, project.json(line).json));
    }
}

#[test]
fn a_script_is_not_run_and_says_what_would_supply_a_value() {
    let project = Project::new(&[("job.sh", PRETRAIN)]);
    let unknown = project.json("plan job.sh --gpus 4");
    assert_eq!(unknown.faults(), ["unknown-value job.sh:1"]);
    assert_eq!(unknown.json["diagnostics"][0]["help"], "supply it with --set TP=VALUE");
    let plan = project.json("plan job.sh --gpus 4 --set TP=2");
    assert_eq!((plan.status, &plan.json["mesh"]), (0, &json!({"dp": 2, "tp": 2})));
    assert_eq!(project.json("batch job.sh --set TP=1").faults(), ["unknown-value job.sh:4"]);
    assert!(!project.path("ran").exists());
}

#[test]
fn megatrons_layers_become_the_architecture_that_has_them() {
    // 2 layers of width 64 and inner size 128, with 128 rows of tied embeddings.
    let (embedding, attention, mlp) = (128 * 64, 4 * 64 * 64, 64 * 128);
    let biased = attention + 2 * mlp + (4 * 64 + 128 + 64) + 4 * 64;
    let sparse = attention + 4 * 3 * mlp + 4 * 64 + 2 * 64;
    let experts = "--swiglu --normalization RMSNorm --disable-bias-linear --num-experts 4";
    let spread = "--expert-model-parallel-size 2 --moe-token-dispatcher-type alltoall";
    for (flags, params) in [
        (String::new(), embedding + 2 * biased + 2 * 64),
        (format!("{experts} {spread} --context-parallel-size 2"), embedding + 2 * sparse + 64),
    ] {
        let more = format!("--ffn-hidden-size 128 --position-embedding-type rope {flags} --save");
        let project = Project::new(&[("job.sh", &PRETRAIN.replace("--save", &more))]);
        let plan = project.json("plan job.sh --gpus 4 --set TP=1");
        assert_eq!((plan.faults(), &plan.json["params"]), (vec![], &json!(params)), "{flags}");
    }
}

#[test]
fn lora_trains_only_its_adapters() {
    let optimizer = |more| sft(more).json("plan job.yaml").json["memory"]["optimizer"].as_u64();
    let (full, adapters) = (optimizer(""), optimizer("use_peft: true\nlora_r: 2\n"));
    // AdamW keeps two float32 values for each of q_proj's 64 + 64 and v_proj's 64 + 32, at rank 2.
    assert_eq!(adapters, Some(2 * 4 * 2 * (128 + 96)));
    assert!(full > adapters);
}

#[test]
fn a_file_of_another_kind_is_named() {
    let files = [
        ("a.yaml", "distributed_type: FSDP\n", "an accelerate config"),
        ("b.yml", "apiVersion: v1\n", "a Kubernetes manifest"),
        ("c.json", "{\"zero_optimization\": {}}", "a DeepSpeed config"),
        ("dataset_info.json", "{\"a\": {\"file_name\": \"a.json\"}}", "describes datasets"),
        ("d.sh", "llamafactory-cli train sft.yaml\n", "launches `llamafactory-cli`"),
    ];
    for (name, text, kind) in files {
        for command in ["check", "plan"] {
            let found = &Project::new(&[(name, text)]).json(&format!("{command} {name}")).json["diagnostics"]
                [0];
            assert!(found["message"].as_str().unwrap().contains(kind), "{found}");
        }
    }
}

#[test]
fn init_writes_a_config_that_gives_the_jobs_answers() {
    let jobs = [
        (named_case("llama_factory", "llama3-150"), "job.yaml", "batch --step 1", "fields"),
        (named_case("plans", "megatron-llama-arrays"), "pretrain.sh", "plan", "memory"),
    ];
    for (project, job, question, key) in jobs {
        project.write("elsewhere/.keep", "");
        assert_eq!(project.json(&format!("init {job} --save elsewhere/run.toml")).status, 0);
        let [of_job, of_config] =
            [job, "elsewhere/run.toml"].map(|it| project.json(&format!("{question} {it}")).json);
        assert!(of_job[key].is_object() && of_job[key] == of_config[key], "{of_config}");
    }
}

#[test]
fn a_hub_dataset_comes_from_either_cache() {
    let project =
        with_model(&[("job.yaml", "model_name_or_path: model\ndataset_name: some/TinyTalk\n")]);
    let absent = project.json("batch job.yaml");
    assert_eq!(absent.faults(), ["unreadable-file job.yaml:2"]);
    assert!(absent.json.to_string().contains("load_dataset('some/TinyTalk')"));
    assert_eq!(project.json("plan job.yaml").status, 0);

    let (repository, commit) = ("hf/hub/datasets--some--TinyTalk", "a".repeat(40));
    project.write(&format!("{repository}/refs/main"), &commit);
    project.write(&format!("{repository}/snapshots/{commit}/train.jsonl"), ROWS);
    assert_eq!(project.json("check job.yaml").json["rows"], 2);

    let table =
        concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/files/rows/data-00000-of-00001.arrow");
    let prepared = "hf/datasets/some___tiny_talk/default/0.0.0/0123/tiny_talk-train.arrow";
    project.write(prepared, std::fs::read(table).unwrap());
    assert_eq!(project.json("check job.yaml").json["rows"], 1300);
}

#[test]
fn held_out_rows_are_those_of_train_test_split() {
    // `Dataset.train_test_split(0.3, seed=7)` of ten rows, and the same without shuffling.
    let rows = jsonl((0..10).map(|row| json!({"text": [row]})));
    let config = "loader = { shuffle = false, seed = 7 }\ntask = [{ path = 'rows.jsonl', builder = 'text' }]";
    let project = Project::new(&[("run.toml", config), ("rows.jsonl", &rows)]);
    let rows =
        |key| project.json(&format!("batch run.toml --set task.0.{key}=0.3")).json["rows"].clone();
    assert_eq!(rows("hold_out_random"), json!([1, 3, 6, 2, 4, 5, 9]));
    assert_eq!(rows("hold_out_last"), json!([0, 1, 2, 3, 4, 5, 6]));
}

#[test]
fn help_names_keys_that_work_in_the_job_file() {
    let project = sft("max_lenght: 9\n");
    project.write("data/train.jsonl", "{\"body\": \"the fog\"}\n");
    project.assert_says("check job.yaml", &["`dataset_text_field: body`", "mean `max_length`?"]);
    assert!(!project.text("check job.yaml --set dataset_text_field=body").contains("error["));
}

#[test]
fn a_log_from_another_number_of_gpus_is_named() {
    // 40 rows in batches of 2 on 4 GPUs make 5 steps.
    let project = sft("output_dir: out\nper_device_train_batch_size: 2\n");
    project.write("data/train.jsonl", ROWS.repeat(20));
    let log = json!({"log_history": [{"step": 7, "epoch": 1.4, "loss": 2}]});
    project.write("out/trainer_state.json", log.to_string());
    assert!(project.text("check job.yaml").contains("about 5 steps in the log and 20 here"));
    assert!(!project.text("check job.yaml --gpus 4").contains("log-differs"));
}

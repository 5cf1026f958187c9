//! The panes on another framework's job file.

use super::*;

const JOB: &str = "model_name_or_path: model
datasets: [{path: json, data_files: pairs.jsonl}]
per_device_train_batch_size: 1
gradient_accumulation_steps: 2
num_processes: 2
max_length: 64
";

fn pairs_job() -> Harness {
    let row = r#"{"prompt": "The ferry leaves", "chosen": " at noon.", "rejected": " never."}"#;
    Harness::beside_demo(
        &[("dpo.yaml", JOB), ("pairs.jsonl", &format!("{row}\n").repeat(8))],
        140,
        34,
    )
}

#[test]
fn a_pair_is_shown_side_by_side_under_what_it_shares() {
    let mut app = pairs_job();
    for pane in ["1", "2"] {
        let screen = app.press(pane).shows("both start with").screen();
        assert!(
            screen.lines().any(|line| line.contains("noon.</s>") && line.contains("never.</s>")),
            "{screen}"
        );
    }
}

#[test]
fn the_whole_step_follows_saves_what_ifs_and_the_logs_numbers() {
    let mut app = pairs_job();
    app.press("2w").shows("Step 0 on all ranks: 4 batches, 4 rows");
    app.press("jjj").shows("micro 1  rank 1");
    app.press(":log-step 4\n").shows("epoch 1  step 1 of 0-1  log step 4");
    app.edit("dpo.yaml", "steps: 2", "steps: 1").shows("2 batches, 2 rows");
    app.press(":gpus=4\n").shows("4 batches, 4 rows");
    app.press(":per_device_train_batch_size=2\n").shows("4 batches, 8 rows");
    app.press("\n").shows("completion_mask");
}

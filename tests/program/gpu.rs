//! The CUDA path, against the stand-in driver in `tests/driver`. This tests our logic, not a GPU.

use std::sync::OnceLock;

use super::terminal::Session;
use super::*;

/// The environment that makes the program load the stand-in, with `fault` injected.
fn stand_in(project: &Project, fault: &str) -> [(&'static str, PathBuf); 3] {
    static BUILT: OnceLock<PathBuf> = OnceLock::new();
    let folder = BUILT.get_or_init(|| {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("driver");
        std::fs::create_dir_all(&folder).unwrap();
        // By way of another name, because some runners start several test processes at once.
        let fresh = folder.join(std::process::id().to_string());
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/driver/libcuda.c");
        let flags = ["-O1", "-Wall", "-Werror", "-shared", "-fPIC", "-pthread", source, "-o"];
        assert!(Command::new("cc").args(flags).arg(&fresh).status().unwrap().success());
        std::fs::rename(fresh, folder.join("libcuda.so")).unwrap();
        folder
    });
    [
        ("LD_LIBRARY_PATH", folder.clone()),
        ("STAND_IN_FAULT", fault.into()),
        ("STAND_IN_LOG", project.path("calls")),
    ]
}

fn project() -> Project {
    let config = format!(
        "model.path = '{DEMO_MODEL}'\ntask = [{{ path = '{DEMO_MODEL}/../harbour.jsonl', builder = 'text' }}]\n\
         loader = {{ padding = 'max_length', padding_side = 'left', position_ids = true }}\n"
    );
    Project::new(&[("run.toml", &config)])
}

fn run(project: &Project, line: &str, fault: &str) -> Report {
    Report::of(project.command(line).envs(stand_in(project, fault)))
}

/// The size in each of the driver's calls of this kind.
fn calls(project: &Project, kind: &str) -> Vec<usize> {
    let log = std::fs::read_to_string(project.path("calls")).unwrap_or_default();
    log.lines()
        .filter_map(|line| line.strip_prefix(kind)?.strip_prefix(' ')?.parse().ok())
        .collect()
}

#[test]
fn random_ragged_batches_equal_the_cpus_and_leak_nothing() {
    for seed in 0..4 {
        let project = project();
        let report = run(
            &project,
            &format!("doctor --seed {seed} --cases 150 --runs 0 --device cuda:1"),
            "",
        );
        assert_eq!(
            (report.status, &report.json["device"]),
            (0, &"cuda:1".into()),
            "{}",
            report.json
        );
        assert!(
            report.json["fields_compared"].as_u64().unwrap() >= 300
                && calls(&project, "stack").len() == 150
        );
        let total = |kind| calls(&project, kind).iter().sum::<usize>();
        assert_eq!(
            (total("allocate"), total("pin"), calls(&project, "release").len()),
            (total("free"), total("unpin"), 1)
        );
    }
}

#[test]
fn doctor_times_the_large_sizes_too() {
    let report = run(&project(), "doctor --cases 0 --runs 1", "");
    assert_eq!(
        (report.status, &report.json["fields_compared"], &report.json["devices"][1]["name"]),
        (0, &9.into(), &"Stand-in 1".into())
    );
    assert!(report.json["timings"][2]["gpu"]["uploaded_bytes"].as_u64().unwrap() < 1024 * 512 * 4);
}

#[test]
fn doctor_notices_one_wrong_bit() {
    for fault in ["wrong-values", "wrong-statistics"] {
        let report = run(&project(), "doctor --runs 0", fault);
        assert_eq!(
            (report.status, report.faults()),
            (1, vec!["gpu-mismatch".to_owned()]),
            "{fault}"
        );
    }
}

#[test]
fn a_batch_takes_one_copy_and_one_launch_and_only_its_tokens_go_up() {
    let project = project();
    let gpu = run(&project, "batch run.toml", "");
    let cpu = project.json("batch run.toml --device cpu");
    assert_eq!((&gpu.json["device"], &gpu.json["fields"]), (&"cuda:0".into(), &cpu.json["fields"]));
    assert_eq!(calls(&project, "stack"), [4]);
    // The other uploads each start one field's statistics.
    let uploads = calls(&project, "upload");
    assert!(uploads[0] < 2000 && uploads[1..] == [40; 4], "{uploads:?}");
}

#[test]
fn without_a_usable_gpu_auto_says_why_and_cuda_refuses() {
    for (fault, reason) in [
        ("no-device", "no device"),
        ("stub", "toolkit's stub"),
        ("old-driver", "CUDA 11.8"),
        ("old-card", "capability 7.0"),
        ("busy", "out of memory"),
        ("ptx", "load the kernels"),
    ] {
        let project = project();
        for (line, status, severity) in [
            ("batch run.toml", 0, "note"),
            ("batch run.toml --device cuda", 2, "error"),
            ("check run.toml --set device=cuda", 2, "error"),
        ] {
            let report = run(&project, line, fault);
            let found = report.json["diagnostics"]
                .as_array()
                .unwrap()
                .iter()
                .find(|found| found["code"] == "no-gpu")
                .unwrap();
            assert_eq!(
                (report.status, &found["severity"]),
                (status, &severity.into()),
                "{fault}: {line}"
            );
            assert!(found["message"].as_str().unwrap().contains(reason), "{found}");
        }
    }
    assert_eq!(run(&project(), "doctor --device cuda:2", "").status, 2);
}

#[test]
fn auto_leaves_an_exclusive_card_to_the_job() {
    let project = project();
    assert_eq!(run(&project, "batch run.toml", "exclusive").json["device"], "cpu");
    assert_eq!(calls(&project, "release"), [0usize; 0]);
    assert_eq!(run(&project, "batch run.toml --device cuda", "exclusive").json["device"], "cuda:0");
}

#[test]
fn every_builder_and_collator_stacks_on_the_gpu_as_on_the_cpu() {
    let rows = jsonl((1..9).map(|n| {
        let ids: Vec<_> = (3..4 + n).collect();
        serde_json::json!({
            "input_ids": ids, "text": ids, "completion_mask": ids.iter().map(|id| id % 2).collect::<Vec<_>>(),
            "prompt": "Fog", "chosen": " lay on".repeat(n as usize), "rejected": " the harbour",
            "instruction": "Fog lay", "input": "", "output": "on the harbour ".repeat(n as usize),
        })
    }));
    for (task, loader) in [
        ("builder = 'tokens'", "padding_free = true"),
        ("builder = 'tokens'", "pad_to_multiple_of = 16"),
        ("builder = 'text'", "packing = 'bfd', sampler = 'trainer', max_length = 12"),
        ("builder = 'preference'", "padding_side = 'left'"),
    ] {
        let config = format!(
            "model.path = '{DEMO_MODEL}'\ntask = [{{ path = 'rows.jsonl', {task} }}]\nloader = {{ batch_size = 3, {loader} }}"
        );
        let project = Project::new(&[("run.toml", &config), ("rows.jsonl", &rows)]);
        let (gpu, cpu) =
            (run(&project, "batch run.toml", ""), project.json("batch run.toml --device cpu"));
        assert_eq!(
            (&gpu.json["device"], &gpu.json["fields"]),
            (&"cuda:0".into(), &cpu.json["fields"]),
            "{config}"
        );
        assert_eq!(calls(&project, "stack").len(), 1, "{config}");
    }
}

#[test]
fn a_batch_that_the_gpu_fails_on_comes_from_the_cpu() {
    let project = project();
    let want = project.json("batch run.toml --device cpu").json["fields"].take();
    for fault in ["memory", "pinned-memory", "first-launch", "later-launches", "crash"] {
        for (device, status) in [("auto", 0), ("cuda", 1)] {
            let report = run(&project, &format!("batch run.toml --device {device}"), fault);
            assert_eq!(
                (report.status, report.faults()),
                (status, vec!["gpu-failed".to_owned()]),
                "{fault}"
            );
            assert_eq!((&report.json["device"], &report.json["fields"]), (&"cpu".into(), &want));
        }
    }
}

#[test]
fn commands_that_need_no_gpu_do_not_look_for_one() {
    let project = project();
    for line in [
        "check run.toml",
        "trace run.toml",
        "batch run.toml --device cpu",
        "layout --shape=2 --mesh=x=2 --sbp=B",
    ] {
        assert_eq!(
            (run(&project, line, "").status, calls(&project, "init").len()),
            (0, 0),
            "{line}"
        );
    }
}

#[test]
fn the_panes_open_and_close_while_the_driver_hangs() {
    let project = project();
    let mut session = Session::start(&project, &["run.toml"], &stand_in(&project, "hang"));
    session.wait_for("Fog lay on the harbour");
    session.press("q");
    assert_eq!(session.finish(), 0);
}

#[test]
fn the_panes_reuse_their_buffers_and_fetch_only_what_is_shown() {
    let project = project();
    let mut session = Session::start(&project, &["run.toml"], &stand_in(&project, ""));
    session.press("2");
    for step in 0..6 {
        session.wait_for(&format!("batch at step {step}"));
        session.press("]");
    }
    session.wait_for("upload");
    session.wait_until(|screen| {
        screen
            .contents()
            .lines()
            .next()
            .is_some_and(|header| header.contains("cuda:0") && header.contains("KiB"))
    });
    session.press("q");
    assert_eq!(session.finish(), 0);
    // Each step is stacked once, ahead of time or not. Three outputs are alive at the most.
    assert_eq!((calls(&project, "stack").len(), calls(&project, "pin").len()), (6, 1));
    assert!(calls(&project, "allocate").len() <= 4, "{:?}", calls(&project, "allocate"));
    assert!(calls(&project, "download").iter().all(|&bytes| bytes <= 64 * 8));
}

#[test]
fn the_panes_carry_on_after_a_failed_launch_or_an_edit_that_asks_too_much() {
    let project = project();
    let mut session = Session::start(&project, &["run.toml"], &stand_in(&project, "first-launch"));
    session.wait_for("warning[gpu-failed]");
    session.press("]");
    session.wait_for("cuda:0");
    project.write(
        "run.toml",
        std::fs::read_to_string(project.path("run.toml")).unwrap() + "device = 'cuda:7'",
    );
    session.wait_for("error[no-gpu]");
    session.press("q");
    assert_eq!(session.finish(), 0);

    let mut session = Session::start(&project, &["run.toml"], &stand_in(&project, ""));
    session.wait_for("there is no cuda:7");
    assert_eq!(session.finish(), 2);
}

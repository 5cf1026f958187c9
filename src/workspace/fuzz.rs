//! Seeded damage to the files that we parse ourselves. Errors are fine; panics are not.

use std::io::{Cursor, Read, Write};
use std::path::Path;

use super::*;
use crate::formats::Touched;
use crate::record::{Capture, LossLog, Values, against_capture, open_checkpoint};
use crate::testing::seeds;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");

/// Some of the seeds must give a file that is refused, and some one that is not.
fn try_seeds(mut is_refused: impl FnMut(&u64) -> bool) {
    let mut counts = [0, 0];
    for seed in seeds(150) {
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| is_refused(&seed)));
        counts[usize::from(outcome.unwrap_or_else(|_| panic!("on seed {seed}")))] += 1;
    }
    println!("{} accepted, {} refused", counts[0], counts[1]);
    assert!(!counts.contains(&0));
}

/// Text stays JSON: one of its numbers is changed.
fn damaged(bytes: &[u8], seed: u64) -> Vec<u8> {
    let (mut random, mut bytes) = (fastrand::Rng::with_seed(seed), bytes.to_vec());
    for _ in 0..random.usize(1..4) {
        let at = random.usize(..bytes.len());
        if bytes[0] != b'{' {
            bytes[at] = [0, 1, 255, random.u8(..)][random.usize(..4)];
        } else if let Some(digit) = (at.max(2)..bytes.len())
            .find(|&at| bytes[at].is_ascii_digit() && b" [".contains(&bytes[at - 1]))
        {
            let numbers = ["0", "1", "7", "-1", "-9", "4611686018427387904", "9223372036854775807"];
            bytes.splice(digit..=digit, numbers[random.usize(..numbers.len())].bytes());
        }
    }
    bytes
}

/// Damages `target` in a copy of `folder` again and again. `read` must refuse some and accept some.
fn fuzz(folder: &str, target: &str, read: impl Fn(&Path) -> Result<()>) {
    let (from, root) =
        (Path::new(FIXTURES).join("jobs").join(folder), tempfile::tempdir().unwrap());
    let copy = root.path().join(from.file_name().unwrap());
    std::fs::create_dir(&copy).unwrap();
    for entry in from.read_dir().unwrap().map(|entry| entry.unwrap()) {
        std::fs::copy(entry.path(), copy.join(entry.file_name())).unwrap();
    }
    let whole = std::fs::read(from.join(target)).unwrap();
    let is_refused = |&seed: &u64| {
        std::fs::write(copy.join(target), damaged(&whole, seed)).unwrap();
        read(&copy).is_err()
    };
    try_seeds(is_refused);
}

fn fuzz_checkpoint(target: &str) {
    fuzz("fsdp-checkpoint", target, |path| {
        let (tensors, _) = open_checkpoint(path, &Plan::default(), &Touched::default())?;
        tensors.iter().try_for_each(|tensor| match &tensor.values {
            Values::Saved(stored) => stored.with_bytes(&tensor.name, |_, _| ()),
            Values::Captured { .. } => unreachable!(),
        })
    });
}

#[test]
fn a_damaged_pickle_never_panics() {
    fuzz_checkpoint(".metadata");
}

#[test]
fn a_damaged_chunk_never_panics() {
    fuzz_checkpoint("__0_0.distcp");
}

#[test]
fn a_damaged_capture_never_panics() {
    let sound = Capture::list(&Path::new(FIXTURES).join("jobs/standard"), &Touched::default())
        .unwrap()
        .read(0)
        .unwrap();
    fuzz("standard/step0", "rank0.json", |path| {
        let step = Capture::list(path.parent().unwrap(), &Touched::default())?.read(0)?;
        step.tensors(&step.faults()?)?;
        against_capture(&step, &sound).map(drop)
    });
}

#[test]
fn a_damaged_export_never_panics() {
    let whole = std::fs::read(Path::new(FIXTURES).join("exported/mixer.pt2")).unwrap();
    let (mut archive, folder) =
        (zip::ZipArchive::new(Cursor::new(whole)).unwrap(), tempfile::tempdir().unwrap());
    let (names, path) = (
        archive.file_names().map(|name| name.unwrap().into_owned()).collect::<Vec<_>>(),
        folder.path().join("m.pt2"),
    );
    let is_refused = |&seed: &u64| {
        let mut writer = zip::ZipWriter::new(std::fs::File::create(&path).unwrap());
        for name in &names {
            let mut bytes = Vec::new();
            archive.by_name(name).unwrap().read_to_end(&mut bytes).unwrap();
            let is_target = name.ends_with(if seed % 4 == 0 {
                "weights_config.json"
            } else {
                "models/model.json"
            });
            writer
                .start_file(
                    name,
                    zip::write::SimpleFileOptions::default()
                        .compression_method(zip::CompressionMethod::Stored),
                )
                .unwrap();
            writer.write_all(&if is_target { damaged(&bytes, seed) } else { bytes }).unwrap();
        }
        writer.finish().unwrap();
        let loaded =
            Workspace::new(Origin::Model(path.clone()), Vec::new(), None).load(Needs::Plan);
        loaded.outcome.unwrap().problems.first_error().is_some()
    };
    try_seeds(is_refused);
}

/// With a few pieces cut out, repeated, or replaced by ones that mean something to a parser.
fn scrambled(text: &str, seed: u64) -> String {
    const PIECES: &str = "\"|'|\n|\r|,|;|:|=|$|${|$((|(|)|[|]|{|}|%|\\|*|-|#|é|\u{feff}|0|-1|1e400|18446744073709551615| ";
    let (mut random, mut text) = (fastrand::Rng::with_seed(seed), text.to_owned());
    for _ in 0..random.usize(1..4) {
        let start = text.floor_char_boundary(random.usize(..=text.len()));
        let span = start..text.floor_char_boundary(start + random.usize(..6));
        let piece = match random.u8(..4) {
            0 => String::new(),
            1 => text[span.clone()].repeat(3),
            _ => random.choice(Vec::from_iter(PIECES.split('|'))).unwrap().to_owned(),
        };
        text.replace_range(span, &piece);
    }
    text
}

/// Opens each of `files` beside the demo's in turn, damaged, and reads its first rows.
fn fuzz_text(files: &[(&str, &str)]) {
    let demo = Demo::unpack().unwrap();
    try_seeds(|&seed| {
        let (name, text) = files[seed as usize % files.len()];
        let path = demo.config().with_file_name(name);
        std::fs::write(&path, scrambled(text, seed)).unwrap();
        let loaded =
            Workspace::new(Origin::guess(path.clone()), Vec::new(), None).load(Needs::Both);
        let Ok(snapshot) = loaded.outcome else { return true };
        let rows = snapshot
            .tasks()
            .iter()
            .flat_map(|task| (0..task.file.len().min(6)).map(|row| task.file.row(row)));
        let broken_rows = rows.filter(Result::is_err).count();
        let has_no_log =
            name.starts_with("log") && LossLog::read(&path, &Touched::default()).is_err();
        broken_rows > 0 || has_no_log || snapshot.problems.first_error().is_some()
    });
}

#[test]
fn a_damaged_config_or_graph_file_never_panics() {
    let config = "mesh = { names = ['dp', 'tp'], shape = [2, 2] }\nmodel.path = 'idea.graph'\n[plan]\n\
                  a = { shape = [8, 6], placements = 'S(0), _S(1,2)' }\nb = { shape = [4], sbp = 'split_0, partial_sum' }\n\
                  c = { shape = [8, 8], spec = \"P(('dp', 'tp'), None)\" }\n";
    fuzz_text(&[("f.toml", config), ("f.graph", include_str!("../../demo_data/idea.graph"))]);
}

#[test]
fn a_damaged_job_file_never_panics() {
    let yaml = "model_name_or_path: qwen3\ndatasets: [&a {path: json, data_files: flags.jsonl}, *a]\nmax_length: 16\nbf16: true\n";
    let script = "TP=${TP:-2}; N=$((TP * 2))\nARGS=(--num-layers 1 --hidden-size 16 --num-attention-heads $N)\n\
                  if [ $TP -gt 1 ]; then SP=\"--sequence-parallel\"; fi\n\
                  torchrun --nproc_per_node $N pretrain_gpt.py \"${ARGS[@]}\" $SP --seq-length 8 --mock-data \\\n\
                  --micro-batch-size 1 --train-iters 2 --tokenizer-type NullTokenizer --vocab-size 9\n";
    fuzz_text(&[("f.yaml", yaml), ("f.sh", script)]);
}

#[test]
fn damaged_rows_or_logs_never_panic() {
    fuzz_text(&[
        ("f.csv", "Title,,\r\nid,text,n\r\n1,\"a, \"\"b\"\"\nc\",1.5\r\n2,é,\r\n"),
        ("f.json", "[{\"a\": [1, {\"b\": \"\\u00e9]\"}]},\n {\"a\": NaN}]"),
        ("log.csv", "step,loss\n0,2\n5,1.5\n10,nan\n"),
        ("log.jsonl", "{\"step\": 1, \"loss\": 2}\n{\"step\": 2, \"loss\": 1e3}\n"),
    ]);
}

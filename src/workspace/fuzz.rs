//! Seeded damage to the files that we parse ourselves. Errors are fine; panics are not.

use std::io::{Cursor, Read, Write};
use std::path::Path;

use super::*;
use crate::formats::Touched;
use crate::record::{Capture, Values, against_capture, open_checkpoint};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");

/// `SHARDSCOPE_FUZZ_ROUNDS` asks for a longer search.
fn rounds() -> u64 {
    std::env::var("SHARDSCOPE_FUZZ_ROUNDS").map_or(150, |count| count.parse().unwrap())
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
    assert!((1..rounds()).contains(&((0..rounds()).filter(is_refused).count() as u64)));
}

#[test]
fn a_damaged_checkpoint_never_panics() {
    for target in [".metadata", "__0_0.distcp"] {
        fuzz("fsdp-checkpoint", target, |path| {
            let (tensors, _) = open_checkpoint(path, &Plan::default(), &Touched::default())?;
            tensors.iter().try_for_each(|tensor| match &tensor.values {
                Values::Saved(stored) => stored.with_bytes(&tensor.name, |_, _| ()),
                Values::Captured { .. } => unreachable!(),
            })
        });
    }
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
    assert!((1..rounds()).contains(&((0..rounds()).filter(is_refused).count() as u64)));
}

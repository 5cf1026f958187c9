//! Which files of a folder or a glob are read, and in which order.

use super::*;
use crate::testing::{cases, typed};

fn codes(data: &Dataset) -> Vec<&'static str> {
    data.notes().map(|note| note.code()).collect()
}

#[test]
fn a_folder_gives_the_training_split_of_load_dataset() {
    for case in cases("files/folders.jsonl", |_| true) {
        let names: Vec<String> = typed(&case["files"]);
        let texts: Vec<_> = names.iter().map(|name| json!({"file": name}).to_string()).collect();
        let files: Vec<_> = names.iter().zip(&texts).map(|(a, b)| (&a[..], &b[..])).collect();
        let folder = folder(&files);
        std::fs::write(folder.path().join("README.md"), case["card"].as_str().unwrap()).unwrap();
        let read = rows(&open(folder.path(), WHOLE).unwrap());
        let read: Value = read.as_array().unwrap().iter().map(|row| row["file"].clone()).collect();
        assert_eq!(read, case["train"]);
    }
}

#[test]
fn shards_are_numbered_on_in_name_order() {
    let folder = folder(&[
        ("b.jsonl", "\n{\"x\": 1}\n{"),
        ("a.jsonl", "{\"x\": 0}"),
        ("ab.jsonl", ""),
        ("README.md", ""),
        ("state.json", ""),
        ("cache-1.arrow", ""),
    ]);
    for path in [folder.path().to_owned(), folder.path().join("*.jsonl")] {
        let data = open(&path, WHOLE).unwrap();
        assert_eq!(
            (rows(&data), data.location(1).short()),
            (json!([{"x": 0}, {"x": 1}, 3]), "b.jsonl:2".to_owned())
        );
    }
}

#[test]
fn data_that_a_folder_leaves_out_is_named() {
    let row = "{\"x\": 0}";
    for other in [("test.jsonl", row), ("train.csv", "x\n1")] {
        let folder = folder(&[("train-1.jsonl", row), ("train-2.jsonl", row), other]);
        let data = open(folder.path(), WHOLE).unwrap();
        assert_eq!((data.len(), codes(&data)), (2, vec!["files-left-out"]));
        assert!(data.notes().all(|note| note.message.contains(other.0)));
    }
}

#[test]
fn a_saved_dataset_gives_the_split_and_the_shards_that_it_lists() {
    const SHARD: &str = "data-00000-of-00001.arrow";
    let folder = folder(&[("dataset_dict.json", r#"{"splits": ["train", "train_extra"]}"#)]);
    let [train, extra] = ["train", "train_extra"].map(|split| folder.path().join(split));
    for split in [&train, &extra] {
        std::fs::create_dir(split).unwrap();
        for name in [SHARD, "state.json"] {
            std::fs::copy(fixture("files/rows").join(name), split.join(name)).unwrap();
        }
    }
    std::fs::copy(train.join(SHARD), train.join("data-00001-of-00003.arrow")).unwrap();
    assert_eq!(open(folder.path(), WHOLE).unwrap().len(), 1300);
    std::fs::remove_file(train.join(SHARD)).unwrap();
    assert!(open(folder.path(), WHOLE).unwrap_err().message.contains(SHARD));
}

#[test]
fn shards_that_are_missing_or_have_other_columns_are_noted() {
    for (second, want) in [
        (("a-1-of-2.csv", "y,x\n1,2"), &[][..]),
        (("a-1-of-2.csv", "x,z\n1,2"), &["shards-differ"]),
        (("b.csv", "x,y\n1,2"), &["shards-missing"]),
    ] {
        let folder = folder(&[("a-0-of-2.csv", "x,y\n1,2"), second]);
        assert_eq!(codes(&open(folder.path(), WHOLE).unwrap()), want);
    }
}

#[test]
fn a_folder_that_cannot_be_read_whole_is_refused() {
    let card = "---\nconfigs:\n- config_name: en\n- config_name: fr\n---\n";
    for (files, cause) in [
        (&[("a.jsonl", "{}"), ("b.jsonl.lz4", "?")][..], "b.jsonl.lz4"),
        (&[("dev.jsonl", "{}"), ("test.jsonl", "{}")], "no training split"),
        (&[("en/train.jsonl", "{}"), ("fr/train.jsonl", "{}"), ("README.md", card)], "en, fr"),
    ] {
        let refusal = open(folder(files).path(), WHOLE).unwrap_err();
        assert!(refusal.message.contains(cause), "{}", refusal.message);
    }
}

#[test]
fn a_folder_is_listed_whatever_it_and_its_other_files_are_called() {
    use std::os::unix::ffi::OsStrExt;

    let folder = folder(&[
        (".run[1]/a.jsonl", "{\"x\": 0}"),
        (".run[1]/._a.jsonl", "?"),
        (".run[1]/.cache/a.jsonl", "?"),
    ]);
    let run = folder.path().join(".run[1]");
    std::fs::write(run.join(std::ffi::OsStr::from_bytes(b"caf\xe9.md")), "").unwrap();
    for name in ["", "*.jsonl", "**/*.jsonl"] {
        assert_eq!(rows(&open(&run.join(name), WHOLE).unwrap()), json!([{"x": 0}]), "{name}");
    }
}

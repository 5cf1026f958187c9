//! What the unit tests share.

use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde_json::Value;

pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

/// The rows of a JSONL fixture that `keep` selects. There is at least one.
pub fn cases(name: &str, keep: impl Fn(&Value) -> bool) -> Vec<Value> {
    let text = std::fs::read_to_string(fixture(name)).unwrap();
    let rows: Vec<_> =
        text.lines().map(|line| serde_json::from_str(line).unwrap()).filter(keep).collect();
    assert!(!rows.is_empty(), "no case selected from {name}");
    rows
}

pub fn typed<T: DeserializeOwned>(value: &Value) -> T {
    serde_json::from_value(value.clone()).unwrap()
}

/// A temporary folder that holds `files`.
pub fn folder(files: &[(&str, &str)]) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }
    folder
}

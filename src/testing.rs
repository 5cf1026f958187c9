//! What the unit tests share.

use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::data::Row;
use crate::device::DType;
use crate::diagnostic::Result;
use crate::formats::Datum;
use crate::graph::{Args, Graph, Module, Node, Tracer};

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

pub fn row(object: &Value) -> Row {
    Datum::from(object).as_map().unwrap().clone()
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

/// A graph that is one call of `op`, on inputs `x0`, `x1`, ... that `args` arranges.
pub fn single_op(
    op: &str,
    inputs: &[(DType, Vec<usize>)],
    args: impl Fn(&[Node]) -> Args,
) -> Result<Graph> {
    struct Single<'a>(&'a str, &'a dyn Fn(&[Node]) -> Args);

    impl Module for Single<'_> {
        fn class(&self) -> &str {
            "Single"
        }

        fn forward(&self, t: &mut Tracer, inputs: &Args) -> Result<Vec<Node>> {
            t.call_op(self.0, None, self.1(&inputs.all_nodes()), crate::graph::Spelling::Function)
        }
    }

    let names: Vec<_> = (0..inputs.len()).map(|index| format!("x{index}")).collect();
    let inputs: Vec<_> = names
        .iter()
        .zip(inputs)
        .map(|(name, (dtype, shape))| (&name[..], *dtype, &shape[..]))
        .collect();
    Graph::trace(&Single(op, &args), &inputs)
}

/// The first `count` seeds, or as many as `SHARDSCOPE_FUZZ_SECONDS` gives time for.
pub fn seeds(count: u64) -> impl Iterator<Item = u64> {
    let seconds = std::env::var("SHARDSCOPE_FUZZ_SECONDS").map_or(0, |it| it.parse().unwrap());
    let started = std::time::Instant::now();
    (0..).take_while(move |&seed| seed < count || started.elapsed().as_secs() < seconds)
}

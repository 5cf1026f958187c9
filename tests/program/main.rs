//! Tests of the built program, as its users run it.
#![allow(clippy::unwrap_used)]

mod batch;
mod builders;
mod check;
mod curate;
mod experts;
mod exported;
mod gpu;
mod hub;
mod init;
mod job_files;
mod layout;
mod limits;
mod loaders;
mod mesh;
mod plan;
mod record;
mod rows_checked;
mod run;
mod shell;
mod step;
mod tasks;
mod terminal;
mod trace;
mod training;
mod walk_throughs;
mod zoo;

use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use serde_json::Value;

const PROGRAM: &str = env!("CARGO_BIN_EXE_shardscope");
const DEMO_MODEL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/demo_data/model");

/// A folder to run the program in. It has its own hub cache, no network and no GPU.
struct Project(tempfile::TempDir);

struct Report {
    status: i32,
    json: Value,
}

impl Project {
    fn new(files: &[(&str, &str)]) -> Self {
        let project = Self(tempfile::tempdir().unwrap());
        files.iter().for_each(|(name, text)| project.write(name, text));
        project
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), content).unwrap();
    }

    /// `line` is split at spaces.
    fn command(&self, line: &str) -> Command {
        let mut command = self.command_of(PROGRAM);
        command.args(line.split_whitespace());
        command
    }

    fn command_of(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.0).env_clear();
        command
            .env("HF_HOME", self.path("hf"))
            .env("HF_HUB_OFFLINE", "1")
            .env("CUDA_VISIBLE_DEVICES", "");
        command
    }

    fn json(&self, line: &str) -> Report {
        Report::of(&mut self.command(line))
    }

    fn text(&self, line: &str) -> String {
        let Output { stdout, stderr, .. } = self.command(line).output().unwrap();
        String::from_utf8([stdout, stderr].concat()).unwrap()
    }
}

impl Report {
    fn of(command: &mut Command) -> Self {
        let output = command.arg("--json").output().unwrap();
        let json = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
        Self { status: output.status.code().unwrap(), json }
    }

    /// One of the exprs that `trace` lists.
    fn expr(&self, name: &str) -> &Value {
        let found = self.json["exprs"].as_array().unwrap().iter().find(|expr| expr["name"] == name);
        found.unwrap_or_else(|| panic!("there is no expr {name}"))
    }

    /// The errors and warnings, each as `code file:line`.
    fn faults(&self) -> Vec<String> {
        let all = self.json["diagnostics"].as_array().unwrap().iter();
        let describe = |found: &Value| {
            let file = found["file"].as_str().map(|file| format!(" {file}"));
            let line = found["line"].as_u64().map(|line| format!(":{line}"));
            format!(
                "{}{}{}",
                found["code"].as_str().unwrap(),
                file.unwrap_or_default(),
                line.unwrap_or_default()
            )
        };
        all.filter(|found| found["severity"] != "note").map(describe).collect()
    }
}

fn fixture(name: &str) -> Vec<Value> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name);
    std::fs::read_to_string(path)
        .unwrap()
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

fn jsonl(rows: impl IntoIterator<Item = Value>) -> String {
    rows.into_iter().map(|row| format!("{row}\n")).collect()
}

//! Help that is written for a config, put in terms that work for a job file.

use std::sync::LazyLock;

use regex::Regex;

use super::Report;
use crate::diagnostic::Diagnostic;

const ON_TRAINER: &[&str] = &["TRL", "axolotl", "LLaMA-Factory"];
const ANY: &[&str] = &[];

/// The frameworks, a pattern and its replacement. A job's own keys come before `--set`.
const REWRITES: [(&[&str], &str, &str); 9] = [
    (ON_TRAINER, r"drop_last = true under \[loader\]", "`dataloader_drop_last: true`"),
    (
        &["TRL"],
        r#"name the column in the task: columns = \{ text = "(.*)" \}"#,
        "name the column with `dataset_text_field: $1`",
    ),
    (
        &["TRL"],
        r"transformers' own assistant mask would be all zeros with this template",
        "TRL swaps in a marked copy of a template that it knows, and refuses any other",
    ),
    (&["TRL", "LLaMA-Factory"], r"set `path` under \[model\]", "check `model_name_or_path`"),
    (
        ANY,
        r#"name the column in the task: columns = \{ (\w+) = "(\w+)" \}"#,
        "name the column with --set task.0.columns.$1=$2",
    ),
    (ANY, r#"set (\w+) = "?(\w+)"? in the task"#, "pass --set task.0.$1=$2"),
    (ANY, r#"set (\w+) = "?(\w+)"? under \[(\w+)\]"#, "pass --set $3.$1=$2"),
    (ANY, r"`(\w+)` under \[(\w+)\]", "$2.$1 (with --set)"),
    (
        ANY,
        r"one in a config is relative to the config's folder",
        "it is looked for in the current folder, beside the job file, and above that",
    ),
];

impl Report {
    pub fn in_its_terms(&self, mut problem: Diagnostic) -> Diagnostic {
        static PATTERNS: LazyLock<Vec<Regex>> =
            LazyLock::new(|| REWRITES.iter().flat_map(|(_, it, _)| Regex::new(it)).collect());
        let Some(help) = &mut problem.help else { return problem };
        for ((frameworks, _, replacement), pattern) in REWRITES.iter().zip(&*PATTERNS) {
            if frameworks.is_empty() || frameworks.contains(&self.framework) {
                *help = pattern.replace_all(help, *replacement).into_owned();
            }
        }
        problem
    }
}

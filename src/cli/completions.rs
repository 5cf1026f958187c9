//! `shardscope completions`.

use clap::CommandFactory;
use clap_complete::Shell;
use serde_json::json;

use super::{Answer, Outcome};
use crate::view::style::PLAIN;
use crate::view::text::line;

#[derive(clap::Args)]
#[command(after_help = "Example: source <(shardscope completions bash)")]
pub struct Arguments {
    /// The shell
    #[arg(ignore_case = true)]
    shell: Shell,
}

pub fn run(Arguments { shell }: Arguments) -> Outcome {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut super::Arguments::command(), "shardscope", &mut script);
    let script = String::from_utf8_lossy(&script);
    // Some scripts are indented with tabs, which would be shown as escapes.
    let text = script.lines().map(|text| line(text.replace('\t', "    "), PLAIN)).collect();
    Ok(Answer { text, json: json!({"script": script}), ..Answer::default() })
}

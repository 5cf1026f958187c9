//! `shardscope export`.

use std::path::PathBuf;

use serde_json::json;

use super::{Answer, Context, Outcome};
use crate::diagnostic::{Diagnostic, Problems};
use crate::formats;
use crate::record::CAPTURE_HELPER;
use crate::view::style::PLAIN;
use crate::view::text::{line, pair};
use crate::workspace::Needs;

#[derive(clap::Args)]
pub struct Arguments {
    /// The config file
    #[arg(required_unless_present = "helper")]
    config: Option<PathBuf>,
    /// Give shardscope_capture.py, which records a job, instead of a plan
    #[arg(long, conflicts_with = "config")]
    helper: bool,
    /// Write it to a new file instead of printing it
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
}

pub fn run(Arguments { config, save, .. }: Arguments, context: &Context) -> Outcome {
    let (python, gaps) = match config {
        None => (CAPTURE_HELPER.to_owned(), Vec::new()),
        Some(config) => {
            let snapshot = context.load_model(config, Needs::Plan, false)?;
            // Findings stay out of the code, and a plan with an error is not worth running.
            let errors: Problems =
                snapshot.problems.clone().into_iter().filter(Diagnostic::is_error).collect();
            if errors.first_error().is_some() {
                return Err(errors);
            }
            (snapshot.plan.to_python()?, snapshot.plan.left_to_the_job())
        }
    };
    let text = match save {
        None => python.lines().map(|text| line(text, PLAIN)).collect(),
        Some(path) => {
            formats::write_new_text(&path, &python)?;
            let mut text = vec![line(format!("wrote {}", path.display()), PLAIN)];
            let said = |gap: &&str| pair("not applied", *gap, PLAIN, context.format.width);
            text.extend(gaps.iter().flat_map(said));
            text
        }
    };
    Ok(Answer { text, json: json!({"python": python, "not_applied": gaps}), ..Answer::default() })
}

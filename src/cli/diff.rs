//! `shardscope diff`.

use std::path::PathBuf;

use serde_json::json;

use super::{Answer, Context, Outcome};
use crate::diagnostic::words;
use crate::formats::Touched;
use crate::record::{Agreement, Capture};
use crate::view::style::{BAD, GOOD};
use crate::view::text::pair;
use crate::workspace::Needs;

#[derive(clap::Args)]
pub struct Arguments {
    /// The config that predicts the job, or another capture
    expected: PathBuf,
    /// The folder that the job's Capture wrote
    capture: PathBuf,
    /// The one step to compare [default: each, until one differs]
    #[arg(long)]
    step: Option<usize>,
}

pub fn run(Arguments { expected, capture, step }: Arguments, context: &Context) -> Outcome {
    let touched = Touched::default();
    let capture = Capture::list(&capture, &touched)?;
    let comparison = match expected.is_dir() {
        true => capture.compare_with(&Capture::list(&expected, &touched)?, step)?,
        false => context.load(expected, Needs::Both)?.compare_capture(&capture, step)?,
    };
    let mut text = Vec::new();
    for step in &comparison.steps {
        let (verdict, style) = match step.agreement {
            Agreement::Differs => ("differs", BAD),
            Agreement::SameInPart => ("no difference in what could be compared", GOOD),
            Agreement::Same => ("no difference", GOOD),
        };
        let said =
            format!("{verdict}, on {} ({})", words::count(step.mesh.ranks(), "rank"), step.mesh);
        text.extend(pair(&format!("step {}", step.number), said, style, context.format.width));
    }
    let steps: Vec<_> = comparison.steps.iter().map(|step| step.number).collect();
    let json = json!({"steps": steps, "first_difference": comparison.first_difference()});
    Ok(Answer { text, json, problems: comparison.findings })
}

//! `shardscope diff`.

use std::path::PathBuf;

use serde_json::json;

use super::{Answer, Context, Outcome};
use crate::diagnostic::{Code, Diagnostic, Result, words};
use crate::formats::Touched;
use crate::record::{self, Capture, Step};
use crate::view::style::{BAD, GOOD};
use crate::view::text::pair;
use crate::workspace::Needs;

type Comparison = Box<dyn Fn(&Step) -> Result<Vec<Diagnostic>>>;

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
    let (touched, mut answer) = (Touched::default(), Answer::default());
    let capture = Capture::list(&capture, &touched)?;
    let mut numbers: Vec<_> =
        step.map_or_else(|| capture.steps.keys().copied().collect(), |step| vec![step]);
    let mut planned_mesh = None;
    let compare: Comparison = if expected.is_dir() {
        let other = Capture::list(&expected, &touched)?;
        numbers.retain(|number| other.steps.contains_key(number));
        Box::new(move |step| {
            let other = other.read(step.number)?;
            Ok([record::against_capture(step, &other)?, other.faults()?].concat())
        })
    } else {
        let snapshot = context.load(expected, Needs::Both)?;
        answer.problems.extend(snapshot.problems.clone().into_iter().filter(Diagnostic::is_error));
        planned_mesh = Some(snapshot.plan.topology.mesh.clone());
        Box::new(move |step| snapshot.compare(step, true))
    };
    if numbers.is_empty() {
        return Err(
            Diagnostic::new(Code::BadArgument, "the captures have no such step in common").into()
        );
    }
    let (mut steps, mut first_difference) = (Vec::new(), None);
    for number in numbers {
        let mut step = capture.read(number)?;
        planned_mesh.iter().for_each(|mesh| step.mesh.take_roles_from(mesh));
        let mut findings = [step.faults()?, compare(&step)?].concat();
        let differs = findings.iter().any(Diagnostic::is_error);
        let is_partial = findings.iter().any(|finding| finding.code == Code::NotCompared);
        let (verdict, style) = match (differs, is_partial) {
            (true, _) => ("differs", BAD),
            (false, true) => ("no difference in what could be compared", GOOD),
            (false, false) => ("no difference", GOOD),
        };
        let text =
            format!("{verdict}, on {} ({})", words::count(step.mesh.ranks(), "rank"), step.mesh);
        answer.text.extend(pair(&format!("step {number}"), text, style, context.format.width));
        // NaNs stay once they are there, so only the first step with any is named.
        let had_nans = answer.problems.iter().any(|finding| finding.code == Code::NonFinite);
        findings.retain(|finding| !had_nans || finding.code != Code::NonFinite);
        answer.problems.extend(findings);
        steps.push(number);
        if differs {
            first_difference = Some(number);
            break;
        }
    }
    answer.json = json!({"steps": steps, "first_difference": first_difference});
    Ok(answer)
}

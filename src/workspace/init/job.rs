//! Another framework's job file, written out as a config.

use std::path::Path;

use crate::config::Override;
use crate::diagnostic::{Code, Diagnostic, Problems, Result};
use crate::formats::Touched;
use crate::import;
use crate::workspace::config::import_job;

/// The text to save as `file`, and what was found in reading the job, which its comments repeat.
pub fn job_as_config(
    job: &Path,
    file: &Path,
    overrides: &[Override],
) -> Result<(String, Problems)> {
    if !import::is_job_file(job) {
        let message = format!("{} is no job file, so a model must be named too", job.display());
        return Err(Diagnostic::new(Code::BadArgument, message)
            .help("write `shardscope init DATA MODEL`, or name a job's YAML file or script"));
    }
    let base = file.parent().unwrap_or(Path::new(""));
    let imported = import_job(job, base, &Vec::from_iter(overrides), &Touched::default())?;
    let mut problems = imported.problems;
    problems.extend(imported.data_gaps.into_iter().map(|(_, fault)| fault));
    let title = format!(
        "The {} job in {}, which this file does not follow.",
        imported.report.framework,
        job.display()
    );
    let remarks = [title].into_iter().chain(problems.iter().map(ToString::to_string));
    let comments: String =
        remarks.map(|it| format!("# {}\n", it.replace(char::is_control, " "))).collect();
    Ok((format!("{comments}version = 1\n{}", imported.document.to_config_text()), problems))
}

//! `shardscope check`.

use std::path::PathBuf;
use std::sync::Arc;

use serde_json::json;

use super::{Answer, Context, Outcome, parse, progress};
use crate::data::Findings;
use crate::device::DeviceChoice;
use crate::diagnostic::{Chosen, Code, Diagnostic, Problems, Severity, words};
use crate::formats::Touched;
use crate::import::KeyUse;
use crate::record::LossLog;
use crate::view::style::PLAIN;
use crate::view::text::{Line, pair};
use crate::view::{curve, problem};
use crate::workspace::{Needs, Snapshot};

#[derive(clap::Args)]
pub struct Arguments {
    /// The config, or another framework's job file
    pub config: PathBuf,
    /// Count these findings as errors: codes, or `warnings` or `notes` for all of those
    #[arg(long, value_name = "CODES", value_delimiter = ',', value_parser = parse::<Chosen>)]
    pub deny: Vec<Chosen>,
}

pub fn run(arguments: Arguments, context: &Context) -> Outcome {
    let workspace = context.workspace(arguments.config);
    let snapshot = Arc::new(workspace.load(Needs::All).outcome?);
    if snapshot.settings.iter().all(|setting| setting.at.is_none() || setting.key == "version") {
        let empty =
            Diagnostic::new(Code::BadArgument, "the config is empty, so nothing is checked");
        return Err(empty.help("name a model or a task; `shardscope init` writes a config").into());
    }
    if let DeviceChoice::Cuda(_) = snapshot.device {
        snapshot.choose_device().insist()?;
    }
    let audit = workspace.audit(snapshot.clone());
    let mut problems =
        progress::finish(&audit).map_or_else(|| snapshot.problems.clone(), |it| it.problems);
    let (mut text, mut json) =
        (summary(&snapshot, context.format.width), json!({"rows": audit.progress().0}));
    let log = snapshot
        .log
        .as_ref()
        .and_then(|path| problems.keep(LossLog::read(path, &Touched::default())));
    if let Some(log) = log {
        problems.extend(snapshot.loader.iter().filter_map(|loader| log.misfit(loader)));
        let found =
            if log.points.is_empty() { "nothing yet".to_owned() } else { curve::summary(&log) };
        text.extend(pair(
            "log",
            format!("{}: {found}", log.path.display()),
            PLAIN,
            context.format.width,
        ));
        json["spikes"] = log
            .spikes
            .iter()
            .map(|&it| json!({"step": log.points[it].step, "loss": log.points[it].loss}))
            .collect();
    }
    let problems = with_denied(problems, &arguments.deny, &snapshot);
    text.extend([Line::default(), problem::tally(&problems)]);
    if let Some(job) = &snapshot.job {
        json["job"] = json!({
            "framework": job.framework,
            "read": job.names(KeyUse::Read),
            "no_effect": job.names(KeyUse::NoEffect),
            "not_modelled": job.names(KeyUse::NotModelled),
            "unknown": job.names(KeyUse::Unknown),
        });
    }
    Ok(Answer { text, json, problems })
}

/// Findings that are `denied` become errors. Denying broken images has every image decoded.
fn with_denied(mut problems: Problems, denied: &[Chosen], snapshot: &Snapshot) -> Problems {
    let is_denied = |code, severity| denied.iter().any(|it| it.covers(code, severity));
    if is_denied(Code::BadImage, Code::BadImage.severity()) {
        problems = problems.into_iter().filter(|problem| problem.code != Code::BadImage).collect();
        for task in snapshot.tasks() {
            let faults =
                progress::over_rows("decoding", task.file.len(), |it| task.image_faults(it));
            problems.extend(faults.iter().flat_map(Findings::problems));
        }
    }
    let judge = |problem: Diagnostic| match is_denied(problem.code, problem.severity) {
        true => problem.severity(Severity::Error),
        false => problem,
    };
    problems.into_iter().map(judge).collect()
}

fn summary(snapshot: &Snapshot, width: usize) -> Vec<Line> {
    let mut facts = super::plan::facts(&snapshot.plan);
    facts.extend(
        (!snapshot.recorded.is_empty()).then(|| {
            ("job", format!("{} recorded", words::count(snapshot.recorded.len(), "tensor")))
        }),
    );
    for task in snapshot.tasks() {
        let builder = task
            .config
            .builder
            .as_ref()
            .map_or("no builder".to_owned(), |builder| format!("built as {builder}"));
        let rows = words::count(task.file.len(), "row");
        let paths = words::join(task.config.parts.iter().map(|part| part.path.display()), ", ");
        facts.push(("task", format!("{}: {rows} in {paths}, {builder}", task.config.name)));
    }
    if let Some(loader) =
        snapshot.loader.as_ref().ok().filter(|loader| loader.steps() > 0 && !loader.is_endless())
    {
        let (steps, rows) =
            (words::count(loader.steps(), "step"), words::count(loader.settings.batch_size, "row"));
        facts.push(("epoch", format!("{steps}, with up to {rows} for each dp rank")));
    }
    facts.into_iter().flat_map(|(label, fact)| pair(label, fact, PLAIN, width)).collect()
}

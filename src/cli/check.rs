//! `shardscope check`.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;

use super::{Answer, Context, Outcome};
use crate::device::DeviceChoice;
use crate::diagnostic::{Code, Diagnostic, words};
use crate::import::KeyUse;
use crate::view::problem;
use crate::view::style::PLAIN;
use crate::view::text::{Line, pair};
use crate::workspace::{Audit, Audited, Needs, Snapshot};

#[derive(clap::Args)]
pub struct Arguments {
    /// The config, or another framework's job file
    pub config: PathBuf,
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
    let problems = with_progress_bar(&audit)
        .map_or_else(|| snapshot.problems.clone(), |audited| audited.problems);
    let mut text = summary(&snapshot, context.format.width);
    text.extend([Line::default(), problem::tally(&problems)]);
    let mut json = json!({"rows": audit.progress().0});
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

/// The bar goes to standard error, if that is a terminal and the pass takes a while.
fn with_progress_bar(audit: &Audit) -> Option<Audited> {
    let style = ProgressStyle::with_template(
        "checking {wide_bar} {human_pos} of {human_len} rows, {eta} left",
    );
    let bar = ProgressBar::new(audit.progress().1 as u64)
        .with_style(style.unwrap_or(ProgressStyle::default_bar()));
    let (running, finished) = mpsc::channel::<()>();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            while finished.recv_timeout(Duration::from_millis(200))
                == Err(RecvTimeoutError::Timeout)
            {
                bar.set_position(audit.progress().0 as u64);
            }
            bar.finish_and_clear();
        });
        let _running = running;
        audit.finish()
    })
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

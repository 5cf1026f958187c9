//! `shardscope where`.

use std::path::PathBuf;

use serde_json::{Value, json};

use super::{Answer, Context, Outcome};
use crate::data::{Loader, Task};
use crate::diagnostic::{Code, Diagnostic, Result, words};
use crate::view::style::{FAINT, PLAIN, STRONG};
use crate::view::text::{line, span, table};
use crate::workspace::Needs;

const HITS_SHOWN: usize = 32;

#[derive(clap::Args)]
pub struct Arguments {
    /// The config, or another framework's job file
    config: PathBuf,
    /// The row, counting from 0
    #[arg(long)]
    row: usize,
    /// The task that it belongs to [default: the first]
    #[arg(long)]
    task: Option<String>,
    /// The epoch, as passed to the sampler's set_epoch
    #[arg(long, default_value_t = 0)]
    epoch: usize,
}

pub fn run(Arguments { config, row, task, epoch }: Arguments, context: &Context) -> Outcome {
    let snapshot = context.load(config, Needs::Data)?;
    let mut answer = Answer { problems: snapshot.problems.clone(), ..Answer::default() };
    let Ok(loader) = &snapshot.loader else { return Err(answer.problems) };
    let (task, row) = holder(loader, task.as_deref(), row)?;
    let hits = loader.find(task, row, epoch)?;
    let title = format!(
        "row {row} of task {} ({}), in epoch {epoch}",
        task.config.name,
        task.file.location(row).short()
    );
    answer.text.push(line(title, STRONG));
    let is_shown = [true, true, true, true, loader.settings.accumulation > 1, loader.is_logged()];
    let shown = |cells: [_; 6]| {
        cells.into_iter().zip(is_shown).filter_map(|(it, shown)| shown.then_some(it)).collect()
    };
    let rows = hits.iter().take(HITS_SHOWN).map(|hit| {
        let (cursor, at) = (hit.cursor, loader.topology.mesh.describe_rank(hit.cursor.rank));
        [
            cursor.step.to_string(),
            cursor.rank.to_string(),
            at,
            hit.slot.to_string(),
            cursor.micro.to_string(),
            loader.log_step(cursor).to_string(),
        ]
        .map(|cell| span(cell, PLAIN))
    });
    let heading =
        ["step", "rank", "at", "slot", "micro-batch", "log step"].map(|title| span(title, FAINT));
    match hits.len() {
        0 => answer
            .text
            .push(line("nobody gets it: it is dropped, or its task is never drawn", PLAIN)),
        count => {
            answer.text.extend(table([heading].into_iter().chain(rows).map(shown).collect()));
            answer.text.extend((count > HITS_SHOWN).then(|| {
                line(format!("… and {} more; --json lists all", count - HITS_SHOWN), FAINT)
            }));
        }
    }
    let hits = hits.iter().map(|hit| {
        let mut object =
            json!({"step": hit.cursor.step, "rank": hit.cursor.rank, "slot": hit.slot});
        if loader.settings.accumulation > 1 {
            object["micro"] = hit.cursor.micro.into();
        }
        if loader.is_logged() {
            object["log_step"] = loader.log_step(hit.cursor).into();
        }
        object
    });
    answer.json = json!({"task": task.config.name, "hits": hits.collect::<Value>()});
    Ok(answer)
}

/// The task, and the row's number there. A prefix of a blend may be named, and counts its own rows.
fn holder<'a>(loader: &'a Loader, name: Option<&str>, row: usize) -> Result<(&'a Task, usize)> {
    let rows_of = |task: &'a Task| match name.filter(|name| task.config.name != *name) {
        None => Some((task, 0..task.file.len())),
        Some(name) => Some((task, task.rows_of_part(name)?)),
    };
    let (task, rows) = loader.tasks.iter().find_map(rows_of).ok_or_else(|| {
        let help = words::suggest(
            name.unwrap_or_default(),
            loader.tasks.iter().map(|task| task.config.name.as_str()),
        );
        Diagnostic::new(Code::BadArgument, "there is no such task").help(help)
    })?;
    if row >= rows.len() {
        let message = format!("there is no row {row} among {}", words::count(rows.len(), "row"));
        return Err(Diagnostic::new(Code::BadArgument, message).help("rows count from 0"));
    }
    Ok((task, rows.start + row))
}

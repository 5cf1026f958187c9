//! `shardscope stats`.

use std::path::PathBuf;
use std::sync::Arc;

use serde_json::{Value, json};

use super::{Answer, Context, Outcome, progress};
use crate::view::stats::{PERCENTILES, report};
use crate::view::style::STRONG;
use crate::view::text::{Line, line};
use crate::workspace::Needs;

const CHART_ROWS: usize = 8;

#[derive(clap::Args)]
pub struct Arguments {
    /// The config, or another framework's job file
    config: PathBuf,
}

pub fn run(Arguments { config }: Arguments, context: &Context) -> Outcome {
    let workspace = context.workspace(config);
    let snapshot = Arc::new(workspace.load(Needs::Data).outcome?);
    super::task(&snapshot, None)?;
    let surveys = progress::finish(&workspace.audit(snapshot.clone()))
        .map(|it| it.surveys)
        .unwrap_or_default();
    let (mut answer, mut tasks) =
        (Answer { problems: snapshot.problems.clone(), ..Answer::default() }, Vec::new());
    for (task, survey) in snapshot.tasks().iter().zip(&surveys) {
        let (stats, max_length) = (survey.stats(task), task.recipe.max_length);
        answer.text.extend((task.index > 0).then(Line::default));
        answer.text.push(line(format!("task {}", task.config.name), STRONG));
        answer.text.extend(report(stats, max_length, context.format.width.min(100), CHART_ROWS));
        // The rows that are in no figure.
        answer.problems.extend(
            survey.findings.problems().into_iter().filter(|it| stats.unbuilt > 0 && it.is_error()),
        );
        tasks.push(json!({
            "name": task.config.name,
            "rows": stats.rows,
            "unbuilt": stats.unbuilt,
            "tokens": stats.tokens,
            "trained_tokens": stats.trained_tokens,
            "max_length": max_length,
            "truncated": stats.truncated,
            "cut_tokens": stats.cut_tokens,
            "length": Value::from_iter(PERCENTILES.map(|(name, percent)| (name, stats.percentile(percent)))),
        }));
    }
    answer.json = json!({"tasks": tasks});
    Ok(answer)
}

//! `shardscope score`.

use std::path::PathBuf;

use roaring::RoaringBitmap;
use serde_json::{Value, json};

use super::{Answer, Context, Outcome, progress};
use crate::config::{Kind, Override};
use crate::data::{Cursor, Findings, Task};
use crate::diagnostic::{Location, words};
use crate::view::rows;
use crate::view::style::{self, FAINT, PLAIN, STRONG};
use crate::view::text::{Line, clip, line, span, table};
use crate::workspace::{Needs, Snapshot};

const SHOWN: usize = 20;

#[derive(clap::Args)]
pub struct Arguments {
    /// The config, or another framework's job file
    config: PathBuf,
    /// Only the rows of this step of the epoch, on all ranks, counting from 0
    #[arg(long, value_name = "S", group = "part")]
    step: Option<usize>,
    /// The epoch of --step
    #[arg(long, default_value_t = 0, requires = "step")]
    epoch: usize,
    /// Only the rows of this step as the log numbers it, or of several, as in 41-50
    #[arg(long, value_name = "N", group = "part", value_parser = super::range)]
    log_step: Option<std::ops::RangeInclusive<u32>>,
    /// Only this many rows of each task, taken at random
    #[arg(long, value_name = "N", group = "part")]
    sample: Option<usize>,
    /// Only this task's rows
    #[arg(long)]
    task: Option<String>,
    /// How many rows to list [default: 20, or all with --json]
    #[arg(long, value_name = "N")]
    top: Option<usize>,
    /// A checkpoint to use in place of the model's own weights
    #[arg(long, value_name = "PATH")]
    weights: Option<PathBuf>,
}

struct Ranked {
    task: usize,
    row: usize,
    loss: f32,
    tokens: usize,
    /// Of a row that has several choices or sides.
    choices: Vec<f32>,
}

pub fn run(arguments: Arguments, context: &Context) -> Outcome {
    let weights = arguments.weights.as_ref().map(|path| {
        let path = std::path::absolute(path).unwrap_or(path.clone());
        Override::new(
            &["run", "weights"],
            Kind::Text(path.to_string_lossy().into()),
            &Location::file("--weights".as_ref()),
        )
    });
    let context = Context {
        overrides: context.overrides.iter().cloned().chain(weights).collect(),
        ..*context
    };
    let snapshot = context.load_model(arguments.config.clone(), Needs::Both, false)?;
    let wanted = wanted_rows(&snapshot, &arguments)?;
    if snapshot.lacks_tokenizer() {
        return Err(snapshot.problems.clone());
    }
    let scorer = snapshot.scorer()?;
    let top = arguments.top.unwrap_or(if context.format.json { usize::MAX } else { SHOWN });
    let (mut highest, mut findings) = (Vec::new(), Findings::default());
    let (mut count, mut sum, mut labels) = (0, 0.0, 0);
    for (task, rows) in wanted {
        progress::over_rows("scoring", rows.len() as usize, |progress| {
            scorer.score(task, &rows, progress, |scored| {
                for (row, outcome) in scored {
                    let Ok(loss) = outcome.map_err(|finding| findings.add(finding)) else {
                        continue;
                    };
                    (count, sum, labels) = (
                        count + 1,
                        sum + f64::from(loss.loss) * loss.tokens as f64,
                        labels + loss.tokens,
                    );
                    let choices =
                        if loss.by_token.len() > 1 { loss.choice_scores() } else { Vec::new() };
                    highest.push(Ranked {
                        task: task.index,
                        row,
                        loss: loss.loss,
                        tokens: loss.tokens,
                        choices,
                    });
                }
                if highest.len() / 2 > top {
                    keep_highest(&mut highest, top);
                }
            })
        })?;
    }
    keep_highest(&mut highest, top);
    let mean = sum / labels as f64;
    let mut answer = Answer { problems: scorer.notes.clone(), ..Answer::default() };
    answer.problems.extend(findings.problems());
    if context.format.json {
        let rows: Value =
            highest.iter().map(|ranked| row_json(ranked, &snapshot.tasks()[ranked.task])).collect();
        answer.json = json!({"scored": count, "loss": mean, "rows": rows});
    } else {
        answer.text = listing(&highest, snapshot.tasks(), context.format.width);
        let (rows, labels) = (words::count(count, "row"), words::count(labels, "label"));
        answer.text.push(line(
            format!("{rows} scored: the loss is {} over {labels}", words::number(mean)),
            STRONG,
        ));
    }
    Ok(answer)
}

fn keep_highest(rows: &mut Vec<Ranked>, count: usize) {
    rows.sort_by(|one, other| {
        other.loss.total_cmp(&one.loss).then((one.task, one.row).cmp(&(other.task, other.row)))
    });
    rows.truncate(count);
}

fn wanted_rows<'a>(
    snapshot: &'a Snapshot,
    arguments: &Arguments,
) -> Result<Vec<(&'a Task, RoaringBitmap)>, crate::diagnostic::Problems> {
    let only = super::task(snapshot, arguments.task.as_deref())?;
    let loader = snapshot.loader.as_ref().map_err(Clone::clone)?;
    let steps = match (arguments.step, &arguments.log_step) {
        (Some(step), _) => {
            let cursor = Cursor { epoch: arguments.epoch, step, ..Cursor::default() };
            loader.check(cursor)?;
            Some(loader.log_step(cursor)..=loader.log_step(cursor))
        }
        (None, steps) => steps.as_ref().map(|it| *it.start() as usize..=*it.end() as usize),
    };
    let in_steps = steps.map(|steps| loader.rows_in_steps(steps)).transpose()?;
    let rows = |task: &Task| match (&in_steps, arguments.sample) {
        (Some(rows), _) => rows[task.index].clone(),
        (None, Some(count)) => task.random_rows(count, 0),
        (None, None) => task.all_rows(),
    };
    let tasks =
        loader.tasks.iter().filter(|task| arguments.task.is_none() || task.index == only.index);
    Ok(tasks.map(|task| (task, rows(task))).collect())
}

fn row_json(Ranked { row, loss, tokens, choices, .. }: &Ranked, task: &Task) -> Value {
    let mut object = json!({"row": row, "loss": loss, "tokens": tokens, "task": task.config.name, "line": task.file.line(*row)});
    if !choices.is_empty() {
        object["choice_scores"] = json!(choices);
    }
    object
}

fn listing(highest: &[Ranked], tasks: &[Task], width: usize) -> Vec<Line> {
    let cells = |Ranked { task, row, loss, tokens, .. }: &Ranked| {
        let place = tasks[*task].file.location(*row).short();
        let figures =
            [tokens.to_string(), row.to_string(), place, String::new()].map(|it| span(it, PLAIN));
        [span(words::number((*loss).into()), style::loss(*loss))]
            .into_iter()
            .chain(figures)
            .collect()
    };
    let heading = ["loss", "labels", "row", "from"].map(|title| span(title, FAINT)).into();
    let mut lines = table([heading].into_iter().chain(highest.iter().map(cells)).collect());
    for (line, Ranked { task, row, .. }) in lines[1..].iter_mut().zip(highest) {
        let columns =
            rows::readable(&tasks[*task], tasks[*task].file.row(*row).unwrap_or_default(), width);
        let preview = Line::from(rows::preview(&columns, width)).to_string();
        line.push_span(span(clip(&preview, width.saturating_sub(line.width())), PLAIN));
    }
    lines
}

//! `shardscope rows`.

use std::path::PathBuf;

use serde_json::json;

use super::{Answer, Context, Outcome};
use crate::data::{self, Dataset, ReadOptions, Shards};
use crate::diagnostic::{Subject, words};
use crate::formats::{Datum, Touched};
use crate::progress::Progress;
use crate::view::rows;
use crate::view::style::{FAINT, STRONG};
use crate::view::text::{Line, line};

const SHOWN: usize = 10;

#[derive(clap::Args)]
pub struct Arguments {
    /// A data file, a folder of them, or a glob
    path: PathBuf,
    /// How many rows to take [default: 10, or all with --save]
    #[arg(long)]
    limit: Option<usize>,
    /// The first row to take, counting from 0
    #[arg(long, default_value_t = 0)]
    start: usize,
    /// The first row of a CSV or TSV file is data; columns are named 0, 1, ...
    #[arg(long)]
    no_header: bool,
    /// The separator of a CSV or TSV file [default: detected]
    #[arg(long)]
    separator: Option<char>,
    /// Write the rows to a new file: .jsonl, .parquet, the input's own format, or .pkl for a list of GLM's InputExample
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
}

pub fn run(
    Arguments { path, limit, start, no_header, separator, save }: Arguments,
    context: &Context,
) -> Outcome {
    let end =
        start.saturating_add(limit.unwrap_or(if save.is_some() { usize::MAX } else { SHOWN }));
    // The JSON has the count of all rows.
    let enough = if context.format.json { usize::MAX } else { end };
    let options = ReadOptions { no_header, separator, ..ReadOptions::default() };
    let file = Dataset::open_first(&Shards::find(&path, &Touched::default())?, options, enough)?;
    let mut answer = Answer { problems: file.notes().collect(), ..Answer::default() };
    let mut wanted = start..end.min(file.len());
    if let Some(target) = save {
        let rows = wanted.clone().map(|row| row as u32).collect();
        let target = file.save(&rows, &target, &Progress::default())?;
        answer.text.push(line(
            format!("{} saved in {}", words::count(wanted.len(), "row"), target.display()),
            STRONG,
        ));
        wanted = 0..0;
    }
    let (mut numbers, mut shown, mut faults) = (Vec::new(), Vec::new(), Vec::new());
    for number in wanted {
        match file.row(number) {
            Err(fault) => faults.push(fault.about(Subject::Row { task: 0, row: number })),
            Ok(row) if context.format.json => {
                numbers.push(number);
                shown.push(Datum::from(row).to_json());
            }
            Ok(row) => {
                answer
                    .text
                    .push(line(format!("row {number}, {}", file.location(number).short()), FAINT));
                answer.text.extend(rows::columns(&row, context.format.width));
                answer.text.push(Line::default());
            }
        }
    }
    let (count, path) = (words::count(file.len(), "row"), path.display());
    let total = match file.shards_unopened() {
        0 => format!("{count} in {path}"),
        left => format!("{count} in {path}, and {} not unpacked", words::count(left, "more file")),
    };
    answer.text.push(line(total, STRONG));
    answer.json = json!({"count": file.len(), "rows": shown, "row_numbers": numbers});
    answer.problems.extend(data::across_rows(faults));
    Ok(answer)
}

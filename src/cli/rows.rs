//! `shardscope rows`.

use std::path::PathBuf;

use serde_json::json;

use super::{Answer, Context, Outcome};
use crate::data::DataFile;
use crate::diagnostic::{Subject, words};
use crate::view::rows;
use crate::view::style::{FAINT, STRONG};
use crate::view::text::{Line, line};

#[derive(clap::Args)]
pub struct Arguments {
    /// A JSONL file
    path: PathBuf,
    /// How many rows to print
    #[arg(long, default_value_t = 10)]
    limit: usize,
    /// The first row to print, counting from 0
    #[arg(long, default_value_t = 0)]
    start: usize,
}

pub fn run(Arguments { path, limit, start }: Arguments, context: &Context) -> Outcome {
    let (file, mut answer) = (DataFile::open(&path)?, Answer::default());
    let (mut numbers, mut shown, mut faults) = (Vec::new(), Vec::new(), Vec::new());
    for number in (start..file.len()).take(limit) {
        match file.row(number) {
            Err(fault) => faults.push(fault.about(Subject::Row { task: 0, row: number })),
            Ok(row) if context.format.json => {
                numbers.push(number);
                shown.push(row);
            }
            Ok(row) => {
                answer.text.push(line(format!("row {number}, line {}", file.line(number)), FAINT));
                answer.text.extend(rows::columns(&row, context.format.width));
                answer.text.push(Line::default());
            }
        }
    }
    answer
        .text
        .push(line(format!("{} in {}", words::count(file.len(), "row"), path.display()), STRONG));
    answer.json = json!({"count": file.len(), "rows": shown, "row_numbers": numbers});
    Ok(Answer { problems: crate::data::grouped(faults), ..answer })
}

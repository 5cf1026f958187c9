//! One optimizer step: every data rank's batches, with their rows and tokens.

use super::style::{FAINT, GOOD, PLAIN};
use super::text::{Line, clip, span, table};
use crate::data::{Loader, StepBatch};
use crate::diagnostic::words;

const BAR_CELLS: usize = 12;

/// The batches, rows and tokens of the whole step.
pub fn totals(batches: &[StepBatch]) -> String {
    let rows = batches.iter().map(|batch| batch.rows.len()).sum();
    let counts: Option<Vec<_>> = batches.iter().map(|batch| batch.tokens).collect();
    let tokens = counts.map(|counts| {
        let all = words::count(counts.iter().map(|it| it.all).sum(), "token");
        format!(", {all}, {} trained", words::thousands(counts.iter().map(|it| it.trained).sum()))
    });
    let [batches, rows] =
        [(batches.len(), "batch"), (rows, "row")].map(|(n, it)| words::count(n, it));
    format!("{batches}, {rows}{}", tokens.unwrap_or_default())
}

/// A heading, and then a line for each batch. Its bar is its tokens, solid where they are trained.
pub fn batches(batches: &[StepBatch], loader: &Loader, width: usize) -> Vec<Line> {
    let most = batches.iter().filter_map(|batch| Some(batch.tokens?.all)).max().unwrap_or(0).max(1);
    let row = |batch: &StepBatch| {
        let [all, trained] = [batch.tokens.map(|it| it.all), batch.tokens.map(|it| it.trained)];
        let [whole, solid] = [all, trained].map(|it| (it.unwrap_or(0) * BAR_CELLS).div_ceil(most));
        let count = |count: Option<usize>| span(count.map_or("-".into(), words::thousands), PLAIN);
        vec![
            span(batch.rank.to_string(), PLAIN),
            span(batch.micro.to_string(), PLAIN),
            count(all),
            count(trained),
            span("█".repeat(solid) + &"·".repeat(whole.saturating_sub(solid)), GOOD),
            span("", PLAIN),
        ]
    };
    let heading =
        ["rank", "micro", "tokens", "trained", "", "rows"].map(|title| span(title, FAINT));
    let mut lines = table([heading.into()].into_iter().chain(batches.iter().map(row)).collect());
    for (line, batch) in lines[1..].iter_mut().zip(batches) {
        let task = &loader.tasks[batch.task].config.name;
        let task = if loader.is_endless() { format!("{task}: ") } else { String::new() };
        let rows = task + &words::join(batch.rows.iter().take(width), " ");
        line.push_span(span(clip(&rows, width.saturating_sub(line.width())), PLAIN));
    }
    lines
}

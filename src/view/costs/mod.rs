//! Memory, collectives, experts and the schedule as pictures, beside what they were before the last save.

mod experts;
mod memory;
mod schedule;
mod traffic;

pub use experts::{balance, expert_ranks, experts_summary, routing};
pub use memory::{Chart, memory, memory_method};
pub use schedule::{schedule, stage_layers};
pub use traffic::{phases, traffic};

use super::style::{GOOD, NOTICE, PLAIN};
use super::text::{Line, Span, span, table};
use crate::cost::Costs;
use crate::diagnostic::words;

const LONGEST_BAR: usize = 48;

fn cells(part: usize, whole: usize, width: usize) -> usize {
    (part as f64 / whole.max(1) as f64 * width as f64).round() as usize
}

/// `+1.2 GiB`, or nothing if it has not changed.
fn change(now: usize, before: Option<usize>, unit: fn(usize) -> String) -> Span {
    match before {
        Some(before) if now > before => span(format!("+{}", unit(now - before)), NOTICE),
        Some(before) if now < before => span(format!("-{}", unit(before - now)), GOOD),
        _ => span("", PLAIN),
    }
}

/// A table whose rows end in a bar that takes the room that is left.
fn with_bars(
    rows: Vec<Vec<Span>>,
    width: usize,
    bar: impl Fn(usize, usize) -> Vec<Span>,
) -> Vec<Line> {
    let mut lines = table(rows);
    let used = lines.iter().map(Line::width).max().unwrap_or(0) + 1;
    for (index, line) in lines.iter_mut().enumerate() {
        line.push_span(span(" ".repeat(used - line.width()), PLAIN));
        line.extend(bar(index, width.saturating_sub(used + 1).min(LONGEST_BAR)));
    }
    lines
}

/// `memory +1.2 GiB, collectives -4`, with only what has changed.
pub fn changes(now: &Costs, before: &Costs) -> Vec<String> {
    let [now, before] =
        [now, before].map(|costs| (costs.memory.fullest().1.peak(), costs.collectives().count));
    let parts = [
        ("memory", change(now.0, Some(before.0), words::bytes)),
        ("collectives", change(now.1, Some(before.1), words::thousands)),
    ];
    parts
        .into_iter()
        .filter(|(_, by)| !by.content.is_empty())
        .map(|(what, by)| format!("{what} {by}"))
        .collect()
}

//! A run's verdicts: one tensor on all ranks, both losses, and each weight's gradient.

use super::style::{ACCENT, BAD, FAINT, GOOD, PLAIN, STRONG};
use super::tensor::slice;
use super::text::{Line, abridge, line, paragraph, span, table, window};
use crate::diagnostic::{Result, words};
use crate::exec::{Run, Statistics, TOLERANCE, Vantage, WeightGradient};
use crate::plan::ValueId;

/// A line for each rank, around the `picked` one.
pub fn on_all_ranks(run: &Run, value: ValueId, picked: usize, height: usize) -> Result<Vec<Line>> {
    let ranks = run.ranks_of_stage(run.plan().flow.value(value).stage);
    let here = ranks.iter().position(|&rank| run.locate(rank) == run.locate(picked)).unwrap_or(0);
    let mut rows = vec![
        ["", "rank", "slice", "mean", "|max|", "off by"].map(|text| span(text, FAINT)).to_vec(),
    ];
    for index in window(here, height.saturating_sub(2).max(2), ranks.len()) {
        let rank = ranks[index];
        let mut row =
            vec![span(if index == here { "❯" } else { "" }, ACCENT), span(rank.to_string(), PLAIN)];
        row.push(span(
            run.shard_of(value, rank).map(|shard| slice(&shard)).unwrap_or_default(),
            PLAIN,
        ));
        if let Ok(shard) = run.get(value, rank, Vantage::Shard) {
            let statistics = Statistics::of(&shard)?;
            row.extend(
                [statistics.mean(), statistics.absmax()]
                    .map(|number| span(words::number(number), PLAIN)),
            );
            row.push(match run.distance(value, rank) {
                Some(relative) if relative <= TOLERANCE => span("✓", GOOD),
                Some(relative) => span(format!("✗ {:.1}%", 100.0 * relative), BAD),
                None => span("✗ shape", BAD),
            });
        }
        rows.push(row);
    }
    let title = format!("{}, against the unsharded run", words::count(ranks.len(), "rank"));
    Ok([line(title, STRONG)].into_iter().chain(table(rows)).collect())
}

/// `all 39 are right on every rank`.
pub fn gradients_verdict(
    gradients: &[WeightGradient],
    ranks: usize,
) -> (String, ratatui::style::Style) {
    let (all, wrong) = (
        words::count(gradients.len(), "weight"),
        gradients.iter().filter(|it| !it.wrong_on.is_empty()).count(),
    );
    match wrong {
        0 if ranks == 1 => (format!("of {all}"), PLAIN),
        0 => (format!("those of {all} equal the unsharded run's on every rank"), GOOD),
        _ => (format!("wrong for {wrong} of {all}"), BAD),
    }
}

/// The wrong ones first, and each kind of weight once.
pub fn gradients(run: &Run, gradients: &[WeightGradient], width: usize) -> Vec<Line> {
    let (verdict, style) = gradients_verdict(gradients, run.plan().topology.mesh.ranks());
    let mut kinds = indexmap::IndexMap::<_, (usize, &WeightGradient)>::new();
    for gradient in gradients {
        let name = words::unnumbered(&run.plan().graph.producer(gradient.weight).name);
        kinds.entry((gradient.wrong_on.is_empty(), name)).or_insert((0, gradient)).0 += 1;
    }
    kinds.sort_by_key(|(is_right, _), _| *is_right);
    let row = |((is_right, name), (count, first)): ((bool, String), (usize, &WeightGradient))| {
        vec![
            if is_right { span("✓", GOOD) } else { span("✗", BAD) },
            span(abridge(&name, width.saturating_sub(22)), PLAIN),
            span(if count > 1 { format!("×{count}") } else { String::new() }, FAINT),
            span(
                if is_right {
                    String::new()
                } else {
                    format!("on {}", words::count(first.wrong_on.len(), "rank"))
                },
                BAD,
            ),
        ]
    };
    [
        paragraph(&format!("Gradients: {verdict}"), style, width),
        table(kinds.into_iter().map(row).collect()),
    ]
    .concat()
}

/// The unsharded run's, and beside it the one that `rank` would report.
pub fn losses(run: &Run, unsharded: f64, rank: usize) -> String {
    let mesh = &run.plan().topology.mesh;
    let whose =
        if mesh.size_of(crate::layout::AxisRole::Data) > 1 { ", over its own rows" } else { "" };
    match run.sharded_loss(rank) {
        _ if mesh.ranks() == 1 => words::number(unsharded),
        Some(sharded) => format!(
            "{} unsharded; {} on rank {rank}{whose}",
            words::number(unsharded),
            words::number(sharded)
        ),
        None => format!("{} unsharded; rank {rank} gets none", words::number(unsharded)),
    }
}

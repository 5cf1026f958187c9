//! A task's tokens and lengths.

use super::chart::{self, Bar};
use super::style::{ACCENT, FAINT, NOTICE, PLAIN, STRONG};
use super::text::{Line, line, pair};
use crate::data::Stats;
use crate::diagnostic::words::{self, count, thousands};

pub const PERCENTILES: [(&str, usize); 5] =
    [("min", 0), ("p50", 50), ("p90", 90), ("p99", 99), ("max", 100)];

fn share(part: usize, whole: usize) -> String {
    format!("{:.1}%", 100.0 * part as f64 / whole.max(1) as f64)
}

pub fn report(stats: &Stats, max_length: usize, width: usize, chart_rows: usize) -> Vec<Line> {
    let unbuilt = (stats.unbuilt > 0)
        .then(|| format!(", of which {} cannot be built", thousands(stats.unbuilt)));
    let mut lines =
        pair("rows", thousands(stats.rows) + &unbuilt.unwrap_or_default(), PLAIN, width);
    if stats.longest() == 0 {
        return [
            lines,
            pair("tokens", "none: no builder makes tokens of these rows", PLAIN, width),
        ]
        .concat();
    }
    let trained = format!(
        "{} ({})",
        thousands(stats.trained_tokens),
        share(stats.trained_tokens, stats.tokens)
    );
    let lengths = PERCENTILES
        .map(|(name, it)| format!("{name} {}", thousands(stats.percentile(it).unwrap_or(0))));
    let (cuts, style) = match stats.truncated {
        0 => ("nothing".to_owned(), PLAIN),
        rows => (
            format!(
                "{} from {} ({})",
                count(stats.cut_tokens, "token"),
                count(rows, "row"),
                share(rows, stats.rows)
            ),
            NOTICE,
        ),
    };
    lines.extend(pair("tokens", thousands(stats.tokens), PLAIN, width));
    lines.extend(pair("trained", trained, PLAIN, width));
    lines.extend(pair("length", words::join(lengths, ", "), PLAIN, width));
    lines.extend(pair(
        "max_length",
        format!("{} cuts {cuts}", thousands(max_length)),
        style,
        width,
    ));
    lines.extend([Line::default(), line("Rows by tokens, before truncation", STRONG)]);
    lines.extend(histogram(stats, max_length, width, chart_rows));
    lines
}

/// `rows` of bars, and a line for the axis. A long tail goes into the last bar.
pub fn histogram(stats: &Stats, max_length: usize, width: usize, rows: usize) -> Vec<Line> {
    let (longest, margin) = (stats.longest(), thousands(stats.rows).len() + 1);
    let usual = stats.percentile(99).unwrap_or(0).max(max_length.min(longest));
    let end =
        longest.min(usual + usual / 4).min(4 * max_length.max(stats.percentile(50).unwrap_or(0)));
    let room = width.saturating_sub(margin).max(2);
    let step = (end + 1).div_ceil(room - 1);
    // The bars' edges are shifted, so that one of them is the cut.
    let shift = (step - (max_length + 1) % step) % step;
    let bucket = |length: usize| (length.min(end) + shift) / step;
    let mut counts = vec![0; bucket(end) + 1];
    stats.lengths.iter().for_each(|(&length, count)| counts[bucket(length)] += count);
    let (cells, tallest) =
        ((room / counts.len()).max(1), counts.iter().copied().max().unwrap_or(0));
    let first_cut = (longest > max_length).then(|| bucket(max_length + 1));
    let bar = |(index, &count): (usize, &usize)| {
        let style = if first_cut.is_some_and(|first| index >= first) { NOTICE } else { ACCENT };
        std::iter::repeat_n(
            Bar { height: (count > 0).then(|| count as f64 / tallest as f64), style },
            cells,
        )
    };
    let bars: Vec<_> = counts.iter().enumerate().flat_map(bar).collect();
    let cut = first_cut
        .map(|first| (first * cells, format!("▲ cut at {}", thousands(max_length)), NOTICE));
    let cut = cut.map(|(column, text, style)| match column + text.chars().count() > bars.len() {
        true => (
            (column + 1).saturating_sub(text.chars().count()),
            format!("cut at {} ▲", thousands(max_length)),
            style,
        ),
        false => (column, text, style),
    });
    let last = thousands(end) + if end < longest { "+" } else { "" };
    let ends = [(usize::MAX, last, FAINT), (0, "0".to_owned(), FAINT)];
    let middle = (
        counts.len() / 2 * cells,
        thousands((counts.len() / 2 * step).saturating_sub(shift)),
        FAINT,
    );
    let mut lines = chart::bars(&bars, rows, [&thousands(tallest), "0"], margin);
    lines.push(chart::labels(
        &Vec::from_iter(cut.into_iter().chain(ends).chain([middle])),
        bars.len(),
        margin,
    ));
    lines
}

//! The collectives of one microbatch, phase by phase.

use super::{cells, change, with_bars};
use crate::cost::{Costs, Tally, Traffic};
use crate::diagnostic::words;
use crate::view::style::{self, FAINT, PLAIN, STRONG};
use crate::view::text::{Line, Span, clip_start, line, paragraph, span};

pub fn phases(costs: &Costs) -> [(&'static str, &Traffic); 3] {
    [
        ("forward", &costs.forward),
        ("backward", &costs.backward),
        ("gradient sums", &costs.gradient_sums),
    ]
}

/// Each phase, kind and axis, and under that its `most` largest modules.
pub fn traffic(costs: &Costs, before: Option<&Costs>, width: usize, most: usize) -> Vec<Line> {
    let heading = ["", "", "", "input", "", "sent"].map(|text| span(text, FAINT)).to_vec();
    let (mut rows, mut sizes) = (vec![heading], vec![0]);
    for (index, (name, traffic)) in phases(costs).into_iter().enumerate() {
        let of_phase = phase(traffic, before.map(|before| phases(before)[index].1), width, most);
        if !of_phase.is_empty() {
            rows.push(vec![span(name, STRONG)]);
            sizes.push(0);
        }
        for (row, sent) in of_phase {
            rows.push(row);
            sizes.push(sent);
        }
    }
    if rows.len() == 1 {
        return vec![line("No collectives in a step", STRONG)];
    }
    let (largest, all) = (sizes.iter().copied().max().unwrap_or(0), costs.collectives());
    let senders =
        if costs.pipeline.stages() > 1 { "the stages' ranks send" } else { "a rank sends" };
    let title =
        format!("Collectives of one microbatch, in which {senders} {}", words::bytes(all.sent));
    let mut lines = paragraph(&title, STRONG, width);
    lines.extend(with_bars(rows, width, |index, room| {
        vec![span("■".repeat(cells(sizes[index], largest, room)), style::part(0))]
    }));
    if all.inferred > 0 {
        lines.extend(paragraph(
            "* inferred: the framework inserts it, and may choose another route",
            FAINT,
            width,
        ));
    }
    lines
}

/// Each row, with the bytes that it sends.
fn phase(
    traffic: &Traffic,
    before: Option<&Traffic>,
    width: usize,
    most: usize,
) -> Vec<(Vec<Span>, usize)> {
    let mut keys: Vec<_> = traffic
        .groups
        .keys()
        .chain(before.iter().flat_map(|before| before.groups.keys()))
        .collect();
    keys.sort();
    keys.dedup();
    let row = |name: Span, now: Tally, before: Option<Tally>| {
        let cells = vec![
            name,
            span(format!("×{}{}", now.count, if now.inferred > 0 { "*" } else { "" }), PLAIN),
            change(now.count, before.map(|before| before.count), words::thousands),
            span(words::bytes(now.bytes), PLAIN),
            change(now.bytes, before.map(|before| before.bytes), words::bytes),
            span(words::bytes(now.sent), PLAIN),
        ];
        (cells, now.sent)
    };
    let mut rows = Vec::new();
    for key @ (kind, axis) in keys {
        let total =
            |traffic: &Traffic| traffic.total(|other_kind, on| (other_kind, on) == (*kind, axis));
        rows.push(row(
            span(format!(" {}({axis})", kind.name()), style::ACCENT),
            total(traffic),
            before.map(total),
        ));
        let mut modules: Vec<_> = traffic.groups.get(key).into_iter().flatten().collect();
        modules.sort_by_key(|(_, tally)| std::cmp::Reverse(tally.bytes));
        for (module, tally) in modules.into_iter().take(most) {
            let earlier = before.map(|before| {
                before
                    .groups
                    .get(key)
                    .and_then(|modules| modules.get(module))
                    .copied()
                    .unwrap_or_default()
            });
            let name = if module.is_empty() { "(outside the layers)" } else { module };
            rows.push(row(
                span(
                    format!("   {}", clip_start(name, width.saturating_sub(34).clamp(12, 40))),
                    PLAIN,
                ),
                *tally,
                earlier,
            ));
        }
    }
    rows
}

//! Memory and collectives as bars, beside what they were before the last save.

use super::style::{self, BAD, FAINT, GOOD, NOTICE, PLAIN, STRONG};
use super::text::{Line, Span, clip_start, line, paragraph, span, table};
use crate::diagnostic::words;
use crate::plan::{Memory, Tally, Traffic, Usage};

/// One for each of [`Usage::parts`], so that the parts differ without colour too.
const FILLS: [&str; 4] = ["█", "▓", "▒", "░"];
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

fn stacked(usage: &Usage, scale: usize, limit: Option<usize>, width: usize) -> Vec<Span> {
    let (mut spans, mut sum, mut drawn) = (Vec::new(), 0usize, 0);
    for (index, (_, bytes)) in usage.parts().into_iter().enumerate() {
        sum = sum.saturating_add(bytes);
        let end = cells(sum, scale, width);
        spans.extend((drawn..end).map(|_| span(FILLS[index], style::part(index))));
        drawn = end;
    }
    if let Some(at) = limit.map(|limit| cells(limit, scale, width)) {
        spans.resize(spans.len().max(at + 1), span(" ", PLAIN));
        spans[at] = span("│", if limit < Some(sum) { BAD } else { STRONG });
    }
    spans
}

/// The parts of `rank`'s memory, then each stage's fullest rank, in at most `most` rows.
pub fn memory(
    memory: &Memory,
    before: Option<&Memory>,
    rank: usize,
    width: usize,
    most: usize,
) -> Vec<Line> {
    let (usage, earlier) = (memory.of_rank(rank), before.map(|before| before.of_rank(rank)));
    let limit = memory.config.device_size.as_deref().copied();
    let total = |usage: &Usage| {
        span(
            words::bytes(usage.total()),
            if limit.is_some_and(|limit| usage.total() > limit) { BAD } else { STRONG },
        )
    };
    let part = |(index, (name, bytes)): (usize, (&str, usize))| {
        let caveat = if width < 60 { " (est.)" } else { " (estimate)" };
        let label = format!("{} {name}{}", FILLS[index], if index == 3 { caveat } else { "" });
        let before = earlier.map(|earlier| earlier.parts()[index].1);
        vec![
            span(label, style::part(index)),
            span(words::bytes(bytes), PLAIN),
            change(bytes, before, words::bytes),
        ]
    };
    let mut rows: Vec<_> = usage.parts().into_iter().enumerate().map(part).collect();
    let label =
        limit.map_or("in all".to_owned(), |limit| format!("in all, of │{}", words::bytes(limit)));
    rows.push(vec![
        span(label, STRONG),
        total(&usage),
        change(usage.total(), earlier.map(|usage| usage.total()), words::bytes),
    ]);
    let scale = usage.total().max(limit.unwrap_or(0));
    let mut lines = paragraph(
        &format!("Memory on rank {rank}, which holds {}", words::count(usage.params, "parameter")),
        STRONG,
        width,
    );
    lines.extend(with_bars(rows, width, |index, room| match usage.parts().get(index) {
        Some(&(_, bytes)) => {
            vec![span(FILLS[index].repeat(cells(bytes, scale, room)), style::part(index))]
        }
        None => stacked(&usage, scale, limit, room),
    }));

    let (stages, earlier) = (memory.of_stages(), before.map(Memory::of_stages));
    if stages.len() > 1 {
        let mut runs: Vec<_> = stages
            .chunk_by(|a, b| a.1 == b.1)
            .scan(0, |next, run| Some((std::mem::replace(next, *next + run.len()), run)))
            .collect();
        let (all, fullest) = (runs.len(), memory.fullest().1);
        let is_notable = |&(first, run): &(usize, &[(usize, Usage)])| {
            first == 0 || first + run.len() == stages.len() || run[0].1 == fullest
        };
        runs.sort_by_key(|run| !is_notable(run));
        runs.truncate(most);
        runs.sort_by_key(|(first, _)| *first);
        let row = |&(first, run): &(usize, &[(usize, Usage)])| {
            let name = if run.len() == 1 {
                format!("stage {first}")
            } else {
                format!("stages {first}-{}", first + run.len() - 1)
            };
            let before = earlier.as_ref().and_then(|stages| Some(stages.get(first)?.1.total()));
            vec![
                span(name, PLAIN),
                total(&run[0].1),
                change(run[0].1.total(), before, words::bytes),
            ]
        };
        let title = if all > most {
            "The fullest rank of some stages"
        } else {
            "The fullest rank of each stage"
        };
        lines.extend([Line::default(), line(title, STRONG)]);
        let scale = fullest.total().max(limit.unwrap_or(0));
        lines.extend(with_bars(runs.iter().map(row).collect(), width, |index, room| {
            stacked(&runs[index].1[0].1, scale, limit, room)
        }));
    }
    lines
}

pub fn memory_method(memory: &Memory, width: usize) -> Vec<Line> {
    let kept = match memory.config.recomputes {
        true => "each layer's input, and for one layer the tensors that the backward pass needs",
        false => "the tensors that the backward pass needs",
    };
    let text = format!(
        "Activations are {kept}, with fused kernels, for as many batches as 1F1B has under way, and one layer's \
         gathered weights. Optimizer state is f32, with a master copy of narrower weights. Buffers and \
         fragmentation are not counted."
    );
    paragraph(&text, FAINT, width)
}

/// Each kind and axis, and under it its `most` largest modules.
pub fn traffic(
    traffic: &Traffic,
    before: Option<&Traffic>,
    width: usize,
    most: usize,
) -> Vec<Line> {
    let mut keys: Vec<_> = traffic
        .groups
        .keys()
        .chain(before.iter().flat_map(|before| before.groups.keys()))
        .collect();
    keys.sort();
    keys.dedup();
    if keys.is_empty() {
        return vec![line("No collectives in a forward pass", STRONG)];
    }
    let (mut rows, mut sizes) = (Vec::new(), Vec::new());
    let mut add = |name: Span, now: Tally, before: Option<Tally>| {
        let count =
            span(format!("×{}{}", now.count, if now.inferred > 0 { "*" } else { "" }), PLAIN);
        rows.push(vec![
            name,
            count,
            change(now.count, before.map(|before| before.count), words::thousands),
            span(words::bytes(now.bytes), PLAIN),
            change(now.bytes, before.map(|before| before.bytes), words::bytes),
        ]);
        sizes.push(now.bytes);
    };
    for key @ (kind, axis) in keys {
        let total =
            |traffic: &Traffic| traffic.total(|other_kind, on| (other_kind, on) == (*kind, axis));
        add(
            span(format!("{}({axis})", kind.name()), style::ACCENT),
            total(traffic),
            before.map(total),
        );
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
            add(
                span(
                    format!("  {}", clip_start(name, (width / 2).saturating_sub(6).max(12))),
                    PLAIN,
                ),
                *tally,
                earlier,
            );
        }
    }
    let largest = sizes.iter().copied().max().unwrap_or(0);
    let mut lines =
        paragraph("Collectives in a forward pass, and what one rank puts in", STRONG, width);
    lines.extend(with_bars(rows, width, |index, room| {
        vec![span("■".repeat(cells(sizes[index], largest, room)), style::part(0))]
    }));
    if traffic.total(|_, _| true).inferred > 0 {
        lines.extend(paragraph(
            "* inferred: the framework inserts it, and may choose another route",
            FAINT,
            width,
        ));
    }
    lines
}

/// `memory +1.2 GiB, collectives -4`, with only what has changed.
pub fn changes(now: (&Memory, &Traffic), before: (&Memory, &Traffic)) -> Vec<String> {
    let [now, before] = [now, before]
        .map(|(memory, traffic)| (memory.fullest().1.total(), traffic.total(|_, _| true).count));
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

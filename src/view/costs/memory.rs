//! A rank's memory at its peak, over the step, and beside the other stages'.

use indexmap::IndexMap;
use ratatui::style::Style;

use super::{cells, change, with_bars};
use crate::cost::schedule::Work;
use crate::cost::{Costs, Memory, Moment, Part, Parts, Usage};
use crate::diagnostic::words;
use crate::plan::Plan;
use crate::view::style::{self, ACCENT, BAD, FAINT, PLAIN, STRONG};
use crate::view::text::{Line, Span, clip_start, fit, line, paragraph, span, table};

/// One for each [`Part`], so that the parts differ without colour too.
const FILLS: [&str; 6] = ["█", "▓", "▒", "▚", "░", "▪"];
const LABEL_WIDTH: usize = 10;
const MOST_ALIVE: usize = 12;

fn fill(part: Part, count: usize) -> Span {
    span(FILLS[part as usize].repeat(count), style::part(part as usize))
}

/// The part that each of `count` cells shows, from the first on.
fn stack(parts: &Parts, scale: usize, count: usize) -> Vec<Part> {
    let (mut filled, mut sum) = (Vec::new(), 0usize);
    for part in Part::ALL {
        sum = sum.saturating_add(parts[part]);
        filled.resize(cells(sum, scale, count), part);
    }
    filled
}

fn stacked(parts: &Parts, scale: usize, limit: Option<usize>, width: usize) -> Vec<Span> {
    let mut spans: Vec<_> =
        stack(parts, scale, width).into_iter().map(|part| fill(part, 1)).collect();
    if let Some(at) = limit.map(|limit| cells(limit, scale, width)) {
        spans.resize(spans.len().max(at + 1), span(" ", PLAIN));
        spans[at] = span("│", if limit < Some(parts.total()) { BAD } else { STRONG });
    }
    spans
}

fn total(memory: &Memory, usage: &Usage) -> Span {
    let is_over = memory.device_size.as_deref().is_some_and(|&limit| usage.peak() > limit);
    span(words::bytes(usage.peak()), if is_over { BAD } else { STRONG })
}

fn when(plan: &Plan, costs: &Costs, moment: Option<&Moment>) -> String {
    moment.map_or("the optimizer's step".to_owned(), |moment| {
        moment.describe(plan, costs.pipeline.sizes.microbatches > 1)
    })
}

/// The parts of `rank`'s peak, then `between`, then each stage's fullest rank in at most `most` rows.
pub fn memory(
    plan: &Plan,
    costs: &Costs,
    before: Option<&Memory>,
    rank: usize,
    width: usize,
    between: Vec<Line>,
    most: usize,
) -> Vec<Line> {
    let memory = &costs.memory;
    let (usage, earlier, limit) = (
        memory.of_rank(rank),
        before.map(|before| before.of_rank(rank)),
        memory.device_size.as_deref().copied(),
    );
    let is_shown = |&part: &Part| {
        usage.at_peak[part] > 0 || earlier.is_some_and(|earlier| earlier.at_peak[part] > 0)
    };
    let parts: Vec<_> = Part::ALL.into_iter().filter(is_shown).collect();
    let row = |&part: &Part| {
        let (label, bytes) =
            (format!("{} {}", FILLS[part as usize], part.name()), usage.at_peak[part]);
        vec![
            span(label, style::part(part as usize)),
            span(words::bytes(bytes), PLAIN),
            change(bytes, earlier.map(|it| it.at_peak[part]), words::bytes),
        ]
    };
    let mut rows: Vec<_> = parts.iter().map(row).collect();
    let label =
        limit.map_or("peak".to_owned(), |limit| format!("peak (│ is {})", words::bytes(limit)));
    rows.push(vec![
        span(label, STRONG),
        total(memory, &usage),
        change(usage.peak(), earlier.map(|it| it.peak()), words::bytes),
    ]);
    let scale = usage.peak().max(limit.unwrap_or(0));
    let title =
        format!("Memory on rank {rank}, which holds {}", words::count(usage.params, "parameter"));
    let mut lines = paragraph(&title, STRONG, width);
    lines.extend(with_bars(rows, width, |index, room| match parts.get(index) {
        Some(&part) => vec![fill(part, cells(usage.at_peak[part], scale, room))],
        None => stacked(&usage.at_peak, scale, limit, room),
    }));
    lines.extend(paragraph(
        &format!("The peak comes in {}.", when(plan, costs, usage.peak_moment.as_ref())),
        PLAIN,
        width,
    ));
    lines.extend(between);
    lines.extend(along_pipeline(costs, before, width, most));
    lines
}

fn along_pipeline(costs: &Costs, before: Option<&Memory>, width: usize, most: usize) -> Vec<Line> {
    let (memory, limit) = (&costs.memory, costs.memory.device_size.as_deref().copied());
    let (places, earlier, fullest) =
        (memory.along_pipeline(), before.map(Memory::along_pipeline), memory.fullest().1.peak());
    if places.len() < 2 {
        return Vec::new();
    }
    let mut shown: Vec<_> = (0..places.len()).collect();
    shown.sort_by_key(|&at| !(at == 0 || at + 1 == places.len() || places[at].1.peak() == fullest));
    shown.truncate(most);
    shown.sort_unstable();
    let row = |&at: &usize| {
        let (usage, before) =
            (&places[at].1, earlier.as_ref().and_then(|places| Some(places.get(at)?.1.peak())));
        let stages: Vec<_> = (0..costs.pipeline.stage_to_rank.len())
            .filter(|&stage| costs.pipeline.stage_to_rank[stage] == at)
            .collect();
        let layers = words::join(
            stages.iter().map(|&stage| super::stage_layers(&costs.pipeline, stage)),
            ", ",
        );
        let name = format!(
            "{} {}",
            if stages.len() > 1 { "stages" } else { "stage" },
            words::join(stages, ", ")
        );
        vec![
            span(name, PLAIN),
            span(clip_start(&format!("layers {layers}"), 24), FAINT),
            total(memory, usage),
            change(usage.peak(), before, words::bytes),
        ]
    };
    let title = if places.len() > most {
        "The fullest rank of some stages"
    } else {
        "The fullest rank of each stage"
    };
    let (mut lines, scale) =
        (vec![Line::default(), line(title, STRONG)], fullest.max(limit.unwrap_or(0)));
    lines.extend(with_bars(shown.iter().map(row).collect(), width, |index, room| {
        stacked(&places[shown[index]].1.at_peak, scale, limit, room)
    }));
    lines
}

pub fn memory_method(width: usize) -> Vec<Line> {
    let text = "These are the tensors that PyTorch keeps alive, with fused attention and a fused optimizer. \
                A GPU also holds its context, NCCL's and cuBLAS's buffers, kernels' scratch space and the \
                allocator's free blocks, so leave some GiB free.";
    paragraph(text, FAINT, width)
}

/// A rank's memory over the step, a column for each span of time.
pub struct Chart<'a> {
    plan: &'a Plan,
    costs: &'a Costs,
    usage: Usage,
    /// The last is the optimizer's step.
    columns: Vec<Option<Moment>>,
}

impl<'a> Chart<'a> {
    pub fn new(plan: &'a Plan, costs: &'a Costs, rank: usize, width: usize) -> Self {
        let moments = costs.memory.over_time(
            &costs.pipeline,
            rank,
            width.saturating_sub(LABEL_WIDTH + 2).max(2),
        );
        Self {
            plan,
            costs,
            usage: costs.memory.of_rank(rank),
            columns: moments.into_iter().map(Some).chain([None]).collect(),
        }
    }

    pub fn columns(&self) -> usize {
        self.columns.len()
    }

    pub fn peak_column(&self) -> usize {
        (0..self.columns.len()).rev().max_by_key(|&column| self.parts(column).total()).unwrap_or(0)
    }

    pub fn moment(&self, column: usize) -> Option<&Moment> {
        self.columns.get(column)?.as_ref()
    }

    fn parts(&self, column: usize) -> Parts {
        self.usage.constant()
            + self
                .moment(column)
                .map_or(Parts::of(Part::Gradients, self.usage.gradients), |moment| moment.parts)
    }

    /// The chart, and what is alive at the `picked` column.
    pub fn draw(&self, picked: usize, width: usize, height: usize) -> Vec<Line> {
        let (scale, label) = (self.usage.peak(), |text: String, style: Style| {
            span(format!("{text:>0$} ", LABEL_WIDTH), style)
        });
        let stacks: Vec<_> = (0..self.columns.len())
            .map(|column| stack(&self.parts(column), scale, height))
            .collect();
        let row = |level: usize| {
            let bytes = (level + 1 == height || level + 1 == height / 2)
                .then(|| words::bytes(scale / height * (level + 1)));
            let cell = |stack: &Vec<Part>| {
                stack.get(level).map_or(span(" ", PLAIN), |&part| fill(part, 1))
            };
            [label(bytes.unwrap_or_default(), FAINT)]
                .into_iter()
                .chain(stacks.iter().map(cell))
                .collect()
        };
        let mut lines: Vec<Line> =
            [Line::default()].into_iter().chain((0..height).rev().map(row)).collect();
        let phase = |column: usize| match self.moment(column).map(|moment| moment.action.work) {
            _ if column == picked => span("▲", ACCENT.bold()),
            Some(Work::Forward) => span("›", FAINT),
            Some(_) => span("‹", FAINT),
            None => span("o", FAINT),
        };
        lines.push(
            [label("time".to_owned(), FAINT)]
                .into_iter()
                .chain((0..self.columns.len()).map(phase))
                .collect(),
        );
        lines.push(line(format!("{:LABEL_WIDTH$} › fwd  ‹ bwd  o optimizer", ""), FAINT));
        let title = format!(
            "▲ {} in {}",
            words::bytes(self.parts(picked).total()),
            when(self.plan, self.costs, self.moment(picked))
        );
        lines.extend(paragraph(&title, STRONG, width));
        lines.extend(self.alive(picked, width));
        lines
    }

    fn alive(&self, column: usize, width: usize) -> Vec<Line> {
        let mut kinds = IndexMap::<_, (Part, usize, usize)>::new();
        let mut add = |name: String, part, bytes: usize| {
            let (_, count, sum) = kinds.entry(name).or_insert((part, 0, 0));
            (*count, *sum) = (*count + 1, sum.saturating_add(bytes));
        };
        add("weights".to_owned(), Part::Weights, self.usage.weights);
        add("optimizer state".to_owned(), Part::Optimizer, self.usage.optimizer);
        match self.moment(column) {
            None => add("gradients".to_owned(), Part::Gradients, self.usage.gradients),
            Some(moment) => {
                add(
                    "saved by other microbatches".to_owned(),
                    Part::Activations,
                    moment.saved_by_others,
                );
                self.costs
                    .memory
                    .alive_at(moment)
                    .into_iter()
                    .for_each(|alive| add(alive.name(self.plan), alive.part, alive.bytes));
            }
        }
        kinds.retain(|_, (.., bytes)| *bytes > 0);
        kinds.sort_by_key(|_, (.., bytes)| std::cmp::Reverse(*bytes));
        let row = |(name, &(part, count, bytes)): (&String, &(Part, usize, usize))| {
            let times = if count > 1 { format!("×{count}") } else { String::new() };
            vec![
                fill(part, 1),
                span(fit(&words::bytes(bytes), 9), PLAIN),
                span(clip_start(name, width.saturating_sub(21)), PLAIN),
                span(times, FAINT),
            ]
        };
        table(kinds.iter().take(MOST_ALIVE).map(row).collect())
    }
}

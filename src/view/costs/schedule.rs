//! A lane for each pipeline rank, with its microbatches and its bubbles.

use crate::cost::Pipeline;
use crate::cost::schedule::{Timed, Work, bubble, lanes, peak_in_flight};
use crate::diagnostic::words;
use crate::view::style::{self, ACCENT, FAINT, PLAIN, STRONG};
use crate::view::text::{Line, Span, line, paragraph, span, table};

const MOST_LANES: usize = 64;

/// `0-3`, or `none`.
pub fn stage_layers(pipeline: &Pipeline, stage: usize) -> String {
    let run = |run: &std::ops::RangeInclusive<usize>| {
        if run.start() == run.end() {
            run.start().to_string()
        } else {
            format!("{}-{}", run.start(), run.end())
        }
    };
    Some(words::join(pipeline.layers[stage].iter().map(run), ", "))
        .filter(|runs| !runs.is_empty())
        .unwrap_or("none".to_owned())
}

/// The lane of the `picked` place on the pipeline's axis is marked.
pub fn schedule(pipeline: &Pipeline, picked: usize, width: usize) -> Vec<Line> {
    let (lanes, sizes) = (lanes(&pipeline.orders), pipeline.sizes);
    let title = format!(
        "{}{}: {} on {}, and {}; {:.0}% of the time is idle",
        pipeline.schedule.name(),
        if pipeline.named_at.is_some() { "" } else { " (assumed)" },
        words::count(pipeline.stages(), "stage"),
        words::count(sizes.ranks, "rank"),
        words::count(sizes.microbatches, "microbatch"),
        100.0 * bubble(&lanes)
    );
    let mut lines = paragraph(&title, STRONG, width);
    lines.push(Line::default());
    let (end, room) = (
        lanes.iter().flatten().map(|timed| timed.end).max().unwrap_or(0).max(1),
        width.saturating_sub(8).max(1),
    );
    let columns = if room >= end { room / end * end } else { room }.min(4 * end);
    let shown =
        || lanes.iter().enumerate().skip(picked.saturating_sub(MOST_LANES - 1)).take(MOST_LANES);
    for (coord, lane) in shown() {
        let label = span(
            format!("{}pp {coord:<3} ", if coord == picked { '❯' } else { ' ' }),
            if coord == picked { ACCENT } else { FAINT },
        );
        lines.push(
            [label]
                .into_iter()
                .chain((0..columns).map(|column| cell(lane, column, columns, end)))
                .collect(),
        );
    }
    let legend = "F forward, B backward, I and W its halves for inputs and weights; · idle. A backward pass is drawn as twice a forward one.";
    lines.extend(paragraph(legend, FAINT, width));
    let row = |(coord, _): (usize, _)| {
        let stages: Vec<_> = (0..pipeline.stage_to_rank.len())
            .filter(|&stage| pipeline.stage_to_rank[stage] == coord)
            .collect();
        let layers = words::join(stages.iter().map(|&stage| stage_layers(pipeline, stage)), "; ");
        [
            coord.to_string(),
            words::join(stages, ", "),
            layers,
            peak_in_flight(&pipeline.orders[coord]).to_string(),
        ]
        .map(|text| span(text, PLAIN))
        .to_vec()
    };
    let heading =
        ["pp", "stages", "layers", "most in flight"].map(|text| span(text, FAINT)).to_vec();
    lines.push(line("", PLAIN));
    lines.extend(table([heading].into_iter().chain(shown().map(row)).collect()));
    lines
}

/// An action's cells spell its letter and then its microbatch, as far as they go.
fn cell(lane: &[Timed], column: usize, columns: usize, end: usize) -> Span {
    let time = column * end / columns;
    let Some(timed) = lane
        .get(lane.partition_point(|timed| timed.end <= time))
        .filter(|timed| timed.start <= time)
    else {
        return span("·", FAINT);
    };
    let (action, offset) = (timed.action, column - (timed.start * columns).div_ceil(end));
    let colour = match action.work {
        Work::Forward => 0,
        Work::Backward | Work::InputBackward => 2,
        Work::WeightBackward => 1,
    };
    let text = format!("{}{}", action.work.letter(), action.microbatch);
    let fits = (timed.end - timed.start) * columns / end >= text.len();
    let letter = text.chars().nth(offset).filter(|_| fits || offset == 0).unwrap_or(' ');
    let style = style::part(colour).reversed();
    span(letter.to_string(), if action.microbatch % 2 == 1 { style.dim() } else { style })
}

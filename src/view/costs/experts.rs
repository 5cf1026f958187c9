//! Which rank holds which experts, and where a run's tokens have gone.

use std::ops::Range;

use ratatui::style::Style;

use super::{cells, with_bars};
use crate::data::Tokenizer;
use crate::diagnostic::words;
use crate::exec::{RankLoad, Routing};
use crate::layout::AxisRole;
use crate::plan::{ExpertExchange, ExpertLayout, Plan};
use crate::view::style::{self, ACCENT, BAD, FAINT, NOTICE, PLAIN, STRONG};
use crate::view::text::{Line, Span, line, paragraph, span, table, window};
use crate::view::tokens::pieces;

/// An expert or a rank with more than this many times the mean is overloaded.
const OVERLOAD: f64 = 2.0;
const MOST_RANKS: usize = 16;
const MOST_TOKENS: usize = 512;

fn numbers(experts: &Range<usize>) -> String {
    match experts.len() {
        0 => "none".to_owned(),
        1 => experts.start.to_string(),
        _ => format!("{}-{}", experts.start, experts.end - 1),
    }
}

/// `8 in each of 32 layers, 2 for a token; ...`.
pub fn experts_summary(plan: &Plan, layout: &ExpertLayout) -> String {
    let ([all, used], ranks) = (layout.parameters, layout.sharding.pieces(0));
    let how = match plan.spec.parallel.expert_exchange() {
        ExpertExchange::AllToAll => {
            "tokens go to them by all_to_all, and are costed as if routed evenly"
        }
        ExpertExchange::AllReduce => "each sees all tokens, and an all_reduce joins their outputs",
    };
    let place = match (ranks, layout.sharding.pieces(1) * layout.sharding.pieces(2)) {
        (1, 1) => "every rank computes them all".to_owned(),
        (1, parts) => format!("each is sharded over {parts} ranks"),
        _ => format!("they are dealt to groups of {ranks} ranks; {how}"),
    };
    let active = plan.graph.parameters().saturating_sub(all).saturating_add(used);
    format!(
        "{} in each of {}, and {} for a token, which meets {}; {place}",
        layout.count,
        words::count(layout.blocks, "layer"),
        layout.per_token,
        words::count(active, "parameter")
    )
}

/// The expert group of `rank`, a line for each of its ranks.
pub fn expert_ranks(plan: &Plan, layout: &ExpertLayout, rank: usize, width: usize) -> Vec<Line> {
    let mut lines =
        paragraph(&format!("Experts: {}.", experts_summary(plan, layout)), PLAIN, width);
    let (sharding, mesh) = (&layout.sharding, &plan.topology.mesh);
    let here = sharding.submesh.position_like(rank).unwrap_or(0);
    let (mine, stage) = (
        sharding.piece_at(0, here),
        plan.topology.stage_submesh(mesh.coord_on(rank, AxisRole::Pipeline)),
    );
    let shown: Vec<_> = window(mine, MOST_RANKS, sharding.pieces(0))
        .map(|piece| (piece, stage.rank_at(sharding.holder_of(0, piece, here))))
        .collect();
    let row = |&(piece, rank): &(usize, usize)| {
        vec![
            span(if piece == mine { "❯" } else { "" }, ACCENT),
            span(format!("rank {rank}"), PLAIN),
            span(mesh.describe_rank(rank), FAINT),
            span(numbers(&layout.held_by(rank)), STRONG),
        ]
    };
    let bar = |index: usize, room: usize| {
        let (piece, held) = (shown[index].0, layout.held_by(shown[index].1));
        let start = cells(held.start, layout.count, room).min(room.saturating_sub(1));
        let end = cells(held.end, layout.count, room).max(start + 1);
        vec![
            span("·".repeat(start), FAINT),
            span("▪".repeat(end - start), style::shard(piece)),
            span("·".repeat(room.saturating_sub(end)), FAINT),
        ]
    };
    lines.extend([Line::default(), line(format!("The expert group of rank {rank}"), STRONG)]);
    lines.extend(with_bars(shown.iter().map(row).collect(), width, bar));
    lines.push(Line::default());
    lines.extend(paragraph("For the tokens that each expert gets, run the model in the Graph pane with c, and press v until it shows experts.", FAINT, width));
    lines
}

fn verdict(tokens: usize, all: impl ExactSizeIterator<Item = usize>) -> (&'static str, Style) {
    let count = all.len();
    match tokens as f64 * count as f64 > OVERLOAD * all.sum::<usize>() as f64 {
        _ if tokens == 0 => ("idle", NOTICE),
        true => ("overloaded", BAD),
        false => ("", PLAIN),
    }
}

/// `3 to 12 tokens for an expert; 1 idle`.
pub fn balance(routings: &[Routing]) -> String {
    let all = || {
        routings
            .iter()
            .flat_map(|routing| routing.tokens.iter().map(move |&tokens| (tokens, routing)))
    };
    let marked = |mark| {
        all().filter(|(tokens, of)| verdict(*tokens, of.tokens.iter().copied()).0 == mark).count()
    };
    let (least, most) =
        (all().map(|it| it.0).min().unwrap_or(0), all().map(|it| it.0).max().unwrap_or(0));
    format!(
        "{least} to {most} tokens for each; of {}, {} idle and {} with over twice the mean",
        words::thousands(all().count()),
        marked("idle"),
        marked("overloaded")
    )
}

/// The text of one row by expert, and then the tokens for each rank and each expert.
pub fn routing(
    routing: &Routing,
    title: &str,
    rank: usize,
    row: usize,
    tokenizer: Option<&Tokenizer>,
    width: usize,
) -> Vec<Line> {
    let mut lines =
        paragraph(&format!("{title}: {}", balance(std::slice::from_ref(routing))), STRONG, width);
    lines.extend(by_rank(routing, rank, width));
    lines.extend(by_expert(routing, width));
    if let Some(tokens) = routing.rows.get(row) {
        lines.push(line(format!("Row {row}, with each token's first expert"), FAINT));
        lines.extend(coloured(&tokens[..tokens.len().min(MOST_TOKENS)], tokenizer, width));
    }
    lines
}

fn by_rank(routing: &Routing, rank: usize, width: usize) -> Vec<Line> {
    let loads = &routing.ranks;
    if loads.iter().all(|load| load.experts.len() == routing.tokens.len()) {
        return Vec::new();
    }
    let here = loads.iter().position(|load| load.rank == rank).unwrap_or(0);
    let (shown, most) = (
        &loads[window(here, MOST_RANKS, loads.len())],
        loads.iter().map(|it| it.tokens).max().unwrap_or(0),
    );
    let row = |load: &RankLoad| {
        let (mark, style) = verdict(load.tokens, loads.iter().map(|it| it.tokens));
        let name =
            span(format!("rank {}", load.rank), if load.rank == rank { ACCENT } else { PLAIN });
        vec![
            name,
            span(format!("experts {}", numbers(&load.experts)), FAINT),
            span(words::thousands(load.tokens), PLAIN),
            span(mark, style),
        ]
    };
    with_bars(shown.iter().map(row).collect(), width, |index, room| {
        vec![span("█".repeat(cells(shown[index].tokens, most, room)), ACCENT)]
    })
}

/// In as many columns as fit.
fn by_expert(routing: &Routing, width: usize) -> Vec<Line> {
    let most = routing.tokens.iter().copied().max().unwrap_or(0);
    let cell = |(expert, &tokens): (usize, &usize)| {
        let (mark, style) = verdict(tokens, routing.tokens.iter().copied());
        let height =
            [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'][(8 * tokens).div_ceil(most.max(1))];
        let sign = match mark {
            "idle" => "○",
            "overloaded" => "!",
            _ => "",
        };
        [
            span(format!("e{expert}"), style::shard(expert)),
            span(format!("{height}{tokens}{sign}"), style),
        ]
    };
    let all: Vec<[Span; 2]> = routing.tokens.iter().enumerate().map(cell).collect();
    let columns =
        (width / (routing.tokens.len().to_string().len() + most.to_string().len() + 7)).max(1);
    let title = line("Tokens for each expert; ○ idle, ! overloaded", FAINT);
    [title].into_iter().chain(table(all.chunks(columns).map(<[_]>::concat).collect())).collect()
}

fn coloured(tokens: &[(u32, usize)], tokenizer: Option<&Tokenizer>, width: usize) -> Vec<Line> {
    let texts = pieces(&Vec::from_iter(tokens.iter().map(|(id, _)| *id)), tokenizer);
    let (mut lines, mut pair) = (Vec::new(), [Line::default(), Line::default()]);
    for (text, (_, expert)) in texts.into_iter().zip(tokens) {
        let (text, number) = (span(text, style::shard(*expert)), format!("{expert} "));
        let cells = text.width().max(number.len());
        if pair[0].width() + cells > width {
            lines.extend(std::mem::take(&mut pair));
        }
        pair[0].extend([text.clone(), span(" ".repeat(cells - text.width()), text.style)]);
        pair[1].push_span(span(format!("{number:cells$}"), FAINT));
    }
    lines.extend(pair);
    lines
}

//! A tensor's numbers: statistics, a histogram, a heat map and the values themselves.

use candle_core::Tensor;

use super::chart::EIGHTHS;
use super::style::{self, BAD, FAINT, PLAIN, STRONG};
use super::text::{Line, line, paragraph, span, table};
use crate::data::Tokenizer;
use crate::diagnostic::Result;
use crate::diagnostic::words::{self, number};
use crate::exec::{Plane, Statistics, TokenLosses};

const SHADES: [&str; 5] = ["·", "░", "▒", "▓", "█"];
const CELL: usize = 11;
const MAX_TOKENS: usize = 2048;

/// `[2,8,32]  mean 0.01  from -3.2 to 2.9`.
pub fn summary(statistics: &Statistics) -> String {
    let mut parts = vec![words::dims(&statistics.shape)];
    parts.extend((statistics.finite > 0).then(|| {
        format!(
            "mean {}  {} to {}",
            number(statistics.mean()),
            number(statistics.min),
            number(statistics.max)
        )
    }));
    parts.extend(
        [(statistics.nans, "NaN"), (statistics.infinities, "Inf")]
            .into_iter()
            .filter(|(n, _)| *n > 0)
            .map(|(n, what)| words::count(n, what)),
    );
    words::join(parts, "  ")
}

/// Fills about `height` lines. The heat map and the values show the plane that `slice` picks.
pub fn tensor(tensor: &Tensor, slice: &str, width: usize, height: usize) -> Result<Vec<Line>> {
    let statistics = Statistics::of(tensor)?;
    let mut lines = paragraph(
        &summary(&statistics),
        if statistics.nans + statistics.infinities > 0 { BAD } else { PLAIN },
        width,
    );
    if statistics.finite > 0 {
        lines.extend(paragraph(
            &format!(
                "std {}  {}",
                number(statistics.deviation()),
                words::count(statistics.zeros, "zero")
            ),
            PLAIN,
            width,
        ));
    }
    if statistics.max > statistics.min {
        let [low, high] = [statistics.min, statistics.max].map(number);
        let counts = statistics
            .histogram(tensor, width.saturating_sub(low.len() + high.len() + 2).clamp(4, 48))?;
        // By the square root, so that outliers show beside the bulk.
        let tallest = counts.iter().copied().max().unwrap_or(1) as f64;
        let bars: String = counts
            .iter()
            .map(|&n| EIGHTHS[((n as f64 / tallest).sqrt() * 8.0).ceil() as usize])
            .collect();
        lines.push(
            vec![
                span(low + " ", FAINT),
                span(bars, style::part(0)),
                span(format!(" {high}"), FAINT),
            ]
            .into(),
        );
    }
    lines.push(Line::default());
    let plane = match Plane::of(
        tensor,
        &if slice.is_empty() { statistics.peak_plane() } else { slice.to_owned() },
    ) {
        Ok(plane) => plane,
        Err(_) if tensor.elem_count() == 0 => return Ok(lines),
        Err(reason) => return Ok([lines, paragraph(&reason, BAD, width)].concat()),
    };
    let rows = (height.saturating_sub(lines.len() + 4) / 2).clamp(2, 16);
    lines.extend(heat_map(&plane, rows, width)?);
    let numbered = |(index, row): (usize, Vec<f64>)| {
        let values = row.into_iter().map(|x| {
            span(format!("{:>1$}", number(x), CELL - 2), if x.is_finite() { PLAIN } else { BAD })
        });
        [span((plane.origin[0] + index).to_string(), FAINT)]
            .into_iter()
            .chain(values)
            .collect::<Vec<_>>()
    };
    let corner = plane.corner(rows, (width.saturating_sub(5) / CELL).max(1))?;
    let columns = (0..corner[0].len())
        .map(|index| span(format!("{:>1$}", plane.origin[1] + index, CELL - 2), FAINT));
    let heading = [span("", PLAIN)].into_iter().chain(columns).collect();
    lines.extend(table(
        [heading].into_iter().chain(corner.into_iter().enumerate().map(numbered)).collect(),
    ));
    Ok(lines)
}

fn heat_map(plane: &Plane, rows: usize, width: usize) -> Result<Vec<Line>> {
    let cells = plane.pooled(rows, width.max(1))?;
    let scale =
        cells.iter().flatten().map(|x| x.abs()).filter(|x| x.is_finite()).fold(0.0, f64::max);
    let repeat = (width / cells[0].len()).clamp(1, 4);
    let cell = |&x: &f64| match x.is_finite() {
        true => span(
            SHADES[(x.abs() / scale * 4.0).ceil() as usize % 5].repeat(repeat),
            style::part(usize::from(x > 0.0)),
        ),
        false => span("!".repeat(repeat), BAD),
    };
    let title = vec![
        span(format!("{}  ", plane.index), STRONG),
        span("█", style::part(0)),
        span(format!(" -{0}  ", number(scale)), FAINT),
        span("█", style::part(1)),
        span(format!(" +{0}", number(scale)), FAINT),
    ];
    Ok([title.into()]
        .into_iter()
        .chain(cells.iter().map(|row| row.iter().map(cell).collect()))
        .collect())
}

/// One slot's text, with each token's loss over it. Each choice of a GLM slot has its score too.
pub fn token_losses(
    losses: &TokenLosses,
    (replica, slot): (usize, usize),
    tokenizer: Option<&Tokenizer>,
    width: usize,
) -> Vec<Line> {
    let rows = losses.rows_in_slot(replica, slot);
    let title = line(format!("Each token's loss in row {} of the batch", rows.start), FAINT);
    let text = |row: usize| losses_over_text(&losses.rows[row], tokenizer, width);
    let Some(scores) =
        losses.choice_scores(replica).and_then(|mut all| all.drain(..).take(slot + 1).next_back())
    else {
        return [title].into_iter().chain(rows.flat_map(text)).collect();
    };
    let choice = |(index, (row, score)): (usize, (usize, f64))| {
        [vec![line(format!("Choice {index} scores {}", number(score)), STRONG)], text(row)].concat()
    };
    rows.zip(scores).enumerate().flat_map(choice).collect()
}

fn losses_over_text(
    tokens: &[(u32, Option<f32>)],
    tokenizer: Option<&Tokenizer>,
    width: usize,
) -> Vec<Line> {
    let end =
        tokens.iter().rposition(|(_, loss)| loss.is_some()).map_or(tokens.len(), |last| last + 1);
    let tokens = &tokens[..end.min(MAX_TOKENS)];
    let pieces =
        super::tokens::pieces(&tokens.iter().map(|(id, _)| *id).collect::<Vec<_>>(), tokenizer);
    let (mut lines, mut pair) = (Vec::new(), [Line::default(), Line::default()]);
    for (piece, (_, loss)) in pieces.into_iter().zip(tokens) {
        let style = loss.map_or(FAINT, style::loss);
        let (text, figure) =
            (span(piece, style), loss.map_or(String::new(), |loss| format!(" {loss:.1}")));
        let cells = text.width().max(figure.len());
        if pair[1].width() + cells > width {
            lines.extend(std::mem::take(&mut pair));
        }
        pair[0].push_span(span(format!("{figure:>cells$}"), style.dim()));
        pair[1].extend([span(" ".repeat(cells - text.width()), PLAIN), text]);
    }
    lines.extend(pair);
    lines
}

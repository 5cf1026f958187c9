//! A tensor from a checkpoint or a capture.

use std::collections::BTreeMap;

use candle_core::Device;

use super::style::{ACCENT, BAD, FAINT, PLAIN};
use super::tensor::{self, Frame};
use super::text::{Line, Span, line, pair, paragraph, span, table, window};
use super::values;
use crate::diagnostic::words;
use crate::models::{StoredTensor, elements};
use crate::record::{Recorded, Values};

const CHUNKS_SHOWN: usize = 16;
const NORMS_SHOWN: usize = 8;
const VALUES_HEIGHT: usize = 24;

pub fn type_text(tensor: &Recorded) -> String {
    format!("{}{}", tensor.dtype, words::dims(&tensor.shape))
}

pub fn pieces(tensor: &Recorded) -> String {
    match &tensor.values {
        Values::Saved(stored) => words::count(stored.chunks.len(), "chunk"),
        Values::Captured { step, .. } => format!("step {step}"),
    }
}

pub fn badge(tensor: &Recorded) -> [Span; 2] {
    let layout = match (&tensor.sharding, &tensor.values) {
        (Some(sharding), _) => sharding.layout.short(sharding.grid()),
        (None, Values::Saved(_)) => "irregular".to_owned(),
        (None, Values::Captured { .. }) => "local".to_owned(),
    };
    [span(layout, ACCENT), tensor::mark(&tensor.findings, true)]
}

/// Values are read if there are no more than `most` of them.
pub fn detail(tensor: &Recorded, frame: Frame, most: usize) -> Vec<Line> {
    let mut lines = tensor::findings(&tensor.findings, frame.width);
    if let Values::Captured { norms, .. } = &tensor.values {
        lines.extend(gradient_norms(norms, frame.rank.unwrap_or(0)));
    }
    if let Some(sharding) = &tensor.sharding {
        let rank = frame.rank.filter(|_| matches!(tensor.values, Values::Captured { .. }));
        lines.extend(tensor::sharding(sharding, Frame { rank, ..frame }));
        lines.push(Line::default());
    }
    let stored = match &tensor.values {
        Values::Saved(stored) => {
            lines.extend(chunks(stored));
            Some(stored)
        }
        Values::Captured { step, ranks, norms } => {
            let rank = frame.rank.unwrap_or(0);
            let held = match ranks.get(&rank) {
                _ if ranks.is_empty() => "its placements and sums, not its values".to_owned(),
                Some(shard) => format!("rank {rank} held {}", words::dims(&shard.shape)),
                None if norms.contains_key(&rank) => {
                    format!("rank {rank} kept its sums, not its values")
                }
                None => format!("nothing from rank {rank}"),
            };
            lines.extend(pair(&format!("step {step}"), held, PLAIN, frame.width));
            ranks.get(&rank)
        }
    };
    lines.push(Line::default());
    lines.extend(match stored {
        None => Vec::new(),
        Some(stored) if elements(&stored.shape) > most => paragraph(
            "It is too large to read here; `shardscope tensors FILE --show NAME` shows its values.",
            FAINT,
            frame.width,
        ),
        Some(stored) => stored
            .read(&tensor.name, &Device::Cpu)
            .and_then(|read| values::tensor(&read, "", frame.width, VALUES_HEIGHT))
            .unwrap_or_else(|error| paragraph(&error.message, BAD, frame.width)),
    });
    lines
}

/// Those of the ranks around the selected one.
fn gradient_norms(norms: &BTreeMap<usize, f64>, selected: usize) -> Vec<Line> {
    if norms.is_empty() {
        return Vec::new();
    }
    let focus = norms.range(..selected).count().min(norms.len() - 1);
    let shown = window(focus, NORMS_SHOWN, norms.len());
    let heading = ["rank", "local norm"].map(|title| span(title, FAINT)).into();
    let rows = norms.iter().skip(shown.start).take(shown.len()).map(|(&rank, &norm)| {
        let norm = if norm.is_finite() {
            span(words::number(norm), PLAIN)
        } else {
            span("not finite", BAD)
        };
        vec![span(rank.to_string(), if rank == selected { ACCENT } else { PLAIN }), norm]
    });
    [table([heading].into_iter().chain(rows).collect()), vec![Line::default()]].concat()
}

fn chunks(stored: &StoredTensor) -> Vec<Line> {
    let heading = ["chunk at", "shape", "file"].map(|title| span(title, FAINT)).into();
    let rows = stored.chunks.iter().take(CHUNKS_SHOWN).map(|chunk| {
        let file = chunk.file.file_name().unwrap_or_default().to_string_lossy().into_owned();
        [words::dims(&chunk.offset), words::dims(&chunk.shape), file]
            .map(|cell| span(cell, PLAIN))
            .into()
    });
    let mut lines = table([heading].into_iter().chain(rows).collect());
    let more = stored.chunks.len().saturating_sub(CHUNKS_SHOWN);
    lines.extend((more > 0).then(|| line(format!("… and {} more", words::thousands(more)), FAINT)));
    lines
}

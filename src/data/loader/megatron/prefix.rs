//! The samples of one indexed dataset: windows over its documents, shuffled and joined.

use std::ops::Range;

use rand_mt::Mt;

use crate::data::loader::numpy::Generator;
use crate::data::loader::packing::Piece;
use crate::diagnostic::{Code, Diagnostic, Result, words};
use crate::memory;

/// Where one document in this many starts is kept, in place of Megatron's index of every sample.
const MARK_EVERY: usize = 32;

#[derive(Debug)]
pub struct Prefix {
    /// The row of its first document.
    pub first_row: usize,
    /// Of the documents that are trained on.
    pub lengths: Vec<u32>,
    /// Tokens in one pass over them.
    pub tokens: usize,
    /// How many samples are asked of it. `None` is one epoch's worth.
    pub wanted: Option<usize>,
}

#[derive(Debug)]
pub struct Windows {
    length: usize,
    documents: Vec<u32>,
    /// The tokens before every [`MARK_EVERY`]th of `documents`.
    marks: Vec<usize>,
    /// For each sample, which window it is.
    order: Vec<u32>,
}

impl Prefix {
    fn epochs(&self, length: usize) -> usize {
        let needed = |samples: usize| samples.saturating_mul(length).saturating_add(1);
        self.wanted.map_or(1, |samples| needed(samples).div_ceil(self.tokens))
    }

    pub fn samples(&self, length: usize) -> usize {
        (self.epochs(length).saturating_mul(self.tokens) - 1) / length
    }

    /// If little of the last epoch is needed it is shuffled apart, after this many samples.
    fn samples_before_last_epoch(&self, length: usize) -> Option<usize> {
        let before = ((self.epochs(length) - 1) * self.tokens).checked_sub(1)? / length;
        let threshold = (0.8 * ((self.tokens - 1) / length) as f64) as usize;
        (self.wanted? - before < threshold).then_some(before)
    }

    pub fn shuffled(&self, length: usize, seed: u32) -> Result<Windows> {
        let (epochs, count, samples) =
            (self.epochs(length), self.lengths.len(), self.samples(length));
        if epochs.saturating_mul(count).max(samples) > u32::MAX as usize {
            let most = words::thousands(u32::MAX as usize);
            let message =
                format!("the run has more than {most} samples or documents of one prefix");
            return Err(Diagnostic::new(Code::OverLimit, message).help("lower train_iters"));
        }
        let apart = self.samples_before_last_epoch(length);
        let mut random = Mt::new(seed);
        let mut shuffle = |items: &mut [u32], middle: Option<usize>| {
            let (first, second) = items.split_at_mut(middle.unwrap_or(0));
            random.shuffle(first);
            random.shuffle(second);
        };
        let mut documents = memory::room_for(epochs * count, "shuffling")?;
        (0..epochs).for_each(|_| documents.extend(0..count as u32));
        shuffle(&mut documents, apart.map(|_| (epochs - 1) * count));
        let mut order = memory::room_for(samples, "shuffling")?;
        order.extend(0..samples as u32);
        shuffle(&mut order, apart);
        let marks = documents.chunks(MARK_EVERY).scan(0, |before, chunk| {
            let mark = *before;
            *before += chunk.iter().map(|&it| self.lengths[it as usize] as usize).sum::<usize>();
            Some(mark)
        });
        Ok(Windows { length, marks: marks.collect(), documents, order })
    }
}

impl Windows {
    /// From the document at a mark on: each one, and where its tokens lie once all are joined.
    fn spans<'a>(
        &'a self,
        prefix: &'a Prefix,
        mark: usize,
    ) -> impl Iterator<Item = (usize, Range<usize>)> + 'a {
        self.documents[mark * MARK_EVERY..].iter().scan(self.marks[mark], |end, &document| {
            let start = *end;
            *end += prefix.lengths[document as usize] as usize;
            Some((document as usize, start..*end))
        })
    }

    /// The sample's tokens and its last label. `None` past the last sample.
    pub fn pieces(&self, prefix: &Prefix, sample: usize) -> Option<Vec<Piece>> {
        let start = *self.order.get(sample)? as usize * self.length;
        let end = start + self.length + 1;
        let mark = self.marks.partition_point(|&mark| mark <= start) - 1;
        let touched = self.spans(prefix, mark).take_while(|(_, span)| span.start < end);
        let piece = |(document, span): (usize, Range<usize>)| {
            let within = |token: usize| (token.clamp(span.start, span.end) - span.start) as u32;
            Piece { row: (prefix.first_row + document) as u32, tokens: within(start)..within(end) }
        };
        Some(touched.map(piece).filter(|piece| !piece.tokens.is_empty()).collect())
    }

    /// The samples that hold any of a document, in ascending order.
    pub fn holding(&self, prefix: &Prefix, document: usize) -> Vec<usize> {
        let copies = self.spans(prefix, 0).filter(|it| it.0 == document && !it.1.is_empty());
        let windows: Vec<_> = copies
            .map(|(_, span)| {
                span.start.saturating_sub(1) / self.length..span.end.div_ceil(self.length)
            })
            .collect();
        let is_among = |window: usize| {
            let next = windows.partition_point(|range| range.end <= window);
            windows.get(next).is_some_and(|range| range.contains(&window))
        };
        (0..self.order.len()).filter(|&sample| is_among(self.order[sample] as usize)).collect()
    }
}

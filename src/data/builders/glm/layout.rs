//! Where GLM's three builders put each token.
//!
//! ```text
//! encoder   [CLS] text_a [SEP] text_b [EOS] [SOP] answer, less its last token
//! uni       [CLS] [MASK] [SOP] text_a answer, less its last token
//! decoder   [SOP] answer, less its last token
//! ```

use std::iter::repeat_n;

use super::Options;
use crate::data::Recipe;
use crate::diagnostic::{Code, Diagnostic, Result};

pub struct Specials<'a> {
    pub recipe: &'a Recipe,
    pub mask: u32,
}

/// One sample before padding. With an empty answer, `target` and `loss` are one short, as in GLM.
#[derive(Default)]
pub struct Laid {
    pub ids: Vec<u32>,
    pub types: Vec<u32>,
    pub real: Vec<u32>,
    pub positions: Vec<Vec<u32>>,
    pub sep: usize,
    pub target: Vec<u32>,
    pub loss: Vec<u32>,
    /// How many places each list is filled out by.
    pub padding: usize,
    pub eos: u32,
    /// Where tokens were cut out, and which.
    pub cut: (usize, Vec<u32>),
    pub is_uni: bool,
    pub lost_mask: bool,
    pub trains_on_nothing: bool,
}

/// GLM's `num_special_tokens_to_add`, which takes an empty list for an absent one.
pub fn special_count(text_b: Option<&[u32]>, answer: Option<&[u32]>, options: &Options) -> usize {
    let has = |ids: Option<&[u32]>| ids.is_some_and(|ids| !ids.is_empty());
    let added = [
        options.add_cls,
        has(text_b) && options.add_sep,
        options.add_eos,
        !has(answer) && options.add_piece,
    ];
    added.into_iter().filter(|&added| added).count()
}

pub fn mask_cut() -> Diagnostic {
    Diagnostic::new(Code::MaskTruncated, "its mask token is cut off")
        .help("raise max_length, or use a `pattern`, which shortens the text around the mask")
}

fn no_mask() -> Diagnostic {
    Diagnostic::new(Code::MaskTruncated, "it has no mask token for its answer to fill")
        .help("put one in its text, or use a `pattern` with {mask}")
}

fn all_but_last(answer: &[u32]) -> &[u32] {
    &answer[..answer.len().saturating_sub(1)]
}

impl Laid {
    /// Trains on `answer`, after `context` places that are not trained.
    fn train(&mut self, context: usize, answer: &[u32]) {
        self.target = repeat_n(0, context).chain(answer.iter().copied()).collect();
        self.loss = repeat_n(0, context).chain(repeat_n(1, answer.len())).collect();
    }

    /// The context counts up. The piece after it stands at `blank`, and counts up in the second row.
    fn number(&mut self, context: usize, blank: u32, piece: usize) {
        self.positions = vec![
            (0..context as u32).chain(repeat_n(blank, piece)).collect(),
            repeat_n(0, context).chain(1..=piece as u32).collect(),
        ];
    }

    fn filled_to(self, length: usize, specials: &Specials) -> Result<Self> {
        Ok(Self {
            padding: length.saturating_sub(self.ids.len()),
            eos: specials.recipe.special("eos")?,
            ..self
        })
    }
}

pub fn encoder(
    text_a: &[u32],
    text_b: Option<&[u32]>,
    answer: Option<&[u32]>,
    max_length: usize,
    options: &Options,
    specials: &Specials,
) -> Result<Laid> {
    let token = |wanted: bool, role| wanted.then(|| specials.recipe.special(role)).transpose();
    let mut laid = Laid::default();
    laid.ids.extend(
        token(options.add_cls, "cls")?
            .iter()
            .chain(text_a)
            .chain(&token(text_b.is_some() && options.add_sep, "sep")?),
    );
    let first_segment = laid.ids.len();
    laid.ids.extend(text_b.unwrap_or_default());
    // One place is kept free even with no eos to put there.
    if laid.ids.len() >= max_length {
        laid.cut = (max_length - 1, laid.ids.split_off(max_length - 1));
    }
    let first_segment = first_segment.min(laid.ids.len());
    laid.ids.extend(token(options.add_eos, "eos")?);
    laid.sep = laid.ids.len();
    let blank = laid.ids.iter().rposition(|&id| id == specials.mask);
    laid.lost_mask = blank.is_none() && laid.cut.1.contains(&specials.mask);
    let (mut blank_position, mut trained) = (0, &[][..]);
    if options.add_piece || answer.is_some() {
        let blank = blank.ok_or_else(if laid.lost_mask { mask_cut } else { no_mask })?;
        blank_position =
            if options.sentinel_token { options.max_position_embeddings } else { blank as u32 };
        (trained, laid.trains_on_nothing) = (answer.unwrap_or(&[0]), answer.is_none());
        laid.ids.extend(token(true, "sop")?.iter().chain(all_but_last(trained)));
    }
    laid.train(laid.sep, trained);
    laid.number(laid.sep, blank_position, laid.ids.len() - laid.sep);
    if options.no_block_position {
        laid.positions[1][laid.sep..].fill(1);
    }
    laid.positions.truncate(if options.masked_lm { 1 } else { 2 });
    laid.types = repeat_n(0, first_segment)
        .chain(repeat_n(text_b.is_some().into(), laid.ids.len() - first_segment))
        .collect();
    laid.real = vec![1; laid.ids.len()];
    laid.filled_to(max_length, specials)
}

/// It never truncates.
pub fn uni(
    text_a: &[u32],
    answer: &[u32],
    max_length: usize,
    options: &Options,
    specials: &Specials,
) -> Result<Laid> {
    let mut laid = Laid { is_uni: true, ..Laid::default() };
    laid.ids.extend(options.add_cls.then(|| specials.recipe.special("cls")).transpose()?);
    laid.ids.extend([specials.mask, specials.recipe.special("sop")?]);
    laid.sep = laid.ids.len() - 1;
    laid.ids.extend(text_a.iter().chain(all_but_last(answer)));
    laid.train(laid.sep + text_a.len(), answer);
    laid.number(laid.sep, laid.sep as u32 - 1, laid.ids.len() - laid.sep);
    laid.filled_to(max_length, specials)
}

/// It fills the first mask, where the encoder fills the last, and never truncates.
pub fn decoder(
    context: &[u32],
    answer: &[u32],
    max_length: usize,
    specials: &Specials,
) -> Result<Laid> {
    let mask = specials.recipe.special("mask")?;
    let blank = context.iter().position(|&id| id == mask).ok_or_else(no_mask)?;
    let mut laid = Laid {
        ids: [&[specials.recipe.special("sop")?], all_but_last(answer)].concat(),
        ..Laid::default()
    };
    laid.train(0, answer);
    laid.number(0, blank as u32, answer.len());
    laid.filled_to(max_length, specials)
}

//! From text to ids, by one pipeline.

use std::ops::Range;

use tokenizers::{Encoding, Offsets};

use super::pipeline::Pipeline;
use super::words::KnownWords;
use crate::diagnostic::{Code, Diagnostic, Result, guard};

pub struct Encoder {
    pub library: tokenizers::Tokenizer,
    pub known_words: Option<KnownWords>,
}

/// A text's tokens, with those that the tokenizer adds around it.
pub struct Encoded {
    pub ids: Vec<u32>,
    /// Which of `ids` come from the text.
    pub body: Range<usize>,
}

impl Encoder {
    /// `library` was assembled from `steps`.
    pub fn new(library: tokenizers::Tokenizer, steps: &Pipeline) -> Self {
        Self { library, known_words: KnownWords::for_pipeline(steps) }
    }

    pub fn encode(&self, text: &str) -> Result<Encoded> {
        if let Some(words) = self.known_words_for(text) {
            let (tokens, of_new_words) = words.tokenize(text, |new| self.by_library(new, true))?;
            let (around, Range { start, end }) = (of_new_words.get_ids(), body_of(&of_new_words));
            // New words that have no tokens do not show where a text goes among the added ones.
            if start < end {
                let ids = [&around[..start], &tokens.ids, &around[end..]].concat();
                return Ok(Encoded { ids, body: start..start + tokens.ids.len() });
            }
        }
        let encoding = guard::catch(|| self.library.encode_fast(text, true)).map_err(failed)?;
        Ok(Encoded { ids: encoding.get_ids().to_vec(), body: body_of(&encoding) })
    }

    pub fn encode_with_offsets(&self, text: &str) -> Result<(Vec<u32>, Vec<Offsets>)> {
        let encode = |text: &str| self.by_library(text, false);
        match self.known_words_for(text) {
            Some(words) => words.tokenize(text, encode).map(|(all, _)| (all.ids, all.offsets)),
            None => encode(text).map(|all| (all.get_ids().to_vec(), all.get_offsets().to_vec())),
        }
    }

    fn by_library(&self, text: &str, adds_tokens: bool) -> Result<Encoding> {
        guard::catch(|| self.library.encode(text, adds_tokens)).map_err(failed)
    }

    fn known_words_for(&self, text: &str) -> Option<&KnownWords> {
        self.known_words.as_ref().filter(|_| KnownWords::helps_with(text))
    }
}

/// Which tokens come from the text, and not from the post-processor.
pub fn body_of(encoding: &Encoding) -> Range<usize> {
    let added = encoding.get_special_tokens_mask();
    let start = added.iter().take_while(|&&added| added == 1).count();
    start..added.len() - added[start..].iter().rev().take_while(|&&added| added == 1).count()
}

fn failed(reason: String) -> Diagnostic {
    Diagnostic::new(Code::BadRow, format!("the tokenizer fails on it: {reason}"))
        .help("mend the row, or use a tokenizer that has an unknown token")
}

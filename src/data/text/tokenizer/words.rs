//! The tokens of the words that have been seen, so that the library gets only the new ones.
//!
//! A word here starts at a space that follows something other than whitespace. Where a pipeline
//! always splits there, a word has the same tokens whatever stands around it.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{PoisonError, RwLock};

use foldhash::fast::RandomState;
use serde_json::Value as Json;
use tokenizers::{AddedToken, Encoding, Offsets};

use super::class::{QWEN2_WORDS, QWEN35_WORDS};
use super::pipeline::Pipeline;

const LLAMA3_WORDS: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
const MOST_WORDS: usize = 1 << 17;
const LONGEST_WORD: usize = 40;

#[derive(Default)]
pub struct KnownWords(RwLock<HashMap<Box<str>, Box<[Token]>, RandomState>>);

/// Its bytes count from the start of its word.
#[derive(Clone, Copy)]
struct Token {
    id: u32,
    start: u16,
    end: u16,
}

/// Ids, and each one's bytes in the text.
#[derive(Default)]
pub struct Tokens {
    pub ids: Vec<u32>,
    pub offsets: Vec<Offsets>,
}

/// A word that the library is asked about, and how many known tokens come before it.
struct NewWord {
    bytes: Range<usize>,
    after: usize,
}

impl KnownWords {
    /// `None` for a pipeline that is not known to split at every word.
    pub fn for_pipeline(steps: &Pipeline) -> Option<Self> {
        let keeps_words = |normalizer: &Json| {
            ["NFC", "Lowercase", "BertNormalizer"].iter().any(|kind| normalizer["type"] == *kind)
        };
        let first_split = sequence(&steps.pre_tokenizer, "pretokenizers")
            .iter()
            .find(|step| step["type"] != "Digits");
        let is_safe = sequence(&steps.normalizer, "normalizers").iter().all(keeps_words)
            && first_split.is_some_and(splits_at_words)
            && steps.model.dropout.is_none()
            && steps.added.iter().all(stays_in_one_word);
        is_safe.then(Self::default)
    }

    /// A text with few spaces, such as Chinese, has no words that come again.
    pub fn helps_with(text: &str) -> bool {
        memchr::memchr_iter(b' ', text.as_bytes()).count() * LONGEST_WORD > text.len()
    }

    /// The text's own tokens, and the encoding of its new words, which `encode` makes.
    pub fn tokenize<E>(
        &self,
        text: &str,
        encode: impl FnOnce(&str) -> Result<Encoding, E>,
    ) -> Result<(Tokens, Encoding), E> {
        let (known, new_words) = self.look_up(text);
        let joined: String = new_words.iter().map(|word| &text[word.bytes.clone()]).collect();
        let encoding = encode(&joined)?;
        let is_of_text = encoding.get_special_tokens_mask().iter().map(|&is_added| is_added == 0);
        let fresh = encoding.get_ids().iter().zip(encoding.get_offsets()).zip(is_of_text);
        let mut fresh =
            fresh.filter_map(|(token, is_of_text)| is_of_text.then_some(token)).peekable();

        let (mut all, mut learned) = (Tokens::default(), Vec::new());
        let (mut taken, mut joined_end) = (0, 0);
        for NewWord { bytes, after } in new_words {
            all.extend(&known, taken..after);
            let (first, shift) = (all.ids.len(), bytes.start - joined_end);
            (taken, joined_end) = (after, joined_end + bytes.len());
            while let Some((&id, (start, end))) = fresh.next_if(|(_, at)| at.1 <= joined_end) {
                all.push(id, (start + shift, end + shift));
            }
            if bytes.start > 0 && bytes.len() <= LONGEST_WORD {
                learned.push((bytes, first..all.ids.len()));
            }
        }
        all.extend(&known, taken..known.ids.len());
        self.learn(text, &all, learned);
        Ok((all, encoding))
    }

    /// The first word is always new, since pipelines treat the start of a text in their own way.
    fn look_up(&self, text: &str) -> (Tokens, Vec<NewWord>) {
        let words = self.0.read().unwrap_or_else(PoisonError::into_inner);
        let (mut known, mut new_words, mut start) = (Tokens::default(), Vec::new(), 0);
        for end in word_starts(text).chain([text.len()]) {
            match words.get(&text[start..end]).filter(|_| start > 0) {
                Some(tokens) => tokens.iter().for_each(|token| {
                    let at = |within: u16| start + usize::from(within);
                    known.push(token.id, (at(token.start), at(token.end)));
                }),
                None => new_words.push(NewWord { bytes: start..end, after: known.ids.len() }),
            }
            start = end;
        }
        (known, new_words)
    }

    /// Each of `learned` is a word's bytes in `text`, and its tokens' places in `all`.
    fn learn(&self, text: &str, all: &Tokens, learned: Vec<(Range<usize>, Range<usize>)>) {
        let has_room = || self.0.read().is_ok_and(|words| words.len() < MOST_WORDS);
        if learned.is_empty() || !has_room() {
            return;
        }
        let mut words = self.0.write().unwrap_or_else(PoisonError::into_inner);
        for (bytes, places) in learned {
            let token = |place: usize| {
                let (start, end) = all.offsets[place];
                let within = |at: usize| (at - bytes.start) as u16;
                Token { id: all.ids[place], start: within(start), end: within(end) }
            };
            words.insert(text[bytes.clone()].into(), places.map(token).collect());
        }
    }
}

impl Tokens {
    fn push(&mut self, id: u32, offsets: Offsets) {
        self.ids.push(id);
        self.offsets.push(offsets);
    }

    fn extend(&mut self, other: &Self, places: Range<usize>) {
        self.ids.extend(&other.ids[places.clone()]);
        self.offsets.extend(&other.offsets[places]);
    }
}

/// Those of all words but the first. A control character counts as whitespace, since BERT drops it.
fn word_starts(text: &str) -> impl Iterator<Item = usize> {
    let is_solid = |c: char| !c.is_whitespace() && !c.is_control();
    let spaces = memchr::memchr_iter(b' ', text.as_bytes());
    spaces.filter(move |&at| text[..at].ends_with(is_solid))
}

/// A step may be absent, one, or a sequence that lists them under `key`.
fn sequence<'a>(step: &'a Json, key: &str) -> &'a [Json] {
    match step[key].as_array() {
        Some(steps) => steps,
        None if step.is_null() => &[],
        None => std::slice::from_ref(step),
    }
}

fn splits_at_words(step: &Json) -> bool {
    let patterns = [QWEN2_WORDS, QWEN35_WORDS, LLAMA3_WORDS];
    match step["type"].as_str() {
        Some("ByteLevel") => step["use_regex"] != false,
        Some("Split") => {
            patterns.iter().any(|words| step["pattern"]["Regex"] == *words)
                && step["behavior"] == "Isolated"
                && step["invert"] != true
        }
        other => other == Some("BertPreTokenizer"),
    }
}

fn stays_in_one_word(token: &AddedToken) -> bool {
    !token.rstrip && !token.single_word && word_starts(&token.content).next().is_none()
}

//! Faults in a row's text itself.

use std::sync::LazyLock;

use regex::Regex;

use crate::diagnostic::{Code, Diagnostic};

/// A stretch of this many tokens that has come before is a repeat.
const REPEAT_TOKENS: usize = 12;
const BITS_PER_TOKEN: usize = 64 / REPEAT_TOKENS;
const FEWEST_JUDGED: usize = 48;
/// Tables and code repeat less than this.
const REPEATED_PERCENT: usize = 70;

/// U+FFFD, or UTF-8 that was read as Windows-1252: `cafÃ©`, `itâ€™s`. Sound text has a few of the
/// pairs too, as in `Fuß“` and `MAÇÃ”`, so the rarer ones must come twice.
static MISDECODED: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let follower = r"[\x{80}-\x{bf}€‚ƒ„…†‡ˆ‰Š‹ŒŽ‘’“”•–—˜™š›œžŸ]";
    let pattern = r"\x{fffd}|â€F|ðŸ|ï»¿|[a-z\s][ÂÃ]F|ÃF[a-z]|(?:[Ä-ß]F){2}|(?:[à-ï]FF){2}";
    Regex::new(&pattern.replace('F', follower)).ok()
});

pub fn faults(text: &str) -> Vec<Diagnostic> {
    control_characters(text).into_iter().chain(broken_encoding(text)).collect()
}

pub fn control_characters(text: &str) -> Option<Diagnostic> {
    // Few texts have such a byte, and a pass that never stops early is vectorized.
    let may_start_one = |byte| matches!(byte, 0..=8 | 0x0b | 0x0c | 0x0e..=0x1f | 0x7f | 0xc2);
    text.bytes().fold(false, |found, byte| found | may_start_one(byte)).then_some(())?;
    let found = text.chars().find(|c| c.is_control() && !"\n\r\t".contains(*c))?;
    let help = format!("the first is U+{:04X}; some tokenizers drop these silently", found as u32);
    Some(Diagnostic::new(Code::ControlCharacters, "its text has control characters").help(help))
}

fn broken_encoding(text: &str) -> Option<Diagnostic> {
    let found = (!text.is_ascii()).then(|| MISDECODED.as_ref()?.find(text)).flatten()?;
    let around = text.floor_char_boundary(found.start().saturating_sub(8))
        ..text.ceil_char_boundary(found.end() + 8);
    let help = format!("see `{}`; decode the source again, in its own encoding", &text[around]);
    Some(Diagnostic::new(Code::BrokenEncoding, "its text was decoded wrongly").help(help))
}

pub fn special_in_text(token: &str) -> Diagnostic {
    Diagnostic::new(
        Code::SpecialInText,
        format!("its text spells out `{token}`, which becomes that token"),
    )
    .help("if that is not meant, remove it, or set split_special_tokens in the tokenizer")
}

pub fn repeated_text(ids: &[u32]) -> Option<Diagnostic> {
    if ids.len() < FEWEST_JUDGED {
        return None;
    }
    // Each hash follows from the one before it, since the oldest token is shifted out of it.
    let roll = |hash: &mut u64, &id: &u32| {
        let mixed = u64::from(id).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
        *hash = (*hash << BITS_PER_TOKEN).wrapping_add(mixed);
        Some(*hash & ((1 << (BITS_PER_TOKEN * REPEAT_TOKENS)) - 1))
    };
    let mut hashes: Vec<_> = ids.iter().scan(0, roll).skip(REPEAT_TOKENS - 1).collect();
    let judged = hashes.len();
    hashes.sort_unstable();
    hashes.dedup();
    let percent = 100 * (judged - hashes.len()) / judged;
    (percent >= REPEATED_PERCENT).then(|| {
        Diagnostic::new(
            Code::RepeatedText,
            format!("{percent}% of its text repeats what came before"),
        )
        .help("look at the row, and remove it if it is junk")
    })
}

//! Invisible marks, which pass through a template and so show where things land in its text.

use std::ops::Range;

/// A noncharacter, which text does not hold. The character after it says which mark this is.
const ESCAPE: char = '\u{fdd0}';
const FIRST_CODE: u32 = 0xf0000;
/// The texts of one row that can be told apart.
pub const MAX_TEXTS: usize = 4096;

/// Empty, but in the renderings that look for the replies.
pub const LOOP_END_VARIABLE: &str = "shardscope_loop_end";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mark {
    GenerationStart,
    GenerationEnd,
    /// What the template writes after this is no part of a turn.
    LoopEnd,
    /// Each has the number of one of the row's texts.
    TextStart(usize),
    TextEnd(usize),
}

impl Mark {
    pub fn written(self) -> String {
        let code = match self {
            Self::GenerationStart => 0,
            Self::GenerationEnd => 1,
            Self::LoopEnd => 2,
            Self::TextStart(text) => 4 + 2 * text,
            Self::TextEnd(text) => 5 + 2 * text,
        };
        [ESCAPE].into_iter().chain(char::from_u32(FIRST_CODE + code as u32)).collect()
    }

    fn read(code: char) -> Option<Self> {
        match (code as usize).checked_sub(FIRST_CODE as usize)? {
            0 => Some(Self::GenerationStart),
            1 => Some(Self::GenerationEnd),
            2 => Some(Self::LoopEnd),
            code if code % 2 == 0 => Some(Self::TextStart((code - 4) / 2)),
            code => Some(Self::TextEnd(code.checked_sub(5)? / 2)),
        }
    }

    pub fn text(self) -> Option<usize> {
        if let Self::TextStart(text) | Self::TextEnd(text) = self { Some(text) } else { None }
    }
}

pub fn generated(text: &str) -> String {
    [&Mark::GenerationStart.written(), text, &Mark::GenerationEnd.written()].concat()
}

/// A rendering without its marks, and where they stood.
#[derive(Clone, Default)]
pub struct Marked {
    pub text: String,
    pub marks: Vec<(Mark, usize)>,
}

impl Marked {
    pub fn parse(rendered: &str) -> Self {
        let mut pieces = rendered.split(ESCAPE);
        let mut marked = Self { text: String::with_capacity(rendered.len()), marks: Vec::new() };
        marked.text.extend(pieces.next());
        for piece in pieces {
            let mut rest = piece.chars();
            match rest.next().and_then(Mark::read) {
                Some(mark) => {
                    marked.marks.push((mark, marked.text.len()));
                    marked.text.push_str(rest.as_str());
                }
                None => marked.text.extend([ESCAPE].into_iter().chain(piece.chars())),
            }
        }
        marked
    }

    /// Where `wanted` first stands.
    pub fn find(&self, wanted: Mark) -> Option<usize> {
        self.marks.iter().find(|(mark, _)| *mark == wanted).map(|(_, at)| *at)
    }

    pub fn generation_blocks(&self) -> Vec<Range<usize>> {
        let (mut blocks, mut start) = (Vec::new(), 0);
        for &(mark, at) in &self.marks {
            match mark {
                Mark::GenerationStart => start = at,
                Mark::GenerationEnd if start < at => blocks.push(start..at),
                _ => {}
            }
        }
        blocks
    }
}

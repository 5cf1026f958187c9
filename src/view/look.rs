//! What the terminal can show. Everything is drawn in colour and Unicode, and then reduced.

use std::borrow::Cow;

/// Each stand-in is one cell wide, as its symbol is.
#[rustfmt::skip]
const STAND_INS: &[(&str, char)] = &[
    ("┌┐└┘├┤┬┴┼", '+'), ("─", '-'), ("│┃", '|'), ("❯▶▸→", '>'), ("←", '<'), ("↑", '^'), ("↓▾", 'v'),
    ("✓", '+'), ("✗×", 'x'), ("●•", '*'), ("◆", 'w'), ("∅", '0'), ("⇄…", '~'), ("µ", 'u'), ("²", '2'),
    ("█▇■", '#'), ("▓▆", '%'), ("▒▅", '='), ("░▃", ':'), ("▄", ','), ("▀", '"'), ("·▂", '.'), ("▁", '_'),
    ("▚", '/'), ("▪", '+'), ("▲", '^'), ("›", '>'), ("‹", '<'), ("∂", 'd'), ("○", 'o'),
];

#[derive(Clone, Copy, Debug)]
pub struct Look {
    pub colour: bool,
    pub ascii: bool,
}

impl Look {
    pub fn new(ascii: bool) -> Self {
        Self { ascii, colour: std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()) }
    }

    /// Only lines and symbols are replaced: the letters of the user's text are data.
    pub fn text(self, text: &str) -> Cow<'_, str> {
        if !self.ascii || text.is_ascii() {
            return text.into();
        }
        let stand_in = |c| {
            STAND_INS
                .iter()
                .find(|(originals, _)| originals.contains(c))
                .map_or(c, |stand_in| stand_in.1)
        };
        text.chars().map(stand_in).collect()
    }
}

//! Colours. Text keeps the terminal's own palette and background, so that any theme works.

use ratatui::style::{Color, Style};

use crate::diagnostic::Severity;

pub const PLAIN: Style = Style::new();
pub const STRONG: Style = Style::new().bold();
pub const FAINT: Style = Style::new().dim();
pub const ACCENT: Style = Style::new().cyan();
pub const GOOD: Style = Style::new().green();
pub const BAD: Style = Style::new().red().bold();
pub const NOTICE: Style = Style::new().yellow().bold();
pub const SPECIAL: Style = Style::new().magenta().bold();

pub fn of(severity: Severity) -> Style {
    match severity {
        Severity::Error => BAD,
        Severity::Warning => NOTICE,
        Severity::Note => ACCENT,
    }
}

/// The colour of the `index`th part of a bar. These show on light and dark backgrounds.
pub fn part(index: usize) -> Style {
    const PALETTE: [u8; 4] = [32, 172, 36, 168];
    Style::new().fg(Color::Indexed(PALETTE[index % PALETTE.len()]))
}

/// A background for the `index`th shard, from a palette that colour-blind users can tell apart.
pub fn shard(index: usize) -> Style {
    const PALETTE: [u8; 7] = [117, 215, 79, 228, 175, 111, 209];
    Style::new().fg(Color::Indexed(16)).bg(Color::Indexed(PALETTE[index % PALETTE.len()]))
}

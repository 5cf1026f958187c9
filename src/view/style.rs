//! Colours. Plain text and the background stay the terminal's own.
//!
//! The others are mid-tones that read on black and on white, so nothing has to be detected or
//! chosen, and that stay apart with any kind of colour blindness. No meaning rests on one alone.

use ratatui::style::{Color, Style};

use crate::diagnostic::Severity;

const BLUE: Color = Color::Indexed(33);
const GREEN: Color = Color::Indexed(29);
const RED: Color = Color::Indexed(197);
const AMBER: Color = Color::Indexed(136);
const PINK: Color = Color::Indexed(169);
const VIOLET: Color = Color::Indexed(99);
const GREY: Color = Color::Indexed(244);
const SHARDS: [u8; 7] = [159, 221, 79, 212, 193, 177, 143];
/// Each of those, for a rank that is not lit up.
const DARK_SHARDS: [u8; 7] = [24, 94, 23, 89, 22, 54, 58];

pub const PLAIN: Style = Style::new();
pub const STRONG: Style = Style::new().bold();
pub const FAINT: Style = Style::new().dim();
pub const ACCENT: Style = Style::new().fg(BLUE);
pub const GOOD: Style = Style::new().fg(GREEN);
pub const BAD: Style = Style::new().fg(RED).bold();
pub const NOTICE: Style = Style::new().fg(AMBER).bold();
pub const SPECIAL: Style = Style::new().fg(PINK).bold();

pub fn of(severity: Severity) -> Style {
    match severity {
        Severity::Error => BAD,
        Severity::Warning => NOTICE,
        Severity::Note => ACCENT,
    }
}

/// From each of these on, a token's loss is shown more loudly.
pub const LOSS_STEPS: [f32; 4] = [0.0, 1.0, 4.0, 8.0];

pub fn loss(loss: f32) -> Style {
    match LOSS_STEPS.iter().rposition(|&from| loss >= from) {
        Some(0) => GOOD,
        Some(1) => PLAIN,
        Some(2) => NOTICE,
        _ => BAD,
    }
}

/// The colour of the `index`th part of a bar.
pub fn part(index: usize) -> Style {
    Style::new().fg([BLUE, AMBER, GREEN, VIOLET, PINK, GREY][index % 6])
}

/// Black on the background of the `index`th shard.
pub fn shard(index: usize) -> Style {
    Style::new().fg(Color::Indexed(16)).bg(Color::Indexed(SHARDS[index % SHARDS.len()]))
}

/// The colour of a rank on the mesh.
#[derive(Clone, Copy, PartialEq)]
pub enum Tint {
    Shard(usize),
    Good,
    Tight,
    Bad,
    Absent,
}

impl Tint {
    /// A rank that is lit up is reversed, so that it stands out without colour too.
    pub fn style(self, is_lit: bool) -> Style {
        let (bright, dark) = match self {
            Self::Shard(index) => (SHARDS[index % SHARDS.len()], DARK_SHARDS[index % SHARDS.len()]),
            Self::Good => (79, 23),
            Self::Tight => (221, 94),
            Self::Bad => (210, 124),
            Self::Absent => (250, 238),
        };
        match is_lit {
            true => Style::new().fg(Color::Indexed(bright)).bg(Color::Indexed(16)).reversed(),
            false => Style::new().fg(Color::Indexed(253)).bg(Color::Indexed(dark)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    type Triple = [f64; 3];
    const TEXT: [Color; 5] = [BLUE, GREEN, RED, AMBER, PINK];
    const TO_XYZ: [Triple; 3] =
        [[0.4339, 0.3762, 0.1899], [0.2126, 0.7152, 0.0722], [0.0177, 0.1095, 0.8728]];
    /// Full colour vision; then protanopia, deuteranopia and tritanopia (Machado et al., 2009).
    const VISIONS: [[Triple; 3]; 4] = [
        [[1.0, 0.0, 0.0], [0.0, 1.0, 0.0], [0.0, 0.0, 1.0]],
        [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
        [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
        [[1.256, -0.077, -0.179], [-0.078, 0.931, 0.148], [0.005, 0.691, 0.304]],
    ];

    fn linear_rgb(colour: Color) -> Triple {
        let Color::Indexed(index) = colour else { panic!("{colour} depends on the theme") };
        [36, 6, 1].map(|place| match (index - 16) / place % 6 {
            0 => 0.0,
            level => ((f64::from(55 + 40 * level) / 255.0 + 0.055) / 1.055).powf(2.4),
        })
    }

    fn times(matrix: [Triple; 3], colour: Triple) -> Triple {
        matrix.map(|row| row.iter().zip(colour).map(|(a, b)| a * b).sum::<f64>().clamp(0.0, 1.0))
    }

    /// WCAG's contrast ratios against black and against white.
    fn contrasts(colour: Color) -> (f64, f64) {
        let luminance = times(TO_XYZ, linear_rgb(colour))[1] + 0.05;
        (luminance / 0.05, 1.05 / luminance)
    }

    /// CIE76. About 2 is just noticeable.
    fn difference(vision: [Triple; 3], pair: [Color; 2]) -> f64 {
        let [a, b] = pair.map(|colour| {
            let [x, y, z] = times(TO_XYZ, times(vision, linear_rgb(colour))).map(f64::cbrt);
            [116.0 * y, 500.0 * (x - y), 200.0 * (y - z)]
        });
        a.iter().zip(b).map(|(a, b)| (a - b).powi(2)).sum::<f64>().sqrt()
    }

    #[test]
    fn text_reads_on_light_and_on_dark() {
        for colour in TEXT {
            assert!(contrasts(colour).0 >= 4.5 && contrasts(colour).1 >= 3.0, "{colour}");
        }
        assert!(SHARDS.iter().all(|&index| contrasts(Color::Indexed(index)).0 >= 7.0));
    }

    #[test]
    fn colours_stay_apart_for_the_colour_blind() {
        for palette in [&TEXT[..], &SHARDS.map(Color::Indexed)] {
            for (index, &a) in palette.iter().enumerate() {
                for &b in &palette[..index] {
                    let apart = VISIONS.map(|vision| difference(vision, [a, b]));
                    assert!(apart.iter().all(|&by| by > 15.0), "{a} and {b}: {apart:?}");
                }
            }
        }
    }
}

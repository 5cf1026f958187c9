//! Pictures side by side, each under a label.

use std::sync::Arc;

use image::DynamicImage;
use ratatui::buffer::Buffer;
use ratatui::layout::{Rect, Size};
use ratatui::widgets::Widget;
use ratatui_image::picker::Picker;
use ratatui_image::protocol::Protocol;
use ratatui_image::protocol::halfblocks::Halfblocks;
use ratatui_image::{FilterType, Image, Resize};

use super::style::{FAINT, PLAIN};
use super::text::{Line, Span, fit, span};

const SHADES: [&str; 5] = [" ", "░", "▒", "▓", "█"];
const GAP: usize = 2;
const NARROWEST: usize = 12;

/// How the terminal shows a picture.
#[derive(Clone, Default)]
pub enum Graphics {
    /// In pixels, by the protocol that it has.
    Pixels(Arc<Picker>),
    #[default]
    HalfBlocks,
    /// With no colour.
    Shades,
}

#[derive(Clone, Default)]
pub struct Gallery {
    pub lines: Vec<Line>,
    /// For [`Graphics::Pixels`], what to draw over the lines, and where.
    pub overlays: Vec<(Rect, Arc<Protocol>)>,
}

impl Graphics {
    /// As many of `count` pictures as fit side by side. `picture` gives a label and the pixels.
    pub fn gallery(
        &self,
        count: usize,
        (width, height): (usize, usize),
        mut picture: impl FnMut(usize) -> Option<(String, DynamicImage)>,
    ) -> Gallery {
        let across = count.min((width + GAP) / (NARROWEST.max(height) + GAP)).max(1);
        let room = ((width + GAP) / across).saturating_sub(GAP).max(1);
        let mut gallery = Gallery::default();
        for (label, image) in (0..count.min(across)).filter_map(&mut picture) {
            let size = cells_for(&image, room, height.saturating_sub(1).max(1));
            let left = gallery.lines.first().map_or(0, |labels| labels.width() + GAP);
            let cells = usize::from(size.width).max(label.chars().count().min(room));
            let label = Line::from(span(fit(&label, cells), FAINT));
            for (row, part) in [label].into_iter().chain(self.lines(&image, size)).enumerate() {
                gallery.lines.resize(gallery.lines.len().max(row + 1), Line::default());
                let line = &mut gallery.lines[row];
                line.push_span(span(" ".repeat(left.saturating_sub(line.width())), PLAIN));
                line.extend(part);
            }
            let area = Rect::new(left as u16, 1, size.width, size.height);
            gallery
                .overlays
                .extend(self.pixels(&image, size).map(|pixels| (area, Arc::new(pixels))));
        }
        gallery
    }

    fn lines(&self, image: &DynamicImage, size: Size) -> Vec<Line> {
        let (width, height) = (u32::from(size.width), u32::from(size.height));
        if let Self::Shades = self {
            let grey = image.resize_exact(width, height, FilterType::Triangle).into_luma8();
            let shade = |pixel: &image::Luma<u8>| {
                span(SHADES[usize::from(pixel[0]) * SHADES.len() / 256], PLAIN)
            };
            return grey.rows().map(|row| row.map(shade).collect()).collect();
        }
        let mut buffer = Buffer::empty(size.into());
        if let Ok(blocks) = Halfblocks::new(resized(image, width, 2 * height), size) {
            Image::new(&Protocol::Halfblocks(blocks)).render(buffer.area, &mut buffer);
        }
        let cell = |cell: &ratatui::buffer::Cell| -> Span {
            span(cell.symbol(), PLAIN.fg(cell.fg).bg(cell.bg))
        };
        buffer.content.chunks(size.width.into()).map(|row| row.iter().map(cell).collect()).collect()
    }

    fn pixels(&self, image: &DynamicImage, size: Size) -> Option<Protocol> {
        let Self::Pixels(picker) = self else { return None };
        picker.new_protocol(image.clone(), size, Resize::Scale(None)).ok()
    }
}

/// A small picture keeps its pixels sharp.
fn resized(image: &DynamicImage, width: u32, height: u32) -> DynamicImage {
    match image.width() <= width {
        true => image.resize_exact(width, height, FilterType::Nearest),
        false => image.thumbnail_exact(width, height),
    }
}

/// A cell is about twice as tall as it is wide.
fn cells_for(image: &DynamicImage, columns: usize, rows: usize) -> Size {
    let (width, height) = (f64::from(image.width().max(1)), f64::from(image.height().max(1)));
    let scale = (columns as f64 / width).min(2.0 * rows as f64 / height);
    let scale = if scale > 1.0 { scale.floor() } else { scale };
    Size::new(((width * scale) as u16).max(1), ((height * scale / 2.0).round() as u16).max(1))
}

//! The pictures in a row: arrays of pixels, encoded images, and paths of image files.

use std::borrow::Cow;
use std::io::Cursor;
use std::path::{Path, PathBuf};

use image::{DynamicImage, ImageFormat, ImageReader, RgbImage};
use rayon::prelude::*;

use super::{Findings, Row, Task, Wanted};
use crate::diagnostic::{Code, Diagnostic, guard, words};
use crate::formats::{self, Datum};
use crate::progress::Progress;

const MAX_PIXELS: u64 = 50_000_000;
const MAX_FILE_MIB: u64 = 128;
/// A smaller array is taken for a table, such as one of boxes.
const SHORTEST_SIDE: usize = 8;
/// How many rows are read to tell whether a task has images.
const PROBES: usize = 16;
const MOST_IN_A_ROW: usize = 64;
/// Bytes of no known kind in such a column are a broken image.
const IMAGE_COLUMNS: [&str; 5] = ["image", "images", "img", "jpg", "png"];
const PATH_COLUMNS: [&str; 5] = ["image_path", "img_path", "file", "file_name", "path"];

/// For a routine check, which must not decode a large column of audio to see what it is.
pub(super) fn likely_columns() -> Wanted {
    let inputs = IMAGE_COLUMNS.into_iter().chain(PATH_COLUMNS).map(str::to_owned).collect();
    Wanted::Only { inputs, media: &[] }
}

/// Not decoded yet.
pub enum Image<'a> {
    Encoded(&'a [u8]),
    File(PathBuf),
    Pixels(PixelLayout, &'a Datum),
}

/// How a `[H,W]`, `[C,H,W]` or `[H,W,C]` array holds a picture.
#[derive(Clone, Copy)]
pub struct PixelLayout {
    height: usize,
    width: usize,
    channels: usize,
    is_planar: bool,
}

impl PixelLayout {
    pub fn of(shape: &[usize]) -> Option<Self> {
        let (channels, height, width, is_planar) = match *shape {
            [height, width] => (1, height, width, true),
            [channels @ (1 | 3 | 4), height, width] => (channels, height, width, true),
            [height, width, channels @ (1 | 3 | 4)] => (channels, height, width, false),
            _ => return None,
        };
        let fits = height.min(width) >= SHORTEST_SIDE && (height * width) as u64 <= MAX_PIXELS;
        fits.then_some(Self { height, width, channels, is_planar })
    }

    /// Values that look like bytes are drawn as they are. Others are stretched over their range.
    pub fn picture(self, values: &[f64]) -> Option<DynamicImage> {
        let Self { height, width, channels, is_planar } = self;
        let finite = values.iter().copied().filter(|value| value.is_finite());
        let (low, high) =
            match (finite.clone().fold(f64::MAX, f64::min), finite.fold(f64::MIN, f64::max)) {
                (0.0.., 32.0..=255.0) => (0.0, 255.0),
                range => range,
            };
        let pixel = |x: u32, y: u32| {
            let place = y as usize * width + x as usize;
            image::Rgb([0, 1, 2].map(|colour| {
                let channel = colour % channels;
                let at = if is_planar {
                    channel * height * width + place
                } else {
                    place * channels + channel
                };
                ((values[at] - low) / (high - low) * 255.0).round() as u8
            }))
        };
        let is_whole = values.len() == height * width * channels;
        is_whole.then(|| RgbImage::from_fn(width as u32, height as u32, pixel).into())
    }
}

/// The shape of nested lists of numbers, going by the first item of each.
pub fn array_shape(mut value: &Datum) -> Option<Vec<usize>> {
    let mut shape = Vec::new();
    while let Datum::List(items) = value {
        shape.push(items.len());
        value = items.first()?;
    }
    (value.is_number() || matches!(value, Datum::Bool(_))).then_some(shape)
}

fn push_numbers(value: &Datum, numbers: &mut Vec<f64>) {
    match value {
        Datum::List(items) => items.iter().for_each(|item| push_numbers(item, numbers)),
        Datum::Bool(flag) => numbers.push(f64::from(*flag)),
        _ => numbers.push(value.as_f64().unwrap_or(f64::NAN)),
    }
}

fn can_decode(format: image::ImageResult<ImageFormat>) -> bool {
    format.is_ok_and(|format| format.reading_enabled())
}

impl Image<'_> {
    pub fn decode(&self) -> Result<DynamicImage, String> {
        let bytes = match self {
            Self::Encoded(bytes) => Cow::Borrowed(*bytes),
            Self::File(path) => {
                formats::read_bytes(path, MAX_FILE_MIB).map_err(|it| it.message)?.into()
            }
            Self::Pixels(layout, value) => {
                let mut numbers = Vec::new();
                push_numbers(value, &mut numbers);
                return layout.picture(&numbers).ok_or("its lines differ in length".to_owned());
            }
        };
        let reader = || ImageReader::new(Cursor::new(&*bytes)).with_guessed_format();
        guard::catch(|| -> Result<_, Box<dyn std::error::Error>> {
            let (width, height) = reader()?.into_dimensions()?;
            if u64::from(width) * u64::from(height) > MAX_PIXELS {
                let limit = words::count(MAX_PIXELS as usize, "pixel");
                return Err(format!("it is {width}×{height}, which is more than {limit}").into());
            }
            Ok(reader()?.decode()?)
        })
    }
}

/// Adds the images in `value`. `is_named_so` says that bytes of no known kind are a broken image.
fn find<'a>(
    value: &'a Datum,
    is_named_so: bool,
    locate: &dyn Fn(&str) -> Option<PathBuf>,
    found: &mut Vec<Image<'a>>,
) {
    match value {
        _ if found.len() >= MOST_IN_A_ROW => {}
        Datum::Bytes(bytes) => {
            let is_image = can_decode(image::guess_format(bytes))
                || (is_named_so && infer::get(bytes).is_none());
            found.extend(is_image.then_some(Image::Encoded(bytes)));
        }
        Datum::Text(name) if name.len() < 1024 && can_decode(ImageFormat::from_path(name)) => {
            found.extend(locate(name).map(Image::File))
        }
        // `datasets` keeps a file's name beside its bytes.
        Datum::Map(_) if let bytes @ Datum::Bytes(_) = &value["bytes"] => {
            let by_path =
                value["path"].as_str().map(|path| can_decode(ImageFormat::from_path(path)));
            find(bytes, by_path.unwrap_or(is_named_so), locate, found)
        }
        Datum::Map(entries) => entries.values().for_each(|it| find(it, is_named_so, locate, found)),
        Datum::List(items) => {
            match array_shape(value).map(|shape| (PixelLayout::of(&shape), shape)) {
                Some((Some(layout), _)) => found.push(Image::Pixels(layout, value)),
                Some((None, shape)) if shape.len() < 4 => {}
                _ => items.iter().for_each(|item| find(item, is_named_so, locate, found)),
            }
        }
        _ => {}
    }
}

/// Trainers look for a relative path from different folders, so any of those will do.
pub(super) fn locate(name: &str, data_file: &Path, config_folder: &Path) -> Option<PathBuf> {
    let folders = data_file.ancestors().skip(1).take(2).chain([config_folder, Path::new("")]);
    folders.map(|folder| folder.join(name)).find(|path| path.exists())
}

impl Task {
    /// Each with the name of its column.
    pub fn images<'a>(&self, row: usize, columns: &'a Row) -> Vec<(&'a str, Image<'a>)> {
        let locate = |name: &str| locate(name, self.file.file_of(row), &self.recipe.folder);
        let of_column = |(name, value): (&'a String, &'a Datum)| {
            let is_named_so = IMAGE_COLUMNS.iter().any(|it| name.eq_ignore_ascii_case(it));
            let mut found = Vec::new();
            find(value, is_named_so, &locate, &mut found);
            found.into_iter().map(move |image| (&name[..], image))
        };
        columns.iter().flat_map(of_column).collect()
    }

    /// Whether its first rows have any that must be decoded.
    pub(super) fn has_images(&self, wanted: &Wanted) -> bool {
        (0..self.file.len().min(PROBES)).any(|row| {
            let columns = self.file.columns(row, wanted).unwrap_or_default();
            self.images(row, &columns).iter().any(|(_, image)| !matches!(image, Image::Pixels(..)))
        })
    }

    pub fn bad_image(&self, row: usize, column: &str, reason: &str) -> Diagnostic {
        let message = format!("row {row}: the image in `{column}` cannot be read: {reason}");
        let fault =
            Diagnostic::new(Code::BadImage, message).help("replace the image, or drop the row");
        self.point_at(row, fault)
    }

    pub(super) fn image_fault(&self, row: usize, wanted: &Wanted) -> Option<Diagnostic> {
        let columns = self.file.columns(row, wanted).ok()?;
        let mut encoded = self
            .images(row, &columns)
            .into_iter()
            .filter(|(_, it)| !matches!(it, Image::Pixels(..)));
        encoded
            .find_map(|(column, image)| Some(self.bad_image(row, column, &image.decode().err()?)))
    }

    /// Decodes every image. `None` if it was cancelled.
    pub fn image_faults(&self, progress: &Progress) -> Option<Findings> {
        let mut findings = Findings::default();
        let has_finished = !self.has_images(&Wanted::All)
            || self.in_rounds(&Wanted::All, progress, |rows| {
                let faults: Vec<_> = rows
                    .into_par_iter()
                    .filter_map(|row| self.image_fault(row, &Wanted::All))
                    .collect();
                faults.into_iter().for_each(|fault| findings.add(fault));
            });
        has_finished.then_some(findings)
    }
}

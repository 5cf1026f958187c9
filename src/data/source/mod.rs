//! Data files of every format, as one run of numbered rows.

mod array;
mod columnar;
mod delimited;
mod dialect;
mod examples;
mod kind;
mod lines;
mod megatron;
mod spans;

use std::collections::VecDeque;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

pub use examples::save;

use self::kind::{Format, Kind};
use crate::diagnostic::{Code, Diagnostic, Location, Result, words};
use crate::formats::{Stamp, Touched};

const MAX_ROWS: usize = u32::MAX as usize;
const MAX_ROW_BYTES: u64 = 16 << 20;
/// Each shard keeps a file open.
const MAX_SHARDS: usize = 16_384;
const ACTIVE_SHARDS: usize = 4;

pub type Row = serde_json::Map<String, serde_json::Value>;

/// One file's rows. A fault is worded without the row's number, which only the dataset knows.
trait Table: Send + Sync {
    fn len(&self) -> usize;

    fn row(&self, index: usize) -> Result<Row>;

    /// `None` in a format that has no lines.
    fn line(&self, _index: usize) -> Option<usize> {
        None
    }

    /// Lets go of what it has decoded, since other shards are being read.
    fn rest(&self) {}

    /// What is worth knowing about how the file was read.
    fn notes(&self) -> Vec<Diagnostic> {
        Vec::new()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ReadOptions {
    /// These three are for CSV and TSV.
    pub no_header: bool,
    pub separator: Option<char>,
    /// No column is taken for numbers: `1.50` may be the answer to a question.
    pub all_text: bool,
    /// Stop after the first rows, to show them at once.
    pub head_only: bool,
}

/// The files behind a path, folder or glob, as they are now.
#[derive(Clone, Debug, PartialEq)]
pub struct Shards {
    path: PathBuf,
    stamps: Vec<Stamp>,
}

pub struct Dataset {
    shards: Shards,
    tables: Vec<(PathBuf, Box<dyn Table>)>,
    /// The number of each table's first row, and then the number of rows.
    starts: Vec<usize>,
    /// The shards that were read last, the latest first.
    active: Mutex<VecDeque<usize>>,
}

impl Shards {
    pub fn find(path: &Path, touched: &Touched) -> Result<Self> {
        let mut stamps = Vec::new();
        for file in kind::expand(path, touched)? {
            stamps.push(touched.add(&file));
            if Kind::of(&file).is_some_and(|kind| kind.format == Format::Megatron) {
                stamps.push(touched.add(&megatron::tokens_path(&file)));
            }
        }
        if stamps.len() > MAX_SHARDS {
            let message =
                format!("{} has more than {}", path.display(), words::count(MAX_SHARDS, "file"));
            return Err(Diagnostic::new(Code::OverLimit, message).help("name fewer with a glob"));
        }
        Ok(Self { path: path.to_owned(), stamps })
    }

    pub fn bytes(&self) -> u64 {
        self.stamps.iter().map(Stamp::size).sum()
    }
}

impl Dataset {
    /// Whether the name says that this is data.
    pub fn is_named_like_one(path: &Path) -> bool {
        (path.extension().is_some() && Kind::of(path).is_some() && !path.ends_with("config.json"))
            || kind::is_glob(path)
    }

    pub fn open(shards: &Shards, options: ReadOptions) -> Result<Self> {
        let mut dataset = Self {
            shards: shards.clone(),
            tables: Vec::new(),
            starts: vec![0],
            active: Mutex::default(),
        };
        let files = shards
            .stamps
            .iter()
            .map(|stamp| &stamp.path)
            .filter(|path| path.extension().is_none_or(|end| end != "bin"));
        for path in files.take(if options.head_only { 1 } else { MAX_SHARDS }) {
            let table = open_table(path, options)?;
            let rows = dataset
                .len()
                .checked_add(table.len())
                .filter(|&rows| rows <= MAX_ROWS)
                .ok_or_else(|| {
                    Diagnostic::new(
                        Code::OverLimit,
                        format!("there are more than {}", words::count(MAX_ROWS, "row")),
                    )
                    .help("open a part of the data")
                })?;
            dataset.starts.push(rows);
            dataset.tables.push((path.clone(), table));
        }
        Ok(dataset)
    }

    pub fn path(&self) -> &Path {
        &self.shards.path
    }

    pub fn shards(&self) -> &Shards {
        &self.shards
    }

    pub fn len(&self) -> usize {
        self.starts[self.tables.len()]
    }

    /// The row's shard, and its index there.
    fn find(&self, row: usize) -> (usize, usize) {
        let shard = self.starts[1..self.tables.len()].partition_point(|&start| start <= row);
        (shard, row - self.starts[shard])
    }

    fn activate(&self, shard: usize) {
        let mut active = self.active.lock().unwrap_or_else(PoisonError::into_inner);
        active.retain(|&own| own != shard);
        active.push_front(shard);
        let idle = (active.len() > ACTIVE_SHARDS).then(|| active.pop_back()).flatten();
        drop(active);
        idle.into_iter().for_each(|shard| self.tables[shard].1.rest());
    }

    pub fn line(&self, row: usize) -> Option<usize> {
        let (shard, index) = self.find(row);
        self.tables[shard].1.line(index)
    }

    pub fn location(&self, row: usize) -> Location {
        Location { line: self.line(row), ..Location::file(&self.tables[self.find(row).0].0) }
    }

    pub fn row(&self, row: usize) -> Result<Row> {
        let (shard, index) = self.find(row);
        self.activate(shard);
        self.tables[shard]
            .1
            .row(index)
            .map_err(|error| error.context(format_args!("row {row}")).at(&self.location(row)))
    }

    pub fn notes(&self) -> impl Iterator<Item = Diagnostic> {
        self.tables.iter().flat_map(|(path, table)| {
            table.notes().into_iter().map(|note| note.at(&Location::file(path)))
        })
    }
}

fn open_table(path: &Path, options: ReadOptions) -> Result<Box<dyn Table>> {
    crate::formats::open(path)?;
    let kind = Kind::of(path).ok_or_else(|| {
        Diagnostic::new(Code::Unsupported, format!("{} is of no known format", path.display()))
            .help(format!(
                "a config's name ends in .toml, and that of data in one of {}",
                kind::endings()
            ))
    })?;
    let text = || spans::Text::open(path, kind.compression, options.head_only);
    Ok(match kind.format {
        Format::Json => match text()? {
            text if text.starts_with_array() => Box::new(array::JsonArray::open(text)?),
            text => {
                array::refuse_one_object(&text)?;
                Box::new(lines::Lines::open(text, lines::json_object)?)
            }
        },
        Format::JsonLines => Box::new(lines::Lines::open(text()?, lines::json_object)?),
        Format::Text => Box::new(lines::Lines::open(text()?, lines::plain_text)?),
        Format::Csv | Format::Tsv => {
            Box::new(delimited::Delimited::open(text()?, kind.format == Format::Tsv, options)?)
        }
        Format::Parquet => Box::new(columnar::open_parquet(path)?),
        Format::Arrow => Box::new(columnar::open_arrow(path, options.head_only)?),
        Format::Megatron => Box::new(megatron::Indexed::open(path)?),
        Format::Pickle => Box::new(examples::Examples::open(path)?),
    })
}

fn bad_row(message: impl Into<String>, help: &str) -> Diagnostic {
    Diagnostic::new(Code::BadRow, message).help(help)
}

fn too_long() -> Diagnostic {
    bad_row(format!("it is longer than {} MiB", MAX_ROW_BYTES >> 20), "split it into several rows")
}

fn bad_file(path: &Path, reason: impl fmt::Display) -> Diagnostic {
    Diagnostic::new(Code::BadFile, format!("cannot read {}: {reason}", path.display()))
        .at(&Location::file(path))
        .help("check that the file is whole, and of the format that its name says")
}

impl fmt::Debug for Dataset {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.shards.fmt(f)
    }
}

#[cfg(test)]
mod tests;

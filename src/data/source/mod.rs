//! Data files of every format, as one run of numbered rows.

mod array;
mod columnar;
mod delimited;
mod dialect;
mod examples;
mod folder;
mod kind;
mod lines;
mod manifest;
mod megatron;
mod not_rows;
mod save;
mod separator;
mod shards;
mod spans;
mod unpack;
mod wanted;

use std::any::Any;
use std::collections::{BTreeSet, VecDeque};
use std::fmt;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

pub use shards::Shards;
pub use wanted::Wanted;

use self::kind::{Format, Kind};
use crate::diagnostic::{Code, Diagnostic, Location, Result, words};
use crate::formats::Entries;

const MAX_ROWS: usize = u32::MAX as usize;
const MAX_ROW_BYTES: u64 = 16 << 20;
const ACTIVE_SHARDS: usize = 4;

pub type Row = Entries;

/// Decoded rows, which stay at hand for as long as this is kept.
pub type Held = Arc<dyn Any + Send + Sync>;

/// One file's rows. A fault is worded without the row's number, which only the dataset knows.
trait Table: Send + Sync {
    fn len(&self) -> usize;

    /// It may have more columns than are `wanted`.
    fn row(&self, index: usize, wanted: &Wanted) -> Result<Row>;

    /// Decodes `rows`, which are not none, in a format that cannot read one row alone.
    fn hold(&self, _rows: Range<usize>, _wanted: &Wanted) -> Vec<Held> {
        Vec::new()
    }

    /// Whether every row has the keys of all, with nulls for those that it lacks.
    fn has_one_schema(&self) -> bool {
        false
    }

    /// In a format that has one list of columns.
    fn column_names(&self) -> Option<Vec<String>> {
        None
    }

    /// In a format that stores token ids in a type of its own.
    fn largest_id(&self) -> Option<u64> {
        None
    }

    /// Itself, if its rows can be measured and read in part.
    fn as_indexed(&self) -> Option<&megatron::Indexed> {
        None
    }

    /// In a text format, where each row is written.
    fn as_written(&self) -> Option<(save::Syntax, &spans::Spans)> {
        None
    }

    fn as_columnar(&self) -> Option<&columnar::Columnar> {
        None
    }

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
    /// In plain text a blank line is a row, as it is to `datasets`.
    pub keeps_blank_lines: bool,
    /// Stop after the first rows, to show them at once.
    pub head_only: bool,
}

pub struct Dataset {
    shards: Shards,
    tables: Vec<(PathBuf, Box<dyn Table>)>,
    /// The number of each table's first row, and then the number of rows.
    starts: Vec<usize>,
    /// Which of the joined datasets each shard belongs to.
    parts: Vec<usize>,
    /// The shards that were read last, the latest first.
    active: Mutex<VecDeque<usize>>,
}

impl Dataset {
    /// Whether the name says that this is data.
    pub fn is_named_like_one(path: &Path) -> bool {
        (path.extension().is_some() && Kind::of(path).is_some() && !path.ends_with("config.json"))
            || shards::is_glob(path)
    }

    pub fn open(shards: &Shards, options: ReadOptions) -> Result<Self> {
        Self::open_first(shards, options, usize::MAX)
    }

    /// Once it has `enough` rows, it unpacks no further shard.
    pub fn open_first(shards: &Shards, options: ReadOptions, enough: usize) -> Result<Self> {
        let mut dataset = Self {
            shards: shards.clone(),
            tables: Vec::new(),
            starts: vec![0],
            parts: shards.part_of_each(),
            active: Mutex::default(),
        };
        let mut rooms: Vec<_> = shards.parts.iter().map(|it| it.1.unwrap_or(usize::MAX)).collect();
        for (path, part) in shards.files.iter().zip(shards.part_of_each()) {
            let is_packed = Kind::of(path).is_some_and(|kind| kind.compression.is_some());
            let may_stop = options.head_only || (is_packed && dataset.len() >= enough);
            if may_stop && dataset.len() > 0 {
                break;
            }
            let table = open_table(path, options)?;
            let taken = table.len().min(rooms[part]);
            rooms[part] -= taken;
            let rows =
                dataset.len().checked_add(taken).filter(|&rows| rows <= MAX_ROWS).ok_or_else(
                    || {
                        Diagnostic::new(
                            Code::OverLimit,
                            format!("there are more than {}", words::count(MAX_ROWS, "row")),
                        )
                        .help("open a part of the data")
                    },
                )?;
            dataset.starts.push(rows);
            dataset.tables.push((path.clone(), table));
        }
        Ok(dataset)
    }

    pub fn shards(&self) -> &Shards {
        &self.shards
    }

    /// How many shards [`Self::open_first`] has left unopened.
    pub fn shards_unopened(&self) -> usize {
        self.shards.files.len() - self.tables.len()
    }

    pub fn has_one_schema(&self) -> bool {
        self.tables.first().is_some_and(|(_, table)| table.has_one_schema())
    }

    /// The shard whose type for token ids holds the fewest, and the largest id that it holds.
    pub fn narrowest_ids(&self) -> Option<(&Path, u64)> {
        let limits = self.tables.iter().filter_map(|(path, it)| Some((&**path, it.largest_id()?)));
        limits.min_by_key(|(_, largest)| *largest)
    }

    pub fn len(&self) -> usize {
        self.starts[self.tables.len()]
    }

    /// The row's shard, and its index there.
    fn find(&self, row: usize) -> (usize, usize) {
        let shard = self.starts[1..self.tables.len()].partition_point(|&start| start <= row);
        (shard, row - self.starts[shard])
    }

    pub fn part_of(&self, row: usize) -> usize {
        self.parts[self.find(row).0]
    }

    fn shards_of_part(&self, part: usize) -> Range<usize> {
        let before = |part| self.parts[..self.tables.len()].partition_point(|&it| it < part);
        before(part)..before(part + 1)
    }

    pub fn rows_of_part(&self, part: usize) -> Range<usize> {
        let shards = self.shards_of_part(part);
        self.starts[shards.start]..self.starts[shards.end]
    }

    pub fn rows_by_file(&self) -> Vec<Range<u32>> {
        self.starts.windows(2).map(|ends| ends[0] as u32..ends[1] as u32).collect()
    }

    /// The first row of a part that is one of Megatron's prefixes, and each of its rows' tokens.
    pub fn token_counts(&self, part: usize) -> Result<(usize, Vec<u32>)> {
        let rows = self.rows_of_part(part);
        match &self.tables[self.shards_of_part(part)] {
            [(_, table)] if let Some(indexed) = table.as_indexed() => {
                Ok((rows.start, indexed.token_counts(rows.len())?))
            }
            _ => Err(megatron::not_a_prefix()),
        }
    }

    /// Some of the tokens of a row of Megatron's.
    pub fn tokens(&self, row: usize, range: Range<u32>) -> Result<Vec<u32>> {
        let (shard, index) = self.find(row);
        let indexed = self.tables[shard].1.as_indexed().ok_or_else(megatron::not_a_prefix)?;
        let tokens = indexed.token_ids(index, range);
        tokens.map_err(|error| error.context(format_args!("row {row}")).at(&self.location(row)))
    }

    fn activate(&self, shard: usize) {
        let mut active = self.active.lock().unwrap_or_else(PoisonError::into_inner);
        active.retain(|&other| other != shard);
        active.push_front(shard);
        let idle = (active.len() > ACTIVE_SHARDS).then(|| active.pop_back()).flatten();
        drop(active);
        idle.into_iter().for_each(|shard| self.tables[shard].1.rest());
    }

    pub fn line(&self, row: usize) -> Option<usize> {
        let (shard, index) = self.find(row);
        self.tables[shard].1.line(index)
    }

    pub fn file_of(&self, row: usize) -> &Path {
        &self.tables[self.find(row).0].0
    }

    pub fn location(&self, row: usize) -> Location {
        Location { line: self.line(row), ..Location::file(self.file_of(row)) }
    }

    pub fn row(&self, row: usize) -> Result<Row> {
        self.columns(row, &Wanted::All)
    }

    /// A row with at least the columns that are `wanted`.
    pub fn columns(&self, row: usize, wanted: &Wanted) -> Result<Row> {
        let (shard, index) = self.find(row);
        self.activate(shard);
        self.tables[shard]
            .1
            .row(index, wanted)
            .map_err(|error| error.context(format_args!("row {row}")).at(&self.location(row)))
    }

    /// Decodes `rows` once and in order, so that many threads can then read them in any order.
    pub fn hold(&self, rows: Range<usize>, wanted: &Wanted) -> Vec<Held> {
        let shards = self.find(rows.start).0..=self.find(rows.end.saturating_sub(1)).0;
        let of_shard = |shard: usize| {
            let (first, end) = (self.starts[shard], self.starts[shard + 1]);
            let within = rows.start.max(first) - first..rows.end.min(end) - first;
            if within.is_empty() { Vec::new() } else { self.tables[shard].1.hold(within, wanted) }
        };
        shards.flat_map(of_shard).collect()
    }

    /// A note that several shards have is given for the first. Every error is given.
    pub fn notes(&self) -> impl Iterator<Item = Diagnostic> {
        let mut noted = indexmap::IndexMap::<Code, (Vec<Diagnostic>, usize)>::new();
        let mut errors = Vec::new();
        for (path, table) in &self.tables {
            let notes = table.notes().into_iter().map(|note| note.at(&Location::file(path)));
            let (failed, notes): (Vec<_>, Vec<_>) = notes.partition(Diagnostic::is_error);
            errors.extend(failed);
            for alike in notes.chunk_by(|one, other| one.code == other.code) {
                noted.entry(alike[0].code).or_insert_with(|| (alike.to_vec(), 0)).1 += 1;
            }
        }
        let notes = noted.into_values().flat_map(|(first, files)| {
            first.into_iter().map(move |note| note.times(files, "such file"))
        });
        let misfits = (0..self.shards.parts.len()).filter_map(|part| self.other_columns(part));
        self.shards.notes.clone().into_iter().chain(errors).chain(misfits).chain(notes)
    }

    /// The first shard of a part that has not the columns of its first.
    fn other_columns(&self, part: usize) -> Option<Diagnostic> {
        let mut shards = self.tables[self.shards_of_part(part)]
            .iter()
            .filter(|(_, table)| table.len() > 0)
            .filter_map(|(path, table)| Some((path, BTreeSet::from_iter(table.column_names()?))));
        let (first, usual) = shards.next()?;
        let (path, names) = shards.find(|(_, names)| *names != usual)?;
        let column = names.symmetric_difference(&usual).next()?;
        let message =
            format!("the column `{column}` is in only one of this and {}", first.display());
        let fault = Diagnostic::new(Code::ShardsDiffer, message).at(&Location::file(path));
        Some(fault.help("`datasets` refuses such shards: give them all the same columns"))
    }
}

fn open_table(path: &Path, options: ReadOptions) -> Result<Box<dyn Table>> {
    crate::formats::open(path)?;
    let kind = Kind::of(path).ok_or_else(|| {
        Diagnostic::new(Code::Unsupported, format!("{} is of no known format", path.display()))
            .help(format!(
                "a config's name ends in .toml, a job's in .yaml or .sh, and that of data in one of {}",
                kind::endings()
            ))
    })?;
    let text = || spans::Text::open(path, kind.compression, options.head_only);
    Ok(match kind.format {
        Format::Json => match text()? {
            text if text.starts_with_array() => Box::new(array::JsonArray::open(text)?),
            text => {
                not_rows::refuse(&text)?;
                Box::new(lines::Lines::json(text)?)
            }
        },
        Format::JsonLines => match text()? {
            text if text.is_one_array() => Box::new(array::JsonArray::open(text)?),
            text => Box::new(lines::Lines::json(text)?),
        },
        Format::Text => Box::new(lines::Lines::plain(text()?, options.keeps_blank_lines)?),
        Format::Csv | Format::Tsv => {
            Box::new(delimited::Delimited::open(text()?, kind.format == Format::Tsv, options)?)
        }
        Format::Parquet => Box::new(columnar::Columnar::parquet(path)?),
        Format::Arrow => Box::new(columnar::Columnar::arrow(path, options.head_only)?),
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

//! CSV and TSV: the header, the columns' types, and what is odd about them.

use std::borrow::Cow;
use std::collections::HashSet;
use std::path::Path;

use super::dialect::{Dialect, Record};
use super::save::Syntax;
use super::separator::{self, Detected};
use super::spans::{Index, Skipped, Spans, Text};
use super::{ReadOptions, Row, Table, Wanted, bad_file, bad_row};
use crate::diagnostic::{Code, Diagnostic, Location, Result, words};
use crate::formats::Datum;

/// No column's name is as long as this.
const SENTENCE: usize = 60;
/// The cells that pandas, and so `datasets`, reads as missing.
const READ_AS_NULL: [&str; 18] = [
    "#N/A", "#N/A N/A", "#NA", "-1.#IND", "-1.#QNAN", "-NaN", "-nan", "1.#IND", "1.#QNAN", "<NA>",
    "N/A", "NA", "NULL", "NaN", "None", "n/a", "nan", "null",
];

pub struct Delimited {
    spans: Spans,
    dialect: Dialect,
    all_text: bool,
    columns: Vec<Column>,
    notes: Vec<Diagnostic>,
}

#[derive(Default)]
struct Column {
    name: String,
    /// Cells that are numbers, or would be with a decimal point for their comma.
    number_like: usize,
    /// The other cells that are not empty.
    texts: usize,
    /// Those of `texts` that are `true` or `false`.
    flags: usize,
    /// The first cell that is not empty and no number, and its line.
    first_text: Option<(String, usize)>,
}

/// What one pass over the records finds.
#[derive(Default)]
struct Scan {
    columns: Option<Vec<Column>>,
    index: Index,
    titles: Vec<usize>,
    /// How many rows have stray quotes, and the line of the first.
    strays: Option<(usize, usize)>,
    /// Records whose cells are all empty, and lines that are.
    empty: Skipped,
    blank: Skipped,
    /// How many cells are read as missing, and the first with its line.
    nulls: Option<(usize, &'static str, usize)>,
}

/// `007` is a code, not a number. `+1` and `.5` are numbers, though JSON has neither.
fn number(cell: &str) -> Option<Datum> {
    let cell = cell.trim();
    if let [b'0', b'0'..=b'9', ..] = cell.trim_start_matches(['+', '-']).as_bytes() {
        return None;
    }
    let integer = || cell.parse::<i128>().ok().map(Datum::from);
    let wide = || cell.parse().ok().filter(|wide| matches!(wide, Datum::WideInt(_)));
    let float = || cell.parse().ok().filter(|float: &f64| !float.is_nan()).map(Datum::Float);
    float().map(|float| integer().or_else(wide).unwrap_or(float))
}

/// In the spellings that pandas takes.
fn flag(cell: &str) -> Option<bool> {
    match cell.trim() {
        "true" | "True" | "TRUE" => Some(true),
        "false" | "False" | "FALSE" => Some(false),
        _ => None,
    }
}

impl Column {
    fn named(name: String) -> Self {
        Self { name, ..Self::default() }
    }

    fn add(&mut self, cell: &str, line: usize) {
        let is_number = number(cell).is_some();
        match is_number || (cell.len() < 32 && number(&cell.replacen(',', ".", 1)).is_some()) {
            true => self.number_like += 1,
            false => self.texts += 1,
        }
        if !is_number {
            self.flags += usize::from(flag(cell).is_some());
            self.first_text.get_or_insert_with(|| (cell.chars().take(SENTENCE).collect(), line));
        }
    }

    fn is_unused(&self) -> bool {
        self.name.is_empty() && self.number_like + self.texts == 0
    }
}

impl Scan {
    fn run(text: &Text, dialect: Dialect, has_header: bool, may_have_title: bool) -> Result<Self> {
        let numbered =
            || (0..dialect.width).map(|index| Column::named(index.to_string())).collect();
        let mut scan = Self { columns: (!has_header).then(numbered), ..Self::default() };
        dialect
            .for_each(text, |record, offset, line| scan.add(&record, offset, line, may_have_title))
            .map_err(|error| match error.kind() {
                std::io::ErrorKind::FileTooLarge => {
                    Diagnostic::new(Code::OverLimit, error.to_string())
                        .at(&Location::file(text.path()))
                        .help("split it into several rows")
                }
                _ => bad_file(text.path(), error),
            })?;
        match scan.columns {
            // Every line had one cell, so the first was the header after all.
            None if may_have_title => Self::run(text, dialect, has_header, false),
            _ => Ok(scan),
        }
    }

    fn add(&mut self, record: &Record, offset: u64, line: usize, may_have_title: bool) {
        match &mut self.columns {
            None if record.is_blank() => {}
            Some(_) if record.is_blank() && record.cells.len() == 1 => self.blank.add(line),
            Some(_) if record.is_blank() => self.empty.add(line),
            // A title has one cell, though a spreadsheet pads it with empty ones.
            None if may_have_title && record.filled() == 1 && !record.cells[0].is_empty() => {
                self.titles.push(line)
            }
            None => {
                self.columns = Some(
                    record.cells.iter().map(|name| Column::named(name.trim().to_owned())).collect(),
                )
            }
            Some(columns) => {
                self.index.push(offset, line);
                if record.has_stray_quotes {
                    self.strays.get_or_insert((0, line)).0 += 1;
                }
                for cell in &record.cells {
                    if let Some(word) = READ_AS_NULL.iter().find(|word| *word == cell) {
                        self.nulls.get_or_insert((0, word, line)).0 += 1;
                    }
                }
                let fits = record.cells.len() == columns.len();
                let cells = columns
                    .iter_mut()
                    .zip(&record.cells)
                    .filter(|(_, cell)| fits && !cell.trim().is_empty());
                cells.for_each(|(column, cell)| column.add(cell, line));
            }
        }
    }

    fn notes(&self, path: &Path, options: ReadOptions) -> Vec<Diagnostic> {
        let note = |code, line, message: String| {
            Diagnostic::new(code, message).at(&Location::line(path, line))
        };
        let columns = || self.columns.iter().flatten();
        let title = self.titles.first().map(|&line| {
            let lines = words::count(self.titles.len(), "line");
            let help =
                "if the file has only one column, set `separator` in the task, or pass --separator";
            note(Code::TitleRows, line, format!("{lines} above the header left out, as a title"))
                .help(help)
        });
        let strays = self.strays.map(|(rows, line)| {
            note(
                Code::StrayQuotes,
                line,
                format!(
                    "quotes that do not pair up are read as text, in {}",
                    words::count(rows, "row")
                ),
            )
            .help("pandas and datasets would merge such rows with the next: give them quoting=3")
        });
        let is_data = |column: &Column| {
            column.name.len() > SENTENCE
                || (number(&column.name).is_some() && column.first_text.is_none())
        };
        let headless = (!options.no_header && columns().any(is_data)).then(|| {
            note(
                Code::NoHeader,
                1,
                "the first row is taken as the header, but looks like data".to_owned(),
            )
            .help("set header = false in the task, or pass --no-header")
        });
        let looks_numeric =
            |column: &&Column| !options.all_text && column.number_like >= column.texts;
        let mixed = columns().filter(looks_numeric).filter_map(|column| {
            let (name, (cell, line)) = (&column.name, column.first_text.as_ref()?);
            let message = format!("column `{name}` looks numeric, but is text because of `{cell}`");
            let help = "remove rows of totals or units, and write numbers plainly: -1234.5";
            Some(note(Code::MixedColumn, *line, message).help(help))
        });
        let nulls = self.nulls.map(|(count, word, line)| {
            let cells = words::count(count, "cell");
            let message =
                format!("pandas and `datasets` read {cells} as missing, such as `{word}`");
            note(Code::ReadAsNull, line, message).help("give them keep_default_na=False")
        });
        let kept = "`datasets` keeps them as rows, and so shuffles the others differently";
        let empty = self.empty.note(path, "empty record", kept);
        let blank = self.blank.note(path, "blank line", "`datasets` skips them too");
        [title, strays, headless, nulls, empty, blank]
            .into_iter()
            .flatten()
            .chain(mixed.take(8))
            .collect()
    }
}

/// A column with no name, or with that of an earlier one, gets its position added.
fn name_uniquely(columns: &mut [Column]) {
    let mut taken = HashSet::new();
    for (position, column) in columns.iter_mut().enumerate() {
        while !column.is_unused() && (column.name.is_empty() || !taken.insert(column.name.clone()))
        {
            column.name += &format!("_{position}");
        }
    }
}

impl Delimited {
    pub fn open(text: Text, is_tsv: bool, options: ReadOptions) -> Result<Self> {
        let head = text.head();
        let first_line =
            head.split(|byte| b"\r\n".contains(byte)).next().unwrap_or_default().trim_ascii_end();
        if str::from_utf8(first_line).is_err_and(|error| error.error_len().is_some())
            || first_line.contains(&0)
        {
            return Err(
                bad_file(text.path(), "it is not UTF-8 text").help("save the file as UTF-8")
            );
        }
        let (usual, is_whole) =
            (if is_tsv { '\t' } else { ',' }, head.len() as u64 == text.end - text.start);
        let Detected { mut dialect, rival } =
            separator::detect(&head, is_whole, usual, options.separator);
        let run =
            |dialect: Dialect| Scan::run(&text, dialect, !options.no_header, dialect.width > 1);
        let mut scan = run(dialect)?;
        if scan.strays.is_some() && dialect.separator == '\t' && dialect.width > 1 {
            dialect.doubts_quotes = true;
            scan = run(dialect)?;
        }
        let mut notes = scan.notes(text.path(), options);
        notes.extend(rival.map(|rival| {
            let columns = words::count(dialect.width, "column");
            let message = format!("it is read as {columns}, but {rival:?} would give more");
            Diagnostic::new(Code::OtherSeparator, message)
                .help("if that is its separator, set `separator` in the task, or pass --separator")
        }));
        let mut columns = scan.columns.unwrap_or_default();
        name_uniquely(&mut columns);
        let end = text.end;
        Ok(Self {
            spans: scan.index.over(text, end),
            dialect,
            all_text: options.all_text,
            columns,
            notes,
        })
    }
}

impl Table for Delimited {
    fn len(&self) -> usize {
        self.spans.len()
    }

    fn as_written(&self) -> Option<(Syntax, &Spans)> {
        Some((Syntax::Delimited(self.dialect.separator), &self.spans))
    }

    fn line(&self, index: usize) -> Option<usize> {
        Some(self.spans.line(index))
    }

    fn column_names(&self) -> Option<Vec<String>> {
        Some(self.columns.iter().filter(|it| !it.is_unused()).map(|it| it.name.clone()).collect())
    }

    fn row(&self, index: usize, _: &Wanted) -> Result<Row> {
        let text = self.spans.read(index)?;
        let Record { cells, .. } = self.dialect.record(text.as_bytes());
        if cells.len() != self.columns.len() {
            let (found, separator) = (words::count(cells.len(), "cell"), self.dialect.separator);
            let message = format!(
                "it has {found}, but there are {}",
                words::count(self.columns.len(), "column")
            );
            let at =
                self.spans.location(index).quoting(text.lines().next().unwrap_or_default(), 0..1);
            let help = match cells.len() < self.columns.len() {
                true => format!("give it a {separator:?} for each empty cell"),
                false => format!("put quotes around a cell that holds {separator:?}"),
            };
            return Err(bad_row(message, &help).at(&at));
        }
        let value = |column: &Column, cell: Cow<str>| match cell.trim() {
            "" => Datum::Null,
            _ if !self.all_text && column.flags == column.texts + column.number_like => {
                Datum::Bool(flag(&cell) == Some(true))
            }
            _ => number(&cell)
                .filter(|_| !self.all_text && column.first_text.is_none())
                .unwrap_or_else(|| Datum::Text(cell.into_owned())),
        };
        Ok(self
            .columns
            .iter()
            .zip(cells)
            .filter(|(column, _)| !column.is_unused())
            .map(|(column, cell)| (column.name.clone(), value(column, cell)))
            .collect())
    }

    fn notes(&self) -> Vec<Diagnostic> {
        self.notes.clone()
    }
}

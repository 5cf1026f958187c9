//! Writing some of a dataset's rows to a new file, with every column and value as it was.

mod arrays;
mod parquet;
mod text;

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;

use roaring::RoaringBitmap;
pub use text::Syntax;

use super::kind::{Format, Kind};
use super::{Dataset, Row, examples};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::formats;
use crate::progress::Progress;

/// The rows that are being saved, and where to.
struct Saving<'a> {
    from: &'a Dataset,
    rows: &'a RoaringBitmap,
    path: &'a Path,
    progress: &'a Progress,
}

impl Dataset {
    /// The ending of a file in which its rows stay as they are.
    pub fn usual_ending(&self) -> &'static str {
        let format = self.tables.first().and_then(|(path, _)| Kind::of(path)).map(|it| it.format);
        match format {
            Some(Format::Json) => "json",
            Some(Format::Csv) => "csv",
            Some(Format::Tsv) => "tsv",
            Some(Format::Text) => "txt",
            Some(Format::Parquet | Format::Arrow) => "parquet",
            Some(Format::Pickle) => "pkl",
            Some(Format::JsonLines | Format::Megatron) | None => "jsonl",
        }
    }

    /// Writes a new file, whole or not at all, and gives its name. One with no ending gets the usual.
    pub fn save(&self, rows: &RoaringBitmap, path: &Path, progress: &Progress) -> Result<PathBuf> {
        let path = match path.extension() {
            None if !path.is_dir() => path.with_extension(self.usual_ending()),
            _ => path.to_owned(),
        };
        let saving = Saving { from: self, rows, path: &path, progress };
        let format = match Kind::of(&path) {
            Some(Kind { format, compression: None })
                if !matches!(format, Format::Arrow | Format::Megatron) =>
            {
                format
            }
            _ => return Err(saving.refusal("files with that ending are not written")),
        };
        formats::write_new(&path, |temporary| {
            let failed = |error| formats::unwritable(&path, &error);
            let mut out =
                BufWriter::with_capacity(1 << 20, File::create(temporary).map_err(failed)?);
            let write = |bytes: &[u8]| out.write_all(bytes).map_err(failed);
            match format {
                Format::Parquet => saving.as_parquet(&mut out)?,
                Format::Pickle => examples::write_list(saving.read().map(|it| Ok(it?.1)), write)?,
                _ => saving.as_text(format, write)?,
            }
            out.flush().map_err(failed)
        })?;
        Ok(path)
    }
}

impl Saving<'_> {
    fn refusal(&self, reason: impl std::fmt::Display) -> Diagnostic {
        let message = format!("cannot save {}: {reason}", self.path.display());
        let usual = self.from.usual_ending();
        Diagnostic::new(Code::BadArgument, message).help(format!(
            "in a .{usual} file the rows stay as they are; most also fit .jsonl or .parquet"
        ))
    }

    /// Counts `rows` as done.
    fn go_on(&self, rows: usize) -> Result<()> {
        self.progress.done.fetch_add(rows, Relaxed);
        match self.progress.is_cancelled() {
            true => Err(Diagnostic::new(Code::BadArgument, "the save was cancelled")),
            false => Ok(()),
        }
    }

    fn row(&self, row: usize) -> Result<Row> {
        let help = "mend the row, or leave it out with `filter --drop bad-row`";
        self.from.row(row).map_err(|fault| fault.help(help))
    }

    /// Each row with its number.
    fn read(&self) -> impl Iterator<Item = Result<(usize, Row)>> {
        self.rows
            .iter()
            .map(|row| self.go_on(1).and_then(|()| Ok((row as usize, self.row(row as usize)?))))
    }
}

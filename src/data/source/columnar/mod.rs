//! Parquet and Arrow, decoded a chunk of rows at a time.

mod arrow;
mod cells;
mod parquet;

use std::collections::VecDeque;
use std::fs::File;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use arrow_array::RecordBatch;
use arrow_schema::{ArrowError, Schema};

use super::{Held, Row, Table, Wanted, bad_file, bad_row};
use crate::diagnostic::{Result, guard};
use crate::formats::Opened;

const CHUNKS_KEPT: usize = 4;
/// For a pass over all rows, for the batch, and for the list on screen.
const READERS_KEPT: usize = 3;

type Decoded<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;
type Reader = Box<dyn Iterator<Item = std::result::Result<RecordBatch, ArrowError>> + Send>;

/// How one format divides a file into chunks.
trait Chunks: Send + Sync {
    /// Each chunk's number of rows.
    fn sizes(&self) -> Vec<usize>;

    fn schema(&self) -> &Schema;

    /// Gives the chunk of this number, and perhaps some that follow it.
    fn read_from(&self, file: &File, chunk: usize, wanted: &Wanted) -> Decoded<Reader>;
}

pub struct Columnar {
    file: Opened,
    /// Each chunk's first row, and then the number of rows.
    starts: Vec<usize>,
    chunks: Box<dyn Chunks>,
    cache: Mutex<Cache>,
}

/// A chunk's number, and its columns.
type Key = (usize, Wanted);

#[derive(Default)]
struct Cache {
    /// Every chunk that `recent` or a caller still holds.
    decoded: Vec<(Key, Weak<RecordBatch>)>,
    recent: VecDeque<Arc<RecordBatch>>,
    /// Each with the chunk that it gives next. Starting anew decodes all that it skips.
    readers: VecDeque<(Key, Reader)>,
}

impl Columnar {
    pub fn parquet(path: &Path) -> Result<Self> {
        Self::open(path, parquet::RowGroups::survey)
    }

    pub fn arrow(path: &Path, head_only: bool) -> Result<Self> {
        Self::open(path, |file| arrow::Batches::survey(file, head_only))
    }

    fn open<C: Chunks + 'static>(
        path: &Path,
        survey: impl FnOnce(&File) -> Decoded<C>,
    ) -> Result<Self> {
        let file = Opened::new(path)?;
        let chunks =
            guard::catch(|| survey(file.file())).map_err(|reason| bad_file(path, reason))?;
        let ends = chunks.sizes().into_iter().scan(0usize, |end, rows| {
            *end = end.saturating_add(rows);
            Some(*end)
        });
        let starts = [0].into_iter().chain(ends).collect();
        Ok(Self { file, starts, chunks: Box::new(chunks), cache: Mutex::default() })
    }

    pub fn schema(&self) -> &Schema {
        self.chunks.schema()
    }

    /// The chunk that holds `row`, with all its columns, and the rows that it holds.
    pub fn chunk_around(&self, row: usize) -> Result<(Arc<RecordBatch>, Range<usize>)> {
        let chunk = self.chunk_of(row);
        Ok((self.chunk(chunk, &Wanted::All)?, self.starts[chunk]..self.starts[chunk + 1]))
    }

    fn chunk_of(&self, row: usize) -> usize {
        self.starts.partition_point(|&start| start <= row) - 1
    }

    fn chunk(&self, chunk: usize, wanted: &Wanted) -> Result<Arc<RecordBatch>> {
        let Cache { decoded, recent, readers } =
            &mut *self.cache.lock().unwrap_or_else(PoisonError::into_inner);
        let is_it = |key: &Key| key.0 == chunk && key.1 == *wanted;
        let alive = decoded.iter().filter(|(key, _)| is_it(key)).find_map(|(_, it)| it.upgrade());
        if let Some(batch) = alive {
            return Ok(batch);
        }
        let waiting = readers
            .iter()
            .position(|(next, _)| is_it(next))
            .and_then(|found| readers.remove(found));
        let read = guard::catch(|| -> Decoded<_> {
            let next = |mut reader: Reader| Some((reader.next()?, reader));
            let (batch, reader) = match waiting.and_then(|(_, reader)| next(reader)) {
                Some(resumed) => resumed,
                None => next(self.chunks.read_from(self.file.file(), chunk, wanted)?)
                    .ok_or("the file ends early")?,
            };
            Ok((Arc::new(batch?), reader))
        });
        self.file.check_unchanged()?;
        let (batch, reader) = read.map_err(|reason| {
            bad_row(format!("it cannot be decoded: {reason}"), "write the file again")
        })?;
        readers.truncate(READERS_KEPT - 1);
        readers.push_front(((chunk + 1, wanted.clone()), reader));
        recent.truncate(CHUNKS_KEPT - 1);
        recent.push_front(batch.clone());
        decoded.retain(|(_, batch)| batch.strong_count() > 0);
        decoded.push(((chunk, wanted.clone()), Arc::downgrade(&batch)));
        Ok(batch)
    }
}

impl Table for Columnar {
    fn len(&self) -> usize {
        self.starts[self.starts.len() - 1]
    }

    fn row(&self, index: usize, wanted: &Wanted) -> Result<Row> {
        let chunk = self.chunk_of(index);
        cells::row(&*self.chunk(chunk, wanted)?, index - self.starts[chunk])
    }

    fn hold(&self, rows: Range<usize>, wanted: &Wanted) -> Vec<Held> {
        let chunks = self.chunk_of(rows.start)..=self.chunk_of(rows.end - 1);
        chunks.filter_map(|chunk| Some(self.chunk(chunk, wanted).ok()? as Held)).collect()
    }

    fn rest(&self) {
        let mut cache = self.cache.lock().unwrap_or_else(PoisonError::into_inner);
        cache.recent.clear();
        cache.readers.clear();
    }

    fn column_names(&self) -> Option<Vec<String>> {
        Some(self.chunks.schema().fields().iter().map(|field| field.name().clone()).collect())
    }

    fn as_columnar(&self) -> Option<&Self> {
        Some(self)
    }

    fn has_one_schema(&self) -> bool {
        true
    }
}

//! Parquet and Arrow, decoded a chunk of rows at a time.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{Read, Seek};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use arrow_array::RecordBatch;
use arrow_ipc::reader::{FileReader, StreamReader};
use arrow_json::writer::{LineDelimited, WriterBuilder};
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder,
};

use super::{MAX_ROW_BYTES, MAX_ROWS, Row, Table, bad_file, bad_row, too_long};
use crate::diagnostic::{Result, guard};
use crate::formats::Opened;

const PARQUET_CHUNK_ROWS: usize = 512;
const CHUNKS_KEPT: usize = 4;

type Decoded<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;
type Decode = Box<dyn FnMut(&File, usize) -> Decoded<RecordBatch> + Send>;

pub struct Columnar {
    file: Opened,
    /// Each chunk's first row, and then the number of rows.
    starts: Vec<usize>,
    /// The decoder, and the last chunks that it gave.
    state: Mutex<(Decode, VecDeque<(usize, RecordBatch)>)>,
}

impl Columnar {
    fn open(
        path: &Path,
        survey: impl FnOnce(&File) -> Decoded<(Vec<usize>, Decode)>,
    ) -> Result<Self> {
        let file = Opened::new(path)?;
        let (sizes, decode) =
            guard::catch(|| survey(file.file())).map_err(|reason| bad_file(path, reason))?;
        let ends = sizes.into_iter().scan(0usize, |end, rows| {
            *end = end.saturating_add(rows);
            Some(*end)
        });
        Ok(Self {
            file,
            starts: [0].into_iter().chain(ends).collect(),
            state: Mutex::new((decode, VecDeque::new())),
        })
    }

    fn chunk(&self, wanted: usize) -> Result<RecordBatch> {
        let (decode, kept) = &mut *self.state.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, batch)) = kept.iter().find(|(chunk, _)| *chunk == wanted) {
            return Ok(batch.clone());
        }
        let batch = guard::catch(|| decode(self.file.file(), wanted));
        self.file.check_unchanged()?;
        let batch = batch.map_err(|reason| {
            bad_row(format!("it cannot be decoded: {reason}"), "write the file again")
        })?;
        kept.truncate(CHUNKS_KEPT - 1);
        kept.push_front((wanted, batch.clone()));
        Ok(batch)
    }
}

impl Table for Columnar {
    fn len(&self) -> usize {
        self.starts[self.starts.len() - 1]
    }

    fn row(&self, index: usize) -> Result<Row> {
        let chunk = self.starts.partition_point(|&start| start <= index) - 1;
        let batch = self.chunk(chunk)?;
        let json = guard::catch(|| -> Decoded<_> {
            let mut writer = WriterBuilder::new()
                .with_explicit_nulls(true)
                .build::<_, LineDelimited>(Vec::new());
            writer.write(&batch.slice(index - self.starts[chunk], 1))?;
            Ok(writer.into_inner())
        });
        let unreadable = |reason: String| {
            bad_row(
                format!("it cannot be read: {reason}"),
                "write the file again, without that column",
            )
        };
        match json.map_err(unreadable)? {
            json if json.len() as u64 > MAX_ROW_BYTES => Err(too_long()),
            json => serde_json::from_slice(&json).map_err(|error| unreadable(error.to_string())),
        }
    }
}

pub fn open_parquet(path: &Path) -> Result<Columnar> {
    Columnar::open(path, |file| {
        let metadata = ArrowReaderMetadata::load(file, Default::default())?;
        // (row group, first row in it, rows).
        let mut chunks = Vec::new();
        for (group, about) in metadata.metadata().row_groups().iter().enumerate() {
            let rows = usize::try_from(about.num_rows())?;
            if rows > MAX_ROWS.saturating_sub(chunks.len() * PARQUET_CHUNK_ROWS) {
                return Err("it claims too many rows".into());
            }
            chunks.extend(
                (0..rows)
                    .step_by(PARQUET_CHUNK_ROWS)
                    .map(|first| (group, first, PARQUET_CHUNK_ROWS.min(rows - first))),
            );
        }
        let sizes = chunks.iter().map(|(.., rows)| *rows).collect();
        // Skipping into a row group decodes what it skips, so a pass over all rows keeps its readers.
        let mut readers: VecDeque<(usize, ParquetRecordBatchReader)> = VecDeque::new();
        let decode = move |file: &File, chunk: usize| {
            let (group, first, _) = chunks[chunk];
            let resumed = readers
                .iter()
                .position(|(next, _)| *next == chunk && first > 0)
                .and_then(|found| readers.remove(found));
            let mut reader = match resumed {
                Some((_, reader)) => reader,
                None => ParquetRecordBatchReaderBuilder::new_with_metadata(
                    file.try_clone()?,
                    metadata.clone(),
                )
                .with_row_groups(vec![group])
                .with_offset(first)
                .with_batch_size(PARQUET_CHUNK_ROWS)
                .build()?,
            };
            let batch = reader.next().ok_or("the row group ends early")??;
            readers.truncate(1);
            readers.push_front((chunk + 1, reader));
            Ok(batch)
        };
        Ok((sizes, Box::new(decode)))
    })
}

/// Arrow has two formats, and each reader misreads the other's. `datasets` writes the stream.
pub fn open_arrow(path: &Path, head_only: bool) -> Result<Columnar> {
    let most = if head_only { 1 } else { usize::MAX };
    Columnar::open(path, |file| {
        let mut magic = [0; 6];
        file.read_exact_at(&mut magic, 0)?;
        if &magic == b"ARROW1" {
            let mut reader = FileReader::try_new(file.try_clone()?, None)?;
            let sizes = reader
                .by_ref()
                .take(most)
                .map(|batch| Ok(batch?.num_rows()))
                .collect::<Decoded<_>>()?;
            let decode = move |_: &File, chunk| {
                reader.set_index(chunk)?;
                Ok(reader.next().ok_or("the file ends early")??)
            };
            return Ok((sizes, Box::new(decode) as Decode));
        }
        if !magic.starts_with(&[0xff; 4]) {
            return Err("it is not an Arrow file".into());
        }
        let (mut reader, mut sizes, mut ends) =
            (StreamReader::try_new(file, None)?, Vec::new(), Vec::new());
        while sizes.len() < most
            && let Some(batch) = reader.next()
        {
            sizes.push(batch?.num_rows());
            ends.push(reader.get_mut().stream_position()?);
        }
        // The schema and the dictionaries come with the first batch, so each read starts with that.
        let mut first = vec![0; ends.first().copied().unwrap_or(0) as usize];
        file.read_exact_at(&mut first, 0)?;
        let decode = move |mut file: &File, chunk: usize| {
            file.seek(std::io::SeekFrom::Start(ends[chunk.saturating_sub(1)]))?;
            Ok(StreamReader::try_new(first.chain(file), None)?
                .nth(chunk.min(1))
                .ok_or("the file ends early")??)
        };
        Ok((sizes, Box::new(decode)))
    })
}

//! Parquet and Arrow, decoded a chunk of rows at a time.

use std::collections::VecDeque;
use std::fs::File;
use std::io::Seek;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use arrow_array::RecordBatch;
use arrow_ipc::reader::{FileReader, StreamReader};
use arrow_json::writer::{LineDelimited, WriterBuilder};
use arrow_schema::ArrowError;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReaderBuilder};

use super::{MAX_ROW_BYTES, MAX_ROWS, Row, Table, bad_file, bad_row, too_long};
use crate::diagnostic::{Result, guard};
use crate::formats::Opened;

const PARQUET_CHUNK_ROWS: usize = 512;
const CHUNKS_KEPT: usize = 4;
/// One for a pass over all rows, and one for the screen.
const READERS_KEPT: usize = 2;

type Decoded<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;
type Chunks = Box<dyn Iterator<Item = std::result::Result<RecordBatch, ArrowError>> + Send>;
/// Gives the chunk of this number, and perhaps some that follow it.
type Start = Box<dyn Fn(&File, usize) -> Decoded<Chunks> + Send + Sync>;

pub struct Columnar {
    file: Opened,
    /// Each chunk's first row, and then the number of rows.
    starts: Vec<usize>,
    start: Start,
    recent: Mutex<Recent>,
}

#[derive(Default)]
struct Recent {
    chunks: VecDeque<(usize, RecordBatch)>,
    /// Each with the chunk that it gives next. Starting anew decodes all that it skips.
    readers: VecDeque<(usize, Chunks)>,
}

impl Columnar {
    fn open(
        path: &Path,
        survey: impl FnOnce(&File) -> Decoded<(Vec<usize>, Start)>,
    ) -> Result<Self> {
        let file = Opened::new(path)?;
        let (sizes, start) =
            guard::catch(|| survey(file.file())).map_err(|reason| bad_file(path, reason))?;
        let ends = sizes.into_iter().scan(0usize, |end, rows| {
            *end = end.saturating_add(rows);
            Some(*end)
        });
        Ok(Self {
            file,
            starts: [0].into_iter().chain(ends).collect(),
            start,
            recent: Mutex::default(),
        })
    }

    fn chunk(&self, wanted: usize) -> Result<RecordBatch> {
        let Recent { chunks, readers } =
            &mut *self.recent.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, batch)) = chunks.iter().find(|(chunk, _)| *chunk == wanted) {
            return Ok(batch.clone());
        }
        let waiting = readers
            .iter()
            .position(|(next, _)| *next == wanted)
            .and_then(|found| readers.remove(found));
        let decoded = guard::catch(|| -> Decoded<_> {
            let next = |mut reader: Chunks| Some((reader.next()?, reader));
            let (batch, reader) = match waiting.and_then(|(_, reader)| next(reader)) {
                Some(resumed) => resumed,
                None => {
                    next((self.start)(self.file.file(), wanted)?).ok_or("the file ends early")?
                }
            };
            Ok((batch?, reader))
        });
        self.file.check_unchanged()?;
        let (batch, reader) = decoded.map_err(|reason| {
            bad_row(format!("it cannot be decoded: {reason}"), "write the file again")
        })?;
        readers.truncate(READERS_KEPT - 1);
        readers.push_front((wanted + 1, reader));
        chunks.truncate(CHUNKS_KEPT - 1);
        chunks.push_front((wanted, batch.clone()));
        Ok(batch)
    }
}

impl Table for Columnar {
    fn len(&self) -> usize {
        self.starts[self.starts.len() - 1]
    }

    fn rest(&self) {
        *self.recent.lock().unwrap_or_else(PoisonError::into_inner) = Recent::default();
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
        let start = move |file: &File, chunk: usize| {
            let (group, first, _) = chunks[chunk];
            let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(
                file.try_clone()?,
                metadata.clone(),
            );
            Ok(Box::new(
                builder
                    .with_row_groups(vec![group])
                    .with_offset(first)
                    .with_batch_size(PARQUET_CHUNK_ROWS)
                    .build()?,
            ) as Chunks)
        };
        Ok((sizes, Box::new(start)))
    })
}

/// Arrow has two formats, and each reader misreads the other's. `datasets` writes the stream.
pub fn open_arrow(path: &Path, head_only: bool) -> Result<Columnar> {
    let most = if head_only { 1 } else { usize::MAX };
    Columnar::open(path, |file| {
        let mut magic = [0; 6];
        file.read_exact_at(&mut magic, 0)?;
        match &magic {
            b"ARROW1" => survey_arrow_file(file, most),
            [0xff, 0xff, 0xff, 0xff, ..] => survey_arrow_stream(file, most),
            _ => Err("it is not an Arrow file".into()),
        }
    })
}

fn survey_arrow_file(file: &File, most: usize) -> Decoded<(Vec<usize>, Start)> {
    let batches = FileReader::try_new(file, None)?.take(most);
    let sizes = batches.map(|batch| Ok(batch?.num_rows())).collect::<Decoded<_>>()?;
    let start = |file: &File, chunk| {
        let mut reader = FileReader::try_new(file, None)?;
        reader.set_index(chunk)?;
        Ok(Box::new(reader.next().into_iter()) as Chunks)
    };
    Ok((sizes, Box::new(start)))
}

/// A batch can be decoded only after those that brought the schema or a dictionary with them.
fn survey_arrow_stream(file: &File, most: usize) -> Decoded<(Vec<usize>, Start)> {
    let mut reader = StreamReader::try_new(file, None)?;
    let (mut sizes, mut edges, mut needed) = (Vec::new(), vec![0], Vec::new());
    while sizes.len() < most
        && let Some(batch) = reader.next()
    {
        let (chunk, rows) = (sizes.len(), batch?.num_rows());
        needed.extend((!is_batch_at(file, edges[chunk])?).then_some(chunk));
        sizes.push(rows);
        edges.push(reader.get_mut().stream_position()?);
    }
    let start = move |file: &File, chunk: usize| {
        let earlier = &needed[..needed.partition_point(|&own| own < chunk)];
        let mut bytes = Vec::new();
        for &own in earlier.iter().chain([&chunk]) {
            let filled = bytes.len();
            bytes.resize(filled + (edges[own + 1] - edges[own]) as usize, 0);
            file.read_exact_at(&mut bytes[filled..], edges[own])?;
        }
        let batch = StreamReader::try_new(&bytes[..], None)?.nth(earlier.len());
        Ok(Box::new(batch.into_iter()) as Chunks)
    };
    Ok((sizes, Box::new(start)))
}

/// A stream's message starts with a marker, the length of its description, and that description.
fn is_batch_at(file: &File, offset: u64) -> Decoded<bool> {
    let mut length = [0; 4];
    file.read_exact_at(&mut length, offset + 4)?;
    let mut description = vec![0; u32::from_le_bytes(length) as usize];
    file.read_exact_at(&mut description, offset + 8)?;
    let message = arrow_ipc::root_as_message(&description).map_err(|error| error.to_string())?;
    Ok(message.header_as_record_batch().is_some())
}

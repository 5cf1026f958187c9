//! Parquet's row groups, cut into chunks that are quick to decode.

use std::fs::File;

use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReaderBuilder};
use parquet::basic::{ConvertedType, Type};
use parquet::schema::types::ColumnDescriptor;

use super::{Chunks, Decoded, Reader};
use crate::data::source::{MAX_ROWS, Wanted};

const CHUNK_ROWS: usize = 512;
/// Rows with images or audio in them go into smaller chunks, of about this size.
const CHUNK_BYTES: usize = 32 << 20;
const FEWEST_CHUNK_ROWS: usize = 16;

pub struct RowGroups {
    metadata: ArrowReaderMetadata,
    chunks: Vec<Chunk>,
}

struct Chunk {
    group: usize,
    /// Within the group.
    first_row: usize,
    rows: usize,
}

impl RowGroups {
    pub fn survey(file: &File) -> Decoded<Self> {
        let metadata = ArrowReaderMetadata::load(file, Default::default())?;
        let mut chunks = Vec::new();
        for (group, about) in metadata.metadata().row_groups().iter().enumerate() {
            let rows = usize::try_from(about.num_rows())?;
            if rows > MAX_ROWS.saturating_sub(chunks.len() * CHUNK_ROWS) {
                return Err("it claims too many rows".into());
            }
            let stored = usize::try_from(about.total_byte_size())?;
            let step = (rows * CHUNK_BYTES / stored.max(1)).clamp(FEWEST_CHUNK_ROWS, CHUNK_ROWS);
            let chunk = |first_row| Chunk { group, first_row, rows: step.min(rows - first_row) };
            chunks.extend((0..rows).step_by(step).map(chunk));
        }
        Ok(Self { metadata, chunks })
    }
}

impl Chunks for RowGroups {
    fn sizes(&self) -> Vec<usize> {
        self.chunks.iter().map(|chunk| chunk.rows).collect()
    }

    fn schema(&self) -> &arrow_schema::Schema {
        self.metadata.schema()
    }

    fn read_from(&self, file: &File, chunk: usize, wanted: &Wanted) -> Decoded<Reader> {
        let (Chunk { group, first_row, rows }, schema) =
            (&self.chunks[chunk], self.metadata.parquet_schema());
        let leaves = (0..schema.num_columns()).filter(|&leaf| {
            wanted.takes(schema.get_column_root(leaf).name(), is_binary(&schema.column(leaf)))
        });
        let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(
            file.try_clone()?,
            self.metadata.clone(),
        )
        .with_projection(ProjectionMask::leaves(schema, leaves))
        .with_row_groups(vec![*group])
        .with_offset(*first_row)
        .with_batch_size(*rows);
        Ok(Box::new(reader.build()?))
    }
}

fn is_binary(leaf: &ColumnDescriptor) -> bool {
    leaf.physical_type() == Type::BYTE_ARRAY && leaf.converted_type() == ConvertedType::NONE
}

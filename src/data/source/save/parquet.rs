//! Saving as Parquet. Rows of Parquet or Arrow keep their types and their schema's metadata.

use std::io::Write;
use std::sync::Arc;

use arrow_array::{BooleanArray, RecordBatch};
use arrow_schema::Schema;
use arrow_select::filter::filter_record_batch;
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;

use super::Saving;
use super::arrays::ColumnType;
use crate::data::source::columnar::Columnar;
use crate::diagnostic::Result;
use crate::formats::Datum;

/// What is held in memory before it is written.
const ROW_GROUP_BYTES: usize = 64 << 20;
const ROWS_AT_ONCE: usize = 256;

type WriteBatch<'a> = &'a mut dyn FnMut(RecordBatch) -> Result<()>;

impl Saving<'_> {
    pub(super) fn as_parquet(&self, out: impl Write + Send) -> Result<()> {
        let tables: Option<Vec<_>> =
            self.from.tables.iter().map(|(_, it)| it.as_columnar()).collect();
        match tables.filter(|all| all.iter().all(|it| it.schema().fields == all[0].schema().fields))
        {
            Some(tables) => {
                self.write(out, tables[0].schema().clone(), |write| self.copy(&tables, write))
            }
            None => {
                let of_rows = self.type_of_rows()?;
                self.write(out, Schema::new(of_rows.fields()), |write| {
                    self.convert(&of_rows, write)
                })
            }
        }
    }

    fn write(
        &self,
        out: impl Write + Send,
        schema: Schema,
        fill: impl FnOnce(WriteBatch) -> Result<()>,
    ) -> Result<()> {
        let failed = |error| self.refusal(error);
        let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
        let mut writer =
            ArrowWriter::try_new(out, Arc::new(schema), Some(properties)).map_err(failed)?;
        fill(&mut |batch| {
            writer.write(&batch).map_err(failed)?;
            match writer.in_progress_size() {
                ROW_GROUP_BYTES.. => writer.flush().map_err(failed),
                _ => Ok(()),
            }
        })?;
        writer.close().map(drop).map_err(failed)
    }

    fn copy(&self, tables: &[&Columnar], write: WriteBatch) -> Result<()> {
        let mut next = self.rows.min();
        while let Some(row) = next {
            let (shard, index) = self.from.find(row as usize);
            self.from.activate(shard);
            let (chunk, held) = tables[shard].chunk_around(index)?;
            // A dataset may take only the first rows of a shard.
            let (first, end) = (self.from.starts[shard], self.from.starts[shard + 1]);
            let is_kept = |index| first + index < end && self.rows.contains((first + index) as u32);
            let kept = BooleanArray::from(held.clone().map(is_kept).collect::<Vec<_>>());
            write(filter_record_batch(&chunk, &kept).map_err(|error| self.refusal(error))?)?;
            self.go_on(kept.true_count())?;
            next = self.rows.range(end.min(first + held.end) as u32..).next();
        }
        Ok(())
    }

    /// Of the first row if none is kept, so that an empty file still has its columns.
    fn type_of_rows(&self) -> Result<ColumnType> {
        let mut found = ColumnType::Null;
        let sample = (self.rows.is_empty() && self.from.len() > 0).then_some(0);
        for row in self.rows.iter().chain(sample).map(|row| row as usize) {
            self.go_on(0)?;
            found.admit(&self.row(row)?.into()).map_err(|clash| {
                let fault =
                    self.refusal(format!("in row {row}, {clash}")).at(&self.from.location(row));
                fault.help("a column of Parquet has one type; save the rows as .jsonl")
            })?;
        }
        Ok(found)
    }

    fn convert(&self, of_rows: &ColumnType, write: WriteBatch) -> Result<()> {
        let mut rows = self.read().map(|row| Ok(Datum::from(row?.1)));
        loop {
            let some = rows.by_ref().take(ROWS_AT_ONCE).collect::<Result<Vec<_>>>()?;
            if some.is_empty() {
                return Ok(());
            }
            write(of_rows.batch(&some).map_err(|error| self.refusal(error))?)?;
        }
    }
}

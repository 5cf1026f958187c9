//! A batch's ragged rows in one buffer, with the tables that the kernel finds them by.
//!
//! ```text
//! Field for each field | Row for each row of each field | the rows' values
//! ```

use std::borrow::Cow;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};

use crate::device::tensor::Values;
use crate::device::{Column, Side, Tensor};
use crate::diagnostic::Result;

/// Every row's values start where the widest element may.
const VALUE_ALIGN: usize = 8;
/// Every stacked field starts where an allocation of its own would.
const FIELD_ALIGN: usize = 256;

/// As in `assets/kernels/batch.cu`, like `Row` and `Source`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Field {
    out_at: u64,
    rows_at: u64,
    padding: u64,
    one: u64,
    elements: u32,
    choices: u32,
    lines: u32,
    width: u32,
    size: u32,
    pads_left: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Row {
    values_at: u64,
    choices: u32,
    len: u32,
    source: u32,
    unused: u32,
}

enum Source {
    Bytes,
    Tokens,
    Ones,
    Positions,
}

#[derive(Default)]
pub struct Upload<'a> {
    fields: Vec<Field>,
    rows: Vec<Row>,
    values: Vec<(usize, Cow<'a, [u8]>)>,
    pub packed_bytes: usize,
    pub stacked_bytes: usize,
}

impl<'a> Upload<'a> {
    /// The columns must all have as many rows.
    pub fn of(columns: &[Column<'a>]) -> Result<Self> {
        let rows_at = columns.len() * size_of::<Field>();
        let rows = columns.first().map_or(0, |column| column.rows.len());
        let mut upload = Self {
            packed_bytes: rows_at + columns.len() * rows * size_of::<Row>(),
            ..Self::default()
        };
        for (index, column) in columns.iter().enumerate() {
            assert_eq!(column.rows.len(), rows);
            let ([padding, one], full) = (column.constants(), column.extent());
            upload.fields.push(Field {
                out_at: upload.stacked_bytes as u64,
                rows_at: (rows_at + index * rows * size_of::<Row>()) as u64,
                padding,
                one,
                elements: column.elements() as u32,
                choices: full.choices as u32,
                lines: full.lines as u32,
                width: full.len as u32,
                size: column.dtype.size() as u32,
                pads_left: column.pad.is_some_and(|pad| pad.side == Side::Left).into(),
            });
            upload.stacked_bytes +=
                (column.elements() * column.dtype.size()).next_multiple_of(FIELD_ALIGN);
            // Labels are made from the tokens that went up as input_ids.
            let twin = columns[..index]
                .iter()
                .position(|earlier| same_tokens(earlier.rows[0], column.rows[0]));
            for (slot, row) in column.rows.iter().enumerate() {
                let (source, values_at) =
                    match twin.filter(|&twin| same_tokens(columns[twin].rows[slot], row)) {
                        Some(twin) => (Source::Tokens, upload.rows[twin * rows + slot].values_at),
                        None => upload.place(row)?,
                    };
                let extent = column.extent_of(&row.shape);
                upload.rows.push(Row {
                    values_at,
                    choices: extent.choices as u32,
                    len: extent.len as u32,
                    source: source as u32,
                    unused: 0,
                });
            }
        }
        Ok(upload)
    }

    fn place(&mut self, row: &'a Tensor) -> Result<(Source, u64)> {
        let (source, bytes) = match &row.values {
            Values::Ones => return Ok((Source::Ones, 0)),
            Values::Positions => return Ok((Source::Positions, 0)),
            Values::Tokens(ids) => (Source::Tokens, Cow::Borrowed(bytemuck::cast_slice(ids))),
            Values::Bytes(_) | Values::OnGpu(_) => (Source::Bytes, row.bytes(0..row.len())?),
        };
        let at = self.packed_bytes;
        self.packed_bytes += bytes.len().next_multiple_of(VALUE_ALIGN);
        self.values.push((at, bytes));
        Ok((source, at as u64))
    }

    pub fn write(&self, buffer: &mut [u8]) {
        let (fields, rows): (&[u8], &[u8]) =
            (bytemuck::cast_slice(&self.fields), bytemuck::cast_slice(&self.rows));
        let values = self.values.iter().map(|(at, bytes)| (*at, &bytes[..]));
        for (at, bytes) in [(0, fields), (fields.len(), rows)].into_iter().chain(values) {
            buffer[at..at + bytes.len()].copy_from_slice(bytes);
        }
    }

    /// Where each field starts in the output.
    pub fn offsets(&self) -> impl Iterator<Item = usize> {
        self.fields.iter().map(|field| field.out_at as usize)
    }
}

fn same_tokens(one: &Tensor, other: &Tensor) -> bool {
    matches!((&one.values, &other.values), (Values::Tokens(a), Values::Tokens(b)) if Arc::ptr_eq(a, b))
}

//! Rows' values as Arrow's arrays. Arrow's own JSON reader would turn a mixed column into text.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{
    ArrayRef, BinaryArray, BooleanArray, Float64Array, Int64Array, ListArray, NullArray,
    RecordBatch, StringArray, StructArray,
};
use arrow_buffer::{NullBuffer, OffsetBuffer};
use arrow_schema::{ArrowError, DataType, Field, Fields};
use indexmap::IndexMap;

use crate::formats::Datum;

/// A float64 holds every integer up to this size.
const EXACT_AS_FLOAT: u64 = 1 << 53;

#[derive(Default)]
pub enum ColumnType {
    #[default]
    Null,
    Bool,
    Int {
        fits_float: bool,
    },
    Float,
    Text,
    Bytes,
    List(Box<Self>),
    Object(IndexMap<String, Self>),
}

impl ColumnType {
    /// Widens itself to hold `value` too, or says what stands in the way.
    pub fn admit(&mut self, value: &Datum) -> Result<(), String> {
        let fits_float =
            value.as_i64().is_none_or(|number| number.unsigned_abs() <= EXACT_AS_FLOAT);
        match (&mut *self, value) {
            (_, Datum::Null) | (Self::Bool, Datum::Bool(_)) | (Self::Text, Datum::Text(_)) => {}
            (Self::Float, Datum::Float(_) | Datum::Int(_)) if fits_float => {}
            (Self::Null, Datum::Bool(_)) => *self = Self::Bool,
            (Self::Null, Datum::Int(_)) => *self = Self::Int { fits_float },
            (Self::Int { fits_float: all }, Datum::Int(_)) => *all &= fits_float,
            (Self::Null | Self::Int { fits_float: true }, Datum::Float(_)) => *self = Self::Float,
            (Self::Null, Datum::Text(_)) => *self = Self::Text,
            (Self::Null | Self::Text, Datum::Bytes(_))
            | (Self::Bytes, Datum::Bytes(_) | Datum::Text(_)) => *self = Self::Bytes,
            (Self::Null, Datum::List(_)) => {
                return self.insert(Self::List(Box::default())).admit(value);
            }
            (Self::Null, Datum::Map(_)) => {
                return self.insert(Self::Object(IndexMap::new())).admit(value);
            }
            (Self::List(of_items), Datum::List(items)) => {
                items.iter().try_for_each(|it| of_items.admit(it))?
            }
            (Self::Object(of_keys), Datum::Map(entries)) => {
                for (key, value) in entries.iter() {
                    let admitted = of_keys.entry(key.clone()).or_default().admit(value);
                    admitted.map_err(|clash| format!("`{key}`: {clash}"))?;
                }
            }
            (_, Datum::WideInt(digits)) => return Err(format!("{digits} is too large for int64")),
            _ => {
                return Err(format!(
                    "the value is of another type than the {} before it",
                    self.data_type()
                ));
            }
        }
        Ok(())
    }

    fn insert(&mut self, other: Self) -> &mut Self {
        *self = other;
        self
    }

    pub fn fields(&self) -> Fields {
        match self {
            Self::Object(keys) => {
                keys.iter().map(|(key, it)| Field::new(key, it.data_type(), true)).collect()
            }
            _ => Fields::empty(),
        }
    }

    fn data_type(&self) -> DataType {
        match self {
            Self::Null => DataType::Null,
            Self::Bool => DataType::Boolean,
            Self::Int { .. } => DataType::Int64,
            Self::Float => DataType::Float64,
            Self::Text => DataType::Utf8,
            Self::Bytes => DataType::Binary,
            Self::List(items) => DataType::new_list(items.data_type(), true),
            Self::Object(_) => DataType::Struct(self.fields()),
        }
    }

    /// Of rows that it has admitted.
    pub fn batch(&self, rows: &[Datum]) -> Result<RecordBatch, ArrowError> {
        Ok(self.array(&Vec::from_iter(rows))?.as_struct().into())
    }

    fn array(&self, values: &[&Datum]) -> Result<ArrayRef, ArrowError> {
        let each = || values.iter().copied();
        let nulls = || Some(NullBuffer::from_iter(each().map(|value| !value.is_null())));
        Ok(match self {
            Self::Null => Arc::new(NullArray::new(values.len())),
            Self::Bool => Arc::new(BooleanArray::from_iter(
                each().map(|value| (!value.is_null()).then(|| *value == Datum::Bool(true))),
            )),
            Self::Int { .. } => Arc::new(Int64Array::from_iter(each().map(Datum::as_i64))),
            Self::Float => Arc::new(Float64Array::from_iter(each().map(Datum::as_f64))),
            Self::Text => Arc::new(StringArray::from_iter(each().map(Datum::as_str))),
            Self::Bytes => Arc::new(BinaryArray::from_iter(each().map(|value| match value {
                Datum::Bytes(bytes) => Some(&bytes[..]),
                _ => value.as_str().map(str::as_bytes),
            }))),
            Self::List(of_items) => Arc::new(ListArray::try_new(
                Field::new_list_field(of_items.data_type(), true).into(),
                OffsetBuffer::from_lengths(each().map(|value| value.items().len())),
                of_items.array(&Vec::from_iter(each().flat_map(Datum::items)))?,
                nulls(),
            )?),
            Self::Object(keys) => {
                let column = |(key, it): (&String, &Self)| {
                    it.array(&Vec::from_iter(each().map(|value| &value[&key[..]])))
                };
                let columns = keys.iter().map(column).collect::<Result<_, _>>()?;
                Arc::new(StructArray::try_new(self.fields(), columns, nulls())?)
            }
        })
    }
}

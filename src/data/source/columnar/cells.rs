//! One row of Arrow's arrays, as the values that Python gets from it.

use arrow_array::cast::AsArray;
use arrow_array::types::*;
use arrow_array::{Array, RecordBatch, downcast_dictionary_array};
use arrow_cast::display::array_value_to_string;
use arrow_schema::{DataType, Field, Fields};

use super::Decoded;
use crate::data::source::{MAX_ROW_BYTES, Row, bad_row, too_long};
use crate::diagnostic::{Result, guard};
use crate::formats::Datum;

/// How `datasets` stores its `Json` feature.
const JSON_EXTENSION: &str = "arrow.json";

pub fn row(batch: &RecordBatch, index: usize) -> Result<Row> {
    let mut converter = Converter { spent: 0 };
    let row =
        guard::catch(|| converter.record(batch.schema_ref().fields(), batch.columns(), index));
    if converter.spent > MAX_ROW_BYTES as usize {
        return Err(too_long());
    }
    row.map_err(|reason| {
        bad_row(format!("it cannot be read: {reason}"), "write the file again, without that column")
    })
}

struct Converter {
    /// A byte for each value and each byte of text. Images and audio do not count.
    spent: usize,
}

impl Converter {
    fn record(
        &mut self,
        fields: &Fields,
        columns: &[impl AsRef<dyn Array>],
        index: usize,
    ) -> Decoded<Row> {
        let entries = fields.iter().zip(columns).map(|(field, column)| {
            Ok((field.name().clone(), self.cell(field, column.as_ref(), index)?))
        });
        entries.collect()
    }

    fn cell(&mut self, field: &Field, array: &dyn Array, index: usize) -> Decoded<Datum> {
        let datum = match array.is_null(index) {
            true => Datum::Null,
            false => self.value(field, array, index)?,
        };
        self.spent += 1 + datum.as_str().map_or(0, str::len);
        match datum {
            _ if self.spent > MAX_ROW_BYTES as usize => Err("it is too long".into()),
            // `datasets` keeps text that is not JSON as it is.
            Datum::Text(text) if field.extension_type_name() == Some(JSON_EXTENSION) => {
                Ok(text.parse().unwrap_or(Datum::Text(text)))
            }
            datum => Ok(datum),
        }
    }

    fn list(&mut self, item: &Field, items: &dyn Array) -> Decoded<Datum> {
        (0..items.len()).map(|index| self.cell(item, items, index)).collect()
    }

    fn value(&mut self, field: &Field, array: &dyn Array, index: usize) -> Decoded<Datum> {
        fn number<T: ArrowPrimitiveType>(array: &dyn Array, index: usize) -> T::Native {
            array.as_primitive::<T>().value(index)
        }
        Ok(match array.data_type() {
            DataType::Null => Datum::Null,
            DataType::Boolean => Datum::Bool(array.as_boolean().value(index)),
            DataType::Int8 => Datum::Int(number::<Int8Type>(array, index).into()),
            DataType::Int16 => Datum::Int(number::<Int16Type>(array, index).into()),
            DataType::Int32 => Datum::Int(number::<Int32Type>(array, index).into()),
            DataType::Int64 => Datum::Int(number::<Int64Type>(array, index)),
            DataType::UInt8 => Datum::Int(number::<UInt8Type>(array, index).into()),
            DataType::UInt16 => Datum::Int(number::<UInt16Type>(array, index).into()),
            DataType::UInt32 => Datum::Int(number::<UInt32Type>(array, index).into()),
            DataType::UInt64 => i128::from(number::<UInt64Type>(array, index)).into(),
            DataType::Float16 => Datum::Float(number::<Float16Type>(array, index).into()),
            DataType::Float32 => Datum::Float(number::<Float32Type>(array, index).into()),
            DataType::Float64 => Datum::Float(number::<Float64Type>(array, index)),
            DataType::Utf8 => array.as_string::<i32>().value(index).into(),
            DataType::LargeUtf8 => array.as_string::<i64>().value(index).into(),
            DataType::Utf8View => array.as_string_view().value(index).into(),
            DataType::Binary => array.as_binary::<i32>().value(index).into(),
            DataType::LargeBinary => array.as_binary::<i64>().value(index).into(),
            DataType::BinaryView => array.as_binary_view().value(index).into(),
            DataType::FixedSizeBinary(_) => array.as_fixed_size_binary().value(index).into(),
            DataType::List(item) => self.list(item, &array.as_list::<i32>().value(index))?,
            DataType::LargeList(item) => self.list(item, &array.as_list::<i64>().value(index))?,
            DataType::ListView(item) => {
                self.list(item, &array.as_list_view::<i32>().value(index))?
            }
            DataType::LargeListView(item) => {
                self.list(item, &array.as_list_view::<i64>().value(index))?
            }
            DataType::FixedSizeList(item, _) => {
                self.list(item, &array.as_fixed_size_list().value(index))?
            }
            DataType::Struct(fields) => {
                self.record(fields, array.as_struct().columns(), index)?.into()
            }
            DataType::Map(entry, _) => {
                map_of(self.list(entry, &array.as_map().value(index))?.items())
            }
            DataType::Dictionary(..) => downcast_dictionary_array! {
                array => self.cell(field, array.values(), array.key(index).unwrap_or_default())?,
                _ => Datum::Null,
            },
            // Dates and times stay text. Decimals become numbers.
            kind => match array_value_to_string(array, index)? {
                text if kind.is_numeric() => text.parse().unwrap_or(Datum::Text(text)),
                text => Datum::Text(text),
            },
        })
    }
}

/// Each entry is a record of a key and a value. A key that is not text is named by its JSON.
fn map_of(entries: &[Datum]) -> Datum {
    let pair = |entry: &Datum| {
        let mut parts = entry.entries().map(|(_, part)| part);
        let (key, value) = (parts.next()?, parts.next()?);
        Some((key.as_str().map_or_else(|| key.to_string(), str::to_owned), value.clone()))
    };
    entries.iter().filter_map(pair).collect::<Row>().into()
}

//! GLM's pickled lists of `InputExample`, read and written.

use std::path::Path;

use super::{Row, Table, Wanted, bad_file, bad_row};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::formats::Datum;
use crate::formats::pickle::{self, Pickle};

const CLASS: (&str, &str) = ("tasks.data_utils", "InputExample");

pub struct Examples {
    pickle: Pickle,
    items: Vec<pickle::Id>,
}

impl Examples {
    pub fn open(path: &Path) -> Result<Self> {
        let pickle = Pickle::read(path, |reason| bad_file(path, reason))?;
        let items =
            pickle.root_items().ok_or_else(|| bad_file(path, "it does not hold a list"))?.to_vec();
        Ok(Self { pickle, items })
    }
}

impl Table for Examples {
    fn len(&self) -> usize {
        self.items.len()
    }

    fn row(&self, index: usize, _: &Wanted) -> Result<Row> {
        let help = "pickle a list of InputExample or of dicts, holding plain values";
        match self.pickle.to_datum(self.items[index]).map_err(|reason| bad_row(reason, help))? {
            Datum::Map(row) => Ok(*row),
            _ => Err(bad_row("it is neither an example nor a dict", help)),
        }
    }
}

pub fn write_list(
    rows: impl Iterator<Item = Result<Row>>,
    mut write: impl FnMut(&[u8]) -> Result<()>,
) -> Result<()> {
    write(pickle::LIST_START)?;
    for row in rows {
        write(&pickle::list_item(CLASS, &example(row?)?))?;
    }
    write(pickle::LIST_END)
}

/// The attributes of an `InputExample`. Columns that it has none for go into `meta`.
fn example(mut row: Row) -> Result<Datum> {
    let refuse = |reason: &str| {
        let message = format!("a row {reason}, so it is no InputExample");
        Diagnostic::new(Code::BadArgument, message).help("save it as .jsonl")
    };
    if !row.contains_key("text_a") {
        return Err(refuse("has no `text_a`"));
    }
    let mut take = |name, default| {
        (name, row.shift_remove(name).filter(|value| !value.is_null()).unwrap_or(default))
    };
    let attributes =
        ["guid", "text_a", "text_b", "label", "logits"].map(|name| take(name, Datum::Null));
    let numbers = [take("idx", Datum::Int(-1)), take("num_choices", Datum::Int(1))];
    let (_, Datum::Map(mut meta)) = take("meta", Row::new().into()) else {
        return Err(refuse("has a `meta` that is not an object"));
    };
    if let Some(name) = row.keys().find(|name| meta.contains_key(*name)) {
        return Err(refuse(&format!("has `{name}` both as a column and in its `meta`")));
    }
    meta.extend(row);
    Ok(Datum::map(attributes.into_iter().chain(numbers).chain([("meta", Datum::Map(meta))])))
}

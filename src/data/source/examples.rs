//! GLM's pickled lists of `InputExample`, and saving rows as such a list or as JSON Lines.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use serde_json::{Value, json};

use super::kind::{Format, Kind};
use super::{Row, Table, bad_file, bad_row};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::formats;
use crate::formats::pickle::{self, Pickle};

const CLASS: (&str, &str) = ("tasks.data_utils", "InputExample");

pub struct Examples {
    pickle: Pickle,
    items: Vec<pickle::Id>,
}

impl Examples {
    pub fn open(path: &Path) -> Result<Self> {
        let pickle = Pickle::parse(&formats::read_bytes(path, pickle::MAX_MIB)?)
            .map_err(|reason| bad_file(path, reason))?;
        let items =
            pickle.root_items().ok_or_else(|| bad_file(path, "it does not hold a list"))?.to_vec();
        Ok(Self { pickle, items })
    }
}

impl Table for Examples {
    fn len(&self) -> usize {
        self.items.len()
    }

    fn row(&self, index: usize) -> Result<Row> {
        let help = "pickle a list of InputExample or of dicts, holding plain values";
        match self.pickle.to_json(self.items[index]).map_err(|reason| bad_row(reason, help))? {
            Value::Object(row) => Ok(row),
            _ => Err(bad_row("it is neither an example nor a dict", help)),
        }
    }
}

/// Writes a new file, whole or not at all.
pub fn save(rows: impl Iterator<Item = Result<Row>>, path: &Path) -> Result<()> {
    let as_pickle = match Kind::of(path) {
        Some(Kind { format: Format::Pickle, compression: None }) => true,
        Some(Kind { format: Format::JsonLines, compression: None }) => false,
        _ => {
            let message = format!("cannot tell how to save {}", path.display());
            return Err(
                Diagnostic::new(Code::BadArgument, message).help("end the name in .jsonl or .pkl")
            );
        }
    };
    let failed = |error| formats::unwritable(path, &error);
    formats::write_new(path, |temporary| {
        let mut out = BufWriter::new(File::create(temporary).map_err(failed)?);
        let mut write = |bytes: &[u8]| out.write_all(bytes).map_err(failed);
        if as_pickle {
            write(pickle::LIST_START)?;
            for row in rows {
                write(&pickle::list_item(CLASS, &example(row?)?))?;
            }
            write(pickle::LIST_END)?;
        } else {
            for row in rows {
                write(format!("{}\n", Value::from(row?)).as_bytes())?;
            }
        }
        out.flush().map_err(failed)
    })
}

/// The attributes of an `InputExample`. Columns that it has none for go into `meta`.
fn example(row: Row) -> Result<Value> {
    let refuse = |reason| {
        let message = format!("a row {reason}, so it is no InputExample");
        Diagnostic::new(Code::BadArgument, message).help("save it as .jsonl")
    };
    if !row.contains_key("text_a") {
        return Err(refuse("has no `text_a`"));
    }
    let mut example = json!({
        "guid": null, "text_a": null, "text_b": null, "label": null,
        "logits": null, "idx": -1, "num_choices": 1, "meta": {},
    });
    let (own, other): (Vec<_>, Vec<_>) =
        row.into_iter().partition(|(name, _)| example.get(name).is_some());
    for (name, value) in own.into_iter().filter(|(_, value)| !value.is_null()) {
        example[name] = value;
    }
    let meta = example["meta"].as_object_mut();
    meta.ok_or_else(|| refuse("has a `meta` that is not an object"))?.extend(other);
    Ok(example)
}

//! GLM's pickled lists of `InputExample`, and saving rows as such a list or as JSON Lines.

use std::io::{BufWriter, Write};
use std::path::Path;

use serde_json::{Value, json};

use super::kind::{Format, Kind};
use super::{Row, Table, bad_file, bad_row};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::formats::pickle::{self, Pickle};

const CLASS: (&str, &str) = ("tasks.data_utils", "InputExample");

pub struct Examples {
    pickle: Pickle,
    items: Vec<pickle::Id>,
}

impl Examples {
    pub fn open(path: &Path) -> Result<Self> {
        let pickle = Pickle::parse(&crate::formats::read_bytes(path, pickle::MAX_MIB)?)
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
    let refuse = |message: String, help| Diagnostic::new(Code::BadArgument, message).help(help);
    let as_pickle = match Kind::of(path) {
        Some(Kind { format: format @ (Format::Pickle | Format::JsonLines), compression: None }) => {
            format == Format::Pickle
        }
        _ => {
            return Err(refuse(
                format!("cannot tell how to save {}", path.display()),
                "end the name in .jsonl or .pkl",
            ));
        }
    };
    let failed = |error: std::io::Error| {
        refuse(
            format!("cannot write {}: {error}", path.display()),
            "name a new file in a folder that you may write to",
        )
    };
    let file = crate::formats::temporary_beside(path).map_err(failed)?;
    let mut out = BufWriter::new(file.as_file());
    out.write_all(if as_pickle { pickle::LIST_START } else { &[] }).map_err(failed)?;
    for row in rows {
        let bytes = if as_pickle {
            pickle::list_item(CLASS, &example(row?)?)
        } else {
            format!("{}\n", Value::from(row?)).into_bytes()
        };
        out.write_all(&bytes).map_err(failed)?;
    }
    out.write_all(if as_pickle { pickle::LIST_END } else { &[] })
        .and_then(|()| out.flush())
        .map_err(failed)?;
    drop(out);
    file.persist_noclobber(path).map(drop).map_err(|error| failed(error.error))
}

/// The attributes of an `InputExample`. Columns that it has none for go into `meta`.
fn example(row: Row) -> Result<Value> {
    if !row.contains_key("text_a") {
        return Err(Diagnostic::new(
            Code::BadArgument,
            "a row has no `text_a`, so it is no InputExample",
        )
        .help("save it as .jsonl"));
    }
    let mut example = json!({"guid": null, "text_a": null, "text_b": null, "label": null, "logits": null, "idx": -1, "num_choices": 1, "meta": {}});
    let (own, other): (Vec<_>, Vec<_>) =
        row.into_iter().partition(|(name, _)| example.get(name).is_some());
    own.into_iter()
        .filter(|(_, value)| !value.is_null())
        .for_each(|(name, value)| example[name] = value);
    if let Some(meta) = example["meta"].as_object_mut() {
        meta.extend(other);
    }
    Ok(example)
}

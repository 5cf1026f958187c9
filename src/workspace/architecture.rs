//! `[architecture]`: the keys of a `config.json`, for a model that has no folder.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use tempfile::TempDir;

use crate::config::Value;
use crate::diagnostic::{Diagnostic, Result};
use crate::formats;

/// Models are loaded from files, so each such table is written to one, which goes with the workspace.
#[derive(Debug, Default)]
pub struct Architectures(Mutex<Option<TempDir>>);

impl Architectures {
    /// The same table gives the same file, unchanged, so that its trace is reused.
    pub fn file_of(&self, table: &Value) -> Result<PathBuf> {
        table.entries()?;
        let mut kept = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let folder = match &mut *kept {
            Some(folder) => folder,
            empty => empty.insert(
                tempfile::tempdir()
                    .map_err(|error| formats::unwritable(&std::env::temp_dir(), &error))?,
            ),
        };
        let text = format!("{:#}", table.to_json());
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(&text);
        let file = folder.path().join(format!("{hash:x}.json"));
        if !file.exists() {
            formats::write_new_text(&file, &text)?;
        }
        Ok(file)
    }

    /// Points a fault in such a file at the line that the key came from.
    pub fn relocate(&self, mut fault: Diagnostic, table: &Value) -> Diagnostic {
        let kept = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let written =
            fault.location.take_if(|at| kept.as_ref().is_some_and(|it| at.file.starts_with(it)));
        let Some(written) = written else { return fault };
        let key = written.excerpt.as_ref().and_then(|it| it.text.split('"').nth(1));
        let entry = table.entries().unwrap_or_default().iter().find(|it| Some(&it.key[..]) == key);
        fault.at(entry.map_or(&table.at, |it| &it.value.at)).help("change the model's sizes")
    }
}

//! A model's or tokenizer's files, in a folder or under a hub name.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use super::Stamp;
use super::hub::Hub;
use crate::config::resolve_path;
use crate::diagnostic::{Code, Diagnostic, Result};

/// The files that a load depended on, present or not, each as it was before it was read.
#[derive(Debug, Default)]
pub struct Touched(Mutex<Vec<Stamp>>);

impl Touched {
    pub fn add(&self, path: &Path) -> Stamp {
        let stamp = Stamp::of(path);
        self.push(stamp.clone());
        stamp
    }

    /// The files that a glob matches now.
    pub fn add_listing(&self, pattern: &Path) -> Vec<PathBuf> {
        let (stamp, found) = Stamp::listing(pattern);
        self.push(stamp);
        found
    }

    fn push(&self, stamp: Stamp) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).push(stamp);
    }

    pub fn into_stamps(self) -> Vec<Stamp> {
        self.0.into_inner().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct Repo<'a> {
    place: Place,
    touched: &'a Touched,
}

enum Place {
    Folder(PathBuf),
    /// The main file itself. The others lie beside it.
    File(PathBuf),
    Hub(String),
}

impl<'a> Repo<'a> {
    /// What exists on disk wins over a hub name, as in transformers.
    pub fn find(folder: &Path, written: &str, touched: &'a Touched) -> Result<Self> {
        let path = resolve_path(folder, written);
        touched.add(&path);
        let place = match path.metadata() {
            Ok(metadata) if metadata.is_dir() => Place::Folder(path),
            Ok(_) => Place::File(path),
            Err(_) if is_hub_name(written) => Place::Hub(written.to_owned()),
            Err(error) => return Err(Diagnostic::unreadable(&path, &error)),
        };
        Ok(Self { place, touched })
    }

    /// The file that the user named, or else the one called `name`.
    pub fn main_file(&self, name: &str) -> Result<Option<Stamp>> {
        match &self.place {
            Place::File(path) => Ok(Some(self.touched.add(path))),
            _ => self.file(name),
        }
    }

    /// Downloads `name` if need be. `None` if the repository has no such file.
    pub fn file(&self, name: &str) -> Result<Option<Stamp>> {
        let path = match &self.place {
            Place::Folder(folder) => Some(folder.join(name)),
            Place::File(path) => Some(path.with_file_name(name)),
            Place::Hub(repo) => Hub::from_environment()?.file(repo, name)?,
        };
        Ok(path.map(|path| self.touched.add(&path)).filter(|stamp| stamp.path.exists()))
    }

    pub fn lacks(&self, name: &str, code: Code) -> Diagnostic {
        let place = match &self.place {
            Place::Folder(path) | Place::File(path) => path.display().to_string(),
            Place::Hub(repo) => format!("`{repo}` is no folder here, and on the hub it"),
        };
        Diagnostic::new(code, format!("{place} has no {name}"))
            .help(format!("name a folder or a hub repository that has {name}"))
    }
}

fn is_hub_name(text: &str) -> bool {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    let part = |part: &str| part.starts_with(char::is_alphanumeric) && part.chars().all(allowed);
    let file_like = [".json", ".toml", ".jsonl", ".pt2"].iter().any(|end| text.ends_with(end));
    text.split('/').count() <= 2 && text.split('/').all(part) && !file_like
}

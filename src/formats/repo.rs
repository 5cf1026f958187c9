//! A model's or tokenizer's files, in a folder or under a hub name.

use std::path::{Path, PathBuf};

use super::hub::HubName;
use super::{Stamp, Touched};
use crate::config::resolve_path;
use crate::diagnostic::{Code, Diagnostic, Result};

pub struct Repo<'a> {
    place: Place,
    touched: &'a Touched,
}

enum Place {
    Folder(PathBuf),
    /// The main file itself. The others lie beside it.
    File(PathBuf),
    Hub(HubName),
}

impl<'a> Repo<'a> {
    /// What exists on disk wins over a hub name, as in transformers.
    pub fn find(folder: &Path, written: &str, touched: &'a Touched) -> Result<Self> {
        let path = resolve_path(folder, written);
        touched.add(&path);
        let place = match path.metadata() {
            Ok(metadata) if metadata.is_dir() => Place::Folder(path),
            Ok(_) => Place::File(path),
            Err(error) => {
                let absent = Diagnostic::unreadable(&path, &error);
                // A link to a disk that is not mounted is no hub name.
                match HubName::parse(written).filter(|_| !path.is_symlink()) {
                    Some(name) if is_mistyped_path(&name, folder) => {
                        let help =
                            format!("check the path; for a model on the hub, write {name}@main");
                        return Err(absent.help(help));
                    }
                    Some(name) => Place::Hub(name),
                    None => return Err(absent),
                }
            }
        };
        Ok(Self { place, touched })
    }

    pub fn is_one_file(&self) -> bool {
        matches!(self.place, Place::File(_))
    }

    pub fn hub_name(&self) -> Option<&str> {
        if let Place::Hub(name) = &self.place { Some(&name.repo) } else { None }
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
            Place::Hub(repo) => repo.file(name)?,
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

/// `checkpoints/secret` beside a folder `checkpoints` must not be sent to the hub.
fn is_mistyped_path(name: &HubName, folder: &Path) -> bool {
    let is_local = |owner| [folder, Path::new("")].iter().any(|base| base.join(owner).is_dir());
    name.written_revision.is_none() && name.owner().is_some_and(is_local) && !name.is_cached()
}

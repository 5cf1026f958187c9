//! Local files.

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::diagnostic::{Code, Diagnostic, Location, Result};

/// Tells one state of a file from another without reading it.
#[derive(Clone, Debug, PartialEq)]
pub struct Stamp {
    pub path: PathBuf,
    /// Inode, size and the time of the last write. `None` if the file is absent.
    state: Option<(u64, u64, i64, i64)>,
}

impl Stamp {
    pub fn of(path: &Path) -> Self {
        Self::from_metadata(path, path.metadata())
    }

    pub fn from_metadata(path: &Path, metadata: io::Result<Metadata>) -> Self {
        // A folder's own time changes with every neighbour of the files that we read.
        let state = |m: Metadata| match m.is_dir() {
            true => (m.ino(), 0, 0, 0),
            false => (m.ino(), m.len(), m.mtime(), m.mtime_nsec()),
        };
        Self { path: path.to_owned(), state: metadata.ok().map(state) }
    }

    pub fn is_current(&self) -> bool {
        *self == Self::of(&self.path)
    }
}

/// Opens a regular file. A pipe or a device could block for ever, or never end.
pub fn open(path: &Path) -> Result<File> {
    let open = || match path.metadata()?.is_file() {
        true => File::open(path),
        false => Err(io::Error::other("it is not a regular file")),
    };
    open().map_err(|error| Diagnostic::unreadable(path, &error))
}

pub fn read_text(path: &Path, max_mib: u64) -> Result<String> {
    let file = open(path)?;
    if file.metadata().is_ok_and(|metadata| metadata.len() > max_mib << 20) {
        let message = format!("{} is larger than {max_mib} MiB", path.display());
        return Err(
            Diagnostic::new(Code::OverLimit, message).help("check that it is the right file")
        );
    }
    let mut text =
        io::read_to_string(file).map_err(|error| Diagnostic::unreadable(path, &error))?;
    if text.starts_with('\u{feff}') {
        text.remove(0);
    }
    Ok(text)
}

/// A small file that holds one JSON object. A syntax error gets `code`.
pub fn read_json(path: &Path, code: Code) -> Result<serde_json::Map<String, serde_json::Value>> {
    serde_json::from_str(&read_text(path, 16)?).map_err(|error| {
        Diagnostic::new(code, format!("not a valid JSON object: {}", json_reason(&error)))
            .at(&Location::line(path, error.line().max(1)))
            .help("mend the file, or download it again")
    })
}

/// The error's text without its position.
pub fn json_reason(error: &serde_json::Error) -> String {
    let text = error.to_string();
    text.rsplit_once(" at line ").map_or(text.as_str(), |(reason, _)| reason).to_owned()
}

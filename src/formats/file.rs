//! Local files.

use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use crate::diagnostic::{Code, Diagnostic, Location, Result};

/// Tells one state of a file from another without reading it.
#[derive(Clone, Debug, PartialEq)]
pub struct Stamp {
    pub path: PathBuf,
    state: State,
}

#[derive(Clone, Debug, PartialEq)]
enum State {
    Absent,
    /// Its own time changes with every neighbour of the files that we read, so it is left out.
    Folder {
        inode: u64,
    },
    File {
        inode: u64,
        size: u64,
        written: (i64, i64),
    },
    /// The path is a glob, and these match it.
    Listing(Vec<PathBuf>),
}

impl Stamp {
    pub fn of(path: &Path) -> Self {
        Self { path: path.to_owned(), state: State::of(path.metadata()) }
    }

    /// What `pattern` matches, and a stamp of that.
    pub fn listing(pattern: &Path) -> (Self, Vec<PathBuf>) {
        let found = matches(pattern);
        (Self { path: pattern.to_owned(), state: State::Listing(found.clone()) }, found)
    }

    pub fn is_current(&self) -> bool {
        match &self.state {
            State::Listing(found) => *found == matches(&self.path),
            state => *state == State::of(self.path.metadata()),
        }
    }

    pub fn size(&self) -> u64 {
        if let State::File { size, .. } = self.state { size } else { 0 }
    }
}

/// A folder that exists stands for itself, even as `run[1]`. No wildcard matches a hidden name.
fn matches(pattern: &Path) -> Vec<PathBuf> {
    let folder = pattern.ancestors().skip(1).find(|own| own.is_dir()).unwrap_or(Path::new(""));
    let escaped = Path::new(&glob::Pattern::escape(&folder.to_string_lossy()))
        .join(pattern.strip_prefix(folder).unwrap_or(pattern));
    // glob has an option for this, which panics beside any name that is not UTF-8.
    let is_hidden = |name: &OsStr| {
        name.as_encoded_bytes().starts_with(b".") && !pattern.iter().any(|written| written == name)
    };
    let found = glob::glob(&escaped.to_string_lossy()).into_iter().flatten().flatten();
    found.filter(|path| !path.iter().any(is_hidden)).collect()
}

impl State {
    fn of(metadata: io::Result<Metadata>) -> Self {
        match metadata {
            Ok(m) if m.is_dir() => Self::Folder { inode: m.ino() },
            Ok(m) => {
                Self::File { inode: m.ino(), size: m.len(), written: (m.mtime(), m.mtime_nsec()) }
            }
            Err(_) => Self::Absent,
        }
    }
}

/// A file that is read bit by bit, long after it was opened.
pub struct Opened {
    file: File,
    stamp: Stamp,
}

impl Opened {
    pub fn new(path: &Path) -> Result<Self> {
        let file = open(path)?;
        Ok(Self { stamp: Stamp { path: path.to_owned(), state: State::of(file.metadata()) }, file })
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    pub fn path(&self) -> &Path {
        &self.stamp.path
    }

    pub fn size(&self) -> u64 {
        self.stamp.size()
    }

    pub fn read_at(&self, into: &mut [u8], offset: u64) -> Result<()> {
        let read = self.file.read_exact_at(into, offset);
        self.check_unchanged()?;
        read.map_err(|error| Diagnostic::unreadable(self.path(), &error))
    }

    /// After a rewrite in place, the old offsets could land on another, valid row.
    pub fn check_unchanged(&self) -> Result<()> {
        if State::of(self.file.metadata()) == self.stamp.state {
            return Ok(());
        }
        let message = format!("{} changed while it was being read", self.path().display());
        Err(Diagnostic::new(Code::UnreadableFile, message).help("wait until it is written"))
    }
}

/// A file to fill and then rename to `path`, so that nobody sees half of it.
pub(super) fn temporary_beside(path: &Path) -> io::Result<tempfile::NamedTempFile> {
    let folder = Path::new(".").join(path.parent().unwrap_or(path));
    tempfile::Builder::new().permissions(PermissionsExt::from_mode(0o666)).tempfile_in(folder)
}

pub fn has_ending(path: &Path, ending: &str) -> bool {
    path.extension().is_some_and(|own| own.eq_ignore_ascii_case(ending))
}

pub fn unwritable(path: &Path, error: &io::Error) -> Diagnostic {
    let help = match error.kind() {
        io::ErrorKind::AlreadyExists => "name a new file; none is ever overwritten",
        _ => "name a file in a folder that you may write to",
    };
    Diagnostic::new(Code::BadArgument, format!("cannot write {}: {error}", path.display()))
        .help(help)
}

/// Makes a file that does not exist yet, from a temporary one that `fill` writes.
pub fn write_new(path: &Path, fill: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    let file = temporary_beside(path).map_err(|error| unwritable(path, &error))?;
    fill(file.path())?;
    file.persist_noclobber(path).map(drop).map_err(|error| unwritable(path, &error.error))
}

pub fn write_new_text(path: &Path, text: &str) -> Result<()> {
    write_new(path, |file| std::fs::write(file, text).map_err(|error| unwritable(path, &error)))
}

/// Opens a regular file. A pipe or a device could block for ever, or never end.
pub fn open(path: &Path) -> Result<File> {
    let open = || match path.metadata()?.is_file() {
        true => File::open(path),
        false => Err(io::Error::other("it is not a regular file")),
    };
    open().map_err(|error| Diagnostic::unreadable(path, &error))
}

pub fn read_bytes(path: &Path, max_mib: u64) -> Result<Vec<u8>> {
    let (opened, mut bytes) = (Opened::new(path)?, Vec::new());
    if opened.size() > max_mib << 20 {
        let message = format!("{} is larger than {max_mib} MiB", path.display());
        return Err(
            Diagnostic::new(Code::OverLimit, message).help("check that it is the right file")
        );
    }
    opened.file().read_to_end(&mut bytes).map_err(|error| Diagnostic::unreadable(path, &error))?;
    Ok(bytes)
}

pub fn read_text(path: &Path, max_mib: u64) -> Result<String> {
    let not_utf8 = |_| Diagnostic::unreadable(path, &io::ErrorKind::InvalidData.into());
    let mut text = String::from_utf8(read_bytes(path, max_mib)?).map_err(not_utf8)?;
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

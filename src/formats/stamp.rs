//! Telling one state of a file from another without reading it.

use std::ffi::OsStr;
use std::fs::Metadata;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

/// A folder with more entries than this is not listed to its end.
pub const MAX_TREE_ENTRIES: usize = 200_000;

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
        /// Unlike the time of writing, this cannot be set back, as `cp -p` and `rsync` do.
        changed: (i64, i64),
        written: (i64, i64),
    },
    /// The path is a glob, and these match it.
    Listing(Vec<PathBuf>),
    /// The path is a folder, and these lie in it, at any depth.
    Tree(Vec<PathBuf>),
}

impl Stamp {
    pub fn of(path: &Path) -> Self {
        Self { path: path.to_owned(), state: State::of(path.metadata()) }
    }

    pub fn is_current(&self) -> bool {
        match &self.state {
            State::Listing(found) => *found == matches(&self.path),
            State::Tree(found) => *found == tree(&self.path),
            state => *state == State::of(self.path.metadata()),
        }
    }

    pub fn size(&self) -> u64 {
        if let State::File { size, .. } = self.state { size } else { 0 }
    }

    pub fn is_listing(&self) -> bool {
        matches!(self.state, State::Listing(_) | State::Tree(_))
    }
}

impl State {
    fn of(metadata: io::Result<Metadata>) -> Self {
        match metadata {
            Ok(folder) if folder.is_dir() => Self::Folder { inode: folder.ino() },
            Ok(file) => Self::File {
                inode: file.ino(),
                size: file.len(),
                changed: (file.ctime(), file.ctime_nsec()),
                written: (file.mtime(), file.mtime_nsec()),
            },
            Err(_) => Self::Absent,
        }
    }
}

/// A folder that exists stands for itself, even as `run[1]`. No wildcard matches a hidden name.
fn matches(pattern: &Path) -> Vec<PathBuf> {
    let folder = pattern.ancestors().skip(1).find(|above| above.is_dir()).unwrap_or(Path::new(""));
    let escaped = Path::new(&glob::Pattern::escape(&folder.to_string_lossy()))
        .join(pattern.strip_prefix(folder).unwrap_or(pattern));
    // glob has an option for this, which panics beside any name that is not UTF-8.
    let is_hidden = |name: &OsStr| {
        name.as_encoded_bytes().starts_with(b".") && !pattern.iter().any(|written| written == name)
    };
    let found = glob::glob(&escaped.to_string_lossy()).into_iter().flatten().flatten();
    let mut found: Vec<_> = found.filter(|path| !path.iter().any(is_hidden)).collect();
    sort_by_text(&mut found);
    found
}

/// As Python sorts them. Paths themselves compare part by part.
fn sort_by_text(paths: &mut [PathBuf]) {
    paths.sort_unstable_by(|one, other| one.as_os_str().cmp(other.as_os_str()));
}

/// All but folders, in name order. As in `datasets`, hidden names and `__pycache__` are left out.
/// A broken link and a folder that cannot be read are listed, so that they can be reported.
fn tree(folder: &Path) -> Vec<PathBuf> {
    let is_wanted = |entry: &walkdir::DirEntry| {
        let name = entry.file_name().as_encoded_bytes();
        let is_special = entry.file_type().is_dir() && name.starts_with(b"__");
        !name.starts_with(b".") && !is_special
    };
    let walk = walkdir::WalkDir::new(folder).min_depth(1).follow_links(true).into_iter();
    let files = walk.filter_entry(is_wanted).filter_map(|entry| match entry {
        Ok(entry) => (!entry.file_type().is_dir()).then(|| entry.into_path()),
        Err(error) => error.path().filter(|_| error.loop_ancestor().is_none()).map(Path::to_owned),
    });
    let mut files: Vec<_> = files.take(MAX_TREE_ENTRIES + 1).collect();
    sort_by_text(&mut files);
    files
}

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
        let found = matches(pattern);
        self.push(Stamp { path: pattern.to_owned(), state: State::Listing(found.clone()) });
        found
    }

    /// The files in a folder and its subfolders.
    pub fn add_tree(&self, folder: &Path) -> Vec<PathBuf> {
        let found = tree(folder);
        self.push(Stamp { path: folder.to_owned(), state: State::Tree(found.clone()) });
        found
    }

    fn push(&self, stamp: Stamp) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).push(stamp);
    }

    pub fn into_stamps(self) -> Vec<Stamp> {
        self.0.into_inner().unwrap_or_else(PoisonError::into_inner)
    }
}

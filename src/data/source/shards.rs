//! The files behind a path, folder or glob, as they are now.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::kind::{Format, Kind};
use super::{folder, megatron};
use crate::diagnostic::{Code, Diagnostic, Result, words};
use crate::formats::{Stamp, Touched};

/// Each shard keeps a file open.
const MAX_SHARDS: usize = 16_384;

#[derive(Clone, Debug, PartialEq)]
pub struct Shards {
    pub(super) path: PathBuf,
    /// In name order. Megatron's pair goes by its index.
    pub(super) files: Vec<PathBuf>,
    stamps: Vec<Stamp>,
    pub(super) notes: Vec<Diagnostic>,
}

pub fn is_glob(path: &Path) -> bool {
    path.to_string_lossy().contains(['*', '?', '[']) && !path.exists()
}

impl Shards {
    pub fn find(path: &Path, touched: &Touched) -> Result<Self> {
        // Megatron names a dataset by the prefix of its two files.
        let index = path.with_added_extension("idx");
        let (found, notes) = if path.is_dir() {
            folder::training_files(path, touched)?
        } else if is_glob(path) {
            (touched.add_listing(path).into_iter().filter(|file| !file.is_dir()).collect(), vec![])
        } else {
            (vec![if !path.exists() && index.exists() { index } else { path.to_owned() }], vec![])
        };
        let is_megatron =
            |file: &Path| Kind::of(file).is_some_and(|kind| kind.format == Format::Megatron);
        let by_index =
            |file: PathBuf| if is_megatron(&file) { file.with_extension("idx") } else { file };
        let mut files: Vec<_> = found.into_iter().map(by_index).collect();
        let mut seen = HashSet::new();
        files.retain(|file| seen.insert(file.clone()));
        if files.is_empty() {
            let message = format!("{} stands for no data file", path.display());
            return Err(Diagnostic::new(Code::UnreadableFile, message)
                .help("name the files with a glob, such as data/train-*.parquet"));
        } else if files.len() > MAX_SHARDS {
            let message =
                format!("{} has more than {}", path.display(), words::count(MAX_SHARDS, "file"));
            return Err(Diagnostic::new(Code::OverLimit, message).help("name fewer with a glob"));
        }
        let tokens =
            files.iter().filter(|file| is_megatron(file)).map(|it| megatron::tokens_path(it));
        let stamps = files.iter().cloned().chain(tokens).map(|file| touched.add(&file)).collect();
        Ok(Self { path: path.to_owned(), files, stamps, notes })
    }

    pub fn bytes(&self) -> u64 {
        self.stamps.iter().map(Stamp::size).sum()
    }
}

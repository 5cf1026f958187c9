//! The files behind a path, folder or glob, as they are now.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::kind::{Format, Kind};
use super::{folder, megatron};
use crate::diagnostic::{Code, Diagnostic, Result, words};
use crate::formats::{CachedDataset, HubDataset, Stamp, Touched};

/// Each shard keeps a file open.
const MAX_SHARDS: usize = 16_384;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Shards {
    pub(super) path: PathBuf,
    /// In name order. Megatron's pair goes by its index.
    pub(super) files: Vec<PathBuf>,
    /// For each dataset that was joined, how many files it has and how many rows it may give.
    pub(super) parts: Vec<(usize, Option<usize>)>,
    stamps: Vec<Stamp>,
    pub(super) notes: Vec<Diagnostic>,
}

pub fn is_glob(path: &Path) -> bool {
    path.to_string_lossy().contains(['*', '?', '[']) && !path.exists()
}

fn too_many(path: &Path) -> Diagnostic {
    let message = format!("{} has more than {}", path.display(), words::count(MAX_SHARDS, "file"));
    Diagnostic::new(Code::OverLimit, message).help("name fewer with a glob")
}

impl Shards {
    /// The part that each file belongs to.
    pub(super) fn part_of_each(&self) -> Vec<usize> {
        let parts = self.parts.iter().enumerate();
        parts.flat_map(|(part, &(files, _))| std::iter::repeat_n(part, files)).collect()
    }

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
        Self::of(path, found, notes, touched)
    }

    pub fn cached(dataset: &HubDataset, touched: &Touched) -> Result<Self> {
        let name = Path::new(&dataset.name);
        match dataset.cached(touched)? {
            CachedDataset::Arrow(files) => Self::of(name, files, Vec::new(), touched),
            // Often only the dataset's card has been downloaded.
            CachedDataset::Folder(folder) => match Self::find(&folder, touched) {
                Ok(shards) => Ok(Self { path: name.to_owned(), ..shards }),
                Err(error) if error.code == Code::UnreadableFile => Err(dataset.absent()),
                Err(error) => Err(error),
            },
        }
    }

    /// One after another, each with the most rows that it may give. There is at least one.
    pub fn joined(datasets: Vec<(Self, Option<usize>)>) -> Result<Self> {
        let mut all = Self { path: datasets[0].0.path.clone(), ..Self::default() };
        for (shards, max_rows) in datasets {
            all.parts.push((shards.files.len(), max_rows));
            all.files.extend(shards.files);
            all.stamps.extend(shards.stamps);
            all.notes.extend(shards.notes);
        }
        if all.files.len() > MAX_SHARDS { Err(too_many(&all.path)) } else { Ok(all) }
    }

    fn of(
        path: &Path,
        found: Vec<PathBuf>,
        notes: Vec<Diagnostic>,
        touched: &Touched,
    ) -> Result<Self> {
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
            return Err(too_many(path));
        }
        let tokens =
            files.iter().filter(|file| is_megatron(file)).map(|it| megatron::tokens_path(it));
        let stamps = files.iter().cloned().chain(tokens).map(|file| touched.add(&file)).collect();
        Ok(Self { path: path.to_owned(), parts: vec![(files.len(), None)], files, stamps, notes })
    }

    pub fn bytes(&self) -> u64 {
        self.stamps.iter().map(Stamp::size).sum()
    }
}

//! A dataset that is named by its hub id, in the caches that Python has filled. None is downloaded.

use std::path::{Path, PathBuf};

use super::{HubName, Settings};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::formats::Touched;

const TRAIN: &str = "train";

#[derive(Clone, Debug, PartialEq)]
pub struct HubDataset {
    pub name: String,
    subset: Option<String>,
    split: String,
}

pub enum CachedDataset {
    /// What `load_dataset` has prepared, in the order of its rows.
    Arrow(Vec<PathBuf>),
    /// The repository's files as they were downloaded.
    Folder(PathBuf),
}

impl HubDataset {
    pub fn is_name(text: &str) -> bool {
        HubName::parse(text).is_some_and(|name| name.written_revision.is_none())
    }

    pub fn new(name: &str, subset: Option<String>, split: Option<String>) -> Result<Self> {
        let split = split.unwrap_or(TRAIN.to_owned());
        // They become parts of a glob.
        let is_plain = |part: &String| Self::is_name(part) && !part.contains('/');
        if !Self::is_name(name) || !subset.iter().chain([&split]).all(is_plain) {
            let message = "a hub dataset is `owner/name`, and its subset and split are plain names";
            return Err(Diagnostic::new(Code::BadValue, message).help("name a local one as `path`"));
        }
        Ok(Self { name: name.to_owned(), subset, split })
    }

    pub fn cached(&self, touched: &Touched) -> Result<CachedDataset> {
        let settings = Settings::from_environment()?;
        let prepared = self.prepared(&settings.datasets_cache, touched).map(CachedDataset::Arrow);
        let downloaded = || self.downloaded(&settings.cache, touched).map(CachedDataset::Folder);
        prepared.or_else(downloaded).ok_or_else(|| self.absent())
    }

    pub fn absent(&self) -> Diagnostic {
        let Self { name, subset, split } = self;
        let subset = subset.as_ref().map(|it| format!(", '{it}'")).unwrap_or_default();
        let message = format!("`{name}` is no folder here, and no cache has its split `{split}`");
        Diagnostic::new(Code::UnreadableFile, message).help(format!(
            "fetch it with: python -c \"import datasets; datasets.load_dataset('{name}'{subset})\""
        ))
    }

    /// `OWNER___NAME/SUBSET/VERSION/HASH/NAME-SPLIT[-SHARD].arrow`, of the newest hash.
    fn prepared(&self, cache: &Path, touched: &Touched) -> Option<Vec<PathBuf>> {
        let (owner, name) = match self.name.split_once('/') {
            Some((owner, name)) => (format!("{owner}___"), snake_case(name)),
            None => (String::new(), snake_case(&self.name)),
        };
        let root = glob::Pattern::escape(&cache.join(owner + &name).to_string_lossy());
        let list = |subset: &str| {
            let start = format!("{root}/{subset}/*/*/{name}-{}", self.split);
            [".arrow", "-[0-9]*-of-[0-9]*.arrow"]
                .map(|end| touched.add_listing(Path::new(&format!("{start}{end}"))))
                .concat()
        };
        let mut files = list(self.subset.as_deref().unwrap_or("default"));
        if files.is_empty() && self.subset.is_none() {
            // A dataset's only subset is its default, whatever its name.
            files = list("*");
            let subset_of = |file: &PathBuf| file.ancestors().nth(3).map(Path::to_owned);
            if files.iter().any(|file| subset_of(file) != subset_of(&files[0])) {
                return None;
            }
        }
        let newest = files.iter().max_by_key(|it| it.metadata().and_then(|it| it.modified()).ok());
        let folder = newest?.parent()?.to_owned();
        files.retain(|file| file.parent() == Some(&folder));
        files.sort();
        Some(files)
    }

    fn downloaded(&self, cache: &Path, touched: &Touched) -> Option<PathBuf> {
        let root = cache.join(format!("datasets--{}", self.name.replace('/', "--")));
        let reference = touched.add(&root.join("refs/main")).path.clone();
        let commit = std::fs::read_to_string(reference).ok()?;
        let snapshot = root.join("snapshots").join(commit.trim());
        let folder = self.subset.iter().fold(snapshot, |folder, subset| folder.join(subset));
        (self.split == TRAIN && super::client::is_hash(commit.trim()) && folder.is_dir())
            .then_some(folder)
    }
}

/// As `datasets` names its folders: `SmolTalkV2` is `smol_talk_v2`.
fn snake_case(name: &str) -> String {
    let letters: Vec<_> = name.chars().collect();
    let mut snake = String::new();
    for (index, letter) in letters.iter().enumerate() {
        let before = index.checked_sub(1).map(|before| letters[before]);
        let starts_word = letters.get(index + 1).is_some_and(char::is_ascii_lowercase);
        let parts = before.is_some_and(|it| {
            it.is_ascii_lowercase()
                || it.is_ascii_digit()
                || (it.is_ascii_uppercase() && starts_word)
        });
        snake.extend((letter.is_ascii_uppercase() && parts).then_some('_'));
        snake.push(letter.to_ascii_lowercase());
    }
    snake
}

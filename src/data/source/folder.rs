//! A folder's training split, chosen as `datasets.load_dataset` chooses it.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use indexmap::IndexMap;

use super::kind::{Format, Kind};
use super::manifest;
use crate::diagnostic::{Code, Diagnostic, Location, Result, Severity, words};
use crate::formats::{MAX_TREE_ENTRIES, Touched};

/// What `datasets`, the hub and people put beside the data.
const NOT_DATA: [&str; 8] = [
    "config.json",
    "dataset_info.json",
    "dataset_infos.json",
    "dataset_dict.json",
    "state.json",
    "readme.txt",
    "license.txt",
    "requirements.txt",
];

/// The endings of data in formats that are not read.
const UNREAD_ENDINGS: [&str; 13] = [
    "mds", "zip", "tar", "tgz", "lz4", "7z", "lance", "vortex", "tfrecord", "avro", "orc", "h5",
    "hdf5",
];

pub const TRAIN: &str = "train";
const SPLIT_KEYWORDS: [(&str, &[&str]); 3] = [
    (TRAIN, &["train", "training"]),
    ("validation", &["validation", "valid", "dev", "val"]),
    ("test", &["test", "testing", "eval", "evaluation"]),
];

/// The files in the order in which they are read, and notes on the data that is left out.
pub fn training_files(folder: &Path, touched: &Touched) -> Result<(Vec<PathBuf>, Vec<Diagnostic>)> {
    let mut files = touched.add_tree(folder);
    if files.len() > MAX_TREE_ENTRIES {
        let most = words::count(MAX_TREE_ENTRIES, "file");
        let message = format!("{} holds more than {most}", folder.display());
        return Err(Diagnostic::new(Code::OverLimit, message).help("name the data with a glob"));
    }
    files.retain(|file| may_hold_rows(file));
    let all = files;
    let declared = manifest::declared_split(folder, &all, touched)?;
    let files = declared.map_or_else(|| by_split(folder, all.clone()), Ok)?;
    let mut files = manifest::follow_saved_lists(files, touched)?;
    let chosen: HashSet<_> = files.iter().collect();
    let others: Vec<_> = all.into_iter().filter(|file| !chosen.contains(file)).collect();
    let mut notes = Vec::from_iter(left_out(folder, &others, "not in the training split"));
    if let Some(unread) = files.iter().find(|file| is_unread(file)) {
        let message = format!("{} is in a format that is not read", unread.display());
        return Err(Diagnostic::new(Code::Unsupported, message).help(
            "unpack it, or convert it to Parquet or JSON Lines; or name other files with a glob",
        ));
    }
    let strays = keep_commonest_format(&mut files);
    let strays = left_out(folder, &strays, "in another format than the rest");
    notes.extend(strays.map(|note| note.severity(Severity::Warning)));
    notes.extend(manifest::missing_shards(folder, &files));
    Ok((files, notes))
}

fn lowercase_name(file: &Path) -> String {
    file.file_name().unwrap_or_default().to_string_lossy().to_lowercase()
}

fn is_unread(file: &Path) -> bool {
    let name = lowercase_name(file);
    Kind::of(file).is_none()
        && name.split('.').skip(1).any(|part| UNREAD_ENDINGS.contains(&part))
        && !name.ends_with(".lock")
}

fn may_hold_rows(file: &Path) -> bool {
    let name = lowercase_name(file);
    // Beside a saved or cached dataset, `map` leaves its results.
    let is_cache = || {
        name.starts_with("cache-")
            && ["state.json", "dataset_info.json"].iter().any(|it| file.with_file_name(it).exists())
    };
    let is_known = file.extension().is_some() && Kind::of(file).is_some();
    // The listing has a folder only if that could not be entered.
    (is_known || is_unread(file) || file.is_dir()) && !NOT_DATA.contains(&&*name) && !is_cache()
}

/// A split that a path names, and which of `datasets`' patterns finds it: the keyword's place in
/// its list, and whether other words stand before and after it. Files are read in that order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Naming {
    split: String,
    pattern: (usize, bool, bool),
}

/// A keyword counts as a word of its own. Unlike in `datasets`, `Test` counts too.
fn namings_in(name: &str) -> Vec<Naming> {
    let words: Vec<_> = name.split(|c: char| "-._ ".contains(c) || c.is_ascii_digit()).collect();
    let mut namings = Vec::new();
    for (split, keywords) in SPLIT_KEYWORDS {
        for (place, word) in words.iter().enumerate() {
            let keyword = keywords.iter().position(|keyword| keyword.eq_ignore_ascii_case(word));
            namings.extend(keyword.map(|keyword| Naming {
                split: split.to_owned(),
                pattern: (keyword, place > 0, place + 1 < words.len()),
            }));
        }
    }
    namings
}

/// The split of `data/SPLIT-00000-of-00002.parquet`, as the hub stores them.
fn named_as_shard(file: &Path) -> Vec<Naming> {
    let naming = || {
        let (start, count) = file.to_str()?.strip_prefix("data/")?.split_once("-of-")?;
        let (split, number) = start.rsplit_once('-')?;
        let is_number = |text: &str| text.len() == 5 && text.bytes().all(|b| b.is_ascii_digit());
        (!split.contains('/') && is_number(number) && is_number(count.get(..5)?))
            .then(|| Naming { split: split.to_owned(), pattern: Default::default() })
    };
    naming().into_iter().collect()
}

fn named_by_folders(file: &Path) -> Vec<Naming> {
    let folders = file.parent().into_iter().flatten().filter_map(|name| name.to_str());
    folders.flat_map(namings_in).collect()
}

fn named_by_file(file: &Path) -> Vec<Naming> {
    namings_in(&lowercase_name(file))
}

/// The training files. The first way of naming splits that any file uses decides.
/// A folder that has one split gives that, whatever its name.
fn by_split(folder: &Path, files: Vec<PathBuf>) -> Result<Vec<PathBuf>> {
    for way in [named_as_shard, named_by_folders, named_by_file] {
        let namings = |file: &PathBuf| way(file.strip_prefix(folder).unwrap_or(file));
        let mut splits: Vec<_> = files.iter().flat_map(namings).map(|it| it.split).collect();
        splits.sort();
        splits.dedup();
        let chosen = match &splits[..] {
            [] => continue,
            _ if splits.iter().any(|split| split == TRAIN) => TRAIN,
            [only] if files.iter().all(|file| !namings(file).is_empty()) => only,
            _ => return Err(no_training_split(folder, &splits)),
        };
        let first =
            |file: &PathBuf| namings(file).into_iter().filter(|it| it.split == chosen).min();
        let mut training: Vec<_> = files.into_iter().filter(|it| first(it).is_some()).collect();
        training.sort_by_cached_key(first);
        return Ok(training);
    }
    Ok(files)
}

/// Gives the files that it takes out.
fn keep_commonest_format(files: &mut Vec<PathBuf>) -> Vec<PathBuf> {
    let family = |file: &PathBuf| {
        Kind::of(file).map(|kind| match kind.format {
            Format::Json => Format::JsonLines,
            format => format,
        })
    };
    let mut counts: IndexMap<_, usize> = IndexMap::new();
    files.iter().for_each(|file| *counts.entry(family(file)).or_default() += 1);
    let preferred = [Format::Csv, Format::JsonLines, Format::Arrow, Format::Parquet];
    let commonest = counts.into_iter().max_by_key(|&(format, count)| {
        (count, preferred.iter().position(|&other| Some(other) == format))
    });
    let commonest = commonest.and_then(|(format, _)| format);
    files.extract_if(.., |file| family(file) != commonest).collect()
}

pub fn no_training_split(folder: &Path, splits: &[impl std::fmt::Display]) -> Diagnostic {
    let (folder, splits) = (folder.display(), words::join(splits, ", "));
    ambiguous(format!("{folder} has no training split, only: {splits}"))
}

pub fn ambiguous(message: String) -> Diagnostic {
    Diagnostic::new(Code::UnreadableFile, message)
        .help("name one folder in it, or the files with a glob, such as data/train-*.parquet")
}

fn left_out(folder: &Path, files: &[PathBuf], reason: &str) -> Option<Diagnostic> {
    let names =
        files.iter().take(4).map(|file| file.strip_prefix(folder).unwrap_or(file).display());
    let more = if files.len() > 4 { ", ..." } else { "" };
    let count = words::count(files.len(), "file");
    let message = format!("{count} left out, as {reason}: {}{more}", words::join(names, ", "));
    let note = Diagnostic::new(Code::FilesLeftOut, message).at(&Location::file(folder));
    (!files.is_empty()).then(|| note.help("to take other files, name them with a glob"))
}

//! Which files a path stands for, and what their names say they hold.

use std::path::{Path, PathBuf};

use crate::diagnostic::{Code, Diagnostic, Result, words};
use crate::formats::Touched;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    JsonLines,
    /// An array, or JSON Lines under the shorter ending.
    Json,
    Csv,
    Tsv,
    Text,
    Parquet,
    Arrow,
    Megatron,
    Pickle,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Compression {
    Gzip,
    Zstd,
}

#[derive(Clone, Copy)]
pub struct Kind {
    pub format: Format,
    pub compression: Option<Compression>,
}

const ENDINGS: [(&str, Format); 14] = [
    ("jsonl", Format::JsonLines),
    ("ndjson", Format::JsonLines),
    ("jsonlines", Format::JsonLines),
    ("json", Format::Json),
    ("csv", Format::Csv),
    ("tsv", Format::Tsv),
    ("txt", Format::Text),
    ("parquet", Format::Parquet),
    ("arrow", Format::Arrow),
    ("feather", Format::Arrow),
    ("idx", Format::Megatron),
    ("bin", Format::Megatron),
    ("pkl", Format::Pickle),
    ("pickle", Format::Pickle),
];

/// What `datasets` and the hub put beside the data.
const NOT_DATA: [&str; 5] =
    ["dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json", "README.txt"];

const SPLITS: [&str; 4] = ["train", "test", "val", "dev"];

pub fn endings() -> String {
    words::join(ENDINGS.map(|(ending, _)| format!(".{ending}")), " ")
        + " (text formats also with .gz or .zst)"
}

impl Kind {
    pub fn of(path: &Path) -> Option<Self> {
        let name = PathBuf::from(path.file_name()?.to_ascii_lowercase());
        let compression = match name.extension().and_then(|ending| ending.to_str()) {
            Some("gz") => Some(Compression::Gzip),
            Some("zst" | "zstd") => Some(Compression::Zstd),
            _ => None,
        };
        let name = if compression.is_some() { name.with_extension("") } else { name };
        let format = match name.extension() {
            Some(ending) => ENDINGS.iter().find(|(own, _)| ending == *own)?.1,
            None => Format::Json,
        };
        let is_binary =
            matches!(format, Format::Parquet | Format::Arrow | Format::Megatron | Format::Pickle);
        (!is_binary || compression.is_none()).then_some(Self { format, compression })
    }
}

pub fn is_glob(path: &Path) -> bool {
    path.to_string_lossy().contains(['*', '?', '[']) && !path.exists()
}

fn name_starts(file: &Path, start: &str) -> bool {
    file.file_name().is_some_and(|name| name.to_string_lossy().starts_with(start))
}

/// The files in name order. Megatron's pair goes by its index.
pub fn expand(path: &Path, touched: &Touched) -> Result<Vec<PathBuf>> {
    let by_index = |file: PathBuf| {
        if file.extension().is_some_and(|end| end == "bin") {
            file.with_extension("idx")
        } else {
            file
        }
    };
    let pattern = if path.is_dir() {
        path.join("*")
    } else if is_glob(path) {
        path.to_owned()
    } else {
        // Megatron names a dataset by the prefix of its two files.
        let index = path.with_added_extension("idx");
        return Ok(vec![if !path.exists() && index.exists() {
            index
        } else {
            by_index(path.to_owned())
        }]);
    };
    // Beside a saved dataset, `map` leaves its results.
    let is_cache =
        |file: &Path| name_starts(file, "cache-") && file.with_file_name("state.json").exists();
    let is_data = |file: &PathBuf| {
        let listed = !is_cache(file)
            && !NOT_DATA.iter().any(|name| file.ends_with(name))
            && file.extension().is_some()
            && Kind::of(file).is_some();
        file.is_file() && (listed || !path.is_dir())
    };
    let found = touched.add_listing(&pattern);
    let mut files: Vec<_> =
        found.iter().filter(|file| is_data(file)).cloned().map(by_index).collect();
    files.sort();
    files.dedup();
    let format = |file: &PathBuf| Kind::of(file).map(|kind| kind.format);
    let unusable = |what: String| {
        Diagnostic::new(Code::UnreadableFile, format!("{} {what}", path.display()))
            .help("name the files with a glob, such as data/train-*.parquet")
    };
    let first = files.first().ok_or_else(|| {
        let none = unusable("stands for no data file".to_owned());
        let inner = found.iter().filter(|entry| entry.is_dir()).take(8);
        match words::join(inner.map(|folder| folder.display()), ", ") {
            folders if folders.is_empty() => none,
            folders => none.help(format!("name one of the folders in it: {folders}")),
        }
    })?;
    let split = |file: &PathBuf| SPLITS.iter().find(|split| name_starts(file, split));
    let differs = |file: &&PathBuf| {
        path.is_dir() && (format(file), split(file)) != (format(first), split(first))
    };
    match files.iter().find(differs) {
        Some(other) => Err(unusable(format!(
            "mixes formats or splits: {} and {}",
            first.display(),
            other.display()
        ))),
        None => Ok(files),
    }
}

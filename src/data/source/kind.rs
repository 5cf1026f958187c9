//! What a file's name says that it holds.

use std::path::{Path, PathBuf};

use crate::diagnostic::words;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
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
    Bzip2,
    Xz,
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

pub fn endings() -> String {
    words::join(ENDINGS.map(|(ending, _)| format!(".{ending}")), " ")
        + " (text formats also with .gz, .zst, .bz2 or .xz)"
}

impl Kind {
    pub fn of(path: &Path) -> Option<Self> {
        let name = PathBuf::from(path.file_name()?.to_ascii_lowercase());
        let compression = match name.extension().and_then(|ending| ending.to_str()) {
            Some("gz") => Some(Compression::Gzip),
            Some("zst" | "zstd") => Some(Compression::Zstd),
            Some("bz2") => Some(Compression::Bzip2),
            Some("xz") => Some(Compression::Xz),
            _ => None,
        };
        let name = if compression.is_some() { name.with_extension("") } else { name };
        let format = match name.extension() {
            Some(ending) => ENDINGS.iter().find(|(known, _)| ending == *known)?.1,
            None => Format::Json,
        };
        let is_binary =
            matches!(format, Format::Parquet | Format::Arrow | Format::Megatron | Format::Pickle);
        (!is_binary || compression.is_none()).then_some(Self { format, compression })
    }
}

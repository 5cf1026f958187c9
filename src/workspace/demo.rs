//! The built-in demo: `demo_data/`, written out to a folder of its own so that it can be edited.

use std::path::{Path, PathBuf};

use include_dir::{Dir, include_dir};

use crate::diagnostic::{Code, Diagnostic, Result};

static FILES: Dir = include_dir!("$CARGO_MANIFEST_DIR/demo_data");

pub struct Demo(tempfile::TempDir);

impl Demo {
    pub fn unpack() -> Result<Self> {
        let folder = tempfile::Builder::new().prefix("shardscope-").tempdir();
        folder.and_then(|folder| FILES.extract(&folder).map(|()| Self(folder))).map_err(|error| {
            Diagnostic::new(Code::UnreadableFile, format!("cannot write out the demo: {error}"))
                .help("point TMPDIR at a folder that you may write to")
        })
    }

    /// The first scenario.
    pub fn config(&self) -> PathBuf {
        self.0.path().join("run.toml")
    }

    /// What a scenario's file holds when the demo starts.
    pub fn original(config: &Path) -> Option<&'static str> {
        FILES.get_file(config.file_name()?)?.contents_utf8()
    }

    /// Removes the copy, unless the user has changed it: then this is where it stays.
    pub fn close(self) -> Option<PathBuf> {
        (!is_untouched(&FILES, self.0.path())).then(|| self.0.keep())
    }
}

fn is_untouched(original: &Dir, root: &Path) -> bool {
    let entries = root.join(original.path()).read_dir().map(Iterator::count);
    entries.is_ok_and(|count| count == original.entries().len())
        && original.files().all(|file| {
            std::fs::read(root.join(file.path())).is_ok_and(|bytes| bytes == file.contents())
        })
        && original.dirs().all(|folder| is_untouched(folder, root))
}

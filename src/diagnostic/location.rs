//! Places in the user's files.

use std::fmt;
use std::ops::{Deref, Range};
use std::path::Path;
use std::sync::Arc;

#[derive(Clone, Debug, PartialEq)]
pub struct Location {
    pub file: Arc<Path>,
    /// Counts from 1.
    pub line: Option<usize>,
    pub excerpt: Option<Excerpt>,
}

/// One line of text, and the bytes in it to underline.
#[derive(Clone, Debug, PartialEq)]
pub struct Excerpt {
    pub text: Arc<str>,
    pub span: Range<usize>,
}

impl Location {
    pub fn file(path: &Path) -> Self {
        Self { file: path.into(), line: None, excerpt: None }
    }

    pub fn line(path: &Path, line: usize) -> Self {
        Self { line: Some(line), ..Self::file(path) }
    }

    pub fn quoting(self, text: impl Into<Arc<str>>, span: Range<usize>) -> Self {
        Self { excerpt: Some(Excerpt { text: text.into(), span }), ..self }
    }

    /// `run.toml:14`, for places where the whole path would crowd out the message.
    pub fn short(&self) -> String {
        let name = self.file.file_name().map_or(&*self.file, Path::new);
        Self { file: name.into(), line: self.line, excerpt: None }.to_string()
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}", self.file.display())?;
        self.line.map_or(Ok(()), |line| write!(f, ":{line}"))
    }
}

/// A value, and where the user wrote it.
#[derive(Clone, Debug, PartialEq)]
pub struct Located<T> {
    pub value: T,
    pub at: Location,
}

impl<T> Located<T> {
    pub fn new(value: T, at: &Location) -> Self {
        Self { value, at: at.clone() }
    }
}

impl<T> Deref for Located<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

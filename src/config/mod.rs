//! TOML as a tree in which every value knows its line. Each module reads its own section from it.

mod document;
mod overrides;
mod read;
mod settings;
mod write;

pub use document::{Entry, Kind, Lines, Value, parse};
pub use overrides::Override;
pub use read::{FromValue, Section, resolve_path};
pub use settings::{Setting, key_part, quoted};

#[cfg(test)]
mod tests;

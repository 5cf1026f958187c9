//! TOML as a tree in which every value knows its line. Each module reads its own section from it.

mod document;
mod overrides;
mod read;

pub use document::{Entry, Kind, Value, parse};
pub use overrides::Override;
pub use read::{FromValue, Section, resolve_path};

#[cfg(test)]
mod tests;

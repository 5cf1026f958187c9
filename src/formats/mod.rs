//! Files: finding them in a folder or on the Hugging Face Hub, reading them, and noticing changes.

mod archive;
mod datum;
mod file;
mod hub;
mod opened;
pub mod pickle;
mod repo;
mod stamp;
mod unfinished;

pub use archive::Archive;
pub use datum::{Datum, Entries, JsonStyle, python_float};
pub use file::{
    check_is_new, has_ending, open, read_bytes, read_json, read_large_json, read_text, unwritable,
    write_new, write_new_text,
};
pub use hub::{CachedDataset, HubDataset};
pub use opened::Opened;
pub use repo::Repo;
pub use stamp::{MAX_TREE_ENTRIES, Stamp, Touched};
pub use unfinished::{discard_unfinished, discard_unfinished_on_signals};

//! Files: finding them in a folder or on the Hugging Face Hub, reading them, and noticing changes.

mod archive;
mod file;
mod hub;
mod mapped;
pub mod pickle;
mod repo;

pub use archive::Archive;
pub use file::{
    Opened, Stamp, has_ending, json_reason, open, read_bytes, read_json, read_text, unwritable,
    write_new, write_new_text,
};
pub use mapped::Mapped;
pub use repo::{Repo, Touched};

//! Files: finding them in a folder or on the Hugging Face Hub, reading them, and noticing changes.

mod file;
mod hub;
pub mod pickle;
mod repo;

pub use file::{
    Opened, Stamp, json_reason, open, read_bytes, read_json, read_text, temporary_beside,
};
pub use repo::{Repo, Touched};

//! Files: finding them in a folder or on the Hugging Face Hub, reading them, and noticing changes.

mod file;
mod hub;
mod repo;

pub use file::{Stamp, json_reason, open, read_json, read_text};
pub use repo::{Repo, Touched};

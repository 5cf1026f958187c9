//! Long work, as another thread sees it.

use std::sync::atomic::{AtomicBool, AtomicUsize};

#[derive(Debug, Default)]
pub struct Progress {
    /// Rows of a check, or steps of a run.
    pub done: AtomicUsize,
    pub cancelled: AtomicBool,
}

//! What is wrong with a loader's settings, with its rows, and with its batches.

pub(super) mod batches;
pub(super) mod rows;
pub(super) mod settings;
pub(super) mod survey;

//! Finding the rows that matter: searching, measuring, sorting and filtering a task's rows.

pub(super) mod condition;
pub(super) mod filter;
mod search;
mod sort;
pub(super) mod stats;

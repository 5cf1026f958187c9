//! What the user has picked in the Batch pane.

use super::work::BatchQuery;

#[derive(Default)]
pub struct BatchPane {
    /// Empty until one is picked.
    pub(super) field: String,
    pub(super) column: usize,
    pub(super) by_position: bool,
    pub(super) shows_step: bool,
    /// The query behind the scene's batch page, which other panes read too.
    pub answered: Option<BatchQuery>,
}

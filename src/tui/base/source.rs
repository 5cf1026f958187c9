//! The lines to edit for things that several panes show.

use crate::config::key_part;
use crate::data::Task;
use crate::diagnostic::Location;
use crate::workspace::Snapshot;

/// The row's line, or where it has none, the task's.
pub fn row_source(task: &Task, row: usize) -> Location {
    let location = (row < task.file.len()).then(|| task.file.location(row));
    location.filter(|at| at.line.is_some()).unwrap_or_else(|| task.config.path_at().clone())
}

/// The field's table, or else `[loader]`.
pub fn field_source(snapshot: &Snapshot, name: &str) -> Option<Location> {
    let table_key = format!("fields.{}", key_part(name));
    let has_table = snapshot.settings.iter().any(|setting| setting.key == table_key);
    snapshot.line_of(if has_table { &table_key } else { "loader" }).cloned()
}

//! The host's free memory, so that work which cannot fit is refused and does not abort.

use sysinfo::{MemoryRefreshKind, RefreshKind, System};

use crate::diagnostic::{Code, Diagnostic, Result, words};

/// Asking the system takes longer than filling this much.
const ALWAYS_FITS: usize = 64 << 20;

pub fn available() -> usize {
    let of_system = |system: System| {
        let group =
            system.cgroup_limits().map(|limits| limits.total_memory.saturating_sub(limits.rss));
        system.available_memory().min(group.unwrap_or(u64::MAX))
    };
    let system = System::new_with_specifics(
        RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram()),
    );
    system.map_or(u64::MAX, of_system).min(rlimit::Resource::AS.get_soft().unwrap_or(u64::MAX))
        as usize
}

/// An empty list with room for an item for each of `rows`, which is needed for `doing` them.
pub fn room_for<T>(rows: usize, doing: &str) -> Result<Vec<T>> {
    let (mut items, bytes) = (Vec::new(), rows.saturating_mul(size_of::<T>()));
    if (bytes <= ALWAYS_FITS || bytes <= available()) && items.try_reserve_exact(rows).is_ok() {
        return Ok(items);
    }
    let (rows, bytes) = (words::count(rows, "row"), words::bytes(bytes));
    let message = format!("{doing} {rows} needs {bytes} of memory, which is more than is free");
    Err(Diagnostic::new(Code::OverLimit, message).help("open a part of the data"))
}

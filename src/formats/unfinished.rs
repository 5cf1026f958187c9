//! Files that appear whole or not at all, even if the program is interrupted.

use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use tempfile::NamedTempFile;

static UNFINISHED: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

fn unfinished() -> MutexGuard<'static, Vec<PathBuf>> {
    UNFINISHED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Has `fill` write a temporary file beside `path`, which it may then rename.
pub fn with_temporary<T>(path: &Path, fill: impl FnOnce(NamedTempFile) -> T) -> io::Result<T> {
    let mut listed = unfinished();
    let file = tempfile::Builder::new()
        .permissions(PermissionsExt::from_mode(0o666))
        // huggingface_hub knows this ending, should a killed process leave one in its cache.
        .suffix(".incomplete")
        .tempfile_in(Path::new(".").join(path.parent().unwrap_or(path)))?;
    let temporary = file.path().to_owned();
    listed.push(temporary.clone());
    drop(listed);
    let outcome = fill(file);
    unfinished().retain(|other| *other != temporary);
    Ok(outcome)
}

/// For the end of the process. A thread that starts another file then waits for ever.
pub fn discard_unfinished() {
    let listed = unfinished();
    listed.iter().for_each(|path| _ = std::fs::remove_file(path));
    std::mem::forget(listed);
}

/// Lets a signal end the process as it would have, but with no half-written file left.
pub fn discard_unfinished_on_signals() -> io::Result<()> {
    let ignored = ignored_signals().unwrap_or(0);
    let fatal =
        [SIGHUP, SIGINT, SIGTERM].into_iter().filter(|signal| ignored >> (signal - 1) & 1 == 0);
    let mut signals = signal_hook::iterator::Signals::new(fatal)?;
    std::thread::spawn(move || {
        if let Some(signal) = signals.forever().next() {
            discard_unfinished();
            signal_hook::low_level::emulate_default_handler(signal).ok();
        }
    });
    Ok(())
}

/// A bit for each. Under `nohup`, a hang-up must go on being ignored.
fn ignored_signals() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"))?;
    u64::from_str_radix(mask.trim(), 16).ok()
}

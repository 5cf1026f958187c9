//! A bar on standard error, if that is a terminal and the work takes a while.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

use crate::progress::Progress;
use crate::workspace::{Audit, Audited};

pub fn over_rows<T>(doing: &str, rows: usize, work: impl FnOnce(&Progress) -> T) -> T {
    let progress = Progress::default();
    with_bar(doing, rows, || progress.done.load(Relaxed), || work(&progress))
}

pub fn finish(audit: &Audit) -> Option<Audited> {
    with_bar("checking", audit.progress().1, || audit.progress().0, || audit.finish())
}

fn with_bar<T>(
    doing: &str,
    rows: usize,
    done: impl Fn() -> usize + Send,
    work: impl FnOnce() -> T,
) -> T {
    let style = ProgressStyle::with_template(
        "{msg} {wide_bar} {human_pos} of {human_len} rows, {eta} left",
    );
    let bar =
        ProgressBar::new(rows as u64).with_style(style.unwrap_or(ProgressStyle::default_bar()));
    let bar = bar.with_message(doing.to_owned());
    let (running, finished) = mpsc::channel::<()>();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            while finished.recv_timeout(Duration::from_millis(200))
                == Err(RecvTimeoutError::Timeout)
            {
                bar.set_position(done() as u64);
            }
            bar.finish_and_clear();
        });
        let _running = running;
        work()
    })
}

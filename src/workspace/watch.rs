//! Tells when any of the files behind a load has changed.
//!
//! Editors save by renaming, which ends a watch on the file, so folders are watched instead.
//! An event is only a cue to compare stamps, which also keeps our own reads from counting.
//! A save from another machine on NFS or Lustre gives no event, so the stamps are polled too.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use notify::event::ModifyKind;
use notify::{Event, EventKind, RecommendedWatcher, RecursiveMode, Watcher as _};

use crate::diagnostic::{Code, Diagnostic};
use crate::formats::Stamp;

/// A save is several events, and the file may be empty or absent between them.
const QUIET: Duration = Duration::from_millis(20);
const LONGEST_WAIT: Duration = Duration::from_millis(250);
const MAX_LINKS: usize = 40;
const POLL_EVERY: Duration = Duration::from_secs(2);
/// Thousands of shards take turns, so that a shared file system is not loaded.
const POLLED_AT_ONCE: usize = 256;

pub enum Notice {
    /// Given once after each [`Watcher::watch`].
    Changed,
    /// Polling goes on all the same.
    NoEvents(Diagnostic),
}

enum Cue {
    Watch(Vec<Stamp>),
    Event,
    Stop,
}

pub struct Watcher(Sender<Cue>);

impl Watcher {
    pub fn start(notify: impl Fn(Notice) + Send + 'static) -> Self {
        let (cues, inbox) = mpsc::channel();
        let interest = Arc::<Mutex<Interest>>::default();
        let (events, shared) = (cues.clone(), interest.clone());
        let on_event = move |event: notify::Result<Event>| {
            let interest = shared.lock().unwrap_or_else(PoisonError::into_inner);
            if event.ok().is_none_or(|event| interest.covers(&event)) {
                events.send(Cue::Event).ok();
            }
        };
        let events =
            notify::recommended_watcher(on_event).map_err(|error| notify(no_events(&error)));
        let armed = Armed { events: events.ok(), folders: BTreeSet::new(), interest };
        std::thread::spawn(move || run(armed, &inbox, notify));
        Self(cues)
    }

    /// The first stamp, which is the config's, is polled every time.
    pub fn watch(&self, stamps: Vec<Stamp>) {
        self.0.send(Cue::Watch(stamps)).ok();
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        self.0.send(Cue::Stop).ok();
    }
}

fn no_events(error: &notify::Error) -> Notice {
    let message =
        format!("files cannot be watched, so a save shows only after some seconds: {error}");
    let help = "press r after a save, or raise fs.inotify.max_user_watches and max_user_instances";
    Notice::NoEvents(Diagnostic::new(Code::NotWatched, message).help(help))
}

fn run(mut armed: Armed, inbox: &Receiver<Cue>, notify: impl Fn(Notice)) {
    let (mut stamps, mut is_reported, mut next_polled) = (Vec::new(), false, 0);
    loop {
        let is_current = match inbox.recv_timeout(POLL_EVERY) {
            Ok(first) => {
                let started = Instant::now();
                let burst = std::iter::from_fn(|| {
                    (started.elapsed() < LONGEST_WAIT).then(|| inbox.recv_timeout(QUIET).ok())?
                });
                for cue in std::iter::once(first).chain(burst) {
                    match cue {
                        Cue::Watch(new) => (stamps, is_reported) = (new, false),
                        Cue::Event => {}
                        Cue::Stop => return,
                    }
                }
                armed.arm(&stamps).unwrap_or_else(|error| notify(no_events(&error)));
                is_reported || stamps.iter().all(Stamp::is_current)
            }
            Err(RecvTimeoutError::Timeout) => {
                let first = if next_polled < stamps.len() { next_polled } else { 0 };
                next_polled = first + POLLED_AT_ONCE;
                let turn = stamps[first..].iter().take(POLLED_AT_ONCE);
                is_reported || stamps.first().into_iter().chain(turn).all(Stamp::is_current)
            }
            Err(RecvTimeoutError::Disconnected) => return,
        };
        if !is_current {
            is_reported = true;
            notify(Notice::Changed);
        }
    }
}

/// Which events are worth comparing the stamps for. A log beside the config is not.
#[derive(Default)]
struct Interest {
    /// Every name on the way to a file.
    names: HashSet<OsString>,
    /// A file of any name may come into a folder or a glob.
    has_listing: bool,
}

impl Interest {
    fn covers(&self, event: &Event) -> bool {
        let is_named = |path: &PathBuf| path.file_name().is_none_or(|it| self.names.contains(it));
        match event.kind {
            EventKind::Access(_) => false,
            EventKind::Modify(ModifyKind::Data(_) | ModifyKind::Metadata(_)) => {
                event.paths.iter().any(is_named)
            }
            _ => self.has_listing || event.need_rescan() || event.paths.iter().any(is_named),
        }
    }
}

struct Armed {
    events: Option<RecommendedWatcher>,
    folders: BTreeSet<PathBuf>,
    interest: Arc<Mutex<Interest>>,
}

impl Armed {
    /// Afresh each time: a folder may have been replaced, or a link pointed elsewhere.
    fn arm(&mut self, stamps: &[Stamp]) -> notify::Result<()> {
        let Some(events) = &mut self.events else { return Ok(()) };
        for folder in std::mem::take(&mut self.folders) {
            events.unwatch(&folder).ok();
        }
        let has_listing = stamps.iter().any(Stamp::is_listing);
        let (mut interest, mut parents) =
            (Interest { has_listing, ..Default::default() }, HashSet::new());
        for Stamp { path, .. } in stamps {
            interest.names.extend(path.file_name().map(Into::into));
            if parents.insert(path.parent()) || path.is_symlink() {
                add_folders(path, MAX_LINKS, &mut self.folders, &mut interest.names);
            }
        }
        let trees = stamps.iter().filter(|stamp| stamp.is_listing() && stamp.path.is_dir());
        self.folders.extend(trees.filter_map(|stamp| stamp.path.canonicalize().ok()));
        *self.interest.lock().unwrap_or_else(PoisonError::into_inner) = interest;
        let watched = self.folders.iter().map(|it| events.watch(it, RecursiveMode::NonRecursive));
        // A folder that has just gone, or that may not be read, is left to polling.
        let is_limit =
            |error: &notify::Error| matches!(error.kind, notify::ErrorKind::MaxFilesWatch);
        watched.filter_map(Result::err).filter(is_limit).last().map_or(Ok(()), Err)
    }
}

/// The nearest folder above `path` that exists, and the same for every link on the way to it.
fn add_folders(
    path: &Path,
    links_left: usize,
    folders: &mut BTreeSet<PathBuf>,
    names: &mut HashSet<OsString>,
) {
    let Ok(path) = std::path::absolute(path) else { return };
    names.extend(path.iter().map(Into::into));
    folders.extend(path.ancestors().skip(1).find_map(|folder| folder.canonicalize().ok()));
    for link in path.ancestors().filter(|_| links_left > 0) {
        if let (Ok(target), Some(folder), Ok(rest)) =
            (link.read_link(), link.parent(), path.strip_prefix(link))
        {
            folders.extend(folder.canonicalize());
            let resolved =
                folder.join(target).components().chain(rest.components()).collect::<PathBuf>();
            return add_folders(&resolved, links_left - 1, folders, names);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;
    use crate::testing::folder;

    #[test]
    fn every_way_of_saving_is_seen_again_and_again() {
        let root = folder(&[("a/run.toml", "0"), ("b/run.toml", "1")]);
        let at = |name: &str| root.path().join(name);
        symlink("a/run.toml", at("link.toml")).unwrap();
        let (changes, seen) = mpsc::channel();
        let watcher = Watcher::start(move |_| changes.send(()).unwrap());
        let expect = |what: &str, save: &dyn Fn() -> std::io::Result<()>| {
            watcher.watch(vec![Stamp::of(&at("link.toml"))]);
            assert!(seen.recv_timeout(4 * QUIET).is_err(), "a change before {what}");
            save().unwrap();
            assert!(seen.recv_timeout(Duration::from_secs(10)).is_ok(), "missed {what}");
        };
        expect("a write to the link's target", &|| fs::write(at("a/run.toml"), "22"));
        for _ in 0..2 {
            expect("a rename", &|| {
                fs::write(at("a/new"), "3").and_then(|()| fs::rename(at("a/new"), at("a/run.toml")))
            });
        }
        expect("the link's change", &|| {
            symlink("b/run.toml", at("new")).and_then(|()| fs::rename(at("new"), at("link.toml")))
        });
        expect("the folder's removal", &|| fs::remove_dir_all(at("b")));
        expect("the folder's return", &|| {
            fs::create_dir(at("b"))?;
            std::thread::sleep(4 * QUIET);
            fs::write(at("b/run.toml"), "4")
        });
    }

    /// A write through a hard link in another folder gives no event here, as one over NFS does not.
    #[test]
    fn a_save_that_gives_no_event_is_seen_too() {
        let root = folder(&[("here/run.toml", "0"), ("elsewhere/other", "")]);
        let (here, elsewhere) =
            (root.path().join("here/run.toml"), root.path().join("elsewhere/it"));
        fs::hard_link(&here, &elsewhere).unwrap();
        let (changes, seen) = mpsc::channel();
        let watcher = Watcher::start(move |_| changes.send(()).unwrap());
        watcher.watch(vec![Stamp::of(&here)]);
        assert!(seen.recv_timeout(10 * QUIET).is_err());
        fs::write(elsewhere, "11").unwrap();
        assert!(seen.recv_timeout(10 * POLL_EVERY).is_ok());
    }
}

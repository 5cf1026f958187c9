//! Tells when any of the files behind a load has changed.
//!
//! Editors save by renaming, which ends a watch on the file, so folders are watched instead.
//! An event is only a cue to compare stamps, which also keeps our own reads from counting.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use notify::{EventKind, RecursiveMode, Watcher as _};

use crate::diagnostic::{Code, Diagnostic, Result};
use crate::formats::Stamp;

/// A save is several events, and the file may be empty or absent between them.
const QUIET: Duration = Duration::from_millis(20);
const LONGEST_WAIT: Duration = Duration::from_millis(250);
const MAX_LINKS: usize = 40;

enum Cue {
    Watch(Vec<Stamp>),
    Event,
    Stop,
}

pub struct Watcher(Sender<Cue>);

impl Watcher {
    /// `changed` is called once after each [`Self::watch`], when one of those files changes.
    pub fn start(changed: impl Fn() + Send + 'static) -> Result<Self> {
        let (cues, inbox) = mpsc::channel();
        let events = cues.clone();
        let on_event = move |event: notify::Result<notify::Event>| {
            if !event.is_ok_and(|event| matches!(event.kind, EventKind::Access(_))) {
                events.send(Cue::Event).ok();
            }
        };
        let watcher = notify::recommended_watcher(on_event).map_err(|error| {
            Diagnostic::new(Code::NotWatched, format!("files cannot be watched: {error}"))
                .help("press r after each save")
        })?;
        std::thread::spawn(move || run(watcher, &inbox, changed));
        Ok(Self(cues))
    }

    pub fn watch(&self, stamps: Vec<Stamp>) {
        self.0.send(Cue::Watch(stamps)).ok();
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        self.0.send(Cue::Stop).ok();
    }
}

fn run(mut watcher: notify::RecommendedWatcher, inbox: &Receiver<Cue>, changed: impl Fn()) {
    let (mut stamps, mut armed, mut reported) = (Vec::new(), BTreeSet::<PathBuf>::new(), false);
    while let Ok(first) = inbox.recv() {
        let started = Instant::now();
        let burst = std::iter::from_fn(|| {
            (started.elapsed() < LONGEST_WAIT).then(|| inbox.recv_timeout(QUIET).ok())?
        });
        for cue in std::iter::once(first).chain(burst) {
            match cue {
                Cue::Watch(new) => (stamps, reported) = (new, false),
                Cue::Event => {}
                Cue::Stop => return,
            }
        }
        // Afresh each time: a folder may have been replaced, or a link pointed elsewhere.
        for folder in std::mem::take(&mut armed) {
            watcher.unwatch(&folder).ok();
        }
        stamps.iter().for_each(|stamp| add_folders(&stamp.path, MAX_LINKS, &mut armed));
        armed.retain(|folder| watcher.watch(folder, RecursiveMode::NonRecursive).is_ok());
        if !reported && !stamps.iter().all(Stamp::is_current) {
            reported = true;
            changed();
        }
    }
}

/// The nearest folder above `path` that exists, and the same for every link on the way to it.
fn add_folders(path: &Path, links_left: usize, folders: &mut BTreeSet<PathBuf>) {
    let Ok(path) = std::path::absolute(path) else { return };
    folders.extend(path.ancestors().skip(1).find_map(|folder| folder.canonicalize().ok()));
    for link in path.ancestors().filter(|_| links_left > 0) {
        if let (Ok(target), Some(folder), Ok(rest)) =
            (link.read_link(), link.parent(), path.strip_prefix(link))
        {
            folders.extend(folder.canonicalize());
            let resolved =
                folder.join(target).components().chain(rest.components()).collect::<PathBuf>();
            return add_folders(&resolved, links_left - 1, folders);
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
        let watcher = Watcher::start(move || changes.send(()).unwrap()).unwrap();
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
}

//! The threads behind the panes. The drawing thread only ever sends and receives.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use ratatui::layout::Size;

use super::app::App;
use super::base::loaded::{Generation, Shown};
use super::control::update::update;
use super::message::{Hold, Message};
use super::workers::Workers;
use crate::formats::Stamp;
use crate::view::catalog::Catalog;
use crate::view::outline::Outline;
use crate::workspace::{Needs, Notice, Origin, Snapshot, Watcher, Workspace};

pub struct Runtime {
    pub app: App,
    workspace: Arc<Workspace>,
    sender: Sender<Message>,
    inbox: Receiver<Message>,
    /// The reader of the keys waits until their effects have been carried out.
    hold: Option<Hold>,
    watcher: Watcher,
    /// The log has its own, since its growing is no reason to load the rest again.
    log_watcher: Option<Watcher>,
    loading: Generation,
    workers: Workers,
}

fn watcher(sender: Sender<Message>, on_change: fn() -> Message) -> Watcher {
    Watcher::start(move |notice| {
        let message = match notice {
            Notice::Changed => on_change(),
            Notice::NoEvents(fault) => Message::NotWatched(fault),
        };
        sender.send(message).ok();
    })
}

impl Runtime {
    pub fn start(workspace: Workspace, size: Size) -> Self {
        let (sender, inbox) = mpsc::channel();
        let origin = workspace.origin.clone();
        let mut runtime = Self {
            app: App { origin, size, wanted: Generation(1), ..App::default() },
            workspace: Arc::new(workspace),
            hold: None,
            watcher: watcher(sender.clone(), || Message::FilesChanged),
            log_watcher: None,
            loading: Generation::default(),
            workers: Workers::start(&sender),
            sender,
            inbox,
        };
        runtime.dispatch();
        runtime
    }

    pub fn sender(&self) -> Sender<Message> {
        self.sender.clone()
    }

    /// Waits for a message, handles all that have come, and asks for whatever is now needed.
    pub fn step(&mut self, patience: Option<Duration>) {
        self.hold = None;
        let first = self.inbox.recv_timeout(patience.unwrap_or(Duration::MAX)).ok();
        for mut message in first.into_iter().chain(self.inbox.try_iter()) {
            match &mut message {
                Message::Loaded(generation, _, stamps) if *generation == self.app.wanted => {
                    self.watcher.watch(std::mem::take(stamps))
                }
                Message::Logged(_, stamps) => {
                    let start = || watcher(self.sender.clone(), || Message::LogChanged);
                    self.log_watcher.get_or_insert_with(start).watch(std::mem::take(stamps))
                }
                Message::Input(_, hold) => self.hold = hold.take(),
                _ => {}
            }
            update(&mut self.app, message);
        }
        self.dispatch();
    }

    fn dispatch(&mut self) {
        if self.loading != self.app.wanted {
            self.loading = self.app.wanted;
            if let Some(tour) = &mut self.app.tour {
                tour.save_change(self.app.origin.path());
            }
            if std::mem::take(&mut self.app.distrusts_caches) {
                self.workspace.forget();
            }
            // A load may stall on a download. Other files are left until it ends, since one that
            // keeps growing would never let it.
            if let Origin::Config(path) = &self.app.origin {
                self.watcher.watch(vec![Stamp::of(path)]);
            }
            self.load(self.loading);
        }
        self.workers.ask(&mut self.app, &self.workspace);
    }

    /// Each load has a thread of its own, so that a download cannot hold up a later one.
    fn load(&self, generation: Generation) {
        let (workspace, sender, is_first) =
            (self.workspace.clone(), self.sender(), generation == Generation(1));
        let (origin, what_ifs) = (self.app.origin.clone(), self.app.what_ifs.clone());
        let show = |generation, snapshot: Snapshot| Shown {
            generation,
            outline: Arc::new(Outline::new(&snapshot.plan)),
            catalog: Arc::new(Catalog::new(&snapshot)),
            snapshot: Arc::new(snapshot),
        };
        std::thread::spawn(move || {
            if let Some(head) = is_first.then(|| workspace.preview()).flatten() {
                sender.send(Message::Previewed(show(Generation::default(), head))).ok();
            }
            let loaded = workspace.load_variant(&origin, &what_ifs, Needs::All);
            let shown = loaded.outcome.map(|snapshot| show(generation, snapshot));
            sender.send(Message::Loaded(generation, shown, loaded.stamps)).ok();
        });
    }
}

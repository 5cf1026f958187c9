//! The threads behind the panes. The drawing thread only ever sends and receives.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use ratatui::layout::Size;

use super::app::App;
use super::base::loaded::{Generation, Shown};
use super::control::update::update;
use super::message::{Hold, Message};
use super::panes::batch::{BatchBuilder, BatchQuery};
use super::panes::data::{PickQuery, RowsQuery};
use super::panes::graph::debug::work::{Query as RunQuery, Runner};
use super::worker::Worker;
use crate::formats::Stamp;
use crate::progress::Progress;
use crate::view::outline::Outline;
use crate::workspace::{Audit, Needs, Notice, Origin, Snapshot, Watcher, Workspace};

pub struct Runtime {
    pub app: App,
    workspace: Arc<Workspace>,
    sender: Sender<Message>,
    inbox: Receiver<Message>,
    /// The reader of the keys waits until their effects have been carried out.
    hold: Option<Hold>,
    watcher: Watcher,
    loading: Generation,
    audits: Worker<Generation, Audit>,
    rows: Worker<RowsQuery, Arc<Snapshot>>,
    batches: Worker<BatchQuery, Arc<Snapshot>>,
    picks: Worker<PickQuery, (Arc<Snapshot>, Arc<Progress>)>,
    picking: Running,
    runs: Worker<RunQuery, (Arc<Snapshot>, Arc<Progress>)>,
}

impl Runtime {
    pub fn start(workspace: Workspace, size: Size) -> Self {
        let (sender, inbox) = mpsc::channel();
        let on_change = sender.clone();
        let watcher = Watcher::start(move |notice| {
            let message = match notice {
                Notice::Changed => Message::FilesChanged,
                Notice::NoEvents(fault) => Message::NotWatched(fault),
            };
            on_change.send(message).ok();
        });
        let origin = workspace.origin.clone();
        let (mut builder, mut runner) = (BatchBuilder::default(), Runner::default());
        let mut runtime = Self {
            app: App { origin, size, wanted: Generation(1), ..App::default() },
            workspace: Arc::new(workspace),
            hold: None,
            watcher,
            loading: Generation::default(),
            audits: Worker::start(&sender, |generation, audit: Audit, reply| {
                audit
                    .finish()
                    .into_iter()
                    .for_each(|problems| reply(Message::Audited(generation, problems)));
            }),
            rows: Worker::start(&sender, |query: RowsQuery, from: Arc<Snapshot>, reply| {
                reply(Message::Rows(query.answer(&from)))
            }),
            batches: Worker::start(
                &sender,
                move |query: BatchQuery, from: Arc<Snapshot>, reply| {
                    reply(Message::Batch(query.clone(), builder.answer(&query, &from).into()));
                    builder.prepare_next(&query, &from);
                },
            ),
            picks: Worker::start(
                &sender,
                |query: PickQuery, (from, progress): (Arc<Snapshot>, Arc<Progress>), reply| {
                    let task = &from.tasks()[query.task];
                    query
                        .answer(task, &progress)
                        .into_iter()
                        .for_each(|picked| reply(Message::Picked(picked)));
                },
            ),
            picking: Running::default(),
            runs: Worker::start(
                &sender,
                move |query, (from, progress): (Arc<Snapshot>, Arc<Progress>), reply| {
                    reply(Message::Ran(runner.answer(query, &from, &progress).into()))
                },
            ),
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
        self.ask_workers();
    }

    fn ask_workers(&mut self) {
        let Some(Shown { generation, snapshot, .. }) = self.app.answers.shown.clone() else {
            return;
        };
        let (panes, scene) = self.app.panes_in_scene();
        self.rows.ask(panes.data.rows_query(&scene), || snapshot.clone());
        self.batches.ask(panes.batch.query(&scene), || snapshot.clone());
        let pick = panes.data.pick_query(&scene);
        if pick != self.picks.asked {
            self.picking = Running::default();
        }
        self.picks.ask(pick, || (snapshot.clone(), self.picking.0.clone()));
        let run = panes.graph.run_query(&scene);
        let debugger = &mut panes.graph.debugger;
        debugger.interrupt_if_outdated(self.runs.asked.as_ref(), run.as_ref());
        self.runs.ask(run, || (snapshot.clone(), debugger.progress.clone()));
        self.audits.ask(Some(generation).filter(|_| !self.app.answers.is_preview()), || {
            self.app.answers.audit.insert(self.workspace.audit(snapshot)).clone()
        });
    }

    /// Each load has a thread of its own, so that a download cannot hold up a later one.
    fn load(&self, generation: Generation) {
        let (workspace, sender, is_first) =
            (self.workspace.clone(), self.sender(), generation == Generation(1));
        let (origin, what_ifs) = (self.app.origin.clone(), self.app.what_ifs.clone());
        let show = |generation, snapshot: Snapshot| Shown {
            generation,
            outline: Arc::new(Outline::new(&snapshot.plan)),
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

/// Stops its search when it is dropped.
#[derive(Default)]
struct Running(Arc<Progress>);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.cancelled.store(true, Relaxed);
    }
}

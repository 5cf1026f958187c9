//! The threads behind the panes. The drawing thread only ever sends and receives.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use ratatui::layout::Size;

use super::app::{App, Generation, Message, Shown};
use super::debug;
use super::input::Hold;
use super::search::{PickQuery, Running};
use super::update::update;
use super::work::{BatchBuilder, BatchQuery, RowsQuery};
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
    runs: Worker<debug::Query, (Arc<Snapshot>, Arc<Progress>)>,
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
        let (mut builder, mut runner) = (BatchBuilder::default(), debug::Runner::default());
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
                    reply(Message::Batch(builder.answer(query.clone(), &from).into()));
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
        let Some(Shown { generation, snapshot, .. }) = self.app.shown.clone() else { return };
        self.rows.ask(RowsQuery::of(&self.app), || snapshot.clone());
        self.batches.ask(BatchQuery::of(&self.app), || snapshot.clone());
        let pick = PickQuery::of(&self.app);
        if pick != self.picks.asked {
            self.picking = Running::default();
        }
        self.picks.ask(pick, || (snapshot.clone(), self.picking.0.clone()));
        let run = debug::Query::of(&self.app);
        let aim = |query: &Option<debug::Query>| {
            query.as_ref().map(|query| (query.generation, query.cursor.step, query.goal.clone()))
        };
        let is_cancelled = self.app.debugger.progress.cancelled.load(Relaxed);
        // Looking at another tensor lets the run go on. Only another goal interrupts it.
        if aim(&run) != aim(&self.runs.asked) || (is_cancelled && !self.app.is_running()) {
            debug::cancel(&self.app);
            self.app.debugger.progress = Arc::default();
        }
        self.runs.ask(run, || (snapshot.clone(), self.app.debugger.progress.clone()));
        self.audits.ask(Some(generation).filter(|_| !self.app.is_preview()), || {
            self.app.audit.insert(self.workspace.audit(snapshot)).clone()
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

/// A thread that answers only the newest of the queries that are waiting.
struct Worker<Query, Input> {
    queue: Sender<(Query, Input)>,
    asked: Option<Query>,
}

impl<Query: Clone + PartialEq + Send + 'static, Input: Send + 'static> Worker<Query, Input> {
    fn start(
        replies: &Sender<Message>,
        mut answer: impl FnMut(Query, Input, &dyn Fn(Message)) + Send + 'static,
    ) -> Self {
        let ((queue, waiting), replies) = (mpsc::channel(), replies.clone());
        std::thread::spawn(move || {
            while let Ok(next) = waiting.recv() {
                let (query, input) = waiting.try_iter().last().unwrap_or(next);
                answer(query, input, &|reply| drop(replies.send(reply)));
            }
        });
        Self { queue, asked: None }
    }

    fn ask(&mut self, query: Option<Query>, input: impl FnOnce() -> Input) {
        if query != self.asked {
            self.asked.clone_from(&query);
            query.map(|query| self.queue.send((query, input())));
        }
    }
}

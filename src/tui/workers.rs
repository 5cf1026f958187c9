//! Each pane's questions, and the threads that answer them.

use std::sync::Arc;
use std::sync::mpsc::Sender;

use super::app::App;
use super::base::loaded::{Generation, Shown};
use super::base::scoring::ScoreQuery;
use super::message::Message;
use super::panes::batch::{BatchBuilder, BatchQuery};
use super::panes::data::{ListQuery, Lister, RowsQuery, SaveQuery};
use super::panes::graph::debug::work::{Query as RunQuery, Runner};
use super::panes::loss::LogQuery;
use super::panes::mesh::StepQuery;
use super::worker::{Running, Worker};
use crate::data::Survey;
use crate::progress::Progress;
use crate::view::gallery::Graphics;
use crate::workspace::{Audit, Snapshot, Workspace};

type Drawing = (Arc<Snapshot>, Graphics);
type Cancellable = (Arc<Snapshot>, Arc<Progress>);

pub struct Workers {
    audits: Worker<Generation, Audit>,
    rows: Worker<RowsQuery, Drawing>,
    lists: Worker<ListQuery, (Cancellable, Option<Arc<Survey>>)>,
    listing: Running,
    saves: Worker<SaveQuery, ()>,
    batches: Worker<BatchQuery, Drawing>,
    steps: Worker<StepQuery, Arc<Snapshot>>,
    runs: Worker<RunQuery, Cancellable>,
    scores: Worker<ScoreQuery, Cancellable>,
    scoring: Running,
    logs: Worker<LogQuery, ()>,
}

impl Workers {
    pub fn start(sender: &Sender<Message>) -> Self {
        let (mut builder, mut runner, mut lister) =
            (BatchBuilder::default(), Runner::default(), Lister::default());
        Self {
            audits: Worker::start(sender, |generation, audit: Audit, reply| {
                if let Some(audited) = audit.finish() {
                    // So that drawing finds them ready.
                    audited
                        .surveys
                        .iter()
                        .zip(audit.tasks())
                        .for_each(|(survey, task)| _ = survey.stats(task));
                    reply(Message::Audited(generation, audited));
                }
            }),
            rows: Worker::start(sender, |query: RowsQuery, (from, graphics): Drawing, reply| {
                reply(Message::Rows(query.answer(&from, &graphics)))
            }),
            lists: Worker::start(
                sender,
                move |query,
                      ((from, progress), survey): (Cancellable, Option<Arc<Survey>>),
                      reply| {
                    lister
                        .answer(query, &from, survey.as_deref(), &progress)
                        .map(Message::Listed)
                        .into_iter()
                        .for_each(reply)
                },
            ),
            listing: Running::default(),
            saves: Worker::start(sender, |query: SaveQuery, (), reply| {
                reply(Message::Saved(query.answer()))
            }),
            batches: Worker::start(
                sender,
                move |query: BatchQuery, (from, graphics): Drawing, reply| {
                    reply(Message::Batch(
                        query.clone(),
                        builder.answer(&query, &from, &graphics).into(),
                    ));
                    builder.prepare_next(&query, &from);
                },
            ),
            steps: Worker::start(sender, |query: StepQuery, from: Arc<Snapshot>, reply| {
                reply(Message::StepRows(query.answer(&from)))
            }),
            runs: Worker::start(sender, move |query, (from, progress): Cancellable, reply| {
                reply(Message::Ran(runner.answer(query, &from, &progress).into()))
            }),
            scores: Worker::start(
                sender,
                |query: ScoreQuery, (from, progress): Cancellable, reply| {
                    query.answer(&from, &progress, &|report| reply(Message::Scored(report)))
                },
            ),
            scoring: Running::default(),
            logs: Worker::start(sender, |query: LogQuery, (), reply| {
                let (logged, stamps) = query.answer();
                reply(Message::Logged(logged, stamps))
            }),
        }
    }

    /// Asks for whatever the panes now need and have not asked for.
    pub fn ask(&mut self, app: &mut App, workspace: &Workspace) {
        let Some(Shown { generation, snapshot, .. }) = app.answers.shown.clone() else { return };
        let graphics = app.graphics.clone();
        let (panes, scene) = app.panes_in_scene();
        self.rows.ask(panes.data.rows_query(&scene), || (snapshot.clone(), graphics.clone()));
        self.batches.ask(panes.batch.query(&scene), || (snapshot.clone(), graphics));
        self.steps.ask(panes.mesh.query(&scene), || snapshot.clone());
        self.saves.ask(panes.data.saving.clone(), || ());
        self.logs.ask(panes.loss.query(&scene), || ());

        let list = panes.data.list_query(&scene);
        // More losses are no reason to give up a list that is being made.
        if !list.as_ref().zip(self.lists.asked.as_ref()).is_some_and(|(new, old)| new.is_like(old))
        {
            self.listing = Running::default();
        }
        let survey = panes.data.task(&scene).and_then(|task| scene.answers.survey(task)).cloned();
        self.lists.ask(list, || ((snapshot.clone(), self.listing.0.clone()), survey));

        let score = scene.answers.scoring.query(Some(generation));
        if score != self.scores.asked {
            self.scoring = Running::default();
        }
        self.scores.ask(score, || (snapshot.clone(), self.scoring.0.clone()));

        let run = panes.graph.run_query(&scene);
        let debugger = &mut panes.graph.debugger;
        debugger.interrupt_if_outdated(self.runs.asked.as_ref(), run.as_ref());
        self.runs.ask(run, || (snapshot.clone(), debugger.progress.clone()));
        self.audits.ask(Some(generation).filter(|_| !app.answers.is_preview()), || {
            app.answers.audit.insert(workspace.audit(snapshot)).clone()
        });
    }
}

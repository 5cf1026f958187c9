//! What the debugger asks its worker for, and what comes back.

use std::path::PathBuf;
use std::sync::Arc;

use super::view::View;
use crate::data::Cursor;
use crate::diagnostic::{Code, Diagnostic, Problems, Result, words};
use crate::exec::debugger::{Breakpoint, Reason, Session, Stop, Target};
use crate::exec::{self, Run, Side, Statistics};
use crate::layout::AxisRole;
use crate::plan::{Mark, Plan, Spot, ValueId};
use crate::progress::Progress;
use crate::tui::base::loaded::Generation;
use crate::view::outline::Outline;
use crate::view::style::{BAD, FAINT, PLAIN, STRONG};
use crate::view::text::{Line, clip_start, hanging, line, pair, paragraph, span};
use crate::view::values;
use crate::workspace::{Prepared, Request, Snapshot};

/// How many bytes of earlier values are kept for stepping back.
const HISTORY: usize = 1 << 30;

/// Run to `until`, but stop at a breakpoint after `from`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Goal {
    pub from: Target,
    pub until: Target,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Query {
    pub generation: Generation,
    pub cursor: Cursor,
    pub goal: Goal,
    pub breakpoints: Vec<Breakpoint>,
    pub selected: Mark,
    pub watches: Vec<Mark>,
    pub view: View,
    pub slice: String,
    pub save_to: Option<PathBuf>,
    pub slot: usize,
    pub width: usize,
    pub height: usize,
}

pub struct Page {
    pub query: Query,
    pub outcome: Result<Ran>,
}

pub struct Ran {
    /// For the shapes that are run, which may not be the config's.
    pub plan: Arc<Plan>,
    pub outline: Arc<Outline>,
    pub stop: Stop,
    pub problems: Problems,
    /// The ranks that diverge, and the view that shows it best.
    pub departs: Option<(Vec<usize>, View)>,
    pub watches: Vec<Line>,
    pub detail: Vec<Line>,
    pub saved: Option<String>,
}

/// Keeps the pass that is being stepped through.
#[derive(Default)]
pub struct Runner(Option<Kept>);

struct Kept {
    /// The load, and the batch with no rank.
    key: (Generation, Cursor),
    session: Session,
    outline: Arc<Outline>,
    notes: Problems,
}

impl Runner {
    pub fn answer(&mut self, query: Query, snapshot: &Snapshot, progress: &Progress) -> Page {
        let outcome =
            self.kept(&query, snapshot).and_then(|kept| kept.answer(&query, snapshot, progress));
        Page { query, outcome }
    }

    fn kept(&mut self, query: &Query, snapshot: &Snapshot) -> Result<&mut Kept> {
        let key = (query.generation, Cursor { rank: 0, ..query.cursor });
        let replica = snapshot.plan.topology.mesh.coord_on(query.cursor.rank, AxisRole::Data);
        let suits = |kept: &Kept| {
            kept.key == key
                && kept
                    .session
                    .run
                    .pass
                    .replica
                    .is_none_or(|other_replica| other_replica == replica)
        };
        if let Some(kept) = self.0.take().filter(suits) {
            return Ok(self.0.insert(kept));
        }
        let mut notes = Problems::default();
        let share = snapshot
            .shares(&Request { cursor: query.cursor, inputs: None }, &mut notes)?
            .swap_remove(0);
        let Prepared { pass, notes: more, spare } = snapshot.prepare(share)?;
        notes.extend(more);
        let alone = |replica| {
            Diagnostic::new(
                Code::ReducedRun,
                format!("dp rank {replica}'s batch is run on its own"),
            )
        };
        notes.extend(pass.replica.filter(|_| pass.mesh.size_of(AxisRole::Data) > 1).map(alone));
        let outline = Arc::new(Outline::new(&pass.plan));
        Ok(self.0.insert(Kept {
            key,
            session: Session::new(pass, HISTORY.min(spare / 2)),
            outline,
            notes,
        }))
    }
}

impl Kept {
    fn answer(&mut self, query: &Query, snapshot: &Snapshot, progress: &Progress) -> Result<Ran> {
        let (pass, Goal { from, until }) = (self.session.run.pass.clone(), &query.goal);
        let (plan, value_of) =
            (&pass.plan, |mark: &Mark| pass.plan.value_at(pass.plan.spot(mark)?));
        self.session.run.pinned = query
            .watches
            .iter()
            .filter_map(value_of)
            .chain(plan.graph.outputs.iter().filter_map(|&node| plan.flow.of_node(node)))
            .collect();
        let stop = self.session.go(from, until, &query.breakpoints, progress);
        let (mut problems, divergence) = (self.notes.clone(), self.session.run.divergence.clone());
        problems.extend(divergence.iter().map(|divergence| divergence.diagnostic(&pass)));
        problems.extend(if let Reason::Failed(failure) = &stop.reason {
            Some(failure.clone())
        } else {
            None
        });

        let spot = plan
            .spot(&query.selected)
            .filter(|_| query.view != View::Layout || query.save_to.is_some());
        let operands = spot.map(|spot| plan.operands_at(spot)).unwrap_or_default();
        let shown = spot
            .and_then(|spot| plan.value_at(spot))
            .into_iter()
            .chain(operands.iter().map(|(_, value)| *value));
        self.session.recall(
            &shown.chain(query.watches.iter().filter_map(value_of)).collect::<Vec<_>>(),
            stop.position,
            progress,
        );
        let position = pass.position_of(query.cursor.rank);
        let side = match query.view {
            View::Shard => Side::Shard(position),
            View::Difference => Side::Difference(position),
            _ => Side::Whole,
        };
        let paused =
            PausedRun { run: &self.session.run, position: stop.position, side, width: query.width };
        let watch = |mark: &Mark| {
            let text = value_of(mark)
                .ok_or("it is not in the model".to_owned())
                .and_then(|value| paused.summary(value, side));
            hanging(
                span(format!("◆ {}  ", clip_start(&mark.name, query.width / 3)), STRONG),
                &text.unwrap_or_else(|reason| reason),
                PLAIN,
                query.width,
            )
        };
        let save = |path: &PathBuf| {
            let tensor =
                paused.get(value_of(&query.selected).ok_or("this expr gives no tensor")?, side)?;
            exec::save(path, [(query.selected.name.clone(), tensor)].into())
                .map_err(|error| error.message)?;
            Ok::<_, String>(format!("wrote {}", path.display()))
        };
        Ok(Ran {
            plan: plan.clone(),
            outline: self.outline.clone(),
            watches: query.watches.iter().flat_map(watch).collect(),
            detail: match (query.view, spot) {
                (View::Loss, _) => paused.loss(query.cursor.rank, query.slot, snapshot)?,
                (_, Some(spot)) => paused.detail(spot, &operands, query)?,
                (_, None) => Vec::new(),
            },
            saved: query.save_to.as_ref().map(|path| save(path).unwrap_or_else(|reason| reason)),
            departs: divergence.map(|divergence| {
                (
                    divergence.ranks.clone(),
                    if divergence.difference().is_some() { View::Difference } else { View::Shard },
                )
            }),
            stop,
            problems,
        })
    }
}

/// The run as it was at `position`, seen from one side.
struct PausedRun<'a> {
    run: &'a Run,
    position: usize,
    side: Side,
    width: usize,
}

impl PausedRun<'_> {
    fn get(&self, value: ValueId, side: Side) -> std::result::Result<candle_core::Tensor, String> {
        match self.run.pass.plan.flow.value(value).step.0 < self.position {
            true => self.run.get(value, side),
            false => Err("it has not been run yet".to_owned()),
        }
    }

    fn summary(&self, value: ValueId, side: Side) -> std::result::Result<String, String> {
        Ok(values::summary(
            &Statistics::of(&self.get(value, side)?).map_err(|error| error.message)?,
        ))
    }

    fn detail(
        &self,
        spot: Spot,
        operands: &[(String, ValueId)],
        query: &Query,
    ) -> Result<Vec<Line>> {
        let pass = &self.run.pass;
        let Some(value) = pass.plan.value_at(spot) else { return Ok(Vec::new()) };
        let rank = |position| pass.rank_at(pass.plan.flow.value(value).stage, position);
        let (title, operand_side) = match self.side {
            Side::Whole => ("The unsharded run".to_owned(), Side::Whole),
            Side::Shard(at) => (format!("What rank {} holds", rank(at)), Side::Shard(at)),
            Side::Difference(at) => {
                (format!("Rank {}, less the unsharded run", rank(at)), Side::Shard(at))
            }
        };
        let mut lines = vec![line(title, STRONG)];
        lines.extend(match self.get(value, self.side) {
            Ok(tensor) => values::tensor(
                &tensor,
                &query.slice,
                self.width,
                query.height.saturating_sub(operands.len() + 2),
            )?,
            Err(reason) if pass.plan.position_after(spot) > self.position + 1 => {
                paragraph(&format!("{reason}; u runs to here"), FAINT, self.width)
            }
            Err(reason) => paragraph(&reason, FAINT, self.width),
        });
        lines.push(Line::default());
        for (name, operand) in operands {
            lines.extend(
                self.summary(*operand, operand_side)
                    .iter()
                    .flat_map(|text| pair(name, text, PLAIN, self.width)),
            );
        }
        Ok(lines)
    }

    fn loss(&self, rank: usize, slot: usize, snapshot: &Snapshot) -> Result<Vec<Line>> {
        let reason = match self.run.losses() {
            _ if self.position < self.run.pass.plan.flow.steps.len() => {
                "The loss comes at the end: c runs to it."
            }
            None => "There is no loss: it needs a model with logits, and a batch with labels.",
            Some(Err(error)) => return Ok(paragraph(&error.message, BAD, self.width)),
            Some(Ok(losses)) => {
                let title = line(
                    format!("Loss {}, in the unsharded run", words::number(losses.mean())),
                    STRONG,
                );
                let row = self.run.row_in_slot(&losses, rank, slot);
                return Ok([title]
                    .into_iter()
                    .chain(values::token_losses(&losses, row, snapshot.tokenizer(), self.width))
                    .collect());
            }
        };
        Ok(paragraph(reason, FAINT, self.width))
    }
}

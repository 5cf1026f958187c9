//! Loss: the job's log as a curve, and its spikes. A point leads to its step's rows.

use std::path::PathBuf;

use ratatui::layout::{Constraint, Layout, Rect};

use crate::diagnostic::{Diagnostic, Location, Result};
use crate::formats::{Stamp, Touched};
use crate::record::LossLog;
use crate::tui::base::action::Action;
use crate::tui::base::boxes::{Detail, boxed, inner, placeholder};
use crate::tui::base::canvas::Canvas;
use crate::tui::base::event::{Event, Request};
use crate::tui::base::keys::{KeySection, LEFT, RIGHT};
use crate::tui::base::list::{List, moved};
use crate::tui::base::loaded::Generation;
use crate::tui::base::pane::{Pane, PaneBinding, PaneKeys};
use crate::tui::base::scene::Scene;
use crate::view::curve::{self, Curve, MARGIN};
use crate::view::problem;
use crate::view::style::{BAD, FAINT, PLAIN, STRONG};
use crate::view::text::{line, span, window};

type Binding = PaneBinding<LossPane>;

/// The two things that a click can name.
const COLUMNS: usize = 0;
const SPIKES: usize = 1;
const FEWEST_SHOWN: usize = 16;

#[derive(Clone, PartialEq)]
pub struct LogQuery {
    generation: Generation,
    path: PathBuf,
    changes: usize,
}

pub struct Logged {
    query: LogQuery,
    log: Result<LossLog>,
}

#[derive(Default)]
pub struct LossPane {
    /// How often the file has changed.
    pub changes: usize,
    answered: Option<LogQuery>,
    /// The last that could be read. A file that is being written may be broken for a moment.
    log: LossLog,
    fault: Option<Diagnostic>,
    /// `None` follows the highest spike, or else the last point.
    step: Option<usize>,
    /// How many times the steps on the chart have been halved.
    zoom: u32,
}

impl LogQuery {
    /// Also gives the files to watch.
    pub fn answer(self) -> (Logged, Vec<Stamp>) {
        let touched = Touched::default();
        let log = LossLog::read(&self.path, &touched);
        (Logged { query: self, log }, touched.into_stamps())
    }
}

impl LossPane {
    pub fn query(&self, scene: &Scene) -> Option<LogQuery> {
        let path = scene.answers.snapshot()?.log.as_ref()?.value.clone();
        Some(LogQuery { generation: scene.answers.generation()?, path, changes: self.changes })
    }

    pub fn receive(&mut self, Logged { query, log }: Logged) {
        if self.answered.as_ref().is_none_or(|earlier| earlier.path != query.path) {
            *self = Self { changes: self.changes, ..Self::default() };
        }
        self.answered = Some(query);
        self.fault = log.map(|log| self.log = log).err();
    }

    fn selected(&self, scene: &Scene) -> Option<usize> {
        let LossLog { points, spikes, .. } = &self.log;
        let last = self.query(scene).and(points.len().checked_sub(1))?;
        let rise = |&&index: &&usize| points[index].loss / points[index].spike_over.unwrap_or(1.0);
        Some(match self.step {
            Some(step) => points.partition_point(|point| point.step < step).min(last),
            None => *spikes
                .iter()
                .max_by(|one, other| rise(one).abs().total_cmp(&rise(other).abs()))
                .unwrap_or(&last),
        })
    }

    fn select(&mut self, point: Option<usize>) -> Vec<Request> {
        self.step = point
            .and_then(|point| self.log.points.get(point))
            .map(|point| point.step)
            .or(self.step);
        Vec::new()
    }

    fn areas(&self, scene: &Scene) -> [Rect; 2] {
        let list =
            self.log.spikes.len().clamp(1, usize::from(scene.area.height) / 5 + 1) as u16 + 2;
        Layout::vertical([Constraint::Fill(1), Constraint::Length(list)]).areas(scene.area)
    }

    /// With the selected point.
    fn curve(&self, scene: &Scene) -> Option<(Curve<'_>, usize)> {
        let (selected, count) = (self.selected(scene)?, self.log.points.len());
        let shown = window(selected, (count >> self.zoom).max(FEWEST_SHOWN), count);
        Some((Curve::new(&self.log, shown, inner(self.areas(scene)[0]).width.into()), selected))
    }

    fn move_by(&mut self, by: isize, scene: &Scene) -> Vec<Request> {
        let next = self.curve(scene).map(|(curve, here)| match curve.shown.len() > curve.columns {
            true if let Some(column) =
                curve.column_of(here).checked_add_signed(by).filter(|&it| it < curve.columns) =>
            {
                curve.point_at(column)
            }
            _ => moved(here, by, self.log.points.len()),
        });
        self.select(next)
    }

    fn go_to_spike(&mut self, by: isize, scene: &Scene) -> Vec<Request> {
        let (Some(here), spikes) = (self.selected(scene), &self.log.spikes) else {
            return Vec::new();
        };
        let next = match by {
            ..0 => {
                spikes.iter().rev().filter(|&&spike| spike < here).take(by.unsigned_abs()).last()
            }
            _ => spikes.iter().filter(|&&spike| spike > here).take(by.unsigned_abs()).last(),
        };
        self.select(next.copied())
    }

    fn zoom(&mut self, by: i32) -> Vec<Request> {
        self.zoom = self
            .zoom
            .saturating_add_signed(by)
            .min((self.log.points.len() / FEWEST_SHOWN).max(1).ilog2());
        Vec::new()
    }

    fn draw_spikes(&self, selected: usize, area: Rect, canvas: &mut Canvas) {
        let LossLog { points, spikes, .. } = &self.log;
        if spikes.is_empty() {
            return placeholder(
                canvas,
                area,
                "spikes",
                "None: no loss stands far above those before it.",
            );
        }
        let click = |index| Action::Pane(Event::Click { list: SPIKES, index });
        let nearest = spikes.partition_point(|&spike| spike < selected).min(spikes.len() - 1);
        let list = List { click: Some(click), ..List::new("spikes", spikes.len(), Some(nearest)) };
        list.draw(canvas, area, |index| {
            (
                vec![span("! ", BAD), span(curve::describe(&points[spikes[index]]), PLAIN)].into(),
                false,
            )
        });
    }
}

impl Pane for LossPane {
    fn keys(&self, _scene: &Scene) -> PaneKeys<Self> {
        let bindings = [
            Binding::enter("list the step's rows, by their loss").hint("Enter", "its rows"),
            Binding::new("← →  h l", "previous or next point")
                .on(LEFT, |pane, scene| pane.move_by(-1, scene))
                .on(RIGHT, |pane, scene| pane.move_by(1, scene))
                .hint("←→", "step"),
            Binding::up_down("previous or next spike").hint("↑↓", "spike"),
            Binding::new("+  -", "zoom in on the steps around this one, or out")
                .on(['+', '='], |pane, _| pane.zoom(1))
                .on(['-'], |pane, _| pane.zoom(-1))
                .hint("+ -", "zoom"),
        ];
        vec![KeySection::new("The Loss pane", bindings)]
    }

    fn handle(&mut self, event: Event, scene: &Scene) -> Vec<Request> {
        match event {
            Event::Lines(by @ (isize::MIN | isize::MAX)) => self.move_by(by, scene),
            Event::Lines(by) => self.go_to_spike(by, scene),
            Event::Click { list: COLUMNS, index } => self.select(
                self.curve(scene).map(|(curve, _)| curve.point_at(index.min(curve.columns - 1))),
            ),
            Event::Click { index, .. } => self.select(self.log.spikes.get(index).copied()),
            Event::Open => Vec::from_iter(
                self.selected(scene).map(|it| Request::OpenSteps(self.log.steps_of(it))),
            ),
            _ => Vec::new(),
        }
    }

    fn draw(&self, scene: &Scene, canvas: &mut Canvas) {
        let ([chart, list], width) = (self.areas(scene), inner(scene.area).width.into());
        let Some((curve, selected)) = self.curve(scene) else {
            let reason = match (self.query(scene), &self.fault) {
                (None, _) => "No log is named. Set `log` under [job] to a trainer_state.json, to the job's output \
                              folder, or to a CSV or JSONL file with `step` and `loss`. To try one, type :job.log=FILE"
                    .to_owned(),
                (_, Some(fault)) => return boxed(canvas, scene.area, "Loss", problem::in_full(fault, width)),
                (Some(query), None) => format!("There is no loss in {} yet. It is drawn as the job logs it.", query.path.display()),
            };
            return placeholder(canvas, scene.area, "Loss", &reason);
        };
        let (within, steps) = (inner(chart), self.log.steps_of(selected));
        let mut heading = line(curve::describe(&self.log.points[selected]), STRONG);
        let covers = (steps.start() < steps.end())
            .then(|| format!("  covers steps {}-{}", steps.start(), steps.end()));
        heading.extend(covers.map(|text| span(text, FAINT)));
        let heading = self.fault.as_ref().map_or(heading, |fault| problem::one_line(fault, width));
        let loader = scene.answers.snapshot().and_then(|snapshot| snapshot.loader.as_ref().ok());
        let misfit = loader.and_then(|loader| self.log.misfit(loader));
        let warning = misfit.map(|it| problem::in_full(&it, width)).unwrap_or_default();
        let height = usize::from(within.height).saturating_sub(3 + warning.len()).max(1);
        let lines = curve.draw(selected, height);
        let title =
            format!("{}: {}", Location::file(&self.log.path).short(), curve::summary(&self.log));
        boxed(canvas, chart, &title, [warning, vec![heading], lines].concat());
        for (index, column) in within.columns().skip(MARGIN).take(curve.columns).enumerate() {
            canvas.on_click(column, Action::Pane(Event::Click { list: COLUMNS, index }));
        }
        self.draw_spikes(selected, list, canvas);
    }

    fn detail(&self, _scene: &Scene) -> Option<Detail> {
        None
    }

    fn source(&self, scene: &Scene) -> Option<Location> {
        scene.answers.snapshot()?.line_of("job.log").cloned()
    }

    fn selection_to_copy(&self, scene: &Scene) -> Option<String> {
        Some(self.log.points[self.selected(scene)?].step.to_string())
    }

    fn is_waiting(&self, scene: &Scene) -> bool {
        self.query(scene).is_some_and(|query| Some(query) != self.answered)
    }
}

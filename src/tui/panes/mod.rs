//! The five panes, and the boxes and lists that they are drawn with.

pub mod batch;
pub mod data;
pub mod graph;
pub mod layout;
mod list;
mod problems;

use ratatui::layout::{Constraint, Direction, Layout, Margin, Rect};
use ratatui::widgets::{Block, Paragraph};

pub use list::List;

use super::app::App;
use super::canvas::Canvas;
use super::draw::bands;
use super::keys::Action;
use super::search::Pick;
use crate::diagnostic::{Location, Subject, words};
use crate::formats::Datum;
use crate::plan::Mark;
use crate::view::style::{ACCENT, FAINT, PLAIN, STRONG};
use crate::view::tensor;
use crate::view::text::{Line, clip_start, line, paragraph, printable, span};
use crate::workspace::Snapshot;

/// Below this, the header takes two lines and some panes put their details under the list.
pub const WIDE: u16 = 120;
/// Below this, all of them do.
const NARROW: u16 = 70;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Pane {
    #[default]
    Data,
    Batch,
    Layout,
    Graph,
    Problems,
}

/// The box beside or under a pane's list.
struct Detail {
    area: Rect,
    title: String,
    lines: Vec<Line>,
}

impl Pane {
    pub const ALL: [Self; 5] = [Self::Data, Self::Batch, Self::Layout, Self::Graph, Self::Problems];

    pub fn draw(self, app: &App, canvas: &mut Canvas) {
        match self {
            Self::Data => data::draw(app, canvas),
            Self::Batch => batch::draw(app, canvas),
            Self::Layout => layout::draw(app, canvas),
            Self::Graph => graph::draw(app, canvas),
            Self::Problems => problems::draw(app, canvas),
        }
        if let Some(detail) = self.detail(app) {
            let (overflow, area) = (detail.overflow(), detail.area);
            canvas.targets.details = area;
            let scroll = app.selection.detail_scroll.min(overflow);
            boxed(canvas, area, &detail.title, detail.lines.into_iter().skip(scroll).collect());
            let scrolling = if scroll < overflow { " J more " } else { " K back " };
            let zooming = match app.selection.is_zoomed {
                _ if self == Self::Problems => "",
                true => " z shows the list ",
                false if overflow > 0 => " z zoom ",
                false => "",
            };
            let hint = line(
                [if overflow > 0 { scrolling } else { "" }, zooming].concat(),
                ACCENT.not_dim(),
            );
            canvas.render(
                hint.right_aligned(),
                Rect { y: area.bottom() - 1, height: 1, ..inner(area) },
            );
        }
    }

    fn detail(self, app: &App) -> Option<Detail> {
        match self {
            Self::Data => data::detail(app),
            Self::Batch => None,
            Self::Layout => layout::detail(app),
            Self::Graph => graph::detail(app),
            Self::Problems => problems::detail(app),
        }
    }

    /// How many lines of the details do not fit.
    pub fn detail_overflow(self, app: &App) -> usize {
        self.detail(app).map_or(0, |detail| detail.overflow())
    }

    /// The line of a file that lies behind the selection.
    pub fn source(self, app: &App) -> Option<Location> {
        match self {
            Self::Data => data::source(app),
            Self::Batch => batch::source(app),
            Self::Layout => layout::source(app),
            Self::Graph => graph::source(app),
            Self::Problems => problems::selected(app)?.location.map(|at| *at),
        }
    }

    /// The selection, in the form that is most use elsewhere.
    pub fn selected_text(self, app: &App) -> Option<String> {
        let text = match self {
            Self::Data => Datum::from(app.rows.as_ref()?.row.clone()?).to_string(),
            Self::Batch => words::list(&app.batch()?.rows),
            Self::Layout => layout::selected_name(app)?,
            Self::Graph => graph::selected(app).map(|(plan, spot)| plan.mark(spot).name)?,
            Self::Problems => problems::selected(app)?.to_string(),
        };
        Some(printable(&text))
    }

    pub fn detail_text(self, app: &App) -> Option<String> {
        let lines = match self {
            Self::Batch => app.batch.as_ref()?.values.clone().ok()?,
            _ => self.detail(app)?.lines,
        };
        Some(words::join(lines.iter().map(|line| line.to_string().trim_end().to_owned()), "\n"))
    }

    pub fn act(self, app: &mut App, action: Action) {
        match self {
            Self::Data => data::act(app, action),
            Self::Batch => batch::act(app, action),
            Self::Layout => layout::act(app, action),
            Self::Graph => graph::act(app, action),
            Self::Problems => problems::act(app, action),
        };
    }

    pub fn hints(self, app: &App) -> &'static [(&'static str, &'static str)] {
        match self {
            Self::Data if matches!(app.selection.pick, Some(Pick::Search(_))) => {
                &[("↑↓", "row"), ("n N", "match"), ("Esc", "end the search")]
            }
            Self::Data if app.selection.pick.is_some() => &[("↑↓", "row"), ("Esc", "all rows")],
            Self::Data if app.loader().is_some_and(|loader| loader.is_endless()) => {
                &[("↑↓", "row"), ("←→", "task"), ("/", "search")]
            }
            Self::Data => {
                &[("1-5", "pane"), ("↑↓", "row"), ("/", "search"), ("&", "filter"), ("x", "sample")]
            }
            Self::Batch if app.selection.slot.is_some() => {
                &[("↑↓", "slot"), ("←→", "scroll"), ("Enter", "its row"), ("Esc", "fields")]
            }
            Self::Batch if app.batch().is_some_and(|batch| !batch.inputs.is_empty()) => {
                &[("↑↓", "field"), ("a", "by position or name"), ("Enter", "slots")]
            }
            Self::Batch => &[("↑↓", "field"), ("←→", "scroll"), ("Enter", "slots")],
            Self::Layout => &[("↑↓", "tensor"), ("Enter", "jump to it")],
            Self::Graph if app.debugger.goal.is_some() => &[
                ("s", "step"),
                ("n", "over"),
                ("c", "continue"),
                ("S", "back"),
                ("v", "view"),
                ("b", "break"),
                ("w", "watch"),
            ],
            Self::Graph => {
                &[("↑↓", "expr"), ("←→", "fold"), ("c", "run"), ("s", "step"), ("/", "search")]
            }
            Self::Problems => &[("↑↓", "problem"), ("Enter", "jump to it")],
        }
    }
}

impl Detail {
    fn overflow(&self) -> usize {
        self.lines.len().saturating_sub(inner(self.area).height.into())
    }
}

/// Switches pane, and brings the shared selection into view there.
pub fn show(app: &mut App, pane: Pane) {
    match (pane, app.selection.subject.clone()) {
        (Pane::Batch, Some(Subject::Field(name))) => app.selection.field = name,
        (Pane::Graph, Some(Subject::Field(name) | Subject::Tensor(name) | Subject::Op(name)))
            if name != app.selection.expr.name =>
        {
            graph::reveal(app, Mark { name, beside: None })
        }
        _ => {}
    }
    app.selection.is_zoomed &= pane == app.pane;
    (app.pane, app.came_from) = (pane, None);
}

/// Selects `subject` in the pane that shows it best.
pub fn jump(app: &mut App, subject: Subject) {
    let pane = match &subject {
        &Subject::Row { task, row } => {
            (app.selection.task, app.selection.row, app.selection.pick) = (task, row, None);
            return jump_to(app, Pane::Data);
        }
        Subject::Op(name) | Subject::Tensor(name)
            if app.snapshot().is_some_and(|Snapshot { plan, .. }| {
                plan.graph.find(name).is_some()
                    && plan.tensors.iter().all(|tensor| tensor.attr.name != *name)
            }) =>
        {
            Pane::Graph
        }
        _ => Pane::Layout,
    };
    app.selection.subject = Some(subject);
    jump_to(app, pane);
}

pub fn jump_to(app: &mut App, pane: Pane) {
    let from = app.pane;
    show(app, pane);
    app.came_from = Some(from);
}

fn body(app: &App) -> Rect {
    bands(app)[1]
}

/// A list of `percent` of the body, and the details. On a narrow screen they go `narrow`.
fn split(app: &App, percent: u16, narrow: Direction) -> [Rect; 2] {
    let percent = if app.selection.is_zoomed { 0 } else { percent };
    let direction = match app.size.width {
        ..NARROW => Direction::Vertical,
        NARROW..WIDE => narrow,
        _ => Direction::Horizontal,
    };
    Layout::new(direction, [Constraint::Percentage(percent), Constraint::Fill(1)]).areas(body(app))
}

/// The part of a box that text goes in.
pub fn inner(area: Rect) -> Rect {
    area.inner(Margin::new(2, 1))
}

fn outline(canvas: &mut Canvas, area: Rect, title: &str) {
    let title = span(
        format!(" {} ", clip_start(title, usize::from(area.width).saturating_sub(4))),
        STRONG.not_dim(),
    );
    canvas.render(Block::bordered().border_style(FAINT).title(title), area);
}

pub fn boxed(canvas: &mut Canvas, area: Rect, title: &str, lines: Vec<Line>) {
    outline(canvas, area, title);
    canvas.render(Paragraph::new(lines), inner(area));
}

/// Fills the body with the reason why there is nothing to show.
pub fn placeholder(app: &App, canvas: &mut Canvas, title: &str, reason: &str) {
    let body = body(app);
    boxed(canvas, body, title, paragraph(reason, PLAIN, inner(body).width.into()));
}

/// The room for a tensor's details in `area`, leaving lines for the notations under the picture.
fn tensor_frame(app: &App, area: Rect) -> tensor::Frame {
    let within = inner(area);
    let picture_height = usize::from(within.height).saturating_sub(8).clamp(9, 24);
    tensor::Frame { rank: Some(app.cursor().rank), width: within.width.into(), picture_height }
}

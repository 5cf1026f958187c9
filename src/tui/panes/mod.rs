//! The five panes, and the boxes and lists that they are drawn with.

pub mod batch;
pub mod data;
pub mod graph;
mod layout;
mod problems;

use ratatui::Frame;
use ratatui::layout::{Constraint, Direction, Layout, Margin, Rect, Size};
use ratatui::widgets::{Block, Paragraph};

use super::app::App;
use super::keys::Action;
use crate::diagnostic::Subject;
use crate::plan::Mark;
use crate::view::style::{ACCENT, FAINT, NOTICE, PLAIN, STRONG};
use crate::view::tensor;
use crate::view::text::{Line, clip_start, line, paragraph, span, window};
use crate::workspace::Snapshot;

/// Below this, the header takes two lines and some panes put their details under the list.
const WIDE: u16 = 120;
/// The cells before each item of a list, for the cursor and the mark of a change.
const GUTTER: usize = 2;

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

    pub fn draw(self, app: &App, frame: &mut Frame) {
        match self {
            Self::Data => data::draw(app, frame),
            Self::Batch => batch::draw(app, frame),
            Self::Layout => layout::draw(app, frame),
            Self::Graph => graph::draw(app, frame),
            Self::Problems => problems::draw(app, frame),
        }
        if let Some(detail) = self.detail(app) {
            let (overflow, area) = (detail.overflow(), detail.area);
            let scroll = app.selection.detail_scroll.min(overflow);
            boxed(frame, area, &detail.title, detail.lines.into_iter().skip(scroll).collect());
            if overflow > 0 {
                let hint =
                    line(if scroll < overflow { " J more " } else { " K back " }, ACCENT.not_dim())
                        .right_aligned();
                frame.render_widget(hint, Rect { y: area.bottom() - 1, height: 1, ..inner(area) });
            }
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
            Self::Data if app.selection.pick.is_some() => {
                &[("↑↓", "row"), ("n N", "match"), ("Esc", "all rows")]
            }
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
                    && plan.tensors.iter().all(|own| own.attr.name != *name)
            }) =>
        {
            Pane::Graph
        }
        _ => Pane::Layout,
    };
    app.selection.subject = Some(subject);
    jump_to(app, pane);
}

fn jump_to(app: &mut App, pane: Pane) {
    let from = app.pane;
    show(app, pane);
    app.came_from = Some(from);
}

/// The header, the body and the footer.
pub fn bands(size: Size) -> [Rect; 3] {
    let header = Constraint::Length(if size.width < WIDE { 2 } else { 1 });
    Layout::vertical([header, Constraint::Fill(1), Constraint::Length(2)]).areas(Rect::from(size))
}

/// A list of `percent` of the body, and the details. On a narrow screen they go `narrow`.
fn split(size: Size, percent: u16, narrow: Direction) -> [Rect; 2] {
    let direction = if size.width < WIDE { narrow } else { Direction::Horizontal };
    Layout::new(direction, [Constraint::Percentage(percent), Constraint::Fill(1)])
        .areas(bands(size)[1])
}

/// The part of a box that text goes in.
pub fn inner(area: Rect) -> Rect {
    area.inner(Margin::new(2, 1))
}

fn outline(frame: &mut Frame, area: Rect, title: &str) {
    let title = span(
        format!(" {} ", clip_start(title, usize::from(area.width).saturating_sub(4))),
        STRONG.not_dim(),
    );
    frame.render_widget(Block::bordered().border_style(FAINT).title(title), area);
}

pub fn boxed(frame: &mut Frame, area: Rect, title: &str, lines: Vec<Line>) {
    outline(frame, area, title);
    frame.render_widget(Paragraph::new(lines), inner(area));
}

/// Fills the body with the reason why there is nothing to show.
pub fn placeholder(frame: &mut Frame, title: &str, reason: &str) {
    let body = bands(frame.area().as_size())[1];
    boxed(frame, body, title, paragraph(reason, PLAIN, inner(body).width.into()));
}

/// A list of which only the items on screen are made.
struct List<'a> {
    title: &'a str,
    heading: Option<Line>,
    count: usize,
    selected: Option<usize>,
}

impl List<'_> {
    /// The cells that an item may take.
    fn width(area: Rect) -> usize {
        usize::from(area.width).saturating_sub(GUTTER + 3)
    }

    /// `item` gives a line, and whether the last reload changed it.
    fn draw(self, frame: &mut Frame, area: Rect, item: impl Fn(usize) -> (Line, bool)) {
        let within = area.inner(Margin::new(1, 1));
        let heading = self
            .heading
            .map(|heading| [span(" ".repeat(GUTTER), PLAIN)].into_iter().chain(heading).collect());
        let room = usize::from(within.height).saturating_sub(heading.iter().len());
        let row = |index| {
            let ((content, changed), selected) = (item(index), self.selected == Some(index));
            let gutter = [
                span(if selected { "❯" } else { " " }, ACCENT),
                span(if changed { "*" } else { " " }, NOTICE),
            ];
            gutter.into_iter().chain(content).collect::<Line>().style(if selected {
                STRONG
            } else {
                PLAIN
            })
        };
        let rows = window(self.selected.unwrap_or(0), room, self.count).map(row);
        outline(frame, area, self.title);
        frame.render_widget(
            Paragraph::new(heading.into_iter().chain(rows).collect::<Vec<_>>()),
            within,
        );
    }
}

/// The room for a tensor's details in `area`, leaving lines for the notations under the picture.
fn tensor_frame(app: &App, area: Rect) -> tensor::Frame {
    let within = inner(area);
    let picture_height = usize::from(within.height).saturating_sub(8).clamp(9, 24);
    tensor::Frame { rank: Some(app.cursor().rank), width: within.width.into(), picture_height }
}

//! The file's name, the tabs, the selected step and rank, and the device.

use ratatui::layout::Rect;

use crate::diagnostic::{Problems, Severity, words};
use crate::tui::app::App;
use crate::tui::base::action::Action;
use crate::tui::base::canvas::Canvas;
use crate::tui::base::event::PaneId;
use crate::view::style::{self, ACCENT, BAD, FAINT, NOTICE, PLAIN, STRONG};
use crate::view::text::{Line, clip_start, line, span};

pub fn draw(app: &App, problems: &Problems, canvas: &mut Canvas, area: Rect) {
    let path = app.origin.path();
    let name = path.file_name().unwrap_or(path.as_os_str()).to_string_lossy();
    let mut title = line(format!(" {}", clip_start(&name, 24)), STRONG);
    title.push_span(span(if app.is_waiting() { "… " } else { "  " }, NOTICE));
    if app.answers.stale.is_some() {
        let state = if app.answers.shown.is_some() { " stale " } else { " broken " };
        title.extend([span(state, BAD.reversed()), span(" ", PLAIN)]);
    }
    let (first, mut used) = (Rect { height: 1, ..area }, title.width() as u16);
    canvas.render(title, first);
    let mut x = if area.height == 1 { used } else { 0 };
    for pane in PaneId::ALL {
        let tab = tab(pane, pane == app.in_view, problems, area.width < 72);
        let place = Rect::new(x, area.bottom() - 1, tab.width() as u16, 1);
        canvas.render(tab, place);
        canvas.on_click(place, Action::Show(pane));
        x = place.right();
    }
    if area.height == 1 {
        used = x;
    }
    let room = usize::from(area.width.saturating_sub(used));
    let mut positions = [true, false].into_iter().map(|coords| position(app, coords));
    if let Some(fitting) = positions.find(|position| position.width() <= room) {
        canvas.render(fitting.right_aligned(), first);
    }
}

fn tab(pane: PaneId, is_shown: bool, problems: &Problems, is_tight: bool) -> Line {
    let serious = problems.iter().filter(|problem| problem.severity != Severity::Note).count();
    let (count, style) = match problems.first().filter(|_| pane == PaneId::Problems && serious > 0)
    {
        Some(worst) => (format!("({serious})"), style::of(worst.severity)),
        None => (String::new(), PLAIN),
    };
    let name = if is_tight && !is_shown { String::new() } else { format!(" {pane:?}") };
    let style = if is_shown { style.reversed().bold() } else { style };
    vec![span(format!(" {}{name}{count} ", pane as usize + 1), style)].into()
}

fn position(app: &App, coords: bool) -> Line {
    let (Some(snapshot), cursor) = (app.answers.snapshot(), app.scene().cursor()) else {
        return Line::default();
    };
    let mut line = line(" ", PLAIN);
    let mut add = |label: &str, value: usize, rest: String| {
        line.extend([span(label, FAINT), span(value.to_string(), STRONG), span(rest + "  ", FAINT)])
    };
    if cursor.epoch > 0 {
        add("epoch ", cursor.epoch, String::new());
    }
    if app.answers.steps() > 0 {
        let finite = app.answers.loader().filter(|loader| !loader.is_endless());
        let last = finite.map(|loader| format!(" of 0-{}", loader.steps() - 1));
        add("step ", cursor.step, last.unwrap_or_default());
    }
    if let Some(loader) = app.answers.loader().filter(|loader| coords && loader.is_logged()) {
        add("log step ", loader.log_step(cursor), String::new());
    }
    if app.answers.micro_batches(0) > 1 {
        add("micro ", cursor.micro, String::new());
    }
    let mesh = &snapshot.plan.topology.mesh;
    let at = coords.then(|| format!(" ({})", mesh.describe_rank(cursor.rank)));
    add("rank ", cursor.rank, at.unwrap_or_default());
    let device = match app.answers.batch().map(|batch| &batch.device) {
        Some(device) => {
            let held = device.bytes_held().map(|held| words::bytes(held) + " ");
            format!("{device} {}", held.unwrap_or_default())
        }
        None if app.answers.batch_page.is_some() => "cpu ".to_owned(),
        None => String::new(),
    };
    line.push_span(span(device, ACCENT));
    line
}

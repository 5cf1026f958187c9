//! What lies over the panes: the help, the demo's menu, and the prompt's completions.

use ratatui::layout::{Constraint, Rect};
use ratatui::widgets::Clear;

use crate::diagnostic::words;
use crate::tui::app::{App, Overlay};
use crate::tui::base::action::Action;
use crate::tui::base::boxes::{boxed, inner};
use crate::tui::base::canvas::Canvas;
use crate::tui::base::keys::{self, Hint, KeySection};
use crate::tui::base::list::List;
use crate::tui::control::keymap;
use crate::tui::demo::scenarios::SCENARIOS;
use crate::tui::prompt::Prompt;
use crate::view::style::{ACCENT, FAINT, PLAIN, STRONG};
use crate::view::text::{Line, clip_start, fit, line, paragraph, span, table};

const MOST_CANDIDATES: usize = 9;

pub fn draw(app: &App, canvas: &mut Canvas, body: Rect, footer: Rect) {
    match &app.overlay {
        Overlay::None => {}
        Overlay::Help(page) => help(app, canvas, *page),
        Overlay::Menu(selected) => menu(canvas, *selected),
        Overlay::Prompt(prompt) => candidates(prompt, canvas, body, footer),
    }
}

/// Clears a place in the middle of the screen.
fn centre(canvas: &mut Canvas, width: usize, height: usize) -> Rect {
    let [width, height] = [width, height].map(|cells| Constraint::Length(cells as u16));
    let area = canvas.area().centered(width, height);
    canvas.render(Clear, area);
    area
}

fn help(app: &App, canvas: &mut Canvas, page: usize) {
    let section = |section: &KeySection<Action>| {
        let rows = section.bindings.iter().map(|binding| {
            vec![span(fit(binding.label, 16), ACCENT), span(binding.meaning, PLAIN)]
        });
        [vec![line(section.title, STRONG)], table(rows.collect()), vec![Line::default()]].concat()
    };
    let pages = keymap::help_pages(app);
    // A screen that has grown since has fewer pages.
    let page = page.min(pages.len() - 1);
    let mut lines: Vec<_> = pages[page].iter().flat_map(section).collect();
    let title = match page + 1 < pages.len() {
        true => "Keys (? shows more; any other key closes this)",
        false => "Keys (any key closes this)",
    };
    lines.push(line(
        "S(d) sharded on dim d   R replicated   P partial, one for each mesh axis",
        FAINT,
    ));
    lines.push(line("_S(d,n) sharded on dim d after another axis has sharded it n ways", FAINT));
    let width = lines.iter().map(Line::width).max().unwrap_or(0) + 4;
    let area = centre(canvas, width, lines.len() + 2);
    boxed(canvas, area, title, lines);
}

fn menu(canvas: &mut Canvas, selected: usize) {
    let area = centre(canvas, 80, SCENARIOS.len() + 8);
    let (within, count) = (inner(area), SCENARIOS.len());
    let about = "See what each rank gets and holds, and where a sharding plan goes wrong.";
    let mut lines = paragraph(about, PLAIN, within.width.into());
    lines.resize(count + 5, Line::default());
    let hint = |Hint { label, text, .. }| {
        [span(label, ACCENT.bold()), span(format!(" {text}    "), PLAIN)]
    };
    lines.push(keys::hints(&keymap::menu()).into_iter().flat_map(hint).collect());
    boxed(canvas, area, "shardscope", lines);
    canvas.targets = Default::default();
    let list = Rect { y: within.y + 2, height: count as u16 + 2, ..within }.intersection(within);
    let title = "The demo's scenarios";
    List { click: Some(Action::Scenario), ..List::new(title, count, Some(selected)) }.draw(
        canvas,
        list,
        |index| {
            let scenario = &SCENARIOS[index];
            let file =
                format!("{:14}{}", scenario.file, if scenario.is_on_tour { "tour" } else { "" });
            (vec![span(fit(scenario.title, 52), PLAIN), span(file, FAINT)].into(), false)
        },
    );
}

fn candidates(prompt: &Prompt, canvas: &mut Canvas, body: Rect, footer: Rect) {
    let count = prompt.candidates.len();
    let (bottom, height) = (footer.bottom() - 2, count.min(MOST_CANDIDATES) as u16 + 2);
    let y = bottom.saturating_sub(height).max(body.y);
    let area = Rect { y, height: bottom - y, ..body };
    if count == 0 {
        return;
    }
    canvas.render(Clear, area);
    let widest =
        prompt.candidates.iter().take(100).map(|candidate| candidate.text.len()).max().unwrap_or(0);
    let is_bare = prompt.candidates.iter().all(|candidate| candidate.about.is_empty());
    let room = List::width(area) / if is_bare { 1 } else { 2 };
    let title = words::count(count, "completion");
    List::new(&title, count, prompt.chosen).draw(canvas, area, |index| {
        let candidate = &prompt.candidates[index];
        let text = fit(
            &clip_start(&candidate.text, List::width(area)),
            candidate.text.len().max(widest.min(room).min(24)),
        );
        (vec![span(text, PLAIN), span(format!("  {}", candidate.about), FAINT)].into(), false)
    });
}

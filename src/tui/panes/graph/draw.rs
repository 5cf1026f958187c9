//! The list of exprs.

use super::state::GraphPane;
use super::tree::{Tree, is_module};
use crate::diagnostic::words;
use crate::exec::debugger::{Breakpoint, Target};
use crate::tui::base::boxes::placeholder;
use crate::tui::base::canvas::Canvas;
use crate::tui::base::list::List;
use crate::tui::base::scene::Scene;
use crate::view::outline;
use crate::view::style::{ACCENT, BAD, GOOD, PLAIN};
use crate::view::text::{Line, clip, fit, span};

pub fn draw(pane: &GraphPane, scene: &Scene, canvas: &mut Canvas) {
    let Some(Tree { plan, outline, entries, selected }) = pane.tree(scene) else {
        return placeholder(
            canvas,
            scene.area,
            "Exprs",
            "No model is traced. Set `path` under [model] to a model's folder or hub name.",
        );
    };
    let (graph, area, debugger) = (&plan.graph, pane.areas(scene)[0], &pane.debugger);
    let width = List::width(area);
    let (type_width, layout_width) =
        (outline.widths[0].max(14).min(width / 3), outline.widths[1].max(7).min(width / 5));
    let about = if entries[selected].point.is_backward {
        "the backward pass".to_owned()
    } else {
        words::count(graph.parameters(), "parameter")
    };
    let title = format!("{}: {about}", graph.class_name());
    let stop = debugger.ran(scene.answers).map(|ran| &ran.stop);
    let row = |index: usize| {
        let (entry, mark) = (entries[index], plan.mark(entries[index].point));
        let fold = match entry.point.step.is_none() && is_module(graph, entry.point.expr) {
            true if pane.rows.is_open(graph, entry.point.expr) => "▾ ",
            true => "▸ ",
            false => "  ",
        };
        let sign = match mark {
            _ if stop.is_some_and(
                |stop| matches!(&stop.target, Target::At(target) if *target == mark),
            ) =>
            {
                span("▶", GOOD)
            }
            _ if debugger.watches.contains(&mark) => span("◆", ACCENT),
            _ if debugger.breakpoints.contains(&Breakpoint::At(mark)) => span("●", BAD),
            _ => span(" ", PLAIN),
        };
        let (mut line, mut room) =
            (Line::from(sign), width.saturating_sub(type_width + layout_width + 5));
        let label = outline::label(plan, entry, !pane.rows.all_exprs, pane.rows.is_flat);
        for part in [span(" ".repeat(entry.depth) + fold, ACCENT)].into_iter().chain(label) {
            let part = span(clip(&part.content, room), part.style);
            room = room.saturating_sub(part.width());
            line.push_span(part);
        }
        let [kind, layout, mark] = outline.columns(plan, entry);
        let kind = span(format!("{:room$} {} ", "", fit(&kind.content, type_width)), kind.style);
        line.extend([kind, span(fit(&layout.content, layout_width) + " ", layout.style), mark]);
        // What has yet to run is dimmed.
        if stop.is_some_and(|stop| plan.position_after(entry.point) > stop.position) {
            line.spans.iter_mut().skip(1).for_each(|part| part.style = part.style.dim());
        }
        (line, scene.answers.changes.names.contains(&graph.expr(entry.point.expr).name))
    };
    List::new(&title, entries.len(), Some(selected)).draw(canvas, area, row);
}

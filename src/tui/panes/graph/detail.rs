//! The box beside the exprs: the state of the run, and the selected row's layout or values.

use std::sync::atomic::Ordering::Relaxed;

use super::debug::view::View;
use super::debug::work::Ran;
use super::state::GraphPane;
use super::tree::Tree;
use crate::diagnostic::{Severity, words};
use crate::exec::debugger::{Breakpoint, Reason, Target};
use crate::plan::Plan;
use crate::tui::base::boxes::Detail;
use crate::tui::base::scene::Scene;
use crate::view::outline::{Entry, Outline, backward_text};
use crate::view::style::{ACCENT, BAD, FAINT, GOOD, NOTICE, PLAIN};
use crate::view::tensor::{self, Frame};
use crate::view::text::{Line, line, pair, paragraph, span};

pub fn detail(pane: &GraphPane, scene: &Scene) -> Option<Detail> {
    let (Tree { plan, outline, entries, selected }, area) =
        (pane.tree(scene)?, pane.areas(scene)[1]);
    let (entry, frame, debugger) = (entries[selected], scene.tensor_frame(area), &pane.debugger);
    let mut title = plan.graph.expr(entry.point.expr).name.clone();
    if let Some(step) = entry.point.step.map(|step| plan.flow.step(step)) {
        title = step.as_move().map_or(plan.step_name(step), |_| {
            format!("{}: {}", plan.step_name(step), plan.move_name(step))
        });
    }
    let mut lines = Vec::new();
    if debugger.goal.is_some() {
        lines.extend(state(pane, scene, frame.width));
        lines.push(view_tabs(View::all(plan.has_experts()), debugger.view, frame.width));
    }
    let is_current =
        debugger.page.as_ref().is_some_and(|page| page.query.selected == plan.mark(entry.point));
    match (debugger.view, debugger.ran(scene.answers).filter(|_| is_current)) {
        (View::Layout, _) => lines.extend(layout(pane, plan, outline, entry, frame)),
        (_, ran) => lines.extend(ran.iter().flat_map(|ran| ran.detail.clone())),
    }
    Some(Detail::new(area, title, lines))
}

/// Where the run stands and why, what it is run on, and the watches.
fn state(pane: &GraphPane, scene: &Scene, width: usize) -> Vec<Line> {
    let debugger = &pane.debugger;
    let is_moving = pane.is_running(scene)
        && debugger
            .page
            .as_ref()
            .is_none_or(|page| Some(&page.query.goal) != debugger.goal.as_ref());
    let failure = debugger
        .page
        .as_ref()
        .filter(|_| !pane.is_running(scene))
        .and_then(|page| page.outcome.as_ref().err());
    let mut lines = match (debugger.ran(scene.answers), failure) {
        (_, Some(failure)) => return tensor::findings([failure], width),
        (Some(ran), _) if !is_moving => stopped(pane, scene, ran, width),
        _ => vec![line(
            format!(
                "running: step {}; Esc stops it",
                words::thousands(debugger.progress.done.load(Relaxed))
            ),
            NOTICE,
        )],
    };
    if let Some(ran) = debugger.ran(scene.answers) {
        let notes = ran.problems.iter().filter(|problem| problem.severity == Severity::Note);
        let labels = words::join(
            notes.map(|note| note.message.rsplit(": ").next().unwrap_or_default()),
            "; ",
        );
        lines.extend(paragraph(&labels, FAINT, width).into_iter().filter(|_| !labels.is_empty()));
        lines.extend(ran.watches.iter().cloned());
    }
    lines
}

/// Tabs drop out on the left until the `current` one fits.
fn view_tabs(views: &[View], current: View, width: usize) -> Line {
    let names: Vec<_> = views.iter().map(|view| format!(" {view:?}").to_lowercase()).collect();
    let length = |names: &[String]| 1 + names.concat().len();
    let gap = if length(&names) + names.len() <= width { " " } else { "" };
    let last = (current as usize).min(names.len() - 1);
    let first = (0..last).find(|&first| length(&names[first..=last]) <= width).unwrap_or(last);
    let tab = |(name, &view): (&String, _)| {
        span(name.clone() + gap, if view == current { ACCENT.reversed() } else { FAINT })
    };
    [span("v", ACCENT)].into_iter().chain(names.iter().zip(views).skip(first).map(tab)).collect()
}

fn stopped(pane: &GraphPane, scene: &Scene, ran: &Ran, width: usize) -> Vec<Line> {
    let generation = scene.answers.generation();
    let reason = pane
        .debugger
        .reason
        .as_ref()
        .filter(|(of_generation, _)| Some(*of_generation) == generation)
        .map(|(_, reason)| reason);
    let (flow, has_ended) =
        (&ran.plan.flow, matches!(ran.stop.target, Target::End | Target::EndOfBackward));
    let error = ran.problems.first_error().map(|error| error.message.clone());
    let (text, style) = match (reason, error) {
        (Some(Reason::Failed(failure)), _) => (failure.message.clone(), BAD),
        (Some(Reason::Hit(Breakpoint::Divergence)), Some(error)) => {
            (format!("first divergence: {}", error.split_once(": ").unwrap_or_default().1), BAD)
        }
        (Some(Reason::Hit(Breakpoint::NonFinite)), _) => ("the first NaN or Inf".to_owned(), BAD),
        (Some(Reason::Hit(Breakpoint::Collective)), _) => ("at a collective".to_owned(), NOTICE),
        (Some(Reason::Hit(_)), _) => ("at a breakpoint".to_owned(), NOTICE),
        (Some(Reason::Cancelled), _) => ("stopped".to_owned(), NOTICE),
        (_, Some(error)) if has_ended && !ran.is_ahead_of_divergence => {
            (format!("finished, after a divergence at {error}"), BAD)
        }
        _ if !has_ended => ("paused".to_owned(), PLAIN),
        _ if scene.answers.ranks() > 1 => {
            ("finished: every rank agrees with the unsharded run".to_owned(), GOOD)
        }
        _ => ("finished".to_owned(), GOOD),
    };
    let is_backward = ran.stop.position > flow.forward_len;
    let (done, all) = if is_backward {
        (ran.stop.position - flow.forward_len, flow.steps.len() - flow.forward_len)
    } else {
        (ran.stop.position, flow.forward_len)
    };
    let next = if ran.stop.target == Target::End && flow.steps.len() > flow.forward_len {
        "; c runs the backward pass"
    } else {
        ""
    };
    paragraph(
        &format!("▶ {}{done}/{all}  {text}{next}", if is_backward { "backward " } else { "" }),
        style,
        width,
    )
}

fn layout(
    pane: &GraphPane,
    plan: &Plan,
    outline: &Outline,
    entry: Entry,
    frame: Frame,
) -> Vec<Line> {
    let (graph, id, width, tensor) =
        (&plan.graph, entry.point.expr, frame.width, entry.tensor(plan));
    let (expr, marked) = (
        graph.expr(id),
        plan.marks()
            .filter(|(at, _)| *at == id && !entry.point.is_backward)
            .map(|(_, finding)| finding),
    );
    let marked = marked.chain(outline.finding(entry.point).filter(|_| entry.point.is_backward));
    let mut lines = tensor::findings(
        marked.filter(|finding| {
            tensor.as_ref().is_none_or(|tensor| !tensor.findings.contains(finding))
        }),
        width,
    );
    let step = entry.point.step.map(|step| plan.flow.step(step));
    if let Some(step) = step.filter(|step| step.as_move().is_none()) {
        lines.extend(pair("backward", backward_text(plan, step, entry.point.output), PLAIN, width));
        lines.extend(pair("of", graph.short_text(id), PLAIN, width));
    } else if let Some(step) = step {
        let [from, to] = [step.inputs[0], step.outputs[0]].map(|value| plan.flow.value(value));
        let [before, after] = [from, to].map(|value| {
            format!("{}, {}", value.layout.short(&plan.grid), words::bytes(plan.local_bytes(value)))
        });
        lines.extend(pair(
            "moves",
            format!("{} {}", plan.value_label(step.inputs[0]), graph.node(from.node).kind),
            PLAIN,
            width,
        ));
        lines.extend(pair("on each rank", format!("{before} → {after}"), PLAIN, width));
    } else {
        let text = if pane.rows.all_exprs { graph.expr_text(id) } else { graph.short_text(id) };
        lines.extend(pair(expr.kind.name(), text, PLAIN, width));
        lines.extend(pair("gives", graph.outputs_text(id), PLAIN, width));
        lines.extend(expr.source.iter().flat_map(|source| pair("source", source, PLAIN, width)));
        lines.extend(
            expr.rule().iter().flat_map(|rule| pair("factors", rule.to_string(), PLAIN, width)),
        );
    }
    let above = lines.len() + 2;
    lines.extend(tensor.iter().flat_map(|tensor| tensor::tensor(tensor, frame.less(above))));
    if let Some(op) = plan.op(id).filter(|_| entry.point.step.is_none()) {
        lines.push(Line::default());
        lines.extend(tensor::op(&op, width));
    }
    lines
}

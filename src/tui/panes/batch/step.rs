//! The whole step: every data rank's microbatches, over the text of the selected one.

use ratatui::layout::{Constraint, Layout};

use crate::data::StepBatch;
use crate::layout::AxisRole;
use crate::tui::base::action::Action;
use crate::tui::base::boxes::{boxed, inner, placeholder};
use crate::tui::base::canvas::Canvas;
use crate::tui::base::event::{Event, Request};
use crate::tui::base::list::{List, moved};
use crate::tui::base::scene::Scene;
use crate::view::{problem, step};

fn batches<'a>(scene: &Scene<'a>) -> Option<&'a [StepBatch]> {
    scene.answers.batch_page.as_ref()?.step.as_ref()?.as_deref().ok()
}

/// The batch that the cursor's rank gets, which its tensor and pipeline peers get too.
fn selected(scene: &Scene) -> Option<usize> {
    let (mesh, cursor) = (&scene.answers.loader()?.topology.mesh, scene.cursor());
    let replica = |rank| (rank < mesh.ranks()).then(|| mesh.coord_on(rank, AxisRole::Data));
    let is_selected = |batch: &StepBatch| {
        batch.micro == cursor.micro && replica(batch.rank) == replica(cursor.rank)
    };
    batches(scene)?.iter().position(is_selected)
}

pub fn navigate(event: &Event, scene: &Scene) -> Vec<Request> {
    let batches = batches(scene).unwrap_or_default();
    let index = match *event {
        Event::Lines(by) => moved(selected(scene).unwrap_or(0), by, batches.len()),
        Event::Click { index, .. } => index,
        _ => return Vec::new(),
    };
    let select =
        |it: &StepBatch| vec![Request::SelectRank(it.rank), Request::SelectMicro(it.micro)];
    batches.get(index).map(select).unwrap_or_default()
}

pub fn draw(scene: &Scene, canvas: &mut Canvas) {
    let (body, page) = (scene.area, scene.answers.batch_page.as_ref());
    let step = page.and_then(|page| page.step.as_ref().map(|step| (page, step)));
    let shown = step.filter(|(page, _)| Some(page.generation) == scene.answers.generation());
    let (page, batches, loader) = match shown.zip(scene.answers.loader()) {
        Some(((page, Ok(batches)), loader)) => (page, batches, loader),
        Some(((_, Err(error)), _)) => {
            return boxed(
                canvas,
                body,
                "No step",
                problem::in_full(error, inner(body).width.into()),
            );
        }
        None => return placeholder(canvas, body, "The step", "Building every rank's batches."),
    };
    let height = (batches.len() + 3).min(usize::from(body.height) * 2 / 3);
    let [top, text] =
        Layout::vertical([Constraint::Length(height as u16), Constraint::Fill(1)]).areas(body);
    let lines = step::batches(batches, loader, List::width(top));
    let list = List {
        title: &format!("Step {} on all ranks: {}", scene.cursor().step, step::totals(batches)),
        heading: lines.first().cloned(),
        count: batches.len(),
        selected: selected(scene),
        click: Some(|index| Action::Pane(Event::Click { list: 0, index })),
    };
    list.draw(canvas, top, |index| (lines[index + 1].clone(), false));
    let lines = match &page.batch {
        Ok(_) => [page.gallery.lines.clone(), page.text.clone()].concat(),
        Err(error) => problem::in_full(error, inner(text).width.into()),
    };
    boxed(canvas, text, "As text", lines);
}

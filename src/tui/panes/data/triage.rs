//! What the keys do to the rows: sampling, sorting, scoring, marking and saving them.

use std::sync::Arc;

use roaring::RoaringBitmap;

use super::listing::{Order, Pick, SortKey};
use super::marks::{Marks, SaveQuery};
use super::state::{Beside, DataPane};
use crate::config::resolve_path;
use crate::data::Task;
use crate::tui::base::event::{PaneId, Request};
use crate::tui::base::scene::Scene;
use crate::tui::base::scoring::ScoreScope;

fn notice(text: &str) -> Vec<Request> {
    vec![Request::Notice(text.to_owned())]
}

impl DataPane {
    pub(super) fn sample(&mut self) -> Vec<Request> {
        let seed = match self.pick {
            Some(Pick::Sample(last)) => last.wrapping_add(1),
            _ => 0,
        };
        self.pick = Some(Pick::Sample(seed));
        vec![Request::Focus(PaneId::Data), Request::Unzoom]
    }

    /// Goes through the findings that rows have, then the marked rows, and then back to all rows.
    pub(super) fn next_finding(&mut self, scene: &Scene) -> Vec<Request> {
        let Some(task) = self.task(scene) else { return Vec::new() };
        let mut picks = Vec::new();
        for problem in scene.problems().iter() {
            let pick = Pick::Faulty(problem.code);
            if !problem.rows.is_empty() && task.is_subject_of(problem) && !picks.contains(&pick) {
                picks.push(pick);
            }
        }
        picks.extend(self.marked(task).map(|rows| Pick::Marked(rows.clone())));
        let is_shown = |pick: &Pick| match (pick, &self.pick) {
            (Pick::Marked(_), Some(Pick::Marked(_))) => true,
            (pick, shown) => Some(pick) == shown.as_ref(),
        };
        match picks.iter().position(is_shown) {
            _ if picks.is_empty() => notice("no row has a finding so far"),
            here => self.set_pick(picks.get(here.map_or(0, |here| here + 1)).cloned()),
        }
    }

    pub(super) fn next_order(&mut self, scene: &Scene) -> Vec<Request> {
        let has_losses = self
            .task(scene)
            .and_then(|it| scene.answers.scores(it))
            .is_some_and(|it| !it.is_empty());
        let key = match self.order.as_ref().map(|order| &order.key) {
            None => Some(SortKey::Length),
            Some(SortKey::Length) => Some(SortKey::Trained),
            Some(SortKey::Trained) if has_losses => Some(SortKey::Loss),
            Some(_) => None,
        };
        self.sort_by(key)
    }

    /// Figures go from the highest down, and a column from its lowest value up.
    pub(super) fn sort_by(&mut self, key: Option<SortKey>) -> Vec<Request> {
        self.order =
            key.map(|key| Order { is_descending: !matches!(key, SortKey::Column(_)), key });
        vec![Request::Unzoom]
    }

    pub(super) fn reverse(&mut self, _scene: &Scene) -> Vec<Request> {
        self.order.iter_mut().for_each(|order| order.is_descending ^= true);
        Vec::new()
    }

    pub(super) fn score(&mut self, scene: &Scene) -> Vec<Request> {
        let Some(listed) =
            self.listed(scene).filter(|_| self.pick.is_none() || self.found(scene).is_some())
        else {
            return notice("there are no rows to score yet");
        };
        let scope = ScoreScope::Rows { task: listed.task.index, rows: listed.all() };
        self.order = Some(Order { key: SortKey::Loss, is_descending: true });
        vec![Request::Score(scope)]
    }

    pub(super) fn marks_of(&self, task: &Task) -> Option<&Marks> {
        self.marks.iter().find(|marks| marks.are_of(task))
    }

    pub(super) fn marked(&self, task: &Task) -> Option<&Arc<RoaringBitmap>> {
        self.marks_of(task).map(|marks| &marks.rows).filter(|rows| !rows.is_empty())
    }

    pub(super) fn mark(&mut self, all_shown: bool, scene: &Scene) -> Vec<Request> {
        // Until a filter has its answer the list has all rows, which are not what was meant.
        let is_ready =
            !scene.answers.is_preview() && (self.pick.is_none() || self.found(scene).is_some());
        let (Some(task), Some(listed)) =
            (self.task(scene), self.listed(scene).filter(|it| is_ready && it.count > 0))
        else {
            return notice("there are no rows to mark yet");
        };
        let (rows, reason) = match self.found(scene).filter(|_| self.pick.is_some()) {
            _ if !all_shown => {
                (RoaringBitmap::from([listed.row(listed.selected) as u32]).into(), None)
            }
            Some(found) => (found.rows.clone(), found.reason.clone()),
            None => (listed.all(), None),
        };
        self.marks.retain(|marks| marks.task != task.index || marks.are_of(task));
        if self.marks_of(task).is_none() {
            self.marks.push(Marks::none(task));
        }
        self.marks
            .iter_mut()
            .filter(|marks| marks.task == task.index)
            .for_each(|it| it.toggle(rows.clone(), reason.clone(), task));
        if all_shown { Vec::new() } else { self.move_by(1, scene) }
    }

    pub(super) fn unmark_all(&mut self, scene: &Scene) -> Vec<Request> {
        let task = self.task(scene).map(|task| task.index);
        self.marks.retain(|marks| Some(marks.task) != task);
        Vec::new()
    }

    pub(super) fn save(&mut self, only_marked: bool, name: &str, scene: &Scene) -> Vec<Request> {
        let Some(task) =
            self.task(scene).filter(|_| !scene.answers.is_preview() && self.saving.is_none())
        else {
            return notice("nothing is saved while the data is read, or another file is written");
        };
        let Some(marked) = self.marked(task).map(|rows| (**rows).clone()) else {
            return notice("nothing is saved: the data has changed, and so its marks are gone");
        };
        let rows = if only_marked { marked } else { task.all_rows() - marked };
        let path = resolve_path("".as_ref(), name);
        self.saving = Some(SaveQuery { file: task.file.clone(), rows: rows.into(), path });
        notice(&format!("saving {name}"))
    }

    pub(super) fn toggle(&mut self, beside: Beside) -> Vec<Request> {
        self.beside = if self.beside == beside { Beside::Row } else { beside };
        Vec::new()
    }
}

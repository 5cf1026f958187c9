//! Which rows are listed and which is selected, and what the workers are asked for.

use ratatui::layout::{Direction, Rect};

use super::pick::{Pick, PickQuery, Picked};
use super::rows::{RowsPage, RowsQuery};
use crate::data::Task;
use crate::diagnostic::Code;
use crate::tui::base::boxes::inner;
use crate::tui::base::event::{PaneId, Request};
use crate::tui::base::list::moved;
use crate::tui::base::scene::Scene;
use crate::view::text::window;

#[derive(Default)]
pub struct DataPane {
    task: usize,
    row: usize,
    pub(super) pick: Option<Pick>,
    picked: Option<Picked>,
    pub page: Option<RowsPage>,
}

/// The rows in the list: all of a task's, or those that a filter or a sample leaves.
pub struct Listed<'a> {
    pub task: &'a Task,
    pub only: Option<&'a [u32]>,
    pub count: usize,
    pub selected: usize,
}

impl Listed<'_> {
    pub fn row(&self, index: usize) -> usize {
        self.only.map_or(index, |rows| rows.get(index).map_or(usize::MAX, |&row| row as usize))
    }
}

pub fn areas(scene: &Scene) -> [Rect; 2] {
    scene.split(42, Direction::Horizontal)
}

impl DataPane {
    pub fn task<'a>(&self, scene: &Scene<'a>) -> Option<&'a Task> {
        let tasks = scene.answers.tasks();
        tasks.get(moved(self.task, 0, tasks.len()))
    }

    pub fn select(&mut self, task: usize, row: usize) {
        (self.task, self.row, self.pick) = (task, row, None);
    }

    pub fn list_faulty_rows(&mut self, code: Code) {
        self.pick = Some(Pick::Faulty(code));
    }

    pub fn rows_query(&self, scene: &Scene) -> Option<RowsQuery> {
        let (listed, [list, detail]) = (self.listed(scene)?, areas(scene));
        let around = window(listed.selected, 2 * usize::from(list.height), listed.count);
        Some(RowsQuery {
            generation: scene.answers.generation()?,
            task: listed.task.index,
            row: listed.row(listed.selected),
            rows: around.map(|index| listed.row(index)).collect(),
            list_width: list.width.into(),
            detail_width: inner(detail).width.into(),
        })
    }

    pub fn pick_query(&self, scene: &Scene) -> Option<PickQuery> {
        PickQuery::new(self.pick.clone()?, self.task(scene)?.index, scene)
    }

    pub fn receive_picked(&mut self, picked: Picked, scene: &Scene) {
        if Some(&picked.query) != self.pick_query(scene).as_ref() {
            return;
        }
        let old = self.picked.replace(picked);
        // The same pick is found again after each reload, which must not move the selection.
        if old.is_none_or(|old| Some(old.query.pick) != self.pick) {
            self.row = self.next_match(0, scene).unwrap_or(self.row);
        }
    }

    /// The rows that the current search, filter or sample has found, once it has.
    pub(super) fn found(&self, scene: &Scene) -> Option<&[u32]> {
        let picked = self.picked.as_ref()?;
        (Some(&picked.query) == self.pick_query(scene).as_ref()).then_some(&picked.rows)
    }

    pub(super) fn is_searching(&self) -> bool {
        matches!(self.pick, Some(Pick::Search(_)))
    }

    pub(super) fn listed<'a>(&'a self, scene: &Scene<'a>) -> Option<Listed<'a>> {
        let task = self.task(scene)?;
        let only = self.found(scene).filter(|_| !self.is_searching());
        let (count, index) = only.map_or((task.file.len(), self.row), |rows| {
            (rows.len(), rows.partition_point(|&row| (row as usize) < self.row))
        });
        Some(Listed { task, only, count, selected: moved(index, 0, count) })
    }

    pub(super) fn page_of(&self, task: &Task) -> Option<&RowsPage> {
        self.page.as_ref().filter(|page| page.query.task == task.index)
    }

    /// The next or previous row that was found, going round at the ends. With 0, the selected one counts.
    fn next_match(&self, by: isize, scene: &Scene) -> Option<usize> {
        let (rows, current) = (self.found(scene)?, self.row);
        let row = match by {
            ..0 => {
                rows[..rows.partition_point(|&row| (row as usize) < current)].last().or(rows.last())
            }
            _ => rows
                .get(rows.partition_point(|&row| (row as usize) < current + by as usize))
                .or(rows.first()),
        };
        row.map(|&row| row as usize)
    }

    pub(super) fn move_by(&mut self, by: isize, scene: &Scene) -> Vec<Request> {
        if let Some(listed) = self.listed(scene).filter(|listed| listed.count > 0) {
            (self.task, self.row) =
                (listed.task.index, listed.row(moved(listed.selected, by, listed.count)));
        }
        Vec::new()
    }

    pub(super) fn change_task(&mut self, by: isize, scene: &Scene) -> Vec<Request> {
        if let Some(task) = self.task(scene) {
            self.task = moved(task.index, by, scene.answers.tasks().len());
        }
        Vec::new()
    }

    pub(super) fn go_to_match(&mut self, by: isize, scene: &Scene) -> Vec<Request> {
        if let (Some(task), Some(row)) = (self.task(scene), self.next_match(by, scene)) {
            (self.task, self.row) = (task.index, row);
        }
        Vec::new()
    }

    pub(super) fn set_pick(&mut self, pick: Option<Pick>) -> Vec<Request> {
        self.pick = pick;
        vec![Request::Focus(PaneId::Data)]
    }

    pub(super) fn sample(&mut self) -> Vec<Request> {
        let seed = match self.pick {
            Some(Pick::Sample(last)) => last.wrapping_add(1),
            _ => 0,
        };
        self.pick = Some(Pick::Sample(seed));
        vec![Request::Focus(PaneId::Data), Request::Unzoom]
    }
}

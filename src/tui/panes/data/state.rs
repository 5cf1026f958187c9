//! Which rows are listed and which is selected, and what the workers are asked for.

use std::ops::RangeInclusive;
use std::sync::Arc;

use ratatui::layout::{Direction, Rect};
use roaring::RoaringBitmap;

use super::listing::{Found, ListQuery, Listing, Order, Pick, SortKey};
use super::marks::{Marks, SaveQuery};
use super::rows::{RowsPage, RowsQuery};
use crate::data::Task;
use crate::diagnostic::Code;
use crate::tui::base::boxes::inner;
use crate::tui::base::event::{PaneId, Request};
use crate::tui::base::list::moved;
use crate::tui::base::scene::Scene;
use crate::view::text::window;

/// What the box beside the list shows.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Beside {
    #[default]
    Row,
    Stats,
    Command,
}

#[derive(Default)]
pub struct DataPane {
    task: usize,
    row: usize,
    /// Where that row is in a sorted list.
    place: usize,
    pub(super) pick: Option<Pick>,
    pub(super) order: Option<Order>,
    listing: Option<Listing>,
    pub(super) marks: Vec<Marks>,
    pub(super) beside: Beside,
    pub saving: Option<SaveQuery>,
    pub page: Option<RowsPage>,
}

/// The rows in the list: all of a task's, or those that a filter or a sample leaves.
pub struct Listed<'a> {
    pub task: &'a Task,
    pub only: Option<&'a Arc<RoaringBitmap>>,
    sorted: Option<&'a [u32]>,
    pub count: usize,
    pub selected: usize,
}

impl Listed<'_> {
    pub fn row(&self, index: usize) -> usize {
        let row = match (self.sorted, self.only) {
            (Some(sorted), _) => sorted.get(index).copied(),
            (None, Some(only)) => only.select(index as u32),
            (None, None) => return index,
        };
        row.map_or(usize::MAX, |row| row as usize)
    }

    pub fn all(&self) -> Arc<RoaringBitmap> {
        self.only.cloned().unwrap_or_else(|| self.task.all_rows().into())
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
        (self.task, self.row, self.pick, self.order, self.beside) =
            (task, row, None, None, Beside::Row);
    }

    pub fn list_faulty_rows(&mut self, code: Code) {
        self.pick = Some(Pick::Faulty(code));
    }

    pub fn list_steps(&mut self, task: usize, steps: RangeInclusive<usize>, by_loss: bool) {
        self.select(task, 0);
        self.pick = Some(Pick::Steps(steps));
        self.order = by_loss.then_some(Order { key: SortKey::Loss, is_descending: true });
    }

    pub fn rows_query(&self, scene: &Scene) -> Option<RowsQuery> {
        let (listed, [list, detail]) = (self.listed(scene)?, areas(scene));
        let around = window(listed.selected, 2 * usize::from(list.height), listed.count);
        let row = listed.row(listed.selected);
        Some(RowsQuery {
            generation: scene.answers.generation()?,
            task: listed.task.index,
            row,
            is_scored: scene
                .answers
                .scores(listed.task)
                .is_some_and(|it| it.in_full(row).is_some()),
            rows: around.map(|index| listed.row(index)).collect(),
            first_column: self.order.as_ref().and_then(|order| match &order.key {
                SortKey::Column(column) => Some(column.clone()),
                _ => None,
            }),
            list_width: list.width.into(),
            detail: inner(detail).as_size(),
        })
    }

    pub fn list_query(&self, scene: &Scene) -> Option<ListQuery> {
        ListQuery::new(self.pick.clone(), self.order.clone(), self.task(scene)?, scene)
    }

    pub(super) fn awaits_list(&self, scene: &Scene) -> bool {
        self.list_query(scene)
            .is_some_and(|query| self.listing.as_ref().is_none_or(|it| it.query != query))
    }

    pub fn receive(&mut self, listing: Listing, scene: &Scene) -> Vec<Request> {
        if !self.list_query(scene).is_some_and(|query| query.is_like(&listing.query)) {
            return Vec::new();
        } else if let Err(fault) = &listing.found {
            if self.order.take().is_none() {
                self.pick = None;
            }
            let help = fault.help.as_ref().map(|help| format!("; {help}"));
            return vec![Request::Notice(fault.message.clone() + &help.unwrap_or_default())];
        }
        let old = self.listing.replace(listing).map(|old| old.query);
        // The same rows are found again after each reload, which must not move the selection.
        let is_new_pick = old.as_ref().is_none_or(|old| old.pick != self.pick);
        let is_new_order = old.is_none_or(|old| old.order != self.order);
        if let Some(sorted) = self.found(scene).and_then(|found| found.sorted.as_deref()) {
            let goes_to_top =
                is_new_order || self.place == 0 || (is_new_pick && !self.is_searching());
            let place = sorted
                .iter()
                .position(|&row| row as usize == self.row)
                .filter(|_| !goes_to_top)
                .unwrap_or(0);
            (self.row, self.place) = (sorted.get(place).map_or(0, |&row| row as usize), place);
        }
        if is_new_pick && self.is_searching() {
            return self.go_to_match(0, scene);
        } else if is_new_pick && let Some(Found { rows, sorted: None, .. }) = self.found(scene) {
            self.row = rows
                .range(self.row as u32..)
                .next()
                .or(rows.min())
                .map_or(self.row, |row| row as usize);
        }
        Vec::new()
    }

    /// What the current search, filter or order has found, once it has.
    pub(super) fn found(&self, scene: &Scene) -> Option<&Found> {
        let listing = self.listing.as_ref()?;
        listing
            .found
            .as_ref()
            .ok()
            .filter(|_| self.list_query(scene).is_some_and(|it| it.is_like(&listing.query)))
    }

    pub(super) fn is_searching(&self) -> bool {
        matches!(self.pick, Some(Pick::Search(_)))
    }

    pub(super) fn listed<'a>(&'a self, scene: &Scene<'a>) -> Option<Listed<'a>> {
        let (task, found) = (self.task(scene)?, self.found(scene));
        let only =
            found.filter(|_| self.pick.is_some() && !self.is_searching()).map(|found| &found.rows);
        let sorted = found.and_then(|found| found.sorted.as_deref());
        let (count, index) = match (sorted, only) {
            (Some(sorted), _) => (sorted.len(), self.place),
            (None, Some(only)) => {
                (only.len() as usize, only.range_cardinality(..self.row as u32) as usize)
            }
            (None, None) => (task.file.len(), self.row),
        };
        Some(Listed { task, only, sorted, count, selected: moved(index, 0, count) })
    }

    pub(super) fn page_of(&self, task: &Task) -> Option<&RowsPage> {
        self.page.as_ref().filter(|page| page.query.task == task.index)
    }

    pub(super) fn move_by(&mut self, by: isize, scene: &Scene) -> Vec<Request> {
        if let Some(listed) = self.listed(scene).filter(|listed| listed.count > 0) {
            let place = moved(listed.selected, by, listed.count);
            (self.task, self.row, self.place) = (listed.task.index, listed.row(place), place);
        }
        self.beside = Beside::Row;
        Vec::new()
    }

    pub(super) fn change_task(&mut self, by: isize, scene: &Scene) -> Vec<Request> {
        if let Some(task) = self.task(scene) {
            self.task = moved(task.index, by, scene.answers.tasks().len());
            self.pick.take_if(|pick| matches!(pick, Pick::Marked(_)));
        }
        Vec::new()
    }

    /// To the next or previous row that was found, going round at the ends. With 0, the selected one counts.
    pub(super) fn go_to_match(&mut self, by: isize, scene: &Scene) -> Vec<Request> {
        let Some((listed, found)) = self.listed(scene).zip(self.found(scene)) else {
            return Vec::new();
        };
        let (count, here) = (listed.count as isize, listed.selected as isize);
        let places = (0..count)
            .map(|away| (here + by + if by < 0 { -away } else { away }).rem_euclid(count));
        let next = places
            .take(if found.rows.is_empty() { 0 } else { usize::MAX })
            .find(|&place| found.rows.contains(listed.row(place as usize) as u32));
        next.map_or_else(Vec::new, |place| self.move_by(place - here, scene))
    }

    pub(super) fn set_pick(&mut self, pick: Option<Pick>) -> Vec<Request> {
        (self.pick, self.beside) = (pick, Beside::Row);
        vec![Request::Focus(PaneId::Data), Request::ForgetScored]
    }
}

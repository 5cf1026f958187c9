//! Mesh: every rank as a cell. Moving over it picks the rank, and lights up its groups.

use ratatui::layout::{Constraint, Layout, Offset, Rect};

use crate::data::{Cursor, StepBatch};
use crate::diagnostic::{Location, Subject, words};
use crate::layout::{AxisRole, Sharding};
use crate::tui::base::action::Action;
use crate::tui::base::boxes::{Detail, boxed, inner};
use crate::tui::base::canvas::Canvas;
use crate::tui::base::event::{Event, PaneId, Request};
use crate::tui::base::keys::{KeySection, LEFT, RIGHT};
use crate::tui::base::list::moved;
use crate::tui::base::loaded::{Generation, Shown};
use crate::tui::base::pane::{Pane, PaneBinding, PaneKeys};
use crate::tui::base::scene::Scene;
use crate::view::catalog::Leaf;
use crate::view::mesh::{self, Arrangement, Paint};
use crate::view::style::{ACCENT, FAINT};
use crate::view::text::{Line, line, span};
use crate::workspace::Snapshot;

type Binding = PaneBinding<MeshPane>;

/// The variant's name is the tab's.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Colouring {
    #[default]
    Slice,
    Memory,
    Rows,
    Verdict,
    Collective,
}

#[derive(Clone, PartialEq)]
pub struct StepQuery {
    generation: Generation,
    cursor: Cursor,
}

pub struct StepRows {
    query: StepQuery,
    batches: Vec<StepBatch>,
}

#[derive(Default)]
pub struct MeshPane {
    colouring: Colouring,
    collective: usize,
    pub rows: Option<StepRows>,
}

impl StepQuery {
    pub fn answer(self, snapshot: &Snapshot) -> StepRows {
        let batches = snapshot
            .loader
            .as_ref()
            .ok()
            .and_then(|loader| loader.whole_step(self.cursor, true).ok());
        StepRows { query: self, batches: batches.unwrap_or_default() }
    }
}

fn areas(scene: &Scene) -> [Rect; 2] {
    let about = if scene.area.height < 20 { 5 } else { 6 };
    Layout::vertical([Constraint::Fill(1), Constraint::Length(about)]).areas(scene.area)
}

fn arrangement<'a>(scene: &Scene<'a>) -> Option<Arrangement<'a>> {
    let room = inner(areas(scene)[0]);
    Some(Arrangement::new(
        &scene.answers.snapshot()?.plan.topology.mesh,
        (room.width.into(), room.height.into()),
    ))
}

/// The selected tensor, or else the first of a layer that is sharded, a matrix if there is one.
fn leaf(Shown { snapshot, catalog, .. }: &Shown, scene: &Scene) -> Option<Leaf> {
    let is_sharded = |leaf: &Leaf| {
        leaf.sharding(snapshot).is_some_and(|it| (0..it.shape.len()).any(|dim| it.pieces(dim) > 1))
    };
    let of_layer = catalog.layers.iter().take(1).flat_map(|layer| layer.leaves.iter().copied());
    let selected = scene
        .selection
        .subject
        .as_ref()
        .and_then(|subject| catalog.find(subject))
        .map(|(leaf, _)| leaf);
    let has_layout = |leaf: &Leaf| leaf.sharding(snapshot).is_some();
    let is_matrix = |leaf: &Leaf| leaf.sharding(snapshot).is_some_and(|it| it.shape.len() > 1);
    (selected.filter(has_layout))
        .or_else(|| of_layer.clone().filter(is_matrix).find(is_sharded))
        .or_else(|| of_layer.chain(catalog.distinct()).find(is_sharded))
        .or_else(|| catalog.distinct().find(has_layout))
}

/// The tensor to colour by, and then the same one in a layer of each other stage.
fn tensors(
    shown @ Shown { snapshot, catalog, .. }: &Shown,
    scene: &Scene,
) -> Vec<(String, Sharding)> {
    let unlisted = match &scene.selection.subject {
        Some(Subject::Field(name)) => {
            let fields = scene.answers.batch().into_iter().flat_map(|batch| &batch.fields);
            fields
                .filter(|field| field.name == *name)
                .find_map(|field| Some((name.clone(), field.global.clone().ok()?)))
        }
        Some(subject @ (Subject::Tensor(name) | Subject::Op(name)))
            if catalog.find(subject).is_none() =>
        {
            snapshot
                .plan
                .tensor_named(name)
                .and_then(|tensor| Some((name.clone(), tensor.sharding()?)))
        }
        _ => None,
    };
    let Some(leaf) = leaf(shown, scene).filter(|_| unlisted.is_none()) else {
        return Vec::from_iter(unlisted);
    };
    let alike =
        catalog.find(&leaf.subject(snapshot)).into_iter().flat_map(|found| catalog.alike(found));
    let mesh = &snapshot.plan.topology.mesh;
    let mut has_one = vec![false; mesh.size_of(AxisRole::Pipeline)];
    let is_first_on_its_stage = |leaf: &Leaf| {
        leaf.first_rank(snapshot).is_some_and(|rank| {
            !std::mem::replace(&mut has_one[mesh.coord_on(rank, AxisRole::Pipeline)], true)
        })
    };
    let leaves = [leaf].into_iter().chain(alike).filter(is_first_on_its_stage);
    leaves
        .filter_map(|leaf| Some((leaf.name(snapshot).to_owned(), leaf.sharding(snapshot)?)))
        .collect()
}

impl MeshPane {
    /// Those that the config has something for.
    fn colourings(scene: &Scene) -> Vec<Colouring> {
        let shown = scene.answers.shown.as_ref();
        let has_tensor = shown.is_some_and(|it| leaf(it, scene).is_some())
            || (scene.answers.batch().is_some()
                && matches!(scene.selection.subject, Some(Subject::Field(_))));
        let all = [
            (Colouring::Slice, has_tensor),
            (Colouring::Memory, shown.is_some_and(|it| it.snapshot.plan.graph.has_model())),
            (Colouring::Rows, true),
            (Colouring::Verdict, true),
            (
                Colouring::Collective,
                shown.is_some_and(|it| !mesh::exchanges(&it.snapshot.costs).is_empty()),
            ),
        ];
        all.into_iter().filter(|(_, is_there)| *is_there).map(|(colouring, _)| colouring).collect()
    }

    fn colouring(&self, scene: &Scene) -> Colouring {
        let all = Self::colourings(scene);
        if all.contains(&self.colouring) { self.colouring } else { all[0] }
    }

    pub fn query(&self, scene: &Scene) -> Option<StepQuery> {
        let generation = scene
            .answers
            .generation()
            .filter(|_| scene.answers.steps() > 0 && self.colouring(scene) == Colouring::Rows)?;
        Some(StepQuery { generation, cursor: Cursor { rank: 0, micro: 0, ..scene.cursor() } })
    }

    fn paint<'a>(&'a self, scene: &'a Scene) -> Option<Paint<'a>> {
        let (shown, Cursor { rank, step, micro, .. }) =
            (scene.answers.shown.as_ref()?, scene.cursor());
        let (snapshot, mesh) = (&*shown.snapshot, &shown.snapshot.plan.topology.mesh);
        Some(match self.colouring(scene) {
            Colouring::Slice
                if let tensors = tensors(shown, scene)
                    && !tensors.is_empty() =>
            {
                Paint::slices(mesh, rank, tensors)
            }
            Colouring::Memory => Paint::memory(snapshot, rank),
            Colouring::Verdict => Paint::verdict(snapshot, rank, &scene.departed),
            Colouring::Collective => {
                let mut all = mesh::exchanges(&snapshot.costs);
                all.swap_remove(moved(self.collective, 0, all.len())).paint(&snapshot.plan, rank)
            }
            Colouring::Rows | Colouring::Slice => {
                let rows =
                    self.rows.iter().filter(|rows| rows.query.generation == shown.generation);
                Paint::rows(
                    mesh,
                    rank,
                    step,
                    rows.flat_map(|it| &it.batches).filter(|it| it.micro == micro).collect(),
                )
            }
        })
    }

    fn move_by(&mut self, (right, down): (isize, isize), scene: &Scene) -> Vec<Request> {
        let (Some(grid), rank) = (arrangement(scene), scene.cursor().rank) else {
            return Vec::new();
        };
        let [column, row] = [(&grid.across, right), (&grid.down, down)]
            .map(|(side, by)| moved(side.slot_of(grid.mesh, rank), by, side.slots()));
        vec![Request::SelectRank(grid.rank_at(column, row, rank))]
    }

    fn change_colouring(&mut self, by: isize, scene: &Scene) -> Vec<Request> {
        let (all, current) = (Self::colourings(scene), self.colouring(scene));
        let here = all.iter().position(|&it| it == current).unwrap_or(0);
        self.colouring = all[(here as isize + by).rem_euclid(all.len() as isize) as usize];
        Vec::new()
    }

    /// To another tensor, or to another collective.
    fn change_subject(&mut self, by: isize, scene: &Scene) -> Vec<Request> {
        let Some(shown @ Shown { snapshot, catalog, .. }) = &scene.answers.shown else {
            return Vec::new();
        };
        if self.colouring(scene) == Colouring::Collective {
            self.collective = moved(self.collective, by, mesh::exchanges(&snapshot.costs).len());
            return Vec::new();
        }
        let all: Vec<_> =
            catalog.distinct().filter(|leaf| leaf.sharding(snapshot).is_some()).collect();
        let current = leaf(shown, scene).and_then(|leaf| catalog.find(&leaf.subject(snapshot)));
        let current = current.map(|found| catalog.alike(found).next().unwrap_or(found.0));
        let next = all.get(moved(
            all.iter().position(|&it| Some(it) == current).unwrap_or(0),
            by,
            all.len(),
        ));
        Vec::from_iter(next.map(|leaf| Request::Select(leaf.subject(snapshot))))
    }

    fn open(&self, scene: &Scene) -> Vec<Request> {
        let Some(shown) = &scene.answers.shown else { return Vec::new() };
        let (subject, pane) = match self.colouring(scene) {
            Colouring::Slice
                if matches!(scene.selection.subject, Some(Subject::Field(_) | Subject::Op(_))) =>
            {
                (None, PaneId::Layout)
            }
            Colouring::Slice => {
                (leaf(shown, scene).map(|leaf| leaf.subject(&shown.snapshot)), PaneId::Layout)
            }
            Colouring::Memory => (Some(Subject::Memory), PaneId::Layout),
            Colouring::Collective => (Some(Subject::Collectives), PaneId::Layout),
            Colouring::Rows => (None, PaneId::Batch),
            Colouring::Verdict => (None, PaneId::Problems),
        };
        subject.map(Request::Select).into_iter().chain([Request::JumpTo(pane)]).collect()
    }
}

impl Pane for MeshPane {
    fn keys(&self, scene: &Scene) -> PaneKeys<Self> {
        let colouring = self.colouring(scene);
        let bindings = [
            Binding::up_down("pick the rank above or below").hint("←↑↓→", "rank"),
            Binding::new("← →  h l", "pick the rank to the left or right")
                .on(LEFT, |pane, scene| pane.move_by((-1, 0), scene))
                .on(RIGHT, |pane, scene| pane.move_by((1, 0), scene)),
            Binding::new("v  V", "colour by slice, memory, rows, verdict or collective")
                .on(['v'], |pane, scene| pane.change_colouring(1, scene))
                .on(['V'], |pane, scene| pane.change_colouring(-1, scene))
                .hint("v", "colour"),
            Binding::new(",  .", "previous or next tensor, or collective")
                .on([','], |pane, scene| pane.change_subject(-1, scene))
                .on(['.'], |pane, scene| pane.change_subject(1, scene))
                .when(matches!(colouring, Colouring::Slice | Colouring::Collective))
                .hint(", .", if colouring == Colouring::Slice { "tensor" } else { "collective" }),
            Binding::enter("jump to the pane that has the details").hint("Enter", "details"),
        ];
        vec![KeySection::new("The Mesh pane", bindings)]
    }

    fn handle(&mut self, event: Event, scene: &Scene) -> Vec<Request> {
        match event {
            Event::Lines(by) => self.move_by((0, by), scene),
            Event::Open => self.open(scene),
            Event::Click { index, .. } => {
                let rank = |grid: Arrangement| {
                    grid.rank_at(
                        index / grid.down.slots(),
                        index % grid.down.slots(),
                        scene.cursor().rank,
                    )
                };
                Vec::from_iter(arrangement(scene).map(rank).map(Request::SelectRank))
            }
            _ => Vec::new(),
        }
    }

    fn draw(&self, scene: &Scene, canvas: &mut Canvas) {
        let (Some(grid), Some(paint), area) =
            (arrangement(scene), self.paint(scene), areas(scene)[0])
        else {
            return;
        };
        let title = format!("{}: {}", words::count(grid.mesh.ranks(), "rank"), paint.title);
        boxed(canvas, area, &title, mesh::draw(&grid, &paint, scene.cursor().rank));
        let within = inner(area);
        for (index, cell) in mesh::cell_areas(&grid).enumerate() {
            let cell = cell.offset(Offset::new(within.x.into(), within.y.into()));
            canvas.on_click(cell, Action::Pane(Event::Click { list: 0, index }));
        }
        let current = self.colouring(scene);
        let tab = |it: Colouring| {
            span(
                format!(" {it:?} ").to_lowercase(),
                if it == current { ACCENT.reversed() } else { FAINT },
            )
        };
        let tabs: Line = [span(" v", ACCENT)]
            .into_iter()
            .chain(Self::colourings(scene).into_iter().map(tab))
            .collect();
        let (border, axes) = (
            Rect { y: area.bottom().saturating_sub(1), height: 1, ..within },
            line(format!(" {} ", grid.describe()), FAINT),
        );
        if tabs.width() + axes.width() <= border.width.into() && grid.mesh.ranks() > 1 {
            canvas.render(axes.right_aligned(), border);
        }
        canvas.render(tabs, border);
    }

    fn detail(&self, scene: &Scene) -> Option<Detail> {
        let (snapshot, rank, area) =
            (scene.answers.snapshot()?, scene.cursor().rank, areas(scene)[1]);
        let lines = mesh::about_rank(snapshot, &self.paint(scene)?, rank, inner(area).width.into());
        let title = format!("rank {rank} ({})", snapshot.plan.topology.mesh.describe_rank(rank));
        Some(Detail { can_zoom: false, ..Detail::new(area, title, lines) })
    }

    fn source(&self, scene: &Scene) -> Option<Location> {
        scene.answers.snapshot()?.line_of("mesh.shape").cloned()
    }

    fn selection_to_copy(&self, scene: &Scene) -> Option<String> {
        Some(scene.cursor().rank.to_string())
    }

    fn is_waiting(&self, scene: &Scene) -> bool {
        self.query(scene)
            .is_some_and(|query| self.rows.as_ref().is_none_or(|rows| rows.query != query))
    }
}

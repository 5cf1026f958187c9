//! Where each rank goes on the screen. Each axis of the mesh runs either across or down, and
//! a lone axis may wrap into rows.

use std::cmp::Reverse;

use crate::diagnostic::words;
use crate::layout::{AxisRole, Mesh, MeshAxis};

/// The room for the labels: above, and to the left.
pub const HEADER: usize = 2;
/// With more axes than this, the later ones all run across.
const MOST_AXES_TRIED: usize = 6;
/// A cell of this size has room for all of its text.
const ROOMY: [usize; 2] = [14, 3];

#[derive(Clone, Copy)]
struct Run {
    axis: MeshAxis,
    size: usize,
    /// How far along the axis one step goes: a row's length for the rows of a wrapped axis, else 1.
    unit: usize,
    /// How many of its coordinates share a cell.
    span: usize,
}

/// The axes that run one way, outermost first. A *slot* is a cell's place along them.
#[derive(Clone, Default)]
pub struct Side {
    runs: Vec<Run>,
    /// From one slot to the next.
    pub pitch: usize,
}

#[derive(Clone)]
pub struct Arrangement<'a> {
    pub mesh: &'a Mesh,
    pub across: Side,
    pub down: Side,
    /// The room for the labels on the left.
    pub margin: usize,
}

impl Run {
    fn whole(mesh: &Mesh, axis: MeshAxis) -> Self {
        Self { axis, size: mesh.size(axis), unit: 1, span: 1 }
    }

    fn coord(&self, mesh: &Mesh, rank: usize) -> usize {
        mesh.coord(rank, self.axis) / self.unit % self.size
    }

    fn is_wrapped(&self, mesh: &Mesh) -> bool {
        self.size < mesh.size(self.axis)
    }

    fn slots(&self) -> usize {
        self.size.div_ceil(self.span)
    }
}

impl Side {
    /// Ranks share cells until it fits: first along a data axis, where they differ least.
    fn fitted(mesh: &Mesh, runs: Vec<Run>, room: usize) -> Self {
        let mut side = Self { runs, pitch: 1 };
        while side.length() > room
            && let Some(run) = (side.runs.iter_mut().filter(|run| run.slots() > 1))
                .max_by_key(|run| (mesh.role(run.axis) == Some(AxisRole::Data), run.slots()))
        {
            // The next span that makes fewer slots.
            run.span = run.size.div_ceil(run.slots() - 1);
        }
        Self { pitch: (room.saturating_sub(side.gaps()) / side.slots()).max(1), ..side }
    }

    pub fn slots(&self) -> usize {
        self.runs.iter().map(Run::slots).product()
    }

    /// How many slots have one coordinate on the outermost axis. A gap follows each such group.
    pub fn group(&self) -> usize {
        Some(self.runs.iter().skip(1).map(Run::slots).product())
            .filter(|&slots| slots > 1)
            .unwrap_or(self.slots())
    }

    fn gaps(&self) -> usize {
        self.slots() / self.group() - 1
    }

    pub fn length(&self) -> usize {
        self.slots() * self.pitch + self.gaps()
    }

    pub fn offset(&self, slot: usize) -> usize {
        slot * self.pitch + slot / self.group()
    }

    pub fn slot_of(&self, mesh: &Mesh, rank: usize) -> usize {
        self.runs.iter().fold(0, |slot, run| slot * run.slots() + run.coord(mesh, rank) / run.span)
    }

    /// `rank`, moved into `slot`. Along an axis where it is in that cell already, it stays.
    pub fn moved(&self, mesh: &Mesh, mut rank: usize, mut slot: usize) -> usize {
        for run in self.runs.iter().rev() {
            let (from, to) = (run.coord(mesh, rank), slot % run.slots() * run.span);
            if from / run.span != to / run.span {
                let coord = mesh.coord(rank, run.axis) + to * run.unit - from * run.unit;
                rank = mesh.moved(rank, run.axis, coord);
            }
            slot /= run.slots();
        }
        rank
    }

    /// For each axis, `dp 3`, or `dp 8-15` where those share the slot. A wrapped row has `+3`.
    pub fn labels(&self, mesh: &Mesh, slot: usize) -> Vec<String> {
        let rank = self.moved(mesh, 0, slot);
        let label = |run: &Run| {
            let coord = run.coord(mesh, rank);
            let (first, last) = (coord * run.unit, (coord + run.span).min(run.size) * run.unit - 1);
            let coords = if first == last { first.to_string() } else { format!("{first}-{last}") };
            match run.is_wrapped(mesh) && run.unit == 1 {
                true => format!("+{coords}"),
                false => format!("{} {coords}", mesh.name(run.axis)),
            }
        };
        self.runs.iter().map(label).collect()
    }

    fn describe(&self, mesh: &Mesh) -> String {
        words::join(
            self.runs.iter().map(|run| format!("{} {}", run.size, mesh.name(run.axis))),
            " × ",
        )
    }
}

impl<'a> Arrangement<'a> {
    /// The one that shows the most, in the largest cells.
    pub fn new(mesh: &'a Mesh, (width, height): (usize, usize)) -> Self {
        let axes: Vec<_> = mesh.axes().filter(|&axis| mesh.size(axis) > 1).collect();
        let with = |across: Vec<Run>, down: Vec<Run>| {
            let down = Side::fitted(mesh, down, height.saturating_sub(HEADER));
            let margin = down.labels(mesh, down.slots() - 1).join(" ").chars().count();
            let margin = if margin == 0 { 0 } else { (margin + 1).min(width / 4) };
            Self { mesh, across: Side::fitted(mesh, across, width - margin), down, margin }
        };
        let by_axis = |choice: usize| {
            let those = |are_down: bool| {
                let chosen = axes
                    .iter()
                    .enumerate()
                    .filter(move |(at, _)| (choice.unbounded_shr(*at as u32) & 1 == 1) == are_down);
                chosen.map(|(_, &axis)| Run::whole(mesh, axis)).collect()
            };
            with(those(false), those(true))
        };
        let lone = axes.first().filter(|_| axes.len() == 1).map(|&axis| Run::whole(mesh, axis));
        let wrapped = lone.into_iter().flat_map(|run| {
            let lengths = (2..run.size.min(width)).filter(move |length| run.size % length == 0);
            lengths.map(move |length| {
                let rows = Run { size: run.size / length, unit: length, ..run };
                with(vec![Run { size: length, ..run }], vec![rows])
            })
        });
        let all = wrapped.chain((0..1 << axes.len().min(MOST_AXES_TRIED)).map(by_axis));
        all.max_by_key(Self::merit).unwrap_or_else(|| by_axis(0))
    }

    fn merit(&self) -> impl Ord + use<> {
        let is_data = |run: &&Run| self.mesh.role(run.axis) == Some(AxisRole::Data);
        let runs = || self.across.runs.iter().chain(&self.down.runs);
        let hidden: usize = runs().filter(|run| !is_data(run)).map(|run| run.span).product();
        let (width, height) =
            (self.across.pitch.min(ROOMY[0] + 1), self.down.pitch.min(ROOMY[1] + 1));
        let has_one_label = self.down.runs.len() == 1;
        let squareness = self.across.pitch.min(3 * self.down.pitch);
        let data_down = self.down.runs.iter().filter(is_data).count();
        (
            Reverse(hidden),
            Reverse(self.ranks_in_a_cell()),
            width.min(5),
            width * height,
            has_one_label,
            data_down,
            squareness,
        )
    }

    fn ranks_in_a_cell(&self) -> usize {
        self.across.runs.iter().chain(&self.down.runs).map(|run| run.span).product()
    }

    /// The rank that stands for a cell: the one that is most like `picked`.
    pub fn rank_at(&self, column: usize, row: usize, picked: usize) -> usize {
        self.down.moved(self.mesh, self.across.moved(self.mesh, picked, column), row)
    }

    /// `16 pp × 8 tp across, 128 dp down; a cell is 4 ranks`.
    pub fn describe(&self) -> String {
        let sides = [(&self.across, "across"), (&self.down, "down")]
            .into_iter()
            .filter(|(side, _)| !side.runs.is_empty());
        let sides = match self.across.runs[..] {
            [run] if run.is_wrapped(self.mesh) => {
                format!(
                    "{} {}, in rows of {}",
                    self.mesh.size(run.axis),
                    self.mesh.name(run.axis),
                    run.size
                )
            }
            _ => words::join(
                sides.map(|(side, way)| format!("{} {way}", side.describe(self.mesh))),
                ", ",
            ),
        };
        match self.ranks_in_a_cell() {
            1 => sides,
            count => format!("{sides}; a cell is {count} ranks"),
        }
    }
}

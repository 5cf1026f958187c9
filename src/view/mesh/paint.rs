//! What the ranks are coloured by: a tensor's slices, memory, rows or the verdict.

use std::collections::HashMap;

use crate::data::StepBatch;
use crate::diagnostic::{Diagnostic, words};
use crate::layout::{AxisRole, Mesh, Sharding};
use crate::view::costs::stage_layers;
use crate::view::style::{ACCENT, FAINT, PLAIN, STRONG, Tint};
use crate::view::tensor::slice;
use crate::view::text::{Line, abridge, paragraph, span};
use crate::workspace::Snapshot;

/// On a larger mesh, each stage's fullest rank stands for its others.
const MOST_RANKS_MEASURED: usize = 512;
/// From this share of the device on, a rank has little room left.
const TIGHT: f64 = 0.9;

type OfRank<'a, T> = Box<dyn Fn(usize) -> T + 'a>;

pub struct Paint<'a> {
    pub title: String,
    /// A rank's colour, and the glyph that says the same in a small cell.
    pub cell: OfRank<'a, (Tint, char)>,
    /// What a large cell says.
    pub text: OfRank<'a, Vec<String>>,
    pub is_lit: OfRank<'a, bool>,
    /// Of the picked rank, and what the colours mean.
    pub about: String,
}

pub(super) fn glyph(index: usize) -> char {
    char::from_digit((index % 36) as u32, 36).unwrap_or('?')
}

/// Those that differ from `picked` on one axis alone.
fn in_a_group(mesh: &Mesh, picked: usize) -> OfRank<'_, bool> {
    let axes: Vec<_> = mesh
        .axes()
        .map(|axis| (mesh.stride(axis), mesh.size(axis), mesh.coord(picked, axis)))
        .collect();
    Box::new(move |rank| {
        axes.iter().filter(|&&(stride, size, coord)| rank / stride % size != coord).count() <= 1
    })
}

impl<'a> Paint<'a> {
    /// `tensors` are one tensor, and the same in layers on other stages.
    pub fn slices(mesh: &'a Mesh, picked: usize, tensors: Vec<(String, Sharding)>) -> Self {
        let name =
            if tensors.len() > 1 { words::unnumbered(&tensors[0].0) } else { tensors[0].0.clone() };
        let title =
            format!("slices of {} {}", abridge(&name, 44), words::dims(&tensors[0].1.shape));
        let by_stage: HashMap<_, _> = tensors
            .iter()
            .enumerate()
            .rev()
            .map(|(at, (_, it))| (mesh.coord_on(it.submesh.rank_at(0), AxisRole::Pipeline), at))
            .collect();
        let tensors = std::rc::Rc::new(tensors);
        let stages: Vec<_> = (0..mesh.size_of(AxisRole::Pipeline))
            .map(|stage| by_stage.get(&stage).copied().unwrap_or(0))
            .collect();
        let stage_of = stage_of(mesh);
        let held = {
            let tensors = tensors.clone();
            move |rank: usize| {
                let at = stages[stage_of(rank)];
                Some((at, tensors[at].1.submesh.position_of(rank)?))
            }
        };
        let about = match held(picked).map(|(at, position)| (&tensors[at], position)) {
            Some(((name, it), position)) => format!(
                "It holds {} of {name}. Ranks of one colour hold the same slice.",
                slice(&it.shard_at(position))
            ),
            None => format!("It holds none of {name}, which is on another stage."),
        };
        let (for_text, held_for_text) = (tensors.clone(), held.clone());
        let cell = move |rank| {
            let Some((sharding, position)) =
                held(rank).map(|(at, position)| (&tensors[at].1, position))
            else {
                return (Tint::Absent, '·');
            };
            let dims = 0..sharding.shape.len();
            let piece = dims.fold(0, |piece, dim| {
                piece * sharding.pieces(dim) + sharding.piece_at(dim, position)
            });
            (Tint::Shard(piece), glyph(piece))
        };
        let text = move |rank| match held_for_text(rank)
            .map(|(at, position)| (&for_text[at], position))
        {
            Some(((name, sharding), position)) => {
                let layer = name
                    .split('.')
                    .find(|part| part.parse::<usize>().is_ok())
                    .map(|it| format!("of layer {it}"));
                let partial = (!sharding.layout.partial.is_empty()).then(|| "partial".to_owned());
                [slice(&sharding.shard_at(position))]
                    .into_iter()
                    .chain(partial)
                    .chain(layer)
                    .collect()
            }
            None => vec!["none of it".to_owned()],
        };
        Self {
            title,
            cell: Box::new(cell),
            text: Box::new(text),
            is_lit: in_a_group(mesh, picked),
            about,
        }
    }

    pub fn memory(snapshot: &'a Snapshot, picked: usize) -> Self {
        let (memory, mesh) = (&snapshot.costs.memory, &snapshot.plan.topology.mesh);
        let (peak, limit) = (peaks(snapshot), memory.device_size.as_deref().copied());
        let scale = limit.unwrap_or_else(|| memory.fullest().1.peak()).max(1);
        let share = move |bytes: usize| bytes as f64 / scale as f64;
        let cell = {
            let peak = peak.clone();
            move |rank| match (share(peak(rank)), limit) {
                (share, Some(_)) if share > 1.0 => (Tint::Bad, '!'),
                (TIGHT.., Some(_)) => (Tint::Tight, '9'),
                (share, _) => (Tint::Good, glyph((share * 10.0).min(9.0) as usize)),
            }
        };
        let picked_peak = memory.of_rank(picked).peak();
        let about = match limit {
            Some(limit) => format!(
                "Its peak is {}, {:.0}% of the device's {}. Small cells give tenths, or ! if over.",
                words::bytes(picked_peak),
                100.0 * share(picked_peak),
                words::bytes(limit)
            ),
            None => format!(
                "Its peak is {}. To see whether that fits, type :memory.device_size=80GiB",
                words::bytes(picked_peak)
            ),
        };
        let text = move |rank| {
            let percent = limit.map(|_| format!("{:.0}%", 100.0 * share(peak(rank))));
            [words::bytes(peak(rank))].into_iter().chain(percent).collect()
        };
        let title = format!("peak memory, up to {}", words::bytes(memory.fullest().1.peak()));
        Self {
            title,
            cell: Box::new(cell),
            text: Box::new(text),
            is_lit: in_a_group(mesh, picked),
            about,
        }
    }

    /// `batches` are one microbatch's, once they are known.
    pub fn rows(mesh: &'a Mesh, picked: usize, step: usize, batches: Vec<&'a StepBatch>) -> Self {
        let replica = move |rank| mesh.coord_on(rank, AxisRole::Data);
        let by_replica: HashMap<_, _> =
            batches.into_iter().map(|batch| (replica(batch.rank), batch)).collect();
        let text = move |rank| {
            let Some(batch) = by_replica.get(&replica(rank)) else {
                return vec![format!("data rank {}", replica(rank))];
            };
            let tokens = batch.tokens.map(|tokens| words::count(tokens.all, "token"));
            [format!("rows {}", words::join(batch.rows.iter().take(32), " "))]
                .into_iter()
                .chain(tokens)
                .collect()
        };
        Self {
            title: format!("the rows of step {step}"),
            about: format!(
                "Ranks of one colour get the same batch. This one: {}.",
                text(picked).join(", ")
            ),
            cell: Box::new(move |rank| (Tint::Shard(replica(rank)), glyph(replica(rank)))),
            text: Box::new(text),
            is_lit: in_a_group(mesh, picked),
        }
    }

    /// `departed` are the ranks on which a run has gone wrong.
    pub fn verdict(snapshot: &'a Snapshot, picked: usize, departed: &'a [usize]) -> Self {
        let (mesh, limit) =
            (&snapshot.plan.topology.mesh, snapshot.costs.memory.device_size.as_deref().copied());
        let (errors, peak) = (snapshot.plan.errors_along_pipeline(), peaks(snapshot));
        let stages = 0..mesh.size_of(AxisRole::Pipeline);
        let errors: Vec<_> = stages.map(|stage| errors.get(&stage).copied()).collect();
        let stage_of = stage_of(mesh);
        let error = move |rank| errors[stage_of(rank)];
        let sentence = error(picked).map(|error: &Diagnostic| error.message.clone());
        let fault = std::rc::Rc::new(move |rank| match error(rank) {
            _ if departed.binary_search(&rank).is_ok() => Some("diverged"),
            Some(error) => Some(error.code()),
            None => limit.filter(|&limit| peak(rank) > limit).map(|_| "over-memory"),
        });
        let about = match fault(picked) {
            Some(code) => format!("✗ {code}{}", sentence.map(|it| format!(": {it}")).unwrap_or_default()),
            None => "✓ Its tensors have no error, and it fits. Problems with the data are not shown here.".to_owned(),
        };
        let for_text = fault.clone();
        Self {
            title: "the verdict".to_owned(),
            cell: Box::new(move |rank| {
                fault(rank).map_or((Tint::Good, '✓'), |_| (Tint::Bad, '✗'))
            }),
            text: Box::new(move |rank| {
                vec![for_text(rank).map_or("✓".to_owned(), |code| format!("✗ {code}"))]
            }),
            is_lit: in_a_group(mesh, picked),
            about,
        }
    }
}

fn peaks(snapshot: &Snapshot) -> impl Fn(usize) -> usize + Clone {
    let (memory, mesh) = (&snapshot.costs.memory, &snapshot.plan.topology.mesh);
    let fullest: Vec<_> = memory.along_pipeline().iter().map(|(_, usage)| usage.peak()).collect();
    let (is_measured, stage_of) = (mesh.ranks() <= MOST_RANKS_MEASURED, stage_of(mesh));
    move |rank| if is_measured { memory.of_rank(rank).peak() } else { fullest[stage_of(rank)] }
}

/// A rank's place on the pipeline's axis, quickly enough for thousands of cells.
fn stage_of(mesh: &Mesh) -> impl Fn(usize) -> usize + Copy + use<> {
    let pipeline = mesh.pipeline_axis().map(|axis| (mesh.stride(axis), mesh.size(axis)));
    move |rank| pipeline.map_or(0, |(stride, size)| rank / stride % size)
}

/// `r0 r1 r2`, or `r0 r8 … r1016`.
pub(super) fn abridged(count: usize, rank: impl Fn(usize) -> usize) -> String {
    match count {
        ..=4 => words::join((0..count).map(|index| format!("r{}", rank(index))), " "),
        _ => format!("r{} r{} … r{}", rank(0), rank(1), rank(count - 1)),
    }
}

/// What the paint says of the picked rank, then its groups, and then what it holds.
pub fn about_rank(snapshot: &Snapshot, paint: &Paint, picked: usize, width: usize) -> Vec<Line> {
    let (mesh, pipeline) = (&snapshot.plan.topology.mesh, &snapshot.costs.pipeline);
    let mut lines = paragraph(&paint.about, PLAIN, width);
    let mut groups = Line::from(span("Its groups:", FAINT));
    for axis in mesh.axes().filter(|&axis| mesh.size(axis) > 1) {
        let members = abridged(mesh.size(axis), |coord| mesh.moved(picked, axis, coord));
        let group = [span(format!("  {} ", mesh.name(axis)), ACCENT), span(members, STRONG)];
        if groups.width() + group[0].width() + group[1].width() > width {
            lines.push(std::mem::take(&mut groups));
        }
        groups.extend(group);
    }
    lines.extend((mesh.ranks() > 1).then_some(groups));
    if snapshot.plan.graph.has_model() {
        let (usage, coord) =
            (snapshot.costs.memory.of_rank(picked), mesh.coord_on(picked, AxisRole::Pipeline));
        let stages = (0..pipeline.stages()).filter(|&stage| pipeline.stage_to_rank[stage] == coord);
        let layers = words::join(stages.map(|stage| stage_layers(pipeline, stage)), ", ");
        let held = format!(
            "Layers {layers}; {}; peak memory {}",
            words::count(usage.params, "parameter"),
            words::bytes(usage.peak())
        );
        lines.extend(paragraph(&held, FAINT, width));
    }
    lines
}

//! A checkpoint's chunks: the layout that explains them, and what is wrong with them.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::Path;

use super::{Recorded, Values};
use crate::diagnostic::{Code, Diagnostic, Location, Result, Subject, words};
use crate::exec::Statistics;
use crate::formats::{Stamp, Touched};
use crate::layout::{Framework, Layout, Mesh, MeshAxis, Sharding, Submesh};
use crate::models::{Checkpoint, Chunk, StoredTensor, elements};
use crate::plan::Plan;

type Boxes = BTreeSet<(Vec<usize>, Vec<usize>)>;

/// Every tensor of a checkpoint, and the faults of the whole. No values are read.
pub fn open_checkpoint(
    path: &Path,
    plan: &Plan,
    touched: &Touched,
) -> Result<(Vec<Recorded>, Vec<Diagnostic>)> {
    let checkpoint = Checkpoint::open(&Checkpoint::files(path, touched)?)?;
    let (graph, at) = (&plan.graph, &Location::file(path));
    let planned: HashMap<_, _> = graph
        .weights
        .iter()
        .rev()
        .filter_map(|weight| {
            Some((
                checkpoint.find(graph, weight)?.0,
                plan.annotations.tensor(weight.node)?.sharding()?,
            ))
        })
        .collect();
    let (mut sizes, mut known) = (HashMap::new(), HashMap::new());
    let mut tensors = Vec::new();
    for (name, stored) in &checkpoint.tensors {
        let mut findings: Vec<_> = faults(name, stored, &mut sizes).into_iter().collect();
        let held = boxes(&stored.chunks);
        let planned = planned.get(name).filter(|sharding| sharding.shape == stored.shape);
        let is_as_planned = planned.is_some_and(|sharding| shard_boxes(sharding) == held);
        let sharding = match planned {
            Some(sharding) if is_as_planned => Some(sharding.clone()),
            _ => known.entry((&stored.shape, held)).or_insert_with(|| infer(stored)).clone(),
        };
        // A file that holds whole tensors says nothing of how the job held them.
        if let Some(as_planned) = planned
            .filter(|_| !is_as_planned && stored.chunks.iter().any(|chunk| writer(chunk).is_some()))
        {
            let saved = words::dims(&stored.chunks[0].shape);
            let wanted = words::dims(as_planned.shard_at(0).shape());
            let message = format!(
                "{name} was saved in {} of {saved}, but the plan's {} gives shards of {wanted}",
                words::count(stored.chunks.len(), "chunk"),
                as_planned.layout.short(as_planned.grid())
            );
            let help = "PyTorch reshards it on loading; \
                        if this job wrote it, the job did not follow the plan";
            findings.push(Diagnostic::new(Code::SavedLayout, message).at(at).help(help));
        }
        let findings = findings
            .into_iter()
            .map(|finding| finding.about(Subject::Recorded(name.clone())))
            .collect();
        tensors.push(Recorded {
            name: name.clone(),
            dtype: stored.dtype_name(),
            shape: stored.shape.clone(),
            sharding,
            findings,
            values: Values::Saved(stored.clone()),
        });
    }
    tensors.sort_by_cached_key(|tensor| {
        tensor
            .name
            .split('.')
            .map(|part| (part.parse::<usize>().ok(), part.to_owned()))
            .collect::<Vec<_>>()
    });
    let found =
        [checkpoint.misfit(graph, at), checkpoint.unused(graph), checkpoint.broken_tie(graph)];
    Ok((tensors, found.into_iter().flatten().collect()))
}

fn faults<'a>(
    name: &str,
    stored: &'a StoredTensor,
    sizes: &mut HashMap<&'a Path, Option<u64>>,
) -> Option<Diagnostic> {
    let bad = |file, message: String| {
        Diagnostic::new(Code::BadWeights, message).at(&Location::file(file))
    };
    let lost = stored.chunks.iter().find_map(|chunk| {
        let end = chunk.end()? as u64;
        match *sizes
            .entry(&chunk.file)
            .or_insert_with(|| chunk.file.exists().then(|| Stamp::of(&chunk.file).size()))
        {
            None => Some(bad(
                &chunk.file,
                format!("this file is missing, and with it a chunk of {name}"),
            )),
            Some(size) => (size < end).then(|| {
                bad(
                    &chunk.file,
                    format!("this file is cut short, before the end of a chunk of {name}"),
                )
            }),
        }
    });
    let lost =
        lost.map(|fault| fault.help("each rank writes its own file; gather them from every node"));
    lost.or_else(|| Some(bad(stored.file(), format!("{name}: {}", stored.cover_fault()?))))
}

/// Reads `tensor` chunk by chunk, and notes any NaN or Inf on it.
pub fn add_statistics(tensor: &mut Recorded) -> Result<Option<Statistics>> {
    let Values::Saved(stored) = &tensor.values else { return Ok(None) };
    if tensor.findings.iter().any(Diagnostic::is_error) {
        return Ok(None);
    }
    let mut whole: Option<Statistics> = None;
    for chunk in &stored.chunks {
        let of_chunk = Statistics::of(&stored.read_chunk(&tensor.name, chunk)?)?;
        if of_chunk.nans + of_chunk.infinities > 0
            && whole.as_ref().is_none_or(|whole| whole.nans + whole.infinities == 0)
        {
            let message = format!(
                "{} has NaNs or infinities, first in its chunk at {}",
                tensor.name,
                words::dims(&chunk.offset)
            );
            tensor
                .findings
                .push(Diagnostic::new(Code::NonFinite, message).at(&Location::file(&chunk.file)));
        }
        whole = Some(match whole {
            Some(earlier) => earlier.joined(&of_chunk),
            None => of_chunk,
        });
    }
    Ok(whole.map(|statistics| statistics.with_shape(&tensor.shape)))
}

/// The rank in the name that PyTorch gives a chunk's file, `__3_0.distcp`.
fn writer(chunk: &Chunk) -> Option<usize> {
    chunk.file.file_name()?.to_str()?.strip_prefix("__")?.split('_').next()?.parse().ok()
}

fn boxes(chunks: &[Chunk]) -> Boxes {
    chunks
        .iter()
        .filter(|chunk| elements(&chunk.shape) > 0)
        .map(|chunk| (chunk.offset.clone(), chunk.shape.clone()))
        .collect()
}

fn shard_boxes(sharding: &Sharding) -> Boxes {
    // Only the axes that shard it are walked, so that a large mesh of replicas costs nothing.
    let (grid, axes) = (sharding.grid(), sharding.layout.dims.iter().flat_map(|dim| &dim.axes));
    let positions = axes.fold(vec![0], |all, &axis| {
        all.iter()
            .flat_map(|&at| (0..grid.size(axis)).map(move |coord| grid.moved(at, axis, coord)))
            .collect()
    });
    let shards = positions.into_iter().map(|position| sharding.shard_at(position));
    shards
        .map(|shard| (shard.offset(), shard.shape()))
        .filter(|(_, shape)| elements(shape) > 0)
        .collect()
}

/// The simplest layout on one or two axes that gives these chunks, in the order of their writers.
/// Replicas are saved once, so an axis that does not sharded the tensor leaves no trace.
fn infer(stored: &StoredTensor) -> Option<Sharding> {
    let (count, held) = (stored.chunks.len(), boxes(&stored.chunks));
    let on = |sizes: &[usize], cuts: &[(usize, usize)]| {
        let names =
            ["outer", "inner"].map(|name| if sizes.len() == 1 { "ranks" } else { name }.to_owned());
        let mesh = Mesh::new(names.into_iter().zip(sizes.iter().copied()).collect()).ok()?;
        let mut layout = Layout::replicated(stored.shape.len());
        cuts.iter().for_each(|&(axis, dim)| layout.dims[dim].axes.push(MeshAxis(axis)));
        let sharding = Sharding {
            shape: stored.shape.clone(),
            layout,
            submesh: Submesh::of_stage(&mesh, 0),
            framework: Framework::Torch,
        };
        (shard_boxes(&sharding) == held).then_some(sharding)
    };
    let cut: Vec<_> = (0..stored.shape.len())
        .filter(|&dim| stored.chunks.iter().any(|chunk| chunk.shape[dim] != stored.shape[dim]))
        .collect();
    let mut candidates: Vec<_> = match cut[..] {
        [] => return on(&[1], &[]),
        [dim] => on(&[count], &[(0, dim)]).into_iter().collect(),
        [_, _] => Vec::new(),
        _ => return None,
    };
    let (first, last) = (cut[0], cut[cut.len() - 1]);
    for outer in (2..count).filter(|outer| count % outer == 0) {
        let orders = [[(0, first), (1, last)], [(1, first), (0, last)]];
        candidates.extend(orders.iter().filter_map(|cuts| on(&[outer, count / outer], cuts)));
    }
    let writers: HashMap<_, _> =
        stored.chunks.iter().filter_map(|chunk| Some((&chunk.offset, writer(chunk)?))).collect();
    // With replicas, any of them may write a chunk, and the order means nothing.
    let is_telling = writers.values().collect::<HashSet<_>>().len() == count
        && writers
            .values()
            .max()
            .zip(writers.values().min())
            .is_some_and(|(most, least)| most - least < count);
    let is_in_order = |sharding: &&Sharding| {
        (0..count).map(|position| writers.get(&sharding.shard_at(position).offset())).is_sorted()
    };
    candidates
        .iter()
        .find(|sharding| is_telling && is_in_order(sharding))
        .or(candidates.first())
        .cloned()
}

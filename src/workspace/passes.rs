//! From a snapshot to passes that can be run: their rows, their plans and their weights.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use super::untrained::untrained_tokens;
use super::{Snapshot, choices, feed};
use crate::data::Cursor;
use crate::device::{Tensor, failed};
use crate::diagnostic::{Code, Diagnostic, Problems, Result, words};
use crate::exec::{Extent, Need, Pass, lane_shape};
use crate::layout::{AxisRole, Placement};
use crate::models::{Feed, LABELS, Model, ModelConfig};
use crate::plan::Plan;

/// How many data ranks are run, at most.
const MAX_REPLICAS: usize = 8;
/// What a shrunk run's activations should take, at most.
const SHRUNK_BYTES: usize = 2 << 30;

pub struct Request<'a> {
    pub cursor: Cursor,
    /// A JSON file to take the place of the batch.
    pub inputs: Option<&'a Path>,
    pub extent: Extent,
}

pub struct Prepared {
    /// In the order of their data ranks.
    pub passes: Vec<Arc<Pass>>,
    /// What the user should know of what is run.
    pub notes: Problems,
    /// The memory that the run leaves free.
    pub spare: usize,
}

/// The rows of one pass, as the fields of each data rank in it. With none, the inputs are random.
struct Rows {
    replica: Option<usize>,
    fields: Vec<HashMap<String, Tensor>>,
    /// In a GLM batch, how many rows each sample is.
    choices: Option<usize>,
}

/// How much of the step is run.
#[derive(Clone, Copy, PartialEq)]
struct Limits {
    replicas: usize,
    /// For each data rank.
    rows: usize,
    length: usize,
}

type Inputs = HashMap<String, candle_core::Tensor>;

impl Limits {
    /// The next smaller. A length keeps its remainder by `pieces`, so that it shards as it did.
    fn reduced(self, pieces: usize) -> Option<Self> {
        let shorter = Self {
            length: (self.length / 2).next_multiple_of(pieces) + self.length % pieces,
            ..self
        };
        match self {
            _ if self.length > 256 && shorter.length < self.length => Some(shorter),
            Self { rows: 2.., .. } => Some(Self { rows: self.rows / 2, ..self }),
            Self { replicas: 3.., .. } => Some(Self { replicas: 2, ..self }),
            _ => Some(shorter).filter(|shorter| self.length > 16 && shorter.length < self.length),
        }
    }
}

/// The weights' gradients take their room whatever the batch, so a cut may gain little.
fn is_worth_cutting(bytes: usize, before_last_cut: usize, free: usize) -> bool {
    let has_gained = bytes < before_last_cut - before_last_cut / 8;
    bytes > free / 2 || (bytes > SHRUNK_BYTES && has_gained)
}

impl Snapshot {
    pub fn prepare(&self, request: &Request) -> Result<Prepared> {
        let (planner, mut notes) = (&self.planner, Problems::default());
        let (full, settings) = self.model_to_run()?;
        let (mesh, all_rows) = (
            &self.plan.topology.mesh,
            self.rows(request, &feed::input_names(&self.plan.graph, full), &mut notes)?,
        );
        let reduced = full.reduced(&planner.run, mesh.size_of(AxisRole::Tensor))?;
        notes.extend(reduced.iter().map(|(_, label)| Diagnostic::new(Code::ReducedRun, label)));
        let model = reduced.as_ref().map_or(&**full, |(model, _)| model);
        let (device, free) = self.device_for_models(&mut notes)?;
        let given = all_rows
            .iter()
            .map(|rows| feed::joined(&rows.fields, &device))
            .collect::<Result<Vec<_>>>()?;
        let (mut planned, need) =
            self.planned_to_fit(model, &all_rows, &given, (request.extent, free), &mut notes)?;
        let spare = need.check_fits(free)?;
        let first = planned[0].0.clone();
        planned.retain(|(plan, ..)| plan.flow.steps.len() == first.flow.steps.len());
        let mut replicas: Vec<_> = planned.iter().filter_map(|(.., rows)| rows.replica).collect();
        replicas.sort_unstable();
        if (1..mesh.size_of(AxisRole::Data)).contains(&replicas.len()) {
            let message = format!(
                "only data ranks {} of {} are run",
                words::join(replicas, ", "),
                words::thousands(mesh.size_of(AxisRole::Data))
            );
            notes.push(Diagnostic::new(Code::ReducedRun, message));
        }
        if given[0].is_empty() {
            notes.push(
                Diagnostic::new(Code::RandomInputs, "there is no batch, so the inputs are random")
                    .help("add a [[task]], or pass --inputs"),
            );
        }
        let weights = self.weights(model, settings, &first.graph, &device, &mut notes)?;
        let mut passes = Vec::new();
        for (plan, given, Rows { replica, fields, choices }) in planned {
            let shape =
                |node| plan.flow.of_node(node).map(|value| lane_shape(&plan, value, *replica));
            let seed = planner.run.seed.wrapping_add(replica.unwrap_or(0) as u32);
            let mut inputs = feed::completed(given, &plan.graph, shape, seed, &device)?;
            if let Some(ids) =
                inputs.get("input_ids").filter(|_| request.extent == Extent::Step).cloned()
            {
                inputs.entry(LABELS.to_owned()).or_insert(ids);
            }
            let batches = fields.iter().flat_map(HashMap::values).cloned().collect();
            let pass = Pass {
                plan,
                inputs,
                weights: weights.clone(),
                device: device.clone(),
                replica: *replica,
                choices: *choices,
                _batches: batches,
            };
            // The run itself reports weights that cannot be read.
            notes.extend(untrained_tokens(&pass, self.tokenizer()).ok().flatten());
            passes.push(Arc::new(pass));
        }
        passes.sort_by_key(|pass| pass.replica);
        Ok(Prepared { passes, notes, spare })
    }

    pub(super) fn model_to_run(&self) -> Result<&(Arc<Model>, ModelConfig)> {
        self.planner.model.as_ref().filter(|_| self.plan.graph.has_model()).ok_or_else(|| {
            Diagnostic::new(Code::BadArgument, "there is no model to run")
                .help("set `path` under [model]")
        })
    }

    /// Also gives the memory there that is free, or holds the weights already.
    pub(super) fn device_for_models(
        &self,
        notes: &mut Problems,
    ) -> Result<(candle_core::Device, usize)> {
        let chosen = self.choose_device().insist()?;
        let device = chosen.for_models(notes)?;
        let loaded = self.weights.peek().map_or(0, |weights| weights.bytes_loaded());
        let free = chosen.device.free_memory(&device)?.saturating_add(loaded);
        Ok((device, free))
    }

    /// Those that hold the cursor's rank come first.
    fn rows(
        &self,
        Request { cursor, inputs, .. }: &Request,
        names: &[&str],
        notes: &mut Problems,
    ) -> Result<Vec<Rows>> {
        let mesh = &self.plan.topology.mesh;
        mesh.check_rank(cursor.rank)?;
        if let Some(path) = inputs {
            return Ok(vec![Rows {
                replica: None,
                fields: vec![feed::read_inputs(path, names)?],
                choices: None,
            }]);
        }
        let (chosen_replica, count) =
            (mesh.coord_on(cursor.rank, AxisRole::Data), mesh.size_of(AxisRole::Data));
        let (loader, others) = (
            self.loader.as_ref().map_err(Clone::clone)?,
            (0..count).filter(|&other| other != chosen_replica),
        );
        let replicas = [chosen_replica].into_iter().chain(others);
        if loader.tasks.is_empty() {
            let random = |replica| Rows { replica, fields: Vec::new(), choices: None };
            return Ok(if count > MAX_REPLICAS {
                replicas.take(2).map(Some).map(random).collect()
            } else {
                vec![random(None)]
            });
        }
        let (chosen, mut all) = (self.choose_device().insist()?, Vec::new());
        for replica in replicas.take(MAX_REPLICAS) {
            let rank = mesh.moved_on(cursor.rank, AxisRole::Data, replica);
            let batch = chosen.batch(loader, Cursor { rank, ..*cursor })?;
            let (config, choices) =
                (&self.planner.inputs, choices::rows_per_slot(&batch, &self.planner.inputs));
            let is_causal = self.planner.model.as_ref().and_then(|(model, _)| model.is_causal());
            let fields = match choices {
                Some(_) => {
                    choices::model_inputs(&batch, (config, names), is_causal != Some(false), notes)?
                }
                None => feed::model_inputs(&batch, config, names, notes),
            };
            match batch.problems.first_error() {
                Some(error) if fields.is_empty() => return Err(error.clone()),
                _ if batch.slots.is_empty() && replica != chosen_replica => {}
                _ if fields.is_empty() => return Err(feed::no_inputs(&self.plan.graph)),
                _ => all.push(Rows { replica: Some(replica), fields: vec![fields], choices }),
            }
        }
        let is_like_first = |rows: &Rows| {
            let first = &all[0].fields[0];
            rows.fields[0].len() == first.len()
                && rows.fields[0].iter().all(|(name, tensor)| {
                    first.get(name).is_some_and(|it| it.shape() == tensor.shape())
                })
        };
        let are_alike = all.iter().all(is_like_first);
        if !are_alike && self.plan.rules().has_global_batches {
            let message = format!(
                "the dp ranks' batches differ in shape, so {} cannot join them",
                self.plan.topology.framework
            );
            return Err(Diagnostic::new(Code::LocalShapes, message)
                .help("set padding = \"max_length\" under [loader]"));
        } else if are_alike && all.len() == count {
            all.sort_by_key(|rows| rows.replica);
            return Ok(vec![Rows {
                replica: None,
                choices: all[0].choices,
                fields: all.into_iter().flat_map(|rows| rows.fields).collect(),
            }]);
        }
        Ok(all)
    }

    /// Under `shrink`, the batches are cut down until the run is small.
    #[expect(clippy::type_complexity, reason = "a plan beside what it is run on")]
    fn planned_to_fit<'a>(
        &self,
        model: &Model,
        rows: &'a [Rows],
        given: &[Inputs],
        (extent, free): (Extent, usize),
        notes: &mut Problems,
    ) -> Result<(Vec<(Arc<Plan>, Inputs, &'a Rows)>, Need)> {
        let (mesh, feed) = (&self.plan.topology.mesh, self.planner.feed);
        let sizes = given.iter().zip(rows).filter_map(|(given, rows)| {
            let (count, length) = given.get("input_ids")?.dims2().ok()?;
            Some((count.div_ceil(self.replicas_in(rows)), length))
        });
        let (count, length) = sizes
            .reduce(|a, b| (a.0.max(b.0), a.1.max(b.1)))
            .unwrap_or((feed.batch / mesh.size_of(AxisRole::Data), feed.length));
        let all = Limits { replicas: rows.len(), rows: count, length };
        let pieces_of_sequence =
            Some(2 * mesh.size_of(AxisRole::Context)).filter(|&it| it > 2).unwrap_or(1);
        let (mut limits, mut before) = (all, usize::MAX);
        loop {
            let plan = |(rows, given): (&'a Rows, &Inputs)| {
                let given = if limits == all {
                    given.clone()
                } else {
                    feed::cropped(given, self.replicas_in(rows), limits.rows, limits.length)
                        .map_err(failed)?
                };
                Ok((self.plan_for(model, rows, &given, limits)?, given, rows))
            };
            let planned = rows
                .iter()
                .zip(given)
                .take(limits.replicas)
                .map(plan)
                .collect::<Result<Vec<_>>>()?;
            let need =
                Need::of(planned.iter().map(|(plan, _, rows)| (&**plan, rows.replica)), extent)?;
            match limits.reduced(mesh.size_of(AxisRole::Tensor) * pieces_of_sequence) {
                Some(smaller)
                    if self.planner.run.shrink
                        && is_worth_cutting(need.activations, before, free) =>
                {
                    (limits, before) = (smaller, need.activations)
                }
                _ => {
                    let message = format!(
                        "each batch is reduced to {} of {}",
                        words::count(limits.rows, "row"),
                        words::count(limits.length, "token")
                    );
                    notes.extend(
                        (limits != all).then(|| Diagnostic::new(Code::ReducedRun, message)),
                    );
                    return Ok((planned, need));
                }
            }
        }
    }

    fn replicas_in(&self, rows: &Rows) -> usize {
        rows.replica.map_or(self.plan.topology.mesh.size_of(AxisRole::Data), |_| 1)
    }

    /// A lane is planned as if each data rank had a batch like its own.
    fn plan_for(
        &self,
        model: &Model,
        rows: &Rows,
        given: &Inputs,
        limits: Limits,
    ) -> Result<Arc<Plan>> {
        let (plan, planner) = (&self.plan, &self.planner);
        let first = plan.graph.inputs().next().and_then(|(_, node)| plan.flow.of_node(node));
        let deals_rows = |&axis: &_| {
            first.is_some_and(|first| {
                plan.flow.value(first).layout.placement(axis) == Placement::Shard(0)
            })
        };
        let lanes = rows.replica.map_or(1, |_| {
            plan.grid.group_size(plan.data_axes.iter().filter(deals_rows).collect())
        });
        let (count, length) = given
            .get("input_ids")
            .and_then(|ids| ids.dims2().ok())
            .unwrap_or((limits.rows * self.replicas_in(rows), limits.length));
        let of_all_lanes = |(name, tensor): (&String, &candle_core::Tensor)| {
            let mut shape = tensor.dims().to_vec();
            shape.iter_mut().take(1).for_each(|rows| *rows *= lanes);
            (name.clone(), shape)
        };
        let graph = model.trace(
            Feed {
                batch: count * lanes,
                length,
                positions: feed::positions(given)?,
                ..planner.feed
            },
            &given.iter().map(of_all_lanes).collect(),
        )?;
        // The plan's own faults have been reported, for the config's shape.
        Ok(Arc::new(planner.plan(graph, &plan.topology, &mut Problems::default())))
    }
}

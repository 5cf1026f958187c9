//! From a snapshot to passes that can be run: their inputs, their plans and their weights.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use super::untrained::untrained_tokens;
use super::{Config, Snapshot, feed};
use crate::config::resolve_path;
use crate::data::Cursor;
use crate::device::Tensor;
use crate::diagnostic::{Code, Diagnostic, Location, Problems, Result, words};
use crate::exec::{self, Pass};
use crate::formats::{Repo, Stamp, Touched};
use crate::graph::Graph;
use crate::layout::{AxisRole, Framework, Topology};
use crate::models::{self, Checkpoint, Feed, Model, ModelConfig, Weights};

/// How many dp ranks are run, at most.
const MAX_REPLICAS: usize = 8;

pub struct Request<'a> {
    pub cursor: Cursor,
    /// A JSON file to take the place of the batch.
    pub inputs: Option<&'a Path>,
}

/// The rows of one pass, as the fields of each dp rank in it. With none, the inputs are random.
pub struct PassRows {
    replica: Option<usize>,
    fields: Vec<HashMap<String, Tensor>>,
}

pub struct Prepared {
    pub pass: Arc<Pass>,
    /// What the user should know of what is run.
    pub notes: Problems,
    /// The memory that the run leaves free.
    pub spare: usize,
}

pub(super) type WeightsKey = (Vec<Stamp>, u32, bool);

impl Snapshot {
    /// The pass that holds the cursor's rank comes first.
    pub fn shares(
        &self,
        Request { cursor, inputs }: &Request,
        notes: &mut Problems,
    ) -> Result<Vec<PassRows>> {
        let (mesh, framework) = (&self.plan.topology.mesh, self.plan.topology.framework);
        mesh.check_rank(cursor.rank)?;
        if let Some(path) = inputs {
            return Ok(vec![PassRows {
                replica: None,
                fields: vec![feed::read_inputs(path, &self.plan.graph)?],
            }]);
        }
        let (chosen_replica, count) =
            (mesh.coord_on(cursor.rank, AxisRole::Data), mesh.size_of(AxisRole::Data));
        let loader = self.loader.as_ref().map_err(Clone::clone)?;
        if loader.tasks.is_empty() {
            return Ok(vec![PassRows {
                replica: (count > MAX_REPLICAS).then_some(chosen_replica),
                fields: Vec::new(),
            }]);
        }
        let others = (0..count).filter(|&other| other != chosen_replica).take(MAX_REPLICAS - 1);
        let (chosen, mut shares) = (self.choose_device().insist()?, Vec::new());
        for replica in [chosen_replica].into_iter().chain(others) {
            let rank = mesh.moved_on(cursor.rank, AxisRole::Data, replica);
            let batch = chosen.batch(loader, Cursor { rank, ..*cursor })?;
            let fields = feed::model_inputs(&batch, &self.planner.inputs, &self.plan.graph, notes);
            match batch.problems.first_error() {
                Some(error) if fields.is_empty() => return Err(error.clone()),
                _ if batch.slots.is_empty() && replica != chosen_replica => {}
                _ if fields.is_empty() => return Err(feed::no_inputs(&self.plan.graph)),
                _ => shares.push(PassRows { replica: Some(replica), fields: vec![fields] }),
            }
        }
        let shapes = |share: &PassRows| {
            share.fields[0]
                .iter()
                .map(|(name, tensor)| (name.clone(), tensor.shape().to_vec()))
                .collect::<HashMap<_, _>>()
        };
        let are_alike = shares.iter().all(|share| shapes(share) == shapes(&shares[0]));
        if !are_alike && framework == Framework::Oneflow {
            return Err(Diagnostic::new(
                Code::LocalShapes,
                "the dp ranks' batches differ in shape, so OneFlow cannot join them",
            )
            .help("set padding = \"max_length\" under [loader]"));
        } else if count > MAX_REPLICAS {
            notes.push(Diagnostic::new(
                Code::ReducedRun,
                format!("{MAX_REPLICAS} of the {count} dp ranks are run, at most"),
            ));
        } else if are_alike && shares.len() == count {
            shares.sort_by_key(|share| share.replica);
            return Ok(vec![PassRows {
                replica: None,
                fields: shares.into_iter().flat_map(|share| share.fields).collect(),
            }]);
        }
        Ok(shares)
    }

    pub fn prepare(&self, share: PassRows) -> Result<Prepared> {
        let (planner, mut notes) = (&self.planner, Problems::default());
        let (full, settings) =
            planner.model.as_ref().filter(|_| !self.plan.graph.class.is_empty()).ok_or_else(
                || {
                    Diagnostic::new(Code::BadArgument, "there is no model to run")
                        .help("set `path` under [model]")
                },
            )?;
        let mesh = self.plan.topology.mesh.clone();
        let reduced = full.reduced(&planner.run, mesh.size_of(AxisRole::Tensor))?;
        notes.extend(reduced.iter().map(|(_, label)| Diagnostic::new(Code::ReducedRun, label)));
        let model = reduced.as_ref().map_or(&**full, |(model, _)| model);

        let device = self.choose_device().insist()?.device.for_models()?;
        let given = feed::joined(&share.fields, &device)?;
        let pass_mesh = if share.replica.is_some() { mesh.of_one_replica() } else { mesh.clone() };
        let rows =
            planner.feed.batch / mesh.size_of(AxisRole::Data) * pass_mesh.size_of(AxisRole::Data);
        let (batch, length) = given
            .get("input_ids")
            .and_then(|ids| ids.dims2().ok())
            .unwrap_or((rows, planner.feed.length));
        let shapes =
            given.iter().map(|(name, tensor)| (name.clone(), tensor.dims().to_vec())).collect();
        let graph = model.trace(Feed { batch, length, ..planner.feed }, &shapes)?;
        // The plan's own faults have been reported, for the config's shape.
        let topology = Topology { mesh: pass_mesh, ..self.plan.topology.clone() };
        let plan = Arc::new(planner.plan(graph.clone(), &topology, &mut Problems::default()));
        let spare = exec::check_fits(
            &plan,
            self.weights.peek().map_or(0, |weights| weights.bytes_loaded()),
        )?;

        if given.is_empty() {
            notes.push(
                Diagnostic::new(Code::RandomInputs, "there is no batch, so the inputs are random")
                    .help("add a [[task]], or pass --inputs"),
            );
        }
        let inputs = feed::completed(given, &graph, planner.run.seed, &device)?;
        let weights = self.weights(model, settings, &graph, &device, &mut notes)?;
        let batches = share.fields.into_iter().flat_map(HashMap::into_values).collect();
        let pass = Pass {
            plan,
            inputs,
            weights,
            device,
            mesh,
            replica: share.replica,
            is_causal: model.is_causal(),
            _batches: batches,
        };
        // The run itself reports weights that cannot be read.
        notes.extend(untrained_tokens(&pass, self.tokenizer()).ok().flatten());
        Ok(Prepared { pass: Arc::new(pass), notes, spare })
    }

    fn weights(
        &self,
        model: &Model,
        settings: &ModelConfig,
        graph: &Graph,
        device: &candle_core::Device,
        notes: &mut Problems,
    ) -> Result<Arc<Weights>> {
        let (run, touched) = (&self.planner.run, Touched::default());
        let source = run.weights.as_ref().unwrap_or(&settings.path);
        let (is_random, embedded) = (
            run.shrink || source.value == models::RANDOM,
            model.stored().filter(|stored| !stored.tensors.is_empty()),
        );
        let path = resolve_path(&self.planner.folder, source);
        let files = match embedded {
            _ if is_random => Ok(Vec::new()),
            Some(_) if run.weights.is_none() => Ok(Vec::new()),
            _ if run.weights.is_some() && Checkpoint::is_one(&path) => {
                Checkpoint::files(&path, &touched)
            }
            _ => Repo::find(&self.planner.folder, source, &touched)
                .and_then(|repo| weight_files(&repo, graph, run.weights.is_some())),
        };
        let (files, embedded) =
            (files.map_err(|error| error.at(&source.at))?, embedded.filter(|_| !is_random));
        if let Some(fault) =
            model.quantization().filter(|_| !files.is_empty() && run.weights.is_none())
        {
            return Err(fault.help("name unquantized `weights` under [run], or \"random\""));
        }
        if files.is_empty() && embedded.is_none() && !graph.weights.is_empty() {
            let note = Diagnostic::new(
                Code::RandomWeights,
                format!("the weights are random, from seed {}", run.seed),
            );
            let lacking = || {
                note.clone()
                    .context(format!("{} has no weights", source.value))
                    .help("name some as `weights` under [run]")
            };
            notes.push(if is_random { note.clone() } else { lacking() });
        }
        let model_file =
            embedded.map(|_| Stamp::of(&resolve_path(&self.planner.folder, &settings.path)));
        let weights = self.weights.get(
            0,
            ([&files[..], model_file.as_slice()].concat(), run.seed, device.is_cpu()),
            || {
                let mut checkpoint = Checkpoint::open(&files)?;
                // A checkpoint lacks the buffers that are not persistent, which an export has.
                let is_wanted = |name: &String| {
                    files.is_empty()
                        || graph.weight_named(name).is_some_and(|weight| weight.is_buffer)
                };
                for (name, tensor) in embedded
                    .iter()
                    .flat_map(|stored| &stored.tensors)
                    .filter(|(name, _)| is_wanted(name))
                {
                    if !checkpoint.tensors.contains_key(&format!("model.{name}")) {
                        checkpoint.tensors.entry(name.clone()).or_insert_with(|| tensor.clone());
                    }
                }
                Ok(Weights::new(
                    (!files.is_empty() || embedded.is_some()).then_some(checkpoint),
                    run.seed,
                    device.clone(),
                ))
            },
        )?;
        let at = files.first().map_or(source.at.clone(), |file| Location::file(&file.path));
        weights
            .checkpoint()
            .and_then(|checkpoint| checkpoint.misfit(graph, &at))
            .map_or(Ok(weights.clone()), Err)
    }
}

/// Only a run reads the weights, but new ones should start it again.
pub(super) fn touch_weights(config: &Config, model_file: Option<&Path>, touched: &Touched) {
    let named = config.run.weights.as_ref().map(|path| resolve_path(&config.folder, path));
    let folder = match &named {
        Some(path) if Checkpoint::is_one(path) => return drop(Checkpoint::files(path, touched)),
        Some(folder) => folder,
        None if let Some(folder) = model_file.and_then(Path::parent) => folder,
        None => return,
    };
    touched.add(&folder.join(models::SINGLE));
    // An index can take long to read, so every shard beside it is taken.
    if touched.add(&folder.join(models::INDEX)).size() > 0 {
        for shard in touched.add_listing(&folder.join("*.safetensors")) {
            touched.add(&shard);
        }
    }
}

/// Of an indexed checkpoint, only the files that the graph needs are fetched.
fn weight_files(repo: &Repo, graph: &Graph, is_named: bool) -> Result<Vec<Stamp>> {
    let single =
        if is_named { repo.main_file(models::SINGLE)? } else { repo.file(models::SINGLE)? };
    let index = match single {
        Some(file) if file.path.extension().is_none_or(|ending| ending != "json") => {
            return Ok(vec![file]);
        }
        Some(index) => index,
        None => match repo.file(models::INDEX)? {
            Some(index) => index,
            None if is_named => return Err(repo.lacks(models::SINGLE, Code::BadWeights)),
            None => return Ok(Vec::new()),
        },
    };
    let needed: HashSet<_> =
        graph.weights.iter().flat_map(|weight| models::stored_names(graph, weight)).collect();
    let names = models::files_in_index(&index.path, |name| needed.contains(name))?;
    if names.is_empty() {
        let message = format!(
            "the index names none of the model's {}",
            words::count(graph.weights.len(), "weight")
        );
        return Err(Diagnostic::new(Code::BadWeights, message).at(&Location::file(&index.path)));
    }
    names
        .iter()
        .map(|name| repo.file(name)?.ok_or_else(|| repo.lacks(name, Code::BadWeights)))
        .collect()
}

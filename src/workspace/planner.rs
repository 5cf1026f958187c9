//! All that it takes to lay the config's plan over the model, for any shape of batch.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use super::config::Config;
use crate::config::Setting;
use crate::data::{Batch, FieldsConfig, InputsConfig};
use crate::diagnostic::{Code, Diagnostic, Problems, Severity, words};
use crate::graph::{Graph, Weight, adapters};
use crate::layout::{AxisRole, Layout, Sharding, Topology};
use crate::models::{Feed, Model, ModelConfig, RunConfig};
use crate::plan::{Job, Plan, PlanSpec};

#[derive(Debug)]
pub(super) struct Planner {
    pub model: Option<(Arc<Model>, ModelConfig)>,
    /// What the config's paths are relative to.
    pub folder: PathBuf,
    pub run: RunConfig,
    /// The config's own shape: each dp rank holds `batch_size` of the rows.
    pub feed: Feed,
    pub inputs: InputsConfig,
    plan: Arc<PlanSpec>,
    fields: FieldsConfig,
    pub micro_batches: usize,
}

impl Planner {
    pub fn new(config: Config, model: Option<Arc<Model>>, topology: &Topology) -> Self {
        let loader = &config.data.loader;
        let feed = Feed {
            batch: loader.batch_size * topology.mesh.size_of(AxisRole::Data),
            length: loader.max_length,
            loss: config.plan.loss(),
            positions: None,
        };
        Self {
            model: model.zip(config.model),
            folder: config.folder,
            run: config.run,
            feed,
            micro_batches: loader.accumulation,
            inputs: config.data.inputs,
            plan: config.plan.into(),
            fields: config.data.fields,
        }
    }

    /// Where the model is not what the config takes it for.
    pub fn misfits(&self, graph: &Graph, settings: &[Setting]) -> Vec<Diagnostic> {
        let quantization = self.model.as_ref().and_then(|(model, _)| model.quantization());
        let quantization = quantization.filter(|_| !graph.weights.is_empty()).map(|fault| {
            fault.severity(Severity::Warning).help("the figures are those of the unquantized model")
        });
        let unmodelled = self.model.iter().flat_map(|(model, _)| model.unmodelled());
        let found = [
            self.past_positions(settings),
            self.fixed_sizes(graph, settings),
            quantization,
            self.idle_adapters(graph),
        ];
        found
            .into_iter()
            .flatten()
            .chain(unmodelled.map(|fault| fault.severity(Severity::Warning)))
            .collect()
    }

    fn idle_adapters(&self, graph: &Graph) -> Option<Diagnostic> {
        let adapters = self.model.as_ref()?.1.adapters.as_ref().filter(|_| graph.has_model())?;
        let is_adapter =
            |weight: &Weight| graph.producer(weight.node).name.contains(adapters::DOWN);
        (!graph.weights.iter().any(is_adapter)).then(|| {
            let message = format!(
                "no linear layer of the model is named {}",
                words::either(&adapters.targets)
            );
            Diagnostic::new(Code::BadValue, message)
                .at(&adapters.at)
                .help("`shardscope trace` lists the modules")
        })
    }

    /// An export refuses tokens of any other shape than it was made for.
    fn fixed_sizes(&self, graph: &Graph, settings: &[Setting]) -> Option<Diagnostic> {
        self.model.as_ref().filter(|(model, _)| matches!(**model, Model::Exported(..)))?;
        let facts = graph.inputs().filter_map(|(name, node)| Some((name, graph.fact(node)?)));
        let mut tokens = facts.filter(|(_, fact)| fact.shape.len() == 2 && !fact.dtype.is_float());
        let (name, fact) = tokens.next()?;
        let wanted =
            [("loader.batch_size", self.feed.batch), ("loader.max_length", self.feed.length)];
        wanted.into_iter().zip(&fact.shape).enumerate().find_map(|(dim, ((key, size), &fixed))| {
            let setting = settings.iter().find(|setting| setting.key == key);
            let at = setting.filter(|_| size != fixed)?.at.as_ref()?;
            let message = format!(
                "dim {dim} of `{name}` is fixed at {fixed} in the export, and the costs are for \
                 that, not for the {size} that `{key}` gives"
            );
            let fault = Diagnostic::new(Code::FixedSizes, message);
            let help = "export with `dynamic_shapes`, or with the job's own sizes";
            Some(fault.at(at).help(help))
        })
    }

    /// Only for a length that the user has chosen.
    fn past_positions(&self, settings: &[Setting]) -> Option<Diagnostic> {
        let positions = self.positions().filter(|&positions| positions < self.feed.length)?;
        let at = settings.iter().find(|setting| setting.key == "loader.max_length")?.at.as_ref()?;
        let message =
            format!("max_length is more than the model's {}", words::count(positions, "position"));
        let help = "on a longer row, a table of positions fails, and rotary ones go untrained";
        Some(Diagnostic::new(Code::PastPositions, message).at(at).help(help))
    }

    pub fn positions(&self) -> Option<usize> {
        self.model.as_ref()?.0.positions()
    }

    /// The positions of its batch that a rank keeps, under context parallel.
    pub fn kept_positions(&self, batch: &Batch, topology: &Topology) -> Option<Vec<Range<usize>>> {
        let tokens =
            batch.fields.iter().find(|field| field.name == self.inputs.field_for("input_ids"))?;
        let (length, submesh) = (*tokens.tensor.shape().last()?, topology.stage_submesh(0));
        let is_causal = self.model.as_ref().and_then(|(model, _)| model.is_causal()) != Some(false);
        let split = self.plan.parallel.sequence_split(submesh.grid(), length, is_causal)?;
        let (position, layout) = (
            submesh.position_like(batch.cursor.rank)?,
            Layout { dims: vec![split], partial: Vec::new() },
        );
        Some(
            Sharding { shape: vec![length], layout, submesh, framework: topology.framework }
                .ranges(0, position),
        )
    }

    pub fn has_plan(&self) -> bool {
        !self.plan.is_empty()
    }

    pub fn plan(&self, graph: Arc<Graph>, topology: &Topology, problems: &mut Problems) -> Plan {
        let input_layout = |name: &str, shape: &[usize]| {
            let field = self.fields.get(self.inputs.field_for(name));
            let sharding = field
                .plan(topology)
                .and_then(|plan| plan.uniform(shape).map_err(|error| field.blame(error)));
            (
                sharding.map(|sharding| Sharding { shape: shape.to_vec(), ..sharding }),
                field.stage_at().cloned(),
            )
        };
        let plans = self.model.as_ref().and_then(|(model, _)| model.plans());
        let job = Job {
            graph,
            plans: plans.as_ref(),
            microbatches: self.micro_batches,
            topology: topology.clone(),
            inputs: &input_layout,
            is_causal: self.model.as_ref().and_then(|(model, _)| model.is_causal()),
        };
        Plan::new(self.plan.clone(), job, problems)
    }
}

//! The job's data side: its tasks, and who gets which rows.

use std::sync::Arc;

use super::sampler::Sampler;
use super::{
    Built, DataFile, FieldsConfig, LoaderConfig, Recipe, Row, TaskConfig, Tokenizer,
    TokenizerConfig,
};
use crate::device::Pad;
use crate::diagnostic::{Code, Diagnostic, Located, Problems, Result, Subject, words};
use crate::layout::{DP, PP, TP, Topology};

#[derive(Debug)]
pub struct Loader {
    pub tasks: Vec<Task>,
    pub settings: Located<LoaderConfig>,
    pub fields: FieldsConfig,
    pub topology: Topology,
}

#[derive(Debug)]
pub struct Task {
    pub index: usize,
    pub config: TaskConfig,
    pub file: Arc<DataFile>,
    pub recipe: Recipe,
    pub(super) sampler: Sampler,
}

impl Recipe {
    /// `model_pad` is the model's own choice, for a tokenizer that makes none.
    pub fn new(
        settings: &Located<LoaderConfig>,
        config: &TokenizerConfig,
        tokenizer: Option<Arc<Tokenizer>>,
        model_pad: Option<u32>,
        vocab_size: Option<usize>,
        problems: &mut Problems,
    ) -> Self {
        let special = config.special_ids(tokenizer.as_deref(), problems);
        let pad = special.get("pad").copied().unwrap_or_else(|| {
            let (id, source) = match (special.get("eos"), model_pad) {
                (Some(&eos), _) => (eos, "the eos token"),
                (None, Some(id)) => (id, "the model's pad_token_id"),
                (None, None) => (0, "the first token"),
            };
            let message = format!("there is no pad token, so rows are padded with {source} ({id})");
            let help = "to choose another, set special = { pad = ID } under [tokenizer]";
            problems.push(Diagnostic::new(Code::PadFallback, message).help(help));
            id
        });
        let own = tokenizer.as_deref();
        let recipe = Self {
            pad: Pad {
                value: pad.into(),
                side: settings.padding_side.or(own.map(|t| t.padding_side)).unwrap_or_default(),
                at_least: if settings.pad_to_max_length { settings.max_length } else { 0 },
            },
            max_length: settings.max_length,
            position_ids: settings.position_ids,
            truncation_side: settings
                .truncation_side
                .or(own.map(|t| t.truncation_side))
                .unwrap_or_default(),
            vocab_size,
            tokenizer,
        };
        problems.extend(recipe.pad_fault().map(|fault| fault.at(&settings.at)));
        recipe
    }
}

impl Loader {
    pub fn new(
        tasks: impl IntoIterator<Item = (TaskConfig, Arc<DataFile>)>,
        recipe: &Recipe,
        settings: Located<LoaderConfig>,
        fields: FieldsConfig,
        topology: Topology,
    ) -> Self {
        let task = |(index, (config, file)): (usize, (TaskConfig, Arc<DataFile>))| {
            let sampler = Sampler::new(file.len(), topology.mesh.size_of(DP), &settings);
            Task { index, config, file, recipe: recipe.clone(), sampler }
        };
        Self {
            tasks: tasks.into_iter().enumerate().map(task).collect(),
            settings,
            fields,
            topology,
        }
    }

    /// The task that batches are made from.
    pub(super) fn batched_task(&self) -> Result<&Task> {
        match &self.tasks[..] {
            [] => Err(Diagnostic::new(Code::BadArgument, "there is no task to make a batch from")
                .help("add a [[task]] with a path and a builder")),
            [task] if task.config.builder.is_none() => {
                Err(Diagnostic::new(Code::BadArgument, format!("task `{}` has no builder", task.config.name))
                    .help("give it builder = \"text\" or \"tensors\" in a config, or --set task.0.builder=text"))
            }
            [task] => Ok(task),
            [_, second, ..] => Err(Diagnostic::new(Code::Unsupported, "batches cannot be mixed from several tasks")
                .at(&second.config.at)
                .help("keep one [[task]] to see its batches")),
        }
    }

    /// Steps in an epoch.
    pub fn steps(&self) -> usize {
        self.batched_task().map_or(0, |task| task.sampler.steps())
    }

    /// What follows from the number of rows alone.
    pub fn faults(&self) -> Vec<Diagnostic> {
        let task = match self.batched_task() {
            Ok(task) => task,
            Err(error) => {
                return (error.code == Code::Unsupported).then_some(error).into_iter().collect();
            }
        };
        let rows = words::count(task.file.len(), "row");
        let (mesh, replicas) = (&self.topology.mesh, self.topology.mesh.size_of(DP));
        let ranks = words::count(replicas, "dp rank");
        if mesh.find(DP).is_none() && mesh.ranks() > mesh.size_of(TP) * mesh.size_of(PP) {
            let message =
                format!("the mesh {mesh} has no axis named `dp`, so every rank gets the same rows");
            return vec![
                Diagnostic::new(Code::NoDpAxis, message)
                    .at(&task.config.at)
                    .help("name the data-parallel axis `dp`, or add one of size 1"),
            ];
        }
        let fault = match (task.sampler.steps(), task.sampler.repeated()) {
            (0, _) => self.no_steps(task),
            (_, 0) => return Vec::new(),
            (_, repeated) => {
                let repeated = words::count(repeated, "row");
                Diagnostic::new(
                    Code::RowsRepeated,
                    format!("to deal {rows} evenly to {ranks}, each epoch repeats {repeated}"),
                )
                .at(&self.settings.at)
                .help(if task.file.len() < replicas {
                    "add rows, or use fewer dp ranks"
                } else {
                    "set sampler_drop_last = true under [loader] to drop rows instead"
                })
            }
        };
        vec![fault]
    }

    pub(super) fn no_steps(&self, task: &Task) -> Diagnostic {
        let (rows, each) = (words::count(task.file.len(), "row"), task.sampler.rows_per_replica());
        let size = self.settings.batch_size;
        Diagnostic::new(
            Code::NoSteps,
            format!("no rank gets a batch of {size}: of {rows}, each dp rank has {each}"),
        )
        .at(&self.settings.at)
        .help("add rows, lower batch_size, or turn off drop_last and sampler_drop_last")
    }
}

impl Task {
    /// Reads and builds one row.
    pub fn build(&self, row: usize) -> Result<Built> {
        self.build_from(row, &self.read(row)?)
    }

    pub(super) fn read(&self, row: usize) -> Result<Row> {
        self.file.row(row).map_err(|error| error.about(self.subject(row)))
    }

    pub(super) fn build_from(&self, row: usize, columns: &Row) -> Result<Built> {
        let Some(builder) = self.config.builder else { return Ok(Built::default()) };
        let built = builder.build(columns, &self.config.columns, &self.recipe);
        built.map_err(|error| self.point_at(row, error.context(format_args!("row {row}"))))
    }

    pub fn faults(&self, row: usize, built: &Built) -> impl Iterator<Item = Diagnostic> {
        let faults = built.faults(&self.recipe).into_iter();
        faults.map(move |fault| self.point_at(row, fault.context(format_args!("row {row}"))))
    }

    pub(super) fn point_at(&self, row: usize, finding: Diagnostic) -> Diagnostic {
        finding.at(&self.file.location(row)).about(self.subject(row))
    }

    fn subject(&self, row: usize) -> Subject {
        Subject::Row { task: self.index, row }
    }
}

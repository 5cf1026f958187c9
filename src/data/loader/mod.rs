//! The job's data side: its tasks, and who gets which rows when.

pub(super) mod batch;
mod collate;
pub(super) mod fields;
pub(super) mod global;
pub(super) mod inputs;
mod megatron;
pub(super) mod mixer;
mod numpy;
pub(super) mod packing;
pub(super) mod sampler;
pub(super) mod samples;
mod shuffled;
pub(super) mod step;
mod stream;
pub(super) mod task;

use std::sync::Arc;

use crate::data::loader::mixer::{MAX_DRAWS, Mixer};
use crate::data::loader::sampler::Sampler;
use crate::data::{
    Builder, DataConfig, Dataset, FieldConfig, FieldsConfig, InputsConfig, LoaderConfig, Recipe,
    SampleRules, SamplerKind, Samples, Task, TaskConfig,
};
use crate::diagnostic::{Code, Diagnostic, Located, Result, words};
use crate::layout::{AxisRole, Topology};

#[derive(Debug)]
pub struct Loader {
    pub tasks: Vec<Task>,
    pub settings: Located<LoaderConfig>,
    pub fields: FieldsConfig,
    pub(in crate::data) inputs: InputsConfig,
    pub topology: Topology,
    /// One for each task.
    samplers: Vec<Sampler>,
    /// Only with several tasks.
    mixer: Option<Mixer>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Cursor {
    pub epoch: usize,
    /// One for each optimizer step, from 0 in each epoch.
    pub step: usize,
    /// Which of the step's accumulated batches.
    pub micro: usize,
    pub rank: usize,
}

/// One dp rank's turn at a task's reader.
pub(in crate::data) struct Deal<'a> {
    pub task: &'a Task,
    pub samples: Vec<usize>,
}

/// A row in a batch.
pub struct Hit {
    pub cursor: Cursor,
    pub slot: usize,
}

impl Loader {
    /// `choose` gives a task's samples, which may take a pass over all of its rows.
    pub fn new(
        config: &DataConfig,
        files: Vec<Arc<Dataset>>,
        recipe: &Recipe,
        topology: Topology,
        choose: impl Fn(&Task, SampleRules) -> Result<Arc<Samples>>,
    ) -> Result<Self> {
        let settings = config.loader.clone();
        let replicas = if settings.only_rank0 { 1 } else { topology.mesh.size_of(AxisRole::Data) };
        let task = |(index, (config, file)): (usize, (&TaskConfig, Arc<Dataset>))| {
            let packing = recipe
                .packing
                .filter(|_| config.builder.as_ref().is_some_and(Builder::gives_labels));
            let recipe = Recipe { packing, ..recipe.clone() };
            let mut task = Task::new(index, config.clone(), file, recipe);
            let rules = SampleRules::of(&task, &settings, replicas);
            task.chosen = rules.map(|rules| choose(&task, rules)).transpose()?;
            Ok(task)
        };
        let tasks: Vec<_> =
            config.tasks.iter().zip(files).enumerate().map(task).collect::<Result<_>>()?;
        let samplers = tasks.iter().map(|task| Sampler::new(task, replicas, &settings)).collect();
        let ratios: Vec<_> = tasks.iter().map(|task| task.config.mix_ratio).collect();
        let mixer = (tasks.len() > 1).then(|| Mixer::new(&ratios, settings.seed as u32));
        Ok(Self {
            tasks,
            settings,
            fields: config.fields.clone(),
            inputs: config.inputs.clone(),
            topology,
            samplers,
            mixer,
        })
    }

    /// The dp ranks that read data.
    pub(in crate::data) fn replicas(&self) -> usize {
        self.samplers.first().map_or(1, |sampler| sampler.replicas)
    }

    pub(in crate::data) fn sampler(&self, task: &Task) -> &Sampler {
        &self.samplers[task.index]
    }

    /// A field's config. One for `task.field` wins over one for `field`.
    pub(in crate::data) fn field(&self, task: &Task, name: &str) -> FieldConfig {
        Some(self.fields.get(&task.prefixed(name)))
            .filter(FieldConfig::is_declared)
            .unwrap_or_else(|| self.fields.get(name))
    }

    /// With several tasks the readers cycle, and steps have no end but for a limit of ours.
    pub fn is_endless(&self) -> bool {
        self.mixer.is_some()
    }

    fn draws_per_batch(&self) -> usize {
        if self.settings.keep_one_task { 1 } else { self.replicas() }
    }

    /// How many batches each rank gets, or why it gets none.
    fn batches(&self) -> Result<usize> {
        let lacking = |message, help| Err(Diagnostic::new(Code::BadArgument, message).help(help));
        if let Some(task) = self.tasks.iter().find(|task| task.config.builder.is_none()) {
            return lacking(
                format!("task `{}` has no builder", task.config.name),
                "give it one in a config, such as builder = \"text\", or pass --set task.0.builder=text",
            );
        }
        match (self.tasks.iter().find(|task| self.sampler(task).batches() == 0), self.tasks.first())
        {
            (Some(empty), _) => Err(self.no_steps(empty)),
            (None, None) => lacking(
                "there is no task to make a batch from".to_owned(),
                "add a [[task]] with a path and a builder",
            ),
            (None, Some(_)) if self.is_endless() => Ok(MAX_DRAWS / self.draws_per_batch()),
            (None, Some(task)) => Ok(self.sampler(task).batches()),
        }
    }

    pub fn steps(&self) -> usize {
        self.batches().unwrap_or(0).div_ceil(self.settings.accumulation)
    }

    /// How many batches the cursor's rank gets in its epoch. Only a stream's ranks differ.
    fn batches_at(&self, Cursor { epoch, rank, .. }: Cursor) -> usize {
        match self.samplers.first().filter(|_| self.settings.sampler == SamplerKind::Streaming) {
            Some(sampler) if rank < self.topology.mesh.ranks() => {
                sampler.batches_of(epoch, self.replica_of(rank).unwrap_or(0))
            }
            _ => self.batches().unwrap_or(0),
        }
    }

    pub fn steps_at(&self, cursor: Cursor) -> usize {
        self.batches_at(cursor).div_ceil(self.settings.accumulation)
    }

    fn micro_batches_at(&self, cursor: Cursor) -> usize {
        let each = self.settings.accumulation;
        self.batches_at(cursor).saturating_sub(cursor.step.saturating_mul(each)).min(each)
    }

    /// How many batches `step` accumulates. An epoch's last step may have fewer.
    pub fn micro_batches(&self, step: usize) -> usize {
        let each = self.settings.accumulation;
        self.batches().unwrap_or(0).saturating_sub(step.saturating_mul(each)).min(each)
    }

    /// Whether there is such a batch.
    pub fn check(&self, cursor: Cursor) -> Result<()> {
        let Cursor { epoch, step, micro, rank } = cursor;
        self.batches()?;
        self.topology.mesh.check_rank(rank)?;
        let steps = self.steps_at(cursor);
        let absent = |message, help| Err(Diagnostic::new(Code::BadArgument, message).help(help));
        match self.micro_batches_at(cursor) {
            count
                if self.settings.sampler == SamplerKind::Megatron && (count == 0 || epoch > 0) =>
            {
                absent(
                    format!(
                        "Megatron has no epochs, and this run has {}",
                        words::count(steps, "step")
                    ),
                    format!("in epoch 0, they run from 0 to {}", steps - 1),
                )
            }
            0 if self.settings.sampler == SamplerKind::Streaming => absent(
                format!("rank {rank}'s stream ends after {}", words::count(steps, "step")),
                "ask for an earlier step, or a later epoch".to_owned(),
            ),
            0 if self.is_endless() => absent(
                format!("steps past {} are not reached", words::thousands(steps - 1)),
                "ask for an earlier one".to_owned(),
            ),
            0 => absent(
                format!("there is no step {step}: an epoch has {}", words::count(steps, "step")),
                format!(
                    "counting on through later epochs, that is --epoch {} --step {}",
                    epoch.saturating_add(step / steps),
                    step % steps
                ),
            ),
            count if micro >= count => absent(
                format!("step {step} has no micro-batch {micro}"),
                format!("they run from 0 to {}", count - 1),
            ),
            _ => Ok(()),
        }
    }

    /// What one dp rank reads at `cursor`, which must have been checked.
    pub(in crate::data) fn deal(&self, cursor: Cursor, replica: usize) -> Result<Deal<'_>> {
        let batch = cursor.step * self.settings.accumulation + cursor.micro;
        let replicas = self.replicas();
        let (task, turn) = match &self.mixer {
            None => (0, batch * replicas + replica),
            Some(mixer) if self.settings.keep_one_task => mixer
                .draws()
                .nth(batch)
                .map(|(task, before)| (task, before * replicas + replica))
                .unwrap_or_default(),
            Some(mixer) => mixer.draws().nth(batch * replicas + replica).unwrap_or_default(),
        };
        self.deal_turn(&self.tasks[task], turn, cursor.epoch)
    }

    /// For each task, its last turn before this batch, with the number of the draw that took it.
    fn last_turns(&self, cursor: Cursor) -> Vec<Option<(usize, usize)>> {
        let (batch, replicas) =
            (cursor.step * self.settings.accumulation + cursor.micro, self.replicas());
        let (draws, turns_each) = match self.settings.keep_one_task {
            true => (batch, replicas),
            false => (batch * replicas + self.replica_of(cursor.rank).unwrap_or(0), 1),
        };
        let mut last = vec![None; self.tasks.len()];
        for (draw, (task, before)) in
            self.mixer.iter().flat_map(Mixer::draws).take(draws).enumerate()
        {
            last[task] = Some((draw, (before + 1) * turns_each - 1));
        }
        last
    }

    /// A task's reader hands its batches out in turn, whichever ranks draw it.
    fn deal_turn<'a>(&self, task: &'a Task, turn: usize, epoch: usize) -> Result<Deal<'a>> {
        let (replicas, sampler) = (self.replicas(), self.sampler(task));
        let index = turn / replicas;
        let (passes, index) = match self.mixer {
            Some(_) => (index / sampler.batches(), index % sampler.batches()),
            None => (0, index),
        };
        let samples = sampler.batch(epoch.saturating_add(passes), index, turn % replicas)?;
        Ok(Deal { task, samples })
    }

    /// Every batch that holds `row` in one pass over its task, in the order of steps and ranks.
    pub fn find(&self, task: &Task, row: usize, epoch: usize) -> Result<Vec<Hit>> {
        self.batches()?;
        let (mesh, replicas, mut hits) = (&self.topology.mesh, self.replicas(), Vec::new());
        let samples = task.chosen.as_ref().map_or(Ok(vec![row]), |chosen| chosen.holding(row))?;
        for sample in
            samples.into_iter().filter(|_| !self.is_endless() || task.config.mix_ratio > 0.0)
        {
            for (index, replica, slot) in self.sampler(task).find(epoch, sample)? {
                let drawn =
                    |nth| self.mixer.as_ref()?.draws().position(|draw| draw == (task.index, nth));
                let found = match &self.mixer {
                    None => Some((index, replica)),
                    Some(_) if self.settings.keep_one_task => {
                        drawn(index).map(|batch| (batch, replica))
                    }
                    Some(_) => drawn(index * replicas + replica)
                        .map(|draw| (draw / replicas, draw % replicas)),
                };
                let Some((batch, replica)) = found else { continue };
                let step = batch / self.settings.accumulation;
                let micro = batch % self.settings.accumulation;
                let ranks =
                    (0..mesh.ranks()).filter(|&rank| self.replica_of(rank) == Some(replica));
                hits.extend(
                    ranks.map(|rank| Hit { cursor: Cursor { epoch, step, micro, rank }, slot }),
                );
            }
        }
        hits.sort_by_key(|Hit { cursor, slot }| (cursor.step, cursor.micro, cursor.rank, *slot));
        Ok(hits)
    }

    /// `None` for a rank that steps through empty batches.
    pub(in crate::data) fn replica_of(&self, rank: usize) -> Option<usize> {
        (rank == 0 || !self.settings.only_rank0)
            .then(|| self.topology.mesh.coord_on(rank, AxisRole::Data))
    }

    /// Says which task a finding is about, where there are several.
    pub(in crate::data) fn naming(&self, task: &Task, finding: Diagnostic) -> Diagnostic {
        if self.is_endless() {
            finding.context(format_args!("task `{}`", task.config.name))
        } else {
            finding
        }
    }
}

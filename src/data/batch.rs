//! The batch that one rank gets at one step, and what `to_global` makes of it.

use std::collections::HashMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use rayon::prelude::*;

use super::stack::{Stacked, stack};
use super::{DistTensorData, Field, FieldConfig, Instance, Loader, Task};
use crate::device::{DType, Device, StackTimes, Summary, Tensor};
use crate::diagnostic::{Code, Diagnostic, Problems, Result, words};
use crate::layout::{DP, Framework, GlobalPlan, Sharding};

/// How many other ranks' batches are built to see whether a broadcast overwrites anything.
const OVERWRITE_PROBES: usize = 8;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Cursor {
    pub epoch: usize,
    pub step: usize,
    pub rank: usize,
}

#[derive(Debug)]
pub struct Batch {
    pub cursor: Cursor,
    pub task: usize,
    /// As the sampler deals them.
    pub rows: Vec<usize>,
    /// The row in each slot of the fields: `rows`, less those that could not be built.
    pub slots: Vec<usize>,
    pub fields: Vec<BatchField>,
    pub device: Device,
    pub times: Times,
    pub problems: Problems,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Times {
    pub read: Duration,
    /// Mostly tokenizing.
    pub build: Duration,
    pub device: StackTimes,
}

#[derive(Debug)]
pub struct BatchField {
    pub config: FieldConfig,
    pub tensor: Tensor,
    pub summary: Summary,
    /// For a padded field, where each slot's own values lie on the last dim.
    pub unpadded: Option<Vec<Range<usize>>>,
    /// `None` if no schema is declared.
    pub meets_schema: Option<bool>,
    pub plan: Option<GlobalPlan>,
    pub global: Result<Sharding>,
    /// Other dp ranks pad to lengths of their own, and `global` takes this rank's for all.
    pub width_varies: bool,
}

impl BatchField {
    /// -1 stands for a size that differs between ranks.
    pub fn global_shape(&self) -> Option<Vec<i64>> {
        let mut shape: Vec<_> =
            self.global.as_ref().ok()?.shape.iter().map(|&size| size as i64).collect();
        if let Some(width) = shape.last_mut().filter(|_| self.width_varies) {
            *width = -1;
        }
        Some(shape)
    }
}

/// One dp rank's rows, before and after stacking.
struct Local {
    rows: Vec<usize>,
    slots: Vec<usize>,
    instances: Vec<Instance>,
    stacked: Instance,
    times: Times,
    problems: Problems,
}

impl Loader {
    /// Whether there is such a batch.
    pub fn check(&self, cursor: Cursor) -> Result<()> {
        let (task, mesh) = (self.batched_task()?, &self.topology.mesh);
        mesh.check_rank(cursor.rank)?;
        match self.steps() {
            0 => return Err(self.no_steps(task)),
            steps if cursor.step >= steps => {
                let message = format!(
                    "there is no step {}: an epoch has {}",
                    cursor.step,
                    words::count(steps, "step")
                );
                let help = format!(
                    "counting on through later epochs, that is --epoch {} --step {}",
                    cursor.epoch.saturating_add(cursor.step / steps),
                    cursor.step % steps
                );
                return Err(Diagnostic::new(Code::BadArgument, message).help(help));
            }
            _ => {}
        }
        Ok(())
    }

    pub fn batch(&self, cursor: Cursor, device: &Device) -> Result<Batch> {
        self.check(cursor)?;
        let (task, mesh) = (self.batched_task()?, &self.topology.mesh);
        let Local { rows, slots, instances, stacked, times, mut problems } =
            self.local(task, cursor, mesh.coord_on(cursor.rank, DP), device)?;
        let mut peers = Peers { loader: self, task, cursor, built: HashMap::new() };
        let mut fields = Vec::new();
        let widths_vary = mesh.size_of(DP) > 1
            && !self.settings.pad_to_max_length
            && self.topology.framework != Framework::Oneflow;
        for (name, tensor) in stacked.tensors() {
            let config = self.fields.get(&name);
            let verdict = problems.keep(config.check_schema(tensor.dtype(), tensor.shape()));
            let plan = config.plan(&self.topology);
            let global = plan.clone().and_then(|plan| {
                peers
                    .make_global(&plan, &config, tensor, &mut problems)
                    .map_err(|error| config.blame(error))
            });
            problems.extend(global.as_ref().err().cloned());
            let unpadded = unpadded(&instances, &name, tensor);
            fields.push(BatchField {
                width_varies: widths_vary && unpadded.is_some(),
                meets_schema: config.has_schema().then_some(verdict.is_some()),
                unpadded,
                tensor: tensor.clone(),
                summary: tensor.summary()?,
                plan: plan.ok(),
                global,
                config,
            });
        }
        Ok(Batch {
            cursor,
            task: task.index,
            rows,
            slots,
            fields,
            device: device.clone(),
            times,
            problems,
        })
    }

    fn local(&self, task: &Task, cursor: Cursor, replica: usize, device: &Device) -> Result<Local> {
        let rows = task.sampler.batch(cursor.epoch, cursor.step, replica)?;
        let started = Instant::now();
        let raw: Vec<_> = rows.par_iter().map(|&row| task.read(row)).collect();
        let read = started.elapsed();
        let built: Vec<_> = raw
            .into_par_iter()
            .zip(&rows)
            .map(|(columns, &row)| task.build_from(row, &columns?))
            .collect();
        let mut times = Times { read, build: started.elapsed() - read, ..Times::default() };
        let (mut slots, mut instances, mut faults) = (Vec::new(), Vec::new(), Vec::new());
        for (&row, built) in rows.iter().zip(built) {
            match built {
                Ok(built) => {
                    faults.extend(task.faults(row, &built));
                    slots.push(row);
                    instances.push(built.instance);
                }
                Err(error) => faults.push(error),
            }
        }
        let mut problems = super::grouped(faults);
        let mut stacked = Instance::new();
        if !instances.is_empty() {
            self.prepare(&mut instances);
            let Stacked { batch, faults, times: spent } =
                stack(&instances, device, &|slot| format!("row {}", slots[slot]))?;
            problems
                .extend(faults.into_iter().map(|f| task.point_at(slots[f.index], f.diagnostic)));
            (stacked, times.device) = (batch, spent);
        }
        Ok(Local { rows, slots, instances, stacked, times, problems })
    }

    /// Gives each tensor its sbp and stage, and its column's dtype: JSON writes 2.0 as 2.
    fn prepare(&self, instances: &mut [Instance]) {
        let mut columns: HashMap<String, (FieldConfig, Option<DType>)> = HashMap::new();
        for (name, tensor) in instances.iter().flat_map(Instance::tensors) {
            let (_, dtype) =
                columns.entry(name).or_insert_with_key(|name| (self.fields.get(name), None));
            if tensor.len() > 0
                && dtype.is_none_or(|seen| seen == DType::Bool || tensor.dtype().is_float())
            {
                *dtype = Some(tensor.dtype());
            }
        }
        for instance in instances {
            instance.for_each_leaf("", &mut |name, field| {
                if let (Field::Tensor(own), Some((config, dtype))) = (&field, columns.get(name)) {
                    let widened = dtype
                        .filter(|&dtype| dtype != own.dtype())
                        .and_then(|dtype| own.cast(dtype).ok());
                    let (sbp, placement_idx) = (config.sbp.clone(), config.placement_idx);
                    *field = DistTensorData {
                        tensor: widened.unwrap_or(own.clone()),
                        sbp,
                        placement_idx,
                    }
                    .into();
                }
            });
        }
    }
}

fn unpadded(instances: &[Instance], name: &str, stacked: &Tensor) -> Option<Vec<Range<usize>>> {
    let width = *stacked.shape().last()?;
    let span = |instance: &Instance| {
        let own = instance.get(name)?.tensor()?;
        Some(own.pad()?.span(*own.shape().last()?, width))
    };
    instances.iter().map(span).collect()
}

/// The other dp ranks' batches at this step, built only when a question needs them.
struct Peers<'a> {
    loader: &'a Loader,
    task: &'a Task,
    cursor: Cursor,
    built: HashMap<usize, Instance>,
}

impl Peers<'_> {
    fn replica(&self, rank: usize) -> usize {
        self.loader.topology.mesh.coord_on(rank, DP)
    }

    fn tensor(&mut self, replica: usize, name: &str) -> Result<Option<Tensor>> {
        if !self.built.contains_key(&replica) {
            let local = self.loader.local(self.task, self.cursor, replica, &Device::cpu())?;
            self.built.insert(replica, local.stacked);
        }
        let tensors = self.built[&replica].tensors().into_iter();
        Ok(tensors.into_iter().find(|(path, _)| path == name).map(|(_, tensor)| tensor.clone()))
    }

    fn make_global(
        &mut self,
        plan: &GlobalPlan,
        field: &FieldConfig,
        own: &Tensor,
        problems: &mut Problems,
    ) -> Result<Sharding> {
        let sbp = plan.nd_sbp();
        if let Some((rank, source)) = self.overwritten(plan, &field.name)? {
            let message = format!(
                "{sbp} overwrites rank {rank}'s data with rank {source}'s, which differs, so those rows are never used"
            );
            let help = "use split_0 on dp, the first entry of sbp";
            problems
                .push(field.blame(Diagnostic::new(Code::BroadcastOverwrites, message).help(help)));
        }
        if let Some((one, other)) =
            plan.combined().find(|&(a, b)| self.replica(a) == self.replica(b))
        {
            let message = format!(
                "{sbp} combines ranks {one} and {other}, which hold the same rows, so those count more than once"
            );
            let help = "use broadcast on every axis but dp";
            problems.push(field.blame(Diagnostic::new(Code::CopiesJoined, message).help(help)));
        }
        // Only OneFlow joins the ranks' batches, and so only there must their shapes agree.
        let fixed_width = self.loader.settings.pad_to_max_length
            && self.task.config.builder.is_some_and(|b| b.uses_tokenizer());
        if self.loader.topology.framework != Framework::Oneflow || fixed_width {
            return plan.uniform(own.shape());
        }
        let replicas = 0..self.loader.topology.mesh.size_of(DP);
        let tensors = replicas
            .map(|replica| self.tensor(replica, &field.name))
            .collect::<Result<Vec<_>>>()?;
        plan.assemble(|rank| tensors[self.replica(rank)].as_ref().unwrap_or(own).shape())
    }

    /// A rank that loses data which differs from what it gets instead, and the rank that it gets it from.
    fn overwritten(&mut self, plan: &GlobalPlan, name: &str) -> Result<Option<(usize, usize)>> {
        // The default sbp broadcasts only among ranks that hold the same rows.
        if !self.loader.fields.get(name).is_declared() {
            return Ok(None);
        }
        let mut probed = Vec::new();
        for (rank, source) in plan.overwritten() {
            let replicas = [self.replica(rank), self.replica(source)];
            if replicas[0] != replicas[1]
                && !probed.contains(&replicas)
                && probed.len() < OVERWRITE_PROBES
            {
                probed.push(replicas);
                let mut content = |replica| -> Result<_> {
                    self.tensor(replica, name)?
                        .map(|t| Ok((t.values()?, t.shape().to_vec())))
                        .transpose()
                };
                if content(replicas[0])? != content(replicas[1])? {
                    return Ok(Some((rank, source)));
                }
            }
        }
        Ok(None)
    }
}

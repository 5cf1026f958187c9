//! The batch that one rank gets at one step.

use std::collections::HashMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use rayon::prelude::*;
use serde_json::Value;

use crate::data::builders::{Cloze, Sequence};
use crate::data::loader::global::Peers;
use crate::data::loader::inputs::Slot;
use crate::data::loader::{Deal, collate};
use crate::data::stack::{Stacked, disagreement, stack};
use crate::data::{
    Built, Care, Cursor, DistTensorData, Field, FieldConfig, Instance, Loader, Packing, Task,
};
use crate::device::{DType, Device, StackTimes, Summary, Tensor};
use crate::diagnostic::{Code, Problems, Result};
use crate::layout::{GlobalPlan, Sharding};

#[derive(Debug)]
pub struct Batch {
    pub cursor: Cursor,
    pub task: usize,
    /// As the sampler deals them. A rank that only steps along has none.
    pub rows: Vec<usize>,
    /// The samples that could be built, in the order of the fields' first dim.
    pub slots: Vec<Sample>,
    /// How many samples could not.
    pub left_out: usize,
    /// Of preference pairs: slot `i` is chosen, and slot `i + pairs` rejected.
    pub pairs: usize,
    /// No slot starts in the middle of a row.
    pub has_whole_rows: bool,
    pub fields: Vec<BatchField>,
    /// GLM's `uid`, which is a list and no tensor.
    pub uids: Option<Vec<Value>>,
    pub inputs: Vec<Slot>,
    pub device: Device,
    pub times: Times,
    pub problems: Problems,
}

#[derive(Debug, Default)]
pub struct Sample {
    /// One row, or those of a pack.
    pub rows: Vec<usize>,
    pub sequence: Sequence,
    pub choices: Vec<Cloze>,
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
    pub name: String,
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

/// One dp rank's samples, before and after stacking.
#[derive(Default)]
pub(in crate::data) struct Local {
    pub slots: Vec<Sample>,
    left_out: usize,
    pairs: usize,
    instances: Vec<Instance>,
    uids: Vec<Option<Value>>,
    pub stacked: Instance,
    times: Times,
    problems: Problems,
}

impl Loader {
    pub fn batch(&self, cursor: Cursor, device: &Device) -> Result<Batch> {
        self.check(cursor)?;
        let replica = self.replica_of(cursor.rank);
        let mut deal = self.deal(cursor, replica.unwrap_or(0))?;
        deal.samples.retain(|_| replica.is_some());
        let task = deal.task;
        let Local { slots, left_out, pairs, instances, uids, stacked, times, mut problems } =
            self.local(&deal, device)?;
        let (mut peers, mut fields) = (Peers::new(self, cursor), Vec::new());
        let widths_vary = self.replicas() > 1
            && !self.settings.pad_to_max_length
            && !self.topology.framework.rules().has_global_batches;
        for (name, tensor) in stacked.tensors() {
            let config = self.field(task, &name);
            let verdict = problems.keep(config.check_schema(tensor.dtype(), tensor.shape()));
            let plan = config.plan(&self.topology);
            let global = plan.clone().and_then(|plan| {
                peers
                    .make_global(&plan, &name, &config, tensor, &mut problems)
                    .map_err(|error| config.blame(error))
            });
            problems.extend(global.as_ref().err().cloned());
            let unpadded = unpadded(&instances, &name, tensor);
            fields.push(BatchField {
                width_varies: widths_vary && unpadded.is_some() && task.is_causal(),
                meets_schema: config.has_schema().then_some(verdict.is_some()),
                tensor: tensor.clone(),
                summary: tensor.summary()?,
                plan: plan.ok(),
                unpadded,
                global,
                config,
                name,
            });
        }
        // The first sample decides whether the batch has uids.
        if let (Some(Some(_)), Some(lacking)) =
            (uids.first(), uids.iter().position(Option::is_none))
        {
            let [lacking_row, first] =
                [lacking, 0].map(|slot| format!("row {}", slots[slot].rows[0]));
            problems.push(task.point_at(
                slots[lacking].rows[0],
                disagreement(
                    Code::MissingField,
                    "uid",
                    ("is missing", &lacking_row),
                    ("present", &first),
                ),
            ));
        }
        let uids = uids.into_iter().collect::<Option<Vec<_>>>().filter(|uids| !uids.is_empty());
        let inputs = if slots.is_empty() {
            Vec::new()
        } else {
            self.input_slots(task, cursor, &fields, &mut problems)
        };
        let rows = deal.samples.iter().flat_map(|&sample| task.rows_of(sample)).collect();
        Ok(Batch {
            cursor,
            task: task.index,
            rows,
            slots,
            left_out,
            pairs,
            has_whole_rows: task.blend().is_none() && task.recipe.packing != Some(Packing::Wrapped),
            fields,
            uids,
            inputs,
            device: device.clone(),
            times,
            problems,
        })
    }

    /// Reads, builds and collates the samples.
    pub(super) fn unstacked(&self, Deal { task, samples }: &Deal) -> Result<Local> {
        let started = Instant::now();
        let read_rows = |&sample: &usize| {
            // Megatron reads only the stretches of its documents that it needs.
            let rows = if task.blend().is_some() { Vec::new() } else { task.rows_of(sample) };
            rows.into_iter().map(|row| (row, task.read(row, Care::Quick))).collect()
        };
        let raw: Vec<Vec<_>> = samples.par_iter().map(read_rows).collect();
        let read = started.elapsed();
        let build = |(rows, &sample): (Vec<(usize, Result<_>)>, &usize)| {
            let rows =
                rows.into_iter().map(|(row, columns)| task.build_from(row, &columns?, Care::Quick));
            let built = match task.blend() {
                Some(blend) => blend.build(sample, task, &self.settings)?,
                None => task.join(sample, rows.collect::<Result<_>>()?),
            };
            Ok((task.rows_of(sample), built))
        };
        let results: Vec<Result<(_, Built)>> =
            raw.into_par_iter().zip(samples).map(build).collect();
        let mut local = Local {
            times: Times { read, build: started.elapsed() - read, ..Times::default() },
            ..Local::default()
        };
        let (mut built, mut faults) = (Vec::new(), Vec::new());
        for result in results {
            match result {
                Ok((rows, mut sample)) => {
                    faults.append(&mut sample.findings);
                    local.uids.push(sample.uid.take());
                    local.pairs += usize::from(sample.rejected.is_some());
                    built.push((rows, sample));
                }
                Err(error) => faults.push(error),
            }
        }
        local.left_out = samples.len() - built.len();
        local.problems = crate::data::across_rows(faults);
        let mut slots = collate::into_slots(built);
        if task.is_causal() && !slots.is_empty() {
            slots = collate::collate(slots, &self.settings, &task.recipe)?;
        }
        (local.slots, local.instances) = slots.into_iter().unzip();
        Ok(local)
    }

    pub(in crate::data) fn local(&self, deal: &Deal, device: &Device) -> Result<Local> {
        let (task, mut local) = (deal.task, self.unstacked(deal)?);
        if let Some(builder) = task.config.builder.as_ref().filter(|_| !local.instances.is_empty())
        {
            builder.collate(&mut local.instances)?;
            self.prepare(task, &mut local.instances);
            let row_of = |slot: usize| local.slots[slot].rows[0];
            let Stacked { batch, faults, times } =
                stack(&local.instances, device, &|slot| format!("row {}", row_of(slot)))?;
            let faults: Vec<_> = faults
                .into_iter()
                .map(|fault| task.point_at(row_of(fault.index), fault.diagnostic))
                .collect();
            local.problems.extend(faults);
            (local.stacked, local.times.device) = (batch, times);
        }
        Ok(local)
    }

    /// Gives each tensor its sbp and stage, and its column's dtype: JSON writes 2.0 as 2.
    fn prepare(&self, task: &Task, instances: &mut [Instance]) {
        let mut columns: HashMap<String, (FieldConfig, Option<DType>)> = HashMap::new();
        for (name, tensor) in instances.iter().flat_map(Instance::tensors) {
            let (_, dtype) =
                columns.entry(name).or_insert_with_key(|name| (self.field(task, name), None));
            if tensor.len() > 0
                && dtype.is_none_or(|seen| seen == DType::Bool || tensor.dtype().is_float())
            {
                *dtype = Some(tensor.dtype());
            }
        }
        for instance in instances {
            instance.for_each_leaf("", &mut |name, field| {
                if let (Field::Tensor(tensor), Some((config, dtype))) = (&field, columns.get(name))
                {
                    let widened = dtype
                        .filter(|&dtype| dtype != tensor.dtype())
                        .and_then(|dtype| tensor.cast(dtype).ok());
                    let (sbp, placement_idx) = (config.sbp.clone(), config.placement_idx);
                    *field = DistTensorData {
                        tensor: widened.unwrap_or(tensor.clone()),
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
        let tensor = instance.get(name)?.tensor()?;
        Some(tensor.pad()?.span(*tensor.shape().last()?, width))
    };
    instances.iter().map(span).collect()
}

//! What `to_global` makes of a field, given the other dp ranks' batches.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use crate::data::{Cursor, FieldConfig, Instance, Loader, Task};
use crate::device::{Device, Tensor};
use crate::diagnostic::{Code, Diagnostic, Problems, Result};
use crate::layout::{AxisRole, GlobalPlan, Sharding};

/// How many other ranks' batches are built to see whether a broadcast overwrites anything.
const OVERWRITE_PROBES: usize = 8;

/// The dp ranks' batches at one step, built only when a question needs them.
pub struct Peers<'a> {
    loader: &'a Loader,
    cursor: Cursor,
    built: HashMap<usize, Instance>,
}

impl<'a> Peers<'a> {
    pub fn new(loader: &'a Loader, cursor: Cursor) -> Self {
        Self { loader, cursor, built: HashMap::new() }
    }

    fn replica(&self, rank: usize) -> usize {
        self.loader.topology.mesh.coord_on(rank, AxisRole::Data)
    }

    fn tensor(&mut self, replica: usize, name: &str) -> Result<Option<Tensor>> {
        let stacked = match self.built.entry(replica) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(
                self.loader
                    .local(&self.loader.deal(self.cursor, replica)?, &Device::cpu())?
                    .stacked,
            ),
        };
        Ok(stacked
            .tensors()
            .into_iter()
            .find(|(path, _)| path == name)
            .map(|(_, tensor)| tensor.clone()))
    }

    pub fn make_global(
        &mut self,
        plan: &GlobalPlan,
        name: &str,
        field: &FieldConfig,
        local: &Tensor,
        problems: &mut Problems,
    ) -> Result<Sharding> {
        let (sbp, settings) = (plan.nd_sbp(), &self.loader.settings);
        if settings.only_rank0 {
            return plan.uniform(local.shape());
        }
        // The default sbp broadcasts only among ranks that hold the same rows.
        if let Some((rank, source)) =
            field.is_declared().then(|| self.overwritten(plan, name)).transpose()?.flatten()
        {
            let message = format!(
                "{sbp} overwrites rank {rank}'s data with rank {source}'s, \
                 which differs, so those rows are never used"
            );
            let help = "use split_0 on dp, the first entry of sbp";
            problems
                .push(field.blame(Diagnostic::new(Code::BroadcastOverwrites, message).help(help)));
        }
        if let Some((one, other)) =
            plan.combined().find(|&(a, b)| self.replica(a) == self.replica(b))
        {
            let message = format!(
                "{sbp} combines ranks {one} and {other}, \
                 which hold the same rows, so those count more than once"
            );
            let help = "use broadcast on every axis but dp";
            problems.push(field.blame(Diagnostic::new(Code::CopiesJoined, message).help(help)));
        }
        // Only OneFlow joins the ranks' batches, and so only there must their shapes agree.
        let is_causal = self.loader.tasks.iter().all(Task::is_causal);
        if !self.loader.topology.framework.rules().has_global_batches
            || (settings.pad_to_max_length && is_causal && !self.loader.is_endless())
        {
            return plan.uniform(local.shape());
        }
        let tensors = (0..self.loader.replicas())
            .map(|replica| self.tensor(replica, name))
            .collect::<Result<Vec<_>>>()?;
        plan.assemble(|rank| tensors[self.replica(rank)].as_ref().unwrap_or(local).shape())
    }

    /// A rank that loses data which differs from what it gets instead, and the rank that it gets it from.
    fn overwritten(&mut self, plan: &GlobalPlan, name: &str) -> Result<Option<(usize, usize)>> {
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

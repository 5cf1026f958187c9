//! Where a run's tokens have gone: to which experts, and so to which ranks.

use std::ops::Range;

use candle_core::{DType, Tensor};

use super::{Pass, Run, mesh};
use crate::device::failed;
use crate::diagnostic::Result;
use crate::graph::{ExprId, OpKind};
use crate::layout::{AxisRole, AxisSet};
use crate::plan::StepId;

/// One block's choice of experts.
pub struct Routing {
    /// The call of the block.
    pub block: Option<ExprId>,
    /// For each expert, how many tokens it gets, padding included.
    pub tokens: Vec<usize>,
    /// Each row's tokens, with the first expert of each. Empty unless the model takes `input_ids`.
    pub rows: Vec<Vec<(u32, usize)>>,
    /// For each rank of the block's stage that is run, its experts and the tokens that it computes.
    pub ranks: Vec<RankLoad>,
}

pub struct RankLoad {
    pub rank: usize,
    pub experts: Range<usize>,
    pub tokens: usize,
}

fn numbers(tensor: &Tensor) -> Result<Vec<usize>> {
    let all = tensor.flatten_all().and_then(|all| all.to_dtype(DType::I64)?.to_vec1::<i64>());
    Ok(all.map_err(failed)?.into_iter().map(|number| number as usize).collect())
}

impl Run {
    /// Of the blocks that have run, in order.
    pub fn routings(&self) -> Result<Vec<Routing>> {
        self.routes.iter().map(|(step, choices)| self.routing(*step, choices)).collect()
    }

    /// Of the block nearest to `layer` among those that have chosen before `position`.
    pub fn routing_near(&self, layer: usize, position: usize) -> Option<Result<Routing>> {
        let plan = self.plan();
        let distance =
            |step: StepId| plan.graph.expr(plan.flow.step(step).expr).layer.abs_diff(layer);
        let (step, choices) = self
            .routes
            .iter()
            .filter(|(step, _)| step.0 < position)
            .min_by_key(|(step, _)| distance(*step))?;
        Some(self.routing(*step, choices))
    }

    /// Where the batch of `rank` starts among the rows of all passes.
    pub fn first_row_of(&self, rank: usize) -> usize {
        let rows = |pass: &Pass| pass.inputs.get("input_ids").map_or(0, |ids| ids.dims()[0]);
        let (lane, mesh) =
            (self.locate(rank).map_or(0, |(lane, _)| lane), &self.plan().topology.mesh);
        match self.passes[lane].replica {
            Some(_) => self.passes[..lane].iter().map(|pass| rows(pass)).sum(),
            None => {
                rows(&self.passes[0]).div_ceil(mesh.size_of(AxisRole::Data))
                    * mesh.coord_on(rank, AxisRole::Data)
            }
        }
    }

    fn routing(&self, id: StepId, choices: &[Tensor]) -> Result<Routing> {
        let (plan, step) = (self.plan(), self.plan().flow.step(id));
        let router = plan.graph.expr(step.expr).parent;
        let scores = plan.graph.shape(plan.flow.value(step.inputs[0]).node);
        let mut routing = Routing {
            block: router.map(|router| plan.graph.expr(router).parent.unwrap_or(router)),
            tokens: vec![0; scores.last().copied().unwrap_or(0)],
            rows: Vec::new(),
            ranks: self.rank_loads(id, choices)?,
        };
        for (pass, choice) in self.passes.iter().zip(choices) {
            let chosen = numbers(choice)?;
            chosen.iter().for_each(|&expert| routing.tokens[expert] += 1);
            let ids = pass
                .inputs
                .get("input_ids")
                .filter(|ids| choice.rank() == 3 && choice.dims().starts_with(ids.dims()));
            let Some(ids) = ids.filter(|ids| ids.rank() == 2 && ids.elem_count() > 0) else {
                continue;
            };
            let firsts = chosen.into_iter().step_by(choice.dims()[2]);
            let tokens: Vec<_> =
                numbers(ids)?.into_iter().map(|id| id as u32).zip(firsts).collect();
            routing.rows.extend(tokens.chunks(ids.dims()[1]).map(<[_]>::to_vec));
        }
        Ok(routing)
    }

    /// A rank computes those of the tokens that reach it whose experts it holds.
    fn rank_loads(&self, choice: StepId, choices: &[Tensor]) -> Result<Vec<RankLoad>> {
        let plan = self.plan();
        let is_experts = |step| plan.runs(step, &OpKind::Experts);
        let Some(at) = plan.flow.forward().iter().skip(choice.0).position(is_experts) else {
            return Ok(Vec::new());
        };
        let step = &plan.flow.steps[choice.0 + at];
        let (index, weight) = (step.inputs[1], plan.flow.value(step.inputs[2]));
        let (by_expert, mut loads) = (plan.sharding(weight), Vec::new());
        let rows_axes: AxisSet = plan
            .flow
            .value(index)
            .layout
            .dims
            .first()
            .into_iter()
            .flat_map(|split| split.axes.clone())
            .collect();
        for rank in self.ranks_of_stage(weight.stage) {
            let Some((lane, position)) = self.locate(rank) else { continue };
            let place = self.passes[lane].on_full_grid(position);
            let (experts, mut tokens) = (by_expert.ranges(0, place)[0].clone(), 0);
            for (pass, chosen) in self
                .passes
                .iter()
                .zip(choices)
                .filter(|(pass, chosen)| pass.shape(index) == chosen.dims())
            {
                let is_in_group = pass.replica.is_none()
                    || rows_axes.iter().all(|axis| {
                        !plan.data_axes.contains(axis)
                            || plan.grid.coord(pass.on_full_grid(0), axis)
                                == plan.grid.coord(place, axis)
                    });
                if is_in_group {
                    let seen =
                        mesh::piece(chosen, &pass.sharding(index), position).map_err(failed)?;
                    tokens +=
                        numbers(&seen)?.iter().filter(|expert| experts.contains(expert)).count();
                }
            }
            loads.push(RankLoad { rank, experts, tokens });
        }
        Ok(loads)
    }
}

//! Weights, gradients and optimizer state, exactly, for each rank.

use std::collections::HashMap;

use indexmap::IndexMap;

use super::Usage;
use crate::device::DType;
use crate::layout::{Placement, Sharding};
use crate::plan::{MemorySpec, Optimizer, Plan};

/// With whether each position holds its shard, if not all do.
type Holding = (Sharding, Option<Vec<bool>>);

/// Tensors that are sharded alike are one entry, with what one element of each takes in all.
#[derive(Debug, Default)]
pub struct State(IndexMap<Holding, Usage>);

/// With master weights the state is f32, and a narrower weight has an f32 copy.
fn optimizer_bytes(spec: &MemorySpec, weight: usize) -> usize {
    let moments = match spec.optimizer {
        Optimizer::Adam => 2,
        Optimizer::Momentum => 1,
        Optimizer::Sgd => 0,
    };
    if spec.has_master_weights {
        weight.max(4) * (moments + usize::from(weight < 4))
    } else {
        weight * moments
    }
}

/// The dtype that a gradient is kept in. FSDP brings it back to its weight's.
pub fn gradient_dtype(plan: &Plan, weight: DType) -> DType {
    let chosen = plan.spec.parallel.reduce_dtype.as_deref().copied();
    chosen.filter(|_| plan.annotations.fsdp.is_empty()).unwrap_or(weight)
}

impl State {
    pub fn of(plan: &Plan) -> Self {
        let (mut state, annotations) = (Self::default(), &plan.annotations);
        let gradients: HashMap<_, _> = plan.flow.weight_gradients.iter().copied().collect();
        for weight in
            plan.graph.weights.iter().filter(|it| !it.is_buffer && !annotations.is_alias(it.node))
        {
            let Some((tensor, dtype)) =
                annotations.tensor(weight.node).and_then(|it| Some((it, it.dtype?)))
            else {
                continue;
            };
            let sharding = plan.refined(tensor.sharding().unwrap_or_else(|| tensor.replicated()));
            let usage = state.0.entry((sharding.clone(), tensor.holders())).or_default();
            usage.params += 1;
            usage.weights += if tensor.is_offloaded() { 0 } else { dtype.size() };

            let twin =
                annotations.ties.iter().find(|tie| tie.weight == weight.node).map(|tie| tie.twin);
            let gradient = gradients.get(&weight.node).map(|&gradient| plan.flow.value(gradient));
            if gradient.is_none() && twin.is_none_or(|twin| !gradients.contains_key(&twin)) {
                continue;
            }
            let (mut of_gradient, mut of_optimizer) = (sharding.clone(), sharding);
            if *of_gradient.grid() == plan.grid {
                if let Some(gradient) = gradient.filter(|gradient| gradient.doubt.is_none()) {
                    of_gradient.layout.dims.clone_from(&gradient.layout.dims);
                }
                if plan.spec.memory.shards_optimizer && !of_optimizer.shape.is_empty() {
                    let unused = plan.token_axes().iter().filter(|&axis| {
                        of_optimizer.layout.placement(axis) == Placement::Replicate
                    });
                    let unused: Vec<_> = unused.collect();
                    of_optimizer.layout.dims[0].axes.extend(unused);
                }
            }
            state.0.entry((of_gradient, tensor.holders())).or_default().gradients +=
                gradient_dtype(plan, dtype).size();
            state.0.entry((of_optimizer, tensor.holders())).or_default().optimizer +=
                optimizer_bytes(&plan.spec.memory, dtype.size());
        }
        state
    }

    pub fn has_masks(&self) -> bool {
        self.0.keys().any(|(_, holders)| holders.is_some())
    }

    pub fn of_rank(&self, rank: usize) -> Usage {
        let mut usage = Usage::default();
        for ((sharding, holders), each) in &self.0 {
            let holds = |&position: &usize| holders.as_ref().is_none_or(|it| it[position]);
            let Some(position) = sharding.submesh.position_of(rank).filter(holds) else { continue };
            let elements = sharding.elements_at(position);
            let add = |sum: &mut usize, each: usize| {
                *sum = sum.saturating_add(each.saturating_mul(elements))
            };
            add(&mut usage.params, each.params);
            add(&mut usage.weights, each.weights);
            add(&mut usage.gradients, each.gradients);
            add(&mut usage.optimizer, each.optimizer);
        }
        usage
    }

    pub fn rank_params(&self, ranks: usize) -> Vec<usize> {
        let mut all = vec![0usize; ranks];
        for ((sharding, holders), each) in self.0.iter().filter(|(_, each)| each.params > 0) {
            let even = sharding.uneven_dim().is_none().then(|| sharding.elements_at(0));
            let holds = |(at, _): &(usize, usize)| holders.as_ref().is_none_or(|it| it[*at]);
            for (position, rank) in sharding.submesh.ranks().enumerate().filter(holds) {
                let elements = even.unwrap_or_else(|| sharding.elements_at(position));
                all[rank] = all[rank].saturating_add(elements.saturating_mul(each.params));
            }
        }
        all
    }
}

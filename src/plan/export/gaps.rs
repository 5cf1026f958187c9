//! What the exported code leaves to the job.

use crate::graph::{Action, adapters};
use crate::models::Loss;
use crate::plan::Plan;

impl Plan {
    /// The settings that the exported code does not carry out, each with what the job must do.
    pub fn left_to_the_job(&self) -> Vec<&'static str> {
        let (parallel, memory) = (&self.spec.parallel, &self.spec.memory);
        let (stages, has_fsdp) = (&self.topology.stages, !self.annotations.fsdp.is_empty());
        let mut weights = self.annotations.tensors.iter().filter(|tensor| tensor.is_trained);
        let has_narrow_weights = weights.any(|tensor| tensor.dtype.is_some_and(|it| it.size() < 4));
        let has_layers = self.graph.exprs().any(|(_, expr)| expr.is_layer());
        let (has_adapters, has_styles) = (self.has_adapters(), !self.module_styles().is_empty());
        [
            (
                has_adapters && !has_styles,
                "[lora]. Call peft.inject_adapter_in_model before parallelize. It freezes the other \
                 weights.",
            ),
            (
                has_adapters && has_styles,
                "[lora]. Call peft.inject_adapter_in_model before parallelize, and in PLAN replace \
                 each adapted projection's style by styles for its base_layer, lora_A and lora_B.",
            ),
            (
                self.context_axis().is_some(),
                "sharding each batch over cp. Run its forward and backward pass inside \
                 shard_sequence(mesh, batch).",
            ),
            (
                !self.expert_axes.is_empty(),
                "clipping. Call this file's clip_grad_norm_, because PyTorch's cannot span the \
                 experts' mesh.",
            ),
            (
                stages.count() > 1 || stages.schedule.is_some(),
                "the pipeline. Split the model by LAYER_STAGES and STAGE_RANKS, and run SCHEDULE.",
            ),
            (
                self.spec.loss() == Some(Loss::VocabParallel),
                "parallel.loss. Run the loss and its backward pass under loss_parallel().",
            ),
            (
                !has_fsdp && parallel.param_dtype.is_some(),
                "parallel.param_dtype, which only FSDP has. Use torch.autocast.",
            ),
            (
                !has_fsdp && parallel.reshard_after_forward.is_some(),
                "parallel.reshard_after_forward, which only FSDP has.",
            ),
            (
                !has_fsdp && parallel.reduce_dtype.is_some(),
                "keeping gradients in parallel.reduce_dtype. They are only reduced in it.",
            ),
            (
                memory.recomputes && !has_layers,
                "memory.recompute, because the model has no layers.",
            ),
            (
                memory.shards_optimizer && self.replicating_axes().next().is_some(),
                "memory.shard_optimizer. The job makes the optimizer, and must shard its state.",
            ),
            (
                memory.has_master_weights && has_narrow_weights,
                "memory.master_weights. torch.optim keeps no f32 copy of 16-bit weights.",
            ),
            (
                self.spec.tensors.iter().any(|entry| entry.offload_device.is_some()),
                "offload_device. Every tensor stays on the mesh's device.",
            ),
        ]
        .into_iter()
        .filter_map(|(applies, gap)| applies.then_some(gap))
        .collect()
    }

    pub(super) fn has_adapters(&self) -> bool {
        self.graph.exprs().any(|(_, expr)| {
            matches!(&expr.action, Action::Module { path, .. } if path.ends_with(adapters::DOWN))
        })
    }
}

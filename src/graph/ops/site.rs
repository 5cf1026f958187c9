//! What a kernel runs on: one rank's shards, and where they lie.

use std::ops::{Deref, Range};

use candle_core::{DType as Stored, Device, Tensor};

use super::{BoundOp, Call};
use crate::device::{failed, math};
use crate::diagnostic::{Diagnostic, guard};
use crate::graph::rule::Operand;
use crate::graph::{Arg, Graph, Rule};

pub type Outcome<T> = Result<T, Box<dyn std::error::Error>>;
pub type Computed = Outcome<Vec<Tensor>>;

/// One rank's view of one op. The unsharded run is a rank that holds everything.
pub struct Site<'a> {
    pub device: &'a Device,
    /// In the order of the rule's operands.
    pub operands: &'a [Tensor],
    /// For each operand and dim, the indices that the shard holds. `None` where the job has
    /// forgotten the layout, and so takes each shard for a whole tensor.
    pub ranges: Option<Vec<Vec<Vec<Range<usize>>>>>,
    /// The shapes that the results have on this rank, if the plan is sound.
    pub shapes: Vec<Vec<usize>>,
}

/// A site, with the op's arguments as written.
pub struct Kernel<'a> {
    call: Call<'a>,
    pub(super) rule: &'a Rule,
    pub site: &'a Site<'a>,
}

impl Site<'_> {
    /// The op's results, or why it fails on these shards.
    pub fn run(&self, graph: &Graph, op: &BoundOp) -> Result<Vec<Tensor>, String> {
        if self.has_empty_operand_on_gpu() {
            return self.by_way_of_cpu(&[], |site, _| site.run(graph, op));
        }
        self.with_kernel(graph, op, |kernel| {
            if self.shapes.iter().all(|shape| shape.contains(&0)) {
                return (0..self.shapes.len()).map(|index| kernel.filled(index, 0.0)).collect();
            }
            (op.op.run)(kernel)
        })
    }

    /// CUDA refuses to launch a kernel on nothing, which candle would try.
    pub(super) fn has_empty_operand_on_gpu(&self) -> bool {
        !self.device.is_cpu() && self.operands.iter().any(|operand| operand.elem_count() == 0)
    }

    /// `work` gets this site and the `others` on the CPU.
    pub(super) fn by_way_of_cpu(
        &self,
        others: &[Tensor],
        work: impl FnOnce(&Site, &[Tensor]) -> Result<Vec<Tensor>, String>,
    ) -> Result<Vec<Tensor>, String> {
        let moved = |tensors: &[Tensor], device| {
            let all = tensors.iter().map(|tensor| tensor.to_device(device));
            all.collect::<candle_core::Result<Vec<_>>>().map_err(|error| failed(error).message)
        };
        let (device, ranges, shapes) = (&Device::Cpu, self.ranges.clone(), self.shapes.clone());
        let site = Site { device, operands: &moved(self.operands, device)?, ranges, shapes };
        moved(&work(&site, &moved(others, device)?)?, self.device)
    }

    pub(super) fn with_kernel(
        &self,
        graph: &Graph,
        op: &BoundOp,
        compute: impl FnOnce(&Kernel) -> Computed,
    ) -> Result<Vec<Tensor>, String> {
        let readable = |(tensor, operand): (&Tensor, &Operand)| {
            if operand.may_be_narrow { Ok(tensor.clone()) } else { math::widened(tensor) }
        };
        let operands = self.operands.iter().zip(&op.rule.operands).map(readable);
        let operands = operands
            .collect::<candle_core::Result<Vec<_>>>()
            .map_err(|error| failed(error).message)?;
        let site = Site {
            operands: &operands,
            ranges: self.ranges.clone(),
            shapes: self.shapes.clone(),
            ..*self
        };
        let kernel =
            Kernel { call: Call { bound: &op.arguments, graph }, rule: &op.rule, site: &site };
        let reason = |error: Box<dyn std::error::Error>| match error.downcast::<Diagnostic>() {
            Ok(diagnostic) => diagnostic.message,
            // With RUST_BACKTRACE set, candle's errors go on for pages.
            Err(other) => other.to_string().lines().next().unwrap_or_default().to_owned(),
        };
        guard::catch(|| compute(&kernel).map_err(reason))
    }
}

impl<'a> Deref for Kernel<'a> {
    type Target = Call<'a>;

    fn deref(&self) -> &Call<'a> {
        &self.call
    }
}

impl Kernel<'_> {
    pub fn optional(&self, name: &str) -> Option<&Tensor> {
        self.site.operands.get(self.rule.position(name)?)
    }

    pub fn shard(&self, name: &str) -> Outcome<&Tensor> {
        Ok(self.optional(name).ok_or_else(|| format!("`{name}` is not given"))?)
    }

    /// An operand or a plain number, as a tensor of `dtype`.
    pub fn value(&self, name: &str, dtype: Stored) -> Outcome<Tensor> {
        let tensor = match (self.optional(name), self.get(name)) {
            (Some(shard), _) => shard.clone(),
            (None, Some(&Arg::Int(n))) if dtype == Stored::I64 => Tensor::new(n, self.site.device)?,
            (None, _) => Tensor::new(self.number(name)?.unwrap_or(0.0), self.site.device)?,
        };
        let is_truth = dtype == Stored::U8 && tensor.dtype() != dtype;
        Ok(if is_truth { tensor.ne(0.0)? } else { tensor.to_dtype(dtype)? })
    }

    /// The dim of `input` that the argument `name` means.
    pub fn input_dim(&self, name: &str) -> Outcome<usize> {
        Ok(self.dim(name, &self.tensor("input")?)?)
    }

    /// The indices on `dim` that an operand's shard holds, and the dim's whole length.
    pub fn span(&self, name: &str, dim: usize) -> Outcome<(Vec<Range<usize>>, usize)> {
        let local = self.shard(name)?.dim(dim)?;
        Ok(match self.site.ranges.as_ref().zip(self.rule.position(name)) {
            Some((ranges, at)) => (ranges[at][dim].clone(), self.tensor(name)?.fact.shape[dim]),
            None => (std::iter::once(0..local).collect(), local),
        })
    }

    pub fn result_type(&self) -> Stored {
        self.rule.results[0].0.computed()
    }

    /// Result `index`, with one value throughout.
    pub fn filled(&self, index: usize, value: f64) -> Outcome<Tensor> {
        let dtype = self.rule.results[index].0.computed();
        let one = Tensor::new(value, self.site.device)?.to_dtype(dtype)?;
        Ok(one.broadcast_as(&self.site.shapes[index][..])?.contiguous()?)
    }
}

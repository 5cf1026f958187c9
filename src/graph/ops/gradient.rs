//! An op's backward pass: its kernel, and what PyTorch keeps for it.

use candle_core::{DType as Stored, Tensor};

use super::site::Outcome;
use super::{BoundOp, Computed, Kernel, Site};
use crate::device::math;
use crate::graph::Graph;

/// From the gradient of the one result, that of the named operand. It may still be broadcast.
type EachOperand = fn(&Kernel, &Tensor, &str) -> Outcome<Tensor>;
/// From the gradients of all results, those of all operands.
type AllOperands = fn(&Kernel, &[Tensor]) -> Computed;

#[derive(Debug)]
pub struct Gradient {
    kernel: GradientKernel,
    /// `None` for the operands that the gradient depends on, as the rule tells them.
    saves: Option<&'static [Saved]>,
    /// How many f32 tensors of the first operand's size PyTorch holds while it computes this.
    temporaries: usize,
}

#[derive(Debug)]
enum GradientKernel {
    Zero,
    Unknown,
    Each(EachOperand),
    All(AllOperands),
}

/// A tensor that PyTorch keeps from the forward pass.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Saved {
    Operand(usize),
    Result,
    /// The first operand as f32, which is a copy unless it is f32 already.
    Widened,
    /// Another tensor like the first operand.
    Intermediate,
    /// The same, but only if this operand is trained.
    IntermediateFor(usize),
    /// An f32 for each row of the first operand.
    RowStatistic,
    /// This many tensors in which each row of the first operand has an expert's inner width.
    ExpertsInner(usize),
}

impl Gradient {
    /// No gradient passes through the op.
    pub const ZERO: Self = Self::of(GradientKernel::Zero);
    pub const UNKNOWN: Self = Self::of(GradientKernel::Unknown);
    /// The result's gradient is each operand's.
    pub const PASSED: Self = Self::each(|_, gradient, _| Ok(gradient.clone())).saving(&[]);

    const fn of(kernel: GradientKernel) -> Self {
        Self { kernel, saves: None, temporaries: 0 }
    }

    pub const fn each(kernel: EachOperand) -> Self {
        Self::of(GradientKernel::Each(kernel))
    }

    pub const fn all(kernel: AllOperands) -> Self {
        Self::of(GradientKernel::All(kernel))
    }

    pub const fn saving(self, saves: &'static [Saved]) -> Self {
        Self { saves: Some(saves), ..self }
    }

    pub const fn with_temporaries(self, temporaries: usize) -> Self {
        Self { temporaries, ..self }
    }
}

impl BoundOp {
    pub fn stops_gradients(&self) -> bool {
        matches!(self.op.gradient.kernel, GradientKernel::Zero)
    }

    pub fn has_known_gradient(&self) -> bool {
        !matches!(self.op.gradient.kernel, GradientKernel::Unknown)
    }

    pub fn gradient_temporaries(&self) -> usize {
        self.op.gradient.temporaries
    }

    /// What is kept for the gradients of the operands that are `trained`.
    pub fn saved<'a>(&'a self, trained: &'a [usize]) -> impl Iterator<Item = Saved> + 'a {
        let (stated, count) = (self.op.gradient.saves, self.rule.operands.len());
        let is_kept = move |saved: &Saved| match *saved {
            Saved::Operand(operand) => operand < count,
            Saved::IntermediateFor(operand) => trained.contains(&operand),
            _ => true,
        };
        let is_read = move |&operand: &usize| {
            stated.is_none() && trained.iter().any(|&of| self.rule.gradient_reads(of, operand))
        };
        let read = (0..count).filter(is_read).map(Saved::Operand);
        stated.into_iter().flatten().copied().filter(is_kept).chain(read)
    }
}

impl Site<'_> {
    /// The gradients of the `wanted` operands, from those of all results.
    /// Of an operand that they do not depend on, only the shape counts.
    pub fn run_gradient(
        &self,
        graph: &Graph,
        op: &BoundOp,
        gradients: &[Tensor],
        wanted: &[usize],
    ) -> Result<Vec<Tensor>, String> {
        if self.has_empty_operand_on_gpu() {
            return self.by_way_of_cpu(gradients, |site, given| {
                site.run_gradient(graph, op, given, wanted)
            });
        }
        let zeros = |operand: usize| {
            Ok(Tensor::zeros(self.operands[operand].dims(), Stored::F32, self.device)?)
        };
        let is_empty = |tensor: &Tensor| tensor.elem_count() == 0;
        self.with_kernel(graph, op, |k| {
            let fitted = |operand: usize, gradient: &Tensor| {
                summed_to(gradient, self.operands[operand].dims())
            };
            match op.op.gradient.kernel {
                GradientKernel::Unknown => Err("its gradient is not known".into()),
                GradientKernel::Each(kernel) if !gradients.iter().all(is_empty) => {
                    let of = |&operand: &usize| match is_empty(&self.operands[operand]) {
                        true => zeros(operand),
                        false => fitted(
                            operand,
                            &kernel(k, &gradients[0], &op.rule.operands[operand].name)?,
                        ),
                    };
                    wanted.iter().map(of).collect()
                }
                GradientKernel::All(kernel) if !gradients.iter().all(is_empty) => {
                    let all = kernel(k, gradients)?;
                    wanted.iter().map(|&operand| fitted(operand, &all[operand])).collect()
                }
                _ => wanted.iter().copied().map(zeros).collect(),
            }
        })
    }
}

/// Undoes a broadcast.
fn summed_to(gradient: &Tensor, shape: &[usize]) -> Outcome<Tensor> {
    let added = gradient.rank().checked_sub(shape.len()).ok_or("a gradient lacks a dim")?;
    let is_broadcast = |&dim: &usize| {
        gradient.dims()[dim] != 1 && dim.checked_sub(added).is_none_or(|dim| shape[dim] == 1)
    };
    let dims: Vec<_> = (0..gradient.rank()).filter(is_broadcast).collect();
    Ok(match (dims.is_empty(), added) {
        (true, 0) => gradient.clone(),
        (true, _) => gradient.reshape(shape)?,
        // A bias's or a norm's: candle is slow to sum over leading dims.
        (false, _)
            if let [width] = *shape
                && gradient.dims().ends_with(shape) =>
        {
            let rows = gradient.reshape(((), width))?;
            let ones = Tensor::ones((1, rows.dim(0)?), Stored::F32, rows.device())?;
            math::product(&ones, &rows)?.reshape(width)?
        }
        (false, _) => gradient.sum_keepdim(dims)?.reshape(shape)?,
    })
}

/// 1 where `truth` holds, and 0 elsewhere.
pub fn indicator(truth: Tensor) -> candle_core::Result<Tensor> {
    truth.to_dtype(Stored::F32)
}

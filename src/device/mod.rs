//! Tensors, and the only code that pads and stacks them: on the CPU, or on a GPU.

mod choice;
mod column;
mod compute;
mod cpu;
mod cuda;
mod dtype;
pub(crate) mod math;
mod samples;
mod summary;
mod tensor;

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub(crate) use choice::DeviceChoice;
pub(crate) use column::{Column, Misfit};
pub(crate) use compute::failed;
pub(crate) use cuda::{Card, Driver};
pub use dtype::{DType, Element, Scalar};
pub(crate) use samples::Samples;
pub(crate) use summary::Summary;
pub use tensor::Tensor;
pub(crate) use tensor::{Pad, Side};

use self::cuda::Gpu;
use crate::diagnostic::Result;

/// Where batches are stacked.
#[derive(Clone, Debug)]
pub struct Device(Option<Arc<Gpu>>);

/// Where the time of one stacking went. On the CPU, all of it is `stack`.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct StackTimes {
    pub pack: Duration,
    pub upload: Duration,
    pub stack: Duration,
    pub uploaded_bytes: usize,
}

impl Device {
    /// The host's own memory.
    pub fn cpu() -> Self {
        Self(None)
    }

    /// The NVIDIA GPU of this number. It needs a driver, but no toolkit.
    /// Fails if there is no such card, or if it or the driver is too old.
    pub fn cuda(ordinal: usize) -> Result<Self> {
        Ok(Self(Some(Arc::new(Gpu::open(ordinal)?))))
    }

    pub(crate) fn is_cpu(&self) -> bool {
        self.0.is_none()
    }

    /// The GPU memory that our buffers take.
    pub(crate) fn bytes_held(&self) -> Option<usize> {
        self.0.as_ref().map(|gpu| gpu.bytes_held())
    }

    /// The memory that a model on `computing`, which comes from `for_models`, can still take.
    pub(crate) fn free_memory(&self, computing: &candle_core::Device) -> Result<usize> {
        let gpu = self.0.as_ref().filter(|_| !computing.is_cpu());
        gpu.map_or_else(|| Ok(crate::memory::available()), |gpu| gpu.free_memory())
    }

    /// One stacked tensor for each column. They are complete when this returns.
    pub(crate) fn stack(&self, columns: &[Column]) -> Result<(Vec<Tensor>, StackTimes)> {
        if let Some(gpu) = &self.0 {
            return gpu.stack(columns);
        }
        let started = Instant::now();
        let stacked = columns.iter().map(cpu::stack).collect::<Result<_>>()?;
        Ok((stacked, StackTimes { stack: started.elapsed(), ..StackTimes::default() }))
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.0 {
            Some(gpu) => write!(f, "cuda:{}", gpu.ordinal()),
            None => f.write_str("cpu"),
        }
    }
}

#[cfg(test)]
mod tests;

/// The label that counts for nothing, as in PyTorch.
pub const IGNORED_LABEL: i64 = -100;

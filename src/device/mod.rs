//! Tensors, and the only code that pads and stacks them.

mod column;
mod cpu;
mod dtype;
mod tensor;

use std::fmt;

pub(crate) use column::{Column, Misfit};
pub use dtype::{DType, Element, Scalar};
pub use tensor::Tensor;
pub(crate) use tensor::{Pad, Side};

use crate::diagnostic::Result;

/// Where batches are stacked.
#[derive(Clone, Debug)]
pub struct Device(());

impl Device {
    /// The host's own memory.
    pub fn cpu() -> Self {
        Self(())
    }

    /// One stacked tensor for each column.
    pub(crate) fn stack(&self, columns: &[Column]) -> Result<Vec<Tensor>> {
        columns.iter().map(cpu::stack).collect()
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("cpu")
    }
}

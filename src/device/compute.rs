//! The way from our tensors and devices to candle's, on which models run.

use candle_core::{DType as Stored, Tensor as Computed};
use rayon::prelude::*;

use super::{DType, Device, Tensor};
use crate::diagnostic::{Code, Diagnostic, Result};

impl DType {
    /// Floats are computed as f32, and integers as i64, which every candle device can do.
    pub(crate) fn computed(self) -> Stored {
        match self {
            Self::Bool => Stored::U8,
            _ if self.is_float() => Stored::F32,
            _ => Stored::I64,
        }
    }

    /// A tensor of the computed type, from little-endian elements of this one.
    pub(crate) fn widen(
        self,
        bytes: &[u8],
        shape: &[usize],
        device: &candle_core::Device,
    ) -> Result<Computed> {
        let each = || {
            bytes
                .par_chunks_exact(self.size())
                .with_min_len(1 << 16)
                .map(|bytes| self.decode(bytes))
        };
        let floats = |values: Vec<f32>| Computed::from_vec(values, shape, device);
        let made = match self {
            // Weights are most of what is read, so their two types have loops of their own.
            Self::BF16 => {
                floats(decoded(bytes, |[low, high]| f32::from_le_bytes([0, 0, low, high])))
            }
            Self::F32 => floats(decoded(bytes, f32::from_le_bytes)),
            Self::Bool => Computed::from_iter(bytes.iter().map(|&byte| byte.min(1)), device)
                .and_then(|flat| flat.reshape(shape)),
            _ if self.is_float() => floats(each().map(|value| value.as_f64() as f32).collect()),
            _ => Computed::from_vec(each().map(|value| value.as_i64()).collect(), shape, device),
        };
        made.map_err(failed)
    }

    /// As `widen`, but the CPU's kernels read a matrix of 16-bit floats as it is.
    pub(crate) fn as_weight(
        self,
        bytes: &[u8],
        shape: &[usize],
        device: &candle_core::Device,
    ) -> Result<Computed> {
        let made = match self {
            _ if shape.len() < 2 || !device.is_cpu() => return self.widen(bytes, shape, device),
            Self::BF16 => {
                Computed::from_vec(decoded(bytes, half::bf16::from_le_bytes), shape, device)
            }
            Self::F16 => {
                Computed::from_vec(decoded(bytes, half::f16::from_le_bytes), shape, device)
            }
            _ => return self.widen(bytes, shape, device),
        };
        made.map_err(failed)
    }
}

fn decoded<const N: usize, T: Send>(bytes: &[u8], read: impl Fn([u8; N]) -> T + Sync) -> Vec<T> {
    bytes.as_chunks().0.par_iter().with_min_len(1 << 16).map(|&element| read(element)).collect()
}

/// For a candle call that fails only if the device does, or memory runs out.
pub fn failed(error: candle_core::Error) -> Diagnostic {
    let reason = error.to_string();
    Diagnostic::new(Code::OpFailed, reason.lines().next().unwrap_or_default())
}

impl Device {
    /// Where a model runs. Only a build with the `cuda` feature runs one on a GPU.
    pub(crate) fn for_models(&self) -> Result<candle_core::Device> {
        match &self.0 {
            #[cfg(feature = "cuda")]
            Some(gpu) => gpu.for_models(),
            _ => Ok(candle_core::Device::Cpu),
        }
    }
}

impl Tensor {
    /// A batch field on a GPU is not copied, so it must outlive the result and any view of that.
    pub(crate) fn to_computed(&self, device: &candle_core::Device) -> Result<Computed> {
        #[cfg(feature = "cuda")]
        if let (super::tensor::Values::OnGpu(resident), candle_core::Device::Cuda(cuda)) =
            (&self.values, device)
            && let Some(lent) = resident.lend(self.dtype, &self.shape, cuda)
        {
            return Ok(lent);
        }
        self.dtype.widen(&self.bytes(0..self.len())?, &self.shape, device)
    }
}

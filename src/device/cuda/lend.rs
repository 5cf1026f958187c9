//! Stacked fields as candle tensors, in the memory that they already have.

use candle_core::backend::BackendDevice;
use candle_core::cuda_backend::CudaDType;
use candle_core::op::BackpropOp;
use candle_core::{CudaDevice, CudaStorage, DeviceLocation, Storage, Tensor};

use super::{Driver, Gpu, Resident, lock};
use crate::device::DType;
use crate::diagnostic::{Code, Diagnostic, Result};

/// The major version that candle's kernels and cuBLAS are built for.
const TOOLKIT: i32 = 13;

impl Gpu {
    /// candle's device on the same primary context. It has one stream, since runs change threads.
    pub fn for_models(&self) -> Result<candle_core::Device> {
        let (major, minor) = Driver::find()?.version;
        if major < TOOLKIT {
            let message =
                format!("the NVIDIA driver runs CUDA {major}.{minor}, but models need {TOOLKIT}.0");
            return Err(Diagnostic::new(Code::NoGpu, message).help("install driver 580 or newer"));
        }
        let mut opened = lock(&self.for_models);
        let device = opened
            .clone()
            .map_or_else(|| candle_core::Device::new_cuda_with_stream(self.ordinal()), Ok);
        let device = device.map_err(|error| Diagnostic {
            code: Code::GpuFailed,
            ..crate::device::compute::failed(error)
        })?;
        Ok(opened.insert(device).clone())
    }
}

impl Resident {
    /// `None` for a type that has to be widened, or for another card.
    pub fn lend(&self, dtype: DType, shape: &[usize], device: &CudaDevice) -> Option<Tensor> {
        let is_here =
            device.location() == DeviceLocation::Cuda { gpu_id: self.output.gpu.ordinal() };
        let storage = match dtype {
            _ if !is_here || shape.contains(&0) => return None,
            DType::I64 => self.storage::<i64>(shape, device),
            DType::F32 => self.storage::<f32>(shape, device),
            DType::Bool => self.storage::<u8>(shape, device),
            _ => return None,
        };
        let tensor = Tensor::from_storage(Storage::Cuda(storage), shape, BackpropOp::none(), false);
        // candle would free memory that is ours, so one handle to it is never dropped.
        std::mem::forget(tensor.clone());
        Some(tensor)
    }

    fn storage<T: CudaDType>(&self, shape: &[usize], device: &CudaDevice) -> CudaStorage {
        let address = self.buffer().address + self.offset as u64;
        // SAFETY: the field has that many elements of `T`, and stacking has finished writing them.
        let slice = unsafe {
            device.cuda_stream().upgrade_device_ptr::<T>(address, shape.iter().product())
        };
        CudaStorage::wrap_cuda_slice(slice, device.clone())
    }
}

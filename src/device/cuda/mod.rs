//! Stacking on a GPU: one copy up and one launch for each batch.

mod driver;
#[cfg(feature = "cuda")]
mod lend;
mod memory;
mod pack;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

pub use driver::{Card, Driver};

use self::driver::{BLOCK, Context, Kernel};
use self::memory::{Buffer, Pinned, suits};
use self::pack::Upload;
use super::summary::Tally;
use super::tensor::Values;
use super::{Column, DType, StackTimes, Tensor};
use crate::diagnostic::{Code, Diagnostic, Result};

/// The limit of a grid's second dim.
const MAX_FIELDS: usize = 65_535;
/// Enough blocks to fill any card. Threads loop over whatever is left.
const STACK_BLOCKS: usize = 1024;
/// Fewer, because each of these threads ends with atomics on one address.
const SUMMARY_BLOCKS: usize = 32;

#[derive(Debug)]
pub struct Gpu {
    context: Arc<Context>,
    /// Where a batch is packed, and where it lands on the card.
    staging: Mutex<Option<(Pinned, Buffer)>>,
    /// The output of the batch that was dropped last. Allocating takes longer than stacking.
    spare: Mutex<Option<Buffer>>,
    #[cfg(feature = "cuda")]
    for_models: Mutex<Option<candle_core::Device>>,
}

/// One stacked field, in the buffer that it shares with the rest of its batch.
#[derive(Clone, Debug)]
pub(super) struct Resident {
    output: Arc<Output>,
    offset: usize,
}

#[derive(Debug)]
struct Output {
    gpu: Arc<Gpu>,
    /// `None` only while it is dropped.
    buffer: Option<Buffer>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Gpu {
    pub fn open(ordinal: usize) -> Result<Self> {
        Ok(Self {
            context: Arc::new(Context::open(ordinal)?),
            staging: Mutex::default(),
            spare: Mutex::default(),
            #[cfg(feature = "cuda")]
            for_models: Mutex::default(),
        })
    }

    pub fn ordinal(&self) -> usize {
        self.context.ordinal
    }

    pub fn free_memory(&self) -> Result<usize> {
        self.context.free_memory()
    }

    pub fn bytes_held(&self) -> usize {
        self.context.bytes_held.load(Relaxed)
    }

    pub fn stack(self: &Arc<Self>, columns: &[Column]) -> Result<(Vec<Tensor>, StackTimes)> {
        let Some(largest) = columns.iter().map(Column::elements).max() else {
            return Ok(Default::default());
        };
        if columns.len() > MAX_FIELDS {
            return Err(Diagnostic::new(
                Code::GpuFailed,
                format!("the GPU stacks at most {MAX_FIELDS} fields"),
            )
            .help("use --device cpu"));
        }
        let started = Instant::now();
        let upload = Upload::of(columns)?;
        self.with_staging(upload.packed_bytes, |pinned, landing| {
            upload.write(pinned);
            let packed = Instant::now();
            landing.upload(pinned)?;
            let uploaded = Instant::now();
            let spare = lock(&self.spare)
                .take()
                .filter(|spare| suits(spare.capacity, upload.stacked_bytes));
            let buffer =
                spare.map_or_else(|| Buffer::new(&self.context, upload.stacked_bytes), Ok)?;
            let blocks = [largest.div_ceil(BLOCK).clamp(1, STACK_BLOCKS), columns.len()];
            // SAFETY: the upload's tables describe the two buffers, which were sized from it.
            unsafe {
                self.context.run(Kernel::Stack, blocks, [landing.address, buffer.address], &mut [])
            }?;
            let stack = uploaded.elapsed();
            let output = Arc::new(Output { gpu: self.clone(), buffer: Some(buffer) });
            let resident = |(column, offset): (&Column, _)| {
                column.stacked(Values::OnGpu(Resident { output: output.clone(), offset }))
            };
            let times = StackTimes {
                pack: packed - started,
                upload: uploaded - packed,
                stack,
                uploaded_bytes: upload.packed_bytes,
            };
            Ok((columns.iter().zip(upload.offsets()).map(resident).collect(), times))
        })
    }

    /// Lends out exactly `bytes` of pinned memory, and at least as many on the card.
    fn with_staging<T>(
        &self,
        bytes: usize,
        work: impl FnOnce(&mut [u8], &mut Buffer) -> Result<T>,
    ) -> Result<T> {
        self.context.bind()?;
        let mut staging = lock(&self.staging);
        let kept = staging.take().filter(|(pinned, _)| suits(pinned.capacity, bytes));
        let fresh = || {
            Ok::<_, Diagnostic>((
                Pinned::new(&self.context, bytes)?,
                Buffer::new(&self.context, bytes)?,
            ))
        };
        let (pinned, landing) = staging.insert(kept.map_or_else(fresh, Ok)?);
        work(&mut pinned.bytes()[..bytes], landing)
    }
}

impl Resident {
    fn buffer(&self) -> &Buffer {
        self.output.buffer.as_ref().expect("it is taken only when the last holder is gone")
    }

    pub fn download(&self, bytes: std::ops::Range<usize>) -> Result<Vec<u8>> {
        let mut values = vec![0; bytes.len()];
        self.buffer().download(self.offset + bytes.start, &mut values)?;
        Ok(values)
    }

    /// `dtype` and `elements` must be the field's own.
    pub fn tally(&self, dtype: DType, elements: usize) -> Result<Tally> {
        // The kernel's `Encoding`.
        let encoding = match dtype {
            DType::Bool | DType::U8 => 0,
            DType::I8 | DType::I16 | DType::I32 | DType::I64 => 1,
            DType::F16 => 2,
            DType::BF16 => 3,
            DType::F32 | DType::F64 => 4,
        };
        let (gpu, mut tally) = (&self.output.gpu, Tally::EMPTY);
        // Whatever staging the last batch left is large enough, and is to be kept for the next.
        let kept =
            lock(&gpu.staging).as_ref().map_or(size_of::<Tally>(), |(pinned, _)| pinned.capacity);
        gpu.with_staging(kept, |pinned, landing| {
            let pinned = &mut pinned[..size_of::<Tally>()];
            pinned.copy_from_slice(bytemuck::bytes_of(&tally));
            landing.upload(pinned)?;
            let blocks = [elements.div_ceil(BLOCK).clamp(1, SUMMARY_BLOCKS), 1];
            let addresses = [self.buffer().address + self.offset as u64, landing.address];
            // SAFETY: the field has that many elements of that size, and a Tally has just landed.
            unsafe {
                gpu.context.run(
                    Kernel::Summarize,
                    blocks,
                    addresses,
                    &mut [elements as u32, dtype.size() as u32, encoding],
                )
            }?;
            landing.download(0, bytemuck::bytes_of_mut(&mut tally))
        })?;
        Ok(tally)
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        *lock(&self.gpu.spare) = self.buffer.take();
    }
}

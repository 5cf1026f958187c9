//! Memory on the card, and pinned memory on the host. Every copy is complete when it returns.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use cudarc::driver::result;

use super::driver::{Context, failed};
use crate::diagnostic::{Result, words};

const SMALLEST: usize = 64 << 10;

/// A little more than `bytes`, so that the next, slightly longer batch fits too.
fn capacity_for(bytes: usize) -> usize {
    (bytes + bytes / 8).next_multiple_of(SMALLEST).max(SMALLEST)
}

/// Whether a buffer is large enough, without hoarding memory that a training job may want.
pub fn suits(capacity: usize, bytes: usize) -> bool {
    (bytes..=4 * capacity_for(bytes)).contains(&capacity)
}

#[derive(Debug)]
pub struct Buffer {
    context: Arc<Context>,
    pub address: u64,
    pub capacity: usize,
}

impl Buffer {
    pub fn new(context: &Arc<Context>, bytes: usize) -> Result<Self> {
        let capacity = capacity_for(bytes);
        // SAFETY: the memory is unset, and is written before it is read.
        let address = unsafe { result::malloc_sync(capacity) }
            .map_err(failed(&format!("allocate {}", words::bytes(capacity))))?;
        context.bytes_held.fetch_add(capacity, Relaxed);
        Ok(Self { context: context.clone(), address, capacity })
    }

    pub fn upload(&mut self, bytes: &[u8]) -> Result<()> {
        assert!(bytes.len() <= self.capacity);
        // SAFETY: it fits, and `bytes` stays borrowed until the copy is finished.
        unsafe { result::memcpy_htod_async(self.address, bytes, self.context.stream) }
            .map_err(failed("start an upload"))?;
        self.context.finish("upload")
    }

    pub fn download(&self, offset: usize, into: &mut [u8]) -> Result<()> {
        assert!(offset + into.len() <= self.capacity);
        if into.is_empty() {
            return Ok(());
        }
        self.context.bind()?;
        // SAFETY: the range lies within the buffer, and no kernel that writes it is running.
        unsafe { result::memcpy_dtoh_sync(into, self.address + offset as u64) }
            .map_err(failed("send values back"))
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.context.bind().ok();
        // SAFETY: it came from `malloc_sync`, and nothing queued uses it.
        unsafe { result::free_sync(self.address) }.ok();
        self.context.bytes_held.fetch_sub(self.capacity, Relaxed);
    }
}

/// Host memory that the card can read directly.
#[derive(Debug)]
pub struct Pinned {
    context: Arc<Context>,
    start: *mut u8,
    pub capacity: usize,
}

// SAFETY: it owns its memory, which belongs to no thread.
unsafe impl Send for Pinned {}

impl Pinned {
    pub fn new(context: &Arc<Context>, bytes: usize) -> Result<Self> {
        let capacity = capacity_for(bytes);
        // SAFETY: the driver gives `capacity` bytes, which are set before a slice is made of them.
        let start = unsafe {
            let start = result::malloc_host(capacity, 0)
                .map_err(failed(&format!("pin {}", words::bytes(capacity))))?
                .cast::<u8>();
            start.write_bytes(0, capacity);
            start
        };
        Ok(Self { context: context.clone(), start, capacity })
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: they are ours and initialised, and no copy is under way outside `upload`.
        unsafe { std::slice::from_raw_parts_mut(self.start, self.capacity) }
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        self.context.bind().ok();
        // SAFETY: it came from `malloc_host`.
        unsafe { result::free_host(self.start.cast()) }.ok();
    }
}

//! The CUDA driver, loaded at run time. All `unsafe` calls into it are here and in `memory`.
//!
//! This uses cudarc's thin layer: its safe one allocates for each buffer and tracks each with events.

use std::ffi::{CStr, c_void};
use std::sync::atomic::AtomicUsize;

use cudarc::driver::result::{self, DriverError};
use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};

use crate::diagnostic::{Code, Diagnostic, Result, words};

const PTX: &str = concat!(include_str!("../../../assets/kernels/batch.ptx"), "\0");
/// What the PTX was compiled with, and for.
const OLDEST_DRIVER: (i32, i32) = (12, 0);
const OLDEST_CARD: (i32, i32) = (7, 5);
const DEFAULT_COMPUTE_MODE: i32 = 0;
pub const BLOCK: usize = 256;

pub struct Driver {
    /// The newest CUDA version that it runs.
    pub version: (i32, i32),
    pub cards: Vec<Card>,
}

pub struct Card {
    pub name: String,
    pub capability: (i32, i32),
    pub memory: usize,
    /// Only one process at a time may use it.
    pub is_exclusive: bool,
    handle: sys::CUdevice,
}

fn unavailable(reason: impl Into<String>, help: &str) -> Diagnostic {
    Diagnostic::new(Code::NoGpu, reason).help(help)
}

fn describe(error: DriverError) -> String {
    let text = error.error_string().map(CStr::to_string_lossy).unwrap_or_default();
    format!("{text} (CUDA error {})", error.0 as u32)
}

/// Turns a driver's error into a diagnostic that says what we were `doing`.
pub fn failed(doing: &str) -> impl Fn(DriverError) -> Diagnostic {
    move |error| {
        let help = match error.0 {
            CUresult::CUDA_ERROR_OUT_OF_MEMORY => {
                "free some of the card's memory, or choose another with --device cuda:N"
            }
            _ => "run `shardscope doctor`, or use --device cpu",
        };
        Diagnostic::new(Code::GpuFailed, format!("the GPU failed to {doing}: {}", describe(error)))
            .help(help)
    }
}

impl Driver {
    pub fn find() -> Result<Self> {
        // SAFETY: this only tries to load the library. Without one, every other call would panic.
        #[cfg(not(feature = "cuda"))]
        if !unsafe { sys::is_culib_present() } {
            return Err(unavailable(
                "there is no NVIDIA driver",
                "install one, or use --device cpu",
            ));
        }
        let not_started = |error: DriverError| match error.0 {
            CUresult::CUDA_ERROR_STUB_LIBRARY => unavailable(
                "the libcuda.so that is found is the toolkit's stub, and not the NVIDIA driver",
                "take the toolkit's `stubs` folder out of LD_LIBRARY_PATH",
            ),
            _ => unavailable(
                format!("the NVIDIA driver does not start: {}", describe(error)),
                "check nvidia-smi and CUDA_VISIBLE_DEVICES",
            ),
        };
        let mut number = 0;
        // SAFETY: `number` outlives the call.
        unsafe { sys::cuDriverGetVersion(&raw mut number) }.result().map_err(not_started)?;
        let version = (number / 1000, number % 1000 / 10);
        if version < OLDEST_DRIVER {
            let message = format!(
                "the NVIDIA driver runs CUDA {}.{}, but {}.{} is needed",
                version.0, version.1, OLDEST_DRIVER.0, OLDEST_DRIVER.1
            );
            return Err(unavailable(message, "install driver 525 or newer, or use --device cpu"));
        }
        let count =
            result::init().and_then(|()| result::device::get_count()).map_err(not_started)?;
        Ok(Self {
            version,
            cards: (0..count)
                .map(Card::query)
                .collect::<std::result::Result<_, _>>()
                .map_err(not_started)?,
        })
    }
}

impl Card {
    fn query(ordinal: i32) -> std::result::Result<Self, DriverError> {
        let handle = result::device::get(ordinal)?;
        // SAFETY: `handle` has just come from the driver.
        let attribute = |which| unsafe { result::device::get_attribute(handle, which) };
        // SAFETY: likewise.
        let memory = unsafe { result::device::total_mem(handle) }?;
        Ok(Self {
            name: result::device::get_name(handle)?,
            capability: (
                attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
                attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
            ),
            is_exclusive: attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_MODE)?
                != DEFAULT_COMPUTE_MODE,
            memory,
            handle,
        })
    }
}

#[derive(Clone, Copy)]
pub enum Kernel {
    Stack,
    Summarize,
}

/// One card's primary context, with our kernels and our one stream.
#[derive(Debug)]
pub struct Context {
    pub ordinal: usize,
    pub bytes_held: AtomicUsize,
    card: sys::CUdevice,
    context: sys::CUcontext,
    module: sys::CUmodule,
    kernels: [sys::CUfunction; 2],
    pub(super) stream: sys::CUstream,
}

// SAFETY: the driver's handles may be used from any thread that has called `bind`.
unsafe impl Send for Context {}
// SAFETY: the driver API is thread-safe.
unsafe impl Sync for Context {}

impl Context {
    pub fn open(ordinal: usize) -> Result<Self> {
        let driver = Driver::find()?;
        let card = driver.cards.get(ordinal).ok_or_else(|| {
            let message = format!(
                "there is no cuda:{ordinal} among {}",
                words::count(driver.cards.len(), "GPU")
            );
            unavailable(message, "`shardscope doctor` lists them")
        })?;
        if card.capability < OLDEST_CARD {
            let (name, (major, minor)) = (&card.name, card.capability);
            let message = format!(
                "{name} has compute capability {major}.{minor}, but {}.{} is needed",
                OLDEST_CARD.0, OLDEST_CARD.1
            );
            return Err(unavailable(message, "use a newer card, or --device cpu"));
        }
        // SAFETY: the card's handle is valid, and `Drop` releases what is retained here.
        let context =
            unsafe { result::primary_ctx::retain(card.handle) }.map_err(failed("start"))?;
        let module = std::ptr::null_mut();
        let stream = std::ptr::null_mut();
        let kernels = [std::ptr::null_mut(); 2];
        let mut driver = Self {
            ordinal,
            bytes_held: AtomicUsize::new(0),
            card: card.handle,
            context,
            module,
            kernels,
            stream,
        };
        driver.bind()?;
        driver.stream = result::stream::create(result::stream::StreamKind::NonBlocking)
            .map_err(failed("make a stream"))?;
        // SAFETY: the PTX ends in a NUL.
        driver.module = unsafe { result::module::load_data(PTX.as_ptr().cast()) }
            .map_err(failed("load the kernels"))?;
        for (kernel, name) in driver.kernels.iter_mut().zip([c"stack", c"summarize"]) {
            // SAFETY: the module stays loaded for as long as `driver` lives.
            *kernel = unsafe { result::module::get_function(driver.module, name.into()) }
                .map_err(failed("find a kernel"))?;
        }
        Ok(driver)
    }

    /// Any thread must call this before it uses the context.
    pub fn bind(&self) -> Result<()> {
        // SAFETY: the context is retained.
        unsafe { result::ctx::set_current(self.context) }.map_err(failed("take up its context"))
    }

    /// What any process could still allocate on the card.
    pub fn free_memory(&self) -> Result<usize> {
        self.bind()?;
        result::mem_get_info().map(|(free, _)| free).map_err(failed("report its memory"))
    }

    /// Waits for all that is queued on the stream.
    pub fn finish(&self, doing: &str) -> Result<()> {
        // SAFETY: the stream is ours.
        unsafe { result::stream::synchronize(self.stream) }.map_err(failed(doing))
    }

    /// Runs a kernel to its end. Its parameters are `addresses`, and then `numbers`.
    ///
    /// # Safety
    /// They must be what the kernel expects, and keep it within memory that we hold.
    pub unsafe fn run(
        &self,
        kernel: Kernel,
        blocks: [usize; 2],
        mut addresses: [u64; 2],
        numbers: &mut [u32],
    ) -> Result<()> {
        let addresses =
            addresses.iter_mut().map(|address| std::ptr::from_mut(address).cast::<c_void>());
        let mut parameters: Vec<_> =
            addresses.chain(numbers.iter_mut().map(|n| std::ptr::from_mut(n).cast())).collect();
        let function = self.kernels[kernel as usize];
        let grid = (blocks[0] as u32, blocks[1] as u32, 1);
        // SAFETY: by the caller's promise. The driver copies the parameters before it returns.
        unsafe {
            result::launch_kernel(
                function,
                grid,
                (BLOCK as u32, 1, 1),
                0,
                self.stream,
                &mut parameters,
            )
        }
        .map_err(failed("launch a kernel"))?;
        self.finish("run a kernel")
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        self.bind().ok();
        // SAFETY: every buffer holds the context, so none is left. Errors have nobody to go to.
        unsafe {
            if !self.module.is_null() {
                result::module::unload(self.module).ok();
            }
            if !self.stream.is_null() {
                result::stream::destroy(self.stream).ok();
            }
            result::primary_ctx::release(self.card).ok();
        }
    }
}

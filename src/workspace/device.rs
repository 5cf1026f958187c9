//! From the user's choice of device to one that works.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

use crate::data::{Batch, Cursor, Loader};
use crate::device::{Device, DeviceChoice};
use crate::diagnostic::{Code, Diagnostic, Result, Severity};

/// Starting a GPU takes a good part of a second, so each is tried once, when first wanted.
#[derive(Debug, Default)]
pub struct Gpus(Mutex<HashMap<usize, Result<Device>>>);

/// The device to use. If it is not the one wanted, `fallback` says why.
pub struct Chosen {
    pub device: Device,
    pub fallback: Option<Diagnostic>,
    required: bool,
}

impl Gpus {
    pub fn choose(&self, choice: DeviceChoice) -> Chosen {
        let (ordinal, required) = match choice {
            DeviceChoice::Cpu => {
                return Chosen { device: Device::cpu(), fallback: None, required: false };
            }
            DeviceChoice::Auto => (0, false),
            DeviceChoice::Cuda(ordinal) => (ordinal, true),
        };
        let mut opened = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        match opened.entry(ordinal).or_insert_with(|| Device::cuda(ordinal)).clone() {
            Ok(device) => Chosen { device, fallback: None, required },
            Err(reason) => {
                let reason = Diagnostic { code: Code::NoGpu, ..reason };
                let fallback = match required {
                    true => reason.context(format_args!("cuda:{ordinal} cannot be used")),
                    false => Diagnostic {
                        help: None,
                        ..reason.context("batches are stacked on the CPU").severity(Severity::Note)
                    },
                };
                Chosen { device: Device::cpu(), fallback: Some(fallback), required }
            }
        }
    }
}

impl Chosen {
    /// Fails if a GPU was asked for and there is none.
    pub fn insist(self) -> Result<Self> {
        self.fallback.clone().filter(Diagnostic::is_error).map_or(Ok(self), Err)
    }

    /// If the GPU fails on this batch, the CPU makes it instead.
    pub fn batch(&self, loader: &Loader, cursor: Cursor) -> Result<Batch> {
        let (mut batch, fallback) = match loader.batch(cursor, &self.device) {
            Err(failure) if failure.code == Code::GpuFailed => {
                let failure = failure.context("this batch was stacked on the CPU");
                let severity = if self.required { Severity::Error } else { Severity::Warning };
                (loader.batch(cursor, &Device::cpu())?, Some(failure.severity(severity)))
            }
            batch => (batch?, self.fallback.clone()),
        };
        batch.problems.extend(fallback);
        Ok(batch)
    }
}

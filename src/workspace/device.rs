//! From the user's choice of device to one that works.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

use crate::data::{Batch, Cursor, Loader};
use crate::device::{Device, DeviceChoice, Driver};
use crate::diagnostic::{Code, Diagnostic, Problems, Result, Severity};

/// Starting a GPU takes a good part of a second, so each is tried once, when first wanted.
#[derive(Debug, Default)]
pub struct Gpus(Mutex<HashMap<(usize, bool), Result<Device>>>);

/// The device to use. If it is not the one wanted, `fallback` says why.
pub struct Chosen {
    pub device: Device,
    pub fallback: Option<Diagnostic>,
    required: bool,
}

/// Holding a card that takes one process at a time would block the user's job.
fn open(ordinal: usize, is_required: bool) -> Result<Device> {
    if !is_required && Driver::find()?.cards.get(ordinal).is_some_and(|card| card.is_exclusive) {
        let message =
            format!("cuda:{ordinal} takes one process at a time, so it is left to your job");
        return Err(Diagnostic::new(Code::NoGpu, message));
    }
    Device::cuda(ordinal)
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
        match opened.entry((ordinal, required)).or_insert_with(|| open(ordinal, required)).clone() {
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

    /// Where a model runs. Under `auto`, that is the CPU if the GPU cannot run one.
    pub fn for_models(&self, notes: &mut Problems) -> Result<candle_core::Device> {
        match self.device.for_models() {
            Err(failure) if !self.required => {
                notes.push(failure.context("the model runs on the CPU").severity(Severity::Note));
                Ok(candle_core::Device::Cpu)
            }
            device => device,
        }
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

//! Tensors on disk. Opening reads only their descriptions.

mod safetensors;

use std::path::Path;
use std::sync::Arc;

use candle_core::{Device, Tensor};
use indexmap::IndexMap;

pub use self::safetensors::{INDEX, SINGLE, files_in_index};
use crate::device::DType;
use crate::diagnostic::{Code, Diagnostic, Location, Result};
use crate::formats::Mapped;

#[derive(Debug, Default)]
pub struct Checkpoint {
    pub tensors: IndexMap<String, StoredTensor>,
}

#[derive(Clone, Debug)]
pub struct StoredTensor {
    /// Its name, for a type that we cannot read.
    pub dtype: std::result::Result<DType, String>,
    pub shape: Vec<usize>,
    pub file: Arc<Mapped>,
    bytes: std::ops::Range<usize>,
}

fn bad_weights(file: &Path, message: String) -> Diagnostic {
    Diagnostic::new(Code::BadWeights, message).at(&Location::file(file))
}

impl StoredTensor {
    pub fn read(&self, name: &str, device: &Device) -> Result<Tensor> {
        let dtype = self.dtype.as_ref().map_err(|dtype| {
            bad_weights(self.file.path(), format!("{name} is {dtype}, which cannot be read"))
                .help("use weights in f32, f16 or bf16")
        })?;
        dtype.widen(self.file.bytes(self.bytes.clone())?, &self.shape, device)
    }
}

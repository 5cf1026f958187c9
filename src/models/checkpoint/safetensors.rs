//! safetensors, as one file or as several with an index.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use safetensors::tensor::Metadata;

use super::{Checkpoint, StoredTensor, View, bad_weights};
use crate::device::DType;
use crate::diagnostic::{Code, Result};
use crate::formats::{self, Opened};

pub const SINGLE: &str = "model.safetensors";
pub const INDEX: &str = "model.safetensors.index.json";
/// A quantized mixture of experts has 400,000 tensors.
const MAX_INDEX_MIB: u64 = 256;
/// The format's own limit.
const MAX_HEADER_BYTES: usize = 100_000_000;

/// The files, beside the index, that hold a tensor which is `wanted`.
pub fn files_in_index(index: &Path, wanted: impl Fn(&str) -> bool) -> Result<BTreeSet<String>> {
    let json = formats::read_large_json(index, MAX_INDEX_MIB, Code::BadWeights)?;
    let map = json.get("weight_map").and_then(|map| map.as_object());
    let entries =
        map.ok_or_else(|| bad_weights(index, "the index has no `weight_map`".to_owned()))?.iter();
    let file = |(name, file): (&String, &serde_json::Value)| match file.as_str() {
        Some(file) if Path::new(file).file_name().is_some_and(|name| name == file) => {
            Ok(file.to_owned())
        }
        _ => Err(bad_weights(
            index,
            format!("{name} is said to be in {file}, which is no file beside the index"),
        )),
    };
    entries.filter(|(name, _)| wanted(name)).map(file).collect()
}

/// Where the values start, and their description.
fn header(file: &Opened) -> Result<(usize, Metadata)> {
    let broken = |reason: &dyn std::fmt::Display| {
        bad_weights(file.path(), format!("this is no whole safetensors file: {reason}"))
            .help("it may be cut short, or be a Git LFS pointer; download it again")
    };
    let (mut length, size) = ([0; size_of::<u64>()], file.size() as usize);
    if size >= length.len() {
        file.read_at(&mut length, 0)?;
    }
    let start = (u64::from_le_bytes(length) as usize).saturating_add(length.len());
    if start > size.min(MAX_HEADER_BYTES) {
        return Err(broken(&"it has no header"));
    }
    let metadata: Metadata = serde_json::from_slice(&file.bytes(length.len()..start)?)
        .map_err(|error| broken(&error))?;
    match size - start == metadata.data_len() {
        true => Ok((start, metadata)),
        false => Err(broken(&"its size is not what its header gives")),
    }
}

impl Checkpoint {
    pub fn add_safetensors(&mut self, path: &Path) -> Result<()> {
        let file = Arc::new(Opened::new(path)?);
        let (start, metadata) = header(&file)?;
        let sharding =
            metadata.metadata().as_ref().and_then(|entries| entries.get("DCP_SHARDING_INFO"));
        let sharding: serde_json::Value =
            sharding.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
        for name in metadata.offset_keys() {
            let Some(info) = metadata.info(&name) else { continue };
            let (dtype, (from, to)) = (format!("{:?}", info.dtype), info.data_offsets);
            let dtype = DType::parse(&dtype).ok_or(dtype);
            let tensor = StoredTensor::in_storage(
                dtype,
                info.shape.clone(),
                &file,
                start + from..start + to,
                View::default(),
            );
            let offset =
                serde_json::from_value::<Vec<usize>>(sharding[&name]["saved_offsets"].clone()).ok();
            let offset = offset.filter(|offset| offset.len() == info.shape.len());
            match (self.tensors.get_mut(&name), offset) {
                (None, None) => _ = self.tensors.insert(name, tensor),
                (None, Some(offset)) => _ = self.tensors.insert(name, tensor.moved_to(offset)),
                (Some(whole), Some(offset))
                    if whole.dtype == tensor.dtype && whole.shape.len() == offset.len() =>
                {
                    whole.add_shard(tensor.moved_to(offset));
                }
                (Some(_), _) => {
                    return Err(bad_weights(path, format!("{name} is in another file too")));
                }
            }
        }
        Ok(())
    }
}

/// The shards of a distributed save do not give the whole's shape, so it reaches as far as they do.
impl StoredTensor {
    fn moved_to(mut self, offset: Vec<usize>) -> Self {
        for (size, start) in self.shape.iter_mut().zip(&offset) {
            *size = size.saturating_add(*start);
        }
        self.chunks[0].offset = offset;
        self
    }

    fn add_shard(&mut self, shard: Self) {
        for (size, reach) in self.shape.iter_mut().zip(shard.shape) {
            *size = reach.max(*size);
        }
        self.chunks.extend(shard.chunks);
    }
}

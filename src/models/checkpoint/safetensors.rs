//! safetensors, as one file or as several with an index.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use safetensors::SafeTensors;

use super::{Checkpoint, StoredTensor, View, bad_weights};
use crate::device::DType;
use crate::diagnostic::{Code, Result};
use crate::formats::{self, Mapped};

pub const SINGLE: &str = "model.safetensors";
pub const INDEX: &str = "model.safetensors.index.json";

/// The files, beside the index, that hold a tensor which is `wanted`.
pub fn files_in_index(index: &Path, wanted: impl Fn(&str) -> bool) -> Result<BTreeSet<String>> {
    let json = formats::read_json(index, Code::BadWeights)?;
    let map = json.get("weight_map").and_then(|map| map.as_object());
    let entries =
        map.ok_or_else(|| bad_weights(index, "the index has no `weight_map`".to_owned()))?.iter();
    let file = |(name, file): (&String, &serde_json::Value)| match file.as_str() {
        Some(file) if Path::new(file).file_name().is_some_and(|own| own == file) => {
            Ok(file.to_owned())
        }
        _ => Err(bad_weights(
            index,
            format!("{name} is said to be in {file}, which is no file beside the index"),
        )),
    };
    entries.filter(|(name, _)| wanted(name)).map(file).collect()
}

impl Checkpoint {
    pub fn add_safetensors(&mut self, path: &Path) -> Result<()> {
        let file = Arc::new(Mapped::new(path)?);
        let (header, metadata) = SafeTensors::read_metadata(file.all()?).map_err(|error| {
            bad_weights(path, format!("this is no whole safetensors file: {error}"))
                .help("it may be cut short, or be a Git LFS pointer; download it again")
        })?;
        let start = size_of::<u64>() + header;
        let sharding = metadata.metadata().as_ref().and_then(|own| own.get("DCP_SHARDING_INFO"));
        let sharding: serde_json::Value =
            sharding.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
        for name in metadata.offset_keys() {
            let Some(info) = metadata.info(&name) else { continue };
            let (dtype, (from, to)) = (format!("{:?}", info.dtype), info.data_offsets);
            let dtype = DType::parse(&dtype).ok_or(dtype);
            let mut tensor = StoredTensor::in_storage(
                dtype,
                info.shape.clone(),
                &file,
                start + from..start + to,
                View::default(),
            );
            let offset =
                serde_json::from_value::<Vec<usize>>(sharding[&name]["saved_offsets"].clone()).ok();
            match (
                self.tensors.get_mut(&name),
                offset.filter(|offset| offset.len() == info.shape.len()),
            ) {
                (Some(_), None) => {
                    return Err(bad_weights(path, format!("{name} is in another file too")));
                }
                (None, None) => _ = self.tensors.insert(name, tensor),
                // A shard from a distributed save. The whole reaches as far as its shards do.
                (earlier, Some(offset)) => {
                    tensor.chunks[0].offset.clone_from(&offset);
                    let earlier = earlier.filter(|own| own.shape.len() == offset.len());
                    let reach = |dim: usize| {
                        offset[dim]
                            .saturating_add(info.shape[dim])
                            .max(earlier.as_ref().map_or(0, |own| own.shape[dim]))
                    };
                    tensor.shape = (0..offset.len()).map(reach).collect();
                    tensor.chunks.splice(
                        0..0,
                        earlier.into_iter().flat_map(|own| std::mem::take(&mut own.chunks)),
                    );
                    self.tensors.insert(name, tensor);
                }
            }
        }
        Ok(())
    }
}

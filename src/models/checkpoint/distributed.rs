//! `torch.distributed.checkpoint` folders. Their pickles are read as data.

use std::collections::{BTreeSet, HashMap};
use std::io::Cursor;
use std::path::Path;

use super::{Checkpoint, Chunk, Source, StoredTensor, View, bad_weights};
use crate::device::DType;
use crate::diagnostic::Result;
use crate::formats::Archive;
use crate::formats::pickle::{Item, Pickle};

pub const METADATA: &str = ".metadata";

type Places<'a> = HashMap<(&'a str, Vec<usize>), Item<'a>>;

impl Checkpoint {
    pub(super) fn add_distributed(&mut self, path: &Path) -> Result<()> {
        let broken = |reason: String| {
            bad_weights(path, format!("this is no checkpoint's metadata: {reason}"))
        };
        let pickle = Pickle::read(path, broken)?;
        let table = |name| {
            pickle
                .root()
                .field(name)
                .and_then(Item::entries)
                .ok_or_else(|| broken(format!("it has no {name}")))
        };
        if let Some(version) = pickle
            .root()
            .field("version")
            .and_then(Item::text)
            .filter(|version| !version.starts_with("1."))
        {
            return Err(bad_weights(
                path,
                format!("this program reads checkpoints of version 1, not {version}"),
            )
            .help("upgrade shardscope"));
        }
        let places: Places = table("storage_data")?
            .filter_map(|(index, place)| {
                Some(((index.field("fqn")?.text()?, index.field("offset")?.sizes()?), place))
            })
            .collect();
        // Entries with no size are pickled Python values, such as an optimizer's settings.
        for (name, entry) in
            table("state_dict_metadata")?.filter(|(_, entry)| entry.field("size").is_some())
        {
            let name = name.text().unwrap_or_default();
            let tensor = tensor(path, name, entry, &places)
                .map_err(|reason| bad_weights(path, format!("{name}: {reason}")))?;
            match self.tensors.get_mut(name) {
                // Each rank that holds a copy of a chunk has saved it.
                Some(known) if known.shape == tensor.shape => {
                    let saved: BTreeSet<_> =
                        known.chunks.iter().map(|it| it.offset.clone()).collect();
                    known
                        .chunks
                        .extend(tensor.chunks.into_iter().filter(|it| !saved.contains(&it.offset)));
                }
                Some(_) => return Err(broken(format!("another rank gives {name} another shape"))),
                None => drop(self.tensors.insert(name.to_owned(), tensor)),
            }
        }
        // Saved as safetensors, each file describes itself, and the places in the metadata mean nothing.
        let first = self.tensors.values().next().map(StoredTensor::file);
        if first.is_some_and(|file| Self::default().add_safetensors(file).is_ok()) {
            let chunks = self.tensors.drain(..).flat_map(|(_, tensor)| tensor.chunks);
            let files: BTreeSet<_> = chunks.map(|chunk| chunk.file).collect();
            files.iter().try_for_each(|file| self.add_safetensors(file))?;
        }
        Ok(())
    }
}

fn tensor(
    path: &Path,
    name: &str,
    entry: Item,
    places: &Places,
) -> std::result::Result<StoredTensor, String> {
    const DAMAGED: &str = "its description is damaged";
    let shape = entry.field("size").and_then(Item::sizes).ok_or(DAMAGED)?;
    let dtype = entry
        .field("properties")
        .and_then(|properties| properties.state()?.items()?.next()?.global())
        .ok_or(DAMAGED)?;
    let chunk = |saved_chunk: Item| {
        let [offset, sizes] = ["offsets", "sizes"].map(|key| {
            saved_chunk.field(key).and_then(Item::sizes).filter(|sizes| sizes.len() == shape.len())
        });
        let (offset, sizes) = offset.zip(sizes).ok_or(DAMAGED)?;
        let place = places.get(&(name, offset.clone())).ok_or("a chunk of it is stored nowhere")?;
        let file = place.field("relative_path").and_then(Item::text).ok_or(DAMAGED)?;
        if Path::new(file).file_name().is_none_or(|name| name != file) {
            return Err(format!(
                "a chunk is said to be in `{file}`, which is no file in the checkpoint's folder"
            ));
        } else if place
            .field("transform_descriptors")
            .and_then(Item::items)
            .is_some_and(|mut transforms| transforms.next().is_some())
        {
            return Err(
                "it is compressed or otherwise transformed, which is not supported".to_owned()
            );
        }
        let [start, length] = ["offset", "length"].map(|key| place.field(key).and_then(Item::size));
        let bytes = start
            .zip(length)
            .map(|(start, length)| start..start.saturating_add(length))
            .ok_or(DAMAGED)?;
        Ok(Chunk {
            offset,
            shape: sizes,
            file: path.with_file_name(file),
            source: Source::Saved(bytes),
        })
    };
    let chunks = entry
        .field("chunks")
        .and_then(Item::items)
        .ok_or(DAMAGED)?
        .map(chunk)
        .collect::<std::result::Result<Vec<_>, _>>()?;
    if chunks.is_empty() {
        return Err("it has no chunks".to_owned());
    }
    Ok(StoredTensor { dtype: DType::parse(dtype).ok_or(dtype.to_owned()), shape, chunks })
}

/// The storage in what `torch.save` wrote for one tensor of `shape`, and how that lies in it.
pub(super) fn saved_tensor<'a>(
    bytes: &'a [u8],
    shape: &[usize],
) -> std::result::Result<(&'a [u8], View), String> {
    let mut archive = Archive::new(Cursor::new(bytes), bytes.len())?;
    let pickle = Pickle::parse(&archive.read("data.pkl")?)?;
    // _rebuild_tensor_v2((_, _, key, ...), start, shape, strides, ...)
    let describe = || {
        let arguments: Vec<_> = pickle.root().items()?.collect();
        let key = arguments.first()?.items()?.nth(2)?.text()?;
        let view =
            View { start: arguments.get(1)?.size()?, strides: Some(arguments.get(3)?.sizes()?) };
        (arguments[2].sizes()? == shape).then_some((key, view))
    };
    let (key, view) =
        describe().ok_or("what is stored there is not the tensor that the metadata describes")?;
    Ok((&bytes[archive.place(&format!("data/{key}"))?], view))
}

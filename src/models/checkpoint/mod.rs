//! Tensors on disk: safetensors, distributed checkpoints and a `.pt2` file's weights.
//! Opening one reads only its descriptions.

mod distributed;
mod narrow;
mod safetensors;

use std::borrow::Cow;
use std::collections::HashSet;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use candle_core::{Device, Tensor};
use indexmap::IndexMap;

use self::distributed::METADATA;
pub use self::safetensors::{INDEX, SINGLE, files_in_index};
use crate::device::{DType, failed};
use crate::diagnostic::{Code, Diagnostic, Location, Result, words};
use crate::formats::{self, Opened, Stamp, Touched};

/// A view may repeat its storage, but not into more than this.
const MAX_REPEATED: usize = 64 << 20;

#[derive(Clone, Debug, Default)]
pub struct Checkpoint {
    pub tensors: IndexMap<String, StoredTensor>,
    /// Worked out when a weight is first looked for.
    pub(super) scopes: OnceLock<Vec<String>>,
}

#[derive(Clone, Debug)]
pub struct StoredTensor {
    /// Its name, for a type that we cannot read.
    pub dtype: std::result::Result<DType, String>,
    pub shape: Vec<usize>,
    /// There is at least one.
    pub chunks: Vec<Chunk>,
}

/// A box within a tensor, and where its values are.
#[derive(Clone, Debug)]
pub struct Chunk {
    pub offset: Vec<usize>,
    pub shape: Vec<usize>,
    pub file: PathBuf,
    source: Source,
}

#[derive(Clone, Debug)]
enum Source {
    Storage(Arc<Opened>, Range<usize>, View),
    /// These bytes of the file are what `torch.save` writes.
    Saved(Range<usize>),
}

/// How a tensor lies in its storage, in elements. With no strides it is dense.
#[derive(Clone, Debug, Default)]
pub struct View {
    pub start: usize,
    pub strides: Option<Vec<usize>>,
}

fn bad_weights(file: &Path, message: String) -> Diagnostic {
    Diagnostic::new(Code::BadWeights, message).at(&Location::file(file))
}

pub fn elements(shape: &[usize]) -> usize {
    shape.iter().fold(1, |n, &size| n.saturating_mul(size))
}

impl Checkpoint {
    /// Whether `path` is named like one, or is a folder that holds one and no model.
    pub fn is_one(path: &Path) -> bool {
        let is_file = formats::has_ending(path, "safetensors")
            || path.ends_with(METADATA)
            || path.to_string_lossy().ends_with("safetensors.index.json");
        is_file
            || (path.is_dir()
                && !path.join("config.json").exists()
                && Self::files(path, &Touched::default()).is_ok())
    }

    /// The files of the checkpoint at `path`. While these are equal, so is the checkpoint.
    pub fn files(path: &Path, touched: &Touched) -> Result<Vec<Stamp>> {
        let named = [METADATA, INDEX, SINGLE]
            .into_iter()
            .map(|name| touched.add(&path.join(name)))
            .find(|file| file.path.exists());
        let main = match named {
            _ if !path.is_dir() => touched.add(path),
            Some(main) => main,
            None => {
                // Saved with no collectives, each rank has metadata of its own.
                let mut listed = touched.add_listing(&path.join(format!("__*{METADATA}")));
                let data = if listed.is_empty() { "*.safetensors" } else { "*.distcp" };
                listed.extend(touched.add_listing(&path.join(data)));
                let found: Vec<_> = listed.iter().map(|file| touched.add(file)).collect();
                let absent = || {
                    bad_weights(path, format!("the folder has no {METADATA} and no safetensors"))
                        .help("a checkpoint is whole once its .metadata is written")
                };
                return Some(found).filter(|found| !found.is_empty()).ok_or_else(absent);
            }
        };
        match formats::has_ending(&main.path, "json") {
            true => Ok(files_in_index(&main.path, |_| true)?
                .iter()
                .map(|name| touched.add(&main.path.with_file_name(name)))
                .collect()),
            false if main.path.ends_with(METADATA) => {
                let shards = touched.add_listing(&main.path.with_file_name("*.distcp"));
                Ok([main].into_iter().chain(shards.iter().map(|file| touched.add(file))).collect())
            }
            false => Ok(vec![main]),
        }
    }

    pub fn open(files: &[Stamp]) -> Result<Self> {
        let mut checkpoint = Self::default();
        let paths = || files.iter().map(|file| &file.path);
        // The metadata names the other files.
        let mut metadata = paths().filter(|it| it.to_string_lossy().ends_with(METADATA)).peekable();
        match metadata.peek() {
            Some(_) => metadata.try_for_each(|file| checkpoint.add_distributed(file)),
            None => paths().try_for_each(|file| checkpoint.add_safetensors(file)),
        }?;
        Ok(checkpoint)
    }
}

impl StoredTensor {
    /// A tensor that is a `view` of these `bytes` of a file.
    pub fn in_storage(
        dtype: std::result::Result<DType, String>,
        shape: Vec<usize>,
        file: &Arc<Opened>,
        bytes: Range<usize>,
        view: View,
    ) -> Self {
        let source = Source::Storage(file.clone(), bytes, view);
        Self {
            dtype,
            chunks: vec![Chunk {
                offset: vec![0; shape.len()],
                shape: shape.clone(),
                file: file.path().to_owned(),
                source,
            }],
            shape,
        }
    }

    pub fn file(&self) -> &Path {
        &self.chunks[0].file
    }

    pub fn dtype_name(&self) -> String {
        self.dtype.as_ref().map_or_else(String::clone, DType::to_string)
    }

    fn readable(&self, name: &str) -> Result<DType> {
        self.dtype.clone().map_err(|dtype| {
            bad_weights(self.file(), format!("{name} is {dtype}, which cannot be read"))
                .help("use weights in f32, f16 or bf16")
        })
    }

    /// What is wrong with how the chunks cover the tensor.
    pub fn cover_fault(&self) -> Option<String> {
        let mut filled: Vec<_> =
            self.chunks.iter().filter(|chunk| elements(&chunk.shape) > 0).collect();
        let is_outside = |chunk: &&&Chunk| {
            self.shape.iter().enumerate().any(|(dim, &size)| chunk.reach(dim) > size)
        };
        if let Some(outside) = filled.iter().find(is_outside) {
            return Some(format!(
                "its chunk at {} reaches outside it",
                words::dims(&outside.offset)
            ));
        }
        // Only chunks that meet on one dim are compared, so take the dim that parts the most.
        let starts =
            |dim: &usize| filled.iter().map(|it| it.offset[*dim]).collect::<HashSet<_>>().len();
        let swept = (0..self.shape.len()).rev().max_by_key(starts);
        filled.sort_by_key(|chunk| (swept.map(|dim| chunk.offset[dim]), &chunk.offset));
        for (index, one) in filled.iter().enumerate() {
            let is_near =
                |other: &&&Chunk| swept.is_none_or(|dim| other.offset[dim] < one.reach(dim));
            let mut near = filled[index + 1..].iter().take_while(is_near);
            if let Some(other) = near.find(|other| one.overlaps(other)) {
                let (one, other) = (words::dims(&one.offset), words::dims(&other.offset));
                return Some(format!("its chunks at {one} and {other} overlap"));
            }
        }
        let covered =
            filled.iter().map(|chunk| elements(&chunk.shape)).fold(0, usize::saturating_add);
        let missing = elements(&self.shape).saturating_sub(covered);
        (missing > 0)
            .then(|| format!("its chunks leave a gap of {}", words::count(missing, "element")))
    }

    /// For statistics. As f32, a large f64 would pass for an infinity.
    pub fn read_chunk(&self, name: &str, chunk: &Chunk) -> Result<Tensor> {
        if let Some(narrow) = self.dtype.as_ref().err().and_then(|it| narrow::Narrow::named(it)) {
            let values = chunk.with_bytes(name, narrow.size(), |bytes| narrow.decode(bytes))?;
            return Tensor::from_vec(values, &chunk.shape[..], &Device::Cpu).map_err(failed);
        }
        let dtype = self.readable(name)?;
        chunk.with_bytes(name, dtype.size(), |bytes| match dtype {
            DType::F64 => {
                Tensor::from_raw_buffer(bytes, candle_core::DType::F64, &chunk.shape, &Device::Cpu)
                    .map_err(failed)
            }
            _ => dtype.widen(bytes, &chunk.shape, &Device::Cpu),
        })?
    }

    /// The whole tensor's elements, little-endian and in row-major order.
    pub fn with_bytes<T>(&self, name: &str, take: impl FnOnce(DType, &[u8]) -> T) -> Result<T> {
        let (dtype, size) = self.readable(name).map(|dtype| (dtype, dtype.size()))?;
        if let Some(fault) = self.cover_fault() {
            return Err(bad_weights(self.file(), format!("{name}: {fault}")));
        } else if let [only] = &self.chunks[..] {
            return only.with_bytes(name, size, |bytes| take(dtype, bytes));
        }
        // The chunks are read first, which proves that the files are as large as they claim.
        let parts = self
            .chunks
            .iter()
            .map(|chunk| chunk.with_bytes(name, size, <[u8]>::to_vec))
            .collect::<Result<Vec<_>>>()?;
        let mut whole = vec![0; elements(&self.shape) * size];
        let strides = dense_strides(&self.shape);
        for (chunk, bytes) in self.chunks.iter().zip(parts).filter(|(_, bytes)| !bytes.is_empty()) {
            let start =
                chunk.offset.iter().zip(&strides).map(|(offset, stride)| offset * stride).sum();
            let (outer, row) = chunk
                .shape
                .split_last()
                .map_or((&[][..], size), |(last, outer)| (outer, last * size));
            offsets(outer, &strides, start)
                .zip(bytes.chunks(row))
                .for_each(|(at, row)| whole[at * size..][..row.len()].copy_from_slice(row));
        }
        Ok(take(dtype, &whole))
    }

    pub fn read_weight(&self, name: &str, device: &Device) -> Result<Tensor> {
        self.with_bytes(name, |dtype, bytes| dtype.as_weight(bytes, &self.shape, device))?
    }

    pub fn read(&self, name: &str, device: &Device) -> Result<Tensor> {
        self.with_bytes(name, |dtype, bytes| dtype.widen(bytes, &self.shape, device))?
    }
}

impl Chunk {
    fn reach(&self, dim: usize) -> usize {
        self.offset[dim].saturating_add(self.shape[dim])
    }

    fn overlaps(&self, other: &Self) -> bool {
        let meet_on =
            |dim| other.reach(dim) > self.offset[dim] && self.reach(dim) > other.offset[dim];
        (0..self.shape.len()).all(meet_on)
    }

    fn with_bytes<T>(&self, name: &str, size: usize, take: impl FnOnce(&[u8]) -> T) -> Result<T> {
        let broken =
            |reason: &str| bad_weights(&self.file, format!("{name} cannot be read: {reason}"));
        let bytes;
        let (storage, view) = match &self.source {
            _ if elements(&self.shape) == 0 => return Ok(take(&[])),
            Source::Storage(file, place, view) => {
                bytes = file.bytes(place.clone())?;
                (&bytes[..], view.clone())
            }
            Source::Saved(place) => {
                bytes = Opened::new(&self.file)?.bytes(place.clone())?;
                distributed::saved_tensor(&bytes, &self.shape).map_err(|reason| broken(&reason))?
            }
        };
        Ok(take(
            &view
                .gather(storage, &self.shape, size)
                .ok_or_else(|| broken("it reaches past the end of its storage"))?,
        ))
    }

    /// How long its file must be, where that has not been checked yet.
    pub fn end(&self) -> Option<usize> {
        if let Source::Saved(bytes) = &self.source { Some(bytes.end) } else { None }
    }
}

impl View {
    fn gather<'a>(&self, storage: &'a [u8], shape: &[usize], size: usize) -> Option<Cow<'a, [u8]>> {
        let (count, dense) = (elements(shape), dense_strides(shape));
        let strides = self.strides.as_ref().unwrap_or(&dense);
        let mut reach =
            shape.iter().zip(strides).map(|(len, stride)| (len - 1).checked_mul(*stride));
        let last = reach.try_fold(self.start, |at, step| at.checked_add(step?))?;
        if strides.len() != shape.len()
            || last >= storage.len() / size
            || count > storage.len().max(MAX_REPEATED) / size
        {
            return None;
        }
        Some(match *strides == dense {
            true => storage[self.start * size..][..count * size].into(),
            false => offsets(shape, strides, self.start)
                .flat_map(|at| &storage[at * size..][..size])
                .copied()
                .collect(),
        })
    }
}

fn dense_strides(shape: &[usize]) -> Vec<usize> {
    (1..=shape.len()).map(|dim| elements(&shape[dim..])).collect()
}

/// Each element's place, in row-major order.
fn offsets<'a>(
    shape: &'a [usize],
    strides: &'a [usize],
    start: usize,
) -> impl Iterator<Item = usize> + 'a {
    (0..elements(shape)).map(move |index| {
        let step = |(at, left): (usize, usize), (len, stride): (&usize, &usize)| {
            (at + left % len * stride, left / len)
        };
        shape.iter().zip(strides).rev().fold((start, index), step).0
    })
}

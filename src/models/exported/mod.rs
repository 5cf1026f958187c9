//! `.pt2` files from `torch.export`. Their operators are lowered to our ops, and nested by module.

mod aten;
mod lower;
mod nest;
mod schema;
mod symbols;

use std::collections::{HashMap, HashSet};
use std::io::BufReader;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use self::schema::{Payloads, Program};
use self::symbols::Symbols;
use super::Feed;
use super::checkpoint::{Checkpoint, StoredTensor, View};
use crate::diagnostic::{Code, Diagnostic, Location, Result};
use crate::formats::{Archive, Opened};
use crate::graph::Graph;

pub const ENDING: &str = "pt2";
const SCHEMA: u32 = 8;

#[derive(Debug)]
pub struct Exported {
    path: PathBuf,
    program: Program,
    /// The parameters, buffers and constants that have values. A meta-device export has none.
    pub stored: Checkpoint,
    /// The tensors that have `requires_grad=False`.
    frozen: HashSet<String>,
}

fn bad_export(message: impl Into<String>) -> Diagnostic {
    Diagnostic::new(Code::BadModel, message)
}

impl Exported {
    pub fn load(path: &Path) -> Result<Self> {
        let file = Arc::new(Opened::new(path)?);
        Self::read(&file).map_err(|error| error.at(&Location::file(path)))
    }

    fn read(file: &Arc<Opened>) -> Result<Self> {
        let foreign = |reason: String| {
            bad_export(format!("this is no file from torch.export.save: {reason}"))
                .help("export it again, with PyTorch 2.9 or newer")
        };
        let mut archive =
            Archive::new(BufReader::new(file.file()), file.size() as usize).map_err(foreign)?;
        let text = archive.read("models/model.json").map_err(foreign)?;
        // A newer schema may not parse at all, so its version is read on its own.
        let program = serde_json::from_slice::<Program>(&text);
        let version = program.as_ref().map(|program| program.schema_version.major).ok();
        let version = version.or_else(|| {
            serde_json::from_slice::<schema::Versioned>(&text)
                .ok()
                .map(|program| program.schema_version.major)
        });
        if let Some(other) = version.filter(|&major| major != SCHEMA) {
            let message = format!("this program reads exports of schema {SCHEMA}, not {other}");
            return Err(Diagnostic::new(Code::Unsupported, message)
                .help("upgrade shardscope, or export with another PyTorch"));
        }
        let (program, mut stored) = (
            program.map_err(|error| foreign(format!("its graph cannot be read: {error}")))?,
            Checkpoint::default(),
        );
        let mut frozen = HashSet::new();
        for kind in ["weights", "constants"] {
            let text =
                archive.read(&format!("data/{kind}/model_{kind}_config.json")).map_err(foreign)?;
            let payloads: Payloads = serde_json::from_slice(&text)
                .map_err(|error| foreign(format!("its {kind} cannot be read: {error}")))?;
            for (name, payload) in payloads.config {
                let meta =
                    payload.tensor_meta.filter(|_| !payload.use_pickle).ok_or_else(|| {
                        Diagnostic::new(
                            Code::Unsupported,
                            format!("{name} is a pickled object, and no local tensor"),
                        )
                        .help("export before parallelizing or quantizing")
                    })?;
                frozen.extend((meta.requires_grad == Some(false)).then(|| name.clone()));
                if meta.device.kind != "meta" {
                    let symbols = Symbols::default();
                    let view = View {
                        start: symbols.size(&meta.storage_offset)?,
                        strides: Some(symbols.sizes(&meta.strides)?),
                    };
                    let bytes = archive
                        .place(&format!("data/{kind}/{}", payload.path_name))
                        .map_err(foreign)?;
                    // Under FakeTensorMode a tensor names a real device, but has no storage.
                    if bytes.is_empty() && !symbols.sizes(&meta.sizes)?.contains(&0) {
                        continue;
                    }
                    stored.tensors.insert(
                        name,
                        StoredTensor::in_storage(
                            meta.dtype(),
                            symbols.sizes(&meta.sizes)?,
                            file,
                            bytes,
                            view,
                        ),
                    );
                }
            }
        }
        Ok(Self { path: file.path().to_owned(), program, stored, frozen })
    }

    pub fn is_symbolic(&self) -> bool {
        !self.program.range_constraints.is_empty()
    }

    /// Symbolic sizes come from the `given` inputs' shapes, or else from `feed`.
    pub fn trace(&self, feed: Option<Feed>, given: &HashMap<String, Vec<usize>>) -> Result<Graph> {
        let trace =
            || nest::nested(&lower::flat(self, Symbols::bind(&self.program, feed, given)?)?);
        trace().map_err(|error| error.at(&Location::file(&self.path)))
    }
}

#[cfg(test)]
mod tests;

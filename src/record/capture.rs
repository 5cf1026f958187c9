//! The files that `shardscope_capture.py` writes: `step7/rank3.json` and its safetensors.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

use candle_core::{Device, Tensor};
use indexmap::IndexMap;
use serde::Deserialize;

use super::{Recorded, Values};
use crate::diagnostic::{Code, Diagnostic, Location, Result, Subject, words};
use crate::formats::{self, Touched};
use crate::layout::{AxisRole, Framework, Mesh, Notation, Sharding, Submesh};
use crate::models::Checkpoint;

pub const CAPTURE_HELPER: &str = include_str!("../../assets/python/shardscope_capture.py");
const VERSION: u64 = 2;
pub(super) const BATCH: &str = "batch/";
pub(super) const OUTPUT: &str = "output/";
pub(super) const GRADIENT: &str = "gradient/";

/// A folder of steps, which are read when they are asked for.
#[derive(Debug)]
pub struct Capture {
    /// Each step's JSON files. There is at least one step.
    pub steps: BTreeMap<usize, Vec<PathBuf>>,
}

#[derive(Debug)]
pub struct Step {
    pub number: usize,
    pub mesh: Mesh,
    pub(super) folder: PathBuf,
    pub(super) ranks: BTreeMap<usize, Rank>,
}

#[derive(Debug, Deserialize)]
pub(super) struct Rank {
    pub rank: usize,
    mesh: IndexMap<String, usize>,
    /// Version 1 does not say how far the forward pass got, or how many batches the step had.
    pub forward: Option<Forward>,
    pub batches: Option<usize>,
    /// A module ran under autocast, or on 16-bit weights.
    #[serde(default)]
    pub half_precision: bool,
    pub parameters: IndexMap<String, Described>,
    /// The batch's fields, and then the modules' outputs in the order in which they were made.
    pub tensors: IndexMap<String, Described>,
    /// By weight, in backward order.
    #[serde(default)]
    pub gradients: IndexMap<String, Described>,
    #[serde(skip)]
    pub file: PathBuf,
    #[serde(skip)]
    values: Checkpoint,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub(super) enum Forward {
    Started,
    Raised,
    Finished,
}

#[derive(Debug, Deserialize)]
pub(super) struct Described {
    pub dtype: String,
    /// The whole shape of a DTensor, and otherwise the local one.
    pub shape: Vec<usize>,
    /// By mesh axis, for a DTensor.
    pub placements: Option<HashMap<String, String>>,
    /// Of a parameter's or a gradient's local values, and of their squares. They are null if any
    /// is not finite.
    pub sums: Option<[f64; 2]>,
    /// Whether a gradient's values were kept too.
    #[serde(default)]
    has_values: bool,
}

pub(super) fn bad(file: &Path, message: impl Into<String>) -> Diagnostic {
    Diagnostic::new(Code::BadCapture, message).at(&Location::file(file))
}

/// The number in a name such as `step7`. A copy, `step7.old`, has none.
fn numbered(path: &Path, prefix: &str, suffix: &str) -> Option<usize> {
    path.file_name()?.to_str()?.strip_prefix(prefix)?.strip_suffix(suffix)?.parse().ok()
}

impl Capture {
    /// Whether `folder` is one, or has nothing in it yet.
    pub fn is_one(folder: &Path) -> bool {
        folder.read_dir().is_ok_and(|mut entries| entries.next().is_none())
            || Self::list(folder, &Touched::default()).is_ok()
    }

    pub fn list(folder: &Path, touched: &Touched) -> Result<Self> {
        let step = |path: PathBuf| {
            let number = numbered(&path, "step", "")?;
            let mut files = touched.add_listing(&path.join("rank*.json"));
            files.retain(|file| numbered(file, "rank", ".json").is_some());
            (!files.is_empty()).then_some((number, files))
        };
        let listed = touched.add_listing(&folder.join("step*"));
        let steps: BTreeMap<_, _> = listed.into_iter().filter_map(step).collect();
        match steps.is_empty() {
            true => Err(bad(folder, "no step has been captured here yet").help(
                "`shardscope export --helper` prints the Python module that writes captures",
            )),
            false => Ok(Self { steps }),
        }
    }

    pub fn read(&self, number: usize) -> Result<Step> {
        let files = self.steps.get(&number).map_or(&[][..], Vec::as_slice);
        let ranks = files
            .iter()
            .map(|file| Rank::read(file).map(|rank| (rank.rank, rank)))
            .collect::<Result<BTreeMap<_, _>>>()?;
        let first = ranks.values().next().ok_or_else(|| {
            Diagnostic::new(Code::BadArgument, format!("step {number} was not captured"))
                .help(format!("these were: {}", words::join(self.steps.keys().take(20), ", ")))
        })?;
        let mesh = Mesh::new(first.mesh.clone().into_iter().collect())
            .map_err(|error| bad(&first.file, error.message))?;
        if let Some(other) = ranks
            .values()
            .find(|rank| !rank.mesh.iter().eq(&first.mesh) || rank.rank >= mesh.ranks())
        {
            return Err(bad(
                &other.file,
                format!("this rank is not of rank {}'s mesh, {mesh}", first.rank),
            )
            .help("give each job a folder of its own"));
        }
        Ok(Step { number, mesh, folder: first.file.with_file_name(""), ranks })
    }
}

impl Rank {
    fn read(file: &Path) -> Result<Self> {
        let json = formats::read_json(file, Code::BadCapture)?;
        let version = match json.get("version").and_then(serde_json::Value::as_u64) {
            Some(version @ 1..=VERSION) => version,
            Some(other) => {
                return Err(bad(
                    file,
                    format!("this program reads captures of versions 1 to {VERSION}, not {other}"),
                )
                .help("upgrade shardscope"));
            }
            None => return Err(bad(file, "this is no capture: it has no version")),
        };
        let mut rank: Self = serde_json::from_value(json.into())
            .map_err(|error| bad(file, format!("this capture is damaged: {error}")))?;
        if numbered(file, "rank", ".json") != Some(rank.rank) {
            return Err(bad(file, format!("this file holds rank {}", rank.rank)));
        }
        let part_of = |key: &String| match version > 1 && key.starts_with(OUTPUT) {
            true => "outputs.safetensors",
            false => "safetensors",
        };
        let tensors = rank.tensors.keys().map(|key| (part_of(key), key.clone()));
        let kept = rank.gradients.iter().filter(|(_, gradient)| gradient.has_values);
        let gradients =
            kept.map(|(name, _)| ("gradients.safetensors", format!("{GRADIENT}{name}")));
        let mut opened = HashSet::new();
        for (part, key) in tensors.chain(gradients) {
            let data = file.with_extension(part);
            if opened.insert(part) {
                rank.values.add_safetensors(&data).map_err(|error| {
                    bad(&data, format!("this capture is half written: {}", error.message))
                        .help("copy it again, or record the step again")
                })?;
            }
            if !rank.values.tensors.contains_key(&key) {
                return Err(bad(&data, format!("this capture is half written: it lacks {key}")));
            }
        }
        Ok(Self { file: file.to_owned(), ..rank }.unwrapped())
    }

    /// DistributedDataParallel and `torch.compile` each put a name before all of the model's.
    fn unwrapped(mut self) -> Self {
        fn renamed<T>(names: &mut IndexMap<String, T>, start: &str, wrapper: &str) {
            let inner = |name: &str| {
                let rest = name.strip_prefix(start)?.strip_prefix(wrapper)?;
                Some(format!(
                    "{start}{}",
                    rest.strip_prefix('.').or(rest.is_empty().then_some(""))?
                ))
            };
            *names = names.drain(..).map(|(name, it)| (inner(&name).unwrap_or(name), it)).collect();
        }
        while let Some(wrapper) = ["module", "_orig_mod"].into_iter().find(|wrapper| {
            let is_inside = |name: &String| name.split_once('.').is_some_and(|it| it.0 == *wrapper);
            !self.parameters.is_empty() && self.parameters.keys().all(is_inside)
        }) {
            renamed(&mut self.parameters, "", wrapper);
            renamed(&mut self.gradients, "", wrapper);
            renamed(&mut self.values.tensors, GRADIENT, wrapper);
            renamed(&mut self.tensors, OUTPUT, wrapper);
            renamed(&mut self.values.tensors, OUTPUT, wrapper);
        }
        self
    }

    /// The keys that start with `prefix`, each beside the rest of it.
    pub fn named<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = (&'a String, &'a str)> {
        self.tensors.keys().filter_map(move |key| Some((key, key.strip_prefix(prefix)?)))
    }

    /// It sets a parameter apart from a checkpoint's tensor of the same name.
    fn label(&self, key: &str) -> String {
        if self.parameters.contains_key(key) { format!("parameter/{key}") } else { key.to_owned() }
    }

    pub fn batch_hash(&self) -> Result<u64> {
        let mut hasher = DefaultHasher::new();
        for (key, _) in self.named(BATCH) {
            self.values.tensors[key].with_bytes(key, |_, bytes| bytes.hash(&mut hasher))?;
        }
        Ok(hasher.finish())
    }

    pub fn value(&self, key: &str) -> Result<Option<Tensor>> {
        self.values.tensors.get(key).map(|stored| stored.read(key, &Device::Cpu)).transpose()
    }
}

impl Step {
    /// A local tensor counts as replicated.
    pub(super) fn sharding(&self, rank: &Rank, name: &str, tensor: &Described) -> Result<Sharding> {
        let submesh =
            Submesh::of_stage(&self.mesh, self.mesh.coord_on(rank.rank, AxisRole::Pipeline));
        let (grid, given) = (submesh.grid(), tensor.placements.iter().flatten());
        if let Some((axis, _)) =
            given.clone().find(|(axis, placement)| grid.find(axis).is_none() && *placement != "R")
        {
            return Err(bad(
                &rank.file,
                format!(
                    "{name} is sharded over `{axis}`, which is no axis of the mesh {}",
                    self.mesh
                ),
            )
            .help("pass the job's whole mesh to Capture"));
        }
        let on = |axis| {
            given
                .clone()
                .find(|(name, _)| *name == grid.name(axis))
                .map_or("R", |(_, placement)| placement)
        };
        Notation::placements(&words::join(grid.axes().map(on), ","))
            .and_then(|notation| {
                Sharding::resolve(&tensor.shape, submesh.clone(), &notation, Framework::Torch)
            })
            .map_err(|error| bad(&rank.file, format!("{name}: {}", error.message)))
    }

    pub(super) fn finding(
        &self,
        code: Code,
        rank: &Rank,
        key: &str,
        message: String,
    ) -> Diagnostic {
        Diagnostic::new(code, format!("step {}: {message}", self.number))
            .at(&Location::file(&rank.file))
            .about(Subject::Recorded(rank.label(key)))
    }

    /// Its tensors, each with those of `findings` that are about it.
    pub fn tensors(&self, findings: &[Diagnostic]) -> Result<Vec<Recorded>> {
        let mut all = IndexMap::<String, Recorded>::new();
        for rank in self.ranks.values() {
            let others =
                rank.tensors.iter().chain(&rank.parameters).map(|(key, it)| (key.clone(), it));
            let gradients =
                rank.gradients.iter().map(|(name, it)| (format!("{GRADIENT}{name}"), it));
            for (key, saved) in others.chain(gradients) {
                if !all.contains_key(&key) {
                    all.insert(key.clone(), self.recorded(rank, &key, saved, findings)?);
                }
                let Values::Captured { ranks, norms, .. } = &mut all[&key].values else { continue };
                ranks.extend(
                    rank.values.tensors.get(&key).map(|stored| (rank.rank, stored.clone())),
                );
                if key.starts_with(GRADIENT) {
                    norms.insert(
                        rank.rank,
                        saved.sums.map_or(f64::NAN, |[_, squares]| squares.sqrt()),
                    );
                }
            }
        }
        Ok(all.into_values().collect())
    }

    /// As yet with no rank's values.
    fn recorded(
        &self,
        rank: &Rank,
        key: &str,
        saved: &Described,
        findings: &[Diagnostic],
    ) -> Result<Recorded> {
        // Nothing says how a plain activation's pieces make a whole.
        let has_layout = saved.placements.is_some() || !rank.tensors.contains_key(key);
        let subject = Some(Subject::Recorded(rank.label(key)));
        Ok(Recorded {
            name: rank.label(key),
            dtype: saved.dtype.clone(),
            shape: saved.shape.clone(),
            sharding: has_layout.then(|| self.sharding(rank, key, saved)).transpose()?,
            findings: findings
                .iter()
                .filter(|finding| finding.subject == subject)
                .cloned()
                .collect(),
            values: Values::Captured {
                step: self.number,
                ranks: BTreeMap::new(),
                norms: BTreeMap::new(),
            },
        })
    }
}

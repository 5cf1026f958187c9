//! A model's weights: read from a checkpoint when first needed, or drawn at random.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

use candle_core::{Device, Tensor};
use rand_mt::Mt;

use super::checkpoint::{Checkpoint, StoredTensor};
use crate::device::failed;
use crate::diagnostic::{Code, Diagnostic, Location, Result, words};
use crate::graph::{Graph, Weight};

/// What the class with a head puts before the names of the class without.
const PREFIXES: [&str; 3] = ["model.", "transformer.", "bert."];
/// Names in older checkpoints, BERT's above all.
const ALIASES: [(&str, &str); 3] = [
    ("LayerNorm.weight", "LayerNorm.gamma"),
    ("LayerNorm.bias", "LayerNorm.beta"),
    ("predictions.decoder.bias", "predictions.bias"),
];

#[derive(Debug)]
pub struct Weights {
    /// With none, they are drawn from `seed`.
    checkpoint: Option<Checkpoint>,
    seed: u32,
    device: Device,
    loaded: Mutex<HashMap<(String, Vec<usize>), Tensor>>,
}

/// The names that a checkpoint may have for a weight, the likeliest first.
pub fn stored_names(graph: &Graph, weight: &Weight) -> Vec<String> {
    let name = &graph.producer(weight.node).name;
    let twins = graph
        .weights
        .iter()
        .filter(|other| other.tied_to.as_ref() == Some(name))
        .map(|other| &graph.producer(other.node).name);
    let names = weight.tied_to.iter().chain([name]).chain(twins);
    let spellings = names.flat_map(|name| {
        let old = ALIASES
            .iter()
            .filter_map(|(new, old)| Some(format!("{}{old}", name.strip_suffix(new)?)));
        [name.clone()].into_iter().chain(old)
    });
    let placed = spellings.flat_map(|name| {
        let moved = PREFIXES.iter().flat_map(|prefix| {
            [name.strip_prefix(prefix).map(str::to_owned), Some(format!("{prefix}{name}"))]
        });
        [name.clone()].into_iter().chain(moved.flatten()).collect::<Vec<_>>()
    });
    placed.collect()
}

impl Checkpoint {
    pub fn find(&self, graph: &Graph, weight: &Weight) -> Option<(&String, &StoredTensor)> {
        stored_names(graph, weight).iter().find_map(|name| self.tensors.get_key_value(name))
    }

    /// The first weight that is missing or has another shape, and how many more there are.
    pub fn misfit(&self, graph: &Graph, at: &Location) -> Option<Diagnostic> {
        let fault = |weight: &Weight| {
            let (name, shape) = (&graph.producer(weight.node).name, graph.shape(weight.node));
            let (message, help, at) = match self.find(graph, weight) {
                Some((_, stored)) if stored.shape == shape => return None,
                Some((stored_name, stored)) => (
                    format!(
                        "{stored_name} has shape {}, but the model needs {}",
                        words::dims(&stored.shape),
                        words::dims(shape)
                    ),
                    "check that config.json and the weights belong together".to_owned(),
                    Location::file(stored.file()),
                ),
                None => {
                    let nearest =
                        words::nearest(name, self.tensors.keys().take(2000).map(String::as_str));
                    let help = nearest.map_or("check `class` under [model]".to_owned(), |name| {
                        format!("the nearest name there is {name}")
                    });
                    (format!("the weights have no {name}"), help, at.clone())
                }
            };
            Some(Diagnostic::new(Code::BadWeights, message).at(&at).help(help))
        };
        let first = graph.weights.iter().find_map(fault)?;
        let fits = |weight: &&Weight| {
            self.find(graph, weight)
                .is_some_and(|(_, stored)| stored.shape == graph.shape(weight.node))
        };
        Some(first.times(graph.weights.len() - graph.weights.iter().filter(fits).count(), "tensor"))
    }
}

impl Weights {
    pub fn new(checkpoint: Option<Checkpoint>, seed: u32, device: Device) -> Self {
        Self { checkpoint, seed, device, loaded: Mutex::default() }
    }

    pub fn checkpoint(&self) -> Option<&Checkpoint> {
        self.checkpoint.as_ref()
    }

    pub fn bytes_loaded(&self) -> usize {
        let loaded = self.loaded.lock().unwrap_or_else(PoisonError::into_inner);
        loaded.values().map(|tensor| tensor.elem_count() * tensor.dtype().size_in_bytes()).sum()
    }

    pub fn get(&self, graph: &Graph, weight: &Weight) -> Result<Tensor> {
        let name = weight.tied_to.as_ref().unwrap_or(&graph.producer(weight.node).name);
        let key = (name.clone(), graph.shape(weight.node).to_vec());
        let mut loaded = self.loaded.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(tensor) = loaded.get(&key) {
            return Ok(tensor.clone());
        }
        let tensor = match self.checkpoint.as_ref().map(|checkpoint| checkpoint.find(graph, weight))
        {
            Some(Some((name, stored))) => stored.read(name, &self.device)?,
            Some(None) => {
                return Err(Diagnostic::new(
                    Code::BadWeights,
                    format!("the weights have no {name}"),
                ));
            }
            None => self.random(name, &key.1).map_err(failed)?,
        };
        let dtype = graph.fact(weight.node).map_or(tensor.dtype(), |fact| fact.dtype.computed());
        let tensor = tensor.to_dtype(dtype).map_err(failed)?;
        loaded.insert(key, tensor.clone());
        Ok(tensor)
    }

    /// Scaled so that activations stay near 1, and with no zeros or ones, which would hide faults.
    fn random(&self, name: &str, shape: &[usize]) -> candle_core::Result<Tensor> {
        let (centre, spread) = match shape {
            [_, .., last] => (0.0, (3.0 / *last as f32).sqrt()),
            _ if name.ends_with("bias") => (0.0, 0.5),
            _ => (1.0, 0.5),
        };
        Tensor::from_iter(
            uniform(name, self.seed).map(|x| centre + spread * x).take(shape.iter().product()),
            &self.device,
        )?
        .reshape(shape)
    }
}

/// Numbers from -1 to 1, which depend only on `name` and `seed`.
pub fn uniform(name: &str, seed: u32) -> impl Iterator<Item = f32> + use<> {
    let mut random =
        Mt::new_with_key(name.bytes().map(u32::from).chain([seed]).collect::<Vec<_>>());
    std::iter::repeat_with(move || random.next_u32() as i32 as f32 / i32::MAX as f32)
}

//! A model's weights: read from a checkpoint when first needed, or drawn at random.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

use candle_core::{Device, Tensor};
use rand_mt::Mt;

use super::checkpoint::Checkpoint;
use super::matching::may_be_new;
use crate::device::{failed, math};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::graph::{Graph, Weight, adapters};

#[derive(Debug)]
pub struct Weights {
    /// With none, they are drawn from `seed`.
    checkpoint: Option<Checkpoint>,
    seed: u32,
    device: Device,
    loaded: Mutex<HashMap<(String, Vec<usize>), Tensor>>,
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
        let found = self.checkpoint.as_ref().map(|checkpoint| checkpoint.parts(graph, weight));
        // Tied weights are one tensor, unless a checkpoint has values for each.
        let name = match &found {
            Some(Ok(parts)) if let Some((first, _)) = parts.first() => first,
            _ => weight.tied_to.as_ref().unwrap_or(&graph.producer(weight.node).name),
        };
        let key = (name.clone(), graph.shape(weight.node).to_vec());
        let mut loaded = self.loaded.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(tensor) = loaded.get(&key) {
            return Ok(tensor.clone());
        }
        let tensor = match &found {
            Some(Ok(parts)) => {
                let read =
                    parts.iter().map(|(name, stored)| stored.read_weight(name, &self.device));
                Tensor::cat(&read.collect::<Result<Vec<_>>>()?, 0)
                    .and_then(|all| all.reshape(&key.1[..]))
            }
            Some(Err(missing)) if !may_be_new(missing) => {
                return Err(Diagnostic::new(
                    Code::BadWeights,
                    format!("the weights have no {missing}"),
                ));
            }
            // As PEFT starts it, so that the model's outputs are the checkpoint's.
            Some(Err(_)) if name.contains(adapters::UP) => {
                self.random(name, &key.1).and_then(|it| it.zeros_like())
            }
            _ => self.random(name, &key.1),
        }
        .map_err(failed)?;
        let dtype = graph.fact(weight.node).map_or(tensor.dtype(), |fact| fact.dtype.computed());
        let stays_narrow = math::is_narrow(&tensor) && dtype.is_float();
        let tensor = if stays_narrow { tensor } else { tensor.to_dtype(dtype).map_err(failed)? };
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

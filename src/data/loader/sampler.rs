//! Which of a task's samples each rank gets in each batch.

use super::shuffled::Shuffled;
use super::stream::Stream;
use crate::data::{LoaderConfig, SamplerKind, Task};
use crate::diagnostic::Result;

#[derive(Debug)]
pub struct Sampler {
    pub replicas: usize,
    pub order: Order,
}

#[derive(Debug)]
pub enum Order {
    Shuffled(Shuffled),
    Streamed(Stream),
}

impl Sampler {
    pub fn new(task: &Task, replicas: usize, settings: &LoaderConfig) -> Self {
        let shuffled = |settings: &LoaderConfig| Shuffled::new(task.samples(), replicas, settings);
        let order = match settings.sampler {
            SamplerKind::Streaming => {
                Order::Streamed(Stream::new(task.file.rows_by_file(), replicas, settings))
            }
            // Its samples are shuffled already.
            SamplerKind::Megatron => Order::Shuffled(shuffled(&LoaderConfig {
                shuffle: false,
                drop_last: true,
                ..settings.clone()
            })),
            _ => Order::Shuffled(
                shuffled(settings)
                    .grouping(task.chosen.clone().filter(|_| settings.group_by_length)),
            ),
        };
        Self { replicas, order }
    }

    /// How many samples the first epoch deals, over all replicas.
    pub fn dealt(&self) -> usize {
        match &self.order {
            Order::Shuffled(list) => list.dealt(),
            Order::Streamed(stream) => stream.dealt(),
        }
    }

    pub fn batches_of(&self, epoch: usize, replica: usize) -> usize {
        match &self.order {
            Order::Shuffled(list) => list.batches(),
            Order::Streamed(stream) => stream.batches(epoch, replica),
        }
    }

    /// The most that any replica gets in the first epoch.
    pub fn batches(&self) -> usize {
        let differing = if let Order::Streamed(_) = self.order { self.replicas } else { 1 };
        (0..differing).map(|replica| self.batches_of(0, replica)).max().unwrap_or(0)
    }

    pub fn batch(&self, epoch: usize, index: usize, replica: usize) -> Result<Vec<usize>> {
        match &self.order {
            Order::Shuffled(list) => list.batch(epoch, index, replica),
            Order::Streamed(stream) => stream.batch(epoch, index, replica),
        }
    }

    /// Each (batch, replica, slot) that holds `sample`.
    pub fn find(&self, epoch: usize, sample: usize) -> Result<Vec<(usize, usize, usize)>> {
        match &self.order {
            Order::Shuffled(list) => list.find(epoch, sample),
            Order::Streamed(stream) => stream.find(epoch, sample).map(Vec::from_iter),
        }
    }

    /// The key that would drop rows instead of repeating some, if that leaves any.
    pub fn dropping_key(&self) -> Option<&'static str> {
        if let Order::Shuffled(list) = &self.order { list.dropping_key() } else { None }
    }
}

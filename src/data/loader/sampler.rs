//! Which of a task's samples each rank gets in each batch.

use super::shuffled::Shuffled;
use super::stream::Stream;
use crate::data::{LoaderConfig, SamplerKind, Task};
use crate::diagnostic::Result;

#[derive(Debug)]
pub struct Sampler {
    pub replicas: usize,
    pub order: Order,
    /// Asking a stream about the first epoch would make it forget the one that is on screen.
    most_batches: usize,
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
        let most_batches = match &order {
            Order::Shuffled(list) => list.batches(),
            Order::Streamed(stream) => {
                (0..replicas).map(|it| stream.batches(0, it)).max().unwrap_or(0)
            }
        };
        Self { replicas, order, most_batches }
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
        self.most_batches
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

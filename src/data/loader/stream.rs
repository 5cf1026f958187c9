//! A streamed dataset, as `datasets` shuffles it and splits it among ranks and their workers.

use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use super::numpy::{DefaultRng, Generator};
use crate::data::LoaderConfig;
use crate::diagnostic::Result;
use crate::memory;

/// The shuffle buffer is fed from at most this many places at once.
const MAX_RUNS: usize = 10;

#[derive(Debug)]
pub struct Stream {
    /// The rows of each file.
    files: Vec<Range<u32>>,
    replicas: usize,
    settings: LoaderConfig,
    last_epoch: Mutex<Option<Arc<Epoch>>>,
}

#[derive(Debug)]
struct Epoch {
    number: usize,
    /// The workers of each rank, or one set for all if the ranks read the same files.
    workers: Vec<Vec<Worker>>,
}

#[derive(Debug)]
struct Worker {
    files: Vec<Range<u32>>,
    rows: usize,
    seed: u64,
    order: OnceLock<Result<Vec<u32>>>,
}

impl Stream {
    pub fn new(files: Vec<Range<u32>>, replicas: usize, settings: &LoaderConfig) -> Self {
        Self { files, replicas, settings: settings.clone(), last_epoch: Mutex::default() }
    }

    /// Otherwise every rank reads all the files, and keeps its share of the rows.
    pub fn splits_by_file(&self) -> bool {
        self.files.len().is_multiple_of(self.replicas)
    }

    /// Of a worker's rows, a rank keeps this one first, and then one in so many.
    fn share(&self, replica: usize) -> (usize, usize) {
        if self.splits_by_file() { (0, 1) } else { (replica, self.replicas) }
    }

    fn epoch(&self, number: usize) -> Arc<Epoch> {
        let number = if self.settings.set_epoch { number } else { 0 };
        let mut last = self.last_epoch.lock().unwrap_or_else(PoisonError::into_inner);
        last.take_if(|epoch| epoch.number != number);
        last.get_or_insert_with(|| Arc::new(self.lay_out(number))).clone()
    }

    fn lay_out(&self, number: usize) -> Epoch {
        let (mut files, mut seed) = (self.files.clone(), self.settings.seed as u64);
        let derived = |seed, less| DefaultRng::new(seed).next_63_bits().wrapping_sub(less as u64);
        if self.settings.shuffle {
            DefaultRng::new(seed).shuffle(&mut files);
        }
        if number > 0 {
            DefaultRng::new(number as u64).shuffle(&mut files);
            seed = derived(seed, number);
        }
        let groups = if self.splits_by_file() { self.replicas } else { 1 };
        let count = self.settings.num_workers;
        let worker = |group: usize, index: usize| {
            let of_rank = files.iter().skip(group).step_by(groups);
            let files: Vec<_> = of_rank.skip(index).step_by(count.max(1)).cloned().collect();
            Worker {
                rows: files.iter().map(Range::len).sum(),
                files,
                seed: if count > 0 { derived(seed, index) } else { seed },
                order: OnceLock::new(),
            }
        };
        let of_group = |group| (0..count.max(1)).map(|index| worker(group, index)).collect();
        Epoch { number, workers: (0..groups).map(of_group).collect() }
    }

    /// How many rows each of a rank's workers hands over.
    fn rows_by_worker(&self, epoch: &Epoch, replica: usize) -> Vec<usize> {
        let ((first, stride), size) = (self.share(replica), self.settings.batch_size);
        let handed = |worker: &Worker| match worker.rows.saturating_sub(first).div_ceil(stride) {
            rows if self.settings.drop_last => rows / size * size,
            rows => rows,
        };
        epoch.workers_of(replica).iter().map(handed).collect()
    }

    fn batches_by_worker(&self, epoch: &Epoch, replica: usize) -> Vec<usize> {
        let rows = self.rows_by_worker(epoch, replica).into_iter();
        rows.map(|rows| rows.div_ceil(self.settings.batch_size)).collect()
    }

    /// The rows that all ranks get in the first epoch.
    pub fn dealt(&self) -> usize {
        let epoch = self.epoch(0);
        (0..self.replicas).flat_map(|replica| self.rows_by_worker(&epoch, replica)).sum()
    }

    pub fn batches(&self, epoch: usize, replica: usize) -> usize {
        self.batches_by_worker(&self.epoch(epoch), replica).iter().sum()
    }

    /// Empty once the rank has run out.
    pub fn batch(&self, epoch: usize, index: usize, replica: usize) -> Result<Vec<usize>> {
        let epoch = self.epoch(epoch);
        let counts = self.batches_by_worker(&epoch, replica);
        let (mut round, mut end) = (0, index + 1);
        while round + 1 < end {
            let middle = usize::midpoint(round, end);
            *(if batches_before(&counts, middle) <= index { &mut round } else { &mut end }) =
                middle;
        }
        let mut working = epoch.workers_of(replica).iter().zip(&counts).filter(|it| *it.1 > round);
        let Some((worker, _)) = working.nth(index - batches_before(&counts, round)) else {
            return Ok(Vec::new());
        };
        let ((first, stride), size) = (self.share(replica), self.settings.batch_size);
        let rows = self.order(worker)?.iter().skip(first + round * size * stride).step_by(stride);
        Ok(rows.take(size).map(|&row| row as usize).collect())
    }

    /// The (batch, replica, slot) that holds `row`, unless it is dropped.
    pub fn find(&self, epoch: usize, row: usize) -> Result<Option<(usize, usize, usize)>> {
        let (epoch, row) = (self.epoch(epoch), row as u32);
        let reader = epoch.workers.iter().enumerate().find_map(|(group, workers)| {
            let reads = |worker: &Worker| worker.files.iter().any(|file| file.contains(&row));
            Some((group, workers.iter().position(reads)?))
        });
        let Some((group, worker)) = reader else { return Ok(None) };
        let order = self.order(&epoch.workers[group][worker])?;
        let place = order.iter().position(|&other| other == row).unwrap_or_default();
        let (replica, place) = match self.splits_by_file() {
            true => (group, place),
            false => (place % self.replicas, place / self.replicas),
        };
        let (counts, size) = (self.batches_by_worker(&epoch, replica), self.settings.batch_size);
        let round = place / size;
        let ahead = counts[..worker].iter().filter(|&&count| count > round).count();
        let seat = (batches_before(&counts, round) + ahead, replica, place % size);
        Ok((round < counts[worker]).then_some(seat))
    }

    fn order<'a>(&self, worker: &'a Worker) -> Result<&'a [u32]> {
        let order = worker.order.get_or_init(|| {
            let mut order: Vec<u32> = memory::room_for(worker.rows, "streaming")?;
            match self.settings.shuffle {
                true => worker.shuffle_into(&mut order, self.settings.buffer_size),
                false => order.extend(worker.files.iter().cloned().flatten()),
            }
            Ok(order)
        });
        order.as_deref().map_err(Clone::clone)
    }
}

/// Workers take turns, and each drops out after its `counts` batches.
fn batches_before(counts: &[usize], round: usize) -> usize {
    counts.iter().map(|&count| count.min(round)).sum()
}

impl Epoch {
    fn workers_of(&self, replica: usize) -> &[Worker] {
        &self.workers[replica % self.workers.len()]
    }
}

impl Worker {
    fn shuffle_into(&self, order: &mut Vec<u32>, buffer_size: usize) {
        let count = self.files.len().min(MAX_RUNS);
        let start_of =
            |run: usize| run * (self.files.len() / count) + run.min(self.files.len() % count);
        let run =
            |run: usize| self.files[start_of(run)..start_of(run + 1)].iter().cloned().flatten();
        let mut runs: Vec<_> = (0..count).map(run).collect();
        // The buffer is the end of `order`, from `emitted` on.
        let (mut random, mut emitted) = (DefaultRng::new(self.seed), 0);
        while order.len() < self.rows {
            for run in &mut runs {
                let before = order.len();
                order.extend(run.take((buffer_size / MAX_RUNS).max(1)));
                if order.len() > before && order.len() - emitted >= buffer_size {
                    random.shuffle(&mut order[emitted..]);
                    emitted = order.len() - buffer_size / 2;
                }
            }
        }
        random.shuffle(&mut order[emitted..]);
    }
}

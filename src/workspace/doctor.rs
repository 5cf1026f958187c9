//! Holds a device against the CPU, and times it.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Demo, Needs, Origin, Request, Workspace};
use crate::data::{Cursor, Instance, stack, token_fields};
use crate::device::{
    Device, DeviceChoice, Pad, Samples, Side, StackTimes, Summary, Tensor, failed,
};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::exec::{self, Extent, Run, Vantage};

/// Rows and tokens.
pub const SIZES: [(usize, usize); 3] = [(8, 512), (64, 4096), (1024, 512)];

/// Stacks `cases` random batches on both, and gives the number of fields that agree: all of them.
pub fn compare(device: &Device, seed: u32, cases: usize) -> Result<usize> {
    let (mut samples, mut agreed) = (Samples::new(seed), 0);
    for case in 0..cases {
        let fields = samples.batch();
        let mut rows = vec![Instance::new(); fields[0].len()];
        for (index, field) in fields.into_iter().enumerate() {
            rows.iter_mut()
                .zip(field)
                .for_each(|(row, tensor)| row.set(format!("field {index}"), tensor));
        }
        agreed += compare_batch(device, &rows)
            .map_err(|error| error.context(format_args!("batch {case} of seed {seed}")))?;
    }
    Ok(agreed)
}

fn compare_batch(device: &Device, rows: &[Instance]) -> Result<usize> {
    let (tested, reference) =
        (Instance::stack(rows, device)?, Instance::stack(rows, &Device::cpu())?);
    for ((name, got), (_, want)) in tested.tensors().into_iter().zip(reference.tensors()) {
        let differs = if got.shape() != want.shape()
            || got.bytes(0..got.len())? != want.bytes(0..want.len())?
        {
            "values"
        } else if !same_summary(got.summary()?, want)? {
            "statistics"
        } else {
            continue;
        };
        let message =
            format!("the {differs} of {name} ({}) on {device} differ from the CPU's", want.dtype());
        return Err(mismatch(message));
    }
    Ok(tested.len())
}

/// The largest relative differences from the CPU's results.
pub struct Differences {
    pub logits: f64,
    pub gradients: f64,
}

/// Runs a training step of one of the demo's configs on both.
pub fn compare_step(choice: DeviceChoice, config: &str) -> Result<Differences> {
    let demo = Demo::unpack()?;
    let config = demo.config().with_file_name(config);
    let (tested, wanted) =
        (step_results(choice, &config)?, step_results(DeviceChoice::Cpu, &config)?);
    let difference =
        |((name, got), (_, want)): (&(String, _), &(String, _))| match exec::difference(
            got,
            want,
            &[],
        )
        .map_err(failed)?
        .relative
        {
            relative if relative <= exec::TOLERANCE => Ok(relative),
            relative => Err(mismatch(format!("{name} is {:.1}% off the CPU's", relative * 100.0))),
        };
    let all = tested.iter().zip(&wanted).map(difference).collect::<Result<Vec<_>>>()?;
    Ok(Differences { logits: all[0], gradients: all[1..].iter().copied().fold(0.0, f64::max) })
}

/// The logits, and then each weight's gradient.
fn step_results(choice: DeviceChoice, config: &Path) -> Result<Vec<(String, candle_core::Tensor)>> {
    let workspace = Workspace::new(Origin::Config(config.to_owned()), Vec::new(), Some(choice));
    let snapshot = workspace.load(Needs::Both).outcome.map_err(|problems| problems[0].clone())?;
    let request = Request { cursor: Cursor::default(), inputs: None, extent: Extent::Step };
    let mut run = Run::new(snapshot.prepare(&request)?.passes, request.extent, 0);
    run.finish()?;
    let plan = run.plan();
    let Some(logits) = plan.output_of("").filter(|_| run.divergence.is_none()) else {
        return Err(mismatch("the demo's sharded run departs from its unsharded run".to_owned()));
    };
    let gradients = plan.flow.weight_gradients.iter().map(|&(weight, value)| {
        (format!("the gradient of {}", plan.graph.producer(weight).name), value)
    });
    let named = [("the demo's output".to_owned(), logits)].into_iter().chain(gradients);
    named
        .map(|(name, value)| Ok((name, run.get(value, 0, Vantage::Unsharded).map_err(mismatch)?)))
        .collect()
}

fn mismatch(message: String) -> Diagnostic {
    Diagnostic::new(Code::GpuMismatch, message)
        .help("use --device cpu, and report this with the card's name")
}

/// Exact but for the mean, whose terms are added in another order.
fn same_summary(got: Summary, of: &Tensor) -> Result<bool> {
    let want = of.summary()?;
    let scale = want.range.map_or(0.0, |(min, max)| min.as_f64().abs().max(max.as_f64().abs()));
    let may_overflow = !(scale * of.len() as f64).is_finite();
    let same_mean =
        want.range.is_none() || may_overflow || (got.mean - want.mean).abs() <= 1e-9 * scale;
    Ok(same_mean && (got.range, got.zeros, got.nans) == (want.range, want.zeros, want.nans))
}

/// Token rows in host memory. The first is `length` long, and the others half of that or more.
pub struct TokenRows(pub Vec<Arc<[u32]>>);

/// Medians.
pub struct Timing {
    /// From token rows to a finished batch.
    pub total: Duration,
    /// From the packed buffer on: the upload and the kernel.
    pub from_packed: Duration,
    pub uploaded_bytes: usize,
}

impl TokenRows {
    pub fn new(rows: usize, length: usize, seed: u32) -> Self {
        let mut samples = Samples::new(seed);
        let row = |index| {
            let short_by = if index == 0 { 0 } else { samples.below(length / 2) };
            samples.tokens(length - short_by)
        };
        Self((0..rows).map(row).collect())
    }

    /// As the `text` builder makes them.
    fn instances(&self) -> Vec<Instance> {
        self.0
            .iter()
            .map(|ids| token_fields(ids.clone(), Pad { value: 0, side: Side::Right, at_least: 0 }))
            .collect()
    }

    pub fn compare(&self, device: &Device) -> Result<usize> {
        compare_batch(device, &self.instances())
    }

    /// The first run, which allocates, is not counted.
    pub fn time(&self, device: &Device, runs: usize) -> Result<Timing> {
        let run = |_| {
            let started = Instant::now();
            let stacked = stack(&self.instances(), device, &|index| index.to_string())?;
            Ok((started.elapsed(), stacked.times))
        };
        let runs: Vec<(Duration, StackTimes)> = (0..=runs).map(run).collect::<Result<_>>()?;
        let median = |of: fn(&(Duration, StackTimes)) -> Duration| {
            let mut times: Vec<_> = runs[1..].iter().map(of).collect();
            times.sort_unstable();
            times[times.len() / 2]
        };
        let (total, from_packed) =
            (median(|run| run.0), median(|(_, times)| times.upload + times.stack));
        Ok(Timing { total, from_packed, uploaded_bytes: runs[0].1.uploaded_bytes })
    }
}

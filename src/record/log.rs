//! The loss that a job has logged, and its spikes.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use crate::data::{Column, Dataset, Loader, ReadOptions, Row, SamplerKind, Shards};
use crate::diagnostic::{Code, Diagnostic, Location, Result, words};
use crate::formats::{self, Datum, Touched};

const STATE: &str = "trainer_state.json";
/// LLaMA-Factory adds to this at every logged step.
const LIVE_LOG: &str = "trainer_log.jsonl";
const MAX_STATE_MIB: u64 = 256;
const STEP_NAMES: [&str; 7] =
    ["global_step", "train/global_step", "step", "current_steps", "iteration", "iter", "_step"];
const LOSS_NAMES: [&str; 5] = ["loss", "train/loss", "train_loss", "train/train_loss", "lm loss"];
/// A point is compared with this many before it, once there are a few.
const WINDOW: usize = 32;
const FEWEST_BEFORE: usize = 4;
/// A spike rises over their median by this many of their deviations, and by this share of it.
const DEVIATIONS: f64 = 5.0;
const LEAST_RISE: f64 = 0.1;
/// For normal noise, the standard deviation over the median change from one point to the next.
const CHANGE_TO_DEVIATION: f64 = 1.048;
/// Some versions of Trainer round the epoch to two decimals.
const EPOCH_ROUNDING: f64 = 0.005;

#[derive(Debug, Default)]
pub struct LossLog {
    pub path: PathBuf,
    /// By step.
    pub points: Vec<Point>,
    /// The point at which each spike begins.
    pub spikes: Vec<usize>,
    /// The last entry that gives its epoch, as Trainer's do: its step, and the epochs done by then.
    last_epoch: Option<(usize, f64)>,
}

#[derive(Clone, Copy, Debug)]
pub struct Point {
    /// As the log has it.
    pub step: usize,
    pub loss: f64,
    /// The median loss just before it, if it is a spike over that.
    pub spike_over: Option<f64>,
}

fn number(value: &Datum) -> Option<f64> {
    value.as_f64().or_else(|| value.as_str()?.trim().parse().ok())
}

fn median(values: &mut [f64]) -> f64 {
    *values.select_nth_unstable_by(values.len() / 2, f64::total_cmp).1
}

/// In a job's output folder, the file that goes furthest.
fn newest_in(folder: &Path, touched: &Touched) -> PathBuf {
    let pattern = Path::new(&glob::Pattern::escape(&folder.to_string_lossy())).join("checkpoint-*");
    let step = |path: &PathBuf| path.to_str()?.rsplit('-').next()?.parse::<usize>().ok();
    let mut saved = touched.add_listing(&pattern);
    saved.sort_by_key(step);
    let states = saved.iter().rev().take(2).map(|checkpoint| checkpoint.join(STATE));
    let files: Vec<_> =
        [folder.join(LIVE_LOG), folder.join(STATE)].into_iter().chain(states).collect();
    files.iter().for_each(|file| _ = touched.add(file));
    let written = |file: &&PathBuf| file.metadata().and_then(|it| it.modified()).ok();
    files.iter().filter(|file| file.exists()).max_by_key(written).unwrap_or(&files[1]).clone()
}

impl LossLog {
    /// It has no points while the job has yet to write it.
    pub fn read(path: &Path, touched: &Touched) -> Result<Self> {
        touched.add(path);
        let path = if path.is_dir() { newest_in(path, touched) } else { path.to_owned() };
        let mut log = Self { path, ..Self::default() };
        if log.path.metadata().is_ok_and(|file| file.len() > 0) {
            match log.history()? {
                Some(entries) => log.add_all(
                    |index| Ok(entries[index].as_map().cloned().unwrap_or_default()),
                    entries.len(),
                    &|_| None,
                )?,
                None => {
                    let file =
                        Dataset::open(&Shards::find(&log.path, touched)?, ReadOptions::default())?;
                    // The last line may be half written.
                    let rows = file.len()
                        - usize::from(file.len() > 0 && file.row(file.len() - 1).is_err());
                    log.add_all(|row| file.row(row), rows, &|row| file.line(row))?
                }
            }
        }
        log.mark_spikes();
        Ok(log)
    }

    /// `None` unless the file is a Trainer's state.
    fn history(&self) -> Result<Option<Vec<Datum>>> {
        if !formats::has_ending(&self.path, "json") {
            return Ok(None);
        }
        let text = formats::read_text(&self.path, MAX_STATE_MIB)?;
        if !text.contains("\"log_history\"") {
            return Ok(None);
        }
        let mut state = text.parse::<Datum>().map_err(|error| {
            let line = text[..text.floor_char_boundary(error.offset)].matches('\n').count() + 1;
            Diagnostic::new(Code::BadFile, format!("the log is not valid JSON: {}", error.reason))
                .at(&Location::line(&self.path, line))
                .help("if the job is writing it, it is read again once that is done")
        })?;
        Ok(Some(match state.get_mut("log_history").map(std::mem::take) {
            // Its summary at the end has a `train_loss`, which is the mean of the whole run.
            Some(Datum::List(entries)) => {
                entries.into_iter().filter(|it| it.get("loss").is_some()).collect()
            }
            _ => Vec::new(),
        }))
    }

    fn add_all(
        &mut self,
        row: impl Fn(usize) -> Result<Row>,
        count: usize,
        line: &dyn Fn(usize) -> Option<usize>,
    ) -> Result<()> {
        let [steps, losses] = [&STEP_NAMES[..], &LOSS_NAMES]
            .map(|names| Vec::from_iter(names.iter().map(|it| Column(it.to_string()))));
        let at = |index| Location { line: line(index), ..Location::file(&self.path) };
        // The first name that a row has is kept to, so that a summary under another does not count.
        let mut of_loss = &losses[..];
        let mut points: Vec<Point> = Vec::new();
        for index in 0..count {
            let row = row(index)?;
            let find = |names: &[Column]| {
                names
                    .iter()
                    .enumerate()
                    .find_map(|(at, name)| Some((at, name.of(&row).filter(|it| !it.is_null())?)))
            };
            let Some((name, loss)) = find(of_loss) else { continue };
            of_loss = &of_loss[name..=name];
            let step = find(&steps)
                .and_then(|(_, step)| number(step))
                .filter(|it| *it >= 0.0 && it.fract() == 0.0);
            let Some((step, loss)) = step.map(|step| step as usize).zip(number(loss)) else {
                let message =
                    "this entry of the log needs a whole `step`, and a `loss` that is a number";
                return Err(Diagnostic::new(Code::BadFile, message)
                    .at(&at(index))
                    .help("mend it, or take it out"));
            };
            // A job that is resumed logs some steps again.
            points.truncate(points.partition_point(|point| point.step < step));
            points.push(Point { step, loss, spike_over: None });
            let epochs = row.get("epoch").and_then(number).filter(|&epochs| epochs > 0.0);
            self.last_epoch = epochs.map(|epochs| (step, epochs)).or(self.last_epoch);
        }
        if points.is_empty() && count > FEWEST_BEFORE {
            let found = words::join(row(0)?.keys().take(12), ", ");
            let fault =
                Diagnostic::new(Code::BadFile, format!("the log has no `loss`, only: {found}"));
            return Err(fault
                .at(&at(0))
                .help(format!("name that column {}", words::either(LOSS_NAMES))));
        }
        self.points = points;
        Ok(())
    }

    fn mark_spikes(&mut self) {
        let mut before = Vec::with_capacity(WINDOW);
        for index in 0..self.points.len() {
            let earlier = &self.points[index.saturating_sub(WINDOW)..index];
            before.clear();
            before.extend(earlier.iter().map(|point| point.loss).filter(|loss| loss.is_finite()));
            let follows_spike = earlier.last().is_some_and(|last| last.spike_over.is_some());
            let point = &mut self.points[index];
            // A curve that falls steadily has a wide spread, but small changes.
            let mut changes = Vec::from_iter(before.windows(2).map(|it| (it[1] - it[0]).abs()));
            let usual = if before.is_empty() { f64::NAN } else { median(&mut before) };
            let is_high = before.len() >= FEWEST_BEFORE
                && point.loss - usual
                    > (DEVIATIONS * CHANGE_TO_DEVIATION * median(&mut changes))
                        .max(LEAST_RISE * usual.abs());
            if is_high || !point.loss.is_finite() {
                point.spike_over = Some(usual);
                self.spikes.extend((!follows_spike).then_some(index));
            }
        }
    }

    /// Warns if the log's epochs have another length than `loader`'s, whose rows it would blame.
    pub fn misfit(&self, loader: &Loader) -> Option<Diagnostic> {
        let is_trainer = loader.settings.sampler == SamplerKind::Trainer && loader.is_logged();
        let (step, epochs) = self.last_epoch.filter(|_| is_trainer && !loader.is_endless())?;
        let steps = loader.steps() as f64;
        // An epoch's last step may be short, which shifts the others' shares by less than a step.
        if (epochs * steps - step as f64).abs() <= 1.0 + EPOCH_ROUNDING * steps {
            return None;
        }
        let message = format!(
            "an epoch has about {} in the log and {} here, so a step's rows are not the job's",
            words::count((step as f64 / epochs).round() as usize, "step"),
            words::thousands(loader.steps()),
        );
        let help =
            "check the number of GPUs (--gpus N), the batch size, the accumulation and the data";
        Some(Diagnostic::new(Code::LogDiffers, message).at(&Location::file(&self.path)).help(help))
    }

    /// The optimizer steps behind a point: those since the point before it. They count from 1,
    /// though a log that has a step 0 counts from 0.
    pub fn steps_of(&self, index: usize) -> RangeInclusive<usize> {
        let (points, offset) = (&self.points, usize::from(self.points[0].step == 0));
        let step = points[index].step;
        let interval = points.get(1).map_or(step, |second| second.step - points[0].step);
        let before = index
            .checked_sub(1)
            .map_or(step.saturating_sub(interval), |it| points[it].step + offset);
        before + 1..=step.saturating_add(offset)
    }
}

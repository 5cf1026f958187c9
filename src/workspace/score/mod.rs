//! Each row's loss under the model, as if the row were a batch of its own.

mod example;
mod kept;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use candle_core::{Device, Tensor};
pub use kept::Scores;
use rayon::prelude::*;
use roaring::RoaringBitmap;

use self::example::{Example, Prediction};
use super::{Snapshot, feed};
use crate::data::{Care, Task};
use crate::device::failed;
use crate::diagnostic::{Code, Diagnostic, Problems, Result, words};
use crate::exec::{Extent, Need, Pass};
use crate::graph::Graph;
use crate::layout::AxisRole;
use crate::models::{Feed, Model, POSITION_IDS, Weights};
use crate::plan::Plan;
use crate::progress::Progress;

/// Rows are sorted by length this many at a time, so that little of a batch is padding.
const WINDOW: usize = 512;
/// A batch's tokens. More would not make the CPU faster, and would delay the first results.
const CPU_TOKENS: usize = 512;
const GPU_TOKENS: usize = 8192;

#[derive(Clone, Debug)]
pub struct RowLoss {
    /// The mean over `tokens` labels. Of a pair it is the chosen side's, and of choices the right one's.
    pub loss: f32,
    pub tokens: usize,
    /// For each side or choice, the loss on each token that is kept.
    pub by_token: Vec<Vec<Option<f32>>>,
}

/// A row, and its loss or its finding.
pub type Scored = (usize, Result<RowLoss>);

pub struct Scorer<'a> {
    snapshot: &'a Snapshot,
    model: Arc<Model>,
    prediction: Prediction,
    /// The rows and the length of a model that takes no other.
    fixed: Option<(usize, usize)>,
    weights: Arc<Weights>,
    device: Device,
    /// What the user should know of what is run.
    pub notes: Problems,
}

/// A row that is ready for the model.
struct Ready {
    row: usize,
    examples: Vec<Example>,
    main: usize,
    length: usize,
}

impl RowLoss {
    /// Each side's or choice's log-probability.
    pub fn choice_scores(&self) -> Vec<f32> {
        self.by_token.iter().map(|losses| -losses.iter().flatten().sum::<f32>()).collect()
    }
}

impl Snapshot {
    pub fn scorer(&self) -> Result<Scorer<'_>> {
        let ((full, settings), mut notes) = (self.model_to_run()?, Problems::default());
        let reduced =
            full.reduced(&self.planner.run, self.plan.topology.mesh.size_of(AxisRole::Tensor))?;
        notes.extend(reduced.iter().map(|(_, label)| Diagnostic::new(Code::ReducedRun, label)));
        let model = reduced.map_or(full.clone(), |(model, _)| Arc::new(model));
        let graph = model
            .trace(Feed { batch: 2, length: 8, loss: None, positions: None }, &HashMap::new())?;
        let tokens = graph
            .inputs()
            .find(|(name, _)| *name == "input_ids")
            .map(|(_, node)| graph.shape(node));
        let has_logits = |shape: &[usize]| {
            graph.outputs.first().is_some_and(|&it| graph.shape(it).starts_with(shape))
        };
        let (prediction, shape) = match (tokens, model.is_causal(), model.classes()) {
            (Some(shape @ [_, _]), Some(true), _) if has_logits(shape) => {
                (Prediction::NextToken, shape)
            }
            (Some(shape @ [_, _]), Some(false), _) if has_logits(shape) => {
                (Prediction::SameToken, shape)
            }
            (Some(shape @ [_, _]), None, Some(2..)) => (Prediction::Class, shape),
            _ => {
                let message =
                    format!("{} gives no logits to take a row's loss of", graph.class_name());
                let help = "rows are scored by a language model, or by a classifier of two or more classes";
                return Err(Diagnostic::new(Code::Unsupported, message)
                    .at(&settings.path.at)
                    .help(help));
            }
        };
        let fixed = model.has_fixed_sizes().then_some((shape[0], shape[1]));
        let (device, free) = self.device_for_models(&mut notes)?;
        Need::of([(&Plan::unsharded(graph.clone()), None)], Extent::Forward)?.check_fits(free)?;
        let weights = self.weights(&model, settings, &graph, &device, &mut notes)?;
        Ok(Scorer { snapshot: self, model, prediction, fixed, weights, device, notes })
    }
}

impl Scorer<'_> {
    /// Hands over the rows' losses as they come, until it is done or cancelled.
    pub fn score(
        &self,
        task: &Task,
        rows: &RoaringBitmap,
        progress: &Progress,
        mut deliver: impl FnMut(Vec<Scored>),
    ) -> Result<()> {
        let mut deliver = |scored: Vec<Scored>| {
            progress.done.fetch_add(scored.len(), Relaxed);
            deliver(scored)
        };
        let (mut rows, budget) =
            (rows.iter(), if self.device.is_cpu() { CPU_TOKENS } else { GPU_TOKENS });
        while rows.len() > 0 && !progress.is_cancelled() {
            let window: Vec<_> = rows.by_ref().take(WINDOW).map(|row| row as usize).collect();
            let (mut ready, unbuilt): (Vec<_>, Vec<_>) =
                window.into_par_iter().partition_map(|row| match self.prepare(task, row) {
                    Ok(ready) => rayon::iter::Either::Left(ready),
                    Err(fault) => rayon::iter::Either::Right((row, Err(fault))),
                });
            deliver(unbuilt);
            ready.sort_by_key(|it| it.length);
            let mut rest = &ready[..];
            while !rest.is_empty() && !progress.is_cancelled() {
                let mut examples = 0;
                let fitting = rest.iter().take_while(|next| {
                    examples += next.examples.len();
                    examples * next.length <= budget
                });
                let (batch, later) = rest.split_at(fitting.count().max(1));
                deliver(self.score_batch(task, batch, progress)?);
                rest = later;
            }
        }
        Ok(())
    }

    fn prepare(&self, task: &Task, row: usize) -> Result<Ready> {
        let built = task.build(row, Care::Quick).map_err(|fault| not_scored(task, row, &fault))?;
        let (config, max_length) = (&self.snapshot.planner.inputs, task.recipe.max_length);
        let (examples, main) = Example::all_of(&built, config, self.prediction, max_length);
        let length = examples.iter().map(|example| example.ids.len()).max().unwrap_or(0);
        let reason = match self.fixed {
            _ if task.config.builder.is_none() => "its task has no builder".to_owned(),
            _ if examples.iter().any(|example| example.ids.is_empty()) => {
                "it has no tokens".to_owned()
            }
            _ if examples[main].targets.is_empty() => "it has no label to predict".to_owned(),
            Some((_, most)) if length > most => {
                format!("the model takes only {}", words::count(most, "token"))
            }
            _ => return Ok(Ready { row, examples, main, length }),
        };
        Err(not_scored(task, row, &Diagnostic::new(Code::NotScored, reason)))
    }

    /// If an op fails on the batch, its rows are tried one by one.
    fn score_batch(
        &self,
        task: &Task,
        batch: &[Ready],
        progress: &Progress,
    ) -> Result<Vec<Scored>> {
        let examples: Vec<_> = batch.iter().flat_map(|ready| &ready.examples).collect();
        let mut losses = match (self.losses(&examples, progress), batch) {
            (Ok(Some(losses)), _) => losses.into_iter(),
            (Ok(None), _) => return Ok(Vec::new()),
            (Err(fault), _)
                if !matches!(fault.code, Code::OpFailed | Code::BadOperands | Code::BadModel) =>
            {
                return Err(fault);
            }
            (Err(fault), [only]) => {
                return Ok(vec![(only.row, Err(not_scored(task, only.row, &fault)))]);
            }
            (Err(_), _) => {
                let each = batch.chunks(1).map(|one| self.score_batch(task, one, progress));
                return Ok(each.collect::<Result<Vec<_>>>()?.concat());
            }
        };
        let of_row = |ready: &Ready| {
            let (mut by_token, mut main_losses) = (Vec::new(), Vec::new());
            for (index, example) in ready.examples.iter().enumerate() {
                let of_example: Vec<f32> = losses.by_ref().take(example.targets.len()).collect();
                by_token.push(example.on_tokens(&of_example));
                main_losses = if index == ready.main { of_example } else { main_losses };
            }
            let loss =
                main_losses.iter().copied().map(f64::from).sum::<f64>() / main_losses.len() as f64;
            // The sign of a NaN would decide at which end it is sorted.
            (
                ready.row,
                Ok(RowLoss { loss: loss.abs() as f32, tokens: main_losses.len(), by_token }),
            )
        };
        Ok(batch.iter().map(of_row).collect())
    }

    /// Of every target in turn. A classifier finds its last token by the padding, so it gets none.
    fn losses(&self, examples: &[&Example], progress: &Progress) -> Result<Option<Vec<f32>>> {
        let go_together = |one: &&Example, other: &&Example| {
            one.positions.is_none()
                && other.positions.is_none()
                && (self.prediction != Prediction::Class || one.ids.len() == other.ids.len())
        };
        let most = self.fixed.map_or(usize::MAX, |(rows, _)| rows);
        let mut all = Vec::new();
        for together in examples.chunk_by(go_together).flat_map(|run| run.chunks(most)) {
            let targets: Vec<_> = (together.iter().enumerate())
                .flat_map(|(row, example)| {
                    example.targets.iter().map(move |it| (row, it.from, it.class))
                })
                .collect();
            let may_split = self.model.is_built_in() && self.prediction != Prediction::Class;
            match self.pass(together)?.losses_at(&targets, may_split, progress)? {
                Some(losses) => all.extend(losses),
                None => return Ok(None),
            }
        }
        Ok(Some(all))
    }

    /// Padded on the right, where no earlier token can see it.
    fn pass(&self, examples: &[&Example]) -> Result<Pass> {
        let longest = examples.iter().map(|example| example.ids.len()).max().unwrap_or(1);
        let (batch, length) = self.fixed.unwrap_or((examples.len(), longest));
        let table = |value: &dyn Fn(&Example, usize) -> Option<i64>| {
            let cell = |at: usize| {
                value(examples[(at / length).min(examples.len() - 1)], at % length).unwrap_or(0)
            };
            Tensor::from_vec((0..batch * length).map(cell).collect(), (batch, length), &self.device)
                .map_err(failed)
        };
        let mut given = HashMap::new();
        given.insert("input_ids".to_owned(), table(&|it, at| it.ids.get(at).map(|&id| id.into()))?);
        if examples[0].has_mask || examples[0].positions.is_none() {
            given
                .insert("attention_mask".to_owned(), table(&|it, at| it.ids.get(at).and(Some(1)))?);
        }
        if examples[0].positions.is_some() {
            given.insert(
                POSITION_IDS.to_owned(),
                table(&|it, at| it.positions.as_ref()?.get(at).copied())?,
            );
        }
        let shapes = given.keys().map(|name| (name.clone(), vec![batch, length])).collect();
        let feed = Feed { batch, length, loss: None, positions: feed::positions(&given)? };
        let graph: Arc<Graph> = self.model.trace(feed, &shapes)?;
        Ok(Pass {
            inputs: feed::completed(
                given,
                &graph,
                |node| Some(graph.shape(node).to_vec()),
                0,
                &self.device,
            )?,
            plan: Plan::unsharded(graph).into(),
            weights: self.weights.clone(),
            device: self.device.clone(),
            replica: None,
            choices: None,
            _batches: Vec::new(),
        })
    }
}

fn not_scored(task: &Task, row: usize, cause: &Diagnostic) -> Diagnostic {
    let prefix = format!("row {row}: ");
    let message =
        format!("{prefix}it cannot be scored: {}", cause.message.trim_start_matches(&prefix));
    task.point_at(
        row,
        Diagnostic::new(Code::NotScored, message).help("`shardscope check` says more of such rows"),
    )
}

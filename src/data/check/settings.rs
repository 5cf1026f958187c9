//! What is wrong with a loader, going by its config and its numbers of rows. No row is read.

use std::cmp::Ordering;

use crate::data::loader::sampler::Order;
use crate::data::{Builder, Loader, Packing, Task};
use crate::diagnostic::{Code, Diagnostic, Location, words};
use crate::layout::AxisRole;

impl Loader {
    pub fn faults(&self) -> Vec<Diagnostic> {
        let mut faults: Vec<_> = self.tasks.iter().flat_map(|task| task.file.notes()).collect();
        let batched: Vec<_> =
            self.tasks.iter().filter(|task| task.config.builder.is_some()).collect();
        for task in &batched {
            faults.extend(self.task_faults(task));
        }
        if !batched.is_empty() {
            faults.extend(self.no_dp_axis().into_iter().chain(self.epochs_repeat()));
        }
        faults
    }

    fn task_faults(&self, task: &Task) -> impl Iterator<Item = Diagnostic> {
        let (recipe, pads) = (&task.recipe, task.is_causal());
        let at_loader = |fault: Diagnostic| fault.at(&self.settings.at);
        let faults = [
            self.dealing_fault(task).map(at_loader),
            self.unequal_steps(task).map(at_loader),
            recipe.pad_fault().filter(|_| pads).map(at_loader),
            recipe.pad_note().filter(|_| pads),
            no_markers(task),
            narrow_ids(task),
            self.packing_fault(task).map(at_loader),
        ];
        faults.into_iter().flatten()
    }

    fn packing_fault(&self, task: &Task) -> Option<Diagnostic> {
        if self.settings.packing != task.recipe.packing {
            let message = format!("packing has no effect on task `{}`", task.config.name);
            let help = "only `text`, `chat`, `turns` and `tokens` rows are packed";
            return Some(Diagnostic::new(Code::NoMatch, message).help(help));
        }
        let message = "wrapped packing keeps no boundaries: \
                       positions and attention run on from one document into the next";
        let help = "packing = \"bfd\" starts positions again for each";
        (task.recipe.packing == Some(Packing::Wrapped))
            .then(|| Diagnostic::new(Code::PackingNoReset, message).help(help))
    }

    fn no_dp_axis(&self) -> Option<Diagnostic> {
        let mesh = &self.topology.mesh;
        let has_other_axes =
            mesh.ranks() > mesh.size_of(AxisRole::Tensor) * mesh.size_of(AxisRole::Pipeline);
        (mesh.axes_with(AxisRole::Data).next().is_none() && has_other_axes).then(|| {
            let message =
                format!("the mesh {mesh} has no data axis, so every rank gets the same rows");
            Diagnostic::new(Code::NoDpAxis, message)
                .at(&self.tasks[0].config.at)
                .help("name that axis `dp`, or give it the role under `mesh.roles`")
        })
    }

    fn epochs_repeat(&self) -> Option<Diagnostic> {
        (self.settings.shuffle && !self.settings.set_epoch).then(|| {
            let message = "without set_epoch, every epoch has the first one's order";
            Diagnostic::new(Code::EpochsRepeat, message)
                .at(&self.settings.at)
                .help("call sampler.set_epoch in the job")
        })
    }

    fn dealing_fault(&self, task: &Task) -> Option<Diagnostic> {
        let dealt = self.sampler(task).dealt();
        let samples = task.samples();
        let noun = if task.recipe.packing.is_some() { "pack" } else { "row" };
        let (all, odd) = (words::count(samples, noun), words::count(dealt.abs_diff(samples), noun));
        let finding = match dealt.cmp(&samples) {
            _ if dealt == 0 => return Some(self.no_steps(task)),
            _ if task.blend().is_some() => return self.blend_runs_out(),
            Ordering::Equal => return None,
            Ordering::Less => {
                Diagnostic::new(Code::RowsDropped, format!("each epoch drops {odd} of {samples}"))
            }
            Ordering::Greater => {
                let ranks = words::count(self.replicas(), "dp rank");
                Diagnostic::new(
                    Code::RowsRepeated,
                    format!("to deal {all} evenly to {ranks}, each epoch repeats {odd}"),
                )
                .help(match self.sampler(task).dropping_key() {
                    Some(key) => format!("set {key} = true under [loader] to drop rows instead"),
                    None => "add rows, or use fewer dp ranks".to_owned(),
                })
            }
        };
        Some(self.naming(task, finding))
    }

    fn blend_runs_out(&self) -> Option<Diagnostic> {
        let (steps, wanted) = (self.steps(), self.settings.train_iters);
        let message =
            format!("the blend runs out after {steps} of {}", words::count(wanted, "step"));
        let help = "without weights each prefix is read once; give them weights, or train for less";
        (steps < wanted).then(|| Diagnostic::new(Code::NoSteps, message).help(help))
    }

    /// The ranks that still have a batch wait for ever for the gradients of one that has none.
    fn unequal_steps(&self, task: &Task) -> Option<Diagnostic> {
        let sampler = self.sampler(task);
        let Order::Streamed(stream) = &sampler.order else { return None };
        let counts: Vec<_> = (0..sampler.replicas).map(|it| stream.batches(0, it)).collect();
        let (fewest, most) = (*counts.iter().min()?, *counts.iter().max()?);
        let short = (0..counts.len()).filter(|&replica| counts[replica] == fewest);
        let ranks: Vec<_> =
            short.map(|it| self.topology.mesh.moved_on(0, AxisRole::Data, it)).collect();
        let message = format!(
            "rank {} runs out after {}, while another has {most}, so the job hangs",
            ranks[0],
            words::count(fewest, "batch"),
        );
        let help = match stream.splits_by_file() {
            true => "each rank reads whole files: give them equal rows, or stop at a fixed step",
            false => "stop at a fixed step, or end the epoch when any rank has run out",
        };
        let finding = Diagnostic::new(Code::UnequalSteps, message).times(ranks.len(), "such rank");
        (fewest < most).then(|| finding.help(help))
    }

    pub(in crate::data) fn no_steps(&self, task: &Task) -> Diagnostic {
        let rows = words::count(task.samples(), "row");
        let ranks = words::count(self.replicas(), "dp rank");
        let message =
            format!("no rank gets a batch of {} from {rows} on {ranks}", self.settings.batch_size);
        let help = "add rows, lower batch_size, or turn off drop_last and sampler_drop_last";
        self.naming(task, Diagnostic::new(Code::NoSteps, message).at(&self.settings.at).help(help))
    }
}

fn no_markers(task: &Task) -> Option<Diagnostic> {
    let Some(Builder::Chat(options)) = task.config.builder else { return None };
    options.finds_replies().then_some(())?;
    let template = task.recipe.tokenizer.as_ref()?.templates.default().ok()?;
    let message = "the chat template has no generation markers, \
                   so replies are found by rendering each turn";
    let help = "transformers' own assistant mask would be all zeros with this template";
    (!template.has_markers).then(|| Diagnostic::new(Code::NoGenerationMarkers, message).help(help))
}

fn narrow_ids(task: &Task) -> Option<Diagnostic> {
    let (file, largest) = task.file.narrowest_ids()?;
    let size = task.recipe.vocab_size.filter(|&size| size as u64 > largest.saturating_add(1))?;
    let (largest, size) = (words::thousands(largest as usize), words::count(size, "token"));
    let message = format!("the file's type holds ids up to {largest}, but the model has {size}");
    Some(
        Diagnostic::new(Code::NarrowIds, message)
            .at(&Location::file(file))
            .help("larger ids were wrapped when it was written; build it again with int32"),
    )
}

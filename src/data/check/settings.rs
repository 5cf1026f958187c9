//! What is wrong with a loader, going by its config and its numbers of rows. No row is read.

use std::cmp::Ordering;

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
            let help = "only `text`, `chat` and `tokens` rows are packed";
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
        let noun = if task.packs.is_some() { "pack" } else { "row" };
        let (all, odd) = (words::count(samples, noun), words::count(dealt.abs_diff(samples), noun));
        let finding = match dealt.cmp(&samples) {
            _ if dealt == 0 => return Some(self.no_steps(task)),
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
    let Some(Builder::Chat { .. }) = task.config.builder else { return None };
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

//! Where `parallelize_module` would not take a plan as it is written.

use super::Plan;
use super::style::Style;
use crate::diagnostic::{Code, Diagnostic};
use crate::graph::Action;

impl Plan {
    /// GPT-2's projections, which PyTorch's styles refuse.
    pub(super) fn cut_conv1d(&self, code: Code) -> Option<Diagnostic> {
        self.graph.exprs().find_map(|(call, expr)| {
            let Action::Module { path, class, .. } = &expr.action else { return None };
            let styled = self.styled.get(&call).filter(|styled| styled.style.cuts_weights())?;
            (class == "Conv1D").then(|| {
                let message = format!("{path} is a Conv1D, which PyTorch's styles cannot cut");
                Diagnostic::new(code, message).at(&styled.at)
            })
        })
    }

    /// The first case of each way in which `parallelize_module` would not do what the plan says.
    pub(super) fn pytorch_differences(&self) -> Vec<Diagnostic> {
        let note = |message: &str, at| {
            let help = "`shardscope export` writes keys that it reads rightly";
            Diagnostic::new(Code::PytorchDiffers, message).at(at).help(help)
        };
        let written: Vec<_> = self
            .entries
            .iter()
            .filter(|entry| !entry.is_preset && entry.style().is_some())
            .collect();
        let crossing = written.iter().find(|entry| entry.key.text.contains("**")).map(|entry| {
            note("parallelize_module takes `**` for a single dotted part", &entry.key.at)
        });
        let twice = self.graph.exprs().filter(|(call, _)| self.styled.contains_key(call)).find_map(
            |(call, _)| {
                let path = self.graph.module_path(call);
                let cutting =
                    written.iter().filter(|entry| entry.style().is_some_and(Style::cuts_weights));
                let second = cutting.filter(|entry| entry.key.matches(path)).nth(1)?;
                let message = format!(
                    "{path} has two styles; here the later wins, but parallelize_module raises"
                );
                Some(note(&message, &second.key.at))
            },
        );
        let help = "the verdict is for a job that first makes each an nn.Linear";
        let conv1d = self.cut_conv1d(Code::PytorchDiffers).map(|note| note.help(help));
        [crossing, twice, conv1d].into_iter().flatten().collect()
    }
}

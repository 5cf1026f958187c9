//! `[run]`: which weights a run uses, and how a large model is made small enough to run.

use super::{ModelCard, architecture};
use crate::config::Section;
use crate::diagnostic::{Located, Problems, Result, words};

/// As the value of `weights`.
pub const RANDOM: &str = "random";
const SMALL_HEAD: usize = 4;

#[derive(Clone, Debug, Default)]
pub struct RunConfig {
    pub weights: Option<Located<String>>,
    pub seed: u32,
    pub layers: Option<usize>,
    pub shrink: bool,
}

impl RunConfig {
    pub fn read(root: &Section, problems: &mut Problems) -> Result<Self> {
        let section = root.section("run", &["weights", "seed", "layers", "shrink"], problems)?;
        Ok(Self {
            weights: section.get("weights")?,
            seed: section.get("seed")?.unwrap_or(0),
            layers: section.at_most("layers", usize::MAX)?,
            shrink: section.get("shrink")?.unwrap_or(false),
        })
    }

    /// The smaller model and a label for it, or `None` if the model is run as it is.
    pub(super) fn reduce(
        &self,
        card: &ModelCard,
        tp: usize,
    ) -> Result<Option<(ModelCard, String)>> {
        let (mut small, mut labels) = (card.clone(), Vec::new());
        let keys = &architecture(card)?.0.keys;
        let full = keys.read(card)?;
        if let Some(count) = self.layers.filter(|&count| count < full.layers) {
            small.set(keys.layers.0, count);
            let verb = if count == 1 { "is" } else { "are" };
            labels.push(format!("only the first {} {verb} run", words::count(count, "layer")));
        }
        if self.shrink {
            // With as many heads, and the MLP's remainder, the cuts fail or succeed as before.
            let width = SMALL_HEAD * full.heads;
            small.set(keys.hidden.0, width);
            small.set(keys.inner.0, (2 * width).next_multiple_of(tp) + full.inner % tp);
            small.set("head_dim", SMALL_HEAD);
            labels
                .push(format!("the model is shrunk to a width of {width}, with all of its heads"));
        }
        Ok((!labels.is_empty()).then(|| (small, words::join(labels, "; "))))
    }
}

//! `[run]`: which weights a run uses, and how a large model is made small enough to run.

use super::ModelCard;
use super::card::LAYERS;
use super::common::Common;
use crate::config::Section;
use crate::diagnostic::{Located, Problems, Result, words};

/// As the value of `weights`.
pub const RANDOM: &str = "random";
const SMALL_HEAD: usize = 4;
const SMALL_EXPERT: usize = 4;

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
        let (decoder, full) = (card.class()?.decoder(card).transpose()?, Common::read(card)?);
        if let Some(count) = self.layers.filter(|&count| count < full.layers) {
            small.set(LAYERS, count);
            let verb = if count == 1 { "is" } else { "are" };
            labels.push(format!("only the first {} {verb} run", words::count(count, "layer")));
        }
        if self.shrink {
            // With as many heads, and the MLP's remainder, the cuts fail or succeed as before.
            let head = decoder.as_ref().map_or(SMALL_HEAD, |decoder| decoder.smallest_head());
            let (width, has_experts) =
                (head * full.heads, decoder.iter().any(|it| it.experts.is_some()));
            let inner = if has_experts { SMALL_EXPERT } else { 2 * width };
            let narrowed = |real: usize| inner.next_multiple_of(tp) + real % tp;
            small.set("hidden_size", width);
            small.set("intermediate_size", narrowed(full.inner));
            small.set("head_dim", head);
            decoder.iter().for_each(|decoder| decoder.shrink(&mut small, narrowed));
            labels
                .push(format!("the model is shrunk to a width of {width}, with all of its heads"));
        }
        Ok((!labels.is_empty()).then(|| (small, words::join(labels, "; "))))
    }
}

//! `[run]`: which weights a run uses, and how a large model is made small enough to run.

use super::ModelCard;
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
        let is_gpt2 = card.class().to_lowercase().starts_with("gpt2");
        let [layers, hidden, inner, heads] = match is_gpt2 {
            true => ["n_layer", "n_embd", "n_inner", "n_head"],
            false => {
                ["num_hidden_layers", "hidden_size", "intermediate_size", "num_attention_heads"]
            }
        };
        if let Some(count) =
            self.layers.filter(|&count| card.layers().is_none_or(|all| count < all))
        {
            small.set(layers, count);
            labels.push(format!(
                "only the first {} run",
                words::count(count, "layer") + if count == 1 { " is" } else { " are" }
            ));
        }
        if self.shrink {
            // The heads keep their number, and the MLP its remainder, so the cuts fail or succeed as before.
            let is_small = is_gpt2 || card.class().to_lowercase().starts_with("bert");
            let width = SMALL_HEAD * card.size(heads, if is_small { 12 } else { 32 })?;
            let mlp = (2 * width).next_multiple_of(tp)
                + card.size(inner, 4 * card.size(hidden, tp)?)? % tp;
            [(hidden, width), (inner, mlp), ("head_dim", SMALL_HEAD)]
                .into_iter()
                .for_each(|(key, size)| small.set(key, size));
            labels
                .push(format!("the model is shrunk to a width of {width}, with all of its heads"));
        }
        Ok((!labels.is_empty()).then(|| (small, words::join(labels, "; "))))
    }
}

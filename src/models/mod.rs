//! Architectures, each written once against the tracer, and the `config.json` that sizes them.

mod card;
mod layers;
mod llama;

pub use card::ModelCard;

use crate::config::Section;
use crate::device::DType;
use crate::diagnostic::{Code, Diagnostic, Located, Problems, Result};
use crate::graph::Graph;

/// `[model]`: the path as written.
pub fn read_path(root: &Section, problems: &mut Problems) -> Result<Option<Located<String>>> {
    root.section("model", &["path"], problems)?.get("path")
}

/// Traces the model on `batch` sequences of `length` tokens.
pub fn trace(card: &ModelCard, batch: usize, length: usize) -> Result<Graph> {
    let inputs = ["input_ids", "attention_mask"].map(|name| (name, DType::I64, [batch, length]));
    let inputs = inputs.each_ref().map(|(name, dtype, shape)| (*name, *dtype, &shape[..]));
    let class = card.class();
    match class.to_ascii_lowercase().as_str() {
        "llamaforcausallm" | "llama" => {
            Graph::trace(&llama::ForCausalLm(&llama::Config::read(card)?), &inputs)
        }
        "llamamodel" => Graph::trace(&llama::Model(&llama::Config::read(card)?), &inputs),
        _ => Err(Diagnostic::new(
            Code::Unsupported,
            format!("the architecture `{class}` cannot be traced"),
        )
        .at(&card.locate("architectures"))
        .help("these can: LlamaForCausalLM, LlamaModel")),
    }
}

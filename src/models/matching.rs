//! Which of a checkpoint's tensors is which of a model's weights, as `from_pretrained` takes them.

use std::collections::HashSet;

use super::checkpoint::{Checkpoint, StoredTensor, elements};
use crate::diagnostic::{Code, Diagnostic, Location, words};
use crate::graph::{Graph, Weight, adapters};

/// What the class with a head puts before the names of the class without.
const PREFIXES: [&str; 4] = ["model.", "transformer.", "bert.", "gpt_neox."];
/// Parts of a name in memory, and what checkpoints may have for them. Each group is tried together.
const RENAMINGS: &[&[(&str, &str)]] = &[
    &[("LayerNorm.weight", "LayerNorm.gamma"), ("LayerNorm.bias", "LayerNorm.beta")],
    &[("predictions.decoder.bias", "predictions.bias")],
    // GPT-NeoX.
    &[("lm_head.", "embed_out.")],
    // Gemma 3.
    &[("model.language_model.", "language_model.model."), ("lm_head.", "language_model.lm_head.")],
    // Mixtral.
    &[
        (".mlp.", ".block_sparse_moe."),
        (".gate_proj.", ".w1."),
        (".down_proj.", ".w2."),
        (".up_proj.", ".w3."),
    ],
    // EXAONE.
    &[
        ("model.embed_tokens.", "transformer.wte."),
        ("model.layers.", "transformer.h."),
        ("model.norm.", "transformer.ln_f."),
        (".o_proj.", ".out_proj."),
        (".self_attn.", ".attn.attention."),
        (".input_layernorm.", ".ln_1."),
        (".post_attention_layernorm.", ".ln_2."),
        (".gate_proj.", ".c_fc_0."),
        (".up_proj.", ".c_fc_1."),
        (".down_proj.", ".c_proj."),
    ],
];
/// A weight of all experts, and the matrices that a checkpoint may have for each of them.
const STACKED: [(&str, &[&str]); 2] =
    [("experts.gate_up_proj", &["gate_proj", "up_proj"]), ("experts.down_proj", &["down_proj"])];
/// Parts of older checkpoints that transformers leaves out without a word.
const NEVER_LOADED: [&str; 8] = [
    ".attn.bias",
    ".attention.bias",
    "masked_bias",
    "pooler.",
    "seq_relationship.",
    "vision_tower.",
    "multi_modal_projector.",
    ".rotary_emb.",
];
/// Larger copies of a tied weight are not read just to compare them.
const MOST_ELEMENTS_COMPARED: usize = 1 << 28;

/// The names that a checkpoint may have for `name`, the likeliest first.
fn spellings(name: &str) -> impl Iterator<Item = String> {
    let renamed = RENAMINGS.iter().filter_map(move |parts| {
        let renamed =
            parts.iter().fold(name.to_owned(), |name, (new, old)| name.replacen(new, old, 1));
        (renamed != name).then_some(renamed)
    });
    [name.to_owned()].into_iter().chain(renamed).flat_map(|name| {
        let moved = PREFIXES.iter().flat_map(|prefix| {
            [name.strip_prefix(prefix).map(str::to_owned), Some(format!("{prefix}{name}"))]
        });
        [name.clone()].into_iter().chain(moved.flatten()).collect::<Vec<_>>()
    })
}

/// A weight's name, and then those of the weights that it is tied with.
fn names<'a>(graph: &'a Graph, weight: &'a Weight) -> impl Iterator<Item = &'a String> {
    let name = &graph.producer(weight.node).name;
    let twins = graph.weights.iter().filter(move |other| other.tied_to.as_ref() == Some(name));
    [name]
        .into_iter()
        .chain(&weight.tied_to)
        .chain(twins.map(|other| &graph.producer(other.node).name))
}

/// For a weight of all experts, the names of its matrices, in the order that they are stacked in.
fn stacked_names(graph: &Graph, weight: &Weight) -> Option<impl Iterator<Item = String>> {
    let (name, &[experts, _, _]) = (&graph.producer(weight.node).name, graph.shape(weight.node))
    else {
        return None;
    };
    let (block, parts) =
        STACKED.iter().find_map(|(tail, parts)| Some((name.strip_suffix(tail)?, parts)))?;
    Some((0..experts).flat_map(move |expert| {
        parts.iter().map(move |part| format!("{block}experts.{expert}.{part}.weight"))
    }))
}

/// All names under which a checkpoint may have a weight, or a part of it.
pub fn stored_names(graph: &Graph, weight: &Weight) -> Vec<String> {
    let names =
        names(graph, weight).cloned().chain(stacked_names(graph, weight).into_iter().flatten());
    names.flat_map(|name| spellings(&name).collect::<Vec<_>>()).collect()
}

/// Whether a job starts a weight afresh if its checkpoint lacks it: an adapter or a classifier.
pub fn may_be_new(name: &str) -> bool {
    name.split('.').rev().nth(1).is_some_and(|module| {
        [adapters::DOWN, adapters::UP, "score", "classifier"].contains(&module)
    })
}

pub type Named<'a> = (&'a String, &'a StoredTensor);

impl Checkpoint {
    fn named(&self, name: &str) -> Option<Named<'_>> {
        self.scopes().iter().find_map(|scope| {
            spellings(name).find_map(|name| self.tensors.get_key_value(&format!("{scope}{name}")))
        })
    }

    /// A weight that is stored as one tensor.
    pub fn find(&self, graph: &Graph, weight: &Weight) -> Option<Named<'_>> {
        names(graph, weight).find_map(|name| self.named(name))
    }

    /// The tensors that a weight is made of, to be joined on their first dim; or the name of one
    /// that is missing.
    pub fn parts(&self, graph: &Graph, weight: &Weight) -> Result<Vec<Named<'_>>, String> {
        match (self.find(graph, weight), stacked_names(graph, weight)) {
            (Some(whole), _) => Ok(vec![whole]),
            (None, Some(names)) => names.map(|name| self.named(&name).ok_or(name)).collect(),
            (None, None) => Err(graph.producer(weight.node).name.clone()),
        }
    }

    /// What may stand before a model's names: nothing, a wrapper's name, or the keys that a job
    /// keeps its model under, as in `app.model.`.
    fn scopes(&self) -> &[String] {
        self.scopes.get_or_init(|| {
            let scope_of = |name: &String| {
                let parts: Vec<_> = name.split('.').collect();
                let is_key = |part: &&str| ["model", "module", "_orig_mod"].contains(part);
                let first = parts.iter().position(is_key)?;
                let count = parts[first..].iter().take_while(|part| is_key(part)).count();
                let is_state = parts[..first].iter().any(|part| part.starts_with("optim"));
                (!is_state).then(|| parts[..first + count].join(".") + ".")
            };
            let found = self.tensors.keys().filter_map(scope_of);
            let scopes: indexmap::IndexSet<_> = [String::new()].into_iter().chain(found).collect();
            scopes.into_iter().take(8).collect()
        })
    }

    /// Weights that lie beside the model's own, and that nothing loads.
    pub fn unused(&self, graph: &Graph) -> Option<Diagnostic> {
        let found = graph.weights.iter().filter_map(|weight| self.parts(graph, weight).ok());
        let used: HashSet<_> = found.flatten().map(|(name, _)| &name[..]).collect();
        let roots: HashSet<_> = used.iter().filter_map(|name| name.split('.').next()).collect();
        let mut unused = self.tensors.iter().filter(|(name, _)| {
            (name.ends_with(".weight") || name.ends_with(".bias"))
                && !used.contains(&name[..])
                && name.split('.').next().is_some_and(|root| roots.contains(root))
                && !NEVER_LOADED.iter().any(|part| name.contains(part))
        });
        let (name, stored) = unused.next()?;
        let fault = Diagnostic::new(Code::UnusedWeights, format!("the model has no {name}"))
            .at(&Location::file(stored.file()))
            .help("check that config.json and the weights belong together");
        Some(fault.times(1 + unused.count(), "tensor"))
    }

    pub fn started_afresh(&self, graph: &Graph) -> Option<Diagnostic> {
        let names = graph.weights.iter().map(|weight| (&graph.producer(weight.node).name, weight));
        let mut new =
            names.filter(|(name, weight)| may_be_new(name) && self.find(graph, weight).is_none());
        let message = format!(
            "the weights have no {}, so it starts afresh, as it would in the job",
            new.next()?.0
        );
        Some(Diagnostic::new(Code::RandomWeights, message).times(1 + new.count(), "tensor"))
    }

    pub fn broken_tie(&self, graph: &Graph) -> Option<Diagnostic> {
        graph.weights.iter().find_map(|weight| {
            let twin = graph.weight_named(weight.tied_to.as_ref()?)?;
            let ((name, stored), (twin_name, twin)) =
                self.find(graph, weight).zip(self.find(graph, twin))?;
            if name == twin_name || elements(&stored.shape) > MOST_ELEMENTS_COMPARED {
                return None;
            }
            let compare = |_, bytes: &[u8]| twin.with_bytes(twin_name, |_, other| bytes != other);
            let differs = stored.with_bytes(name, compare).ok()?.ok()?;
            let message = format!("{name} is tied to {twin_name}, but is saved with other values");
            let help = "transformers then leaves them untied; set tie_word_embeddings = false";
            let fault = Diagnostic::new(Code::TiedDiffer, message).help(help);
            differs.then(|| fault.at(&Location::file(stored.file())))
        })
    }

    /// The first weight that is missing or has another shape, and how many more there are.
    pub fn misfit(&self, graph: &Graph, at: &Location) -> Option<Diagnostic> {
        // Finding the nearest name is slow.
        let fault = |weight: &Weight, is_shown: bool| {
            let (whole, parts) = (graph.shape(weight.node), self.parts(graph, weight));
            let shape = match (parts.as_deref(), whole) {
                (Ok(parts @ [_, _, ..]), &[experts, rows, columns]) => {
                    &[rows * experts / parts.len(), columns]
                }
                _ => whole,
            };
            let fits = |(_, stored): &Named| {
                stored.shape == shape || (whole.first() == Some(&1) && stored.shape == whole[1..])
            };
            let (message, help, at) = match parts
                .map(|parts| parts.into_iter().find(|part| !fits(part)))
            {
                Ok(None) => return None,
                Err(name) if may_be_new(&name) => return None,
                Ok(Some((stored_name, stored))) => (
                    format!(
                        "{stored_name} has shape {}, but the model needs {}",
                        words::dims(&stored.shape),
                        words::dims(shape)
                    ),
                    "check that config.json and the weights belong together".to_owned(),
                    Location::file(stored.file()),
                ),
                Err(name) => {
                    let nearest = words::nearest(
                        &name,
                        self.tensors
                            .keys()
                            .take(if is_shown { 2000 } else { 0 })
                            .map(String::as_str),
                    );
                    let help = nearest.map_or("check `class` under [model]".to_owned(), |name| {
                        format!("the nearest name there is {name}")
                    });
                    (format!("the weights have no {name}"), help, at.clone())
                }
            };
            Some(Diagnostic::new(Code::BadWeights, message).at(&at).help(help))
        };
        let first = graph.weights.iter().find_map(|weight| fault(weight, true))?;
        Some(first.times(
            graph.weights.iter().filter_map(|weight| fault(weight, false)).count(),
            "tensor",
        ))
    }
}

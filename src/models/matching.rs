//! Which of a checkpoint's tensors is which of a model's weights, as `from_pretrained` takes them.

use std::collections::HashSet;

use super::checkpoint::{Checkpoint, StoredTensor, elements};
use crate::diagnostic::{Code, Diagnostic, Location, words};
use crate::graph::{Graph, Weight};

/// What the class with a head puts before the names of the class without.
const PREFIXES: [&str; 3] = ["model.", "transformer.", "bert."];
/// Names in older checkpoints, BERT's above all.
const ALIASES: [(&str, &str); 3] = [
    ("LayerNorm.weight", "LayerNorm.gamma"),
    ("LayerNorm.bias", "LayerNorm.beta"),
    ("predictions.decoder.bias", "predictions.bias"),
];
/// Parts of older checkpoints that transformers leaves out without a word.
const NEVER_LOADED: [&str; 4] = [".attn.bias", ".attn.masked_bias", "pooler.", "seq_relationship."];
/// Larger copies of a tied weight are not read just to compare them.
const MOST_ELEMENTS_COMPARED: usize = 1 << 28;

/// The names that a checkpoint may have for a weight, the likeliest first.
pub fn stored_names(graph: &Graph, weight: &Weight) -> Vec<String> {
    let name = &graph.producer(weight.node).name;
    let twins = graph
        .weights
        .iter()
        .filter(|other| other.tied_to.as_ref() == Some(name))
        .map(|other| &graph.producer(other.node).name);
    let names = [name].into_iter().chain(&weight.tied_to).chain(twins);
    let spellings = names.flat_map(|name| {
        let old = ALIASES
            .iter()
            .filter_map(|(new, old)| Some(format!("{}{old}", name.strip_suffix(new)?)));
        [name.clone()].into_iter().chain(old)
    });
    let placed = spellings.flat_map(|name| {
        let moved = PREFIXES.iter().flat_map(|prefix| {
            [name.strip_prefix(prefix).map(str::to_owned), Some(format!("{prefix}{name}"))]
        });
        [name.clone()].into_iter().chain(moved.flatten()).collect::<Vec<_>>()
    });
    placed.collect()
}

impl Checkpoint {
    pub fn find(&self, graph: &Graph, weight: &Weight) -> Option<(&String, &StoredTensor)> {
        let names = stored_names(graph, weight);
        self.scopes().iter().find_map(|scope| {
            names.iter().find_map(|name| self.tensors.get_key_value(&format!("{scope}{name}")))
        })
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
        let found = graph.weights.iter().filter_map(|weight| self.find(graph, weight));
        let used: HashSet<_> = found.map(|(name, _)| &name[..]).collect();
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
        let fault = |weight: &Weight| {
            let (name, shape) = (&graph.producer(weight.node).name, graph.shape(weight.node));
            let (message, help, at) = match self.find(graph, weight) {
                Some((_, stored)) if stored.shape == shape => return None,
                Some((stored_name, stored)) => (
                    format!(
                        "{stored_name} has shape {}, but the model needs {}",
                        words::dims(&stored.shape),
                        words::dims(shape)
                    ),
                    "check that config.json and the weights belong together".to_owned(),
                    Location::file(stored.file()),
                ),
                None => {
                    let nearest =
                        words::nearest(name, self.tensors.keys().take(2000).map(String::as_str));
                    let help = nearest.map_or("check `class` under [model]".to_owned(), |name| {
                        format!("the nearest name there is {name}")
                    });
                    (format!("the weights have no {name}"), help, at.clone())
                }
            };
            Some(Diagnostic::new(Code::BadWeights, message).at(&at).help(help))
        };
        let first = graph.weights.iter().find_map(fault)?;
        let fits = |weight: &&Weight| {
            self.find(graph, weight)
                .is_some_and(|(_, stored)| stored.shape == graph.shape(weight.node))
        };
        Some(first.times(graph.weights.len() - graph.weights.iter().filter(fits).count(), "tensor"))
    }
}

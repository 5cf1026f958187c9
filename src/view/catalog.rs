//! The plan's and the job's tensors as a tree of layers, with alike layers folded into the first.

use std::collections::HashMap;
use std::hash::BuildHasher;

use foldhash::fast::FixedState;

use crate::diagnostic::{Diagnostic, Subject};
use crate::layout::Sharding;
use crate::plan::{ExpertLayout, PlannedTensor};
use crate::workspace::Snapshot;

/// A place among the plan's tensors, or among the recorded ones.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Leaf {
    Planned(usize),
    Recorded(usize),
}

#[derive(Clone, Copy)]
pub enum Branch {
    Leaf(Leaf),
    Layer(usize),
}

#[derive(Default)]
pub struct Layer {
    /// Up to its number. Recorded tensors have layers of their own.
    pub name: String,
    pub is_recorded: bool,
    pub leaves: Vec<Leaf>,
    /// The first layer that differs from it only in its number, which may be itself.
    pub first_alike: usize,
    /// For such a first layer, all of them.
    pub alike: Vec<usize>,
    /// On the rank that holds the most.
    pub bytes: usize,
    pub worst: Option<Diagnostic>,
}

#[derive(Default)]
pub struct Catalog {
    pub top: Vec<Branch>,
    pub layers: Vec<Layer>,
    pub experts: Option<ExpertLayout>,
    /// By name, and whether it is recorded. With its layer, if it has one.
    places: HashMap<(String, bool), (Leaf, Option<usize>)>,
}

impl Leaf {
    pub fn name(self, snapshot: &Snapshot) -> &str {
        match self {
            Self::Planned(index) => &snapshot.plan.annotations.tensors[index].name,
            Self::Recorded(index) => &snapshot.recorded[index].name,
        }
    }

    pub fn subject(self, snapshot: &Snapshot) -> Subject {
        match self {
            Self::Planned(_) => Subject::Tensor(self.name(snapshot).to_owned()),
            Self::Recorded(_) => Subject::Recorded(self.name(snapshot).to_owned()),
        }
    }

    pub fn sharding(self, snapshot: &Snapshot) -> Option<Sharding> {
        match self {
            Self::Planned(index) => snapshot.plan.annotations.tensors[index].sharding(),
            Self::Recorded(index) => snapshot.recorded[index].sharding.clone(),
        }
    }

    pub fn first_rank(self, snapshot: &Snapshot) -> Option<usize> {
        match self {
            Self::Planned(index) => {
                Some(snapshot.plan.annotations.tensors[index].submesh.rank_at(0))
            }
            Self::Recorded(index) => {
                snapshot.recorded[index].sharding.as_ref().map(|it| it.submesh.rank_at(0))
            }
        }
    }

    fn findings(self, snapshot: &Snapshot) -> &[Diagnostic] {
        match self {
            Self::Planned(index) => &snapshot.plan.annotations.tensors[index].findings,
            Self::Recorded(index) => &snapshot.recorded[index].findings,
        }
    }

    /// Equal for tensors that are laid out alike, whichever layer they are in.
    fn signature(self, snapshot: &Snapshot, layer: &str) -> u64 {
        let codes: Vec<_> = self.findings(snapshot).iter().map(|finding| finding.code).collect();
        let form = match self {
            Self::Planned(index) => {
                let tensor = &snapshot.plan.annotations.tensors[index];
                FixedState::default().hash_one((
                    &tensor.shape,
                    &tensor.layout,
                    tensor.dtype,
                    tensor.is_trained,
                ))
            }
            Self::Recorded(index) => {
                let tensor = &snapshot.recorded[index];
                FixedState::default().hash_one((
                    &tensor.shape,
                    tensor.sharding.as_ref().map(|it| &it.layout),
                    &tensor.dtype,
                ))
            }
        };
        FixedState::default().hash_one((&self.name(snapshot)[layer.len()..], form, codes))
    }
}

/// What the rank with the largest shard holds of it.
pub fn local_bytes(tensor: &PlannedTensor) -> Option<usize> {
    Some(tensor.sharding()?.elements_at(0).saturating_mul(tensor.dtype?.size()))
}

/// `model.layers.3` of `model.layers.3.mlp.up_proj.weight`.
fn layer_of(name: &str) -> Option<&str> {
    let mut ends = name.match_indices('.').map(|(end, _)| &name[..end]);
    ends.find(|start| start.rsplit('.').next().is_some_and(|part| part.parse::<usize>().is_ok()))
}

impl Catalog {
    pub fn new(snapshot: &Snapshot) -> Self {
        let (mut catalog, mut numbers) =
            (Self { experts: snapshot.plan.expert_layout(), ..Self::default() }, HashMap::new());
        let planned = (0..snapshot.plan.annotations.tensors.len()).map(Leaf::Planned);
        for leaf in planned.chain((0..snapshot.recorded.len()).map(Leaf::Recorded)) {
            let (name, is_recorded) = (leaf.name(snapshot), matches!(leaf, Leaf::Recorded(_)));
            let layer = layer_of(name).map(|layer| {
                *numbers.entry((layer, is_recorded)).or_insert_with(|| {
                    catalog.top.push(Branch::Layer(catalog.layers.len()));
                    catalog.layers.push(Layer {
                        name: layer.to_owned(),
                        is_recorded,
                        ..Layer::default()
                    });
                    catalog.layers.len() - 1
                })
            });
            catalog.places.entry((name.to_owned(), is_recorded)).or_insert((leaf, layer));
            match layer {
                Some(layer) => catalog.layers[layer].add(leaf, snapshot),
                None => catalog.top.push(Branch::Leaf(leaf)),
            }
        }
        let mut firsts = HashMap::new();
        for index in 0..catalog.layers.len() {
            let Layer { name, is_recorded, leaves, .. } = &catalog.layers[index];
            let stem = name.trim_end_matches(|c: char| c.is_ascii_digit()).to_owned();
            let signatures: Vec<_> =
                leaves.iter().map(|leaf| leaf.signature(snapshot, name)).collect();
            let first = *firsts.entry((stem, *is_recorded, signatures)).or_insert(index);
            catalog.layers[index].first_alike = first;
            catalog.layers[first].alike.push(index);
        }
        catalog
    }

    /// With its layer, if it has one.
    pub fn find(&self, subject: &Subject) -> Option<(Leaf, Option<usize>)> {
        match subject {
            Subject::Tensor(name) | Subject::Op(name) => {
                self.places.get(&(name.clone(), false)).copied()
            }
            Subject::Recorded(name) => self.places.get(&(name.clone(), true)).copied(),
            _ => None,
        }
    }

    /// Each, but of alike layers only the first one's.
    pub fn distinct(&self) -> impl Iterator<Item = Leaf> {
        self.top
            .iter()
            .flat_map(|branch| match branch {
                Branch::Leaf(leaf) => std::slice::from_ref(leaf),
                Branch::Layer(layer) if self.layers[*layer].alike.is_empty() => &[],
                Branch::Layer(layer) => &self.layers[*layer].leaves,
            })
            .copied()
    }

    /// The same tensor in each layer that is like its own.
    pub fn alike(&self, (leaf, layer): (Leaf, Option<usize>)) -> impl Iterator<Item = Leaf> {
        let place =
            layer.and_then(|layer| self.layers[layer].leaves.iter().position(|it| *it == leaf));
        let layers =
            layer.map_or(&[][..], |layer| &self.layers[self.layers[layer].first_alike].alike);
        layers.iter().filter_map(move |&layer| Some(self.layers[layer].leaves[place?]))
    }
}

impl Layer {
    fn add(&mut self, leaf: Leaf, snapshot: &Snapshot) {
        self.leaves.push(leaf);
        self.worst =
            self.worst.iter().chain(leaf.findings(snapshot)).min_by_key(|it| it.severity).cloned();
        if let Leaf::Planned(index) = leaf {
            let bytes = local_bytes(&snapshot.plan.annotations.tensors[index]);
            self.bytes = self.bytes.saturating_add(bytes.unwrap_or(0));
        }
    }

    pub fn subject(&self) -> Subject {
        Subject::Layer(if self.is_recorded {
            format!("recorded {}", self.name)
        } else {
            self.name.clone()
        })
    }
}

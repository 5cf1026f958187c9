//! Which lines the Layout pane lists.

use std::collections::HashSet;

use super::item::Item;
use crate::diagnostic::Subject;
use crate::tui::base::loaded::Shown;
use crate::tui::base::scene::Scene;
use crate::view::catalog::{Branch, Layer, Leaf};

#[derive(Default)]
pub struct Folding {
    /// The layers that the user has folded or unfolded, against their default.
    pub toggled: HashSet<(String, bool)>,
    pub shows_every_layer: bool,
    pub search: Option<String>,
}

pub struct Row<'a> {
    pub item: Item<'a>,
    /// The one that it is listed under.
    pub layer: Option<&'a Layer>,
    /// For a layer, whether its tensors follow.
    pub is_open: bool,
}

pub struct Tree<'a> {
    pub rows: Vec<Row<'a>>,
    pub selected: usize,
}

/// All that is no tensor of the catalog.
fn others<'a>(scene: &Scene<'a>) -> Vec<Item<'a>> {
    let Some(snapshot) = scene.answers.snapshot() else { return Vec::new() };
    let plan = &snapshot.plan;
    let costs = [Item::Memory(snapshot), Item::Collectives(snapshot)]
        .into_iter()
        .chain((snapshot.costs.pipeline.stages() > 1).then_some(Item::Schedule(snapshot)))
        .chain(
            scene
                .answers
                .shown
                .iter()
                .flat_map(|it| &it.catalog.experts)
                .map(|it| Item::Experts(plan, it)),
        )
        .filter(|_| plan.graph.has_model());
    let fields = scene
        .answers
        .batch()
        .into_iter()
        .flat_map(|batch| batch.fields.iter().map(move |it| Item::Field(batch, it)));
    let declared =
        plan.annotations.ops.iter().filter(|op| op.expr.is_none()).map(|op| Item::Op(op));
    costs.chain(fields).chain(declared).collect()
}

/// Everything that can be listed, by name.
pub fn subjects(scene: &Scene) -> Vec<(String, Subject)> {
    let of_snapshot = scene.answers.snapshot().into_iter().flat_map(|snapshot| {
        let planned = snapshot.plan.annotations.tensors.iter().cloned().map(Item::Tensor);
        planned.chain(snapshot.recorded.iter().map(Item::Recorded))
    });
    others(scene)
        .into_iter()
        .chain(of_snapshot)
        .map(|item| (item.name().to_owned(), item.subject()))
        .collect()
}

impl Folding {
    pub fn toggle(&mut self, layer: &Layer) {
        let key = (layer.name.clone(), layer.is_recorded);
        if !self.toggled.remove(&key) {
            self.toggled.insert(key);
        }
    }

    fn matches(&self, name: &str) -> bool {
        self.search
            .as_ref()
            .is_none_or(|text| name.contains(text) || name.to_lowercase().contains(text))
    }

    /// A tensor picked in the Graph pane joins the list at its top.
    pub fn tree<'a>(&self, scene: &Scene<'a>) -> Option<Tree<'a>> {
        let Shown { snapshot, catalog, .. } = scene.answers.shown.as_ref()?;
        let subject = scene.selection.subject.as_ref();
        let (picked, picked_layer) = subject.and_then(|subject| catalog.find(subject)).unzip();
        let row = |item, layer| Row { item, layer, is_open: false };
        let mut rows: Vec<_> = others(scene)
            .into_iter()
            .filter(|it| self.matches(it.name()))
            .map(|it| row(it, None))
            .collect();
        let mut selected = rows.iter().position(|row| Some(&row.item.subject()) == subject);
        let is_listed = |leaf: &&Leaf| self.matches(leaf.name(snapshot));
        for branch in &catalog.top {
            let (leaves, layer) = match branch {
                Branch::Leaf(leaf) => (std::slice::from_ref(leaf), None),
                &Branch::Layer(index) => {
                    let layer = &catalog.layers[index];
                    let is_picked = matches!(subject, Some(Subject::Layer(name)) if name.ends_with(&layer.name))
                        && subject == Some(&layer.subject());
                    let holds_picked = picked_layer.flatten() == Some(index);
                    let has_match =
                        |layer: &Layer| layer.leaves.iter().any(|leaf| is_listed(&leaf));
                    let leads = layer.first_alike == index
                        || !has_match(&catalog.layers[layer.first_alike]);
                    if !(leads || self.shows_every_layer || is_picked || holds_picked)
                        || !has_match(layer)
                    {
                        continue;
                    }
                    let is_open = holds_picked
                        || leads != self.toggled.contains(&(layer.name.clone(), layer.is_recorded));
                    selected = selected.or(is_picked.then_some(rows.len()));
                    rows.push(Row { item: Item::Layer(layer), layer: None, is_open });
                    (if is_open { &layer.leaves[..] } else { &[] }, Some(layer))
                }
            };
            for &leaf in leaves.iter().filter(is_listed) {
                selected = selected.or((picked == Some(leaf)).then_some(rows.len()));
                rows.push(row(Item::of(leaf, snapshot), layer));
            }
        }
        if let Some(Subject::Field(name) | Subject::Tensor(name) | Subject::Op(name)) = subject
            && selected.is_none()
            && self.search.is_none()
        {
            rows.splice(
                0..0,
                snapshot.plan.tensor_named(name).map(|tensor| row(Item::Tensor(tensor), None)),
            );
        }
        (!rows.is_empty()).then(|| Tree { rows, selected: selected.unwrap_or(0) })
    }
}

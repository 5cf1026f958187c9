//! Walking a pickle's objects, for formats that are records of known shape.

use super::{Id, Object, Pickle};

#[derive(Clone, Copy)]
pub struct Item<'a> {
    pickle: &'a Pickle,
    id: Id,
}

impl Pickle {
    pub fn root(&self) -> Item<'_> {
        Item { pickle: self, id: self.root }
    }
}

impl<'a> Item<'a> {
    fn object(self) -> &'a Object {
        self.pickle.object(self.id)
    }

    fn at(self, id: Id) -> Self {
        Self { id, ..self }
    }

    pub fn text(self) -> Option<&'a str> {
        self.pickle.text(self.id)
    }

    /// The name of a class or a constant, without its module.
    pub fn global(self) -> Option<&'a str> {
        if let Object::Global(path) = self.object() { Some(&path.1) } else { None }
    }

    pub fn size(self) -> Option<usize> {
        if let Object::Int(n) = self.object() { (*n).try_into().ok() } else { None }
    }

    /// A list's items, or a call's arguments.
    pub fn items(self) -> Option<impl Iterator<Item = Self>> {
        let list =
            if let Object::Call { arguments, .. } = self.object() { *arguments } else { self.id };
        Some(self.pickle.items(list)?.iter().map(move |&id| self.at(id)))
    }

    /// A tuple of sizes, or a `torch.Size`.
    pub fn sizes(self) -> Option<Vec<usize>> {
        let tuple =
            if let Object::Call { .. } = self.object() { self.items()?.next()? } else { self };
        self.pickle.items(tuple.id)?.iter().map(|&id| self.at(id).size()).collect()
    }

    pub fn entries(self) -> Option<impl Iterator<Item = (Self, Self)>> {
        let Object::Dict(entries) = self.object() else { return None };
        Some(entries.chunks_exact(2).map(move |pair| (self.at(pair[0]), self.at(pair[1]))))
    }

    pub fn state(self) -> Option<Self> {
        if let Object::Call { state, .. } = self.object() {
            state.map(|id| self.at(id))
        } else {
            None
        }
    }

    /// An instance's attribute.
    pub fn field(self, name: &str) -> Option<Self> {
        self.state()?.entries()?.find(|(key, _)| key.text() == Some(name)).map(|(_, value)| value)
    }
}

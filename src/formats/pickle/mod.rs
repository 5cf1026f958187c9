//! Python pickles as data. A call or a class in one is only recorded: nothing is ever run.

mod item;
mod json;
mod machine;
mod write;

pub use item::Item;
pub use write::{LIST_END, LIST_START, list_item};

pub const MAX_MIB: u64 = 512;

/// Objects refer to each other by index, since a pickle shares them and fills them in later.
#[derive(Clone, Copy, Debug)]
pub struct Id(usize);

#[derive(Debug)]
enum Object {
    None,
    Bool(bool),
    Int(i128),
    Float(f64),
    Text(String),
    Bytes(Vec<u8>),
    /// A list, tuple or set.
    List(Vec<Id>),
    /// Keys and values in turn.
    Dict(Vec<Id>),
    Global {
        module: String,
        name: String,
    },
    /// `callee(*arguments)`, and what was then put into it.
    Call {
        callee: Id,
        arguments: Id,
        state: Option<Id>,
        entries: Vec<Id>,
    },
}

#[derive(Debug)]
pub struct Pickle {
    objects: Vec<Object>,
    root: Id,
}

impl Pickle {
    pub fn root_items(&self) -> Option<&[Id]> {
        self.items(self.root)
    }

    fn text(&self, id: Id) -> Option<&str> {
        match &self.objects[id.0] {
            Object::Text(text) => Some(text),
            _ => None,
        }
    }

    fn items(&self, id: Id) -> Option<&[Id]> {
        match &self.objects[id.0] {
            Object::List(items) => Some(items),
            _ => None,
        }
    }
}

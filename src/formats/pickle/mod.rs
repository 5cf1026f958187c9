//! Python pickles as data. A call or a class in one is only recorded: nothing is ever run.

mod datum;
mod item;
mod machine;
mod write;

use std::path::Path;

pub use item::Item;
pub use write::{LIST_END, LIST_START, list_item};

use crate::diagnostic::{Code, Diagnostic, Location};

const MAX_MIB: u64 = 1024;

/// Objects refer to each other by index, since a pickle shares them and fills them in later.
#[derive(Clone, Copy, Debug)]
pub struct Id(u32);

#[derive(Debug)]
enum Object {
    None,
    Bool(bool),
    Int(i64),
    WideInt(Box<i128>),
    Float(f64),
    Text(Box<str>),
    Bytes(Box<[u8]>),
    /// A list, tuple or set.
    List(Vec<Id>),
    /// Keys and values in turn.
    Dict(Vec<Id>),
    /// A module, and a name in it.
    Global(Box<(String, String)>),
    /// `callee(*arguments)`, and what was then put into it.
    Call {
        callee: Id,
        arguments: Id,
        state: Option<Id>,
        /// A `Dict`.
        entries: Option<Id>,
    },
}

#[derive(Debug)]
pub struct Pickle {
    objects: Vec<Object>,
    root: Id,
}

#[derive(Debug)]
pub enum Refusal {
    Broken(String),
    OverLimit(String),
}

impl From<&str> for Refusal {
    fn from(reason: &str) -> Self {
        Self::Broken(reason.to_owned())
    }
}

impl From<Refusal> for String {
    fn from(refusal: Refusal) -> Self {
        let (Refusal::Broken(reason) | Refusal::OverLimit(reason)) = refusal;
        reason
    }
}

impl Pickle {
    /// `broken` words a fault of the file itself.
    pub fn read(path: &Path, broken: impl Fn(String) -> Diagnostic) -> crate::Result<Self> {
        Self::parse(&super::read_bytes(path, MAX_MIB)?).map_err(|refusal| match refusal {
            Refusal::Broken(reason) => broken(reason),
            Refusal::OverLimit(reason) => Diagnostic::new(Code::OverLimit, reason)
                .at(&Location::file(path))
                .help("a pickle is loaded at once; split it, or use another format"),
        })
    }

    fn object(&self, id: Id) -> &Object {
        &self.objects[id.0 as usize]
    }

    pub fn root_items(&self) -> Option<&[Id]> {
        self.items(self.root)
    }

    fn text(&self, id: Id) -> Option<&str> {
        match self.object(id) {
            Object::Text(text) => Some(text),
            _ => None,
        }
    }

    fn items(&self, id: Id) -> Option<&[Id]> {
        match self.object(id) {
            Object::List(items) => Some(items),
            _ => None,
        }
    }
}

//! The config that a job file becomes, and the account of how it was read.

use std::path::{Path, PathBuf};

use indexmap::IndexMap;

use super::keys::{KeyUse, Keys, is_on, matches};
use crate::config::{Kind, Override, Value, resolve_path};
use crate::diagnostic::{Code, Diagnostic, Located, Location, Problems, words};
use crate::formats::Touched;

/// How many folders above the job file may be the one that it is launched from.
const FOLDERS_ABOVE: usize = 4;

/// Patterns of keys with spaces between them, and what is not modelled if one is turned on.
pub type Unmodelled = [(&'static str, &'static str)];

pub struct Imported {
    pub document: Value,
    pub report: Report,
    pub problems: Problems,
    /// Why the data cannot be built, each with the config key that would mend that.
    pub data_gaps: Vec<(String, Diagnostic)>,
}

#[derive(Clone, Debug)]
pub struct Report {
    pub framework: &'static str,
    pub keys: IndexMap<String, KeyUse>,
    /// Findings about matters that the framework takes care of.
    pub handled: Vec<Code>,
    at: Location,
}

impl Report {
    pub fn names(&self, used: KeyUse) -> Vec<&str> {
        self.keys.iter().filter(|(_, it)| **it == used).map(|(name, _)| &name[..]).collect()
    }

    /// The keys that were read and those that do not matter. The others have warnings.
    pub fn note(&self) -> Diagnostic {
        let [read, inert] = [KeyUse::Read, KeyUse::NoEffect].map(|it| self.names(it).join(", "));
        let message = format!("opened as a job of {}, from these keys: {read}", self.framework);
        let note = Diagnostic::new(Code::JobKeys, message).at(&self.at);
        if inert.is_empty() {
            note
        } else {
            note.help(format!("these change nothing here: {inert}"))
        }
    }
}

/// What can be the value of a config key.
pub trait Setting {
    fn kind(self, at: &Location) -> Kind;
}

macro_rules! settings {
    ($($type:ty => $convert:expr,)*) => {$(
        impl Setting for $type {
            fn kind(self, _: &Location) -> Kind {
                $convert(self)
            }
        }
    )*};
}

settings! {
    bool => Kind::Bool,
    i128 => Kind::Int,
    f64 => Kind::Float,
    String => Kind::Text,
    Kind => std::convert::identity,
    usize => |count| Kind::Int(count as i128),
    &str => |text: &str| Kind::Text(text.to_owned()),
}

impl<T: Setting> Setting for Vec<T> {
    fn kind(self, at: &Location) -> Kind {
        Kind::List(self.into_iter().map(|item| Value::new(item.kind(at), at.clone())).collect())
    }
}

/// A table of the config that is being written.
#[derive(Clone)]
pub struct Table(pub Value);

impl Table {
    pub fn new(at: &Location) -> Self {
        Self(Value::empty(at.clone()))
    }

    /// `key` is dotted.
    pub fn set(&mut self, key: &str, value: impl Setting, at: &Location) {
        let parts: Vec<_> = key.split('.').collect();
        // It fails only on a way through something that is no table, and importers take none.
        Override::new(&parts, value.kind(at), at).apply(&mut self.0).ok();
    }

    pub fn copy<T: Setting>(&mut self, key: &str, found: impl Into<Option<Located<T>>>) {
        if let Some(Located { value, at }) = found.into() {
            self.set(key, value, &at);
        }
    }

    /// Sets `key` to true where the job turns something on.
    pub fn turn_on(&mut self, key: &str, at: Option<&Location>) {
        at.into_iter().for_each(|at| self.set(key, true, at));
    }

    pub fn extend(&mut self, other: &Self) {
        for entry in other.0.entries().unwrap_or_default() {
            self.set(&entry.key, entry.value.kind.clone(), &entry.value.at);
        }
    }

    pub fn list(tables: Vec<Self>) -> Kind {
        Kind::List(tables.into_iter().map(|table| table.0).collect())
    }
}

pub struct Job<'a> {
    pub config: Table,
    /// The file as a whole, which is where defaults come from.
    pub at: Location,
    /// From `--gpus`, which wins over the files.
    pub gpus: Option<Located<usize>>,
    pub touched: &'a Touched,
    /// What the config's paths are relative to.
    pub base: &'a Path,
    pub problems: Problems,
    pub handled: Vec<Code>,
    data_gaps: Vec<(String, Diagnostic)>,
    keys: IndexMap<String, KeyUse>,
}

impl<'a> Job<'a> {
    pub fn new(
        path: &Path,
        base: &'a Path,
        gpus: Option<Located<usize>>,
        touched: &'a Touched,
    ) -> Self {
        let at = Location::file(path);
        Self {
            config: Table::new(&at),
            at,
            gpus,
            touched,
            base,
            problems: Problems::default(),
            handled: Vec::new(),
            data_gaps: Vec::new(),
            keys: IndexMap::new(),
        }
    }

    /// Sets what the framework does whatever the file says.
    pub fn fix(&mut self, key: &str, value: impl Setting) {
        self.config.set(key, value, &self.at);
    }

    /// A job's paths are relative to where it is launched: here, beside its file, or above that.
    /// If none of these has the path, it is taken to be beside the file.
    pub fn find(&self, written: &str) -> PathBuf {
        let folder = self.at.file.parent().unwrap_or(Path::new(""));
        let absolute = std::path::absolute(self.at.file.as_ref()).unwrap_or_default();
        let above = absolute.ancestors().skip(2).take(FOLDERS_ABOVE);
        let places = [Path::new(""), folder].into_iter().chain(above);
        let exists = |path: &PathBuf| {
            let mut matches = glob::glob(&path.to_string_lossy()).into_iter().flatten();
            path.exists() || path.with_added_extension("idx").exists() || matches.next().is_some()
        };
        let found = places.map(|place| resolve_path(place, written)).find(exists);
        found.unwrap_or_else(|| resolve_path(folder, written))
    }

    /// `path` as the config must write it.
    pub fn written(&self, path: &Path) -> String {
        let [path, base] =
            [path, &self.base.join(".")].map(|it| std::path::absolute(it).unwrap_or_default());
        let inside = path.strip_prefix(base).unwrap_or(&path).to_string_lossy();
        if inside.is_empty() { ".".to_owned() } else { inside.into_owned() }
    }

    pub fn path(&self, written: &Located<String>) -> Located<String> {
        Located::new(self.written(&self.find(written)), &written.at)
    }

    /// A folder, or else a name on the hub.
    pub fn repository(
        &self,
        name: &Located<String>,
        revision: Option<Located<String>>,
    ) -> Located<String> {
        match revision {
            _ if self.find(name).exists() => self.path(name),
            Some(revision) => Located::new(format!("{}@{}", name.value, revision.value), &name.at),
            None => name.clone(),
        }
    }

    pub fn refuse(&mut self, at: &Location, message: String, help: impl Into<String>) {
        self.problems.push(Diagnostic::new(Code::LaunchRefused, message).at(at).help(help));
    }

    pub fn assume(&mut self, at: &Location, message: &str, help: &str) {
        self.problems.push(Diagnostic::new(Code::Assumed, message).at(at).help(help));
    }

    /// `instead` says what the answers show.
    pub fn caution(&mut self, at: &Location, what: &str, instead: &str) {
        let message = format!("{what} is not modelled");
        self.problems.push(Diagnostic::new(Code::NotModelled, message).at(at).help(instead));
    }

    pub fn not_modelled(&mut self, keys: &Keys, key: &str, instead: &str) {
        let Some(entry) = keys.peek(key) else { return };
        keys.mark(key, KeyUse::NotModelled);
        let what = match &entry.value.kind {
            Kind::Text(text) if text.len() < 40 => format!("`{}` = {text}", keys.name(key)),
            _ => format!("`{}`", keys.name(key)),
        };
        self.caution(&entry.at, &what, instead);
    }

    /// Something that only a question about the data runs into. Setting `key` mends it.
    pub fn lack(&mut self, key: &str, fault: Diagnostic) {
        self.data_gaps.push((key.to_owned(), fault));
    }

    pub fn cannot_build(&mut self, at: &Location, what: &str) {
        let fault = Diagnostic::new(Code::Unsupported, format!("{what} cannot be built"));
        let help = "the rows and the plan are still shown; \
                    for batches that come near, choose a builder: --set task.0.builder=chat";
        self.lack("task.0.builder", fault.at(at).help(help));
    }

    /// Accounts for the keys that have not been read. `inert` are patterns with spaces between.
    pub fn close(&mut self, keys: &Keys, unmodelled: &Unmodelled, inert: &[&str]) {
        let is_among =
            |key: &str, patterns: &str| patterns.split_whitespace().any(|it| matches(it, key));
        let mut unknown = Vec::new();
        for (entry, used) in keys.uses() {
            let listed = unmodelled.iter().find(|(patterns, _)| is_among(&entry.key, patterns));
            let used = used.unwrap_or_else(|| match listed {
                Some((_, instead)) if is_on(&entry.value) => {
                    self.not_modelled(keys, &entry.key, instead);
                    KeyUse::NotModelled
                }
                None if !inert.iter().any(|patterns| is_among(&entry.key, patterns)) => {
                    unknown.push(entry);
                    KeyUse::Unknown
                }
                _ => KeyUse::NoEffect,
            });
            self.keys.insert(keys.name(&entry.key), used);
        }
        for entry in unknown.extract_if(.., |entry| entry.at.line.is_none()) {
            let message =
                format!("`{}` is neither a config key nor a known key of this job", entry.key);
            let help = "a config's keys are dotted, as in loader.batch_size";
            self.problems.push(Diagnostic::new(Code::UnknownKey, message).at(&entry.at).help(help));
        }
        if let Some(first) = unknown.first() {
            let names =
                words::join(unknown.iter().map(|it| format!("`{}`", keys.name(&it.key))), ", ");
            let finding = Diagnostic::new(
                Code::NotModelled,
                format!("unknown keys are ignored here: {names}"),
            );
            let spelling =
                keys.nearest_known(&first.key).map_or("check the spelling;".to_owned(), |known| {
                    format!("did you mean `{known}`? Otherwise,")
                });
            let help =
                format!("{spelling} if it changes the batches or the model, the answers miss that");
            self.problems.push(finding.at(&first.at).help(help));
        }
    }

    pub fn finish(mut self, framework: &'static str) -> Imported {
        self.keys.sort_by_cached_key(|name, _| name.contains('.'));
        Imported {
            document: self.config.0,
            report: Report { framework, keys: self.keys, handled: self.handled, at: self.at },
            problems: self.problems,
            data_gaps: self.data_gaps,
        }
    }
}

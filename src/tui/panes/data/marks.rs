//! The rows that are marked to be dropped, and saving them or the others.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use roaring::RoaringBitmap;

use crate::data::{BuildKey, Dataset, Exclusion, Task};
use crate::diagnostic::words;
use crate::progress::Progress;
use crate::workspace::Snapshot;

/// Of one task. They lapse when its files change, since the numbers may then be other rows'.
pub struct Marks {
    pub task: usize,
    file: Arc<Dataset>,
    pub rows: Arc<RoaringBitmap>,
    /// Those that were marked all at once, for as long as the rows build to the same.
    reasons: Vec<(Exclusion, Arc<RoaringBitmap>, BuildKey)>,
}

impl Marks {
    pub fn none(task: &Task) -> Self {
        Self {
            task: task.index,
            file: task.file.clone(),
            rows: Arc::default(),
            reasons: Vec::new(),
        }
    }

    pub fn are_of(&self, task: &Task) -> bool {
        self.task == task.index
            && self.file.len() == task.file.len()
            && self.file.shards() == task.file.shards()
    }

    /// Marks `rows`, or unmarks them if all of them are marked.
    pub fn toggle(&mut self, rows: Arc<RoaringBitmap>, reason: Option<Exclusion>, task: &Task) {
        let marked = Arc::make_mut(&mut self.rows);
        if marked.is_superset(&rows) {
            *marked -= &*rows;
        } else {
            *marked |= &*rows;
            self.reasons.extend(reason.map(|reason| (reason, rows, task.key())));
        }
        self.reasons.retain(|(_, rows, _)| marked.is_superset(rows));
    }

    /// The command that saves the rows that are not marked.
    pub fn command(&self, snapshot: &Snapshot, task: &Task) -> String {
        let key = task.key();
        let reasons = || self.reasons.iter().filter(|(.., of_rows)| *of_rows == key);
        let others = reasons().fold((*self.rows).clone(), |others, (_, rows, _)| others - &**rows);
        let by_number = (!others.is_empty()).then(|| Exclusion::of_rows(&others));
        let mut words =
            [&["shardscope".to_owned(), "filter".to_owned()], &snapshot.arguments[..]].concat();
        if snapshot.tasks().len() > 1 {
            words.extend(["--task".to_owned(), task.config.name.clone()]);
        }
        words.extend(
            reasons().map(|(reason, ..)| reason).chain(&by_number).flat_map(Exclusion::arguments),
        );
        words.extend(["--save".to_owned(), suggested_name(task, "clean")]);
        shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default()
    }
}

/// `train.clean.jsonl`, in the folder that the program was started in; or `train.clean2.jsonl`
/// if that is taken.
pub fn suggested_name(task: &Task, kind: &str) -> String {
    let name = task.config.name.replace(|c: char| !c.is_alphanumeric() && c != '-', "_");
    let (name, ending) = (name.trim_start_matches('-'), task.file.usual_ending());
    let numbers = [String::new()].into_iter().chain((2..).map(|number: usize| number.to_string()));
    let mut names = numbers.map(|number| format!("{name}.{kind}{number}.{ending}"));
    names.find(|name| !Path::new(name).exists()).unwrap_or_default()
}

#[derive(Clone)]
pub struct SaveQuery {
    pub file: Arc<Dataset>,
    pub rows: Arc<RoaringBitmap>,
    pub path: PathBuf,
}

impl PartialEq for SaveQuery {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.rows, &other.rows)
    }
}

impl SaveQuery {
    /// Says what came of it.
    pub fn answer(self) -> String {
        match self.file.save(&self.rows, &self.path, &Progress::default()) {
            Ok(path) => format!(
                "saved {} in {}",
                words::count(self.rows.len() as usize, "row"),
                path.display()
            ),
            Err(fault) => {
                words::join([Some(fault.message), fault.help].into_iter().flatten(), "; ")
            }
        }
    }
}

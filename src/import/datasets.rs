//! The arguments of `datasets.load_dataset`, as the parts of a task.

use super::job::{Job, Table};
use super::keys::Keys;
use crate::config::{FromValue, Kind, Value};
use crate::data::{Dataset, ReadOptions, Row, Shards};
use crate::diagnostic::{Code, Diagnostic, Located, Location, Result};
use crate::formats::HubDataset;

/// What `path` may be in place of a dataset, to name the format of `data_files`.
const FORMATS: [&str; 5] = ["json", "csv", "parquet", "text", "arrow"];
const TRAIN: &str = "train";

pub struct Request<'a> {
    pub path: Located<String>,
    pub subset: Option<Located<String>>,
    pub split: Option<Located<String>>,
    pub data_dir: Option<Located<String>>,
    pub data_files: Option<&'a Value>,
}

impl<'a> Request<'a> {
    pub fn at_path(path: Located<String>) -> Self {
        Self { path, subset: None, split: None, data_dir: None, data_files: None }
    }

    /// One item of a job's `datasets`.
    pub fn listed(keys: &'a Keys) -> Result<Self> {
        let lacking = || {
            let fault = Diagnostic::new(Code::BadValue, "this dataset has no `path`");
            fault.at(&keys.at).help("add `path: ...`")
        };
        Ok(Self {
            path: keys.text("path")?.ok_or_else(lacking)?,
            subset: keys.text("name")?,
            split: keys.text("split")?,
            data_dir: keys.text("data_dir")?,
            data_files: keys.value("data_files")?,
        })
    }

    /// One part for each file or dataset.
    pub fn parts(&self, job: &mut Job) -> Result<Vec<Table>> {
        let (split, slice) = match self.split.as_deref() {
            Some(split) => split.split_once('[').unwrap_or((split, "")),
            None => (TRAIN, ""),
        };
        let is_format = FORMATS.contains(&&self.path[..]);
        let is_on_hub =
            !is_format && !job.find(&self.path).exists() && is_hub_name(&self.path, job);
        let mut parts = match is_on_hub {
            true => vec![self.on_hub(split, job)],
            false => self.local(split, is_format, job)?,
        };
        let first_rows =
            slice.strip_prefix(':').and_then(|it| it.strip_suffix(']')?.parse::<usize>().ok());
        match (&self.split, first_rows, &mut parts[..]) {
            (Some(split), Some(rows), [part]) => part.set("max_rows", rows, &split.at),
            (Some(split), ..) if !slice.is_empty() => job.caution(
                &split.at,
                "this slice of a split",
                "the batches are of the whole split",
            ),
            _ => {}
        }
        Ok(parts)
    }

    fn on_hub(&self, split: &str, job: &mut Job) -> Table {
        let mut part = Table::new(&self.path.at);
        part.copy("dataset", self.path.clone());
        part.copy("subset", self.subset.clone());
        part.copy("split", self.split.as_ref().map(|it| Located::new(split, &it.at)));
        if let Some(at) =
            self.data_files.map(|it| &it.at).or(self.data_dir.as_ref().map(|it| &it.at))
        {
            job.caution(at, "a choice among a hub dataset's files", "the batches are of all of it");
        }
        part
    }

    fn local(&self, split: &str, is_format: bool, job: &mut Job) -> Result<Vec<Table>> {
        let is_file = job.find(&self.path).is_file();
        let folders = [Some(&self.path).filter(|_| !is_format), self.data_dir.as_ref()];
        let folder: String = folders.iter().flatten().map(|it| format!("{}/", it.value)).collect();
        let by_split = self.data_files.and_then(|files| files.entries().ok());
        let files = match by_split {
            Some(splits) => splits.iter().find(|it| it.key == split).map(|it| &it.value),
            None => self.data_files,
        };
        let names: Vec<Located<String>> = match files {
            Some(files) if matches!(files.kind, Kind::List(_)) => Vec::from_value(files)?,
            Some(file) => vec![Located::from_value(file)?],
            None => Vec::new(),
        };
        if let Some(split) =
            self.split.as_ref().filter(|_| split != TRAIN && names.is_empty() && !is_file)
        {
            job.caution(
                &split.at,
                "a folder's split other than `train`",
                "its training split is shown",
            );
        }
        let within = |name: &Located<String>| {
            let joined = format!("{folder}{}", name.value);
            let is_inside = !name.starts_with('/') && (is_format || job.find(&joined).exists());
            Located::new(if is_inside { joined } else { name.value.clone() }, &name.at)
        };
        let paths = match names.is_empty() || is_file {
            true if folder.is_empty() => {
                let fault = Diagnostic::new(
                    Code::BadValue,
                    format!("no file is named for the split `{split}`"),
                );
                return Err(fault.at(&self.path.at).help("add `data_files: ...`"));
            }
            true => vec![Located::new(folder.trim_end_matches('/').to_owned(), &self.path.at)],
            false => names.iter().map(within).collect(),
        };
        let part = |path: &Located<String>| {
            let mut part = Table::new(&path.at);
            part.copy("path", job.path(path));
            part
        };
        Ok(paths.iter().map(part).collect())
    }
}

/// A file that is missing is no hub name, and neither is something in a folder that is here.
fn is_hub_name(path: &str, job: &Job) -> bool {
    let is_in_folder = path.split_once('/').is_some_and(|(owner, _)| job.find(owner).is_dir());
    HubDataset::is_name(path) && !Dataset::is_named_like_one(path.as_ref()) && !is_in_folder
}

/// `None` if it cannot be read, which is reported once the data is wanted.
pub fn first_row(part: &Table, job: &Job) -> Option<Row> {
    let keys = Keys::of(&part.0, "").ok()?;
    let text = |key| keys.text(key).ok().flatten().map(|it| it.value);
    let shards = match text("dataset") {
        Some(name) => Shards::cached(
            &HubDataset::new(&name, text("subset"), text("split")).ok()?,
            job.touched,
        ),
        None => Shards::find(&job.base.join(text("path")?), job.touched),
    };
    let options = ReadOptions { head_only: true, all_text: true, ..ReadOptions::default() };
    let head = Dataset::open(&shards.ok()?, options).ok()?;
    (0..head.len().min(16)).find_map(|row| head.row(row).ok())
}

/// Makes the job's one task of `parts`, which follow one another, and of the keys in `task`.
pub fn set_task(job: &mut Job, mut parts: Vec<Table>, task: &Table, at: &Location) {
    let mut whole = match parts.len() {
        0 => return,
        1 => parts.remove(0),
        _ => {
            let mut whole = Table::new(at);
            whole.set("name", TRAIN, at);
            whole.set("path", Table::list(parts), at);
            whole
        }
    };
    whole.extend(task);
    job.config.set("task", Table::list(vec![whole]), at);
}

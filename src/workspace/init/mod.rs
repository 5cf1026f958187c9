//! A first config, from a data file and a model.

mod builder;
mod job;

use std::path::{Path, PathBuf};

use self::builder::Choice;
pub use self::job::job_as_config;
use super::{Needs, Origin, Snapshot, Workspace};
use crate::config::{Override, quoted};
use crate::data::{Dataset, ReadOptions, Shards};
use crate::diagnostic::{Code, Diagnostic, Problems, Result, words};
use crate::formats::Touched;
use crate::layout::Mesh;

const ROWS_READ: usize = 100;
/// The GPUs of one node, which tensor parallelism seldom leaves.
const MOST_TP: usize = 8;
const USUAL_LENGTH: usize = 512;

pub struct Draft {
    data: PathBuf,
    model: PathBuf,
    pub choice: Choice,
    max_length: usize,
    /// The axes' names and sizes.
    pub mesh: Vec<(String, usize)>,
    pub has_plan: bool,
}

impl Draft {
    /// The size of tp is found by judging the standard plan at each.
    pub fn new(
        data: PathBuf,
        model: PathBuf,
        mesh: Option<&Mesh>,
    ) -> std::result::Result<Self, Problems> {
        let choice = choose_builder(&data)?;
        let workspace = Workspace::new(Origin::Model(model.clone()), Vec::new(), None);
        let judge = |settings: &[String]| -> std::result::Result<Snapshot, Problems> {
            let more: Vec<Override> = settings.iter().flat_map(|setting| setting.parse()).collect();
            let snapshot = workspace.load_variant(&workspace.origin, &more, Needs::Plan).outcome?;
            snapshot.problems.first_error().cloned().map_or(Ok(snapshot), |error| Err(error.into()))
        };
        let max_length =
            judge(&[])?.planner.positions().unwrap_or(USUAL_LENGTH).clamp(1, USUAL_LENGTH);
        let is_sound = |tp: &usize| {
            let mesh = format!("mesh={{names=['tp'],shape=[{tp}]}}");
            judge(&[mesh, "parallel.plan=standard".to_owned()]).is_ok()
        };
        let tp = (1..=MOST_TP).rev().find(is_sound);
        let mesh = match mesh {
            Some(given) => {
                given.axes().map(|axis| (given.name(axis).into(), given.size(axis))).collect()
            }
            None => vec![("dp".to_owned(), 2), ("tp".to_owned(), tp.unwrap_or(1))],
        };
        let has_plan = tp.is_some() && mesh.iter().any(|(name, _)| name == "tp");
        Ok(Self { data, model, choice, max_length, mesh, has_plan })
    }

    /// The text of a config that is to be saved as `file`.
    pub fn to_toml(&self, file: &Path) -> String {
        let Self { choice: Choice { builder, columns, reason }, max_length, .. } = self;
        let is_here = file.parent().is_none_or(|folder| ["", "."].map(Path::new).contains(&folder));
        let written = |path: &Path, is_local: bool| {
            let moved = std::path::absolute(path).ok().filter(|_| is_local && !is_here);
            quoted(&moved.as_deref().unwrap_or(path).to_string_lossy())
        };
        let (data, model) = (written(&self.data, true), written(&self.model, self.model.exists()));
        let names = words::list(self.mesh.iter().map(|(name, _)| quoted(name)));
        let shape = words::list(self.mesh.iter().map(|(_, size)| size));
        let entries = columns.iter().map(|(input, column)| format!("{input} = {}", quoted(column)));
        let columns = match columns.is_empty() {
            true => "# columns = { text = \"body\" }   # builder input = column".to_owned(),
            false => format!("columns = {{ {} }}", words::join(entries, ", ")),
        };
        let plan = match self.has_plan {
            true => "plan = \"standard\"   # attention, MLP and vocabulary sharded over tp",
            false => "# No standard plan applies. Write styles or layouts under [plan].",
        };
        // A column's name must not end the comment.
        let reason = reason.replace(char::is_control, " ");
        format!(
            r#"# Make this match your job. The panes redraw whenever you save.
version = 1
framework = "torch"   # or oneflow, paddle, jax

[mesh]
names = {names}   # dp deals out the data, tp cuts the layers, pp holds pipeline stages
shape = {shape}

[model]
path = {model}

[loader]
batch_size = 8        # rows for each dp rank
max_length = {max_length:<8} # tokens; longer rows are cut
shuffle = true
seed = 0

[[task]]
path = {data}
builder = "{builder}"   # since {reason}
{columns}

[parallel]
{plan}
fsdp = false        # true shards the weights over dp

[memory]
# device_size = "80 GiB"   # to be told whether the job fits

[plan]
# Globs over modules and weights. They win over the standard plan.
# "model.layers.*.mlp.down_proj" = "rowwise"
"#
        )
    }
}

fn choose_builder(data: &Path) -> Result<Choice> {
    let options = ReadOptions { head_only: true, ..ReadOptions::default() };
    let file = Dataset::open(&Shards::find(data, &Touched::default())?, options)?;
    let mut faults = Problems::default();
    let rows: Vec<_> =
        (0..file.len().min(ROWS_READ)).filter_map(|row| faults.keep(file.row(row))).collect();
    builder::choose(&rows).ok_or_else(|| {
        faults.into_iter().next().unwrap_or_else(|| {
            let message = format!("{} has no text, messages or numbers to build", data.display());
            Diagnostic::new(Code::BadArgument, message).help("look at it with `shardscope rows`")
        })
    })
}

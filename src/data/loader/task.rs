//! One task: its rows, how each is built, and the samples that the sampler deals.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::data::builders::Source;
use crate::data::config::Building;
use crate::data::loader::inputs::Spec;
use crate::data::loader::megatron::Blend;
use crate::data::loader::samples::RowRules;
use crate::data::{
    Builder, Built, Dataset, Instance, ReadOptions, Recipe, Row, Samples, Shards, TaskConfig,
    Wanted,
};
use crate::device::Tensor;
use crate::diagnostic::{Code, Diagnostic, Result, Subject};
use crate::progress::Progress;

/// How many samples are tried, to learn a task's fields from one that can be built.
const PROBES: usize = 16;
const ROWS_PER_CORE: usize = 256;

#[derive(Debug)]
pub struct Task {
    pub index: usize,
    pub config: TaskConfig,
    pub file: Arc<Dataset>,
    pub recipe: Recipe,
    /// `None` if the samples are the rows as they stand.
    pub(in crate::data) chosen: Option<Arc<Samples>>,
    /// The columns that the builder reads, and those that it might be meant to as well.
    wanted: Wanted,
    wanted_around: Wanted,
}

/// How many of the costly checks a row gets.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Care {
    Quick,
    /// It is tokenized by `tokenizer.json` alone too.
    ComparingIds,
    /// Its other columns are decoded too, to see whether one is meant for training.
    Thorough,
}

/// While this is equal, every row builds to the same.
#[derive(Clone, Debug, PartialEq)]
pub struct BuildKey(Shards, ReadOptions, Vec<Building>, RowRules, Recipe);

impl Task {
    pub(in crate::data) fn new(
        index: usize,
        config: TaskConfig,
        file: Arc<Dataset>,
        recipe: Recipe,
    ) -> Self {
        let [wanted, wanted_around] = [false, true].map(|looks_around| {
            let columns: Vec<_> = config.parts.iter().flat_map(|it| it.columns.clone()).collect();
            let is_alike = config.parts.iter().all(|part| part.builder == config.builder);
            let builder = config.builder.as_ref().filter(|_| is_alike);
            builder.map_or(Wanted::All, |it| it.wanted(&columns, looks_around))
        });
        Self { index, config, file, recipe, chosen: None, wanted, wanted_around }
    }

    pub fn key(&self) -> BuildKey {
        let TaskConfig { reading, parts, rules, .. } = self.config.clone();
        let parts = parts.into_iter().map(|part| (part.builder, part.columns)).collect();
        BuildKey(self.file.shards().clone(), reading, parts, rules, self.recipe.clone())
    }

    pub(in crate::data) fn is_causal(&self) -> bool {
        self.config.builder.as_ref().is_some_and(Builder::is_causal)
    }

    pub fn samples(&self) -> usize {
        self.chosen.as_ref().map_or(self.file.len(), |chosen| chosen.len())
    }

    pub fn rows_of(&self, sample: usize) -> Vec<usize> {
        self.chosen.as_ref().map_or(vec![sample], |chosen| chosen.rows_of(sample))
    }

    pub(in crate::data) fn blend(&self) -> Option<&Blend> {
        if let Samples::Blend(blend) = self.chosen.as_deref()? { Some(blend) } else { None }
    }

    /// The rows of the part that has this name.
    pub fn rows_of_part(&self, name: &str) -> Option<Range<usize>> {
        let part = self.config.parts.iter().position(|part| part.name == name)?;
        Some(self.file.rows_of_part(part))
    }

    /// Whether the row is kept, where that shows without tokenizing it.
    pub(in crate::data) fn surely_keeps(&self, row: usize, columns: &Row) -> bool {
        let part = &self.config.parts[self.file.part_of(row)];
        let source =
            Source { file: self.file.file_of(row), has_one_schema: false, compares_ids: false };
        part.builder.as_ref().is_none_or(|builder| {
            builder.surely_keeps(columns, &part.columns, source, self.config.rules, &self.recipe)
        })
    }

    pub(in crate::data) fn wanted(&self) -> &Wanted {
        &self.wanted
    }

    /// Calls `visit` with the rows in short rounds, so that a batch which the screen waits for soon
    /// gets the cores. False if it was cancelled.
    pub(in crate::data) fn in_rounds(
        &self,
        wanted: &Wanted,
        progress: &Progress,
        mut visit: impl FnMut(Range<usize>),
    ) -> bool {
        let (rows, round) = (self.file.len(), ROWS_PER_CORE * rayon::current_num_threads());
        (0..rows).step_by(round).all(|start| {
            let end = rows.min(start + round);
            let _decoded = self.file.hold(start..end, wanted);
            visit(start..end);
            progress.done.store(end, Relaxed);
            !progress.is_cancelled()
        })
    }

    /// Reads and builds one row.
    pub fn build(&self, row: usize, care: Care) -> Result<Built> {
        self.build_from(row, &self.read(row, care)?, care)
    }

    /// For a row of which [`Self::build`] tokenizes only a part.
    pub(in crate::data) fn uncut_length(&self, row: usize) -> Result<usize> {
        let recipe = Recipe { max_length: u32::MAX as usize, ..self.recipe.clone() };
        let uncut = Self::new(self.index, self.config.clone(), self.file.clone(), recipe);
        Ok(uncut.build(row, Care::Quick)?.uncut_length())
    }

    pub(in crate::data) fn read(&self, row: usize, care: Care) -> Result<Row> {
        let around = (care == Care::Thorough).then(|| self.file.columns(row, &self.wanted_around));
        // A column that is not used is no reason to reject the row.
        let columns =
            around.filter(Result::is_ok).unwrap_or_else(|| self.file.columns(row, &self.wanted));
        columns.map_err(|error| error.about(self.subject(row)))
    }

    pub(in crate::data) fn build_from(
        &self,
        row: usize,
        columns: &Row,
        care: Care,
    ) -> Result<Built> {
        let part = &self.config.parts[self.file.part_of(row)];
        let Some(builder) = &part.builder else { return Ok(Built::default()) };
        let about_row =
            |finding: Diagnostic| self.point_at(row, finding.context(format_args!("row {row}")));
        let source = Source {
            file: self.file.file_of(row),
            has_one_schema: self.file.has_one_schema(),
            compares_ids: care >= Care::ComparingIds,
        };
        let build = |columns: &Row| builder.build(columns, &part.columns, source, &self.recipe);
        let mut built = match build(columns) {
            // The fault may be a misnamed column, and its message lists the others.
            Err(_) if source.has_one_schema && care != Care::Thorough => {
                build(&self.read(row, Care::Thorough)?).map_err(about_row)?
            }
            built => built.map_err(about_row)?,
        };
        built.dropped = self.config.rules.reason_to_drop(&built);
        if let Some(reason) = built.dropped {
            // What else is wrong with it never reaches the model, but a pair that is cut to one is news.
            built.findings.retain(|finding| finding.code == Code::SamePair);
            built
                .findings
                .push(Diagnostic::new(Code::RowsDropped, format!("it is dropped: {reason}")));
        }
        built.findings = built.findings.into_iter().map(about_row).collect();
        Ok(built)
    }

    /// `rows` are the sample's rows, built.
    pub(in crate::data) fn join(&self, sample: usize, mut rows: Vec<Built>) -> Built {
        match self.chosen.as_deref() {
            Some(Samples::Packs(packs)) => Built {
                findings: rows.iter().flat_map(|row| row.findings.clone()).collect(),
                ..packs.join(sample, &rows, self)
            },
            _ => rows.pop().unwrap_or_default(),
        }
    }

    /// The fields of a batch, going by the first sample that can be built.
    pub(in crate::data) fn outputs(&self) -> Vec<Spec> {
        let sample = |sample| {
            let rows =
                self.rows_of(sample).into_iter().map(|row| self.build(row, Care::Quick).ok());
            Some(self.join(sample, rows.collect::<Option<_>>()?))
        };
        let first = (0..self.samples().min(PROBES)).find_map(sample).unwrap_or_default();
        let first = self.collated_alone(first.instance);
        let spec = |(name, tensor): (String, &Tensor)| {
            let sizes =
                tensor.settled_shape().into_iter().map(|size| size.map_or(-1, |size| size as i64));
            Spec { name, dtype: tensor.dtype(), shape: [-1].into_iter().chain(sizes).collect() }
        };
        first.tensors().into_iter().map(spec).collect()
    }

    /// `instance` with the fields and fill rules that it would have in a batch of its own.
    pub(in crate::data) fn collated_alone(&self, mut instance: Instance) -> Instance {
        if let Some(builder) = &self.config.builder {
            // A failure shows when a batch is made.
            builder.collate(std::slice::from_mut(&mut instance)).ok();
        }
        instance
    }

    /// `task.field`.
    pub(in crate::data) fn prefixed(&self, field: &str) -> String {
        format!("{}.{field}", self.config.name)
    }

    pub(in crate::data) fn unprefixed<'a>(&self, name: &'a str) -> Option<&'a str> {
        name.strip_prefix(&self.config.name)?.strip_prefix('.')
    }

    pub fn point_at(&self, row: usize, finding: Diagnostic) -> Diagnostic {
        finding.at(&self.file.location(row)).about(self.subject(row))
    }

    /// Whether `finding` is about one of its rows.
    pub fn is_subject_of(&self, finding: &Diagnostic) -> bool {
        matches!(finding.subject, Some(Subject::Row { task, .. }) if task == self.index)
    }

    fn subject(&self, row: usize) -> Subject {
        Subject::Row { task: self.index, row }
    }
}

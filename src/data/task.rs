//! One task: its rows, how each is built, and the samples that the sampler deals.

use std::sync::Arc;

use super::inputs::Spec;
use super::{
    Builder, Built, Dataset, Instance, Packs, ReadOptions, Recipe, Row, Shards, TaskConfig,
};
use crate::device::Tensor;
use crate::diagnostic::{Diagnostic, Result, Subject};

/// How many samples are tried, to learn a task's fields from one that can be built.
const PROBES: usize = 16;

#[derive(Debug)]
pub struct Task {
    pub index: usize,
    pub config: TaskConfig,
    pub file: Arc<Dataset>,
    pub recipe: Recipe,
    /// With packing a sample is a pack, and otherwise a row.
    pub(super) packs: Option<Arc<Packs>>,
}

/// While this is equal, every row builds to the same.
#[derive(Clone, Debug, PartialEq)]
pub struct BuildKey(Shards, ReadOptions, Option<Builder>, Vec<(String, String)>, Recipe);

impl Task {
    pub fn key(&self) -> BuildKey {
        let TaskConfig { reading, builder, columns, .. } = self.config.clone();
        BuildKey(self.file.shards().clone(), reading, builder, columns, self.recipe.clone())
    }

    pub(super) fn is_causal(&self) -> bool {
        self.config.builder.as_ref().is_some_and(Builder::is_causal)
    }

    pub fn samples(&self) -> usize {
        self.packs.as_ref().map_or(self.file.len(), |packs| packs.len())
    }

    pub fn rows_of(&self, sample: usize) -> Vec<usize> {
        self.packs.as_ref().map_or(vec![sample], |packs| {
            packs.pieces(sample).iter().map(|piece| piece.row as usize).collect()
        })
    }

    /// Reads and builds one row.
    pub fn build(&self, row: usize) -> Result<Built> {
        self.build_from(row, &self.read(row)?)
    }

    pub(super) fn read(&self, row: usize) -> Result<Row> {
        self.file.row(row).map_err(|error| error.about(self.subject(row)))
    }

    pub(super) fn build_from(&self, row: usize, columns: &Row) -> Result<Built> {
        let Some(builder) = &self.config.builder else { return Ok(Built::default()) };
        let about_row =
            |finding: Diagnostic| self.point_at(row, finding.context(format_args!("row {row}")));
        let mut built =
            builder.build(columns, &self.config.columns, &self.recipe).map_err(about_row)?;
        built.findings = built.findings.into_iter().map(about_row).collect();
        Ok(built)
    }

    /// `rows` are the sample's rows, built.
    pub(super) fn join(&self, sample: usize, mut rows: Vec<Built>) -> Built {
        match &self.packs {
            Some(packs) => Built {
                findings: rows.iter().flat_map(|row| row.findings.clone()).collect(),
                ..packs.join(sample, &rows, self)
            },
            None => rows.pop().unwrap_or_default(),
        }
    }

    /// The fields of a batch, going by the first sample that can be built.
    pub(super) fn outputs(&self) -> Vec<Spec> {
        let sample = |sample| {
            let rows = self.rows_of(sample).into_iter().map(|row| self.build(row).ok());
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
    pub(super) fn collated_alone(&self, mut instance: Instance) -> Instance {
        if let Some(builder) = &self.config.builder {
            // A failure shows when a batch is made.
            builder.collate(std::slice::from_mut(&mut instance)).ok();
        }
        instance
    }

    /// `task.field`.
    pub(super) fn prefixed(&self, field: &str) -> String {
        format!("{}.{field}", self.config.name)
    }

    pub(super) fn unprefixed<'a>(&self, name: &'a str) -> Option<&'a str> {
        name.strip_prefix(&self.config.name)?.strip_prefix('.')
    }

    pub(super) fn point_at(&self, row: usize, finding: Diagnostic) -> Diagnostic {
        finding.at(&self.file.location(row)).about(self.subject(row))
    }

    fn subject(&self, row: usize) -> Subject {
        Subject::Row { task: self.index, row }
    }
}

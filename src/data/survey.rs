//! One pass over every row of a task, on all cores.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use indexmap::IndexMap;
use rayon::prelude::*;

use super::findings::Findings;
use super::stack::disagreement;
use super::{Loader, Task};
use crate::device::{DType, Pad};
use crate::diagnostic::{Code, Diagnostic, Problems, words};
use crate::layout::DP;

const CHUNK_ROWS: usize = 256;
/// Rows with ever new keys or shapes must not fill the memory.
const MAX_FIELDS: usize = 256;
const MAX_FORMS: usize = 16;

#[derive(Debug, Default)]
pub struct Progress {
    pub rows_done: AtomicUsize,
    pub cancelled: AtomicBool,
}

/// It holds nothing that points into the config, so it stays good when lines there move.
#[derive(Debug, Default)]
pub struct Survey {
    findings: Findings,
    /// The first row that could be built.
    first_row: Option<usize>,
    fields: IndexMap<String, FieldSurvey>,
    /// Each row's number of tokens.
    lengths: Vec<u32>,
}

#[derive(Debug)]
struct FieldSurvey {
    dtype: DType,
    pad: Option<Pad>,
    /// The first row with each shape. A padded dim counts as 0.
    shapes: IndexMap<Vec<usize>, usize>,
    first_without: Option<usize>,
}

impl Survey {
    /// `None` if it was cancelled.
    pub fn run(task: &Task, progress: &Progress) -> Option<Self> {
        let mut survey = Self::default();
        // Short rounds, so that a batch which the screen waits for soon gets the cores.
        let round = CHUNK_ROWS * rayon::current_num_threads();
        for start in (0..task.file.len()).step_by(round) {
            if progress.cancelled.load(Relaxed) {
                return None;
            }
            let rows = start..task.file.len().min(start + round);
            progress.rows_done.fetch_add(rows.len(), Relaxed);
            let each = rows.into_par_iter().map(|row| Self::of_row(task, row));
            survey = survey.followed_by(each.reduce(Self::default, Self::followed_by));
        }
        Some(survey)
    }

    fn of_row(task: &Task, row: usize) -> Self {
        let mut survey = Self { lengths: vec![0], ..Self::default() };
        match task.build(row) {
            Err(error) => survey.findings.add(error),
            Ok(built) => {
                task.faults(row, &built).for_each(|fault| survey.findings.add(fault));
                (survey.first_row, survey.lengths[0]) = (Some(row), built.token_counts().0 as u32);
                for (name, tensor) in built.instance.tensors() {
                    let (mut shape, pad) = (tensor.shape().to_vec(), tensor.pad());
                    shape
                        .last_mut()
                        .filter(|_| pad.is_some())
                        .into_iter()
                        .for_each(|width| *width = 0);
                    let shapes = IndexMap::from([(shape, row)]);
                    survey.fields.insert(
                        name,
                        FieldSurvey { dtype: tensor.dtype(), pad, shapes, first_without: None },
                    );
                }
            }
        }
        survey
    }

    fn followed_by(mut self, later: Self) -> Self {
        for (name, field) in &mut self.fields {
            let lacking =
                later.fields.get(name).map_or(later.first_row, |field| field.first_without);
            field.first_without = field.first_without.or(lacking);
        }
        for (name, mut more) in later.fields {
            if let Some(field) = self.fields.get_mut(&name) {
                if field.dtype == DType::Bool || more.dtype.is_float() {
                    field.dtype = more.dtype;
                }
                for (shape, row) in
                    more.shapes.into_iter().take(MAX_FORMS.saturating_sub(field.shapes.len()))
                {
                    field.shapes.entry(shape).or_insert(row);
                }
            } else if self.fields.len() < MAX_FIELDS {
                more.first_without = self.first_row.or(more.first_without);
                self.fields.insert(name, more);
            }
        }
        self.findings.append(later.findings);
        self.first_row = self.first_row.or(later.first_row);
        self.lengths.extend(later.lengths);
        self
    }

    /// The rows' own faults, and those that follow from batching them as `loader` does.
    pub fn problems(&self, loader: &Loader, task: &Task) -> Problems {
        let mut problems = self.findings.problems();
        if loader.settings.batch_size.min(task.sampler.rows_per_replica()) > 1 {
            problems.extend(
                self.fields.iter().filter_map(|(name, field)| field.unstackable(name, task)),
            );
        }
        for declared in loader.fields.declared().iter().filter(|_| !self.fields.is_empty()) {
            let Some(field) = self.fields.get(&declared.name) else {
                let code = if declared.has_schema() { Code::SchemaMismatch } else { Code::NoMatch };
                let help = words::suggest(&declared.name, self.fields.keys().map(String::as_str));
                problems.push(declared.blame(Diagnostic::new(code, "no row has it").help(help)));
                continue;
            };
            if declared.has_schema() {
                let mut shapes = self.batch_shapes(field, loader, task);
                problems.extend(
                    shapes.find_map(|shape| declared.check_schema(field.dtype, &shape).err()),
                );
            }
        }
        problems
    }

    /// The shapes that a field takes over the first epoch's batches.
    fn batch_shapes(
        &self,
        field: &FieldSurvey,
        loader: &Loader,
        task: &Task,
    ) -> impl Iterator<Item = Vec<usize>> {
        let replicas = loader.topology.mesh.size_of(DP);
        let turns = (0..task.sampler.steps())
            .flat_map(move |step| (0..replicas).map(move |replica| (step, replica)));
        let batches = turns.filter_map(|(step, replica)| task.sampler.batch(0, step, replica).ok());
        batches.flat_map(move |rows| {
            let longest = rows.iter().map(|&row| self.lengths[row] as usize).max().unwrap_or(0);
            field.shapes.keys().map(move |shape| {
                let mut shape = [&[rows.len()], &shape[..]].concat();
                if let (Some(pad), Some(width)) = (field.pad, shape.last_mut()) {
                    *width = longest.max(pad.at_least);
                }
                shape
            })
        })
    }
}

impl FieldSurvey {
    fn unstackable(&self, name: &str, task: &Task) -> Option<Diagnostic> {
        let (usual, first) = self.shapes.first()?;
        let (code, row, own, other) = match (self.shapes.get_index(1), self.first_without) {
            (Some((shape, &row)), _) => (
                Code::RaggedField,
                row,
                format!("has shape {}", words::dims(shape)),
                words::dims(usual),
            ),
            (None, row) => {
                (Code::MissingField, row?, "is missing".to_owned(), "present".to_owned())
            }
        };
        let finding = disagreement(
            code,
            name,
            (&own, &format!("row {row}")),
            (&other, &format!("row {first}")),
        );
        Some(task.point_at(row, finding))
    }
}

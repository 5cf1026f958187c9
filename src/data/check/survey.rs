//! One pass over every row of a task, on all cores.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use indexmap::IndexMap;
use rayon::prelude::*;

use crate::data::check::rows::Findings;
use crate::data::{Care, Task};
use crate::device::{DType, Pad};
use crate::diagnostic::{Code, Diagnostic};
use crate::memory;
use crate::progress::Progress;

/// The first rows get every check. Of the others, some are tokenized twice.
const THOROUGH_ROWS: usize = 1000;
const COMPARED_EVERY: usize = 100;
/// Rows with ever new keys, shapes or classes must not fill the memory.
const MAX_FIELDS: usize = 256;
const MAX_FORMS: usize = 16;
pub(in crate::data) const MAX_CLASSES: usize = 64;

/// It holds nothing that points into the config, so it stays good when lines there move.
#[derive(Debug, Default)]
pub struct Survey {
    pub(in crate::data) findings: Findings,
    /// The first row that could be built.
    first_row: Option<usize>,
    pub(in crate::data) fields: IndexMap<String, FieldSurvey>,
    pub(in crate::data) rows: Vec<RowSurvey>,
    pub(in crate::data) classes: BTreeMap<i64, usize>,
    pub(in crate::data) some_row_has_eos: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub(in crate::data) struct RowSurvey {
    pub length: u32,
    pub labels: u32,
    /// Of what the row builds to, or 0 if it does not.
    fingerprint: u64,
}

#[derive(Debug)]
pub(in crate::data) struct FieldSurvey {
    pub dtype: DType,
    pub pad: Option<Pad>,
    /// The first row with each shape. `None` is a size that the batch settles.
    pub shapes: IndexMap<Vec<Option<usize>>, usize>,
    pub first_without: Option<usize>,
}

impl Survey {
    /// `None` if it was cancelled.
    pub fn run(task: &Task, progress: &Progress) -> Option<Self> {
        let mut survey = Self::default();
        match memory::room_for(task.file.len(), "checking") {
            Ok(rows) => survey.rows = rows,
            Err(refusal) => {
                survey.findings.add(refusal.at(task.config.path_at()));
                return Some(survey);
            }
        }
        let finished = task.in_rounds(task.wanted(), progress, |rows| {
            let each = rows.into_par_iter().with_max_len(16).map(|row| Self::of_row(task, row));
            survey = std::mem::take(&mut survey)
                .followed_by(each.reduce(Self::default, Self::followed_by));
        });
        finished.then(|| survey.with_duplicates(task))
    }

    fn of_row(task: &Task, row: usize) -> Self {
        let mut survey = Self { rows: vec![RowSurvey::default()], ..Self::default() };
        let care = match row {
            ..THOROUGH_ROWS => Care::Thorough,
            _ if row.is_multiple_of(COMPARED_EVERY) => Care::ComparingIds,
            _ => Care::Quick,
        };
        let read = task.read(row, care);
        let (built, columns) = match read.and_then(|it| Ok((task.build_from(row, &it, care)?, it)))
        {
            Ok(both) => both,
            Err(error) => {
                survey.findings.add(error);
                return survey;
            }
        };
        built.findings.into_iter().for_each(|finding| survey.findings.add(finding));
        let hasher = BuildHasherDefault::<DefaultHasher>::default();
        let fingerprint = if built.sequence.ids.is_empty() {
            hasher.hash_one(columns.as_slice())
        } else {
            let rejected = built.rejected.as_ref().map(|other| &other.sequence.ids);
            hasher.hash_one((&built.sequence.ids, rejected, built.class))
        };
        survey.rows[0] =
            RowSurvey { length: built.length as u32, labels: built.labels as u32, fingerprint };
        if built.dropped.is_some() {
            return survey;
        }
        survey.first_row = Some(row);
        survey.classes.extend(built.class.map(|class| (class, 1)));
        survey.some_row_has_eos = built.sequence.ids.last().is_some_and(|last| {
            ["eos", "sep"].iter().any(|role| task.recipe.special.get(role) == Some(last))
        });
        for (name, tensor) in task.collated_alone(built.instance).tensors() {
            let shapes = IndexMap::from([(tensor.settled_shape(), row)]);
            survey.fields.insert(
                name,
                FieldSurvey {
                    dtype: tensor.dtype(),
                    pad: tensor.pad(),
                    shapes,
                    first_without: None,
                },
            );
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
        for (class, count) in later.classes {
            if self.classes.len() <= MAX_CLASSES {
                *self.classes.entry(class).or_default() += count;
            }
        }
        self.findings.append(later.findings);
        self.first_row = self.first_row.or(later.first_row);
        self.some_row_has_eos |= later.some_row_has_eos;
        self.rows.extend(later.rows);
        self
    }

    fn with_duplicates(mut self, task: &Task) -> Self {
        let mut order: Vec<u32> = (0..self.rows.len() as u32).collect();
        let fingerprint = |row: u32| self.rows[row as usize].fingerprint;
        order.par_sort_unstable_by_key(|&row| (fingerprint(row), row));
        let alike = order
            .chunk_by(|&a, &b| fingerprint(a) == fingerprint(b))
            .filter(|rows| fingerprint(rows[0]) != 0);
        let mut repeats: Vec<_> =
            alike.flat_map(|rows| rows[1..].iter().map(|&row| (row, rows[0]))).collect();
        repeats.sort_unstable();
        for (row, first) in repeats {
            let finding =
                Diagnostic::new(Code::DuplicateRows, format!("row {row}: it repeats row {first}"));
            self.findings.add(task.point_at(row as usize, finding));
        }
        self
    }

    /// How many rows have each length, in `buckets` equal steps up to the longest, which it gives too.
    pub fn histogram(&self, buckets: usize) -> Option<(Vec<u64>, usize)> {
        let lengths =
            || self.rows.iter().filter(|row| row.fingerprint != 0).map(|row| row.length as usize);
        let longest = lengths().max().filter(|&longest| longest > 0)?;
        let mut counts = vec![0; buckets.min(longest + 1)];
        let buckets = counts.len();
        lengths().for_each(|length| counts[length * buckets / (longest + 1)] += 1);
        Some((counts, longest))
    }
}

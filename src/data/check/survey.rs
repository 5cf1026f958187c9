//! One pass over every row of a task, on all cores.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::OnceLock;

use indexmap::IndexMap;
use rayon::prelude::*;

use crate::data::check::rows::Findings;
use crate::data::{Care, Stats, Task, images};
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
    pub findings: Findings,
    /// The first row that could be built.
    first_row: Option<usize>,
    pub(in crate::data) fields: IndexMap<String, FieldSurvey>,
    pub(in crate::data) rows: Vec<RowSurvey>,
    pub(in crate::data) classes: BTreeMap<i64, usize>,
    pub(in crate::data) some_row_has_eos: bool,
    /// Rows so long that only a part of them was tokenized.
    pub(in crate::data) partly_read: Vec<usize>,
    stats: OnceLock<Stats>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(in crate::data) struct RowSurvey {
    pub length: u32,
    pub labels: u32,
    /// Its length before the cut.
    pub uncut: u32,
    /// What the model is given: both sides of a pair, and nothing of a row that is dropped.
    pub tokens: u32,
    /// Of what the row builds to, or 0 if it does not.
    fingerprint: u64,
}

impl RowSurvey {
    pub fn is_built(&self) -> bool {
        self.fingerprint != 0
    }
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
        let of_images = images::likely_columns();
        let has_images = task.has_images(&of_images);
        let finished = task.in_rounds(task.wanted(), progress, |rows| {
            let checks_images = has_images && rows.start < THOROUGH_ROWS;
            let _decoded = checks_images.then(|| task.file.hold(rows.clone(), &of_images));
            let each = rows.into_par_iter().with_max_len(16).map(|row| {
                let mut survey = Self::of_row(task, row);
                let fault = (checks_images && row < THOROUGH_ROWS)
                    .then(|| task.image_fault(row, &of_images));
                fault.flatten().into_iter().for_each(|fault| survey.findings.add(fault));
                survey
            });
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
        let (mut built, columns) =
            match read.and_then(|it| Ok((task.build_from(row, &it, care)?, it))) {
                Ok(both) => both,
                Err(error) => {
                    survey.findings.add(error);
                    return survey;
                }
            };
        std::mem::take(&mut built.findings).into_iter().for_each(|it| survey.findings.add(it));
        let hasher = BuildHasherDefault::<DefaultHasher>::default();
        let fingerprint = if built.sequence.ids.is_empty() {
            hasher.hash_one(columns.as_slice())
        } else {
            let rejected = built.rejected.as_ref().map(|other| &other.sequence.ids);
            hasher.hash_one((&built.sequence.ids, rejected, built.class))
        };
        survey.rows[0] = RowSurvey {
            length: built.length as u32,
            labels: built.labels as u32,
            uncut: built.uncut_length() as u32,
            tokens: built.tokens() as u32,
            fingerprint,
        };
        survey.partly_read.extend(built.sequence.has_more.then_some(row));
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
        self.partly_read.extend(later.partly_read);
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

    /// The first call may take long, to tokenize the rest of the longest rows.
    pub fn stats(&self, task: &Task) -> &Stats {
        self.stats.get_or_init(|| Stats::of(self, task))
    }

    /// Before the cut. `None` for a row that cannot be built.
    pub fn length(&self, row: usize) -> Option<u32> {
        let measured = self.stats.get().and_then(|stats| stats.long_rows.get(&row)).copied();
        measured.or(self.rows.get(row).filter(|it| it.is_built()).map(|it| it.uncut))
    }

    pub fn trained_tokens(&self, row: usize) -> Option<u32> {
        self.rows.get(row).filter(|it| it.is_built()).map(|it| it.labels)
    }
}

//! Which rows of a task to keep.

use std::ops::RangeInclusive;

use roaring::RoaringBitmap;

use super::condition::Condition;
use crate::data::{Survey, Task};
use crate::diagnostic::{Chosen, Code, Diagnostic, Result, words};
use crate::progress::Progress;

/// One reason to leave rows out.
#[derive(Clone, Debug, PartialEq)]
pub enum Exclusion {
    Finding(Chosen),
    Rows(Vec<RangeInclusive<u32>>),
    Where(Condition),
    Unless(Condition),
}

impl Exclusion {
    /// Only a finding needs the `survey`. `None` if it was cancelled.
    pub fn rows(
        &self,
        task: &Task,
        survey: Option<&Survey>,
        progress: &Progress,
    ) -> Result<Option<RoaringBitmap>> {
        Ok(match self {
            Self::Finding(chosen) => survey.and_then(|survey| {
                let rows = survey.findings.rows_with(*chosen);
                // The survey decodes only the first rows' images.
                match chosen.covers(Code::BadImage, Code::BadImage.severity()) {
                    true => Some(rows | task.image_faults(progress)?.rows_with(*chosen)),
                    false => Some(rows),
                }
            }),
            Self::Rows(ranges) => {
                let mut rows = RoaringBitmap::new();
                ranges.iter().for_each(|range| _ = rows.insert_range(range.clone()));
                if let Some(last) = rows.max().filter(|&last| last as usize >= task.file.len()) {
                    let all = words::count(task.file.len(), "row");
                    let fault = Diagnostic::new(
                        Code::BadArgument,
                        format!("there is no row {last} among {all}"),
                    );
                    return Err(fault.help("rows count from 0"));
                }
                Some(rows)
            }
            Self::Where(condition) => task.rows_where(condition, progress)?,
            Self::Unless(condition) => {
                task.rows_where(condition, progress)?.map(|kept| task.all_rows() - kept)
            }
        })
    }

    /// As `shardscope filter` takes it.
    pub fn arguments(&self) -> [String; 2] {
        let range = |range: &RangeInclusive<u32>| match range.start() == range.end() {
            true => range.start().to_string(),
            false => format!("{}-{}", range.start(), range.end()),
        };
        let (flag, value) = match self {
            Self::Finding(chosen) => ("--drop", chosen.name().to_owned()),
            Self::Rows(ranges) => ("--drop-rows", words::join(ranges.iter().map(range), ",")),
            Self::Where(condition) => ("--drop-where", condition.to_string()),
            Self::Unless(condition) => ("--where", condition.to_string()),
        };
        [flag.to_owned(), value]
    }

    pub fn of_rows(rows: &RoaringBitmap) -> Self {
        let mut rows = rows.iter();
        Self::Rows(std::iter::from_fn(|| rows.next_range()).collect())
    }
}

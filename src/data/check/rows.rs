//! Findings on many rows, grouped by what they say.

use indexmap::IndexMap;
use roaring::RoaringBitmap;

use crate::diagnostic::{Chosen, Code, Diagnostic, Problems, Severity, Subject, words};

const MAX_ROWS: usize = 10_000;
const NAMED_ROWS: usize = 8;
/// Rows that each fail in a way of their own must not flood the report.
const MAX_GROUPS_PER_CODE: usize = 8;

#[derive(Debug, Default)]
pub struct Findings {
    /// Under each code and message, its numbers aside. The empty message takes the overflow.
    groups: IndexMap<(Code, String), RowFinding>,
    /// Every row, where a group lists only its first.
    rows: IndexMap<(Code, Severity), RoaringBitmap>,
}

#[derive(Debug)]
struct RowFinding {
    first: Diagnostic,
    count: usize,
    /// Each with its line, if it is in the same file as the first.
    rows: Vec<(usize, Option<usize>)>,
}

impl Findings {
    pub fn add(&mut self, finding: Diagnostic) {
        let gist = finding
            .message
            .chars()
            .filter(|c| !c.is_ascii_digit() && *c != ',')
            .collect::<String>();
        let line = finding.location.as_ref().and_then(|at| at.line);
        let place = match finding.subject {
            Some(Subject::Row { row, .. }) => {
                self.rows.entry((finding.code, finding.severity)).or_default().insert(row as u32);
                (row, line)
            }
            _ => (0, line),
        };
        let key = (finding.code, gist.trim_end_matches('s').to_owned());
        self.merge(key, RowFinding { first: finding, count: 1, rows: vec![place] });
    }

    pub fn has(&self, code: Code) -> bool {
        self.groups.keys().any(|(found, _)| *found == code)
    }

    pub fn rows_with(&self, chosen: Chosen) -> RoaringBitmap {
        let covered =
            self.rows.iter().filter(|((code, severity), _)| chosen.covers(*code, *severity));
        covered.fold(RoaringBitmap::new(), |all, (_, rows)| all | rows)
    }

    pub fn worst_of(&self, row: usize) -> Option<Severity> {
        let of_row = self.rows.iter().filter(|(_, rows)| rows.contains(row as u32));
        of_row.map(|((_, severity), _)| *severity).min()
    }

    pub fn append(&mut self, later: Self) {
        later.groups.into_iter().for_each(|(key, group)| self.merge(key, group));
        later.rows.into_iter().for_each(|(kind, rows)| *self.rows.entry(kind).or_default() |= rows);
    }

    fn merge(&mut self, mut key: (Code, String), later: RowFinding) {
        if !self.groups.contains_key(&key)
            && self.groups.keys().filter(|(code, _)| *code == key.0).count() >= MAX_GROUPS_PER_CODE
        {
            key.1.clear();
        }
        match self.groups.get_mut(&key) {
            Some(group) => {
                group.count += later.count;
                let [earlier, other] = [&group.first, &later.first]
                    .map(|first| first.location.as_ref().map(|at| &at.file));
                let rows =
                    later.rows.iter().map(|&(row, line)| (row, line.filter(|_| earlier == other)));
                group.rows.extend(rows.take(MAX_ROWS - group.rows.len()));
            }
            None => drop(self.groups.insert(key, later)),
        }
    }

    pub fn problems(&self) -> Problems {
        self.groups.iter().map(|((_, gist), group)| group.describe(gist.is_empty())).collect()
    }
}

impl RowFinding {
    /// Its first finding, with `(and 2 more rows: 3, 8)`.
    fn describe(&self, is_overflow: bool) -> Diagnostic {
        let mut finding = self.first.clone();
        if let Some(Subject::Row { .. }) = finding.subject {
            finding.rows = self.rows[..].into();
        }
        if self.count == 1 {
            return finding;
        }
        let more =
            words::count(self.count - 1, if is_overflow { "other such row" } else { "more row" });
        let named =
            words::join(self.rows.iter().take(NAMED_ROWS).skip(1).map(|(row, _)| row), ", ");
        let rest = if self.count > NAMED_ROWS { ", ..." } else { "" };
        finding.message += &format!(" (and {more}: {named}{rest})");
        finding
    }
}

/// Faults that say the same of different rows become one.
pub fn across_rows(faults: impl IntoIterator<Item = Diagnostic>) -> Problems {
    let mut findings = Findings::default();
    faults.into_iter().for_each(|fault| findings.add(fault));
    findings.problems()
}

//! Which separator a table has. That of the file's ending wins wherever it gives a table.

use super::dialect::{Dialect, Record};

const RECORDS_READ: usize = 50;

pub struct Detected {
    pub dialect: Dialect,
    /// Another separator, under which the file would be a table with more columns.
    pub rival: Option<char>,
}

/// How the first records look under one separator.
struct Fit {
    dialect: Dialect,
    /// The records before the first that has the table's width.
    titles: usize,
    /// Of the records from there on, how many have that width, and how many do not.
    agreeing: usize,
    differing: usize,
    /// A blank line, or Excel's `sep=`, shows that the titles are no rows.
    is_set_off: bool,
}

/// `is_whole` says that `head` is all of the file.
pub fn detect(head: &[u8], is_whole: bool, usual: char, given: Option<char>) -> Detected {
    let fit = |separator| Fit::of(head, is_whole, separator);
    let usual = given.unwrap_or(usual);
    let others = [',', ';', '\t', '|'].into_iter().filter(|&it| given.is_none() && it != usual);
    let others: Vec<_> =
        others.filter_map(fit).filter(|fit| fit.agreeing >= 3 * fit.differing).collect();
    let best_other = others
        .iter()
        .filter(|fit| fit.titles == 0 || fit.is_set_off)
        .max_by_key(|fit| (fit.agreeing, fit.dialect.width));
    let as_usual = fit(usual).filter(|fit| {
        fit.agreeing >= fit.differing + fit.titles && (fit.agreeing > 1 || fit.titles == 0)
    });
    // A title may hold a comma, and a header seldom holds another table's separator.
    let dialect = match (&as_usual, best_other) {
        (Some(usual), Some(other)) if usual.titles + usual.differing > 0 => {
            if other.agreeing > usual.agreeing { other.dialect } else { usual.dialect }
        }
        (Some(fit), _) | (None, Some(fit)) => fit.dialect,
        (None, None) => Dialect::new(usual),
    };
    let is_rival =
        |fit: &&Fit| fit.differing == 0 && fit.agreeing > 1 && fit.dialect.width > dialect.width;
    Detected { dialect, rival: others.iter().find(is_rival).map(|fit| fit.dialect.separator) }
}

impl Fit {
    /// `None` if no record has two cells.
    fn of(head: &[u8], is_whole: bool, separator: char) -> Option<Self> {
        let mut dialect = Dialect::new(separator);
        let first_line = head.trim_ascii_start().split(|byte| b"\r\n".contains(byte)).next()?;
        let first_line = String::from_utf8_lossy(first_line);
        dialect.skips_space = first_line.contains(separator)
            && first_line.split(separator).skip(1).all(|cell| cell.starts_with(' '));
        let mut rest = head;
        let records = std::iter::from_fn(|| {
            let record = match is_whole {
                true => (!rest.is_empty()).then(|| dialect.record(rest)),
                false => dialect.whole_record(rest),
            }?;
            rest = &rest[record.len..];
            Some(record)
        });
        let records: Vec<_> = records.skip_while(Record::is_blank).take(RECORDS_READ).collect();
        let filled = records.iter().filter(|record| !record.is_blank());
        let widths: Vec<_> = filled.map(|record| record.cells.len()).collect();
        let count = |width| widths.iter().filter(|&&other| other == width).count();
        let width =
            widths.iter().rev().copied().filter(|&it| it > 1).max_by_key(|&it| count(it))?;
        let (titles, agreeing) = (widths.iter().position(|&it| it == width)?, count(width));
        let is_set_off =
            head.starts_with(b"sep=") || records[..=titles].iter().any(Record::is_blank);
        let differing = widths.len() - titles - agreeing;
        Some(Self {
            dialect: Dialect { width, ..dialect },
            titles,
            agreeing,
            differing,
            is_set_off,
        })
    }
}

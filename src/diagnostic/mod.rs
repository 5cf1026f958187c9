//! What went wrong, where, and how to mend it.

mod chosen;
mod code;
pub(crate) mod guard;
mod location;
mod manual;
pub(crate) mod words;

use std::fmt;
use std::path::Path;

pub(crate) use chosen::Chosen;
pub(crate) use code::{Code, Severity, Urgency};
pub(crate) use location::{Excerpt, Located, Location};

/// The result of anything that can find a fault in its input.
pub type Result<T> = std::result::Result<T, Diagnostic>;

/// A finding about the user's setup. `docs/diagnostics.md` lists the codes.
#[derive(Clone, Debug, PartialEq)]
pub struct Diagnostic {
    pub(crate) code: Code,
    pub(crate) severity: Severity,
    pub(crate) message: String,
    pub(crate) help: Option<String>,
    pub(crate) location: Option<Box<Location>>,
    pub(crate) subject: Option<Subject>,
    /// The rows that a finding stands for, each with its line if that is in the file of `location`.
    pub(crate) rows: Rows,
}

pub(crate) type Rows = std::sync::Arc<[(usize, Option<usize>)]>;

/// The thing on screen that a diagnostic is about.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Subject {
    Row {
        task: usize,
        row: usize,
    },
    Field(String),
    Tensor(String),
    Op(String),
    /// All the tensors of one.
    Layer(String),
    /// A tensor of a checkpoint or a capture.
    Recorded(String),
    Memory,
    Collectives,
    Schedule,
    Experts,
    /// One that cannot be traced.
    Model,
}

impl Diagnostic {
    /// The stable name of this kind of finding, such as `dims-mapping-reuse`.
    pub fn code(&self) -> &'static str {
        self.code.name()
    }

    /// What is wrong, in one sentence.
    pub fn message(&self) -> &str {
        &self.message
    }

    pub(crate) fn new(code: Code, message: impl Into<String>) -> Self {
        let (severity, message) = (code.severity(), message.into());
        Self {
            code,
            severity,
            message,
            help: None,
            location: None,
            subject: None,
            rows: Rows::default(),
        }
    }

    pub(crate) fn unreadable(path: &Path, error: &std::io::Error) -> Self {
        let (reason, help) = match error.kind() {
            std::io::ErrorKind::NotFound => (
                "no such file".to_owned(),
                "check the path; one in a config is relative to the config's folder",
            ),
            std::io::ErrorKind::InvalidData => {
                ("it is not UTF-8 text".to_owned(), "save the file as UTF-8")
            }
            _ if error.raw_os_error() == Some(rustix::io::Errno::MFILE.raw_os_error()) => (
                "too many files are open".to_owned(),
                "each shard stays open; raise the limit on open files with `ulimit -n`",
            ),
            _ => (error.to_string(), "name a regular file that you may read"),
        };
        Self::new(Code::UnreadableFile, format!("cannot read {}: {reason}", path.display()))
            .help(help)
    }

    pub(crate) fn help(mut self, help: impl Into<String>) -> Self {
        self.help = Some(help.into());
        self
    }

    /// Points at `location`, unless the diagnostic already points somewhere more exact.
    pub(crate) fn at(mut self, location: &Location) -> Self {
        self.location.get_or_insert_with(|| Box::new(location.clone()));
        self
    }

    pub(crate) fn about(mut self, subject: Subject) -> Self {
        self.subject = Some(subject);
        self
    }

    pub(crate) fn severity(mut self, severity: Severity) -> Self {
        self.severity = severity;
        self
    }

    /// Says what the message is about: `lm_head.weight: ...`.
    pub(crate) fn context(mut self, context: impl fmt::Display) -> Self {
        self.message = format!("{context}: {}", self.message);
        self
    }

    /// Lets one finding stand for `count` alike.
    pub(crate) fn times(mut self, count: usize, noun: &str) -> Self {
        if count > 1 {
            self.message += &format!(" (and {})", words::count(count - 1, &format!("more {noun}")));
        }
        self
    }

    pub(crate) fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}[{}] ", self.severity, self.code())?;
        if let Some(location) = &self.location {
            write!(f, "{location}: ")?;
        }
        f.write_str(&self.message)
    }
}

impl std::error::Error for Diagnostic {}

/// Findings gathered beside a result.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Problems(Vec<Diagnostic>);

impl Problems {
    pub(crate) fn push(&mut self, problem: Diagnostic) {
        if !self.0.contains(&problem) {
            self.0.push(problem);
        }
    }

    /// Records a failure and carries on without the value.
    pub(crate) fn keep<T>(&mut self, result: Result<T>) -> Option<T> {
        result.map_err(|problem| self.push(problem)).ok()
    }

    /// Errors first, and otherwise in the order found.
    pub(crate) fn sorted(mut self) -> Self {
        self.0.sort_by_key(|problem| problem.severity);
        self
    }

    /// As [`Self::sorted`], and then by how much they matter.
    pub(crate) fn by_urgency(mut self) -> Self {
        self.0.sort_by_key(|problem| (problem.severity, problem.code.urgency()));
        self
    }

    pub(crate) fn first_error(&self) -> Option<&Diagnostic> {
        self.0.iter().find(|problem| problem.is_error())
    }
}

impl std::ops::Deref for Problems {
    type Target = [Diagnostic];

    fn deref(&self) -> &[Diagnostic] {
        &self.0
    }
}

impl Extend<Diagnostic> for Problems {
    fn extend<I: IntoIterator<Item = Diagnostic>>(&mut self, problems: I) {
        problems.into_iter().for_each(|problem| self.push(problem));
    }
}

impl FromIterator<Diagnostic> for Problems {
    fn from_iter<I: IntoIterator<Item = Diagnostic>>(problems: I) -> Self {
        let mut all = Self::default();
        all.extend(problems);
        all
    }
}

impl IntoIterator for Problems {
    type Item = Diagnostic;
    type IntoIter = std::vec::IntoIter<Diagnostic>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

/// One finding for each code on each line, however many tensors or ops have it.
pub(crate) fn grouped(
    findings: impl IntoIterator<Item = Diagnostic>,
    noun: &str,
) -> Vec<Diagnostic> {
    let mut groups: indexmap::IndexMap<_, (Diagnostic, usize)> = Default::default();
    for finding in findings {
        let place = finding
            .location
            .as_ref()
            .map(|at| (at.line, at.excerpt.as_ref().map(|e| e.span.clone())));
        groups.entry((finding.code, place)).or_insert((finding, 0)).1 += 1;
    }
    groups.into_values().map(|(first, count)| first.times(count, noun)).collect()
}

//! Printing an answer as text or as JSON, and the exit status that goes with it.

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use ratatui::backend::IntoCrossterm;
use serde_json::{Value, json};

use crate::diagnostic::{Diagnostic, Problems};
use crate::layout::{Sharding, Syntax};
use crate::view::look::Look;
use crate::view::problem;
use crate::view::text::{Line, printable};

const ERRORS_FOUND: u8 = 1;
pub const COULD_NOT_RUN: u8 = 2;

/// The problems alone, if the command could not run.
pub type Outcome = Result<Answer, Problems>;

/// A command fills in whichever of `text` and `json` the [`Format`] asks for.
#[derive(Default)]
pub struct Answer {
    pub text: Vec<Line>,
    /// An object, or null for an empty one.
    pub json: Value,
    pub problems: Problems,
}

#[derive(Clone, Copy)]
pub struct Format {
    pub json: bool,
    pub width: usize,
    pub look: Look,
}

impl Format {
    pub fn new(json: bool, ascii: bool) -> Self {
        let terminal = io::stdout().is_terminal();
        let columns = terminal
            .then(crossterm::terminal::window_size)
            .and_then(Result::ok)
            .map(|size| size.columns.into());

        Self {
            json,
            width: columns.filter(|&columns| columns >= 40).unwrap_or(120),
            look: Look::new(ascii),
        }
    }

    pub fn print(self, outcome: Outcome) -> ExitCode {
        let status = match &outcome {
            Ok(answer) => answer.problems.first_error().map_or(0, |_| ERRORS_FOUND),
            Err(_) => COULD_NOT_RUN,
        };
        let written = match outcome {
            Ok(answer) if self.json => write_json(answer),
            Ok(answer) => self.write_text(answer, io::stdout().lock()),
            Err(problems) if self.json => write_json(Answer { problems, ..Answer::default() }),
            Err(problems) => {
                self.write_text(Answer { problems, ..Answer::default() }, io::stderr().lock())
            }
        };
        match written {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
                remark(&format!("shardscope: cannot write the answer: {error}"));
                COULD_NOT_RUN.into()
            }
            _ => status.into(),
        }
    }

    fn write_text(
        self,
        Answer { mut text, problems, .. }: Answer,
        to: impl Write + IsTerminal,
    ) -> io::Result<()> {
        for problem in problems.sorted() {
            text.extend((!text.is_empty()).then(Line::default));
            text.extend(problem::in_full(&problem, self.width));
        }
        let (in_colour, mut to) = (self.look.colour && to.is_terminal(), io::BufWriter::new(to));
        for line in text {
            if in_colour {
                line.spans.iter().try_for_each(|span| {
                    write!(
                        to,
                        "{}",
                        span.style.into_crossterm().apply(self.look.text(&span.content))
                    )
                })?;
            } else {
                to.write_all(self.look.text(line.to_string().trim_end()).as_bytes())?;
            }
            writeln!(to)?;
        }
        to.flush()
    }
}

/// A line on standard error. `eprintln!` would panic if that is a closed pipe.
pub fn remark(text: &str) {
    writeln!(io::stderr(), "{}", printable(text)).ok();
}

fn write_json(Answer { mut json, problems, .. }: Answer) -> io::Result<()> {
    json["diagnostics"] = problems.sorted().iter().map(diagnostic_json).collect();
    let mut to = io::BufWriter::new(io::stdout().lock());
    // JSON lets DEL and the C1 controls stand raw, but a terminal would obey them.
    for part in json.to_string().split_inclusive(char::is_control) {
        match part.chars().next_back().filter(|last| last.is_control()) {
            Some(last) => write!(to, "{}\\u{:04x}", part.trim_end_matches(last), last as u32)?,
            None => to.write_all(part.as_bytes())?,
        }
    }
    writeln!(to)?;
    to.flush()
}

fn diagnostic_json(problem: &Diagnostic) -> Value {
    let mut object = json!({
        "code": problem.code(),
        "severity": problem.severity.to_string(),
        "message": problem.message,
    });
    let at = problem.location.as_ref();
    for (key, value) in [
        ("file", at.map(|at| json!(at.file.to_string_lossy()))),
        ("line", at.and_then(|at| at.line).map(Value::from)),
        ("help", problem.help.as_deref().map(Value::from)),
    ] {
        if let Some(value) = value {
            object[key] = value;
        }
    }
    if !problem.rows.is_empty() {
        let (rows, lines): (Vec<_>, Vec<_>) = problem.rows.iter().copied().unzip();
        (object["rows"], object["lines"]) = (rows.into(), lines.into());
    }
    object
}

/// A layout in each notation that can say all of it, and null in the others.
pub fn layout_json(sharding: &Sharding) -> Value {
    let mut object = json!({"stage": sharding.submesh.stage().unwrap_or(0)});
    for syntax in Syntax::ALL {
        let printed = syntax.print(&sharding.layout, sharding.grid());
        object[syntax.key()] = printed.text.filter(|_| printed.lost.is_none()).into();
    }
    object
}

impl From<Diagnostic> for Problems {
    fn from(problem: Diagnostic) -> Self {
        [problem].into_iter().collect()
    }
}

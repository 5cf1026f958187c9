//! A launch script, followed as far as its text decides. Nothing in it is ever run.
//!
//! What only running it would tell, such as a command's output or the scheduler's variables, is
//! carried along as an unknown. It matters only if it reaches a flag that is read.

mod arithmetic;
mod commands;
mod conditions;
mod expand;
mod text;

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::rc::Rc;

use brush_parser::ast::{CompoundCommand, Program};
use brush_parser::{ParseError, Parser, ParserOptions};

pub use self::text::Word;
use self::text::{Source, Text};
use crate::config::Override;
use crate::diagnostic::{Code, Diagnostic, Location, Result, guard, words};
use crate::formats;

const MAX_BYTES: usize = 256 << 10;
const MAX_DEPTH: usize = 16;
/// The parser backtracks over every form of expansion at each level of `${a[${b[0]}]}`.
const MAX_SUBSCRIPTS: usize = 2;
/// Commands that are followed, and characters that are copied on the way.
const MAX_WORK: usize = 4_000_000;
/// The parser recurses over chains of operators, which have no limit but the file's size.
const STACK_BYTES: usize = 512 << 20;

pub struct Script {
    /// Every command that it would run, with its words expanded.
    pub commands: Vec<Vec<Word>>,
    /// Where it reads another script, which is not followed.
    pub sourced: Vec<Location>,
    /// Every variable that it sets or reads.
    pub variables: HashSet<String>,
}

/// A plain variable is an array of one.
type Variables = HashMap<String, Vec<Text>>;

struct Shell<'a> {
    source: Source<'a>,
    variables: Variables,
    /// Set from outside, and not changed by the script.
    pinned: Variables,
    functions: HashMap<String, Rc<CompoundCommand>>,
    /// Those of each function that is being followed.
    arguments: Vec<Vec<Text>>,
    script: Script,
    work: usize,
    depth: usize,
}

/// Each of `changes` gives a variable its value.
pub fn read(path: &Path, changes: &[&Override]) -> Result<Script> {
    let text = formats::read_text(path, 1)?.replace("\r\n", "\n");
    check_limits(path, &text)?;
    let follow = || {
        let mut source = Source::new(path, &text);
        let program = parse(&source)?;
        let pinned = changes.iter().map(|it| (it.key(), vec![source.given(it)])).collect();
        let mut shell = Shell {
            source,
            variables: HashMap::new(),
            pinned,
            functions: HashMap::new(),
            arguments: Vec::new(),
            script: Script { commands: Vec::new(), sourced: Vec::new(), variables: HashSet::new() },
            work: 0,
            depth: 0,
        };
        program.complete_commands.iter().try_for_each(|list| shell.list(list).map(drop))?;
        Ok(shell.script)
    };
    std::thread::scope(|scope| {
        let thread =
            std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, follow);
        let thread = thread.map_err(|error| Diagnostic::unreadable(path, &error))?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

fn parse(source: &Source) -> Result<Program> {
    let parse = || {
        let parsed = Parser::new(source.text.as_bytes(), &ParserOptions::default()).parse_program();
        Ok::<_, String>(parsed)
    };
    let end = source.text.trim_end().len().saturating_sub(1);
    let (reason, offset) = match guard::catch(parse) {
        Ok(Ok(program)) => return Ok(program),
        Ok(Err(ParseError::ParsingNear(at))) => {
            ("this is not expected here".to_owned(), source.offset(&at))
        }
        Ok(Err(ParseError::Tokenizing { inner, position })) => {
            (inner.to_string(), position.map_or(end, |at| source.offset(&at).min(end)))
        }
        _ => ("it ends before a block is closed".to_owned(), end),
    };
    Err(syntax_error(&reason, &source.locate(offset..offset + 1)))
}

fn syntax_error(reason: &str, at: &Location) -> Diagnostic {
    Diagnostic::new(Code::ConfigSyntax, format!("not a valid shell script: {reason}"))
        .at(at)
        .help("`bash -n` checks a script without running it")
}

fn over_limit(message: String, at: &Location) -> Diagnostic {
    Diagnostic::new(Code::OverLimit, message)
        .at(at)
        .help("open a script that only launches the job")
}

fn check_limits(path: &Path, text: &str) -> Result<()> {
    if text.len() > MAX_BYTES {
        let message = format!("a script may have at most {}", words::bytes(MAX_BYTES));
        return Err(over_limit(message, &Location::file(path)));
    }
    // For each open bracket, whether it is an array's subscript.
    let (mut brackets, mut blocks) = (Vec::new(), 0_usize);
    let code = text.lines().zip(1..).filter(|(line, _)| !line.trim_start().starts_with('#'));
    for (line, number) in code {
        let at = || Location::line(path, number);
        for (before, byte) in [b' '].into_iter().chain(line.bytes()).zip(line.bytes()) {
            match byte {
                b'(' | b'{' => brackets.push(false),
                b'[' => brackets.push(before.is_ascii_alphanumeric() || before == b'_'),
                b')' | b'}' | b']' => _ = brackets.pop(),
                _ => continue,
            }
            if brackets.len() > MAX_DEPTH {
                return Err(too_deep(&at()));
            } else if brackets.iter().filter(|&&is_subscript| is_subscript).count() > MAX_SUBSCRIPTS
            {
                return Err(over_limit(
                    format!("subscripts nest more than {MAX_SUBSCRIPTS} deep"),
                    &at(),
                ));
            }
        }
        for first in line.split(';').filter_map(|part| part.split_whitespace().next()) {
            blocks += usize::from(["then", "do", "case"].contains(&first));
            blocks = blocks.saturating_sub(["elif", "fi", "done", "esac"].contains(&first).into());
            if blocks > MAX_DEPTH {
                return Err(too_deep(&at()));
            }
        }
    }
    Ok(())
}

fn too_deep(at: &Location) -> Diagnostic {
    over_limit(format!("the script nests more than {MAX_DEPTH} deep"), at)
}

impl Shell<'_> {
    fn spend(&mut self, work: usize) -> Result<()> {
        self.work += work;
        let message =
            || format!("following the script takes more than {}", words::count(MAX_WORK, "step"));
        if self.work > MAX_WORK { Err(over_limit(message(), &self.source.here())) } else { Ok(()) }
    }

    fn nested<T>(&mut self, follow: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        // A function's call and its body each count.
        if self.depth > 4 * MAX_DEPTH {
            return Err(too_deep(&self.source.here()));
        }
        self.depth += 1;
        let result = follow(self);
        self.depth -= 1;
        result
    }

    /// `None` if the script has not set it.
    fn variable(&mut self, name: &str) -> Result<Option<Vec<Text>>> {
        self.script.variables.insert(name.to_owned());
        let found = self.pinned.get(name).or(self.variables.get(name)).cloned();
        self.spend(found.iter().flatten().map(|text| 1 + text.len()).sum())?;
        Ok(found)
    }
}

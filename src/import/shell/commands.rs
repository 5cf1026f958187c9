//! Commands in the order in which they would run: assignments, branches, loops and functions.

use brush_parser::ast::{
    self, AndOr, AssignmentName, AssignmentValue, Command, CommandPrefixOrSuffixItem,
    CompoundCommand, CompoundList, Pipeline, SimpleCommand,
};

use super::Shell;
use super::conditions::{Truth, both, either, matches, not};
use super::text::{Cell, Text, first_unknown, known};
use crate::diagnostic::Result;

const DECLARATIONS: [&str; 5] = ["export", "declare", "local", "readonly", "typeset"];

impl Shell<'_> {
    pub(super) fn list(&mut self, list: &CompoundList) -> Result<Truth> {
        let mut truth = Ok(true);
        for item in &list.0 {
            truth = self.pipeline(&item.0.first)?;
            for next in &item.0.additional {
                let (AndOr::And(pipeline) | AndOr::Or(pipeline)) = next;
                let (is_and, mut second) = (matches!(next, AndOr::And(_)), Err(None));
                let runs = if is_and { truth } else { not(truth) };
                self.provided(runs, |shell| shell.pipeline(pipeline).map(|it| second = it))?;
                truth = if is_and { both(truth, second) } else { either(truth, second) };
            }
        }
        Ok(truth)
    }

    fn block(&mut self, list: &CompoundList) -> Result<()> {
        self.list(list).map(drop)
    }

    fn pipeline(&mut self, pipeline: &Pipeline) -> Result<Truth> {
        let mut truth = Ok(true);
        for command in &pipeline.seq {
            self.spend(16)?;
            truth = match command {
                Command::Simple(command) => self.simple(command)?,
                Command::Compound(command, _) => self.nested(|shell| shell.compound(command))?,
                Command::ExtendedTest(test, _) => self.extended_test(&test.expr)?,
                Command::Function(function) => {
                    self.functions
                        .insert(function.fname.value.clone(), function.body.0.clone().into());
                    Ok(true)
                }
            };
        }
        Ok(if pipeline.bang { not(truth) } else { truth })
    }

    fn compound(&mut self, command: &CompoundCommand) -> Result<Truth> {
        match command {
            CompoundCommand::BraceGroup(group) => return self.list(&group.list),
            CompoundCommand::Subshell(subshell) => {
                let outer = self.variables.clone();
                self.spend(outer.values().flatten().map(|text| 1 + text.len()).sum())?;
                self.block(&subshell.list)?;
                self.variables = outer;
            }
            CompoundCommand::Arithmetic(command) => {
                self.source.cursor = self.source.offset(&command.loc.start);
                let number = self.arithmetic(&command.expr.value)?;
                return Ok(known(&number).map(|it| it != "0").ok_or(first_unknown(&number)));
            }
            CompoundCommand::IfClause(clause) => {
                let others =
                    clause.elses.iter().flatten().map(|it| (it.condition.as_ref(), &it.body));
                let mut is_reached = Ok(true);
                for (condition, body) in
                    [(Some(&clause.condition), &clause.then)].into_iter().chain(others)
                {
                    let holds = match condition.filter(|_| is_reached != Ok(false)) {
                        Some(condition) => self.list(condition)?,
                        None => Ok(true),
                    };
                    self.provided(both(is_reached, holds), |shell| shell.block(body))?;
                    is_reached = both(is_reached, not(holds));
                }
            }
            CompoundCommand::CaseClause(clause) => {
                let (value, mut is_reached) = (self.whole(&clause.value)?, Ok(true));
                for case in &clause.cases {
                    let mut holds = Ok(false);
                    for pattern in &case.patterns {
                        holds = either(holds, matches(&value, &self.whole(pattern)?));
                    }
                    self.provided(both(is_reached, holds), |shell| {
                        case.cmd.iter().try_for_each(|it| shell.block(it))
                    })?;
                    is_reached = both(is_reached, not(holds));
                }
            }
            CompoundCommand::ForClause(clause) => self.for_each(clause)?,
            CompoundCommand::WhileClause(clause) | CompoundCommand::UntilClause(clause) => {
                self.provided(Err(None), |shell| shell.block(&clause.1.list))?
            }
            CompoundCommand::ArithmeticForClause(clause) => {
                self.provided(Err(None), |shell| shell.block(&clause.body.list))?
            }
            CompoundCommand::Coprocess(_) => {}
        }
        Ok(Err(None))
    }

    fn for_each(&mut self, clause: &ast::ForClauseCommand) -> Result<()> {
        let mut values = Vec::new();
        for word in clause.values.iter().flatten() {
            values.extend(self.fields(word)?);
        }
        for value in values {
            // A glob or a brace stands for any number of words.
            let is_one = known(&value).is_some_and(|text| !text.contains(['*', '?', '{']));
            let runs = if is_one { Ok(true) } else { Err(None) };
            let why = || format!("the values of `{}` are not followed", clause.variable_name);
            let value = if is_one { value } else { vec![self.unknown(why(), 1)] };
            self.assign(&clause.variable_name, vec![value]);
            self.provided(runs, |shell| shell.block(&clause.body.list))?;
        }
        Ok(())
    }

    fn simple(&mut self, command: &SimpleCommand) -> Result<Truth> {
        let mut words = Vec::new();
        if let Some(word) = &command.word_or_name {
            words.extend(self.fields(word)?);
        }
        let name = words.first().and_then(|word| known(word)).unwrap_or_default();
        let (before, after) = (
            command.prefix.iter().flat_map(|it| &it.0),
            command.suffix.iter().flat_map(|it| &it.0),
        );
        // Assignments before a command are only that command's.
        let declares = command.word_or_name.is_none() || DECLARATIONS.contains(&&name[..]);
        for item in before.filter(|_| declares).chain(after) {
            match item {
                CommandPrefixOrSuffixItem::AssignmentWord(assignment, _) if declares => {
                    self.assignment(assignment)?
                }
                CommandPrefixOrSuffixItem::Word(word)
                | CommandPrefixOrSuffixItem::AssignmentWord(_, word) => {
                    words.extend(self.fields(word)?)
                }
                _ => {}
            }
        }
        let arguments = words.get(1..).unwrap_or_default();
        match &name[..] {
            _ if declares => return Ok(Ok(true)),
            "true" | ":" | "echo" | "printf" => return Ok(Ok(true)),
            "false" => return Ok(Ok(false)),
            "test" => return Ok(self.test(arguments)),
            "[" => return Ok(self.test(&arguments[..arguments.len().saturating_sub(1)])),
            "source" | "." => self.script.sourced.push(self.source.word(&words[0]).at),
            "unset" => arguments
                .iter()
                .filter_map(|it| known(it))
                .for_each(|it| _ = self.variables.remove(&it)),
            "let" => arguments
                .iter()
                .filter_map(|it| known(it))
                .try_for_each(|it| self.arithmetic(&it).map(drop))?,
            "read" | "mapfile" | "readarray" => {
                for variable in arguments.iter().filter_map(|it| known(it)) {
                    let input =
                        self.unknown(format!("`{variable}` is read from a file or a command"), 1);
                    self.assign(&variable, vec![vec![input]]);
                }
            }
            _ if let Some(body) = self.functions.get(&name).cloned() => {
                self.arguments.push(arguments.to_vec());
                self.nested(|shell| shell.compound(&body))?.ok();
                self.arguments.pop();
            }
            _ => self.record(words),
        }
        Ok(Err(None))
    }

    /// `eval` and `bash -c` take a whole command as one word.
    fn record(&mut self, words: Vec<Text>) {
        let mut command = Vec::new();
        for word in words {
            let text = self.source.word(&word).text;
            if !text.contains(" --") {
                command.push(self.source.word(&word));
                continue;
            }
            let is_quoting = |cell: &Cell| cell.char().is_some_and(|c| "\"'\\".contains(c));
            let bare: Text = word.into_iter().filter(|cell| !is_quoting(cell)).collect();
            let parts = bare.split(|cell| cell.is_space()).filter(|part| !part.is_empty());
            command.extend(parts.map(|part| self.source.word(part)));
        }
        self.script.commands.push(command);
    }

    fn assignment(&mut self, assignment: &ast::Assignment) -> Result<()> {
        self.source.cursor = self.source.offset(&assignment.loc.start);
        let (AssignmentName::VariableName(name) | AssignmentName::ArrayElementName(name, _)) =
            &assignment.name;
        self.source.take(&format!("{name}="));
        let mut items =
            if assignment.append { self.variable(name)?.unwrap_or_default() } else { Vec::new() };
        match &assignment.value {
            _ if matches!(assignment.name, AssignmentName::ArrayElementName(..)) => {
                items = vec![vec![self.unknown(format!("`{name}` is set item by item"), 1)]]
            }
            AssignmentValue::Scalar(word) => {
                items.resize(items.len().max(1), Text::new());
                items[0].extend(self.whole_text(&word.value)?);
            }
            AssignmentValue::Array(words) => {
                for (_, word) in words {
                    items.extend(self.fields(&ast::Word { value: word.value.clone(), loc: None })?);
                }
            }
        }
        self.assign(name, items);
        Ok(())
    }

    /// An unknown that no variable would supply is supplied by the first that holds it.
    pub(super) fn assign(&mut self, name: &str, items: Vec<Text>) {
        if let [text] = &items[..]
            && let Some(id) =
                first_unknown(text).filter(|_| !text.iter().any(|cell| cell.is_space()))
        {
            let variable = &mut self.source.unknowns[id as usize].variable;
            // A name says more than the number of an argument.
            variable.take_if(|it| text.len() == 1 && it.parse::<u32>().is_ok());
            variable.get_or_insert_with(|| name.to_owned());
        }
        self.script.variables.insert(name.to_owned());
        self.variables.insert(name.to_owned(), items);
    }
}

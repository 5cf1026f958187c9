//! The command line.

mod batch;
mod check;
mod completions;
mod diff;
mod doctor;
mod explain;
mod export;
mod filter;
mod find;
mod init;
mod layout;
mod output;
mod plan;
mod progress;
mod rows;
mod run;
mod score;
mod stats;
mod tensors;
mod trace;

use std::io::IsTerminal;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::builder::FalseyValueParser;
use clap::{Parser, Subcommand};

use self::output::{Answer, Format, Outcome};
use crate::config::Override;
use crate::data::Task;
use crate::device::DeviceChoice;
use crate::diagnostic::{Code, Diagnostic, Problems, Severity, Subject, words};
use crate::import::GPUS;
use crate::view::text::printable;
use crate::workspace::{Demo, Needs, Origin, Snapshot, Workspace};
use crate::{formats, tui};

/// Inspect a distributed training job before it runs: its batches, layouts and traced model.
#[derive(Parser)]
#[command(version, subcommand_precedence_over_arg = true)]
#[command(after_help = "Exit status: 0 no error found, 1 errors found, 2 could not run.")]
struct Arguments {
    /// A config, a job file, data, a model, a checkpoint or a capture to open in the panes [default: a demo]
    path: Option<PathBuf>,
    #[command(subcommand)]
    command: Option<Command>,
    /// Override a config key, as in loader.batch_size=4
    #[arg(long, global = true, value_name = "KEY=VALUE", value_parser = parse::<Override>)]
    set: Vec<Override>,
    /// The number of GPUs, for another framework's job file
    #[arg(long, global = true, value_name = "N")]
    gpus: Option<std::num::NonZeroU32>,
    /// Where to stack batches: auto, cpu, cuda or cuda:N [default: the config's, or auto]
    #[arg(long, global = true, value_parser = parse::<DeviceChoice>)]
    device: Option<DeviceChoice>,
    /// Print one JSON object instead of text
    #[arg(long, global = true)]
    json: bool,
    /// Draw lines and symbols in ASCII
    #[arg(long, global = true, env = "SHARDSCOPE_ASCII", value_parser = FalseyValueParser::new())]
    ascii: bool,
    /// Leave the mouse to the terminal, for selecting text; M changes this in the panes
    #[arg(long, env = "SHARDSCOPE_NO_MOUSE", value_parser = FalseyValueParser::new())]
    no_mouse: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Write a commented config for a data file and a model, or for a job file
    Init(init::Arguments),
    /// Run every check, on all of the data and the plan
    Check(check::Arguments),
    /// Print a data file's rows
    Rows(rows::Arguments),
    /// Print the batch that one rank gets at one step
    Batch(batch::Arguments),
    /// Print who gets a row, and when
    Where(find::Arguments),
    /// Count the tokens, and show the rows' lengths and what max_length cuts
    Stats(stats::Arguments),
    /// Run rows through the model, and list those with the highest loss
    Score(score::Arguments),
    /// Save the rows to a new file, without those that have a finding or a value
    Filter(filter::Arguments),
    /// Draw one tensor's layout, with no config
    Layout(layout::Arguments),
    /// Print the model's exprs, with layouts and validity
    Trace(trace::Arguments),
    /// Judge the sharding plan, and print its memory and collectives
    Plan(plan::Arguments),
    /// Run the model whole and sharded, and find the first expr at which the two differ
    Run(run::Arguments),
    /// List a checkpoint's tensors, with their chunks and placements
    Tensors(tensors::Arguments),
    /// Find where a captured job first departs from a config's prediction, or from another capture
    Diff(diff::Arguments),
    /// Print the mesh and plan as Python for torch.distributed
    Export(export::Arguments),
    /// Say what a diagnostic's code means, with an example
    Explain(explain::Arguments),
    /// Report the driver, GPUs and terminal, and test and time stacking on the GPU
    Doctor(doctor::Arguments),
    /// Print a completion script for a shell
    Completions(completions::Arguments),
}

/// What every command is given besides its own arguments.
struct Context {
    overrides: Vec<Override>,
    device: Option<DeviceChoice>,
    format: Format,
}

impl Context {
    fn workspace(&self, path: PathBuf) -> Workspace {
        Workspace::new(Origin::guess(path), self.overrides.clone(), self.device)
    }

    fn load(&self, path: PathBuf, needs: Needs) -> Result<Snapshot, Problems> {
        let snapshot = self.workspace(path).load(needs).outcome?;
        // The process ends soon, and freeing a large plan would take a tenth of its time.
        std::mem::forget(snapshot.plan.clone());
        Ok(snapshot)
    }

    /// Fails if no model is traced, unless the config declares tensors or ops and those `suffice`.
    fn load_model(&self, path: PathBuf, needs: Needs, suffice: bool) -> Result<Snapshot, Problems> {
        // A JSON file is taken for data, and only reading it as that tells what it is.
        let needs = if needs == Needs::Plan
            && formats::has_ending(&path, "json")
            && matches!(Origin::guess(path.clone()), Origin::Data(_))
        {
            Needs::Both
        } else {
            needs
        };
        let mut snapshot = self.load(path, needs)?;
        let plan = &snapshot.plan;
        if plan.graph.has_model()
            || (suffice && plan.annotations.tensors.len() + plan.annotations.ops.len() > 0)
        {
            return Ok(snapshot);
        }
        let is_the_cause = |problem: &Diagnostic| problem.subject == Some(Subject::Model);
        let as_error = |problem: Diagnostic| {
            if is_the_cause(&problem) { problem.severity(Severity::Error) } else { problem }
        };
        snapshot.problems =
            snapshot.problems.into_iter().map(as_error).collect::<Problems>().sorted();
        if snapshot.problems.first_error().is_none() {
            let absent = Diagnostic::new(Code::BadArgument, "there is no model to trace");
            snapshot.problems.push(absent.help("set `path` under [model]"));
        }
        Err(snapshot.problems)
    }
}

/// Runs the `shardscope` command on the process's arguments.
pub fn main() -> ExitCode {
    let Arguments { path, command, mut set, gpus, device, json, ascii, no_mouse } =
        match Arguments::try_parse() {
            Ok(arguments) => arguments,
            Err(error) => return usage(&error),
        };
    // Every shard of a dataset stays open, and the usual limit is 1,024 files.
    rlimit::increase_nofile_limit(1 << 16).ok();
    set.extend(gpus.and_then(|count| Override::parse(&format!("{GPUS}={count}"), "--gpus").ok()));
    let context = Context { overrides: set, device, format: Format::new(json, ascii) };
    if command.is_some() {
        // The panes have their own way of ending on a signal.
        formats::discard_unfinished_on_signals().ok();
    }
    let outcome = match command {
        Some(Command::Init(arguments)) => init::run(arguments, &context),
        Some(Command::Check(arguments)) => check::run(arguments, &context),
        Some(Command::Rows(arguments)) => rows::run(arguments, &context),
        Some(Command::Batch(arguments)) => batch::run(arguments, &context),
        Some(Command::Where(arguments)) => find::run(arguments, &context),
        Some(Command::Stats(arguments)) => stats::run(arguments, &context),
        Some(Command::Score(arguments)) => score::run(arguments, &context),
        Some(Command::Filter(arguments)) => filter::run(arguments, &context),
        Some(Command::Layout(arguments)) => layout::run(arguments, &context),
        Some(Command::Trace(arguments)) => trace::run(arguments, &context),
        Some(Command::Plan(arguments)) => plan::run(arguments, &context),
        Some(Command::Run(arguments)) => run::run(arguments, &context),
        Some(Command::Tensors(arguments)) => tensors::run(arguments, &context),
        Some(Command::Diff(arguments)) => diff::run(arguments, &context),
        Some(Command::Export(arguments)) => export::run(arguments, &context),
        Some(Command::Explain(arguments)) => explain::run(arguments, &context),
        Some(Command::Doctor(arguments)) => doctor::run(arguments, &context),
        Some(Command::Completions(arguments)) => completions::run(arguments),
        None => return open(path, !no_mouse, &context),
    };
    context.format.print(outcome)
}

/// clap quotes the arguments as they are, and a file's name may hold an escape sequence.
fn usage(error: &clap::Error) -> ExitCode {
    if std::env::args_os().any(|word| word.to_string_lossy().contains(char::is_control)) {
        error.render().to_string().lines().for_each(output::remark);
    } else {
        error.print().ok();
    }
    (error.exit_code() as u8).into()
}

/// The panes, or where there is no terminal for them, the report of `check`.
fn open(path: Option<PathBuf>, has_mouse: bool, context: &Context) -> ExitCode {
    let (path, demo) = match path.ok_or_else(Demo::unpack) {
        Ok(path) => (path, None),
        Err(Ok(demo)) => (demo.config(), Some(demo)),
        Err(Err(error)) => return context.format.print(Err(error.into())),
    };
    let status = if context.format.json
        || !std::io::stdout().is_terminal()
        || !std::io::stdin().is_terminal()
    {
        context
            .format
            .print(check::run(check::Arguments { config: path, deny: Vec::new() }, context))
    } else {
        let options =
            tui::Options { is_demo: demo.is_some(), has_mouse, look: context.format.look };
        match tui::run(context.workspace(path), options) {
            Ok(Ok(status)) => status.into(),
            Ok(Err(reason)) => context.format.print(Err(reason.into())),
            Err(error) => {
                output::remark(&format!("shardscope: the terminal failed: {error}"));
                output::COULD_NOT_RUN.into()
            }
        }
    };
    // A worker may be in the middle of a download or a save.
    formats::discard_unfinished();
    if let Some(folder) = demo.and_then(Demo::close) {
        output::remark(&format!("Your changes to the demo are kept in {}", folder.display()));
    }
    status
}

/// The task of that name, or the first.
fn task<'a>(snapshot: &'a Snapshot, name: Option<&str>) -> Result<&'a Task, Problems> {
    let tasks = &snapshot.loader.as_ref().map_err(|_| snapshot.problems.clone())?.tasks;
    let fault = match name.filter(|_| !tasks.is_empty()) {
        Some(name) => Diagnostic::new(Code::BadArgument, "there is no such task")
            .help(words::suggest(name, tasks.iter().map(|task| &task.config.name[..]))),
        None => Diagnostic::new(Code::BadArgument, "there is no data")
            .help("add a [[task]] with a path"),
    };
    tasks.iter().find(|task| name.is_none_or(|name| task.config.name == name)).ok_or(fault.into())
}

/// For clap.
fn range(text: &str) -> Result<RangeInclusive<u32>, &'static str> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let ends = first.trim().parse().ok().zip(last.trim().parse().ok());
    let range = ends.map(|(first, last)| first..=last).filter(|range| !range.is_empty());
    range.ok_or("expected a number, or a range such as 20-29")
}

/// For clap, which wants a plain message.
fn parse<T: std::str::FromStr<Err = Diagnostic>>(text: &str) -> Result<T, String> {
    text.parse().map_err(|error: Diagnostic| printable(&error.message))
}

//! What can be typed after `:`.

use super::navigate;
use crate::config::Override;
use crate::data::Cursor;
use crate::diagnostic::{Subject, words};
use crate::plan::Mark;
use crate::tui::app::{App, Effect};
use crate::tui::base::event::PaneId;
use crate::tui::panes::graph::debug::state::parse_breakpoint;
use crate::tui::panes::layout;

/// Each command's word, and how it goes on.
pub const COMMANDS: [(&str, &str); 15] = [
    ("set", "KEY=VALUE: a what-if; the file stays as it is"),
    ("unset", "drop every what-if, or one KEY's"),
    ("step", "N: go to a step"),
    ("log-step", "N: go to a step as the job's log numbers it"),
    ("rank", "N: go to a rank"),
    ("row", "N: go to a row"),
    ("module", "NAME: go to a module or an expr"),
    ("tensor", "NAME: go to a tensor's layout"),
    ("task", "NAME: go to a task's rows"),
    ("epoch", "N: go to an epoch"),
    ("break", "GLOB, collective, nan or divergence: a breakpoint"),
    ("slice", "0, 4:8: pick the values that the debugger shows"),
    ("minus", "N: show differences from rank N, and not from the unsharded run"),
    ("save", "FILE: write them as .safetensors or .npy"),
    ("quit", "end the program"),
];

/// Something to tell the user, if anything; or why nothing was done.
type Reply = Result<Option<String>, String>;

pub fn run(app: &mut App, text: &str) -> Reply {
    let text = text.trim();
    let (word, rest) = text.split_once(' ').unwrap_or((text, ""));
    match (word.to_lowercase().as_str(), rest.trim()) {
        ("", _) => {}
        (_, rest) if word.contains('=') || rest.starts_with('=') => set(app, text)?,
        ("set", rest) => set(app, rest)?,
        ("unset", key) => unset(app, key)?,
        ("step" | "log-step" | "rank" | "epoch" | "row", _) => go_to_numbers(app, text)?,
        ("module", name) => go_to_module(app, name)?,
        ("tensor", name) => go_to_tensor(app, name)?,
        ("task", name) => {
            let tasks = app.answers.tasks();
            let task = find("task", name, tasks.iter().map(|task| &task.config.name[..]))?;
            navigate::jump_to_subject(app, Subject::Row { task, row: 0 });
        }
        ("break", what) => return toggle_breakpoint(app, what).map(Some),
        ("slice", slice) => {
            (app.in_view, app.panes.graph.debugger.slice) = (PaneId::Graph, slice.to_owned())
        }
        ("minus", rank) => {
            let other = Some(rank).filter(|rank| !rank.is_empty()).map(|rank| {
                rank.parse()
                    .ok()
                    .filter(|&rank: &usize| rank < app.answers.ranks())
                    .ok_or(format!("there is no rank {rank}"))
            });
            app.in_view = PaneId::Graph;
            app.panes.graph.debugger.subtract(other.transpose()?);
        }
        ("save", _) if app.panes.graph.debugger.ran(&app.answers).is_none() => {
            return Err("nothing has been run yet: u runs to the selected expr".to_owned());
        }
        ("save", file) => {
            (app.in_view, app.panes.graph.debugger.save_to) = (PaneId::Graph, Some(file.into()))
        }
        ("q" | "quit", _) => app.effects.push(Effect::Exit(Ok(0))),
        _ => {
            let known = words::nearest(word, COMMANDS.map(|(word, _)| word));
            let help =
                known.map_or("a what-if is KEY=VALUE".into(), |word| format!("try `{word}`"));
            return Err(format!("`{word}` is no command; {help}"));
        }
    }
    Ok(None)
}

fn set(app: &mut App, text: &str) -> Result<(), String> {
    let what_if = Override::parse(text, "what-if").map_err(|error| error.message)?;
    app.what_ifs.retain(|earlier| earlier.key() != what_if.key());
    app.what_ifs.push(what_if);
    app.reload();
    Ok(())
}

fn unset(app: &mut App, key: &str) -> Result<(), String> {
    if key.is_empty() {
        app.what_ifs.clear();
    } else {
        let keys: Vec<_> = app.what_ifs.iter().map(Override::key).collect();
        app.what_ifs.remove(find("what-if", key, keys.iter().map(String::as_str))?);
    }
    app.reload();
    Ok(())
}

/// Says what it did.
fn toggle_breakpoint(app: &mut App, text: &str) -> Result<String, String> {
    let breakpoint = parse_breakpoint(text, app.origin.path(), &app.answers)?;
    let is_set = app.panes.graph.debugger.toggle_breakpoint(breakpoint);
    app.in_view = PaneId::Graph;
    Ok(format!("the breakpoint on {text} is {}", if is_set { "set" } else { "removed" }))
}

/// Follows pairs such as `step 500 rank 3`.
fn go_to_numbers(app: &mut App, text: &str) -> Result<(), String> {
    let usage =
        || format!("cannot go to `{text}`: write step, rank, epoch or row, and then a number");
    for pair in text.split_whitespace().collect::<Vec<_>>().chunks(2) {
        let [what, number] = pair else { return Err(usage()) };
        let number: usize = number.replace([',', '_'], "").parse().map_err(|_| usage())?;
        let below = |count: usize| match count.checked_sub(1) {
            Some(last) if number <= last => Ok(number),
            Some(last) => Err(format!("there is no {what} {number}: the last is {last}")),
            None => Err(format!("there is no {what} to go to")),
        };
        match what.to_lowercase().as_str() {
            "step" => app.selection.cursor.step = below(app.answers.steps())?,
            "log-step" => {
                let loader = app.answers.loader().ok_or("there is no step to go to")?;
                let found = loader.at_log_step(number, Cursor { micro: 0, ..app.scene().cursor() });
                let checked = found.and_then(|cursor| loader.check(cursor).map(|()| cursor));
                app.selection.cursor = checked.map_err(|error| error.message)?;
            }
            "rank" => app.selection.cursor.rank = below(app.answers.ranks())?,
            "epoch" => app.selection.cursor.epoch = number,
            "row" => {
                let (task, rows) = app
                    .panes
                    .data
                    .task(&app.scene())
                    .map_or((0, 0), |task| (task.index, task.file.len()));
                navigate::jump_to_subject(app, Subject::Row { task, row: below(rows)? });
            }
            _ => return Err(usage()),
        }
    }
    Ok(())
}

fn go_to_module(app: &mut App, wanted: &str) -> Result<(), String> {
    let names = app.panes.graph.names(&app.scene());
    let name = names[find("module", wanted, names.iter().copied())?].to_owned();
    navigate::jump_to(app, PaneId::Graph);
    navigate::with_panes(app, |panes, scene| panes.graph.reveal(Mark::of_expr(name), scene));
    Ok(())
}

fn go_to_tensor(app: &mut App, wanted: &str) -> Result<(), String> {
    let all = layout::subjects(&app.scene());
    let index = find("tensor", wanted, all.iter().map(|(name, _)| &name[..]))?;
    app.selection.subject = Some(all[index].1.clone());
    navigate::jump_to(app, PaneId::Layout);
    Ok(())
}

/// The one that has this name, or else the first whose last dotted parts it is.
fn find<'a>(
    noun: &str,
    wanted: &str,
    names: impl Iterator<Item = &'a str> + Clone,
) -> Result<usize, String> {
    let ending = format!(".{wanted}");
    let exact = names.clone().position(|name| name == wanted);
    exact.or_else(|| names.clone().position(|name| name.ends_with(&ending))).ok_or_else(|| {
        let near = words::nearest(wanted, names).map(|near| format!("; did you mean `{near}`?"));
        format!("there is no {noun} `{wanted}`{}", near.unwrap_or_default())
    })
}

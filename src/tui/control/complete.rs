//! What a half-typed command could become.

use indexmap::IndexSet;

use super::command::COMMANDS;
use crate::config::key_part;
use crate::diagnostic::words;
use crate::graph::Action;
use crate::tui::app::App;
use crate::tui::panes::layout;
use crate::tui::prompt::Candidate;

/// Those that start with what is typed come first, and then those that hold it.
pub fn candidates(app: &App, text: &str) -> Vec<Candidate> {
    let text = text.trim_start();
    let (word, typed) = text.split_once(' ').unwrap_or(("", text));
    let bare = |name: &str| (name.to_owned(), String::new());
    let options: Vec<_> = match word {
        "" => {
            let commands = COMMANDS.map(|(word, about)| (format!("{word} "), about.to_owned()));
            commands.into_iter().chain(keys(app)).collect()
        }
        "set" => keys(app),
        "unset" => app.what_ifs.iter().map(|what_if| bare(&what_if.key())).collect(),
        "module" => app.panes.graph.names(&app.scene()).into_iter().map(bare).collect(),
        "break" => {
            let events = ["collective", "nan", "divergence"].map(str::to_owned);
            events.into_iter().chain(module_globs(app)).map(|name| bare(&name)).collect()
        }
        "tensor" => layout::subjects(&app.scene()).iter().map(|(name, _)| bare(name)).collect(),
        "task" => app.answers.tasks().iter().map(|task| bare(&task.config.name)).collect(),
        _ => Vec::new(),
    };
    // Once the value is being typed, the key stays listed with the value that it has now.
    let typed = typed.split_inclusive('=').next().unwrap_or_default().to_lowercase();
    let mut found: Vec<_> = options
        .into_iter()
        .filter_map(|(name, about)| Some((name.to_lowercase().find(&typed)? > 0, name, about)))
        .collect();
    found.sort_by_key(|(is_inside, ..)| *is_inside);
    let whole = |(_, name, about): (bool, String, String)| Candidate {
        text: if word.is_empty() { name } else { format!("{word} {name}") },
        about,
    };
    found.into_iter().map(whole).collect()
}

/// Every key that takes a value, with the one that it has.
fn keys(app: &App) -> Vec<(String, String)> {
    let settings = app.answers.snapshot().map_or(&[][..], |snapshot| &snapshot.settings);
    let known = settings.iter().filter(|setting| !setting.is_table).map(|setting| {
        let now = setting.value.as_ref().map(|value| format!("now {value}"));
        (format!("{}=", setting.key), now.unwrap_or_default())
    });
    let styles = module_globs(app).into_iter().map(|glob| format!("plan.{}", key_part(&glob)));
    let unset = styles.filter(|key| settings.iter().all(|setting| setting.key != *key));
    known.chain(unset.map(|key| (key + "=", "a style, such as colwise".to_owned()))).collect()
}

/// The modules, with a `*` for the layer's number.
fn module_globs(app: &App) -> IndexSet<String> {
    let exprs = app.answers.snapshot().into_iter().flat_map(|snapshot| snapshot.plan.graph.exprs());
    let modules = exprs.filter(|(_, expr)| matches!(expr.action, Action::Module { .. }));
    modules.map(|(_, expr)| words::unnumbered(&expr.name)).collect()
}

//! Hands keys, pastes and clicks to the overlay that is open, or else to the key table.

use crossterm::event::{Event as Input, KeyCode, KeyEvent, KeyEventKind, KeyModifiers};

use super::act::act;
use super::complete::candidates;
use super::{command, keymap, navigate, tour};
use crate::tui::app::{App, Overlay};
use crate::tui::base::action::Action;
use crate::tui::base::event::Event;
use crate::tui::base::keys;
use crate::tui::base::list::moved;
use crate::tui::demo::scenarios::SCENARIOS;
use crate::tui::prompt::Prompt;

pub fn on(app: &mut App, event: Input) {
    match event {
        Input::Key(key) if key.kind == KeyEventKind::Release => {}
        // A terminal sends Alt as Esc, so Esc and a quick key arrive like this. Nothing uses Alt.
        Input::Key(key @ KeyEvent { code: KeyCode::Char(_), .. })
            if key.modifiers.contains(KeyModifiers::ALT) =>
        {
            press(app, KeyCode::Esc.into());
            press(app, KeyEvent { modifiers: key.modifiers - KeyModifiers::ALT, ..key });
        }
        Input::Key(key) => press(app, key),
        Input::Paste(text) => match std::mem::take(&mut app.overlay) {
            Overlay::Prompt(mut prompt) => {
                prompt.paste(&text, &|typed| candidates(app, typed));
                app.overlay = Overlay::Prompt(prompt);
            }
            other => app.overlay = other,
        },
        Input::Mouse(mouse) => {
            if let Some(action) = app.targets.action(mouse) {
                app.notice = None;
                match std::mem::take(&mut app.overlay) {
                    Overlay::None => act(app, action),
                    Overlay::Menu(selected) => act_in_menu(app, selected, action),
                    Overlay::Help(_) => {}
                    typing @ Overlay::Prompt(_) => app.overlay = typing,
                }
            }
        }
        Input::Resize(width, height) => app.size = (width, height).into(),
        _ => {}
    }
}

fn press(app: &mut App, key: KeyEvent) {
    app.notice = None;
    let action = keys::action(&keymap::table(app), key.into());
    if let Some(action @ (Action::Quit | Action::Suspend)) = &action
        && key.modifiers == KeyModifiers::CONTROL
    {
        return act(app, action.clone());
    }
    match (std::mem::take(&mut app.overlay), action) {
        (Overlay::Prompt(prompt), _) => press_in_prompt(app, prompt, key),
        (Overlay::Help(page), Some(Action::Help)) if page + 1 < keymap::help_pages(app).len() => {
            app.overlay = Overlay::Help(page + 1)
        }
        (Overlay::Menu(selected), action) => {
            if let Some(action) = keys::action(&keymap::menu(), key.into()).or(action) {
                act_in_menu(app, selected, action);
            }
        }
        (Overlay::None, Some(action)) => {
            tour::stay(app, &action);
            act(app, action)
        }
        _ => {}
    }
}

fn press_in_prompt(app: &mut App, mut prompt: Prompt, key: KeyEvent) {
    match key.code {
        KeyCode::Enter => submit(app, &prompt),
        KeyCode::Esc => {}
        _ => {
            prompt.press(key, &app.history, &|typed| candidates(app, typed));
            app.overlay = Overlay::Prompt(prompt);
        }
    }
}

fn submit(app: &mut App, prompt: &Prompt) {
    let text = prompt.input.value();
    let reply = Some(text.to_owned()).filter(|text| !text.is_empty());
    match prompt.question {
        Some(question) => navigate::send(app, question.asker, Event::Replied(question, reply)),
        None => {
            app.history.retain(|earlier| earlier != text);
            app.history.extend(reply);
            app.notice = command::run(app, text).unwrap_or_else(Some);
        }
    }
}

/// What the menu has no use for closes it, and goes to the panes.
fn act_in_menu(app: &mut App, selected: usize, action: Action) {
    match action {
        Action::Pane(Event::Lines(by)) => {
            app.overlay = Overlay::Menu(moved(selected, by, SCENARIOS.len()))
        }
        Action::Pane(Event::Open) => act(app, Action::Scenario(selected)),
        Action::Back | Action::Menu => {}
        _ => {
            tour::stay(app, &action);
            act(app, action)
        }
    }
}

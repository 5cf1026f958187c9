//! The line at the bottom, on which commands and searches are typed.

mod command;
mod complete;

use crossterm::event::{Event, KeyCode, KeyEvent};
use tui_input::backend::crossterm::EventHandler;
use tui_input::{Input, InputRequest};

pub use command::run;
pub use complete::Candidate;

use super::app::{App, Overlay};
use super::panes::{self, Pane};
use super::search::Pick;

const MAX_BYTES: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    Command,
    Search,
    Filter,
}

pub struct Prompt {
    pub purpose: Purpose,
    pub input: Input,
    /// For the text as it was last typed. Tab goes through them without narrowing them.
    pub candidates: Vec<Candidate>,
    pub chosen: Option<usize>,
    /// How many commands ago the text is from.
    recalled: usize,
}

pub fn open(app: &mut App, purpose: Purpose) {
    let mut prompt =
        Prompt { purpose, input: Input::default(), candidates: vec![], chosen: None, recalled: 0 };
    prompt.offer(app);
    app.overlay = Overlay::Prompt(prompt);
}

impl Prompt {
    fn offer(&mut self, app: &App) {
        if self.purpose == Purpose::Command {
            (self.candidates, self.chosen) = (complete::candidates(app, self.input.value()), None);
        }
    }

    /// Puts itself back on screen, unless the key ends it.
    pub fn press(mut self, app: &mut App, key: KeyEvent) {
        match key.code {
            KeyCode::Enter => return submit(app, self.purpose, self.input.value()),
            KeyCode::Esc => return,
            KeyCode::Tab => self.choose(app, 1),
            KeyCode::BackTab => self.choose(app, -1),
            KeyCode::Up | KeyCode::Down if self.purpose == Purpose::Command => {
                let by = if key.code == KeyCode::Up { 1 } else { -1 };
                self.recalled = self.recalled.saturating_add_signed(by).min(app.history.len());
                let earlier = app.history.get(app.history.len() - self.recalled);
                self.input = Input::new(earlier.cloned().unwrap_or_default());
                self.offer(app);
            }
            KeyCode::Char(_) if self.input.value().len() >= MAX_BYTES => {}
            _ => {
                if self.input.handle_event(&Event::Key(key)).is_some_and(|change| change.value) {
                    self.offer(app);
                }
            }
        }
        app.overlay = Overlay::Prompt(self);
    }

    /// A pasted line end submits nothing.
    pub fn paste(mut self, app: &mut App, text: &str) {
        let text = text.trim_end_matches(['\r', '\n']);
        let room = MAX_BYTES.saturating_sub(self.input.value().len());
        for c in text[..text.floor_char_boundary(room)].chars() {
            self.input.handle(InputRequest::InsertChar(if c.is_control() { ' ' } else { c }));
        }
        self.offer(app);
        app.overlay = Overlay::Prompt(self);
    }

    fn choose(&mut self, app: &App, by: isize) {
        let next = self.chosen.map_or(by.min(0), |chosen| chosen as isize + by);
        let Some(index) = next.checked_rem_euclid(self.candidates.len() as isize) else { return };
        self.input = Input::new(self.candidates[index as usize].text.clone());
        self.chosen = Some(index as usize);
        if self.candidates.len() == 1 {
            self.offer(app);
        }
    }
}

fn submit(app: &mut App, purpose: Purpose, text: &str) {
    let wanted = Some(text.to_owned()).filter(|text| !text.is_empty());
    match purpose {
        Purpose::Command => {
            app.history.retain(|earlier| earlier != text);
            app.history.extend(wanted);
            app.notice = run(app, text).unwrap_or_else(Some);
        }
        Purpose::Search if app.pane == Pane::Graph => {
            app.selection.search = wanted;
            panes::graph::next_match(app, 0);
        }
        Purpose::Search => (app.pane, app.selection.pick) = (Pane::Data, wanted.map(Pick::Search)),
        Purpose::Filter => (app.pane, app.selection.pick) = (Pane::Data, wanted.map(Pick::Filter)),
    }
}

//! The line at the bottom, on which commands and searches are typed.

use crossterm::event::{Event, KeyCode, KeyEvent};
use tui_input::backend::crossterm::EventHandler;
use tui_input::{Input, InputRequest};

use super::base::event::Question;

const MAX_BYTES: usize = 4096;

pub struct Candidate {
    /// The whole line.
    pub text: String,
    pub about: String,
}

/// Gives what a half-typed command could become.
pub type Complete<'a> = &'a dyn Fn(&str) -> Vec<Candidate>;

#[derive(Default)]
pub struct Prompt {
    /// `None` for a command.
    pub question: Option<Question>,
    pub input: Input,
    /// For the text as it was last typed. Tab goes through them without narrowing them.
    pub candidates: Vec<Candidate>,
    pub chosen: Option<usize>,
    /// How many commands ago the text is from.
    recalled: usize,
}

impl Prompt {
    pub fn for_command(complete: Complete) -> Self {
        Self { candidates: complete(""), ..Self::default() }
    }

    pub fn for_question(question: Question, typed: String) -> Self {
        Self { question: Some(question), input: Input::new(typed), ..Self::default() }
    }

    fn offer(&mut self, complete: Complete) {
        if self.question.is_none() {
            (self.candidates, self.chosen) = (complete(self.input.value()), None);
        }
    }

    pub fn press(&mut self, key: KeyEvent, history: &[String], complete: Complete) {
        match key.code {
            KeyCode::Tab => self.choose(1, complete),
            KeyCode::BackTab => self.choose(-1, complete),
            KeyCode::Up | KeyCode::Down if self.question.is_none() => {
                let by = if key.code == KeyCode::Up { 1 } else { -1 };
                self.recalled = self.recalled.saturating_add_signed(by).min(history.len());
                let earlier = history.get(history.len() - self.recalled);
                self.input = Input::new(earlier.cloned().unwrap_or_default());
                self.offer(complete);
            }
            KeyCode::Char(_) if self.input.value().len() >= MAX_BYTES => {}
            _ => {
                if self.input.handle_event(&Event::Key(key)).is_some_and(|change| change.value) {
                    self.offer(complete);
                }
            }
        }
    }

    /// A pasted line end submits nothing.
    pub fn paste(&mut self, text: &str, complete: Complete) {
        let text = text.trim_end_matches(['\r', '\n']);
        let room = MAX_BYTES.saturating_sub(self.input.value().len());
        for c in text[..text.floor_char_boundary(room)].chars() {
            self.input.handle(InputRequest::InsertChar(if c.is_control() { ' ' } else { c }));
        }
        self.offer(complete);
    }

    fn choose(&mut self, by: isize, complete: Complete) {
        let next = self.chosen.map_or(by.min(0), |chosen| chosen as isize + by);
        let Some(index) = next.checked_rem_euclid(self.candidates.len() as isize) else { return };
        self.input = Input::new(self.candidates[index as usize].text.clone());
        self.chosen = Some(index as usize);
        if self.candidates.len() == 1 {
            self.offer(complete);
        }
    }
}

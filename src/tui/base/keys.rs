//! The type of every key table. Dispatch, the help and the footer's hints all read it.

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Key {
    Char(char),
    Control(char),
    Named(KeyCode),
}

pub const UP: [Key; 2] = [Key::Named(KeyCode::Up), Key::Char('k')];
pub const DOWN: [Key; 2] = [Key::Named(KeyCode::Down), Key::Char('j')];
pub const LEFT: [Key; 2] = [Key::Named(KeyCode::Left), Key::Char('h')];
pub const RIGHT: [Key; 2] = [Key::Named(KeyCode::Right), Key::Char('l')];
pub const ENTER: [Key; 1] = [Key::Named(KeyCode::Enter)];
pub const ESC: [Key; 1] = [Key::Named(KeyCode::Esc)];

impl From<char> for Key {
    fn from(letter: char) -> Self {
        Self::Char(letter)
    }
}

impl From<KeyCode> for Key {
    fn from(code: KeyCode) -> Self {
        code.as_char().map_or(Self::Named(code), Self::Char)
    }
}

impl From<KeyEvent> for Key {
    fn from(event: KeyEvent) -> Self {
        match event.code {
            KeyCode::Char(letter) if event.modifiers == KeyModifiers::CONTROL => {
                Self::Control(letter)
            }
            code => code.into(),
        }
    }
}

/// Bindings that the help lists under one title. A key table is a list of these.
pub struct KeySection<A> {
    pub title: &'static str,
    pub bindings: Vec<Binding<A>>,
}

/// One line of the help. With no keys, it only tells of a command for the prompt.
pub struct Binding<A> {
    pub label: &'static str,
    pub meaning: &'static str,
    keys: Vec<(Key, A)>,
    hint: Option<Hint>,
    is_active: bool,
    works_in_any_pane: bool,
}

#[derive(Clone, Copy)]
pub struct Hint {
    pub label: &'static str,
    pub text: &'static str,
    pub place: HintPlace,
}

/// The footer drops hints from its end when it is short of room, but never a pinned one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum HintPlace {
    Early,
    InTableOrder,
    Late,
    Last,
    Pinned,
}

impl<A> Binding<A> {
    pub fn new(label: &'static str, meaning: &'static str) -> Self {
        Self {
            label,
            meaning,
            keys: Vec::new(),
            hint: None,
            is_active: true,
            works_in_any_pane: false,
        }
    }

    pub fn on(mut self, keys: impl IntoIterator<Item: Into<Key>>, action: A) -> Self
    where
        A: Clone,
    {
        self.keys.extend(keys.into_iter().map(|key| (key.into(), action.clone())));
        self
    }

    /// While this is false, the keys are left to later bindings and there is no hint.
    pub fn when(self, is_active: bool) -> Self {
        Self { is_active, ..self }
    }

    pub fn in_any_pane(self) -> Self {
        Self { works_in_any_pane: true, ..self }
    }

    pub fn hint(self, label: &'static str, text: &'static str) -> Self {
        Self { hint: Some(Hint { label, text, place: HintPlace::InTableOrder }), ..self }
    }

    /// Of several hints for one binding, the last whose condition holds is shown.
    pub fn hint_if(self, condition: bool, label: &'static str, text: &'static str) -> Self {
        if condition { self.hint(label, text) } else { self }
    }

    pub fn placed(self, place: HintPlace) -> Self {
        Self { hint: self.hint.map(|hint| Hint { place, ..hint }), ..self }
    }
}

impl<A> KeySection<A> {
    pub fn new(title: &'static str, bindings: impl Into<Vec<Binding<A>>>) -> Self {
        Self { title, bindings: bindings.into() }
    }

    /// The same keys with other actions, so that tables of different owners can be joined.
    pub fn rebound<B>(self, action: impl Fn(Key) -> B) -> KeySection<B> {
        let rebind = |binding: Binding<A>| Binding {
            label: binding.label,
            meaning: binding.meaning,
            keys: binding.keys.into_iter().map(|(key, _)| (key, action(key))).collect(),
            hint: binding.hint,
            is_active: binding.is_active,
            works_in_any_pane: binding.works_in_any_pane,
        };
        KeySection { title: self.title, bindings: self.bindings.into_iter().map(rebind).collect() }
    }

    pub fn out_of_view(mut self) -> Self {
        for binding in &mut self.bindings {
            binding.is_active &= binding.works_in_any_pane;
            binding.hint = None;
        }
        self
    }
}

fn active<A>(table: &[KeySection<A>]) -> impl Iterator<Item = &Binding<A>> {
    table.iter().flat_map(|section| &section.bindings).filter(|binding| binding.is_active)
}

/// The first active binding of a key wins.
pub fn action<A: Clone>(table: &[KeySection<A>], key: Key) -> Option<A> {
    let mut keys = active(table).flat_map(|binding| &binding.keys);
    keys.find(|(bound, _)| *bound == key).map(|(_, action)| action.clone())
}

/// A hint names its binding's first key, so it is left out while an earlier binding takes that.
pub fn hints<A>(table: &[KeySection<A>]) -> Vec<Hint> {
    let (mut taken, mut hints) = (Vec::new(), Vec::new());
    for binding in active(table) {
        if binding.keys.first().is_some_and(|(key, _)| !taken.contains(key)) {
            hints.extend(binding.hint);
        }
        taken.extend(binding.keys.iter().map(|(key, _)| *key));
    }
    hints.sort_by_key(|hint| hint.place);
    hints
}

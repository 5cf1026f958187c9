//! `tokenizer_config.json` and the older files beside it, merged as `from_pretrained` merges them.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use serde_json::{Map, Value as Json};
use tokenizers::AddedToken;

use super::TokenizerFiles;
use super::class::Class;
use super::pipeline::TokenizerFile;
use crate::device::Side;
use crate::diagnostic::{Code, Result};
use crate::formats::{self, Stamp};

/// In this order, those that the vocabulary lacks get their ids.
const STANDARD_ROLES: [&str; 7] = ["bos", "eos", "unk", "sep", "pad", "cls", "mask"];

pub struct Settings {
    keys: Map<String, Json>,
    /// `added_tokens.json`, which gives each text its id.
    older_tokens: Map<String, Json>,
}

pub fn read_if_present(file: Option<&Stamp>) -> Result<Map<String, Json>> {
    file.map_or(Ok(Map::new()), |file| formats::read_json(&file.path, Code::BadTokenizer))
}

/// A token is written as its text, or as an object that has flags too.
fn text_of(token: &Json) -> Option<&str> {
    token.get("content").unwrap_or(token).as_str()
}

fn added_token(written: &Json, is_special: bool) -> Option<AddedToken> {
    let flag = |name: &str| written[name].as_bool();
    let is_special = is_special || flag("special") == Some(true);
    let token = AddedToken::from(text_of(written)?, is_special)
        .single_word(flag("single_word") == Some(true))
        .lstrip(flag("lstrip") == Some(true))
        .rstrip(flag("rstrip") == Some(true));
    Some(token.normalized(flag("normalized").unwrap_or(!is_special)))
}

impl Settings {
    pub fn read(files: &TokenizerFiles) -> Result<Self> {
        let mut keys = read_if_present(files.config.as_ref())?;
        keys.extend(read_if_present(files.special_tokens.as_ref())?);
        Ok(Self { keys, older_tokens: read_if_present(files.added_tokens.as_ref())? })
    }

    /// Fills in what the files leave open: from the class, and from `tokenizer.json`.
    pub fn add_defaults(&mut self, class: Class, file: &TokenizerFile) {
        let of_class = class
            .default_tokens()
            .iter()
            .map(|(role, text)| (format!("{role}_token"), (*text).into()));
        let of_file = [
            ("pad_token", &file.padding["pad_token"]),
            ("padding_side", &file.padding["direction"]),
            ("truncation_side", &file.truncation["direction"]),
        ];
        let of_file = of_file.into_iter().filter(|(_, value)| !value.is_null());
        let defaults = of_class
            .chain(of_file.map(|(key, value)| (key.to_owned(), value.clone())))
            .chain(class.pads_left().then(|| ("padding_side".to_owned(), "left".into())));
        for (key, value) in defaults {
            self.keys.entry(key).or_insert(value);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    pub fn has(&self, key: &str) -> bool {
        self.keys.contains_key(key)
    }

    pub fn get(&self, key: &str) -> &Json {
        self.keys.get(key).unwrap_or(&Json::Null)
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        self.get(key).as_str()
    }

    pub fn flag(&self, key: &str) -> Option<bool> {
        self.get(key).as_bool()
    }

    pub fn side(&self, key: &str) -> Side {
        let is_left = self.text(key).is_some_and(|side| side.eq_ignore_ascii_case("left"));
        if is_left { Side::Left } else { Side::Right }
    }

    pub fn token(&self, role: &str) -> Option<&str> {
        text_of(self.get(&format!("{role}_token")))
    }

    /// Every token that has a name, such as `eos_token` or `image_token`.
    fn named(&self) -> IndexMap<String, &Json> {
        let standard = STANDARD_ROLES.map(|role| format!("{role}_token"));
        let mut named: IndexMap<_, _> =
            standard.into_iter().map(|key| (key.clone(), self.get(&key))).collect();
        let tables = ["extra_special_tokens", "model_specific_special_tokens"];
        let tabled = tables.iter().filter_map(|key| self.get(key).as_object()).flatten();
        let others = self.keys.iter().filter(|(key, _)| key.ends_with("_token")).chain(tabled);
        named.extend(others.map(|(key, token)| (key.clone(), token)));
        named.retain(|_, token| text_of(token).is_some());
        named
    }

    /// The names and texts that a chat template is given.
    pub fn named_tokens(&self) -> Vec<(String, String)> {
        let named = self.named().into_iter();
        named.filter_map(|(name, token)| Some((name, text_of(token)?.to_owned()))).collect()
    }

    /// The tokens to add to the vocabulary, in order. A text that comes again changes its flags.
    pub fn added_tokens(&self, class: Class, file: &TokenizerFile) -> Vec<AddedToken> {
        let named = self.named();
        let lists = ["extra_special_tokens", "additional_special_tokens"];
        let unnamed = lists.iter().filter_map(|key| self.get(key).as_array()).flatten();
        let special: Vec<_> =
            named.values().copied().chain(unnamed).filter_map(|it| added_token(it, true)).collect();
        let is_named = |text: &str| named.values().any(|token| text_of(token) == Some(text));
        let is_special = |text: &str| special.iter().any(|token| token.content == text);
        let by_id: BTreeMap<u64, AddedToken> = match self.get("added_tokens_decoder").as_object() {
            Some(listed) => listed
                .iter()
                .filter_map(|(id, token)| Some((id.parse().ok()?, added_token(token, false)?)))
                .collect(),
            None => {
                let older = self.older_tokens.iter().filter_map(|(text, id)| {
                    Some((id.as_u64()?, AddedToken::from(text, is_special(text))))
                });
                let ids = file.added_ids.iter().map(|&id| id.into());
                older.chain(ids.zip(file.pipeline.added.iter().cloned())).collect()
            }
        };
        let mut added = if class.follows_file() { file.pipeline.added.clone() } else { Vec::new() };
        added.extend(by_id.into_values().map(|token| AddedToken {
            special: token.special || is_named(&token.content),
            ..token
        }));
        for token in special {
            if class == Class::Qwen2 && added.iter().any(|it| it.content == token.content) {
                // That class adds its special tokens once more, without their flags.
                added.push(AddedToken::from(token.content, true));
            } else if added.iter().all(|it| it.content != token.content) {
                added.push(token);
            }
        }
        added
    }
}

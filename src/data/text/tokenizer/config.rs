//! `[tokenizer]`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::{ROLES, Tokenizer};
use crate::config::{FromValue, Kind, Section, Value, resolve_path};
use crate::diagnostic::{Code, Diagnostic, Located, Problems, Result};

#[derive(Clone, Debug)]
pub struct TokenizerConfig {
    pub path: Option<Located<String>>,
    /// A Jinja file, in place of the tokenizer's own template.
    pub chat_template: Option<PathBuf>,
    special: Vec<(&'static str, Located<TokenName>)>,
}

#[derive(Clone, Debug)]
enum TokenName {
    Id(u32),
    Text(String),
}

impl FromValue for TokenName {
    fn from_value(value: &Value) -> Result<Self> {
        match &value.kind {
            Kind::Text(text) => Ok(Self::Text(text.clone())),
            _ => u32::from_value(value).map(Self::Id),
        }
    }
}

impl TokenizerConfig {
    pub fn read(root: &Section, folder: &Path, problems: &mut Problems) -> Result<Self> {
        let section = root.section("tokenizer", &["path", "special", "chat_template"], problems)?;
        let roles = ROLES.map(|(role, _)| role);
        let given = section.section("special", &roles, problems)?;
        let mut special = Vec::new();
        for role in roles {
            special.extend(given.get(role)?.map(|token| (role, token)));
        }
        let chat_template =
            section.get::<String>("chat_template")?.map(|path| resolve_path(folder, &path));
        Ok(Self { path: section.get("path")?, chat_template, special })
    }

    /// The id in each role: the config's, or else the tokenizer's.
    pub fn special_ids(
        &self,
        tokenizer: Option<&Tokenizer>,
        problems: &mut Problems,
    ) -> BTreeMap<&'static str, u32> {
        let mut ids = tokenizer.map(|tokenizer| tokenizer.special.clone()).unwrap_or_default();
        for (role, token) in &self.special {
            let id = match &token.value {
                TokenName::Id(id) => Ok(*id),
                TokenName::Text(text) => {
                    tokenizer.and_then(|tokenizer| tokenizer.id_of(text)).ok_or_else(|| {
                        Diagnostic::new(
                            Code::BadTokenizer,
                            format!("there is no token `{text}` to be the {role}"),
                        )
                        .at(&token.at)
                        .help("give a token of the tokenizer's vocabulary, or an id")
                    })
                }
            };
            ids.extend(problems.keep(id).map(|id| (*role, id)));
        }
        ids
    }
}

//! Tokenizers and their special tokens.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use serde_json::Value as Json;

use super::template::ChatTemplate;
use crate::config::{FromValue, Kind, Section, Value, resolve_path};
use crate::device::Side;
use crate::diagnostic::{Code, Diagnostic, Located, Location, Problems, Result, guard};
use crate::formats::{self, Repo, Stamp};

const MAX_FILE_MIB: u64 = 256;

/// Each role, with the names that transformers' tokenizer classes default to.
const ROLES: [(&str, &[&str]); 8] = [
    ("bos", &["<s>", "<|begin_of_text|>", "<bos>"]),
    ("eos", &["</s>", "<|endoftext|>", "<|end_of_text|>", "<eos>"]),
    ("pad", &["[PAD]", "<pad>"]),
    ("unk", &["[UNK]", "<unk>"]),
    ("cls", &["[CLS]"]),
    ("sep", &["[SEP]"]),
    ("mask", &["[MASK]", "<mask>"]),
    ("sop", &["<|startofpiece|>"]),
];

/// `[tokenizer]`.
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
                    tokenizer.and_then(|t| t.inner.token_to_id(text)).ok_or_else(|| {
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

/// The files that make up a tokenizer. While these are equal, so is the tokenizer.
#[derive(Clone, Debug, PartialEq)]
pub struct TokenizerFiles {
    main: Stamp,
    /// Later ones win.
    settings: Vec<Stamp>,
    pub template: Option<Stamp>,
}

impl TokenizerFiles {
    /// `beside` is for a model's repository, whose main file is not the tokenizer.
    pub fn find(repo: &Repo, beside: bool) -> Result<Self> {
        let name = "tokenizer.json";
        let main = if beside { repo.file(name)? } else { repo.main_file(name)? };
        let main = main.ok_or_else(|| repo.lacks(name, Code::NoTokenizer))?;
        let settings =
            ["special_tokens_map.json", "tokenizer_config.json"].map(|name| repo.file(name));
        Ok(Self {
            main,
            settings: settings.into_iter().filter_map(Result::transpose).collect::<Result<_>>()?,
            template: None,
        })
    }
}

pub struct Tokenizer {
    inner: tokenizers::Tokenizer,
    files: TokenizerFiles,
    special: BTreeMap<&'static str, u32>,
    /// The text of the template, and the tokens that it can name.
    template_parts: (Option<String>, Json),
    template: OnceLock<Result<ChatTemplate>>,
    pub padding_side: Side,
    pub truncation_side: Side,
}

/// A text's tokens, with those that the tokenizer adds around it.
pub struct Encoded {
    pub ids: Vec<u32>,
    /// Which of `ids` come from the text.
    pub body: std::ops::Range<usize>,
}

impl Tokenizer {
    pub fn load(files: &TokenizerFiles) -> Result<Self> {
        let text = formats::read_text(&files.main.path, MAX_FILE_MIB)?;
        let parse = || -> tokenizers::Result<_> {
            let mut inner = tokenizers::Tokenizer::from_bytes(&text)?;
            // transformers sets both afresh on every call, so the file's own do not count.
            inner.with_padding(None).with_truncation(None)?;
            Ok(inner)
        };
        let inner = guard::catch(parse).map_err(|reason| {
            Diagnostic::new(Code::BadTokenizer, format!("not a tokenizer file: {reason}"))
                .at(&Location::file(&files.main.path))
                .help("use the tokenizer.json that `save_pretrained` writes")
        })?;
        let mut settings = serde_json::Map::new();
        for file in &files.settings {
            settings.extend(formats::read_json(&file.path, Code::BadTokenizer)?);
        }
        let added = inner.get_added_vocabulary();
        let id_in_role = |(role, usual): (&'static str, &[&str])| {
            let name = match settings.get(&format!("{role}_token")) {
                Some(token) => token.get("content").unwrap_or(token).as_str(),
                None => usual.iter().copied().find(|name| added.is_special_token(name)),
            };
            Some((role, inner.token_to_id(name?)?))
        };
        let side = |key| {
            if settings.get(key) == Some(&Json::from("left")) { Side::Left } else { Side::Right }
        };
        let special: BTreeMap<_, _> = ROLES.into_iter().filter_map(id_in_role).collect();
        let tokens = special
            .iter()
            .map(|(role, &id)| (format!("{role}_token"), Json::from(inner.id_to_token(id))))
            .collect();
        let own = settings.get("chat_template");
        // Several templates come as a list, with names.
        let named = own
            .and_then(Json::as_array)
            .and_then(|all| all.iter().find(|one| one["name"] == "default")?.get("template"));
        let source = match &files.template {
            Some(file) => Some(formats::read_text(&file.path, 1)?),
            None => named.or(own).and_then(Json::as_str).map(str::to_owned),
        };
        Ok(Self {
            special,
            template_parts: (source, tokens),
            template: OnceLock::new(),
            padding_side: side("padding_side"),
            truncation_side: side("truncation_side"),
            files: files.clone(),
            inner,
        })
    }

    pub fn encode(&self, text: &str) -> Result<Encoded> {
        let encoding = guard::catch(|| self.inner.encode_fast(text, true)).map_err(failed)?;
        let added = encoding.get_special_tokens_mask();
        let start = added.iter().take_while(|&&added| added == 1).count();
        let end =
            added.len() - added[start..].iter().rev().take_while(|&&added| added == 1).count();
        Ok(Encoded { ids: encoding.get_ids().to_vec(), body: start..end })
    }

    /// With no tokens added around it, and with each token's bytes in the text.
    pub fn encode_with_offsets(&self, text: &str) -> Result<(Vec<u32>, Vec<tokenizers::Offsets>)> {
        let encoding = guard::catch(|| self.inner.encode(text, false)).map_err(failed)?;
        Ok((encoding.get_ids().to_vec(), encoding.get_offsets().to_vec()))
    }

    pub fn template(&self) -> Result<&ChatTemplate> {
        let compile = || {
            let (source, tokens) = &self.template_parts;
            let added = self.inner.get_added_vocabulary().get_added_tokens_decoder().values();
            let enders =
                added.filter(|token| token.special).map(|token| token.content.clone()).collect();
            let compiled = source
                .as_ref()
                .ok_or("there is none".into())
                .and_then(|source| ChatTemplate::new(source, tokens.clone(), enders));
            compiled.map_err(|reason| {
                Diagnostic::new(
                    Code::BadTokenizer,
                    format!("the chat template cannot be used: {reason}"),
                )
                .help("name a Jinja file as `chat_template` under [tokenizer]")
            })
        };
        self.template.get_or_init(compile).as_ref().map_err(Clone::clone)
    }

    /// What each token adds to the decoded text. A character that is spread over several tokens
    /// belongs to the last of them.
    pub fn pieces(&self, ids: &[u32]) -> Vec<String> {
        let mut stream = self.inner.decode_stream(false);
        let piece = |&id: &u32| match self.inner.id_to_token(id) {
            Some(_) => guard::catch(|| stream.step(id)).ok().flatten().unwrap_or_default(),
            None => format!("<{id}>"),
        };
        ids.iter().map(piece).collect()
    }

    pub fn is_special(&self, id: u32) -> bool {
        let added = self.inner.get_added_vocabulary().get_added_tokens_decoder();
        added.get(&id).is_some_and(|token| token.special)
    }
}

fn failed(reason: String) -> Diagnostic {
    Diagnostic::new(Code::BadRow, format!("the tokenizer fails on it: {reason}"))
        .help("mend the row, or use a tokenizer that has an unknown token")
}

impl PartialEq for Tokenizer {
    fn eq(&self, other: &Self) -> bool {
        self.files == other.files
    }
}

impl fmt::Debug for Tokenizer {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.files.fmt(f)
    }
}

//! Tokenizers, as transformers' `AutoTokenizer` loads them.

mod class;
mod config;
mod encoder;
mod files;
mod pipeline;
mod settings;
mod words;

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::sync::OnceLock;

use aho_corasick::{AhoCorasick, MatchKind};
use tokenizers::{Offsets, PostProcessorWrapper};

pub use config::TokenizerConfig;
pub use encoder::Encoded;
pub use files::TokenizerFiles;

use self::class::Class;
use self::encoder::Encoder;
use self::pipeline::{Pipeline, TokenizerFile};
use self::settings::Settings;
use super::template::{ChatTemplates, TemplateSource};
use crate::device::Side;
use crate::diagnostic::{Code, Diagnostic, Location, Result, guard};
use crate::formats;

const MAX_FILE_MIB: u64 = 256;

/// Each role, with the names that it usually has. They serve where no class says otherwise.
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

pub struct Tokenizer {
    encoder: Encoder,
    files: TokenizerFiles,
    special: BTreeMap<&'static str, u32>,
    /// Finds the texts that become special tokens.
    special_texts: Option<AhoCorasick>,
    /// The steps in `tokenizer.json`, if they are not those of `encoder`.
    written_steps: Option<Pipeline>,
    as_written: OnceLock<Option<Encoder>>,
    pub templates: ChatTemplates,
    pub padding_side: Side,
    pub truncation_side: Side,
}

impl Tokenizer {
    pub fn load(files: &TokenizerFiles) -> Result<Self> {
        let broken = |reason| {
            Diagnostic::new(Code::BadTokenizer, format!("not a tokenizer file: {reason}"))
                .at(&Location::file(&files.main.path))
                .help("use the tokenizer.json that `save_pretrained` writes")
        };
        let text = formats::read_text(&files.main.path, MAX_FILE_MIB)?;
        let file = guard::catch(|| TokenizerFile::parse(&text)).map_err(broken)?;
        let mut settings = Settings::read(files)?;
        let class = match files.is_bare {
            true => Class::Other { pads_left: false },
            false => {
                // transformers, too, does without a config that it cannot read.
                let model = settings::read_if_present(files.model.as_ref()).unwrap_or_default();
                let hub_name = files.hub_name.as_deref().unwrap_or_default();
                Class::choose(&settings, &model.into(), hub_name, &file.pipeline)
            }
        };
        settings.add_defaults(class, &file);
        let steps = Pipeline {
            added: settings.added_tokens(class, &file),
            splits_special_tokens: settings.flag("split_special_tokens") == Some(true),
            ..class.rebuild(&file.pipeline, &settings)
        };
        let assemble = || -> tokenizers::Result<_> {
            let mut inner = steps.assemble(file.model)?;
            if let Some(ends) = class.post_processor(&settings, |text| inner.token_to_id(text)) {
                inner.with_post_processor(pipeline::step::<PostProcessorWrapper>(&ends)?);
            }
            Ok(inner)
        };
        let inner = guard::catch(assemble).map_err(broken)?;
        let added = inner.get_added_vocabulary();
        let mut named = settings.named_tokens();
        for (role, usual) in ROLES {
            let key = format!("{role}_token");
            let may_guess = matches!(class, Class::Other { .. }) || role == "sop";
            let guess = usual.iter().find(|text| added.is_special_token(text));
            let guess = guess.filter(|_| may_guess && !settings.has(&key));
            named.extend(guess.map(|text| (key, (*text).to_owned())));
        }
        let id_in_role = |(role, _): (&'static str, _)| {
            let (_, text) =
                named.iter().find(|(key, _)| key.strip_suffix("_token") == Some(role))?;
            Some((role, inner.token_to_id(text)?))
        };
        let special_texts = added.get_added_tokens_decoder().values();
        let special_texts =
            special_texts.filter(|token| token.special && !steps.splits_special_tokens);
        let special_texts = AhoCorasick::builder()
            .match_kind(MatchKind::LeftmostLongest)
            .build(special_texts.map(|token| &token.content));
        let is_as_written = class.follows_file()
            && !steps.splits_special_tokens
            && steps.added.iter().all(|token| file.pipeline.added.contains(token));
        Ok(Self {
            special: ROLES.into_iter().filter_map(id_in_role).collect(),
            special_texts: special_texts.ok(),
            written_steps: (!is_as_written).then_some(file.pipeline),
            as_written: OnceLock::new(),
            templates: ChatTemplates::new(template_sources(files, &settings)?, named),
            padding_side: settings.side("padding_side"),
            truncation_side: settings.side("truncation_side"),
            files: files.clone(),
            encoder: Encoder::new(inner, &steps),
        })
    }

    pub fn encode(&self, text: &str) -> Result<Encoded> {
        self.encoder.encode(text)
    }

    /// With no tokens added around it, and with each token's bytes in the text.
    pub fn encode_with_offsets(&self, text: &str) -> Result<(Vec<u32>, Vec<Offsets>)> {
        self.encoder.encode_with_offsets(text)
    }

    /// The first of the `ids` of `text` at which `tokenizer.json` alone gives another.
    pub fn departs_from_file(&self, text: &str, ids: &[u32], adds_tokens: bool) -> Option<usize> {
        let steps = self.written_steps.as_ref()?;
        let assemble = || {
            let library = guard::catch(|| steps.assemble(self.encoder.library.get_model().clone()));
            Some(Encoder::new(library.ok()?, steps))
        };
        let Encoded { ids: all, body } =
            self.as_written.get_or_init(assemble).as_ref()?.encode(text).ok()?;
        let written = if adds_tokens { &all } else { &all[body] };
        (written != ids).then(|| ids.iter().zip(written).take_while(|(a, b)| a == b).count())
    }

    /// What each token adds to the decoded text. A character that is spread over several tokens
    /// belongs to the last of them.
    pub fn pieces(&self, ids: &[u32]) -> Vec<String> {
        let mut stream = self.encoder.library.decode_stream(false);
        let piece = |&id: &u32| match self.encoder.library.id_to_token(id) {
            Some(_) => guard::catch(|| stream.step(id)).ok().flatten().unwrap_or_default(),
            None => format!("<{id}>"),
        };
        ids.iter().map(piece).collect()
    }

    pub fn id_of(&self, token: &str) -> Option<u32> {
        self.encoder.library.token_to_id(token)
    }

    pub fn token_of(&self, id: u32) -> Option<String> {
        self.encoder.library.id_to_token(id)
    }

    /// With its added tokens, as `len(tokenizer)` counts.
    pub fn vocab_size(&self) -> usize {
        self.encoder.library.get_vocab_size(true)
    }

    pub fn is_special(&self, id: u32) -> bool {
        let added = self.encoder.library.get_added_vocabulary().get_added_tokens_decoder();
        added.get(&id).is_some_and(|token| token.special)
    }

    /// The parts of `text` that become special tokens.
    pub fn special_in(&self, text: &str) -> impl Iterator<Item = Range<usize>> {
        let found = self.special_texts.iter().flat_map(move |texts| texts.find_iter(text));
        found.map(|token| token.range())
    }
}

/// Several templates in `tokenizer_config.json` come as a list, with names.
fn template_sources(files: &TokenizerFiles, settings: &Settings) -> Result<Vec<TemplateSource>> {
    let Some(config) = files.config.as_ref().filter(|_| files.templates.is_empty()) else {
        let read = |(name, file): &(&str, formats::Stamp)| {
            let text = formats::read_text(&file.path, 1)?;
            Ok(TemplateSource {
                name: (*name).to_owned(),
                text,
                file: file.path.clone(),
                is_whole_file: true,
            })
        };
        return files.templates.iter().map(read).collect();
    };
    let source = |name: &str, text: &serde_json::Value| {
        let (name, text) = (name.to_owned(), text.as_str()?.to_owned());
        Some(TemplateSource { name, text, file: config.path.clone(), is_whole_file: false })
    };
    Ok(match settings.get("chat_template") {
        serde_json::Value::Array(listed) => {
            listed.iter().filter_map(|it| source(it["name"].as_str()?, &it["template"])).collect()
        }
        serde_json::Value::Object(named) => {
            named.iter().filter_map(|(name, text)| source(name, text)).collect()
        }
        only => source("default", only).into_iter().collect(),
    })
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

#[cfg(test)]
mod tests;

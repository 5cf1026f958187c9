//! Builders turn a row into an instance. They give ragged values and a fill rule, and never pad.

mod chat;
pub(super) mod checks;
mod glm;
mod inputs;
mod preference;
mod prose;
mod sequence;
mod tensors;
mod text;
mod tokens;
mod turns;
mod unused;

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

pub use self::tensors::field as numeric_field;
pub use glm::Cloze;
pub use inputs::Source;
pub use sequence::{Mark, Sequence, token_fields};

use self::inputs::{Inputs, bad_row};
use super::loader::samples::RowRules;
use super::{Instance, Packing, Row, Tokenizer, Wanted};
use crate::config::Section;
use crate::device::{Pad, Side};
use crate::diagnostic::{Code, Diagnostic, Problems, Result};

/// More than any tokenizer puts around a text.
const ADDED_TOKENS: usize = 8;

#[derive(Clone, Debug, PartialEq)]
pub enum Builder {
    Tensors,
    Tokens,
    Text { add_eos: bool, completion_only: bool },
    Chat(chat::Options),
    Turns(Arc<turns::Options>),
    Preference,
    Megatron,
    Glm(Arc<glm::Options>),
}

/// Everything besides the row that decides what a builder makes.
#[derive(Clone, Debug, PartialEq)]
pub struct Recipe {
    pub tokenizer: Option<Arc<Tokenizer>>,
    /// Token ids by role.
    pub special: BTreeMap<&'static str, u32>,
    /// How `input_ids` is filled.
    pub pad: Pad,
    pub max_length: usize,
    pub position_ids: bool,
    pub truncation_side: Side,
    pub packing: Option<Packing>,
    /// TRL cuts the finished ids, where transformers spares those that the tokenizer adds.
    pub cuts_added_tokens: bool,
    pub vocab_size: Option<usize>,
    /// How many scores the model gives, if it is a classifier.
    pub classes: Option<usize>,
    /// The field that the model takes as `input_ids`.
    pub token_field: String,
    /// The ids at which the model stops generating. Empty if no model says.
    pub stops: Vec<u32>,
    /// The config's.
    pub folder: PathBuf,
}

#[derive(Clone, Debug, Default)]
pub struct Built {
    pub instance: Instance,
    /// The text that a template or pattern made of the row.
    pub formatted: Option<String>,
    /// Empty for a builder that makes no tokens.
    pub sequence: Sequence,
    /// Of a preference pair, whose chosen side this is.
    pub rejected: Option<Box<Built>>,
    /// Why the job never batches it.
    pub dropped: Option<&'static str>,
    /// Of a GLM row, one for each choice.
    pub choices: Vec<Cloze>,
    pub uid: Option<serde_json::Value>,
    /// The row's class, if it has one.
    pub class: Option<i64>,
    /// How many tokens it has, and how many of them are labels.
    pub length: usize,
    pub labels: usize,
    pub findings: Vec<Diagnostic>,
}

impl Built {
    /// The tokens that it would have if nothing were cut. Of a pair, the longer side's.
    pub fn uncut_length(&self) -> usize {
        let uncut = |side: &Self| side.sequence.ids.len() - side.sequence.count(Mark::Padding);
        self.length.max(uncut(self)).max(self.rejected.as_deref().map_or(0, uncut))
    }

    /// How many of its tokens reach the model.
    pub fn tokens(&self) -> usize {
        match &self.rejected {
            _ if self.dropped.is_some() => 0,
            Some(rejected) => self.sequence.kept().count() + rejected.length,
            None => self.length,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Name {
    Tensors,
    Tokens,
    Text,
    Chat,
    Turns,
    Preference,
    Megatron,
    Glm(glm::Form),
}

const NAMES: [(&str, Name); 10] = [
    ("tensors", Name::Tensors),
    ("tokens", Name::Tokens),
    ("text", Name::Text),
    ("chat", Name::Chat),
    ("turns", Name::Turns),
    ("preference", Name::Preference),
    ("megatron", Name::Megatron),
    ("glm", Name::Glm(glm::Form::Encoder)),
    ("glm-uni", Name::Glm(glm::Form::Uni)),
    ("glm-decoder", Name::Glm(glm::Form::Decoder)),
];

impl Builder {
    /// The keys of a task that belong to its builder.
    pub fn keys(task: &Section) -> Result<&'static [&'static str]> {
        Ok(match task.value("builder").map(|name| name.choice(&NAMES)).transpose()? {
            None | Some(Name::Tensors | Name::Tokens | Name::Preference | Name::Megatron) => &[],
            Some(Name::Text) => &["add_eos", "completion_only_loss"],
            Some(Name::Chat) => chat::KEYS,
            Some(Name::Turns) => turns::KEYS,
            Some(Name::Glm(_)) => glm::KEYS,
        })
    }

    pub fn read(task: &Section, problems: &mut Problems) -> Result<Option<Self>> {
        let Some(name) = task.value("builder") else { return Ok(None) };
        Ok(Some(match name.choice(&NAMES)? {
            Name::Tensors => Self::Tensors,
            Name::Tokens => Self::Tokens,
            Name::Text => Self::Text {
                add_eos: task.get("add_eos")?.unwrap_or(false),
                completion_only: task.get("completion_only_loss")?.unwrap_or(true),
            },
            Name::Chat => Self::Chat(chat::Options::read(task)?),
            Name::Turns => Self::Turns(Arc::new(turns::Options::read(task, problems)?)),
            Name::Preference => Self::Preference,
            Name::Megatron => Self::Megatron,
            Name::Glm(form) => Self::Glm(Arc::new(glm::Options::read(form, task)?)),
        }))
    }

    /// The names that it reads, or `None` if it takes any.
    pub fn inputs(&self) -> Option<&'static [&'static str]> {
        match self {
            Self::Tensors => None,
            Self::Tokens => Some(tokens::INPUTS),
            Self::Text { .. } => Some(&["text", "prompt", "completion"]),
            Self::Chat(_) => Some(chat::INPUTS),
            Self::Turns(_) => Some(turns::INPUTS),
            Self::Preference => Some(preference::INPUTS),
            Self::Megatron => Some(&["text"]),
            Self::Glm(_) => Some(glm::INPUTS),
        }
    }

    /// The columns that it may read. With `looks_around`, also those that it might be meant to.
    pub fn wanted(&self, columns: &[(String, String)], looks_around: bool) -> Wanted {
        let named =
            self.inputs().unwrap_or_default().iter().chain(&["labels"]).map(|&it| it.to_owned());
        let inputs = named.chain(columns.iter().map(|(_, column)| column.clone())).collect();
        match self {
            Self::Tokens | Self::Text { .. } if !looks_around => {
                Wanted::Only { inputs, media: &[] }
            }
            Self::Chat(_) if !looks_around => Wanted::Only { inputs, media: chat::MEDIA_COLUMNS },
            _ => Wanted::Legible { inputs },
        }
    }

    pub fn uses_tokenizer(&self) -> bool {
        *self != Self::Tensors
    }

    /// Whether it gives `input_ids` and `attention_mask`, padded as `[loader]` says.
    pub fn is_causal(&self) -> bool {
        self.gives_labels() || *self == Self::Preference
    }

    /// Whether it gives `labels` beside those, so that its rows can be packed.
    pub fn gives_labels(&self) -> bool {
        matches!(self, Self::Tokens | Self::Text { .. } | Self::Chat(_) | Self::Turns(_))
    }

    /// Whether the job that it stands for leaves some rows out unasked.
    pub fn drops_rows(&self, recipe: &Recipe) -> bool {
        matches!(self, Self::Turns(_))
            || (*self == Self::Preference && recipe.truncation_side == Side::Right)
    }

    /// Whether the row's text is too short for `max_length` to cost it its place.
    /// A token takes at least a byte, so most rows are judged without being tokenized.
    pub fn surely_keeps(
        &self,
        row: &Row,
        columns: &[(String, String)],
        source: Source,
        rules: RowRules,
        recipe: &Recipe,
    ) -> bool {
        let inputs = Inputs::new(row, columns, source);
        let needs_all = rules.drop_long || recipe.truncation_side == Side::Left;
        let bytes = match self {
            Self::Text { .. } => text::bytes_to_keep(&inputs, needs_all),
            Self::Chat(options) => chat::bytes_to_keep(&inputs, *options, needs_all, recipe),
            Self::Turns(options) if rules.drop_long || rules.drop_masked => options.bytes(&inputs),
            Self::Turns(options) => return options.bytes(&inputs).is_some(),
            Self::Preference => preference::texts(&inputs, recipe)
                .ok()
                .filter(|_| !needs_all)
                .map(|([prompt, ..], _)| prompt.len()),
            _ => None,
        };
        bytes.is_some_and(|bytes| bytes + ADDED_TOKENS < recipe.max_length)
    }

    pub fn build(
        &self,
        row: &Row,
        columns: &[(String, String)],
        source: Source,
        recipe: &Recipe,
    ) -> Result<Built> {
        let inputs = Inputs::new(row, columns, source);
        let mut built = match self {
            Self::Tensors => tensors::build(&inputs, recipe),
            Self::Tokens => tokens::build(&inputs, recipe),
            Self::Text { add_eos, completion_only } => {
                text::build(&inputs, *add_eos, *completion_only, recipe)
            }
            Self::Chat(options) => chat::build(&inputs, *options, recipe),
            Self::Turns(options) => turns::build(&inputs, options, recipe),
            Self::Preference => preference::build(&inputs, recipe),
            Self::Megatron => return tokens::document(&inputs, recipe),
            Self::Glm(options) => glm::build(&inputs, options, recipe),
        }?;
        built.findings.extend(checks::of_tokens(&built.sequence, recipe));
        // A row with several choices still counts once.
        let mut seen = std::collections::HashSet::new();
        built
            .findings
            .retain(|finding| finding.code == Code::GlmOddity || seen.insert(finding.code));
        if !matches!(self, Self::Tensors | Self::Tokens) {
            built.findings.extend(unused::unused_column(&inputs));
        }
        if self.is_causal() && built.labels == 0 {
            built.findings.insert(0, checks::nothing_trained(&built.sequence));
        }
        Ok(built)
    }

    /// The fill rules that depend on the whole batch.
    pub fn collate(&self, instances: &mut [Instance]) -> Result<()> {
        if let Self::Glm(_) = self { glm::collate(instances) } else { Ok(()) }
    }
}

impl Recipe {
    fn tokenizer(&self) -> Result<&Tokenizer> {
        self.tokenizer.as_deref().ok_or_else(|| {
            Diagnostic::new(Code::NoTokenizer, "its text needs a tokenizer")
                .help("set `path` under [tokenizer], or give the text as a list of token ids")
        })
    }

    pub(super) fn special(&self, role: &str) -> Result<u32> {
        self.special.get(role).copied().ok_or_else(|| {
            Diagnostic::new(
                Code::BadTokenizer,
                format!("it needs the {role} token, and there is none"),
            )
            .help(format!("set special = {{ {role} = ID }} under [tokenizer]"))
        })
    }
}

impl fmt::Display for Builder {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let wanted = match self {
            Self::Tensors => Name::Tensors,
            Self::Tokens => Name::Tokens,
            Self::Text { .. } => Name::Text,
            Self::Chat(_) => Name::Chat,
            Self::Turns(_) => Name::Turns,
            Self::Preference => Name::Preference,
            Self::Megatron => Name::Megatron,
            Self::Glm(options) => Name::Glm(options.form),
        };
        f.write_str(NAMES.iter().find(|(_, name)| *name == wanted).map_or("", |(text, _)| text))
    }
}

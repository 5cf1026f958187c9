//! Which class `AutoTokenizer` picks, and what that class makes of `tokenizer.json`.
//!
//! A class keeps the file's vocabulary and merges, and builds the other steps itself.

use serde_json::{Value as Json, json};

use super::pipeline::{ModelOptions, Pipeline};
use super::settings::Settings;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Class {
    /// `TokenizersBackend`, which follows the file.
    Generic,
    Gpt2,
    GptNeoX,
    Llama,
    Qwen2,
    Qwen35,
    Gemma,
    Bert,
    Roberta,
    /// One that is not modelled, so the file is followed.
    Other {
        pads_left: bool,
    },
}

/// The model types that transformers registers each class for.
const MODEL_TYPES: [(Class, &str); 9] = [
    (
        Class::Generic,
        "aria flex_olmo glm glm4 glm4_moe glm4_moe_lite glm4v glm4v_moe gpt_bigcode granite \
         granitemoe granitemoehybrid granitemoeshared kimi_k25 kimi_linear mimo_v2_flash ministral \
         ministral3 mistral mistral3 mixtral olmo2 olmo3 olmo_hybrid persimmon pixtral stablelm \
         arctic ernie4_5 ernie4_5_moe fuyu hyperclovax internlm2 internlm3 jamba llava llava_next \
         minicpm3 minicpmv minimax_m2 modernbert modernbert-decoder molmo molmo2 nemotron phi3 \
         phi3_v phimoe smolvlm vipllava",
    ),
    (Class::Gpt2, "codegen dbrx emu3 gpt2 gpt_neo gptj jais2 opt phi starcoder2"),
    (Class::GptNeoX, "falcon_mamba gpt_neox mamba mamba2 mpt olmo olmoe rwkv xlstm"),
    (Class::Llama, "idefics idefics2"),
    (
        Class::Qwen2,
        "internvl ovis2 qwen2 qwen2_5_omni qwen2_5_vl qwen2_audio qwen2_moe qwen2_vl qwen3 \
         qwen3_moe qwen3_next qwen3_omni_moe qwen3_vl qwen3_vl_moe",
    ),
    (
        Class::Qwen35,
        "qwen3_5 qwen3_5_moe qwen3_5_moe_text qwen3_5_text qwen4 qwen4_exp qwen4_moe \
         qwen4_moe_text qwen4_text",
    ),
    (
        Class::Gemma,
        "gemma gemma2 gemma3 gemma3_text gemma3n gemma3n_text recurrent_gemma shieldgemma2 t5gemma",
    ),
    (Class::Bert, "bert convbert distilbert electra ernie layoutlm megatron-bert nomic_bert"),
    (Class::Roberta, "bart data2vec-text longformer roberta roberta-prelayernorm"),
];

/// Their repositories often name a wrong class, so the registered one wins.
const OVERRULING_TYPES: [&str; 5] =
    ["qwen2", "qwen3_5", "qwen3_5_moe", "qwen3_5_moe_text", "qwen4_exp"];

/// The starts of hub names whose file is followed, whatever class they name.
const GENERIC_REPOSITORIES: [&str; 3] = [
    "deepseek-ai/deepseek-r1-distill-llama-",
    "deepseek-ai/deepseek-coder-",
    "allenai/dolma2-tokenizer",
];

pub const QWEN2_WORDS: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
pub const QWEN35_WORDS: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";

impl Class {
    fn named(name: &str) -> Self {
        match name.trim_end_matches("Fast").trim_end_matches("Tokenizer") {
            "TokenizersBackend" | "PreTrained" | "PythonBackend" | "Bloom" => Self::Generic,
            "GPT2" => Self::Gpt2,
            "GPTNeoX" => Self::GptNeoX,
            "Llama" => Self::Llama,
            "Qwen2" => Self::Qwen2,
            "Qwen3_5" => Self::Qwen35,
            "Gemma" => Self::Gemma,
            "Bert" | "DistilBert" | "Electra" | "MobileBert" | "ConvBert" => Self::Bert,
            "Roberta" | "Bart" => Self::Roberta,
            other => Self::Other { pads_left: ["CodeLlama", "Cohere", "XLNet"].contains(&other) },
        }
    }

    /// `model` is the model's config, or null.
    pub fn choose(settings: &Settings, model: &Json, hub_name: &str, file: &Pipeline) -> Self {
        let declared = settings.text("tokenizer_class").or(model["tokenizer_class"].as_str());
        let model_type = model["model_type"].as_str().unwrap_or_default();
        let registered = MODEL_TYPES
            .iter()
            .find(|(_, types)| types.split_whitespace().any(|listed| listed == model_type))
            .map(|(class, _)| *class);
        match (declared.map(Self::named), registered) {
            (Some(declared), _) if settings.has("auto_map") => declared,
            _ if GENERIC_REPOSITORIES.iter().any(|start| hub_name.starts_with(start)) => {
                Self::Generic
            }
            (_, Some(registered)) if OVERRULING_TYPES.contains(&model_type) => registered,
            (_, Some(Self::Generic)) => Self::Generic,
            (Some(Self::Llama), _) if file.is_byte_level() => Self::Generic,
            (Some(class), _) | (None, Some(class)) => class,
            // Its type may have a class of its own, with the usual names for its tokens.
            (None, None) if settings.is_empty() => Self::Other { pads_left: false },
            (None, None) => Self::Generic,
        }
    }

    pub fn follows_file(self) -> bool {
        matches!(self, Self::Generic | Self::Other { .. })
    }

    pub fn pads_left(self) -> bool {
        matches!(self, Self::Llama | Self::Gemma | Self::Other { pads_left: true })
    }

    /// The special tokens that the class has unless its settings name others.
    pub fn default_tokens(self) -> &'static [(&'static str, Option<&'static str>)] {
        const END: Option<&str> = Some("<|endoftext|>");
        match self {
            Self::Generic | Self::Other { .. } => &[],
            Self::Gpt2 => &[("bos", END), ("eos", END), ("unk", END), ("pad", None)],
            Self::GptNeoX => {
                &[("bos", END), ("eos", END), ("unk", END), ("pad", Some("<|padding|>"))]
            }
            Self::Qwen2 | Self::Qwen35 => &[("eos", END), ("unk", END), ("pad", END)],
            Self::Llama => &[("bos", Some("<s>")), ("eos", Some("</s>")), ("unk", Some("<unk>"))],
            Self::Gemma => &[
                ("bos", Some("<bos>")),
                ("eos", Some("<eos>")),
                ("unk", Some("<unk>")),
                ("pad", Some("<pad>")),
                ("mask", Some("<mask>")),
            ],
            Self::Bert => &[
                ("unk", Some("[UNK]")),
                ("sep", Some("[SEP]")),
                ("pad", Some("[PAD]")),
                ("cls", Some("[CLS]")),
                ("mask", Some("[MASK]")),
            ],
            Self::Roberta => &[
                ("bos", Some("<s>")),
                ("eos", Some("</s>")),
                ("unk", Some("<unk>")),
                ("sep", Some("</s>")),
                ("pad", Some("<pad>")),
                ("cls", Some("<s>")),
                ("mask", Some("<mask>")),
            ],
        }
    }

    /// The steps that the class builds in place of the file's.
    pub fn rebuild(self, file: &Pipeline, settings: &Settings) -> Pipeline {
        let adds_space = settings.flag("add_prefix_space").unwrap_or(self == Self::Llama);
        let byte_level = |use_regex: bool| {
            json!({
                "type": "ByteLevel", "add_prefix_space": adds_space, "trim_offsets": true,
                "use_regex": use_regex,
            })
        };
        let split = |pattern: Json, behavior: &str| json!({"type": "Split", "pattern": pattern, "behavior": behavior, "invert": false});
        let replace = |old: &str, new: &str| json!({"type": "Replace", "pattern": {"String": old}, "content": new});
        let mut pieces_to_text =
            vec![replace("▁", " "), json!({"type": "ByteFallback"}), json!({"type": "Fuse"})];
        let unknown = settings.token("unk").map(str::to_owned);
        let of_bytes = Pipeline {
            normalizer: Json::Null,
            pre_tokenizer: byte_level(true),
            decoder: byte_level(true),
            model: ModelOptions::default(),
            ..file.clone()
        };
        let of_pieces = ModelOptions {
            falls_back_to_bytes: true,
            fuses_unknown: true,
            ..of_bytes.model.clone()
        };
        match self {
            Self::Generic | Self::Other { .. } => file.clone(),
            Self::Gpt2 | Self::Roberta => of_bytes,
            Self::GptNeoX => Pipeline {
                normalizer: json!({"type": "NFC"}),
                post_processor: Json::Null,
                ..of_bytes
            },
            Self::Qwen2 | Self::Qwen35 => {
                let words = if self == Self::Qwen2 { QWEN2_WORDS } else { QWEN35_WORDS };
                let steps = [split(json!({"Regex": words}), "Isolated"), byte_level(false)];
                let pre_tokenizer = json!({"type": "Sequence", "pretokenizers": steps});
                Pipeline { normalizer: json!({"type": "NFC"}), pre_tokenizer, ..of_bytes }
            }
            Self::Llama => {
                let scheme = match (adds_space, settings.flag("legacy")) {
                    (false, _) => "never",
                    (true, Some(true)) => "always",
                    (true, _) => "first",
                };
                let strip = json!({"type": "Strip", "content": " ", "start": 1, "stop": 0});
                pieces_to_text.extend(adds_space.then_some(strip));
                Pipeline {
                    pre_tokenizer: json!({
                        "type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme,
                        "split": false,
                    }),
                    decoder: json!({"type": "Sequence", "decoders": pieces_to_text}),
                    model: of_pieces,
                    ..of_bytes
                }
            }
            Self::Gemma => Pipeline {
                normalizer: replace(" ", "▁"),
                pre_tokenizer: split(json!({"String": " "}), "MergedWithPrevious"),
                decoder: json!({"type": "Sequence", "decoders": pieces_to_text}),
                model: ModelOptions { unknown, ..of_pieces },
                ..of_bytes
            },
            Self::Bert => Pipeline {
                normalizer: json!({
                    "type": "BertNormalizer",
                    "clean_text": true,
                    "handle_chinese_chars": settings.flag("tokenize_chinese_chars").unwrap_or(true),
                    "strip_accents": settings.flag("strip_accents"),
                    "lowercase": settings.flag("do_lower_case").unwrap_or(true),
                }),
                pre_tokenizer: json!({"type": "BertPreTokenizer"}),
                decoder: json!({"type": "WordPiece", "prefix": "##", "cleanup": true}),
                model: ModelOptions { unknown, ..ModelOptions::default() },
                ..of_bytes
            },
        }
    }

    /// For the classes that put their own tokens around a text. `id_of` knows the added tokens.
    pub fn post_processor(
        self,
        settings: &Settings,
        id_of: impl Fn(&str) -> Option<u32>,
    ) -> Option<Json> {
        let token = |role| settings.token(role).and_then(|text| Some(json!([text, id_of(text)?])));
        match self {
            Self::Bert => {
                Some(json!({"type": "BertProcessing", "sep": token("sep")?, "cls": token("cls")?}))
            }
            Self::Roberta => Some(json!({
                "type": "RobertaProcessing", "sep": token("sep")?, "cls": token("cls")?,
                "trim_offsets": settings.flag("trim_offsets").unwrap_or(true),
                "add_prefix_space": settings.flag("add_prefix_space").unwrap_or(false),
            })),
            _ => None,
        }
    }
}

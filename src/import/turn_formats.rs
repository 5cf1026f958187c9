//! The prompt formats that LLaMA-Factory and axolotl know by name, as keys of the `turns` builder.

use super::job::Table;
use crate::diagnostic::Location;

/// In each text, a `|` between two spaces parts the pieces that are tokenized on their own.
#[derive(Clone, Copy, Default)]
pub struct TurnFormat {
    start: &'static str,
    system: &'static str,
    user: &'static str,
    user_with_input: &'static str,
    assistant: &'static str,
    after_reply: &'static str,
    pub empty_reasoning: &'static str,
    default_system: &'static str,
    /// The token that it makes the tokenizer's eos.
    pub eos: Option<&'static str>,
}

pub const LLAMA_FACTORY_NAMES: &str = "alpaca, chatml, deepseek3, default, empty, gemma, llama3, \
    mistral, phi, phi4, qwen, qwen3, qwen3_nothink, smollm, smollm2, vicuna, yi, zephyr";

pub fn of_llama_factory(name: &str) -> Option<TurnFormat> {
    let plain = TurnFormat {
        system: "{content}",
        user: "{content}",
        assistant: "{content} | {eos}",
        ..TurnFormat::default()
    };
    let chatml = TurnFormat {
        system: "<|im_start|>system\n{content}<|im_end|>\n",
        user: "<|im_start|>user\n{content}<|im_end|>\n<|im_start|>assistant\n",
        assistant: "{content}<|im_end|>\n",
        eos: Some("<|im_end|>"),
        ..plain
    };
    Some(match name {
        "chatml" | "qwen3_nothink" => chatml,
        "smollm" | "yi" => TurnFormat { eos: None, ..chatml },
        "smollm2" => TurnFormat {
            default_system: "You are a helpful AI assistant named SmolLM, trained by Hugging Face.",
            eos: None,
            ..chatml
        },
        "qwen" => TurnFormat {
            default_system: "You are Qwen, created by Alibaba Cloud. You are a helpful assistant.",
            ..chatml
        },
        "qwen3" => TurnFormat { empty_reasoning: "<think>\n\n</think>\n\n", ..chatml },
        "llama3" => TurnFormat {
            start: "{bos}",
            system: "<|start_header_id|>system<|end_header_id|>\n\n{content}<|eot_id|>",
            user: "<|start_header_id|>user<|end_header_id|>\n\n{content}<|eot_id|>\
                   <|start_header_id|>assistant<|end_header_id|>\n\n",
            assistant: "{content}<|eot_id|>",
            eos: Some("<|eot_id|>"),
            ..plain
        },
        "gemma" => TurnFormat {
            start: "{bos}",
            user: "<start_of_turn>user\n{content}<end_of_turn>\n<start_of_turn>model\n",
            assistant: "{content}<end_of_turn>\n",
            eos: Some("<end_of_turn>"),
            ..TurnFormat::default()
        },
        "mistral" => TurnFormat {
            start: "{bos}",
            user: "[INST] {content}[/INST]",
            assistant: " {content} | {eos}",
            ..TurnFormat::default()
        },
        "phi" => TurnFormat {
            system: "<|system|>\n{content}<|end|>\n",
            user: "<|user|>\n{content}<|end|>\n<|assistant|>\n",
            assistant: "{content}<|end|>\n",
            eos: Some("<|end|>"),
            ..plain
        },
        "phi4" => TurnFormat {
            system: "<|im_start|>system<|im_sep|>{content}<|im_end|>",
            user: "<|im_start|>user<|im_sep|>{content}<|im_end|><|im_start|>assistant<|im_sep|>",
            assistant: "{content}<|im_end|>",
            ..chatml
        },
        "deepseek3" => {
            TurnFormat { start: "{bos}", user: "<｜User｜>{content}<｜Assistant｜>", ..plain }
        }
        "zephyr" => TurnFormat {
            system: "<|system|>\n{content} | {eos}",
            user: "<|user|>\n{content} | {eos} | <|assistant|>\n",
            default_system: "You are Zephyr, a helpful assistant.",
            ..plain
        },
        "vicuna" => TurnFormat {
            user: "USER: {content} ASSISTANT:",
            default_system: "A chat between a curious user and an artificial intelligence assistant. \
                The assistant gives helpful, detailed, and polite answers to the user's questions.",
            ..plain
        },
        "alpaca" => TurnFormat {
            user: "### Instruction:\n{content}\n\n### Response:\n",
            assistant: "{content} | {eos} | \n\n",
            default_system: "Below is an instruction that describes a task. \
                Write a response that appropriately completes the request.\n\n",
            ..plain
        },
        "default" => TurnFormat {
            system: "System: {content} | {eos} | \n",
            user: "Human: {content} | {eos} | \nAssistant:",
            assistant: "{content} | {eos} | \n",
            ..plain
        },
        "empty" => TurnFormat { assistant: "{content}", ..plain },
        _ => return None,
    })
}

/// axolotl's templates of these names, which train a reply only as far as its end token.
pub fn of_axolotl(name: &str) -> Option<TurnFormat> {
    let same = TurnFormat { eos: None, ..of_llama_factory(name)? };
    match name {
        "chatml" => {
            Some(TurnFormat { assistant: "{content}<|im_end|>", after_reply: "\n", ..same })
        }
        "llama3" => Some(same),
        _ => None,
    }
}

pub fn axolotl_alpaca() -> TurnFormat {
    TurnFormat {
        start: "{added}",
        user: "Below is an instruction that describes a task. \
            Write a response that appropriately completes the request.\n\n\
            ### Instruction:\n{content}\n\n### Response:\n",
        user_with_input: "Below is an instruction that describes a task, paired with an input that \
            provides further context. Write a response that appropriately completes the request.\n\n\
            ### Instruction:\n{content}\n\n### Input:\n{input}\n\n### Response:\n",
        assistant: "{content} | {eos}",
        ..TurnFormat::default()
    }
}

impl TurnFormat {
    pub fn write(&self, part: &mut Table, at: &Location) {
        part.set("builder", "turns", at);
        let formats = [
            ("start", self.start),
            ("system", self.system),
            ("user", self.user),
            ("user_with_input", self.user_with_input),
            ("assistant", self.assistant),
            ("after_reply", self.after_reply),
            ("empty_reasoning", self.empty_reasoning),
        ];
        for (name, text) in formats.into_iter().filter(|(_, text)| !text.is_empty()) {
            part.set(&format!("format.{name}"), Vec::from_iter(text.split(" | ")), at);
        }
        if !self.default_system.is_empty() {
            part.set("default_system", self.default_system, at);
        }
    }
}

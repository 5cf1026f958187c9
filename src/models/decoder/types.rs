//! The decoders of transformers: their names, and the defaults of their config classes.

use serde_json::{Value, json};

use super::differences::*;
use crate::models::architecture::Architecture;
use crate::models::architecture::Body::Decoder;

pub static TYPES: &[Architecture] = &[
    Architecture {
        model_type: "llama",
        family: "Llama",
        defaults: || json!({}),
        spellings: &[],
        body: Decoder(llama),
    },
    Architecture {
        model_type: "mistral",
        family: "Mistral",
        defaults: || {
            json!({
                "intermediate_size": 14336, "num_key_value_heads": 8,
                "max_position_embeddings": 131072, "sliding_window": 4096,
            })
        },
        spellings: &[],
        body: Decoder(mistral),
    },
    Architecture {
        model_type: "ministral",
        family: "Ministral",
        defaults: || {
            json!({
                "intermediate_size": 14336, "num_key_value_heads": 8,
                "max_position_embeddings": 131072, "sliding_window": 4096,
            })
        },
        spellings: &[],
        body: Decoder(mistral),
    },
    Architecture {
        model_type: "mixtral",
        family: "Mixtral",
        defaults: || {
            json!({
                "intermediate_size": 14336, "num_key_value_heads": 8,
                "max_position_embeddings": 131072, "rms_norm_eps": 1e-5, "rope_theta": 1000000.0,
                "num_experts": 8, "num_experts_per_tok": 2,
            })
        },
        spellings: &[("num_experts", &["num_experts", "num_local_experts"])],
        body: Decoder(mixtral),
    },
    Architecture {
        model_type: "qwen2",
        family: "Qwen2",
        defaults: || {
            json!({
                "vocab_size": 151936, "intermediate_size": 22016, "num_key_value_heads": 32,
                "max_position_embeddings": 32768, "sliding_window": 4096, "max_window_layers": 28,
            })
        },
        spellings: &[],
        body: Decoder(qwen2),
    },
    Architecture {
        model_type: "qwen3",
        family: "Qwen3",
        defaults: || {
            json!({
                "vocab_size": 151936, "intermediate_size": 22016, "num_key_value_heads": 32,
                "head_dim": 128, "max_position_embeddings": 32768, "sliding_window": 4096,
                "max_window_layers": 28,
            })
        },
        spellings: &[],
        body: Decoder(qwen3),
    },
    Architecture {
        model_type: "qwen2_moe",
        family: "Qwen2Moe",
        defaults: || {
            json!({
                "vocab_size": 151936, "hidden_size": 2048, "intermediate_size": 5632,
                "num_hidden_layers": 24, "num_attention_heads": 16, "num_key_value_heads": 16,
                "max_position_embeddings": 32768, "sliding_window": 4096, "max_window_layers": 28,
                "num_experts": 60, "num_experts_per_tok": 4, "moe_intermediate_size": 1408,
                "shared_expert_intermediate_size": 5632, "decoder_sparse_step": 1,
                "qkv_bias": true,
            })
        },
        spellings: &[],
        body: Decoder(qwen2_moe),
    },
    Architecture {
        model_type: "qwen3_moe",
        family: "Qwen3Moe",
        defaults: || {
            json!({
                "vocab_size": 151936, "hidden_size": 2048, "intermediate_size": 6144,
                "num_hidden_layers": 24, "num_key_value_heads": 4,
                "max_position_embeddings": 32768, "sliding_window": 4096, "num_experts": 128,
                "num_experts_per_tok": 8, "moe_intermediate_size": 768, "decoder_sparse_step": 1,
            })
        },
        spellings: &[("num_experts", &["num_experts", "num_local_experts"])],
        body: Decoder(qwen3_moe),
    },
    Architecture {
        model_type: "olmo2",
        family: "Olmo2",
        defaults: || {
            json!({
                "vocab_size": 50304, "rms_norm_eps": 1e-5, "pad_token_id": 1,
            })
        },
        spellings: &[],
        body: Decoder(olmo2),
    },
    Architecture {
        model_type: "olmoe",
        family: "Olmoe",
        defaults: || {
            json!({
                "vocab_size": 50304, "hidden_size": 2048, "intermediate_size": 2048,
                "num_hidden_layers": 16, "num_attention_heads": 16,
                "max_position_embeddings": 4096, "rms_norm_eps": 1e-5, "pad_token_id": 1,
                "num_experts": 64, "num_experts_per_tok": 8,
            })
        },
        spellings: &[("num_experts", &["num_local_experts", "num_experts"])],
        body: Decoder(olmoe),
    },
    Architecture {
        model_type: "deepseek_v3",
        family: "DeepseekV3",
        defaults: || {
            json!({
                "vocab_size": 129280, "hidden_size": 7168, "intermediate_size": 18432,
                "num_hidden_layers": 61, "num_attention_heads": 128, "head_dim": 64,
                "max_position_embeddings": 4096, "num_experts": 256, "num_experts_per_tok": 8,
                "moe_intermediate_size": 2048, "n_shared_experts": 1, "routed_scaling_factor": 2.5,
                "n_group": 8, "topk_group": 4, "first_k_dense_replace": 3, "norm_topk_prob": true,
                "kv_lora_rank": 512, "q_lora_rank": 1536, "qk_nope_head_dim": 128,
                "v_head_dim": 128, "rope_interleave": true,
            })
        },
        spellings: &[
            ("num_experts", &["num_local_experts", "n_routed_experts"]),
            ("head_dim", &["qk_rope_head_dim"]),
        ],
        body: Decoder(deepseek_v3),
    },
    Architecture {
        model_type: "glm4",
        family: "Glm4",
        defaults: || {
            json!({
                "vocab_size": 151552, "intermediate_size": 13696, "num_hidden_layers": 40,
                "num_key_value_heads": 2, "head_dim": 128, "max_position_embeddings": 131072,
                "rms_norm_eps": 1.5625e-7, "pad_token_id": 151329, "attention_bias": true,
                "partial_rotary_factor": 0.5,
            })
        },
        spellings: &[],
        body: Decoder(glm4),
    },
    Architecture {
        model_type: "glm4_moe",
        family: "Glm4Moe",
        defaults: || {
            json!({
                "vocab_size": 151552, "intermediate_size": 10944, "num_hidden_layers": 46,
                "num_attention_heads": 96, "num_key_value_heads": 8,
                "max_position_embeddings": 131072, "rms_norm_eps": 1e-5, "num_experts": 128,
                "num_experts_per_tok": 8, "moe_intermediate_size": 1408, "n_shared_experts": 1,
                "routed_scaling_factor": 1.0, "n_group": 1, "topk_group": 1,
                "first_k_dense_replace": 1, "norm_topk_prob": true, "partial_rotary_factor": 0.5,
            })
        },
        spellings: &[("num_experts", &["num_local_experts", "n_routed_experts"])],
        body: Decoder(glm4_moe),
    },
    Architecture {
        model_type: "gpt_oss",
        family: "GptOss",
        defaults: || {
            json!({
                "vocab_size": 201088, "hidden_size": 2880, "intermediate_size": 2880,
                "num_hidden_layers": 36, "num_attention_heads": 64, "num_key_value_heads": 8,
                "head_dim": 64, "max_position_embeddings": 131072, "rms_norm_eps": 1e-5,
                "rope_theta": 150000.0, "sliding_window": 128, "num_experts": 128,
                "num_experts_per_tok": 4, "attention_bias": true, "swiglu_alpha": 1.702,
                "swiglu_limit": 7.0,
                "rope_parameters": {"rope_type": "yarn", "factor": 32.0, "truncate": false,
                    "original_max_position_embeddings": 4096},
            })
        },
        spellings: &[("num_experts", &["num_experts", "num_local_experts"])],
        body: Decoder(gpt_oss),
    },
    Architecture {
        model_type: "gemma2",
        family: "Gemma2",
        defaults: || {
            json!({
                "vocab_size": 256000, "hidden_size": 2304, "intermediate_size": 9216,
                "num_hidden_layers": 26, "num_attention_heads": 8, "num_key_value_heads": 4,
                "head_dim": 256, "tie_word_embeddings": true, "pad_token_id": 0,
                "sliding_window": 4096, "hidden_act": "gelu_pytorch_tanh",
                "query_pre_attn_scalar": 256, "max_position_embeddings": 8192,
                "final_logit_softcapping": 30.0, "attn_logit_softcapping": 50.0,
            })
        },
        spellings: &[("hidden_act", &["hidden_activation"])],
        body: Decoder(gemma2),
    },
    Architecture {
        model_type: "gemma3_text",
        family: "Gemma3",
        defaults: gemma3_defaults,
        spellings: &[("hidden_act", &["hidden_activation"])],
        body: Decoder(gemma3_text),
    },
    Architecture {
        model_type: "gemma3",
        family: "Gemma3",
        defaults: gemma3_defaults,
        spellings: &[("hidden_act", &["hidden_activation"])],
        body: Decoder(gemma3),
    },
    Architecture {
        model_type: "phi3",
        family: "Phi3",
        defaults: || {
            json!({
                "vocab_size": 32064, "hidden_size": 3072, "intermediate_size": 8192,
                "max_position_embeddings": 4096, "rms_norm_eps": 1e-5, "pad_token_id": 32000,
                "original_max_position_embeddings": 4096, "partial_rotary_factor": 1.0,
            })
        },
        spellings: &[],
        body: Decoder(phi3),
    },
    Architecture {
        model_type: "granite",
        family: "Granite",
        defaults: || {
            json!({
                "embedding_multiplier": 1.0, "logits_scaling": 1.0, "residual_multiplier": 1.0,
                "attention_multiplier": 1.0,
            })
        },
        spellings: &[],
        body: Decoder(granite),
    },
    Architecture {
        model_type: "smollm3",
        family: "SmolLM3",
        defaults: || {
            json!({
                "vocab_size": 128256, "hidden_size": 2048, "num_hidden_layers": 36,
                "num_attention_heads": 16, "num_key_value_heads": 4,
                "max_position_embeddings": 32768, "rope_theta": 2000000.0,
                "tie_word_embeddings": true, "pad_token_id": 128004, "no_rope_layer_interval": 4,
            })
        },
        spellings: &[],
        body: Decoder(smollm3),
    },
    Architecture {
        model_type: "gpt_neox",
        family: "GPTNeoX",
        defaults: || {
            json!({
                "vocab_size": 50432, "hidden_size": 6144, "intermediate_size": 24576,
                "num_hidden_layers": 44, "num_attention_heads": 64, "rms_norm_eps": 1e-5,
                "hidden_act": "gelu", "attention_bias": true, "use_parallel_residual": true,
                "partial_rotary_factor": 0.25,
            })
        },
        spellings: &[
            ("rms_norm_eps", &["layer_norm_eps"]),
            ("rope_theta", &["rotary_emb_base"]),
            ("partial_rotary_factor", &["rotary_pct"]),
        ],
        body: Decoder(gpt_neox),
    },
    Architecture {
        model_type: "cwm",
        family: "Cwm",
        defaults: || {
            json!({
                "vocab_size": 128256, "hidden_size": 6144, "intermediate_size": 21504,
                "num_hidden_layers": 64, "num_attention_heads": 48, "num_key_value_heads": 8,
                "head_dim": 128, "max_position_embeddings": 131072, "rms_norm_eps": 1e-5,
                "rope_theta": 1000000.0, "sliding_window": 8192,
                "rope_parameters": {"rope_type": "llama3", "factor": 16.0, "high_freq_factor": 4.0,
                    "low_freq_factor": 1.0, "original_max_position_embeddings": 8192},
            })
        },
        spellings: &[],
        body: Decoder(cwm),
    },
    Architecture {
        model_type: "seed_oss",
        family: "SeedOss",
        defaults: || {
            json!({
                "vocab_size": 155136, "intermediate_size": 27648, "num_hidden_layers": 64,
                "num_attention_heads": 80, "num_key_value_heads": 8, "head_dim": 128,
                "max_position_embeddings": 524288, "pad_token_id": 1, "attention_bias": true,
            })
        },
        spellings: &[],
        body: Decoder(seed_oss),
    },
    Architecture {
        model_type: "ernie4_5",
        family: "Ernie4_5",
        defaults: || {
            json!({
                "vocab_size": 103424, "hidden_size": 1024, "intermediate_size": 3072,
                "num_hidden_layers": 18, "num_attention_heads": 16, "num_key_value_heads": 2,
                "head_dim": 128, "max_position_embeddings": 131072, "rms_norm_eps": 1e-5,
                "rope_theta": 500000.0, "tie_word_embeddings": true, "pad_token_id": 0,
            })
        },
        spellings: &[("attention_bias", &["use_bias"]), ("mlp_bias", &["use_bias"])],
        body: Decoder(ernie4_5),
    },
    Architecture {
        model_type: "helium",
        family: "Helium",
        defaults: || {
            json!({
                "vocab_size": 48000, "hidden_size": 2560, "intermediate_size": 7040,
                "num_hidden_layers": 24, "num_attention_heads": 20, "num_key_value_heads": 20,
                "head_dim": 128, "max_position_embeddings": 4096, "rms_norm_eps": 1e-8,
                "rope_theta": 100000.0, "pad_token_id": 3,
            })
        },
        spellings: &[],
        body: Decoder(helium),
    },
    Architecture {
        model_type: "internlm3",
        family: "InternLM3",
        defaults: || {
            json!({
                "vocab_size": 128512, "intermediate_size": 10240, "num_hidden_layers": 48,
                "num_key_value_heads": 2, "max_position_embeddings": 32768, "rms_norm_eps": 1e-5,
                "pad_token_id": 2,
            })
        },
        spellings: &[
            ("attention_bias", &["qkv_bias", "attention_bias"]),
            ("mlp_bias", &["bias", "mlp_bias"]),
        ],
        body: Decoder(llama),
    },
    Architecture {
        model_type: "iquestcoder",
        family: "IQuestCoder",
        defaults: || {
            json!({
                "vocab_size": 76800, "hidden_size": 5120, "intermediate_size": 27648,
                "num_hidden_layers": 80, "num_attention_heads": 40, "num_key_value_heads": 8,
                "max_position_embeddings": 131072, "rms_norm_eps": 1e-5,
            })
        },
        spellings: &[],
        body: Decoder(llama),
    },
    Architecture {
        model_type: "exaone",
        family: "Exaone",
        defaults: || {
            json!({
                "vocab_size": 102400, "intermediate_size": 14336, "num_key_value_heads": 8,
                "max_position_embeddings": 4096, "rms_norm_eps": 1e-5, "rope_theta": 500000.0,
                "pad_token_id": 0,
            })
        },
        spellings: &[
            ("num_hidden_layers", &["num_layers", "num_hidden_layers"]),
            ("rms_norm_eps", &["layer_norm_epsilon", "rms_norm_eps"]),
            ("hidden_act", &["activation_function", "hidden_act"]),
        ],
        body: Decoder(llama),
    },
];

fn gemma3_defaults() -> Value {
    json!({
        "vocab_size": 262208, "hidden_size": 2304, "intermediate_size": 9216,
        "num_hidden_layers": 26, "num_attention_heads": 8, "num_key_value_heads": 4,
        "head_dim": 256, "tie_word_embeddings": true, "pad_token_id": 0,
        "sliding_window": 4096, "hidden_act": "gelu_pytorch_tanh",
        "query_pre_attn_scalar": 256, "max_position_embeddings": 131072,
        "rope_theta": 1000000.0, "rope_local_base_freq": 10000.0,
        "sliding_window_pattern": 6,
    })
}

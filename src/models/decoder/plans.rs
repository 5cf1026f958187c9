//! A decoder's standard plans, and transformers' own, as they follow from its spec.

use super::Decoder;
use super::spec::{Mlp, Projections, QkNorm};
use crate::models::plans::{Plans, SequencePlan, Styles};

const GATHERED: &str = "colwise_gather_output";
const SPLITTING: &str = "rowwise_split_input";

fn all(globs: &[&'static str], style: &'static str) -> Styles {
    globs.iter().map(|&glob| (glob, style)).collect()
}

impl Decoder {
    pub fn plans(&self) -> Plans {
        let embedding =
            if self.names.embedding == "embed_in" { "**.embed_in" } else { "**.embed_tokens" };
        let transformers = [
            vec![(embedding, "embedding_rowwise"), ("lm_head", GATHERED)],
            self.attention_styles(),
            self.mlp_styles([GATHERED, SPLITTING]),
            all(self.unplanned, "replicate"),
            self.expert_styles(["replicate"; 3]),
        ];
        let mut standard =
            [self.attention_styles(), self.mlp_styles(["packed_colwise", "rowwise"])].concat();
        if self.attention.has_sinks {
            standard.extend([("**.sinks", "colwise"), ("**.self_attn", "local_params")]);
        }
        // A bias on the way down would be added on every rank.
        standard.extend(match self.experts.as_ref().and_then(|experts| experts.clamp) {
            Some(_) => Vec::new(),
            None => self.expert_styles(["packed_colwise", "rowwise", "moe_tp_experts"]),
        });
        let mut experts =
            self.expert_styles(["grouped_gemm", "grouped_gemm", "ep_dispatch_experts"]);
        experts.extend(self.experts.as_ref().map(|_| ("**.experts.*_bias", "grouped_gemm")));
        Plans {
            embedding,
            head: "lm_head",
            standard,
            fused: Vec::new(),
            transformers: Some(transformers.concat()),
            sequence: Some(self.sequence_plan()),
            experts,
            breaks_transformers: self.attention.clip.map(|_| "clip_qkv"),
        }
    }

    fn attention_styles(&self) -> Styles {
        let separate = ["**.q_proj", "**.k_proj", "**.v_proj"];
        match self.attention.projections {
            Projections::Separate if self.attention.qk_norm == Some(QkNorm::AllHeads) => {
                [all(&separate, GATHERED), vec![("**.o_proj", SPLITTING)]].concat()
            }
            Projections::Separate => {
                let norms = all(&["**.q_norm", "**.k_norm"], "replicated_with_grad_allreduce");
                [all(&separate, "colwise"), vec![("**.o_proj", "rowwise")], norms].concat()
            }
            Projections::Fused => vec![("**.qkv_proj", GATHERED), ("**.o_proj", SPLITTING)],
            Projections::FusedByHead => {
                vec![("**.query_key_value", "colwise"), ("**.dense", "rowwise")]
            }
            Projections::Latent(_) => {
                let others =
                    vec![("**.kv_a_proj_with_mqa", "mla_kv_a_proj"), ("**.o_proj", "rowwise")];
                [all(&["**.q_proj", "**.q_b_proj", "**.kv_b_proj"], "colwise"), others].concat()
            }
        }
    }

    /// `fused` are the styles of a fused gate and up, and of the projection after them.
    fn mlp_styles(&self, fused: [&'static str; 2]) -> Styles {
        match self.mlp {
            Mlp::Gated
                if self.layers.iter().all(|layer| layer.has_experts)
                    && self.experts.iter().all(|it| it.shared.is_none()) =>
            {
                Vec::new()
            }
            Mlp::Gated => vec![
                ("**.gate_proj", "colwise"),
                ("**.up_proj", "colwise"),
                ("**.down_proj", "rowwise"),
            ],
            Mlp::FusedGated => vec![("**.gate_up_proj", fused[0]), ("**.down_proj", fused[1])],
            Mlp::Plain => vec![("**.dense_h_to_4h", "colwise"), ("**.dense_4h_to_h", "rowwise")],
        }
    }

    fn expert_styles(&self, styles: [&'static str; 3]) -> Styles {
        let globs = ["**.experts.gate_up_proj", "**.experts.down_proj", "**.experts"];
        globs.into_iter().zip(styles).filter(|_| self.experts.is_some()).collect()
    }

    fn sequence_plan(&self) -> SequencePlan {
        let mut by_token = vec!["**.layers.*.*_layernorm", "**.norm", "**.final_layer_norm"];
        let mut blocks = vec![format!("**.{}", self.names.attention)];
        if self.experts.is_some() {
            by_token.extend(["**.mlp.gate", "**.router", "**.shared_expert_gate", "**.experts"]);
            let dense = self.layers.iter().enumerate().filter(|(_, layer)| !layer.has_experts);
            blocks.extend(dense.map(|(index, _)| format!("**.layers.{index}.mlp")));
            blocks.push("**.shared_expert".to_owned());
            blocks.push("**.shared_experts".to_owned());
        } else {
            blocks.push("**.mlp".to_owned());
        }
        let are_blocks_local = matches!(self.attention.projections, Projections::Latent(_));
        SequencePlan { by_token, blocks, are_blocks_local }
    }
}

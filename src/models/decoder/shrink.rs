//! The sizes that only some decoders have, made small.

use serde_json::Value;

use super::{Decoder, rope};
use crate::models::ModelCard;

impl Decoder {
    /// The narrowest head of which rotary can still turn its share.
    pub fn smallest_head(&self) -> usize {
        if self.ropes[0].share < 1.0 { 8 } else { 4 }
    }

    /// `narrowed` gives a small width that tp shards as it does the real one.
    pub fn shrink(&self, card: &mut ModelCard, narrowed: impl Fn(usize) -> usize) {
        let head = self.smallest_head();
        for key in ["moe_intermediate_size", "shared_expert_intermediate_size"] {
            if let Ok(width) = card.size(key) {
                card.set(key, narrowed(width));
            }
        }
        for key in ["q_lora_rank", "kv_lora_rank", "qk_nope_head_dim", "v_head_dim"] {
            if card.nullable(key).is_some() {
                card.set(key, head);
            }
        }
        if self.ropes[0].kind == "longrope" {
            let (mut keys, pairs) =
                (rope::written(card), ((head as f64 * self.ropes[0].share) as usize).div_ceil(2));
            keys.values_mut().filter_map(Value::as_array_mut).for_each(|list| list.truncate(pairs));
            card.set("rope_scaling", keys);
        }
    }
}

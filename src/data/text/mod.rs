//! From text and conversations to token ids.

pub(super) mod template;
pub(super) mod tokenizer;

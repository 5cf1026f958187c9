//! The settings that every architecture has, and the layers that follow from them.

use super::ModelCard;
use super::card::LAYERS;
use super::layers::{Activation, Embedding, LayerNorm, Linear};
use crate::args;
use crate::device::DType;
use crate::diagnostic::Result;
use crate::graph::{Node, Tracer};

#[derive(Clone, Copy)]
pub struct Common {
    pub layers: usize,
    pub hidden: usize,
    pub heads: usize,
    /// The width of the MLP.
    pub inner: usize,
    pub activation: Activation,
    pub norm_eps: f64,
    pub vocab: usize,
    pub dtype: DType,
    pub is_tied: bool,
    /// The id that rows are padded with.
    pub padding: Option<usize>,
    /// How many scores a classifier gives.
    pub classes: usize,
}

impl Common {
    pub fn read(card: &ModelCard) -> Result<Self> {
        let (hidden, vocab) = (card.size("hidden_size")?, card.size("vocab_size")?);
        let inner = card.get("intermediate_size").map(|_| card.size("intermediate_size"));
        Ok(Self {
            layers: card.size(LAYERS)?,
            hidden,
            heads: card.size("num_attention_heads")?,
            inner: inner.unwrap_or(Ok(4 * hidden))?,
            activation: Activation::read(card)?,
            norm_eps: card.number("rms_norm_eps")?,
            vocab,
            dtype: card.dtype()?,
            is_tied: card.flag("tie_word_embeddings")?,
            padding: card.padding_row(vocab),
            classes: card.classes().unwrap_or(0),
        })
    }

    /// The width of a head, where the heads share `hidden` among them.
    pub fn shared_head_dim(&self, card: &ModelCard) -> Result<usize> {
        let Self { hidden, heads, .. } = *self;
        if !hidden.is_multiple_of(heads) {
            let message = format!("a hidden size of {hidden} does not divide into {heads} heads");
            return Err(card.invalid("num_attention_heads", message));
        }
        Ok(hidden / heads)
    }

    pub fn table(&self, entries: usize) -> Embedding {
        Embedding { entries, width: self.hidden, dtype: self.dtype, padding: None, scale: None }
    }

    /// The table of the vocabulary, whose row for padding is not trained.
    pub fn padded_table(&self) -> Embedding {
        Embedding { padding: self.padding, ..self.table(self.vocab) }
    }

    pub fn linear(&self, inputs: usize, outputs: usize, bias: bool) -> Linear<'static> {
        Linear { inputs, outputs, bias, dtype: self.dtype, tied_to: None }
    }

    /// The projection to logits. `table` is the path of the weight that it may be tied to.
    pub fn head<'a>(&self, table: &'a str, bias: bool) -> Linear<'a> {
        Linear {
            tied_to: self.is_tied.then_some(table),
            ..self.linear(self.hidden, self.vocab, bias)
        }
    }

    /// A decoder's scores for each row: those of its last token.
    pub fn classify(&self, t: &mut Tracer, hidden: Node, ids: Node) -> Result<Node> {
        let [scores] =
            t.child("score", &self.linear(self.hidden, self.classes, false), args![hidden])?;
        t.function("last_token", args![scores, ids; pad = self.padding]).map(|[last]| last)
    }

    pub fn layer_norm(&self) -> LayerNorm {
        LayerNorm { width: self.hidden, eps: self.norm_eps, dtype: self.dtype }
    }
}

/// An architecture's settings: the common ones, which it derefs to, and what is `specific` to it.
#[derive(Clone, Copy)]
pub struct Config<T> {
    pub common: Common,
    pub specific: T,
}

impl<T> std::ops::Deref for Config<T> {
    type Target = Common;

    fn deref(&self) -> &Common {
        &self.common
    }
}

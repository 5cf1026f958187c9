//! The settings that every architecture has, and the layers that follow from them.

use super::ModelCard;
use super::layers::{Activation, Embedding, LayerNorm, Linear};
use crate::device::DType;
use crate::diagnostic::Result;

/// A key of `config.json`, and what transformers takes where it is absent.
type Key<T> = (&'static str, T);

/// Where one architecture keeps the settings. Those with no key have the same one in all.
pub struct Keys {
    pub layers: Key<usize>,
    pub hidden: Key<usize>,
    pub heads: Key<usize>,
    /// With no default, it is four times `hidden`.
    pub inner: Key<Option<usize>>,
    pub activation: Key<Activation>,
    pub norm_eps: Key<f64>,
    pub vocab: usize,
    pub tied: bool,
}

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
    tied: bool,
    /// `None` if the config does not have the key.
    padding: Option<Option<usize>>,
    heads_key: &'static str,
}

impl Keys {
    pub fn read(&self, card: &ModelCard) -> Result<Common> {
        let size = |(key, default)| card.size(key, default);
        let hidden = size(self.hidden)?;
        Ok(Common {
            layers: size(self.layers)?,
            hidden,
            heads: size(self.heads)?,
            inner: card.size(self.inner.0, self.inner.1.unwrap_or(4 * hidden))?,
            activation: Activation::read(card, self.activation.0, self.activation.1)?,
            norm_eps: card.number(self.norm_eps.0, self.norm_eps.1)?,
            vocab: card.size("vocab_size", self.vocab)?,
            dtype: card.dtype()?,
            tied: card.flag("tie_word_embeddings", self.tied)?,
            padding: card.padding_row(card.size("vocab_size", self.vocab)?),
            heads_key: self.heads.0,
        })
    }
}

impl Common {
    /// The width of a head, where the heads share `hidden` among them.
    pub fn shared_head_dim(&self, card: &ModelCard) -> Result<usize> {
        let Self { hidden, heads, .. } = *self;
        if !hidden.is_multiple_of(heads) {
            let message = format!("a hidden size of {hidden} does not divide into {heads} heads");
            return Err(card.invalid(self.heads_key, message));
        }
        Ok(hidden / heads)
    }

    pub fn table(&self, entries: usize) -> Embedding {
        Embedding { entries, width: self.hidden, dtype: self.dtype, padding: None }
    }

    /// The table of the vocabulary, whose row for padding is not trained.
    pub fn padded_table(&self, usual_padding: Option<usize>) -> Embedding {
        Embedding { padding: self.padding.unwrap_or(usual_padding), ..self.table(self.vocab) }
    }

    pub fn linear(&self, inputs: usize, outputs: usize, bias: bool) -> Linear {
        Linear { inputs, outputs, bias, dtype: self.dtype, tied_to: None }
    }

    /// The projection to logits. `table` is the path of the weight that it may be tied to.
    pub fn head(&self, table: &'static str, bias: bool) -> Linear {
        Linear { tied_to: self.tied.then_some(table), ..self.linear(self.hidden, self.vocab, bias) }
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

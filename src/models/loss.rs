//! Each token's cross-entropy, traced after the model.

use crate::args;
use crate::config::{FromValue, Value};
use crate::device::IGNORED_LABEL;
use crate::diagnostic::Result;
use crate::graph::{Args, Module, Node, Tracer};

pub const LABELS: &str = "labels";
/// The path of the module that computes it.
pub const LOSS: &str = "loss";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Loss {
    Whole,
    /// Taken apart into sums and a maximum over the vocabulary, so that it can stay sharded.
    VocabParallel,
}

impl FromValue for Loss {
    fn from_value(value: &Value) -> Result<Self> {
        value.choice(&[("whole", Self::Whole), ("vocab_parallel", Self::VocabParallel)])
    }
}

/// The model, with labels as one more input and the losses as one more output.
pub struct WithLoss<'a> {
    pub model: &'a dyn Module,
    pub loss: Loss,
    pub is_causal: bool,
}

impl Module for WithLoss<'_> {
    fn class(&self) -> &str {
        self.model.class()
    }

    fn forward(&self, t: &mut Tracer, args: &Args) -> Result<Vec<Node>> {
        let mut inputs = args.clone();
        let labels = inputs.named.pop().map(|(_, labels)| labels);
        let mut outputs = self.model.forward(t, &inputs)?;
        let module = TokenLoss { loss: self.loss, is_causal: self.is_causal };
        outputs.extend(t.child::<1>(LOSS, &module, args![outputs[0]; labels = labels])?);
        Ok(outputs)
    }
}

struct TokenLoss {
    loss: Loss,
    is_causal: bool,
}

impl Module for TokenLoss {
    fn class(&self) -> &str {
        match self.loss {
            Loss::Whole => "CrossEntropy",
            Loss::VocabParallel => "VocabParallelCrossEntropy",
        }
    }

    fn forward(&self, t: &mut Tracer, args: &Args) -> Result<Vec<Node>> {
        let [logits, mut labels] = args.nodes()?;
        let mut call = |op, args| t.function(op, args).map(|[result]| result);
        if self.is_causal {
            labels = call("shift_labels", args![labels])?;
        }
        let logits = call("to", args![logits, "f32"])?;
        if self.loss == Loss::Whole {
            return Ok(vec![call("cross_entropy", args![logits, labels])?]);
        }
        let constant = call("detach", args![logits])?;
        let peak = call("amax", args![constant, -1; keepdim = true])?;
        let shifted = call("sub", args![logits, peak])?;
        let powers = call("exp", args![shifted])?;
        let total = call("sum", args![powers, -1])?;
        let (norm, label_logit) =
            (call("log", args![total])?, call("pick", args![shifted, labels])?);
        let (losses, counted) =
            (call("sub", args![norm, label_logit])?, call("ne", args![labels, IGNORED_LABEL])?);
        Ok(vec![call("where", args![counted, losses, 0.0])?])
    }
}

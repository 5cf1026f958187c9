//! A config's rotary embedding, in transformers 5's spelling or the older one.

use serde_json::{Map, Value};

use crate::args;
use crate::diagnostic::Result;
use crate::graph::{Arg, Args, yarn_gain};
use crate::models::ModelCard;

const ORIGINAL: &str = "original_max_position_embeddings";
const POSITIONS: &str = "max_position_embeddings";
const PARTIAL: &str = "partial_rotary_factor";

pub struct Rope {
    /// `default` for one that is not scaled.
    pub kind: String,
    theta: f64,
    /// The share of a head's channels that turn.
    pub share: f64,
    /// The other keys of `rope_parameters`.
    parameters: Map<String, Value>,
}

/// `rope_scaling` wins, unless it is empty.
pub fn written(card: &ModelCard) -> Map<String, Value> {
    let tables = ["rope_scaling", "rope_parameters"]
        .into_iter()
        .filter_map(|key| card.get(key)?.as_object());
    tables.into_iter().find(|table| !table.is_empty()).cloned().unwrap_or_default()
}

impl Rope {
    pub fn read(card: &ModelCard) -> Result<Self> {
        Self::new(card, written(card), "rope_theta")
    }

    /// `theta_key` stands in for a `rope_theta` among the `parameters`.
    pub fn new(
        card: &ModelCard,
        mut parameters: Map<String, Value>,
        theta_key: &str,
    ) -> Result<Self> {
        parameters.retain(|_, value| !value.is_null());
        let [kind, old_kind, theta] =
            ["rope_type", "type", "rope_theta"].map(|key| parameters.shift_remove(key));
        let kind = kind.or(old_kind).and_then(|kind| kind.as_str().map(str::to_owned));
        let theta =
            theta.and_then(|theta| theta.as_f64()).map_or_else(|| card.number(theta_key), Ok)?;
        let rope = Self { kind: String::new(), theta, share: 1.0, parameters };
        rope.of_kind(card, kind.as_deref().unwrap_or("default"))
    }

    /// With what that kind takes from the rest of the config.
    pub fn of_kind(mut self, card: &ModelCard, kind: &str) -> Result<Self> {
        let (positions, keys) = (card.size(POSITIONS)?, &mut self.parameters);
        if ["llama3", "yarn", "longrope"].contains(&kind) {
            keys.extend(card.get(ORIGINAL).map(|outer| (ORIGINAL.to_owned(), outer.clone())));
            let original = keys.entry(ORIGINAL).or_insert(positions.into()).as_f64();
            keys.entry("factor").or_insert(original.map(|it| positions as f64 / it).into());
        } else if kind == "dynamic" {
            keys.insert(POSITIONS.to_owned(), positions.into());
        }
        Ok(Self { kind: kind.to_owned(), ..self })
    }

    /// For a type whose attention can leave a part of each head unturned.
    pub fn make_partial(&mut self, card: &ModelCard) -> Result<()> {
        self.share = self.number(PARTIAL).map_or_else(|| card.number(PARTIAL), Ok)?;
        Ok(())
    }

    fn number(&self, key: &str) -> Option<f64> {
        self.parameters.get(key)?.as_f64()
    }

    /// What DeepSeek multiplies its attention's scale by.
    pub fn gain_of_scores(&self) -> f64 {
        let scaled = self
            .number("factor")
            .zip(self.number("mscale_all_dim"))
            .filter(|_| self.kind != "default");
        scaled.map_or(1.0, |(factor, mscale)| yarn_gain(factor, mscale).powi(2))
    }

    /// Those of `rotary_tables`, for positions below `span`.
    pub fn arguments(&self, positions: Arg, head_dim: usize, span: usize, dtype: &str) -> Args {
        let dim = (head_dim as f64 * self.share) as usize;
        let args = args![positions; dim = dim, dtype = dtype, theta = self.theta];
        if self.kind == "default" {
            return args;
        }
        let argument = |value: &Value| match value {
            Value::Bool(flag) => Some(Arg::Bool(*flag)),
            Value::Array(items) => Some(Vec::from_iter(items.iter().map(Value::as_f64)).into()),
            _ => value.as_f64().map(Arg::Float),
        };
        let keys =
            self.parameters.iter().filter_map(|(key, value)| Some((key.clone(), argument(value)?)));
        let length = ["dynamic", "longrope"]
            .contains(&&self.kind[..])
            .then(|| ("seq_len".to_owned(), span.into()));
        let kind = ("rope_type".to_owned(), self.kind[..].into());
        args.named("scaling", Arg::Dict([kind].into_iter().chain(keys).chain(length).collect()))
    }
}

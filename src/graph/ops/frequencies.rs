//! How fast each pair of a head's channels turns, under each of transformers' rope types.

use std::f64::consts::TAU;

use super::site::Outcome;
use crate::diagnostic::words;
use crate::graph::Arg;

pub const ROPE_TYPES: [&str; 5] = ["linear", "llama3", "yarn", "dynamic", "longrope"];
const ORIGINAL_LENGTH: &str = "original_max_position_embeddings";

pub struct Frequencies {
    /// In radians for each position.
    pub speeds: Vec<f64>,
    /// What the cosines and sines are multiplied by.
    pub gain: f64,
}

/// The keys of `rope_parameters`, and the batch's largest position plus 1 as `seq_len`.
struct Scaling<'a>(&'a [(String, Arg)]);

fn as_number(arg: &Arg) -> Option<f64> {
    match *arg {
        Arg::Float(x) => Some(x),
        Arg::Int(n) => Some(n as f64),
        _ => None,
    }
}

impl Scaling<'_> {
    fn get(&self, key: &str) -> Option<&Arg> {
        self.0.iter().find(|(name, _)| name == key).map(|(_, value)| value)
    }

    fn optional(&self, key: &str) -> Option<f64> {
        self.get(key).and_then(as_number)
    }

    /// transformers takes 0 for absent here.
    fn nonzero(&self, key: &str) -> Option<f64> {
        self.optional(key).filter(|&x| x != 0.0)
    }

    fn number(&self, key: &str) -> Outcome<f64> {
        Ok(self.optional(key).ok_or_else(|| format!("the rope scaling has no `{key}`"))?)
    }
}

fn unscaled(width: usize, theta: f64) -> Vec<f64> {
    (0..width).step_by(2).map(|channel| theta.powf(-(channel as f64) / width as f64)).collect()
}

impl Frequencies {
    pub fn new(width: usize, theta: f64, scaling: Option<&Arg>) -> Outcome<Self> {
        let mut frequencies = Self { speeds: unscaled(width, theta), gain: 1.0 };
        let Some(Arg::Dict(entries)) = scaling else { return Ok(frequencies) };
        let scaling = Scaling(entries);
        let Some(Arg::Text(kind)) = scaling.get("rope_type") else {
            return Err("the rope scaling has no `rope_type`".into());
        };
        match &kind[..] {
            "linear" => frequencies.slow_down(scaling.number("factor")?, |_, _| 1.0),
            "llama3" => frequencies.llama3(&scaling)?,
            "yarn" => frequencies.yarn(&scaling, width as f64, theta)?,
            "longrope" => frequencies.longrope(&scaling)?,
            "dynamic" => {
                let (factor, dim) = (scaling.number("factor")?, width as f64);
                let excess =
                    scaling.number("seq_len")? / scaling.number("max_position_embeddings")?;
                let growth = factor * (excess.max(1.0) - 1.0) + 1.0;
                frequencies.speeds = unscaled(width, theta * growth.powf(dim / (dim - 2.0)));
            }
            _ => {
                let known = words::join(ROPE_TYPES, ", ");
                return Err(
                    format!("rope scaling `{kind}` cannot be run; these can: {known}").into()
                );
            }
        }
        Ok(frequencies)
    }

    /// `share` says, from a pair's number and speed, how much of the `factor` it takes.
    fn slow_down(&mut self, factor: f64, share: impl Fn(f64, f64) -> f64) {
        for (pair, speed) in self.speeds.iter_mut().enumerate() {
            let share = share(pair as f64, *speed).clamp(0.0, 1.0);
            *speed *= 1.0 - share + share / factor;
        }
    }

    fn llama3(&mut self, scaling: &Scaling) -> Outcome<()> {
        let (low, high) = (scaling.number("low_freq_factor")?, scaling.number("high_freq_factor")?);
        let length = scaling.number(ORIGINAL_LENGTH)?;
        let share = |_, speed: f64| (high - length * speed / TAU) / (high - low);
        self.slow_down(scaling.number("factor")?, share);
        Ok(())
    }

    fn yarn(&mut self, scaling: &Scaling, width: f64, theta: f64) -> Outcome<()> {
        let (factor, length) = (scaling.number("factor")?, scaling.number(ORIGINAL_LENGTH)?);
        let pair_that_turns = |times: f64| width / 2.0 * (length / (times * TAU)).log(theta);
        let mut first = pair_that_turns(scaling.nonzero("beta_fast").unwrap_or(32.0));
        let mut last = pair_that_turns(scaling.nonzero("beta_slow").unwrap_or(1.0));
        if !matches!(scaling.get("truncate"), Some(Arg::Bool(false))) {
            (first, last) = (first.floor(), last.ceil());
        }
        let (first, last) = (first.max(0.0), last.min(width - 1.0));
        let ramp = if first == last { 0.001 } else { last - first };
        self.slow_down(factor, |pair, _| (pair - first) / ramp);
        let usual = match scaling.nonzero("mscale").zip(scaling.nonzero("mscale_all_dim")) {
            Some((rotary, all)) => yarn_gain(factor, rotary) / yarn_gain(factor, all),
            None => yarn_gain(factor, 1.0),
        };
        self.gain = scaling.optional("attention_factor").unwrap_or(usual);
        Ok(())
    }

    fn longrope(&mut self, scaling: &Scaling) -> Outcome<()> {
        let (factor, length) = (scaling.number("factor")?, scaling.number(ORIGINAL_LENGTH)?);
        let key = if scaling.number("seq_len")? > length { "long_factor" } else { "short_factor" };
        let divisors = match scaling.get(key) {
            Some(Arg::List(items)) => items.iter().filter_map(as_number).collect(),
            _ => Vec::new(),
        };
        if divisors.len() != self.speeds.len() {
            return Err(format!("`{key}` must have {} numbers", self.speeds.len()).into());
        }
        self.speeds.iter_mut().zip(divisors).for_each(|(speed, divisor)| *speed /= divisor);
        let usual = (1.0 + factor.max(1.0).log(length)).sqrt();
        self.gain = scaling.optional("attention_factor").unwrap_or(usual);
        Ok(())
    }
}

pub fn yarn_gain(factor: f64, mscale: f64) -> f64 {
    1.0 + 0.1 * mscale * factor.max(1.0).ln()
}

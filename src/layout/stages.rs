//! Which pipeline stage holds each layer, and which rank holds each stage.

use super::Schedule;
use crate::config::{FromValue, Value};
use crate::diagnostic::{Code, Diagnostic, Located, Result, words};

#[derive(Clone, Debug, PartialEq)]
pub struct Stages {
    count: usize,
    layers: Option<usize>,
    custom: Option<Vec<usize>>,
    split: StageSplit,
    pub per_rank: usize,
    pub schedule: Option<Located<Schedule>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StageSplit {
    /// Equal runs of layers. The last stages get those that are left over.
    Even,
    /// The same, but a deep pipeline's last stage is lightened.
    Libai,
    /// The embedding and the head each count as a layer.
    Balanced,
}

impl FromValue for StageSplit {
    fn from_value(value: &Value) -> Result<Self> {
        value.choice(&[("even", Self::Even), ("libai", Self::Libai), ("balanced", Self::Balanced)])
    }
}

fn bad(message: String, help: impl Into<String>) -> Diagnostic {
    Diagnostic::new(Code::BadStage, message).help(help)
}

impl Stages {
    /// With no layer count, only the first and the last layer can be placed.
    pub fn unknown_layers(count: usize) -> Self {
        Self {
            count,
            layers: None,
            custom: None,
            split: StageSplit::Even,
            per_rank: 1,
            schedule: None,
        }
    }

    /// `custom` gives each layer's stage. LiBai ignores it when there is one stage.
    pub fn new(
        count: usize,
        layers: Option<usize>,
        custom: Option<&[i64]>,
        split: StageSplit,
    ) -> Result<Self> {
        let custom = custom.filter(|_| count > 1);
        let Some(layers) = layers.or(custom.map(<[_]>::len)) else {
            return Ok(Self::unknown_layers(count));
        };
        let described = words::count(layers, "layer");
        if layers < count {
            let stages = words::count(count, "stage");
            return Err(bad(format!("{described} cannot fill {stages}"), "use a smaller pp"));
        }
        if let Some(ids) = custom.filter(|ids| ids.len() != layers) {
            let message = format!("{} for {described}", words::count(ids.len(), "stage id"));
            return Err(bad(message, "give one stage id for each layer"));
        }
        let stage = |&id: &i64| {
            python_index(id, count).ok_or_else(|| {
                bad(
                    format!("there is no stage {id}"),
                    format!("stages run from 0 to {}", count - 1),
                )
            })
        };
        let custom = custom.map(|ids| ids.iter().map(stage).collect()).transpose()?;
        Ok(Self { count, layers: Some(layers), custom, split, ..Self::unknown_layers(count) })
    }

    pub fn scheduled(self, per_rank: usize, schedule: Option<Located<Schedule>>) -> Self {
        Self { per_rank, schedule, ..self }
    }

    pub fn count(&self) -> usize {
        self.count
    }

    /// The place on the pipeline's axis of the ranks that hold `stage`.
    pub fn pp_coord(&self, stage: usize) -> usize {
        let ranks = self.count / self.per_rank;
        let goes_back =
            self.schedule.as_ref().is_some_and(|it| it.is_v_shaped()) && stage / ranks % 2 == 1;
        if goes_back { ranks - 1 - stage % ranks } else { stage % ranks }
    }

    /// `index` counts layers, from the end if negative. It is not a stage number.
    pub fn of_layer(&self, index: i64) -> Result<usize> {
        let Some(layers) = self.layers else {
            return match index {
                -1 => Ok(self.count - 1),
                _ if index == 0 || self.count == 1 => Ok(0),
                _ => Err(bad(
                    format!("the stage of layer {index} depends on how many layers there are"),
                    "name a model, or give `layers` under [pipeline] (or --layers)",
                )),
            };
        };
        let layer = python_index(index, layers).ok_or_else(|| {
            let message = format!("there is no layer {index} among {layers}");
            let last = layers - 1;
            bad(
                message,
                format!("placement_idx counts layers, not stages: use -{layers} to {last}"),
            )
        })?;
        Ok(self.custom.as_ref().map_or_else(|| self.dealt(layer, layers), |ids| ids[layer]))
    }

    pub fn empty_stage(&self) -> Option<Diagnostic> {
        // A model has at most 1,024 layers, and a longer pipeline has no model to place.
        let layers = self.layers.filter(|&layers| layers <= 1024)?;
        let used: Vec<_> = (0..layers).flat_map(|layer| self.of_layer(layer as i64)).collect();
        let stage = (0..self.count).find(|stage| !used.contains(stage))?;
        let message = format!("stage {stage} has no layers, so its ranks do nothing");
        let help = "use a smaller pp, or give each layer's stage as `stages` under [pipeline]";
        Some(Diagnostic::new(Code::EmptyStage, message).help(help))
    }

    /// Each rule deals equal runs, of the layers and of some imaginary ones around them.
    fn dealt(&self, layer: usize, layers: usize) -> usize {
        let stages = self.count;
        let (before, after) = match self.split {
            StageSplit::Libai if stages >= 4 && layers >= 8 && layers.is_multiple_of(stages) => {
                (0, (stages - 1).min(layers / stages))
            }
            StageSplit::Libai | StageSplit::Even => (0, 0),
            StageSplit::Balanced => (1, 1),
        };
        let (layer, padded) = (layer.saturating_add(before), layers.saturating_add(before + after));
        let (each, short_stages) = (padded / stages, stages - padded % stages);
        match layer.checked_sub(short_stages * each) {
            Some(beyond) => short_stages + beyond / (each + 1),
            None => layer / each,
        }
    }
}

/// An index that counts from the end if negative.
pub fn python_index(index: i64, len: usize) -> Option<usize> {
    let distance = usize::try_from(index.unsigned_abs()).ok()?;
    if index < 0 { len.checked_sub(distance) } else { (distance < len).then_some(distance) }
}

//! Layers to pipeline stages, as LiBai assigns them.

use crate::diagnostic::{Code, Diagnostic, Result, words};

#[derive(Clone, Debug, PartialEq)]
pub struct Stages {
    count: usize,
    layers: Option<usize>,
    custom: Option<Vec<usize>>,
}

fn bad(message: String, help: impl Into<String>) -> Diagnostic {
    Diagnostic::new(Code::BadStage, message).help(help)
}

impl Stages {
    /// With no layer count, only the first and the last layer can be placed.
    pub fn unknown_layers(count: usize) -> Self {
        Self { count, layers: None, custom: None }
    }

    /// `custom` gives each layer's stage. LiBai ignores it when there is one stage.
    pub fn new(count: usize, layers: Option<usize>, custom: Option<&[i64]>) -> Result<Self> {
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
        Ok(Self { count, layers: Some(layers), custom })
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
        Ok(self.custom.as_ref().map_or_else(|| self.balanced(layer, layers), |ids| ids[layer]))
    }

    fn balanced(&self, layer: usize, layers: usize) -> usize {
        let stages = self.count;
        // Deep, even pipelines get imaginary layers at the end, which lightens the last stage.
        let lighten = stages >= 4 && layers >= 8 && layers.is_multiple_of(stages);
        let padded =
            layers.saturating_add(if lighten { (stages - 1).min(layers / stages) } else { 0 });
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

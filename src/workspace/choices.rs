//! A GLM batch as a model's inputs: each choice is a row, and its labels are its `target`.

use std::collections::HashMap;

use crate::data::{Batch, Cloze, InputsConfig};
use crate::device::{IGNORED_LABEL, Tensor};
use crate::diagnostic::{Code, Diagnostic, Problems, Result, words};
use crate::models::LABELS;

/// The fields that reach the model or the loss under other names.
const USED: [&str; 8] = [
    "text",
    "padding_mask",
    "target",
    "logit_mask",
    "loss_mask",
    "dec_text",
    "dec_target",
    "dec_logit_mask",
];

/// How many rows each slot becomes, if the batch is GLM's and its `text` is fed as the tokens.
pub fn rows_per_slot(batch: &Batch, config: &InputsConfig) -> Option<usize> {
    let most = batch.slots.iter().map(|slot| slot.choices.len()).max();
    most.filter(|&most| most > 0 && config.field_for("input_ids") == "text")
}

pub fn model_inputs(
    batch: &Batch,
    (config, names): (&InputsConfig, &[&str]),
    is_causal: bool,
    notes: &mut Problems,
) -> Result<HashMap<String, Tensor>> {
    let each = rows_per_slot(batch, config).unwrap_or(1);
    // GLM fills a sample up with copies of its first choice, which do not count.
    let rows: Vec<(&Cloze, bool)> = (0..batch.slots.len() * each)
        .map(|row| {
            let choices = &batch.slots[row / each].choices;
            choices.get(row % each).map_or((&choices[0], false), |choice| (choice, true))
        })
        .collect();
    let field =
        |name: &str| batch.fields.iter().find(|field| field.name == name).map(|it| &it.tensor);
    let padded = field("text").and_then(|text| text.shape().last().copied()).unwrap_or(0);
    // A causal model's label stands one place after the token that predicts it.
    let shift = usize::from(is_causal);
    let width = rows.iter().map(|(choice, _)| choice.ids.len() + shift).fold(padded, usize::max);
    let table = |value: &dyn Fn(usize, usize) -> i64| {
        let values: Vec<_> =
            (0..rows.len() * width).map(|at| value(at / width, at % width)).collect();
        Tensor::new(&[rows.len(), width], &values)
    };
    let target = |row: usize, place: usize| *rows[row].0.targets.get(place.checked_sub(shift)?)?;
    let (mut inputs, mut taken) = (HashMap::new(), USED.to_vec());
    for &name in names {
        let tensor = match (name, field(config.field_for(name))) {
            ("input_ids", _) => table(&|row, at| {
                rows[row].0.ids.get(at).copied().or(target(row, at)).unwrap_or(0).into()
            }),
            ("attention_mask", _) => table(&|row, at| (at < rows[row].0.ids.len()).into()),
            (LABELS, _) => table(&|row, at| {
                target(row, at).filter(|_| rows[row].1).map_or(IGNORED_LABEL, i64::from)
            }),
            (_, Some(other)) if other.len() == rows.len() * padded => {
                let values = other.values()?;
                taken.push(config.field_for(name));
                table(&|row, at| if at < padded { values[row * padded + at].as_i64() } else { 0 })
            }
            _ => continue,
        };
        inputs.insert(name.to_owned(), tensor?);
    }
    let left = batch.fields.iter().filter(|field| !taken.contains(&&field.name[..]));
    let message = format!(
        "the model does not take these fields: {}",
        words::join(left.map(|it| &it.name), ", ")
    );
    let help = "it attends and counts positions in its own way, so a GLM would give other scores";
    notes.push(Diagnostic::new(Code::ReducedRun, message).help(help));
    Ok(inputs)
}

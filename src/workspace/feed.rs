//! A model's inputs: from a batch or a file, by default, or at random.

use std::collections::HashMap;
use std::path::Path;

use candle_core::{Device, Tensor as Computed};

use crate::data::{self, Batch, InputsConfig};
use crate::device::{IGNORED_LABEL, Tensor, failed};
use crate::diagnostic::{Code, Diagnostic, Location, Problems, Result, words};
use crate::formats;
use crate::graph::{Graph, Node, OpKind};
use crate::models::{self, LABELS, Model, POSITION_IDS, Positions};

/// What a model can be given. Labels serve the loss that is shown, whether or not the graph has one.
pub fn input_names<'a>(graph: &'a Graph, model: &Model) -> Vec<&'a str> {
    let inputs = graph.inputs().map(|(name, _)| name).filter(|&name| name != LABELS);
    inputs.chain(model.is_built_in().then_some(POSITION_IDS)).chain([LABELS]).collect()
}

/// What the trace depends on, of a batch's own positions.
pub fn positions(given: &HashMap<String, Computed>) -> Result<Option<Positions>> {
    let Some(ids) = given.get(POSITION_IDS) else { return Ok(None) };
    let all =
        ids.flatten_all().and_then(|ids| ids.to_dtype(candle_core::DType::I64)?.to_vec1::<i64>());
    let largest = all.map_err(failed)?.into_iter().fold(0, i64::max);
    Ok(Some(Positions {
        span: largest as usize + 1,
        part_documents: !given.contains_key("attention_mask"),
    }))
}

pub fn read_inputs(path: &Path, names: &[&str]) -> Result<HashMap<String, Tensor>> {
    let bad = |message| Diagnostic::new(Code::BadArgument, message).at(&Location::file(path));
    let input = |(name, value): (String, serde_json::Value)| {
        if !names.contains(&&name[..]) {
            return Err(bad(format!("the model has no input `{name}`"))
                .help(words::suggest(&name, names.iter().copied())));
        }
        let field =
            data::numeric_field(&name, &(&value).into()).map_err(|error| bad(error.message))?;
        let tensor =
            field.as_ref().and_then(|field| field.tensor()).filter(|tensor| tensor.len() > 0);
        let tensor = tensor
            .ok_or_else(|| bad(format!("`{name}` must be lists of numbers, of equal lengths")))?;
        Ok((name, tensor.clone()))
    };
    let inputs: HashMap<_, _> = formats::read_json(path, Code::BadArgument)?
        .into_iter()
        .map(input)
        .collect::<Result<_>>()?;
    if inputs.is_empty() { Err(bad("it holds no input".to_owned())) } else { Ok(inputs) }
}

/// Empty unless the batch has something for the graph besides labels.
pub fn model_inputs(
    batch: &Batch,
    config: &InputsConfig,
    names: &[&str],
    notes: &mut Problems,
) -> HashMap<String, Tensor> {
    let field = |name: &str| batch.fields.iter().find(|field| field.name == config.field_for(name));
    if field(POSITION_IDS).is_some() && !names.contains(&POSITION_IDS) {
        let message =
            "the batch's position_ids are not used: positions run from 0 through each row";
        notes.push(Diagnostic::new(Code::ReducedRun, message));
    }
    let found =
        names.iter().filter_map(|&name| Some((name.to_owned(), field(name)?.tensor.clone())));
    Some(found.collect::<HashMap<_, _>>())
        .filter(|found| found.keys().any(|name| name != LABELS))
        .unwrap_or_default()
}

pub fn no_inputs(graph: &Graph) -> Diagnostic {
    let inputs = words::join(graph.inputs().map(|(name, _)| name), ", ");
    Diagnostic::new(
        Code::BadArgument,
        format!("the batch has no field for the model's inputs: {inputs}"),
    )
    .help("name the fields under [inputs], as in feed = { input_ids = \"text\" }")
}

/// The dp ranks' fields, one after another.
pub fn joined(
    ranks: &[HashMap<String, Tensor>],
    device: &Device,
) -> Result<HashMap<String, Computed>> {
    let join = |name: &String| {
        let parts = ranks
            .iter()
            .map(|fields| fields[name].to_computed(device))
            .collect::<Result<Vec<_>>>()?;
        Ok((name.clone(), Computed::cat(&parts, 0).map_err(failed)?))
    };
    ranks.iter().take(1).flat_map(HashMap::keys).map(join).collect()
}

/// The first rows and tokens of each of the `replicas` whose batches these are.
pub fn cropped(
    given: &HashMap<String, Computed>,
    replicas: usize,
    rows: usize,
    length: usize,
) -> candle_core::Result<HashMap<String, Computed>> {
    let crop = |(name, tensor): (&String, &Computed)| {
        let first = |batch: &Computed| {
            batch.narrow(0, 0, rows.min(batch.dim(0)?))?.narrow(1, 0, length.min(batch.dim(1)?))
        };
        let batches = tensor
            .chunk(replicas, 0)?
            .iter()
            .map(first)
            .collect::<candle_core::Result<Vec<_>>>()?;
        Ok((name.clone(), Computed::cat(&batches, 0)?.contiguous()?))
    };
    let mut kept = given.iter().map(crop).collect::<candle_core::Result<HashMap<_, _>>>()?;
    // If all labels are cut off, the tokens are their own.
    if let Some(labels) = kept.get(LABELS)
        && labels.ne(IGNORED_LABEL)?.max_all()?.to_scalar::<u8>()? == 0
    {
        kept.remove(LABELS);
    }
    Ok(kept)
}

/// Every input of the graph. With none `given`, they are drawn from `seed`.
pub fn completed(
    mut given: HashMap<String, Computed>,
    graph: &Graph,
    shape_of: impl Fn(Node) -> Option<Vec<usize>>,
    seed: u32,
    device: &Device,
) -> Result<HashMap<String, Computed>> {
    let is_random = given.is_empty();
    for (name, node) in graph.inputs() {
        let Some((fact, shape)) = graph.fact(node).zip(shape_of(node)) else { continue };
        let fact = crate::graph::Fact { shape, ..*fact };
        let (shape, dtype) = (&fact.shape[..], fact.dtype.computed());
        let tensor = match (given.get(name), name) {
            (Some(given), _)
                if given.dims() != shape || (given.dtype().is_float() && !dtype.is_float()) =>
            {
                let message = format!(
                    "`{name}` is {}{}, but the model takes {fact}",
                    given.dtype().as_str(),
                    words::dims(given.dims())
                );
                let help = "a graph's sizes are fixed, so pad each batch to them; \
                            the inputs of one batch must agree";
                return Err(Diagnostic::new(Code::BadArgument, message).help(help));
            }
            (Some(given), _) => given.to_dtype(dtype),
            (None, "attention_mask") => Computed::ones(shape, dtype, device),
            (None, "token_type_ids") => Computed::zeros(shape, dtype, device),
            (None, LABELS) if let Some(ids) = given.get("input_ids") => Ok(ids.clone()),
            (None, _) if is_random => {
                let ids = if dtype.is_float() { 0.0 } else { first_table(graph) as f32 };
                let draw =
                    |x: f32| if ids > 0.0 { (x.abs() * ids).floor().min(ids - 1.0) } else { x };
                let values = models::uniform(name, seed).map(draw).take(shape.iter().product());
                Computed::from_iter(values, device)
                    .and_then(|flat| flat.reshape(shape)?.to_dtype(dtype))
            }
            (None, _) => {
                return Err(Diagnostic::new(
                    Code::BadArgument,
                    format!("the model's input `{name}` is not given"),
                ));
            }
        };
        given.insert(name.to_owned(), tensor.map_err(failed)?);
    }
    Ok(given)
}

/// How many entries the first lookup has, so that random ids fall inside it.
fn first_table(graph: &Graph) -> usize {
    let rows = |rule: &crate::graph::Rule| {
        if let OpKind::Lookup { rows } = rule.kind {
            Some(rule.factors[rows].size.max(1))
        } else {
            None
        }
    };
    graph.exprs().find_map(|(_, expr)| rows(expr.rule()?)).unwrap_or(2)
}

//! Every numeric column, as it is: int64, float32 or bool, as `torch.tensor` would make it.

use super::{Built, Inputs, Recipe, Sequence, bad_row, checks};
use crate::data::{Field, Instance, Row};
use crate::device::IGNORED_LABEL;
use crate::device::{DType, Scalar, Tensor};
use crate::diagnostic::{Code, Diagnostic, Result, words};
use crate::formats::Datum;

pub fn build(inputs: &Inputs, recipe: &Recipe) -> Result<Built> {
    let mut instance = Instance::new();
    for (input, _) in inputs.columns {
        let value = inputs.require(input)?;
        let not_numeric = || bad_row(format!("`{input}` holds no numbers"));
        instance.set(input, field(input, value)?.ok_or_else(not_numeric)?);
    }
    let renamed =
        |name: &str| inputs.columns.iter().any(|(input, column)| name == input || name == column);
    add_columns(&mut instance, inputs.row, &renamed)?;
    if instance.is_empty() {
        return Err(
            bad_row("it has no numeric column".to_owned()).help("for text, set builder = \"text\"")
        );
    }
    Ok(inspect(instance, recipe))
}

/// Columns with the usual names are checked as tokens and labels.
fn inspect(instance: Instance, recipe: &Recipe) -> Built {
    let tensor = |name| {
        instance.get(name).and_then(Field::tensor).filter(|tensor| !tensor.dtype().is_float())
    };
    let integers = |tensor: Option<&Tensor>| {
        tensor
            .into_iter()
            .flat_map(Tensor::values)
            .flatten()
            .map(Scalar::as_i64)
            .collect::<Vec<_>>()
    };
    let (tokens, labels) = (tensor(&recipe.token_field), tensor("labels"));
    // Labels of another shape are classes, not tokens.
    let per_token = labels.filter(|labels| {
        !labels.shape().is_empty() && tokens.is_none_or(|tokens| tokens.shape() == labels.shape())
    });
    let trained: Vec<_> =
        integers(per_token).into_iter().filter(|&id| id != IGNORED_LABEL).collect();
    let length = tokens.and_then(|tokens| tokens.shape().last().copied()).unwrap_or(0);
    let class = integers(
        tensor("label").or(labels.filter(|_| per_token.is_none())).filter(|label| label.len() == 1),
    )
    .pop();
    let findings = [
        class.and_then(|class| checks::class_out_of_range(class, recipe)),
        checks::out_of_range(
            integers(tokens)
                .into_iter()
                .chain(trained.iter().copied().filter(|_| tokens.is_some())),
            recipe,
        ),
        (per_token.is_some() && trained.is_empty())
            .then(|| checks::nothing_trained(&Sequence::default())),
        checks::over_length(length, recipe.max_length, "max_length"),
        // With no model named, the job's own loop may want them so.
        checks::labels_shifted(&integers(tokens), &integers(per_token))
            .filter(|_| recipe.vocab_size.is_some()),
        not_finite(&instance),
    ];
    Built {
        instance,
        length,
        labels: trained.len(),
        class,
        findings: findings.into_iter().flatten().collect(),
        ..Built::default()
    }
}

fn not_finite(instance: &Instance) -> Option<Diagnostic> {
    let is_finite =
        |tensor: &Tensor| tensor.values().iter().flatten().all(|it| it.as_f64().is_finite());
    let (name, _) =
        instance.tensors().into_iter().find(|(_, it)| it.dtype().is_float() && !is_finite(it))?;
    let message = format!("`{name}` has a NaN or an infinity");
    Some(Diagnostic::new(Code::NonFinite, message).help("mend the value, or remove the row"))
}

fn add_columns(instance: &mut Instance, row: &Row, skip: &dyn Fn(&str) -> bool) -> Result<()> {
    for (name, value) in row.iter().filter(|(name, _)| !skip(name)) {
        if let Some(field) = field(name, value)? {
            instance.set(name, field);
        }
    }
    Ok(())
}

/// `None` for a value that is not numeric.
pub fn field(name: &str, value: &Datum) -> Result<Option<Field>> {
    if let Datum::Map(row) = value {
        let mut nested = Instance::new();
        add_columns(&mut nested, row, &|_| false)?;
        return Ok((!nested.is_empty()).then(|| nested.into()));
    }
    let mut leaves = Vec::new();
    let shape = flatten(value, &mut leaves);
    let is_number = |leaf: &&Datum| leaf.is_number() || matches!(leaf, Datum::Bool(_));
    if !leaves.is_empty() && !leaves.iter().any(is_number) {
        return Ok(None);
    }
    let shape = shape.map_err(|[one, other]| {
        let (one, other) = (words::dims(one), words::dims(other));
        Diagnostic::new(
            Code::RaggedField,
            format!("`{name}` holds lists of shapes {one} and {other}"),
        )
        .help("give all of a column's inner lists the same length")
    })?;
    let scalar = |leaf: &&Datum| match leaf {
        Datum::Bool(flag) => Ok(Scalar::Bool(*flag)),
        Datum::Float(number) => Ok(Scalar::Float(*number)),
        _ => leaf.as_i64().map(Scalar::Int).ok_or_else(|| {
            let leaf: String = leaf.to_string().chars().take(40).collect();
            bad_row(format!("`{name}` holds {leaf}, which is no int64, float or bool"))
        }),
    };
    let values = leaves.iter().map(scalar).collect::<Result<Vec<_>>>()?;
    let dtype = if values.is_empty() || leaves.iter().any(|leaf| matches!(leaf, Datum::Float(_))) {
        DType::F32
    } else if leaves.iter().all(|leaf| matches!(leaf, Datum::Bool(_))) {
        DType::Bool
    } else {
        DType::I64
    };
    Ok(Some(Tensor::from_scalars(dtype, shape, values.into_iter()).into()))
}

/// Collects every leaf, and gives the shape, or two sibling shapes that differ.
fn flatten<'a>(
    value: &'a Datum,
    leaves: &mut Vec<&'a Datum>,
) -> std::result::Result<Vec<usize>, [Vec<usize>; 2]> {
    let Datum::List(items) = value else {
        leaves.push(value);
        return Ok(Vec::new());
    };
    let shapes = items.iter().map(|item| flatten(item, leaves));
    let common = shapes.reduce(|first, next| match (first?, next?) {
        (first, next) if first == next => Ok(first),
        (first, next) => Err([first, next]),
    });
    Ok([vec![items.len()], common.transpose()?.unwrap_or_default()].concat())
}

//! Values and constants, as Python source.

use crate::device::DType;
use crate::layout::AxisNotation;

/// A Python string with nothing but printable ASCII in its source.
pub fn quoted(text: &str) -> String {
    let escaped = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        ' '..='~' => c.to_string(),
        _ => format!("\\U{:08x}", c as u32),
    };
    format!("\"{}\"", text.chars().map(escaped).collect::<String>())
}

pub fn dict<K: AsRef<str>>(
    declaration: &str,
    entries: impl IntoIterator<Item = (K, String)>,
) -> String {
    let lines: String = entries
        .into_iter()
        .map(|(key, value)| format!("\n    {}: {value},", quoted(key.as_ref())))
        .collect();
    format!("{declaration} = {{{lines}{}}}\n", if lines.is_empty() { "" } else { "\n" })
}

pub fn tuple(declaration: &str, items: impl IntoIterator<Item = String>) -> String {
    let items: Vec<_> = items.into_iter().collect();
    let inside = match &items[..] {
        [only] => format!("{only},"),
        _ if items.iter().map(|item| item.len() + 2).sum::<usize>() <= 60 => items.join(", "),
        _ => format!("\n    {},\n", items.join(",\n    ")),
    };
    format!("{declaration} = ({inside})\n")
}

pub fn boolean(is_on: bool) -> &'static str {
    if is_on { "True" } else { "False" }
}

pub fn torch_dtype(dtype: Option<&DType>) -> &'static str {
    // The config takes only floating-point dtypes.
    match dtype {
        None => "None",
        Some(DType::F16) => "torch.float16",
        Some(DType::BF16) => "torch.bfloat16",
        Some(DType::F64) => "torch.float64",
        Some(_) => "torch.float32",
    }
}

pub fn placement(notation: AxisNotation) -> String {
    match notation {
        AxisNotation::Replicate => "Replicate()".to_owned(),
        AxisNotation::Partial(reduce) => format!("Partial({})", quoted(reduce.name())),
        AxisNotation::Shard(dim) => format!("Shard({dim})"),
    }
}

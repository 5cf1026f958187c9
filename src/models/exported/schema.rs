//! The parts of an export's JSON that we read.

use std::collections::HashMap;

use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::Value;

use crate::device::DType;

#[derive(Deserialize)]
pub struct Versioned {
    pub schema_version: Version,
}

#[derive(Debug, Deserialize)]
pub struct Version {
    pub major: u32,
}

#[derive(Debug, Deserialize)]
pub struct Program {
    pub schema_version: Version,
    pub graph_module: GraphModule,
    #[serde(default)]
    pub range_constraints: HashMap<String, Bounds>,
}

#[derive(Debug, Deserialize)]
pub struct Bounds {
    pub max_val: Option<i64>,
}

#[derive(Debug, Deserialize)]
pub struct GraphModule {
    pub graph: Body,
    pub signature: Signature,
}

/// Each spec is an object with one key, which is its kind.
#[derive(Debug, Deserialize)]
pub struct Signature {
    pub input_specs: Vec<Value>,
    pub output_specs: Vec<Value>,
}

#[derive(Debug, Deserialize)]
pub struct Body {
    pub inputs: Vec<Value>,
    pub outputs: Vec<Value>,
    pub nodes: Vec<Operator>,
    pub tensor_values: HashMap<String, TensorMeta>,
    #[serde(default)]
    pub sym_int_values: HashMap<String, Size>,
}

#[derive(Debug, Deserialize)]
pub struct Operator {
    pub target: String,
    pub inputs: Vec<Argument>,
    pub outputs: Vec<Value>,
    #[serde(default)]
    pub metadata: Metadata,
}

#[derive(Debug, Deserialize)]
pub struct Argument {
    pub name: String,
    /// An object with one key, such as `as_tensor`.
    pub arg: Value,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Metadata {
    pub nn_module_stack: String,
    pub stack_trace: String,
}

#[derive(Debug, Deserialize)]
pub struct TensorMeta {
    dtype: u64,
    pub sizes: Vec<Size>,
    pub strides: Vec<Size>,
    pub storage_offset: Size,
    pub device: Device,
    pub requires_grad: Option<bool>,
}

#[derive(Debug, Deserialize)]
pub struct Device {
    #[serde(rename = "type")]
    pub kind: String,
}

#[derive(Debug, Deserialize)]
pub enum Size {
    #[serde(rename = "as_int")]
    Fixed(i64),
    #[serde(rename = "as_expr")]
    Symbolic { expr_str: String, hint: Option<Box<Size>> },
}

#[derive(Deserialize)]
pub struct Payloads {
    pub config: IndexMap<String, Payload>,
}

#[derive(Deserialize)]
pub struct Payload {
    pub path_name: String,
    pub use_pickle: bool,
    pub tensor_meta: Option<TensorMeta>,
}

pub fn dtype(number: u64) -> Result<DType, String> {
    use DType::*;
    let known = [
        (1, U8),
        (2, I8),
        (3, I16),
        (4, I32),
        (5, I64),
        (6, F16),
        (7, F32),
        (8, F64),
        (12, Bool),
        (13, BF16),
    ];
    known
        .into_iter()
        .find(|(code, _)| *code == number)
        .map(|(_, dtype)| dtype)
        .ok_or(format!("of scalar type {number}"))
}

impl Program {
    /// The names of the tensors that the caller passes.
    pub fn user_inputs(&self) -> Vec<&str> {
        let specs = self.graph_module.signature.input_specs.iter().map(tagged);
        let user_inputs = specs.filter(|(kind, _)| *kind == "user_input");
        user_inputs.flat_map(|(_, spec)| tensor_names(&spec["arg"])).collect()
    }
}

impl TensorMeta {
    pub fn dtype(&self) -> Result<DType, String> {
        dtype(self.dtype)
    }
}

/// The key and the value of an object that has one of each.
pub fn tagged(object: &Value) -> (&str, &Value) {
    object
        .as_object()
        .and_then(|entries| entries.iter().next())
        .map_or(("", &Value::Null), |(key, value)| (key, value))
}

/// The tensors that an argument or an output names.
pub fn tensor_names(value: &Value) -> Vec<&str> {
    match tagged(value) {
        ("as_tensor", one) => one["name"].as_str().into_iter().collect(),
        ("as_tensors", Value::Array(all)) => {
            all.iter().filter_map(|tensor| tensor["name"].as_str()).collect()
        }
        ("as_optional_tensors", Value::Array(all)) => all.iter().flat_map(tensor_names).collect(),
        _ => Vec::new(),
    }
}

//! `device`, in the config and on the command line.

use std::str::FromStr;

use crate::config::{FromValue, Value};
use crate::diagnostic::{Code, Diagnostic, Result};

const CHOICES: &str = "auto, cpu, cuda or cuda:N";

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum DeviceChoice {
    /// The first GPU, or else the CPU.
    #[default]
    Auto,
    Cpu,
    Cuda(usize),
}

impl FromStr for DeviceChoice {
    type Err = Diagnostic;

    fn from_str(text: &str) -> Result<Self> {
        match text.to_ascii_lowercase().as_str() {
            "auto" => Some(Self::Auto),
            "cpu" => Some(Self::Cpu),
            "cuda" => Some(Self::Cuda(0)),
            other => {
                other.strip_prefix("cuda:").and_then(|number| number.parse().ok()).map(Self::Cuda)
            }
        }
        .ok_or_else(|| Diagnostic::new(Code::BadArgument, format!("expected {CHOICES}")))
    }
}

impl FromValue for DeviceChoice {
    fn from_value(value: &Value) -> Result<Self> {
        String::from_value(value)?.parse().map_err(|_| value.expected(CHOICES))
    }
}

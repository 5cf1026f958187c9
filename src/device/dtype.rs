//! Element types.

use std::fmt;

use half::{bf16, f16};

use crate::config::{FromValue, Value};
use crate::diagnostic::{Result, words};

/// A tensor's element type. It prints as PyTorch names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DType {
    /// `bool`, in one byte.
    Bool,
    /// `uint8`.
    U8,
    /// `int8`.
    I8,
    /// `int16`.
    I16,
    /// `int32`.
    I32,
    /// `int64`, the type of token ids and labels.
    I64,
    /// `float16`.
    F16,
    /// `bfloat16`.
    BF16,
    /// `float32`.
    F32,
    /// `float64`.
    F64,
}

/// Each type's name, short name, alias in PyTorch, and size in bytes.
const TABLE: [(DType, &str, &str, &str, usize); 10] = [
    (DType::Bool, "bool", "bool", "bool", 1),
    (DType::U8, "uint8", "u8", "uint8", 1),
    (DType::I8, "int8", "i8", "int8", 1),
    (DType::I16, "int16", "i16", "short", 2),
    (DType::I32, "int32", "i32", "int", 4),
    (DType::I64, "int64", "i64", "long", 8),
    (DType::F16, "float16", "f16", "half", 2),
    (DType::BF16, "bfloat16", "bf16", "bfloat16", 2),
    (DType::F32, "float32", "f32", "float", 4),
    (DType::F64, "float64", "f64", "double", 8),
];

impl DType {
    pub(super) fn all() -> [Self; TABLE.len()] {
        TABLE.map(|row| row.0)
    }

    pub(crate) fn parse(text: &str) -> Option<Self> {
        let text = text.to_ascii_lowercase();
        let text = text.trim_start_matches("torch.");
        TABLE.iter().find(|row| [row.1, row.2, row.3].contains(&text)).map(|row| row.0)
    }

    pub(crate) fn short(self) -> &'static str {
        TABLE[self as usize].2
    }

    pub(crate) fn size(self) -> usize {
        TABLE[self as usize].4
    }

    pub(crate) fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::F32 | Self::F64)
    }

    /// `value` in this type, as the low `size()` bytes of a word.
    pub(crate) fn encode(self, value: Scalar) -> u64 {
        match self {
            Self::Bool => u64::from(value.as_f64() != 0.0),
            Self::F16 => f16::from_f64(value.as_f64()).to_bits().into(),
            Self::BF16 => bf16::from_f64(value.as_f64()).to_bits().into(),
            Self::F32 => (value.as_f64() as f32).to_bits().into(),
            Self::F64 => value.as_f64().to_bits(),
            Self::U8 | Self::I8 | Self::I16 | Self::I32 | Self::I64 => value.as_i64() as u64,
        }
    }

    /// Reads one element from its little-endian bytes.
    pub(crate) fn decode(self, bytes: &[u8]) -> Scalar {
        let bits = bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
        match self {
            Self::Bool => Scalar::Bool(bits != 0),
            Self::U8 | Self::I64 => Scalar::Int(bits as i64),
            Self::I8 => Scalar::Int((bits as i8).into()),
            Self::I16 => Scalar::Int((bits as i16).into()),
            Self::I32 => Scalar::Int((bits as i32).into()),
            Self::F16 => Scalar::Float(f16::from_bits(bits as u16).into()),
            Self::BF16 => Scalar::Float(bf16::from_bits(bits as u16).into()),
            Self::F32 => Scalar::Float(f32::from_bits(bits as u32).into()),
            Self::F64 => Scalar::Float(f64::from_bits(bits)),
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(TABLE[*self as usize].1)
    }
}

impl FromValue for DType {
    fn from_value(value: &Value) -> Result<Self> {
        Self::parse(&String::from_value(value)?).ok_or_else(|| {
            value.expected(&format!("one of {}", words::join(TABLE.map(|row| row.1), ", ")))
        })
    }
}

/// One element of a tensor, widened.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Scalar {
    /// From a tensor of [`DType::Bool`].
    Bool(bool),
    /// From a tensor of any integer type.
    Int(i64),
    /// From a tensor of any float type.
    Float(f64),
}

impl Scalar {
    pub(crate) fn as_i64(self) -> i64 {
        match self {
            Self::Bool(flag) => flag.into(),
            Self::Int(n) => n,
            Self::Float(x) => x as i64,
        }
    }

    pub(crate) fn as_f64(self) -> f64 {
        match self {
            Self::Float(x) => x,
            _ => self.as_i64() as f64,
        }
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Bool(flag) => write!(f, "{flag}"),
            Self::Int(n) => write!(f, "{n}"),
            // Widening adds digits that were never there: 0.1 would print as 0.10000000149.
            Self::Float(x) if f64::from(x as f32) == x => write!(f, "{:?}", x as f32),
            Self::Float(x) => write!(f, "{x:?}"),
        }
    }
}

/// A Rust type that a tensor can be made from.
pub trait Element: Copy {
    /// The tensor's type.
    const DTYPE: DType;

    /// This value, widened.
    fn scalar(self) -> Scalar;
}

macro_rules! elements {
    ($($type:ty: $dtype:ident $kind:ident,)*) => {$(
        impl Element for $type {
            const DTYPE: DType = DType::$dtype;

            fn scalar(self) -> Scalar {
                Scalar::$kind(self.into())
            }
        }
    )*};
}

elements! {
    bool: Bool Bool,
    u8: U8 Int,
    i8: I8 Int,
    i16: I16 Int,
    i32: I32 Int,
    i64: I64 Int,
    f32: F32 Float,
    f64: F64 Float,
}

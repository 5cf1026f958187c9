//! Types that no model is run in, but whose statistics can be taken.

#[derive(Clone, Copy)]
pub enum Narrow {
    Unsigned {
        bytes: usize,
    },
    Float8 {
        mantissa_bits: i32,
        bias: i32,
        special: Special,
    },
    /// A scale: a power of two, with no sign.
    E8m0,
}

/// Which of a float's codes are no numbers.
#[derive(Clone, Copy)]
pub enum Special {
    /// The highest exponent, for infinities and NaNs.
    Ieee,
    AllOnes,
    NegativeZero,
}

impl Narrow {
    /// As safetensors or PyTorch names it.
    pub fn named(name: &str) -> Option<Self> {
        let float = |mantissa_bits, bias, special| Self::Float8 { mantissa_bits, bias, special };
        let name = name.to_lowercase().replace("float", "f").replace("uint", "u");
        Some(match name.trim_start_matches("torch.") {
            "u16" => Self::Unsigned { bytes: 2 },
            "u32" => Self::Unsigned { bytes: 4 },
            "u64" => Self::Unsigned { bytes: 8 },
            "f8_e4m3" | "f8_e4m3fn" => float(3, 7, Special::AllOnes),
            "f8_e5m2" => float(2, 15, Special::Ieee),
            "f8_e4m3fnuz" => float(3, 8, Special::NegativeZero),
            "f8_e5m2fnuz" => float(2, 16, Special::NegativeZero),
            "f8_e8m0" | "f8_e8m0fnu" => Self::E8m0,
            _ => return None,
        })
    }

    pub fn size(self) -> usize {
        if let Self::Unsigned { bytes } = self { bytes } else { 1 }
    }

    pub fn decode(self, bytes: &[u8]) -> Vec<f64> {
        let word = |bytes: &[u8]| bytes.iter().rev().fold(0, |n, &byte| n << 8 | u64::from(byte));
        bytes.chunks(self.size()).map(|element| self.value(word(element))).collect()
    }

    fn value(self, code: u64) -> f64 {
        let (mantissa_bits, bias, special) = match self {
            Self::Unsigned { .. } => return code as f64,
            Self::E8m0 if code == 0xff => return f64::NAN,
            Self::E8m0 => return 2f64.powi(code as i32 - 127),
            Self::Float8 { mantissa_bits, bias, special } => (mantissa_bits, bias, special),
        };
        let (sign, magnitude) = (if code < 0x80 { 1.0 } else { -1.0 }, (code & 0x7f) as i32);
        let (exponent, mantissa) = (magnitude >> mantissa_bits, magnitude % (1 << mantissa_bits));
        match special {
            Special::Ieee if exponent == 0x7f >> mantissa_bits && mantissa == 0 => {
                sign * f64::INFINITY
            }
            Special::Ieee if exponent == 0x7f >> mantissa_bits => f64::NAN,
            Special::AllOnes if magnitude == 0x7f => f64::NAN,
            Special::NegativeZero if code == 0x80 => f64::NAN,
            _ => {
                let leading_one = if exponent == 0 { 0 } else { 1 << mantissa_bits };
                let scale = 2f64.powi(exponent.max(1) - bias - mantissa_bits);
                sign * f64::from(leading_one + mantissa) * scale
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The codes 0x01, 0x7b, 0x7e and 0x80, as `Tensor.view(dtype)` reads them.
    #[test]
    fn codes_have_pytorchs_values() {
        for (name, want) in [
            ("float8_e4m3fn", "[0.001953125, 352.0, 448.0, -0.0]"),
            ("float8_e5m2", "[1.52587890625e-5, 57344.0, NaN, -0.0]"),
            ("float8_e4m3fnuz", "[0.0009765625, 176.0, 224.0, NaN]"),
            ("float8_e5m2fnuz", "[7.62939453125e-6, 28672.0, 49152.0, NaN]"),
        ] {
            let values = Narrow::named(name).unwrap().decode(&[0x01, 0x7b, 0x7e, 0x80]);
            assert_eq!(format!("{values:?}"), want, "{name}");
        }
    }
}

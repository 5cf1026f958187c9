//! Findings as a user names them: by their code, or all of one severity.

use std::str::FromStr;

use super::{Code, Diagnostic, Result, Severity, words};

const SEVERITIES: [(&str, Severity); 3] =
    [("errors", Severity::Error), ("warnings", Severity::Warning), ("notes", Severity::Note)];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Chosen {
    Code(Code),
    All(Severity),
}

impl Chosen {
    pub fn covers(self, code: Code, severity: Severity) -> bool {
        self == Self::Code(code) || self == Self::All(severity)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Code(code) => code.name(),
            Self::All(severity) => SEVERITIES[severity as usize].0,
        }
    }
}

impl FromStr for Chosen {
    type Err = Diagnostic;

    fn from_str(text: &str) -> Result<Self> {
        let codes = Code::ALL.iter().map(|&code| Self::Code(code));
        let mut known = SEVERITIES.map(|(_, it)| Self::All(it)).into_iter().chain(codes);
        let nearest = words::nearest(text, known.clone().map(Self::name));
        known.find(|it| it.name().eq_ignore_ascii_case(text.trim())).ok_or_else(|| {
            let help = nearest.map_or("`shardscope explain` lists them".to_owned(), |name| {
                format!("did you mean `{name}`?")
            });
            Diagnostic::new(Code::BadArgument, format!("`{text}` is no diagnostic code; {help}"))
        })
    }
}

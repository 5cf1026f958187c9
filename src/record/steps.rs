//! Goes through a capture's steps until one differs from what was expected.

use super::{Capture, Step, against_capture};
use crate::diagnostic::{Code, Diagnostic, Problems, Result};
use crate::layout::Mesh;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Agreement {
    Same,
    /// No difference was found, but something could not be compared.
    SameInPart,
    Differs,
}

pub struct ComparedStep {
    pub number: usize,
    pub mesh: Mesh,
    pub agreement: Agreement,
}

#[derive(Default)]
pub struct Comparison {
    /// Only the last can differ.
    pub steps: Vec<ComparedStep>,
    pub findings: Problems,
}

impl Comparison {
    pub fn first_difference(&self) -> Option<usize> {
        self.steps
            .last()
            .filter(|step| step.agreement == Agreement::Differs)
            .map(|step| step.number)
    }
}

impl Capture {
    /// The steps that both have, or `only` that one.
    pub fn compare_with(&self, expected: &Capture, only: Option<usize>) -> Result<Comparison> {
        let mut numbers = self.numbers(only);
        numbers.retain(|number| expected.steps.contains_key(number));
        if numbers.is_empty() {
            return Err(Diagnostic::new(
                Code::BadArgument,
                "the captures have no such step in common",
            ));
        }
        self.compare_steps(numbers, |step| {
            let other = expected.read(step.number)?;
            Ok([step.faults()?, against_capture(step, &other)?, other.faults()?].concat())
        })
    }

    pub fn numbers(&self, only: Option<usize>) -> Vec<usize> {
        only.map_or_else(|| self.steps.keys().copied().collect(), |number| vec![number])
    }

    pub fn compare_steps(
        &self,
        numbers: Vec<usize>,
        findings_of: impl Fn(&mut Step) -> Result<Vec<Diagnostic>>,
    ) -> Result<Comparison> {
        let mut comparison = Comparison::default();
        for number in numbers {
            let mut step = self.read(number)?;
            let mut findings = findings_of(&mut step)?;
            let agreement = if findings.iter().any(Diagnostic::is_error) {
                Agreement::Differs
            } else if findings.iter().any(|finding| finding.code == Code::NotCompared) {
                Agreement::SameInPart
            } else {
                Agreement::Same
            };
            // NaNs stay once they are there, so only the first step with any is named.
            let had_nans = comparison.findings.iter().any(|it| it.code == Code::NonFinite);
            findings.retain(|finding| !had_nans || finding.code != Code::NonFinite);
            comparison.findings.extend(findings);
            comparison.steps.push(ComparedStep { number, mesh: step.mesh, agreement });
            if agreement == Agreement::Differs {
                break;
            }
        }
        Ok(comparison)
    }
}

//! An op's dims as sized factors, as in einsum. Shapes follow from this, and so can layouts.

use std::fmt;

use super::{Fact, Node};
use crate::device::DType;
use crate::diagnostic::{Code, Diagnostic, Result, words};
use crate::layout::Reduce;

#[derive(Debug, Default)]
pub struct Rule {
    pub factors: Vec<Factor>,
    pub operands: Vec<Operand>,
    pub results: Vec<(DType, Vec<Dim>)>,
    pub kind: OpKind,
}

/// What plans and runs must know of an op besides its dims. They never ask for its name.
#[derive(Debug, Default, PartialEq)]
pub enum OpKind {
    #[default]
    Compute,
    /// Its results share their memory with its one operand.
    View,
    /// A view whose sizes are written out, but for the dim that is `inferred`.
    Reshape { inferred: Option<usize> },
    /// Its result has a dtype that is written out, whatever the operand's is.
    Cast,
    /// It fills a tensor of the sizes that it is given.
    Fill,
    /// It looks ids up in a table, whose rows are this factor.
    Lookup { rows: usize },
    /// It rescales each token by itself.
    Norm,
    /// Its first three operands are the query, the key and the value.
    Attention,
    /// It picks each token's experts, by comparing scores.
    Routing,
    /// Its operands are tokens, their experts' numbers, and then weights with the expert as dim 0.
    Experts,
    /// A mask that fused attention applies without storing it.
    ImplicitMask,
    /// An operator of an export that we cannot follow, and why, if it is one that we know.
    Unknown { name: String, reason: Option<String> },
}

#[derive(Debug)]
pub struct Factor {
    pub size: usize,
    pub kind: FactorKind,
    /// The lengths of the factors that it is a concatenation of. It is sharded as each of them is.
    pub parts: Vec<usize>,
    pub part_of: Option<usize>,
    /// To cut it, the kernel must know where its shard lies in the whole.
    pub needs_offset: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FactorKind {
    /// Can be sharded anywhere that it appears.
    Free,
    /// Reduced over: cutting it makes the result partial.
    Reduced(Reduce),
    /// Cannot be sharded.
    Whole,
}

/// A product of factors, outermost first. With none, it is a dim of size 1 that broadcasts.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Dim(pub Vec<usize>);

#[derive(Debug)]
pub struct Operand {
    pub name: String,
    pub node: Node,
    pub dims: Vec<Dim>,
    pub linearity: Linearity,
    /// The kernel reads it in the 16 bits that it may be stored in.
    pub may_be_narrow: bool,
}

/// Whether a partial sum in an operand stays a partial sum in the result.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Linearity {
    None,
    /// The result is proportional to it.
    Scales,
    /// It is added into the result.
    Adds,
}

/// A tensor argument, under its parameter's name.
pub struct Given<'a> {
    pub name: String,
    pub node: Node,
    pub fact: &'a Fact,
}

pub fn bad_operands(message: impl Into<String>) -> Diagnostic {
    Diagnostic::new(Code::BadOperands, message)
}

impl Dim {
    /// This dim with `inner` inside each of its elements.
    pub fn by(&self, inner: &Self) -> Self {
        Self([&self.0[..], &inner.0].concat())
    }
}

impl Rule {
    pub fn view() -> Self {
        Self::of(OpKind::View)
    }

    pub fn of(kind: OpKind) -> Self {
        Self { kind, ..Self::default() }
    }

    pub fn is_view(&self) -> bool {
        matches!(self.kind, OpKind::View | OpKind::Reshape { .. })
    }

    /// Whether the gradient of operand `of` depends on the values of `operand`.
    pub fn gradient_reads(&self, of: usize, operand: usize) -> bool {
        match (self.operands[of].linearity, self.operands[operand].linearity) {
            (Linearity::Adds, _) | (_, Linearity::Adds) => false,
            (Linearity::Scales, _) => of != operand,
            (Linearity::None, _) => true,
        }
    }

    pub fn position(&self, operand_name: &str) -> Option<usize> {
        self.operands.iter().position(|operand| operand.name == operand_name)
    }

    pub fn dim(&mut self, size: usize, kind: FactorKind) -> Dim {
        self.factors.push(Factor {
            size,
            kind,
            parts: Vec::new(),
            part_of: None,
            needs_offset: false,
        });
        Dim(vec![self.factors.len() - 1])
    }

    /// A dim that is `lengths` laid end to end, and a dim for each of those.
    pub fn joined(&mut self, lengths: &[usize]) -> (Dim, Vec<Dim>) {
        let whole =
            self.dim(lengths.iter().fold(0, |n, &len| len.saturating_add(n)), FactorKind::Free);
        if lengths.len() == 1 {
            return (whole.clone(), vec![whole]);
        }
        let (parts, index) = (self.free(lengths), whole.0[0]);
        self.factors[index].parts = lengths.to_vec();
        self.factors[index + 1..].iter_mut().for_each(|part| part.part_of = Some(index));
        (whole, parts)
    }

    pub fn needs_offset(&mut self, dim: &Dim) {
        dim.0.iter().for_each(|&factor| self.factors[factor].needs_offset = true);
    }

    pub fn free(&mut self, shape: &[usize]) -> Vec<Dim> {
        shape.iter().map(|&size| self.dim(size, FactorKind::Free)).collect()
    }

    /// Free dims for `shape`, except that those picked get `kind`.
    pub fn free_except(&mut self, shape: &[usize], picked: &[usize], kind: FactorKind) -> Vec<Dim> {
        let kind = |index| if picked.contains(&index) { kind } else { FactorKind::Free };
        shape.iter().enumerate().map(|(index, &size)| self.dim(size, kind(index))).collect()
    }

    /// States an operand's dims, and checks its shape against them.
    pub fn takes(&mut self, given: &Given, dims: &[Dim], linearity: Linearity) -> Result<()> {
        if self.shape(dims) != given.fact.shape {
            let (has, needs) = (words::dims(&given.fact.shape), words::dims(self.shape(dims)));
            return Err(bad_operands(format!(
                "`{}` has shape {has}, but must be {needs}",
                given.name
            )));
        }
        let (name, node) = (given.name.clone(), given.node);
        self.operands.push(Operand {
            name,
            node,
            dims: dims.to_vec(),
            linearity,
            may_be_narrow: false,
        });
        Ok(())
    }

    /// As `takes`, for a matrix that is too large to be widened for each use.
    pub fn takes_weight(
        &mut self,
        given: &Given,
        dims: &[Dim],
        linearity: Linearity,
    ) -> Result<()> {
        self.takes(given, dims, linearity)?;
        self.operands.last_mut().into_iter().for_each(|operand| operand.may_be_narrow = true);
        Ok(())
    }

    /// As `takes`, for an operand that may lack leading dims, or have size 1 on any.
    pub fn broadcasts(&mut self, given: &Given, dims: &[Dim], linearity: Linearity) -> Result<()> {
        let shape = &given.fact.shape;
        let trailing = dims[dims.len().saturating_sub(shape.len())..].iter().zip(shape);
        let stretches = |dim: &Dim, size: usize| size == 1 && self.size(dim) != 1;
        let trailing = trailing
            .map(|(dim, &size)| if stretches(dim, size) { Dim::default() } else { dim.clone() });
        self.takes(given, &trailing.collect::<Vec<_>>(), linearity)
    }

    pub fn gives(mut self, dtype: DType, dims: &[Dim]) -> Self {
        self.results.push((dtype, dims.to_vec()));
        self
    }

    pub fn facts(&self) -> impl Iterator<Item = Fact> {
        self.results.iter().map(|(dtype, dims)| Fact { dtype: *dtype, shape: self.shape(dims) })
    }

    pub fn size(&self, dim: &Dim) -> usize {
        dim.0.iter().map(|&factor| self.factors[factor].size).product()
    }

    fn shape(&self, dims: &[Dim]) -> Vec<usize> {
        dims.iter().map(|dim| self.size(dim)).collect()
    }
}

/// `[a,b,c], [d,c] -> [a,b,d]; reduces c; linear in input, weight`.
impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let letter = |factor: usize| match ('a'..='z').nth(factor) {
            Some(letter) => letter.to_string(),
            None => format!("f{factor}"),
        };
        let dim = |dim: &Dim| match dim.0[..] {
            [] => "1".to_owned(),
            [whole] if !self.factors[whole].parts.is_empty() => {
                words::join((1..=self.factors[whole].parts.len()).map(|n| letter(whole + n)), "+")
            }
            _ => words::join(dim.0.iter().copied().map(letter), "*"),
        };
        let tensor = |dims: &[Dim]| words::dims(dims.iter().map(dim));
        let operands = words::join(self.operands.iter().map(|operand| tensor(&operand.dims)), ", ");
        write!(
            f,
            "{operands} -> {}",
            words::join(self.results.iter().map(|(_, dims)| tensor(dims)), ", ")
        )?;
        let factors = |kind| {
            let of_kind = self.factors.iter().enumerate().filter(|(_, factor)| factor.kind == kind);
            words::join(of_kind.map(|(index, _)| letter(index)), ", ")
        };
        let operands = |linearity| {
            let alike = self.operands.iter().filter(|operand| operand.linearity == linearity);
            words::join(alike.map(|operand| &operand.name), ", ")
        };
        for (what, names) in [
            ("reduces", factors(FactorKind::Reduced(Reduce::Sum))),
            ("takes the max over", factors(FactorKind::Reduced(Reduce::Max))),
            ("keeps whole", factors(FactorKind::Whole)),
            ("linear in", operands(Linearity::Scales)),
            ("adds", operands(Linearity::Adds)),
        ] {
            if !names.is_empty() {
                write!(f, "; {what} {names}")?;
            }
        }
        Ok(())
    }
}

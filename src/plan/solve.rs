//! From the layouts that an op's operands have, those that it needs and those that it gives.
//!
//! Each mesh axis is given to one factor of the op's rule, or to none.

use std::borrow::Cow;

use crate::graph::{Dim, FactorKind, Linearity, Rule};
use crate::layout::{AxisLayout, AxisSet, Layout, Mesh, MeshAxis, Placement, Reduce, Split};

/// A factor, and the segments that it is sharded in.
type ShardedFactor = (usize, Vec<usize>);

/// The most segments that a reshape may turn an inner cut into.
const MAX_SEGMENTS: usize = 1024;

pub struct Held<'a> {
    pub layout: Cow<'a, Layout>,
    pub kind: OperandKind,
}

/// Whose cut is kept when two operands want one axis for different factors.
#[derive(Clone, Copy, PartialEq)]
pub enum OperandKind {
    Weight,
    Activation,
    /// Its layout is a guess.
    Doubtful,
}

/// Why an operand cannot stay as it is on an axis.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Obstacle {
    /// The op needs all of the dim.
    Whole,
    /// The cut would go through an inner factor, as through a head.
    Indivisible,
    /// The cut ignores the parts that the dim is made of.
    Segments,
    /// The axis cuts another dim, of another operand.
    Contested,
    /// A partial value meets an op that is not linear in it.
    Nonlinear,
    /// A partial value is added to a whole one.
    AddedToWhole,
}

pub struct Solution {
    pub operands: Vec<Layout>,
    pub results: Vec<Layout>,
    /// (operand, axis, obstacle).
    pub obstacles: Vec<(usize, MeshAxis, Obstacle)>,
    /// For each factor.
    pub cuts: Vec<Split>,
}

pub struct Solver<'a> {
    pub grid: &'a Mesh,
    /// On these axes weights stay in place; on the others, activations do.
    pub tp: AxisSet,
    /// Whether the framework can describe a result that is sharded segment by segment.
    pub makes_segments: bool,
}

/// Whose claim is granted first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Precedence {
    WeightOnTp,
    FreeActivation,
    ReducedActivation,
    Weight,
    Doubtful,
}

/// One operand's wish to keep an axis on a factor.
struct Claim {
    precedence: Precedence,
    operand: usize,
    axis: MeshAxis,
    factor: usize,
    segments: Vec<usize>,
}

impl Solution {
    pub fn obstacle(&self, operand: usize, axis: MeshAxis) -> Option<Obstacle> {
        self.obstacles
            .iter()
            .find(|obstacle| (obstacle.0, obstacle.1) == (operand, axis))
            .map(|obstacle| obstacle.2)
    }

    pub fn factor_sharded_by(&self, axis: MeshAxis) -> Option<usize> {
        self.cuts.iter().position(|cut| cut.axes.contains(&axis))
    }
}

impl Solver<'_> {
    pub fn solve(&self, rule: &Rule, held: &[Held]) -> Solution {
        let cuts = vec![Split::default(); rule.factors.len()];
        let mut solution =
            Solution { operands: Vec::new(), results: Vec::new(), obstacles: Vec::new(), cuts };
        let mut claims = Vec::new();
        for (operand, layout) in held.iter().enumerate() {
            for (dim, split) in rule.operands[operand].dims.iter().zip(&layout.layout.dims) {
                for (axis, target) in self.targets(rule, dim, split) {
                    match target {
                        Ok((factor, segments)) => {
                            let precedence =
                                self.precedence(layout.kind, axis, rule.factors[factor].kind);
                            claims.push(Claim { precedence, operand, axis, factor, segments });
                        }
                        Err(obstacle) => solution.obstacles.push((operand, axis, obstacle)),
                    }
                }
            }
        }
        claims.sort_by_key(|claim| claim.precedence);
        for claim in claims {
            let (operand, axis) = (claim.operand, claim.axis);
            let refusal = self.grant(rule, &mut solution, claim).err();
            solution.obstacles.extend(refusal.map(|obstacle| (operand, axis, obstacle)));
        }
        let layout = |dims: &[Dim]| Layout {
            dims: dims
                .iter()
                .map(|dim| self.split(rule, dim, &solution.cuts).unwrap_or_default())
                .collect(),
            partial: Vec::new(),
        };
        solution.operands = rule.operands.iter().map(|operand| layout(&operand.dims)).collect();
        solution.results = rule.results.iter().map(|(_, dims)| layout(dims)).collect();
        self.grid.axes().for_each(|axis| settle_partials(rule, held, axis, &mut solution));
        solution
    }

    fn precedence(
        &self,
        operand_kind: OperandKind,
        axis: MeshAxis,
        kind: FactorKind,
    ) -> Precedence {
        match operand_kind {
            OperandKind::Weight if self.tp.contains(axis) => Precedence::WeightOnTp,
            OperandKind::Activation if kind == FactorKind::Free => Precedence::FreeActivation,
            OperandKind::Activation => Precedence::ReducedActivation,
            OperandKind::Weight => Precedence::Weight,
            OperandKind::Doubtful => Precedence::Doubtful,
        }
    }

    /// The factor that each axis of `split` cuts, with the segments that it is sharded in.
    fn targets(
        &self,
        rule: &Rule,
        dim: &Dim,
        split: &Split,
    ) -> Vec<(MeshAxis, Result<ShardedFactor, Obstacle>)> {
        let all =
            |target: Result<_, _>| split.axes.iter().map(|&axis| (axis, target.clone())).collect();
        if split.axes.is_empty() {
            return Vec::new();
        }
        if let Some(only) = sole_factor(rule, dim) {
            let factor = &rule.factors[only];
            return all(match factor.part_of {
                None if factor.parts.is_empty() => Ok((only, split.segments.clone())),
                _ if split.segments == factor.parts => {
                    Ok((factor.part_of.unwrap_or(only), Vec::new()))
                }
                _ => Err(Obstacle::Segments),
            });
        }
        // Equal segments stand for outer factors that are left whole.
        let mut left: Vec<_> =
            dim.0.iter().map(|&factor| (factor, rule.factors[factor].size)).collect();
        let mut segments = split.segments.len().max(1);
        for (_, size) in &mut left {
            if segments == 1 || *size == 0 || !segments.is_multiple_of(*size) {
                break;
            }
            segments /= std::mem::replace(size, 1);
        }
        if segments > 1 || split.segments.iter().any(|len| *len != split.segments[0]) {
            return all(Err(Obstacle::Segments));
        }
        let target = |&axis: &MeshAxis| {
            let (next, parts) =
                (left.iter_mut().find(|(_, size)| *size != 1), self.grid.size(axis));
            let Some((factor, size)) = next.filter(|(_, size)| size.is_multiple_of(parts)) else {
                left.clear();
                return (axis, Err(Obstacle::Indivisible));
            };
            *size /= parts;
            (axis, Ok((*factor, Vec::new())))
        };
        split.axes.iter().map(target).collect()
    }

    fn grant(&self, rule: &Rule, solution: &mut Solution, claim: Claim) -> Result<(), Obstacle> {
        let (holder, before) =
            (solution.factor_sharded_by(claim.axis), solution.cuts[claim.factor].clone());
        match holder {
            _ if rule.factors[claim.factor].kind == FactorKind::Whole => {
                return Err(Obstacle::Whole);
            }
            _ if rule.factors[claim.factor].size == 1 => return Err(Obstacle::Indivisible),
            Some(other) if other != claim.factor => return Err(Obstacle::Contested),
            _ if !before.axes.is_empty() && before.segments != claim.segments => {
                return Err(Obstacle::Segments);
            }
            Some(_) => return Ok(()),
            None => {}
        }
        let axes = [&before.axes[..], &[claim.axis]].concat();
        solution.cuts[claim.factor] = Split { axes, segments: claim.segments };
        let split = |dim: &Dim| self.split(rule, dim, &solution.cuts);
        let invents_segments = |dim: &Dim, split: &Split| {
            !split.segments.is_empty()
                && dim.0.iter().all(|&factor| solution.cuts[factor].segments.is_empty())
        };
        let fits =
            rule.operands.iter().flat_map(|operand| &operand.dims).all(|dim| split(dim).is_some())
                && rule.results.iter().flat_map(|(_, dims)| dims).all(|dim| {
                    split(dim)
                        .is_some_and(|split| self.makes_segments || !invents_segments(dim, &split))
                });
        if !fits {
            solution.cuts[claim.factor] = before;
            return Err(Obstacle::Indivisible);
        }
        Ok(())
    }

    /// How `dim` is sharded when its factors are, if a layout can say it.
    fn split(&self, rule: &Rule, dim: &Dim, cuts: &[Split]) -> Option<Split> {
        if let Some(only) = sole_factor(rule, dim) {
            let (factor, mut split) =
                (&rule.factors[only], cuts[rule.factors[only].part_of.unwrap_or(only)].clone());
            if !factor.parts.is_empty() && !split.axes.is_empty() {
                split.segments.clone_from(&factor.parts);
            }
            return Some(split);
        }
        // `outer` is what a rank still holds of the factors so far.
        let (mut split, mut outer) = (Split::default(), 1);
        for &factor in &dim.0 {
            let (cut, size) = (&cuts[factor], rule.factors[factor].size);
            let pieces: usize = cut.axes.iter().map(|&axis| self.grid.size(axis)).product();
            if pieces > 1 {
                let may_repeat = split.axes.is_empty() && outer <= MAX_SEGMENTS;
                if !size.is_multiple_of(pieces)
                    || !cut.segments.is_empty()
                    || (outer != 1 && !may_repeat)
                {
                    return None;
                }
                if outer > 1 {
                    split.segments = vec![rule.size(dim) / outer; std::mem::replace(&mut outer, 1)];
                }
                split.axes.extend(&cut.axes);
            }
            outer *= size / pieces;
        }
        Some(split)
    }
}

/// The one factor of a dim that has no others but those of size 1.
fn sole_factor(rule: &Rule, dim: &Dim) -> Option<usize> {
    let mut proper =
        dim.0.iter().copied().filter(|&factor| dim.0.len() == 1 || rule.factors[factor].size != 1);
    proper.next().filter(|_| proper.next().is_none())
}

/// The results are partial on `axis` if it shards a reduced factor, or if partial operands can pass.
fn settle_partials(rule: &Rule, held: &[Held], axis: MeshAxis, solution: &mut Solution) {
    let owed = |operand: usize| match held[operand].layout.placement(axis) {
        Placement::Partial(reduce) => Some(reduce),
        _ => None,
    };
    let with = |linearity| {
        (0..held.len()).filter(move |&operand| rule.operands[operand].linearity == linearity)
    };
    let can_pass = |operand: &usize| matches!(owed(*operand), Some(Reduce::Sum | Reduce::Avg));
    let cut = solution.factor_sharded_by(axis).map(|factor| rule.factors[factor].kind);
    let (carrier, reduce) = match (cut, with(Linearity::Scales).find(can_pass)) {
        (Some(FactorKind::Reduced(reduce)), _) => (None, Some(reduce)),
        (Some(_), _) => (None, None),
        (None, Some(carrier)) => (Some(carrier), owed(carrier)),
        (None, None) => {
            let first = with(Linearity::Adds).next().filter(can_pass).and_then(owed);
            let is_a_sum_of_partials = (0..held.len()).all(|operand| owed(operand) == first);
            (None, first.filter(|_| is_a_sum_of_partials))
        }
    };
    let make_partial = |layout: &mut Layout| {
        let placement = reduce.map(Placement::Partial);
        *layout = std::mem::take(layout).with(
            axis,
            AxisLayout {
                placement: placement.unwrap_or(Placement::Replicate),
                segments: Vec::new(),
            },
        );
    };
    if reduce.is_some() {
        solution.results.iter_mut().for_each(make_partial);
        with(Linearity::Adds)
            .chain(carrier)
            .for_each(|operand| make_partial(&mut solution.operands[operand]));
    }
    for operand in (0..held.len()).filter(|&operand| owed(operand).is_some()) {
        let obstacle = match rule.operands[operand].linearity {
            _ if solution.operands[operand].placement(axis)
                == held[operand].layout.placement(axis) =>
            {
                continue;
            }
            Linearity::Adds => Obstacle::AddedToWhole,
            Linearity::Scales if cut.is_some() => Obstacle::Contested,
            _ => Obstacle::Nonlinear,
        };
        solution.obstacles.push((operand, axis, obstacle));
    }
}

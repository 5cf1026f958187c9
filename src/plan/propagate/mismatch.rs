//! Where PyTorch's belief about a local tensor parts from the truth.

use super::{Walk, heads};
use crate::graph::{ExprId, FactorKind, OpKind, Rule};
use crate::layout::{Layout, MeshAxis, Placement};
use crate::plan::annotate::StyledModule;
use crate::plan::fault::{Belief, Fault, FlowFault, Held, OperandFault};
use crate::plan::flow::{Mode, Tracking, ValueId};
use crate::plan::solve::{Obstacle, Solution};

const MIXED: &str = "got mixed torch.Tensor and DTensor";
const UNEVEN_VIEW: &str = "cannot unflatten a dim that is not sharded between its parts";

impl Walk<'_> {
    /// How the op runs. If it goes wrong, that is reported, and its operands are blamed.
    pub(super) fn judge_op(
        &mut self,
        id: ExprId,
        rule: &Rule,
        inputs: &[ValueId],
        tracking: Tracking,
        solution: &Solution,
    ) -> Mode {
        let (mode, fault) = self.mode_and_fault(id, rule, inputs, tracking, solution);
        if inputs.iter().any(|&input| self.doubt(input).is_some()) {
            return mode;
        }
        if let Some(fault) = fault {
            self.report(id, fault, inputs);
            self.blame(inputs);
        } else if let Some(dim) =
            self.named_sharded_dim(rule, solution).filter(|_| mode == Mode::Local)
        {
            self.report(id, FlowFault::FixedView(dim), inputs);
        }
        mode
    }

    fn mode_and_fault(
        &self,
        id: ExprId,
        rule: &Rule,
        inputs: &[ValueId],
        tracking: Tracking,
        solution: &Solution,
    ) -> (Mode, Option<Fault>) {
        let axes = self.on.local_axes;
        if axes.is_empty() {
            return (Mode::Placed, None);
        }
        let heads =
            axes.iter().find_map(|tp| self.heads_split(id, heads::obstacle(solution, tp), tp));
        let heads = heads.map(|heads| FlowFault::HeadsSplit(heads).into());
        let tracked_as = |tracking| {
            let operands = inputs
                .iter()
                .enumerate()
                .filter(move |(_, input)| self.value(**input).tracking == tracking);
            operands.map(|(operand, &value)| Held {
                operand,
                value,
                placement: self.value(value).layout.placement_on(axes),
            })
        };
        // PyTorch lets a scalar mix with DTensors.
        let is_refused = |held: &Held| {
            tracking == Tracking::DTensor && !self.value(held.value).layout.dims.is_empty()
        };
        if tracking == Tracking::Local {
            let local = || axes.iter().find_map(|tp| self.local_fault(rule, inputs, solution, tp));
            (Mode::Local, heads.or_else(|| local().map(Fault::from)))
        } else if heads.is_some() {
            (Mode::Refused(UNEVEN_VIEW), heads)
        } else if let Some(local) = tracked_as(Tracking::Local).find(is_refused) {
            let dtensor = tracked_as(Tracking::DTensor).next().unwrap_or(local);
            (Mode::Refused(MIXED), Some(OperandFault::Mixed { dtensor, local }.into()))
        } else if let Some(local) =
            tracked_as(Tracking::Local).find(|held| held.placement != Placement::Replicate)
        {
            (Mode::Local, Some(OperandFault::TakenAsReplicated(local).into()))
        } else {
            (Mode::Placed, None)
        }
    }

    /// What goes wrong when each rank computes on its shards as they are.
    fn local_fault(
        &self,
        rule: &Rule,
        inputs: &[ValueId],
        solution: &Solution,
        tp: MeshAxis,
    ) -> Option<OperandFault> {
        let all = || {
            inputs.iter().enumerate().map(|(operand, &value)| Held {
                operand,
                value,
                placement: self.placement(value, tp),
            })
        };
        let is_replicated = |held: &Held| held.placement == Placement::Replicate;
        let differs = |held: &Held| {
            self.value(held.value).layout.on(tp) != solution.operands[held.operand].on(tp)
        };
        let factor = solution.factor_sharded_by(tp).map(|factor| &rule.factors[factor]);
        let Some(held) = all().filter(differs).min_by_key(is_replicated) else {
            return all()
                .find(|held| !is_replicated(held))
                .filter(|_| factor.is_some_and(|it| it.needs_offset))
                .map(OperandFault::OffsetLost);
        };
        let other = all().filter(|other| other.operand != held.operand).min_by_key(is_replicated);
        Some(match (solution.obstacle(held.operand, tp), other) {
            (Some(Obstacle::Nonlinear), _) => OperandFault::Nonlinear(held),
            (Some(Obstacle::AddedToWhole), Some(added)) => {
                OperandFault::AddedToPartial { partial: held, added }
            }
            (Some(Obstacle::Whole), _) => OperandFault::NeedsWholeDim(held),
            (Some(Obstacle::Segments), _) => OperandFault::SegmentsDiffer(held),
            (None, _) if solution.operands[held.operand].is_partial_on(tp) => {
                OperandFault::BiasRepeated(held)
            }
            (_, Some(other)) if !is_replicated(&other) || !is_replicated(&held) => {
                OperandFault::Disagree {
                    pair: [held, other],
                    is_reduced: factor.is_some_and(|it| it.kind != FactorKind::Free),
                }
            }
            _ => OperandFault::SplitsParts(held),
        })
    }

    /// A sharded dim that a view makes by splitting another, if the view infers a different one.
    fn named_sharded_dim(&self, rule: &Rule, solution: &Solution) -> Option<usize> {
        let OpKind::Reshape { inferred: Some(inferred) } = rule.kind else { return None };
        let Placement::Shard(dim) = solution.results[0].placement_on(self.on.local_axes) else {
            return None;
        };
        let made = &rule.results[0].1[dim];
        let is_split_off = rule.operands[0].dims.iter().any(|from| {
            from.0.len() > made.0.len() && made.0.iter().all(|factor| from.0.contains(factor))
        });
        (dim != inferred && is_split_off).then_some(dim)
    }

    /// A style wraps a local tensor as a DTensor in the layout that it `believed` it to have.
    pub(super) fn false_belief(
        &self,
        given: ValueId,
        believed: &Layout,
        styled: &StyledModule,
    ) -> Option<Belief> {
        let value = Some(self.value(given)).filter(|_| self.doubt(given).is_none())?;
        self.on.local_axes.iter().find_map(|tp| {
            let (truth, belief) = (value.layout.on(tp), believed.on(tp));
            if truth.placement != belief.placement {
                return Some(Belief::Placement {
                    believed: belief.placement,
                    truth: truth.placement,
                    style: styled.style.kind,
                    is_lookup: styled.is_lookup,
                    is_last_dim: truth.placement
                        == Placement::Shard(value.layout.dims.len().saturating_sub(1)),
                });
            } else if truth != belief {
                return Some(Belief::Segments);
            }
            let Placement::Shard(dim) = truth.placement else { return None };
            let sharding = self.on.sharding(value);
            let len =
                |position| sharding.ranges(dim, position).iter().map(|range| range.len()).sum();
            let lengths = [len(0), len(self.on.grid.moved(0, tp, self.on.grid.size(tp) - 1))];
            (lengths[0] != lengths[1]).then(|| Belief::EvenShards {
                dim,
                size: sharding.shape[dim],
                pieces: sharding.pieces(dim),
                lengths,
            })
        })
    }

    /// The job takes a local output for the full tensor.
    pub(super) fn judge_outputs(&mut self) {
        for &node in self.graph.outputs.iter().filter(|_| self.spec.loss().is_none()) {
            let output = self.of(node);
            let placement = self
                .local_placement(output)
                .filter(|it| *it != Placement::Replicate && self.doubt(output).is_none());
            if let Some(placement) = placement {
                self.report(
                    self.graph.node(node).producer,
                    FlowFault::LocalOutput(placement),
                    &[output],
                );
            }
        }
    }
}

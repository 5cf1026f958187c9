//! Where PyTorch's belief about a plain tensor parts from the truth, in the user's terms.

use super::{Place, Walk, heads};
use crate::diagnostic::{Code, Diagnostic, words};
use crate::graph::{ExprId, Factor, FactorKind, Rule};
use crate::layout::{AxisNotation, Layout, MeshAxis, Placement};
use crate::plan::flow::{Mode, Tracking, ValueId};
use crate::plan::reasons::on_axis;
use crate::plan::solve::{Obstacle, Solution};
use crate::plan::styled::StyledModule;

const MIXED: &str = "got mixed torch.Tensor and DTensor";
const UNEVEN_VIEW: &str = "cannot unflatten a dim that is not cut between its parts";

fn mismatch(message: String, help: impl Into<String>) -> Diagnostic {
    Diagnostic::new(Code::LayoutMismatch, message).help(help)
}

/// An operand that is cut in other segments than the op has.
fn segments_differ(name: &str, op: &str, rule: &Rule) -> Diagnostic {
    match rule.factors.iter().map(|factor| &factor.parts).find(|parts| !parts.is_empty()) {
        Some(parts) => mismatch(
            format!(
                "`{name}` holds {} side by side, but is cut across them, so each rank splits its \
                 shard into the wrong ones",
                words::count(parts.len(), "fused part")
            ),
            format!(
                "cut each part on its own, with {{ style = ..., segments = {} }}",
                words::list(parts)
            ),
        ),
        None => mismatch(
            format!("`{name}` is cut in segments that {op} does not have"),
            "remove `segments` from the style, or give both operands the same",
        ),
    }
}

impl Walk<'_> {
    /// How the op runs. If it goes wrong, that is reported, and its operands are blamed.
    pub(super) fn judge_op(
        &mut self,
        id: ExprId,
        inputs: &[ValueId],
        tracking: Tracking,
        solution: &Solution,
    ) -> Mode {
        let Some(tp) = self.local_axis else { return Mode::Placed };
        let plain =
            || (0..inputs.len()).filter(|&at| self.value(inputs[at]).tracking == Tracking::Plain);
        // PyTorch lets a scalar mix with DTensors.
        let is_refused = |&index: &usize| {
            tracking == Tracking::DTensor
                && !self.graph.shape(self.value(inputs[index]).node).is_empty()
        };
        let is_cut = |&index: &usize| self.placement(inputs[index], tp) != Placement::Replicate;
        let heads = self.heads_split(id, heads::obstacle(solution, tp), tp);
        let (mode, fault) = if tracking == Tracking::Plain {
            (Mode::Local, heads.or_else(|| self.plain_fault(id, inputs, solution, tp)))
        } else if heads.is_some() {
            (Mode::Refused(UNEVEN_VIEW), heads)
        } else if let Some(index) = plain().find(is_refused) {
            (Mode::Refused(MIXED), Some(self.mixed(id, inputs, index)))
        } else if let Some(index) = plain().find(is_cut) {
            let message = format!(
                "`{}` is a plain tensor that is {}, but beside a DTensor it is taken to be \
                 replicated",
                self.operand_name(id, index),
                on_axis(self.placement(inputs[index], tp), "tp")
            );
            let help = "give this module a style, or set local_output = false on the one before it";
            (Mode::Local, Some(mismatch(message, help)))
        } else {
            (Mode::Placed, None)
        };
        match fault {
            _ if inputs.iter().any(|&input| self.doubt(input).is_some()) => {}
            Some(fault) => {
                let about = self.graph.expr(id).parent.filter(|_| fault.code == Code::HeadsSplit);
                self.report(id, about.unwrap_or(id), self.blamed_on(fault, inputs));
                self.blame(inputs);
            }
            None if mode == Mode::Local => self.judge_gradients(id, inputs, tp),
            None => {}
        }
        mode
    }

    fn mixed(&self, id: ExprId, inputs: &[ValueId], plain: usize) -> Diagnostic {
        let tracked = inputs
            .iter()
            .position(|&input| self.value(input).tracking == Tracking::DTensor)
            .unwrap_or(0);
        let (plain_name, other) = (self.operand_name(id, plain), self.operand_name(id, tracked));
        let help = match self.is_weight(inputs[plain]) {
            true => format!(
                "give \"{}\" a style, or set local_output = true on the module before it",
                self.module_of(self.value(inputs[plain]).node)
            ),
            false => {
                "give the modules that make the two the same `output` and `local_output`".to_owned()
            }
        };
        let message = format!(
            "`{other}` is a DTensor but `{plain_name}` is a plain tensor, and PyTorch refuses to mix them"
        );
        self.blamed_on(mismatch(message, help), &[inputs[tracked]])
    }

    /// What goes wrong when each rank computes on its shards as they are.
    fn plain_fault(
        &self,
        id: ExprId,
        inputs: &[ValueId],
        solution: &Solution,
        tp: MeshAxis,
    ) -> Option<Diagnostic> {
        let ((op, rule), ways) = (self.graph.expr(id).op()?, self.grid.size(tp));
        let held = |index: usize| self.placement(inputs[index], tp);
        let differs = |&index: &usize| {
            self.value(inputs[index]).layout.on(tp) != solution.operands[index].on(tp)
        };
        let factor = solution.factor_cut_by(tp).map(|factor| &rule.factors[factor]);
        let Some(index) = (0..inputs.len())
            .filter(differs)
            .min_by_key(|&index| held(index) == Placement::Replicate)
        else {
            let cut = (0..inputs.len()).find(|&index| held(index) != Placement::Replicate)?;
            let message = format!(
                "`{}` is {}, but on a plain tensor {op} does not know where its shard lies in the \
                 whole",
                self.operand_name(id, cut),
                on_axis(held(cut), "tp")
            );
            return factor?
                .needs_offset
                .then(|| mismatch(message, "give the module a style, which keeps the offset"));
        };
        let (name, state) = (self.operand_name(id, index), on_axis(held(index), "tp"));
        let other = (0..inputs.len())
            .filter(|&other| other != index)
            .min_by_key(|&other| held(other) == Placement::Replicate);
        let reduce_first = "reduce it first, with output = \"R\" on the module that makes it";
        Some(match (solution.obstacle(index, tp), other) {
            (Some(Obstacle::Nonlinear), _) => mismatch(
                format!(
                    "`{name}` is {state}, and {op} is not linear in it, so the ranks' results do \
                     not add up to the whole"
                ),
                reduce_first,
            ),
            (Some(Obstacle::AddedToWhole), Some(other)) => mismatch(
                format!(
                    "`{name}` is {state}, so `{}`, which each rank adds to it, counts {ways} times",
                    self.operand_name(id, other)
                ),
                reduce_first,
            ),
            (Some(Obstacle::Whole), _) => mismatch(
                format!(
                    "`{name}` is {state}, but {op} needs all of that dim and sees only its rank's \
                     part"
                ),
                "gather it first, with output = \"R\" on the module that makes it",
            ),
            (Some(Obstacle::Segments), _) => segments_differ(name, op, rule),
            (None, _)
                if matches!(solution.operands[index].placement(tp), Placement::Partial(_)) =>
            {
                mismatch(
                    format!(
                        "each rank adds `{name}` to its partial sum, so it counts {ways} times"
                    ),
                    "use the rowwise style, which adds the bias once",
                )
            }
            (_, Some(other))
                if held(other) != held(index) || held(index) != Placement::Replicate =>
            {
                self.disagreement(id, inputs, [index, other], factor, tp)
            }
            _ => mismatch(
                format!(
                    "`{name}` is {state}, and that cut falls inside the parts that {op} makes of \
                     the dim"
                ),
                "change tp, or gather it first",
            ),
        })
    }

    /// Two operands whose layouts do not go together. `cut` is the factor that tp cuts.
    fn disagreement(
        &self,
        id: ExprId,
        inputs: &[ValueId],
        pair: [usize; 2],
        cut: Option<&Factor>,
        tp: MeshAxis,
    ) -> Diagnostic {
        let [name, other] = pair.map(|index| self.operand_name(id, index));
        let pair = pair.map(|index| inputs[index]);
        let [state, other_state] = pair.map(|value| on_axis(self.placement(value, tp), "tp"));
        let whole =
            pair.into_iter().find(|&value| self.placement(value, tp) == Placement::Replicate);
        let sums = cut.is_some_and(|factor| factor.kind != FactorKind::Free);
        let help = match whole.and_then(|value| self.value(value).unsummed_weight) {
            Some(weight) if sums && whole.is_some_and(|value| self.is_weight(value)) => {
                format!("add \"{}\" = \"rowwise\"", self.module_of(weight))
            }
            Some(weight) => {
                let module = self.graph.module_path(self.graph.node(weight).producer);
                let entry = self.plan.entries.iter().rfind(|entry| entry.key.matches(module));
                format!(
                    "cut both or neither; the replicated one comes from \"{}\"{}",
                    self.module_of(weight),
                    entry
                        .map(|entry| format!(", set at {}", entry.at().short()))
                        .unwrap_or_default()
                )
            }
            None => "give the modules that make the two the same `output`".to_owned(),
        };
        let message = format!(
            "`{other}` is {other_state} but `{name}` is {state}, and nothing reshards a plain \
             tensor"
        );
        mismatch(message, help)
    }

    /// A style wraps a plain tensor as a DTensor in the layout that it `believed` it to have.
    pub(super) fn false_belief(
        &self,
        given: ValueId,
        believed: &Layout,
        styled: &StyledModule,
        place: Place,
    ) -> Option<Diagnostic> {
        let tp = self.local_axis.filter(|_| self.doubt(given).is_none())?;
        let (value, side) = (self.value(given), if place.is_before { "input" } else { "output" });
        let (truth, belief) = (value.layout.on(tp), believed.on(tp));
        Some(if truth.placement != belief.placement {
            let last_dim = value.layout.dims.len().saturating_sub(1);
            let help = match (styled.is_lookup && place.is_before, styled.style.name()) {
                (true, _) => "use embedding_rowwise, which takes the ids whole".to_owned(),
                (_, "sequence_parallel") => {
                    "give the module before it output = \"S(1)\" and local_output = false"
                        .to_owned()
                }
                (_, "colwise")
                    if place.is_before && truth.placement == Placement::Shard(last_dim) =>
                {
                    "use rowwise, which takes an input that is cut on its last dim".to_owned()
                }
                _ => format!(
                    "set {side} = \"{}\" here, or change the module that makes it",
                    AxisNotation::from(truth.placement)
                ),
            };
            let (belief, truth) = (on_axis(belief.placement, "tp"), on_axis(truth.placement, "tp"));
            mismatch(format!("it takes its plain {side} to be {belief}, but that is {truth}"), help)
        } else if truth != belief {
            mismatch(
                format!("its plain {side} is cut in other segments than it takes it to be"),
                "give both styles the same `segments`",
            )
        } else {
            let Placement::Shard(dim) = truth.placement else { return None };
            let (sharding, ways) = (self.plan.sharding(value), self.grid.size(tp));
            let len = |position| sharding.shard_at(position).shape()[dim];
            let (first, last) = (len(0), len(self.grid.moved(0, tp, ways - 1)));
            if first == last {
                return None;
            }
            let (size, guesses) =
                (sharding.shape[dim], [first, last].map(|len| len * sharding.pieces(dim)));
            mismatch(
                format!(
                    "dim {dim} of its {side} ({size}) is cut unevenly, into {first} down to \
                     {last}, and a plain tensor forgets its whole size: ranks take it for {} and \
                     {}",
                    guesses[0], guesses[1]
                ),
                format!(
                    "make that size a multiple of {ways}, or set local_output = false on the \
                     module before it"
                ),
            )
        })
    }

    /// The job takes a plain output for the whole of it.
    pub(super) fn judge_outputs(&mut self) {
        let (Some(tp), None) = (self.local_axis, self.plan.loss) else { return };
        for &node in &self.graph.outputs {
            let (output, id) = (self.of(node), self.graph.node(node).producer);
            let (value, placement) = (self.value(output), self.placement(output, tp));
            let message = format!(
                "the model's output is a plain tensor that is {}",
                on_axis(placement, "tp")
            );
            let finding = match placement {
                _ if value.tracking != Tracking::Plain || self.doubt(output).is_some() => continue,
                Placement::Replicate => continue,
                Placement::Partial(_) => mismatch(message, "reduce it, with output = \"R\""),
                Placement::Shard(_) => Diagnostic::new(
                    Code::CutOutput,
                    message + ", so an ordinary loss would see only part of it",
                )
                .help(
                    "use colwise_gather_output, or set loss = \"vocab_parallel\" under [parallel]",
                ),
            };
            self.report(id, id, self.blamed_on(finding, &[output]));
        }
    }
}

//! Where the job's belief parts from the truth, in the user's terms.

use super::{Place, Walk};
use crate::diagnostic::{Code, Diagnostic, Location, words};
use crate::graph::{ATTENTION, ExprId, FactorKind, Node};
use crate::layout::{AxisNotation, Exchange, Layout, MeshAxis, Placement, Role, Sharding};
use crate::plan::flow::{Mode, Move, Tracking, ValueId, Why};
use crate::plan::reasons::on_axis;
use crate::plan::solve::{Obstacle, Solution};
use crate::plan::styled::StyledModule;

const MIXED: &str = "got mixed torch.Tensor and DTensor";
const UNEVEN_VIEW: &str = "cannot unflatten a dim that is not cut between its parts";

fn mismatch(message: String, help: impl Into<String>) -> Diagnostic {
    Diagnostic::new(Code::LayoutMismatch, message).help(help)
}

impl Walk<'_> {
    pub(super) fn operand_name(&self, id: ExprId, index: usize) -> &str {
        self.graph.expr(id).op().map_or("", |(_, rule)| &rule.operands[index].name)
    }

    /// A glob for the module of `weight`, in every layer.
    pub(super) fn module_of(&self, weight: Node) -> String {
        words::unnumbered(self.graph.module_path(self.graph.node(weight).producer))
    }

    /// The line behind an operand that is cut or partial on tp, a weight if there is one.
    pub(super) fn cause(&self, inputs: &[ValueId]) -> Option<Location> {
        let is_whole =
            |input| self.tp.is_none_or(|tp| self.value(input).layout.role(tp) == Role::Replicate);
        let caused = inputs.iter().filter(|&&input| self.value(input).cause.is_some());
        self.value(*caused.min_by_key(|&&input| (is_whole(input), !self.is_weight(input)))?)
            .cause
            .clone()
    }

    pub(super) fn blamed_on(&self, finding: Diagnostic, inputs: &[ValueId]) -> Diagnostic {
        // The user's own line is likelier to be at fault than a standard plan.
        let is_own = |&&input: &&ValueId| {
            self.value(input).cause.as_ref().is_some_and(|at| !self.plan.is_preset(at))
        };
        let own: Vec<_> = inputs.iter().filter(is_own).copied().collect();
        self.cause(&own).or_else(|| self.cause(inputs)).iter().fold(finding, Diagnostic::at)
    }

    /// How the op runs. If it goes wrong, that is reported, and its operands are blamed.
    pub(super) fn judge_op(
        &mut self,
        id: ExprId,
        inputs: &[ValueId],
        tracking: Tracking,
        solution: &Solution,
    ) -> Mode {
        let Some(tp) = self.forgetful else { return Mode::Placed };
        let is_plain = |&index: &usize| {
            let value = self.value(inputs[index]);
            value.tracking == Tracking::Plain && !self.graph.shape(value.node).is_empty()
        };
        let mut plain = (0..inputs.len()).filter(is_plain);
        // A single head is no factor of the view, so its cut lands on the head's own width.
        let last_dim =
            |layouts: &[Layout]| layouts.first().and_then(|own| own.dims.len().checked_sub(1));
        let cuts_width = last_dim(&solution.results) > last_dim(&solution.operands)
            && last_dim(&solution.results).map(Role::Shard)
                == solution.results.first().map(|own| own.role(tp));
        let heads = self.heads_split(
            id,
            solution.obstacle(0, tp).or(cuts_width.then_some(Obstacle::Indivisible)),
            tp,
        );
        let (mode, fault) = match tracking {
            Tracking::Plain => {
                (Mode::Local, heads.or_else(|| self.plain_fault(id, inputs, solution, tp)))
            }
            _ if heads.is_some() => (Mode::Refused(UNEVEN_VIEW), heads),
            Tracking::DTensor => match plain.next() {
                Some(index) => (Mode::Refused(MIXED), Some(self.mixed(id, inputs, index))),
                None => (Mode::Placed, None),
            },
            Tracking::Global => match plain
                .find(|&index| self.value(inputs[index]).layout.role(tp) != Role::Replicate)
            {
                Some(index) => {
                    let (name, role) =
                        (self.operand_name(id, index), self.value(inputs[index]).layout.role(tp));
                    let message = format!(
                        "`{name}` is a plain tensor that is {}, but beside a DTensor it is taken to be replicated",
                        on_axis(role, "tp")
                    );
                    (
                        Mode::Local,
                        Some(mismatch(
                            message,
                            "give this module a style, or set local_output = false on the one before it",
                        )),
                    )
                }
                None => (Mode::Placed, None),
            },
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

    /// For a view beside an attention op, which the cut on `axis` does not survive.
    fn heads_split(
        &self,
        id: ExprId,
        obstacle: Option<Obstacle>,
        axis: MeshAxis,
    ) -> Option<Diagnostic> {
        let (graph, expr) = (self.graph, self.graph.expr(id));
        if obstacle != Some(Obstacle::Indivisible) || !expr.op()?.1.is_view {
            return None;
        }
        let (_, attention) = graph
            .children(expr.parent)
            .filter_map(|other| graph.expr(other).op())
            .find(|(op, _)| *op == ATTENTION)?;
        let [query, shared] =
            [0, 1].map(|operand| graph.shape(attention.operands[operand].node)[1]);
        // An export repeats its KV heads before attention, so they show only where they are made.
        let views =
            graph.children(expr.parent).map(|other| graph.expr(other)).filter_map(|other| {
                let (from, to) = (
                    graph.shape(other.op().filter(|(_, rule)| rule.is_view)?.1.operands[0].node),
                    graph.shape(other.outputs[0]),
                );
                (from.len() == 3 && to.len() == 4 && from[..2] == to[..2]).then(|| to[2])
            });
        let shared = views.fold(shared, usize::min);
        let (name, ways) = (self.grid.name(axis), self.grid.size(axis));
        let heads = match (query == shared, query.is_multiple_of(ways)) {
            _ if shared.is_multiple_of(ways) => return None,
            (true, _) => words::count(query, "head"),
            (false, true) => words::count(shared, "KV head"),
            (false, false) => {
                format!("{query} query heads and {}", words::count(shared, "KV head"))
            }
        };
        let legal = words::either((1..=shared).filter(|size| shared.is_multiple_of(*size)));
        let message = format!("{heads} cannot be cut {ways} ways; {name} may be {legal}");
        let help = "each rank needs whole heads: change the axis's size, or repeat the KV heads in the model";
        Some(Diagnostic::new(Code::HeadsSplit, message).help(help))
    }

    fn mixed(&self, id: ExprId, inputs: &[ValueId], plain: usize) -> Diagnostic {
        let tracked = inputs
            .iter()
            .position(|&input| self.value(input).tracking == Tracking::DTensor)
            .unwrap_or(0);
        let (own, other) = (self.operand_name(id, plain), self.operand_name(id, tracked));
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
            "`{other}` is a DTensor but `{own}` is a plain tensor, and PyTorch refuses to mix them"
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
        let held = |index: usize| self.value(inputs[index]).layout.role(tp);
        let differs = |&index: &usize| {
            self.value(inputs[index]).layout.on(tp) != solution.operands[index].on(tp)
        };
        let factor = solution.factor_cut_by(tp).map(|factor| &rule.factors[factor]);
        let Some(index) =
            (0..inputs.len()).filter(differs).min_by_key(|&index| held(index) == Role::Replicate)
        else {
            let cut = (0..inputs.len()).find(|&index| held(index) != Role::Replicate)?;
            let message = format!(
                "`{}` is {}, but on a plain tensor {op} does not know where its shard lies in the whole",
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
            .min_by_key(|&other| held(other) == Role::Replicate);
        let reduce_first = "reduce it first, with output = \"R\" on the module that makes it";
        Some(match (solution.obstacle(index, tp), other) {
            (Some(Obstacle::Nonlinear), _) => mismatch(
                format!(
                    "`{name}` is {state}, and {op} is not linear in it, so the ranks' results do not add up to the whole"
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
                    "`{name}` is {state}, but {op} needs all of that dim and sees only its rank's part"
                ),
                "gather it first, with output = \"R\" on the module that makes it",
            ),
            (Some(Obstacle::Segments), _) => {
                let parts =
                    rule.factors.iter().map(|factor| &factor.parts).find(|parts| !parts.is_empty());
                match parts {
                    Some(parts) => mismatch(
                        format!(
                            "`{name}` holds {} side by side, but is cut across them, so each rank splits its shard into the wrong ones",
                            words::count(parts.len(), "fused part")
                        ),
                        format!(
                            "cut each part on its own: add segments = {} to the style",
                            words::list(parts)
                        ),
                    ),
                    None => mismatch(
                        format!("`{name}` is cut in segments that {op} does not have"),
                        "remove `segments` from the style, or give both operands the same",
                    ),
                }
            }
            (None, _) if matches!(solution.operands[index].role(tp), Role::Partial(_)) => mismatch(
                format!("each rank adds `{name}` to its partial sum, so it counts {ways} times"),
                "use the rowwise style, which adds the bias once",
            ),
            (_, Some(other)) if held(other) != held(index) || held(index) != Role::Replicate => {
                let (other_name, other_state) =
                    (self.operand_name(id, other), on_axis(held(other), "tp"));
                let whole = [index, other].into_iter().find(|&own| held(own) == Role::Replicate);
                let weight = whole.and_then(|own| self.value(inputs[own]).feeds_back);
                let sums = factor.is_some_and(|factor| factor.kind != FactorKind::Free);
                let help = match (whole, weight) {
                    (Some(own), Some(weight)) if self.is_weight(inputs[own]) && sums => {
                        format!("add \"{}\" = \"rowwise\"", self.module_of(weight))
                    }
                    (_, Some(weight)) => format!(
                        "cut both or neither; the replicated one comes from \"{}\"",
                        self.module_of(weight)
                    ),
                    _ => "give the modules that make the two the same `output`".to_owned(),
                };
                let message = format!(
                    "`{other_name}` is {other_state} but `{name}` is {state}, and nothing reshards a plain tensor"
                );
                mismatch(message, help)
            }
            _ => mismatch(
                format!(
                    "`{name}` is {state}, and that cut falls inside the parts that {op} makes of the dim"
                ),
                "change tp, or gather it first",
            ),
        })
    }

    /// A style wraps a plain tensor as a DTensor in the layout that it `believed` it to have.
    pub(super) fn false_belief(
        &self,
        given: ValueId,
        believed: &Layout,
        styled: &StyledModule,
        place: Place,
    ) -> Option<Diagnostic> {
        let tp = self.forgetful.filter(|_| self.doubt(given).is_none())?;
        let (value, side) = (self.value(given), if place.is_before { "input" } else { "output" });
        let (truth, belief) = (value.layout.on(tp), believed.on(tp));
        Some(if truth.role != belief.role {
            let help = match (styled.is_lookup && place.is_before, styled.style.name()) {
                (true, _) => "use embedding_rowwise, which takes the ids whole".to_owned(),
                (_, "sequence_parallel") => {
                    "give the module before it output = \"S(1)\" and local_output = false"
                        .to_owned()
                }
                _ => format!(
                    "set {side} = \"{}\" here, or change the module that makes it",
                    AxisNotation::from(truth.role)
                ),
            };
            let (belief, truth) = (on_axis(belief.role, "tp"), on_axis(truth.role, "tp"));
            mismatch(format!("it takes its plain {side} to be {belief}, but that is {truth}"), help)
        } else if truth != belief {
            mismatch(
                format!("its plain {side} is cut in other segments than it takes it to be"),
                "give both styles the same `segments`",
            )
        } else {
            let Role::Shard(dim) = truth.role else { return None };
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
                    "dim {dim} of its {side} ({size}) is cut unevenly, into {first} down to {last}, and a plain tensor forgets its whole size: ranks take it for {} and {}",
                    guesses[0], guesses[1]
                ),
                format!(
                    "make that size a multiple of {ways}, or set local_output = false on the module before it"
                ),
            )
        })
    }

    /// Whether the framework can cut `value` as a style asks.
    pub(super) fn judge_cut(&mut self, value: ValueId, layout: &Layout, at: &Location, id: ExprId) {
        if self.value(value).layout != *layout {
            let sharding =
                Sharding { layout: layout.clone(), ..self.plan.sharding(self.value(value)) };
            sharding.cut_faults().for_each(|fault| self.report(id, id, fault.at(at)));
        }
    }

    /// A gather or an all_to_all that no line of the config asks for.
    pub(super) fn judge_cost(&mut self, from: ValueId, to: ValueId, first_step: usize, id: ExprId) {
        let steps = &self.flow.steps[first_step..];
        let is_costly = |own: &Move| {
            matches!(own.exchange, Exchange::AllGather | Exchange::AllToAll)
                && own.is_inferred()
                && (!self.is_weight(from) || own.axis == self.tp)
        };
        let Some((step, costly)) = steps
            .iter()
            .find_map(|step| Some((step, step.as_move().filter(|own| is_costly(own))?)))
        else {
            return;
        };
        if self.doubt(from).is_some() {
            return;
        }
        let route = words::join(steps.iter().map(|step| self.plan.move_name(step)), ", ");
        let peak = steps
            .iter()
            .map(|step| self.plan.local_bytes(self.value(step.outputs[0])))
            .max()
            .unwrap_or(0);
        let [before, after] = [from, to].map(|value| self.value(value).layout.short(&self.grid));
        let obstacle = if let Why::Operand(_, obstacle) = costly.why { obstacle } else { None };
        let heads = costly.axis.and_then(|axis| self.heads_split(id, obstacle, axis));
        let reason =
            heads.map_or_else(|| self.plan.move_reason(step, &self.flow), |heads| heads.message);
        let message = format!(
            "nobody asked for {route}, which takes {before} to {after} and leaves up to {} on each rank: {reason}",
            words::bytes(peak)
        );
        let help = "change the layouts so that they fit, or ask for it once, with `desired_input` on the module around it";
        let finding = Diagnostic::new(Code::CostlyReshard, message).help(help);
        self.report(id, id, self.blamed_on(finding, &[from]));
    }

    pub(super) fn report_stages(&mut self, id: ExprId, operand: ValueId, stage: usize) {
        let value = self.value(operand);
        let (name, own) = (&self.graph.producer(value.node).name, value.stage);
        let help = match self.is_weight(operand) {
            true => "move whole layers with `stages` under [pipeline]",
            false => "set placement_idx = -1 for that field",
        };
        let message = format!(
            "it runs on stage {stage}, but {name} lives on stage {own}, and nothing sends it"
        );
        let lines = [
            self.plan.placed_at(value.node),
            self.plan.annotated_op(id).and_then(|op| op.at.as_ref()),
        ];
        let finding = Diagnostic::new(Code::StageMismatch, message).help(help);
        self.report(id, id, lines.into_iter().flatten().fold(finding, Diagnostic::at));
    }

    pub(super) fn report_foreign_ranks(&mut self, id: ExprId, node: Node, placement: &Placement) {
        let own = self.plan.placement(self.graph.expr(id).layer);
        let message = format!(
            "it lives on {placement} as {}, but its ops run on {own} as {}",
            words::dims(placement.grid().shape()),
            words::dims(own.grid().shape())
        );
        let finding = Diagnostic::new(Code::StageMismatch, message)
            .help("list all the ranks of one stage, nested as the mesh is");
        self.report(id, id, self.plan.placed_at(node).into_iter().fold(finding, Diagnostic::at));
    }

    /// The job takes a plain output for the whole of it.
    pub(super) fn judge_outputs(&mut self) {
        let (Some(tp), None) = (self.forgetful, self.plan.loss) else { return };
        for &node in &self.graph.outputs {
            let (output, id) = (self.of(node), self.graph.node(node).producer);
            let (value, role) = (self.value(output), self.value(output).layout.role(tp));
            let message =
                format!("the model's output is a plain tensor that is {}", on_axis(role, "tp"));
            let finding = match role {
                _ if value.tracking != Tracking::Plain || self.doubt(output).is_some() => continue,
                Role::Replicate => continue,
                Role::Partial(_) => mismatch(message, "reduce it, with output = \"R\""),
                Role::Shard(_) => Diagnostic::new(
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

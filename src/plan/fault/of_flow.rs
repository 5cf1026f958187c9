//! The words for faults at a module's boundary, in a reshard, between stages and in gradients.

use std::ops::Range;

use super::of_operands::mismatch;
use super::{Belief, FlowFault, Heads, Held, Wording};
use crate::diagnostic::{Code, Diagnostic, Severity, words};
use crate::graph::{ExprId, OpKind};
use crate::layout::{AxisNotation, Placement};
use crate::plan::flow::StepId;
use crate::plan::reasons::on_axis;
use crate::plan::spec::StyleKind;

/// The largest axis that a message offers.
const MAX_OFFERED: usize = 4096;

impl Wording<'_> {
    pub(super) fn of_flow(&self, fault: &FlowFault, id: ExprId) -> Diagnostic {
        let (on, expr) = (self.on, self.on.graph.expr(id));
        match fault {
            FlowFault::HeadsSplit(heads) => Diagnostic::new(Code::HeadsSplit, self.heads(*heads))
                .help("each rank needs whole heads: change the axis's size, or use unit_colwise on k and v"),
            FlowFault::FalseBelief { belief, is_input } => self.false_belief(belief, *is_input),
            FlowFault::LocalLength => mismatch(
                "the model reads the sequence's length from a local tensor here, which holds only \
                 this rank's part of the sequence",
                "set local_output = false on the module that shards it, and gather it with \
                 desired_input = \"R\" on the attention",
            ),
            FlowFault::LocalOutput(placement) => {
                let message = format!("the model's output is a local tensor that is {}", on_axis(*placement, "tp"));
                if let Placement::Partial(_) = placement {
                    return mismatch(message, "reduce it, with output = \"R\"");
                }
                Diagnostic::new(Code::CutOutput, message + ", so an ordinary loss would see only part of it")
                    .help("use colwise_gather_output, or set loss = \"vocab_parallel\" under [parallel]")
            }
            FlowFault::FixedView(dim) => {
                let message = format!(
                    "it names the size {} for dim {dim}, which is sharded, and infers another; if \
                     that number is fixed in the code, each rank misreads its shard",
                    on.graph.shape(expr.outputs[0])[*dim]
                );
                Diagnostic::new(Code::FixedView, message).help("write -1 for that dim, or divide the size by tp")
            }
            FlowFault::MadePartial(layouts) => {
                let [from, to] = layouts.each_ref().map(|layout| layout.short(&on.grid));
                let message = format!(
                    "the tensor is {from}, and PyTorch makes no replicated tensor a partial one, \
                     such as {to}"
                );
                Diagnostic::new(Code::BadLayout, message).help("write R or S(dim) in place of P")
            }
            FlowFault::Impossible(diagnostic) => diagnostic.clone(),
            FlowFault::CostlyReshard { steps, costly, heads } => self.costly_reshard(steps.clone(), *costly, *heads),
            FlowFault::WrongStage { value, stage } => {
                let value = self.flow.value(*value);
                let (name, held) = (self.name(value.node), value.stage);
                let message = format!("it runs on stage {stage}, but {name} lives on stage {held}, and nothing sends it");
                Diagnostic::new(Code::StageMismatch, message).help(match on.graph.is_attribute(value.node) {
                    true => "move whole layers with `stages` under [pipeline]",
                    false => "set placement_idx = -1 for that field",
                })
            }
            FlowFault::ForeignRanks(submesh) => {
                let [held, expected] = [submesh, &on.submesh_of_layer(expr.layer)].map(|it| format!("{it} as {}", words::dims(it.grid().shape())));
                Diagnostic::new(Code::StageMismatch, format!("it lives on {held}, but its ops run on {expected}"))
                    .help("list all the ranks of one stage, nested as the mesh is")
            }
            FlowFault::UnknownOp { is_sharded } => {
                let what = match expr.rule().map(|rule| &rule.kind) {
                    Some(OpKind::Unknown { name, reason: Some(reason) }) => format!("this form of {name} is not known ({reason})"),
                    Some(OpKind::Unknown { name, .. }) => format!("{name} is not known"),
                    _ => "it is not known".to_owned(),
                };
                let finding = Diagnostic::new(Code::UnknownOp, what + ", so the layouts after it are guesses, and a run stops there")
                    .help("try program.run_decompositions(), or write it with other operators");
                if *is_sharded { finding.severity(Severity::Error) } else { finding }
            }
            FlowFault::GradientPartial { replicated, sharded, spoils_earlier } => self.partial_gradient(id, *replicated, *sharded, *spoils_earlier),
            FlowFault::GradientOvercounted(weight) => {
                let message = format!(
                    "every rank has all of its gradient, so summing that over tp makes it {} times \
                     too large",
                    on.grid.group_size(on.tp)
                );
                Diagnostic::new(Code::GradOvercounted, message).help(format!("remove the style of \"{}\"", self.module_of(*weight)))
            }
            &FlowFault::ContextHeads { query, shared } => self.context_heads(query, shared),
            FlowFault::GradientUnknown => {
                let message = "its gradient is not known, so the backward pass is not judged from here on, \
                               and a run of it stops here";
                Diagnostic::new(Code::UnknownGradient, message).help("write it with other operators")
            }
            FlowFault::NoGradient(weights) => {
                let message = "it is trained but reaches no output, so it gets no gradient, and \
                               DistributedDataParallel raises in the second step";
                Diagnostic::new(Code::NoGradient, message).times(weights.len(), "weight")
                    .help("freeze it, remove it, or pass find_unused_parameters=True")
            }
        }
    }

    fn heads(&self, Heads { query, shared, axis }: Heads) -> String {
        let (name, ways) = (self.on.written_grid.name(axis), self.on.written_grid.size(axis));
        let heads = match (query == shared, query.is_multiple_of(ways)) {
            (true, _) => words::count(query, "head"),
            (false, true) => words::count(shared, "KV head"),
            (false, false) => {
                format!("{query} query heads and {}", words::count(shared, "KV head"))
            }
        };
        let sizes = (1..=shared.min(MAX_OFFERED)).filter(|&size| shared.is_multiple_of(size));
        format!("{heads} cannot be sharded {ways} ways; {name} may be {}", words::either(sizes))
    }

    fn false_belief(&self, belief: &Belief, is_input: bool) -> Diagnostic {
        let side = if is_input { "input" } else { "output" };
        match *belief {
            Belief::Placement { believed, truth, style, is_lookup, is_last_dim } => {
                let help = match style {
                    _ if is_lookup && is_input => {
                        "use embedding_rowwise, which takes the ids unsharded".to_owned()
                    }
                    StyleKind::SequenceParallel => {
                        "give the module before it output = \"S(1)\" and local_output = false"
                            .to_owned()
                    }
                    StyleKind::Colwise if is_input && is_last_dim => {
                        "use rowwise, which takes an input that is sharded on its last dim"
                            .to_owned()
                    }
                    _ => format!(
                        "set {side} = \"{}\" here, or change the module that makes it",
                        AxisNotation::from(truth)
                    ),
                };
                let [believed, truth] = [believed, truth].map(|placement| on_axis(placement, "tp"));
                mismatch(
                    format!("it takes its local {side} to be {believed}, but that is {truth}"),
                    help,
                )
            }
            Belief::Segments => mismatch(
                format!("its local {side} is sharded in other segments than it takes it to be"),
                "give both styles the same `segments`",
            ),
            Belief::EvenShards { dim, size, pieces, lengths: [first, last] } => mismatch(
                format!(
                    "dim {dim} of its {side} ({size}) is sharded unevenly, into {first} down to \
                     {last}, and a local tensor forgets its global size: ranks take it for {} and {}",
                    first * pieces,
                    last * pieces
                ),
                format!(
                    "make that size a multiple of {}, or set local_output = false on the module \
                     before it",
                    self.on.grid.group_size(self.on.tp)
                ),
            ),
        }
    }

    fn costly_reshard(
        &self,
        steps: Range<usize>,
        costly: StepId,
        heads: Option<Heads>,
    ) -> Diagnostic {
        let (on, flow, steps) = (self.on, self.flow, &self.flow.steps[steps]);
        let route = words::join(steps.iter().map(|step| on.planned_move_name(step)), ", ");
        let peak =
            steps.iter().map(|step| on.local_bytes(flow.value(step.outputs[0]))).max().unwrap_or(0);
        let [before, after] = [steps[0].inputs[0], steps[steps.len() - 1].outputs[0]]
            .map(|value| flow.value(value).layout.short(&on.grid));
        let reason = heads
            .map_or_else(|| on.move_reason(flow.step(costly), flow), |heads| self.heads(heads));
        let message = format!(
            "nobody asked for {route}, which takes {before} to {after} and leaves up to {} on \
             each rank: {reason}",
            words::bytes(peak)
        );
        let help = "change the layouts so that they fit, or ask for it once, with `desired_input` \
                    on the module around it";
        Diagnostic::new(Code::CostlyReshard, message).help(help)
    }

    fn partial_gradient(
        &self,
        id: ExprId,
        replicated: Held,
        sharded: Held,
        spoils_earlier: bool,
    ) -> Diagnostic {
        let value = self.flow.value(replicated.value);
        let weight = value.trained_weight.unwrap_or(value.node);
        let (name, whole, part) =
            (self.name(weight), self.operand(id, replicated), self.operand(id, sharded));
        let (message, help) = match spoils_earlier {
            false => (
                format!(
                    "{name} is replicated but sees only its rank's part of `{part}`, so its \
                     gradient is partial on tp and is never summed"
                ),
                format!("add \"{}\" = \"replicated_with_grad_allreduce\"", self.module_of(weight)),
            ),
            true => (
                format!(
                    "`{whole}` is replicated but meets only its rank's part of `{part}`, so the \
                     gradients of {name} and of all before it are partial on tp and are never \
                     summed"
                ),
                format!(
                    "shard `{whole}` as `{part}` is sharded; if it cannot be, use a smaller tp or sum \
                     its gradient in the model's code"
                ),
            ),
        };
        Diagnostic::new(Code::GradPartial, message).help(help)
    }
}

//! The words for faults that show before any layout is propagated.

use super::{SpecFault, Wording};
use crate::diagnostic::{Code, Diagnostic, Subject, words};
use crate::plan::annotate::Tie;

const EXPORT_HELP: &str = "`shardscope export` writes keys that it reads rightly";

impl Wording<'_> {
    pub(super) fn of_spec(&self, fault: &SpecFault) -> Diagnostic {
        let graph = &self.on.graph;
        let about = |node, diagnostic: Diagnostic| {
            diagnostic.about(Subject::Tensor(self.name(node).to_owned()))
        };
        let unties = |tie: &Tie| {
            format!(
                "parallelize_module unties {} from {}",
                self.name(tie.weight),
                self.name(tie.twin)
            )
        };
        match fault {
            SpecFault::StylesWithoutTp => {
                let message =
                    "styles shard over `tp`, and the mesh has no such axis, so they have no effect";
                Diagnostic::new(Code::NoMatch, message).help("add a tp axis under [mesh]")
            }
            SpecFault::CrossingGlob => Diagnostic::new(
                Code::PytorchDiffers,
                "parallelize_module takes `**` for a single dotted part",
            )
            .help(EXPORT_HELP),
            SpecFault::TwoStyles(call) => {
                let message = format!(
                    "{} has two styles; here the later wins, but parallelize_module raises",
                    graph.module_path(*call)
                );
                Diagnostic::new(Code::PytorchDiffers, message).help(EXPORT_HELP)
            }
            SpecFault::ShardedConv1d(call) => {
                let message = format!(
                    "{} is a Conv1D, which PyTorch's styles cannot shard",
                    graph.module_path(*call)
                );
                Diagnostic::new(Code::PytorchDiffers, message)
                    .help("the verdict is for a job that first makes each an nn.Linear")
            }
            SpecFault::TiedLayouts(tie, [here, there]) => {
                let (one, other) = (self.name(tie.weight), self.name(tie.twin));
                let message =
                    format!("{one} is {here}, but it is tied to {other}, which is {there}");
                let help = "they are one tensor: give both the same layout, as colwise on the \
                            head and embedding_rowwise do";
                about(tie.weight, Diagnostic::new(Code::TiedLayouts, message).help(help))
            }
            SpecFault::Untied(tie) => {
                let message =
                    unties(tie) + ", so each gets only part of their gradient and they drift apart";
                let help = "point the one at the other again after parallelizing";
                about(tie.weight, Diagnostic::new(Code::TiedLayouts, message).help(help))
            }
            SpecFault::Retied(tie) => {
                let message = unties(tie) + "; the job is taken to tie them again";
                let help = "if it does not, set retie = false under [parallel]";
                about(tie.weight, Diagnostic::new(Code::Retied, message).help(help))
            }
            SpecFault::TiedAcrossStages(tie) => {
                let (one, other) = (self.name(tie.weight), self.name(tie.twin));
                let message = format!(
                    "{one} is tied to {other} on another stage, and nothing sums their gradients"
                );
                let help =
                    "all-reduce the two gradients in the job, as Megatron does, or untie them";
                about(tie.weight, Diagnostic::new(Code::TiedAcrossStages, message).help(help))
            }
            SpecFault::FsdpDtypes(pair) => {
                let dtype =
                    |node| graph.fact(node).map(|fact| fact.dtype.to_string()).unwrap_or_default();
                let [one, other] =
                    pair.map(|node| format!("{} is {}", self.name(node), dtype(node)));
                let message = format!(
                    "{one} and {other}, but fully_shard needs one dtype in a group's trained weights"
                );
                let help =
                    "cast them to one dtype, or call fully_shard on one of the modules by itself";
                about(pair[1], Diagnostic::new(Code::FsdpDtypes, message).help(help))
            }
            SpecFault::MixedParameters(local) => {
                let message = format!(
                    "{} stays a local tensor beside DTensors, on which clip_grad_norm_ and foreach \
                     optimizers raise",
                    self.name(*local)
                );
                let help = "the code of `shardscope export` avoids that, and so does FSDP";
                Diagnostic::new(Code::MixedParameters, message).help(help)
            }
            SpecFault::NeedsFsdp(key) => {
                let message =
                    format!("`{key}` is a setting of FSDP, which is off, so it has no effect");
                Diagnostic::new(Code::NoMatch, message).help("set fsdp = true under [parallel]")
            }
            SpecFault::ScrambledExperts(weight) => {
                let message = format!(
                    "transformers loads {} as if it were packed, so the outputs are right, but a checkpoint gathers it scrambled",
                    self.name(*weight)
                );
                about(
                    *weight,
                    Diagnostic::new(Code::PytorchDiffers, message).help("write packed_colwise"),
                )
            }
            SpecFault::ExpertsKept(weight) => {
                let message = format!(
                    "tokens are dispatched to the ranks of their experts, but {} is not dealt out",
                    words::unnumbered(self.name(*weight))
                );
                Diagnostic::new(Code::LayoutMismatch, message)
                    .help("give all of the experts' weights the style grouped_gemm")
            }
            SpecFault::NoExpertGroup => {
                Diagnostic::new(Code::NoMatch, "there is no expert group, so this has no effect")
                    .help("set ep under [parallel]")
            }
            SpecFault::NoExperts => Diagnostic::new(
                Code::NoMatch,
                "the model has no experts to deal out, so ep has no effect",
            )
            .help("remove ep"),
            SpecFault::ExpertGroup { fault, ranks, sizes } => {
                self.expert_group(*fault, *ranks, sizes)
            }
            SpecFault::NoContextAxis => {
                Diagnostic::new(Code::NoMatch, "the mesh has no `cp` axis, so this has no effect")
                    .help("add a cp axis under [mesh]")
            }
            &SpecFault::ContextLength { length, pieces, is_balanced } => {
                self.context_length(length, pieces, is_balanced)
            }
            SpecFault::NotBalanced => {
                let message = "head-tail balancing is for causal ring and all-gather attention, so the shards are contiguous";
                Diagnostic::new(Code::NoMatch, message).help("remove context_balance")
            }
            SpecFault::SummedAgain(weight) => {
                let message = format!(
                    "after each microbatch, transformers sums all that {} has accumulated over tp, so earlier microbatches count again",
                    words::unnumbered(self.name(*weight))
                );
                about(
                    *weight,
                    Diagnostic::new(Code::GradOvercounted, message)
                        .help("use FSDP as well, or no gradient accumulation"),
                )
            }
            SpecFault::BreaksTransformers(key) => {
                let message = format!(
                    "with `{key}`, the model changes a gathered tensor in place, on which transformers' plan raises in training"
                );
                Diagnostic::new(Code::LayoutMismatch, message)
                    .help("use expert parallel or FSDP without tp")
            }
            SpecFault::IdleAxis(axis) => {
                let grid = &self.on.written_grid;
                let (state, help) = match grid.role(*axis) {
                    None => ("has no role and shards nothing", "give it a role under `mesh.roles`"),
                    Some(_) => (
                        "has no attention to share out",
                        "context parallel needs a model whose first input is its tokens",
                    ),
                };
                let message = format!(
                    "the axis `{}` {state}, so its ranks are taken to repeat the same work",
                    grid.name(*axis)
                );
                Diagnostic::new(Code::IdleAxis, message).help(help)
            }
        }
    }
}

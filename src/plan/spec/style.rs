//! Plan styles: what `parallelize_module` does to a module's weights, first input and output.

use crate::config::{FromValue, Kind, Section, Value};
use crate::diagnostic::{Code, Diagnostic, Result, words};
use crate::layout::AxisNotation::{self, Replicate, Shard};
use crate::layout::Reduce;

pub const KEYS: &[&str] = &[
    "style",
    "input",
    "desired_input",
    "output",
    "desired_output",
    "local_output",
    "segments",
    "sequence_dim",
];
const MAX_SEGMENTS: usize = 1024;
const LAST_DIM: AxisNotation = Shard(-1);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum StyleKind {
    Colwise,
    Rowwise,
    SequenceParallel,
    /// Local weights, whose gradients a hook sums over tp.
    ReducedGradients,
    /// For a weight of all experts: each rank of an expert group holds some of them.
    GroupedGemm,
    /// `PrepareModuleInput` and `PrepareModuleOutput`: the weights are left alone.
    #[default]
    Hooks,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Style {
    pub kind: StyleKind,
    pub input: Option<AxisNotation>,
    pub desired_input: Option<AxisNotation>,
    pub output: Option<AxisNotation>,
    pub desired_output: Option<AxisNotation>,
    pub local_output: Option<bool>,
    pub segments: Option<Segments>,
    pub sequence_dim: Option<i64>,
    /// It shards whole heads, over as many ranks as they allow. The other ranks hold copies.
    pub keeps_heads: bool,
    /// The module computes on the local shards of its own weights.
    pub has_local_params: bool,
    /// A hook sums the gradient of the last part that its output is split into.
    pub sums_rotary_key: bool,
    pub experts: Option<ExpertStyle>,
}

/// What a module of experts does with its tokens.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ExpertStyle {
    /// It brings them to the ranks that hold their experts.
    Dispatch,
    /// Each tp rank has a part of every expert, and their outputs are summed.
    Summed,
}

/// The parts of a fused dim, each of which is sharded on its own.
#[derive(Clone, Debug, PartialEq)]
pub enum Segments {
    Equal(usize),
    Lengths(Vec<usize>),
}

/// What a style does on tp to a tensor that goes in or out.
#[derive(Clone, Copy, Debug)]
pub struct Hook {
    /// The layout that a local tensor is taken to have. `None` takes it as it truly is.
    pub taken: Option<AxisNotation>,
    pub wanted: Option<AxisNotation>,
    /// Its last dim is the one that the weight is sharded on, and goes by the same segments.
    pub meets_weight: bool,
    /// It is handed on as a local tensor.
    pub is_local: bool,
}

impl Style {
    pub fn of(kind: StyleKind) -> Self {
        Self { kind, ..Self::default() }
    }

    /// PyTorch's styles, and the names in transformers' `base_model_tp_plan`.
    fn named() -> [(&'static str, Self); 21] {
        use StyleKind::*;
        let gathered = Self { output: Some(Replicate), ..Self::of(Colwise) };
        let whole_input = Self { input: Some(Replicate), ..Self::of(Rowwise) };
        let packed = |kind| Self { segments: Some(Segments::Equal(2)), ..Self::of(kind) };
        let local = Self { has_local_params: true, ..Self::default() };
        let (output, desired_output) = (Some(AxisNotation::Partial(Reduce::Sum)), Some(Replicate));
        [
            ("colwise", Self::of(Colwise)),
            ("rowwise", Self::of(Rowwise)),
            ("sequence_parallel", Self::of(SequenceParallel)),
            ("colwise_gather_output", gathered.clone()),
            ("colwise_rep", gathered),
            ("embedding_colwise", Self::of(Colwise)),
            ("embedding_rowwise", whole_input.clone()),
            ("rowwise_split_input", whole_input.clone()),
            ("rowwise_rep", whole_input),
            ("packed_colwise", packed(Colwise)),
            ("packed_rowwise", packed(Rowwise)),
            ("unit_colwise", Self { keeps_heads: true, ..Self::of(Colwise) }),
            ("unit_rowwise", Self { keeps_heads: true, ..Self::of(Rowwise) }),
            ("replicated_with_grad_allreduce", Self::of(ReducedGradients)),
            ("all_reduce", Self { output, desired_output, ..Self::default() }),
            ("replicate", Self::default()),
            ("local_params", local.clone()),
            ("mla_kv_a_proj", Self { sums_rotary_key: true, ..Self::default() }),
            (
                "moe_tp_experts",
                Self {
                    experts: Some(ExpertStyle::Summed),
                    output,
                    desired_output,
                    ..local.clone()
                },
            ),
            ("ep_dispatch_experts", Self { experts: Some(ExpertStyle::Dispatch), ..local }),
            ("grouped_gemm", Self::of(GroupedGemm)),
        ]
    }

    pub fn with_name(name: &str) -> Option<Self> {
        Self::named().into_iter().find(|(known, _)| *known == name).map(|(_, style)| style)
    }

    pub fn read(section: &Section) -> Result<Self> {
        let base: Self = section.value("style").map_or(Ok(Self::default()), Self::from_value)?;
        let allowed: &[&str] = match base.kind {
            StyleKind::Colwise | StyleKind::Rowwise => {
                &["input", "output", "local_output", "segments"]
            }
            StyleKind::SequenceParallel => &["local_output", "sequence_dim"],
            StyleKind::ReducedGradients | StyleKind::GroupedGemm => &[],
            StyleKind::Hooks => &KEYS[1..6],
        };
        let mut misplaced = KEYS[1..].iter().filter(|key| !allowed.contains(key));
        if let Some((key, value)) = misplaced.find_map(|key| Some((key, section.value(key)?))) {
            let takes = if allowed.is_empty() {
                "no options".to_owned()
            } else {
                words::join(allowed, ", ")
            };
            return Err(Diagnostic::new(
                Code::BadStyle,
                format!("`{key}` does not go with {}", base.name()),
            )
            .at(&value.at)
            .help(format!("it takes {takes}")));
        }
        Ok(Self {
            input: section.get("input")?.or(base.input),
            desired_input: section.get("desired_input")?,
            output: section.get("output")?.or(base.output),
            desired_output: section.get("desired_output")?.or(base.desired_output),
            local_output: section.get("local_output")?,
            segments: section.get("segments")?.or(base.segments.clone()),
            sequence_dim: section.get("sequence_dim")?,
            ..base
        })
    }

    pub fn shards_weights(&self) -> bool {
        matches!(self.kind, StyleKind::Colwise | StyleKind::Rowwise)
    }

    pub fn name(&self) -> &'static str {
        match self.kind {
            StyleKind::Colwise if self.keeps_heads => "unit_colwise",
            StyleKind::Rowwise if self.keeps_heads => "unit_rowwise",
            StyleKind::Colwise => "colwise",
            StyleKind::Rowwise => "rowwise",
            StyleKind::SequenceParallel => "sequence_parallel",
            StyleKind::ReducedGradients => "replicated_with_grad_allreduce",
            StyleKind::GroupedGemm => "grouped_gemm",
            StyleKind::Hooks if self.experts == Some(ExpertStyle::Dispatch) => {
                "ep_dispatch_experts"
            }
            StyleKind::Hooks if self.experts == Some(ExpertStyle::Summed) => "moe_tp_experts",
            StyleKind::Hooks if self.sums_rotary_key => "mla_kv_a_proj",
            StyleKind::Hooks if self.has_local_params => "local_params",
            StyleKind::Hooks => "a module's input and output layouts",
        }
    }

    /// A lookup needs all of its ids on every rank, whichever way its table is sharded.
    pub fn input_hook(&self, is_lookup: bool) -> Option<Hook> {
        let sequence = Shard(self.sequence_dim.unwrap_or(1));
        let (taken, wanted) = match self.kind {
            StyleKind::Colwise => (self.input.or(Some(Replicate)), Replicate),
            StyleKind::Rowwise => {
                (self.input.or(Some(LAST_DIM)), if is_lookup { Replicate } else { LAST_DIM })
            }
            StyleKind::SequenceParallel => (Some(sequence), sequence),
            StyleKind::ReducedGradients | StyleKind::GroupedGemm => return None,
            StyleKind::Hooks => (self.input, self.desired_input.or(self.input)?),
        };
        Some(Hook {
            taken,
            wanted: Some(wanted),
            meets_weight: self.kind == StyleKind::Rowwise && !is_lookup,
            is_local: self.output_hook().is_none() && self.local_output == Some(true),
        })
    }

    pub fn output_hook(&self) -> Option<Hook> {
        let (taken, wanted) = match self.kind {
            StyleKind::Colwise => (None, self.output.or(Some(LAST_DIM))),
            StyleKind::Rowwise => (None, self.output.or(Some(Replicate))),
            StyleKind::SequenceParallel => (None, None),
            StyleKind::ReducedGradients | StyleKind::GroupedGemm => return None,
            StyleKind::Hooks => (self.output, Some(self.desired_output.or(self.output)?)),
        };
        let is_local = self.local_output.unwrap_or(self.kind != StyleKind::SequenceParallel);
        Some(Hook { taken, wanted, meets_weight: self.kind == StyleKind::Colwise, is_local })
    }
}

impl FromValue for Style {
    fn from_value(value: &Value) -> Result<Self> {
        let (name, named) = (String::from_value(value)?, Self::named());
        value.choice(&named).map_err(|_| {
            // PyTorch's class, as in `ColwiseParallel()`.
            let class = name.trim_end_matches("()").to_lowercase();
            let meant = class.strip_suffix("parallel").unwrap_or(&name);
            let meant = if meant == "sequence" { "sequence_parallel" } else { meant };
            Diagnostic::new(Code::BadStyle, format!("there is no style `{name}`"))
                .at(&value.at)
                .help(words::suggest(meant, named.iter().map(|(name, _)| *name)))
        })
    }
}

impl Segments {
    /// The parts of a dim of `len`. None for a single one.
    pub fn lengths(&self, len: usize) -> Result<Vec<usize>> {
        let (lengths, written) = match self {
            Self::Equal(count) => (vec![len / count; *count], format!("{count} equal segments")),
            Self::Lengths(lengths) => {
                (lengths.clone(), format!("segments of {}", words::list(lengths)))
            }
        };
        match lengths.iter().try_fold(0, |n, &length| length.checked_add(n)) == Some(len) {
            true => Ok(if lengths.len() > 1 { lengths } else { Vec::new() }),
            false => {
                Err(Diagnostic::new(Code::BadStyle, format!("a dim of {len} is not {written}"))
                    .help("give the number of fused parts, or the length of each"))
            }
        }
    }
}

impl FromValue for Segments {
    fn from_value(value: &Value) -> Result<Self> {
        match &value.kind {
            Kind::Int(count) if (1..=MAX_SEGMENTS as i128).contains(count) => {
                Ok(Self::Equal(*count as usize))
            }
            Kind::List(items) if items.len() <= MAX_SEGMENTS => {
                Vec::from_value(value).map(Self::Lengths)
            }
            _ => {
                Err(value
                    .expected(&format!("a count from 1 to {MAX_SEGMENTS}, or a list of lengths")))
            }
        }
    }
}

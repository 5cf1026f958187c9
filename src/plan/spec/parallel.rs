//! `[parallel]`: FSDP, expert and context parallel, and the loss.

use super::{Glob, Preset};
use crate::config::{FromValue, Kind, Section, Value};
use crate::device::DType;
use crate::diagnostic::{Code, Diagnostic, Located, Problems, Result, words};
use crate::layout::{AxisRole, Mesh, MeshAxis, Split};
use crate::models::Loss;

/// How tokens reach experts on other ranks.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum ExpertExchange {
    #[default]
    AllToAll,
    /// Every rank sees all tokens, and gives zeros for the experts that it lacks.
    AllReduce,
}

impl FromValue for ExpertExchange {
    fn from_value(value: &Value) -> Result<Self> {
        value.choice(&[("all_to_all", Self::AllToAll), ("all_reduce", Self::AllReduce)])
    }
}

/// How attention crosses the ranks that share a sequence.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum ContextMethod {
    #[default]
    Ring,
    AllGather,
    Ulysses,
}

impl FromValue for ContextMethod {
    fn from_value(value: &Value) -> Result<Self> {
        value.choice(&[
            ("ring", Self::Ring),
            ("all_gather", Self::AllGather),
            ("ulysses", Self::Ulysses),
        ])
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Balance {
    HeadTail,
    Contiguous,
}

impl FromValue for Balance {
    fn from_value(value: &Value) -> Result<Self> {
        value.choice(&[("head_tail", Self::HeadTail), ("contiguous", Self::Contiguous)])
    }
}

/// The axes over which weights are sharded between uses.
#[derive(Clone, Debug)]
pub enum FsdpAxes {
    /// Those that deal out data, but for `dp_replicate`.
    Usual,
    Named(Vec<String>),
}

impl FromValue for FsdpAxes {
    fn from_value(value: &Value) -> Result<Self> {
        match &value.kind {
            Kind::Bool(true) => Ok(Self::Usual),
            Kind::Bool(false) => Ok(Self::Named(Vec::new())),
            Kind::Text(name) => Ok(Self::Named(vec![name.clone()])),
            _ => Vec::from_value(value)
                .map(Self::Named)
                .map_err(|_| value.expected("true, or the axes to shard over")),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct ParallelSpec {
    pub preset: Option<Located<Preset>>,
    pub fsdp: Option<Located<FsdpAxes>>,
    pub loss: Option<Located<Loss>>,
    /// False for a job that does not tie its weights again after `parallelize_module`.
    pub retie: Option<Located<bool>>,
    /// Weights that are not trained.
    pub frozen: Vec<Glob>,
    pub reshard_after_forward: Option<Located<bool>>,
    /// The dtype that FSDP gathers weights in, and so the one that the model computes in.
    pub param_dtype: Option<Located<DType>>,
    pub reduce_dtype: Option<Located<DType>>,
    /// The ranks in an expert group, if more than one.
    pub ep: Option<Located<usize>>,
    pub ep_exchange: Option<Located<ExpertExchange>>,
    pub context: Option<Located<ContextMethod>>,
    pub context_balance: Option<Located<Balance>>,
}

impl ParallelSpec {
    pub fn read(root: &Section, problems: &mut Problems) -> Result<Self> {
        let keys = [
            "plan",
            "fsdp",
            "loss",
            "retie",
            "frozen",
            "reshard_after_forward",
            "param_dtype",
            "reduce_dtype",
            "ep",
            "ep_exchange",
            "context",
            "context_balance",
        ];
        let section = root.section("parallel", &keys, problems)?;
        let frozen: Vec<Located<String>> = section.get("frozen")?.unwrap_or_default();
        let float = |value: &Value| {
            let dtype = Some(DType::from_value(value)?).filter(|dtype| dtype.is_float());
            Ok(Located::new(
                dtype.ok_or_else(|| value.expected("a floating-point dtype"))?,
                &value.at,
            ))
        };
        let ep = section.at_most("ep", usize::MAX)?.filter(|&ranks| ranks > 1);
        Ok(Self {
            preset: section.get("plan")?,
            fsdp: section.get("fsdp")?,
            loss: section.get("loss")?,
            retie: section.get("retie")?,
            frozen: frozen
                .into_iter()
                .map(|glob| Glob::new(glob.value, &glob.at))
                .collect::<Result<_>>()?,
            reshard_after_forward: section.get("reshard_after_forward")?,
            param_dtype: section.value("param_dtype").map(float).transpose()?,
            reduce_dtype: section.value("reduce_dtype").map(float).transpose()?,
            ep: ep.zip(section.value("ep")).map(|(ranks, value)| Located::new(ranks, &value.at)),
            ep_exchange: section.get("ep_exchange")?,
            context: section.get("context")?,
            context_balance: section.get("context_balance")?,
        })
    }

    pub fn is_of_transformers(&self) -> bool {
        self.preset.as_deref() == Some(&Preset::Transformers)
    }

    /// Whether tp shards the residual stream.
    pub fn shards_sequence(&self) -> bool {
        self.preset.as_deref() == Some(&Preset::Sequence)
    }

    pub fn expert_exchange(&self) -> ExpertExchange {
        self.ep_exchange.as_deref().copied().unwrap_or_default()
    }

    pub fn context_method(&self) -> ContextMethod {
        self.context.as_deref().copied().unwrap_or_default()
    }

    /// How context parallel shards a sequence on `grid`. `is_causal` is false for a model whose tokens
    /// are known to attend both ways.
    pub fn sequence_split(&self, grid: &Mesh, length: usize, is_causal: bool) -> Option<Split> {
        let axes =
            Vec::from_iter(grid.axes_with(AxisRole::Context).filter(|&axis| grid.size(axis) > 1));
        let is_balanced = is_causal
            && self.context_method() != ContextMethod::Ulysses
            && self.context_balance.as_deref() != Some(&Balance::Contiguous);
        let segments = if is_balanced { vec![length.div_ceil(2), length / 2] } else { Vec::new() };
        (!axes.is_empty()).then_some(Split { axes, segments })
    }

    pub fn reties(&self) -> bool {
        self.retie.as_deref() != Some(&false)
    }

    pub fn reshards_after_forward(&self) -> bool {
        self.reshard_after_forward.as_deref() != Some(&false)
    }

    pub fn named_fsdp_axes(&self) -> &[String] {
        if let Some(FsdpAxes::Named(names)) = self.fsdp.as_deref() { names } else { &[] }
    }

    pub fn fsdp_axes(&self, grid: &Mesh) -> Result<Vec<MeshAxis>> {
        let Some(fsdp) = &self.fsdp else { return Ok(Vec::new()) };
        let usable = || grid.axes().filter(|&axis| grid.role(axis) != Some(AxisRole::Tensor));
        let refusal = |message: String| {
            let help = match words::join(usable().map(|axis| grid.name(axis)), ", ") {
                none if none.is_empty() => "add a dp axis to the mesh".to_owned(),
                some => format!("this mesh allows: {some}"),
            };
            Diagnostic::new(Code::BadMesh, message).at(&fsdp.at).help(help)
        };
        let find = |name: &String| {
            let axis = usable().find(|&axis| grid.name(axis) == name);
            axis.ok_or_else(|| refusal(format!("FSDP cannot shard weights over `{name}`")))
        };
        match &fsdp.value {
            FsdpAxes::Named(names) => names.iter().map(find).collect(),
            FsdpAxes::Usual => Some(Vec::from_iter(grid.usual_fsdp_axes()))
                .filter(|axes| !axes.is_empty())
                .ok_or_else(|| refusal("FSDP has no `dp` or `dp_shard` to shard over".to_owned())),
        }
    }
}

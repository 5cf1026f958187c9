//! `[parallel]`: the standard plans, FSDP and the loss.

use super::style::{Segments, Style, StyleKind};
use super::{Glob, TensorEntry};
use crate::config::{FromValue, Kind, Section, Value};
use crate::device::DType;
use crate::diagnostic::{Code, Diagnostic, Located, Problems, Result, words};
use crate::layout::AxisNotation::{Replicate, Shard};
use crate::layout::{AxisRole, Mesh, MeshAxis};
use crate::models::{Loss, StandardPlan};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Preset {
    Standard,
    /// The standard plan, with the residual stream cut along the sequence.
    Sequence,
}

impl FromValue for Preset {
    fn from_value(value: &Value) -> Result<Self> {
        value.choice(&[("standard", Self::Standard), ("sequence", Self::Sequence)])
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
        })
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

    /// The entries that the standard plan stands for.
    pub fn preset_entries(&self, standard_plan: Option<&StandardPlan>) -> Result<Vec<TensorEntry>> {
        let Some(Located { value: preset, at }) = &self.preset else { return Ok(Vec::new()) };
        let by_sequence = *preset == Preset::Sequence;
        let standard_plan = standard_plan
            .filter(|standard_plan| !by_sequence || !standard_plan.norms.is_empty())
            .ok_or_else(|| {
                Diagnostic::new(Code::Unsupported, "this model has no such standard plan")
                    .at(at)
                    .help("write its styles under [plan]")
            })?;
        let stream = if by_sequence { Shard(1) } else { Replicate };
        let row = Style {
            output: Some(stream),
            local_output: Some(!by_sequence),
            ..Style::of(StyleKind::Rowwise)
        };
        let stays_cut = self.loss.as_deref() == Some(&Loss::VocabParallel);
        let head = Style {
            input: Some(stream),
            output: (!stays_cut).then_some(Replicate),
            local_output: Some(!stays_cut),
            ..Style::of(StyleKind::Colwise)
        };
        let column = |parts| Style {
            segments: (parts > 1).then_some(Segments::Equal(parts)),
            ..Style::of(StyleKind::Colwise)
        };
        let gather =
            Style { input: Some(stream), desired_input: Some(Replicate), ..Style::default() };
        let mut styles = vec![
            (standard_plan.embedding, Style { input: Some(Replicate), ..row.clone() }),
            (standard_plan.head, head),
        ];
        styles.extend(standard_plan.columns.iter().map(|&(glob, parts)| (glob, column(parts))));
        for (globs, style, applies) in [
            (standard_plan.rows, row, true),
            (standard_plan.head_norms, Style::of(StyleKind::ReducedGradients), true),
            (standard_plan.norms, Style::of(StyleKind::SequenceParallel), by_sequence),
            (standard_plan.blocks, gather, by_sequence),
        ] {
            styles.extend(globs.iter().filter(|_| applies).map(|&glob| (glob, style.clone())));
        }
        let entry = |(glob, style): (&str, Style)| {
            let style = Some(Located::new(Ok(style), at));
            Ok(TensorEntry {
                style,
                is_preset: true,
                ..TensorEntry::new(Glob::new(glob.to_owned(), at)?)
            })
        };
        styles.into_iter().map(entry).collect()
    }
}

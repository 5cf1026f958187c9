//! `[fields]`: each batch field's layout, stage and schema.

use crate::config::{Entry, Section};
use crate::data::loader::inputs::Spec;
use crate::device::DType;
use crate::diagnostic::{Code, Diagnostic, Located, Location, Problems, Result, Subject, words};
use crate::layout::{GlobalPlan, RankGrid, SbpList, Syntax, ToGlobal, Topology};

#[derive(Clone, Debug, Default)]
pub struct FieldsConfig(Vec<FieldConfig>);

#[derive(Clone, Debug, Default)]
pub struct FieldConfig {
    pub name: String,
    pub sbp: SbpList,
    pub placement_idx: i64,
    to_global: ToGlobal,
    shape: Option<Located<Vec<i64>>>,
    dtype: Option<Located<DType>>,
    /// The line that sets the layout, or else the field's own. `None` if the config is silent.
    layout_at: Option<Location>,
    stage_at: Option<Location>,
}

impl FieldsConfig {
    pub fn read(root: &Section, problems: &mut Problems) -> Result<Self> {
        let fields = root.entries("fields")?.iter().map(|entry| FieldConfig::read(entry, problems));
        fields.collect::<Result<_>>().map(Self)
    }

    pub fn declared(&self) -> &[FieldConfig] {
        &self.0
    }

    /// What the config says of a field, or the defaults.
    pub fn get(&self, name: &str) -> FieldConfig {
        let declared = self.0.iter().find(|field| field.name == name).cloned();
        declared.unwrap_or_else(|| FieldConfig { name: name.to_owned(), ..FieldConfig::default() })
    }
}

impl FieldConfig {
    fn read(entry: &Entry, problems: &mut Problems) -> Result<Self> {
        let section = entry
            .value
            .section(&["sbp", "placement_idx", "shape", "dtype", "to_global"], problems)?;
        let call = section.section("to_global", &["sbp", "placement", "device_type"], problems)?;
        let mut sbp = SbpList::default();
        if let Some(written) = section.get::<Located<Vec<String>>>("sbp")? {
            let (list, oddity) = SbpList::parse(&written).map_err(|error| error.at(&written.at))?;
            problems.extend(oddity.map(|oddity| oddity.at(&written.at)));
            sbp = list;
        }
        let submesh: Option<Located<RankGrid>> = call.get("placement")?;
        if let Some(grid) = submesh.as_ref().filter(|grid| !grid.ranks.is_sorted()) {
            let message = "OneFlow sorts a placement's ranks, so their order here has no effect";
            problems.push(
                Diagnostic::new(Code::RanksSorted, message)
                    .at(&grid.at)
                    .help("list them in ascending order"),
            );
        }
        let line_of = |values: [Option<&crate::config::Value>; 3]| {
            Some(values.into_iter().flatten().next().map_or(&entry.at, |value| &value.at).clone())
        };
        Ok(Self {
            name: entry.key.clone(),
            sbp,
            placement_idx: section.get("placement_idx")?.unwrap_or(0),
            to_global: ToGlobal {
                sbp: call.value("sbp").map(|value| Syntax::Sbp.read(value)).transpose()?,
                submesh: submesh.map(|grid| grid.value),
                device_type: call.get("device_type")?.unwrap_or_default(),
            },
            shape: section.get("shape")?,
            dtype: section.get("dtype")?,
            layout_at: line_of([call.value("sbp"), call.value("placement"), section.value("sbp")]),
            stage_at: line_of([section.value("placement_idx"), None, None]),
        })
    }

    /// The line that decides its stage.
    pub fn stage_at(&self) -> Option<&Location> {
        self.stage_at.as_ref()
    }

    pub fn is_declared(&self) -> bool {
        self.layout_at.is_some()
    }

    pub fn has_schema(&self) -> bool {
        self.shape.is_some() || self.dtype.is_some()
    }

    /// The schema, if it is declared in full.
    pub fn spec(&self) -> Option<Spec> {
        Some(Spec {
            name: self.name.clone(),
            shape: self.shape.as_ref()?.value.clone(),
            dtype: self.dtype.as_ref()?.value,
        })
    }

    pub fn size(&self, dim: usize) -> Option<usize> {
        (*self.shape.as_ref()?.get(dim)?).try_into().ok()
    }

    pub fn plan(&self, topology: &Topology) -> Result<GlobalPlan> {
        GlobalPlan::new(&self.sbp, self.placement_idx, &self.to_global, topology)
            .map_err(|e| self.blame(e))
    }

    /// Names the field in a finding, and points at its line in the config if it has one.
    pub fn blame(&self, finding: Diagnostic) -> Diagnostic {
        let at = if finding.code == Code::BadStage { &self.stage_at } else { &self.layout_at };
        let finding = at.iter().fold(finding, Diagnostic::at);
        finding
            .context(format_args!("field `{}`", self.name))
            .about(Subject::Field(self.name.clone()))
    }

    /// Holds a stacked field against its declared dtype and shape.
    pub fn check_schema(&self, dtype: DType, shape: &[usize]) -> Result<()> {
        let mismatch = |found: String, declared: String, at| {
            let message = format!("declared {declared}, but a batch has {found}");
            let help = "in a shape, -1 is any size; \
                        an epoch's last batch is short unless drop_last is set";
            Err(self.blame(Diagnostic::new(Code::SchemaMismatch, message).at(at).help(help)))
        };
        if let Some(declared) = self.dtype.as_ref().filter(|declared| declared.value != dtype) {
            return mismatch(dtype.to_string(), declared.to_string(), &declared.at);
        }
        let fits = |declared: &[i64]| {
            declared.len() == shape.len()
                && declared.iter().zip(shape).all(|(&d, &s)| d < 0 || d == s as i64)
        };
        match self.shape.as_ref().filter(|declared| !fits(declared)) {
            Some(declared) => {
                mismatch(words::dims(shape), words::dims(&declared.value), &declared.at)
            }
            None => Ok(()),
        }
    }
}

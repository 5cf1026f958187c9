//! The job's mesh, stages and framework, and the config keys that set them.

use super::{AxisRole, Framework, Mesh, Schedule, StageSplit, Stages, Submesh};
use crate::config::{FromValue, Section, Value};
use crate::diagnostic::{Code, Diagnostic, Located, Location, Problems, Result, words};

const MAX_STAGES_PER_RANK: usize = 64;

#[derive(Clone, Debug, PartialEq)]
pub struct Topology {
    pub framework: Framework,
    pub mesh: Mesh,
    pub stages: Stages,
}

impl Topology {
    /// The ranks of the stage that holds layer `index`.
    pub fn submesh(&self, index: i64) -> Result<Submesh> {
        Ok(self.stage_submesh(self.stages.of_layer(index)?))
    }

    pub fn stage_submesh(&self, stage: usize) -> Submesh {
        Submesh::of_stage_at(&self.mesh, stage, self.stages.pp_coord(stage))
    }
}

/// `framework`, `[mesh]` and `[pipeline]`.
#[derive(Clone, Debug)]
pub struct TopologyConfig {
    framework: Framework,
    mesh: Mesh,
    layers: Option<usize>,
    stages: Option<Vec<i64>>,
    split: StageSplit,
    schedule: Option<Located<Schedule>>,
    stages_per_rank: usize,
    /// The line to change if layers and stages do not fit.
    blame: Location,
}

impl TopologyConfig {
    pub fn read(root: &Section, problems: &mut Problems) -> Result<Self> {
        let mesh = root.section("mesh", &["names", "shape", "roles"], problems)?;
        let pipeline = root.section(
            "pipeline",
            &["layers", "stages", "split", "schedule", "stages_per_rank"],
            problems,
        )?;
        let blame = [
            pipeline.value("stages"),
            pipeline.value("layers"),
            pipeline.value("stages_per_rank"),
            mesh.value("shape"),
        ];
        let framework: Framework = root.get("framework")?.unwrap_or_default();
        let per_rank = |value: &Value| {
            let count = Some(usize::from_value(value)?)
                .filter(|count| (1..=MAX_STAGES_PER_RANK).contains(count));
            count.ok_or_else(|| value.expected(&format!("a count from 1 to {MAX_STAGES_PER_RANK}")))
        };
        Ok(Self {
            framework,
            split: pipeline.get("split")?.unwrap_or(framework.rules().usual_split),
            schedule: pipeline.get("schedule")?,
            stages_per_rank: pipeline.value("stages_per_rank").map_or(Ok(1), per_rank)?,
            mesh: if mesh.is_empty() { Mesh::single() } else { read_mesh(&mesh)? },
            layers: pipeline.get("layers")?,
            stages: pipeline.get("stages")?,
            blame: blame.into_iter().flatten().next().map_or(root.at, |value| &value.at).clone(),
        })
    }

    pub fn with_mesh(self, mesh: Mesh) -> Self {
        Self { mesh, ..self }
    }

    pub fn with_fsdp_over(mut self, axes: &[String]) -> Self {
        axes.iter().for_each(|axis| self.mesh.deal_data_on(axis));
        self
    }

    pub fn resolve(&self, model_layers: Option<usize>, problems: &mut Problems) -> Topology {
        let count = self.mesh.size_of(AxisRole::Pipeline) * self.stages_per_rank;
        let stages = match (self.layers, model_layers) {
            (Some(given), Some(of_model)) if given < of_model => Err(Diagnostic::new(
                Code::BadStage,
                format!(
                    "the pipeline has {}, but the model has {of_model}",
                    words::count(given, "layer")
                ),
            )
            .help("remove `layers`, to use the model's count")),
            (given, of_model) => {
                Stages::new(count, given.or(of_model), self.stages.as_deref(), self.split)
            }
        };
        let stages = problems.keep(stages.map_err(|error| error.at(&self.blame)));
        let stages = stages
            .unwrap_or_else(|| Stages::unknown_layers(count))
            .scheduled(self.stages_per_rank, self.schedule.clone());
        problems.extend(stages.empty_stage().map(|fault| fault.at(&self.blame)));
        Topology { framework: self.framework, mesh: self.mesh.clone(), stages }
    }
}

fn read_mesh(section: &Section) -> Result<Mesh> {
    let names: Vec<String> = section.require("names")?;
    let shape: Located<Vec<usize>> = section.require("shape")?;
    if names.len() != shape.len() || names.is_empty() {
        let (names, sizes) = (words::count(names.len(), "name"), words::count(shape.len(), "size"));
        return Err(Diagnostic::new(Code::BadMesh, format!("the mesh has {names} and {sizes}"))
            .at(&shape.at)
            .help("give each axis one name and one size"));
    }
    let axes = names.into_iter().zip(shape.iter().copied()).collect();
    let mut mesh = Mesh::new(axes).map_err(|error| error.at(&shape.at))?;
    section.value("roles").map(|roles| mesh.assign_roles(roles)).transpose()?;
    Ok(mesh)
}

//! `[inputs]`: the one list of input slots that PALM merges all tasks' fields into.

use std::cell::{LazyCell, OnceCell};

use indexmap::IndexMap;

use crate::config::{FromValue, Section};
use crate::data::{BatchField, Cursor, Loader, Task};
use crate::device::{DType, Device, Tensor};
use crate::diagnostic::{Code, Diagnostic, Problems, Result};

/// What `_zero_batch_x` takes for an open length.
const ZERO_LENGTH: usize = 512;
/// Each inserted slot's key in the config, its name, and its shape.
const INSERTED: [(&str, &str, &[i64]); 4] = [
    ("task_id", "__task_id", &[1, 1]),
    ("batch_size", "batch_size", &[1]),
    ("seqlen", "seqlen", &[1]),
    ("batchsize_x_seqlen", "batchsize_x_seqlen", &[1]),
];

#[derive(Clone, Debug)]
pub struct InputsConfig {
    /// Slots are shown with one task too.
    is_given: bool,
    inserted: [bool; 4],
    /// (model input, field).
    feed: Vec<(String, String)>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Spec {
    pub name: String,
    /// -1 is any size.
    pub shape: Vec<i64>,
    pub dtype: DType,
}

#[derive(Debug)]
pub struct Slot {
    pub spec: Spec,
    pub source: Source,
    /// The model input of another name that it goes to.
    pub feeds: Option<String>,
}

#[derive(Debug)]
pub enum Source {
    /// The reader's output of this name.
    Field(String),
    Computed(usize),
    /// It still holds what a batch of another task put there. `None` if that cannot be built.
    Stale(Option<Leftover>),
    /// Zeros, since no reader fills it.
    Placeholder,
}

#[derive(Debug)]
pub struct Leftover {
    pub task: String,
    pub rows: Vec<usize>,
    pub tensor: Tensor,
    /// PALM fills the slots with each task's first batch before it draws any.
    pub is_yet_to_come: bool,
}

impl InputsConfig {
    pub fn read(root: &Section, problems: &mut Problems) -> Result<Self> {
        let keys: Vec<_> = INSERTED.iter().map(|(key, ..)| *key).chain(["feed"]).collect();
        let (section, mut inserted) = (root.section("inputs", &keys, problems)?, [true; 4]);
        for (on, (key, ..)) in inserted.iter_mut().zip(INSERTED) {
            *on = section.get(key)?.unwrap_or(true);
        }
        let feed = section
            .entries("feed")?
            .iter()
            .map(|entry| Ok((entry.key.clone(), String::from_value(&entry.value)?)));
        Ok(Self {
            is_given: root.value("inputs").is_some(),
            inserted,
            feed: feed.collect::<Result<_>>()?,
        })
    }

    /// The field that the model input of this name is fed from.
    pub fn field_for<'a>(&'a self, input: &'a str) -> &'a str {
        self.feed.iter().find(|(name, _)| name == input).map_or(input, |(_, field)| field)
    }
}

impl Spec {
    /// PALM's `_zero_batch`: a size that is open, or 0, becomes 1.
    pub fn zero_shape(&self) -> Vec<usize> {
        self.shape.iter().map(|&size| size.max(1) as usize).collect()
    }

    /// PALM's `_zero_batch_x`, or `None` where it raises: on fewer than two dims, or a later open one.
    pub fn zero_shape_for(&self, batch_size: usize) -> Option<Vec<usize>> {
        let size = |(dim, &size): (usize, &i64)| match (dim, size) {
            (0, -1) => Some(batch_size),
            (1, -1) => Some(ZERO_LENGTH),
            _ => size.try_into().ok(),
        };
        self.shape.get(1).and(self.shape.iter().enumerate().map(size).collect())
    }
}

/// PALM's `merge_input_attrs`. After a name comes twice, later names get too low a position, as there.
fn merge(
    inserted: [bool; 4],
    backbone: Vec<Spec>,
    tasks: Vec<Vec<Spec>>,
) -> (Vec<Spec>, IndexMap<String, usize>) {
    let sorted = |mut specs: Vec<Spec>| {
        specs.sort_by(|one, other| one.name.cmp(&other.name));
        specs
    };
    let wanted = INSERTED.into_iter().zip(inserted).filter(|(_, on)| *on);
    let first = wanted.map(|((_, name, shape), _)| Spec {
        name: name.to_owned(),
        shape: shape.to_vec(),
        dtype: DType::I64,
    });
    let (mut specs, mut positions) = (Vec::new(), IndexMap::new());
    for group in
        [first.chain(sorted(backbone)).collect()].into_iter().chain(tasks.into_iter().map(sorted))
    {
        let start = positions.len();
        positions.extend(group.iter().map(|spec: &Spec| spec.name.clone()).zip(start..));
        specs.extend(group);
    }
    (specs, positions)
}

impl Loader {
    /// The fields that have a schema. With none, the fields that all tasks give are shared.
    fn joint_schema(&self, outputs: &[Vec<Spec>]) -> (Vec<Spec>, IndexMap<String, usize>) {
        let mut specs: Vec<_> =
            self.fields.declared().iter().filter_map(|field| field.spec()).collect();
        if specs.is_empty() {
            for (task, task_outputs) in self.tasks.iter().zip(outputs) {
                let named = |spec: &Spec| match outputs.iter().all(|other| other.contains(spec)) {
                    true => (task.index == 0).then(|| spec.clone()),
                    false => Some(Spec { name: task.prefixed(&spec.name), ..spec.clone() }),
                };
                specs.extend(task_outputs.iter().filter_map(named));
            }
        }
        let of_task = |task: &Task| {
            specs.extract_if(.., |spec| task.unprefixed(&spec.name).is_some()).collect()
        };
        let tasks = self.tasks.iter().map(of_task).collect();
        merge(self.inputs.inserted, specs, tasks)
    }

    /// Empty unless there are several tasks, or an `[inputs]` section.
    pub(in crate::data) fn input_slots(
        &self,
        task: &Task,
        cursor: Cursor,
        fields: &[BatchField],
        problems: &mut Problems,
    ) -> Vec<Slot> {
        if self.tasks.len() == 1 && !self.inputs.is_given {
            return Vec::new();
        }
        let outputs: Vec<_> = self.tasks.iter().map(Task::outputs).collect();
        let (specs, positions) = self.joint_schema(&outputs);
        if let Some((_, twice)) =
            specs.iter().enumerate().find(|(index, spec)| positions[&spec.name] != *index)
        {
            let message = format!(
                "two input slots are named `{}`, so PALM puts it and later fields in the wrong slots",
                twice.name
            );
            problems.push(
                Diagnostic::new(Code::DuplicateInput, message)
                    .help("rename the field, or switch the inserted one off under [inputs]"),
            );
        }
        let named = |name: &str| fields.iter().find(|field| field.name == name);
        let tokens =
            named("token_ids").or(named(self.inputs.field_for("input_ids"))).or(named("text"));
        let sizes = tokens
            .and_then(|field| field.tensor.shape().first_chunk())
            .map(|&[rows, length]| [rows, length, rows * length]);
        let computed = |name: &str| match INSERTED
            .iter()
            .zip(self.inputs.inserted)
            .position(|((_, inserted_name, _), on)| on && *inserted_name == name)?
        {
            0 => Some(task.index),
            index => Some(sizes?[index - 1]),
        };
        let last_turns = LazyCell::new(|| self.last_turns(cursor));
        let earlier: Vec<_> = self.tasks.iter().map(|_| OnceCell::new()).collect();
        let leftover = |other: &Task, field: &str| {
            let last = last_turns[other.index];
            let local = earlier[other.index].get_or_init(|| {
                let deal = self.deal_turn(other, last.map_or(0, |(_, turn)| turn), cursor.epoch);
                self.local(&deal.ok()?, &Device::cpu()).ok()
            });
            let local = local.as_ref()?;
            let (_, tensor) =
                local.stacked.tensors().into_iter().find(|(name, _)| name == field)?;
            Some(Leftover {
                task: other.config.name.clone(),
                rows: local.slots.iter().flat_map(|slot| slot.rows.clone()).collect(),
                tensor: tensor.clone(),
                is_yet_to_come: last.is_none(),
            })
        };
        let slot = |(position, spec): (usize, Spec)| {
            let names = || {
                positions
                    .iter()
                    .filter(move |(_, at)| **at == position)
                    .map(|(name, _)| name.as_str())
            };
            let givers = self.tasks.iter().zip(&outputs).filter_map(|(other, specs)| {
                let mut fields = names().map(|name| other.unprefixed(name).unwrap_or(name));
                Some((other, fields.rfind(|field| specs.iter().any(|spec| spec.name == *field))?))
            });
            let field = names().rev().find_map(|name| named(task.unprefixed(name).unwrap_or(name)));
            let source = match (field, names().find_map(computed)) {
                (Some(field), _) => Source::Field(field.name.clone()),
                (None, Some(value)) => Source::Computed(value),
                (None, None) => match givers.max_by_key(|(other, _)| last_turns[other.index]) {
                    Some((other, field)) => Source::Stale(leftover(other, field)),
                    None => Source::Placeholder,
                },
            };
            let feeds = self
                .inputs
                .feed
                .iter()
                .find(|(_, field)| *field == spec.name)
                .map(|(input, _)| input.clone());
            Slot { spec, source, feeds }
        };
        specs.into_iter().enumerate().map(slot).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::{cases, typed};

    fn spec(name: &str, attr: &Value) -> Spec {
        let shape = typed::<Vec<Option<i64>>>(&attr[0])
            .into_iter()
            .map(|size| size.unwrap_or(-1))
            .collect();
        Spec {
            name: name.to_owned(),
            shape,
            dtype: DType::parse(attr[1].as_str().unwrap()).unwrap(),
        }
    }

    #[test]
    fn names_specs_and_positions_are_palms() {
        let specs = |attrs: &Value| {
            attrs
                .as_object()
                .unwrap()
                .iter()
                .map(|(name, attr)| spec(name, attr))
                .collect::<Vec<_>>()
        };
        for case in cases("data/palm.jsonl", |case| case["fn"] == "merge_input_attrs") {
            let args = &case["args"];
            let inserted = ["taskid", "batchsize", "seqlen", "batchsize_x_seqlen"]
                .map(|key| args[format!("insert_{key}")] != false);
            let tasks = args["task_attrs"].as_array().map_or_else(
                || vec![specs(&args["task_attrs"])],
                |tasks| tasks.iter().map(specs).collect(),
            );
            let (merged, positions) = merge(inserted, specs(&args["backbone_attr"]), tasks);
            let names: Vec<_> = merged.iter().map(|spec| &spec.name).collect();
            let attrs: Vec<_> =
                merged.iter().map(|spec| json!([spec.shape, spec.dtype.to_string()])).collect();
            assert_eq!(
                json!([names, attrs, positions.into_iter().collect::<Value>()]),
                case["result"]
            );
        }
    }

    #[test]
    fn placeholders_for_a_batch_size_are_palms_or_raise_as_they_do() {
        // A size of None is written -1 in a config.
        let can_be_written = |case: &Value| case["error"]["type"] != "TypeError";
        for case in cases("data/palm.jsonl", |it| it["fn"] == "_zero_batch_x" && can_be_written(it))
        {
            let (attrs, size) =
                (case["args"]["attrs"].as_array(), typed(&case["args"]["batch_size"]));
            let shapes: Option<Vec<_>> =
                attrs.unwrap().iter().map(|attr| spec("", attr).zero_shape_for(size)).collect();
            let wanted = case["result"]
                .as_array()
                .map(|all| Vec::from_iter(all.iter().map(|it| &it["shape"])));
            assert_eq!(json!(shapes), json!(wanted), "{case}");
        }
    }

    #[test]
    fn placeholders_have_palms_shapes() {
        for case in cases("data/palm.jsonl", |case| case["fn"] == "_zero_batch") {
            for (attr, want) in case["args"]["attrs"]
                .as_array()
                .unwrap()
                .iter()
                .zip(case["result"].as_array().unwrap())
            {
                assert_eq!(json!(spec("", attr).zero_shape()), want["shape"]);
            }
        }
    }
}

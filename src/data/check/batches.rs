//! What follows from a survey of the rows, once they are batched as the loader batches them.

use crate::data::check::survey::{FieldSurvey, MAX_CLASSES, RowSurvey};
use crate::data::stack::disagreement;
use crate::data::{Builder, FieldConfig, Loader, Samples, Survey, Task};
use crate::diagnostic::{Code, Diagnostic, Problems, words};
use crate::layout::AxisRole;

/// Less padding than this is not worth a note.
const NOTABLE_PADDING: f64 = 0.05;

/// One step's batches, as the lengths and label counts of each dp rank's samples.
type Step = Vec<Vec<RowSurvey>>;

impl Loader {
    /// `surveys` has one for each task.
    pub fn verdicts(&self, surveys: &[&Survey]) -> Problems {
        let mut problems = Problems::default();
        for (task, survey) in self.tasks.iter().zip(surveys) {
            problems.extend(survey.findings.problems());
            // A survey that there was no memory for has no rows.
            if task.config.builder.is_none()
                || survey.rows.len() < task.file.len()
                || task.blend().is_some()
            {
                continue;
            }
            // A GLM row that is too long is ragged in every field, which says nothing new.
            let is_too_long = matches!(task.config.builder, Some(Builder::Glm(_)))
                && survey.findings.has(Code::OverLength);
            if self.settings.batch_size.min(self.sampler(task).dealt() / self.replicas()) > 1
                && !is_too_long
            {
                problems.extend(
                    survey.fields.iter().filter_map(|(name, field)| unstackable(name, field, task)),
                );
            }
            problems.extend(
                survey
                    .fields
                    .iter()
                    .filter_map(|(name, field)| self.schema_fault(name, field, task, survey)),
            );
            let notes = [
                self.varying_shapes(task, survey),
                self.padding(task, survey),
                self.unequal_labels(task, survey),
                classes(survey),
                no_eos(task, survey),
            ];
            problems.extend(notes.into_iter().flatten().map(|note| self.naming(task, note)));
        }
        problems.extend(self.unmatched_fields(surveys));
        problems
    }

    /// The first epoch's batches of tokens, each with its number and its padded length.
    pub fn batch_lengths<'a>(
        &'a self,
        surveys: &'a [&Survey],
    ) -> impl Iterator<Item = (usize, usize)> {
        let tasks = self
            .tasks
            .iter()
            .zip(surveys)
            .filter(|(task, survey)| task.is_causal() && survey.rows.len() >= task.file.len());
        tasks.flat_map(move |(task, survey)| {
            let steps = self.steps_of(task, survey).enumerate();
            steps.flat_map(move |(index, step)| {
                step.into_iter().map(move |batch| (index, self.shape_of(&batch)[1]))
            })
        })
    }

    /// The rows and the width of a causal batch.
    fn shape_of(&self, batch: &[RowSurvey]) -> [usize; 2] {
        let tokens = || batch.iter().map(|sample| sample.length as usize).sum();
        match self.settings.padding_free {
            true => [1, self.settings.padded_width(tokens())],
            false => [batch.len(), self.settings.padded_width(longest(batch))],
        }
    }

    /// Those under `[fields]` that no row has.
    fn unmatched_fields(&self, surveys: &[&Survey]) -> Vec<Diagnostic> {
        let given = || {
            let tasks = self.tasks.iter().zip(surveys);
            tasks.flat_map(|(task, survey)| survey.fields.keys().map(move |name| (task, name)))
        };
        if given().next().is_none() {
            return Vec::new();
        }
        let is_unmatched = |declared: &&FieldConfig| {
            !given()
                .any(|(task, name)| declared.name == *name || declared.name == task.prefixed(name))
        };
        let finding = |declared: &FieldConfig| {
            // Among input slots, one that nobody fills is a placeholder.
            let code = if declared.has_schema() && !self.is_endless() {
                Code::SchemaMismatch
            } else {
                Code::NoMatch
            };
            let help = words::suggest(&declared.name, given().map(|(_, name)| name.as_str()));
            declared.blame(Diagnostic::new(code, "no row has it").help(help))
        };
        self.fields.declared().iter().filter(is_unmatched).map(finding).collect()
    }

    /// The first epoch's steps.
    fn steps_of<'a>(
        &'a self,
        task: &'a Task,
        survey: &'a Survey,
    ) -> impl Iterator<Item = Step> + 'a {
        let sample = move |sample: usize| match task.chosen.as_deref() {
            None | Some(Samples::Blend(_)) => survey.rows[sample],
            Some(Samples::Rows { rows, .. }) => survey.rows[rows[sample] as usize],
            Some(Samples::Packs(packs)) => {
                let mut sum = RowSurvey::default();
                for piece in packs.pieces(sample) {
                    // Of a row that is spread over packs, each piece gets its share of the labels.
                    let row = survey.rows[piece.row as usize];
                    let tokens = piece.tokens.len() as u64;
                    sum.length += tokens as u32;
                    sum.labels +=
                        (tokens * u64::from(row.labels) / u64::from(row.length.max(1))) as u32;
                }
                sum
            }
        };
        let sampler = self.sampler(task);
        let batch = move |index, replica| {
            sampler.batch(0, index, replica).unwrap_or_default().into_iter().map(sample).collect()
        };
        (0..sampler.batches())
            .map(move |index| (0..sampler.replicas).map(|replica| batch(index, replica)).collect())
    }

    fn schema_fault(
        &self,
        name: &str,
        field: &FieldSurvey,
        task: &Task,
        survey: &Survey,
    ) -> Option<Diagnostic> {
        let declared = Some(self.field(task, name)).filter(|declared| declared.has_schema())?;
        let pad = field.pad.filter(|_| task.is_causal());
        let check = |batch: &[RowSurvey], shape: &[Option<usize>]| {
            let causal = pad.map(|_| self.shape_of(batch));
            let sides = 1 + usize::from(task.config.builder == Some(Builder::Preference));
            let (rows, width) = (causal.map_or(batch.len(), |it| it[0]), causal.map(|it| it[1]));
            // The number of choices is left to the check of each batch as it is built.
            let size = |dim: usize| shape[dim].or(width).or(declared.size(dim + 1)).unwrap_or(1);
            let stacked: Vec<_> =
                [rows * sides].into_iter().chain((0..shape.len()).map(size)).collect();
            declared.check_schema(field.dtype, &stacked).err()
        };
        self.steps_of(task, survey).enumerate().find_map(|(index, step)| {
            let mut fault = step
                .iter()
                .find_map(|batch| field.shapes.keys().find_map(|shape| check(batch, shape)))?;
            fault.message += &format!(" (first in batch {index} of `{}`)", task.config.name);
            Some(fault)
        })
    }

    /// PyTorch's pipeline stages size their buffers by the first batch that they get.
    fn varying_shapes(&self, task: &Task, survey: &Survey) -> Option<Diagnostic> {
        if self.topology.mesh.size_of(AxisRole::Pipeline) == 1
            || !self.topology.framework.rules().fixes_stage_shapes
        {
            return None;
        }
        let shape = |batch: &Vec<RowSurvey>| {
            if task.is_causal() { self.shape_of(batch).to_vec() } else { vec![batch.len()] }
        };
        let mut steps = self.steps_of(task, survey).enumerate();
        let first: Vec<_> = steps.next()?.1.iter().map(shape).collect();
        let (index, first, later) = steps.find_map(|(index, step)| {
            let mut pairs = first.iter().zip(step.iter().map(shape));
            pairs.find(|(first, later)| *first != later).map(|(first, later)| (index, first, later))
        })?;
        let message = format!(
            "batch 0 is {} and batch {index} is {}, but a pipeline's stages expect one shape",
            words::dims(first),
            words::dims(&later)
        );
        let help = match first[0] == later[0] {
            true => "set padding = \"max_length\" under [loader]",
            false => "set drop_last = true under [loader]",
        };
        Some(Diagnostic::new(Code::VaryingShapes, message).at(&self.settings.at).help(help))
    }

    fn padding(&self, task: &Task, survey: &Survey) -> Option<Diagnostic> {
        let at_least = match task.config.builder.as_ref()? {
            Builder::Tensors | Builder::Preference => return None,
            Builder::Glm(_) => task.recipe.max_length,
            _ => task.recipe.pad.at_least,
        };
        let (mut real, mut all) = (0, 0);
        for batch in self.steps_of(task, survey).flatten() {
            real += batch.iter().map(|sample| sample.length as usize).sum::<usize>();
            all += match task.is_causal() {
                true => self.shape_of(&batch).iter().product(),
                false => batch.len() * longest(&batch).max(at_least),
            };
        }
        let share = 1.0 - real as f64 / all as f64;
        let message = format!(
            "{:.0}% of the first epoch's {} are padding",
            100.0 * share,
            words::count(all, "token")
        );
        (real > 0 && share >= NOTABLE_PADDING).then(|| {
            Diagnostic::new(Code::Padding, message).help(if at_least > 0 {
                "a smaller max_length would waste less"
            } else {
                "packing would waste less"
            })
        })
    }

    fn unequal_labels(&self, task: &Task, survey: &Survey) -> Option<Diagnostic> {
        let extremes = |(index, step): (usize, Step)| {
            let counts = || {
                step.iter()
                    .map(|batch| batch.iter().map(|sample| u64::from(sample.labels)).sum::<u64>())
            };
            Some((index, counts().min()?, counts().max()?))
                .filter(|(_, fewest, most)| fewest < most)
        };
        let uneven = self.steps_of(task, survey).enumerate().filter_map(extremes);
        let ratio = |(_, fewest, most): &(usize, u64, u64)| *most as f64 / *fewest as f64;
        let (index, fewest, most) =
            uneven.max_by(|one, other| ratio(one).total_cmp(&ratio(other)))?;
        let message = format!(
            "dp ranks hold unequal numbers of labels, at worst {fewest} against {most} \
             in batch {index}, so a mean of their means is biased"
        );
        Some(
            Diagnostic::new(Code::UnequalLabelCounts, message)
                .help("sum the loss, and divide by the number of labels on all ranks"),
        )
    }
}

fn longest(batch: &[RowSurvey]) -> usize {
    batch.iter().map(|sample| sample.length as usize).max().unwrap_or(0)
}

fn unstackable(name: &str, field: &FieldSurvey, task: &Task) -> Option<Diagnostic> {
    let dims = |shape: &[Option<usize>]| {
        words::dims(shape.iter().map(|size| size.map_or(-1, |size| size as i64)))
    };
    let (usual, first) = field.shapes.first()?;
    let (code, row, found, other) = match (field.shapes.get_index(1), field.first_without) {
        (Some((shape, &row)), _) => {
            (Code::RaggedField, row, format!("has shape {}", dims(shape)), dims(usual))
        }
        (None, row) => (Code::MissingField, row?, "is missing".to_owned(), "present".to_owned()),
    };
    Some(task.point_at(
        row,
        disagreement(
            code,
            name,
            (&found, &format!("row {row}")),
            (&other, &format!("row {first}")),
        ),
    ))
}

fn classes(survey: &Survey) -> Option<Diagnostic> {
    let all: usize = survey.classes.values().sum();
    let shares = survey
        .classes
        .iter()
        .map(|(class, count)| format!("{class}: {:.0}%", 100.0 * *count as f64 / all as f64));
    let message =
        format!("the labels of {} are {}", words::count(all, "row"), words::join(shares, ", "));
    (1..=MAX_CLASSES)
        .contains(&survey.classes.len())
        .then(|| Diagnostic::new(Code::LabelBalance, message))
}

fn no_eos(task: &Task, survey: &Survey) -> Option<Diagnostic> {
    let is_plain_text = matches!(task.config.builder, Some(Builder::Text { .. }))
        && task.recipe.tokenizer.is_some();
    let finding = Diagnostic::new(
        Code::NoEos,
        "no row ends with the eos token, so nothing marks where a document ends",
    );
    (is_plain_text && !survey.fields.is_empty() && !survey.some_row_has_eos)
        .then(|| finding.help("set add_eos = true in the task, if the job adds it"))
}

//! GLM's blank-filling samples, oddities included.

mod collate;
mod layout;
mod pattern;

pub use collate::collate;

use self::layout::{Laid, Specials};
use self::pattern::{Choices, Patterns};
use super::{Built, Inputs, Mark, Recipe, Sequence, bad_row, checks};
use crate::config::Section;
use crate::data::Instance;
use crate::device::{DType, Scalar, Tensor};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::formats::Datum;

pub const INPUTS: &[&str] =
    &["text_a", "text_b", "answer", "label", "uid", "segment_id", "prompt_pos"];
pub const KEYS: &[&str] = &[
    "add_cls",
    "add_sep",
    "add_piece",
    "add_eos",
    "sentinel_token",
    "no_block_position",
    "masked_lm",
    "max_position_embeddings",
    "mask_id",
    "max_dec_seq_length",
    "clean_text",
    "pattern",
    "choices",
];
const MAX_DECODER_LENGTH: usize = 1 << 24;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Form {
    #[default]
    Encoder,
    Uni,
    Decoder,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Options {
    pub form: Form,
    add_cls: bool,
    add_sep: bool,
    add_piece: bool,
    add_eos: bool,
    sentinel_token: bool,
    no_block_position: bool,
    masked_lm: bool,
    max_position_embeddings: u32,
    mask_id: Option<u32>,
    max_dec_seq_length: usize,
    clean_text: bool,
    patterns: Option<Patterns>,
    choices: Choices,
}

/// A row with one of its choices filled in, before padding.
#[derive(Clone, Debug)]
pub struct Cloze {
    pub ids: Vec<u32>,
    /// The row's label names this choice.
    pub is_right: bool,
    /// One row, or two with the block positions.
    pub positions: Vec<Vec<u32>>,
    /// The tokens before this see each other. Those from it on see only backwards.
    pub sep: usize,
    /// What each place is trained to give.
    pub targets: Vec<Option<u32>>,
}

impl Cloze {
    /// The decoder's piece follows its context, as the encoder's own piece does.
    fn of(parts: &[&Laid], is_right: bool) -> Self {
        let joined = |line: &dyn Fn(&Laid) -> &[u32]| {
            parts.iter().flat_map(|it| line(it)).copied().collect()
        };
        let targets = parts.iter().flat_map(|part| {
            let is_trained = |place| part.loss.get(place) == Some(&1);
            (0..part.ids.len()).map(move |place| is_trained(place).then(|| part.target[place]))
        });
        Self {
            ids: joined(&|part| &part.ids),
            is_right,
            positions: (0..parts[0].positions.len())
                .map(|row| joined(&|part| &part.positions[row]))
                .collect(),
            sep: parts[0].sep,
            targets: targets.collect(),
        }
    }

    /// The tokens that it is trained to give.
    pub fn answer(&self) -> Vec<u32> {
        self.targets.iter().flatten().copied().collect()
    }
}

impl Options {
    pub fn read(form: Form, task: &Section) -> Result<Self> {
        let flag = |key, default| Ok(task.get(key)?.unwrap_or(default));
        Ok(Self {
            form,
            add_cls: flag("add_cls", true)?,
            add_sep: flag("add_sep", false)?,
            add_piece: flag("add_piece", false)?,
            add_eos: flag("add_eos", true)?,
            sentinel_token: flag("sentinel_token", false)?,
            no_block_position: flag("no_block_position", false)?,
            masked_lm: flag("masked_lm", false)?,
            max_position_embeddings: task.get("max_position_embeddings")?.unwrap_or(512),
            mask_id: task.get("mask_id")?,
            max_dec_seq_length: task
                .at_most("max_dec_seq_length", MAX_DECODER_LENGTH)?
                .unwrap_or(16),
            clean_text: flag("clean_text", false)?,
            patterns: task.get("pattern")?,
            choices: task.get("choices")?.unwrap_or_default(),
        })
    }

    fn encode(&self, text: &str, recipe: &Recipe) -> Result<Vec<u32>> {
        let text = if self.clean_text { &pattern::clean_text(text) } else { text };
        Ok(recipe.tokenizer()?.encode_with_offsets(text)?.0)
    }

    fn input(&self, inputs: &Inputs, name: &str, recipe: &Recipe) -> Result<Option<Vec<u32>>> {
        match (inputs.ids(name)?, inputs.get(name)) {
            (None, Some(_)) => self.encode(inputs.text(name)?, recipe).map(Some),
            (ids, _) => Ok(ids),
        }
    }
}

pub fn build(inputs: &Inputs, options: &Options, recipe: &Recipe) -> Result<Built> {
    let specials =
        Specials { recipe, mask: options.mask_id.map_or_else(|| recipe.special("mask"), Ok)? };
    let has_choices = !options.choices.is_empty();
    let answers = match has_choices {
        true => options
            .choices
            .texts(inputs)?
            .iter()
            .map(|text| options.encode(text, recipe).map(Some))
            .collect::<Result<_>>()?,
        false => vec![options.input(inputs, "answer", recipe)?],
    };
    let text_b = options.input(inputs, "text_b", recipe)?;
    let mut built = Built {
        uid: inputs.get("uid").or(inputs.get("guid")).map(Datum::to_json),
        ..Built::default()
    };
    let class = label(inputs, options, &mut built.findings)?;

    let shown = usize::try_from(if has_choices { class } else { 0 })
        .ok()
        .filter(|&shown| shown < answers.len());
    let shown = shown.ok_or_else(|| {
        bad_row(format!("its label {class} is none of its {} choices", answers.len()))
    })?;
    let (mut laid, mut decoded) = (Vec::new(), Vec::new());
    let mut cut_by_pattern = 0;
    for (index, answer) in answers.iter().map(Option::as_deref).enumerate() {
        let needed = || {
            answer.ok_or_else(|| {
                inputs.require("answer").err().unwrap_or(bad_row("it has no answer".to_owned()))
            })
        };
        let inline_answer = answer.filter(|_| options.form != Form::Decoder);
        let text_a = match &options.patterns {
            Some(patterns) => {
                let extra = layout::special_count(text_b.as_deref(), inline_answer, options)
                    + text_b.iter().flatten().count()
                    + inline_answer.map_or(0, <[_]>::len);
                let filled = patterns.fill(
                    inputs,
                    recipe.max_length.saturating_sub(extra),
                    specials.mask,
                    &|text| options.encode(text, recipe),
                )?;
                (built.formatted, cut_by_pattern) =
                    (Some(filled.text), cut_by_pattern.max(filled.cut));
                filled.ids
            }
            None => inputs
                .require("text_a")
                .and_then(|_| options.input(inputs, "text_a", recipe))?
                .unwrap_or_default(),
        };
        match options.form {
            Form::Uni => {
                laid.push(layout::uni(&text_a, needed()?, recipe.max_length, options, &specials)?)
            }
            Form::Decoder if index > 0 => {}
            _ => laid.push(layout::encoder(
                &text_a,
                text_b.as_deref(),
                inline_answer,
                recipe.max_length,
                options,
                &specials,
            )?),
        }
        if options.form == Form::Decoder {
            decoded.push(layout::decoder(
                &laid[0].ids,
                needed()?,
                options.max_dec_seq_length,
                &specials,
            )?);
        }
    }
    built.instance = sample(&laid, has_choices && options.form != Form::Decoder, class, inputs)?;
    if options.form == Form::Decoder {
        add_decoder_fields(&mut built.instance, &decoded, has_choices);
    }
    built.findings.extend(oddities(&laid, &decoded, options, recipe));
    if cut_by_pattern > 0 {
        let message = format!(
            "max_length {} cuts {cut_by_pattern} tokens out of its pattern",
            recipe.max_length
        );
        built
            .findings
            .push(Diagnostic::new(Code::Truncated, message).help("raise max_length to keep them"));
    }
    let shown_choice = laid.get(shown).unwrap_or(&laid[0]);
    let cloze = |index: usize| match decoded.get(index) {
        Some(piece) => Cloze::of(&[&laid[0], piece], index == shown),
        None => Cloze::of(&[&laid[index]], index == shown),
    };
    built.choices = (0..answers.len()).map(cloze).collect();
    (built.sequence, built.length, built.class) =
        (sequence(shown_choice), shown_choice.ids.len(), Some(class));
    built.labels =
        decoded.get(shown).unwrap_or(shown_choice).loss.iter().filter(|&&loss| loss == 1).count();
    Ok(built)
}

/// The index of the choice of that name, or else as Python's `int`.
fn label(inputs: &Inputs, options: &Options, findings: &mut Vec<Diagnostic>) -> Result<i64> {
    let written = inputs.require("label")?;
    let whole = match written {
        Datum::Bool(flag) => Some((*flag).into()),
        Datum::Text(text) => text.trim().trim_end_matches(".0").parse().ok(),
        _ => written.as_i64().or(written.as_f64().map(|x| x as i64)),
    };
    let named = |name: &str| options.choices.position(name);
    let choice = named(&pattern::text_of(written)).or_else(|| named(&whole?.to_string()));
    let whole = choice.or(whole).ok_or_else(|| {
        inputs
            .wrong_type("label", "a number")
            .help("for labels that are words, give `choices` as a table of them")
    })?;
    if written.as_f64().is_some_and(|x| x.fract() != 0.0) {
        findings.push(
            Diagnostic::new(Code::GlmOddity, format!("its label {written} is cut to {whole}"))
                .help("GLM's labels are integers"),
        );
    }
    Ok(whole)
}

/// One of the samples' lists, or of their pairs of lists, as a tensor that the device fills out.
fn tensor(
    laid: &[Laid],
    by_choice: bool,
    filler: u32,
    lines: impl Fn(&Laid) -> &[Vec<u32>],
    squeeze: bool,
) -> Tensor {
    let longest = |length: &dyn Fn(&Laid) -> usize| laid.iter().map(length).max().unwrap_or(0);
    let len = longest(&|choice| lines(choice)[0].len());
    let width = longest(&|choice| lines(choice)[0].len() + choice.padding);
    // A tensor is rectangular, so shorter choices are brought up to the longest here.
    let values = laid
        .iter()
        .flat_map(&lines)
        .flat_map(|line| line.iter().copied().chain(std::iter::repeat(filler)).take(len));
    let shape =
        [by_choice.then_some(laid.len()), (!squeeze).then_some(lines(&laid[0]).len()), Some(len)];
    Tensor::from_scalars(
        DType::I64,
        shape.into_iter().flatten().collect(),
        values.map(|value| Scalar::Int(value.into())),
    )
    .filled_to(width, filler.into())
}

fn list(laid: &[Laid], by_choice: bool, filler: u32, line: fn(&Laid) -> &Vec<u32>) -> Tensor {
    tensor(laid, by_choice, filler, |choice| std::slice::from_ref(line(choice)), true)
}

fn positions(laid: &[Laid], by_choice: bool) -> Tensor {
    tensor(laid, by_choice, 0, |choice| &choice.positions, laid[0].positions.len() == 1)
}

/// GLM's `build_sample`.
fn sample(laid: &[Laid], by_choice: bool, class: i64, inputs: &Inputs) -> Result<Instance> {
    let (mut instance, eos) = (Instance::new(), laid[0].eos);
    instance.set("text", list(laid, by_choice, eos, |choice| &choice.ids));
    instance.set("label", Tensor::new(&[], &[class])?);
    if !laid[0].is_uni {
        instance.set("types", list(laid, by_choice, eos, |choice| &choice.types));
        instance.set("padding_mask", list(laid, by_choice, 0, |choice| &choice.real));
    }
    instance.set("position", positions(laid, by_choice));
    let seps: Vec<_> = laid.iter().map(|choice| choice.sep as i64).collect();
    instance.set("mask", Tensor::new(by_choice.then_some(laid.len()).as_slice(), &seps)?);
    instance.set("target", list(laid, by_choice, 0, |choice| &choice.target));
    instance.set("logit_mask", list(laid, by_choice, 0, |choice| &choice.loss));
    for name in ["segment_id", "prompt_pos"].into_iter().filter(|name| inputs.get(name).is_some()) {
        let field = super::tensors::field(name, inputs.require(name)?)?;
        let tensor = field
            .as_ref()
            .and_then(|field| field.tensor())
            .ok_or_else(|| inputs.wrong_type(name, "a list of numbers"))?;
        instance.set(name, tensor.cast(DType::I64)?);
    }
    Ok(instance)
}

/// GLM's `build_decoder_sample`. Its mask is always empty, and so numpy makes it float64.
fn add_decoder_fields(instance: &mut Instance, decoded: &[Laid], by_choice: bool) {
    instance.set("dec_text", list(decoded, by_choice, decoded[0].eos, |choice| &choice.ids));
    instance.set("dec_position", positions(decoded, by_choice));
    instance.set(
        "dec_mask",
        Tensor::ones(
            DType::F64,
            by_choice.then_some(decoded.len()).into_iter().chain([0]).collect(),
        ),
    );
    instance.set("dec_target", list(decoded, by_choice, 0, |choice| &choice.target));
    instance.set("dec_logit_mask", list(decoded, by_choice, 0, |choice| &choice.loss));
}

fn sequence(laid: &Laid) -> Sequence {
    let mark = |index| if laid.loss.get(index) == Some(&1) { Mark::Trained } else { Mark::Masked };
    let mut sequence = Sequence::new(laid.ids.clone(), mark);
    let (at, cut) = &laid.cut;
    sequence.ids.splice(at..at, cut.iter().copied());
    sequence.marks.splice(at..at, cut.iter().map(|_| Mark::Cut));
    sequence.ids.resize(sequence.ids.len() + laid.padding, laid.eos);
    sequence.marks.resize(sequence.ids.len(), Mark::Padding);
    sequence
}

fn oddities(
    laid: &[Laid],
    decoded: &[Laid],
    options: &Options,
    recipe: &Recipe,
) -> Vec<Diagnostic> {
    let odd = |message: &str, help| Diagnostic::new(Code::GlmOddity, message).help(help);
    let all = || laid.iter().chain(decoded);
    let longest = |of: &[Laid]| of.iter().map(|choice| choice.ids.len()).max().unwrap_or(0);
    let found = [
        // The choice that is shown is checked as any row is.
        checks::over_length(longest(laid), recipe.max_length, "max_length")
            .filter(|_| laid.len() > 1),
        checks::over_length(longest(decoded), options.max_dec_seq_length, "max_dec_seq_length"),
        checks::out_of_range(
            all()
                .skip(1)
                .flat_map(|choice| &choice.ids)
                .chain(all().flat_map(|choice| &choice.target))
                .map(|&id| id.into()),
            recipe,
        ),
        laid.iter().any(|choice| choice.lost_mask).then(layout::mask_cut),
        all().any(|choice| choice.target.len() != choice.ids.len()).then(|| {
            odd(
                "its answer is empty, so its target is one shorter than its text",
                "give it an answer",
            )
        }),
        laid.iter().any(|choice| choice.trains_on_nothing).then(|| {
            odd(
                "add_piece with no answer puts the loss on token 0",
                "give it an answer, or ignore its loss",
            )
        }),
        laid.iter().any(|choice| !choice.is_uni && choice.eos != 0 && choice.padding > 0).then(
            || {
                odd(
                    "`types` is padded with the eos id, not with 0",
                    "this matters only if the model embeds `types`",
                )
                .severity(crate::diagnostic::Severity::Note)
            },
        ),
    ];
    found.into_iter().flatten().collect()
}

#[cfg(test)]
mod tests;

//! Faults that show in one built row.

use super::{Mark, Recipe, Sequence};
use crate::data::Tokenizer;
use crate::device::IGNORED_LABEL;
use crate::diagnostic::{Code, Diagnostic, words};

pub fn of_tokens(sequence: &Sequence, recipe: &Recipe) -> Vec<Diagnostic> {
    let (special, mut faults) = (|role| recipe.special.get(role).copied(), Vec::new());
    let ids = || sequence.kept().filter(|(_, mark)| *mark != Mark::Padding).map(|(id, _)| id);
    faults.extend(out_of_range(sequence.kept().map(|(id, _)| id.into()), recipe));
    if recipe.packing.is_none() {
        faults.extend(over_length(sequence.kept().count(), recipe.max_length, "max_length"));
    }
    if let Some(start) =
        special("bos").or(special("cls")).filter(|&start| ids().take(2).eq([start; 2]))
    {
        let message = format!("it starts with the start token ({start}) twice");
        faults.push(
            Diagnostic::new(Code::DoubleBos, message)
                .help("the tokenizer or the template adds it: take it out of the text"),
        );
    }
    // Some tokenizers have no use for an unknown token, and give its role to another.
    let unknown = special("unk")
        .filter(|unk| ["bos", "eos", "pad"].iter().all(|role| special(role) != Some(*unk)));
    if let count @ 1.. = ids().filter(|&id| Some(id) == unknown).count() {
        let message = format!("it has {}", words::count(count, "unknown token"));
        faults.push(
            Diagnostic::new(Code::UnknownTokens, message)
                .help("the tokenizer does not cover this text"),
        );
    }
    if let cut @ 1.. = sequence.count(Mark::Cut) {
        let cut = format!(
            "{}{}",
            if sequence.has_more { "more than " } else { "" },
            words::count(cut, "token")
        );
        faults.push(
            Diagnostic::new(
                Code::Truncated,
                format!("max_length {} cuts off {cut}", recipe.max_length),
            )
            .help("raise max_length to keep them"),
        );
    }
    faults
}

pub fn out_of_range(mut ids: impl Iterator<Item = i64>, recipe: &Recipe) -> Option<Diagnostic> {
    let size = recipe.vocab_size?;
    let id = ids.find(|id| !(0..size as i64).contains(id))?;
    let message = format!("id {id} lies outside the model's vocabulary of {size}");
    Some(
        Diagnostic::new(Code::TokenOutOfRange, message)
            .help("use the model's own tokenizer, or resize its embedding"),
    )
}

/// A model with one score is a regression, whose labels may be any number.
pub fn class_out_of_range(class: i64, recipe: &Recipe) -> Option<Diagnostic> {
    let classes = recipe.classes.filter(|&classes| classes > 1 && class != IGNORED_LABEL)?;
    (!(0..classes as i64).contains(&class)).then(|| {
        let message =
            format!("class {class} lies outside the model's {classes} labels, so its loss raises");
        Diagnostic::new(Code::LabelOutOfRange, message)
            .help("number the classes from 0, or name them all in `id2label`")
    })
}

pub fn over_length(length: usize, limit: usize, key: &str) -> Option<Diagnostic> {
    let finding = || {
        Diagnostic::new(Code::OverLength, format!("it has {length} tokens, but {key} is {limit}"))
    };
    (length > limit).then(|| finding().help(format!("shorten the row, or raise {key}")))
}

pub fn nothing_trained(sequence: &Sequence) -> Diagnostic {
    let finding = |message| Diagnostic::new(Code::NoTrainedTokens, message);
    match sequence.count(Mark::Cut) {
        0 => finding("it has no label to train on".to_owned())
            .help("give it a reply or some text, or remove it"),
        _ => finding(format!(
            "no label is left after truncation; whole, it needs {} tokens",
            sequence.ids.len()
        ))
        .help("raise max_length"),
    }
}

pub fn end_not_trained(is_cut: bool) -> Diagnostic {
    let (fate, help) = match is_cut {
        true => ("is cut off", "raise max_length"),
        false => (
            "is masked or absent",
            "end each reply with a special token, inside the template's generation markers",
        ),
    };
    Diagnostic::new(
        Code::EosNotTrained,
        format!("a reply's end token {fate}, so the model does not learn to stop"),
    )
    .help(help)
}

pub fn empty_reply() -> Diagnostic {
    Diagnostic::new(Code::EmptyReply, "a reply is empty, so the model learns to say nothing")
        .help("write the reply, or remove the row")
}

pub fn boundary_moved(prompt_ends_in_eos: bool) -> Diagnostic {
    let message = "the prompt is tokenized differently before its completion, \
                   so the labels start within the prompt";
    Diagnostic::new(Code::BoundaryMoved, message).help(match prompt_ends_in_eos {
        true => "the tokenizer ends the prompt alone with eos; turn that off",
        false => "move a space at the prompt's end to the start of the completion",
    })
}

/// Whether every label is the next token. A run of equal tokens proves nothing.
pub fn labels_shifted(ids: &[i64], labels: &[i64]) -> Option<Diagnostic> {
    let judged = ids.windows(2).zip(labels).filter(|(_, label)| **label != IGNORED_LABEL);
    let is_shifted = judged.clone().all(|(pair, label)| pair[1] == *label)
        && judged.filter(|(pair, _)| pair[0] != pair[1]).count() >= 2;
    is_shifted.then(|| {
        let message = "each label is the next token, and the model will shift them once more";
        Diagnostic::new(Code::LabelsShifted, message)
            .help("give each token its own id as its label; transformers' models shift them")
    })
}

/// `ids` are those of `text`, with the tokens that the tokenizer adds around it if `adds_tokens`.
pub fn tokenizer_differs(
    tokenizer: &Tokenizer,
    text: &str,
    ids: &[u32],
    adds_tokens: bool,
) -> Option<Diagnostic> {
    let first = tokenizer.departs_from_file(text, ids, adds_tokens)?;
    let message =
        format!("AutoTokenizer gives other ids than tokenizer.json alone, from token {first}");
    Some(Diagnostic::new(Code::TokenizerDiffers, message).help(
        "AutoTokenizer's are shown; if the job loads the file itself, name it as `path` under \
         [tokenizer]. The first 1,000 rows are compared, and then every 100th",
    ))
}

impl Recipe {
    /// Padding goes through the embedding like any other id.
    pub fn pad_fault(&self) -> Option<Diagnostic> {
        let help =
            "choose another with special = { pad = ID } under [tokenizer], or resize the embedding";
        Some(out_of_range([self.pad.value].into_iter(), self)?.context("the pad token").help(help))
    }
}

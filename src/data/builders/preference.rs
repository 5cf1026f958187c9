//! A chosen and a rejected reply to one prompt, as TRL's `DPOTrainer` tokenizes them.

use super::{Built, Inputs, Mark, Recipe, Sequence, bad_row, chat, checks, token_fields};
use crate::device::{DType, Pad, Scalar, Side, Tensor};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::formats::Datum;

pub const INPUTS: &[&str] =
    &["prompt", "chosen", "rejected", "conversations", "system", "tools", "chat_template_kwargs"];

/// The prompt alone, and then with the chosen and with the rejected reply.
pub type Texts = [String; 3];

pub fn build(inputs: &Inputs, recipe: &Recipe) -> Result<Built> {
    let tokenizer = recipe.tokenizer()?;
    let (texts, is_plain) = texts(inputs, recipe)?;
    let encode = |text: &String| match is_plain {
        true => tokenizer.encode(text).map(|encoded| encoded.ids),
        false => tokenizer.encode_with_offsets(text).map(|(ids, _)| ids),
    };
    let (prompt, chosen, rejected) = (encode(&texts[0])?, encode(&texts[1])?, encode(&texts[2])?);
    let masked = common_start(&prompt, &chosen).min(common_start(&prompt, &rejected));
    let mut findings =
        Vec::from_iter((masked < prompt.len()).then(|| checks::boundary_moved(false)));
    let were_equal = chosen == rejected;
    let [chosen, rejected] = [chosen, rejected].map(|ids| side(ids, masked, recipe));
    if chosen.sequence.kept().eq(rejected.sequence.kept()) {
        findings.push(same_pair(were_equal));
    }
    findings.extend(checks::of_tokens(&rejected.sequence, recipe));
    let is_all_prompt = recipe.truncation_side == Side::Right && masked >= recipe.max_length;
    Ok(Built {
        length: chosen.length.max(rejected.length),
        labels: chosen.labels + rejected.labels,
        dropped: is_all_prompt.then_some("its prompt fills max_length"),
        rejected: Some(Box::new(rejected)),
        findings,
        ..chosen
    })
}

/// Also says whether they are plain text, to which the tokenizer adds its tokens.
pub fn texts(inputs: &Inputs, recipe: &Recipe) -> Result<(Texts, bool)> {
    let is_plain = inputs.require("chosen")?.is_text()
        && inputs.get("prompt").or(inputs.get("conversations")).is_none_or(Datum::is_text);
    Ok((if is_plain { plain(inputs, recipe)? } else { rendered(inputs, recipe)? }, is_plain))
}

fn plain(inputs: &Inputs, recipe: &Recipe) -> Result<Texts> {
    let (chosen, rejected) = (inputs.text("chosen")?, inputs.text("rejected")?);
    let eos = recipe.tokenizer()?.token_of(recipe.special("eos")?).unwrap_or_default();
    let ended = |text: String| if text.ends_with(&eos) { text } else { text + &eos };
    if inputs.get("prompt").is_some() {
        let prompt = inputs.text("prompt")?.to_owned();
        let [chosen, rejected] = [chosen, rejected].map(|it| prompt.clone() + &ended(it.into()));
        return Ok([prompt, chosen, rejected]);
    }
    let [one, other] = [chosen, rejected].map(|text| Vec::from_iter(text.chars()));
    let mut shared = implicit_prompt(&one, &other)?;
    // A space before the first difference goes with the replies.
    shared -= usize::from(one[shared] != other[shared] && one[..shared].ends_with(&[' ']));
    Ok([one[..shared].iter().collect(), ended(chosen.into()), ended(rejected.into())])
}

fn rendered(inputs: &Inputs, recipe: &Recipe) -> Result<Texts> {
    let (chosen, rejected) =
        (chat::replies_in(inputs, "chosen")?, chat::replies_in(inputs, "rejected")?);
    let given = ["prompt", "conversations"].into_iter().find(|input| inputs.get(input).is_some());
    let lists = match given {
        Some(input) => {
            let prompt = chat::listed(inputs, input)?;
            [prompt.clone(), [prompt.clone(), chosen].concat(), [prompt, rejected].concat()]
        }
        None => [chosen[..implicit_prompt(&chosen, &rejected)?].to_vec(), chosen, rejected],
    };
    let [prompt, chosen, rejected] = lists;
    let render = |messages, is_prompt| chat::text_of(inputs, messages, is_prompt, recipe);
    Ok([render(prompt, true)?, render(chosen, false)?, render(rejected, false)?])
}

fn common_start<T: PartialEq>(one: &[T], other: &[T]) -> usize {
    one.iter().zip(other).take_while(|(one, other)| one == other).count()
}

/// How much of the two is their prompt. Each keeps at least its last item as the reply.
fn implicit_prompt<T: PartialEq>(chosen: &[T], rejected: &[T]) -> Result<usize> {
    let last = chosen.len().min(rejected.len()).checked_sub(1);
    let last = last.ok_or_else(|| bad_row("`chosen` or `rejected` is empty".to_owned()))?;
    Ok(common_start(chosen, rejected).min(last))
}

fn side(ids: Vec<u32>, masked: usize, recipe: &Recipe) -> Built {
    let mut sequence =
        Sequence::new(ids, |index| if index < masked { Mark::Masked } else { Mark::Trained });
    sequence.truncate(0..sequence.ids.len(), recipe);
    let mut instance = token_fields(sequence.kept().map(|(id, _)| id).collect(), recipe.pad);
    let (length, labels) = (sequence.kept().count(), sequence.count(Mark::Trained));
    let mask = sequence.kept().map(|(_, mark)| Scalar::Int((mark == Mark::Trained).into()));
    let mask = Tensor::from_scalars(DType::I64, vec![length], mask);
    instance.remove("labels");
    instance.set("completion_mask", mask.padded(Pad { value: 0, ..recipe.pad }));
    Built { instance, sequence, length, labels, ..Built::default() }
}

fn same_pair(were_equal: bool) -> Diagnostic {
    let (when, help) = match were_equal {
        true => ("", "remove the row; it has no preference to learn"),
        false => (" once they are cut to max_length", "raise max_length, or shorten the prompt"),
    };
    Diagnostic::new(Code::SamePair, format!("chosen and rejected are the same{when}")).help(help)
}

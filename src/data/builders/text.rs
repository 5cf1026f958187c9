//! Plain text, in which every token is a label, and a prompt with its completion.

use super::{Built, Inputs, Mark, Recipe, Sequence, checks, prose};
use crate::data::Packing;
use crate::data::text::tokenizer::Encoded;
use crate::device::Side;
use crate::diagnostic::{Code, Diagnostic, Result};

/// Text that is longer than this, and than 32 bytes for each token kept, is tokenized only in part.
const LONG_TEXT: usize = 256 << 10;

pub fn build(
    inputs: &Inputs,
    add_eos: bool,
    completion_only: bool,
    recipe: &Recipe,
) -> Result<Built> {
    if inputs.form(&["text", "completion"]) == Some("completion") {
        return completion(inputs, completion_only, recipe);
    }
    let (Encoded { mut ids, mut body }, has_more, findings) = match inputs.ids("text")? {
        Some(ids) => {
            let given_labels = inputs
                .get("labels")
                .filter(|labels| labels.is_list() && Some(*labels) != inputs.get("text"));
            let unused = given_labels.map(|_| {
                Diagnostic::new(Code::LeftOut, "its own `labels` are not used")
                    .help("the `tokens` builder keeps them")
            });
            (Encoded { body: 0..ids.len(), ids }, false, Vec::from_iter(unused))
        }
        None => {
            let text = inputs.text("text")?;
            let (encoded, has_more) = encode(text, recipe)?;
            let findings = faults(text, &encoded, inputs.source.compares_ids && !has_more, recipe)?;
            (encoded, has_more, findings)
        }
    };
    if add_eos && ids.last() != Some(&recipe.special("eos")?) {
        // TRL adds it to the text, where truncation can reach it.
        body.end += usize::from(body.end == ids.len());
        ids.push(recipe.special("eos")?);
    }
    let mut sequence = Sequence { has_more, ..Sequence::new(ids, |_| Mark::Trained) };
    let is_trls = add_eos && recipe.cuts_added_tokens;
    sequence.truncate(if is_trls { 0..sequence.ids.len() } else { body }, recipe);
    Ok(Built { findings, ..sequence.into_built(recipe) })
}

/// How many bytes of a row must survive the cut for it to keep a label, or with `all`, every token.
pub fn bytes_to_keep(inputs: &Inputs, all: bool) -> Option<usize> {
    let bytes = |input| inputs.text(input).ok().map(str::len);
    match inputs.form(&["text", "completion"]) {
        Some("completion") => Some(bytes("prompt")? + if all { bytes("completion")? } else { 0 }),
        _ => bytes("text").filter(|&bytes| bytes > 0).map(|bytes| if all { bytes } else { 0 }),
    }
}

fn faults(
    text: &str,
    encoded: &Encoded,
    compares_ids: bool,
    recipe: &Recipe,
) -> Result<Vec<Diagnostic>> {
    let tokenizer = recipe.tokenizer()?;
    let has_role = |token: &str, roles: &[&str]| {
        roles.iter().any(|role| recipe.special.get(role).copied() == tokenizer.id_of(token))
    };
    // Text may bring its own start and end.
    let mut special = tokenizer.special_in(text).filter(|bytes| match &text[bytes.clone()] {
        token if bytes.start == 0 && has_role(token, &["bos", "cls"]) => false,
        token if text[bytes.end..].trim().is_empty() && has_role(token, &["eos", "sep"]) => false,
        _ => true,
    });
    let mut findings = prose::faults(text);
    findings.extend(special.next().map(|bytes| prose::special_in_text(&text[bytes])));
    findings.extend(prose::repeated_text(&encoded.ids));
    if compares_ids {
        findings.extend(checks::tokenizer_differs(tokenizer, text, &encoded.ids, true));
    }
    Ok(findings)
}

/// Also says whether a part of the text was left unread.
fn encode(text: &str, recipe: &Recipe) -> Result<(Encoded, bool)> {
    let (tokenizer, enough) = (recipe.tokenizer()?, LONG_TEXT.max(32 * recipe.max_length));
    let part = match (recipe.truncation_side, recipe.packing) {
        _ if text.len() <= enough => None,
        (_, Some(Packing::Wrapped)) => None,
        (Side::Left, None) => from_a_word(&text[text.ceil_char_boundary(text.len() - enough)..]),
        _ => Some(&text[..text.floor_char_boundary(enough)]),
    };
    let encoded = part.map(|part| tokenizer.encode(part)).transpose()?;
    // The tokens near the break may be wrong, so it has to lie far beyond those that are kept.
    if let Some(encoded) = encoded.filter(|it| it.ids.len() > 2 * recipe.max_length + 1000) {
        return Ok((encoded, true));
    }
    Ok((tokenizer.encode(text)?, false))
}

/// From where its first word ends. Merges run from a word's start, so a part of one is no guide.
fn from_a_word(tail: &str) -> Option<&str> {
    let tail = tail.trim_start();
    Some(&tail[tail.find(char::is_whitespace)?..])
}

/// As in TRL: eos is added, and the tokens that the prompt alone starts with too are masked.
pub fn completion(inputs: &Inputs, masks_prompt: bool, recipe: &Recipe) -> Result<Built> {
    inputs.require("completion")?;
    let eos = recipe.special("eos")?;
    let (mut formatted, mut findings) = (None, Vec::new());
    let (prompt, mut ids) = match (inputs.ids("prompt")?, inputs.ids("completion")?) {
        (Some(prompt), Some(completion)) => (prompt.clone(), [prompt, completion].concat()),
        _ => {
            let (tokenizer, prompt) = (recipe.tokenizer()?, inputs.text("prompt")?);
            let completion = inputs.text("completion")?;
            findings.extend(completion.trim().is_empty().then(checks::empty_reply));
            let text = formatted.insert(prompt.to_owned() + completion);
            let encoded = tokenizer.encode(text)?;
            findings.extend(faults(text, &encoded, inputs.source.compares_ids, recipe)?);
            (tokenizer.encode(prompt)?.ids, encoded.ids)
        }
    };
    let prompt = if masks_prompt { prompt } else { Vec::new() };
    let masked = ids.iter().zip(&prompt).take_while(|(one, other)| one == other).count();
    if masked < prompt.len() {
        findings.push(checks::boundary_moved(prompt.last() == Some(&eos)));
    }
    ids.extend((ids.last() != Some(&eos)).then_some(eos));
    let mut sequence =
        Sequence::new(ids, |index| if index < masked { Mark::Masked } else { Mark::Trained });
    sequence.truncate(0..sequence.ids.len(), recipe);
    findings.extend(
        (sequence.marks.last() != Some(&Mark::Trained)).then(|| checks::end_not_trained(true)),
    );
    Ok(Built { formatted, findings, ..sequence.into_built(recipe) })
}

//! Faults in what is trained of a conversation: the replies, their reasoning and their ends.

use super::{Rendered, texts_of, tokens_of};
use crate::data::builders::{Mark, Recipe, checks, prose};
use crate::data::text::template::{Part, REASONING_KEYS, Reply, THINK_TAGS};
use crate::diagnostic::{Code, Diagnostic};

pub(super) fn faults(
    rendered: &Rendered,
    wants_every_reply: bool,
    recipe: &Recipe,
) -> Vec<Diagnostic> {
    let repeats = |reply: &Reply| {
        let tokens = tokens_of(rendered.offsets, &reply.stretches[0]);
        prose::repeated_text(&rendered.sequence.ids[tokens])
    };
    let found = [
        end_not_trained(rendered, recipe),
        unmarked_replies(rendered).filter(|_| wants_every_reply),
        rendered.replies.iter().find_map(|reply| reasoning_dropped(rendered, reply.message?)),
        rendered.replies.iter().find_map(|reply| reasoning_tags(rendered, reply)),
        rendered.replies.iter().find_map(repeats),
    ];
    found.into_iter().flatten().collect()
}

fn end_not_trained(rendered: &Rendered, recipe: &Recipe) -> Option<Diagnostic> {
    let Rendered { sequence, tokenizer, offsets, .. } = rendered;
    let is_stop = |id: &u32| recipe.special.get("eos") == Some(id) || recipe.stops.contains(id);
    let mut ends = Vec::new();
    for reply in rendered.replies {
        let (first, last) = (reply.stretches.first()?, reply.stretches.last()?);
        if !sequence.marks[tokens_of(offsets, &(first.start..last.end))].contains(&Mark::Trained) {
            continue;
        }
        // What the message itself says may end in its end token.
        let ending =
            tokens_of(offsets, &(reply.said_until.saturating_sub(1).max(last.start)..last.end));
        let is_end = |&index: &usize| {
            let (id, (start, end)) = (sequence.ids[index], offsets[index]);
            let is_think_tag = || THINK_TAGS.contains(&&rendered.chat.text[start..end]);
            is_stop(&id) || (tokenizer.is_special(id) && !is_think_tag())
        };
        let candidates: Vec<_> = ending.filter(is_end).collect();
        match candidates.last() {
            None => return Some(checks::end_not_trained(false)),
            Some(&end) if sequence.marks[end] == Mark::Cut => {
                return Some(checks::end_not_trained(true));
            }
            Some(_) => ends.extend(candidates.iter().map(|&index| sequence.ids[index])),
        }
    }
    let end = ends.last().filter(|_| !recipe.stops.is_empty() && !ends.iter().any(is_stop))?;
    let message = format!(
        "its replies end with `{}`, which is not among the tokens that stop generation",
        tokenizer.pieces(&[*end]).concat()
    );
    Some(Diagnostic::new(Code::EosNotTrained, message).help(
        "make it the tokenizer's eos_token, or add it to eos_token_id in generation_config.json",
    ))
}

fn unmarked_replies(rendered: &Rendered) -> Option<Diagnostic> {
    let trained = &rendered.messages()[rendered.conversation.first_trained..];
    let spoken = trained.iter().filter(|message| message["role"] == "assistant").count();
    let marked = rendered.replies.len();
    (rendered.template.has_markers && (1..spoken).contains(&marked)).then(|| {
        let message =
            format!("the template marks only {marked} of its {spoken} replies for training");
        Diagnostic::new(Code::RepliesNotTrained, message)
            .help("move the template's generation markers, or set last_reply_only = true")
    })
}

/// The same reasoning stands under several keys, of which a template writes one.
fn reasoning_dropped(rendered: &Rendered, turn: usize) -> Option<Diagnostic> {
    let said = rendered.chat.said.iter();
    let mut reasoning =
        said.filter(|it| it.message == turn && it.part == Part::Reasoning).peekable();
    (reasoning.peek().is_some() && reasoning.all(|said| said.is_left_out)).then(|| {
        let message = format!("the chat template leaves out the reasoning of message {turn}");
        Diagnostic::new(Code::ReasoningDropped, message).help(
            "use a template that keeps it; if only the last reply's is kept, make a row of each",
        )
    })
}

/// Some templates write a lone tag by design, so only a reply that has tags of its own is judged.
fn reasoning_tags(rendered: &Rendered, reply: &Reply) -> Option<Diagnostic> {
    let turn = reply.message?;
    let message = &rendered.messages()[turn];
    let reasoning = REASONING_KEYS.iter().filter_map(|key| message[key].as_str());
    texts_of(message)
        .chain(reasoning)
        .find(|text| THINK_TAGS.iter().any(|tag| text.contains(tag)))?;
    let text = &rendered.chat.text[reply.heading_start..reply.stretches.last()?.end];
    let [opens, closes] =
        THINK_TAGS.map(|tag| text.match_indices(tag).map(|(at, _)| at).collect::<Vec<_>>());
    let is_sound = match (&opens[..], &closes[..]) {
        ([open], [close]) => open < close,
        ([], []) => true,
        ([], [_]) => reasoning_dropped(rendered, turn).is_some(),
        _ => false,
    };
    let ([open, close], counts) = (THINK_TAGS, [opens.len(), closes.len()]);
    let message = format!(
        "message {turn} is rendered with {} `{open}` and {} `{close}`",
        counts[0], counts[1]
    );
    (!is_sound).then(|| {
        Diagnostic::new(Code::ReasoningTags, message).help(
            "give the reasoning as `reasoning_content` with no tags, or within one pair of them",
        )
    })
}

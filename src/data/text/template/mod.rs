//! Chat templates, rendered as transformers renders them, and where the replies lie in the text.

mod marks;
mod python;
mod render;
mod replies;
mod trace;

use std::ops::Range;
use std::sync::OnceLock;

use minijinja::Value;

pub use python::printed;
pub use render::{ChatTemplate, TemplateSource};
pub use trace::{Part, Said};

use self::marks::{LOOP_END_VARIABLE, Mark, Marked};
use self::python::to_value;
use self::render::Failure;
use self::replies::Finder;
use self::trace::{Anchor, Trace};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::formats::{Datum, Entries};

const MAX_MESSAGES: usize = 1024;
/// Where a message may have its reasoning. The first that it has counts.
pub const REASONING_KEYS: [&str; 3] = ["reasoning_content", "thinking", "reasoning"];
pub const THINK_TAGS: [&str; 2] = ["<think>", "</think>"];

/// A tokenizer's templates. Each is compiled when it is first used.
pub struct ChatTemplates {
    templates: Vec<(TemplateSource, OnceLock<Result<ChatTemplate>>)>,
    /// `bos_token` and the like.
    tokens: Vec<(String, String)>,
}

pub struct Conversation {
    pub messages: Vec<Datum>,
    /// The messages before this one are a prompt, whoever says them.
    pub first_trained: usize,
    pub tools: Option<Datum>,
    /// The row's `chat_template_kwargs`.
    pub variables: Entries,
}

pub struct Chat {
    pub text: String,
    pub replies: Vec<Reply>,
    pub said: Vec<Said>,
    /// The text is the same without the row's tools.
    pub leaves_out_tools: bool,
}

pub struct Reply {
    /// The bytes that are trained on. There is at least one stretch.
    pub stretches: Vec<Range<usize>>,
    /// Its place among the messages, if any of its texts is within it.
    pub message: Option<usize>,
    /// Where the text of the message before it ends, and where its own does.
    pub heading_start: usize,
    pub said_until: usize,
}

impl ChatTemplates {
    pub fn new(sources: Vec<TemplateSource>, tokens: Vec<(String, String)>) -> Self {
        Self { templates: sources.into_iter().map(|it| (it, OnceLock::new())).collect(), tokens }
    }

    fn named(&self, name: &str) -> Option<Result<&ChatTemplate>> {
        let (source, compiled) = self.templates.iter().find(|(source, _)| source.name == name)?;
        let compiled = compiled.get_or_init(|| ChatTemplate::compile(source, &self.tokens));
        Some(compiled.as_ref().map_err(Clone::clone))
    }

    pub fn default(&self) -> Result<&ChatTemplate> {
        let lack =
            if self.templates.is_empty() { "there is none" } else { "none is named `default`" };
        self.named("default").unwrap_or_else(|| Err(render::unusable(lack)))
    }

    /// The one that the row asks for, or else `tool_use` for a row with tools.
    pub fn choose(&self, conversation: &Conversation) -> Result<&ChatTemplate> {
        if let Some(name) = conversation.variables.get("chat_template").and_then(Datum::as_str) {
            let absent = || Err(render::unusable("none has the name that the row asks for"));
            return self.named(name).unwrap_or_else(absent);
        }
        let for_tools = conversation.tools.as_ref().and_then(|_| self.named("tool_use"));
        for_tools.unwrap_or_else(|| self.default())
    }
}

/// A template, with one row's variables.
struct Renderer<'a> {
    template: &'a ChatTemplate,
    /// The last makes the template show where its loop ends.
    variables: Vec<(Value, Value)>,
    ends_with_prompt: bool,
}

impl<'a> Renderer<'a> {
    fn new(template: &'a ChatTemplate, tools: Option<&Datum>, variables: &Entries) -> Self {
        let given = variables.iter().map(|(name, value)| (name[..].into(), to_value(value)));
        let ours = [
            ("tools".into(), to_value(tools.unwrap_or(&Datum::Null))),
            (LOOP_END_VARIABLE.into(), Mark::LoopEnd.written().into()),
        ];
        Self {
            template,
            variables: given.chain(ours).collect(),
            ends_with_prompt: variables.get("add_generation_prompt") == Some(&Datum::Bool(true)),
        }
    }

    fn render(&self, messages: &[Value]) -> std::result::Result<Marked, Failure> {
        let variables = &self.variables[..self.variables.len() - 1];
        let text = self.template.render(messages, variables, self.ends_with_prompt)?;
        Ok(Marked::parse(&text))
    }

    /// A rendering that only serves to find things, and that the template may refuse.
    fn probe(&self, messages: &[Value], adds_prompt: bool) -> Option<Marked> {
        let text = self.template.render(messages, &self.variables, adds_prompt).ok()?;
        Some(Marked::parse(&text))
    }
}

impl ChatTemplate {
    pub fn apply(&self, conversation: &Conversation) -> Result<Chat> {
        let Conversation { messages, first_trained, tools, variables } = conversation;
        if !(1..=MAX_MESSAGES).contains(&messages.len()) {
            let message =
                format!("it has {} messages, and needs 1 to {MAX_MESSAGES}", messages.len());
            return Err(Diagnostic::new(Code::BadRow, message).help("mend the row, or remove it"));
        }
        let renderer = Renderer::new(self, tools.as_ref(), variables);
        let values: Vec<_> = messages.iter().map(to_value).collect();
        let without_tools = || Renderer::new(self, None, variables).render(&values);
        let rendering = renderer.render(&values).map_err(|failure| {
            let fails_alike =
                |count| renderer.render(&values[..count]).err().as_ref() == Some(&failure);
            let culprit = match (1..=values.len()).find(|&count| fails_alike(count)) {
                Some(1) if tools.is_some() && without_tools().is_ok() => "its tools".to_owned(),
                count => name_message(messages, count.unwrap_or(values.len()) - 1),
            };
            self.failed(&failure, &culprit)
        })?;
        let trace = Trace::of(messages, &rendering.text, &renderer);
        let finder = Finder { trace: &trace, renderer: &renderer };
        let replies = match self.has_markers {
            true => marked_replies(&rendering, &trace),
            false => {
                let turns =
                    (0..messages.len()).filter(|&turn| messages[turn]["role"] == "assistant");
                turns.filter(|turn| turn >= first_trained).map(|turn| finder.reply(turn)).collect()
            }
        };
        let in_prompt = trace.anchors.iter().filter(|anchor| anchor.message < *first_trained);
        let prompt_end = in_prompt.map(|anchor| anchor.at).max().unwrap_or(0);
        let replies = replies.into_iter().filter_map(|stretches| Reply::new(stretches, &trace));
        Ok(Chat {
            replies: replies.filter(|reply| reply.stretches[0].start >= prompt_end).collect(),
            leaves_out_tools: tools.is_some()
                && without_tools().is_ok_and(|other| other.text == rendering.text),
            text: rendering.text,
            said: trace.said,
        })
    }

    /// Only the text, of the first `count` messages.
    pub fn text(
        &self,
        conversation: &Conversation,
        count: usize,
        adds_prompt: bool,
    ) -> Result<String> {
        let Conversation { messages, tools, variables, .. } = conversation;
        if count > MAX_MESSAGES {
            return self.apply(conversation).map(|chat| chat.text);
        }
        let mut renderer = Renderer::new(self, tools.as_ref(), variables);
        renderer.ends_with_prompt |= adds_prompt;
        let values: Vec<_> = messages[..count].iter().map(to_value).collect();
        let rendering = renderer.render(&values);
        Ok(rendering.map_err(|failure| self.failed(&failure, "its messages"))?.text)
    }

    fn failed(&self, Failure { reason, line }: &Failure, culprit: &str) -> Diagnostic {
        let place = line.map(|line| format!(" at its line {line},")).unwrap_or_default();
        let message = format!("the chat template fails{place} on {culprit}: {reason}");
        let source = line.and_then(|line| self.source.lines().nth(line - 1)).map(|text| {
            format!("; that line is: {}", text.trim().chars().take(160).collect::<String>())
        });
        Diagnostic::new(Code::BadRow, message)
            .help(format!("mend the row, or use another template{}", source.unwrap_or_default()))
    }
}

/// Messages count from 0, as rows do.
fn name_message(messages: &[Datum], index: usize) -> String {
    format!("message {index}, from `{}`", messages[index]["role"].as_str().unwrap_or_default())
}

/// A template may write one reply in several blocks.
fn marked_replies(rendering: &Marked, trace: &Trace) -> Vec<Vec<Range<usize>>> {
    let mut replies: Vec<Vec<Range<usize>>> = Vec::new();
    for block in rendering.generation_blocks() {
        match replies.last_mut() {
            Some(reply) if trace.is_of_one_message(reply[0].start..block.end) => reply.push(block),
            _ => replies.push(vec![block]),
        }
    }
    replies
}

impl Reply {
    fn new(stretches: Vec<Range<usize>>, trace: &Trace) -> Option<Self> {
        let (start, end) = (stretches.first()?.start, stretches.last()?.end);
        let is_within = |anchor: &&Anchor| anchor.is_within(&(start..end));
        let last = trace.anchors.iter().rfind(is_within);
        let before = trace.anchors.iter().rfind(|anchor| anchor.at <= start && !is_within(anchor));
        Some(Self {
            message: last.map(|anchor| anchor.message),
            heading_start: before.map_or(0, |anchor| anchor.at),
            said_until: last.map_or(start, |anchor| anchor.at),
            stretches,
        })
    }
}

#[cfg(test)]
mod tests;

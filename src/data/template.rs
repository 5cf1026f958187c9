//! Chat templates, rendered as transformers renders them, and where the replies lie in the text.

use std::borrow::Cow;
use std::io;
use std::ops::Range;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Kwargs, Serde};
use minijinja::{Environment, Error, ErrorKind};
use regex::Regex;
use serde::Serialize;
use serde_json::{Value, json, ser::Formatter};

use crate::diagnostic::{Code, Diagnostic, Result, guard};

const FUEL: u64 = 2_000_000;
const MAX_TEXT: usize = 32 << 20;
const MAX_MESSAGES: usize = 1024;
/// Noncharacters, which text never holds, to mark places in the output with.
const OPEN: char = '\u{10fffe}';
const CLOSE: char = '\u{10ffff}';

type Rendered = std::result::Result<String, String>;

pub struct ChatTemplate {
    environment: Environment<'static>,
    /// `bos_token` and the like.
    tokens: Value,
    /// The texts of the special tokens, of which one ends a turn.
    enders: Vec<String>,
    pub has_markers: bool,
}

pub struct Chat {
    pub text: String,
    /// The bytes that are trained on.
    pub replies: Vec<Range<usize>>,
}

impl ChatTemplate {
    pub fn new(
        source: &str,
        tokens: Value,
        enders: Vec<String>,
    ) -> std::result::Result<Self, Box<dyn std::error::Error>> {
        // `{% generation %}` is transformers' own tag. A filter block can stand in for it.
        let tag = Regex::new(r"(\{%[-+]?\s*)(end)?generation(\s*[-+]?%\})")?;
        let source = tag.replace_all(source, |found: &regex::Captures| {
            format!(
                "{}{}{}",
                &found[1],
                found.get(2).map_or("filter generation", |_| "endfilter"),
                &found[3]
            )
        });
        let has_markers = matches!(source, Cow::Owned(_));
        let mut environment = Environment::new();
        environment
            .set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
        environment.set_fuel(Some(FUEL));
        environment
            .set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        environment.add_filter("generation", |text: &str| format!("{OPEN}{text}{CLOSE}"));
        environment.add_filter("tojson", to_json);
        environment.add_function("raise_exception", |message: String| {
            Err::<(), _>(Error::new(ErrorKind::InvalidOperation, message))
        });
        environment.add_function("strftime_now", |format: &str| {
            chrono::Local::now().format(format).to_string()
        });
        environment.add_template_owned("chat", source.into_owned())?;
        Ok(Self { environment, tokens, enders, has_markers })
    }

    /// Messages before `first_trained` are a prompt, whoever says them.
    pub fn apply(
        &self,
        messages: &[Value],
        tools: Option<&Value>,
        first_trained: usize,
    ) -> Result<Chat> {
        let failed = |reason: String| {
            Diagnostic::new(Code::BadRow, format!("the chat template fails on it: {reason}"))
                .help("mend the row's messages, or use another template")
        };
        if messages.len() > MAX_MESSAGES {
            return Err(failed(format!("it has more than {MAX_MESSAGES} messages")));
        }
        let render = |messages: &[Value], prompt| self.render(messages, tools, prompt);
        let marked = render(messages, false).map_err(failed)?;
        let unmarked = |text: String| text.replace([OPEN, CLOSE], "");
        if self.has_markers {
            let prompt =
                render(&messages[..first_trained], false).map_or(0, |text| unmarked(text).len());
            let mut chat = between_markers(&marked);
            chat.replies.retain(|reply| first_trained == 0 || reply.start >= prompt);
            return Ok(chat);
        }
        let turns =
            (first_trained..messages.len()).filter(|&turn| messages[turn]["role"] == "assistant");
        let replies = turns.map(|turn| self.locate(messages, turn, &marked, &render));
        Ok(Chat {
            replies: replies.collect::<std::result::Result<_, _>>().map_err(failed)?,
            text: marked,
        })
    }

    /// A reply runs from the end of its generation prompt to the end of its turn.
    fn locate(
        &self,
        messages: &[Value],
        turn: usize,
        text: &str,
        render: &dyn Fn(&[Value], bool) -> Rendered,
    ) -> std::result::Result<Range<usize>, String> {
        let prefix = |count: usize, prompt| {
            Some(
                render(&messages[..count], prompt)
                    .ok()
                    .filter(|own| count > 0 && text.starts_with(own))?
                    .len(),
            )
        };
        let (start, end) = (prefix(turn, true), prefix(turn + 1, false));
        if let (Some(start), Some(end)) = (start, end)
            && start < end
            && prefix(turn, false) != Some(start)
        {
            return Ok(start..end);
        }
        // Some templates write a turn differently once others follow it. Then see what depends on its content.
        let mut probe = messages.to_vec();
        probe[turn] = json!({"role": "assistant", "content": OPEN});
        let probe = render(&probe, false)?;
        let same = |(one, other): &(u8, u8)| one == other;
        let start =
            text.floor_char_boundary(text.bytes().zip(probe.bytes()).take_while(same).count());
        let said = text.ceil_char_boundary(
            text.len()
                - text[start..].bytes().rev().zip(probe.bytes().rev()).take_while(same).count(),
        );
        let ender = self.enders.iter().find(|ender| text[said..].trim_start().starts_with(*ender));
        let after_ender = ender.map_or(&text[said..], |ender| {
            let rest = &text[said..].trim_start()[ender.len()..];
            rest.strip_prefix('\n').unwrap_or(rest)
        });
        Ok(start..end.unwrap_or(text.len() - after_ender.len()))
    }

    fn render(
        &self,
        messages: &[Value],
        tools: Option<&Value>,
        add_generation_prompt: bool,
    ) -> Rendered {
        #[derive(Serialize)]
        struct Context<'a> {
            messages: &'a [Value],
            tools: Option<&'a Value>,
            add_generation_prompt: bool,
            #[serde(flatten)]
            tokens: &'a Value,
        }
        let context = Context { messages, tools, add_generation_prompt, tokens: &self.tokens };
        let mut out = Capped::default();
        let rendered = guard::catch(|| {
            self.environment
                .get_template("chat")?
                .render_captured_to(Serde(&context), &mut out)
                .map(drop)
        });
        if out.is_full {
            return Err(format!("it gives more than {} MiB of text", MAX_TEXT >> 20));
        }
        rendered?;
        String::from_utf8(out.text).map_err(|error| error.to_string())
    }
}

fn between_markers(marked: &str) -> Chat {
    let (mut chat, mut start) = (Chat { text: String::new(), replies: Vec::new() }, 0);
    for c in marked.chars() {
        match c {
            OPEN => start = chat.text.len(),
            CLOSE => chat.replies.push(start..chat.text.len()),
            _ => chat.text.push(c),
        }
    }
    chat
}

#[derive(Default)]
struct Capped {
    text: Vec<u8>,
    is_full: bool,
}

impl io::Write for Capped {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.is_full |= self.text.len() + bytes.len() > MAX_TEXT;
        if self.is_full { Err(io::ErrorKind::StorageFull.into()) } else { self.text.write(bytes) }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Python's `json.dumps`, which puts a space after each comma and colon and escapes no HTML.
fn to_json(value: minijinja::Value, options: Kwargs) -> std::result::Result<String, Error> {
    struct Spaced<'a>(&'a str, &'a str);

    impl Formatter for Spaced<'_> {
        fn begin_array_value<W: ?Sized + io::Write>(
            &mut self,
            out: &mut W,
            first: bool,
        ) -> io::Result<()> {
            out.write_all(if first { b"" } else { self.0.as_bytes() })
        }

        fn begin_object_key<W: ?Sized + io::Write>(
            &mut self,
            out: &mut W,
            first: bool,
        ) -> io::Result<()> {
            self.begin_array_value(out, first)
        }

        fn begin_object_value<W: ?Sized + io::Write>(&mut self, out: &mut W) -> io::Result<()> {
            out.write_all(self.1.as_bytes())
        }
    }

    let invalid =
        |error: serde_json::Error| Error::new(ErrorKind::InvalidOperation, error.to_string());
    let (mut value, mut out) = (serde_json::to_value(value).map_err(invalid)?, Vec::new());
    if options.get::<Option<bool>>("sort_keys")? == Some(true) {
        value.sort_all_objects();
    }
    let separators = options.get::<Option<Vec<String>>>("separators")?.unwrap_or_default();
    match (options.get::<Option<usize>>("indent")?, &separators[..]) {
        (Some(indent), _) => {
            let indent = vec![b' '; indent.min(64)];
            value.serialize(&mut serde_json::Serializer::with_formatter(
                &mut out,
                serde_json::ser::PrettyFormatter::with_indent(&indent),
            ))
        }
        (None, [comma, colon]) => value
            .serialize(&mut serde_json::Serializer::with_formatter(&mut out, Spaced(comma, colon))),
        (None, _) => value
            .serialize(&mut serde_json::Serializer::with_formatter(&mut out, Spaced(", ", ": "))),
    }
    .map_err(invalid)?;
    let text = String::from_utf8_lossy(&out);
    let escape = |unit: u16| {
        if unit < 0x80 { char::from(unit as u8).to_string() } else { format!("\\u{unit:04x}") }
    };
    Ok(if options.get::<Option<bool>>("ensure_ascii")? == Some(true) {
        text.encode_utf16().map(escape).collect()
    } else {
        text.into_owned()
    })
}

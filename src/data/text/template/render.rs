//! One template, and its rendering of one row's messages.

use std::io;
use std::path::PathBuf;

use minijinja::{Environment, Value};
use regex::{Captures, Regex};

use super::marks::{self, LOOP_END_VARIABLE};
use super::python;
use crate::diagnostic::{Code, Diagnostic, Location, Result, guard};

const NAME: &str = "chat";
const MAX_TEXT: usize = 32 << 20;

pub struct TemplateSource {
    pub name: String,
    pub text: String,
    pub file: PathBuf,
    /// Or else it is one value in `tokenizer_config.json`.
    pub is_whole_file: bool,
}

pub struct ChatTemplate {
    environment: Environment<'static>,
    /// As written, but for its line ends.
    pub source: String,
    /// Whether it has `{% generation %}` blocks.
    pub has_markers: bool,
}

/// Why a rendering failed.
#[derive(Debug, PartialEq)]
pub struct Failure {
    pub reason: String,
    /// The template's.
    pub line: Option<usize>,
}

impl From<minijinja::Error> for Failure {
    fn from(error: minijinja::Error) -> Self {
        let reason = error.detail().map_or_else(|| error.kind().to_string(), str::to_owned);
        Self { reason, line: error.line() }
    }
}

impl ChatTemplate {
    /// `tokens` are `bos_token` and the like.
    pub fn compile(written: &TemplateSource, tokens: &[(String, String)]) -> Result<Self> {
        // Jinja2 reads every line end of a template as LF.
        let source = written.text.replace("\r\n", "\n").replace('\r', "\n");
        let compile = || -> std::result::Result<_, Failure> {
            let (adapted, has_markers) = adapt(&source)
                .map_err(|error| Failure { reason: error.to_string(), line: None })?;
            let mut environment = python::environment()?;
            environment.add_filter("generation", marks::generated);
            environment.add_global("documents", ());
            tokens.iter().for_each(|(name, text)| environment.add_global(name.clone(), text));
            environment.add_template_owned(NAME, adapted)?;
            Ok((environment, has_markers))
        };
        match compile() {
            Ok((environment, has_markers)) => Ok(Self { environment, source, has_markers }),
            Err(Failure { reason, line }) => {
                let place = line.map(|line| format!(" at its line {line}")).unwrap_or_default();
                let mut at = Location {
                    line: line.filter(|_| written.is_whole_file),
                    ..Location::file(&written.file)
                };
                if let Some(text) = line.and_then(|line| source.lines().nth(line - 1)) {
                    at = at.quoting(text, 0..text.len());
                }
                Err(unusable(&format!("it fails{place}: {reason}")).at(&at))
            }
        }
    }

    /// `variables` are all but the messages and `add_generation_prompt`.
    pub fn render(
        &self,
        messages: &[Value],
        variables: &[(Value, Value)],
        add_generation_prompt: bool,
    ) -> std::result::Result<String, Failure> {
        let given = [
            ("messages".into(), messages.iter().cloned().collect()),
            ("add_generation_prompt".into(), add_generation_prompt.into()),
        ];
        let context = Value::from_pairs(variables.iter().cloned().chain(given));
        let mut out = Capped::default();
        let rendered = guard::catch(|| {
            let template = self.environment.get_template(NAME)?;
            Ok::<_, minijinja::Error>(template.render_captured_to(context, &mut out).map(drop))
        });
        let failure = |reason| Failure { reason, line: None };
        if out.is_full {
            return Err(failure(format!("it gives more than {} MiB of text", MAX_TEXT >> 20)));
        }
        rendered.map_err(failure)??;
        String::from_utf8(out.text).map_err(|error| failure(error.to_string()))
    }
}

pub fn unusable(reason: &str) -> Diagnostic {
    Diagnostic::new(Code::BadTokenizer, format!("the chat template cannot be used: {reason}"))
        .help("name a Jinja file as `chat_template` under [tokenizer]")
}

/// Makes the template show where its generation blocks lie, and where its last loop ends.
/// Its text and its line numbers stay as they are. Also says whether it has such blocks.
fn adapt(source: &str) -> std::result::Result<(String, bool), regex::Error> {
    // `{% generation %}` is transformers' own tag. A filter block can stand in for it.
    let generation = Regex::new(r"(\{%[-+]?\s*)(end)?generation(\s*[-+]?%\})")?;
    let mut adapted = generation
        .replace_all(source, |found: &Captures| {
            let tag = found.get(2).map_or("filter generation", |_| "endfilter");
            format!("{}{tag}{}", &found[1], &found[3])
        })
        .into_owned();
    if let Some(loop_end) = Regex::new(r"\{%[-+]?\s*endfor\b")?.find_iter(&adapted).last() {
        // The tag's own end, with its control of whitespace, goes to the `endif`.
        let inserted = format!(" %}}{{{{ {LOOP_END_VARIABLE} }}}}{{% if false %}}{{% endif");
        adapted.insert_str(loop_end.end(), &inserted);
    }
    Ok((adapted, generation.is_match(source)))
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

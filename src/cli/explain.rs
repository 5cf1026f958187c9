//! `shardscope explain`.

use serde_json::json;

use super::{Answer, Context, Outcome};
use crate::diagnostic::{Code, Diagnostic, words};
use crate::view::style::{self, ACCENT, PLAIN};
use crate::view::text::{Line, hanging, line, paragraph, span};

#[derive(clap::Args)]
pub struct Arguments {
    /// A diagnostic's code, such as heads-split [default: list them all]
    code: Option<String>,
}

pub fn run(Arguments { code }: Arguments, context: &Context) -> Outcome {
    let width = context.format.width.min(100);
    let summary = |code: &Code| {
        let head =
            span(format!("{}[{}] ", code.severity(), code.name()), style::of(code.severity()));
        hanging(head, &code.meaning(), PLAIN, width)
    };
    let Some(written) = code else {
        let json = json!({"codes": Code::ALL.iter().map(|code| code.name()).collect::<Vec<_>>()});
        return Ok(Answer {
            text: Code::ALL.iter().flat_map(summary).collect(),
            json,
            ..Answer::default()
        });
    };
    // It may have been copied with its severity: error[heads-split].
    let name =
        written.rsplit('[').next().unwrap_or(&written).trim_end_matches(']').replace('_', "-");
    let code =
        Code::ALL.iter().find(|code| code.name().eq_ignore_ascii_case(&name)).ok_or_else(|| {
            let nearest = words::nearest(&name, Code::ALL.iter().map(|code| code.name()));
            Diagnostic::new(Code::BadArgument, format!("there is no code `{written}`")).help(
                nearest.map_or("`shardscope explain` lists them".to_owned(), |name| {
                    format!("did you mean `{name}`?")
                }),
            )
        })?;
    let (mut text, background) = (summary(code), code.background());
    for block in background.iter().flat_map(|background| &background.paragraphs) {
        text.push(Line::default());
        text.extend(block.iter().flat_map(|part| paragraph(part, PLAIN, width)));
    }
    if let Some(background) = &background {
        text.extend([
            Line::default(),
            line("For example, with the demo's model:", PLAIN),
            Line::default(),
        ]);
        text.extend(background.example.lines().map(|row| line(format!("    {row}"), ACCENT)));
    }
    let paragraphs =
        |all: &[Vec<String>]| words::join(all.iter().map(|lines| lines.join("\n")), "\n\n");
    let json = json!({
        "code": code.name(),
        "severity": code.severity().to_string(),
        "meaning": code.meaning(),
        "background": background.as_ref().map(|background| paragraphs(&background.paragraphs)),
        "example": background.map(|background| background.example),
    });
    Ok(Answer { text, json, ..Answer::default() })
}

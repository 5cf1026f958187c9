//! The user's editor, at a line. No shell comes between.

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;

use crate::diagnostic::Location;

/// Waits until the editor ends, and says why if it failed.
pub fn open(place: &Location) -> Result<(), String> {
    let chosen = ["VISUAL", "EDITOR"].into_iter().flat_map(std::env::var);
    let editor =
        chosen.into_iter().find(|command| !command.trim().is_empty()).unwrap_or("vi".to_owned());
    let words = shlex::split(&editor).unwrap_or_default();
    let (program, editor_flags) = words.split_first().ok_or(format!("`{editor}` is no command"))?;
    // An absolute path cannot be taken for an option.
    let file = std::path::absolute(&place.file).map_err(|error| error.to_string())?;
    let mut command = Command::new(program);
    match command
        .args(editor_flags)
        .args(arguments(program, &file, place.line.unwrap_or(1)))
        .status()
    {
        Ok(status) if status.success() => Ok(()),
        Ok(status) => Err(format!("{program} ended with {status}")),
        Err(error) => Err(format!("cannot start {program}; set EDITOR: {error}")),
    }
}

fn arguments(program: &str, file: &Path, line: usize) -> Vec<OsString> {
    let mut joined = file.as_os_str().to_owned();
    joined.push(format!(":{line}"));
    match program.rsplit('/').next().unwrap_or(program) {
        "code" | "code-insiders" | "codium" | "cursor" => vec!["--goto".into(), joined],
        "hx" | "helix" | "subl" | "zed" => vec![joined],
        _ => vec![format!("+{line}").into(), file.into()],
    }
}

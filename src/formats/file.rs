//! Local files.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use super::unfinished::with_temporary;
use crate::diagnostic::{Code, Diagnostic, Location, Result};

type JsonObject = serde_json::Map<String, serde_json::Value>;

pub fn has_ending(path: &Path, ending: &str) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(ending))
}

pub fn unwritable(path: &Path, error: &io::Error) -> Diagnostic {
    let help = match error.kind() {
        io::ErrorKind::AlreadyExists => "name a new file; none is ever overwritten",
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded | io::ErrorKind::FileTooLarge => {
            "make room on that disk, or name a file on another"
        }
        _ => "name a file in a folder that you may write to",
    };
    Diagnostic::new(Code::BadArgument, format!("cannot write {}: {error}", path.display()))
        .help(help)
}

/// So as not to do all the work first. [`write_new`] does not rely on it.
pub fn check_is_new(path: &Path) -> Result<()> {
    let taken = || unwritable(path, &io::Error::new(io::ErrorKind::AlreadyExists, "File exists"));
    if path.exists() { Err(taken()) } else { Ok(()) }
}

/// Makes a file that does not exist yet, from a temporary one that `fill` writes.
pub fn write_new(path: &Path, fill: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    let failed = |error| unwritable(path, &error);
    check_is_new(path)?;
    let written = with_temporary(path, |file| {
        fill(file.path())?;
        file.persist_noclobber(path).map(drop).map_err(|error| failed(error.error))
    });
    written.map_err(failed)?
}

pub fn write_new_text(path: &Path, text: &str) -> Result<()> {
    write_new(path, |file| std::fs::write(file, text).map_err(|error| unwritable(path, &error)))
}

/// Opens a regular file. A pipe or a device could block for ever, or never end.
pub fn open(path: &Path) -> Result<File> {
    let open = || match path.metadata()?.is_file() {
        true => File::open(path),
        false => Err(io::Error::other("it is not a regular file")),
    };
    open().map_err(|error| Diagnostic::unreadable(path, &error))
}

pub fn read_bytes(path: &Path, max_mib: u64) -> Result<Vec<u8>> {
    let (mut file, mut bytes) = (open(path)?, Vec::new());
    if file.metadata().is_ok_and(|metadata| metadata.len() > max_mib << 20) {
        let message = format!("{} is larger than {max_mib} MiB", path.display());
        return Err(
            Diagnostic::new(Code::OverLimit, message).help("check that it is the right file")
        );
    }
    file.read_to_end(&mut bytes).map_err(|error| Diagnostic::unreadable(path, &error))?;
    Ok(bytes)
}

pub fn read_text(path: &Path, max_mib: u64) -> Result<String> {
    let not_utf8 = |_| Diagnostic::unreadable(path, &io::ErrorKind::InvalidData.into());
    let mut text = String::from_utf8(read_bytes(path, max_mib)?).map_err(not_utf8)?;
    if text.starts_with('\u{feff}') {
        text.remove(0);
    }
    Ok(text)
}

/// A small file that holds one JSON object. A syntax error gets `code`.
pub fn read_json(path: &Path, code: Code) -> Result<JsonObject> {
    read_large_json(path, 16, code)
}

pub fn read_large_json(path: &Path, max_mib: u64, code: Code) -> Result<JsonObject> {
    serde_json::from_str(&read_text(path, max_mib)?).map_err(|error| {
        Diagnostic::new(code, format!("not a valid JSON object: {}", json_reason(&error)))
            .at(&Location::line(path, error.line().max(1)))
            .help("mend the file, or download it again")
    })
}

/// The error's text without its position.
fn json_reason(error: &serde_json::Error) -> String {
    let text = error.to_string();
    text.rsplit_once(" at line ").map_or(text.as_str(), |(reason, _)| reason).to_owned()
}

//! A row's images, videos and audio: whether each has a place in the text, and is there.

use std::path::Path;

use super::texts_of;
use crate::data::builders::{Inputs, Recipe};
use crate::data::images;
use crate::diagnostic::{Code, Diagnostic, words};
use crate::formats::Datum;

/// Each kind's column for several, and then its column for one.
pub const COLUMNS: &[&str] = &["images", "image", "videos", "video", "audios", "audio"];

pub fn faults(inputs: &Inputs, messages: &[Datum], recipe: &Recipe) -> Vec<Diagnostic> {
    let mut faults = Vec::new();
    for &[several, kind] in COLUMNS.as_chunks().0 {
        let parts = messages.iter().flat_map(|message| message["content"].items());
        let parts = parts.filter(|part| part["type"] == kind);
        let column = inputs.form(&[several, kind]);
        let listed = column.and_then(|column| inputs.get(column));
        let listed = listed.map_or(&[][..], |it| it.as_list().unwrap_or(std::slice::from_ref(it)));
        let mut files = listed.iter().chain(parts.clone().filter_map(|part| source_of(part, kind)));
        faults.extend(files.find_map(|file| missing(file, inputs.source.file, recipe)));

        let Some(column) = column else { continue };
        let tag = format!("<{kind}>");
        let tags: usize =
            messages.iter().flat_map(texts_of).map(|it| it.matches(&tag).count()).sum();
        let places = tags + parts.clone().filter(|part| source_of(part, kind).is_none()).count();
        // TRL puts all images before the first prompt, if that is plain text.
        let is_implied = places == 0
            && inputs.get("conversations").is_none()
            && messages.iter().any(|it| it["role"] == "user" && it["content"].is_text());
        // Some rows list the files that their parts name too.
        if ![places, tags + parts.count()].contains(&listed.len()) && !is_implied {
            let places = words::count(places, &format!("{kind} placeholder"));
            let message = format!("it has {places}, but {} in `{column}`", listed.len());
            faults.push(
                Diagnostic::new(Code::MediaCount, message).help("give each file one placeholder"),
            );
        }
    }
    faults
}

/// A part that names its own file is no placeholder.
fn source_of<'a>(part: &'a Datum, kind: &str) -> Option<&'a Datum> {
    [kind, "path", "url"].into_iter().map(|key| &part[key]).find(|source| !source.is_null())
}

fn missing(file: &Datum, data_file: &Path, recipe: &Recipe) -> Option<Diagnostic> {
    // `datasets` keeps a file's name beside its bytes.
    let has_no_bytes = file.get("bytes").is_some_and(Datum::is_null);
    let name = if has_no_bytes { file["path"].as_str() } else { file.as_str() }?;
    let is_path = !name.contains("://") && !name.starts_with("data:") && name.len() < 1024;
    (is_path && images::locate(name, data_file, &recipe.folder).is_none()).then(|| {
        Diagnostic::new(Code::MediaMissing, format!("there is no file `{name}`")).help(
            "it is looked for from the data's folder, the one above, the config's and this one",
        )
    })
}

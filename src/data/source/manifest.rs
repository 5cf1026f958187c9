//! What a folder says of its own files: `save_to_disk`'s JSON, a dataset's card, and shards' names.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use glob::{MatchOptions, Pattern};
use regex::Regex;
use serde_json::Value as Json;

use super::bad_file;
use super::folder::{TRAIN, ambiguous, no_training_split};
use crate::diagnostic::{Code, Diagnostic, Location, Result, words};
use crate::formats::{self, Touched};

/// The training files among `files`, if the folder declares its splits.
pub fn declared_split(
    folder: &Path,
    files: &[PathBuf],
    touched: &Touched,
) -> Result<Option<Vec<PathBuf>>> {
    if let Some(splits) = listed(&folder.join("dataset_dict.json"), "splits", touched) {
        let splits: Vec<_> = splits.iter().filter_map(Json::as_str).collect();
        let inside = folder.join(training_split(folder, &splits)?);
        return Ok(Some(files.iter().filter(|file| file.starts_with(&inside)).cloned().collect()));
    }
    let subsets = subsets_of_card(&folder.join("README.md"), touched)?;
    let Some(subset) = choose_subset(folder, &subsets, files)? else { return Ok(None) };
    let splits = patterns_by_split(subset);
    let chosen = training_split(folder, &Vec::from_iter(splits.keys().copied()))?;
    Ok(Some(matching(folder, subset, &splits[chosen], files)))
}

/// The list under `key`, if there is such a file and it has one.
fn listed(file: &Path, key: &str, touched: &Touched) -> Option<Vec<Json>> {
    touched.add(file);
    formats::read_json(file, Code::BadFile).ok()?.get(key)?.as_array().cloned()
}

fn training_split<'a>(folder: &Path, splits: &[&'a str]) -> Result<&'a str> {
    match splits {
        [only] => Ok(only),
        _ if splits.contains(&TRAIN) => Ok(TRAIN),
        _ => Err(no_training_split(folder, splits)),
    }
}

/// The `configs` in the YAML at the top of a card.
fn subsets_of_card(card: &Path, touched: &Touched) -> Result<Vec<Json>> {
    touched.add(card);
    let text = formats::read_text(card, 16).unwrap_or_default();
    let header = text.trim_start().strip_prefix("---").and_then(|rest| rest.split("\n---").next());
    let Some(header) = header.filter(|header| header.contains("\nconfigs:")) else {
        return Ok(Vec::new());
    };
    let header: Json = serde_saphyr::from_str(header).map_err(|error| {
        let reason = error.to_string();
        bad_file(card, format!("its YAML is not valid: {}", reason.lines().next().unwrap_or("")))
    })?;
    Ok(header["configs"].as_array().cloned().unwrap_or_default())
}

/// `None` if the files' names decide. Often only one subset of several has been downloaded.
fn choose_subset<'a>(
    folder: &Path,
    subsets: &'a [Json],
    files: &[PathBuf],
) -> Result<Option<&'a Json>> {
    let is_default = |it: &&Json| it["default"] == true || it["config_name"] == "default";
    let has_files = |subset: &&Json| {
        let patterns = patterns_by_split(subset).into_values().flatten().collect::<Vec<_>>();
        !matching(folder, subset, &patterns, files).is_empty()
    };
    let present: Vec<_> = subsets.iter().filter(has_files).collect();
    match (present.iter().copied().find(is_default), &present[..]) {
        (Some(subset), _) | (None, &[subset]) => Ok(Some(subset)),
        (None, []) if subsets.len() < 2 || files.len() < 2 => Ok(None),
        (None, _) => {
            let names = subsets.iter().filter_map(|it| it["config_name"].as_str()).take(8);
            let (folder, names) = (folder.display(), words::join(names, ", "));
            Err(ambiguous(format!("the README.md of {folder} lists subsets: {names}")))
        }
    }
}

/// `data_files` is a pattern, a list of them, or a list of splits that each have those.
fn patterns_by_split(subset: &Json) -> BTreeMap<&str, Vec<&str>> {
    fn one_or_many(value: &Json) -> &[Json] {
        value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
    }
    let mut splits = BTreeMap::<_, Vec<_>>::new();
    for entry in one_or_many(&subset["data_files"]).iter().filter(|entry| !entry.is_null()) {
        let patterns = one_or_many(entry.get("path").unwrap_or(entry));
        let split = splits.entry(entry["split"].as_str().unwrap_or(TRAIN)).or_default();
        split.extend(patterns.iter().filter_map(Json::as_str));
    }
    splits
}

fn matching(folder: &Path, subset: &Json, patterns: &[&str], files: &[PathBuf]) -> Vec<PathBuf> {
    let base = folder.join(subset["data_dir"].as_str().unwrap_or_default());
    let options = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
    let mut found = Vec::new();
    for pattern in patterns.iter().flat_map(|text| Pattern::new(text.trim_start_matches("./"))) {
        let matches = |name: &Path| pattern.matches_path_with(name, options);
        found.extend(files.iter().filter(|file| file.strip_prefix(&base).is_ok_and(matches)));
    }
    found.into_iter().cloned().collect()
}

/// Where `save_to_disk` has written, its list of shards holds. An earlier save may have left others.
pub fn follow_saved_lists(files: Vec<PathBuf>, touched: &Touched) -> Result<Vec<PathBuf>> {
    let mut current = Vec::new();
    for together in files.chunk_by(|one, other| one.parent() == other.parent()) {
        let state = together[0].with_file_name("state.json");
        let is_arrow = together.iter().any(|file| formats::has_ending(file, "arrow"));
        let saved = is_arrow.then(|| listed(&state, "_data_files", touched));
        let Some(saved) = saved.flatten() else {
            current.extend_from_slice(together);
            continue;
        };
        for name in saved.iter().filter_map(|shard| shard["filename"].as_str()) {
            let shard = state.with_file_name(name);
            if shard.parent() != state.parent() || !shard.exists() {
                let message = format!("it lists the shard {name}, which is not there");
                return Err(bad_file(&state, message).help("copy or save the dataset again"));
            }
            current.push(shard);
        }
    }
    Ok(current)
}

/// Goes by names such as `train-00001-of-00008.parquet`.
pub fn missing_shards(folder: &Path, files: &[PathBuf]) -> Option<Diagnostic> {
    let numbered = Regex::new(r"^(.*\D)(\d+)-of-(\d+)").ok()?;
    let mut present = BTreeMap::<_, HashSet<_>>::new();
    for found in files.iter().filter_map(|file| numbered.captures(file.to_str()?)) {
        let (_, [start, number, count]) = found.extract();
        present.entry((start, count.parse::<usize>().ok()?)).or_default().insert(number);
    }
    let ((_, count), numbers) = present.iter().find(|((_, count), it)| it.len() < *count)?;
    let message = format!("by their names there are {count} shards, but {} here", numbers.len());
    let fault = Diagnostic::new(Code::ShardsMissing, message).at(&Location::file(folder));
    Some(
        fault.help("fetch the others; without them, rows and steps are not those of the whole set"),
    )
}

//! Checks against `AutoTokenizer`'s answers.

use std::path::Path;

use serde_json::Value;

use super::*;
use crate::formats::{Repo, Touched};
use crate::testing::{cases, fixture, folder, typed};

fn write(case: &Value) -> tempfile::TempDir {
    let folder = folder(&[]);
    let vocabulary = fixture(&format!("tokenizers/{}.json", case["vocabulary"].as_str().unwrap()));
    std::fs::copy(vocabulary, folder.path().join("tokenizer.json")).unwrap();
    for (name, content) in case["files"].as_object().unwrap() {
        std::fs::write(folder.path().join(name), content.to_string()).unwrap();
    }
    folder
}

fn load(folder: &Path, written: &str) -> Tokenizer {
    let touched = Touched::default();
    let repo = Repo::find(folder, written, &touched).unwrap();
    Tokenizer::load(&TokenizerFiles::find(&repo, false).unwrap()).unwrap()
}

fn ids(tokenizer: &Tokenizer, case: &Value) -> Vec<Vec<u32>> {
    let texts: Vec<String> = typed(&case["texts"]);
    texts.iter().map(|text| tokenizer.encode(text).unwrap().ids).collect()
}

#[test]
fn a_folder_tokenizes_as_auto_tokenizer_does() {
    for case in cases("tokenizers/cases.jsonl", |_| true) {
        let (tokenizer, files) = (load(write(&case).path(), "."), &case["files"]);
        assert_eq!(ids(&tokenizer, &case), typed::<Vec<Vec<u32>>>(&case["ids"]), "{files}");
        assert_eq!(serde_json::json!(tokenizer.special), case["special"], "{files}");
        assert_eq!(tokenizer.padding_side == Side::Left, case["padding_side"] == "left", "{files}");
    }
}

#[test]
fn a_file_that_is_named_itself_is_followed_and_a_class_says_where_it_departs() {
    let all = cases("tokenizers/cases.jsonl", |_| true);
    let of_class = |name: &str| {
        let mut all = all.iter();
        all.find(|case| case["files"]["tokenizer_config.json"]["tokenizer_class"] == name).unwrap()
    };
    let (plain, gpt2) = (of_class("PreTrainedTokenizerFast"), of_class("GPT2Tokenizer"));
    let folder = write(gpt2);
    let as_written = ids(&load(folder.path(), "tokenizer.json"), gpt2);
    assert_eq!(as_written, typed::<Vec<Vec<u32>>>(&plain["ids"]));

    let (text, by_class) = (gpt2["texts"][0].as_str().unwrap(), load(folder.path(), "."));
    assert_eq!(by_class.departs_from_file(text, &ids(&by_class, gpt2)[0], true), Some(0));
}

#[test]
fn words_that_are_known_give_what_the_library_gives_for_the_whole_text() {
    const PARTS: &str =
        " | | | | |  |\n|\t|\u{a0}|\u{1}|\u{200b}|\u{301}|Fog|fog|é|東|17|00|'s|.|<s>|<turn>";
    let (parts, mut random) = (Vec::from_iter(PARTS.split('|')), fastrand::Rng::with_seed(3));
    let mut fast_pipelines = 0;
    for case in cases("tokenizers/cases.jsonl", |_| true) {
        let tokenizer = load(write(&case).path(), ".");
        fast_pipelines += usize::from(tokenizer.encoder.known_words.is_some());
        for _ in 0..300 {
            let text: String = (0..12).map(|_| parts[random.usize(..parts.len())]).collect();
            let [bare, whole] =
                [false, true].map(|adds| tokenizer.encoder.library.encode(&text[..], adds));
            let (bare, whole) = (bare.unwrap(), whole.unwrap());
            let (ids, offsets) = tokenizer.encode_with_offsets(&text).unwrap();
            assert_eq!((&ids[..], &offsets[..]), (bare.get_ids(), bare.get_offsets()), "{text:?}");
            let Encoded { ids, body } = tokenizer.encode(&text).unwrap();
            assert_eq!((&ids[..], body), (whole.get_ids(), encoder::body_of(&whole)), "{text:?}");
        }
    }
    assert!(fast_pipelines > 10);
}

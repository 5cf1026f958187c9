use std::path::Path;

use super::*;
use crate::diagnostic::{Located, Problems, Result};

fn document(text: &str, overrides: &[&str]) -> Result<Value> {
    let mut root = parse(Path::new("run.toml"), text)?;
    overrides.iter().try_for_each(|text| text.parse::<Override>()?.apply(&mut root))?;
    Ok(root)
}

fn read<T: FromValue>(root: &Value, path: &[&str]) -> Result<T> {
    let value = path.iter().fold(root, |value, part| match &value.kind {
        Kind::List(items) => &items[part.parse::<usize>().unwrap()],
        _ => &value.entries().unwrap().iter().find(|entry| entry.key == *part).unwrap().value,
    });
    T::from_value(value)
}

#[test]
fn values_know_their_line_through_a_bom_and_crlf() {
    let root = document("\u{feff}a = 1\r\n\r\n[b]\r\nc = 1_000\r\n", &[]).unwrap();
    let c: Located<usize> = read(&root, &["b", "c"]).unwrap();
    assert_eq!((c.value, c.at.to_string().as_str()), (1000, "run.toml:4"));
    let excerpt = c.at.excerpt.unwrap();
    assert_eq!(&excerpt.text[excerpt.span], "1_000");
}

#[test]
fn a_syntax_error_has_its_line() {
    let error = document("a = 1\n[mesh", &[]).unwrap_err();
    assert_eq!((error.code(), error.location.unwrap().line), ("config-syntax", Some(2)));
}

#[test]
fn an_unknown_key_gets_a_suggestion() {
    let (root, mut problems) = (document("\nsheed = 1", &[]).unwrap(), Problems::default());
    root.section(&["seed", "shuffle"], &mut problems).unwrap();
    assert_eq!(problems[0].to_string(), "error[unknown-key] run.toml:2: unknown key `sheed`");
    assert_eq!(problems[0].help.as_deref(), Some("did you mean `seed`?"));
}

#[test]
fn a_value_of_the_wrong_type_is_quoted_back() {
    let error = read::<usize>(&document("n = \"8\"", &[]).unwrap(), &["n"]).unwrap_err();
    assert_eq!(error.message, "expected a whole number, 0 or more, found the text \"8\"");
}

#[test]
fn overrides_reach_tables_lists_and_quoted_keys() {
    let sets = ["task.b.path=x.jsonl", "task.0.n=3", "plan.\"a.b\".m=[1,-1]"];
    let root = document("[[task]]\nname = 'a'\n[[task]]\nname = 'b'", &sets).unwrap();
    assert_eq!(read::<String>(&root, &["task", "1", "path"]).unwrap(), "x.jsonl");
    assert_eq!(read::<usize>(&root, &["task", "0", "n"]).unwrap(), 3);
    assert_eq!(read::<Vec<i64>>(&root, &["plan", "a.b", "m"]).unwrap(), [1, -1]);
    assert_eq!(document("task = []", &["task.0.n=1"]).unwrap_err().code(), "bad-argument");
}

//! Values that Python holds and strict JSON does not.

use super::*;

/// As Python's `json.dumps` writes them, so that NaN equals itself.
fn written(data: &Dataset) -> Vec<String> {
    (0..data.len()).map(|row| Datum::from(data.row(row).unwrap()).to_string()).collect()
}

#[test]
fn parquet_cells_are_what_pyarrow_gives() {
    let [data, want] = ["cells.parquet", "cells.expected.jsonl"]
        .map(|name| open(&fixture("files").join(name), WHOLE).unwrap());
    assert_eq!(written(&data), written(&want));
}

#[test]
fn pythons_json_is_read_and_saved_unchanged() {
    let line = r#"{"text_a":"é","a":NaN,"b":[-Infinity,1e+21,2.0],"c":1180591620717411303424}"#;
    let (folder, data) = with_file("t.jsonl", line, WHOLE);
    let data = data.unwrap();
    assert_eq!(written(&data), [line]);
    for target in ["out.jsonl", "out.pkl"].map(|name| folder.path().join(name)) {
        data.save(&[0].into(), &target, &Default::default()).unwrap();
        let saved = written(&open(&target, WHOLE).unwrap()).concat();
        assert!(saved.contains(&line[line.find("\"a\"").unwrap()..line.len() - 1]), "{saved}");
    }
}

#[test]
fn a_parquet_page_that_fails_its_checksum_is_a_fault() {
    let mut bytes = std::fs::read(fixture("files/cells.parquet")).unwrap();
    // The first is in the page, and the others are in its statistics.
    let at = memchr::memmem::find(&bytes, &0.1f32.to_le_bytes()).unwrap();
    bytes[at] ^= 1;
    let fault = with_file("t.parquet", bytes, WHOLE).1.unwrap().row(0).unwrap_err();
    assert!(fault.message.contains("checksum"), "{}", fault.message);
}

#[test]
fn a_json_file_that_holds_no_rows_is_named_for_what_it_is() {
    for (text, cause) in [
        ("{\"zero_optimization\": {\"stage\": 3}}", "DeepSpeed"),
        ("// rows\n[{\"x\": 1}]", "comment"),
    ] {
        assert!(with_file("t.json", text, WHOLE).1.unwrap_err().message.contains(cause));
    }
}

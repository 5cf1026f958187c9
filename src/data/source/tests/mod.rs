use std::io::Write;

use serde_json::{Value, json};

use super::*;
use crate::formats::{Datum, Touched};
use crate::testing::{fixture, folder};

mod folders;
mod values;

const WHOLE: ReadOptions = ReadOptions {
    no_header: false,
    separator: None,
    all_text: false,
    keeps_blank_lines: false,
    head_only: false,
};

fn open(path: &Path, options: ReadOptions) -> Result<Dataset> {
    Dataset::open(&Shards::find(path, &Touched::default())?, options)
}

fn with_file(
    name: &str,
    bytes: impl AsRef<[u8]>,
    options: ReadOptions,
) -> (tempfile::TempDir, Result<Dataset>) {
    let folder = folder(&[]);
    std::fs::write(folder.path().join(name), bytes).unwrap();
    let data = open(&folder.path().join(name), options);
    (folder, data)
}

fn as_json(row: Row) -> Value {
    Datum::from(row).to_json()
}

/// Each row, or the line of its fault.
fn rows(data: &Dataset) -> Value {
    (0..data.len())
        .map(|row| data.row(row).map_or_else(|fault| json!(fault.location.unwrap().line), as_json))
        .collect()
}

fn read(name: &str, bytes: impl AsRef<[u8]>) -> Value {
    rows(&with_file(name, bytes, WHOLE).1.unwrap())
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn bzip2(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = bzip2::write::BzEncoder::new(Vec::new(), bzip2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn rows_and_lines_survive_any_mix_of_bom_crlf_and_blank_lines() {
    let mut random = fastrand::Rng::with_seed(2);
    for _ in 0..20 {
        let (mut text, mut lines) = (["", "\u{feff}"][random.usize(..2)].to_owned(), Vec::new());
        for line in 1..random.usize(1..60) {
            // Long lines, so that rows and blanks straddle the reader's blocks.
            text += &" ".repeat(random.usize(..30_000) * random.usize(..2));
            if random.bool() {
                text += &format!("{{\"line\": {line}}}");
                lines.push(line);
            }
            text += ["\n", "\r\n"][random.usize(..2)];
        }
        let file = with_file("t.jsonl", if random.bool() { text.trim_end() } else { &text }, WHOLE)
            .1
            .unwrap();
        assert_eq!((0..file.len()).filter_map(|row| file.line(row)).collect::<Vec<_>>(), lines);
        assert_eq!(rows(&file), lines.iter().map(|line| json!({"line": line})).collect::<Value>());
    }
}

#[test]
fn one_table_reads_alike_however_it_was_saved() {
    let want = json!([{"text": "a, \"b\";\nc", "n": 1, "zip": "007"}, {"text": "é", "n": null, "zip": "12"}]);
    let lines = format!("{}\n{}\n", want[0], want[1]);
    for (name, bytes) in [
        ("t.JSONL.GZ", gzip(lines.as_bytes())),
        ("t.jsonl.zst", zstd::encode_all(lines.as_bytes(), 0).unwrap()),
        ("t.jsonl.bz2", bzip2(lines.as_bytes())),
        ("t.json", lines.clone().into()),
        ("t.json", format!("\u{feff} {want:#}\n").into()),
        ("t.json", want.to_string().into()),
        ("t.jsonl", format!("{want:#}").into()),
        ("t.jsonl", want.to_string().into()),
        ("t.csv", "text,n,zip\n\"a, \"\"b\"\";\nc\",1,007\né,,12".into()),
        ("t.csv", "\u{feff}Report, final;;\r\n\r\ntext; n;zip\r\n\"a, \"\"b\"\";\nc\";1;007\r\n;;\r\né;;12\r\n".into()),
        ("t.csv", "sep=|\ntext|n|zip\n\"a, \"\"b\"\";\nc\"|1|\"007\"\né||12\n\n".into()),
        ("t.tsv", "text, n, zip, \n\"a, \"\"b\"\";\nc\", 1, \"007\", \né, , 12, ".into()),
        ("t.tsv.gz", gzip("text\tn\tzip\n\"a, \"\"b\"\";\nc\"\t1\t007\né\t\t12\n".as_bytes())),
    ] {
        assert_eq!(read(name, &bytes), want, "{}", String::from_utf8_lossy(&bytes));
    }
    assert_eq!(read("t.txt", "one\r\n\r\n two \n"), json!([{"text": "one"}, {"text": " two "}]));
}

#[test]
fn what_is_odd_about_a_table_is_noted_at_its_line() {
    for (text, want) in [
        ("x;y\n1;2\n3;4\n5;6\nTotal;12", "mixed-column 5"),
        ("x;y\n1;2,5", "mixed-column 2"),
        ("x;y\n1;2\n3;(4)", "mixed-column 3"),
        ("Sales\nx,y\n1,2", "title-rows 1"),
        ("a,1\nb,0", "no-header 1"),
    ] {
        let notes: Vec<_> = with_file("t.csv", text, WHOLE)
            .1
            .unwrap()
            .notes()
            .map(|note| format!("{} {}", note.code(), note.location.unwrap().line.unwrap()))
            .collect();
        assert_eq!(notes, [want]);
    }
    for (name, text) in
        [("t.tsv", "text\na, b\nc, d"), ("t.csv", "text\n\"a, b\"\nc; d\ne; f\ng; h")]
    {
        assert_eq!(read(name, text)[0], json!({"text": "a, b"}));
    }
    let given = with_file(
        "t.csv",
        "a;b\n1.50;2",
        ReadOptions { separator: Some(';'), all_text: true, ..WHOLE },
    )
    .1
    .unwrap();
    assert_eq!(rows(&given), json!([{"a": "1.50", "b": "2"}]));
    assert!(
        with_file("t.json", "{\n\"data\": []\n}", WHOLE)
            .1
            .unwrap_err()
            .message
            .contains("one JSON object")
    );
}

#[test]
fn a_valid_table_is_not_taken_for_an_odd_one() {
    for (text, want) in [
        ("n,text\n1,\"Hi\nyou, there\"", json!([{"n": 1, "text": "Hi\nyou, there"}])),
        ("text,\nfoo,\nbar,", json!([{"text": "foo"}, {"text": "bar"}])),
        ("n,text\r\n1,\"a\r\nb\"\r\n", json!([{"n": 1, "text": "a\r\nb"}])),
        ("n,text\r1,a\r2,b\r", json!([{"n": 1, "text": "a"}, {"n": 2, "text": "b"}])),
        ("a,b\nTrue,true\nFALSE,no", json!([{"a": true, "b": "true"}, {"a": false, "b": "no"}])),
        ("a,a,a_1\n1,2,3", json!([{"a": 1, "a_1": 2, "a_1_2": 3}])),
        ("x,y,z\n-.5,+1,nan", json!([{"x": -0.5, "y": 1, "z": "nan"}])),
    ] {
        assert_eq!(read("t.csv", text), want);
    }
}

#[test]
fn stray_quotes_lose_no_rows() {
    let texts = [
        "\"Open and never shut",
        "plain",
        "\"Title\" and more",
        "\"pairs by chance",
        "with this\"",
        "\"open at the end",
    ];
    let file: String = texts.iter().map(|text| format!("{text}\t1\n")).collect();
    let data = with_file("t.tsv", file, ReadOptions { no_header: true, ..WHOLE }).1.unwrap();
    assert_eq!(rows(&data), texts.iter().map(|text| json!({"0": text, "1": 1})).collect::<Value>());
    assert_eq!(data.notes().map(|note| note.code()).collect::<Vec<_>>(), ["stray-quotes"]);
}

#[test]
fn a_bad_row_keeps_its_number_and_names_its_line() {
    let (good, deep) = (json!({"x": 1}), "[".repeat(100_000));
    assert_eq!(
        read("t.jsonl", format!("{good}\n\n{{\"x\": [é\n[1]\n{{\"x\": {deep}\n{good}")),
        json!([good, 3, 4, 5, good])
    );
    assert_eq!(read("t.json", format!("[\n{{\n\"x\": oops}},\n7,\n{good}]")), json!([3, 4, good]));
    assert_eq!(
        read("t.csv", b"x,y\n1,2\n3\n\xff,5\n6,7,8\n9,0\n9,0").as_array().unwrap()[1..4],
        [3, 4, 5]
    );
}

#[test]
fn what_arrow_and_parquet_hold_is_read_in_any_order() {
    let want = |n: usize| {
        let text = (!n.is_multiple_of(5)).then(|| format!("row {}", n % 3));
        json!({"n": n, "text": text, "x": vec![json!({"v": (n % 4) as f64 / 2.0}); n % 3]})
    };
    for name in ["rows.parquet", "rows.feather", "rows"] {
        let data = open(&fixture("files").join(name), WHOLE).unwrap();
        assert_eq!(data.len(), 1300);
        for row in [1299, 600, 1100, 1099].into_iter().chain(0..1300) {
            assert_eq!(as_json(data.row(row).unwrap()), want(row), "{name}");
        }
    }
}

#[test]
fn an_arrow_stream_may_replace_its_dictionary() {
    use arrow_array::{ArrayRef, DictionaryArray, RecordBatch, types::Int8Type};

    let words = ["fog", "fog", "tide", "tide", "fog"];
    let batches = words.map(|word| {
        let column: ArrayRef = std::sync::Arc::new(DictionaryArray::<Int8Type>::from_iter([word]));
        RecordBatch::try_from_iter([("text", column)]).unwrap()
    });
    let mut writer =
        arrow_ipc::writer::StreamWriter::try_new(Vec::new(), &batches[0].schema()).unwrap();
    batches.iter().for_each(|batch| writer.write(batch).unwrap());
    let want: Value = words.iter().map(|word| json!({"text": word})).collect();
    let bytes = writer.into_inner().unwrap();
    assert_eq!(read("t.arrow", bytes), want);
}

#[test]
fn pickled_examples_are_pythons_and_survive_saving() {
    for (name, protocol) in ["examples", "examples_numpy"]
        .into_iter()
        .flat_map(|name| [2, 4, 5].map(|protocol| (name, protocol)))
    {
        let want: Value = serde_json::from_slice(
            &std::fs::read(fixture(&format!("files/{name}.expected.json"))).unwrap(),
        )
        .unwrap();
        let data = open(&fixture(&format!("files/{name}.p{protocol}.pkl")), WHOLE).unwrap();
        let folder = folder(&[]);
        assert_eq!(rows(&data), want);
        for target in ["out.pkl", "out.jsonl"].map(|name| folder.path().join(name)) {
            let save =
                || data.save(&(0..data.len() as u32).collect(), &target, &Default::default());
            assert!(save().is_ok() && save().is_err(), "the second must not overwrite the first");
            assert_eq!(rows(&open(&target, WHOLE).unwrap()), want);
        }
    }
}

#[test]
fn columns_are_not_lost_for_want_of_a_meta_to_put_them_in() {
    let folder = folder(&[("t.jsonl", r#"{"text_a": "a", "meta": "b", "other": 1}"#)]);
    let data = open(&folder.path().join("t.jsonl"), WHOLE).unwrap();
    let refused =
        data.save(&[0].into(), &folder.path().join("t.pkl"), &Default::default()).unwrap_err();
    assert!(refused.message.contains("`meta`") && !folder.path().join("t.pkl").exists());
}

#[test]
fn a_pickle_is_never_run_and_cannot_blow_up() {
    let doubling = b"h\x01h\x01\x86q\x010".repeat(40);
    for (item, reason) in [
        (&b"cos\ngetcwd\n)R"[..], "never done"),
        (b"]q\x01h\x01a", "holds itself"),
        (&[b"Nq\x010", &doubling[..], b"h\x01"].concat(), "larger than"),
    ] {
        let data = with_file("t.pkl", [b"\x80\x02]", item, b"a."].concat(), WHOLE).1.unwrap();
        assert!(data.row(0).unwrap_err().message.contains(reason), "{reason}");
    }
}

#[test]
fn megatrons_pair_is_found_by_either_file_or_their_prefix() {
    let folder = folder(&[]);
    let counts = [2u64, 3].map(u64::to_le_bytes).concat();
    let tables = [
        [2i32, 1].map(i32::to_le_bytes).concat(),
        [0i64, 4, 0, 1, 2].map(i64::to_le_bytes).concat(),
    ]
    .concat();
    std::fs::write(
        folder.path().join("c.idx"),
        [b"MMIDIDX\0\0\x01\0\0\0\0\0\0\0\x08", &counts[..], &tables].concat(),
    )
    .unwrap();
    std::fs::write(folder.path().join("c.bin"), [7u16, 50256, 9].map(u16::to_le_bytes).concat())
        .unwrap();
    for name in ["c", "c.bin", "c.idx", "c.*", ""] {
        assert_eq!(
            rows(&open(&folder.path().join(name), WHOLE).unwrap()),
            json!([{"text": [7, 50256]}, {"text": [9]}]),
            "{name}"
        );
    }
}

#[test]
fn a_head_holds_only_whole_rows() {
    let data = with_file(
        "t.jsonl",
        "{\"x\": \"some words\"}\n".repeat(30_000),
        ReadOptions { head_only: true, ..WHOLE },
    )
    .1
    .unwrap();
    assert!((1000..30_000).contains(&data.len()) && data.row(data.len() - 1).is_ok());
}

#[test]
fn a_file_rewritten_in_place_is_not_misread() {
    for (name, bytes) in [
        ("t.jsonl", "{\"x\": 1}\n{\"x\": 2}\n".into()),
        ("t.parquet", std::fs::read(fixture("files/rows.parquet")).unwrap()),
    ] {
        let (_folder, data) = with_file(name, bytes, WHOLE);
        let data = data.unwrap();
        std::fs::write(data.file_of(0), "{\"x\": 7}\n").unwrap();
        assert!(data.row(0).unwrap_err().message.contains("changed while"));
    }
}

#[test]
fn a_file_that_unpacks_without_end_is_refused() {
    let zeros = zstd::encode_all(&[0; 1 << 20][..], 0).unwrap().repeat(4096);
    assert_eq!(with_file("t.jsonl.zst", zeros, WHOLE).1.unwrap_err().code(), "over-limit");
}

#[test]
fn a_file_cut_short_says_so_and_a_damaged_one_never_panics() {
    let mut random = fastrand::Rng::with_seed(5);
    let stored = |name: &'static str| (name, std::fs::read(fixture("files").join(name)).unwrap());
    let array = ("t.json", b"[{\"a\": \"\\\"]\"},\n{\"a\": [2]}]".to_vec());
    for (name, bytes) in [
        stored("examples.p2.pkl"),
        stored("examples_numpy.p5.pkl"),
        stored("rows.parquet"),
        array,
        ("t.jsonl.gz", gzip(b"{}\n{}")),
    ] {
        let cut = with_file(name, &bytes[..bytes.len() - 1], WHOLE).1;
        assert_eq!(
            cut.map_or_else(|error| error.code(), |data| data.notes().next().unwrap().code()),
            "bad-file",
            "{name}"
        );
        for _ in 0..150 {
            let mut damaged = bytes.clone();
            damaged[random.usize(..bytes.len())] = random.u8(..);
            with_file(name, damaged, WHOLE)
                .1
                .iter()
                .for_each(|data| (0..data.len().min(3)).for_each(|row| drop(data.row(row))));
        }
    }
}

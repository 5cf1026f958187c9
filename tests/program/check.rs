use super::*;

const TWO: &str = "{\"x\": [1, 2]}\n{\"x\": [3, 4]}\n";

/// `config` starts on line 2.
fn check(builder: &str, config: &str, rows: &str) -> Report {
    let config = format!(
        "task = [{{ path = 't.jsonl', builder = '{builder}' }}]\n{}",
        config.replace("DEMO", DEMO_MODEL)
    );
    Project::new(&[("run.toml", &config), ("t.jsonl", rows)]).json("check run.toml")
}

#[test]
fn each_fault_has_its_code_its_line_and_a_way_out() {
    let dp = "mesh = { names = ['dp'], shape = [2] }";
    let ids = "{\"text\": [1]}\n{\"text\": [1, 2]}\n";
    let late = TWO.repeat(700) + "{\"x\": [1]}\n";
    for (builder, config, rows, status, want) in [
        ("tensors", "loader.batch_sise = 1", TWO, 1, "unknown-key run.toml:2"),
        ("tensors", "loader.batch_size = 0", TWO, 2, "bad-value run.toml:2"),
        ("tensors", "loader.max_length = 99999999999", TWO, 2, "over-limit run.toml:2"),
        ("tensors", "version = 2", TWO, 2, "unsupported run.toml:2"),
        ("tensors", "[mesh", TWO, 2, "config-syntax run.toml:2"),
        ("tensors", "mesh = { names = ['dp'], shape = [2, 2] }", TWO, 2, "bad-mesh run.toml:2"),
        ("tensors", "model.path = './nowhere'", TWO, 1, "unreadable-file run.toml:2"),
        ("tensors", "", &late, 1, "ragged-field t.jsonl:1401"),
        ("tensors", "", "{\"x\": [[1], [1, 2]]}", 1, "ragged-field t.jsonl:1"),
        (
            "tensors",
            "loader.shuffle = false",
            "{\"x\": 1, \"y\": 1}\n{\"x\": 1}",
            1,
            "missing-field t.jsonl:2",
        ),
        ("tensors", "", "{\"x\": [1, \"a\"]}", 1, "bad-row t.jsonl:1"),
        ("tensors", "fields.x.shape = [-1, 3]", TWO, 1, "schema-mismatch run.toml:2"),
        ("tensors", "fields.x.dtype = 'float32'", TWO, 1, "schema-mismatch run.toml:2"),
        (
            "tensors",
            "loader.batch_size = 3\nfields.x.shape = [3, 2]",
            &TWO.repeat(2),
            1,
            "schema-mismatch run.toml:3",
        ),
        ("tensors", "fields.y.placement_idx = -1", TWO, 0, "no-match run.toml:2"),
        (
            "tensors",
            "pipeline.layers = 2\nfields.x.placement_idx = 2",
            TWO,
            1,
            "bad-stage run.toml:3",
        ),
        (
            "tensors",
            &format!("{dp}\nfields.x.sbp = ['split_2', 'broadcast']"),
            TWO,
            1,
            "bad-layout run.toml:3",
        ),
        ("tensors", &format!("{dp}\nloader.seed = 1"), "{\"x\": 1}", 0, "rows-repeated run.toml:3"),
        ("tensors", "mesh = { names = ['data'], shape = [2] }", TWO, 0, "no-dp-axis run.toml:1"),
        ("tensors", "loader.drop_last = true", TWO, 1, "no-steps run.toml:2"),
        ("tensors", "loader.max_length = 1", "{\"input_ids\": [1, 2]}", 1, "over-length t.jsonl:1"),
        ("tensors", "", "{\"labels\": [-100, -100]}", 1, "no-trained-tokens t.jsonl:1"),
        (
            "text",
            "model.path = 'DEMO'",
            "{\"text\": [511]}\n{\"text\": [512]}",
            1,
            "token-out-of-range t.jsonl:2",
        ),
        ("text", "", "{\"text\": \"words\"}", 1, "no-tokenizer t.jsonl:1"),
        ("text", "tokenizer.path = 't.jsonl'", "{\"text\": \"words\"}", 1, "bad-tokenizer t.jsonl"),
        ("text", "", "{\"body\": [1]}", 1, "bad-row t.jsonl:1"),
        (
            "text",
            &format!("{dp}\nframework = 'oneflow'\nfields.labels = {{}}"),
            ids,
            1,
            "local-shapes run.toml:4",
        ),
    ] {
        let report = check(builder, config, rows);
        assert_eq!(
            (report.status, report.faults().last().map(String::as_str)),
            (status, Some(want)),
            "{config}: {}",
            report.json
        );
        assert!(report.json["diagnostics"][0]["help"].is_string(), "{config}");
    }
}

#[test]
fn rows_are_grouped_by_what_is_wrong_with_them() {
    let report = check("text", "", "{\"text\": null}\n{\n{\"text\": null}\n\n{\"text\": null}");
    assert_eq!(report.faults(), ["bad-row t.jsonl:1", "bad-row t.jsonl:2"]);
    assert!(
        report.json["diagnostics"][0]["message"]
            .as_str()
            .unwrap()
            .ends_with("(and 2 more rows: 2, 3)")
    );
}

#[test]
fn sound_setups_raise_no_alarm() {
    let fixed_width = "mesh = { names = ['dp'], shape = [2] }\nframework = 'OneFlow'\nloader.padding = 'max_length'\nfields.labels.shape = [1, 512]";
    for (builder, config, rows) in [
        ("tensors", "fields.x = { shape = [-1, 2], dtype = 'int64' }", TWO),
        ("tensors", "loader.batch_size = 1", "{\"x\": [1]}\n{\"x\": [1, 2]}"),
        ("tensors", "model.path = 'DEMO'", "{\"input_ids\": [1, 2], \"labels\": 900}"),
        ("text", fixed_width, "\u{feff}{\"text\": [1]}\r\n\r\n{\"text\": [1, 2]}\r\n"),
    ] {
        let report = check(builder, config, rows);
        assert_eq!((report.status, report.faults()), (0, Vec::new()), "{config}");
    }
}

#[test]
fn without_a_terminal_the_demo_prints_its_report() {
    assert!(Project::new(&[]).text("").contains("harbour: 48 rows"));
    let report = Project::new(&[]).json("");
    assert_eq!((report.status, report.faults(), &report.json["rows"]), (0, Vec::new(), &48.into()));
}

#[test]
fn an_error_is_shown_with_its_line() {
    let project =
        Project::new(&[("run.toml", "[plan]\nw = { shape = [4, 4], dims_mapping = [0, 0] }")]);
    insta::assert_snapshot!(project.text("check run.toml"));
}

//! `.pt2` files, against what PyTorch computed for them.

use serde_json::Value;

use super::*;

fn exported(name: &str) -> Project {
    let (project, folder) =
        (Project::new(&[]), Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/exported"));
    for ending in ["pt2", "json", "inputs.json"] {
        if let Ok(bytes) = std::fs::read(folder.join(format!("{name}.{ending}"))) {
            project.write(&format!("model.{ending}"), bytes);
        }
    }
    project
}

#[test]
fn an_export_computes_what_pytorch_does() {
    for name in ["mixer", "t5"] {
        let project = exported(name);
        let wanted: Value =
            serde_json::from_slice(&std::fs::read(project.path("model.json")).unwrap()).unwrap();
        let got =
            project.json("run model.pt2 --inputs model.inputs.json").json["outputs"][""].take();
        assert_eq!(got["shape"], wanted["shape"]);
        for (end, index) in
            ["first", "last"].into_iter().flat_map(|end| (0..8).map(move |index| (end, index)))
        {
            assert!(
                (got[end][index].as_f64().unwrap() - wanted[end][index].as_f64().unwrap()).abs()
                    < 1e-4,
                "{name}: {got}"
            );
        }
    }
}

#[test]
fn an_export_takes_a_plan_and_keeps_its_source_lines() {
    let project = exported("mixer");
    let config = |plan: &str| {
        format!(
            "mesh = {{ names = ['tp'], shape = [2] }}\nmodel.path = 'model.pt2'\n\
             loader.max_length = 5\n[plan]\n{plan}"
        )
    };
    project.write("run.toml", config("'mlp.0' = 'colwise'\n'mlp.2' = 'rowwise'"));
    let plan = project.json("plan run.toml").json;
    // The table, tied to the head; the patches, qkv, the norm and the MLP.
    assert_eq!(plan["params"], 80 + 40 + 216 + 16 + 108 + 104);
    assert_eq!(project.json("trace run.toml").json["class"], "Mixer");
    assert_eq!(plan["collectives"]["all_reduce"], 1);
    let run = project.json("run run.toml --inputs model.inputs.json");
    assert_eq!((run.status, &run.json["divergence"]), (0, &Value::Null));
    assert!(project.text("trace run.toml --json").contains("from_export.py:"));
    project.write("run.toml", config("'mlp.0' = 'colwise'"));
    assert_eq!(
        project.json("run run.toml --inputs model.inputs.json").json["divergence"]["module"],
        "mlp.2"
    );
}

#[test]
fn an_unknown_operator_is_drawn_and_reported_but_not_run() {
    let project = exported("unknown");
    let trace = project.json("trace model.pt2");
    assert!(trace.faults()[0].starts_with("unknown-op"));
    assert!(project.text("trace model.pt2").contains("f32[2,4]"));
    let run = project.json("run model.pt2");
    assert!(run.status != 0 && run.json["outputs"][""].is_null(), "{}", run.json);
}

#[test]
fn a_truncated_or_foreign_archive_is_refused() {
    let project = exported("mixer");
    let whole = std::fs::read(project.path("model.pt2")).unwrap();
    for bytes in [&whole[..whole.len() / 2], b"PK\x05\x06\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0", b""]
    {
        project.write("model.pt2", bytes);
        assert_eq!(project.json("trace model.pt2").faults(), ["bad-model model.pt2"]);
    }
}

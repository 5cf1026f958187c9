use super::*;

fn marked<T>(case: &Value, part: &str, value: T) -> Marked<T> {
    Marked::new(
        value,
        case["annotated"].as_array().is_some_and(|parts| parts.contains(&part.into())),
    )
}

fn mapping(list: &Value) -> Option<DimsMapping> {
    Notation::dims_mapping(&list.to_string()).ok()?.as_dims_mapping().cloned()
}

fn process_mesh(case: &Value) -> Marked<Submesh> {
    marked(case, "process_mesh", Submesh::of_stage(&mesh(&case["mesh"]), 0))
}

fn tensor(case: &Value) -> TensorAttr {
    TensorAttr {
        name: case["name"].as_str().unwrap_or("x").to_owned(),
        id: typed::<Option<_>>(&case["id"]).unwrap_or(0),
        ndim: case["shape"].as_array().unwrap().len(),
        is_reader: case["var_type"] == "READER",
        is_parameter: case["is_parameter"] == true,
        process_mesh: process_mesh(case),
        dims_mapping: marked(case, "dims_mapping", mapping(&case["dims_mapping"])),
        shard_mask: marked(case, "shard_mask", typed(&case["shard_mask"])),
        offload_device: marked(case, "offload_device", typed(&case["offload_device"])),
        shape: Marked::new(typed(case.get("attr_shape").unwrap_or(&case["shape"])), false),
    }
}

fn op(case: &Value) -> OpAttr {
    let operands = |side: &str, prefix: &str| {
        let operand = |given: &Value| {
            let name: String = typed(&given["name"]);
            let mut dims_mapping =
                marked(case, &format!("{prefix}{name}"), mapping(&given["dims_mapping"]));
            dims_mapping.annotated |= given["annotated"] == true;
            let shape = typed::<Option<_>>(&given["shape"]).unwrap_or_default();
            OpOperand { name, shape, dims_mapping, is_parameter: given["is_parameter"] == true }
        };
        case[side].as_array().unwrap().iter().map(operand).collect()
    };
    OpAttr {
        op_type: typed(&case["op_type"]),
        id: typed::<Option<_>>(&case["id"]).unwrap_or(0),
        process_mesh: process_mesh(case),
        inputs: operands("inputs", "IN_"),
        outputs: operands("outputs", "OUT_"),
        pipeline_stage: typed(&case["pipeline_stage"]),
        impl_idx: typed(&case["impl_idx"]),
    }
}

#[test]
fn validity_and_text_are_paddles() {
    // Here an attribute always has a mesh, and a mesh always has an axis.
    let keep = |case: &Value| case.get("valid").is_some() && case["mesh"].get(0).is_some();
    for case in cases("layouts/paddle_valid.jsonl", keep) {
        let (validity, text) = match case["kind"] == "op" {
            true => (op(&case).validity(), op(&case).to_string()),
            false => (tensor(&case).validity(), tensor(&case).to_string()),
        };
        assert_eq!(validity.passes(), case["valid"].as_bool(), "{case}");
        assert_eq!(text, case["str"].as_str().unwrap_or(&text));
    }
}

#[test]
fn the_rule_that_failed_is_named() {
    for (fault, code) in [
        ("fault: rank mismatch", "dims-mapping-rank"),
        ("fault: below -1", "dims-mapping-range"),
        ("fault: beyond mesh rank", "dims-mapping-range"),
        ("fault: repeated axis", "dims-mapping-reuse"),
        ("reader, bad mapping", "reader-exempt"),
    ] {
        let keep = |case: &Value| {
            case["kind"] == "tensor" && case["note"].as_str().is_some_and(|n| n.ends_with(fault))
        };
        for case in cases("layouts/paddle_valid.jsonl", keep) {
            assert_eq!(tensor(&case).validity().finding().unwrap().code(), code, "{case}");
        }
    }
}

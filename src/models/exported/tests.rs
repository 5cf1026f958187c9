//! Which operators share storage, and which convert, as PyTorch has it.

use serde_json::{Value, json};

use super::*;

const F32: u64 = 7;
const I32: u64 = 4;

/// A result's dtype, sizes and strides.
type Meta<'a> = (u64, &'a [usize], &'a [usize]);

/// The graph's text for `y = x.clone(); z = y.target(*args); y.exp_(); return z`, where `x` is
/// f32[4,6] with gaps between its rows.
fn lowered(target: &str, args: Value, result: Meta) -> String {
    let tensor = |name: &str| json!({"as_tensor": {"name": name}});
    let meta = |(dtype, sizes, strides): Meta| {
        let ints = |all: &[usize]| all.iter().map(|n| json!({"as_int": n})).collect::<Value>();
        json!({"dtype": dtype, "sizes": ints(sizes), "strides": ints(strides),
               "storage_offset": {"as_int": 0}, "device": {"type": "cpu"}})
    };
    let node = |target: &str, from: &str, args: &Value, to: &str| {
        let named = args.as_object().into_iter().flatten();
        let mut inputs = vec![json!({"name": "self", "arg": tensor(from)})];
        inputs.extend(named.map(|(name, arg)| json!({"name": name, "arg": arg})));
        json!({"target": format!("aten.{target}"), "inputs": inputs, "outputs": [tensor(to)]})
    };
    let (none, contiguous) = (Value::Null, meta((F32, &[4, 6], &[8, 1])));
    let nodes = [
        node("clone", "x", &none, "y"),
        node(target, "y", &args, "z"),
        node("exp_", "y", &none, "w"),
    ];
    let values = json!({"x": contiguous, "y": contiguous, "w": contiguous, "z": meta(result)});
    let program = json!({
        "schema_version": {"major": SCHEMA},
        "graph_module": {
            "graph": {"inputs": [], "outputs": [], "nodes": nodes, "tensor_values": values},
            "signature": {
                "input_specs": [{"user_input": {"arg": tensor("x")}}],
                "output_specs": [{"user_output": {"arg": tensor("z")}}],
            },
        },
    });
    let program = serde_json::from_value(program).unwrap();
    let exported = Exported {
        path: PathBuf::new(),
        program,
        frozen: HashSet::new(),
        stored: Checkpoint::default(),
    };
    exported.trace(None, &HashMap::new()).unwrap().to_string()
}

#[test]
fn a_write_reaches_views_and_no_copies() {
    let sees_write = |target, args, sizes: &[usize], strides: &[usize]| {
        lowered(target, args, (F32, sizes, strides)).contains("EXP")
    };
    let shape = |sizes: &[usize]| json!({"shape": {"as_ints": sizes}});
    assert!(sees_write("reshape", shape(&[4, 2, 3]), &[4, 2, 3], &[8, 3, 1]));
    assert!(!sees_write("reshape", shape(&[24]), &[24], &[1]));
    assert!(sees_write("broadcast_to", json!({}), &[2, 4, 6], &[0, 8, 1]));
    assert!(sees_write("to", json!({}), &[4, 6], &[8, 1]));
    assert!(!sees_write("to", json!({"copy": {"as_bool": true}}), &[4, 6], &[6, 1]));
    assert!(!sees_write("contiguous", json!({}), &[4, 6], &[6, 1]));
}

#[test]
fn a_sum_converts_its_terms_and_a_view_of_bits_is_no_conversion() {
    let dtype = json!({"dtype": {"as_scalar_type": I32}});
    let sum = lowered("sum", dtype.clone(), (I32, &[], &[]));
    assert!(sum.contains("TO(%x, \"i32\")"), "{sum}");
    assert!(lowered("view", dtype, (I32, &[4, 6], &[8, 1])).contains("UNKNOWN"));
}

//! The solver against Paddle's SPMD rules.

use serde_json::Value;

use super::solve::{Held, OperandKind, Solver};
use crate::args;
use crate::device::DType;
use crate::graph::{Arg, Args};
use crate::layout::{Layout, Mesh, MeshAxis, Placement, Reduce, Split};
use crate::testing::{cases, single_op, typed};

/// Our op and its further arguments, or `None` for a form that we have no op for.
fn translate(case: &Value) -> Option<(&'static str, Args)> {
    let (attrs, shape) = (&case["attrs"], typed::<Vec<i64>>(&case["inputs"][0]["shape"]));
    let (int, ints) = (|key: &str| attrs[key].as_i64(), |key: &str| typed::<Vec<i64>>(&attrs[key]));
    let inputs = case["inputs"].as_array()?;
    Some(match case["op"].as_str()? {
        "matmul"
            if inputs.iter().all(|input| input["shape"][1].is_number())
                && attrs["trans_x"] == false =>
        {
            match (attrs["trans_y"] == true, inputs[1]["shape"][2].is_null()) {
                (false, _) => ("matmul", args![]),
                (true, is_matrix) => is_matrix.then(|| ("linear", args![]))?,
            }
        }
        "add" => ("add", args![]),
        "multiply" => ("mul", args![]),
        "embedding" => ("embedding", args![]),
        "layer_norm" if int("begin_norm_axis")? + 1 == shape.len() as i64 => {
            ("layer_norm", args![])
        }
        "softmax" => ("softmax", args![int("axis")]),
        "sum" => ("sum", args![ints("axis"), attrs["keepdim"] == true]),
        "mean" => ("mean", args![ints("axis"), attrs["keepdim"] == true]),
        "reshape" => {
            let sizes = ints("shape")
                .into_iter()
                .enumerate()
                .map(|(dim, n)| if n == 0 { shape[dim] } else { n });
            ("reshape", args![sizes.collect::<Vec<_>>()])
        }
        "transpose" => ("permute", args![ints("perm")]),
        "concat" => ("cat", args![int("axis")]),
        "split" => int("num").map_or_else(
            || ("split", args![ints("sections"), int("axis")]),
            |n| ("chunk", args![n, int("axis")]),
        ),
        "slice" if ints("axes").len() == 1 => {
            ("slice", args![ints("axes")[0], ints("starts")[0], ints("ends")[0]])
        }
        _ => return None,
    })
}

fn layout(attr: &Value) -> Layout {
    let mapping = [&attr["dims_mapping"], &attr["multi_dims_mapping"]]
        .into_iter()
        .find(|mapping| mapping.is_array())
        .unwrap();
    let split = |entry: &Value| {
        let axes = entry.as_array().cloned().unwrap_or(vec![entry.clone()]);
        Split {
            axes: axes
                .iter()
                .filter_map(Value::as_u64)
                .map(|axis| MeshAxis(axis as usize))
                .collect(),
            segments: Vec::new(),
        }
    };
    let partial = attr["partial_dims"]
        .as_array()
        .into_iter()
        .flatten()
        .map(|axis| (MeshAxis(typed(axis)), Reduce::Sum));
    Layout {
        dims: mapping.as_array().unwrap().iter().map(split).collect(),
        partial: partial.collect(),
    }
}

/// Each way in which we may differ from Paddle is one of those that `docs/plans.md` lists.
#[test]
fn the_rules_give_paddles_layouts_or_a_documented_alternative() {
    let mut outcomes = std::collections::BTreeMap::<&str, usize>::new();
    for case in cases("layouts/paddle_spmd.jsonl", |case| translate(case).is_some()) {
        let ((op, rest), inputs) = (translate(&case).unwrap(), case["inputs"].as_array().unwrap());
        let dtype = |index| if (op, index) == ("embedding", 0) { DType::I64 } else { DType::F32 };
        let facts: Vec<_> = inputs
            .iter()
            .enumerate()
            .map(|(index, input)| (dtype(index), typed(&input["shape"])))
            .collect();
        let graph = single_op(op, &facts, |nodes| {
            let mut args = rest.clone();
            let nodes: Vec<_> = nodes.iter().map(|&node| Arg::Node(node)).collect();
            args.positional.splice(0..0, if op == "cat" { vec![Arg::List(nodes)] } else { nodes });
            args
        });
        let graph = graph.unwrap();
        let rule = graph.exprs().last().unwrap().1.rule().unwrap();
        let sizes: Vec<usize> = typed(&case["mesh"]);
        let grid = Mesh::new(
            sizes.iter().enumerate().map(|(axis, &size)| (format!("a{axis}"), size)).collect(),
        )
        .unwrap();
        let given: Vec<_> = inputs.iter().map(layout).collect();
        let held: Vec<_> = given
            .iter()
            .map(|layout| Held {
                layout: std::borrow::Cow::Borrowed(layout),
                kind: OperandKind::Activation,
            })
            .collect();
        let ours = Solver { grid: &grid, tp: Default::default(), makes_segments: false }
            .solve(rule, &held);

        let paddles =
            |key: &str| case[key].as_array().unwrap().iter().map(layout).collect::<Vec<_>>();
        let (operands, results) = (paddles("inferred_inputs"), paddles("outputs"));
        let moved = |needed: &[Layout]| {
            given
                .iter()
                .zip(needed)
                .flat_map(|(from, to)| from.route(to, |_, _| false))
                .filter(|hop| hop.exchange.is_collective())
                .count()
        };
        let cuts =
            |layout: &Layout| layout.dims.iter().map(|split| split.axes.len()).sum::<usize>();
        let is_contested = grid.axes().any(|axis| {
            given
                .iter()
                .filter(|layout| matches!(layout.placement(axis), Placement::Shard(_)))
                .count()
                > 1
        });
        let outcome = if ours.operands == operands && results.starts_with(&ours.results) {
            "the same"
        } else if moved(&ours.operands) < moved(&operands) {
            "fewer collectives"
        } else if is_contested && given.len() > 1 {
            "another winner of a contested axis"
        } else if op == "reshape" && cuts(&ours.results[0]) < cuts(&results[0]) {
            "a reshape gathers"
        } else {
            panic!("{case} gives {:?}", ours.results)
        };
        *outcomes.entry(outcome).or_default() += 1;
    }
    assert!(outcomes["the same"] * 10 >= outcomes.values().sum::<usize>() * 9, "{outcomes:?}");
}

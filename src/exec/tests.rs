//! Every op under every layout, on uneven shards of mixed sign, against the whole.

use std::collections::BTreeSet;

use std::sync::Arc;

use candle_core::{Device, Tensor};

use super::*;
use crate::diagnostic::Problems;
use crate::graph::{self, Graph, Site};
use crate::layout::{Framework, Layout, Mesh, Sharding, Stages, Submesh, Topology};
use crate::models::{Weights, uniform};
use crate::plan::{Job, Plan, PlanSpec};

/// An op's call, and the types of its operands `%a`, `%b`, ... Ids are drawn from 0 to 3.
const CASES: &[(&str, &str)] = &[
    (
        "scaled_dot_product_attention(%a, %b, %c, enable_gqa=True)",
        "f32[2,6,4,2] f32[2,3,5,2] f32[2,3,5,4]",
    ),
    (
        "scaled_dot_product_attention(%a, %b, %b, is_causal=True, enable_gqa=True)",
        "f32[2,6,4,2] f32[2,1,4,2]",
    ),
    ("scaled_dot_product_attention(%a, %a, %a, attn_mask=%b)", "f32[2,4,5,2] bool[2,1,5,5]"),
    ("scaled_dot_product_attention(%a, %a, %a, softcap=0.5, sinks=%b)", "f32[2,4,5,2] f32[4]"),
    ("causal_mask(%a, window=2)", "i64[4,5]"),
    ("causal_mask(position_ids=%a)", "i64[4,5]"),
    ("apply_rotary(%a, %b, %c, True, True)", "f32[2,4,5,6] f32[1,5,4] f32[1,5,4]"),
    ("rms_norm(%a, %b, offset=1)", "f32[4,5] f32[5]"),
    ("last_token(%a, %b, 3)", "f32[4,5,2] i64[4,5]"),
    ("top_experts(%a, 3, %b, 4, 2)", "f32[5,8] f32[8]"),
    ("take_scores(%a, %b)", "f32[5,4] i64[5,2]"),
    ("dispatch(%a, %b)", "f32[5,4] i64[5,2]"),
    ("combine(%a, %b)", "f32[5,2,4] f32[5,2]"),
    ("grouped_mlp(%a, %b, %c, %d)", "f32[5,2] i64[5] f32[4,8,2] f32[4,2,4]"),
    (
        "grouped_mlp(%a, %b, %c, %d, %e, %f, limit=0.9, alpha=1.7)",
        "f32[5,2] i64[5] f32[4,2,4] f32[4,2,2] f32[4,4] f32[4,2]",
    ),
    ("rotary_tables(%a, 4, \"f32\")", "i64[2,5]"),
    ("apply_rotary(%a, %b, %b)", "f32[2,4,5,4] f32[1,5,4]"),
    ("add(%a, %b)", "f32[4,5] f32[4,1]"),
    ("add(%a, 10)", "f32[4,5]"),
    ("mul(%a, 2.5)", "f32[4,5]"),
    ("pow(%a, 2)", "f32[4,5]"),
    ("where(%a, %b, %c)", "bool[4,1] f32[4,5] f32[5]"),
    ("to(%a, \"bf16\")", "f32[4,5]"),
    ("to(%a, \"bool\")", "f32[4,5]"),
    ("linear(%a, %b, %c)", "f32[2,4,5] f32[7,5] f32[7]"),
    ("addmm(%c, %a, %b)", "f32[4,5] f32[5,7] f32[7]"),
    ("matmul(%a, %b)", "f32[2,1,4,5] f32[4,5,2]"),
    ("embedding(%a, %b)", "i64[2,5] f32[4,5]"),
    ("gelu(%a, \"tanh\")", "f32[4,5]"),
    ("conv2d(%a, %b, 2, 1, 1, 2)", "f32[2,4,5,4] f32[6,2,3,2]"),
    ("pick(%a, %b)", "f32[2,5,4] i64[2,5]"),
    ("cross_entropy(%a, %b)", "f32[2,5,4] i64[2,5]"),
    ("shift_labels(%a)", "i64[4,5]"),
    ("rms_norm(%a, %b)", "f32[4,5] f32[5]"),
    ("layer_norm(%a, %b, %c)", "f32[4,5] f32[5] f32[5]"),
    ("softmax(%a, 0)", "f32[4,5]"),
    ("cat([%a, %b], 1)", "f32[4,5] f32[4,7]"),
    ("split(%a, [6, 1, 5], 1)", "f32[4,12]"),
    ("chunk(%a, 2, 1)", "f32[4,12]"),
    ("slice(%a, 1, 1, -1, 2)", "f32[4,7]"),
    ("slice(%a, 1, 0, 100)", "f32[4,7]"),
    ("select(%a, 1, -1)", "f32[4,7]"),
    ("sum(%a, 1)", "f32[5,4,2]"),
    ("mean(%a, [0, 1], True)", "f32[5,4,2]"),
    ("amax(%a, 1)", "f32[5,4]"),
    ("view(%a, 5, -1, 2)", "f32[5,12]"),
    ("view(%a, 5, 2, 6)", "f32[5,12]"),
    ("reshape(%a, -1, 5)", "f32[2,6,5]"),
    ("reshape(%a, 6, 4)", "f32[4,6]"),
    ("transpose(%a, 0, 2)", "f32[2,4,5]"),
    ("permute(%a, 1, 2, 0)", "f32[2,4,5]"),
    ("expand(%a, 4, 5, 7)", "f32[5,1]"),
    ("arange(5)", "f32[4]"),
    ("full([4, 5], 2, \"f32\")", "f32[4]"),
    ("full_like(%a, 2, \"f32\")", "f32[4,5]"),
    ("conv2d(%a, %b, 2)", "f32[4,5,4,4] f32[7,5,2,2]"),
    ("cumsum(%a, 1)", "f32[4,5]"),
    ("index(%a, [%b], 1)", "f32[5,4,2] i64[5]"),
    ("slice_scatter(%a, %b, 1, 1, 3)", "f32[4,7] f32[4,2]"),
];
/// Longer than one block of queries.
const LONG_ATTENTION: [(&str, &str); 2] = [
    (
        "scaled_dot_product_attention(%a, %b, %c, is_causal=True, enable_gqa=True)",
        "f32[1,2,150,2] f32[1,1,150,2] f32[1,1,150,2]",
    ),
    (
        "scaled_dot_product_attention(%a, %b, %b, attn_mask=%c)",
        "f32[1,1,150,2] f32[1,1,140,2] bool[1,1,150,140]",
    ),
];
const UNARY: &str =
    "silu tanh sigmoid exp log sin cos sqrt rsqrt gelu relu neg abs logical_not detach";
const BINARY: &str = "sub mul div minimum maximum eq ne lt le gt ge logical_and logical_or";

fn cases() -> Vec<(String, &'static str)> {
    let unary = UNARY.split(' ').map(|op| (format!("{op}(%a)"), "f32[4,5]"));
    let binary = BINARY.split(' ').map(|op| (format!("{op}(%a, %b)"), "f32[4,5] f32[5]"));
    CASES.iter().map(|&(call, types)| (call.to_owned(), types)).chain(unary).chain(binary).collect()
}

fn graph(call: &str, types: &str) -> Arc<Graph> {
    graph_with(call, types, "")
}

/// Each float operand is multiplied by a trained number, so that it gets a gradient in its own layout.
fn trained_graph(call: &str, types: &str) -> Arc<Graph> {
    let (mut call, mut scaled) = (call.to_owned(), String::new());
    for (_, name) in types.split(' ').zip('a'..).filter(|(kind, _)| kind.starts_with("f32")) {
        scaled += &format!(
            "%w{name} = GetAttr(%self, \"w{name}\") f32[1]\n%s{name} = mul(%{name}, %w{name})\n"
        );
        call = call.replace(&format!("%{name}"), &format!("%s{name}"));
    }
    graph_with(&call, types, &scaled)
}

fn graph_with(call: &str, types: &str, before_call: &str) -> Arc<Graph> {
    let inputs: String = types
        .split(' ')
        .zip('a'..)
        .map(|(kind, name)| format!("%{name} = Input({name}) {kind}\n"))
        .collect();
    let with = |labels| {
        Graph::from_file(
            "case".as_ref(),
            &format!("{inputs}{before_call}{labels} = {call}\nreturn {labels}"),
        )
    };
    Arc::new(with("%x").or_else(|_| with("%x, %y")).or_else(|_| with("%x, %y, %z")).unwrap())
}

/// Runs `graph` with its inputs in `placements`, and gives the first divergence.
fn diverges(
    graph: &Arc<Graph>,
    mesh: &str,
    framework: Framework,
    placements: &[String],
    options: &str,
) -> Option<Divergence> {
    let entries = placements.iter().zip('a'..).map(|(placements, name)| {
        format!("plan.{name} = {{ placements = '{placements}'{options} }}\n")
    });
    let document = crate::config::parse("case".as_ref(), &entries.collect::<String>()).unwrap();
    let (mut problems, mesh): (_, Mesh) = (Problems::default(), mesh.parse().unwrap());
    let config =
        PlanSpec::read(&document.section(&["plan"], &mut problems).unwrap(), &mut problems)
            .unwrap();
    let topology = Topology { framework, mesh: mesh.clone(), stages: Stages::unknown_layers(1) };
    let whole = |_: &str, shape: &[usize]| {
        let (layout, submesh) = (Layout::replicated(shape.len()), Submesh::of_stage(&mesh, 0));
        (Ok(Sharding { shape: shape.to_vec(), layout, submesh, framework }), None)
    };
    let plan = Plan::new(
        config.into(),
        Job {
            graph: graph.clone(),
            plans: None,
            microbatches: 1,
            topology,
            inputs: &whole,
            is_causal: None,
        },
        &mut problems,
    );
    let inputs = graph
        .inputs()
        .map(|(name, node)| (name.to_owned(), random(name, graph.fact(node).unwrap())))
        .collect();
    let weights = Arc::new(Weights::new(None, 0, Device::Cpu));
    let pass = Pass {
        plan: plan.into(),
        inputs,
        weights,
        device: Device::Cpu,
        replica: None,
        choices: None,
        _batches: Vec::new(),
    };
    let mut run = Run::new(vec![pass.into()], Extent::Step, 0);
    run.finish().unwrap();
    run.divergence
}

fn random(name: &str, fact: &graph::Fact) -> Tensor {
    let range = if fact.dtype.is_float() {
        0.0
    } else {
        4.0 / (1 + u8::from(fact.dtype.size() == 1)) as f32
    };
    let values = uniform(name, 1).map(|x| if range > 0.0 { x.abs() * range } else { 3.0 * x });
    let flat = Tensor::from_iter(values.take(fact.shape.iter().product()), &Device::Cpu).unwrap();
    flat.reshape(&fact.shape[..]).unwrap().to_dtype(fact.dtype.computed()).unwrap()
}

/// What one axis can do to each input.
fn placements(graph: &Graph) -> Vec<Vec<String>> {
    let of_input = |(_, node)| {
        let fact = graph.fact(node).unwrap();
        let cuts = (0..fact.shape.len()).map(|dim| format!("S({dim})"));
        let fused =
            fact.shape.iter().position(|&size| size == 12).map(|dim| format!("_S({dim},2)"));
        cuts.chain(["R".to_owned()])
            .chain(fact.dtype.is_float().then(|| "P".to_owned()))
            .chain(fused)
            .collect()
    };
    graph.inputs().map(of_input).collect()
}

fn every_combination(placements: &[Vec<String>]) -> Vec<Vec<String>> {
    placements.iter().fold(vec![Vec::new()], |all, choices| {
        all.iter()
            .flat_map(|start| {
                choices
                    .iter()
                    .map(move |placement| [&start[..], std::slice::from_ref(placement)].concat())
            })
            .collect()
    })
}

#[test]
fn every_op_has_a_case() {
    let covered: BTreeSet<_> =
        cases().into_iter().map(|(call, _)| call.split('(').next().unwrap().to_owned()).collect();
    assert_eq!(
        covered,
        graph::op_names().filter(|&name| name != graph::UNKNOWN).map(str::to_owned).collect()
    );
}

#[test]
fn every_op_and_its_gradient_agree_with_the_whole_under_every_layout_on_one_axis() {
    for (call, types) in cases() {
        let graph = trained_graph(&call, types);
        let mut all = every_combination(&placements(&graph));
        // Only the experts have so many operands that their layouts must be sampled.
        if types.contains("i64[5] f32") {
            fastrand::Rng::with_seed(3).shuffle(&mut all);
            all.truncate(150);
        }
        for placements in all {
            let found = diverges(&graph, "x=3", Framework::Torch, &placements, "");
            assert!(found.is_none(), "{call} on {placements:?}: {found:?}");
        }
    }
}

#[test]
fn every_op_and_its_gradient_agree_with_the_whole_under_random_layouts_on_two_axes() {
    let mut random = fastrand::Rng::with_seed(6);
    for (call, types) in cases() {
        let graph = trained_graph(&call, types);
        for framework in [Framework::Torch, Framework::Oneflow].repeat(8) {
            let mut pick = |choices: &[String]| {
                random
                    .choice(
                        choices
                            .iter()
                            .filter(|placement| !placement.starts_with('_'))
                            .collect::<Vec<_>>(),
                    )
                    .unwrap()
                    .clone()
            };
            let placements: Vec<_> = placements(&graph)
                .iter()
                .map(|choices| format!("{},{}", pick(choices), pick(choices)))
                .collect();
            let found = diverges(&graph, "x=2,y=3", framework, &placements, "");
            assert!(found.is_none(), "{call} on {placements:?} under {framework}: {found:?}");
        }
    }
}

#[test]
fn every_gradient_is_the_slope_that_finite_differences_give() {
    const STEP: f64 = 4e-3;
    let over_blocks = LONG_ATTENTION.map(|(call, types)| (call.to_owned(), types));
    for (call, types) in cases().into_iter().chain(over_blocks) {
        let graph = graph(&call, types);
        let (_, expr) = graph.exprs().last().unwrap();
        let (op, fact) = (expr.op().unwrap(), |node| graph.fact(node).unwrap());
        if op.stops_gradients()
            || !op.has_known_gradient()
            || !fact(expr.outputs[0]).dtype.is_float()
        {
            continue;
        }
        // These are defined, and smooth, only away from zero.
        let is_positive =
            ["log(", "sqrt(", "rsqrt(", "div("].iter().any(|start| call.starts_with(start));
        let draw = |name: &str, node| {
            Some(random(name, fact(node)))
                .map(|x| if is_positive { (x.abs().unwrap() + 0.5).unwrap() } else { x })
                .unwrap()
        };
        let operands: Vec<_> =
            op.rule.operands.iter().map(|operand| draw(&operand.name, operand.node)).collect();
        let weights: Vec<_> =
            expr.outputs.iter().map(|&node| random("result", fact(node))).collect();
        let shapes: Vec<_> = weights.iter().map(|weight| weight.dims().to_vec()).collect();
        let dot = |a: &Tensor, b: &Tensor| {
            let [a, b] = [a, b].map(|x| x.to_dtype(candle_core::DType::F64).unwrap());
            (a * b).unwrap().sum_all().unwrap().to_scalar::<f64>().unwrap()
        };
        for at in (0..operands.len()).filter(|&at| operands[at].dtype().is_float()) {
            let direction = (random("direction", fact(op.rule.operands[at].node)) / 3.0).unwrap();
            let weighted_sum = |by: f64| {
                let mut moved = operands.clone();
                moved[at] = (&moved[at] + (&direction * by).unwrap()).unwrap();
                let site = Site {
                    device: &Device::Cpu,
                    operands: &moved,
                    ranges: None,
                    shapes: shapes.clone(),
                };
                site.run(&graph, op)
                    .unwrap()
                    .iter()
                    .zip(&weights)
                    .map(|(result, weight)| dot(result, weight))
                    .sum::<f64>()
            };
            let site = Site {
                device: &Device::Cpu,
                operands: &operands,
                ranges: None,
                shapes: shapes.clone(),
            };
            let ours = dot(&site.run_gradient(&graph, op, &weights, &[at]).unwrap()[0], &direction);
            let slope = (weighted_sum(STEP) - weighted_sum(-STEP)) / (2.0 * STEP);
            assert!(
                (ours - slope).abs() < 3e-3 * (1.0 + slope.abs()),
                "{call}, operand {at}: {ours} against {slope}"
            );
        }
    }
}

/// The same harness can fail: on local tensors nothing reshards, and no kernel knows its offset.
#[test]
fn the_usual_traps_diverge_on_plain_tensors() {
    for (call, types, placements) in [
        ("add(%a, 10)", "f32[4,5]", "P"),
        ("relu(%a)", "f32[4,5]", "P"),
        ("amax(%a, 1)", "f32[5,4]", "P"),
        ("mean(%a, 0)", "f32[5,4]", "S(0)"),
        ("rms_norm(%a, %b)", "f32[4,6] f32[6]", "S(1) S(0)"),
        ("linear(%a, %b, %c)", "f32[4,6] f32[7,6] f32[7]", "S(1) S(1) R"),
        ("embedding(%a, %b)", "i64[2,5] f32[4,5]", "R S(0)"),
        ("chunk(%a, 2, 1)", "f32[4,12]", "S(1)"),
        ("view(%a, 5, -1, 4)", "f32[5,12]", "S(1)"),
    ] {
        let (graph, placements) =
            (graph(call, types), placements.split(' ').map(str::to_owned).collect::<Vec<_>>());
        assert!(
            diverges(&graph, "tp=2", Framework::Torch, &placements, ", local = true").is_some(),
            "{call}"
        );
        assert!(diverges(&graph, "tp=2", Framework::Paddle, &placements, "").is_none(), "{call}");
    }
}

#[test]
fn causal_attention_over_several_blocks_is_the_textbook_formula() {
    let graph = graph(LONG_ATTENTION[0].0, LONG_ATTENTION[0].1);
    let op = graph.exprs().last().unwrap().1.op().unwrap();
    let operands: Vec<_> =
        op.rule.operands.iter().map(|it| random(&it.name, graph.fact(it.node).unwrap())).collect();
    let site = Site {
        device: &Device::Cpu,
        operands: &operands,
        ranges: None,
        shapes: vec![vec![1, 2, 150, 2]],
    };
    let values = |tensor: &Tensor| tensor.get(0).unwrap().to_vec3::<f32>().unwrap();
    let ([queries, keys, items], got) =
        ([0, 1, 2].map(|at| values(&operands[at])), values(&site.run(&graph, op).unwrap()[0]));
    for (head, place) in [(0, 0), (0, 127), (1, 128), (1, 149)] {
        let weight = |key: &Vec<f32>| {
            (key.iter().zip(&queries[head][place]).map(|(a, b)| a * b).sum::<f32>() / 2f32.sqrt())
                .exp()
        };
        let weights: Vec<_> = keys[0][..=place].iter().map(weight).collect();
        let want =
            weights.iter().zip(&items[0]).map(|(weight, item)| weight * item[1]).sum::<f32>()
                / weights.iter().sum::<f32>();
        assert!((got[head][place][1] - want).abs() < 1e-4, "{head} {place}");
    }
}

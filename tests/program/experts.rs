//! Expert and context parallel, against transformers' gradients and PyTorch's shards.

use serde_json::json;

use super::plan::project;
use super::zoo::{assert_step, on_mesh};
use super::*;

#[test]
fn expert_groups_of_every_shape_give_the_unsharded_step() {
    for (name, mesh, parallel) in [
        ("mixtral", "dp=2", "ep = 2"),
        ("mixtral", "dp=2,tp=2", "ep = 4, plan = 'standard', fsdp = true"),
        ("qwen2_moe", "dp=2,tp=2", "ep = 2, plan = 'sequence', fsdp = true"),
        ("qwen3_moe", "tp=2", "ep = 2, plan = 'standard', ep_exchange = 'all_reduce'"),
        ("gpt_oss", "dp=2,cp=2,tp=2", "ep = 4, plan = 'sequence', fsdp = true"),
        ("deepseek_v3", "pp=2,tp=4", "ep = 2, plan = 'standard'"),
        ("glm4_moe", "dp=2,cp=4", "ep = 2, fsdp = true"),
    ] {
        for recomputes in [false, true] {
            assert_step(
                name,
                mesh,
                &format!("parallel = {{ {parallel} }}\nmemory.recompute = {recomputes}"),
            );
        }
    }
    assert_step(
        "mixtral",
        "dp=2,tp=2",
        "framework = 'jax'\nparallel = { ep = 4, plan = 'standard' }",
    );
}

#[test]
fn each_way_across_cp_gives_the_unsharded_step() {
    for method in ["ring", "all_gather", "ulysses"] {
        for (name, mesh, others) in [
            ("gemma2", "cp=2", "context_balance = 'contiguous'"),
            ("llama-packed", "cp=4", "fsdp = true"),
            ("gpt_oss", "dp=2,cp=2,tp=2", "plan = 'standard', loss = 'vocab_parallel'"),
            ("deepseek_v3", "cp=2,tp=2", "plan = 'sequence'"),
        ] {
            assert_step(name, mesh, &format!("parallel = {{ context = '{method}', {others} }}"));
        }
    }
}

#[test]
fn data_ranks_with_batches_of_two_shapes_share_their_experts() {
    let run = |mesh, config: &str| {
        let task = "task = [{ path = 'rows.jsonl', builder = 'tokens' }]\nloader.shuffle = false";
        let (project, _) = on_mesh("mixtral", mesh, &format!("{task}\n{config}"));
        let row = |length: usize| json!({"input_ids": (0..length).map(|at| 1 + (length + 5 * at) % 31).collect::<Vec<_>>()});
        project.write("rows.jsonl", jsonl([8, 4].map(row)));
        let report = project.json("run run.toml --backward");
        assert_eq!(report.faults(), [""; 0], "{config}: {}", report.json["diagnostics"]);
        report.json["gradients"]
            .as_object()
            .unwrap()
            .values()
            .map(|it| it["absmax"].as_f64().unwrap())
            .collect::<Vec<_>>()
    };
    let together = run("dp=1", "loader.batch_size = 2");
    for (mesh, parallel) in
        [("dp=2", "ep = 2"), ("dp=2,cp=2", "ep = 4, fsdp = true"), ("dp=2,cp=2", "ep = 2")]
    {
        let apart = run(mesh, &format!("loader.batch_size = 1\nparallel = {{ {parallel} }}"));
        assert!(apart.iter().zip(&together).all(|(a, b)| (a / b - 1.0).abs() < 1e-3), "{parallel}");
    }
}

#[test]
fn dispatch_sends_each_copy_of_a_token_there_and_back_in_both_passes() {
    let model = json!({"model_type": "mixtral", "num_hidden_layers": 1});
    let step = project(model, "dp=4", "parallel.ep = 4").json("plan run.toml").json["step"].clone();
    // 2 x 8 tokens, each for 2 experts, of 64 f32; and an i64 for each of 8 experts.
    let (tokens, counts) = (16 * 2 * 64 * 4, 8 * 8);
    for (pass, count, bytes) in [("forward", 3, 2 * tokens + counts), ("backward", 2, 2 * tokens)] {
        assert_eq!(
            (&step[pass]["counts"]["all_to_all"], &step[pass]["bytes"]["all_to_all"]),
            (&json!(count), &json!(bytes))
        );
    }
}

#[test]
fn attention_across_cp_makes_pytorchs_collectives_or_refuses_its_lengths() {
    let model = json!({"num_hidden_layers": 1, "num_attention_heads": 3, "num_key_value_heads": 3});
    for case in fixture("zoo/context.jsonl") {
        let config = format!("parallel.context_balance = {}", case["balancer"]);
        let project = project(model.clone(), &format!("cp={}", case["cp"]), &config);
        let plan = |method| {
            project.json(&format!(
                "plan run.toml --set loader.max_length={} --set parallel.context={method}",
                case["seq"]
            ))
        };
        assert_eq!(
            plan("ring").faults().contains(&"cannot-split run.toml:4".to_owned()),
            case["error"].is_string(),
            "{case}"
        );
        for (method, rotation) in [("ring", "alltoall"), ("all_gather", "allgather")] {
            let Some(counts) = case["attention"][rotation]["collectives"].as_object() else {
                continue;
            };
            let (forward, (kind, count)) =
                (&plan(method).json["step"]["forward"], counts.iter().next().unwrap());
            let bytes = 4 * case["attention"][rotation]["in_elems"][kind].as_u64().unwrap();
            assert_eq!(
                (&forward["counts"][kind], &forward["bytes"][kind]),
                (count, &json!(bytes)),
                "{case}"
            );
        }
    }
}

#[test]
fn sizes_that_do_not_divide_are_named_with_sizes_that_would() {
    let moe = || json!({"model_type": "mixtral", "num_local_experts": 12});
    for (model, mesh, parallel, fault, help) in [
        (moe(), "dp=8", "ep = 8", "cannot-split", "ep may be 1, 2 or 4"),
        (moe(), "dp=3,tp=2", "ep = 3", "bad-mesh", "ep may be 1, 2 or 6"),
        (moe(), "dp=2,tp=2", "ep = 4, ep_exchange = 'all_reduce'", "bad-mesh", "ep may be 1 or 2"),
        (moe(), "tp=4", "ep = 2, plan = 'transformers'", "bad-mesh", "ep may be 1 or 4"),
        (json!({}), "dp=2", "ep = 2", "no-match", "remove ep"),
        (json!({}), "cp=3", "context_balance = 'head_tail'", "cannot-split", "such as 6 or 12"),
        (
            json!({"num_attention_heads": 12}),
            "cp=8",
            "context = 'ulysses'",
            "heads-split",
            "cp may be 1, 2, 4 or 12",
        ),
    ] {
        let report =
            project(model, mesh, &format!("parallel = {{ {parallel} }}")).json("plan run.toml");
        assert_eq!(report.faults(), [format!("{fault} run.toml:4")], "{parallel}");
        let said = report.json["diagnostics"][0].to_string();
        assert!(said.contains(help), "{said}");
    }
}

#[test]
fn a_rank_keeps_pytorchs_positions_and_a_short_batch_is_found() {
    let task = "task = [{ path = 'rows.jsonl', builder = 'tokens' }]";
    for case in fixture("zoo/context.jsonl") {
        let project = project(
            json!({}),
            &format!("cp={}", case["cp"]),
            &format!("parallel.context_balance = {}\n{task}", case["balancer"]),
        );
        let ids = Vec::from_iter(3..3 + case["seq"].as_u64().unwrap());
        project.write("rows.jsonl", jsonl([json!({"input_ids": ids})]));
        let sizes = "--set loader.max_length=96 --set loader.batch_size=1";
        let Some(ranks) = case["ranks"].as_array() else {
            assert!(
                project
                    .json(&format!("check run.toml {sizes}"))
                    .faults()
                    .contains(&"cannot-split run.toml:4".to_owned()),
                "{case}"
            );
            continue;
        };
        let last = project.json(&format!("batch run.toml {sizes} --rank {}", ranks.len() - 1));
        assert_eq!(Some(&last.json["positions"]), ranks.last(), "{case}");
    }
}

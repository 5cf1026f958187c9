//! Several tasks, and who gets which row when.

use serde_json::json;

use super::*;

fn mixed(ratios: &Value, rows: usize, rest: &str) -> Project {
    let task = |(index, ratio)| {
        format!(
            "[[task]]\nname = 't{index}'\npath = 't.jsonl'\nbuilder = 'tensors'\nmix_ratio = {ratio}\n"
        )
    };
    let tasks: String = ratios.as_array().unwrap().iter().enumerate().map(task).collect();
    Project::new(&[
        ("run.toml", &format!("{rest}\n{tasks}")),
        ("t.jsonl", &jsonl((0..rows).map(|n| json!({"x": n})))),
    ])
}

#[test]
fn tasks_and_their_readers_batches_come_in_palms_order() {
    for case in fixture("data/palm.jsonl")
        .into_iter()
        .filter(|case| case["fn"] == "create_joint_iterator_fn")
    {
        let (args, devices) = (&case["args"], case["args"]["dev_count"].as_u64().unwrap());
        // numpy takes ratios that are all negative; they are refused here. With one task there is no draw.
        if args["mrs"].as_array().unwrap().len() < 2
            || args["mrs"][0].as_f64() < Some(0.0)
            || args.get("np_seed").is_none()
        {
            continue;
        }
        let loader = format!(
            "batch_size = 1, shuffle = false, seed = {}, keep_one_task = {}",
            args["np_seed"], args["keep_one_task"]
        );
        let project = mixed(
            &args["mrs"],
            8,
            &format!("mesh = {{ names = ['dp'], shape = [{devices}] }}\nloader = {{ {loader} }}"),
        );
        let Some(drawn) = case["result"]["task_ids"].as_array() else {
            assert_eq!(project.json("batch run.toml").status, 2, "{args}");
            continue;
        };
        for draw in [drawn.len() / 3, drawn.len() - 1] {
            let report = project.json(&format!(
                "batch run.toml --step {} --rank {}",
                draw as u64 / devices,
                draw as u64 % devices
            ));
            let row = case["result"]["reader_batch"][draw].as_u64().unwrap() % 8;
            assert_eq!(
                (&report.json["task"], &report.json["rows"]),
                (&json!(format!("t{}", drawn[draw])), &json!([row])),
                "{args}"
            );
        }
    }
}

#[test]
fn plain_values_meet_a_schema_as_they_do_in_palm() {
    // In numpy `float` is float64, and in PyTorch, whose names these are, float32. So too for `int`.
    let plain = |case: &Value| {
        case["fn"] == "_check_and_adapt_shape_dtype"
            && case["args"]["ndarray_dtype"].is_null()
            && !["int", "float"].contains(&case["args"]["attr"][1].as_str().unwrap())
    };
    for case in fixture("data/palm.jsonl").into_iter().filter(plain) {
        let (attr, row) = (&case["args"]["attr"], jsonl([json!({"x": case["args"]["rt_val"]})]));
        let sizes: Value = [&json!(1)]
            .into_iter()
            .chain(attr[0].as_array().unwrap())
            .map(|size| size.as_i64().unwrap_or(-1))
            .collect();
        let config = format!(
            "task = [{{ path = 't.jsonl', builder = 'tensors' }}]\nfields.x = {{ shape = {sizes}, dtype = {} }}",
            attr[1]
        );
        let status =
            Project::new(&[("run.toml", &config), ("t.jsonl", &row)]).json("batch run.toml").status;
        assert_eq!(status != 0, case.get("error").is_some(), "{case}");
    }
}

#[test]
fn each_output_goes_to_its_slot_and_the_others_are_marked() {
    let schema = "{ shape = [-1], dtype = 'int64' }";
    let config = format!(
        "inputs = {{ seqlen = false, feed = {{ input_ids = 'token_ids' }} }}\n\
         fields = {{ token_ids = {{ shape = [-1, 3], dtype = 'int64' }}, spare = {schema}, 'a.y' = {schema}, 'b.y' = {schema} }}\n\
         task = [{{ name = 'a', path = 't.jsonl', builder = 'tensors', mix_ratio = 0 }}, \
         {{ name = 'b', path = 't.jsonl', builder = 'tensors' }}]"
    );
    let rows = jsonl((0..2).map(|n| json!({"token_ids": [n, 2, 3], "y": n})));
    let inputs = Project::new(&[("run.toml", &config), ("t.jsonl", &rows)])
        .json("batch run.toml")
        .json["inputs"]
        .take();
    let brief = |slot: &Value| {
        json!([
            slot["name"],
            slot["source"],
            slot.get("value").or(slot.get("field")).or(slot.get("zeros"))
        ])
    };
    let want = json!([
        ["__task_id", "computed", 1],
        ["batch_size", "computed", 2],
        ["batchsize_x_seqlen", "computed", 6],
        ["spare", "placeholder", [1]],
        ["token_ids", "reader", "token_ids"],
        ["a.y", "stale", null],
        ["b.y", "reader", "y"],
    ]);
    assert_eq!(
        (inputs.as_array().unwrap().iter().map(brief).collect::<Value>(), &inputs[4]["feeds"]),
        (want, &json!("input_ids"))
    );
}

#[test]
fn where_is_the_reverse_of_batch() {
    for (ratios, loader) in [
        (json!([1]), "accumulation = 2"),
        (json!([1]), "sampler = 'accelerate'"),
        (json!([1]), "only_rank0 = true"),
        (json!([1, 2]), "keep_one_task = true"),
        (json!([1, 2]), "keep_one_task = false"),
    ] {
        let project = mixed(
            &ratios,
            7,
            &format!(
                "mesh = {{ names = ['dp', 'tp'], shape = [2, 2] }}\nloader = {{ batch_size = 2, {loader} }}"
            ),
        );
        let mut hits = 0;
        for row in 0..7 {
            for hit in project.json(&format!("where run.toml --row {row} --epoch 3")).json["hits"]
                .as_array()
                .unwrap()
            {
                let line = format!(
                    "batch run.toml --epoch 3 --step {} --rank {} --micro {}",
                    hit["step"],
                    hit["rank"],
                    hit["micro"].as_u64().unwrap_or(0)
                );
                let batch = project.json(&line).json;
                assert_eq!(
                    (&batch["task"], &batch["rows"][hit["slot"].as_u64().unwrap() as usize]),
                    (&json!("t0"), &json!(row)),
                    "{loader}"
                );
                hits += 1;
            }
        }
        // Seven rows, padded to eight, on two tp ranks each.
        assert_eq!(hits, if loader.contains("rank0") { 7 } else { 16 }, "{loader}");
    }
}

#[test]
fn accumulation_a_forgotten_set_epoch_and_only_rank0_change_the_steps() {
    let project =
        mixed(&json!([1]), 12, "mesh = { names = ['dp'], shape = [2] }\nloader.batch_size = 2");
    let batch = |flags: &str| project.json(&format!("batch run.toml {flags}")).json;
    assert_eq!(batch("--set loader.accumulation=2 --step 1")["rows"], batch("--step 2")["rows"]);
    assert_eq!(
        project.json("batch run.toml --set loader.accumulation=2 --step 1 --micro 1").status,
        2
    );
    assert_ne!(batch("--epoch 1")["rows"], batch("")["rows"]);
    assert_eq!(batch("--epoch 1 --set loader.set_epoch=false")["rows"], batch("")["rows"]);
    let idle = batch("--set loader.only_rank0=true --rank 1 --step 5");
    assert_eq!(
        [&idle["rows"], &idle["fields"], &idle["steps"]],
        [&json!([]), &json!({}), &json!(6)]
    );
}

#[test]
fn what_proves_no_fault_is_a_note() {
    let rows = jsonl(
        [[1, -100], [1, -100], [1, 1], [2, 2], [3, 3]]
            .map(|labels| json!({"labels": labels, "label": labels[0] / 3})),
    );
    let config = "mesh = { names = ['dp'], shape = [2] }\n\
                  loader = { batch_size = 1, shuffle = true, seed = 1, sampler_drop_last = true }\n\
                  task = [{ path = 't.jsonl', builder = 'tensors' }]";
    let project = Project::new(&[("run.toml", config), ("t.jsonl", &rows)]);
    let (text, faults) = (project.text("check run.toml"), project.json("check run.toml").faults());
    for note in ["row 1: it repeats row 0", "drops 1 row of 5", "1 against 2", "0: 80%, 1: 20%"] {
        assert!(text.contains(note) && faults.is_empty(), "no `{note}` in {text}");
    }
}

//! The roles of a mesh's axes, and the stages of its layers.

use serde_json::json;

use super::*;

fn project(settings: &str) -> Project {
    let config = format!(
        "model.path = '{DEMO_MODEL}'\nloader = {{ batch_size = 1, shuffle = false }}\n{settings}\n\
         task = [{{ path = 't.jsonl', builder = 'text' }}]"
    );
    let rows = jsonl((0..8).map(|row| json!({"text": [1, row + 3, 2]})));
    Project::new(&[("run.toml", &config), ("t.jsonl", &rows)])
}

#[test]
fn all_data_axes_deal_rows_as_one_sampler_over_them_does() {
    for settings in [
        "mesh = { names = ['dp_replicate', 'tp', 'dp_shard'], shape = [2, 2, 2] }\nparallel.fsdp = true",
        "mesh = { names = ['dp', 'tp', 'zero'], shape = [2, 2, 2] }\nparallel.fsdp = 'zero'",
        "mesh = { names = ['a', 'b', 'c'], shape = [2, 2, 2], roles = { a = 'dp', b = 'tp', c = 'dp' } }",
    ] {
        let project = project(settings);
        let row =
            |rank| project.json(&format!("batch run.toml --rank {rank}")).json["rows"][0].take();
        assert_eq!(
            (0..8).map(row).collect::<Value>(),
            json!([0, 1, 0, 1, 2, 3, 2, 3]),
            "{settings}"
        );
        assert_eq!(project.json("run run.toml --rank 5").faults(), [""; 0], "{settings}");
    }
}

#[test]
fn hsdp_shards_weights_over_dp_shard_alone() {
    let settings =
        "mesh = { names = ['dp_replicate', 'dp_shard'], shape = [4, 2] }\nparallel.fsdp = true";
    let plan = project(settings).json("plan run.toml").json;
    assert_eq!(plan["rank_params"][7].as_u64().unwrap() * 2, plan["params"]);
}

#[test]
fn an_axis_plans_and_exports_alike_under_any_name() {
    let [usual, renamed] = ["['dp', 'tp']", "['data', 'mp'], roles = { data = 'dp', mp = 'tp' }"]
        .map(|names| {
            format!("mesh = {{ shape = [2, 2], names = {names} }}\nparallel.plan = 'standard'")
        })
        .map(|settings| project(&settings));
    for (command, key) in [("plan", "rank_params"), ("plan", "collectives"), ("export", "python")] {
        let [one, other] =
            [&usual, &renamed].map(|it| it.json(&format!("{command} run.toml")).json);
        assert!(!one[key].is_null() && one[key] == other[key], "{key}");
    }
}

#[test]
fn a_mesh_that_is_not_understood_is_never_passed_in_silence() {
    for (settings, fault) in [
        ("mesh = { names = ['dp', 'sp'], shape = [2, 2] }", "idle-axis"),
        ("mesh = { names = ['pp'], shape = [2] }\npipeline.stages = [0, 0, 0, 0]", "empty-stage"),
        ("mesh = { names = ['tp', 'mp'], shape = [2, 2], roles.mp = 'tp' }", "bad-mesh"),
        ("mesh = { names = ['dp'], shape = [2], roles.mp = 'tp' }", "bad-mesh"),
    ] {
        let faults = project(settings).json("plan run.toml").faults();
        assert!(faults.len() == 1 && faults[0].starts_with(fault), "{faults:?}");
    }
}

#[test]
fn only_libai_lightens_the_last_stage() {
    for (setting, stage) in
        [("framework = 'torch'", 3), ("framework = 'oneflow'", 2), ("pipeline.split = 'libai'", 2)]
    {
        // The runs are 6, 6, 6, 6, or under LiBai's rule 6, 7, 7, 4.
        let settings = format!(
            "{setting}\nmesh = {{ names = ['pp'], shape = [4] }}\npipeline.layers = 24\n\
             fields.labels.placement_idx = 18"
        );
        let batch = project(&settings).json("batch run.toml").json;
        assert_eq!(batch["fields"]["labels"]["global"]["ranks"], json!([stage]), "{setting}");
    }
}

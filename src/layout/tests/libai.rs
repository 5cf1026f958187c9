use super::*;
use crate::diagnostic::{Result, words};

fn topology(sizes: &Value, layers: Option<usize>, custom: Option<&[i64]>) -> Result<Topology> {
    let mesh: Mesh = format!("pp={},dp={},tp={}", sizes["pp"], sizes["dp"], sizes["tp"]).parse()?;
    let stages = Stages::new(mesh.size_of(AxisRole::Pipeline), layers, custom, StageSplit::Libai)?;
    Ok(Topology { framework: Framework::Oneflow, mesh, stages })
}

fn rank_grid(grid: &Value) -> RankGrid {
    let levels = std::iter::successors(grid.as_array(), |items| items[0].as_array());
    RankGrid { shape: levels.map(Vec::len).collect(), ranks: flat(grid) }
}

fn sbp(list: &Value) -> Option<Notation> {
    list.is_array().then(|| Notation::sbp(&typed::<Vec<String>>(list).join(",")).unwrap())
}

#[test]
fn layers_land_on_libais_ranks() {
    for case in cases("layouts/libai_topology.jsonl", |case| case.get("layer_ranks").is_some()) {
        let custom: Option<Vec<i64>> = typed(&case["config"]["custom_pipeline_stage_id"]);
        let topology =
            topology(&case["actual"], typed(&case["actual"]["num_layers"]), custom.as_deref())
                .unwrap();
        let ranks = |index| topology.submesh(index).ok().map(|on| on.ranks().collect::<Vec<_>>());
        for (layer, want) in case["layer_ranks"].as_array().unwrap().iter().enumerate() {
            assert_eq!(ranks(layer as i64), Some(flat(want)), "layer {layer}: {case}");
        }
        for (index, want) in case["probes"].as_object().unwrap() {
            assert_eq!(
                ranks(index.parse().unwrap()),
                want.is_array().then(|| flat(want)),
                "{case}"
            );
        }
        let dp_ranks: Vec<_> =
            (0..topology.mesh.ranks()).map(|r| topology.mesh.coord_on(r, AxisRole::Data)).collect();
        assert_eq!(dp_ranks, flat(&case["dp_rank"]));
    }
}

#[test]
fn stages_that_libai_refuses_are_refused() {
    let about_stages = |note: &str| note.starts_with("custom") || note.starts_with("fewer layers");
    let keep = |case: &Value| {
        case.get("error").is_some() && case["note"].as_str().is_some_and(about_stages)
    };
    for case in cases("layouts/libai_topology.jsonl", keep) {
        let config = &case["config"];
        let custom: Option<Vec<i64>> = typed(&config["custom_pipeline_stage_id"]);
        let count = typed(&config["pipeline_parallel_size"]);
        let layers = typed(&config["pipeline_num_layers"]);
        assert_eq!(
            Stages::new(count, layers, custom.as_deref(), StageSplit::Libai).unwrap_err().code(),
            "bad-stage"
        );
    }
}

fn plan(case: &Value) -> Result<GlobalPlan> {
    let list = match case.get("sbp_list") {
        Some(list) => SbpList::parse(&typed::<Vec<String>>(list))?.0,
        None => SbpList::default(),
    };
    let call = ToGlobal {
        sbp: sbp(&case["sbp_arg"]),
        submesh: case.get("placement").map(rank_grid),
        ..ToGlobal::default()
    };
    let index = case["placement_idx"].as_i64().unwrap_or(0);
    GlobalPlan::new(&list, index, &call, &topology(case, Some(4), None)?)
}

#[test]
fn nd_sbp_and_the_reading_of_sbp_strings_are_libais() {
    // `get_nd_sbp` alone takes partial_sum, which a field's sbp cannot hold.
    let keep = |case: &Value| case["kind"] == "nd_sbp" && !case.to_string().contains("partial");
    let lists = cases("layouts/libai_topology.jsonl", keep);
    for case in lists
        .into_iter()
        .chain(cases("layouts/to_global.jsonl", |case| case["kind"] == "libai_parse"))
    {
        let want = case
            .get("nd_sbp")
            .or(case.get("sbp"))
            .map(|list| words::list(typed::<Vec<String>>(list)));
        assert_eq!(plan(&case).ok().map(|plan| plan.nd_sbp()), want, "{case}");
    }
    assert_eq!(SbpList::parse(&["split_0_9", "broadcast"]).unwrap().1.unwrap().code(), "odd-sbp");
}

/// In the fixtures rank r starts with `[10r, 10r + 1, ...]`.
fn assert_global(case: &Value, plan: Result<GlobalPlan>, sizes: &[usize]) {
    let got = plan.and_then(|plan| Ok((plan.assemble(|rank| &sizes[rank..=rank])?, plan)));
    let Ok((sharding, plan)) = got else { return assert!(case.get("error").is_some(), "{case}") };
    assert_eq!(sharding.shape, flat(&case["shape"]), "{case}");
    assert_eq!(plan.target.ranks().collect::<Vec<_>>(), flat(&case["rank_grid"]), "{case}");
    for (position, rank) in plan.target.ranks().enumerate() {
        assert_eq!(case["locals"][rank][0], 10.0 * plan.source_of(position) as f64, "{case}");
    }
}

#[test]
fn to_global_leaves_each_rank_with_the_data_that_oneflow_does() {
    for case in cases("layouts/to_global.jsonl", |case| case.get("placement_idx").is_some()) {
        assert_global(&case, plan(&case), &[2; 4]);
    }
    for case in cases("layouts/to_global.jsonl", |case| case["kind"] == "local_to_global") {
        let world = topology(&serde_json::json!({"pp": 1, "dp": 4, "tp": 1}), None, None).unwrap();
        let call = ToGlobal {
            sbp: sbp(&case["to"]),
            submesh: Some(rank_grid(&case["grid"])),
            ..ToGlobal::default()
        };
        assert_global(
            &case,
            GlobalPlan::new(&SbpList::default(), 0, &call, &world),
            &flat(&case["local_sizes"]),
        );
    }
}

use super::*;
use crate::diagnostic::Result;

fn cut(case: &Value, syntax: Syntax, text: &str, framework: Framework) -> Result<Sharding> {
    let shape: Vec<usize> = typed(&case["shape"]);
    Sharding::new(&shape, &mesh(&case["mesh"]), &syntax.parse(text)?, framework)
}

fn assert_matches(case: &Value, got: Result<Sharding>) {
    let ranks = case["ranks"].as_array().filter(|all| all.iter().all(|r| r.get("error").is_none()));
    let Some(ranks) = ranks else { return assert!(got.is_err(), "should be refused: {case}") };
    let sharding = got.unwrap_or_else(|error| panic!("{error}: {case}"));
    for (rank, want) in ranks.iter().enumerate() {
        let shard = sharding.shard(rank).unwrap();
        if let Some(elements) = want.get("elements") {
            let held: Vec<_> = shard.ranges[0].iter().cloned().flatten().collect();
            assert_eq!(held, flat(elements), "rank {rank}: {case}");
            continue;
        }
        assert_eq!(shard.shape(), flat(&want["shape"]), "rank {rank}: {case}");
        if !shard.shape().contains(&0) {
            assert_eq!(shard.offset(), flat(&want["offset"]), "rank {rank}: {case}");
        }
    }
    let some_empty =
        (0..ranks.len()).any(|rank| sharding.shard(rank).unwrap().shape().contains(&0));
    if !sharding.shape.contains(&0) {
        assert_eq!(!sharding.faults().is_empty(), some_empty, "{case}");
    }
}

fn entries(list: &Value) -> String {
    typed::<Vec<String>>(list).join(",")
}

#[test]
fn dtensor() {
    for file in ["layouts/dtensor_slices.jsonl", "layouts/dtensor_strided.jsonl"] {
        for case in cases(file, |_| true) {
            let text = entries(&case["placements"]);
            assert_matches(&case, cut(&case, Syntax::Placements, &text, Framework::Torch));
        }
    }
}

#[test]
fn oneflow() {
    for case in cases("layouts/oneflow_slices.jsonl", |case| flat(&case["rank_grid"]).is_sorted()) {
        assert_matches(&case, cut(&case, Syntax::Sbp, &entries(&case["sbp"]), Framework::Oneflow));
    }
}

#[test]
fn jax() {
    for case in cases("layouts/jax_slices.jsonl", |_| true) {
        let text = case["spec"].to_string().replace("null", "None");
        assert_matches(&case, cut(&case, Syntax::Spec, &text, Framework::Jax));
    }
}

#[test]
fn paddle_from_placements_and_from_dims_mapping() {
    for case in cases("layouts/paddle_slices.jsonl", |_| true) {
        let spell = |entry: &Value| match entry.get("shard") {
            Some(_) => format!(
                "Shard({})",
                entry
                    .to_string()
                    .replace("\"shard\"", "dim")
                    .replace(':', "=")
                    .replace(['{', '}', '"'], "")
            ),
            None => "R".to_owned(),
        };
        let text =
            case["placements"].as_array().unwrap().iter().map(spell).collect::<Vec<_>>().join(",");
        assert_matches(&case, cut(&case, Syntax::Placements, &text, Framework::Paddle));
        if !text.contains("split_factor") {
            let text = case["multi_dims_mapping"].to_string();
            assert_matches(&case, cut(&case, Syntax::DimsMapping, &text, Framework::Paddle));
        }
    }
}

#[test]
fn a_stage_in_the_middle_of_the_mesh_keeps_row_major_ranks() {
    let submesh = Submesh::of_stage(&"dp=2,pp=3,tp=2".parse().unwrap(), 1);
    assert_eq!(submesh.ranks().collect::<Vec<_>>(), [2, 3, 8, 9]);
    assert_eq!([8, 4, 14].map(|rank| submesh.position_of(rank)), [Some(2), None, None]);
}

#[test]
fn impossible_meshes_are_refused() {
    for (text, code) in [
        ("dp=0", "bad-mesh"),
        ("dp=2,dp=2", "bad-mesh"),
        ("DP=2", "bad-mesh"),
        ("2,2", "bad-mesh"),
        ("a=4294967296,b=4294967296", "over-limit"),
    ] {
        assert_eq!(text.parse::<Mesh>().unwrap_err().code(), code, "{text}");
    }
}

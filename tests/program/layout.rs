use serde_json::json;

use super::*;

#[test]
fn the_picture_tells_copies_partials_and_empty_shards_apart() {
    let project = Project::new(&[]);
    insta::assert_snapshot!(
        project.text("layout --shape=2,12 --mesh=dp=3,tp=2,x=2 --placements=S(0),P,R --rank=5")
    );
}

#[test]
fn a_huge_mesh_is_drawn_around_the_chosen_rank() {
    let text = Project::new(&[])
        .text("layout --shape=4096,4096,8 --mesh=a=128,b=64,c=2 --dims-mapping=0,1,2 --rank=16383");
    assert!(
        text.contains("●r16383")
            && text.contains("dim 2 is fixed at 4:8")
            && text.lines().count() < 90,
        "{text}"
    );
}

#[test]
fn each_notation_brings_its_own_frameworks_rule() {
    let sizes = |flags: &str| {
        let report = Project::new(&[]).json(&format!("layout --shape=10 --mesh=x=4 {flags}"));
        let ranks = report.json["ranks"].as_array().unwrap().iter();
        (report.status, ranks.map(|rank| rank["shape"][0].clone()).collect::<Value>())
    };
    assert_eq!(sizes("--sbp=split_0"), (0, json!([3, 3, 2, 2])));
    assert_eq!(sizes("--sbp=split_0 --framework=torch"), (0, json!([3, 3, 3, 1])));
    assert_eq!(sizes("--spec=P('x')").0, 1);
    assert_eq!(sizes("--dims-mapping 1"), (1, json!([])));
}

#[test]
fn a_stage_lists_its_own_ranks() {
    let line = "layout --shape=8 --mesh=pp=2,dp=2 --sbp=split_0 --stages=1,1,0 --placement-idx -2";
    let ranks = Project::new(&[]).json(line).json["ranks"].take();
    assert_eq!(
        ranks,
        json!([{"rank": 2, "offset": [0], "shape": [4]}, {"rank": 3, "offset": [4], "shape": [4]}])
    );
}

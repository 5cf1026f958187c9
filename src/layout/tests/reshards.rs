use super::*;

/// What one rank sends in a ring, on axes of `ways` ranks.
fn traffic(hops: &[(String, usize, usize)], ways: usize) -> usize {
    let sent = |(kind, _, elements): &(String, usize, usize)| match kind.as_str() {
        "all_gather" => elements * (ways - 1),
        "all_reduce" => 2 * elements * (ways - 1) / ways,
        _ => elements * (ways - 1) / ways,
    };
    hops.iter().map(sent).sum()
}

#[test]
fn routes_are_dtensors_or_cost_no_more() {
    let (mut same, all) = (0, cases("layouts/dtensor_reshard.jsonl", |_| true));
    for case in &all {
        let mesh = mesh(&case["mesh"]);
        let [mut from, to] = ["src", "dst"].map(|key| {
            let notation =
                Notation::placements(&typed::<Vec<String>>(&case[key]).join(",")).unwrap();
            Sharding::new(&typed::<Vec<usize>>(&case["shape"]), &mesh, &notation, Framework::Torch)
                .unwrap()
        });
        let mut ours = Vec::new();
        for hop in from.layout.route(&to.layout, |_, _| false) {
            if hop.exchange.is_collective() {
                ours.push((
                    hop.exchange.name().to_owned(),
                    hop.axes.iter().next().unwrap().0,
                    from.elements_at(0),
                ));
            }
            from.layout = hop.layout;
        }
        assert_eq!(from.layout, to.layout);
        let theirs = case["collectives"].as_array().unwrap().iter();
        let mut theirs: Vec<_> = theirs
            .map(|hop| (typed(&hop["kind"]), typed(&hop["mesh_dim"]), typed(&hop["in_elems"])))
            .collect();
        ours.sort();
        theirs.sort();
        same += usize::from(ours == theirs);
        let ways = mesh.size(MeshAxis(0));
        assert!(
            ours.len() <= theirs.len() && traffic(&ours, ways) <= traffic(&theirs, ways),
            "{case}: {ours:?}"
        );
    }
    assert!(same * 5 >= all.len() * 4, "only {same} routes are the same");
}

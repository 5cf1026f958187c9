use super::*;

fn layout(syntax: Syntax, text: &str) -> Layout {
    syntax.parse(text).unwrap().resolve(&[8, 12], &"dp=2,tp=2".parse().unwrap()).unwrap()
}

#[test]
fn one_layout_reads_alike_in_every_spelling() {
    let want = layout(Syntax::DimsMapping, "-1,0");
    for (syntax, text) in [
        (Syntax::DimsMapping, "[[], [0]]"),
        (Syntax::Sbp, "split_1,broadcast"),
        (Syntax::Sbp, "(oneflow.sbp.split(dim=1), oneflow.sbp.broadcast)"),
        (Syntax::Sbp, "[S1, B]"),
        (Syntax::Placements, "(Shard(dim=1), Replicate())"),
        (Syntax::Placements, "S(-1)R"),
        (Syntax::Spec, "PartitionSpec(None, ('dp',))"),
        (Syntax::Spec, "P(None, \"dp\")"),
    ] {
        assert_eq!(layout(syntax, text), want, "{text}");
    }
}

#[test]
fn nonsense_is_refused_rather_than_half_read() {
    let deep = "(".repeat(10_000);
    for text in ["S(0", "S(0,2)", "S()", "Shard(0, stride=2)", "_S(0,0)", "Q", "P(mean)", &deep] {
        assert_eq!(Notation::placements(text).unwrap_err().code(), "bad-layout", "{text}");
    }
}

#[test]
fn a_printer_says_what_it_cannot_express() {
    let grid = "dp=2,tp=2".parse().unwrap();
    let lost =
        |syntax: Syntax, text| syntax.print(&layout(Syntax::Placements, text), &grid).lost.unwrap();
    assert_eq!(lost(Syntax::Sbp, "_S(0,2),S(0)"), "cannot shard dim 0 by tp before dp");
    assert_eq!(lost(Syntax::Spec, "S(0),P"), "cannot say that it is partial on tp");
    assert_eq!(lost(Syntax::DimsMapping, "R,_S(1,3)"), "cannot shard dim 1 segment by segment");
}

#[test]
fn whatever_is_printed_in_full_parses_back_to_the_same_slices() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..500 {
        let sizes: Vec<_> = (0..random.usize(1..=4)).map(|_| random.usize(1..=3)).collect();
        let grid = mesh(&sizes.into());
        let shape: Vec<_> = (0..random.usize(1..=3)).map(|_| random.usize(1..30)).collect();
        let mut layout = Layout::replicated(shape.len());
        for axis in grid.axes() {
            match layout.dims.get_mut(random.usize(..shape.len() + 2)) {
                Some(split) => split.axes.insert(random.usize(..=split.axes.len()), axis),
                None if random.bool() => layout.partial.push((axis, Reduce::Sum)),
                None => {}
            }
        }
        let submesh = Submesh::of_stage(&grid, 0);
        let want = Sharding { shape, layout, submesh, framework: Framework::Torch };
        for syntax in Syntax::ALL {
            let Printed { text: Some(text), lost: None } = syntax.print(&want.layout, &grid) else {
                assert_ne!(syntax, Syntax::Placements, "placements can say any such layout");
                continue;
            };
            let got =
                Sharding::new(&want.shape, &grid, &syntax.parse(&text).unwrap(), want.framework)
                    .unwrap();
            assert_eq!(got.layout.partial, want.layout.partial, "{text}");
            assert!((0..grid.ranks()).all(|rank| got.shard(rank) == want.shard(rank)), "{text}");
        }
    }
}

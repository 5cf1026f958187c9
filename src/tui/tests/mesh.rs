//! The Mesh pane, and the Layout pane's tree.

use super::*;
use crate::layout::Mesh;
use crate::view::mesh::Arrangement;

#[test]
fn every_rank_has_a_cell_on_the_screen() {
    for mesh in [
        "tp=2",
        "dp=12",
        "dp=16384",
        "pp=16,dp=128,tp=8",
        "pp=3,dp_replicate=5,dp_shard=7,cp=2,tp=8",
    ] {
        let mesh: Mesh = mesh.parse().unwrap();
        for (width, height) in [(36, 3), (76, 10), (156, 33)] {
            let grid = Arrangement::new(&mesh, (width, height));
            assert!(
                grid.margin + grid.across.length() <= width && grid.down.length() + 2 <= height
            );
            for rank in (0..mesh.ranks()).step_by(7) {
                let (column, row) =
                    (grid.across.slot_of(&mesh, rank), grid.down.slot_of(&mesh, rank));
                assert!(column < grid.across.slots() && row < grid.down.slots());
                assert_eq!(grid.rank_at(column, row, rank), rank);
            }
        }
    }
}

#[test]
fn arrows_pick_a_rank_and_each_colouring_says_its_own() {
    let mut app = Harness::demo(120, 30);
    app.press("6ljl").shows("● rank 6").shows("pp r2 r6  dp r4 r6  tp r6 r7");
    app.shows("[0:32, 0:64] of model.layers.2.self_attn.q_proj.weight");
    // PyTorch's randperm(48) with seed 0 starts 44, 22, 29, and the two data ranks take turns.
    app.press("v").shows("peak memory").press("v").shows("rows 44 29").shows("rows 22 ");
    app.press("v:memory.device_size=2MiB\n").shows("● rank 6").shows("✗ over-memory");
    // 4 rows of 48 tokens of 64 bf16 values.
    app.press("v").shows("all_reduce over tp").shows("24.0 KiB to r7").shows("a → a+b");
    app.press("..").shows("send_recv over pp").shows("r2 r6 take part");
}

#[test]
fn the_ranks_of_a_collective_are_those_of_its_group_in_the_job() {
    let mut app = Harness::open("experts.toml", 120, 30);
    app.press(":mesh={names=['dp','pp'],shape=[4,2]}\n:parallel.ep=2\n:rank 7\n6V..");
    app.shows("all_to_all over ep").shows("r5 r7 take part");
}

#[test]
fn alike_layers_fold_into_the_first_and_a_search_finds_any() {
    let mut app = Harness::demo(120, 40);
    app.press("3")
        .shows("×4")
        .hides("▸ model.layers.1")
        .press("a")
        .shows("▸ model.layers.3")
        .press("a");
    app.press("/2.mlp.up\n").shows("weight model.layers.2.mlp.up_proj.weight").hides("q_proj");
    app.press("\x1bhh").shows("Layers 0, 1, 2, 3").shows("▸ model.layers.2");
    app.press(":plan.\"model.layers.3.mlp.*_proj\"=replicate\n")
        .shows("×3")
        .shows("▾ model.layers.3");
}

#[test]
fn the_frameworks_notation_comes_first_and_the_others_on_one_key() {
    let mut app = Harness::demo(120, 44);
    app.press(":tensor q_proj.weight\n").shows("(Replicate(), Shard(0))").hides("dims_mapping");
    app.press("i").shows("[broadcast, split_0]").shows("P('tp', None)").shows("✓ valid");
    app.press("i:framework=paddle\n")
        .shows("dims_mapping   [1, -1]")
        .shows("✓ valid")
        .hides("Replicate()");
}

#[test]
fn the_status_line_has_the_warning_that_spoils_training() {
    let mut app = Harness::open("chat.toml", 120, 30);
    app.press(":loader.max_length=79\n:mesh.shape=[5]\n5")
        .shows("rows-repeated")
        .press("1")
        .shows("warning[eos-not-trained]");
}

#[test]
fn a_lone_axis_wraps_so_that_each_cell_has_room() {
    let mut app = Harness::beside_demo(
        &[(
            "fsdp.toml",
            "mesh = { names = ['dp'], shape = [8] }\nmodel.path = 'model'\nparallel.fsdp = true",
        )],
        80,
        24,
    );
    app.press("6lj").shows("8 dp, in rows of 4").shows("● rank 5").shows("[56:64, 0:64]");
    app.press("v").hides("100%").shows(":memory.device_size");
}

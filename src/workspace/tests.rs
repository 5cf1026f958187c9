//! What a second load takes over from the first.

use super::*;
use crate::exec::{Extent, Run, Vantage};

#[test]
fn the_unsharded_run_is_reused_only_while_its_batch_and_weights_stay() {
    let demo = Demo::unpack().unwrap();
    let origin = Origin::Config(demo.config().with_file_name("gradient.toml"));
    let (workspace, mut earlier) =
        (Workspace::new(origin.clone(), Vec::new(), Some(DeviceChoice::Cpu)), None::<Run>);
    let mut logits = |change: &str| {
        let snapshot = workspace
            .load_variant(&origin, &[change.parse().unwrap()], Needs::Both)
            .outcome
            .unwrap();
        let request = Request { cursor: Default::default(), inputs: None, extent: Extent::Forward };
        let mut run = Run::new(snapshot.prepare(&request).unwrap().passes, request.extent, 1 << 28);
        earlier.take().into_iter().for_each(|earlier| run.results.take_over(earlier.results));
        run.finish().unwrap();
        let run = earlier.insert(run);
        run.get(run.plan().output_of("").unwrap(), 0, Vantage::Unsharded).unwrap().id()
    };
    let first = logits("run.seed=0");
    assert_eq!(logits("mesh.shape=[4]"), first);
    let other_rows = logits("loader.seed=1");
    assert_ne!(other_rows, first);
    assert_ne!(logits("run.seed=0"), other_rows);
    assert_ne!(logits("run.seed=0"), logits("run.seed=1"));
}

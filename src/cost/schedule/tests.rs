use std::collections::HashSet;

use serde_json::{Value, json};

use super::*;
use crate::testing::cases;

const SCHEDULES: [Schedule; 7] = [
    Schedule::GPipe,
    Schedule::OneFOneB,
    Schedule::Interleaved1F1B,
    Schedule::LoopedBfs,
    Schedule::InterleavedZeroBubble,
    Schedule::ZbvZeroBubble,
    Schedule::DualPipeV,
];

fn sizes(ranks: usize, stages_per_rank: usize, microbatches: usize) -> Sizes {
    Sizes { ranks, stages_per_rank, microbatches }
}

/// Every combination of small sizes that are at least `least`.
fn small_sizes(least: usize) -> impl Iterator<Item = Sizes> {
    (least..=5).flat_map(move |ranks| {
        (least..=3).flat_map(move |stages_per_rank| {
            (least..=13).map(move |microbatches| sizes(ranks, stages_per_rank, microbatches))
        })
    })
}

fn setup_of(case: &Value) -> (Schedule, Sizes) {
    let setup = &case["setup"];
    let number = |pointer| setup.pointer(pointer).unwrap().as_u64().unwrap() as usize;
    let name = &setup["pipeline"]["schedule"];
    let schedule = SCHEDULES.into_iter().find(|schedule| name == schedule.name()).unwrap();
    let sizes = Sizes {
        ranks: number("/mesh/shape/0"),
        stages_per_rank: number("/pipeline/stages_per_rank"),
        microbatches: number("/loader/accumulation"),
    };
    (schedule, sizes)
}

#[test]
fn orders_peaks_and_refusals_match_pytorch() {
    for case in cases("step/schedules.jsonl", |_| true) {
        let name = &case["name"];
        let (schedule, sizes) = setup_of(&case);
        let refused = refusal(schedule, sizes).is_some();
        assert_eq!(refused, case["status"] == "error", "{name}");
        if refused {
            continue;
        }
        let orders = orders(schedule, sizes);
        let printed: Vec<Vec<String>> =
            orders.iter().map(|order| order.iter().map(Action::to_string).collect()).collect();
        let peaks: Vec<usize> = orders.iter().map(|order| peak_in_flight(order)).collect();
        assert_eq!(json!(printed), case["order"], "{name}");
        assert_eq!(json!(peaks), case["peak_in_flight"], "{name}");
    }
}

#[test]
fn a_refusal_says_what_is_needed() {
    for (schedule, sizes, expected) in [
        (Schedule::GPipe, sizes(2, 2, 4), Refusal::StagesPerRank { needed: 1 }),
        (Schedule::DualPipeV, sizes(2, 3, 1), Refusal::StagesPerRank { needed: 2 }),
        (Schedule::DualPipeV, sizes(4, 2, 7), Refusal::FewMicrobatches { needed: 8 }),
        (Schedule::Interleaved1F1B, sizes(4, 2, 9), Refusal::UnevenRounds { rounds: 2 }),
    ] {
        assert_eq!(refusal(schedule, sizes), Some(expected));
    }
}

#[test]
fn gpipe_and_1f1b_have_the_textbook_bubble() {
    for schedule in [Schedule::GPipe, Schedule::OneFOneB] {
        for sizes in small_sizes(1).filter(|sizes| sizes.stages_per_rank == 1) {
            let expected = (sizes.ranks - 1) as f64 / (sizes.microbatches + sizes.ranks - 1) as f64;
            let actual = bubble(&lanes(&orders(schedule, sizes)));
            assert!((actual - expected).abs() < 1e-12, "{schedule:?} {sizes:?}: {actual}");
        }
    }
}

#[test]
fn a_split_backward_lets_the_previous_stage_start_sooner() {
    let starts = |schedule| -> Vec<Vec<String>> {
        let describe = |timed: &Timed| format!("{}@{}", timed.action, timed.start);
        let lanes = lanes(&orders(schedule, sizes(2, 1, 1)));
        lanes.iter().map(|lane| lane.iter().map(describe).collect()).collect()
    };
    assert_eq!(starts(Schedule::GPipe), [["0F0@0", "0B0@4"], ["1F0@1", "1B0@2"]]);
    assert_eq!(
        starts(Schedule::InterleavedZeroBubble),
        [["0F0@0", "0I0@3", "0W0@4"], ["1F0@1", "1I0@2", "1W0@3"]]
    );
}

#[test]
fn every_order_does_all_the_work_once_without_deadlock() {
    for schedule in SCHEDULES {
        for sizes in small_sizes(1) {
            let is_default = schedule == Schedule::Interleaved1F1B
                || (schedule == Schedule::OneFOneB && sizes.stages_per_rank == 1);
            if !is_default && refusal(schedule, sizes).is_some() {
                continue;
            }
            for lane in lanes(&orders(schedule, sizes)) {
                let distinct: HashSet<Action> = lane.iter().map(|timed| timed.action).collect();
                let busy: usize = lane.iter().map(|timed| timed.end - timed.start).sum();
                let passes = sizes.stages_per_rank * sizes.microbatches;
                assert_eq!(distinct.len(), lane.len(), "{schedule:?} {sizes:?}");
                assert_eq!(busy, 3 * passes, "{schedule:?} {sizes:?}");
            }
        }
    }
}

#[test]
fn refused_and_zero_sizes_do_not_panic() {
    for schedule in SCHEDULES {
        for sizes in small_sizes(0) {
            let refusal = refusal(schedule, sizes);
            let idle = bubble(&lanes(&orders(schedule, sizes)));
            assert!((0.0..1.0).contains(&idle), "{schedule:?} {sizes:?} {refusal:?}: {idle}");
        }
    }
}

//! Places each rank's actions in time, to draw a lane for each rank.
//!
//! The times are idealized: all stages are equally fast, and transfers take no time.

use std::collections::HashMap;

use super::{Action, Work};

/// An action and when it runs. The unit of time is one forward pass through one stage.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timed {
    /// What runs.
    pub action: Action,
    /// Counted from the start of the step.
    pub start: usize,
    /// The earliest time at which the rank's next action can start.
    pub end: usize,
}

/// Starts each action as soon as its rank is free and its input has been computed.
///
/// If the orders would deadlock, each lane stops before the action that can never start.
pub fn lanes(orders: &[Vec<Action>]) -> Vec<Vec<Timed>> {
    let last_stage = orders.iter().flatten().map(|action| action.stage).max().unwrap_or(0);
    let mut lanes: Vec<Vec<Timed>> = vec![Vec::new(); orders.len()];
    let mut ready_at: HashMap<Action, usize> = HashMap::new();
    // A blocked rank is visited again only when its input is ready, which keeps this linear.
    let mut blocked_ranks: HashMap<Action, usize> = HashMap::new();
    let mut runnable_ranks: Vec<usize> = (0..orders.len()).collect();

    while let Some(rank) = runnable_ranks.pop() {
        let lane = &mut lanes[rank];
        for &action in &orders[rank][lane.len()..] {
            let mut start = lane.last().map_or(0, |previous| previous.end);
            if let Some(input) = input_of(action, last_stage) {
                let Some(&input_ready) = ready_at.get(&input) else {
                    blocked_ranks.insert(input, rank);
                    break;
                };
                start = start.max(input_ready);
            }
            let end = start + duration(action.work);
            lane.push(Timed { action, start, end });
            let output = output_of(action);
            ready_at.insert(output, end);
            runnable_ranks.extend(blocked_ranks.remove(&output));
        }
    }
    lanes
}

/// The share of all ranks' time that is idle, from the start of the step until the last rank ends.
pub fn bubble(lanes: &[Vec<Timed>]) -> f64 {
    let step_end = lanes.iter().flatten().map(|timed| timed.end).max().unwrap_or(0);
    let available = step_end * lanes.len();
    if available == 0 {
        return 0.0;
    }
    let busy: usize = lanes.iter().flatten().map(|timed| timed.end - timed.start).sum();
    1.0 - busy as f64 / available as f64
}

fn duration(work: Work) -> usize {
    match work {
        Work::Backward => 2,
        Work::Forward | Work::InputBackward | Work::WeightBackward => 1,
    }
}

/// The action whose result `action` waits for, named as by [`output_of`].
fn input_of(action: Action, last_stage: usize) -> Option<Action> {
    let (stage, work) = match action.work {
        Work::Forward => (action.stage.checked_sub(1)?, Work::Forward),
        Work::WeightBackward => (action.stage, Work::InputBackward),
        // The last stage starts from the loss.
        _ if action.stage == last_stage => (action.stage, Work::Forward),
        Work::Backward | Work::InputBackward => (action.stage + 1, Work::InputBackward),
    };
    Some(Action { stage, work, ..action })
}

/// The previous stage gets the same gradient from a whole backward pass as from its input half.
fn output_of(action: Action) -> Action {
    match action.work {
        Work::Backward => Action { work: Work::InputBackward, ..action },
        _ => action,
    }
}

//! One function for each schedule, giving the actions of one rank.

use std::iter::repeat_n;

use super::Work::{Backward, Forward, InputBackward, WeightBackward};
use super::{Action, Sizes, Work};
use crate::layout::Schedule;

/// Each rank's actions, in the order it runs them.
///
/// The sizes should have no [`refusal`](super::refusal), with two exceptions: 1F1B and
/// Interleaved1F1B give an order that can run for any number of microbatches.
pub fn orders(schedule: Schedule, sizes: Sizes) -> Vec<Vec<Action>> {
    let order_of_rank = match schedule {
        Schedule::GPipe => gpipe,
        Schedule::OneFOneB => one_f_one_b,
        Schedule::Interleaved1F1B => interleaved_one_f_one_b,
        Schedule::LoopedBfs => looped_bfs,
        Schedule::InterleavedZeroBubble => interleaved_zero_bubble,
        Schedule::ZbvZeroBubble => zbv_zero_bubble,
        Schedule::DualPipeV => dual_pipe_v,
    };
    (0..sizes.ranks).map(|rank| order_of_rank(sizes, rank)).collect()
}

/// Every forward pass, then every backward pass.
fn gpipe(sizes: Sizes, rank: usize) -> Vec<Action> {
    passes(rank, Forward, sizes).chain(passes(rank, Backward, sizes)).collect()
}

/// Every forward pass, stage by stage, then the backward passes in exactly the opposite order.
fn looped_bfs(sizes: Sizes, rank: usize) -> Vec<Action> {
    let forwards = looped_stages(sizes, rank).flat_map(|stage| passes(stage, Forward, sizes));
    let backwards = looped_stages(sizes, rank).flat_map(|stage| passes(stage, Backward, sizes));
    forwards.chain(backwards.rev()).collect()
}

/// This follows what `step()` runs. PyTorch's `pipeline_order` misnumbers the last rank's forwards.
fn one_f_one_b(sizes: Sizes, rank: usize) -> Vec<Action> {
    let backwards = passes(rank, Backward, sizes).map(|backward| [backward]);
    alternate(later_ranks(sizes, rank), passes(rank, Forward, sizes), backwards)
}

fn interleaved_one_f_one_b(sizes: Sizes, rank: usize) -> Vec<Action> {
    let rounds = Rounds::new(sizes, rank);
    let warmup = rounds.forwards_before_last_stage + 2 * later_ranks(sizes, rank);
    alternate(warmup, rounds.forwards, rounds.backwards.into_iter().map(|backward| [backward]))
}

/// Like Interleaved1F1B, with a shorter warmup and each backward pass split in two.
fn interleaved_zero_bubble(sizes: Sizes, rank: usize) -> Vec<Action> {
    let Rounds { forwards, backwards, forwards_before_last_stage } = Rounds::new(sizes, rank);
    let halves = |work| backwards.iter().map(move |&backward| Action { work, ..backward });

    // Later ranks finish their input halves sooner, so they save more weight halves for the end.
    let mut weight_halves = halves(WeightBackward);
    let turns = halves(InputBackward).enumerate().map(|(turn, input_half)| {
        let weight_half = if turn < rank { None } else { weight_halves.next() };
        [input_half].into_iter().chain(weight_half)
    });
    let warmup = forwards_before_last_stage + later_ranks(sizes, rank);
    let mut order = alternate(warmup, forwards, turns);
    order.extend(weight_halves);
    order
}

fn zbv_zero_bubble(sizes: Sizes, rank: usize) -> Vec<Action> {
    use Leg::{Down, Up};
    let later = later_ranks(sizes, rank);
    // The phases are laid out for a full pipeline. `VOrder` skips microbatches that do not exist.
    let steady_turns = sizes.microbatches.max(2 * sizes.ranks - 1) - sizes.ranks;
    let down_turn = [(Down, Forward), (Down, InputBackward), (Down, WeightBackward)];
    let up_turn = [(Up, Forward), (Up, InputBackward), (Up, WeightBackward)];
    let mut order = VOrder::new(sizes, rank);

    // Fill the pipeline.
    order.repeat(2 * later + 1, &[(Down, Forward)]);
    order.repeat(rank, &[(Up, Forward), (Down, Forward)]);
    order.repeat(later + 1, &up_turn);

    order.repeat(steady_turns, [down_turn, up_turn].as_flattened());

    // Drain it. Other ranks wait for the input halves, so those go first.
    order.repeat(rank, &[(Down, InputBackward), (Up, InputBackward)]);
    order.repeat(later + 1, &[(Down, InputBackward), (Down, WeightBackward)]);
    order.repeat(rank, &[(Up, WeightBackward)]);
    order.repeat(rank, &[(Down, WeightBackward)]);
    order.actions
}

/// A forward and a backward that PyTorch joins into one action are listed one after the other,
/// which is how it runs them.
fn dual_pipe_v(sizes: Sizes, rank: usize) -> Vec<Action> {
    use Leg::{Down, Up};
    let later = later_ranks(sizes, rank);
    let steady_turns = sizes.microbatches.saturating_sub(sizes.ranks + later);
    let mut order = VOrder::new(sizes, rank);

    // Fill the pipeline.
    order.repeat(2 * later, &[(Down, Forward)]);
    order.repeat(rank + 1, &[(Down, Forward), (Up, Forward)]);
    order.repeat(later, &[(Up, InputBackward), (Up, WeightBackward), (Up, Forward)]);

    order.repeat(steady_turns, &[(Down, Forward), (Up, Backward), (Up, Forward), (Down, Backward)]);
    order.repeat(later, &[(Up, Backward), (Up, Forward), (Down, Backward)]);

    // Drain it. The legs take turns, and backward passes are split from halfway through.
    let legs_in_turn = [Up, Down].into_iter().cycle().take(2 * (rank + 1));
    let split_legs = legs_in_turn.clone().skip(rank + 1);
    legs_in_turn.take(rank + 1).for_each(|leg| order.push(leg, Backward));
    split_legs.clone().for_each(|leg| order.push(leg, InputBackward));

    // Weight halves run oldest first, between the input halves that are left on the way down.
    for (turn, leg) in split_legs.chain(repeat_n(Down, later)).enumerate() {
        order.push(leg, WeightBackward);
        if turn < later {
            order.push(Down, InputBackward);
        }
    }
    order.actions
}

fn later_ranks(sizes: Sizes, rank: usize) -> usize {
    sizes.ranks - 1 - rank
}

/// The stages of `rank` when they are dealt to the ranks in a loop.
fn looped_stages(sizes: Sizes, rank: usize) -> impl DoubleEndedIterator<Item = usize> {
    (0..sizes.stages_per_rank).map(move |lap| lap * sizes.ranks + rank)
}

/// The same work for every microbatch.
fn passes(stage: usize, work: Work, sizes: Sizes) -> impl DoubleEndedIterator<Item = Action> {
    (0..sizes.microbatches).map(move |microbatch| Action { stage, work, microbatch })
}

/// Runs `warmup` forward passes, then one more before each turn of backward work while any remain.
fn alternate(
    warmup: usize,
    forwards: impl IntoIterator<Item = Action>,
    backward_turns: impl Iterator<Item = impl IntoIterator<Item = Action>>,
) -> Vec<Action> {
    let mut forwards = forwards.into_iter();
    let mut order: Vec<Action> = forwards.by_ref().take(warmup).collect();
    for turn in backward_turns {
        order.extend(forwards.next());
        order.extend(turn);
    }
    order
}

/// One rank's passes under an interleaved schedule, before the two directions are merged.
struct Rounds {
    forwards: Vec<Action>,
    backwards: Vec<Action>,
    /// No backward pass can start until the first round has reached the rank's last stage.
    forwards_before_last_stage: usize,
}

impl Rounds {
    fn new(sizes: Sizes, rank: usize) -> Self {
        let rounds = sizes.rounds();
        let mut forwards = Vec::new();
        let mut backwards = Vec::new();
        let mut first = 0;
        for rounds_left in (1..=rounds).rev() {
            // PyTorch refuses unequal rounds. Here the larger ones go first, so that a warmup
            // sized for the first round is long enough for all of them.
            let round = first..first + (sizes.microbatches - first).div_ceil(rounds_left);
            let round_through = |stage, work| {
                round.clone().map(move |microbatch| Action { stage, work, microbatch })
            };
            for stage in looped_stages(sizes, rank) {
                forwards.extend(round_through(stage, Forward));
            }
            for stage in looped_stages(sizes, rank).rev() {
                backwards.extend(round_through(stage, Backward));
            }
            first = round.end;
        }
        let first_round = sizes.microbatches.div_ceil(rounds);
        let forwards_before_last_stage = sizes.stages_per_rank.saturating_sub(1) * first_round;
        Self { forwards, backwards, forwards_before_last_stage }
    }
}

/// In a V-shaped schedule the stages go down the ranks and back up. A rank has a stage on each leg.
#[derive(Clone, Copy)]
enum Leg {
    Down,
    Up,
}

/// A stage, and the next microbatch that is due for each kind of work on it.
#[derive(Default)]
struct Progress {
    stage: usize,
    next_forward: usize,
    next_input_half: usize,
    next_weight_half: usize,
}

/// Builds one rank's order under a V-shaped schedule, numbering the microbatches as it goes.
struct VOrder {
    down: Progress,
    up: Progress,
    microbatches: usize,
    actions: Vec<Action>,
}

impl VOrder {
    fn new(sizes: Sizes, rank: usize) -> Self {
        Self {
            down: Progress { stage: rank, ..Progress::default() },
            up: Progress { stage: 2 * sizes.ranks - 1 - rank, ..Progress::default() },
            microbatches: sizes.microbatches,
            actions: Vec::new(),
        }
    }

    /// Adds `work` for the next microbatch that is due, if there is one.
    fn push(&mut self, leg: Leg, work: Work) {
        let progress = match leg {
            Leg::Down => &mut self.down,
            Leg::Up => &mut self.up,
        };
        // A whole backward pass counts as both halves.
        if work == Backward {
            progress.next_weight_half += 1;
        }
        let next = match work {
            Forward => &mut progress.next_forward,
            Backward | InputBackward => &mut progress.next_input_half,
            WeightBackward => &mut progress.next_weight_half,
        };
        if *next < self.microbatches {
            self.actions.push(Action { stage: progress.stage, work, microbatch: *next });
            *next += 1;
        }
    }

    fn repeat(&mut self, times: usize, pattern: &[(Leg, Work)]) {
        // Further repeats would add nothing, and would take quadratic time in a long pipeline.
        for _ in 0..times.min(self.microbatches) {
            for &(leg, work) in pattern {
                self.push(leg, work);
            }
        }
    }
}

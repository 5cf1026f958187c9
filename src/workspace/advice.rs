//! Which settings would make a plan fit, found by planning the job again with each.

use rayon::prelude::*;

use super::Snapshot;
use super::config::Config;
use super::planner::Planner;
use crate::config::Override;
use crate::cost::Costs;
use crate::diagnostic::{Problems, words};
use crate::models::Loss;
use crate::plan::PlanSpec;

const MOST_NAMED: usize = 3;

/// Each takes another plan of the whole step, so those that cannot gain anything are left out.
fn settings_to_try(snapshot: &Snapshot) -> impl Iterator<Item = &'static str> {
    let (plan, PlanSpec { parallel, memory, .. }) = (&snapshot.plan, &*snapshot.plan.spec);
    let [has_tp, has_copies] =
        [plan.tp, plan.token_axes()].map(|axes| plan.grid.group_size(axes) > 1);
    let has_fsdp = !plan.annotations.fsdp.is_empty();
    let settings = [
        ("memory.recompute=true", !memory.recomputes),
        ("parallel.fsdp=true", has_copies && !has_fsdp),
        ("parallel.plan=sequence", has_tp && !parallel.shards_sequence()),
        ("parallel.loss=vocab_parallel", has_tp && plan.spec.loss() != Some(Loss::VocabParallel)),
        ("parallel.param_dtype=bf16", has_fsdp && parallel.param_dtype.is_none()),
        ("memory.shard_optimizer=true", has_copies && !memory.shards_optimizer),
        ("loader.batch_size=1", snapshot.planner.feed.batch > plan.grid.group_size(plan.data_axes)),
    ];
    settings.into_iter().filter_map(|(setting, may_gain)| may_gain.then_some(setting))
}

/// `with` gives the config after more overrides.
pub fn to_fit(snapshot: &Snapshot, with: &dyn Fn(&[Override]) -> Option<Config>) -> String {
    let (memory, now) = (&snapshot.costs.memory, snapshot.costs.memory.fullest().1.peak());
    let size = memory.device_size.as_deref().copied().unwrap_or(0);
    let config = |settings: &[&str]| {
        with(&Vec::from_iter(settings.iter().filter_map(|setting| setting.parse().ok())))
    };
    let peak = |settings: &[&str]| peak_of(snapshot, config(settings)?);
    let open = settings_to_try(snapshot).filter_map(|setting| Some((config(&[setting])?, setting)));
    let tried = Vec::from_iter(open).into_par_iter();
    let mut savers: Vec<_> =
        tried.filter_map(|(config, setting)| Some((peak_of(snapshot, config)?, setting))).collect();
    savers.retain(|&(peak, _)| peak < now - now / 100);
    savers.sort_unstable();
    let saving = |&(peak, setting): &(usize, &str)| {
        format!(
            "{setting} saves {}{}",
            words::bytes(now - peak),
            if peak <= size { ", and fits" } else { "" }
        )
    };
    let fitting = savers.iter().filter(|(peak, _)| *peak <= size).count();
    let named = &savers[..if fitting > 0 { fitting.min(MOST_NAMED) } else { savers.len() }];
    let together = (fitting == 0 && named.len() > 1)
        .then(|| peak(&Vec::from_iter(named.iter().map(|(_, setting)| *setting))))
        .flatten();
    let outcome = match together {
        _ if fitting > 0 => None,
        Some(peak) if peak <= size => {
            Some(format!("together they leave {}, which fits", words::bytes(peak)))
        }
        _ => Some("no setting makes it fit, so use more ranks or shorter rows".to_owned()),
    };
    words::join(named.iter().map(saving).chain(outcome), "; ")
}

/// `None` if the config has a fault that the snapshot's has not.
fn peak_of(snapshot: &Snapshot, config: Config) -> Option<usize> {
    let (model, topology) = (snapshot.planner.model.as_ref()?.0.clone(), &snapshot.plan.topology);
    let (planner, mut problems) =
        (Planner::new(config, Some(model.clone()), topology), Problems::default());
    let graph = match planner.feed == snapshot.planner.feed {
        true => snapshot.plan.graph.clone(),
        false => model.trace(planner.feed, &Default::default()).ok()?,
    };
    let plan = planner.plan(graph, topology, &mut problems);
    let is_known = |code| snapshot.problems.iter().any(|known| known.code == code);
    let is_sound = problems.iter().all(|problem| {
        problem.severity == crate::diagnostic::Severity::Note || is_known(problem.code)
    });
    is_sound.then(|| Costs::of(&plan, planner.micro_batches).memory.fullest().1.peak())
}

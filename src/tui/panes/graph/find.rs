//! Finding exprs: by name, type or id, or by following a value.

use super::state::{GraphPane, Towards};
use crate::diagnostic::{Location, words};
use crate::graph::{Action, ExprId};
use crate::plan::{FlowPoint, Glob, Plan, is_plumbing};
use crate::tui::base::event::Request;
use crate::tui::base::scene::Scene;

/// `%12` is a node and `12` an expr. Other text is a glob, a type, or part of a name's last part.
fn matches(plan: &Plan, text: &str) -> Vec<FlowPoint> {
    let (graph, lower) = (&plan.graph, text.to_lowercase());
    let glob = Glob::new(text.to_owned(), &Location::file("".as_ref())).ok();
    let is_wanted = |id: ExprId| {
        let expr = graph.expr(id);
        let kind = match &expr.action {
            Action::Module { class, .. } => class,
            _ => expr.op().map_or("", |op| op.name()),
        };
        let tail = words::join(
            expr.name
                .rsplit('.')
                .take(text.split('.').count())
                .collect::<Vec<_>>()
                .into_iter()
                .rev(),
            ".",
        );
        match (text.parse::<usize>(), text.starts_with('%')) {
            (Ok(number), _) => id.0 == number,
            (_, true) => expr
                .outputs
                .iter()
                .any(|&node| graph.label(node) == text || text[1..].parse() == Ok(node.0)),
            _ if is_plumbing(graph, id) => false,
            _ => {
                glob.as_ref().is_some_and(|glob| glob.matches(&expr.name))
                    || [kind, expr.kind.name()].iter().any(|name| name.eq_ignore_ascii_case(text))
                    || tail.to_lowercase().contains(&lower)
            }
        }
    };
    let moves = plan
        .flow
        .moves()
        .filter(|(id, _)| {
            plan.exchange(plan.flow.step(*id)).is_some_and(|it| it.name() == lower)
                && plan.is_shown(plan.flow.step(*id))
        })
        .map(|(id, _)| plan.point_of(id));
    graph
        .exprs()
        .map(|(id, _)| id)
        .filter(|&id| is_wanted(id))
        .map(FlowPoint::from)
        .chain(moves)
        .collect()
}

/// Goes round `all`, to the one `by` after `here`, or if `by` is 0 to the first from `here` on.
/// Also says which one that is.
fn go_round(
    all: &[FlowPoint],
    here: FlowPoint,
    by: isize,
    noun: &str,
) -> (Option<FlowPoint>, String) {
    let next = all.partition_point(|point| point.expr < here.expr);
    let index = match all.iter().position(|&point| point == here) {
        Some(at) => at as isize + by,
        None => next as isize + by.min(0),
    };
    let Some(index) = index.checked_rem_euclid(all.len() as isize) else {
        return (None, format!("there is no {noun}"));
    };
    (Some(all[index as usize]), format!("{noun} {} of {}", index + 1, words::thousands(all.len())))
}

impl GraphPane {
    pub(super) fn next_match(&mut self, by: isize, scene: &Scene) -> Vec<Request> {
        let (Some((plan, here)), Some(text)) = (self.selected(scene), self.search.clone()) else {
            return Vec::new();
        };
        let (found, which) = go_round(&matches(&plan, &text), here, by, "match");
        let mut requests =
            found.map_or_else(Vec::new, |point| self.reveal(plan.mark(point), scene));
        let notice = format!("{which} for `{text}`; n and N go on, and Esc ends the search");
        requests.push(Request::Notice(notice));
        requests
    }

    /// Pressing the key again goes to the next operand's producer, or the next user.
    pub(super) fn follow(&mut self, direction: Towards, scene: &Scene) -> Vec<Request> {
        let Some((plan, here)) = self.selected(scene) else { return Vec::new() };
        let again = self.followed.take().filter(|(last_direction, _, reached)| {
            *last_direction == direction && plan.mark(here) == *reached
        });
        let origin = again.as_ref().and_then(|(_, origin, _)| plan.point(origin)).unwrap_or(here);
        let reach = |from| match direction {
            Towards::Producer => plan
                .operands_at(from)
                .into_iter()
                .map(|(_, value)| plan.producer_of(value))
                .collect(),
            Towards::User => plan.users_of(from),
        };
        // Past the last of them, it goes on from there instead.
        let all: Vec<FlowPoint> = reach(origin);
        let (origin, all) = if again.is_some() && all.last() == Some(&here) {
            (here, reach(here))
        } else {
            (origin, all)
        };
        let index = all
            .iter()
            .position(|&point| point == here)
            .filter(|_| origin != here)
            .map_or(0, |at| at + 1);
        let noun = if direction == Towards::Producer { "producer" } else { "user" };
        let from = all.get(index).copied().unwrap_or(here);
        let (found, which) = go_round(&all, from, 0, noun);
        let mut requests =
            found.map_or_else(Vec::new, |point| self.reveal(plan.mark(point), scene));
        requests.push(Request::Notice(which));
        self.followed = Some((direction, plan.mark(origin), self.rows.expr.clone()));
        requests
    }
}

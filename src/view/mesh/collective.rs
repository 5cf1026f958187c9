//! One kind of collective on the mesh: its groups, and who sends what to whom.

use super::paint::{Paint, abridged, glyph};
use crate::cost::{Costs, Tally};
use crate::diagnostic::words;
use crate::layout::{AxisSet, Exchange};
use crate::plan::Plan;
use crate::view::costs::phases;
use crate::view::style::Tint;

/// A group with more members is too large to spell each one's part out.
const MOST_SPELLED: usize = 4;

/// All the collectives of one kind, on one axis and in one phase of a microbatch.
pub struct Exchanged<'a> {
    phase: &'static str,
    exchange: Exchange,
    name: &'a str,
    axes: AxisSet,
    tally: Tally,
    /// The one that makes the most of them.
    module: &'a str,
}

pub fn exchanges(costs: &Costs) -> Vec<Exchanged<'_>> {
    let groups = phases(costs).into_iter().flat_map(|(phase, traffic)| {
        traffic.groups.iter().map(move |((exchange, name), modules)| Exchanged {
            phase,
            exchange: *exchange,
            name,
            axes: traffic.axes[name],
            tally: modules.values().copied().sum(),
            module: modules
                .iter()
                .max_by_key(|(_, tally)| tally.bytes)
                .map_or("", |(module, _)| module),
        })
    });
    groups.collect()
}

/// What the member at `place` has before and after. The members' tensors are a, b, c and so on.
fn before_and_after(exchange: Exchange, place: usize, size: usize) -> Option<String> {
    let letter = |member: usize| char::from(b'a' + member as u8);
    let all = |between: &str| words::join((0..size).map(letter), between);
    (size <= MOST_SPELLED).then(|| match exchange {
        Exchange::AllReduce => format!("{} → {}", letter(place), all("+")),
        Exchange::AllGather => format!("{} → {}", letter(place), all(",")),
        Exchange::ReduceScatter => format!("{} → ({})[{place}]", letter(place), all("+")),
        _ => format!(
            "{} → {}",
            letter(place),
            words::join((0..size).map(|it| format!("{}{place}", letter(it))), " ")
        ),
    })
}

fn meaning(exchange: Exchange) -> &'static str {
    match exchange {
        Exchange::AllReduce => "Each ends with the sum of their tensors",
        Exchange::AllGather => "Each ends with all of their shards",
        Exchange::ReduceScatter => "Each ends with its part of the sum",
        Exchange::AllToAll => "Each gets one part from every other",
        _ => "Each stage hands a tensor on to the next",
    }
}

impl<'a> Exchanged<'a> {
    /// The members of `rank`'s group, as a function of their place, and its own place and their number.
    fn group(
        &self,
        plan: &'a Plan,
        rank: usize,
    ) -> (impl Fn(usize) -> usize + use<'a>, usize, usize) {
        let (mesh, grid, axes) = (&plan.topology.mesh, &plan.grid, self.axes);
        let (stride, stages) =
            mesh.pipeline_axis().map_or((mesh.ranks(), 1), |it| (mesh.stride(it), mesh.size(it)));
        let (stage, position) =
            (rank / stride % stages, rank / (stride * stages) * stride + rank % stride);
        let member = move |mut place: usize| {
            let (mut position, stage) = (position, if axes.is_empty() { place } else { stage });
            for axis in axes.iter().rev() {
                position = grid.moved(position, axis, place % grid.size(axis));
                place /= grid.size(axis);
            }
            (position / stride * stages + stage) * stride + position % stride
        };
        match axes.is_empty() {
            true => (member, stage, stages),
            false => (member, grid.place_in_group(position, axes), grid.group_size(axes)),
        }
    }

    pub fn paint(self, plan: &'a Plan, picked: usize) -> Paint<'a> {
        let Self { exchange, tally, phase, .. } = self;
        let sent = words::bytes(tally.sent / tally.count.max(1));
        let (member, _, size) = self.group(plan, picked);
        let (first, module) =
            (member(0), if self.module.is_empty() { "the whole model" } else { self.module });
        let about = format!(
            "{} take part. {}. A rank sends {sent} on average, {} a microbatch, mostly for {module}.",
            abridged(size, member),
            meaning(exchange),
            words::count(tally.count, "time"),
        );
        let title = format!(
            "{} over {}, in the {}",
            exchange.name(),
            self.name,
            phase.replace("ward", "ward pass")
        );
        let this = std::rc::Rc::new(self);
        let (for_text, for_light) = (this.clone(), this.clone());
        let text = move |rank| {
            let (member, place, size) = for_text.group(plan, rank);
            let to = match exchange {
                Exchange::SendRecv if phase == "forward" => (place + 1 < size).then_some(place + 1),
                Exchange::SendRecv => place.checked_sub(1),
                _ => Some((place + 1) % size),
            };
            let sends = match to {
                _ if exchange == Exchange::AllToAll && size > 2 => {
                    format!("{sent} to {} ranks", size - 1)
                }
                Some(to) => format!("{sent} to r{}", member(to)),
                None => "only receives".to_owned(),
            };
            [sends]
                .into_iter()
                .chain(
                    before_and_after(exchange, place, size)
                        .filter(|_| exchange != Exchange::SendRecv),
                )
                .collect()
        };
        let cell = move |rank| {
            let (member, place, size) = this.group(plan, rank);
            let step = if size > 1 { member(1) - member(0) } else { 1 };
            let number = member(0) / (step * size) * step + member(0) % step;
            (Tint::Shard(number), glyph(place))
        };
        let is_lit = move |rank| for_light.group(plan, rank).0(0) == first;
        Paint { title, cell: Box::new(cell), text: Box::new(text), is_lit: Box::new(is_lit), about }
    }
}

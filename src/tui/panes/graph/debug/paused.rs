//! What the details show of a run where it stands.

use std::path::Path;

use candle_core::Tensor;

use super::view::View;
use super::work::Query;
use crate::diagnostic::Result;
use crate::exec::{self, Run, Statistics, Vantage, WeightGradient};
use crate::layout::AxisRole;
use crate::plan::{FlowPoint, Mark, Plan, ValueId};
use crate::view::style::{BAD, FAINT, PLAIN, STRONG};
use crate::view::text::{Line, clip_start, hanging, line, pair, paragraph, span};
use crate::view::{self, values};
use crate::workspace::Snapshot;

/// Or why there is nothing to show.
type Seen<T> = std::result::Result<T, String>;

pub struct PausedRun<'a> {
    pub run: &'a Run,
    pub plan: &'a Plan,
    /// The run may have gone further, and then stepped back.
    pub position: usize,
    pub query: &'a Query,
}

impl PausedRun<'_> {
    fn vantage(&self) -> Vantage {
        match (self.query.view, self.query.minus) {
            (View::Shard | View::Ranks, _) => Vantage::Shard,
            (View::Difference, None) => Vantage::Difference,
            (View::Difference, Some(other)) => Vantage::Minus(other),
            _ => Vantage::Unsharded,
        }
    }

    fn get(&self, value: ValueId, vantage: Vantage) -> Seen<Tensor> {
        match self.plan.flow.value(value).step.0 < self.position {
            true => self.run.get(value, self.query.cursor.rank, vantage),
            false => Err("it has not been run yet".to_owned()),
        }
    }

    fn value_of(&self, mark: &Mark) -> Option<ValueId> {
        self.plan.value_at(self.plan.point(mark)?)
    }

    fn summary(&self, value: ValueId, vantage: Vantage) -> Seen<String> {
        Ok(values::summary(
            &Statistics::of(&self.get(value, vantage)?).map_err(|error| error.message)?,
        ))
    }

    pub fn watch(&self, mark: &Mark) -> Vec<Line> {
        let (value, width) =
            (self.value_of(mark).ok_or("it is not in the model".to_owned()), self.query.width);
        let text = value
            .and_then(|value| self.summary(value, self.vantage()))
            .unwrap_or_else(|reason| reason);
        let sign = if mark.is_backward { "∂ " } else { "" };
        hanging(
            span(format!("◆ {sign}{}  ", clip_start(&mark.name, width / 3)), STRONG),
            &text,
            PLAIN,
            width,
        )
    }

    pub fn save(&self, path: &Path) -> Seen<String> {
        let selected = &self.query.selected;
        let tensor =
            self.get(self.value_of(selected).ok_or("this expr gives no tensor")?, self.vantage())?;
        exec::save(path, [(selected.name.clone(), tensor)].into())
            .map_err(|error| error.message)?;
        Ok(format!("wrote {}", path.display()))
    }

    pub fn detail(&self, point: FlowPoint) -> Result<Vec<Line>> {
        let (plan, &Query { width, height, .. }, operands) =
            (self.plan, self.query, self.plan.operands_at(point));
        let Some(value) = plan.value_at(point) else { return Ok(Vec::new()) };
        // The rank that has the picked one's place on the value's stage.
        let stage = plan.topology.stage_submesh(plan.flow.value(value).stage);
        let peer =
            |rank| stage.position_like(rank).map_or(rank, |position| stage.rank_at(position));
        let (rank, vantage) = (peer(self.query.cursor.rank), self.vantage());
        let title = match vantage {
            Vantage::Unsharded if self.run.passes.len() > 1 => {
                format!("The unsharded run of rank {rank}'s batch")
            }
            Vantage::Unsharded => "The unsharded run".to_owned(),
            Vantage::Shard => format!("What rank {rank} holds"),
            Vantage::Difference => format!("Rank {rank}, less the unsharded run"),
            Vantage::Minus(other) => format!("Rank {rank}, less rank {}", peer(other)),
        };
        let mut lines = vec![line(title, STRONG)];
        lines.extend(match self.get(value, vantage) {
            Ok(_) if self.query.view == View::Ranks => {
                return view::run::on_all_ranks(self.run, value, rank, height);
            }
            Ok(tensor) => values::tensor(
                &tensor,
                &self.query.slice,
                width,
                height.saturating_sub(operands.len() + 2),
            )?,
            Err(reason) if plan.position_after(point) > self.position + 1 => {
                paragraph(&format!("{reason}; u runs to here"), FAINT, width)
            }
            Err(reason) => paragraph(&reason, FAINT, width),
        });
        lines.push(Line::default());
        let of_operands = if vantage == Vantage::Unsharded { vantage } else { Vantage::Shard };
        for (name, operand) in &operands {
            lines.extend(
                self.summary(*operand, of_operands)
                    .iter()
                    .flat_map(|text| pair(name, text, PLAIN, width)),
            );
        }
        Ok(lines)
    }

    pub fn loss(&self, snapshot: &Snapshot) -> Vec<Line> {
        let (rank, width) = (self.query.cursor.rank, self.query.width);
        let reason = match self.run.losses() {
            _ if self.position < self.plan.flow.forward_len => {
                "The loss comes at the end: c runs to it."
            }
            None => "There is no loss: it needs a model with logits, and a batch with labels.",
            Some(Err(error)) => return paragraph(&error.message, BAD, width),
            Some(Ok(losses)) => {
                let slot =
                    (self.plan.topology.mesh.coord_on(rank, AxisRole::Data), self.query.slot);
                let title = paragraph(
                    &format!("Loss {}", view::run::losses(self.run, losses.mean(), rank)),
                    STRONG,
                    width,
                );
                return [title, values::token_losses(&losses, slot, snapshot.tokenizer(), width)]
                    .concat();
            }
        };
        paragraph(reason, FAINT, width)
    }

    /// Of the layer that is selected, if that has chosen its experts.
    pub fn experts(&self, point: Option<FlowPoint>, snapshot: &Snapshot) -> Result<Vec<Line>> {
        let (graph, Query { cursor, slot, width, .. }) = (&self.plan.graph, self.query);
        let layer = point.map_or(usize::MAX, |point| graph.expr(point.expr).layer);
        let Some(routing) = self.run.routing_near(layer, self.position).transpose()? else {
            return Ok(paragraph("No layer has chosen its experts yet: c runs on.", FAINT, *width));
        };
        let title = routing.block.map_or("Experts", |call| graph.module_path(call));
        let row = self.run.first_row_of(cursor.rank) + slot;
        Ok(view::costs::routing(&routing, title, cursor.rank, row, snapshot.tokenizer(), *width))
    }

    pub fn gradients(&self, mut gradients: Vec<WeightGradient>) -> Vec<Line> {
        gradients.retain(|gradient| self.plan.flow.value(gradient.value).step.0 < self.position);
        match gradients.is_empty() {
            true => paragraph(
                "No weight has its gradient yet. After the forward pass, c runs the backward pass.",
                FAINT,
                self.query.width,
            ),
            false => {
                let (rank, width) = (self.query.cursor.rank, self.query.width);
                let losses = self
                    .run
                    .losses()
                    .and_then(Result::ok)
                    .map(|it| view::run::losses(self.run, it.mean(), rank));
                let losses = losses.map(|both| paragraph(&format!("Loss {both}"), STRONG, width));
                [losses.unwrap_or_default(), view::run::gradients(self.run, &gradients, width)]
                    .concat()
            }
        }
    }
}

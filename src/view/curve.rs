//! The loss that a job has logged, over its steps.

use std::ops::Range;

use super::chart::{self, Bar};
use super::style::{ACCENT, BAD, FAINT, NOTICE};
use super::text::{Line, span};
use crate::diagnostic::words::{self, number, thousands};
use crate::record::{LossLog, Point};

/// The cells left of the bars, for the scale.
pub const MARGIN: usize = 8;
const WIDEST_BAR: usize = 4;

/// Some of a log's points, spread over columns. A column stands for the highest of its points.
pub struct Curve<'a> {
    pub log: &'a LossLog,
    pub shown: Range<usize>,
    pub columns: usize,
}

impl<'a> Curve<'a> {
    pub fn new(log: &'a LossLog, shown: Range<usize>, width: usize) -> Self {
        let columns = width.saturating_sub(MARGIN).clamp(1, shown.len().max(1) * WIDEST_BAR);
        Self { log, shown, columns }
    }

    pub fn points_in(&self, column: usize) -> Range<usize> {
        let edge = |column: usize| self.shown.start + column * self.shown.len() / self.columns;
        edge(column)..edge(column + 1).max(edge(column) + 1)
    }

    pub fn column_of(&self, point: usize) -> usize {
        (0..self.columns)
            .find(|&column| self.points_in(column).end > point)
            .unwrap_or(self.columns - 1)
    }

    /// The start of a spike, or else the highest point.
    pub fn point_at(&self, column: usize) -> usize {
        let (points, spikes) = (self.points_in(column), &self.log.spikes);
        let spike = spikes
            .get(spikes.partition_point(|&it| it < points.start))
            .filter(|it| points.contains(it));
        spike.copied().unwrap_or_else(|| self.highest(points))
    }

    fn highest(&self, points: Range<usize>) -> usize {
        let loss = |&point: &usize| {
            Some(self.log.points[point].loss).filter(|it| !it.is_nan()).unwrap_or(f64::INFINITY)
        };
        points
            .clone()
            .max_by(|one, other| loss(one).total_cmp(&loss(other)))
            .unwrap_or(points.start)
    }

    /// `rows` of bars, a line of marks, and a line of steps.
    pub fn draw(&self, selected: usize, rows: usize) -> Vec<Line> {
        let tops: Vec<&Point> = (0..self.columns)
            .map(|it| &self.log.points[self.highest(self.points_in(it))])
            .collect();
        let finite = || tops.iter().map(|point| point.loss).filter(|loss| loss.is_finite());
        let (low, high) =
            (finite().reduce(f64::min).unwrap_or(0.0), finite().reduce(f64::max).unwrap_or(1.0));
        let is_spike = |column| self.log.points[self.point_at(column)].spike_over.is_some();
        let is_selected = |column| self.points_in(column).contains(&selected);
        let bar = |(column, point): (usize, &&Point)| Bar {
            height: Some(if point.loss.is_finite() {
                (point.loss - low) / (high - low).max(f64::MIN_POSITIVE)
            } else {
                1.0
            }),
            style: if is_spike(column) {
                BAD
            } else if is_selected(column) {
                NOTICE
            } else {
                ACCENT
            },
        };
        let bars: Vec<_> = tops.iter().enumerate().map(bar).collect();
        let mut lines = chart::bars(&bars, rows, [&number(high), &number(low)], MARGIN);
        let mark = |column| match (is_selected(column), is_spike(column)) {
            (true, _) => span("▲", NOTICE),
            (_, true) => span("!", BAD),
            _ => span("─", FAINT),
        };
        let corner = span(format!("{:>MARGIN$}", "└"), FAINT);
        lines.push([corner].into_iter().chain((0..self.columns).map(mark)).collect());
        let step = |point: usize| thousands(self.log.points[point].step);
        let ticks = [0, 4, 2, 1, 3].map(|quarter| quarter * (self.columns - 1) / 4);
        let ticks = ticks.map(|column| match self.points_in(column) {
            points if column == self.columns - 1 => (column, step(points.end - 1), FAINT),
            points => (column, step(points.start), FAINT),
        });
        let here = (self.column_of(selected), format!("step {}", step(selected)), NOTICE);
        lines.push(chart::labels(
            &Vec::from_iter([here].into_iter().chain(ticks)),
            self.columns,
            MARGIN,
        ));
        lines
    }
}

/// `step 40: loss 5.21, a spike over the usual 1.30`.
pub fn describe(point: &Point) -> String {
    let spike = point
        .spike_over
        .filter(|usual| usual.is_finite())
        .map(|usual| format!(", a spike over the usual {}", number(usual)));
    format!(
        "step {}: loss {}{}",
        thousands(point.step),
        number(point.loss),
        spike.unwrap_or_default()
    )
}

pub fn summary(log: &LossLog) -> String {
    let steps = words::join(log.spikes.iter().take(8).map(|&it| log.points[it].step), ", ");
    let spikes = match log.spikes.len() {
        0 => "no spike".to_owned(),
        1 => format!("a spike at step {steps}"),
        count => format!(
            "{}, at steps {steps}{}",
            words::count(count, "spike"),
            if count > 8 { ", …" } else { "" }
        ),
    };
    format!("{}, {spikes}", words::count(log.points.len(), "point"))
}

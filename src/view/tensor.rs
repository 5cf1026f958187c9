//! One tensor or operator in detail.

use ratatui::style::Style;

use super::picture::{self, indices};
use super::style::{self, BAD, FAINT, GOOD, NOTICE, PLAIN, STRONG};
use super::text::{Line, Span, clip, line, pair, span};
use crate::diagnostic::{Diagnostic, words};
use crate::layout::{Framework, Marked, Printed, Shard, Sharding, Syntax, Validity};
use crate::plan::{PlannedOp, PlannedTensor};

const SMALLEST_PICTURE: usize = 9;

/// The rank to pick out, and the room to draw in.
#[derive(Clone, Copy)]
pub struct Frame {
    pub rank: Option<usize>,
    pub width: usize,
    pub picture_height: usize,
    /// The picture's blocks grow to take all of that.
    pub fills_room: bool,
    /// Otherwise only the framework's own is written, without Paddle's attribute.
    pub shows_all_notations: bool,
}

impl Frame {
    /// For a command, which has no key to show more.
    pub fn printed(rank: Option<usize>, width: usize, picture_height: usize) -> Self {
        Self { rank, width, picture_height, fills_room: false, shows_all_notations: true }
    }

    /// With room for `lines` more beside the picture.
    pub fn less(self, lines: usize) -> Self {
        Self {
            picture_height: self.picture_height.saturating_sub(lines).max(SMALLEST_PICTURE),
            ..self
        }
    }
}

/// `[0:4, 6:12]`.
pub fn slice(shard: &Shard) -> String {
    words::list(shard.ranges.iter().map(|ranges| words::join(ranges.iter().map(indices), "+")))
}

/// The picture, the notations, and the selected rank's slice.
pub fn sharding(sharding: &Sharding, frame: Frame) -> Vec<Line> {
    let Frame { rank, width, .. } = frame;
    let position = rank.and_then(|rank| sharding.submesh.position_like(rank));
    let peer = position.map(|position| sharding.submesh.rank_at(position));
    let mut lines = picture::draw(sharding, peer, (width, frame.picture_height), frame.fills_room);
    lines.extend((!frame.fills_room).then(Line::default));
    let mut notations = Syntax::ALL;
    notations.sort_by_key(|syntax| syntax.framework() != sharding.framework);
    for syntax in notations.into_iter().take(if frame.shows_all_notations { usize::MAX } else { 1 })
    {
        let (text, style) = match syntax.print(&sharding.layout, sharding.grid()) {
            Printed { text: Some(text), lost: None } => (text, PLAIN),
            Printed { text: Some(text), lost: Some(lost) } => (format!("{text}  ({lost})"), PLAIN),
            Printed { lost, .. } => (format!("({})", lost.unwrap_or_default()), FAINT),
        };
        lines.extend(pair(syntax.key(), text, style, width));
    }
    lines.extend(pair(
        "placement",
        format!("{} as {}", sharding.submesh, sharding.grid()),
        PLAIN,
        width,
    ));
    if let Some(rank) = rank {
        let held = sharding
            .shard(rank)
            .map(|shard| format!("{}, shape {}", slice(&shard), words::dims(shard.shape())));
        lines.extend(pair(
            &format!("rank {rank}"),
            held.unwrap_or_else(|| match peer {
                Some(peer) => format!("is on another stage; rank {peer} has its place on this one"),
                None => "holds none of it".to_owned(),
            }),
            PLAIN,
            width,
        ));
    }
    lines
}

fn verdict(validity: &Validity) -> (String, Style) {
    match validity {
        Validity::Valid => ("✓ valid".to_owned(), GOOD),
        Validity::Unset => ("not judged: a dims_mapping is not set".to_owned(), FAINT),
        Validity::Invalid(fault) => (format!("✗ {}", fault.code()), BAD),
        Validity::Exempt(None) => ("✓ valid, as any reader is".to_owned(), GOOD),
        Validity::Exempt(Some(fault)) => {
            (format!("passes only as a reader, despite {}", fault.code()), NOTICE)
        }
    }
}

/// The layout in a few cells, and a mark for how sound it is.
pub fn badge(tensor: &PlannedTensor) -> [Span; 2] {
    let layout = tensor.sharding().map(|sharding| sharding.layout.short(sharding.grid()));
    let layout = layout.or(tensor.written().map(|(written, _)| written.to_string()));
    let mark = match tensor.is_in_doubt && tensor.findings.is_empty() {
        true => span("?", NOTICE),
        false => mark(&tensor.findings, layout.is_some()),
    };
    [
        span(layout.unwrap_or_default(), if tensor.is_annotated() { style::ACCENT } else { PLAIN }),
        mark,
    ]
}

pub fn mark(findings: &[Diagnostic], judged: bool) -> Span {
    match findings.iter().min_by_key(|finding| finding.severity) {
        Some(worst) if worst.is_error() => span("✗", BAD),
        Some(_) => span("!", NOTICE),
        None => span(if judged { "✓" } else { " " }, GOOD),
    }
}

pub fn findings<'a>(findings: impl IntoIterator<Item = &'a Diagnostic>, width: usize) -> Vec<Line> {
    findings
        .into_iter()
        .flat_map(|finding| [super::problem::in_full(finding, width), vec![Line::default()]])
        .flatten()
        .collect()
}

fn marked<T>(label: &str, part: &Marked<T>, text: Option<String>, width: usize) -> Vec<Line> {
    match text {
        Some(text) if part.annotated => {
            pair(label, format!("{text}  (annotated)"), style::ACCENT, width)
        }
        Some(text) => pair(label, format!("{text}  (inferred)"), PLAIN, width),
        None => pair(label, "None", PLAIN, width),
    }
}

fn process_mesh(mesh: &Marked<crate::layout::Submesh>, width: usize) -> Vec<Line> {
    marked(
        "process_mesh",
        mesh,
        Some(format!("{}, shape {}", mesh.value, words::dims(mesh.value.grid().shape()))),
        width,
    )
}

/// Which of its ranks hold it, where `shard_mask` or `offload_device` takes it off some.
fn holders(tensor: &PlannedTensor, width: usize) -> Vec<Line> {
    let cell = |(rank, holds): (usize, bool)| format!("{}{rank}", if holds { '●' } else { '○' });
    let mask = tensor.holders().map(|holders| {
        words::join(tensor.submesh.ranks().zip(holders).map(cell).take(64), " ")
            + "  (○ holds no shard)"
    });
    let device = tensor.is_offloaded().then(|| "the host's memory, and no device's".to_owned());
    mask.into_iter().chain(device).flat_map(|text| pair("held by", text, NOTICE, width)).collect()
}

pub fn tensor(tensor: &PlannedTensor, frame: Frame) -> Vec<Line> {
    let (attr, width) = (&tensor.attr(), frame.width);
    let mut lines = findings(&tensor.findings, width);
    let why = tensor
        .reason()
        .map(|it| pair("why", it, if tensor.is_in_doubt { NOTICE } else { PLAIN }, width));
    let held = tensor.tracking.map(|known| pair("held as", known, PLAIN, width));
    let (validity, style) = verdict(&attr.validity());
    let is_paddles = tensor.replicated().framework == Framework::Paddle;
    let mut below =
        [holders(tensor, width), why.unwrap_or_default(), held.unwrap_or_default()].concat();
    if is_paddles && !frame.shows_all_notations {
        below.splice(0..0, pair("validity", &validity, style, width));
    }
    if let Some(placed) = &tensor.sharding() {
        lines.extend(sharding(placed, frame.less(lines.len() + below.len().saturating_sub(2))));
    }
    lines.extend(below);
    if !frame.shows_all_notations {
        let more =
            clip("shows the other notations, and Paddle's attribute", width.saturating_sub(2));
        lines.push(vec![span("i ", style::ACCENT), span(more, FAINT)].into());
        return lines;
    }
    lines.extend([Line::default(), line("Paddle tensor attribute", STRONG)]);
    lines.extend(pair("validity", validity, style, width));
    lines.extend(marked(
        "dims_mapping",
        &attr.dims_mapping,
        attr.dims_mapping.value.as_ref().map(ToString::to_string),
        width,
    ));
    lines.extend(process_mesh(&attr.process_mesh, width));
    lines.extend(marked("shape", &attr.shape, Some(words::dims(&attr.shape.value)), width));
    lines.extend(marked(
        "shard_mask",
        &attr.shard_mask,
        attr.shard_mask.value.as_ref().map(words::list),
        width,
    ));
    lines.extend(marked(
        "offload_device",
        &attr.offload_device,
        attr.offload_device.value.clone(),
        width,
    ));
    lines.extend(pair("parameter", if attr.is_parameter { "yes" } else { "no" }, PLAIN, width));
    lines
}

pub fn op(op: &PlannedOp, width: usize) -> Vec<Line> {
    let attr = &op.attr;
    let mut lines = vec![line("Paddle operator attribute", STRONG)];
    let (validity, style) = verdict(&attr.validity());
    lines.extend(pair("validity", validity, style, width));
    lines.extend(pair("type", &attr.op_type, PLAIN, width));
    for (side, operand) in attr.operands() {
        let mapping =
            operand.dims_mapping.value.as_ref().map_or("None".to_owned(), ToString::to_string);
        let parameter = if operand.is_parameter { "  parameter" } else { "" };
        let text =
            format!("{} {}  {mapping}{parameter}", operand.name, words::dims(&operand.shape));
        lines.extend(marked(side, &operand.dims_mapping, Some(text), width));
    }
    lines.extend(process_mesh(&attr.process_mesh, width));
    let or_none = |value: Option<String>| value.unwrap_or("None".to_owned());
    lines.extend(pair(
        "pipeline stage",
        or_none(attr.pipeline_stage.map(|stage| stage.to_string())),
        PLAIN,
        width,
    ));
    lines.extend(pair(
        "impl index",
        or_none(attr.impl_idx.map(|index| index.to_string())),
        PLAIN,
        width,
    ));
    lines
}

//! The lines between the pane and the status: the demo's hint, and the what-ifs.

use ratatui::layout::Size;

use super::demo::scenarios::Changed;
use super::demo::tour::{Place, Tour};
use crate::config::Override;
use crate::diagnostic::words;
use crate::view::style::{FAINT, GOOD, NOTICE, PLAIN, SPECIAL};
use crate::view::text::{Line, clip, clip_start, hanging, span};
use crate::workspace::Snapshot;

/// The lines that the header and the panes keep, however much there is to say under them.
const KEPT_LINES: u16 = 12;

pub fn remarks(
    tour: Option<&Tour>,
    what_ifs: &[Override],
    snapshot: Option<&Snapshot>,
    screen: Size,
) -> Vec<Line> {
    let (width, mut lines) = (usize::from(screen.width).saturating_sub(2), Vec::new());
    if let Some(tour) = tour.filter(|tour| !tour.hides_hints) {
        lines.extend(hint(tour.at, width));
        if let Changed::BySave { to, .. } = tour.at.stop().changed {
            lines.push(
                vec![span("saved ", NOTICE), span(clip(to, width.saturating_sub(6)), GOOD)].into(),
            );
        } else if let Some(advice) =
            snapshot.filter(|_| what_ifs.is_empty()).and_then(|snapshot| advice(tour, snapshot))
        {
            lines.extend(hanging(span("  try ", SPECIAL), &advice, PLAIN, width));
        }
    }
    lines.truncate(screen.height.saturating_sub(KEPT_LINES + 3).into());
    if !what_ifs.is_empty() {
        let (label, way_out) =
            (span(" what-if ", NOTICE.reversed()), span("  :unset ends it", FAINT));
        let room = width.saturating_sub(label.width() + way_out.width() + 1);
        let all = clip_start(&words::join(what_ifs, "  "), room);
        lines.push(vec![label, span(format!(" {all}"), NOTICE), way_out].into());
    }
    lines
}

fn hint(place: Place, width: usize) -> Vec<Line> {
    let number = place.route().take_while(|other| *other != place).count() + 1;
    let label = format!("{:>5} ", format!("{number}/{}", place.route().count()));
    hanging(span(label, SPECIAL), place.stop().hint, PLAIN, width)
}

fn advice(tour: &Tour, snapshot: &Snapshot) -> Option<String> {
    let at = tour.line_to_change(snapshot)?.short();
    Some(match tour.is_changed(snapshot) {
        true => format!("You have changed {at}. The hints describe it as it was."),
        false => format!("E opens {at}: {}.", tour.at.scenario().change.advice),
    })
}

//! The entries that `parallel.plan` and `parallel.ep` stand for.

use super::style::{Segments, Style, StyleKind};
use super::{Glob, ParallelSpec, TensorEntry};
use crate::config::{FromValue, Value};
use crate::diagnostic::{Code, Diagnostic, Located, Location, Result};
use crate::layout::AxisNotation::{Replicate, Shard};
use crate::models::{Loss, Plans, Styles};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Preset {
    Standard,
    /// The standard plan, with the residual stream sharded along the sequence.
    Sequence,
    /// That library's own plan for the model.
    Transformers,
}

impl FromValue for Preset {
    fn from_value(value: &Value) -> Result<Self> {
        value.choice(&[
            ("standard", Self::Standard),
            ("sequence", Self::Sequence),
            ("transformers", Self::Transformers),
        ])
    }
}

type Styled<'a> = Vec<(&'a str, Style)>;

fn named(styles: &Styles) -> Styled<'static> {
    styles.iter().filter_map(|&(glob, name)| Some((glob, Style::with_name(name)?))).collect()
}

fn entries(styles: Styled, at: &Location) -> Result<Vec<TensorEntry>> {
    let entry = |(glob, style): (&str, Style)| {
        let style = Some(Located::new(Ok(style), at));
        Ok(TensorEntry {
            style,
            is_preset: true,
            ..TensorEntry::new(Glob::new(glob.to_owned(), at)?)
        })
    };
    styles.into_iter().map(entry).collect()
}

impl ParallelSpec {
    /// transformers applies its tp plan only if it `has_tp`.
    pub fn preset_entries(&self, plans: Option<&Plans>, has_tp: bool) -> Result<Vec<TensorEntry>> {
        let mut all = Vec::new();
        if let Some(Located { value: preset, at }) = &self.preset {
            let styles = plans.and_then(|plans| match preset {
                Preset::Standard => Some(self.standard(plans)),
                Preset::Sequence => self.by_sequence(plans),
                Preset::Transformers => plans.transformers.as_ref().map(named),
            });
            let styles = styles.ok_or_else(|| {
                Diagnostic::new(Code::Unsupported, "this model has no such standard plan")
                    .at(at)
                    .help("write its styles under [plan]")
            })?;
            if has_tp || self.ep.is_none() {
                all = entries(styles, at)?;
            }
        }
        if let Some((ep, plans)) = self.ep.as_ref().zip(plans) {
            all.extend(entries(named(&plans.experts), &ep.at)?);
        }
        Ok(all)
    }

    fn standard(&self, plans: &Plans) -> Styled<'static> {
        let stays_sharded = self.loss.as_deref() == Some(&Loss::VocabParallel);
        let head = Style {
            output: (!stays_sharded).then_some(Replicate),
            local_output: Some(!stays_sharded),
            ..Style::of(StyleKind::Colwise)
        };
        let embedding = Style { input: Some(Replicate), ..Style::of(StyleKind::Rowwise) };
        let fused = plans.fused.iter().map(|&(glob, parts)| {
            (
                glob,
                Style { segments: Some(Segments::Equal(parts)), ..Style::of(StyleKind::Colwise) },
            )
        });
        [(plans.embedding, embedding), (plans.head, head)]
            .into_iter()
            .chain(fused)
            .chain(named(&plans.standard))
            .collect()
    }

    fn by_sequence<'a>(&self, plans: &'a Plans) -> Option<Styled<'a>> {
        let (sequence, mut standard) = (plans.sequence.as_ref()?, self.standard(plans));
        for (glob, style) in &mut standard {
            if style.kind == StyleKind::Rowwise {
                (style.output, style.local_output) = (Some(Shard(1)), Some(false));
            } else if *glob == plans.head {
                style.input = Some(Shard(1));
            }
        }
        let gather = |block: &'a String| {
            let style = Style {
                input: Some(Shard(1)),
                desired_input: Some(Replicate),
                local_output: sequence.are_blocks_local.then_some(true),
                has_local_params: standard
                    .iter()
                    .any(|(glob, style)| glob == block && style.has_local_params),
                ..Style::default()
            };
            (&block[..], style)
        };
        let blocks: Vec<_> = sequence.blocks.iter().map(gather).collect();
        let by_token =
            sequence.by_token.iter().map(|&glob| (glob, Style::of(StyleKind::SequenceParallel)));
        Some(by_token.chain(standard).chain(blocks).collect())
    }
}

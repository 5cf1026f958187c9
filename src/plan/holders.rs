//! Paddle's `shard_mask` and `offload_device`, which take a tensor off some ranks or off the device.

use super::PlannedTensor;
use super::config::TensorEntry;
use crate::config::{FromValue, Kind, Value};
use crate::diagnostic::{Code, Diagnostic, Location, Result, words};
use crate::layout::Marked;

/// Its entries in row-major order. It may be written flat, or nested like the mesh.
#[derive(Clone, Debug)]
pub struct ShardMask(Vec<i64>);

impl FromValue for ShardMask {
    fn from_value(value: &Value) -> Result<Self> {
        let Kind::List(items) = &value.kind else { return Err(value.expected("a list")) };
        let entries = |item: &Value| match item.kind {
            Kind::List(_) => Ok(Self::from_value(item)?.0),
            _ => Ok(vec![i64::from_value(item)?]),
        };
        Ok(Self(items.iter().map(entries).collect::<Result<Vec<_>>>()?.concat()))
    }
}

impl PlannedTensor {
    /// For each position of its ranks, whether it holds its shard. `None` if all do.
    pub(super) fn holders(&self) -> Option<Vec<bool>> {
        let mask = self.attr.shard_mask.value.as_ref()?;
        let fits = mask.len() == self.attr.process_mesh.value.grid().ranks();
        (fits && mask.iter().all(|entry| [0, 1].contains(entry)))
            .then(|| mask.iter().map(|&entry| entry == 1).collect())
    }

    pub(super) fn is_offloaded(&self) -> bool {
        self.attr.offload_device.value.as_ref().is_some_and(|it| it.eq_ignore_ascii_case("cpu"))
    }

    /// Gives the faults of the two keys. The tensor's ranks must be known by now.
    pub(super) fn set_holders(&mut self, entry: &TensorEntry) -> Vec<Diagnostic> {
        let (mask, device) = (entry.shard_mask.as_ref(), entry.offload_device.as_ref());
        self.attr.shard_mask = Marked::given(mask.map(|mask| mask.0.clone()));
        self.attr.offload_device = Marked::given(device.map(|device| device.value.clone()));
        let bad = |message: String, at: &Location| Diagnostic::new(Code::BadValue, message).at(at);
        let ranks = words::count(self.attr.process_mesh.value.grid().ranks(), "rank");
        let bad_mask = mask.filter(|_| self.holders().is_none()).map(|mask| {
            bad(format!("`shard_mask` needs a 0 or a 1 for each of its {ranks}"), &mask.at)
                .help("write 1 for a rank that holds the tensor, and 0 for one that does not")
        });
        let bad_device = device.filter(|_| !self.is_offloaded()).map(|device| {
            bad(format!("a tensor cannot be offloaded to `{}`", device.value), &device.at)
                .help("write \"cpu\"")
        });
        bad_mask.into_iter().chain(bad_device).collect()
    }
}

//! The words for sizes that expert and context parallel cannot take.

use super::{GroupFault, Wording};
use crate::diagnostic::{Code, Diagnostic, words};

impl Wording<'_> {
    fn cp(&self) -> usize {
        self.on.grid.group_size(self.on.context_axes)
    }

    pub(super) fn expert_group(
        &self,
        fault: GroupFault,
        ranks: usize,
        sizes: &[usize],
    ) -> Diagnostic {
        let (grid, tp) = (&self.on.written_grid, self.on.grid.group_size(self.on.tp));
        let (code, message) = match fault {
            GroupFault::Experts(count) => (
                Code::CannotSplit,
                format!(
                    "{} cannot be dealt evenly to {ranks} ranks",
                    words::count(count, "expert")
                ),
            ),
            GroupFault::Mesh => (
                Code::BadMesh,
                format!(
                    "a stage of {grid} cannot be regrouped into expert groups of {ranks} ranks"
                ),
            ),
            GroupFault::Masked => (
                Code::BadMesh,
                format!(
                    "the all_reduce exchange needs an expert group to be the {tp} ranks of tp, which share their tokens"
                ),
            ),
            GroupFault::Transformers => (
                Code::BadMesh,
                format!("transformers needs ep to be a multiple of tp, which is {tp}"),
            ),
        };
        Diagnostic::new(code, message).help(format!("ep may be {}", words::either(sizes)))
    }

    pub(super) fn context_length(
        &self,
        length: usize,
        pieces: usize,
        is_balanced: bool,
    ) -> Diagnostic {
        let how = if is_balanced { ", with head-tail balancing" } else { "" };
        let message = format!(
            "a sequence of {length} tokens cannot be split into the {pieces} equal pieces that cp = {} needs{how}",
            self.cp()
        );
        let (below, above) = (length / pieces * pieces, length.next_multiple_of(pieces));
        let lengths = words::either([below, above].into_iter().filter(|&length| length > 0));
        Diagnostic::new(Code::CannotSplit, message)
            .help(format!("pad every batch to a multiple of {pieces}, such as {lengths}"))
    }

    pub(super) fn context_heads(&self, query: usize, shared: usize) -> Diagnostic {
        let works = |&cp: &usize| {
            query.is_multiple_of(cp) && (shared.is_multiple_of(cp) || cp.is_multiple_of(shared))
        };
        let message = format!(
            "Ulysses cannot deal {query} query heads and {shared} KV heads to {} ranks",
            self.cp()
        );
        let help = format!(
            "cp may be {}; or set context = \"ring\"",
            words::either((1..=query).filter(works))
        );
        Diagnostic::new(Code::HeadsSplit, message).help(help)
    }
}

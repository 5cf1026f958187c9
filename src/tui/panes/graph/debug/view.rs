//! What the details can show of the selected tensor.

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum View {
    #[default]
    Layout,
    Whole,
    Shard,
    Difference,
    Loss,
    Ranks,
    Grads,
    Experts,
}

impl View {
    pub fn all(has_experts: bool) -> &'static [Self] {
        use View::*;
        &[Layout, Whole, Shard, Difference, Loss, Ranks, Grads, Experts]
            [..7 + usize::from(has_experts)]
    }

    pub fn next(self, has_experts: bool) -> Self {
        Self::all(has_experts).get(self as usize + 1).copied().unwrap_or_default()
    }
}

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

    /// Going round at the ends.
    pub fn moved(self, by: isize, has_experts: bool) -> Self {
        let all = Self::all(has_experts);
        all[(self as isize + by).rem_euclid(all.len() as isize) as usize]
    }
}

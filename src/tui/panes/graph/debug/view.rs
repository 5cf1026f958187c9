//! What the details can show of the selected tensor.

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum View {
    #[default]
    Layout,
    Whole,
    Shard,
    Difference,
    Loss,
}

impl View {
    pub const ALL: [Self; 5] =
        [Self::Layout, Self::Whole, Self::Shard, Self::Difference, Self::Loss];

    pub fn next(self) -> Self {
        Self::ALL[(self as usize + 1) % Self::ALL.len()]
    }
}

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
}

impl View {
    pub const ALL: [Self; 7] = [
        Self::Layout,
        Self::Whole,
        Self::Shard,
        Self::Difference,
        Self::Loss,
        Self::Ranks,
        Self::Grads,
    ];

    pub fn next(self) -> Self {
        Self::ALL[(self as usize + 1) % Self::ALL.len()]
    }
}

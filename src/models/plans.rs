//! The plans that come with an architecture, as globs and the names of their styles.

pub type Styles = Vec<(&'static str, &'static str)>;

#[derive(Debug, Default)]
pub struct Plans {
    pub embedding: &'static str,
    pub head: &'static str,
    /// The standard plan for the layers. Of two that match, the later wins.
    pub standard: Styles,
    /// Colwise projections, each with the number of parts that are fused in it.
    pub fused: Vec<(&'static str, usize)>,
    /// transformers' own, for the whole model.
    pub transformers: Option<Styles>,
    /// `None` if the residual stream cannot be sharded along the sequence.
    pub sequence: Option<SequencePlan>,
    /// What expert parallel adds. Empty for a model with no experts.
    pub experts: Styles,
    /// A key of the config with which transformers' plan raises in training.
    pub breaks_transformers: Option<&'static str>,
}

#[derive(Debug)]
pub struct SequencePlan {
    /// Modules that take each token by itself, and so run on the rank's own.
    pub by_token: Vec<&'static str>,
    /// Those that need the whole sequence.
    pub blocks: Vec<String>,
    /// Some of the blocks' weights are not sharded, so they run on local tensors.
    pub are_blocks_local: bool,
}

//! Which columns a reader has a use for. Parquet and Arrow decode no others.

#[derive(Clone, Debug, PartialEq)]
pub enum Wanted {
    All,
    /// The `inputs`, and whatever else is not binary, as images and audio are.
    Legible {
        inputs: Vec<String>,
    },
    /// The `inputs`, and of the `media` all but their bytes.
    Only {
        inputs: Vec<String>,
        media: &'static [&'static str],
    },
}

impl Wanted {
    /// Letter case is ignored, as it is when a builder looks for its input.
    pub(super) fn takes(&self, column: &str, is_binary: bool) -> bool {
        let is_column = |name: &str| name.eq_ignore_ascii_case(column);
        let is_input = |inputs: &[String]| inputs.iter().any(|name| is_column(name));
        match self {
            Self::All => true,
            Self::Legible { inputs } => !is_binary || is_input(inputs),
            Self::Only { inputs, media } => {
                is_input(inputs) || (!is_binary && media.iter().copied().any(is_column))
            }
        }
    }
}

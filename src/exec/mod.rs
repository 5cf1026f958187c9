//! Runs a plan's flow on candle: unsharded, and on a virtual mesh beside it.

mod compare;
pub mod debugger;
mod inspect;
mod lanes;
mod loss;
mod mesh;
mod pass;
mod reuse;
mod routing;
mod run;
mod score;
mod size;
mod step;
mod vantage;
mod verdict;

pub use compare::{Divergence, TOLERANCE, difference};
pub use inspect::{Plane, Statistics, save};
pub use loss::TokenLosses;
pub use mesh::piece;
pub use pass::{Pass, lane_shape};
pub use routing::{RankLoad, Routing};
pub use run::{Extent, Run};
pub use size::Need;
pub use vantage::Vantage;
pub use verdict::WeightGradient;

#[cfg(test)]
mod tests;

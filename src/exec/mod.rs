//! Runs a plan's flow on candle: unsharded, and on a virtual mesh beside it.

mod compare;
pub mod debugger;
mod inspect;
mod lanes;
mod loss;
mod mesh;
mod pass;
mod run;
mod size;
mod step;

pub use compare::{Divergence, TOLERANCE, difference};
pub use inspect::{Plane, Statistics, save};
pub use loss::TokenLosses;
pub use mesh::piece;
pub use pass::{Pass, lane_shape};
pub use run::{Extent, Run, Vantage, WeightGradient};
pub use size::Need;

#[cfg(test)]
mod tests;

//! Answers as styled lines of text, for the panes and the commands alike.

pub mod batch;
pub mod catalog;
mod chart;
mod cloze;
pub mod costs;
pub mod curve;
pub mod gallery;
pub mod look;
pub mod mesh;
pub mod outline;
mod overview;
mod pair;
pub mod picture;
pub mod problem;
pub mod recorded;
pub mod rows;
pub mod run;
pub mod stats;
pub mod step;
pub mod style;
pub mod tensor;
pub mod text;
pub mod tokens;
pub mod values;

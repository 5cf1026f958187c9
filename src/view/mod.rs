//! Answers as styled lines of text, for the panes and the commands alike.

pub mod batch;
pub mod costs;
pub mod look;
pub mod outline;
mod overview;
mod pair;
pub mod picture;
pub mod problem;
pub mod recorded;
pub mod rows;
pub mod run;
pub mod step;
pub mod style;
pub mod tensor;
pub mod text;
pub mod tokens;
pub mod values;

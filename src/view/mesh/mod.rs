//! Every rank of the job on one screen.

mod arrange;
mod collective;
mod draw;
mod paint;

pub use arrange::Arrangement;
pub use collective::exchanges;
pub use draw::{cell_areas, draw};
pub use paint::{Paint, about_rank};

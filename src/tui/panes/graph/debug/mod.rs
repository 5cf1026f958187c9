//! The debugger. A worker does the running.

mod paused;
pub mod state;
pub mod view;
pub mod work;

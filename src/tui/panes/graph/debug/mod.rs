//! The debugger. A worker does the running.

pub mod state;
pub mod view;
pub mod work;

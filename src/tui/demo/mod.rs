//! The guided demo: its scenarios, and where the tour through them stands.

pub mod scenarios;
pub mod tour;

//! The library behind `shardscope`, a terminal inspector for distributed training.
//!
//! - [`Sharding`] says which slice of a tensor each rank of a [`Mesh`] holds.
//! - [`Instance`] holds a sample's fields, and stacks samples into a batch.
//! - [`Graph`] traces a [`Module`] into exprs, with no weights.

// Each group uses only those above it. `docs/architecture.md` has the map.
mod diagnostic;
mod memory;
mod progress;

mod config;

mod formats;

mod device;
mod layout;

mod data;
mod graph;

mod models;

mod plan;

mod cost;

mod exec;

mod record;

mod import;

mod workspace;

mod view;

mod tui;

mod cli;

#[cfg(test)]
mod testing;

#[doc(hidden)]
pub use cli::main;
pub use data::{DistTensorData, Field, Instance};
pub use device::{DType, Device, Element, Scalar, Tensor};
pub use diagnostic::{Diagnostic, Result};
pub use graph::{Arg, Args, Graph, Module, Node, Tracer};
pub use layout::{Framework, Mesh, Notation, Shard, Sharding};

//! Graph files: the text form of a graph, with all that it takes to load it back.

mod read;
mod syntax;
mod write;

pub const ENDING: &str = "graph";
const HEADER: &str = "shardscope graph";
const VERSION: u32 = 1;

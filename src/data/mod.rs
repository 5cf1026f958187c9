//! From a data file to the batch that one rank gets at one step.

mod batch;
mod builders;
mod config;
mod faults;
mod fields;
mod findings;
mod global;
mod inputs;
mod instance;
mod loader;
mod mixer;
mod packing;
mod recipe;
mod sampler;
mod source;
mod stack;
mod survey;
mod task;
mod template;
mod tokenizer;
mod verdicts;

pub use batch::{Batch, BatchField};
pub use builders::{Builder, Built, Cloze, Mark, Recipe, Sequence, numeric_field, token_fields};
pub use config::{DataConfig, LoaderConfig, TaskConfig};
pub use fields::{FieldConfig, FieldsConfig};
pub use findings::across_rows;
pub use inputs::{InputsConfig, Slot, Source};
pub use instance::{DistTensorData, Field, Instance};
pub use loader::{Cursor, Loader};
pub use packing::{Packing, Packs};
pub use recipe::ModelFacts;
pub use source::{Dataset, ReadOptions, Row, Shards, Wanted, save};
pub use stack::stack;
pub use survey::Survey;
pub use task::{BuildKey, Care, Task};
pub use tokenizer::{Tokenizer, TokenizerConfig, TokenizerFiles};

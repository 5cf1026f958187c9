//! From a data file to the batch that one rank gets at one step.

mod builders;
mod check;
mod config;
mod instance;
mod loader;
mod recipe;
mod search;
mod settings;
mod source;
mod stack;
mod text;

pub use builders::{Builder, Built, Cloze, Mark, Recipe, Sequence, numeric_field, token_fields};
pub use check::rows::across_rows;
pub use check::survey::Survey;
pub use config::{DataConfig, TaskConfig};
pub use instance::{DistTensorData, Field, Instance};
pub use loader::batch::{Batch, BatchField};
pub use loader::fields::{FieldConfig, FieldsConfig};
pub use loader::inputs::{InputsConfig, Slot, Source};
pub use loader::packing::{Packing, Packs};
pub use loader::samples::{SampleRules, Samples};
pub use loader::step::StepBatch;
pub use loader::task::{BuildKey, Care, Task};
pub use loader::{Cursor, Loader};
pub use recipe::ModelFacts;
pub use settings::{LoaderConfig, SamplerKind};
pub use source::{Dataset, ReadOptions, Row, Shards, Wanted, save};
pub use stack::stack;
pub use text::tokenizer::{Tokenizer, TokenizerConfig, TokenizerFiles};

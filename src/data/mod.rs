//! From a data file to the batch that one rank gets at one step.

mod builders;
mod check;
mod config;
mod images;
mod instance;
mod loader;
mod recipe;
mod settings;
mod source;
mod stack;
mod text;
mod triage;

pub use builders::{Builder, Built, Cloze, Mark, Recipe, Sequence, numeric_field, token_fields};
pub use check::rows::{Findings, across_rows};
pub use check::survey::Survey;
pub use config::{DataConfig, TaskConfig};
pub use images::{PixelLayout, array_shape};
pub use instance::{DistTensorData, Field, Instance};
pub use loader::batch::{Batch, BatchField, Sample};
pub use loader::fields::{FieldConfig, FieldsConfig};
pub use loader::inputs::{InputsConfig, Leftover, Slot, Source};
pub use loader::packing::{Packing, Packs};
pub use loader::samples::{SampleRules, Samples};
pub use loader::step::StepBatch;
pub use loader::task::{BuildKey, Care, Task};
pub use loader::{Cursor, Loader};
pub use recipe::ModelFacts;
pub use settings::{LoaderConfig, SamplerKind};
pub use source::{Dataset, ReadOptions, Row, Shards, Wanted};
pub use stack::stack;
pub use text::tokenizer::{Tokenizer, TokenizerConfig, TokenizerFiles};
pub use triage::condition::{Column, Condition};
pub use triage::filter::Exclusion;
pub use triage::stats::Stats;

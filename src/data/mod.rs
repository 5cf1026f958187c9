//! From a data file to the batch that one rank gets at one step.

mod batch;
mod builders;
mod config;
mod fields;
mod findings;
mod instance;
mod jsonl;
mod loader;
mod sampler;
mod stack;
mod survey;
mod tokenizer;

pub use batch::{Batch, BatchField, Cursor};
pub use builders::{Builder, Built, Recipe, TokenRole, token_fields};
pub use config::{LoaderConfig, TaskConfig};
pub use fields::{FieldConfig, FieldsConfig};
pub use findings::grouped;
pub use instance::{DistTensorData, Field, Instance};
pub use jsonl::{DataFile, Row};
pub use loader::{Loader, Task};
pub use stack::stack;
pub use survey::{Progress, Survey};
pub use tokenizer::{Tokenizer, TokenizerConfig, TokenizerFiles};

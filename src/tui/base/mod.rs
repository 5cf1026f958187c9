//! What panes are built from. Nothing here knows of a pane's state or of the app.

pub mod action;
pub mod answers;
pub mod boxes;
pub mod canvas;
pub mod changes;
pub mod event;
pub mod keys;
pub mod list;
pub mod loaded;
pub mod pane;
pub mod scene;
pub mod scoring;
pub mod source;

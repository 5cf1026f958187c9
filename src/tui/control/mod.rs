//! How the state changes. Nothing here waits or does I/O.

mod act;
mod command;
mod complete;
mod copy;
mod events;
pub mod keymap;
mod navigate;
pub mod tour;
pub mod update;

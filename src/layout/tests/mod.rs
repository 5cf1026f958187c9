//! Checks against the frameworks' own answers in `tests/fixtures/layouts`.

mod libai;
mod notations;
mod paddle;
mod reshards;
mod slices;

use serde_json::Value;

use super::*;
use crate::testing::{cases, typed};

fn mesh(sizes: &Value) -> Mesh {
    let names = ["x", "y", "z", "w"].map(String::from);
    Mesh::new(names.into_iter().zip(typed::<Vec<usize>>(sizes)).collect()).unwrap()
}

fn flat(grid: &Value) -> Vec<usize> {
    match grid.as_array() {
        Some(items) => items.iter().flat_map(flat).collect(),
        None => vec![typed(grid)],
    }
}

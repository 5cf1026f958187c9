//! Keeps the last result for each slot, for as long as its key stays the same.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use crate::diagnostic::Result;

type Cell<V> = Arc<OnceLock<Result<Arc<V>>>>;

#[derive(Debug)]
pub struct Memo<K, V>(Mutex<HashMap<usize, (K, Cell<V>)>>);

impl<K, V> Default for Memo<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: PartialEq, V> Memo<K, V> {
    /// What the first slot holds, whatever its key.
    pub fn peek(&self) -> Option<Arc<V>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).get(&0)?.1.get()?.clone().ok()
    }

    pub fn clear(&self) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clear();
    }

    /// Two loads that want the same key share one computation. A failure is tried again.
    pub fn get(&self, slot: usize, key: K, compute: impl FnOnce() -> Result<V>) -> Result<Arc<V>> {
        let mut slots = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let kept = slots
            .remove(&slot)
            .filter(|(kept_key, cell)| *kept_key == key && !matches!(cell.get(), Some(Err(_))));
        let cell = kept.map(|(_, cell)| cell).unwrap_or_default();
        slots.insert(slot, (key, cell.clone()));
        drop(slots);
        cell.get_or_init(|| compute().map(Arc::new)).clone()
    }
}

//! Lets those who ask for the same thing at about the same time share one answer.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use super::monitor::{PERIOD, rest};

/// Far more views than are ever open. Past it, all are forgotten.
const MAX_ENTRIES: usize = 256;

/// An answer, and when it goes stale.
type Entry<V> = Arc<Mutex<Option<(V, Instant)>>>;

pub struct Memo<K, V>(Mutex<HashMap<K, Entry<V>>>);

impl<K, V> Default for Memo<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Eq + Hash, V: Clone> Memo<K, V> {
    /// An answer lasts a [`PERIOD`].
    pub fn get(&self, key: K, make: impl FnOnce() -> V) -> V {
        self.keep(key, make, |_| Instant::now() + PERIOD)
    }

    /// An answer lasts the longer, the more it has cost.
    pub fn get_sparingly(&self, key: K, make: impl FnOnce() -> V) -> V {
        self.keep(key, make, |start| Instant::now() + PERIOD.max(4 * rest(start.elapsed())))
    }

    pub fn clear(&self) {
        self.0.lock().clear();
    }

    fn keep(&self, key: K, make: impl FnOnce() -> V, until: fn(Instant) -> Instant) -> V {
        let entry = {
            let mut entries = self.0.lock();
            if entries.len() >= MAX_ENTRIES {
                entries.clear();
            }
            entries.entry(key).or_default().clone()
        };
        let (mut entry, start) = (entry.lock(), Instant::now());
        match &*entry {
            Some((value, until)) if start < *until => value.clone(),
            _ => entry.insert((make(), until(start))).0.clone(),
        }
    }
}

//! Lets those who ask for the same thing at about the same time share one answer.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::monitor::PERIOD;

/// Far more views than are ever open. Past it, all are forgotten.
const MAX_ENTRIES: usize = 256;

/// For this long after it went stale, an answer stands in for one that is slow to come.
const TIME_TO_STAND_IN: Duration = Duration::from_secs(60);

pub struct Memo<K, V>(Mutex<HashMap<K, Arc<Entry<V>>>>);

pub struct Entry<V> {
    state: Mutex<State<V>>,
    made: Condvar,
}

struct State<V> {
    /// With when it goes stale.
    answer: Option<(V, Instant)>,
    is_being_made: bool,
}

impl<V> State<V> {
    fn answer_at(&self, time: Instant, grace: Duration) -> Option<&V> {
        self.answer.as_ref().filter(|(_, until)| time < *until + grace).map(|(value, _)| value)
    }
}

impl<K, V> Default for Memo<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Eq + Hash, V: Clone + Send + 'static> Memo<K, V> {
    /// An answer lasts a [`PERIOD`].
    pub fn get(&self, key: K, make: impl FnOnce() -> V) -> V {
        let entry = self.entry(key);
        let mut state = entry.state.lock();
        match state.answer_at(Instant::now(), Duration::ZERO) {
            Some(value) => value.clone(),
            None => state.answer.insert((make(), Instant::now() + PERIOD)).0.clone(),
        }
    }

    /// Makes a costly answer on a thread of its own. How long it `lasts` may depend on its cost.
    pub fn order(
        &self,
        key: K,
        lasts: fn(Duration) -> Duration,
        make: impl FnOnce() -> V + Send + 'static,
    ) -> Arc<Entry<V>> {
        let (entry, start) = (self.entry(key), Instant::now());
        let (mut state, own) = (entry.state.lock(), entry.clone());
        if !state.is_being_made && state.answer_at(start, Duration::ZERO).is_none() {
            let work = move || {
                let answer = Some((make(), Instant::now() + lasts(start.elapsed())));
                *own.state.lock() = State { answer, is_being_made: false };
                own.made.notify_all();
            };
            state.is_being_made = thread::Builder::new().spawn(work).is_ok();
        }
        entry.clone()
    }

    pub fn clear(&self) {
        self.0.lock().clear();
    }

    fn entry(&self, key: K) -> Arc<Entry<V>> {
        let mut entries = self.0.lock();
        if entries.len() >= MAX_ENTRIES {
            entries.clear();
        }
        let state = Mutex::new(State { answer: None, is_being_made: false });
        entries
            .entry(key)
            .or_insert_with(|| Arc::new(Entry { state, made: Condvar::new() }))
            .clone()
    }
}

impl<V: Clone> Entry<V> {
    pub fn is_being_made(&self) -> bool {
        self.state.lock().is_being_made
    }

    /// The answer that was ordered, or at the `deadline` the one before it.
    pub fn wait(&self, deadline: Instant) -> Option<V> {
        let mut state = self.state.lock();
        self.made.wait_while_until(&mut state, |state| state.is_being_made, deadline);
        state.answer_at(Instant::now(), TIME_TO_STAND_IN).cloned()
    }
}

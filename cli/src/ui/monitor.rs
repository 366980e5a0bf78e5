//! Lists and counts the queues in the background, so that no page waits for that.
//!
//! One thread lists the queues, and so learns whether the store is there. A few others count whichever
//! queue's turn has come. Each rests in proportion to what its last call cost.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant, SystemTime};
use std::{fs, io, thread};

use parking_lot::{Condvar, Mutex};

use super::census::Census;
use super::health::Reading;
use super::trend::Trend;
use super::words;
use crate::args::StoreOptions;
use crate::error::{Error, Result};
use crate::store::{Queue, Store};

/// The least time between two counts of a queue, and between two reads for one view.
pub const PERIOD: Duration = Duration::from_secs(2);

/// A large store is counted at no more than a queue in this time.
const TIME_PER_QUEUE: Duration = Duration::from_millis(10);

/// A call that was slow is not made again for this many times as long, up to [`MAX_REST`].
const REST: u32 = 5;
const MAX_REST: Duration = Duration::from_secs(30);

const COUNTERS: usize = 4;

pub struct Monitor {
    options: &'static StoreOptions,
    state: Mutex<State>,
    changed: Condvar,
    listed: Condvar,
}

#[derive(Default)]
struct State {
    is_listed: bool,
    outage: Option<Outage>,
    queues: BTreeMap<String, Turn>,
}

#[derive(Clone)]
struct Turn {
    queue: Arc<Watched>,
    /// `None` while it is being counted.
    at: Option<Instant>,
}

#[derive(Clone)]
pub struct Outage {
    pub since: SystemTime,
    pub cause: String,
}

pub struct Watched {
    pub name: String,
    store: Arc<Store<'static>>,
    handle: OnceLock<Queue>,
    known: Mutex<Arc<Known>>,
    /// Held through a count, so that one from before an action cannot replace the one after it.
    counting: Mutex<()>,
    pub census: Mutex<Census>,
}

#[derive(Clone, Default)]
pub struct Known {
    /// The last that succeeded.
    pub reading: Option<Reading>,
    pub trend: Trend,
    /// Why the last count failed.
    pub failure: Option<String>,
}

impl Watched {
    pub fn known(&self) -> Arc<Known> {
        self.known.lock().clone()
    }

    fn is_tried(&self) -> bool {
        let known = self.known();
        known.reading.is_some() || known.failure.is_some()
    }
}

impl Monitor {
    pub fn start(store: Store<'static>, options: &'static StoreOptions) -> io::Result<Arc<Self>> {
        let (state, changed, listed) = Default::default();
        let monitor = Arc::new(Self { options, state, changed, listed });
        for _ in 0..COUNTERS {
            let counter = monitor.clone();
            thread::Builder::new().name("counter".into()).spawn(move || counter.keep_counting())?;
        }
        let lister = monitor.clone();
        thread::Builder::new().name("lister".into()).spawn(move || lister.keep_listing(store))?;
        Ok(monitor)
    }

    /// Waits until each queue has had its first count, or for `limit`.
    pub fn warm_up(&self, limit: Duration) {
        let is_cold = |state: &mut State| {
            let are_tried =
                || state.is_listed && state.queues.values().all(|it| it.queue.is_tried());
            state.outage.is_none() && !are_tried()
        };
        self.changed.wait_while_for(&mut self.state.lock(), is_cold, limit);
    }

    pub fn outage(&self) -> Option<Outage> {
        self.state.lock().outage.clone()
    }

    pub fn is_listed(&self) -> bool {
        self.state.lock().is_listed
    }

    /// By name.
    pub fn queues(&self) -> Vec<Arc<Watched>> {
        self.state.lock().queues.values().map(|turn| turn.queue.clone()).collect()
    }

    pub fn queue(&self, name: &str) -> Result<Arc<Watched>> {
        let state = self.state.lock();
        match state.queues.get(name) {
            Some(turn) => Ok(turn.queue.clone()),
            None if state.is_listed => {
                Err(Error::NotFound(format!("there is no queue \"{name}\"")))
            }
            None => Err(Error::Failed("the store has not answered yet".into())),
        }
    }

    /// Fails at once during an outage, where each call would wait out its timeout.
    pub fn open<'a>(&self, queue: &'a Watched) -> Result<&'a Queue> {
        if self.outage().is_some() {
            return Err(Error::Failed("this needs the store, which is away".into()));
        }
        if let Some(handle) = queue.handle.get() {
            return Ok(handle);
        }
        let handle = queue.store.open(&queue.name)?;
        Ok(queue.handle.get_or_init(|| handle))
    }

    pub fn count(&self, queue: &Watched) {
        let _counting = queue.counting.lock();
        let before = queue.known();
        let reading =
            self.open(queue).and_then(|it| Ok(Reading::take(it, before.reading.as_ref())?));
        drop(before);
        let mut known = queue.known.lock();
        let known = Arc::make_mut(&mut known);
        match reading {
            Ok(reading) => {
                known.trend.add(&reading);
                (known.reading, known.failure) = (Some(reading), None);
            }
            Err(error) => known.failure = Some(words::cause(error)),
        }
    }

    fn keep_listing(&self, store: Store<'static>) {
        let (mut store, mut file) = (Arc::new(store), file_number(self.options));
        loop {
            // A connection would go on reading a file that has been deleted, or replaced by a backup.
            let present = file_number(self.options);
            if present.is_some() && present != file {
                store = Store::new(self.options).map_or(store, Arc::new);
                file = present;
            }
            let start = Instant::now();
            let names = store.names();
            let rest = if names.is_ok() { rest(start.elapsed()) } else { Duration::ZERO };
            self.note(&store, names);
            thread::sleep(rest.max(PERIOD));
        }
    }

    fn note(&self, store: &Arc<Store<'static>>, names: Result<Vec<String>>) {
        let mut state = self.state.lock();
        // Closing a queue waits for its calls, so those that are gone are dropped outside the lock.
        let mut gone = BTreeMap::new();
        match names {
            Ok(names) => {
                gone = std::mem::take(&mut state.queues);
                let turn = |name: String| match gone.get(&name) {
                    Some(turn) if Arc::ptr_eq(&turn.queue.store, store) => (name, turn.clone()),
                    _ => Turn::first(name, store.clone()),
                };
                let queues = names.into_iter().map(turn).collect();
                *state = State { is_listed: true, outage: None, queues };
            }
            Err(error) => {
                let since = state.outage.as_ref().map_or_else(SystemTime::now, |it| it.since);
                state.outage = Some(Outage { since, cause: words::cause(error) });
            }
        }
        drop(state);
        self.listed.notify_all();
        self.changed.notify_all();
        drop(gone);
    }

    fn keep_counting(&self) {
        loop {
            let (queue, start) = (self.next_turn(), Instant::now());
            self.count(&queue);
            let cost =
                if queue.known().failure.is_none() { start.elapsed() } else { Duration::ZERO };
            queue.census.try_lock().iter_mut().for_each(|census| census.forget_if_unused());

            let mut state = self.state.lock();
            let period = PERIOD.max(TIME_PER_QUEUE * state.queues.len() as u32);
            if let Some(turn) = state.queues.get_mut(&queue.name) {
                turn.at = Some(Instant::now() + period.max(rest(cost)));
            }
            self.changed.notify_all();
        }
    }

    fn next_turn(&self) -> Arc<Watched> {
        let mut state = self.state.lock();
        loop {
            let is_there = state.outage.is_none();
            let turns = state.queues.values_mut().filter(|_| is_there);
            let next = turns.filter_map(|turn| Some((turn.at?, turn))).min_by_key(|(at, _)| *at);
            match next {
                Some((at, turn)) if at <= Instant::now() => {
                    turn.at = None;
                    return turn.queue.clone();
                }
                Some((at, _)) => _ = self.listed.wait_until(&mut state, at),
                None => self.listed.wait(&mut state),
            }
        }
    }
}

/// Tells a SQLite file from another at the same path. Windows lets nobody replace a file that is open.
fn file_number(options: &StoreOptions) -> Option<u64> {
    let _file = fs::metadata(options.store.as_ref()?).ok()?;
    #[cfg(unix)]
    return Some(std::os::unix::fs::MetadataExt::ino(&_file));
    #[cfg(not(unix))]
    None
}

pub fn rest(cost: Duration) -> Duration {
    (cost * REST).min(MAX_REST)
}

impl Turn {
    fn first(name: String, store: Arc<Store<'static>>) -> (String, Self) {
        let (handle, known, counting, census) = Default::default();
        let queue =
            Arc::new(Watched { name: name.clone(), store, handle, known, counting, census });
        (name, Self { queue, at: Some(Instant::now()) })
    }
}

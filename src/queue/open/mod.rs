//! [`Store`], and opening a queue in one.

mod address;
mod builder;
#[cfg(feature = "postgres")]
mod postgres;
#[cfg(feature = "redis")]
mod redis;
#[cfg(feature = "sqlite")]
mod sqlite;

use std::collections::HashMap;
use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::{Arc, Once, Weak};
use std::time::Duration;

use parking_lot::Mutex;

pub use self::builder::StoreBuilder;
use super::runs::{Namesakes, Runs};
use super::store::Lobbies;
use super::store::dispatch::{self, Backend, Depot, Opening, Stored};
use super::store::memory::Shared;
use super::supervision::Deadline;
use super::telemetry;
use super::types::check_name;
use super::{DelayQueue, Payload, QueueBuilder, QueueError};
use crate::Wheel;

/// The place where queues are kept: a SQLite file, a Redis or PostgreSQL server, or memory.
///
/// A process needs one. Its queues share its connections, its threads and its commits, so each kind of
/// message can have a queue of its own. Clones are the same store, which stays open while any of them,
/// or any of its queues, is alive.
///
/// ```
/// use std::time::Duration;
/// use tickwheel::Wheel;
/// use tickwheel::queue::{DelayQueue, Message, Store};
///
/// let (wheel, store) = (Wheel::new(), Store::memory()); // Or `Store::open(address)?`.
/// let orders: DelayQueue<String> = DelayQueue::builder(&wheel).open(&store, "orders")?;
/// let receipts: DelayQueue<Vec<u8>> =
///     DelayQueue::builder(&wheel).retry("1m 10m".parse()?).open(&store, "receipts")?;
///
/// orders.send(Message::new("close order 42".into()).after(Duration::from_secs(1800)))?;
/// assert_eq!(store.queues()?, ["orders", "receipts"]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Store(Arc<Inner>);

struct Inner {
    depot: Box<dyn Depot>,
    settings: StoreBuilder,
    opened: Mutex<Opened>,
}

#[derive(Default)]
struct Opened {
    names: HashMap<String, Arc<Namesakes>>,
    queues: Vec<Weak<Runs>>,
    is_stopped: bool,
}

// No panic leaves a store half changed.
impl UnwindSafe for Store {}
impl RefUnwindSafe for Store {}

impl Store {
    /// Opens the store at `address`, with the default [settings](Self::builder). Each kind needs its feature.
    ///
    /// | Address | Feature |
    /// |---|---|
    /// | `shop.db`, or any other path. The first queue creates the file | `sqlite` |
    /// | `postgres://user:password@host/database`, with libpq's options | `postgres`, `postgres-tls` |
    /// | `redis://:password@host:6379/0`, `rediss://...`, `redis+unix:///path` | `redis`, `redis-tls` |
    /// | `redis+sentinel://host1,host2/service`, `redis+cluster://host1,host2` | the same |
    ///
    /// # Errors
    ///
    /// [`QueueError::InvalidArgument`] for the address, or a missing feature. [`QueueError::Store`] if the
    /// server cannot be reached or trusted, or refuses the password; and if the file's folder is missing,
    /// or the file holds something else. No error shows a password.
    pub fn open(address: impl AsRef<str>) -> Result<Self, QueueError> {
        Self::builder().open(address)
    }

    /// A store in this process's memory, for tests. Like any other it encodes payloads, gives the same
    /// queue for the same name, and keeps messages when a queue is dropped.
    #[must_use]
    pub fn memory() -> Self {
        Self::builder().build(Shared::default())
    }

    /// Starts to set up a store with settings of your own.
    pub fn builder() -> StoreBuilder {
        StoreBuilder::default()
    }

    /// The names of the queues that it holds, whoever made them, in order. It changes nothing. On Redis
    /// it scans the keys.
    ///
    /// # Errors
    ///
    /// [`QueueError::Store`] if the store fails.
    pub fn queues(&self) -> Result<Vec<String>, QueueError> {
        self.0.depot.names()
    }

    /// Creates PostgreSQL's schema `tickwheel` or brings it up to date, as opening a queue would. It is for
    /// a deploy whose application has a role that may not. The other stores need none of this.
    ///
    /// # Errors
    ///
    /// [`QueueError::Store`] if the store fails, or this role may not.
    pub fn migrate(&self) -> Result<(), QueueError> {
        self.0.depot.migrate()
    }

    /// [Stops](super::Consumer::stop) every consumer of the queues that were opened in this store, and
    /// any that is run later. This call returns at once; each run returns when its handlers have finished.
    /// The queues stay open, so those handlers can still send.
    pub fn stop(&self, grace: Duration) {
        let mut opened = self.0.opened.lock();
        opened.is_stopped = true;
        for queue in opened.queues.iter().filter_map(Weak::upgrade) {
            queue.stop.throw(Deadline::after(queue.wheel.now(), grace));
        }
    }

    fn enrol(&self, name: &str, wheel: &Wheel) -> Arc<Runs> {
        let mut opened = self.0.opened.lock();
        if opened.queues.len() == opened.queues.capacity() {
            opened.queues.retain(|queue| queue.strong_count() > 0);
            opened.names.retain(|_, name| Arc::strong_count(name) > 1 || name.lead() > 0);
        }
        let runs = Runs::new(wheel, opened.names.entry(name.to_owned()).or_default().clone());
        opened.queues.push(Arc::downgrade(&runs));
        if opened.is_stopped {
            runs.stop.throw(Deadline::At(wheel.now()));
        }
        runs
    }

    fn warn_of_manual_clock(&self) {
        static SAID: Once = Once::new();
        let warning = "a server keeps its own time, so a `ManualClock` makes no message fall due; \
            in a test, call the queue's `advance`, with the feature `test-util`";
        match &self.0.settings.on_warning {
            Some(on_warning) => on_warning(warning),
            None => SAID.call_once(|| builder::print_warning(warning)),
        }
    }
}

impl StoreBuilder {
    fn build(self, backend: impl Backend) -> Store {
        let depot = dispatch::depot(backend, self.timeout);
        Store(Arc::new(Inner { depot, settings: self, opened: Mutex::default() }))
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Store").finish_non_exhaustive()
    }
}

impl<T: Payload> QueueBuilder<T> {
    /// Opens the queue called `name` in `store`, and creates it if it is missing. The name is any text of
    /// 1 to 255 bytes. This call blocks, as does dropping the queue's last clone.
    ///
    /// Any number of processes can share a queue on a server. One in a SQLite file is open in one store at
    /// a time, but for [guests](Self::guest), unless that is an application's file.
    ///
    /// # Errors
    ///
    /// [`QueueError::InvalidArgument`] for the name, or if this builder was given a setting that belongs on
    /// [`Store::builder`]. [`QueueError::Store`] with the [kind](super::StoreErrorKind) `InUse` if another
    /// store has a SQLite queue open, `NewerFormat` if a later release wrote the queue, or for any other
    /// failure of the store.
    pub fn open(self, store: &Store, name: &str) -> Result<DelayQueue<T>, QueueError> {
        check_name(name)?;
        if self.store.is_some() {
            let problem =
                "`store_timeout` and the settings of Redis and SQLite belong on `Store::builder()`";
            return Err(QueueError::InvalidArgument(problem.to_owned()));
        }
        let (Self { wheel, settings, .. }, depot) = (&self, &store.0.depot);
        let (runs, lobbies) = (store.enrol(name, wheel), Lobbies::new(wheel));
        let (audience, witness) = (&runs.name.audience, telemetry::witness(self.label_or(name)));
        let stored = Box::new(Stored::new(
            depot.open(Opening { name, settings, wheel, audience }, witness)?,
        ));
        audience.add(&lobbies);
        let is_misled = depot.has_own_clock() && wheel.clock().manual().is_some();
        let queue = DelayQueue::new(self, name, lobbies, stored, runs)?;
        if is_misled {
            store.warn_of_manual_clock();
        }
        Ok(queue)
    }
}

/// The calls that make a store of their own.
#[cfg(feature = "_stored")]
impl<T: Payload> QueueBuilder<T> {
    /// [`StoreBuilder::timeout`], for the calls that make a store of their own.
    pub fn store_timeout(self, limit: Duration) -> Self {
        self.with_store(|store| store.timeout(limit))
    }

    fn with_store(mut self, set: impl FnOnce(StoreBuilder) -> StoreBuilder) -> Self {
        self.store = Some(set(self.store.take().unwrap_or_default()));
        self
    }

    fn own_store(&self) -> StoreBuilder {
        self.store.clone().unwrap_or_default()
    }

    fn open_alone(
        mut self,
        name: &str,
        store: impl FnOnce(StoreBuilder) -> Result<Store, QueueError>,
    ) -> Result<DelayQueue<T>, QueueError> {
        check_name(name)?;
        let store = store(self.store.take().unwrap_or_default())?;
        self.open(&store, name)
    }
}

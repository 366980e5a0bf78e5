//! One queue on any store, all on the manual clock, so that a scenario is written once:
//!
//! ```ignore
//! testkit::on_every_store!(a_scenario another);  // Each is a `fn(&Site)`.
//! testkit::on_stored_queues!(one_that_reopens);
//! ```

use std::sync::Arc;
use std::time::{Duration, SystemTime};

#[cfg(feature = "sqlite")]
use tickwheel::queue::SqliteSync;
use tickwheel::queue::{
    DelayQueue, Delivery, Payload, QueueBuilder, QueueError, Store, StoreErrorKind,
};
use tickwheel::{ManualClock, Wheel};

#[cfg(all(feature = "postgres", unix))]
use crate::postgres;
#[cfg(all(feature = "redis", unix))]
use crate::redis;
use crate::{MILLI, Queue, assert_nothing, take};

/// An empty store, and the clock that both it and the wheel run on.
#[derive(Clone)]
pub struct Site {
    pub clock: ManualClock,
    pub wheel: Wheel,
    place: Arc<Place>,
    #[cfg(feature = "sqlite")]
    sync: SqliteSync,
}

enum Place {
    Memory(Store),
    #[cfg(feature = "sqlite")]
    Sqlite(tempfile::TempDir),
    #[cfg(all(feature = "redis", unix))]
    Redis {
        url: String,
        server: redis::Server,
    },
    #[cfg(all(feature = "postgres", unix))]
    Postgres {
        url: String,
        _database: postgres::Database,
    },
}

impl Site {
    fn new(place: impl FnOnce(&ManualClock) -> Place) -> Self {
        let clock = ManualClock::new();
        let wheel = Wheel::builder().clock(&clock).workers(1).build().unwrap();
        Self {
            place: Arc::new(place(&clock)),
            clock,
            wheel,
            #[cfg(feature = "sqlite")]
            sync: SqliteSync::Normal,
        }
    }

    pub fn memory() -> Self {
        Self::new(|_| Place::Memory(Store::memory()))
    }

    #[cfg(feature = "sqlite")]
    pub fn sqlite() -> Self {
        Self::new(|_| Place::Sqlite(tempfile::tempdir().unwrap()))
    }

    #[cfg(all(feature = "redis", unix))]
    pub fn redis() -> Self {
        Self::new(|clock| {
            let server = redis::Server::start("");
            Place::Redis { url: redis::clock::start(&server, clock), server }
        })
    }

    #[cfg(all(feature = "postgres", unix))]
    pub fn postgres() -> Self {
        Self::new(|clock| {
            let (url, _database) = postgres::clock::start(clock);
            Place::Postgres { url, _database }
        })
    }

    /// The same store, where SQLite waits for the disk as it does by default. Other stores are unchanged.
    pub fn with_full_sync(&self) -> Self {
        Self {
            #[cfg(feature = "sqlite")]
            sync: SqliteSync::Full,
            ..self.clone()
        }
    }

    pub fn is_stored(&self) -> bool {
        !matches!(*self.place, Place::Memory(_))
    }

    pub fn is_on_a_server(&self) -> bool {
        match *self.place {
            #[cfg(all(feature = "redis", unix))]
            Place::Redis { .. } => true,
            #[cfg(all(feature = "postgres", unix))]
            Place::Postgres { .. } => true,
            _ => false,
        }
    }

    #[cfg(all(feature = "postgres", unix))]
    pub fn url(&self) -> &str {
        let Place::Postgres { url, .. } = &*self.place else {
            panic!("the site is not on PostgreSQL")
        };
        url
    }

    #[cfg(all(feature = "redis", unix))]
    pub fn redis_server(&self) -> &redis::Server {
        let Place::Redis { server, .. } = &*self.place else { panic!("the site is not on Redis") };
        server
    }

    pub fn now(&self) -> SystemTime {
        self.clock.system_time()
    }

    /// Advances the clock by `time`, and runs `check` a millisecond before the end.
    pub fn advance_checking(&self, time: Duration, check: impl FnOnce()) {
        self.clock.advance(time - MILLI);
        check();
        self.clock.advance(MILLI);
    }

    /// Asserts that nothing is delivered until `time` has passed, and takes what is delivered then.
    #[track_caller]
    pub fn take_after(&self, queue: &Queue, time: Duration) -> Delivery<String> {
        self.advance_checking(time, || assert_nothing(queue));
        take(queue)
    }

    pub fn builder<T>(&self) -> QueueBuilder<T> {
        DelayQueue::builder(&self.wheel)
    }

    /// The queue `q`. In a store, each call is as another process would make it.
    #[track_caller]
    pub fn open<T: Payload>(&self, builder: QueueBuilder<T>) -> DelayQueue<T> {
        match self.try_open(builder.clone(), "q") {
            Err(QueueError::Store(error)) if error.kind() == StoreErrorKind::InUse => {
                self.try_open(builder.guest(), "q")
            }
            result => result,
        }
        .unwrap()
    }

    pub fn try_open<T: Payload>(
        &self,
        builder: QueueBuilder<T>,
        name: &str,
    ) -> Result<DelayQueue<T>, QueueError> {
        match &*self.place {
            Place::Memory(_) => {
                // A queue in memory has no name.
                let _ = name;
                Ok(builder.in_memory())
            }
            #[cfg(feature = "sqlite")]
            Place::Sqlite(folder) => {
                builder.sqlite_sync(self.sync).open_sqlite(folder.path().join("queues.db"), name)
            }
            #[cfg(all(feature = "redis", unix))]
            Place::Redis { url, .. } => builder.connect_redis(url, name),
            #[cfg(all(feature = "postgres", unix))]
            Place::Postgres { url, .. } => builder.connect_postgres(url, name),
        }
    }

    /// Each call is as another process would make it, except in memory.
    pub fn store(&self) -> Store {
        #[allow(unused_variables, reason = "a build may have no store")]
        let builder = Store::builder().on_warning(|_| {});
        match &*self.place {
            Place::Memory(store) => store.clone(),
            #[cfg(feature = "sqlite")]
            Place::Sqlite(folder) => {
                builder.sqlite_sync(self.sync).open_sqlite(folder.path().join("queues.db")).unwrap()
            }
            #[cfg(all(feature = "redis", unix))]
            Place::Redis { url, .. } => builder.open(url).unwrap(),
            #[cfg(all(feature = "postgres", unix))]
            Place::Postgres { url, .. } => builder.open(url).unwrap(),
        }
    }

    pub fn queue_names(&self) -> Result<Vec<String>, QueueError> {
        match &*self.place {
            Place::Memory(_) => Ok(Vec::new()),
            #[cfg(feature = "sqlite")]
            Place::Sqlite(folder) => {
                self.builder::<String>().sqlite_queues(folder.path().join("queues.db"))
            }
            #[cfg(all(feature = "redis", unix))]
            Place::Redis { url, .. } => self.builder::<String>().redis_queues(url),
            #[cfg(all(feature = "postgres", unix))]
            Place::Postgres { url, .. } => self.builder::<String>().postgres_queues(url),
        }
    }
}

/// Makes a test of each scenario for each store but memory.
#[macro_export]
macro_rules! on_stored_queues {
    ($($scenario:ident)*) => {$(
        // This uses the scenario even in a build with no store.
        const _: fn(&$crate::Site) = $scenario;

        mod $scenario {
            $crate::stored_tests!($scenario);
        }
    )*};
}

/// Makes a test of each scenario for each store.
#[macro_export]
macro_rules! on_every_store {
    ($($scenario:ident)*) => {$(
        mod $scenario {
            #[test]
            fn memory() {
                super::$scenario(&$crate::Site::memory());
            }

            $crate::stored_tests!($scenario);
        }
    )*};
}

/// The features here are those of the package that has the tests.
#[doc(hidden)]
#[macro_export]
macro_rules! stored_tests {
    ($scenario:ident) => {
        #[cfg(feature = "sqlite")]
        #[test]
        fn sqlite() {
            super::$scenario(&$crate::Site::sqlite());
        }

        #[cfg(all(feature = "redis", unix))]
        #[test]
        #[ignore = "needs redis-server"]
        fn redis() {
            super::$scenario(&$crate::Site::redis());
        }

        #[cfg(all(feature = "postgres", unix))]
        #[test]
        #[ignore = "needs PostgreSQL"]
        fn postgres() {
            super::$scenario(&$crate::Site::postgres());
        }
    };
}

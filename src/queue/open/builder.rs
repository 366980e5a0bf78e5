use std::fmt;
use std::io::{self, Write};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;
use std::time::Duration;

use super::Store;
use super::address::Address;
use crate::queue::QueueError;

type OnWarning = Arc<dyn Fn(&str) + Send + Sync>;

/// The settings of a [`Store`]. One for another kind of store is ignored, so the address can come from
/// your configuration.
///
/// ```no_run
/// # use std::time::Duration;
/// # use tickwheel::queue::Store;
/// // Long enough for a call to outlast a failover.
/// let store = Store::builder().timeout(Duration::from_secs(30)).open("postgres://shop@localhost/shop")?;
/// # Ok::<(), tickwheel::queue::QueueError>(())
/// ```
#[derive(Clone)]
#[must_use = "a builder does nothing until it opens a store"]
pub struct StoreBuilder {
    pub(super) timeout: Duration,
    pub(super) on_warning: Option<OnWarning>,
    #[cfg(feature = "redis")]
    pub(super) redis: crate::queue::store::server::redis::Options,
    #[cfg(feature = "sqlite")]
    pub(super) sqlite: crate::queue::store::sqlite::Options,
}

// A panic in the hook leaves the builder as it was.
impl UnwindSafe for StoreBuilder {}
impl RefUnwindSafe for StoreBuilder {}

impl Default for StoreBuilder {
    fn default() -> Self {
        Self {
            timeout: Duration::from_secs(5),
            on_warning: None,
            #[cfg(feature = "redis")]
            redis: Default::default(),
            #[cfg(feature = "sqlite")]
            sqlite: Default::default(),
        }
    }
}

impl StoreBuilder {
    /// How long a call keeps trying while its server does not answer. Then it fails with
    /// [`Unreachable`](crate::queue::StoreErrorKind::Unreachable). The default is 5 s, and the range is
    /// 1 ms to a year. SQLite has no server, and ignores it.
    ///
    /// While the server does answer, the time that a call waits behind other calls is not counted.
    pub fn timeout(mut self, limit: Duration) -> Self {
        self.timeout = limit.clamp(Duration::from_millis(1), Duration::from_secs(365 * 24 * 3600));
        self
    }

    /// Takes the warnings that opening gives, as when a Redis server may evict keys. By default, each is
    /// a line on standard error. The closure runs on the thread that opens the store or the queue.
    pub fn on_warning(mut self, on_warning: impl Fn(&str) + Send + Sync + 'static) -> Self {
        self.on_warning = Some(Arc::new(on_warning));
        #[cfg(feature = "redis")]
        self.redis.on_warning.clone_from(&self.on_warning);
        self
    }

    /// As [`Store::open`], with these settings.
    ///
    /// # Errors
    ///
    /// As for `Store::open`.
    pub fn open(self, address: impl AsRef<str>) -> Result<Store, QueueError> {
        let invalid = |cause: &str| QueueError::InvalidArgument(cause.to_owned());
        let store: Result<Store, _> = match Address::parse(address.as_ref()).map_err(invalid)? {
            #[cfg(feature = "sqlite")]
            // Spaces around a path mostly come from a configuration file, and are not part of its name.
            Address::Sqlite(path) if std::fs::exists(path).is_ok_and(|it| !it) => {
                self.sqlite_at(path.trim().as_ref())
            }
            #[cfg(feature = "sqlite")]
            Address::Sqlite(path) => self.sqlite_at(path.as_ref()),
            #[cfg(feature = "postgres")]
            Address::Postgres(url) => self.postgres_at(url),
            #[cfg(feature = "redis")]
            Address::Redis(servers) => self.redis_at(servers),
            #[allow(unreachable_patterns, reason = "unless a store's feature is off")]
            other => Err(invalid(&format!(
                "this address needs tickwheel's feature `{}`",
                other.feature()
            ))),
        };
        store.and_then(|store| store.0.depot.reach().map(|()| store))
    }
}

pub(super) fn print_warning(warning: &str) {
    _ = writeln!(io::stderr(), "tickwheel: warning: {warning}");
}

impl fmt::Debug for StoreBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StoreBuilder").field("timeout", &self.timeout).finish_non_exhaustive()
    }
}

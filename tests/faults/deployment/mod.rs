//! Each store, set up as its manual says for losing nothing.

#[cfg(feature = "postgres")]
mod postgres;
#[cfg(feature = "redis")]
mod redis;
#[cfg(feature = "sqlite")]
mod sqlite;

use std::path::PathBuf;
use std::time::Duration;

use testkit::{Builder, Queue};
use tickwheel::queue::QueueError;

#[cfg(feature = "postgres")]
pub use self::postgres::Postgres;
#[cfg(feature = "redis")]
pub use self::redis::Redis;
#[cfg(feature = "sqlite")]
pub use self::sqlite::Sqlite;

pub trait Deployment {
    const NAME: &str;
    /// How long a call keeps trying.
    const TIMEOUT: Duration;

    fn start() -> Self;

    /// The address for a client that reaches the hosts at these ports.
    fn address(&self, ports: &[u16]) -> String;

    fn open(builder: Builder, address: &str) -> Result<Queue, QueueError>;

    /// None for a file.
    fn servers(&mut self) -> Option<&mut dyn Servers>;
}

/// A primary, and a standby that has to confirm each write.
pub trait Servers {
    /// Where each host in a client's address leads now.
    fn sockets(&self) -> Vec<PathBuf>;

    fn primary_host(&self) -> usize;

    /// Whether a receive returns messages although the standby has not confirmed their leases.
    fn delivers_unconfirmed(&self) -> bool;

    /// Ends the primary as a crash would, and starts it again.
    fn restart(&mut self);

    /// From now on the standby hears nothing from the primary.
    fn detach(&mut self);

    /// Ends a [`Self::detach`].
    fn attach(&mut self);

    /// Kills the primary for good, promotes the standby, and gives that a new one.
    fn fail_over(&mut self);
}

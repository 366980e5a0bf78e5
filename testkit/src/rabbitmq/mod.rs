//! A RabbitMQ broker of a test's own, a relay in a process of its own, and the clients around them.

mod broker;
mod client;
mod relay;

use std::time::Duration;

pub use self::broker::{Broker, Process};
pub use self::client::{Client, Inbox, TARGET, delayed, table, text};
pub use self::relay::{Relay, become_relay_if_asked};

/// How long to wait for what must happen. A broker is slow to start.
pub const LIMIT: Duration = Duration::from_secs(90);

//! A Redis server of a test's own, and what can stand before it.

pub(crate) mod clock;
mod filter;
mod proxy;
mod server;

pub use self::filter::{Fate, filter};
pub use self::proxy::Proxy;
pub use self::server::Server;

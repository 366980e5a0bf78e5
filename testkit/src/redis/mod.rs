//! A Redis server of a test's own, and what can stand before it.

pub(crate) mod clock;
mod proxy;
mod server;

pub use self::proxy::Proxy;
pub use self::server::Server;

//! A PostgreSQL server or database of a test's own, and what can stand before it.

pub(crate) mod clock;
pub mod proxy;
mod server;
mod standby;

pub use self::server::{
    Daemon, Database, QUICK, Server, Session, command, free_port, program, socket_url,
};
pub use self::standby::Replication;

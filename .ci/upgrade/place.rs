//! An empty store of any kind.

use tempfile::TempDir;
use testkit::{postgres, redis};

pub enum Place {
    Sqlite(TempDir),
    Redis(redis::Server),
    Postgres(postgres::Server),
}

impl Place {
    /// Not in the system's temporary folder, which may be in memory.
    pub fn sqlite() -> Self {
        Self::Sqlite(tempfile::tempdir_in(".").unwrap())
    }

    pub fn redis() -> Self {
        Self::Redis(redis::Server::start(""))
    }

    pub fn postgres() -> Self {
        Self::Postgres(postgres::Server::start(""))
    }

    pub fn address(&self) -> String {
        match self {
            Self::Sqlite(folder) => folder.path().join("queues.db").display().to_string(),
            Self::Redis(server) => server.tcp_url(""),
            Self::Postgres(server) => server.tcp_url("postgres"),
        }
    }
}

//! One file, with the queue's owner and its guests.

use tempfile::TempDir;

use super::*;

pub struct Sqlite(TempDir);

impl Deployment for Sqlite {
    const NAME: &str = "SQLite";
    const TIMEOUT: Duration = Duration::from_secs(5);

    fn start() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn address(&self, _: &[u16]) -> String {
        self.0.path().join("queue.db").display().to_string()
    }

    fn open(builder: Builder, address: &str) -> Result<Queue, QueueError> {
        builder.open_sqlite(address, "q")
    }

    fn servers(&mut self) -> Option<&mut dyn Servers> {
        None
    }
}

//! The SQLite store.

mod sync;

pub use self::sync::SqliteSync;

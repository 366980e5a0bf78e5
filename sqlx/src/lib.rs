//! Lets [`within`](tickwheel::queue::DelayQueue::within) take a transaction of sqlx, so that a message
//! commits with your own data. Turn on the feature `postgres` or `sqlite`, and `any` for sqlx's `Any`.
//!
//! ```
//! # #[cfg(feature = "postgres")] mod example {
//! use std::time::Duration;
//! use tickwheel::queue::{DelayQueue, Message};
//! use tickwheel_sqlx as _; // Once, anywhere in the program.
//!
//! async fn place_order(
//!     database: &sqlx::PgPool,
//!     timeouts: &DelayQueue<String>,
//! ) -> Result<(), Box<dyn std::error::Error>> {
//!     let mut tx = database.begin().await?;
//!     sqlx::query("INSERT INTO orders VALUES (42)").execute(&mut *tx).await?;
//!     let timeout = Message::new("close order 42".into()).after(Duration::from_secs(1800));
//!     timeouts.within(&mut tx).send_async(timeout).await?;
//!     Ok(tx.commit().await?)
//! }
//! # }
//! ```
//!
//! It takes `&mut tx`, or the `&mut` connection that a transaction derefs to.

#![warn(missing_docs)]

/// Tells Rust that the implementations here are this crate's. You never have to name it.
#[derive(Debug)]
pub enum Sqlx {}

#[allow(unused_macros, reason = "a build may have no database")]
macro_rules! lodge {
    ($driver:ty, $connection:ty, $database:expr) => {
        lodge!(sqlx::Transaction<'_, $driver> => $driver, $connection, $database);
        lodge!($connection => $driver, $connection, $database);
    };
    ($holder:ty => $driver:ty, $connection:ty, $database:expr) => {
        impl tickwheel::queue::AsyncTransaction<Sqlx> for &mut $holder {
            fn database(&self) -> tickwheel::queue::Database {
                let of: fn(&$connection) -> _ = $database;
                of(self)
            }

            async fn query(
                &mut self,
                sql: &str,
                values: &[Vec<u8>],
            ) -> Result<Vec<String>, Box<dyn std::error::Error + Send + Sync>> {
                // The text is tickwheel's own. All that a user has written is among the values.
                let query = sqlx::query_scalar::<$driver, String>(sqlx::AssertSqlSafe(sql));
                let query = values.iter().fold(query, |query, value| query.bind(&value[..]));
                let connection: &mut $connection = self;
                Ok(query.fetch_all(connection).await?)
            }
        }
    };
}

#[cfg(feature = "postgres")]
lodge!(sqlx::Postgres, sqlx::PgConnection, |_| tickwheel::queue::Database::Postgres);

#[cfg(feature = "sqlite")]
lodge!(sqlx::Sqlite, sqlx::SqliteConnection, |_| tickwheel::queue::Database::Sqlite);

#[cfg(feature = "any")]
lodge!(sqlx::Any, sqlx::AnyConnection, |connection| match connection.backend_name() {
    "SQLite" => tickwheel::queue::Database::Sqlite,
    _ => tickwheel::queue::Database::Postgres,
});

//! What a database driver must do to be given to `within`.

use std::error::Error;

use crate::queue::Database;

type Rows = Result<Vec<String>, Box<dyn Error + Send + Sync>>;

/// An open transaction of a blocking driver, for [`within`](crate::queue::DelayQueue::within). With the
/// feature `sqlite`, a reference to one of rusqlite's is one.
///
/// For another driver, let `Driver` be any type of your own. Rust then allows you to implement this for
/// the driver's types, and works out the rest.
pub trait Transaction<Driver = ()> {
    /// The kind of database.
    fn database(&self) -> Database;

    /// Runs one statement, with each of `values` bound in turn as bytes. Any rows that it gives have one
    /// column, `answer`, which is text and never NULL.
    ///
    /// # Errors
    ///
    /// The driver's.
    fn query(&mut self, sql: &str, values: &[Vec<u8>]) -> Rows;
}

/// A [`Transaction`] of an async driver. With the feature `postgres`, a reference to one of
/// tokio-postgres's is one, and the crate `tickwheel-sqlx` adds those of sqlx.
pub trait AsyncTransaction<Driver = ()> {
    /// The kind of database.
    fn database(&self) -> Database;

    /// As [`Transaction::query`].
    fn query(&mut self, sql: &str, values: &[Vec<u8>]) -> impl Future<Output = Rows> + Send;
}

#[cfg(feature = "sqlite")]
macro_rules! of_rusqlite {
    ($($type:ty),*) => {$(
        impl Transaction for $type {
            fn database(&self) -> Database {
                Database::Sqlite
            }

            fn query(&mut self, sql: &str, values: &[Vec<u8>]) -> Rows {
                let mut statement = self.prepare_cached(sql)?;
                let rows = statement.query_map(rusqlite::params_from_iter(values), |row| row.get(0))?;
                Ok(rows.collect::<Result<_, _>>()?)
            }
        }
    )*};
}

#[cfg(feature = "sqlite")]
of_rusqlite!(
    &rusqlite::Transaction<'_>,
    &mut rusqlite::Transaction<'_>,
    &rusqlite::Savepoint<'_>,
    &mut rusqlite::Savepoint<'_>,
    &rusqlite::Connection
);

#[cfg(feature = "postgres")]
macro_rules! of_tokio_postgres {
    ($($type:ty),*) => {$(
        impl AsyncTransaction for $type {
            fn database(&self) -> Database {
                Database::Postgres
            }

            async fn query(&mut self, sql: &str, values: &[Vec<u8>]) -> Rows {
                let bytes = |value| (value as _, tokio_postgres::types::Type::BYTEA);
                let rows = self.query_typed(sql, &Vec::from_iter(values.iter().map(bytes))).await?;
                Ok(rows.iter().map(|row| row.try_get(0)).collect::<Result<_, _>>()?)
            }
        }
    )*};
}

#[cfg(feature = "postgres")]
of_tokio_postgres!(
    &tokio_postgres::Transaction<'_>,
    &mut tokio_postgres::Transaction<'_>,
    &tokio_postgres::Client
);

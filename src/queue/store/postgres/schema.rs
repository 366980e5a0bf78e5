//! The schema `tickwheel`: its SQL, its version, and creating it.

use tokio_postgres::{Client, GenericClient, IsolationLevel};

use super::failure::Failure;

/// The SQL that creates the schema `tickwheel`. Needs the feature `postgres`.
///
/// [`connect_postgres`](crate::queue::QueueBuilder::connect_postgres) runs it if the schema is
/// missing. Where the application's role may not create tables, run it as a migration, in one
/// transaction.
pub const POSTGRES_SCHEMA: &str = concat!(
    include_str!("sql/1-tables.sql"),
    include_str!("sql/2-types.sql"),
    include_str!("sql/3-news.sql"),
    include_str!("sql/4-life.sql"),
    include_str!("sql/5-claim.sql"),
    include_str!("sql/6-insert.sql"),
    include_str!("sql/7-inspect.sql"),
    include_str!("sql/8-run.sql"),
    include_str!("sql/9-callers.sql"),
);

/// What `tickwheel.version()` returns.
pub(super) const VERSION: i32 = 1;

/// Whether the schema is there. One of another version is an error.
pub(super) async fn exists(client: &impl GenericClient) -> Result<bool, Failure> {
    let look = "SELECT FROM pg_proc p JOIN pg_namespace n ON n.oid = pronamespace \
                WHERE nspname = 'tickwheel' AND proname = 'version'";
    if client.query_typed(look, &[]).await?.is_empty() {
        return Ok(false);
    }
    match client.query_typed_one("SELECT tickwheel.version()", &[]).await?.try_get(0)? {
        VERSION => Ok(true),
        other => Err(Failure::Version(other)),
    }
}

/// Creates the schema, unless another process does so first.
pub(super) async fn create(client: &mut Client) -> Result<(), Failure> {
    let builder = client.build_transaction().isolation_level(IsolationLevel::ReadCommitted);
    let transaction = builder.start().await?;
    let take_turns = "SELECT pg_advisory_xact_lock(hashtextextended('tickwheel', 0))";
    transaction.batch_execute(take_turns).await?;
    if !exists(&transaction).await? {
        transaction.batch_execute(POSTGRES_SCHEMA).await?;
    }
    Ok(transaction.commit().await?)
}

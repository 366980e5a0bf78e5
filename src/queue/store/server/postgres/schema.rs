//! The schema `tickwheel`: its SQL, its version, and creating it.

use tokio_postgres::types::Type;
use tokio_postgres::{Client, GenericClient, IsolationLevel};

use super::fault::Fault;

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

/// The version of the schema that this release creates, and speaks.
pub(super) const VERSION: i32 = 1;

/// Whether the schema is there. One that does not serve this release is an error.
pub(super) async fn exists(client: &impl GenericClient) -> Result<bool, Fault> {
    let look = "SELECT FROM pg_proc p JOIN pg_namespace n ON n.oid = pronamespace \
                WHERE nspname = 'tickwheel' AND proname = 'version'";
    if client.query_typed(look, &[]).await?.is_empty() {
        return Ok(false);
    }
    let ask = "SELECT tickwheel.serves($1), tickwheel.version()";
    let row = client.query_typed_one(ask, &[(&VERSION, Type::INT4)]).await?;
    if row.try_get(0)? { Ok(true) } else { Err(Fault::Version(row.try_get(1)?)) }
}

/// Creates the schema, unless another process does so first.
pub(super) async fn create(client: &mut Client) -> Result<(), Fault> {
    let builder = client.build_transaction().isolation_level(IsolationLevel::ReadCommitted);
    let transaction = builder.start().await?;
    let take_turns = "SELECT pg_advisory_xact_lock(hashtextextended('tickwheel', 0))";
    transaction.batch_execute(take_turns).await?;
    if !exists(&transaction).await? {
        transaction.batch_execute(POSTGRES_SCHEMA).await?;
    }
    Ok(transaction.commit().await?)
}

//! The schema `tickwheel`: its migrations, this release's functions, and installing them.

use std::time::Duration;

use tokio::time::sleep;
use tokio_postgres::Client;
use tokio_postgres::types::Type;

use super::fault::Fault;
use super::session::in_transaction;

/// Names this release's functions. It rises with each change to `sql/`, which a test makes sure of.
macro_rules! revision {
    () => {
        1
    };
}

/// The SQL that creates the schema `tickwheel`, or brings it up to date. Needs the feature `postgres`.
///
/// [Opening a queue](crate::queue::QueueBuilder::open) runs it when it must. Where the
/// application's role may not, run it as a migration with each release of this crate. It is one
/// statement, which does only what is missing, and is safe beside running processes.
pub const POSTGRES_SCHEMA: &str = concat!(
    "DO $install$ DECLARE\n  migrations CONSTANT text[] := ARRAY[$sql$\n",
    include_str!("../../../../../migrations/postgres/1.sql"),
    "$sql$, $sql$\n",
    include_str!("../../../../../migrations/postgres/2.sql"),
    "$sql$];\n  functions CONSTANT text := $sql$\n",
    include_str!("sql/types.sql"),
    include_str!("sql/locks.sql"),
    include_str!("sql/era.sql"),
    include_str!("sql/length.sql"),
    include_str!("sql/news.sql"),
    include_str!("sql/dead.sql"),
    include_str!("sql/doors.sql"),
    include_str!("sql/life.sql"),
    include_str!("sql/floors.sql"),
    include_str!("sql/gates.sql"),
    include_str!("sql/limits.sql"),
    include_str!("sql/claim.sql"),
    include_str!("sql/turns.sql"),
    include_str!("sql/insert.sql"),
    include_str!("sql/import.sql"),
    include_str!("sql/inspect.sql"),
    include_str!("sql/history.sql"),
    include_str!("sql/many.sql"),
    include_str!("sql/advance.sql"),
    include_str!("sql/steps.sql"),
    include_str!("sql/run.sql"),
    include_str!("sql/shortcut.sql"),
    include_str!("sql/visit.sql"),
    include_str!("sql/checks.sql"),
    include_str!("sql/within.sql"),
    "$sql$;\n  for_callers CONSTANT text := $sql$\n",
    include_str!("sql/callers.sql"),
    "$sql$;\n  revision CONSTANT integer := ",
    revision!(),
    ";\n",
    include_str!("sql/install.sql"),
    "$install$;\n",
);

/// The number of the last migration.
pub(super) const VERSION: i32 = 2;

/// The library's entry.
pub(super) const RUN: &str = concat!("tickwheel.r", revision!(), "_run");

pub(super) const SEND_ONE: &str = concat!(
    "SELECT * FROM tickwheel.r",
    revision!(),
    "_send_one($1,$2,$3,$4,$5,$6,$7,$8,$9,$10,$11,$12,$13)"
);

/// The library's entry in a caller's transaction.
pub(super) const WITHIN: &str =
    concat!("SELECT tickwheel.r", revision!(), "_within($1, $2) AS answer");

/// It works in any database. The name tells a copy, as from a template, from its original.
pub(super) const IDENTITY: &str = concat!(
    "SELECT current_database() || prosrc AS answer FROM pg_catalog.pg_proc \
     WHERE pronamespace = to_regnamespace('tickwheel') AND proname = 'r",
    revision!(),
    "_identity'"
);

/// After a migration has given way to a transaction that holds a table.
const PAUSE: Duration = Duration::from_millis(400);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Schema {
    Missing,
    /// It lacks a migration, or this release's functions.
    Outdated,
    Ready,
}

/// A later schema that does not serve this release is an error.
pub(super) async fn look(client: &Client) -> Result<Schema, Fault> {
    let find = concat!(
        "SELECT FROM pg_proc p JOIN pg_namespace n ON n.oid = pronamespace \
         WHERE nspname = 'tickwheel' AND proname IN ('version', 'r",
        revision!(),
        "_run')"
    );
    let found = client.query_typed(find, &[]).await?.len();
    if found == 0 {
        return Ok(Schema::Missing);
    }
    let ask = "SELECT tickwheel.serves($1), tickwheel.version()";
    let row = client.query_typed_one(ask, &[(&VERSION, Type::INT4)]).await?;
    match (row.try_get(0)?, row.try_get(1)?) {
        (true, _) if found == 2 => Ok(Schema::Ready),
        (false, version) if version > VERSION => Err(Fault::Newer(version)),
        _ => Ok(Schema::Outdated),
    }
}

/// Processes that do this at once take turns, and only the first finds anything to do.
pub(super) async fn migrate(client: &Client) -> Result<(), Fault> {
    loop {
        let install = async { Ok(client.batch_execute(POSTGRES_SCHEMA).await?) };
        match in_transaction(client, install).await {
            Err(fault) if fault.is_contention() => sleep(PAUSE).await,
            result => return result.map_err(Fault::while_migrating),
        }
    }
}

pub(super) async fn queue_names(client: &Client) -> Result<Vec<String>, Fault> {
    let rows = client.query_typed("SELECT tickwheel.queue_names()", &[]).await?;
    rows.iter().map(|row| Ok(String::from_utf8_lossy(row.try_get(0)?).into_owned())).collect()
}

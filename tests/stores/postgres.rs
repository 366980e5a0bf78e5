//! The versions of PostgreSQL's schema.

use testkit::postgres::Database;

use super::fixtures;

/// The dump has the schema's functions as well as its rows, as a database in use has. It is the output of
/// `pg_dump --inserts --no-owner`, without the comments.
#[test]
#[ignore = "needs PostgreSQL"]
fn a_dump_of_schema_1_opens_whole() {
    let database = Database::create();
    database.session().run(include_str!("../fixtures/postgres-schema-1.sql"));
    fixtures::assert_whole_with_series(|builder, name| {
        builder.connect_postgres(&database.url, name).unwrap()
    });
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_dump_of_schema_2_opens_whole() {
    let database = Database::create();
    database.session().run(include_str!("../fixtures/postgres-schema-2.sql"));
    fixtures::assert_whole_with_groups(|builder, name| {
        testkit::patient(builder).connect_postgres(&database.url, name).unwrap()
    });
}

//! Connecting: the URL, the schema and the roles.

use std::fs;
use std::sync::Barrier;

use testkit::{counts, drain, message, take};
use tickwheel::queue::POSTGRES_SCHEMA;

use super::*;

#[test]
#[ignore = "needs PostgreSQL"]
fn eight_that_first_connect_at_once_all_succeed() {
    let (database, start) = (Database::create(), Barrier::new(8));
    thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                start.wait();
                connect(&database.url).send(message("x")).unwrap();
            });
        }
    });
    assert_eq!(counts(&connect(&database.url)), [0, 8, 0, 0]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_guest_creates_nothing() {
    let database = Database::create();
    let (session, visit) =
        (database.session(), || builder().guest().connect_postgres(&database.url, "q"));
    assert_eq!(kind(visit()), StoreErrorKind::NotFound);
    assert_eq!(builder().postgres_queues(&database.url), Ok(Vec::new()));
    assert_eq!(session.run("SELECT to_regnamespace('tickwheel')"), "");

    let name = "'; DROP SCHEMA tickwheel; --\0\\x";
    builder().connect_postgres(&database.url, name).unwrap();
    assert_eq!(kind(visit()), StoreErrorKind::NotFound);
    assert_eq!(builder().postgres_queues(&database.url).unwrap(), [name]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_newer_or_a_foreign_schema_is_refused() {
    let database = Database::create();
    let (queue, session) = (connect(&database.url), database.session());
    let open = || builder().connect_postgres(&database.url, "q");
    session.run(
        "CREATE OR REPLACE FUNCTION tickwheel.version() RETURNS integer LANGUAGE sql AS 'SELECT 3'",
    );
    assert_eq!(kind(queue.send(message("x"))), StoreErrorKind::NewerFormat);
    assert!(open().unwrap_err().to_string().contains("version 3 of the schema"));
    let run = session.run("SELECT proname FROM pg_proc WHERE proname ~ '^r[0-9]+_run$'");
    session.run(&format!("DROP FUNCTION tickwheel.{run}"));
    assert_eq!(kind(queue.stats()), StoreErrorKind::NewerFormat);

    session.run("DROP SCHEMA tickwheel CASCADE");
    assert_eq!(kind(queue.stats()), StoreErrorKind::NotAQueue);
    session.run("CREATE SCHEMA tickwheel; CREATE TABLE tickwheel.messages (theirs text)");
    assert_eq!(kind(open()), StoreErrorKind::NotAQueue);
    assert_eq!(session.run("SELECT to_regclass('tickwheel.queues')"), "");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_newer_schema_may_go_on_serving_this_release() {
    let database = Database::create();
    let queue = connect(&database.url);
    database.session().run(
        "CREATE OR REPLACE FUNCTION tickwheel.version() RETURNS integer LANGUAGE sql AS 'SELECT 3';
         CREATE OR REPLACE FUNCTION tickwheel.serves(client_version integer) RETURNS boolean
         LANGUAGE sql AS 'SELECT client_version IN (2, 3)';
         ALTER TABLE tickwheel.messages ADD COLUMN priority integer",
    );
    queue.send(message("x")).unwrap();
    assert_eq!(drain(&connect(&database.url)), ["x"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_role_that_may_create_nothing_works_after_the_migration() {
    let database = Database::create();
    let (admin, url) = (database.session(), database.url.replace("postgres@", "shop@"));
    admin.run(
        "CREATE ROLE shop LOGIN; ALTER ROLE shop SET default_transaction_isolation = serializable",
    );
    assert_eq!(kind(builder().connect_postgres(&url, "q")), StoreErrorKind::PermissionDenied);
    admin.run(POSTGRES_SCHEMA);
    assert_eq!(kind(builder().connect_postgres(&url, "q")), StoreErrorKind::PermissionDenied);

    let manual = include_str!("../../docs/postgres.md").lines();
    admin.run(&String::from_iter(manual.filter(|line| line.starts_with("GRANT "))));
    Session::open(&url).run("SELECT tickwheel.send('q', 'from SQL')");
    // Under that role's isolation level, two of these would fail to serialise.
    thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| {
                let queue = connect(&url);
                for _ in 0..30 {
                    queue.send(message("x")).unwrap();
                    queue.recv().unwrap().reject().unwrap();
                }
            });
        }
    });
    assert_eq!(counts(&connect(&url)), [0, 1, 0, 60]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_password_is_checked_and_never_shown() {
    let mut server = Server::create(QUICK);
    let rules = "local all all trust\nhost all all 127.0.0.1/32 scram-sha-256";
    fs::write(server.folder.join("data/pg_hba.conf"), rules).unwrap();
    server.restart();
    Session::open(&server.url())
        .run("SET password_encryption = 'scram-sha-256'; ALTER ROLE postgres PASSWORD 's3cret/@'");
    let open = |url: String| builder().connect_postgres(url, "q");

    let right = server.tcp_url("postgres:s3cret%2F%40");
    let queue = open(format!(" {}\n", right.replace("postgres://", "PostgreSQL://"))).unwrap();
    assert!(!format!("{queue:?}").contains("s3cret"));
    let attempts = [
        (server.tcp_url("postgres:s3cret"), StoreErrorKind::PermissionDenied),
        (server.tcp_url("postgres"), StoreErrorKind::PermissionDenied),
        (format!("{right}_missing"), StoreErrorKind::NotFound),
    ];
    for (url, expected) in attempts {
        let error = open(url).unwrap_err();
        assert!(!format!("{error} {error:?}").contains("s3cret"));
        assert_eq!(kind(Err::<(), _>(error)), expected);
    }
    server.kill();
    assert_eq!(kind(open(right)), StoreErrorKind::Unreachable);
}

#[test]
fn a_bad_url_is_refused_with_the_cause() {
    // No attempt gets as far as a connection.
    for (url, cause) in [
        ("localhost/shop", "must start with `postgres://`"),
        ("host=db password=s3cret", "must start with `postgres://`"),
        ("postgres://me:s3cret/x@db.invalid/shop", "%2F"),
        ("postgres://me:x@s3cret@db.invalid/shop", "%40"),
        ("postgres://me:s3cret@db.invalid:port/shop", "port"),
        ("postgres://me:s3cret@db.invalid/shop?colour=red", "colour"),
        ("postgres://db.invalid/shop?password=x&s3cret=y", "%26"),
        ("postgres://me:s3cret@db.invalid/shop?sslmode=yes", "verify-full"),
        ("postgres:///shop", "no host"),
        #[cfg(not(feature = "postgres-tls"))]
        ("postgres://db.invalid/shop?sslmode=require", "postgres-tls"),
    ] {
        let Err(QueueError::InvalidArgument(error)) = builder().connect_postgres(url, "q") else {
            panic!("{url} was not refused");
        };
        assert!(error.contains(cause) && !error.contains("s3cret"), "{url}: {error}");
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_queue_has_two_connections_at_most_and_closes_them() {
    let database = Database::create();
    let (queue, session) = (connect(&database.url), database.session());
    let connections = || session.run(&format!("SELECT count(*) {OURS}"));
    thread::scope(|scope| (0..16).for_each(|_| _ = scope.spawn(|| queue.send(message("x")))));
    assert_eq!((connections(), drain(&queue).len()), ("1".to_owned(), 16));
    drop(sleeping_receiver(&queue, &session));
    assert_eq!(connections(), "2");
    drop(queue);
    wait_until(|| connections() == "0");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn blocking_calls_work_inside_a_tokio_task() {
    let database = Database::create();
    for mut runtime in
        [tokio::runtime::Builder::new_current_thread(), tokio::runtime::Builder::new_multi_thread()]
    {
        let (runtime, url) = (runtime.enable_all().build().unwrap(), database.url.clone());
        let task = runtime.spawn(async move {
            let queue = connect(&url);
            // More calls than tokio lets a task make of its own channels without yielding.
            for n in 0..70 {
                queue.send(message(n)).unwrap();
                take(&queue).ack().unwrap();
            }
            queue.send(message("x").after(5 * MILLI)).unwrap();
            queue.recv().unwrap().ack().unwrap();
            builder().postgres_queues(&url).unwrap()
        });
        assert_eq!(runtime.block_on(task).unwrap(), ["q"]);
    }
}

//! What servers and poolers refuse, and which of it is tried again.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpListener;

use testkit::postgres::{Daemon, free_port};
use testkit::{drain, message};
use tickwheel::queue::POSTGRES_SCHEMA;

use super::*;

#[test]
#[ignore = "needs PostgreSQL"]
fn a_call_that_the_server_times_out_is_tried_again() {
    let database = Database::create();
    let (admin, watcher) = (database.session(), database.session());
    drop(connect(&database.url));
    // The second came with PostgreSQL 17.
    for setting in ["statement_timeout", "transaction_timeout"] {
        if admin.try_run(&format!("SHOW {setting}")).is_err() {
            continue;
        }
        let queue = connect(&format!("{}&options=-c%20{setting}%3D300", database.url));
        admin.run("BEGIN; LOCK tickwheel.messages");
        let sender = queue.clone();
        let send = testkit::spawn(move || sender.send(message("x")).map(drop));
        let waiting = format!("SELECT max(pid) {OURS} AND wait_event_type = 'Lock'");
        let mut sessions = std::collections::BTreeSet::from([String::new()]);
        wait_until(|| sessions.insert(watcher.run(&waiting)) && sessions.len() == 3);
        admin.run("COMMIT");
        assert_eq!((send(), drain(&queue)), (Ok(()), vec!["x".to_owned()]));
    }
}

/// The kind of error from a server that answers a login with these fields.
fn kind_of(fields: &str) -> StoreErrorKind {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("postgres://me@{}/shop?sslmode=disable", listener.local_addr().unwrap());
    let body = format!("SFATAL\0{fields}\0\0");
    thread::spawn(move || {
        let (mut client, _) = listener.accept().unwrap();
        assert!(client.read(&mut [0; 1024]).unwrap() > 0);
        let length = (body.len() as u32 + 4).to_be_bytes();
        client.write_all(&[b"E", &length[..], body.as_bytes()].concat()).unwrap();
    });
    kind(builder().postgres_queues(url))
}

#[test]
fn a_full_pool_is_an_outage_and_an_internal_error_is_not() {
    use StoreErrorKind::*;

    for (fields, expected) in [
        ("CXX000\0MMax client connections reached", Unreachable),
        ("CXX000\0MCouldn't connect to compute node", Unreachable),
        ("CXX000\0MTenant or user not found", PermissionDenied),
        ("CXX000\0Mcache lookup failed for type 7\0RgetTypeOutputInfo", Other),
        ("C08P01\0Mno more connections allowed (max_client_conn)", Unreachable),
        ("C08P01\0Munsupported startup parameter: options", Other),
        ("C25P04\0Mterminating connection due to transaction timeout", Unreachable),
    ] {
        assert_eq!(kind_of(fields), expected, "{fields:?}");
    }
}

#[test]
#[ignore = "needs PostgreSQL and pgbouncer"]
fn the_refusals_of_pgbouncer_are_final() {
    let (database, port) = (Database::create(), free_port());
    let (folder, target, name) = (&database.server.folder, database.server.port, &database.name);
    let settings = format!(
        "[databases]\nshop = host=127.0.0.1 port={target} dbname={name}\n\
         gone = host=127.0.0.1 port={target}\n\
         [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n\
         auth_type = scram-sha-256\nauth_file = strict.txt\n"
    );
    fs::write(folder.join("strict.ini"), settings).unwrap();
    fs::write(folder.join("strict.txt"), "\"postgres\" \"right\"\n").unwrap();
    let _pooler = Daemon::start(folder, "TERM", &["/usr/sbin/pgbouncer", "strict.ini"], ":");
    let open = |login, database| {
        builder().postgres_queues(format!("postgres://{login}@127.0.0.1:{port}/{database}"))
    };
    wait_until(|| open("postgres:right", "shop").is_ok());
    assert_eq!(kind(open("postgres:wrong", "shop")), StoreErrorKind::PermissionDenied);
    assert_eq!(kind(open("nobody:right", "shop")), StoreErrorKind::PermissionDenied);
    assert_eq!(kind(open("postgres:right", "unlisted")), StoreErrorKind::NotFound);
    assert_eq!(kind(open("postgres:right", "gone")), StoreErrorKind::NotFound);
}

const MANUAL: &str = include_str!("../../docs/postgres.md");

#[test]
#[ignore = "needs PostgreSQL"]
fn the_grants_of_the_manual_are_enough_where_public_may_execute_nothing() {
    let server = Server::start(QUICK);
    let (admin, url) = (Session::open(&server.url()), server.tcp_url("shop"));
    admin.run("CREATE ROLE shop LOGIN");
    admin.run("ALTER DEFAULT PRIVILEGES REVOKE EXECUTE ON FUNCTIONS FROM PUBLIC");
    admin.run(POSTGRES_SCHEMA);
    admin.run(&String::from_iter(MANUAL.lines().filter(|line| line.starts_with("GRANT "))));
    Session::open(&url).run("SELECT tickwheel.send('q', 'from SQL')");
    assert_eq!(drain(&connect(&url)), ["from SQL"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_cure_of_the_manual_gives_a_role_named_tickwheel_its_table_back() {
    let server = Server::start(QUICK);
    let (admin, url) = (Session::open(&server.url()), server.tcp_url("tickwheel"));
    admin.run("CREATE ROLE tickwheel LOGIN SUPERUSER; CREATE TABLE messages (own text)");
    drop(connect(&url));
    let sees_its_own = || Session::open(&url).try_run("SELECT own FROM messages").is_ok();
    assert!(!sees_its_own());
    admin.run(MANUAL.split('`').find(|code| code.starts_with("ALTER ROLE tickwheel")).unwrap());
    assert!(sees_its_own());
    connect(&url).send(message("x")).unwrap();
}

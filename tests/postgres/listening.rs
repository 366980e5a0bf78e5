//! The connection for notifications: losing it, and giving it up.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use testkit::message;
use testkit::postgres::proxy::{self, Way};

use super::*;

fn listeners(session: &Session) -> String {
    session.run(&format!("SELECT count(*) {OURS} AND query LIKE 'LISTEN%'"))
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_session_that_ends_behind_an_open_socket_is_noticed() {
    let (database, over) = (Database::create(), Arc::new(AtomicBool::new(false)));
    let is_over = over.clone();
    // The server's farewell never arrives, and nor does the end of the stream.
    let url = proxy::start(&database, move |way, bytes| {
        while way == Way::Reply
            && bytes.windows(5).any(|code| code == b"57P01")
            && !is_over.load(SeqCst)
        {
            thread::sleep(10 * MILLI);
        }
        true
    });
    let (queue, session) = (connect_without_recheck(&url), database.session());
    let receiver = sleeping_receiver(&queue, &session);
    session.run(&format!("SELECT pg_terminate_backend(pid) {OURS} AND query LIKE 'LISTEN%'"));
    wait_until(|| listeners(&session) == "0");
    session.run("SELECT tickwheel.send('q', 'unheard')");
    receiver.finish().unwrap().ack().unwrap();

    let receiver = sleeping_receiver(&queue, &session);
    session.run("SELECT tickwheel.send('q', 'heard')");
    assert_eq!(receiver.finish().unwrap().payload(), "heard");
    over.store(true, SeqCst);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_listener_gives_its_slot_to_its_own_calls() {
    let database = Database::create();
    let admin = database.session();
    drop(connect(&database.url));
    admin.run("CREATE ROLE limited LOGIN CONNECTION LIMIT 2");
    let manual = include_str!("../../docs/postgres.md").replace("TO shop", "TO limited");
    admin.run(&String::from_iter(manual.lines().filter(|line| line.starts_with("GRANT "))));
    let queue = connect_without_recheck(&database.url.replace("postgres@", "limited@"));
    drop(sleeping_receiver(&queue, &admin));

    admin.run("ALTER ROLE limited CONNECTION LIMIT 1");
    admin.run(&format!("SELECT pg_terminate_backend(pid) {OURS} AND query NOT LIKE 'LISTEN%'"));
    wait_until(|| admin.run(&format!("SELECT count(*) {OURS}")) == "1");
    queue.send(message("x")).unwrap();
    assert_eq!(listeners(&admin), "0");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_listener_leaves_a_full_server_to_the_calls_of_others() {
    let server =
        Server::start("-c fsync=off -c max_connections=8 -c superuser_reserved_connections=0");
    let (clock, admin) = (ManualClock::new(), Session::open(&server.url()));
    let queue = connect_on(&clock, &server.url());
    let receiver = sleeping_receiver(&queue, &admin);
    let _others = Vec::from_iter(std::iter::from_fn(|| Session::try_open(&server.url()).ok()));
    wait_until(|| listeners(&admin) == "0");

    // The receiver now looks each second.
    admin.run("SELECT tickwheel.send('q', 'x')");
    clock.advance(1000 * MILLI);
    assert_eq!(receiver.finish().unwrap().payload(), "x");
}

//! Calls that take long: they make progress, spend no attempts, and hold up nobody else.

use std::io;
use std::net::{TcpListener, TcpStream};

use testkit::{counts, drain, message, take};

use super::*;

fn hasty(url: &str) -> Queue {
    builder().store_timeout(1000 * MILLI).connect_postgres(url, "q").unwrap()
}

fn attempts(session: &Session) -> String {
    session.run("SELECT string_agg(attempts::text, ' ' ORDER BY id) FROM tickwheel.messages")
}

fn wait_for_the_server(session: &Session) {
    wait_until(|| session.run(&format!("SELECT count(*) {OURS} AND state <> 'idle'")) == "0");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn leases_that_nobody_received_are_adopted_or_given_back() {
    let database = Database::create();
    let (queue, session) = (hasty(&database.url), database.session());
    assert!(queue.send_batch(["a", "b", "c"].map(message)).iter().all(Result::is_ok));
    let stalled = stall(
        &database,
        "CREATE TRIGGER stall AFTER UPDATE ON tickwheel.messages
         FOR EACH ROW WHEN (NEW.receipt IS NOT NULL) EXECUTE FUNCTION tickwheel.stall_row()",
    );
    for _ in 0..2 {
        assert_eq!(kind(queue.recv_batch(3)), StoreErrorKind::Unreachable);
    }
    stalled.run("SELECT pg_advisory_unlock(7)");
    wait_for_the_server(&session);
    assert_eq!(attempts(&session), "1 1 1");

    // To lease anything would be as slow again.
    stalled.run("SELECT pg_advisory_lock(7)");
    let delivery = take(&queue);
    assert_eq!((&**delivery.payload(), delivery.attempt()), ("a", 1));
    assert_eq!((&*attempts(&session), counts(&queue)), ("1 0 0", [0, 2, 1, 0]));
    delivery.ack().unwrap();
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_claim_that_is_too_slow_leases_nothing_and_spares_the_next_its_search() {
    let database = Database::create();
    let (queue, reporter) = (connect(&database.url), database.session());
    reporter.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 'the snapshot is taken'");
    assert!(queue.send_batch((0..3000).map(message)).iter().all(Result::is_ok));
    assert_eq!(queue.purge(), Ok(3000));
    database.session().run("SELECT tickwheel.send('q', 'x')");
    drop(queue);

    let (session, mut before) = (database.session(), 0);
    let read = "SELECT idx_tup_read FROM pg_stat_user_indexes WHERE indexrelname = 'waiting'";
    let read = || {
        wait_until(|| session.run(&format!("SELECT count(*) {OURS}")) == "0");
        session.run(read).parse::<u32>().unwrap()
    };
    let queue = hasty(&database.url);
    let stalled = stall(
        &database,
        "CREATE OR REPLACE FUNCTION tickwheel.clock() RETURNS bigint LANGUAGE sql
         AS $$ SELECT (extract(epoch FROM clock_timestamp()) * 1e6)::bigint WHERE tickwheel.stall() $$",
    );
    assert_eq!(kind(queue.try_recv()), StoreErrorKind::Unreachable);
    // The server starts its watch a little later than the client.
    let is_late = format!("SELECT bool_and(query_start < now() - interval '1.1 s') {OURS}");
    wait_until(|| session.run(&is_late) == "t");
    drop(stalled);
    wait_until(|| {
        before = read();
        before >= 6000
    });
    assert_eq!(attempts(&session), "0");

    assert_eq!(take(&queue).attempt(), 1);
    drop(queue);
    assert!(read() < before + 3000, "{before} {}", read());
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_batch_that_meets_a_locked_key_holds_up_no_other_process() {
    let database = Database::create();
    let (queue, other, caller) =
        (connect(&database.url), connect(&database.url), database.session());
    let stalled = stall(
        &database,
        "CREATE TRIGGER stall AFTER INSERT ON tickwheel.messages
         FOR EACH ROW WHEN (NEW.key = '99') EXECUTE FUNCTION tickwheel.stall_row()",
    );
    caller.run(
        "BEGIN; SELECT tickwheel.send('q', 'x', key => n::text) FROM generate_series(37, 38) n",
    );
    let batch =
        testkit::spawn(move || queue.send_batch((0..100).map(|n| message(n).key(n.to_string()))));
    wait_for_waiters(&stalled, "advisory", 1);
    other.send(message("beside")).unwrap();
    assert_eq!(drain(&other), ["beside"]);
    drop(stalled);

    let mut sent = batch();
    assert_eq!([37, 37].map(|n| kind(sent.remove(n))), [StoreErrorKind::InUse; 2]);
    assert!(sent.into_iter().map(Result::unwrap).is_sorted());
    assert_eq!(counts(&other), [0, 98, 0, 0]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_sender_under_max_len_holds_up_no_receiver() {
    let database = Database::create();
    let (receiver, sender) = (connect(&database.url), builder().max_len(9));
    let sender = sender.connect_postgres(&database.url, "q").unwrap();
    sender.send(message("first")).unwrap();
    let stalled = stall(
        &database,
        "CREATE TRIGGER stall AFTER INSERT ON tickwheel.messages
         FOR EACH ROW EXECUTE FUNCTION tickwheel.stall_row()",
    );
    let send = testkit::spawn(move || sender.send(message("second")).map(drop));
    wait_for_waiters(&stalled, "advisory", 1);
    assert_eq!(drain(&receiver), ["first"]);
    drop(stalled);
    assert_eq!(send(), Ok(()));
}

#[test]
#[ignore = "needs PostgreSQL"]
#[cfg(target_os = "linux")]
fn a_process_that_freezes_in_a_large_reply_does_not_keep_its_locks() {
    let database = Database::create();
    let other = connect(&database.url);
    other.send(message("x".repeat(tickwheel::queue::MAX_PAYLOAD_LEN))).unwrap();
    // It serves one connection, and stops reading its replies after 100 kB.
    let (proxy, port) = (TcpListener::bind("127.0.0.1:0").unwrap(), database.server.port);
    let url = format!("postgres://postgres@{}/{}", proxy.local_addr().unwrap(), database.name);
    let frozen = testkit::spawn(move || {
        let (mut client, mut server) =
            (proxy.accept().unwrap().0, TcpStream::connect(("127.0.0.1", port)).unwrap());
        let (mut from, mut to) = (client.try_clone().unwrap(), server.try_clone().unwrap());
        thread::spawn(move || io::copy(&mut from, &mut to));
        io::copy(&mut io::Read::take(&mut server, 100_000), &mut client).unwrap();
        (client, server)
    });
    let queue = builder().store_timeout(3000 * MILLI).connect_postgres(url, "q").unwrap();
    assert_eq!(kind(queue.try_recv()), StoreErrorKind::Unreachable);
    let _sockets = frozen();
    wait_until(|| other.try_recv().unwrap().is_some_and(|delivery| delivery.attempt() == 1));
}

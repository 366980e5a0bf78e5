//! Lost replies, lost connections, and a pooler in between.

use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::{fs, iter};

use testkit::postgres::proxy::{self, Way};
use testkit::postgres::{Daemon, free_port};
use testkit::{Task, counts, dead, drain, message, take};
use tickwheel::queue::Outcome;

use super::*;

#[test]
#[ignore = "needs PostgreSQL"]
fn a_call_whose_reply_is_lost_takes_effect_once() {
    let (database, loses) = (Database::create(), Arc::new(AtomicBool::new(false)));
    let armed = loses.clone();
    // A reply ends in `ReadyForQuery`, after the commit. Only a run's names the bookmark.
    let is_run = |bytes: &[u8]| bytes.windows(8).any(|word| word == b"bookmark");
    let queue = connect(&proxy::start(&database, move |way, bytes| {
        let committed = way == Way::Reply && is_run(bytes) && bytes.ends_with(b"Z\0\0\0\x05I");
        !(committed && armed.swap(false, SeqCst))
    }));
    let lose = || assert!(!loses.swap(true, SeqCst), "the reply before was not lost");

    lose();
    let ids = queue.send_batch([message("a"), message("b").key("b"), message("c").after(HOUR)]);
    let ids = Vec::from_iter(ids.into_iter().map(Result::unwrap));
    assert_eq!(counts(&queue), [1, 2, 0, 0]);
    lose();
    let mut held = queue.recv_batch(5).unwrap();
    assert_eq!(
        Vec::from_iter(held.iter().map(|d| (d.id(), d.attempt()))),
        [(ids[0], 1), (ids[1], 1)]
    );
    lose();
    assert_eq!(held.remove(0).ack(), Ok(()));
    lose();
    assert_eq!(held.remove(0).reject(), Ok(()));
    lose();
    assert_eq!(dead(&queue).len(), 1);
    lose();
    let resent = queue.resend_dead(ids[1]).unwrap().unwrap();
    lose();
    assert_eq!(queue.cancel(resent), Ok(Outcome::Done));
    lose();
    assert_eq!(queue.purge(), Ok(1));
    lose();
    assert_eq!(counts(&queue), [0; 4]);
    assert_eq!(database.session().run("SELECT count(*) FROM tickwheel.memos"), "1");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_send_that_takes_the_shortcut_and_loses_its_reply_takes_effect_once() {
    let (database, lost) = (Database::create(), Arc::new(AtomicBool::new(false)));
    drop(connect(&database.url));
    let (has_lost, loses) = (lost.clone(), AtomicBool::new(false));
    let queue = connect(&proxy::start(&database, move |way, bytes| {
        if way == Way::Request {
            loses.store(String::from_utf8_lossy(bytes).contains("_send_one("), SeqCst);
        }
        let loses = way == Way::Reply && loses.load(SeqCst) && bytes.ends_with(b"Z\0\0\0\x05I");
        has_lost.fetch_or(loses, SeqCst);
        !loses
    }));
    let mut ids = Vec::new();
    wait_until(|| {
        ids.push(queue.send(message("x").key(ids.len().to_string())).unwrap());
        lost.load(SeqCst) && ids.len() > 3
    });
    assert_eq!(Vec::from_iter(queue.recv_batch(1000).unwrap().iter().map(|it| it.id())), ids);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_silent_server_fails_a_call_at_the_store_timeout() {
    let (database, silent) = (Database::create(), Arc::new(AtomicBool::new(false)));
    let holds_back = silent.clone();
    let url = proxy::start(&database, move |_, _| {
        wait_until(|| !holds_back.load(SeqCst));
        true
    });
    drop(connect(&url));
    let queue = builder().store_timeout(2000 * MILLI).connect_postgres(&url, "q").unwrap();
    silent.store(true, SeqCst);
    let start = Instant::now();
    let error = queue.stats().unwrap_err();
    assert!(
        start.elapsed() >= 1000 * MILLI && error.to_string().contains("did not answer in time")
    );
    assert_eq!(kind(Err::<(), _>(error)), StoreErrorKind::Unreachable);
    silent.store(false, SeqCst);
    wait_until(|| queue.stats().is_ok());
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_call_waits_for_a_locked_table() {
    let database = Database::create();
    let (queue, admin, watcher) = (connect(&database.url), database.session(), database.session());
    queue.send(message("x")).unwrap();
    let delivery = take(&queue);
    admin.run("BEGIN; REINDEX TABLE tickwheel.messages");
    let ack = testkit::spawn(|| delivery.ack());
    let waiting = format!(
        "SELECT count(*) {OURS} AND wait_event_type = 'Lock' AND query_start < now() - interval '0.1 s'"
    );
    wait_until(|| watcher.run(&waiting) == "1");
    admin.run("COMMIT");
    assert_eq!(ack(), Ok(()));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_process_that_is_cut_off_before_its_commit_does_not_keep_its_locks() {
    let (database, cut_off) = (Database::create(), Arc::new(AtomicBool::new(false)));
    let (other, holds_back) = (connect(&database.url), cut_off.clone());
    let url = proxy::start(&database, move |way, bytes| {
        if way == Way::Request && bytes.ends_with(b"COMMIT\0") {
            while holds_back.load(SeqCst) {
                thread::sleep(10 * MILLI);
            }
        }
        true
    });
    // With this default a run needs a `COMMIT` of its own, and under `max_len` it locks the queue.
    let url = format!("{url}&options=-c%20default_transaction_isolation%3Dserializable");
    let queue =
        builder().max_len(9).store_timeout(2000 * MILLI).connect_postgres(url, "q").unwrap();
    cut_off.store(true, SeqCst);
    assert_eq!(kind(queue.send(message("undone"))), StoreErrorKind::Unreachable);
    assert_eq!(counts(&other), [0; 4]);
    cut_off.store(false, SeqCst);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_host_that_is_down_gives_way_to_the_next() {
    let (database, down) = (Database::create(), TcpListener::bind("127.0.0.1:0").unwrap());
    // Once its backlog is full it ignores a new connection, as a machine that is off does.
    let down = down.local_addr().unwrap();
    let _backlog =
        Vec::from_iter(iter::from_fn(|| TcpStream::connect_timeout(&down, 200 * MILLI).ok()));
    let up = database.server.port;
    connect(&format!("postgres://postgres@{down},127.0.0.1:{up}/{}", database.name));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn both_connections_come_back() {
    let database = Database::create();
    let (queue, session) = (connect_without_recheck(&database.url), database.session());
    let receiver = sleeping_receiver(&queue, &session);
    session.run(&format!("SELECT pg_terminate_backend(pid) {OURS}"));
    session.run("SELECT tickwheel.send('q', 'while nobody listened')");
    receiver.finish().unwrap().ack().unwrap();

    let receiver = sleeping_receiver(&queue, &session);
    session.run("SELECT tickwheel.send('q', 'heard')");
    assert_eq!(receiver.finish().unwrap().payload(), "heard");
}

#[test]
#[ignore = "needs PostgreSQL and pgbouncer"]
fn it_works_behind_pgbouncer_in_transaction_mode() {
    let (database, port) = (Database::create(), free_port());
    let (folder, target) = (&database.server.folder, database.server.port);
    let settings = format!(
        "[databases]\nshop = host=127.0.0.1 port={target} dbname={} user=postgres\n\
         [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n\
         auth_type = any\npool_mode = transaction\ndefault_pool_size = 3\nserver_round_robin = 1\n",
        database.name
    );
    fs::write(folder.join("pgbouncer.ini"), settings).unwrap();
    let _pooler = Daemon::start(folder, "TERM", &["/usr/sbin/pgbouncer", "pgbouncer.ini"], ":");
    let url = format!("postgres://postgres@127.0.0.1:{port}/shop");
    wait_until(|| Session::try_open(&url).is_ok());
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                let queue = connect(&url);
                (0..20).for_each(|n| _ = queue.send(message(n)).unwrap());
            });
        }
    });

    let clock = ManualClock::new();
    let queue = connect_on(&clock, &url);
    assert_eq!(drain(&queue).len(), 80);
    // No notification comes, so the receiver looks each second.
    let receiver = Task::waiting(&queue, queue.recv_async());
    Session::open(&url).run("SELECT tickwheel.send('q', 'from another process')");
    clock.advance(1000 * MILLI);
    receiver.finish().unwrap().ack().unwrap();

    let receiver = Task::waiting(&queue, queue.recv_async());
    queue.send(message("from this one")).unwrap();
    receiver.finish().unwrap().release().unwrap();
    assert_eq!(take(&queue).payload(), "from this one");
}

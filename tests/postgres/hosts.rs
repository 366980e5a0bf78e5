//! Several hosts in one URL.

use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use testkit::postgres::proxy;
use testkit::{counts, message};

use super::*;

/// It accepts TCP, and never answers.
fn silent_host() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    listener.set_nonblocking(true).unwrap();
    (listener, address)
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_silent_host_gives_way_and_is_not_the_first_again() {
    let database = Database::create();
    let (session, up, name) = (database.session(), database.server.port, &database.name);
    for options in ["", "connect_timeout=1", "connect_timeout=60"] {
        let (listener, silent) = silent_host();
        let url = format!("postgres://postgres@{silent},127.0.0.1:{up}/{name}?{options}");
        let queue: Queue = DelayQueue::builder(&Wheel::new()).connect_postgres(url, "q").unwrap();
        session.run(&format!("SELECT pg_terminate_backend(pid) {OURS}"));
        wait_until(|| session.run(&format!("SELECT count(*) {OURS}")) == "0");
        queue.send(message("x")).unwrap();
        assert_eq!(listener.incoming().map_while(Result::ok).count(), 1);
    }
}

#[test]
fn connect_timeout_bounds_the_login_too() {
    let (_listener, silent) = silent_host();
    let open = move || {
        let url = format!("postgres://me@{silent}/shop?connect_timeout=1");
        builder().store_timeout(HOUR).postgres_queues(url)
    };
    assert_eq!(kind(testkit::spawn(open)()), StoreErrorKind::Unreachable);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_primary_that_hangs_is_left_however_short_the_timeout() {
    // It may hang altogether, or only in what touches its disk.
    for hangs_on in ["", "_run("] {
        let (database, hung) = (Database::create(), Arc::new(AtomicBool::new(false)));
        let holds_back = hung.clone();
        let first = proxy::start(&database, move |_, bytes| {
            while holds_back.load(SeqCst) && String::from_utf8_lossy(bytes).contains(hangs_on) {
                thread::sleep(10 * MILLI);
            }
            true
        });
        drop(connect(&database.url));
        let (folder, port) = (database.server.folder.display(), database.server.port);
        let url = format!("{first}&host={folder}&port={port}");
        let queue = builder().store_timeout(900 * MILLI).connect_postgres(url, "q").unwrap();
        hung.store(true, SeqCst);
        wait_until(|| queue.stats().is_ok());
        hung.store(false, SeqCst);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_host_that_takes_no_writes_is_the_last_resort() {
    let (primary, standby) = (
        Database::create(),
        Server::start(&format!("{QUICK} -c default_transaction_read_only=on")),
    );
    let admin = Session::open(&standby.url());
    admin.run("SET default_transaction_read_only = off");
    admin.run(&format!("CREATE DATABASE {}", primary.name));
    let (first, name) = (standby.port, &primary.name);
    let url = |second: &str| format!("postgres://postgres@127.0.0.1:{first},{second}/{name}");

    connect(&url(&format!("127.0.0.1:{}", primary.server.port))).send(message("x")).unwrap();
    assert_eq!(counts(&connect(&primary.url)), [0, 1, 0, 0]);
    let (_listener, silent) = silent_host();
    assert_eq!(builder().postgres_queues(url(&silent) + "?connect_timeout=2"), Ok(Vec::new()));
}

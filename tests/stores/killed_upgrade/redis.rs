//! Kills the server or its client while a queue goes to layout 4.

use std::path::PathBuf;
use std::time::Duration;
use std::{fs, thread};

use testkit::child::{self, Child};
use testkit::redis::Server;
use testkit::{Builder, HOUR, LIMIT, Queue, message, wait_until};
use tickwheel::Wheel;
use tickwheel::queue::{Limit, Outcome, Store};

use crate::fixtures;

/// A dump, one of its queues, and that queue's layout.
struct Start(&'static [u8], &'static str, u32);

const STARTS: [Start; 2] = [
    Start(include_bytes!("../../fixtures/redis-layout-1-queues.rdb"), "orders", 1),
    Start(include_bytes!("../../fixtures/redis-layout-3.rdb"), "reports", 3),
];

#[derive(Clone, Copy, Debug)]
enum FirstUse {
    Ties,
    Limit,
    History,
}

impl FirstUse {
    fn apply(self, store: &Store, name: &str) {
        let open = |builder: Builder| builder.open(store, name).unwrap();
        let tied = message("new").key("new").group("g").chain("c").after(HOUR);
        match self {
            Self::Ties => _ = open(builder()).send(tied).unwrap(),
            Self::Limit => open(builder()).limit(Limit::new().at_once(9)).unwrap(),
            Self::History => _ = open(builder().history(HOUR)),
        }
    }

    /// Whether it has had its effect. This removes its message, which a fixture does not have.
    fn shows(self, queue: &Queue) -> bool {
        match self {
            Self::Ties => queue.cancel_key("new").unwrap() == Outcome::Done,
            Self::Limit => queue.stats().unwrap().limit != Limit::new(),
            Self::History => queue.stats().unwrap().history.is_some(),
        }
    }
}

fn builder() -> Builder {
    Queue::builder(&Wheel::new())
}

fn connect(url: &str) -> Store {
    Store::builder().timeout(LIMIT).on_warning(|_| {}).open(url).unwrap()
}

fn case(number: usize) -> (&'static Start, FirstUse) {
    (&STARTS[number % 2], [FirstUse::Ties, FirstUse::Limit, FirstUse::History][number % 3])
}

/// Restarts the server on a dump and the log that follows it. Returns where it logs from then on.
fn restore(server: &mut Server, dump: &[u8], log: &[u8]) -> PathBuf {
    server.kill();
    let folder = server.socket().with_file_name("appendonlydir");
    fs::remove_dir_all(&folder).unwrap();
    // The server takes this single file for the start of a new folder of logs.
    fs::write(folder.with_file_name("appendonly.aof"), [dump, log].concat()).unwrap();
    server.restart();
    folder.join("appendonly.aof.1.incr.aof")
}

/// Returns whether the queue has layout 4, which it must if and only if the first use shows.
fn assert_whole(server: &Server, &Start(_, name, layout): &Start, first_use: FirstUse) -> bool {
    let found: u32 = server.run(&["HGET", &format!("tickwheel:{{{name}}}:meta"), "version"]);
    let store = connect(&server.url());
    let open = |builder: Builder, name: &str| builder.open(&store, name).unwrap();
    assert_eq!(found, if first_use.shows(&open(builder(), name)) { 4 } else { layout });
    if layout == 1 {
        fixtures::assert_whole(open);
    } else {
        fixtures::assert_whole_with_series(open);
    }
    found == 4
}

/// A server that is killed while it writes its log leaves the start of that.
#[test]
#[ignore = "needs redis-server"]
fn the_server_is_killed() {
    let mut server = Server::start("appendonly yes\nappendfsync always");
    let mut rng = fastrand::Rng::with_seed(19);
    for (start, first_use) in (0..6).map(case) {
        let log = restore(&mut server, start.0, &[]);
        first_use.apply(&connect(&server.url()), start.1);
        server.kill();
        let log = fs::read(log).unwrap();
        let cuts = [rng.usize(..log.len()), rng.usize(..log.len()), log.len() - 1, log.len()];
        let is_upgraded = cuts.map(|cut| {
            println!("{first_use:?} on layout {}: {cut} of {} bytes", start.2, log.len());
            restore(&mut server, start.0, &log[..cut]);
            assert_whole(&server, start, first_use)
        });
        assert!(is_upgraded[3] && is_upgraded.contains(&false));
    }
}

#[test]
#[ignore = "needs redis-server"]
fn the_client_is_killed() {
    if let Some((url, round)) = child::role() {
        let ((start, first_use), store) = (case(round as usize), connect(url.to_str().unwrap()));
        child::report("connected");
        first_use.apply(&store, start.1);
        return child::wait_to_be_killed();
    }
    let (mut server, mut rng) = (Server::start("appendonly yes"), fastrand::Rng::with_seed(19));
    for round in 0..12 {
        let (start, first_use) = case(round);
        restore(&mut server, start.0, &[]);
        let mut child = Child::start(server.url().as_ref(), round as u64);
        assert_eq!(child.reports().next().as_deref(), Some("connected"));
        thread::sleep(Duration::from_micros(rng.u64(..20_000)));
        child.kill();
        // Its last request may yet be run.
        wait_until(|| server.info("connected_clients") == "1");
        assert_whole(&server, start, first_use);
    }
}

//! Times the upgrade of a backlog that an earlier release has stored. The argument is its size.

mod place;

use std::fs::{self, File};
use std::thread;
use std::time::Instant;

use testkit::postgres::Session;
use testkit::{HOUR, LIMIT, MILLI, message};
use tickwheel::Wheel;
use tickwheel::queue::{DelayQueue, Store};

use self::place::Place;

const RUNS: usize = 3;
const CALLS: [&str; 6] =
    ["Open", "First send", "Second send", "First with a group", "First receive", "First stats"];

/// Stores `count` delayed messages of 128 bytes, each with a key.
macro_rules! fill {
    ($library:ident, $open:ident, $place:ident, $count:expr $(, $then:expr)?) => {
        move || {
            use $library::queue::{DelayQueue, Message};

            let (place, builder) = (Place::$place(), DelayQueue::builder(&$library::Wheel::new()));
            let queue = builder.$open(place.address(), "q").unwrap();
            let message =
                |n| Message::new("x".repeat(128)).key(format!("order-{n:07}")).after(HOUR + n * MILLI);
            for first in (0..$count).step_by(10_000) {
                let batch = (first..$count.min(first + 10_000)).map(message);
                assert!(queue.send_batch(batch).iter().all(Result::is_ok));
            }
            $($then(&queue);)?
            drop(queue);
            settle(&place);
            place
        }
    };
}

/// Makes a store that has just been filled like one that has long been in use, and ready to be copied.
fn settle(place: &Place) {
    match place {
        Place::Sqlite(_) => File::open(place.address()).unwrap().sync_all().unwrap(),
        Place::Redis(server) => {
            server.run_line::<()>("SAVE");
        }
        Place::Postgres(server) => {
            let session = Session::open(&server.url());
            for sql in ["VACUUM ANALYZE", "CHECKPOINT"] {
                session.run(sql);
            }
        }
    }
}

/// The address of a new copy of what was stored.
fn copy(place: &mut Place, run: usize) -> String {
    let address = place.address();
    match place {
        Place::Sqlite(_) => {
            let copy = format!("{address}-{run}");
            fs::copy(address, &copy).and_then(|_| File::open(&copy)?.sync_all()).unwrap();
            copy
        }
        Place::Redis(server) => {
            server.restart();
            server.tcp_url("")
        }
        Place::Postgres(server) => {
            let session = Session::open(&server.url());
            session.run(&format!("CREATE DATABASE postgres{run} TEMPLATE postgres"));
            session.run("CHECKPOINT");
            format!("{address}{run}")
        }
    }
}

/// Milliseconds for each of the `CALLS`.
fn upgrade(address: &str, count: u32) -> Vec<f64> {
    let builder = DelayQueue::builder(&Wheel::new());
    let (mut times, mut start) = (Vec::new(), Instant::now());
    let mut lap = || {
        times.push(start.elapsed().as_secs_f64() * 1e3);
        start = Instant::now();
    };
    let queue = builder.open(&Store::builder().timeout(LIMIT).open(address).unwrap(), "q").unwrap();
    lap();
    for message in [message("first"), message("second"), message("third").group("g")] {
        queue.send(message).unwrap();
        lap();
    }
    let delivery = queue.try_recv().unwrap();
    lap();
    let stats = queue.stats().unwrap();
    lap();
    assert_eq!((delivery.is_some(), stats.delayed, stats.ready), (true, count.into(), 2));
    times
}

fn main() {
    let count: u32 = std::env::args().nth(1).map_or(1_000_000, |it| it.parse().expect("a count"));
    // A pause takes a Redis queue to layout 3.
    let pause = |queue: &released_0_2::queue::DelayQueue<String>| {
        queue.pause().and(queue.resume()).unwrap();
    };
    let fills = [
        ("SQLite, from 0.1", thread::spawn(fill!(released_0_1, open_sqlite, sqlite, count))),
        ("SQLite, from 0.2", thread::spawn(fill!(released_0_2, open_sqlite, sqlite, count))),
        ("Redis, from 0.1", thread::spawn(fill!(released_0_1, connect_redis, redis, count))),
        ("Redis, from 0.2", thread::spawn(fill!(released_0_2, connect_redis, redis, count, pause))),
        (
            "PostgreSQL, from 0.2",
            thread::spawn(fill!(released_0_2, connect_postgres, postgres, count)),
        ),
    ];
    // Nothing is timed until all are full.
    let places = fills.map(|(name, fill)| (name, fill.join().unwrap()));

    println!("Milliseconds beside {count} stored messages: median (range) of {RUNS}\n");
    println!("| | {} |\n|---|{}", CALLS.join(" | "), "--:|".repeat(CALLS.len()));
    for (name, mut place) in places {
        let runs: [_; RUNS] = std::array::from_fn(|run| upgrade(&copy(&mut place, run), count));
        let cells = Vec::from_iter((0..CALLS.len()).map(|call| {
            let mut times = runs.each_ref().map(|run| run[call]);
            times.sort_by(f64::total_cmp);
            format!("{:.1} ({:.1}–{:.1})", times[RUNS / 2], times[0], times[RUNS - 1])
        }));
        println!("| {name} | {} |", cells.join(" | "));
    }
}

//! What only the PostgreSQL store has to show, on a server of its own with the default settings. The
//! race against other queues is in `rivals`.
//!
//! `cargo bench --bench postgres --features postgres [-- sql | backlog | churn]`
//!
//! `sql` times `tickwheel.send` beside the library's. `backlog` and `churn` time a receive among 10 million
//! messages, and after ten minutes of traffic. They take each figure in a new process, which runs under
//! the command in `MEASURE_UNDER` if that is set.

mod site;

use std::process::Command;
use std::sync::Mutex;
use std::time::{Duration, Instant};
use std::{env, thread};

use futures_lite::future::block_on;
use testkit::postgres::{Server, Session};
use tickwheel::Wheel;
use tickwheel::queue::{DelayQueue, Message};

use self::site::micros_each;

const RUNS: usize = 5;

fn open(url: &str) -> DelayQueue<String> {
    let builder = DelayQueue::builder(&Wheel::new()).store_timeout(Duration::from_secs(60));
    builder.connect_postgres(url, "bench").unwrap()
}

/// 128 bytes, which start with a number.
fn message(number: u128) -> Message<String> {
    Message::new(format!("{number:<128}"))
}

fn later() -> Message<String> {
    message(0).after(Duration::from_millis(fastrand::u64(60_000..660_000)))
}

fn send_all(queue: &DelayQueue<String>, messages: impl Iterator<Item = Message<String>>) {
    assert!(queue.send_batch(messages).iter().all(Result::is_ok));
}

/// Each sender has a thread, and warms up first.
fn send_singly(count: usize, senders: &[impl Fn() + Sync]) -> f64 {
    let send = |each| {
        thread::scope(|scope| {
            senders.iter().for_each(|send| _ = scope.spawn(move || (0..each).for_each(|_| send())));
        });
    };
    send(8);
    micros_each(count, || send(count / senders.len()))
}

fn library_sends<const SENDERS: usize>(url: &str, count: usize) -> f64 {
    let queue = &open(url);
    send_singly(count, &[|| _ = queue.send(later()).unwrap(); SENDERS])
}

fn sql_sends<const SENDERS: usize>(url: &str, count: usize) -> f64 {
    drop(open(url));
    let sql = &format!(
        "SELECT tickwheel.send('bench', '{:128}', (60 + random() * 600) * interval '1s')",
        0
    );
    let sessions = [(); SENDERS].map(|()| Session::open(url));
    send_singly(count, &sessions.map(|session| move || drop(session.run(sql))))
}

/// Handles `count` messages.
fn consume(queue: &DelayQueue<String>, count: usize) {
    let (consumer, mut left) = (queue.consumer().concurrency(64), count);
    let run = consumer.run_async(|_| {
        left -= 1;
        if left == 0 {
            consumer.stop(Duration::from_secs(10));
        }
        async { Ok(()) }
    });
    block_on(run).unwrap();
}

fn figure(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

fn summary(mut figures: [f64; RUNS]) -> String {
    figures.sort_by(f64::total_cmp);
    format!("{:.1} ({:.1}-{:.1})", figures[RUNS / 2], figures[0], figures[RUNS - 1])
}

/// Takes a URL and a number of messages, and returns a figure.
type Contender = fn(&str, usize) -> f64;

/// Each with its label and its number of messages.
const SENDS: [(&str, usize, Contender); 4] = [
    ("One sender, send", 500, library_sends::<1>),
    ("One sender, tickwheel.send", 500, sql_sends::<1>),
    ("64 senders, send", 6400, library_sends::<64>),
    ("64 senders, tickwheel.send", 1280, sql_sends::<64>),
];

/// The contenders take turns, each on an emptied database.
fn compare_sends(server: &Server) {
    let (url, admin) = (server.tcp_url("postgres"), Session::open(&server.url()));
    let runs = [(); RUNS].map(|()| {
        SENDS.map(|(_, count, contender)| {
            admin.run("DROP SCHEMA IF EXISTS tickwheel CASCADE");
            contender(&url, count)
        })
    });
    println!("Microseconds a message: median (range) of {RUNS} runs");
    for (n, (label, ..)) in SENDS.iter().enumerate() {
        println!("  {label:30} {}", summary(runs.map(|run| run[n])));
    }
}

/// Prints what a receive and its acknowledgement take on each queue. The queues take turns.
fn time_receives(urls: &[String]) {
    let queues = Vec::from_iter(urls.iter().map(|url| open(url)));
    let time = |queue| {
        send_all(queue, (0..100).map(message));
        micros_each(100, || (0..100).for_each(|_| queue.recv().unwrap().ack().unwrap()))
    };
    let runs = [(); RUNS].map(|()| Vec::from_iter(queues.iter().map(time)));
    (0..urls.len()).for_each(|n| println!("{}", summary(runs.each_ref().map(|run| run[n]))));
}

/// Times the queue at `url` beside a fresh one.
fn report_receives(server: &Server, title: &str, url: &str) {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock();
    let fresh = server.tcp_url("postgres");
    Session::open(&fresh).run("DROP SCHEMA IF EXISTS tickwheel CASCADE; CHECKPOINT");
    let mut command = Command::new(env::var("MEASURE_UNDER").unwrap_or("env".into()));
    let figures = figure(command.arg(env::current_exe().unwrap()).args(["receives", &fresh, url]));
    let (fresh, aged) = figures.split_once('\n').unwrap();
    println!("Receive and acknowledge {title}: {aged} µs; on a fresh queue: {fresh} µs");
}

fn new_database(server: &Server, name: &str) -> String {
    Session::open(&server.url()).run(&format!("CREATE DATABASE {name}"));
    format!("postgres://postgres@127.0.0.1:{}/{name}", server.port)
}

fn backlog(server: &Server) {
    let url = new_database(server, "backlog");
    drop(open(&url));
    // Half are overdue, and half fall due over the next 14 hours.
    let session = Session::open(&url);
    for million in -5..5 {
        session.run(&format!(
            "INSERT INTO tickwheel.messages (id, due, queue, payload)
             SELECT nextval('tickwheel.ids'), start + n * 10, 'bench', '{:128}'
             FROM generate_series(1, 1000000) n, (SELECT tickwheel.clock() / 1000 + {million} * 10000000 AS start OFFSET 0) s",
            0
        ));
    }
    session.run("VACUUM ANALYZE tickwheel.messages");
    report_receives(server, "with 10 million waiting", &url);
}

/// 500 messages a second, each with a key and a delay of 1 s.
fn churn(server: &Server, name: &str, holds_snapshot: bool) {
    const PER_MINUTE: usize = 30_000;
    let url = new_database(server, name);
    let (queue, reporter, start) = (open(&url), Session::open(&url), Instant::now());
    if holds_snapshot {
        reporter.run("BEGIN ISOLATION LEVEL REPEATABLE READ");
    }
    let size = || {
        reporter.run("SELECT sum(pg_total_relation_size(t)) / 1000000 FROM unnest('{tickwheel.messages,tickwheel.memos}'::regclass[]) t")
    };
    let mut sizes = vec![size()];
    thread::scope(|scope| {
        scope.spawn(|| consume(&open(&url), 10 * PER_MINUTE));
        for n in (0..10 * PER_MINUTE).step_by(50) {
            let new = |n: usize| message(0).key(n.to_string()).after(Duration::from_secs(1));
            send_all(&queue, (n..n + 50).map(new));
            thread::sleep((n as u32 * Duration::from_millis(2)).saturating_sub(start.elapsed()));
            sizes.extend(((n + 50) % PER_MINUTE == 0).then(size));
        }
    });
    // No vacuum may tidy up between the end of the traffic and the timing.
    Session::open(&url).run(
        "ALTER TABLE tickwheel.messages SET (autovacuum_enabled = off);
         ALTER TABLE tickwheel.memos SET (autovacuum_enabled = off)",
    );
    let whole = |size: &String| size.split('.').next().unwrap().to_owned();
    println!("MB each minute, {name}: {}", Vec::from_iter(sizes[1..].iter().map(whole)).join(" "));
    report_receives(server, &format!("after {:.0?}, {name}", start.elapsed()), &url);
}

fn main() {
    let arguments = Vec::from_iter(env::args().skip(1).filter(|argument| argument != "--bench"));
    match arguments.first().map(String::as_str) {
        Some("receives") => time_receives(&arguments[1..]),
        Some("backlog") => backlog(&Server::start("")),
        Some("churn") => thread::scope(|scope| {
            // Each has a server, because a snapshot in any database can stop the reuse of index pages.
            scope.spawn(|| churn(&Server::start(""), "with_an_old_snapshot", true));
            churn(&Server::start(""), "plain", false);
        }),
        Some("sql") | None => compare_sends(&Server::start("")),
        Some(other) => panic!("{other:?} is none of sql, backlog and churn"),
    }
}

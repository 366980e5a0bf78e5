//! The PostgreSQL store beside graphile-worker, on a server of its own with the default settings.
//!
//! `cargo bench --bench postgres --features postgres [-- backlog | churn]`
//!
//! The comparison needs Node.js, and installs the peer under `target`. `backlog` and `churn` time a
//! receive among 10 million messages, and after ten minutes of traffic. They take each figure in a new
//! process, which runs under the command in `MEASURE_UNDER` if that is set.

#[path = "../tests/postgres/server.rs"]
mod server;

use std::path::Path;
use std::process::Command;
use std::sync::Mutex;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};
use std::{env, thread};

use futures_lite::future::block_on;
use server::{Server, Session};
use tickwheel::Wheel;
use tickwheel::queue::{DelayQueue, Message};

const RUNS: usize = 5;
const PEER: &str = "graphile-worker@0.17.3";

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

fn micros_each(count: usize, work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64() * 1e6 / count as f64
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

fn batches(url: &str, count: usize) -> f64 {
    let queue = open(url);
    send_all(&queue, (0..1000).map(|_| later()));
    micros_each(count, || send_all(&queue, (0..count).map(|_| later())))
}

/// Handles `count` messages with 64 handlers.
fn consume(queue: &DelayQueue<String>, count: usize, mut handle: impl FnMut(&str)) {
    let (consumer, mut left) = (queue.consumer().concurrency(64), count);
    let run = consumer.run_async(|delivery| {
        handle(delivery.payload());
        left -= 1;
        if left == 0 {
            consumer.stop(Duration::from_secs(10));
        }
        async { Ok(()) }
    });
    block_on(run).unwrap();
}

fn drain(url: &str, count: usize) -> f64 {
    let (queue, mut start) = (open(url), None);
    send_all(&queue, (0..count as u128).map(message));
    Session::open(url).run("ANALYZE");
    consume(&queue, count, |_| _ = start.get_or_insert_with(Instant::now));
    start.unwrap().elapsed().as_secs_f64() * 1e6 / count as f64
}

/// The 99th percentile in milliseconds, of messages that another connection sends 2 ms apart.
fn lateness(url: &str, count: usize) -> f64 {
    let now = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
    let (producer, consumer, mut late) = (open(url), open(url), Vec::new());
    thread::scope(|scope| {
        scope.spawn(|| {
            thread::sleep(Duration::from_millis(300));
            for _ in 0..count {
                let due = now().as_millis() as u64 + fastrand::u64(1..=500);
                producer
                    .send(message(due.into()).at(UNIX_EPOCH + Duration::from_millis(due)))
                    .unwrap();
                thread::sleep(Duration::from_millis(2));
            }
        });
        let due = |payload: &str| Duration::from_millis(payload.trim().parse().unwrap());
        consume(&consumer, count, |payload| {
            late.push(now().checked_sub(due(payload)).expect("it is early"))
        });
    });
    late.sort();
    late[count * 99 / 100].as_secs_f64() * 1e3
}

fn figure(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

fn graphile_worker(url: &str, workload: &str, count: usize) -> f64 {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(PEER);
    if !folder.join("node_modules").exists() {
        figure(Command::new("npm").args(["install", PEER, "--prefix"]).arg(&folder));
    }
    let mut node = Command::new("node");
    node.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/postgres.cjs"));
    node.args([url, workload, &count.to_string()]).env("NODE_PATH", folder.join("node_modules"));
    figure(&mut node).parse().unwrap()
}

fn summary(mut figures: [f64; RUNS]) -> String {
    figures.sort_by(f64::total_cmp);
    format!("{:.1} ({:.1}-{:.1})", figures[RUNS / 2], figures[0], figures[RUNS - 1])
}

type Workload = fn(&str, usize) -> f64;

/// The contenders take turns, each on an emptied database.
fn compare(server: &Server, only: Option<&str>) {
    let workloads: [(&str, &str, usize, Workload, Option<Workload>); 5] = [
        ("one", "One sender, µs", 1000, library_sends::<1>, Some(sql_sends::<1>)),
        ("many", "64 senders, µs", 3200, library_sends::<64>, Some(sql_sends::<64>)),
        ("batches", "Batches of 1,000, µs", 30_000, batches, None),
        ("drain", "Drain with 64 handlers, µs", 50_000, drain, None),
        ("lateness", "99th percentile of lateness, ms", 600, lateness, None),
    ];
    let (url, admin) = (server.tcp_url("postgres"), Session::open(&server.url()));
    let empty = || {
        admin.run("DROP SCHEMA IF EXISTS tickwheel, graphile_worker CASCADE; CHECKPOINT");
        &url
    };
    println!("Median (range) of {RUNS} runs: tickwheel | {PEER} | tickwheel.send");
    for (name, title, count, library, sql) in workloads {
        if only.is_none_or(|only| only == name) {
            let runs = [(); RUNS].map(|()| {
                let (ours, theirs) =
                    (library(empty(), count), graphile_worker(empty(), name, count));
                [ours, theirs, sql.map_or(0.0, |sql| sql(empty(), count))]
            });
            let columns =
                (0..2 + usize::from(sql.is_some())).map(|n| summary(runs.map(|run| run[n])));
            println!("{title:32} {}", Vec::from_iter(columns).join(" | "));
        }
    }
}

/// Prints what a receive and its acknowledgement take. Each message is replaced by a new one.
fn time_receives(url: &str) {
    let queue = open(url);
    let runs = [(); RUNS].map(|()| {
        send_all(&queue, (0..200).map(message));
        micros_each(200, || (0..200).for_each(|_| queue.recv().unwrap().ack().unwrap()))
    });
    println!("{}", summary(runs));
}

/// Each is beside a fresh queue, which is measured just before it.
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

/// 2,000 messages a second, each with a key and a delay of 1 s.
fn churn(server: &Server, name: &str, holds_snapshot: bool) {
    const PER_MINUTE: usize = 120_000;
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
        scope.spawn(|| consume(&open(&url), 10 * PER_MINUTE, |_| {}));
        for n in (0..10 * PER_MINUTE).step_by(50) {
            let new = |n: usize| message(0).key(n.to_string()).after(Duration::from_secs(1));
            send_all(&queue, (n..n + 50).map(new));
            thread::sleep((n as u32 * Duration::from_micros(500)).saturating_sub(start.elapsed()));
            sizes.extend(((n + 50) % PER_MINUTE == 0).then(size));
        }
    });
    let whole = |size: &String| size.split('.').next().unwrap().to_owned();
    println!("MB each minute, {name}: {}", Vec::from_iter(sizes[1..].iter().map(whole)).join(" "));
    report_receives(server, &format!("after {:.0?}, {name}", start.elapsed()), &url);
}

fn main() {
    let arguments = Vec::from_iter(env::args().skip(1).filter(|argument| argument != "--bench"));
    match arguments.first().map(String::as_str) {
        Some("receives") => arguments[1..].iter().for_each(|url| time_receives(url)),
        Some("backlog") => backlog(&Server::start("")),
        Some("churn") => {
            let server = Server::start("");
            thread::scope(|scope| {
                scope.spawn(|| churn(&server, "with_an_old_snapshot", true));
                churn(&server, "plain", false);
            });
        }
        only => compare(&Server::start(""), only),
    }
}

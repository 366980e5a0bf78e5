//! The SQLite store beside a plain `rusqlite` table, and at size.
//!
//! ```text
//! cargo bench --bench sqlite --features sqlite [-- equal random churn open]
//! ```
//!
//! `equal` sends every message with one delay, and `random` with delays of up to an hour.
//! The files go under `target/`, because the temporary folder may be in memory, where a sync is free.

use std::path::Path;
use std::process::Command;
use std::sync::Mutex;
use std::time::{Duration, Instant, UNIX_EPOCH};
use std::{env, fs, iter, thread};

use rusqlite::Connection;
use tempfile::TempDir;
use tickwheel::queue::{DelayQueue, Message, SqliteSync};
use tickwheel::{ManualClock, Wheel};

const PAYLOAD: [u8; 128] = [7; 128];
const ROUNDS: usize = 5;
const HOUR: Duration = Duration::from_secs(3600);

type Queue = DelayQueue<Vec<u8>>;
type Delays = fn() -> Duration;

fn main() {
    let args = Vec::from_iter(env::args().skip(1).filter(|arg| arg != "--bench"));
    let parts: [(&str, fn()); 4] = [
        ("equal", || send(|| HOUR / 2)),
        ("random", || send(random_delay)),
        ("churn", churn),
        ("open", open),
    ];
    match &args[..] {
        [role, path] if role == "reopen" => return reopen(path),
        _ => assert!(
            args.iter().all(|arg| parts.iter().any(|(name, _)| name == arg)),
            "no such part"
        ),
    }
    for (name, part) in parts {
        if args.is_empty() || args.iter().any(|arg| arg == name) {
            println!("\n{name}\n");
            part();
        }
    }
}

fn folder() -> TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

fn open_queue(wheel: &Wheel, path: impl AsRef<Path>, sync: SqliteSync) -> Queue {
    DelayQueue::builder(wheel).sqlite_sync(sync).open_sqlite(path, "bench").unwrap()
}

fn message(delay: Duration) -> Message<Vec<u8>> {
    Message::new(PAYLOAD.to_vec()).after(delay)
}

fn random_delay() -> Duration {
    Duration::from_millis(fastrand::u64(..3_600_000))
}

fn send_all(queue: &Queue, messages: impl Iterator<Item = Message<Vec<u8>>>) {
    assert!(queue.send_batch(messages).iter().all(Result::is_ok));
}

/// Messages a second, while each of `threads` makes `calls` calls that handle `size` messages each.
fn rate(threads: usize, calls: usize, size: usize, call: impl Fn() + Sync) -> f64 {
    let start = Instant::now();
    thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(|| (0..calls).for_each(|_| call()));
        }
    });
    (threads * calls * size) as f64 / start.elapsed().as_secs_f64()
}

/// What one would write by hand: a table, an index on the due time, and a cached statement.
fn plain(path: &Path, delay: Delays, threads: usize, calls: usize, size: usize) -> f64 {
    let connection = Connection::open(path).unwrap();
    let schema = "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;
                  CREATE TABLE jobs (id INTEGER PRIMARY KEY, due INTEGER, payload BLOB);
                  CREATE INDEX jobs_by_due ON jobs (due)";
    connection.execute_batch(schema).unwrap();
    let connection = Mutex::new(connection);
    rate(threads, calls, size, || {
        let connection = connection.lock().unwrap();
        let transaction = (size > 1).then(|| connection.unchecked_transaction().unwrap());
        let mut insert = connection.prepare_cached("INSERT INTO jobs VALUES (NULL, ?, ?)").unwrap();
        for _ in 0..size {
            let due = (UNIX_EPOCH.elapsed().unwrap() + delay()).as_millis() as i64;
            insert.execute((due, PAYLOAD)).unwrap();
        }
        transaction.map(rusqlite::Transaction::commit).transpose().unwrap();
    })
}

fn ours(queue: &Queue, delay: Delays, threads: usize, calls: usize, size: usize) -> f64 {
    rate(threads, calls, size, || match size {
        1 => drop(queue.send(message(delay())).unwrap()),
        _ => send_all(queue, iter::repeat_with(delay).map(message).take(size)),
    })
}

/// Receives and acknowledges messages whose delays have passed.
fn drain(queue: &Queue, delay: Delays, calls: usize, size: usize) -> f64 {
    let overdue = || message(Duration::ZERO).at(UNIX_EPOCH + delay());
    send_all(queue, iter::repeat_with(overdue).take(calls * size));
    rate(1, calls, size, || {
        let acks = queue.ack_batch(queue.recv_batch(size).unwrap());
        assert!(acks.len() == size && acks.iter().all(Result::is_ok));
    })
}

fn full(path: &Path) -> Queue {
    open_queue(&Wheel::new(), path, SqliteSync::Full)
}

fn normal(path: &Path) -> Queue {
    open_queue(&Wheel::new(), path, SqliteSync::Normal)
}

fn send(delays: Delays) {
    type Case = (&'static str, fn(&Path, Delays) -> f64);
    let cases: [Case; 9] = [
        ("Plain table, one sender", |at, delay| plain(at, delay, 1, 3000, 1)),
        ("`send`, one sender", |at, delay| ours(&full(at), delay, 1, 3000, 1)),
        ("`send`, 16 senders", |at, delay| ours(&full(at), delay, 16, 1000, 1)),
        ("`send_batch` of 1,000", |at, delay| ours(&full(at), delay, 1, 100, 1000)),
        ("`send`, one sender, `Normal`", |at, delay| ours(&normal(at), delay, 1, 10_000, 1)),
        ("Receive and acknowledge, singly", |at, delay| drain(&full(at), delay, 1000, 1)),
        ("Receive and acknowledge, by 1,000", |at, delay| drain(&full(at), delay, 30, 1000)),
        ("Plain table, 16 senders", |at, delay| plain(at, delay, 16, 200, 1)),
        ("Plain table, 1,000 to a commit", |at, delay| plain(at, delay, 1, 100, 1000)),
    ];
    // The cases take turns, and are compared within a round, because a disk has slow spells.
    let run = |(_, case): Case| case(&folder().path().join("bench.db"), delays);
    let rounds = [(); ROUNDS].map(|()| cases.map(run));

    println!("| | Messages a second | Range | Against the first row |\n|---|--:|--:|--:|");
    for (index, (name, _)) in cases.iter().enumerate() {
        let rates @ [least, .., most] = sorted(rounds.map(|round| round[index]));
        let ratios = sorted(rounds.map(|round| round[index] / round[0]));
        let (rate, ratio) = (rates[ROUNDS / 2], ratios[ROUNDS / 2]);
        println!("| {name} | {rate:.0} | {least:.0} to {most:.0} | {ratio:.2}x |");
    }
}

fn sorted(mut values: [f64; ROUNDS]) -> [f64; ROUNDS] {
    values.sort_by(f64::total_cmp);
    values
}

fn megabytes(folder: &TempDir) -> f64 {
    let sizes = fs::read_dir(folder).unwrap().map(|file| file.unwrap().metadata().unwrap().len());
    sizes.sum::<u64>() as f64 / 1e6
}

/// About 50,000 wait, while 500,000 pass through.
fn churn() {
    let (folder, clock) = (folder(), ManualClock::new());
    let wheel = Wheel::builder().clock(&clock).build().unwrap();
    let queue = open_queue(&wheel, folder.path().join("bench.db"), SqliteSync::Full);
    for thousands in 1..=500 {
        send_all(&queue, iter::repeat_with(random_delay).map(message).take(1000));
        clock.advance(HOUR / 100);
        while queue.stats().unwrap().ready > 0 {
            assert!(queue.ack_batch(queue.recv_batch(1000).unwrap()).iter().all(Result::is_ok));
        }
        if thousands % 100 == 0 {
            println!("after {thousands},000 messages: {:.1} MB on disk", megabytes(&folder));
        }
    }
}

/// Ten million wait, all overdue. A new process opens them, so that its memory is the queue's alone.
fn open() {
    let (folder, clock) = (folder(), ManualClock::new());
    let path = folder.path().join("bench.db");
    clock.set_system_time(clock.system_time() - 24 * HOUR);
    let wheel = Wheel::builder().clock(&clock).build().unwrap();
    let queue = open_queue(&wheel, &path, SqliteSync::Normal);
    for _ in 0..10_000 {
        send_all(&queue, iter::repeat_n(message(HOUR), 1000));
        clock.jump(Duration::from_secs(1));
    }
    drop(queue);
    println!("10 million messages: {:.0} MB on disk", megabytes(&folder));
    for _ in 0..5 {
        let child = Command::new(env::current_exe().unwrap()).arg("reopen").arg(&path).status();
        assert!(child.unwrap().success());
    }
}

fn reopen(path: &str) {
    let start = Instant::now();
    let queue = open_queue(&Wheel::new(), path, SqliteSync::Full);
    let delivery = queue.recv().unwrap();
    let opened = start.elapsed();
    delivery.ack().unwrap();
    let [first, second] = [(); 2].map(|()| {
        let start = Instant::now();
        assert!(queue.stats().unwrap().ready > 9_999_000);
        start.elapsed()
    });
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap_or("unknown");
    let peak = peak.trim();
    println!(
        "open and receive {opened:.1?}; stats {first:.1?}, then {second:.1?}; peak memory {peak}"
    );
}

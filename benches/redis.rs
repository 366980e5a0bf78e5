//! The Redis store beside a bare sorted set that is polled every 100 ms. Starts a `redis-server`.
//!
//! `cargo bench --bench redis --features redis`

#[allow(dead_code)]
#[path = "../tests/redis_store/server.rs"]
mod server;

use std::thread;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use redis::Connection;
use server::Server;
use tickwheel::Wheel;
use tickwheel::queue::{DelayQueue, Message};

const RUNS: usize = 5;
const SENDS: usize = 200_000;
const BATCH: usize = 1000;
const TIMED: usize = 1000;
const POLL: Duration = Duration::from_millis(100);

fn open(server: &Server) -> DelayQueue<String> {
    DelayQueue::builder(&Wheel::new()).connect_redis(server.tcp_url(""), "bench").unwrap()
}

fn connect(server: &Server) -> Connection {
    redis::Client::open(server.tcp_url("")).unwrap().get_connection().unwrap()
}

fn since_epoch() -> Duration {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap()
}

/// 128 bytes, which start with a number.
fn payload(number: u128) -> String {
    format!("{number:<128}")
}

fn delays(count: usize, most_millis: u64) -> Vec<Duration> {
    let mut random = fastrand::Rng::with_seed(1);
    (0..count).map(|_| Duration::from_micros(random.u64(1000..most_millis * 1000))).collect()
}

/// Thousands of messages a second.
fn rate(count: usize, work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    count as f64 / start.elapsed().as_secs_f64() / 1000.0
}

fn send_batches(server: &Server, keyed: bool) -> f64 {
    let (queue, delays) = (open(server), delays(SENDS, 600_000));
    let messages = (0..).zip(delays).map(|(n, delay)| {
        let message = Message::new(payload(n)).after(delay);
        if keyed { message.key(n.to_string()) } else { message }
    });
    rate(SENDS, || assert!(queue.send_batch(messages).iter().all(Result::is_ok)))
}

fn pipeline_zadds(server: &Server) -> f64 {
    let (mut connection, delays) = (connect(server), delays(SENDS, 600_000));
    let mut numbers = 0..;
    rate(SENDS, || {
        for batch in delays.chunks(BATCH) {
            let (mut pipeline, now) = (redis::pipe(), since_epoch());
            for (&delay, n) in batch.iter().zip(&mut numbers) {
                pipeline.zadd("bare", payload(n), (now + delay).as_millis() as u64).ignore();
            }
            pipeline.exec(&mut connection).unwrap();
        }
    })
}

fn drain(server: &Server) -> f64 {
    let (queue, count) = (open(server), SENDS / 4);
    let messages = (0..count as u128).map(|n| Message::new(payload(n)));
    assert!(queue.send_batch(messages).iter().all(Result::is_ok));
    rate(count, || {
        for _ in 0..count / 100 {
            assert_eq!(queue.ack_batch(queue.recv_batch(100).unwrap()), vec![Ok(()); 100]);
        }
    })
}

/// Sends a message each millisecond, with its due time as the payload, while `receive` takes them.
/// Returns the 99th percentile of the lateness, in milliseconds.
fn lateness(
    mut send: impl FnMut(Duration, String) + Send,
    mut receive: impl FnMut() -> Vec<String>,
) -> f64 {
    thread::scope(|scope| {
        scope.spawn(move || {
            for delay in delays(TIMED, 500) {
                send(delay, payload((since_epoch() + delay).as_nanos()));
                thread::sleep(Duration::from_millis(1));
            }
        });
        let mut late = Vec::new();
        while late.len() < TIMED {
            let (payloads, now) = (receive(), since_epoch().as_nanos() as i128);
            late.extend(payloads.iter().map(|due| now - due.trim().parse::<i128>().unwrap()));
        }
        late.sort_unstable();
        assert!(late[0] >= 0, "a message was early");
        late[TIMED * 99 / 100] as f64 / 1e6
    })
}

fn queue_lateness(server: &Server) -> f64 {
    let (producer, consumer, mut held) = (open(server), open(server), Vec::new());
    let send = |delay, payload| assert!(producer.send(Message::new(payload).after(delay)).is_ok());
    lateness(send, || {
        assert!(consumer.ack_batch(held.drain(..)).iter().all(Result::is_ok));
        held = consumer.recv_batch(100).unwrap();
        held.iter().map(|delivery| delivery.payload().clone()).collect()
    })
}

fn polling_lateness(server: &Server) -> f64 {
    let (mut producer, mut consumer) = (connect(server), connect(server));
    let send = |delay: Duration, payload| {
        let due = (since_epoch() + delay).as_millis() as u64 + 1;
        redis::cmd("ZADD").arg(("bare", due, payload)).exec(&mut producer).unwrap();
    };
    lateness(send, || {
        thread::sleep(POLL);
        let due = ("bare", 0, since_epoch().as_millis() as u64);
        let mut take = redis::pipe();
        take.atomic().cmd("ZRANGEBYSCORE").arg(due).cmd("ZREMRANGEBYSCORE").arg(due).ignore();
        take.query::<(Vec<String>,)>(&mut consumer).unwrap().0
    })
}

/// Commands a second, those within scripts included, over two re-checks.
fn idle_commands(server: &Server) -> f64 {
    let (queue, span) = (open(server), Duration::from_secs(20));
    thread::scope(|scope| {
        scope.spawn(|| queue.consume(16, |_| Ok::<(), &str>(())).unwrap());
        thread::sleep(Duration::from_secs(1));
        let (first, before) = (server.commands(), server.commands());
        thread::sleep(span);
        let commands = server.commands() - before - (before - first);
        queue.close();
        commands as f64 / span.as_secs_f64()
    })
}

type Contender = (&'static str, fn(&Server) -> f64);

/// The contenders take turns, each on an emptied server.
fn compare<const N: usize>(server: &Server, title: &str, contenders: [Contender; N]) {
    let runs = [(); RUNS].map(|()| {
        contenders.map(|(_, run)| {
            server.run::<()>(&["FLUSHALL"]);
            run(server)
        })
    });
    println!("\n{title}: median (range) of {RUNS} runs");
    for (index, (name, _)) in contenders.iter().enumerate() {
        let mut figures = runs.map(|run| run[index]);
        figures.sort_by(f64::total_cmp);
        let (median, least, most) = (figures[RUNS / 2], figures[0], figures[RUNS - 1]);
        println!("  {name:44}{median:8.1} ({least:.1}-{most:.1})");
    }
}

fn main() {
    let server = Server::start("");
    compare(
        &server,
        "Thousands of messages a second",
        [
            ("send_batch", |server| send_batches(server, false)),
            ("send_batch, with keys", |server| send_batches(server, true)),
            ("bare ZADD, pipelines of 1,000", pipeline_zadds),
            ("recv_batch and ack_batch, 100 at a time", drain),
        ],
    );
    if std::env::args().any(|argument| argument == "rates") {
        return;
    }
    compare(
        &server,
        "99th percentile of lateness, ms",
        [("tickwheel", queue_lateness), ("polling each 100 ms", polling_lateness)],
    );
    println!("\nAn idle consumer: {:.1} commands a second", idle_commands(&server));
}

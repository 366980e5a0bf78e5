//! The Redis store beside BullMQ, on one `redis-server` that it starts.
//!
//! ```text
//! npm install --prefix benches/bullmq   # without it, only tickwheel is measured
//! cargo bench --bench redis --features redis [-- one many batches drain lateness]
//! ```

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, UNIX_EPOCH};
use std::{env, thread};

use testkit::redis::Server;
use tickwheel::Wheel;
use tickwheel::queue::{Consumer, DelayQueue, Message};

const RUNS: usize = 3;
const HANDLERS: usize = 64;

type Queue = DelayQueue<String>;

/// Gives microseconds for each message, or milliseconds of lateness.
type Contender = (&'static str, fn(&Server, usize) -> f64);

/// The name, the number of messages, and tickwheel's ways to do it.
const WORKLOADS: [(&str, usize, &[Contender]); 5] = [
    ("one", 2000, &[("send", one_sender)]),
    ("many", 12_800, &[("send_async", many_senders)]),
    ("batches", 20_000, &[("send_batch", batches)]),
    ("drain", 50_000, &[("run", drain_on_threads), ("run_async", drain_in_a_task)]),
    ("lateness", 1000, &[("run", lateness)]),
];

fn open(server: &Server) -> Queue {
    DelayQueue::builder(&Wheel::new()).connect_redis(server.tcp_url(""), "bench").unwrap()
}

fn ready() -> Message<String> {
    Message::new("x".repeat(128))
}

fn delayed() -> Message<String> {
    ready().after(Duration::from_millis(fastrand::u64(1..=600_000)))
}

fn micros_each(count: usize, work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64() * 1e6 / count as f64
}

fn on_one_thread<F: Future>(future: F) -> F::Output {
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(future)
}

fn one_sender(server: &Server, count: usize) -> f64 {
    let queue = open(server);
    micros_each(count, || (0..count).for_each(|_| _ = queue.send(delayed()).unwrap()))
}

fn many_senders(server: &Server, count: usize) -> f64 {
    let queue = open(server);
    let sender = |queue: Queue| async move {
        for _ in 0..count / HANDLERS {
            queue.send_async(delayed()).await.unwrap();
        }
    };
    let senders = (0..HANDLERS).map(|_| sender(queue.clone()));
    micros_each(count, || {
        _ = on_one_thread(async { tokio::task::JoinSet::from_iter(senders).join_all().await })
    })
}

fn batches(server: &Server, count: usize) -> f64 {
    let queue = open(server);
    micros_each(count, || {
        assert!(queue.send_batch((0..count).map(|_| delayed())).iter().all(Result::is_ok))
    })
}

/// A consumer, and what its handler calls so that it stops after `count` messages.
fn consumer(
    queue: &Queue,
    count: usize,
) -> (Consumer<String>, impl Fn() + Clone + Send + Sync + use<>) {
    let (consumer, left) =
        (queue.consumer().concurrency(HANDLERS), Arc::new(AtomicUsize::new(count)));
    let stopper = consumer.clone();
    (consumer, move || {
        if left.fetch_sub(1, Relaxed) == 1 {
            stopper.stop(Duration::from_secs(60));
        }
    })
}

fn drain(server: &Server, count: usize, run: impl FnOnce(&Queue)) -> f64 {
    let queue = open(server);
    assert!(queue.send_batch((0..count).map(|_| ready())).iter().all(Result::is_ok));
    let micros = micros_each(count, || run(&queue));
    assert_eq!(queue.stats().unwrap(), Default::default());
    micros
}

fn drain_on_threads(server: &Server, count: usize) -> f64 {
    drain(server, count, |queue| {
        let (consumer, handled) = consumer(queue, count);
        let run = consumer.run(|_| {
            handled();
            Ok(())
        });
        run.unwrap();
    })
}

fn drain_in_a_task(server: &Server, count: usize) -> f64 {
    drain(server, count, |queue| {
        let (consumer, handled) = consumer(queue, count);
        let run = consumer.run_async(move |_| {
            handled();
            async { Ok(()) }
        });
        on_one_thread(run).unwrap();
    })
}

/// A message is sent each millisecond, with a delay of up to 500 ms. Gives the 99th percentile.
fn lateness(server: &Server, count: usize) -> f64 {
    let (producer, late) = (open(server), Mutex::new(Vec::new()));
    let (consumer, handled) = consumer(&open(server), count);
    let now = || UNIX_EPOCH.elapsed().unwrap().as_nanos() as i128;
    thread::scope(|scope| {
        scope.spawn(|| {
            for delay in (0..count).map(|_| Duration::from_millis(fastrand::u64(1..=500))) {
                let due = now() + delay.as_nanos() as i128;
                producer.send(Message::new(format!("{due:<128}")).after(delay)).unwrap();
                thread::sleep(Duration::from_millis(1));
            }
        });
        let run = consumer.run(|delivery| {
            let by = now() - delivery.payload().trim().parse::<i128>()?;
            late.lock().unwrap().push(by);
            handled();
            Ok(())
        });
        run.unwrap();
    });
    let mut late = late.into_inner().unwrap();
    late.sort_unstable();
    assert!(late[0] >= 0, "a message was early");
    late[count * 99 / 100] as f64 / 1e6
}

struct BullMq(Child);

impl BullMq {
    fn start(server: &Server) -> Option<Self> {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("bullmq");
        let url = server.tcp_url("");
        let mut node = Command::new("node");
        node.arg(folder.join("main.js")).arg(url.rsplit(':').next()?);
        node.stdin(Stdio::piped()).stdout(Stdio::piped());
        folder.join("node_modules").exists().then(|| Self(node.spawn().expect("node is installed")))
    }

    fn run(&mut self, workload: &str, count: usize) -> f64 {
        writeln!(self.0.stdin.as_mut().unwrap(), "{workload} {count}").unwrap();
        let line = BufReader::new(self.0.stdout.as_mut().unwrap()).lines().next();
        line.expect("BullMQ answers").unwrap().parse().unwrap()
    }
}

impl Drop for BullMq {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

/// The median, and the text for it with its range.
fn summary(mut figures: Vec<f64>) -> (f64, String) {
    figures.sort_by(f64::total_cmp);
    let (median, least, most) = (figures[RUNS / 2], figures[0], figures[RUNS - 1]);
    (median, format!("{median:.1} ({least:.1}-{most:.1})"))
}

fn main() {
    let chosen = Vec::from_iter(env::args().skip(1).filter(|word| word != "--bench"));
    assert!(
        chosen.iter().all(|word| WORKLOADS.iter().any(|(name, ..)| name == word)),
        "no such workload"
    );
    let server = Server::start("");
    let mut bullmq = BullMq::start(&server);
    let emptied = || {
        server.run::<()>(&["FLUSHALL"]);
        &server
    };

    println!(
        "Microseconds a message, or the 99th percentile of lateness in ms: median (range) of {RUNS}"
    );
    for (workload, count, contenders) in WORKLOADS {
        if !chosen.is_empty() && !chosen.iter().any(|word| word == workload) {
            continue;
        }
        let mut peer =
            |count| bullmq.as_mut().map(|bullmq| (emptied(), bullmq.run(workload, count)).1);
        peer(count / 5);
        // Taking turns spreads the machine's moods over all.
        let (mut ours, mut theirs) = (vec![Vec::new(); contenders.len()], Vec::new());
        for _ in 0..RUNS {
            for ((_, run), figures) in contenders.iter().zip(&mut ours) {
                figures.push(run(emptied(), count));
            }
            theirs.extend(peer(count));
        }
        let theirs = (!theirs.is_empty()).then(|| summary(theirs));
        for ((name, _), (median, text)) in contenders.iter().zip(ours.into_iter().map(summary)) {
            let peer = theirs
                .as_ref()
                .map(|(peer, text)| format!("BullMQ {text:24}{:5.1}x", peer / median));
            println!("{workload:10}{name:12}{text:24}{}", peer.unwrap_or_default());
        }
    }
}

//! A `Consumer` under mixed load for a long time, on each store that is named:
//!
//! `cargo bench --bench consumer_soak --features sqlite,redis,postgres -- SECONDS memory sqlite redis postgres`
//!
//! Each message is sent with a fate, and must meet it exactly once. The run also fails if a message is
//! early, if the consumer reports an error, or if the heap grows.

use std::alloc::System;
use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};
use std::{env, panic, thread};

use futures_lite::future::block_on;
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};
use tickwheel::queue::{
    DeadReason, DeadWatch, DelayQueue, Delivery, Failure, Message, Outcome, QueueBuilder,
    Recurrence,
};
use tickwheel::{Backoff, Missed, Wheel};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

/// The sender adds this many messages in each period, and the series has one occurrence.
const SENDS: usize = 10;
const PERIOD: Duration = Duration::from_millis(200);
const LEASE: Duration = Duration::from_secs(6);
const WAIT: Duration = Duration::from_millis(300);
const SERIES: &str = "series";

type Queue = DelayQueue<String>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fate {
    Acknowledged,
    /// Its handler outlasts the lease, which must be renewed.
    Slow,
    /// This and the next two are acknowledged at their second delivery.
    Retried,
    Panicked,
    Postponed,
    Rejected,
    OutOfAttempts,
    /// Its handler postpones it past its time to live.
    Expired,
    /// It is acknowledged if the cancel comes too late.
    Cancelled,
}

impl Fate {
    fn pick(rng: &mut fastrand::Rng) -> Self {
        match rng.u8(..100) {
            0 => Self::Slow,
            1..5 => Self::Panicked,
            5..15 => Self::Retried,
            15..25 => Self::Postponed,
            25..30 => Self::Rejected,
            30..35 => Self::OutOfAttempts,
            35..40 => Self::Expired,
            40..55 => Self::Cancelled,
            _ => Self::Acknowledged,
        }
    }

    fn dead_reason(self) -> Option<DeadReason> {
        match self {
            Self::Rejected => Some(DeadReason::Rejected),
            Self::OutOfAttempts => Some(DeadReason::OutOfAttempts),
            Self::Expired => Some(DeadReason::Expired),
            _ => None,
        }
    }
}

/// A message that has yet to meet its fate.
struct Open {
    fate: Fate,
    due: Instant,
    deliveries: u32,
}

/// What should be in the queue, kept apart from it.
#[derive(Default)]
struct Books {
    /// By key.
    open: BTreeMap<String, Open>,
    closed: BTreeMap<Fate, u64>,
    last_slot: Option<SystemTime>,
    occurrences: u64,
}

impl Books {
    fn close(&mut self, key: &str, fate: Fate) -> Open {
        *self.closed.entry(fate).or_default() += 1;
        self.open.remove(key).expect("a message ends once")
    }

    /// Returns how long the handler is to take, and its result.
    fn handle(&mut self, delivery: &Delivery<String>) -> (Duration, Result<(), Failure>) {
        if let Some(slot) = delivery.slot() {
            let last = self.last_slot.replace(slot);
            assert!(last.is_none_or(|last| slot == last + PERIOD), "{slot:?} follows {last:?}");
            self.occurrences += 1;
            return (Duration::ZERO, Ok(()));
        }
        let (key, now) = (delivery.key().unwrap(), Instant::now());
        let open = self.open.get_mut(key).expect("a message that has ended does not come again");
        assert!(now >= open.due, "{delivery:?} is early");
        assert_eq!(delivery.header("key"), Some(key));
        (open.due, open.deliveries) = (now + WAIT, open.deliveries + 1);
        let is_free = matches!(open.fate, Fate::Postponed | Fate::Expired);
        assert_eq!(delivery.attempt(), if is_free { 1 } else { open.deliveries });

        let failure = match (open.fate, open.deliveries) {
            (Fate::Panicked, 1) => panic::resume_unwind(Box::new("as planned")),
            (Fate::Retried, 1) | (Fate::OutOfAttempts, _) => "no luck".into(),
            (Fate::Postponed, 1) => Failure::postpone(WAIT),
            (Fate::Expired, _) => Failure::postpone(100 * WAIT),
            (Fate::Rejected, _) => Failure::reject("nonsense"),
            (fate, _) => {
                self.close(key, if fate == Fate::Cancelled { Fate::Acknowledged } else { fate });
                return (if fate == Fate::Slow { LEASE + WAIT } else { Duration::ZERO }, Ok(()));
            }
        };
        (Duration::ZERO, Err(failure))
    }
}

struct Soak {
    queue: Queue,
    books: Mutex<Books>,
}

impl Soak {
    fn books(&self) -> MutexGuard<'_, Books> {
        // The planned panics poison the lock.
        self.books.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns how many messages it sent.
    fn send_until(&self, end: Instant) -> u64 {
        let (mut rng, mut sent, mut to_cancel) = (fastrand::Rng::with_seed(1), 0, VecDeque::new());
        let mut next = Instant::now();
        while next < end {
            let messages = Vec::from_iter((0..SENDS).map(|_| {
                sent += 1;
                let (key, fate) = (sent.to_string(), Fate::pick(&mut rng));
                let delay = Duration::from_millis(rng.u64(..5000));
                let mut message = Message::new("x".repeat(rng.usize(..512))).after(delay);
                match fate {
                    Fate::Expired => message = message.time_to_live(WAIT),
                    Fate::Cancelled => to_cancel.push_back(key.clone()),
                    _ => {}
                }
                let open = Open { fate, due: Instant::now() + delay, deliveries: 0 };
                self.books().open.insert(key.clone(), open);
                message.header("key", &key).key(key)
            }));
            assert!(self.queue.send_batch(messages).iter().all(Result::is_ok));
            // About a second after the send, so that some cancels race with the delivery.
            for key in to_cancel.drain(..to_cancel.len().saturating_sub(SENDS)) {
                if self.queue.cancel_key(&key).unwrap() == Outcome::Done {
                    self.books().close(&key, Fate::Cancelled);
                }
            }
            next += PERIOD;
            thread::sleep(next.saturating_duration_since(Instant::now()));
        }
        sent
    }

    fn watch_until_closed(&self, mut watch: DeadWatch<String>) {
        while let Ok(letter) = watch.recv() {
            let (key, mut books) = (letter.key().unwrap(), self.books());
            let fate = books.open[key].fate;
            assert_eq!(Some(letter.reason()), fate.dead_reason(), "{letter:?}");
            let deliveries = books.close(key, fate).deliveries;
            assert!(fate != Fate::OutOfAttempts || deliveries == 3, "{letter:?}");
        }
    }

    /// Prints ten samples over `length`, and returns the heap's size in each.
    fn sample(&self, name: &str, length: Duration) -> Vec<usize> {
        let start = Instant::now();
        Vec::from_iter((0..10).map(|_| {
            thread::sleep(length / 10);
            let (bytes, stats) = (ALLOCATOR.stats(), self.queue.stats().unwrap());
            let heap = bytes.bytes_allocated - bytes.bytes_deallocated;
            let (secs, live) =
                (start.elapsed().as_secs(), stats.delayed + stats.ready + stats.leased);
            println!("{name}: {secs:4} s, {:5} kB of heap, {live} live messages", heap / 1000);
            heap
        }))
    }
}

/// Ends the threads of a soak, even if a check fails.
struct Closer<'a>(&'a Queue);

impl Drop for Closer<'_> {
    fn drop(&mut self) {
        self.0.close();
    }
}

fn soak(name: &str, length: Duration, open: impl FnOnce(QueueBuilder<String>) -> Queue) {
    let wheel = &Wheel::new();
    let builder = Queue::builder(wheel).lease(LEASE).retry(Backoff::ladder([WAIT; 2]));
    let soak = &Soak { queue: open(builder.max_dead(200)), books: Mutex::default() };
    let (queue, watch) = (&soak.queue, soak.queue.watch_dead());
    let consumer = queue.consumer().concurrency(16).on_error(|error| panic!("{error}"));
    queue.recur(SERIES, String::new(), Recurrence::every(PERIOD).missed(Missed::Burst)).unwrap();

    let (sent, heap) = thread::scope(|scope| {
        let _closer = Closer(queue);
        scope.spawn(|| soak.watch_until_closed(watch));
        // A blocking run and an async one share the messages.
        scope.spawn(|| {
            let handler = |delivery: &Delivery<String>| {
                let (time, result) = soak.books().handle(delivery);
                thread::sleep(time);
                result
            };
            consumer.run(handler).unwrap();
        });
        scope.spawn(|| {
            let run = consumer.run_async(|delivery| async move {
                let (time, result) = soak.books().handle(&delivery);
                wheel.sleep(time).await;
                result
            });
            block_on(run).unwrap();
        });
        let sender = scope.spawn(|| soak.send_until(Instant::now() + length));
        let (heap, sent) = (soak.sample(name, length), sender.join().unwrap());

        let patience = Instant::now() + Duration::from_secs(60);
        while !soak.books().open.is_empty() {
            assert!(Instant::now() < patience, "{:?} never end", soak.books().open.keys());
            thread::sleep(PERIOD);
        }
        assert!(queue.revoke_key(SERIES).unwrap());
        (sent, heap)
    });

    let (books, stats) = (soak.books(), queue.stats().unwrap());
    println!("{name}: {sent} sent = {:?}; {} occurrences", books.closed, books.occurrences);
    let dead = books.closed.iter().filter(|(fate, _)| fate.dead_reason().is_some());
    assert_eq!(books.closed.values().sum::<u64>(), sent);
    assert_eq!(stats.dead + stats.dead_dropped, dead.map(|(_, count)| count).sum::<u64>());
    assert_eq!((stats.delayed, stats.ready, stats.leased), (0, 0, 0));
    assert!(books.occurrences as f64 >= 0.9 * length.div_duration_f64(PERIOD), "the series stalls");
    let [early, late] = [&heap[..5], &heap[5..]].map(|half| *half.iter().max().unwrap());
    assert!(late <= early + early / 4, "the heap grows");
}

fn main() {
    let Some(length) = env::args().find_map(|arg| arg.parse().ok()).map(Duration::from_secs) else {
        return println!("consumer_soak: give it a number of seconds, and the stores");
    };
    // A consumer catches the panics of its handlers and its hook, so a check that fails there is noted.
    static HAS_FAILED: AtomicBool = AtomicBool::new(false);
    let print = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        HAS_FAILED.store(true, Relaxed);
        print(panic);
    }));

    for name in env::args().skip(1).filter(|arg| arg.starts_with(char::is_alphabetic)) {
        match name.as_str() {
            "memory" => soak(&name, length, QueueBuilder::in_memory),
            #[cfg(feature = "sqlite")]
            "sqlite" => {
                let folder = tempfile::tempdir().unwrap();
                let path = folder.path().join("soak.db");
                soak(&name, length, |builder| builder.open_sqlite(path, "soak").unwrap());
            }
            #[cfg(feature = "redis")]
            "redis" => {
                let server = testkit::redis::Server::start("");
                soak(&name, length, |builder| builder.connect_redis(server.url(), "soak").unwrap());
            }
            #[cfg(feature = "postgres")]
            "postgres" => {
                let server = testkit::postgres::Server::start("");
                soak(&name, length, |it| it.connect_postgres(server.url(), "soak").unwrap());
            }
            _ => panic!("there is no store `{name}`, or its feature is off"),
        }
        assert!(!HAS_FAILED.load(Relaxed), "a check has failed");
    }
}

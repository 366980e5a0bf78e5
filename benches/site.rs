//! An empty store of each kind in the build, for the benchmarks that run on all.

#![allow(dead_code, reason = "each benchmark uses a part")]

use std::any::Any;
use std::env;
use std::time::{Duration, Instant};

use tickwheel::Wheel;
use tickwheel::queue::{DelayQueue, Message, QueueBuilder, Store};

pub type Queue = DelayQueue<String>;

pub struct Site {
    pub name: &'static str,
    /// `None` for a queue that is `in_memory`.
    store: Option<Store>,
    /// The bytes that the store takes.
    pub size: Box<dyn Fn() -> u64>,
    _keeps_alive: Box<dyn Any>,
}

/// Whether the command line has this word, or none of its kind.
pub fn is_chosen(word: &str, kind: &[&str]) -> bool {
    let mut given = env::args().filter(|it| kind.contains(&it.as_str())).peekable();
    given.peek().is_none() || given.any(|it| it == word)
}

/// The chosen stores.
pub fn names() -> impl Iterator<Item = &'static str> {
    let all = ["memory", "sqlite", "redis", "postgres"];
    let is_built =
        [true, cfg!(feature = "sqlite"), cfg!(feature = "redis"), cfg!(feature = "postgres")];
    all.into_iter()
        .zip(is_built)
        .filter(move |&(name, is_built)| is_built && is_chosen(name, &all))
        .map(|(name, _)| name)
}

impl Site {
    /// Redis has no persistence, and the others have their defaults.
    pub fn new(name: &'static str) -> Self {
        #[allow(unused_variables, reason = "a build may have no store")]
        let stored = |address: &str, size, kept| {
            let store = Store::builder().timeout(Duration::from_secs(60)).open(address);
            Self { name, store: Some(store.unwrap()), size, _keeps_alive: kept }
        };
        match name {
            #[cfg(feature = "sqlite")]
            "sqlite" => {
                // The temporary folder may be in memory, where a sync is free.
                let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
                let path = folder.path().join("bench.db");
                let address = path.display().to_string();
                stored(&address, Box::new(move || path.metadata().unwrap().len()), Box::new(folder))
            }
            #[cfg(feature = "redis")]
            "redis" => {
                let server = testkit::redis::Server::start("");
                let url = server.tcp_url("");
                let size =
                    move || field(&server.run::<String>(&["INFO", "memory"]), "used_memory:");
                stored(&url, Box::new(size), Box::new(()))
            }
            #[cfg(feature = "postgres")]
            "postgres" => {
                let server = testkit::postgres::Server::start("");
                let url = server.tcp_url("postgres");
                let sql = "SELECT pg_database_size('postgres')";
                let size = move || {
                    testkit::postgres::Session::open(&server.url()).run(sql).parse().unwrap()
                };
                stored(&url, Box::new(size), Box::new(()))
            }
            _ => {
                let size = || {
                    1024 * field(&std::fs::read_to_string("/proc/self/status").unwrap(), "VmRSS:")
                };
                Self { name, store: None, size: Box::new(size), _keeps_alive: Box::new(()) }
            }
        }
    }

    /// A new queue.
    pub fn open(&self, set: impl FnOnce(QueueBuilder<String>) -> QueueBuilder<String>) -> Queue {
        let builder = set(Queue::builder(Wheel::global()));
        match &self.store {
            Some(store) => builder.open(store, &fastrand::u32(..).to_string()).unwrap(),
            None => builder.in_memory(),
        }
    }
}

/// The number after `name`.
fn field(text: &str, name: &str) -> u64 {
    text.split_once(name).unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
}

/// 128 bytes.
pub fn message() -> Message<String> {
    Message::new("x".repeat(128))
}

pub fn fill(queue: &Queue, count: usize, message: impl Fn(usize) -> Message<String>) {
    for first in (0..count).step_by(10_000) {
        let sent = queue.send_batch((first..count.min(first + 10_000)).map(&message));
        assert!(sent.iter().all(Result::is_ok));
    }
}

pub fn micros_each(count: usize, work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64() * 1e6 / count as f64
}

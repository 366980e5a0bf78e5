//! The threads at the far end of the ticker's channel.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{io, mem};

use super::batch::Batch;
use super::job::{Executor, Job};
use super::shard::Shard;
use super::shared::Shared;
use crate::sync::Mutex;
use crate::sync::channel::{self, Receiver, Sender};
use crate::sync::thread::{self, JoinHandle};

/// Who runs the tasks.
#[derive(Clone)]
pub(super) enum Runner {
    Workers(usize),
    /// It is called on a thread of its own, so that it cannot hold up the ticker.
    Executor(Executor),
}

enum Order {
    Run { batch: Batch, tasks: usize },
    Stop,
}

/// The sending end of the channel.
#[derive(Clone)]
pub(super) struct Feed {
    orders: Sender<Order>,
    threads: usize,
}

impl Feed {
    /// Sends as many threads to a shard as it has tasks for. A thread stays until those are gone,
    /// so no task waits while a worker is free, and a million tasks cost a few messages.
    pub(super) fn announce(&self, shard: &Arc<Shard>, tick: u64, tasks: usize) {
        for _ in 0..tasks.min(self.threads) {
            // This fails only after shutdown, which discards the tasks itself.
            _ = self.orders.send(Order::Run { batch: Batch::new(shard, tick), tasks });
        }
    }
}

pub(super) struct Pool {
    pub(super) feed: Feed,
    name: String,
    shared: Arc<Shared>,
    executor: Option<Executor>,
    orders: Receiver<Order>,
    threads: Mutex<Vec<JoinHandle<()>>>,
    /// Spares a look at `threads`.
    is_started: AtomicBool,
}

impl Pool {
    /// A pool with no threads yet.
    pub(super) fn new(name: &str, shared: &Arc<Shared>, runner: &Runner) -> Self {
        let (sender, orders) = channel::unbounded();
        let (threads, executor) = match runner {
            Runner::Workers(count) => (*count, None),
            Runner::Executor(executor) => (1, Some(Arc::clone(executor))),
        };
        Self {
            feed: Feed { orders: sender, threads },
            name: name.to_owned(),
            shared: Arc::clone(shared),
            executor,
            orders,
            threads: Mutex::default(),
            is_started: AtomicBool::new(false),
        }
    }

    #[inline]
    pub(super) fn is_started(&self) -> bool {
        self.is_started.load(Relaxed)
    }

    /// Spawns the threads that are missing.
    #[cold]
    pub(super) fn start(&self) -> io::Result<()> {
        let mut threads = self.threads.lock();
        for number in threads.len()..self.feed.threads {
            let (shared, orders, executor) =
                (Arc::clone(&self.shared), self.orders.clone(), self.executor.clone());
            let thread = thread::Builder::new().name(format!("{}-{number}", self.name));
            threads.push(thread.spawn(move || work(&shared, &orders, executor.as_ref()))?);
        }
        self.is_started.store(true, Relaxed);
        Ok(())
    }

    pub(super) fn stop(&self) {
        for _ in 0..self.feed.threads {
            _ = self.feed.orders.send(Order::Stop);
        }
    }

    pub(super) fn stop_and_join(&self) {
        self.stop();
        let threads = mem::take(&mut *self.threads.lock());
        // The caller's executor may block until the very thread that shuts down serves it.
        if self.executor.is_none() {
            threads.into_iter().for_each(|thread| _ = thread.join());
        }
    }
}

fn work(shared: &Shared, orders: &Receiver<Order>, executor: Option<&Executor>) {
    shared.activity.adopt_thread();
    while let Ok(Order::Run { batch, tasks }) = orders.recv() {
        let Some(executor) = executor else {
            batch.run_all();
            continue;
        };
        for _ in (0..tasks).take_while(|_| !batch.shard.is_closed()) {
            let job = Job(Some(Batch::new(&batch.shard, batch.tick)));
            shared.panics.run(|| executor(job));
        }
    }
}

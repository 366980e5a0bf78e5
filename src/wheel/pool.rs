//! The threads at the far end of the ticker's channel.

use std::sync::Arc;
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
    /// Those that shutdown joins.
    threads: Mutex<Vec<JoinHandle<()>>>,
}

impl Pool {
    pub(super) fn spawn(name: &str, shared: &Arc<Shared>, runner: &Runner) -> io::Result<Self> {
        let (orders, receiver) = channel::unbounded();
        let (threads, executor) = match runner {
            Runner::Workers(count) => (*count, None),
            Runner::Executor(executor) => (1, Some(executor)),
        };
        let pool = Self { feed: Feed { orders, threads }, threads: Mutex::default() };
        for number in 0..threads {
            let (shared, orders, executor) =
                (Arc::clone(shared), receiver.clone(), executor.cloned());
            let thread = thread::Builder::new()
                .name(format!("{name}-{number}"))
                .spawn(move || work(&shared, &orders, executor.as_ref()))
                .inspect_err(|_| pool.stop_and_join())?;
            // The caller's executor may block until the very thread that shuts down serves it.
            if matches!(runner, Runner::Workers(_)) {
                pool.threads.lock().push(thread);
            }
        }
        Ok(pool)
    }

    pub(super) fn stop(&self) {
        for _ in 0..self.feed.threads {
            _ = self.feed.orders.send(Order::Stop);
        }
    }

    pub(super) fn stop_and_join(&self) {
        self.stop();
        let threads = mem::take(&mut *self.threads.lock());
        threads.into_iter().for_each(|thread| _ = thread.join());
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

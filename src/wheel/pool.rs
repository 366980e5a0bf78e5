//! The ticker's channel, and the threads at its far end.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{io, mem};

use super::job::{Executor, Job};
use super::runs::{Call, DueTasks};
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

enum Summons {
    Answer(Call),
    Stop,
}

/// The sending end of the channel.
#[derive(Clone)]
pub(super) struct Feed {
    summonses: Sender<Summons>,
    threads: usize,
    tasks: Arc<DueTasks>,
    executor: Option<Arc<Foreign>>,
}

/// The caller's executor, and the jobs that it has yet to be given.
struct Foreign {
    executor: Executor,
    jobs_owed: Mutex<usize>,
}

impl Feed {
    /// Calls a thread for each of `count` tasks that the board has just gained.
    ///
    /// A thread stays until no task is due, and one that has yet to take its call will see these
    /// tasks too. So the channel never needs more calls than there are threads.
    pub(super) fn announce(&self, count: usize) {
        if count == 0 {
            return;
        }
        if let Some(foreign) = &self.executor {
            *foreign.jobs_owed.lock() += count;
        }
        for _ in 0..count.min(self.threads.saturating_sub(self.summonses.len())) {
            // This fails only after shutdown, which discards the tasks itself.
            _ = self.summonses.send(Summons::Answer(Call::new(&self.tasks)));
        }
    }
}

pub(super) struct Pool {
    pub(super) feed: Feed,
    pub(super) name: String,
    summonses: Receiver<Summons>,
    threads: Mutex<Vec<JoinHandle<()>>>,
    /// Spares a look at `threads`.
    is_started: AtomicBool,
}

impl Pool {
    /// A pool with no threads yet.
    pub(super) fn new(name: &str, tasks: DueTasks, runner: Runner) -> Self {
        let (sender, summonses) = channel::unbounded();
        let (threads, executor) = match runner {
            Runner::Workers(count) => (count, None),
            Runner::Executor(executor) => {
                (1, Some(Arc::new(Foreign { executor, jobs_owed: Mutex::new(0) })))
            }
        };
        Self {
            feed: Feed { summonses: sender, threads, tasks: Arc::new(tasks), executor },
            name: name.to_owned(),
            summonses,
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
            let (tasks, summonses) = (Arc::clone(&self.feed.tasks), self.summonses.clone());
            let executor = self.feed.executor.clone();
            let thread = thread::Builder::new().name(format!("{}-{number}", self.name));
            threads.push(thread.spawn(move || work(&tasks, &summonses, executor.as_deref()))?);
        }
        self.is_started.store(true, Relaxed);
        Ok(())
    }

    pub(super) fn stop(&self) {
        for _ in 0..self.feed.threads {
            _ = self.feed.summonses.send(Summons::Stop);
        }
    }

    pub(super) fn stop_and_join(&self) {
        self.stop();
        let threads = mem::take(&mut *self.threads.lock());
        // The caller's executor may block until the very thread that shuts down serves it.
        if self.feed.executor.is_none() {
            threads.into_iter().for_each(|thread| _ = thread.join());
        }
    }
}

fn work(tasks: &Arc<DueTasks>, summonses: &Receiver<Summons>, foreign: Option<&Foreign>) {
    let common = &tasks.common;
    common.activity.adopt_thread();
    while let Ok(Summons::Answer(_call)) = summonses.recv() {
        let Some(Foreign { executor, jobs_owed }) = foreign else {
            tasks.run_all();
            continue;
        };
        let owed = mem::take(&mut *jobs_owed.lock());
        for _ in (0..owed).take_while(|_| !common.activity.is_closed()) {
            let job = Job(Some(Call::new(tasks)));
            common.panics.run(|| executor(job));
        }
    }
}

#[cfg(all(test, not(tickwheel_loom)))]
mod tests {
    use std::thread;
    use std::time::Duration;

    use super::*;
    use crate::{ManualClock, Wheel};

    #[test]
    fn the_channel_does_not_grow_while_nobody_reads_it() {
        for builder in [Wheel::builder().workers(1), Wheel::builder().executor(Job::run)] {
            let clock = ManualClock::new();
            let wheel = builder.clock(&clock).build().unwrap();
            let ((started, has_started), (gate, opened)) =
                (channel::unbounded(), channel::unbounded::<()>());
            let block = move || _ = (started.send(()), opened.recv());
            wheel.schedule(Duration::ZERO, block).unwrap();
            has_started.recv().unwrap();

            let (ran, runs) = channel::unbounded();
            for first in 1..=2 {
                let schedule = |due| {
                    let ran = ran.clone();
                    wheel.schedule(Duration::from_millis(due), move || ran.send(due).unwrap())
                };
                let every_other = || (first..=1_000).step_by(2).all(|due| schedule(due).is_ok());
                assert!(thread::scope(|scope| scope.spawn(every_other).join().unwrap()));
            }
            clock.jump(Duration::from_secs(1));
            wheel.works.common.alarm.wait_for_rest(wheel.clock());
            assert_eq!((wheel.stats().due, wheel.works.pool.summonses.len()), (1_000, 1));

            drop(gate);
            clock.advance(Duration::ZERO);
            assert!(runs.try_iter().eq(1..=1_000));
        }
    }
}

//! Owns a wheel's shards and threads, from start to shutdown.

use std::cell::Cell;
use std::io;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use super::common::Common;
use super::pool::{Pool, Runner};
use super::runs::DueTasks;
use super::shard::{Phase, Shard};
use super::ticker::{Tether, Ticker};
use crate::clock::{Driven, NEVER};
use crate::sync::per_thread;

/// What a shutdown did.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ShutdownReport {
    /// The tasks that were dropped without running. A series with runs to come counts once. Of
    /// several calls, only one reports a given task.
    pub discarded: usize,
}

pub(super) struct Works {
    pub(super) common: Arc<Common>,
    /// A power of two of them.
    pub(super) shards: Box<[Arc<Shard>]>,
    pub(super) tethers: Vec<Arc<Tether>>,
    pub(super) pool: Pool,
    ticker: Arc<Ticker>,
}

impl Works {
    /// Starts the ticker. The workers wait for [`Pool::start`].
    pub(super) fn start(
        name: &str,
        common: Common,
        shards: usize,
        runner: Runner,
    ) -> io::Result<Self> {
        let common = Arc::new(common);
        let shards: Box<[_]> =
            (0..shards).map(|index| Arc::new(Shard::new(Arc::clone(&common), index))).collect();
        let pool = Pool::new(name, DueTasks::new(&common, &shards), runner);
        let ticker = Ticker::spawn(name, &common, &shards, pool.feed.clone())?;
        let ticker = Arc::new(ticker);
        let tether =
            |shard: &Arc<Shard>| Tether { shard: Arc::clone(shard), _ticker: Arc::clone(&ticker) };
        let tethers = shards.iter().map(tether).map(Arc::new).collect();
        if let Some(clock) = common.clock.manual() {
            let timers = shards.iter().map(|shard| Arc::downgrade(shard) as _).collect();
            clock.drive(Arc::downgrade(&(Arc::clone(&common) as Arc<dyn Driven>)), timers);
        }
        Ok(Self { common, shards, tethers, pool, ticker })
    }

    /// The calling thread's shard. It never changes, which keeps that thread's tasks in order.
    #[inline]
    pub(super) fn shard_index(&self) -> usize {
        thread_number() & (self.shards.len() - 1)
    }

    pub(super) fn shutdown(&self) -> ShutdownReport {
        self.enter(Phase::Closed);
        self.common.activity.close();
        if self.common.activity.is_caller() {
            self.pool.stop();
        } else {
            self.pool.stop_and_join();
        }
        self.report()
    }

    pub(super) fn shutdown_with_grace(&self, grace: Duration) -> ShutdownReport {
        let clock = &self.common.clock;
        self.enter(Phase::Grace(clock.deadline_after(grace).min(NEVER - 1)));
        if self.common.activity.is_caller() {
            // The tasks to come may need this very thread.
            return self.report();
        }
        if let Some(manual) = clock.manual() {
            let grace = grace.saturating_add(clock.tick_length());
            manual.advance_until(grace, || self.shards.iter().all(|shard| shard.is_empty()));
        }
        self.shards.iter().for_each(|shard| shard.wait_until_empty());
        self.shutdown()
    }

    /// Every shard refuses tasks before any destructor gets the chance to schedule one.
    fn enter(&self, phase: Phase) {
        self.shards.iter().for_each(|shard| shard.enter(phase));
        self.shards.iter().for_each(|shard| shard.sweep());
    }

    fn report(&self) -> ShutdownReport {
        let discarded = self.shards.iter().map(|shard| shard.take_unreported()).sum();
        ShutdownReport { discarded }
    }
}

impl Drop for Works {
    fn drop(&mut self) {
        self.shutdown();
        self.tethers.clear();
        // If a sleep still holds the ticker, the last one to go stops it. And a waker that is being
        // called may need a lock that this thread holds, so only a ticker that has none is joined.
        let may_join =
            !self.common.activity.is_caller() && !self.shards.iter().any(|shard| shard.has_woken());
        if let Some(ticker) = Arc::get_mut(&mut self.ticker).filter(|_| may_join) {
            ticker.stop_and_join();
        }
    }
}

/// Numbers threads in order of first use, so that those of a pool land on different shards.
#[inline]
fn thread_number() -> usize {
    per_thread! {
        static NUMBER: Cell<Option<NonZeroUsize>> = const { Cell::new(None) };
    }
    NUMBER.with(|number| {
        if number.get().is_none() {
            number.set(NonZeroUsize::new(next_thread_number()));
        }
        number.get().map_or(0, NonZeroUsize::get)
    })
}

#[cold]
fn next_thread_number() -> usize {
    #[cfg(not(tickwheel_loom))]
    static NEXT: AtomicUsize = AtomicUsize::new(1);
    // A model must take the same course in each of its executions.
    #[cfg(tickwheel_loom)]
    loom::lazy_static!(static ref NEXT: AtomicUsize = AtomicUsize::new(1););
    NEXT.fetch_add(1, Relaxed)
}

#[cfg(all(test, not(tickwheel_loom)))]
mod tests {
    use std::collections::HashSet;
    use std::thread;

    #[test]
    fn threads_keep_to_shards_of_their_own() {
        let wheel = crate::Wheel::new();
        let look_twice = || [wheel.works.shard_index(), wheel.works.shard_index()];
        let on_new_thread = |_| thread::scope(|scope| scope.spawn(look_twice).join().unwrap());
        let seen: HashSet<_> = (0..8).map(on_new_thread).collect();
        assert!(seen.len() == 8 && seen.iter().all(|[first, second]| first == second), "{seen:?}");
    }
}

//! What the ticker can know of a shard without its lock.
//!
//! A thread can be preempted while it holds the lock, and for a second if its priority is low. Tasks
//! start in order of tick across shards, so the ticker may pass such a shard by only as far as its
//! *floor*: no task that the shard has yet to announce is due before that tick.
//!
//! The floor is written under the lock. A call lowers it before it returns, and until then its task has
//! no place in the order. It is raised at each visit, and by some of the cancels and resets.

use std::sync::atomic::Ordering::Relaxed;

use super::{Shard, State};
use crate::clock::NEVER;
use crate::sync::AtomicU64;

/// One in this many cancels and resets raises the floor, which costs about as much as a cancel.
const RAISED_EVERY: u8 = 64;

pub(super) struct Floor(AtomicU64);

impl Floor {
    pub(super) fn new() -> Self {
        Self(AtomicU64::new(NEVER))
    }

    #[inline]
    pub(super) fn lower(&self, deadline: u64) {
        if deadline < self.0.load(Relaxed) {
            self.0.store(deadline, Relaxed);
        }
    }
}

impl Shard {
    pub(in crate::wheel) fn floor(&self) -> u64 {
        self.floor.0.load(Relaxed)
    }

    #[inline]
    pub(super) fn raise_floor_at_times(&self, state: &mut State) {
        state.departures = state.departures.wrapping_add(1);
        if state.departures % RAISED_EVERY == 0 {
            self.raise_floor(state);
        }
    }

    #[inline(never)]
    pub(super) fn raise_floor(&self, state: &State) {
        let layout = state.tasks.layout();
        if layout.unreported_arrivals() == 0 {
            self.floor.0.store(layout.floor(), Relaxed);
        }
    }
}

#[cfg(all(test, not(tickwheel_loom)))]
mod tests {
    use std::sync::mpsc;
    use std::time::Duration;

    use crate::wheel::task::Inline;
    use crate::{ManualClock, Wheel};

    #[test]
    fn a_locked_shard_holds_up_only_the_tasks_that_must_follow_its_own() {
        let (clock, (done, runs)) = (ManualClock::new(), mpsc::channel());
        let wheel = Wheel::builder().workers(1).clock(&clock).build().unwrap();
        let schedule = |shard: usize, due| {
            let done = done.clone();
            let task = Inline(move || done.send(due).unwrap());
            wheel.works.shards[shard].schedule(due, task).unwrap()
        };
        let next_run = || runs.recv_timeout(Duration::from_secs(60)).unwrap();
        // These leave the alarm set for a task that is gone.
        (0..super::RAISED_EVERY).for_each(|_| assert!(schedule(0, 1).cancel()));
        let _handles = [(1, 2), (1, 4), (0, 5), (1, 6)].map(|(shard, due)| schedule(shard, due));

        let preempted = wheel.works.shards[0].lock();
        clock.jump(Duration::from_millis(10));
        assert_eq!([next_run(), next_run()], [2, 4]);
        assert_eq!(wheel.works.shards[1].pending(), 1);
        drop(preempted);
        assert_eq!([next_run(), next_run()], [5, 6]);
    }
}

//! The wake protocol: how shards tell the ticker when they need it.
//!
//! The alarm keeps, for each shard, the tick by which the ticker must visit it. A shard changes its
//! entry only while it holds its own lock, so the entry is never later than the shard's timers need.
//! The ticker reads the entries and goes to sleep under the alarm's lock, so a change is either seen
//! before the sleep or interrupts it. No wake-up can be lost, and none is needed for a timer that is
//! later than one already announced.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::clock::{Clock, NEVER, Rest};
use crate::sync::{Condvar, Mutex};

/// Shards that need a visit, as (tick, shard), earliest first.
pub(super) type Visits = BinaryHeap<Reverse<(u64, usize)>>;

pub(super) struct Alarm {
    state: Mutex<State>,
    /// The ticker waits here.
    ring: Condvar,
    /// A manual clock waits here for the ticker to sleep.
    resting: Condvar,
}

struct State {
    armed: Box<[u64]>,
    /// `None` while the ticker is awake, or has been told to wake.
    asleep_until: Option<u64>,
    stopped: bool,
    wakeups: u64,
}

impl Alarm {
    pub(super) fn new(shards: usize) -> Self {
        Self {
            state: Mutex::new(State {
                armed: vec![NEVER; shards].into(),
                asleep_until: None,
                stopped: false,
                wakeups: 0,
            }),
            ring: Condvar::default(),
            resting: Condvar::default(),
        }
    }

    /// Asks for a visit to `shard` by `tick`. The caller holds that shard's lock.
    pub(super) fn arm(&self, shard: usize, tick: u64) {
        let mut state = self.state.lock();
        state.armed[shard] = tick;
        if state.asleep_until.take_if(|until| tick < *until).is_some() {
            self.ring.notify_one();
        }
    }

    /// Sleeps until some shards need a visit, and lists them. Returns the tick, or `None` to stop.
    pub(super) fn wait(&self, clock: &Clock, visits: &mut Visits) -> Option<u64> {
        let mut state = self.state.lock();
        while !state.stopped {
            let now = clock.tick();
            let next = state.armed.iter().copied().min().unwrap_or(NEVER);
            if next <= now {
                let due = state.armed.iter().zip(0..).filter(|(tick, _)| **tick <= now);
                visits.extend(due.map(|(&tick, shard)| Reverse((tick, shard))));
                return Some(now);
            }
            state.asleep_until = Some(next);
            self.resting.notify_all();
            match clock.instant_of(next).filter(|_| clock.manual().is_none()) {
                Some(instant) => _ = self.ring.wait_until(&mut state, instant),
                None => self.ring.wait(&mut state),
            }
            state.asleep_until = None;
            state.wakeups += 1;
        }
        None
    }

    pub(super) fn stop(&self) {
        self.state.lock().stopped = true;
        self.ring.notify_one();
        self.resting.notify_all();
    }

    pub(super) fn wakeups(&self) -> u64 {
        self.state.lock().wakeups
    }

    /// Stands in for the timeout that a manual clock does not have.
    pub(super) fn time_moved(&self, clock: &Clock) {
        let mut state = self.state.lock();
        if state.asleep_until.take_if(|until| *until <= clock.tick()).is_some() {
            self.ring.notify_one();
        }
    }

    /// Waits until the ticker sleeps with nothing due. Returns `None` once it has stopped.
    pub(super) fn wait_for_rest(&self, clock: &Clock) -> Option<Rest> {
        let mut state = self.state.lock();
        while !state.stopped {
            if let Some(until) = state.asleep_until.filter(|&until| until > clock.tick()) {
                let (wakeups, until) = (state.wakeups, clock.instant_of(until));
                return Some(Rest { wakeups, until });
            }
            self.resting.wait(&mut state);
        }
        None
    }
}

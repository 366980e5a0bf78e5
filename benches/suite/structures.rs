//! Timer data structures behind one interface. A tick is a millisecond.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use hierarchical_hash_wheel_timer::wheels::Skip;
use hierarchical_hash_wheel_timer::wheels::cancellable::{
    CancellableTimerEntry, QuadWheelWithOverflow,
};
use tickwheel::RawWheel;
use tokio::runtime::{Builder, Runtime};
use tokio_util::time::{DelayQueue, delay_queue};

use super::{OURS, millis};

pub trait Structure {
    const NAME: &'static str;
    type Key;

    fn new() -> Self;
    fn insert(&mut self, deadline: u64, value: u64) -> Self::Key;
    fn cancel(&mut self, key: Self::Key);
    /// Moves to `now`, and appends the values that are due.
    fn expire(&mut self, now: u64, due: &mut Vec<u64>);
    fn next_wake(&mut self) -> u64;

    /// Inserts a timer that will not be cancelled.
    fn insert_detached(&mut self, deadline: u64, value: u64) {
        self.insert(deadline, value);
    }
}

pub struct Raw(RawWheel<u64>);

impl Structure for Raw {
    const NAME: &'static str = OURS;
    type Key = tickwheel::Key;

    fn new() -> Self {
        Self(RawWheel::new())
    }

    fn insert(&mut self, deadline: u64, value: u64) -> Self::Key {
        self.0.insert(deadline, value)
    }

    fn cancel(&mut self, key: Self::Key) {
        self.0.remove(key).unwrap();
    }

    fn expire(&mut self, now: u64, due: &mut Vec<u64>) {
        self.0.advance(now);
        while let Some(value) = self.0.pop() {
            due.push(value);
        }
    }

    fn next_wake(&mut self) -> u64 {
        self.0.next_wake().unwrap()
    }
}

pub struct Nexus(nexus_timer::Wheel<u64>, Instant);

impl Structure for Nexus {
    const NAME: &'static str = "nexus-timer";
    type Key = nexus_timer::TimerHandle<u64>;

    fn new() -> Self {
        let start = Instant::now();
        Self(nexus_timer::Wheel::unbounded(4_096, start), start)
    }

    fn insert(&mut self, deadline: u64, value: u64) -> Self::Key {
        self.0.schedule(self.1 + millis(deadline), value)
    }

    fn insert_detached(&mut self, deadline: u64, value: u64) {
        self.0.schedule_forget(self.1 + millis(deadline), value);
    }

    fn cancel(&mut self, key: Self::Key) {
        self.0.cancel(key).unwrap();
    }

    fn expire(&mut self, now: u64, due: &mut Vec<u64>) {
        self.0.poll_and_rebalance(self.1 + millis(now), due);
    }

    fn next_wake(&mut self) -> u64 {
        (self.0.next_deadline().unwrap() - self.1).as_millis() as u64
    }
}

/// It fires only by the timer of a runtime, so each step includes moving that runtime's paused clock.
pub struct TokioUtil {
    queue: DelayQueue<u64>,
    runtime: &'static Runtime,
    start: tokio::time::Instant,
    now: u64,
    _inside: tokio::runtime::EnterGuard<'static>,
}

impl Structure for TokioUtil {
    const NAME: &'static str = "tokio-util";
    type Key = delay_queue::Key;

    fn new() -> Self {
        let runtime = Builder::new_current_thread().enable_time().start_paused(true).build();
        let runtime = Box::leak(Box::new(runtime.unwrap()));
        let _inside = runtime.enter();
        Self {
            queue: DelayQueue::new(),
            runtime,
            start: tokio::time::Instant::now(),
            now: 0,
            _inside,
        }
    }

    fn insert(&mut self, deadline: u64, value: u64) -> Self::Key {
        self.queue.insert_at(value, self.start + millis(deadline))
    }

    fn cancel(&mut self, key: Self::Key) {
        self.queue.remove(&key);
    }

    fn expire(&mut self, now: u64, due: &mut Vec<u64>) {
        self.runtime.block_on(tokio::time::advance(millis(now - self.now)));
        self.now = now;
        let mut cx = Context::from_waker(Waker::noop());
        while let Poll::Ready(Some(expired)) = self.queue.poll_expired(&mut cx) {
            due.push(expired.into_inner());
        }
    }

    fn next_wake(&mut self) -> u64 {
        (self.queue.deadline(&self.queue.peek().unwrap()) - self.start).as_millis() as u64
    }
}

pub struct HashWheel {
    wheel: QuadWheelWithOverflow<Entry>,
    now: u64,
    next_id: u64,
}

#[derive(Debug)]
struct Entry {
    id: u64,
    value: u64,
}

impl CancellableTimerEntry for Entry {
    type Id = u64;

    fn id(&self) -> &u64 {
        &self.id
    }
}

impl Structure for HashWheel {
    const NAME: &'static str = "hash_wheel_timer";
    type Key = u64;

    fn new() -> Self {
        Self { wheel: QuadWheelWithOverflow::new(), now: 0, next_id: 0 }
    }

    fn insert(&mut self, deadline: u64, value: u64) -> u64 {
        self.next_id += 1;
        let entry = Rc::new(Entry { id: self.next_id, value });
        self.wheel.insert_ref_with_delay(entry, millis(deadline - self.now)).unwrap();
        self.next_id
    }

    fn cancel(&mut self, key: u64) {
        self.wheel.cancel(&key).unwrap();
    }

    fn expire(&mut self, now: u64, due: &mut Vec<u64>) {
        // The caller leaps no further than `next_wake`, which allows the skip.
        if now > self.now + 1 {
            self.wheel.skip((now - self.now - 1) as u32);
        }
        self.now = now;
        due.extend(self.wheel.tick().iter().map(|entry| entry.value));
    }

    fn next_wake(&mut self) -> u64 {
        match self.wheel.can_skip() {
            Skip::Millis(idle) => self.now + u64::from(idle) + 1,
            Skip::None | Skip::Empty => self.now + 1,
        }
    }
}

pub struct Tree(BTreeMap<(u64, u64), u64>, u64);

impl Structure for Tree {
    const NAME: &'static str = "BTreeMap";
    type Key = (u64, u64);

    fn new() -> Self {
        Self(BTreeMap::new(), 0)
    }

    fn insert(&mut self, deadline: u64, value: u64) -> Self::Key {
        self.1 += 1;
        self.0.insert((deadline, self.1), value);
        (deadline, self.1)
    }

    fn cancel(&mut self, key: Self::Key) {
        self.0.remove(&key).unwrap();
    }

    fn expire(&mut self, now: u64, due: &mut Vec<u64>) {
        while let Some(first) = self.0.first_entry().filter(|first| first.key().0 <= now) {
            due.push(first.remove());
        }
    }

    fn next_wake(&mut self) -> u64 {
        self.0.first_key_value().unwrap().0.0
    }
}

/// The least that can be called a timer: it cannot cancel, and ties come in no set order.
pub struct Heap(BinaryHeap<Reverse<(u64, u64)>>);

impl Structure for Heap {
    const NAME: &'static str = "BinaryHeap";
    type Key = ();

    fn new() -> Self {
        Self(BinaryHeap::new())
    }

    fn insert(&mut self, deadline: u64, value: u64) {
        self.0.push(Reverse((deadline, value)));
    }

    fn cancel(&mut self, (): ()) {
        unreachable!("a heap enters no workload that cancels");
    }

    fn expire(&mut self, now: u64, due: &mut Vec<u64>) {
        while self.0.peek().is_some_and(|first| first.0.0 <= now) {
            due.extend(self.0.pop().map(|first| first.0.1));
        }
    }

    fn next_wake(&mut self) -> u64 {
        self.0.peek().unwrap().0.0
    }
}

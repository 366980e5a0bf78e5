//! What a consumer knows of an attempt under way, and its handler can see: the lease, the time limit
//! and a stop.

use std::fmt;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Waker};
use std::time::{Duration, Instant};

use slab::Slab;

use crate::sync::{AtomicBool, Mutex};
use crate::{Sleep, Wheel};

/// Why a [`Consumer`](super::Consumer)'s handler may want to return early, from
/// [`Delivery::interruption`](super::Delivery::interruption). If several apply, the first in this list is given.
///
/// ```
/// # use std::time::Duration;
/// # use tickwheel::{Wheel, queue::{DelayQueue, Interruption, Message, QueueError}};
/// # let queue = DelayQueue::builder(&Wheel::new()).in_memory();
/// # queue.send(Message::new("first line\nsecond line"))?;
/// let consumer = queue.consumer();
/// consumer.run(|delivery| {
///     consumer.stop(Duration::from_secs(60)); // A service would do this on a signal.
///     assert_eq!(delivery.interruption(), Some(Interruption::Stopping));
///     for line in delivery.payload().lines() {
///         delivery.checkpoint()?; // Returns only once the grace is over.
///         println!("importing {line}");
///     }
///     Ok(())
/// })?;
/// assert!(queue.list(None, 1)?.items.is_empty());
/// # Ok::<(), QueueError>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Interruption {
    /// The message was [revoked](super::DelayQueue::revoke). The handler's result is ignored.
    Revoked,
    /// The lease could not be renewed in time, so the message may be with another consumer.
    LeaseLost,
    /// The attempt has reached its [`time_limit`](super::Consumer::time_limit).
    TimeUp,
    /// The consumer was stopped, and the grace is over. A retry now costs no attempt.
    GraceOver,
    /// The consumer was stopped or its queue closed. The handler still has time to finish.
    Stopping,
}

impl fmt::Display for Interruption {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Revoked => "the message was revoked",
            Self::LeaseLost => "the lease was lost",
            Self::TimeUp => "the handler reached its time limit",
            Self::GraceOver => "the consumer's grace is over",
            Self::Stopping => "the consumer is stopping",
        })
    }
}

impl std::error::Error for Interruption {}

/// A time on the wheel's clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Deadline {
    At(Instant),
    Never,
}

impl Deadline {
    pub(super) fn after(start: Instant, span: Duration) -> Self {
        start.checked_add(span).map_or(Self::Never, Self::At)
    }

    pub(super) fn has_come(self, now: Instant) -> bool {
        self <= Self::At(now)
    }

    pub(super) fn sleep(self, wheel: &Wheel) -> Option<Sleep> {
        match self {
            Self::At(instant) => Some(wheel.sleep_until(instant)),
            Self::Never => None,
        }
    }
}

/// Time that the store has granted. It counts from before the request, because the answer may be late.
#[derive(Clone, Copy)]
pub(super) struct Term {
    pub(super) asked: Instant,
    pub(super) span: Duration,
}

impl Term {
    pub(super) fn end(self) -> Deadline {
        Deadline::after(self.asked, self.span)
    }

    pub(super) fn at_least(self, span: Duration) -> Self {
        Self { span: self.span.max(span), ..self }
    }
}

/// Whether the timer has just come due, in which case it is taken. Otherwise it will wake the task.
pub(super) fn has_rung(timer: &mut Option<Sleep>, cx: &Context<'_>) -> bool {
    timer.take_if(|sleep| sleep.poll_deadline(cx).is_ready()).is_some()
}

/// Stops a consumer and its clones, or all consumers of a queue, for good.
#[derive(Default)]
pub(super) struct StopSwitch {
    grace_ends: Mutex<Option<Deadline>>,
    listeners: Mutex<Slab<Waker>>,
}

impl StopSwitch {
    /// A second call can only shorten the grace.
    pub(super) fn throw(&self, grace_ends: Deadline) {
        let mut known = self.grace_ends.lock();
        *known = Some(grace_ends.min(known.unwrap_or(Deadline::Never)));
        drop(known);
        self.listeners.lock().iter().for_each(|(_, listener)| listener.wake_by_ref());
    }

    /// `None` until the switch is thrown.
    pub(super) fn grace_ends(&self) -> Option<Deadline> {
        *self.grace_ends.lock()
    }

    /// Wakes `listener` when the switch is thrown, until the key that this returns is forgotten. It is
    /// woken under a lock, so it must not be an executor's waker.
    fn listen(&self, listener: Waker) -> usize {
        self.listeners.lock().insert(listener)
    }

    fn forget(&self, key: usize) {
        self.listeners.lock().remove(key);
    }
}

/// The switches that stop a run: its consumer's and its store's.
pub(super) struct Switches(pub(super) [Arc<StopSwitch>; 2]);

impl Switches {
    /// The sooner of the two. `None` until either is thrown.
    pub(super) fn grace_ends(&self) -> Option<Deadline> {
        self.0.iter().filter_map(|switch| switch.grace_ends()).min()
    }

    pub(super) fn listen(&self, listener: &Waker) -> [usize; 2] {
        self.0.each_ref().map(|switch| switch.listen(listener.clone()))
    }

    pub(super) fn forget(&self, keys: [usize; 2]) {
        self.0.iter().zip(keys).for_each(|(switch, key)| switch.forget(key));
    }
}

/// The part of a delivery that its consumer keeps up to date.
pub(super) struct Supervision {
    /// Set when the handler starts.
    time_up: OnceLock<Deadline>,
    switches: Arc<Switches>,
    tenure: Mutex<Tenure>,
    has_ended: AtomicBool,
    /// The store's `time_locked_out` when the lease began.
    pub(super) locked_out: Duration,
}

/// What this process knows of a lease.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Tenure {
    /// The lease holds until this time, and perhaps a little longer.
    Until(Deadline),
    Revoked,
    Lost,
}

impl Supervision {
    pub(super) fn new(lease: Term, switches: Arc<Switches>, locked_out: Duration) -> Self {
        let tenure = Mutex::new(Tenure::Until(lease.end()));
        Self {
            time_up: OnceLock::new(),
            switches,
            tenure,
            has_ended: AtomicBool::new(false),
            locked_out,
        }
    }

    pub(super) fn start(&self, time_up: Deadline) {
        _ = self.time_up.set(time_up);
    }

    pub(super) fn time_up(&self) -> Deadline {
        self.time_up.get().copied().unwrap_or(Deadline::Never)
    }

    /// Call this before the verdict is submitted, so that a renewal which follows that is ignored.
    pub(super) fn end(&self) {
        self.has_ended.store(true, SeqCst);
    }

    pub(super) fn has_ended(&self) -> bool {
        self.has_ended.load(SeqCst)
    }

    pub(super) fn wants_renewal(&self, now: Instant) -> bool {
        matches!(self.tenure(), Tenure::Until(_))
            && !self.has_ended()
            && !self.time_up().has_come(now)
    }

    pub(super) fn tenure(&self) -> Tenure {
        *self.tenure.lock()
    }

    pub(super) fn may_hold(&self, now: Instant) -> bool {
        matches!(self.tenure(), Tenure::Until(end) if !end.has_come(now))
    }

    /// Records what the store said of the lease. It never gets shorter, and once gone it stays gone.
    pub(super) fn learn(&self, news: Tenure) {
        let mut tenure = self.tenure.lock();
        *tenure = match (*tenure, news) {
            (Tenure::Until(known), Tenure::Until(end)) => Tenure::Until(known.max(end)),
            (Tenure::Until(_), gone) | (gone, _) => gone,
        };
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.switches.grace_ends().is_some()
    }

    pub(super) fn is_past_grace(&self, now: Instant) -> bool {
        self.switches.grace_ends().is_some_and(|end| end.has_come(now))
    }

    pub(super) fn interruption(&self, now: Instant, may_hold: bool) -> Option<Interruption> {
        match self.tenure() {
            Tenure::Revoked => Some(Interruption::Revoked),
            _ if !may_hold => Some(Interruption::LeaseLost),
            _ if self.time_up().has_come(now) => Some(Interruption::TimeUp),
            _ if self.is_past_grace(now) => Some(Interruption::GraceOver),
            _ => self.switches.grace_ends().map(|_| Interruption::Stopping),
        }
    }
}

//! A leased message, and the ways to settle it.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant, SystemTime};

use pollster::block_on;

use super::hub::{Caller, Hub};
use super::rules::life::Event;
use super::store::{Act, Acted, Reply};
use super::supervision::{Interruption, Supervision, Tenure, Term};
use super::types::{Record, error_text, record_getters, time};
use super::{DeadReason, MessageId, QueueError};

const DROPPED: &str = "the delivery was dropped";

/// One attempt at a message, with a lease that keeps the message from other consumers.
///
/// Settle it with [`ack`](Self::ack), [`retry`](Self::retry), [`retry_after`](Self::retry_after) or
/// [`reject`](Self::reject), or give it back with [`release`](Self::release) or
/// [`postpone`](Self::postpone). If it is dropped, or its lease lapses, the attempt has failed, as with
/// `retry`. So has one whose `_async` call is dropped before its first poll.
/// A drop does not wait for a stored queue; the retry's wait starts when the store gets to it.
///
/// ```
/// # use tickwheel::{Wheel, queue::{DelayQueue, Message, QueueError}};
/// # let queue = DelayQueue::builder(&Wheel::new()).in_memory();
/// # queue.send(Message::new("42"))?;
/// let delivery = queue.recv()?;
/// match delivery.payload().parse::<u64>() {
///     Ok(_order) => delivery.ack()?,
///     Err(error) => delivery.with_error(error).reject()?,
/// }
/// # Ok::<(), QueueError>(())
/// ```
///
/// # Errors
///
/// Each call that settles or extends fails, and changes nothing, with [`QueueError::LeaseLost`] if the
/// lease has lapsed or the message was revoked, and with [`QueueError::Closed`] if the queue has been dropped.
#[must_use = "a delivery that is dropped counts as a failed attempt"]
pub struct Delivery<T> {
    pub(super) hub: Arc<Hub<T>>,
    pub(super) record: Record<Arc<T>>,
    error: Option<Arc<str>>,
    /// Whether a drop leaves the message alone.
    pub(super) settled: bool,
    /// Whether a caller's transaction has acknowledged it, and may or may not commit.
    is_acked_within: AtomicBool,
    /// Only the delivery of a consumer has one.
    supervision: Option<Box<Supervision>>,
}

#[allow(clippy::missing_errors_doc)] // They stand once, on the type.
impl<T> Delivery<T> {
    pub(super) fn new(hub: Arc<Hub<T>>, record: Record<Arc<T>>) -> Self {
        Self {
            hub,
            record,
            error: None,
            settled: false,
            is_acked_within: false.into(),
            supervision: None,
        }
    }

    /// Makes it a consumer's, who sees to its verdict.
    pub(super) fn supervised(mut self, supervision: Supervision) -> Self {
        (self.supervision, self.settled) = (Some(Box::new(supervision)), true);
        self
    }

    pub(super) fn supervision(&self) -> &Supervision {
        self.supervision.as_ref().expect("a consumer's delivery is supervised")
    }

    /// The time by which its lease has aged, which leaves out what the store has added to that.
    pub(super) fn lease_time(&self, now: Instant) -> Instant {
        let added = self.hub.time_locked_out().saturating_sub(self.supervision().locked_out);
        now.checked_sub(added).unwrap_or(now)
    }

    pub(super) fn may_hold(&self, now: Instant) -> bool {
        self.supervision().may_hold(self.lease_time(now))
    }

    pub(super) fn note_ack_within(&self) {
        self.is_acked_within.store(true, Relaxed);
    }

    pub(super) fn is_acked_within(&self) -> bool {
        self.is_acked_within.load(Relaxed)
    }

    pub(super) fn now(&self) -> Instant {
        self.hub.wheel.now()
    }

    pub(super) fn is_stopping(&self) -> bool {
        self.supervision().is_stopped() || self.hub.check_open().is_err()
    }

    pub(super) fn is_past_grace(&self) -> bool {
        self.supervision().is_past_grace(self.now())
    }

    /// The payload.
    #[must_use]
    pub fn payload(&self) -> &T {
        &self.record.payload
    }

    record_getters!();

    /// The number of this attempt, from 1.
    #[must_use]
    pub fn attempt(&self) -> u32 {
        self.record.attempts
    }

    /// Whether a failure of this attempt leaves the message out of attempts.
    #[must_use]
    pub fn is_last_attempt(&self) -> bool {
        matches!(self.failure(None), Event::GiveUp(_))
    }

    /// When this attempt fell due.
    #[must_use]
    pub fn due(&self) -> SystemTime {
        time::system_time(self.record.due)
    }

    /// Why a [`Consumer`](super::Consumer)'s handler may want to return early, if there is a reason.
    /// It does not ask the store: a revoke shows once the lease is next renewed, within a third of its
    /// length. Outside a handler it is always `None`.
    #[must_use]
    pub fn interruption(&self) -> Option<Interruption> {
        let (supervision, now) = (self.supervision.as_ref()?, self.now());
        let interruption = supervision.interruption(now, self.may_hold(now));
        interruption.or_else(|| self.hub.check_open().err().map(|_| Interruption::Stopping))
    }

    /// Fails if the handler should return now. A long handler calls it between its steps, with `?`;
    /// [`Interruption`] has an example.
    ///
    /// # Errors
    ///
    /// Any [`interruption`](Self::interruption) but `Stopping`, which leaves time to finish.
    pub fn checkpoint(&self) -> Result<(), Interruption> {
        self.interruption().filter(|it| *it != Interruption::Stopping).map_or(Ok(()), Err)
    }

    /// Says why this attempt failed. On a retry or a rejection, the first 4,096 bytes become the
    /// message's last error.
    pub fn with_error(mut self, error: impl fmt::Display) -> Self {
        self.error = Some(error_text(error));
        self
    }

    /// Removes the message from the queue: it has been dealt with.
    pub fn ack(mut self) -> Result<(), QueueError> {
        // The commonest call is spared the moves into a `Settlement`.
        self.settled = true;
        self.wait_for(self.submit(Event::Ack, None), Event::Ack)
    }

    /// The async form of [`ack`](Self::ack).
    pub async fn ack_async(self) -> Result<(), QueueError> {
        self.settle(Event::Ack).get().await
    }

    /// Delays the message by the next step of the queue's [`retry`](super::QueueBuilder::retry)
    /// backoff. If it is out of attempts, it becomes a dead letter.
    pub fn retry(self) -> Result<(), QueueError> {
        self.fail(None).wait()
    }

    /// The async form of [`retry`](Self::retry).
    pub async fn retry_async(self) -> Result<(), QueueError> {
        self.fail(None).get().await
    }

    /// Like [`retry`](Self::retry), with a wait of your own. It uses up an attempt all the same.
    pub fn retry_after(self, wait: Duration) -> Result<(), QueueError> {
        self.fail(Some(wait)).wait()
    }

    /// The async form of [`retry_after`](Self::retry_after).
    pub async fn retry_after_async(self, wait: Duration) -> Result<(), QueueError> {
        self.fail(Some(wait)).get().await
    }

    /// Makes the message a dead letter, whatever attempts it has left.
    pub fn reject(self) -> Result<(), QueueError> {
        self.settle(Event::GiveUp(DeadReason::Rejected)).wait()
    }

    /// The async form of [`reject`](Self::reject).
    pub async fn reject_async(self) -> Result<(), QueueError> {
        self.settle(Event::GiveUp(DeadReason::Rejected)).get().await
    }

    /// Gives the message back. It waits again at once, in its old place, and this attempt is not counted.
    ///
    /// ```
    /// # use tickwheel::{Wheel, queue::{DelayQueue, Message, QueueError}};
    /// # let queue = DelayQueue::builder(&Wheel::new()).in_memory();
    /// queue.send(Message::new("report"))?;
    /// queue.recv()?.release()?;
    /// assert_eq!(queue.recv()?.attempt(), 1);
    /// # Ok::<(), QueueError>(())
    /// ```
    pub fn release(self) -> Result<(), QueueError> {
        self.settle(Event::Release).wait()
    }

    /// The async form of [`release`](Self::release).
    pub async fn release_async(self) -> Result<(), QueueError> {
        self.settle(Event::Release).get().await
    }

    /// Like [`release`](Self::release), but the message is due after `delay`. Its time to live runs on.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tickwheel::{Wheel, queue::{DelayQueue, Message, QueueError}};
    /// # let queue = DelayQueue::builder(&Wheel::new()).in_memory();
    /// let id = queue.send(Message::new("call a shop that limits our rate"))?;
    /// queue.recv()?.postpone(Duration::from_secs(600))?;
    /// assert_eq!(queue.get(id)?.unwrap().attempts(), 0);
    /// # Ok::<(), QueueError>(())
    /// ```
    pub fn postpone(self, delay: Duration) -> Result<(), QueueError> {
        self.settle(Event::Postpone(delay)).wait()
    }

    /// The async form of [`postpone`](Self::postpone).
    pub async fn postpone_async(self, delay: Duration) -> Result<(), QueueError> {
        self.settle(Event::Postpone(delay)).get().await
    }

    /// Makes the lease last at least `lease` from now. It never shortens it.
    pub fn extend(&self, lease: Duration) -> Result<(), QueueError> {
        let term = Term { asked: self.now(), span: lease };
        self.extended(self.submit(Event::Extend(lease), None).wait()?, term)
    }

    /// The async form of [`extend`](Self::extend).
    pub async fn extend_async(&self, lease: Duration) -> Result<(), QueueError> {
        let term = Term { asked: self.now(), span: lease };
        self.extended(self.submit(Event::Extend(lease), None).get().await?, term)
    }

    fn extended(&self, acted: Acted, term: Term) -> Result<(), QueueError> {
        held(acted, Event::Extend(term.span))?;
        if let Some(supervision) = &self.supervision {
            supervision.learn(Tenure::Until(term.end()));
        }
        Ok(())
    }

    pub(super) fn failure(&self, wait: Option<Duration>) -> Event {
        self.hub.settings.failure(self.attempt(), wait)
    }

    fn fail(self, wait: Option<Duration>) -> Settlement<T> {
        let event = self.failure(wait);
        self.settle(event)
    }

    /// Ends the attempt with `event`.
    #[inline]
    pub(super) fn settle(mut self, event: Event) -> Settlement<T> {
        self.settled = true;
        Settlement { reply: self.submit(event, self.error.clone()), event, delivery: self }
    }

    #[inline(always)]
    fn wait_for(
        &self,
        reply: Reply<Result<Acted, QueueError>>,
        event: Event,
    ) -> Result<(), QueueError> {
        let acted = reply.wait()?;
        if let Some(next) = acted.successor {
            block_on(self.hub.try_to_plan(&[next], Caller::Thread));
        }
        self.confirmed(acted, event)
    }

    #[inline(always)]
    pub(super) fn confirmed(&self, acted: Acted, event: Event) -> Result<(), QueueError> {
        let telemetry = &self.hub.telemetry;
        held(acted, event)
            .inspect(|()| telemetry.settled(&self.record, event, self.error.as_deref()))
            .inspect_err(|_| telemetry.lease_lost(&self.record))
    }

    #[inline]
    pub(super) fn submit(
        &self,
        event: Event,
        error: Option<Arc<str>>,
    ) -> Reply<Result<Acted, QueueError>> {
        self.hub.store.act(Act::on_lease(&self.record, event, error))
    }
}

/// The end of an attempt, on its way to the store.
#[must_use]
pub(super) struct Settlement<T> {
    reply: Reply<Result<Acted, QueueError>>,
    event: Event,
    delivery: Delivery<T>,
}

impl<T> Settlement<T> {
    #[inline]
    fn wait(self) -> Result<(), QueueError> {
        self.delivery.wait_for(self.reply, self.event)
    }

    async fn get(self) -> Result<(), QueueError> {
        let acted = self.reply.get().await?;
        if let Some(next) = acted.successor {
            self.delivery.hub.try_to_plan(&[next], Caller::Future).await;
        }
        self.delivery.confirmed(acted, self.event)
    }
}

#[inline]
fn held(acted: Acted, event: Event) -> Result<(), QueueError> {
    if acted.applied(event) { Ok(()) } else { Err(QueueError::LeaseLost) }
}

impl<T> Drop for Delivery<T> {
    fn drop(&mut self) {
        if !self.settled {
            let error = self.error.take().unwrap_or_else(|| DROPPED.into());
            let event = self.failure(None);
            // The store refuses this failure if the transaction has committed, as most do.
            let likely = if self.is_acked_within() { Event::Ack } else { event };
            self.hub.telemetry.settled(&self.record, likely, Some(&error));
            // Nobody waits for the reply. If the step fails, the lease lapses to the same effect.
            drop(self.submit(event, Some(error)));
        }
    }
}

impl<T: fmt::Debug> fmt::Debug for Delivery<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Delivery")
            .field("id", &self.id())
            .field("key", &self.key())
            .field("attempt", &self.attempt())
            .field("payload", self.payload())
            .finish_non_exhaustive()
    }
}

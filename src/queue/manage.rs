//! Moving and removing messages, and pausing.

use pollster::block_on;

use super::hub::Caller;
use super::rules::life::{Event, Standing};
use super::store::{Act, Acted, Answer, Pile, Reply, Step, Target};
use super::{DelayQueue, Due, MessageId, Outcome, QueueError};

#[allow(clippy::missing_errors_doc)] // Only the store can fail, as the type's docs say.
impl<T> DelayQueue<T> {
    /// Removes a message that is delayed or ready. If it belongs to a series, that ends.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tickwheel::{Wheel, queue::{DelayQueue, Message, Outcome, QueueError}};
    /// # let queue = DelayQueue::builder(&Wheel::new()).in_memory();
    /// let id = queue.send(Message::new("close it").after(Duration::from_secs(1800)))?;
    /// assert_eq!(queue.cancel(id)?, Outcome::Done);
    /// assert_eq!(queue.cancel(id)?, Outcome::Unknown);
    /// # Ok::<(), QueueError>(())
    /// ```
    pub fn cancel(&self, id: MessageId) -> Result<Outcome, QueueError> {
        self.act(Target::Id(id), Event::Cancel).wait().map(outcome)
    }

    /// The async form of [`cancel`](Self::cancel).
    pub async fn cancel_async(&self, id: MessageId) -> Result<Outcome, QueueError> {
        self.act(Target::Id(id), Event::Cancel).get().await.map(outcome)
    }

    /// [Cancels](Self::cancel) the message that has this key.
    pub fn cancel_key(&self, key: &str) -> Result<Outcome, QueueError> {
        self.act(Target::Key(key.into()), Event::Cancel).wait().map(outcome)
    }

    /// The async form of [`cancel_key`](Self::cancel_key).
    pub async fn cancel_key_async(&self, key: &str) -> Result<Outcome, QueueError> {
        self.act(Target::Key(key.into()), Event::Cancel).get().await.map(outcome)
    }

    /// Gives a message that is delayed or ready a new due time: a `Duration` from now, or a
    /// `SystemTime`. It keeps its id and attempts; its time to live counts from the new time.
    ///
    /// An occurrence of a series that is moved ahead of its slot is an extra run: the slot still comes.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tickwheel::{Wheel, queue::{DelayQueue, Message, QueueError}};
    /// # let queue = DelayQueue::builder(&Wheel::new()).in_memory();
    /// let id = queue.send(Message::new("report").after(Duration::from_secs(3600)))?;
    /// queue.reschedule(id, Duration::ZERO)?;
    /// queue.recv()?.ack()?;
    /// # Ok::<(), QueueError>(())
    /// ```
    pub fn reschedule(&self, id: MessageId, due: impl Into<Due>) -> Result<Outcome, QueueError> {
        self.act(Target::Id(id), Event::Reschedule(due.into())).wait().map(outcome)
    }

    /// The async form of [`reschedule`](Self::reschedule).
    pub async fn reschedule_async(
        &self,
        id: MessageId,
        due: impl Into<Due>,
    ) -> Result<Outcome, QueueError> {
        self.act(Target::Id(id), Event::Reschedule(due.into())).get().await.map(outcome)
    }

    /// [Reschedules](Self::reschedule) the message that has this key.
    pub fn reschedule_key(&self, key: &str, due: impl Into<Due>) -> Result<Outcome, QueueError> {
        self.act(Target::Key(key.into()), Event::Reschedule(due.into())).wait().map(outcome)
    }

    /// The async form of [`reschedule_key`](Self::reschedule_key).
    pub async fn reschedule_key_async(
        &self,
        key: &str,
        due: impl Into<Due>,
    ) -> Result<Outcome, QueueError> {
        self.act(Target::Key(key.into()), Event::Reschedule(due.into())).get().await.map(outcome)
    }

    /// Removes a live message even if a consumer holds it, and returns whether there was one. If it
    /// belongs to a series, that ends.
    ///
    /// An attempt that is under way is not undone, but the message never comes again. Settling that
    /// delivery fails with [`QueueError::LeaseLost`].
    ///
    /// ```
    /// # use tickwheel::{Wheel, queue::{DelayQueue, Message, QueueError}};
    /// # let queue = DelayQueue::builder(&Wheel::new()).in_memory();
    /// let id = queue.send(Message::new("remind them to pay"))?;
    /// let delivery = queue.recv()?;
    /// assert!(queue.revoke(id)?); // They have paid.
    /// assert_eq!(delivery.retry(), Err(QueueError::LeaseLost));
    /// # Ok::<(), QueueError>(())
    /// ```
    pub fn revoke(&self, id: MessageId) -> Result<bool, QueueError> {
        self.act(Target::Id(id), Event::Revoke).wait().map(was_live)
    }

    /// The async form of [`revoke`](Self::revoke).
    pub async fn revoke_async(&self, id: MessageId) -> Result<bool, QueueError> {
        self.act(Target::Id(id), Event::Revoke).get().await.map(was_live)
    }

    /// [Revokes](Self::revoke) the message that has this key.
    pub fn revoke_key(&self, key: &str) -> Result<bool, QueueError> {
        self.act(Target::Key(key.into()), Event::Revoke).wait().map(was_live)
    }

    /// The async form of [`revoke_key`](Self::revoke_key).
    pub async fn revoke_key_async(&self, key: &str) -> Result<bool, QueueError> {
        self.act(Target::Key(key.into()), Event::Revoke).get().await.map(was_live)
    }

    /// Removes every delayed and ready message, and returns how many. That ends their series. Leased
    /// messages and dead letters stay, and so does what is sent meanwhile.
    pub fn purge(&self) -> Result<u64, QueueError> {
        self.purge_pile(Pile::Waiting)
    }

    /// Hands out no message until [`resume`](Self::resume), in any process that shares the queue.
    ///
    /// Receivers wait as on an empty queue. All else goes on: sending, settling what is leased, and
    /// expiring. A stored queue stays paused through a restart.
    ///
    /// ```
    /// # use tickwheel::{Wheel, queue::{DelayQueue, Message, QueueError}};
    /// # let queue = DelayQueue::builder(&Wheel::new()).in_memory();
    /// queue.pause()?;
    /// queue.send(Message::new("report"))?;
    /// assert!(queue.try_recv()?.is_none());
    ///
    /// queue.resume()?;
    /// queue.recv()?.ack()?;
    /// # Ok::<(), QueueError>(())
    /// ```
    pub fn pause(&self) -> Result<(), QueueError> {
        block_on(self.hub().ask(Step::Pause(true), Caller::Thread)).map(drop)
    }

    /// Ends a [`pause`](Self::pause), and wakes the receivers.
    pub fn resume(&self) -> Result<(), QueueError> {
        block_on(self.hub().ask(Step::Pause(false), Caller::Thread)).map(drop)
    }

    fn act(&self, target: Target, event: Event) -> Reply<Result<Acted, QueueError>> {
        self.hub().store.act(Act::new(target, event))
    }

    pub(super) fn purge_pile(&self, pile: Pile) -> Result<u64, QueueError> {
        let (mut total, mut mark) = (0, None);
        loop {
            match block_on(self.hub().ask(Step::Purge { pile, mark }, Caller::Thread))? {
                Answer::Purged { count, rest: None } => return Ok(total + count),
                Answer::Purged { count, rest } => (total, mark) = (total + count, rest),
                other => return Err(other.unexpected()),
            }
        }
    }
}

pub(super) fn outcome(acted: Acted) -> Outcome {
    match acted.standing {
        None => Outcome::Unknown,
        Some(Standing::Waiting | Standing::Unplanned) => Outcome::Done,
        Some(Standing::Held | Standing::InFlight) => Outcome::InFlight,
    }
}

fn was_live(acted: Acted) -> bool {
    acted.standing.is_some()
}

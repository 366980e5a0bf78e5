//! Series: messages that come again and again.

use std::collections::HashMap;
use std::sync::Arc;

use pollster::block_on;

use super::hub::{Caller, Hub};
use super::manage::outcome;
use super::rules::admit::Intent;
use super::rules::life::{Event, Standing};
use super::rules::slots;
use super::store::{Act, Answer, Reply, Sent, Step, Target};
use super::types::time::Millis;
use super::types::{Notes, Timing};
use super::{DelayQueue, Message, MessageId, Outcome, QueueError, Recurrence};

impl<T> DelayQueue<T> {
    /// Makes sure that a series of messages with this key and payload exists. Returns the id of its
    /// present occurrence.
    ///
    /// A series has one live message at a time. The step that ends it, by whatever means, stores the
    /// next, so occurrences never overlap and a crash cannot end the series. Each is for a *slot*, a time
    /// of the recurrence, which retries do not move.
    /// [`cancel_key`](Self::cancel_key) and [`revoke_key`](Self::revoke_key) end the series.
    ///
    /// Each replica can call this at each start:
    ///
    /// | The key belongs to | Result |
    /// |---|---|
    /// | nothing, or a series that has run its count | A series starts |
    /// | a series with this recurrence | It takes the payload, and its time does not move |
    /// | a series with another | It is replaced. If an occurrence is leased, the new series starts when that has ended; a retry of it has the new payload |
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tickwheel::{Wheel, queue::{DelayQueue, QueueError, Recurrence}};
    /// # let queue = DelayQueue::builder(&Wheel::new()).in_memory();
    /// let period = Duration::from_millis(10);
    /// queue.recur("sweep", "remove old baskets", Recurrence::every(period).times(2))?;
    ///
    /// queue.recv()?.ack()?;
    /// queue.recv()?.ack()?;
    /// assert!(queue.get_key("sweep")?.is_none());
    /// # Ok::<(), QueueError>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`QueueError::InvalidArgument`] for a period or a count of zero. [`QueueError::Duplicate`] if a
    /// message of no series has the key. Otherwise as for [`send`](Self::send).
    pub fn recur(
        &self,
        key: impl AsRef<str>,
        payload: T,
        recurrence: Recurrence,
    ) -> Result<MessageId, QueueError> {
        Ok(self.start_series(key.as_ref(), payload, &recurrence)?.wait()?.id)
    }

    /// The async form of [`recur`](Self::recur).
    ///
    /// # Errors
    ///
    /// As for `recur`.
    pub async fn recur_async(
        &self,
        key: impl AsRef<str>,
        payload: T,
        recurrence: Recurrence,
    ) -> Result<MessageId, QueueError> {
        Ok(self.start_series(key.as_ref(), payload, &recurrence)?.get().await?.id)
    }

    /// Drops the waiting occurrence of the series with this key. The series goes on with its next slot,
    /// and the dropped one counts towards [`times`](Recurrence::times). A message of no series just ends.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tickwheel::{Wheel, queue::{DelayQueue, Outcome, QueueError, Recurrence}};
    /// # let queue = DelayQueue::builder(&Wheel::new()).in_memory();
    /// let day = Duration::from_secs(86_400);
    /// queue.recur("nightly", "report", Recurrence::every(day))?;
    /// let tonight = queue.get_key("nightly")?.unwrap().slot().unwrap();
    ///
    /// assert_eq!(queue.skip_key("nightly")?, Outcome::Done);
    /// assert_eq!(queue.get_key("nightly")?.unwrap().slot(), Some(tonight + day));
    /// # Ok::<(), QueueError>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`QueueError::InvalidArgument`] if the occurrence has no slot yet, and this process cannot read
    /// its calendar.
    pub fn skip_key(&self, key: &str) -> Result<Outcome, QueueError> {
        block_on(self.hub().skip(Target::Key(key.into()), Caller::Thread))
    }

    /// The async form of [`skip_key`](Self::skip_key).
    ///
    /// # Errors
    ///
    /// As for `skip_key`.
    pub async fn skip_key_async(&self, key: &str) -> Result<Outcome, QueueError> {
        self.hub().skip(Target::Key(key.into()), Caller::Future).await
    }

    fn start_series(
        &self,
        key: &str,
        payload: T,
        recurrence: &Recurrence,
    ) -> Result<Reply<Sent<T>>, QueueError> {
        let (series, slot) =
            slots::first(recurrence, self.hub().wheel.system_time(), self.hub().runs.name.lead())?;
        let message = Message { timing: Timing::Due(slot), ..Message::new(payload).key(key) };
        Ok(self.insert(message, Intent::Recur(Arc::new(series))))
    }
}

impl<T> Hub<T> {
    /// Gives unplanned occurrences their slots. Where that fails, the occurrence stays as it is, and the
    /// next receiver who comes across it tries again.
    pub(super) async fn try_to_plan(&self, ids: &[MessageId], caller: Caller) {
        let _ = self.plan_all(ids, caller).await;
    }

    /// Reads all, and then plans all, so that alike steps are neighbours. One failure stops no other.
    pub(super) async fn plan_all(
        &self,
        ids: &[MessageId],
        caller: Caller,
    ) -> Result<(), QueueError> {
        let get = |id: &MessageId| Step::Get(Target::Id(*id));
        let replies = Vec::from_iter(ids.iter().map(|id| self.store.submit(get(id))));
        let (mut found, mut now, mut result) = (Vec::new(), 0, Ok(()));
        for (id, reply) in ids.iter().zip(replies) {
            let look = match caller.wait(reply).await {
                Ok(Answer::Found(look)) => Ok(look),
                Ok(_) => self.look(get(id), caller).await,
                Err(error) => Err(error),
            };
            match look {
                Ok(look) => {
                    now = look.now.max(now);
                    found.extend(look.found.into_iter().filter_map(|it| Some((it.id, it.notes?))));
                }
                Err(error) => result = Err(error),
            }
        }
        let mut plans = Plans { lead: self.runs.name.lead(), now, known: HashMap::new() };
        let acts =
            found.iter().filter_map(|(id, it)| Some(Act::new(Target::Id(*id), plans.of(it)?)));
        // Calendars are slow, and a round could begin between two steps.
        let acts = Vec::from_iter(acts);
        for reply in Vec::from_iter(acts.into_iter().map(|act| self.store.act(act))) {
            result = result.and(caller.wait(reply).await.map(drop));
        }
        result
    }

    /// Returns `false` if the message is left without a slot, because its schedule cannot be read here.
    async fn plan(&self, target: Target, caller: Caller) -> Result<bool, QueueError> {
        let look = self.look(Step::Get(target), caller).await?;
        let Some(record) = look.found.first() else { return Ok(true) };
        let Some(plan) = slots::plan(record.notes(), look.now, self.runs.name.lead()) else {
            return Ok(record.notes().series.as_ref().is_none_or(|series| series.ended.is_none()));
        };
        caller.wait(self.store.act(Act::new(Target::Id(record.id), plan))).await.map(|_| true)
    }

    async fn skip(&self, target: Target, caller: Caller) -> Result<Outcome, QueueError> {
        loop {
            let acted = caller.wait(self.store.act(Act::new(target.clone(), Event::Skip))).await?;
            if let Some(next) = acted.successor {
                self.try_to_plan(&[next], caller).await;
            }
            if acted.standing != Some(Standing::Unplanned) {
                return Ok(outcome(acted));
            } else if !self.plan(target.clone(), caller).await? {
                let problem = "this process cannot read the calendar of that series";
                return Err(QueueError::InvalidArgument(problem.to_owned()));
            }
        }
    }
}

/// Series that share a schedule and fall due together share their next slot, which is worked out once.
struct Plans {
    lead: Millis,
    now: Millis,
    /// For each schedule, the last plan and all that it was made from.
    known: HashMap<Arc<str>, (Notes, Option<Event>)>,
}

impl Plans {
    fn of(&mut self, notes: &Notes) -> Option<Event> {
        let (schedule, &Notes { slot, time_to_live, .. }) =
            (&notes.series.as_ref()?.schedule, notes);
        let basis = Notes { series: notes.series.clone(), slot, time_to_live, ..Notes::NONE };
        if let Some((_, plan)) = self.known.get(schedule).filter(|(known, _)| *known == basis) {
            return *plan;
        }
        let plan = slots::plan(&basis, self.now, self.lead);
        self.known.insert(schedule.clone(), (basis, plan));
        plan
    }
}

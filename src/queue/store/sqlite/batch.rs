//! Carries out steps, all at one reading of the clock. No SQL and no I/O of its own.
//!
//! An outer error is SQLite's, and undoes the transaction. An inner one is a step's refusal, which comes
//! before the step has written anything.

use std::time::Duration;

use rusqlite::Result;

use super::StepResult;
use super::row::{Head, Stored};
use super::tables::Tables;
use super::tally::DueCount;
use crate::queue::rules::{self, Admission, Fate, Holder, LEASE_LAPSED, MAX_BATCH, Rules};
use crate::queue::store::stored::{Answer, NewMessage, Step};
use crate::queue::store::{Look, Pile, Purged, Settlement, Target};
use crate::queue::time::{Millis, NEVER, Next, Now};
use crate::queue::{
    DeadReason, MAX_PAYLOAD_LEN, MessageId, MessageState, Outcome, QueueError, QueueStats, Replaced,
};

/// The longest that a caller sleeps toward a stored time. The wheel notices neither a step of the wall
/// clock nor the time that the machine spends asleep.
const CLOCK_CHECK: Duration = Duration::from_secs(1);

pub(super) struct Batch<'a> {
    tables: Tables<'a>,
    rules: &'a Rules,
    now: Now,
}

/// What must go before a newcomer is added.
enum Way {
    Clear,
    Replace(Head),
    Evict(Head),
}

type OrRefusal<T> = std::result::Result<T, QueueError>;

impl<'a> Batch<'a> {
    pub(super) fn new(tables: Tables<'a>, rules: &'a Rules, now: Now) -> Self {
        Self { tables, rules, now }
    }

    pub(super) fn finish(self) -> Result<DueCount> {
        self.tables.finish()
    }

    /// Does a slice of what has come to pass. Returns whether that was all.
    pub(super) fn catch_up(&mut self) -> Result<bool> {
        let (mut count, mut bytes) = (0, 0);
        while let Some(head) = self.tables.first_alarm(self.now.millis())? {
            if count == MAX_BATCH || bytes >= MAX_PAYLOAD_LEN {
                return Ok(false);
            }
            (count, bytes) = (count + 1, bytes + head.payload_len);
            let then = Now(Duration::from_millis(head.alarm()));
            if head.is_leased() {
                let fate = self.rules.after_failure(head.attempts, None);
                self.carry_out(&head, fate, Some(LEASE_LAPSED), then)?;
            } else {
                self.carry_out(&head, Fate::Dead(DeadReason::Expired), None, then)?;
            }
        }
        Ok(true)
    }

    pub(super) fn run(&mut self, step: &Step) -> Result<StepResult> {
        // An earlier step may have written an expiry that has come.
        while !self.catch_up()? {}
        Ok(Ok(match step {
            Step::Insert(messages) => Answer::Inserted(
                messages.iter().map(|new| self.insert(new)).collect::<Result<_>>()?,
            ),
            Step::Claim { max } => Answer::Claimed(self.claim(*max)?),
            Step::Settle(settlement) => return self.settle(settlement),
            Step::Cancel(target) => self.change(target, |tables, head| tables.delete(&head))?,
            Step::Reschedule(target, due) => {
                let due = self.now.resolve(*due);
                self.change(target, |tables, head| {
                    let expires = rules::expiry(due, head.time_to_live);
                    tables.update(&head, &Head { due, expires, ..head }, None)
                })?
            }
            Step::Get(target) => match self.tables.find(target)? {
                Some(head) => self.show(self.tables.message(head.id)?),
                None => self.show(None),
            },
            Step::List { after, limit } => self.show(self.tables.list(*after, *limit)?),
            Step::ListDead { after, limit } => Answer::Dead(Look {
                found: self.tables.list_dead(*after, *limit)?,
                next: self.next(NEVER),
            }),
            Step::ResendDead(id) => return Ok(self.resend(*id)?.map(Answer::Resent)),
            Step::RemoveDead(id) => Answer::Removed(self.tables.delete_dead(*id)?),
            Step::Purge(pile) => Answer::Purged(self.purge(*pile)?),
            Step::Stats => Answer::Stats(self.stats()?),
        }))
    }

    fn insert(&mut self, new: &NewMessage) -> Result<OrRefusal<Replaced>> {
        let NewMessage { payload, key, terms } = new;
        let previous = match self.admit(key.as_deref(), terms.replace)? {
            Ok(way) => self.make_way(way)?,
            Err(refusal) => return Ok(Err(refusal)),
        };
        let due = self.now.resolve(terms.due);
        let id = self.tables.insert(key.as_deref(), payload, due, terms.time_to_live)?;
        Ok(Ok(Replaced { id, previous }))
    }

    fn resend(&mut self, id: MessageId) -> Result<OrRefusal<Option<MessageId>>> {
        let Some(letter) = self.tables.find_dead(id)? else { return Ok(Ok(None)) };
        let key = letter.key.as_deref();
        let way = match self.admit(key, false)? {
            Ok(way) => way,
            Err(refusal) => return Ok(Err(refusal)),
        };
        // The letter leaves first, or making way could drop it as the oldest.
        self.tables.delete_dead(id)?;
        self.make_way(way)?;
        let id =
            self.tables.insert(key, &letter.payload, self.now.millis(), letter.time_to_live)?;
        Ok(Ok(Some(id)))
    }

    /// Decides on a newcomer with this key, and changes nothing.
    fn admit(&self, key: Option<&str>, replace: bool) -> Result<OrRefusal<Way>> {
        let held = key.map_or(Ok(None), |key| self.tables.find(&Target::Key(key)))?;
        let holder = held.map(|head| Holder { id: head.id, leased: head.is_leased() });
        let tally = self.tables.tally();
        Ok(match self.rules.admit(holder, replace, tally.waiting + tally.leased) {
            Ok(Admission::Add | Admission::Replace(_)) => Ok(held.map_or(Way::Clear, Way::Replace)),
            Ok(Admission::Evict) => {
                self.tables.oldest_waiting()?.map(Way::Evict).ok_or(QueueError::Full)
            }
            Err(refusal) => Err(refusal),
        })
    }

    /// Returns the message that the newcomer replaces.
    fn make_way(&mut self, way: Way) -> Result<Option<MessageId>> {
        match way {
            Way::Clear => Ok(None),
            Way::Replace(head) => self.tables.delete(&head).map(|()| Some(head.id)),
            Way::Evict(head) => {
                self.carry_out(&head, Fate::Dead(DeadReason::OverLength), None, self.now)?;
                Ok(None)
            }
        }
    }

    fn claim(&mut self, max: usize) -> Result<Look<Stored>> {
        let ready = self.tables.ready(self.now.millis(), max)?;
        if ready.is_empty() {
            let due = self.tables.first_waiting(1)?.first().map_or(NEVER, |head| head.due);
            return Ok(Look { found: Vec::new(), next: self.next(due) });
        }
        let leased_until = Some(self.now.after(self.rules.lease));
        let found = ready.into_iter().map(|(head, record)| {
            let attempts = head.attempts.saturating_add(1);
            self.tables.update(&head, &Head { attempts, leased_until, ..head }, None)?;
            Ok(Stored { attempts, ..record })
        });
        Ok(Look { found: found.collect::<Result<_>>()?, next: None })
    }

    /// When to look again: at `time` or the first alarm, and meanwhile at the clock.
    fn next(&self, time: Millis) -> Option<Next> {
        let next = self.now.next(time.min(self.tables.alarm_floor()))?;
        Some(Next { wait: next.wait.min(CLOCK_CHECK), ..next })
    }

    fn settle(&mut self, settlement: &Settlement) -> Result<StepResult> {
        let Settlement { id, attempt, fate, ref error } = *settlement;
        match self.tables.find(&Target::<&str>::Id(id))? {
            Some(head) if head.is_leased() && head.attempts == attempt => {
                self.carry_out(&head, fate, error.as_deref(), self.now)?;
                Ok(Ok(Answer::Settled))
            }
            _ => Ok(Err(QueueError::LeaseLost)),
        }
    }

    fn carry_out(&mut self, head: &Head, fate: Fate, error: Option<&str>, at: Now) -> Result<()> {
        let waiting = Head { leased_until: None, expires: head.expires.max(at.millis()), ..*head };
        let new = match fate {
            Fate::Done => return self.tables.delete(head),
            Fate::Dead(reason) => {
                self.tables.bury(head, reason, at.millis(), error)?;
                return self.tables.trim_dead(self.rules.max_dead);
            }
            Fate::Retry(wait) => Head { due: at.after(wait), ..waiting },
            Fate::Release => Head { attempts: head.attempts.saturating_sub(1), ..waiting },
            Fate::Extend(lease) => {
                Head { leased_until: head.leased_until.max(Some(at.after(lease))), ..*head }
            }
        };
        self.tables.update(head, &new, error)
    }

    /// Runs `change` on a message if it waits.
    fn change(
        &mut self,
        target: &Target<String>,
        change: impl FnOnce(&mut Tables<'a>, Head) -> Result<()>,
    ) -> Result<Answer> {
        Ok(Answer::Changed(match self.tables.find(target)? {
            None => Outcome::Unknown,
            Some(head) if head.is_leased() => Outcome::InFlight,
            Some(head) => change(&mut self.tables, head).map(|()| Outcome::Done)?,
        }))
    }

    fn show(&self, messages: impl IntoIterator<Item = (Head, Stored)>) -> Answer {
        let state = |head: Head| match head.leased_until {
            Some(_) => MessageState::Leased,
            None if head.due <= self.now.millis() => MessageState::Ready,
            None => MessageState::Delayed,
        };
        Answer::Live(messages.into_iter().map(|(head, record)| (record, state(head))).collect())
    }

    fn purge(&mut self, pile: Pile) -> Result<Purged> {
        let count = match pile {
            Pile::Waiting => {
                let first = self.tables.first_waiting(MAX_BATCH)?;
                first.iter().try_for_each(|head| self.tables.delete(head))?;
                first.len() as u64
            }
            Pile::Dead => self.tables.delete_oldest_dead(MAX_BATCH)?,
        };
        Ok(Purged { count, more: count == MAX_BATCH as u64 })
    }

    fn stats(&mut self) -> Result<QueueStats> {
        let ready = self.tables.count_ready(self.now.millis())?;
        let tally = self.tables.tally();
        Ok(QueueStats {
            delayed: tally.waiting.saturating_sub(ready),
            ready,
            leased: tally.leased,
            dead: tally.dead,
            dead_dropped: tally.dead_dropped,
        })
    }
}

//! The memory store's messages and their changes of state. No lock and no clock: time is an argument.
//!
//! Messages live in one [`RawWheel`], whose keys are their ids. It hands out equal due times in the
//! order of insertion, which is the order of sending as long as a message has not moved. One that is
//! retried or rescheduled therefore leaves its bucket, waits on an alarm, and then joins a sorted set
//! that is merged with the wheel.

use std::collections::{BTreeSet, HashMap};
use std::hint::black_box;
use std::sync::Arc;
use std::time::Duration;

use super::entry::{Entry, Place};
use super::graveyard::{Grave, Graveyard};
use crate::queue::rules::{self, Admission, Fate, Holder, LEASE_LAPSED, Rules};
use crate::queue::signal::News;
use crate::queue::store::{Record, Target};
use crate::queue::time::{Millis, NEVER, Now};
use crate::queue::{DeadReason, MessageId, MessageState, Overflow, QueueError, QueueStats};
use crate::{Key, RawWheel};

/// The most messages that are changed in one hold of the lock, beside a caller's own batch.
pub(super) const SLICE: usize = 256;

const LIVE: &str = "the indexes name only live messages";

pub(super) struct State<T> {
    rules: Rules,
    /// Every live message, with its due time as the deadline. Parked unless it is [`Place::Sent`].
    pub(super) messages: RawWheel<Entry<T>>,
    /// Lease ends, expiries and the due times of moved messages.
    pub(super) alarms: RawWheel<Key>,
    returned: BTreeSet<(Millis, MessageId)>,
    keys: HashMap<Arc<str>, Key>,
    /// The waiting messages, if the oldest may have to be found.
    by_age: Option<BTreeSet<MessageId>>,
    leased: u64,
    /// How many of the next due messages [`read_ahead`](Self::read_ahead) has read.
    cached: usize,
    pub(super) dead: Graveyard<T>,
    /// To announce once the lock is released.
    pub(super) news: News,
    /// To drop once the lock is released: a payload's destructor is user code.
    pub(super) trash: Vec<Entry<T>>,
}

#[inline]
pub(super) fn id_of(key: Key) -> MessageId {
    let (slot, serial) = key.to_parts();
    MessageId { serial, slot }
}

#[inline]
pub(super) fn key_of(id: MessageId) -> Option<Key> {
    Key::from_parts(id.slot, id.serial)
}

impl<T> State<T> {
    pub(super) fn new(rules: Rules) -> Self {
        let evicts = rules.max_len.is_some() && rules.overflow == Overflow::DeadLetterOldest;
        Self {
            rules,
            messages: RawWheel::new(),
            alarms: RawWheel::new(),
            returned: BTreeSet::new(),
            keys: HashMap::new(),
            by_age: evicts.then(BTreeSet::new),
            leased: 0,
            cached: 0,
            dead: Graveyard::new(),
            news: News::NONE,
            trash: Vec::new(),
        }
    }

    /// Does a slice of what has come to pass. Returns whether that was all.
    #[inline]
    pub(super) fn catch_up(&mut self, now: Millis) -> bool {
        self.alarms.advance_slice(now);
        for _ in 0..SLICE {
            match self.alarms.first_due() {
                Some((_, time, &mut key)) => self.ring(key, time),
                None => return self.alarms.next_turn() > now,
            }
        }
        false
    }

    /// Does a slice of the work of finding the messages that are due. Returns whether it has found the
    /// first, or with `all` every one.
    #[inline]
    pub(super) fn find_due(&mut self, now: Millis, all: bool) -> bool {
        if all || self.messages.due_len() == 0 || self.messages.now() < now {
            self.messages.advance_slice(now);
        }
        self.messages.next_turn() > now || (!all && self.messages.due_len() > 0)
    }

    fn ring(&mut self, key: Key, time: Millis) {
        let entry = self.entry(key);
        if entry.place == Place::Leased {
            let attempt = entry.attempts;
            let fate = self.rules.after_failure(attempt, None);
            self.settle(key, fate, Some(LEASE_LAPSED.into()), Now(Duration::from_millis(time)));
        } else if entry.expires <= time {
            self.bury(key, DeadReason::Expired, time);
        } else {
            entry.place = Place::Returned;
            let expires = entry.expires;
            self.returned.insert((time, id_of(key)));
            self.set_alarm(key, expires);
        }
    }

    /// Decides on a newcomer with this key, and changes nothing.
    #[inline]
    pub(super) fn admit(&self, key: Option<&str>, replace: bool) -> Result<Admission, QueueError> {
        let holder = key.and_then(|key| self.find(Target::Key(key)));
        let holder = holder.map(|(key, leased)| Holder { id: id_of(key), leased });
        match self.rules.admit(holder, replace, self.messages.len() as u64)? {
            Admission::Add if self.messages.is_full() => Err(QueueError::Full),
            Admission::Evict if self.oldest().is_none() => Err(QueueError::Full),
            admission => Ok(admission),
        }
    }

    /// Makes way for a newcomer, and returns the message that it replaces.
    #[inline]
    pub(super) fn make_way(&mut self, admission: Admission, now: Now) -> Option<MessageId> {
        match admission {
            Admission::Add => {}
            Admission::Evict => self.bury(self.oldest()?, DeadReason::OverLength, now.millis()),
            Admission::Replace(id) => {
                self.discard(key_of(id)?);
                return Some(id);
            }
        }
        None
    }

    fn oldest(&self) -> Option<Key> {
        key_of(*self.by_age.as_ref()?.first()?)
    }

    pub(super) fn resend(
        &mut self,
        id: MessageId,
        now: Now,
    ) -> Result<Option<MessageId>, QueueError> {
        let admission =
            self.dead.get(id).map(|grave| self.admit(grave.record.key.as_deref(), false));
        // The letter leaves first, or making way could push it out of a full graveyard.
        let (Some(admission), Some(grave)) = (admission.transpose()?, self.dead.remove(id)) else {
            return Ok(None);
        };
        self.make_way(admission, now);
        let Record { key, payload, .. } = grave.record;
        Ok(Some(self.add(Entry::shared(payload), key, now.millis(), grave.time_to_live)))
    }

    /// Adds a message that has been admitted.
    #[inline]
    pub(super) fn add(
        &mut self,
        mut entry: Entry<T>,
        name: Option<Arc<str>>,
        due: Millis,
        time_to_live: Option<Duration>,
    ) -> MessageId {
        let expires = rules::expiry(due, time_to_live);
        entry.expires = expires;
        if name.is_some() {
            entry.extras().key.clone_from(&name);
        }
        if time_to_live != self.rules.time_to_live {
            entry.extras().time_to_live = time_to_live;
        }
        let key = self.messages.insert(due, entry);
        if let Some(name) = name {
            self.keys.insert(name, key);
        }
        if expires < NEVER {
            self.set_alarm(key, expires);
        }
        self.note_waiting(key, due, expires);
        id_of(key)
    }

    /// Leases the first due message, once [`find_due`](Self::find_due) has found it.
    #[inline]
    pub(super) fn lease_next(&mut self, now: Now) -> Option<Record<Arc<T>>> {
        self.read_ahead();
        let sent = self.messages.first_due().map(|(key, due, _)| (due, id_of(key)));
        let (due, id) = sent.into_iter().chain(self.returned.first().copied()).min()?;
        let key = key_of(id).expect(LIVE);
        self.take_out(key);
        self.leased += 1;
        let entry = self.entry(key);
        entry.place = Place::Leased;
        entry.attempts = entry.attempts.saturating_add(1);
        let record = entry.record(id, due);
        let end = now.after(self.rules.lease);
        self.set_alarm(key, end);
        self.news.may_die_at(end);
        Some(record)
    }

    /// Due messages lie all over memory. Read in a loop of their own, their cache misses overlap.
    #[inline]
    fn read_ahead(&mut self) {
        if self.cached == 0 {
            let touch = |(due, entry): (Millis, &Entry<T>)| black_box(due ^ entry.expires);
            self.cached = self.messages.next_due().map(touch).fold(0, |count, _| count + 1);
        }
        self.cached = self.cached.saturating_sub(1);
    }

    /// The message that is leased for this very attempt.
    #[inline]
    pub(super) fn find_lease(&self, id: MessageId, attempt: u32) -> Option<Key> {
        let key = key_of(id)?;
        let entry = self.messages.get(key)?;
        (entry.place == Place::Leased && entry.attempts == attempt).then_some(key)
    }

    /// Carries out the fate of a leased message.
    pub(super) fn settle(&mut self, key: Key, fate: Fate, error: Option<Arc<str>>, now: Now) {
        let entry = self.entry(key);
        if error.is_some() {
            entry.extras().last_error = error;
        }
        let expires = entry.expires.max(now.millis());
        match fate {
            Fate::Done => self.discard(key),
            Fate::Retry(wait) => self.move_to(key, now.after(wait), expires),
            Fate::Dead(reason) => self.bury(key, reason, now.millis()),
            Fate::Extend(lease) => {
                let end = entry.alarm.and_then(|alarm| self.alarms.deadline(alarm));
                self.set_alarm(key, end.unwrap_or(NEVER).max(now.after(lease)));
            }
            Fate::Release => {
                entry.attempts -= 1;
                self.move_to(key, self.due(key), expires);
            }
        }
    }

    pub(super) fn reschedule(&mut self, key: Key, due: Millis) {
        let time_to_live = self.entry(key).time_to_live().or(self.rules.time_to_live);
        self.move_to(key, due, rules::expiry(due, time_to_live));
    }

    /// A live message, and whether it is leased.
    #[inline]
    pub(super) fn find(&self, target: Target<&str>) -> Option<(Key, bool)> {
        let key = match target {
            Target::Id(id) => key_of(id)?,
            Target::Key(name) => *self.keys.get(name)?,
        };
        Some((key, self.messages.get(key)?.place == Place::Leased))
    }

    pub(super) fn inspect(&mut self, key: Key, now: Now) -> (Record<Arc<T>>, MessageState) {
        let due = self.due(key);
        let entry = self.entry(key);
        let state = match entry.place {
            Place::Leased => MessageState::Leased,
            _ if due <= now.millis() => MessageState::Ready,
            _ => MessageState::Delayed,
        };
        (entry.record(id_of(key), due), state)
    }

    /// Right once [`find_due`](Self::find_due) has found all.
    pub(super) fn stats(&self) -> QueueStats {
        let ready = (self.messages.due_len() + self.returned.len()) as u64;
        QueueStats {
            delayed: self.messages.len() as u64 - ready - self.leased,
            ready,
            leased: self.leased,
            dead: self.dead.len(),
            dead_dropped: self.dead.dropped(),
        }
    }

    pub(super) fn discard(&mut self, key: Key) {
        let entry = self.remove(key);
        self.trash.push(entry);
    }

    /// Removes a message, which the caller must drop under no lock.
    #[inline]
    pub(super) fn remove(&mut self, key: Key) -> Entry<T> {
        self.take_out(key);
        let entry = self.messages.remove(key).expect(LIVE);
        if let Some(alarm) = entry.alarm {
            self.alarms.remove(alarm);
        }
        if let Some(name) = entry.key() {
            self.keys.remove(name);
        }
        entry
    }

    fn bury(&mut self, key: Key, reason: DeadReason, died: Millis) {
        let due = self.due(key);
        let mut entry = self.remove(key);
        let time_to_live = entry.time_to_live().or(self.rules.time_to_live);
        let grave = Grave { record: entry.record(id_of(key), due), time_to_live, reason, died };
        if let Some(dropped) = self.dead.add(grave, self.rules.max_dead) {
            self.trash.push(Entry::shared(dropped.record.payload));
        }
        self.news.may_die_at(died);
    }

    fn move_to(&mut self, key: Key, due: Millis, expires: Millis) {
        self.take_out(key);
        self.messages.reset(key, due);
        self.messages.park(key);
        let entry = self.entry(key);
        (entry.place, entry.expires) = (Place::Moved, expires);
        self.set_alarm(key, due.min(expires));
        self.note_waiting(key, due, expires);
    }

    /// Takes a message out of its place. The caller gives it another, or removes it.
    #[inline]
    fn take_out(&mut self, key: Key) {
        match self.entry(key).place {
            Place::Sent => self.messages.park(key),
            Place::Moved => {}
            Place::Returned => drop(self.returned.remove(&(self.due(key), id_of(key)))),
            Place::Leased => self.leased -= 1,
        }
        if let Some(by_age) = &mut self.by_age {
            by_age.remove(&id_of(key));
        }
    }

    #[inline]
    fn note_waiting(&mut self, key: Key, due: Millis, expires: Millis) {
        if let Some(by_age) = &mut self.by_age {
            by_age.insert(id_of(key));
        }
        self.news.due_at(due);
        self.news.may_die_at(expires);
    }

    #[inline]
    fn set_alarm(&mut self, key: Key, time: Millis) {
        let entry = self.messages.get_mut(key).expect(LIVE);
        if let Some(alarm) = entry.alarm {
            self.alarms.remove(alarm);
        }
        entry.alarm = (time < NEVER).then(|| self.alarms.insert(time, key));
    }

    #[inline]
    fn entry(&mut self, key: Key) -> &mut Entry<T> {
        self.messages.get_mut(key).expect(LIVE)
    }

    fn due(&self, key: Key) -> Millis {
        self.messages.deadline(key).expect(LIVE)
    }
}

//! The memory store's live messages, and the indexes on them.
//!
//! They live in one [`RawWheel`], whose keys are their ids. It hands out equal due times in the order
//! of insertion, which is the order of sending as long as a message has not moved. One that is retried
//! or rescheduled therefore leaves its bucket for a sorted set, which is merged with the wheel.

use std::collections::BTreeSet;
use std::hint::black_box;
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;

use super::by_name::ByName;
use super::entry::{Alarm, Berth, Body, Entry, Time};
use super::listing::Listing;
use super::young::Young;
use crate::queue::rules::Settings;
use crate::queue::rules::life::{Kind, Lease, Life, Marks};
use crate::queue::store::engine::{DueCount, Head};
use crate::queue::store::{Pile, Target};
use crate::queue::types::time::{self, Millis, NEVER};
use crate::queue::types::{MessageId, Notes};
use crate::{Key, RawWheel};

const LIVE: &str = "the indexes name only live messages";

pub(super) struct Messages<T> {
    /// Every live message, with its due time as the deadline. Parked unless it is [`Berth::Sent`].
    wheel: RawWheel<Entry<T>>,
    /// The due times, serials and indices of the moved messages.
    moved: BTreeSet<(Millis, u64, u32)>,
    moved_due: DueCount,
    parked: BTreeSet<(Millis, u64)>,
    expiries: RawWheel<Key>,
    leases: RawWheel<(Key, Lease)>,
    /// They join `leases` when there are many, or when the alarms are checked.
    young: Young,
    keys: ByName<Key>,
    /// The messages that can be evicted, if the queue does that.
    by_age: Option<BTreeSet<MessageId>>,
    listings: Vec<Listing>,
    /// The queue's, which most messages have.
    time_to_live: Option<Millis>,
    /// How many of the next due messages [`read_ahead`](Self::read_ahead) has read.
    cached: usize,
    /// Whether anything has happened that can free memory, since that was last looked for.
    may_have_spare: bool,
    pub(super) last_serial: u64,
}

#[inline]
fn id_of(key: Key) -> MessageId {
    let (index, serial) = key.to_parts();
    MessageId { serial, index }
}

#[inline]
fn key_of(id: MessageId) -> Key {
    Key::from_parts(id.index, id.serial).expect(LIVE)
}

/// Finding.
impl<T> Messages<T> {
    pub(super) fn new(settings: &Settings) -> Self {
        Self {
            wheel: RawWheel::new(),
            moved: BTreeSet::new(),
            moved_due: DueCount::default(),
            parked: BTreeSet::new(),
            expiries: RawWheel::new(),
            leases: RawWheel::new(),
            young: Young::NONE,
            keys: ByName::default(),
            by_age: settings.evicts().then(BTreeSet::new),
            listings: Vec::new(),
            time_to_live: settings.time_to_live.map(time::ceil),
            cached: 0,
            may_have_spare: false,
            last_serial: 0,
        }
    }

    /// How many wait, and how many are leased.
    #[inline]
    pub(super) fn counts(&self) -> (u64, u64) {
        let leased = self.leases.len() + self.young.len;
        ((self.wheel.len() - leased) as u64, leased as u64)
    }

    #[inline]
    pub(super) fn is_full(&self) -> bool {
        self.wheel.is_full()
    }

    #[inline(always)]
    pub(super) fn find(&self, target: &Target) -> Option<Head> {
        self.head(match target {
            Target::Id(id) => Key::from_parts(id.index, id.serial)?,
            Target::Key(name) => *self.keys.get(name)?,
        })
    }

    #[inline(always)]
    fn head(&self, key: Key) -> Option<Head> {
        let (entry, due) = (self.wheel.get(key)?, self.wheel.deadline(key)?);
        let lease = match (entry.berth, entry.alarm.get()) {
            (Berth::Leased, Some(alarm)) => self.leases.get(alarm).map(|&(_, lease)| lease),
            (Berth::Leased, None) => self.young.get(entry.alarm.position()),
            _ => None,
        };
        let time_to_live = entry.notes().time_to_live.or(self.time_to_live);
        let Entry { expires, attempts, kind, marks, .. } = *entry;
        let life = Life { due, expires: expires.get(), time_to_live, attempts, lease, kind, marks };
        Some(Head { id: id_of(key), life, size: 0 })
    }

    #[inline(always)]
    pub(super) fn entry(&mut self, id: MessageId) -> &mut Entry<T> {
        self.wheel.get_mut(key_of(id)).expect(LIVE)
    }

    /// The first due message, unless the wheel needs more than a slice to find it.
    #[inline(always)]
    pub(super) fn first_ready(&mut self, now: Millis) -> Option<Head> {
        if self.wheel.due_len() == 0 {
            self.wheel.advance_slice(now);
        }
        if self.wheel.due_len() == 0 && self.wheel.next_turn() <= now {
            return None;
        }
        self.read_ahead();
        let mut first = self.wheel.first_due().map(|(key, due, _)| (due, id_of(key)));
        if let Some(&(due, serial, index)) = self.moved.first() {
            first = first.into_iter().chain([(due, MessageId { serial, index })]).min();
        }
        self.head(key_of(first.filter(|&(due, _)| due <= now)?.1))
    }

    /// Due messages lie all over memory. Read in a loop of their own, their cache misses overlap.
    #[inline]
    fn read_ahead(&mut self) {
        if self.cached == 0 {
            let touch = |(due, entry): (Millis, &Entry<T>)| black_box(due ^ entry.expires.get());
            self.cached = self.wheel.next_due().map(touch).fold(0, |count, _| count + 1);
        }
        self.cached = self.cached.saturating_sub(1);
    }

    pub(super) fn due_floor(&mut self) -> Millis {
        floor(&mut self.wheel).min(self.moved.first().map_or(NEVER, |&(due, ..)| due))
    }

    pub(super) fn first_due_aside(&self) -> Millis {
        let leased = self.leases.iter().map(|(_, _, &(key, _))| key).chain(self.young.keys());
        let dues = leased.filter_map(|key| self.wheel.deadline(key));
        dues.chain(self.parked.first().map(|&(due, _)| due)).min().unwrap_or(NEVER)
    }

    pub(super) fn count_ready(&mut self, now: Millis) -> Option<u64> {
        self.wheel.advance_slice(now);
        let (due, serial) = self.moved_due.through;
        let later = self.moved.range((Excluded((due, serial, u32::MAX)), Unbounded));
        let later = later.map(|&(due, serial, _)| (due, serial)).take_while(|&(due, _)| due <= now);
        let moved = self.moved_due.count(now, later)?;
        (self.wheel.next_turn() > now).then(|| moved + self.wheel.due_len() as u64)
    }

    pub(super) fn first_alarm(&mut self, now: Millis) -> Option<Head> {
        self.file_young_leases();
        self.expiries.advance_slice(now);
        self.leases.advance_slice(now);
        let expiry = self.expiries.first_due().map(|(_, time, &mut key)| (time, id_of(key)));
        let lapse = self.leases.first_due().map(|(_, time, &mut (key, ..))| (time, id_of(key)));
        self.head(key_of(expiry.into_iter().chain(lapse).min()?.1))
    }

    #[inline(always)]
    pub(super) fn alarm_floor(&mut self) -> Millis {
        floor(&mut self.expiries).min(floor(&mut self.leases)).min(self.young.floor)
    }

    pub(super) fn oldest(&self) -> Option<Head> {
        self.head(key_of(*self.by_age.as_ref()?.first()?))
    }

    pub(super) fn page_count(&self) -> usize {
        self.wheel.page_count()
    }

    /// The messages on one page of memory.
    pub(super) fn page(&self, page: usize) -> Vec<Head> {
        let entries = (page < self.page_count()).then(|| self.wheel.iter_page(page));
        entries.into_iter().flatten().filter_map(|(key, ..)| self.head(key)).collect()
    }

    /// The listing of a pile, once a page at a time has been read into it.
    pub(super) fn listing(&mut self, pile: Pile) -> Option<&Listing> {
        let known = self.listings.iter().position(|listing| listing.pile == pile);
        let index = known.unwrap_or_else(|| {
            self.listings.push(Listing::new(pile, self.wheel.page_count()));
            self.listings.len() - 1
        });
        let page = self.listings[index].unread_pages.checked_sub(1);
        let heads = page.map_or(Vec::new(), |page| self.page(page));
        let listing = &mut self.listings[index];
        heads.iter().for_each(|head| listing.note(head.id, None, Some(&head.life)));
        (listing.unread_pages, listing.changes) = (page.unwrap_or(0), 0);
        (listing.unread_pages == 0).then_some(listing)
    }
}

/// No later than a wheel's first deadline.
#[inline(always)]
fn floor<V>(wheel: &mut RawWheel<V>) -> Millis {
    let due = (wheel.due_len() > 0).then(|| wheel.first_due().map(|(_, time, _)| time));
    due.flatten().unwrap_or(wheel.next_turn()).min(NEVER)
}

/// Changing.
impl<T> Messages<T> {
    #[inline(always)]
    pub(super) fn add(
        &mut self,
        body: Body<T>,
        notes: Option<Arc<Notes>>,
        life: &Life,
        sent: Millis,
    ) -> MessageId {
        let Life { kind, marks, attempts, expires, .. } = *life;
        let mut entry = Entry {
            body,
            notes,
            berth: Berth::Sent,
            kind,
            marks,
            attempts,
            sent: Time::new(sent),
            expires: Time::new(expires),
            alarm: Alarm::new(None),
        };
        // Whoever plans an occurrence reads its time to live in the notes.
        if life.time_to_live != self.time_to_live || kind != Kind::Single {
            entry.notes_mut().time_to_live = life.time_to_live;
        }
        let name = entry.notes().key.clone();
        let key = self.wheel.insert(life.due, entry);
        if let Some(name) = name {
            self.keys.insert(name, key);
        }
        let id = id_of(key);
        if expires < NEVER {
            self.entry(id).alarm = Alarm::new(Some(self.expiries.insert(expires, key)));
        }
        self.last_serial = id.serial;
        self.note(id, None, Some(life));
        id
    }

    /// Tells the wheels the time. They then put new timers on lower levels.
    pub(super) fn keep_up(&mut self, now: Millis) {
        self.wheel.advance_slice(now);
        self.expiries.advance_slice(now);
        self.leases.advance_slice(now);
        self.may_have_spare = true;
    }

    #[inline(always)]
    pub(super) fn update(&mut self, head: &Head, life: &Life) {
        let key = key_of(head.id);
        if life.due != head.life.due {
            self.wheel.reset(key, life.due);
        }
        let entry = self.wheel.park(key).expect(LIVE);
        let (berth, alarm) = (entry.berth, entry.alarm);
        self.vacate(head, berth, alarm);
        let (berth, alarm) = if let Some(lease) = life.lease {
            if self.young.is_full() {
                self.file_young_leases();
            }
            (Berth::Leased, Alarm::young(self.young.add(key, lease)))
        } else {
            let berth = if life.marks.has(Marks::PARKED) {
                self.parked.insert((life.due, head.id.serial));
                Berth::Parked
            } else {
                self.moved.insert((life.due, head.id.serial, head.id.index));
                self.moved_due.note((life.due, head.id.serial), 1);
                Berth::Moved
            };
            (
                berth,
                Alarm::new((life.expires < NEVER).then(|| self.expiries.insert(life.expires, key))),
            )
        };
        let entry = self.entry(head.id);
        (entry.berth, entry.alarm, entry.kind) = (berth, alarm, life.kind);
        (entry.attempts, entry.expires, entry.marks) =
            (life.attempts, Time::new(life.expires), life.marks);
        self.note(head.id, Some(&head.life), Some(life));
    }

    fn file_young_leases(&mut self) {
        for (key, lease) in self.young.drain() {
            let alarm = self.leases.insert(lease.until, (key, lease));
            self.wheel.get_mut(key).expect(LIVE).alarm = Alarm::new(Some(alarm));
        }
    }

    pub(super) fn take_key(&mut self, id: MessageId) {
        let notes = self.entry(id).notes_mut();
        notes.series = None;
        notes.key.take().inspect(|name| self.keys.remove(name));
    }

    /// Removes a message, whose payload the caller must drop under no lock.
    #[inline(always)]
    pub(super) fn remove(&mut self, head: &Head) -> Entry<T> {
        let entry = self.wheel.remove(key_of(head.id)).expect(LIVE);
        self.vacate(head, entry.berth, entry.alarm);
        if let Some(name) = &entry.notes().key {
            self.keys.remove(name);
        }
        self.note(head.id, Some(&head.life), None);
        self.may_have_spare = true;
        entry
    }

    /// Takes a message out of the moved ones and the alarms.
    #[inline(always)]
    fn vacate(&mut self, head: &Head, berth: Berth, alarm: Alarm) {
        if berth == Berth::Moved {
            self.moved.remove(&(head.life.due, head.id.serial, head.id.index));
            self.moved_due.note((head.life.due, head.id.serial), -1);
        } else if berth == Berth::Parked {
            self.parked.remove(&(head.life.due, head.id.serial));
        }
        self.may_have_spare |= alarm.get().is_some();
        match (alarm.get(), berth) {
            (Some(alarm), Berth::Leased) => _ = self.leases.remove(alarm),
            (Some(alarm), _) => _ = self.expiries.remove(alarm),
            (None, Berth::Leased) => self.young.remove(alarm.position()),
            (None, _) => {}
        }
    }

    /// Keeps up the indexes that few queues have.
    #[inline(always)]
    fn note(&mut self, id: MessageId, old: Option<&Life>, new: Option<&Life>) {
        if self.by_age.is_some() || !self.listings.is_empty() {
            self.reindex(id, old.copied(), new.copied());
        }
    }

    #[cold]
    fn reindex(&mut self, id: MessageId, old: Option<Life>, new: Option<Life>) {
        if let Some(by_age) = &mut self.by_age {
            match new {
                Some(Life { lease: None, kind: Kind::Single, .. }) => by_age.insert(id),
                _ => by_age.remove(&id),
            };
        }
        self.listings.iter_mut().for_each(|listing| listing.note(id, old.as_ref(), new.as_ref()));
        self.may_have_spare = true;
    }

    #[inline(always)]
    pub(super) fn has_spare(&mut self) -> bool {
        self.may_have_spare = self.may_have_spare
            && (self.wheel.has_spare() | self.expiries.has_spare() | self.leases.has_spare()
                || self.listings.iter().any(Listing::is_abandoned));
        self.may_have_spare
    }

    /// Memory that is no longer needed, to be freed under no lock.
    pub(super) fn take_spare(&mut self) -> impl Sized + use<T> {
        let abandoned = self.listings.iter().position(Listing::is_abandoned);
        let listing = abandoned.map(|index| self.listings.swap_remove(index));
        (self.wheel.take_spare(), self.expiries.take_spare(), self.leases.take_spare(), listing)
    }
}

//! The memory store's [`Records`].

use std::convert::Infallible;
use std::sync::Arc;

use super::archive::Past;
use super::clock::Clock;
use super::entry::Body;
use super::graveyard::Graveyard;
use super::indexes::Gates;
use super::messages::Messages;
use crate::queue::rules::Settings;
use crate::queue::rules::life::Life;
use crate::queue::store::engine::{Book, Counts, Head, Listed, Records};
use crate::queue::store::{Mark, Notice, Pile, Target};
use crate::queue::types::time::{Millis, NEVER, Now};
use crate::queue::types::{
    Cursor, DeadReason, MAX_BATCH, MessageId, Notes, Receipt, Record, Status,
};

pub(super) struct Shelves<T> {
    pub(super) live: Messages<T>,
    dead: Graveyard<T>,
    pub(super) gates: Gates,
    pub(super) past: Past<T>,
    book: Book,
    pub(super) notices: Vec<Notice>,
    pub(super) now: Now,
    paused: bool,
    /// The bound that a handle was last given, where several share the shelves.
    pub(super) max_dead: Option<u64>,
    last_receipt: Receipt,
    pub(super) trash: Trash<T>,
}

/// Payloads to drop once the lock is released: a destructor is user code.
pub(super) struct Trash<T> {
    /// Most steps leave one at most, which needs no allocation.
    pub(super) first: Option<Body<T>>,
    pub(super) rest: Vec<Body<T>>,
}

impl<T> Trash<T> {
    #[inline(always)]
    pub(super) fn add(&mut self, body: impl Into<Body<T>>) {
        match self.first {
            None => self.first = Some(body.into()),
            Some(_) => self.rest.push(body.into()),
        }
    }
}

impl<T> Shelves<T> {
    pub(super) fn new(settings: &Settings) -> Self {
        let trash = Trash { first: None, rest: Vec::new() };
        Self {
            live: Messages::new(settings),
            dead: Graveyard::new(),
            gates: Gates::default(),
            past: Past::new(),
            book: Book::default(),
            notices: Vec::new(),
            now: Now::default(),
            paused: false,
            max_dead: None,
            last_receipt: 0,
            trash,
        }
    }

    #[inline(always)]
    pub(super) fn set_time(&mut self, clock: &Clock) {
        let now = clock.now(self.now);
        if now.millis() > self.now.millis() {
            self.live.keep_up(now.millis());
        }
        self.now = now;
    }

    #[inline(always)]
    fn record(&mut self, head: &Head) -> Record<Arc<T>> {
        let Life { due, expires, attempts, lease, .. } = head.life;
        let status = lease.map_or(Status::Waiting, |lease| Status::Leased {
            until: lease.until,
            receipt: lease.receipt,
        });
        let entry = self.live.entry(head.id);
        let (notes, payload) = (entry.notes.clone(), entry.body.share());
        Record {
            id: head.id,
            rank: due,
            status,
            due,
            expires,
            sent: entry.sent(),
            attempts,
            notes,
            payload,
        }
    }

    fn list_live(
        &mut self,
        pile: Pile,
        after: Option<Cursor>,
        count: usize,
    ) -> Option<Vec<Record<Arc<T>>>> {
        let places: Vec<_> = self.live.listing(pile)?.after(after).take(count).collect();
        let record = |(rank, id)| {
            let head = self.live.find(&Target::Id(id))?;
            Some(Record { rank, ..self.record(&head) })
        };
        Some(places.into_iter().filter_map(record).collect())
    }
}

pub(super) type Sure<V> = Result<V, Infallible>;

impl<T> Records for Shelves<T> {
    type New = Body<T>;
    type Ready = Option<(Head, Record<Arc<T>>)>;

    #[inline(always)]
    fn book(&mut self) -> &mut Book {
        &mut self.book
    }

    fn notices(&mut self) -> &mut Vec<Notice> {
        &mut self.notices
    }

    #[inline(always)]
    fn counts(&self) -> Counts {
        let (waiting, leased) = self.live.counts();
        let (dead, dead_dropped) = (self.dead.len(), self.dead.dropped);
        Counts { waiting, leased, dead, dead_dropped, paused: self.paused, max_dead: self.max_dead }
    }

    #[inline]
    fn is_full(&self) -> bool {
        self.live.is_full()
    }

    fn set_paused(&mut self, paused: bool) -> Sure<()> {
        self.paused = paused;
        Ok(())
    }

    #[inline]
    fn new_receipt(&mut self) -> Receipt {
        self.last_receipt += 1;
        self.last_receipt
    }

    #[inline(always)]
    fn find(&mut self, target: &Target) -> Sure<Option<Head>> {
        Ok(self.live.find(target))
    }

    fn read(&mut self, head: &Head) -> Sure<Record<Arc<T>>> {
        Ok(self.record(head))
    }

    #[inline(always)]
    fn ready(&mut self, now: Millis, _: usize, _: usize) -> Sure<Self::Ready> {
        let Some(head) = self.live.first_ready(now) else { return Ok(None) };
        Ok(Some((head, self.record(&head))))
    }

    fn first_due(&mut self, now: Millis, _: usize) -> Sure<Vec<Head>> {
        Ok(self.live.first_ready(now).into_iter().collect())
    }

    fn first_due_aside(&mut self) -> Sure<Millis> {
        Ok(self.live.first_due_aside())
    }

    fn due_floor(&mut self) -> Sure<Millis> {
        Ok(self.live.due_floor())
    }

    fn first_alarm(&mut self, now: Millis) -> Sure<Option<Head>> {
        Ok(self.live.first_alarm(now))
    }

    #[inline(always)]
    fn alarm_floor(&mut self) -> Millis {
        self.live.alarm_floor()
    }

    fn oldest(&mut self) -> Sure<Option<Head>> {
        Ok(self.live.oldest())
    }

    #[inline(always)]
    fn add(
        &mut self,
        payload: Body<T>,
        notes: Option<Arc<Notes>>,
        life: &Life,
        sent: Option<Millis>,
    ) -> Sure<MessageId> {
        Ok(self.live.add(payload, notes, life, sent.unwrap_or(NEVER)))
    }

    #[inline(always)]
    fn update(&mut self, head: &Head, life: &Life, error: Option<&Arc<str>>) -> Sure<()> {
        self.live.update(head, life);
        if error.is_some() {
            self.live.entry(head.id).notes_mut().last_error = error.cloned();
        }
        Ok(())
    }

    fn set_payload(&mut self, head: &Head, payload: Body<T>) -> Sure<()> {
        self.trash.add(std::mem::replace(&mut self.live.entry(head.id).body, payload));
        Ok(())
    }

    fn edit_series(&mut self, head: &Head, edit: impl FnOnce(&mut Notes)) -> Sure<()> {
        edit(self.live.entry(head.id).notes_mut());
        Ok(())
    }

    fn take_key(&mut self, head: &Head) -> Sure<()> {
        self.live.take_key(head.id);
        Ok(())
    }

    #[inline(always)]
    fn remove(&mut self, head: &Head) -> Sure<()> {
        self.trash.add(self.live.remove(head).body);
        Ok(())
    }

    fn bury(
        &mut self,
        head: &Head,
        reason: DeadReason,
        died: Millis,
        error: Option<&Arc<str>>,
    ) -> Sure<()> {
        let mut entry = self.live.remove(head);
        let Life { due, attempts, time_to_live, .. } = head.life;
        let last_error = error.or(entry.notes().last_error.as_ref()).cloned();
        let notes = Notes { last_error, time_to_live, series: None, ..entry.notes().clone() };
        let (status, notes) = (Status::Dead { reason, died }, notes.unless_empty());
        let payload = entry.body.share();
        self.dead.add(Record {
            id: head.id,
            rank: 0,
            status,
            due,
            expires: NEVER,
            sent: entry.sent(),
            attempts,
            notes,
            payload,
        });
        Ok(())
    }

    fn read_dead(&mut self, id: MessageId) -> Sure<Option<Record<Arc<T>>>> {
        Ok(self.dead.get(id).cloned())
    }

    fn set_dead_key(&mut self, id: MessageId, key: Arc<str>) -> Sure<()> {
        if let Some(letter) = self.dead.get_mut(id) {
            Notes::edit(&mut letter.notes).key = Some(key);
        }
        Ok(())
    }

    fn remove_dead(&mut self, id: MessageId) -> Sure<bool> {
        Ok(self.dead.remove(id).map(|letter| self.trash.add(letter.payload)).is_some())
    }

    fn drop_dead(&mut self) -> Sure<()> {
        if let Some(letter) = self.dead.remove_oldest(u64::MAX) {
            self.dead.dropped += 1;
            self.trash.add(letter.payload);
        }
        Ok(())
    }

    fn list(
        &mut self,
        pile: Pile,
        after: Option<Cursor>,
        limit: usize,
    ) -> Sure<Option<Listed<Arc<T>>>> {
        let found = if pile == Pile::Dead {
            let letters = self.dead.after(after.map_or(0, |cursor| cursor.rank));
            Some(letters.take(limit + 1).cloned().collect())
        } else {
            self.list_live(pile, after, limit + 1)
        };
        Ok(found.map(|mut found| {
            let more = found.len() > limit;
            found.truncate(limit);
            (found, more)
        }))
    }

    fn count_ready(&mut self, now: Millis) -> Sure<Option<u64>> {
        Ok(self.live.count_ready(now))
    }

    /// The mark's place is the number of pages that are left.
    fn purgeable(&mut self, mark: Option<Mark>) -> Sure<(Vec<Head>, Option<Mark>)> {
        let start =
            Mark { newest: self.live.last_serial, place: (self.live.page_count() as u64, 0) };
        let Mark { newest, place: (pages, _) } = mark.unwrap_or(start);
        let Some(page) = pages.checked_sub(1) else { return Ok((Vec::new(), None)) };
        let mut heads = self.live.page(page as usize);
        heads.retain(|head| head.life.lease.is_none() && head.id.serial <= newest);
        Ok((heads, Some(Mark { newest, place: (page, 0) })))
    }

    fn purge_dead(&mut self, mark: Option<Mark>) -> Sure<(u64, Option<Mark>)> {
        let mark = mark.unwrap_or(Mark { newest: self.dead.last_rank, place: (0, 0) });
        let letters = (0..MAX_BATCH).map_while(|_| self.dead.remove_oldest(mark.newest));
        let count = letters.map(|letter| self.trash.add(letter.payload)).count();
        Ok((count as u64, (count == MAX_BATCH).then_some(mark)))
    }

    #[cfg(feature = "test-util")]
    fn move_back(&mut self, by: Millis, leases: bool) -> Sure<()> {
        use crate::queue::types::time::earlier;

        let pages = 0..self.live.page_count();
        let mut heads = Vec::from_iter(pages.flat_map(|page| self.live.page(page)));
        // A wheel hands out what is past in the order in which it came.
        heads.sort_by_key(|head| (head.life.alarm(), head.id));
        for head in heads {
            let (due, expires) = (earlier(head.life.due, by), earlier(head.life.expires, by));
            let mut life = Life { due, expires, ..head.life };
            if let Some(lease) = life.lease.as_mut().filter(|_| leases) {
                lease.until = earlier(lease.until, by);
            }
            self.live.update(&head, &life);
            let entry = self.live.entry(head.id);
            entry.sent = super::entry::Time::new(earlier(entry.sent.get(), by));
            Notes::move_back(&mut entry.notes, by);
        }
        self.dead
            .letters_mut()
            .chain(&mut self.past.finished)
            .for_each(|record| record.move_back(by));
        self.gates.move_back(by);
        Ok(())
    }
}

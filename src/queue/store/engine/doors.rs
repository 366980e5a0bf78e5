//! The one way in for a live message, the one way to change it, and the one way out.

use std::sync::Arc;

use super::book::Line;
use super::{Engine, Head, Records};
use crate::queue::rules::life::{Kind, Life, Marks};
use crate::queue::types::time::Millis;
use crate::queue::types::{Ending, MessageId, Notes};

impl<R: Records> Engine<'_, R> {
    #[inline(always)]
    pub(super) fn add(
        &mut self,
        payload: R::New,
        notes: Option<Arc<Notes>>,
        life: &Life,
        sent: Option<Millis>,
    ) -> Result<MessageId, R::Error> {
        self.tell(life);
        self.records.book().sent += 1;
        let Some(ties) = notes.as_ref().and_then(|notes| notes.ties.clone()) else {
            return self.records.add(payload, notes, life, sent);
        };
        let life = Life { marks: life.marks.with(Marks::TIED), ..*life };
        let id = self.records.add(payload, notes, &life, sent)?;
        self.retie(id, &ties, None, Some(&life)).map(|()| id)
    }

    /// Gives a message a new life, in which it is not parked.
    #[inline(always)]
    pub(super) fn update(
        &mut self,
        head: &Head,
        life: &Life,
        error: Option<&Arc<str>>,
    ) -> Result<(), R::Error> {
        let life = Life { marks: life.marks.without(Marks::PARKED), ..*life };
        self.tell(&life);
        if life.lease.is_none() {
            self.free_place(head);
        }
        self.store(head, &life, error)
    }

    #[inline(always)]
    pub(super) fn store(
        &mut self,
        head: &Head,
        life: &Life,
        error: Option<&Arc<str>>,
    ) -> Result<(), R::Error> {
        self.records.update(head, life, error)?;
        if life.marks.has(Marks::TIED) {
            let ties = self.records.ties(head)?;
            self.retie(head.id, &ties, Some(&head.life), Some(life))?;
        }
        Ok(())
    }

    #[inline(always)]
    pub(super) fn remove(
        &mut self,
        head: &Head,
        ending: Option<Ending>,
        time: Millis,
    ) -> Result<(), R::Error> {
        if let Some(ending) = ending.filter(|_| self.records.book().history > 0) {
            self.keep(head.id, ending, time)?;
        }
        self.leave(
            head,
            #[inline(always)]
            |records| records.remove(head),
        )
    }

    /// `remove` takes the message out of the records.
    #[inline(always)]
    pub(super) fn leave(
        &mut self,
        head: &Head,
        remove: impl FnOnce(&mut R) -> Result<(), R::Error>,
    ) -> Result<(), R::Error> {
        self.free_place(head);
        if head.life.marks != Marks::NONE {
            self.unmark(head)?;
        }
        remove(self.records)
    }

    #[cold]
    fn unmark(&mut self, head: &Head) -> Result<(), R::Error> {
        let (marks, book) = (head.life.marks, self.records.book());
        book.retrying = book.retrying.saturating_sub(marks.has(Marks::FAILED).into());
        if marks.has(Marks::RETURNED) {
            let first_due = self.records.first_due_of(head)?;
            self.records.refile(&Line::Returned, head.id, first_due, None)?;
        }
        if marks.has(Marks::TIED) {
            let ties = self.records.ties(head)?;
            self.retie(head.id, &ties, Some(&head.life), None)?;
        }
        Ok(())
    }

    #[inline(always)]
    fn free_place(&mut self, head: &Head) {
        if self.records.book().limit.at_once.is_some() && head.life.lease.is_some() {
            self.news.due_at(0);
        }
    }

    #[inline]
    fn tell(&mut self, life: &Life) {
        self.news.may_die_at(life.alarm());
        if life.lease.is_none() {
            self.news.due_at(life.due);
            // Its expiry would pass its chain's turn on, or bring its series' next occurrence.
            if life.marks.has(Marks::HAS_TURN) || life.kind != Kind::Single {
                self.news.due_at(life.expires);
            }
        }
    }
}

//! Claiming, reading and the steps on a whole queue.

use std::time::Duration;

use super::book::Line;
use super::{Engine, Head, Records};
use crate::queue::rules::life::{Event, Kind, Life, Marks, TIME_TO_PLAN};
use crate::queue::rules::story::{ABSENCE, USUAL_MAX_HISTORY};
use crate::queue::store::{Answer, Look, Mark, News, Pile, SLICE, Step, Target};
use crate::queue::types::time::{Millis, NEVER, Next};
use crate::queue::types::{Cursor, MAX_STEP_BYTES, QueueError, QueueStats, Record, Status};

/// The most finished messages that one step drops.
const TRIM_SLICE: usize = 256;

impl<R: Records> Engine<'_, R> {
    /// The outer error is the store's. The inner one is a refusal, before the step has changed anything.
    pub(crate) fn run(
        &mut self,
        step: &Step,
    ) -> Result<Result<Answer<R::Payload>, QueueError>, R::Error> {
        Ok(Ok(match *step {
            // Only a store that keeps bytes has these steps, and it calls `run_on_bytes`.
            Step::Insert(_) => return Ok(Err(Answer::<()>::Done.unexpected())),
            Step::Import { .. } => {
                return Ok(Err(QueueError::InvalidArgument(
                    "a move needs a queue in a `Store`".into(),
                )));
            }
            Step::Claim { max } => Answer::Found(self.claim(max)?),
            Step::Act(ref act) => Answer::Acted(self.act(act)?),
            Step::Get(ref target) => {
                let found = self.find(target)?.map(|head| self.records.read(&head)).transpose()?;
                Answer::Found(self.look(found, Next::NEVER))
            }
            Step::List { pile, after, limit } => self.list(pile, after, limit)?,
            Step::Resend(_) if !self.is_ready_for(1)? => Answer::Behind,
            Step::Resend(id) => return Ok(self.resend(id)?.map(Answer::Resent)),
            Step::RemoveDead(id) => {
                self.find(&Target::Id(id))?;
                Answer::Removed(self.records.remove_dead(id)?)
            }
            Step::Purge { mark: None, .. } | Step::Stats if !self.catch_up(SLICE)? => {
                Answer::Behind
            }
            Step::Purge { pile: Pile::Dead, mark } => {
                let (count, rest) = self.records.purge_dead(mark)?;
                Answer::Purged { count, rest }
            }
            Step::Purge { mark, .. } => self.purge(mark)?,
            Step::Stats => {
                self.stats()?.map_or(Answer::Behind, |stats| Answer::Stats(stats.into()))
            }
            Step::Limit(ref scope, limit) => self.set_limit(scope, limit).map(|()| Answer::Done)?,
            Step::Groups { .. } if !self.catch_up(SLICE)? => Answer::Behind,
            Step::Groups { ref after, limit } => {
                let (groups, more) = self.groups(after.as_deref(), limit)?;
                Answer::Groups(groups, more)
            }
            Step::KeepHistory { span, most } => {
                let book = self.records.book();
                (book.history, book.max_history) =
                    (span.unwrap_or(book.history), most.or(book.max_history));
                Answer::Done
            }
            Step::History { ref of, before, limit } => {
                Answer::Found(self.history(of.as_ref(), before, limit)?)
            }
            Step::Attend { id, concurrency } => {
                let now = self.now.to_wall(self.now.millis());
                self.records.attend(id, concurrency, now, now.saturating_sub(ABSENCE))?;
                Answer::Done
            }
            Step::Consumers => {
                let now = self.now.to_wall(self.now.millis());
                Answer::Consumers(self.records.consumers(now.saturating_sub(ABSENCE))?)
            }
            Step::Pause(paused) => {
                self.records.set_paused(paused)?;
                *self.news = News::ANYTHING;
                Answer::Done
            }
            #[cfg(feature = "test-util")]
            Step::Advance { by, leases } => {
                self.records.move_back(by, leases)?;
                let book = self.records.book();
                (book.pace.last, book.review) = (book.pace.last.saturating_sub(by), Some((0, 0)));
                while !self.review_gates()? {}
                *self.news = News::ANYTHING;
                Answer::Done
            }
        }))
    }

    fn claim(&mut self, max: usize) -> Result<Look<R::Payload>, R::Error> {
        self.judges_old_leases = true;
        self.catch_up(SLICE)?;
        let mut look = self.look(None, Next::NEVER);
        if self.records.counts().paused {
            return Ok(look);
        }
        let next = if self.records.book().has_gates() {
            self.claim_through_gates(max, &mut look)?
        } else {
            self.claim_in_order(max, &mut look)?
        };
        // Receivers trim the history too, so that it ages while no message ends.
        let next = if look.found.is_empty() && !self.trim_history(TRIM_SLICE)? {
            next.min(self.now.millis() + 1)
        } else {
            next
        };
        look.next = self.now.next(next.min(self.records.alarm_floor()));
        Ok(look)
    }

    /// Returns when to look again.
    fn claim_in_order(
        &mut self,
        max: usize,
        look: &mut Look<R::Payload>,
    ) -> Result<Millis, R::Error> {
        let (now, mut bytes, mut passed_over) = (self.now.millis(), 0, 0);
        look.found.reserve(max.min(self.records.counts().waiting.try_into().unwrap_or(max)));
        while look.found.len() < max && bytes < MAX_STEP_BYTES && passed_over < SLICE {
            let before = look.found.len() + passed_over;
            for (head, record) in
                self.records.ready(now, max - look.found.len(), MAX_STEP_BYTES - bytes)?
            {
                bytes += head.size;
                if self.passes_over(&head, look)? {
                    passed_over += 1;
                } else {
                    look.found.push(self.lease(&head, record)?);
                }
            }
            if look.found.len() + passed_over == before {
                break;
            }
        }
        self.records.due_floor()
    }

    /// Deals with a due message that is unplanned or has expired.
    #[inline(always)]
    pub(super) fn passes_over(
        &mut self,
        head: &Head,
        look: &mut Look<R::Payload>,
    ) -> Result<bool, R::Error> {
        if head.life.kind == Kind::Unplanned {
            look.unplanned.push(head.id);
            self.update(head, &Life { due: self.now.after(TIME_TO_PLAN), ..head.life }, None)?;
        } else if head.life.expires <= self.now.millis() {
            self.ring(*head)?;
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    fn purge(&mut self, mark: Option<Mark>) -> Result<Answer<R::Payload>, R::Error> {
        let (heads, rest) = self.records.purgeable(mark)?;
        for head in &heads {
            // The end of one in its chain may have called it.
            let is_parked = head.life.marks.has(Marks::PARKED);
            let head =
                if is_parked { self.records.find(&Target::Id(head.id))? } else { Some(*head) };
            head.map_or(Ok(()), |head| self.apply(&head, Event::Purge))?;
        }
        Ok(Answer::Purged { count: heads.len() as u64, rest })
    }

    /// Leases the first message, if it is ready and there is nothing else to do.
    #[inline(always)]
    pub(crate) fn claim_one(&mut self) -> Result<Option<Record<R::Payload>>, R::Error> {
        let now = self.now.millis();
        if self.records.alarm_floor() <= now
            || self.records.counts().paused
            || self.records.book().has_gates()
        {
            return Ok(None);
        }
        match self.records.ready(now, 1, MAX_STEP_BYTES)?.into_iter().next() {
            Some((head, record)) if head.life.kind != Kind::Unplanned => {
                Ok(Some(self.lease(&head, record)?))
            }
            _ => Ok(None),
        }
    }

    #[inline(always)]
    pub(super) fn lease(
        &mut self,
        head: &Head,
        record: Record<R::Payload>,
    ) -> Result<Record<R::Payload>, R::Error> {
        let (until, receipt) = (self.now.after(self.settings.lease), self.records.new_receipt());
        let life = head.life.leased(until, receipt, |attempt| self.settings.lapse(attempt));
        let marks =
            if life.marks.has(Marks::TIED) { life.marks.with(Marks::HAS_TURN) } else { life.marks };
        self.update(head, &Life { marks, ..life }, None)?;
        let status = Status::Leased { until, receipt };
        Ok(self.show(Record { status, attempts: life.attempts, ..record }))
    }

    fn list(
        &mut self,
        pile: Pile,
        after: Option<Cursor>,
        limit: usize,
    ) -> Result<Answer<R::Payload>, R::Error> {
        let caught_up = self.catch_up(SLICE)?;
        if !caught_up && pile != Pile::Dead {
            return Ok(Answer::Behind);
        }
        Ok(match self.records.list(pile, after, limit)? {
            // A full page need not wait for the rest: letters that are yet to be written sort after it.
            Some((found, more)) if caught_up || more => {
                let next = self.now.next(self.next_alarm());
                Answer::Found(Look { more, ..self.look(found, next) })
            }
            _ => Answer::Behind,
        })
    }

    /// When the next lease ends or message expires. An alarm that is still past after catching up is
    /// a lease of format 1 that another process must judge, so it is no reason to wake.
    fn next_alarm(&mut self) -> Millis {
        let floor = self.records.alarm_floor();
        if floor > self.now.millis() { floor } else { NEVER }
    }

    fn stats(&mut self) -> Result<Option<QueueStats>, R::Error> {
        let now = self.now.millis();
        let Some(ready) = self.records.count_ready(now)? else { return Ok(None) };
        if !self.review_gates()? {
            return Ok(None);
        }
        if self.catches_up {
            self.forget_gates()?;
            self.trim_history(TRIM_SLICE)?;
        }
        let first_ready = self.first_ready()?;
        let first_due = self
            .first_in(&Line::Returned)?
            .map(|head| self.records.first_due_of(&head))
            .transpose()?;
        let first_due = first_due.map(|time| time.map_or(NEVER, |time| self.now.to_own(time)));
        if first_due.is_none() {
            // A process of an earlier release may have ended them.
            self.records.book().retrying = 0;
        }
        let oldest =
            self.records.first_due_aside()?.min(first_ready).min(first_due.unwrap_or(NEVER));
        let (counts, book, is_shut) =
            (self.records.counts(), *self.records.book(), self.opens_at() > now);
        let (due, age) =
            (ready + book.parked, |since| now.checked_sub(since).map(Duration::from_millis));
        let held = if is_shut { due } else { book.held.min(due) };
        Ok(Some(QueueStats {
            delayed: counts.waiting.saturating_sub(due),
            ready: due - held,
            leased: counts.leased,
            dead: counts.dead,
            dead_dropped: counts.dead_dropped,
            oldest_ready: age(first_ready).filter(|_| !is_shut),
            paused: counts.paused,
            held,
            retrying: book.retrying.min(counts.waiting + counts.leased),
            oldest_unfinished: age(oldest),
            total_sent: book.sent,
            total_acknowledged: book.acknowledged,
            total_failed: book.failed,
            total_dead: book.died,
            limit: book.limit,
            group_limit: book.group_limit,
            history: (book.history > 0).then(|| Duration::from_millis(book.history)),
            max_history: book.max_history.unwrap_or(USUAL_MAX_HISTORY),
        }))
    }

    /// The due time of the first message in the due order, or of the first whose group is next.
    fn first_ready(&mut self) -> Result<Millis, R::Error> {
        let gate = self.first_gate()?.filter(|gate| gate.parked > gate.held);
        let parked =
            gate.map(|gate| self.records.first_in(&Line::Group(gate.name))).transpose()?.flatten();
        Ok(self.records.due_floor()?.min(parked.map_or(NEVER, |(due, _)| due)))
    }

    pub(super) fn look(
        &self,
        found: impl IntoIterator<Item = Record<R::Payload>>,
        next: Next,
    ) -> Look<R::Payload> {
        let found = found.into_iter().map(|record| self.show(record)).collect();
        Look::new(found, self.now.to_wall(self.now.millis()), next)
    }

    /// Turns the store's times into wall-clock times.
    #[inline]
    fn show(&self, mut record: Record<R::Payload>) -> Record<R::Payload> {
        record.due = self.now.to_wall(record.due);
        if record.expires < NEVER {
            record.expires = self.now.to_wall(record.expires);
        }
        record.sent = record.sent.map(|sent| self.now.to_wall(sent));
        if let Status::Leased { until: time, .. }
        | Status::Dead { died: time, .. }
        | Status::Finished { ended: time, .. } = &mut record.status
        {
            *time = self.now.to_wall(*time);
        }
        record
    }
}

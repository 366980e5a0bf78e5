//! Claiming, reading and the steps on a whole queue.

use std::time::Duration;

use super::{Engine, Head, Records};
use crate::queue::rules::life::{Kind, Life, TIME_TO_PLAN};
use crate::queue::store::{Answer, Look, News, Pile, SLICE, Step, Target};
use crate::queue::types::time::{Millis, NEVER, Next};
use crate::queue::types::{Cursor, MAX_STEP_BYTES, QueueError, QueueStats, Record, Status};

impl<R: Records> Engine<'_, R> {
    /// The outer error is the store's. The inner one is a refusal, before the step has changed anything.
    pub(crate) fn run(
        &mut self,
        step: &Step,
    ) -> Result<Result<Answer<R::Payload>, QueueError>, R::Error> {
        Ok(Ok(match *step {
            // Only a store that keeps bytes has this step, and it calls `insert_all`.
            Step::Insert(_) => return Ok(Err(Answer::<()>::Done.unexpected())),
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
            Step::Purge { pile, mark } => {
                let (count, rest) = self.records.purge(pile, mark)?;
                Answer::Purged { count, rest }
            }
            Step::Stats => self.stats()?.map_or(Answer::Behind, Answer::Stats),
            Step::Pause(paused) => {
                self.records.set_paused(paused)?;
                *self.news = News::ANYTHING;
                Answer::Done
            }
            #[cfg(feature = "test-util")]
            Step::Advance { by, leases } => {
                self.records.move_back(by, leases)?;
                *self.news = News::ANYTHING;
                Answer::Done
            }
        }))
    }

    fn claim(&mut self, max: usize) -> Result<Look<R::Payload>, R::Error> {
        self.judges_old_leases = true;
        self.catch_up(SLICE)?;
        let now = self.now.millis();
        let mut look = self.look(None, Next::NEVER);
        if self.records.counts().paused {
            return Ok(look);
        }
        let (mut bytes, mut passed_over) = (0, 0);
        while look.found.len() < max && bytes < MAX_STEP_BYTES && passed_over < SLICE {
            let before = look.found.len() + passed_over;
            for (head, record) in
                self.records.ready(now, max - look.found.len(), MAX_STEP_BYTES - bytes)?
            {
                bytes += head.size;
                if head.life.kind == Kind::Unplanned {
                    self.update(
                        &head,
                        &Life { due: self.now.after(TIME_TO_PLAN), ..head.life },
                        None,
                    )?;
                    look.unplanned.push(head.id);
                    passed_over += 1;
                } else if head.life.expires <= now {
                    self.ring(head)?;
                    passed_over += 1;
                } else {
                    look.found.push(self.lease(&head, record)?);
                }
            }
            if look.found.len() + passed_over == before {
                break;
            }
        }
        look.next = self.now.next(self.records.due_floor()?.min(self.records.alarm_floor()));
        Ok(look)
    }

    /// Leases the first message, if it is ready and there is nothing else to do.
    #[inline(always)]
    pub(crate) fn claim_one(&mut self) -> Result<Option<Record<R::Payload>>, R::Error> {
        let now = self.now.millis();
        if self.records.alarm_floor() <= now || self.records.counts().paused {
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
    fn lease(
        &mut self,
        head: &Head,
        record: Record<R::Payload>,
    ) -> Result<Record<R::Payload>, R::Error> {
        let (until, receipt) = (self.now.after(self.settings.lease), self.records.new_receipt());
        let life = head.life.leased(until, receipt, |attempt| self.settings.lapse(attempt));
        self.update(head, &life, None)?;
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
        let (counts, waited) = (self.records.counts(), now.checked_sub(self.records.due_floor()?));
        Ok(Some(QueueStats {
            delayed: counts.waiting.saturating_sub(ready),
            ready,
            leased: counts.leased,
            dead: counts.dead,
            dead_dropped: counts.dead_dropped,
            oldest_ready: waited.map(Duration::from_millis),
            paused: counts.paused,
        }))
    }

    fn look(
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
        if let Status::Leased { until: time, .. } | Status::Dead { died: time, .. } =
            &mut record.status
        {
            *time = self.now.to_wall(*time);
        }
        record
    }
}

//! Carries out the rules on a store's records, at one reading of its clock.

use std::sync::Arc;

use super::{Head, Records};
use crate::queue::rules::life::{self, Change, Event, Kind, LEASE_LAPSED, Life, Marks};
use crate::queue::rules::{Settings, slots};
use crate::queue::store::{Act, Acted, News, Notice, Target};
use crate::queue::types::time::{Millis, Now};
use crate::queue::types::{DeadReason, MAX_STEP_BYTES, MessageId, Notes, Series};

pub(crate) struct Engine<'a, R> {
    pub(crate) records: &'a mut R,
    pub(super) settings: &'a Settings,
    pub(super) now: Now,
    pub(super) news: &'a mut News,
    /// Whether this process's backoff decides on a lease that does not say what its lapse does. One
    /// that neither receives nor was given a backoff leaves such a lease alone.
    pub(super) judges_old_leases: bool,
    /// Whether reading may write what has come to pass.
    pub(super) catches_up: bool,
}

impl<'a, R: Records> Engine<'a, R> {
    #[inline]
    pub(crate) fn new(
        records: &'a mut R,
        settings: &'a Settings,
        now: Now,
        news: &'a mut News,
    ) -> Self {
        let judges_old_leases = settings.retry_given;
        Self { records, settings, now, news, judges_old_leases, catches_up: true }
    }

    /// Shows the records as they are, for a caller who must write nothing.
    #[cfg(feature = "sqlite")]
    pub(crate) fn without_catching_up(self) -> Self {
        Self { catches_up: false, ..self }
    }

    #[inline(always)]
    pub(crate) fn act(&mut self, act: &Act) -> Result<Acted, R::Error> {
        let Some(head) = self.find(&act.target)? else { return Ok(Acted::default()) };
        let successor = match life::decide(&head.life, act.event, act.receipt, self.now) {
            Some(change) => {
                self.write(&head, act.event, change, act.error.as_ref(), self.now.millis())?
            }
            None => None,
        };
        Ok(Acted { standing: Some(head.life.standing(act.receipt)), successor })
    }

    /// A live message, brought up to date.
    #[inline(always)]
    pub(super) fn find(&mut self, target: &Target) -> Result<Option<Head>, R::Error> {
        loop {
            match self.records.find(target)? {
                Some(head) if head.life.alarm() <= self.now.millis() && self.ring(head)? => {}
                found => return Ok(found),
            }
        }
    }

    /// Does up to `slice` of what has come to pass. Returns whether that was all.
    #[inline(always)]
    pub(super) fn catch_up(&mut self, slice: usize) -> Result<bool, R::Error> {
        let behind = self.records.alarm_floor() <= self.now.millis() || self.is_over_given_bound();
        if behind && self.catches_up { self.work_off(slice) } else { Ok(true) }
    }

    fn work_off(&mut self, slice: usize) -> Result<bool, R::Error> {
        let (now, mut bytes) = (self.now.millis(), 0);
        for _ in 0..slice {
            let Some(head) = self.records.first_alarm(now)? else { break };
            if !self.ring(head)? {
                return Ok(true);
            }
            bytes += head.size;
            if bytes >= MAX_STEP_BYTES {
                break;
            }
        }
        for _ in 0..slice {
            if self.is_over_given_bound() {
                self.records.drop_dead()?;
            }
        }
        Ok(self.records.alarm_floor() > now && !self.is_over_given_bound())
    }

    /// Writes what a message's alarm did. Returns `false` if that is not for this process to say.
    #[cold]
    pub(super) fn ring(&mut self, head: Head) -> Result<bool, R::Error> {
        let (event, receipt, error) = match head.life.lease {
            _ if !self.catches_up => return Ok(false),
            None => (Event::Expire, None, None),
            Some(lease) => {
                let own =
                    || self.judges_old_leases.then(|| self.settings.lapse(head.life.attempts));
                let Some(lapse) = lease.lapse.or_else(own) else { return Ok(false) };
                (lapse.event(), Some(lease.receipt), Some(Arc::from(LEASE_LAPSED)))
            }
        };
        let time = head.life.alarm();
        let change = life::decide(&head.life, event, receipt, self.now.back_at(time));
        let Some(change) = change else { return Ok(false) };
        let notice =
            Notice { id: head.id, attempts: head.life.attempts, has_expired: receipt.is_none() };
        self.records.notices().push(notice);
        self.write(&head, event, change, error.as_ref(), time).map(|_| true)
    }

    /// Applies an event that names no lease.
    pub(super) fn apply(&mut self, head: &Head, event: Event) -> Result<(), R::Error> {
        let Some(change) = life::decide(&head.life, event, None, self.now) else { return Ok(()) };
        self.write(head, event, change, None, self.now.millis()).map(drop)
    }

    /// Writes a change that happened at `time`, and returns the occurrence that follows from it.
    #[inline(always)]
    fn write(
        &mut self,
        head: &Head,
        event: Event,
        change: Change,
        error: Option<&Arc<str>>,
        time: Millis,
    ) -> Result<Option<MessageId>, R::Error> {
        let is_notable = event.is_failure() || event.puts_off();
        let gained = if is_notable { self.narrate(head, event, error, time)? } else { Marks::NONE };
        self.records.book().acknowledged += u64::from(event == Event::Ack);
        match change {
            Change::End(None) if head.life.kind == Kind::Single => {
                self.remove(head, event.ending(), time)?
            }
            Change::Remove => self.remove(head, event.ending(), time)?,
            Change::End(reason) => return self.end(*head, event, reason, error, time),
            Change::Become(life) => {
                let fails_first = gained.has(Marks::FAILED) && !life.marks.has(Marks::FAILED);
                self.records.book().retrying += u64::from(fails_first);
                self.update(head, &Life { marks: life.marks.with(gained), ..life }, error)?;
            }
            Change::Move(life, time) => {
                self.update(head, &life, error)?;
                self.records.edit_series(head, |notes| slots::moved(notes, time))?;
            }
            Change::Plan(life, slot) => {
                self.update(head, &life, error)?;
                self.records.edit_series(head, |notes| {
                    notes.slot = Some(slot);
                    if let Some(series) = &mut notes.series {
                        (series.ended, series.start) = (None, None);
                    }
                })?;
            }
        }
        Ok(None)
    }

    fn end(
        &mut self,
        head: Head,
        event: Event,
        reason: Option<DeadReason>,
        error: Option<&Arc<str>>,
        time: Millis,
    ) -> Result<Option<MessageId>, R::Error> {
        let head = &head;
        let in_series = head.life.kind != Kind::Single;
        let occurrence = in_series.then(|| self.records.read(head)).transpose()?;
        if let Some(reason) = reason {
            self.leave(head, |records| records.bury(head, reason, time, error))?;
            self.records.book().died += 1;
            self.news.may_die_at(time);
            if self.records.counts().dead
                > self.given_bound().unwrap_or(self.settings.usual_max_dead())
            {
                self.records.drop_dead()?;
            }
        } else {
            self.remove(head, event.ending(), time)?;
        }

        let Some(occurrence) = occurrence else { return Ok(None) };
        let Some(notes) = next_occurrence(occurrence.notes(), self.now.to_wall(time)) else {
            return Ok(None);
        };
        let life = Life::new(time, head.life.time_to_live, Kind::Unplanned);
        self.add(occurrence.payload.into(), Some(Arc::new(notes)), &life, Some(time)).map(Some)
    }

    #[inline]
    fn given_bound(&self) -> Option<u64> {
        self.settings.max_dead.or(self.records.counts().max_dead)
    }

    /// Whether there are more dead letters than a bound that somebody gave. The default bound trims
    /// none, because tickwheel 0.1 did not store its bound, and may have been told to keep more.
    #[inline]
    fn is_over_given_bound(&self) -> bool {
        self.given_bound().is_some_and(|max| self.records.counts().dead > max)
    }
}

/// The notes of the occurrence that follows one which has `ended`, unless that was the last.
fn next_occurrence(notes: &Notes, ended: Millis) -> Option<Notes> {
    let series = notes.series.clone()?;
    let left = match series.left {
        Some(left) => Some(left.checked_sub(1)?),
        None => None,
    };
    let series = Some(Series { left, ended: Some(ended), ..series });
    Some(Notes { last_error: None, story: None, series, ..notes.clone() })
}

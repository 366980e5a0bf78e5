//! Failures, the history and imports.

use std::sync::Arc;

use super::book::Line;
use super::{Engine, Head, Records};
use crate::queue::rules::life::{Event, Kind, Life, Marks};
use crate::queue::rules::story::USUAL_MAX_HISTORY;
use crate::queue::store::{Look, Target};
use crate::queue::types::time::{Millis, NEVER, Next};
use crate::queue::types::{Ending, FailedAttempt, MessageId, Notes, QueueError, Record, Status};

impl<R: Records> Engine<'_, R> {
    /// Writes what an event adds to a message's story. Returns the marks that it gains.
    #[cold]
    pub(super) fn narrate(
        &mut self,
        head: &Head,
        event: Event,
        error: Option<&Arc<str>>,
        time: Millis,
    ) -> Result<Marks, R::Error> {
        let Life { due, attempts, marks, .. } = head.life;
        let (fails, is_first) =
            (event.is_failure(), event.puts_off() && !marks.has(Marks::RETURNED));
        let (first_due, time) = (self.now.to_wall(due), self.now.to_wall(time));
        if fails || is_first {
            self.records.edit_story(head, |story, process| {
                if is_first {
                    story.first_due = Some(first_due);
                }
                if fails {
                    story.fail(FailedAttempt {
                        attempt: attempts,
                        time,
                        process,
                        error: error.cloned(),
                    });
                }
            })?;
        }
        self.records.refile(&Line::Returned, head.id, None, is_first.then_some(first_due))?;
        self.records.book().failed += u64::from(fails);
        let gain = |is_gained, marks| if is_gained { marks } else { Marks::NONE };
        Ok(gain(is_first, Marks::RETURNED).with(gain(fails, Marks::FAILED)))
    }

    /// Puts a live message, or a dead letter, in the history. It is still to be removed.
    #[cold]
    pub(super) fn keep(
        &mut self,
        id: MessageId,
        ending: Ending,
        time: Millis,
    ) -> Result<(), R::Error> {
        let book = self.records.book();
        (book.finished, book.last_finished) = (book.finished + 1, book.last_finished + 1);
        let rank = book.last_finished;
        self.records.keep(id, rank, ending, time)?;
        // Looking for old ones is a read that most messages can do without.
        if rank % 8 == 0 || self.is_over_max_history() {
            self.trim_history(16)?;
        }
        Ok(())
    }

    fn is_over_max_history(&mut self) -> bool {
        let book = self.records.book();
        book.finished > book.max_history.unwrap_or(USUAL_MAX_HISTORY)
    }

    /// What ended at this time or before is too old.
    fn history_horizon(&mut self) -> Millis {
        match self.records.book().history {
            0 => NEVER,
            span => self.now.millis().saturating_sub(span),
        }
    }

    /// Drops up to `slice` of what is too old or too much. Returns whether that was all.
    pub(super) fn trim_history(&mut self, slice: usize) -> Result<bool, R::Error> {
        for _ in 0..slice {
            if self.records.book().finished == 0 || !self.catches_up {
                return Ok(true);
            }
            let horizon = if self.is_over_max_history() { NEVER } else { self.history_horizon() };
            match self.records.drop_finished(horizon)? {
                true => self.records.book().finished -= 1,
                // Somebody has deleted them by hand.
                false if horizon == NEVER => self.records.book().finished = 0,
                false => return Ok(true),
            }
        }
        Ok(false)
    }

    pub(super) fn history(
        &mut self,
        of: Option<&Target>,
        before: Option<u64>,
        limit: usize,
    ) -> Result<Look<R::Payload>, R::Error> {
        let (horizon, book) = (self.history_horizon(), *self.records.book());
        if book.finished == 0 {
            return Ok(self.look(None, Next::NEVER));
        }
        let (mut found, more) = self.records.finished(of, before.unwrap_or(u64::MAX), limit)?;
        // What is still to be trimmed is as good as gone.
        let (all, least_rank) = (
            found.len(),
            book.last_finished.saturating_sub(book.max_history.unwrap_or(USUAL_MAX_HISTORY)),
        );
        found.retain(|it| {
            it.rank > least_rank
                && matches!(it.status, Status::Finished { ended, .. } if ended > horizon)
        });
        Ok(Look { more: more && found.len() == all, ..self.look(found, Next::NEVER) })
    }

    /// A [`Step::Import`](crate::queue::store::Step::Import), in a store that keeps bytes.
    pub(super) fn import<'d>(
        &mut self,
        records: &'d [Record<Vec<u8>>],
        payload: impl Fn(&'d [u8]) -> R::New,
    ) -> Result<Result<(), QueueError>, R::Error> {
        let live = records.iter().filter(|record| record.status == Status::Waiting);
        for key in live.filter_map(|record| record.notes().key.clone()) {
            if let Some(holder) = self.find(&Target::Key(key))? {
                return Ok(Err(QueueError::Duplicate(holder.id)));
            }
        }
        for record in records {
            let (mut notes, story) = (record.notes().clone(), record.notes().story());
            let kind = notes.series.as_ref().map_or(Kind::Single, |series| match series.ended {
                Some(_) => Kind::Unplanned,
                None => Kind::Occurrence,
            });
            let mut life = Life::new(self.now.to_own(record.due), notes.time_to_live, kind);
            life.attempts = record.attempts;
            if record.expires < NEVER {
                life.expires = self.now.to_own(record.expires);
            }
            let sent = record.sent.map(|sent| self.now.to_own(sent));
            if let Status::Dead { reason, died } = record.status {
                // Its key may be a live message's.
                let key = notes.key.take();
                let id = self.records.add(
                    payload(&record.payload),
                    notes.unless_empty(),
                    &life,
                    sent,
                )?;
                self.records.bury(
                    &Head { id, life, size: 0 },
                    reason,
                    self.now.to_own(died),
                    None,
                )?;
                key.map_or(Ok(()), |key| self.records.set_dead_key(id, key))?;
                self.news.may_die_at(0);
                continue;
            }
            let first =
                notes.ties().chain.clone().map(|name| self.records.first_in(&Line::Chain(name)));
            let is_turn_free = !matches!(first.transpose()?.flatten(), Some((0, _)));
            for (is_true, marks) in [
                (story.first_due.is_some(), Marks::RETURNED),
                (
                    story.first_due.is_some() && notes.ties.is_some() && is_turn_free,
                    Marks::HAS_TURN,
                ),
                (!story.failures.is_empty(), Marks::FAILED),
            ] {
                life.marks = if is_true { life.marks.with(marks) } else { life.marks };
            }
            let id = self.add(payload(&record.payload), Notes::unless_empty(notes), &life, sent)?;
            self.records.refile(&Line::Returned, id, None, story.first_due)?;
            self.records.book().retrying += u64::from(life.marks.has(Marks::FAILED));
        }
        Ok(Ok(()))
    }
}

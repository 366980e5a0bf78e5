//! A round as one transaction.

use std::borrow::Cow;
use std::slice;
use std::time::Duration;

use rusqlite::{Connection, ErrorCode};

use super::disk::Space;
use super::format::{Format, Occupant};
use super::tables::{Known, Tables};
use super::{Database, Handle, failure, file, piles, tally};
use crate::queue::store::dispatch::{Answered, Part};
use crate::queue::store::engine::Engine;
use crate::queue::store::{Answer, News, Step};
use crate::queue::types::QueueError;
use crate::queue::types::time::{self, Now};

/// The longest that a caller sleeps. The wheel notices neither a guest's change, nor a step of the wall
/// clock, nor the time that the machine spends asleep.
pub(super) const RECHECK: Duration = Duration::from_secs(1);
/// The same where a lookout notices those. What is left is an edit by hand.
const RARE_RECHECK: Duration = Duration::from_secs(60);

/// Why a transaction was undone.
enum Undone {
    Sqlite(rusqlite::Error),
    Format(QueueError),
}

impl From<rusqlite::Error> for Undone {
    fn from(error: rusqlite::Error) -> Self {
        Self::Sqlite(error)
    }
}

/// What the parts of a transaction hand on to each other.
struct Progress {
    format: &'static Format,
    room: Space,
    /// The greatest id that any queue in the file has given.
    last_id: u64,
    /// About how many bytes have gone into the log.
    logged: u64,
    /// By the queue's row, since two handles may be on one queue.
    known: Vec<(i64, Known)>,
}

impl Database {
    pub(super) fn apply(&mut self, parts: &mut [Part<'_, Handle>]) {
        let Err(undone) = self.commit(parts) else { return };
        let code = match &undone {
            Undone::Sqlite(error) => error.sqlite_error_code(),
            Undone::Format(_) => None,
        };
        if code == Some(ErrorCode::DiskFull) {
            // If this works, the log starts over in the room that it has, and consumers can go on.
            self.file.checkpoint();
        }
        match (parts, code) {
            ([part], Some(ErrorCode::DiskFull | ErrorCode::DatabaseCorrupt)) => {
                let alone = |step| self.commit_alone(part.queue, step, &mut part.news);
                part.answers = Some(part.steps.iter().map(alone).collect());
            }
            // One queue may be to blame, so each comes again alone. A locked file is no queue's fault.
            ([_, _, ..], Some(code)) if code != ErrorCode::DatabaseBusy => {}
            ([_, _, ..], None) => {}
            (parts, _) => {
                let error = self.explain(undone);
                for part in parts {
                    part.answers = Some(part.steps.iter().map(|_| Err(error.clone())).collect());
                }
            }
        }
    }

    /// After a failure that one step may be to blame for, so that it does not fail the others.
    fn commit_alone(&mut self, queue: &mut Handle, step: &Step, news: &mut News) -> Answered {
        // A smaller claim needs less room.
        let least = &Step::Claim { max: 1 };
        let steps = slice::from_ref(if matches!(step, Step::Claim { .. }) { least } else { step });
        let mut part = [Part { queue, steps, is_repeat: false, news: *news, answers: None }];
        self.commit(&mut part).map_err(|undone| self.explain(undone))?;
        let [Part { news: more, answers, .. }] = part;
        *news = more;
        answers.unwrap_or_default().swap_remove(0)
    }

    fn explain(&self, undone: Undone) -> QueueError {
        match undone {
            Undone::Sqlite(error) => failure::explain(&self.file.path, &error),
            Undone::Format(error) => error,
        }
    }

    /// Answers all parts, or none.
    fn commit(&mut self, parts: &mut [Part<'_, Handle>]) -> Result<(), Undone> {
        let (path, transaction) = (&self.file.path, file::begin(&self.file.connection)?);
        if !self.format.is_latest() {
            // Whoever has another queue of the file open may have upgraded it.
            let format = Occupant::of(&transaction)?.check(path).map_err(Undone::Format)?;
            self.format = format.unwrap_or(Format::OLDEST);
        }
        let mut progress = Progress {
            format: self.format,
            room: Space::beside(path, &transaction)?,
            last_id: tally::last_id(&transaction)?,
            logged: 0,
            known: Vec::new(),
        };
        let run = |part| self.run(&transaction, part, &mut progress);
        let answers = parts.iter_mut().map(run).collect::<Result<Vec<_>, _>>()?;
        transaction.commit()?;

        self.format = progress.format;
        for (row, known) in progress.known {
            let ownership = self.owned.get(&row).and_then(|ownership| ownership.upgrade());
            ownership.inspect(|ownership| *ownership.known.lock() = known);
        }
        // Other calls wait for a checkpoint, so a backlog is worked off with shorter ones.
        let is_behind = answers.iter().flatten().any(|answer| matches!(answer, Ok(Answer::Behind)));
        let logged = if is_behind { 4 * progress.logged } else { progress.logged };
        for (part, answers) in parts.iter_mut().zip(answers) {
            let complete = |answer: Answered| self.complete(part.queue, answer?);
            part.answers = Some(answers.into_iter().map(complete).collect());
        }
        self.file.note_commit(if logged > 0 && progress.room.is_tight() {
            u64::MAX
        } else {
            logged
        });
        Ok(())
    }

    fn run(
        &self,
        transaction: &Connection,
        Part { queue, steps, news, .. }: &mut Part<'_, Handle>,
        progress: &mut Progress,
    ) -> rusqlite::Result<Vec<Answered>> {
        let Handle { row, settings, ownership, .. } = &**queue;
        let earlier =
            progress.known.iter().rfind(|(other, _)| other == row).map(|&(_, known)| known);
        // Nothing tells a guest of the owner's changes.
        let known = ownership.as_ref().map(|own| earlier.unwrap_or_else(|| *own.known.lock()));
        let mut tables = Tables::read(transaction, *row, progress.format, progress.last_id, known)?;
        let max_dead = settings.max_dead.map(|max| max.min(i64::MAX as u64));
        tables.tally.counts.max_dead = max_dead.or(tables.tally.counts.max_dead);

        let asked = queue.wheel.now();
        let (now, mut answers) = (queue.now(), Vec::with_capacity(steps.len()));
        for step in *steps {
            let only_looks = settings.guest && !tables.format.is_latest() && is_read(step);
            let mut engine = Engine::new(&mut tables, settings, now, news);
            answers.push(match step {
                _ if !progress.room.take(step) => Err(failure::no_room(&self.file.path)),
                _ if only_looks => engine.without_catching_up().run(step)?,
                Step::Insert(drafts) => Ok(engine.insert_all(drafts, Cow::from)?),
                _ => engine.run(step)?,
            });
            // A wait for the file's lock takes nothing from a lease.
            if let (Step::Claim { .. }, Some(Ok(Answer::Found(look)))) = (step, answers.last_mut())
            {
                look.asked = Some(asked);
            }
        }
        progress.logged += tables.finish()?;
        (progress.format, progress.last_id) = (tables.format, tables.tally.last_id);
        progress.known.extend(ownership.as_ref().map(|_| (*row, tables.known())));
        Ok(answers)
    }

    /// What is added to an answer once the file is unlocked.
    fn complete(&self, queue: &Handle, mut answer: Answer<Vec<u8>>) -> Answered {
        let is_watched = self.lookout.is_some() && queue.ownership.is_some();
        match &mut answer {
            Answer::Found(look) => {
                look.next = look.next.within(if is_watched { RARE_RECHECK } else { RECHECK });
            }
            Answer::Stats(stats) if queue.settings.guest => {
                let ready =
                    piles::count_ready(&self.file.connection, queue.row, queue.now().millis());
                let ready = ready.map_err(|error| failure::explain(&self.file.path, &error))?;
                stats.ready = ready.min(stats.delayed);
                stats.delayed -= stats.ready;
            }
            _ => {}
        }
        Ok(answer)
    }
}

impl Handle {
    fn now(&self) -> Now {
        Now::new(time::since_epoch(self.wheel.system_time()))
    }
}

fn is_read(step: &Step) -> bool {
    matches!(step, Step::Get(_) | Step::List { .. } | Step::Stats)
}

//! A round as one transaction.

use std::borrow::Cow;
use std::time::Duration;
use std::{mem, slice};

use rusqlite::ErrorCode;

use super::disk::Space;
use super::file::File;
use super::format::{self, Format, Occupant};
use super::session::{Session, Wire};
use super::tables::{Known, Tables};
use super::{FEW_QUEUES, Handle, Home, OpenFile, failure, file, piles, tally};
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
    space: Space,
    /// The greatest id that any queue in the file has given.
    last_id: u64,
    /// About how many bytes have gone into the log.
    logged: u64,
    /// By the queue's row, since two handles may be on one queue.
    known: Vec<(i64, Known)>,
}

/// A part's answers, and whether its `stats` lack the count of the ready messages.
type Drafted = (Vec<Answered>, bool);

impl Undone {
    fn code(&self) -> Option<ErrorCode> {
        if let Self::Sqlite(error) = self { error.sqlite_error_code() } else { None }
    }
}

impl OpenFile {
    pub(super) fn apply(&mut self, parts: &mut [Part<'_, Handle>]) {
        let Err(undone) = self.commit(parts) else { return };
        let code = undone.code();
        parts.iter_mut().for_each(|part| part.notices.clear());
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
            ([_, _, ..], _) if code != Some(ErrorCode::DatabaseBusy) => {}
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
        let mut part = [Part { news: *news, ..Part::new(queue, steps) }];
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
        // A look that finds nothing to write need not wait for the application, nor make it wait.
        let may_only_read = |step: &Step| is_read(step) || matches!(step, Step::Claim { .. });
        let hopes = self.file.home == Home::App
            && parts.iter().all(|part| part.steps.iter().all(may_only_read));
        match self.transact(parts, !hopes) {
            Err(undone) if hopes && undone.code() == Some(ErrorCode::DatabaseBusy) => {
                self.transact(parts, true)
            }
            result => result,
        }
    }

    fn transact(&mut self, parts: &mut [Part<'_, Handle>], locks: bool) -> Result<(), Undone> {
        let Some(wheel) = parts.first().map(|part| part.queue.wheel.clone()) else { return Ok(()) };
        let clock = || time::floor(time::since_epoch(wheel.system_time()));
        let (File { path, connection, home, .. }, since) = (&self.file, clock());
        let transaction = match (locks, home) {
            (false, _) => connection.unchecked_transaction(),
            (true, Home::Own) => file::begin(connection),
            (true, Home::App) => {
                file::begin_telling(connection, || self.lockouts.meet(since, clock()))
            }
        }?;
        if !self.format.is_latest() || format::is_newer(&transaction, *home)? {
            // Whoever else has the file open may have upgraded it.
            let found = Occupant::of(&transaction)?.check(path, *home).map_err(Undone::Format)?;
            self.format = found.map_or(Format::OLDEST, |(_, format)| format);
        }
        let mut session = self.session();
        let lockout = self.lockouts.present(clock());
        lockout.map_or(Ok(()), |it| it.excuse(&mut session, &self.longest_leases))?;
        let (space, last_id) = (Space::beside(path, &transaction)?, tally::last_id(&mut session)?);
        let mut progress = Progress { space, last_id, logged: 0, known: Vec::new() };
        let run = |part| self.run(&mut session, part, &mut progress);
        let drafted = parts.iter_mut().map(run).collect::<Result<Vec<_>, _>>()?;
        let format = session.format;
        drop(session);
        transaction.commit()?;

        self.format = format;
        lockout.inspect(|&lockout| self.lockouts.end(lockout));
        for (row, known) in progress.known {
            let ownership = self.owned.get(&row).and_then(|ownership| ownership.upgrade());
            ownership.inspect(|ownership| *ownership.known.lock() = known);
        }
        // Other calls wait for a checkpoint, so a backlog is worked off with shorter ones.
        let mut answers = drafted.iter().flat_map(|(answers, _)| answers);
        let is_behind = answers.any(|answer| matches!(answer, Ok(Answer::Behind)));
        let logged = if is_behind { 4 * progress.logged } else { progress.logged };
        for (part, (answers, lacks_count)) in parts.iter_mut().zip(drafted) {
            let complete = |answer: Answered| self.complete(part.queue, answer?, lacks_count);
            part.answers = Some(answers.into_iter().map(complete).collect());
        }
        self.file.note_commit(if logged > 0 && progress.space.is_tight() {
            u64::MAX
        } else {
            logged
        });
        Ok(())
    }

    pub(super) fn session(&self) -> Session<'_> {
        Session::new(Wire::Own(&self.file.connection), self.file.home, self.format)
    }

    fn run(
        &self,
        session: &mut Session<'_>,
        Part { queue, steps, news, notices, .. }: &mut Part<'_, Handle>,
        progress: &mut Progress,
    ) -> rusqlite::Result<Drafted> {
        let Handle { row, settings, ownership, .. } = &**queue;
        let earlier =
            progress.known.iter().rfind(|(other, _)| other == row).map(|&(_, known)| known);
        // Nothing tells a guest of the owner's changes.
        let known = ownership.as_ref().map(|own| earlier.unwrap_or_else(|| *own.known.lock()));
        let mut tables = Tables::read(session, *row, progress.last_id, known)?;
        let max_dead = settings.max_dead.map(|max| max.min(i64::MAX as u64));
        tables.tally.counts.max_dead = max_dead.or(tables.tally.counts.max_dead);

        let asked = queue.wheel.now();
        let (now, mut answers) = (queue.now(), Vec::with_capacity(steps.len()));
        for step in *steps {
            let only_looks = settings.guest && !tables.session.format.has_series && is_read(step);
            let mut engine = Engine::new(&mut tables, settings, now, news);
            answers.push(match step {
                _ if !progress.space.take(step) => Err(failure::no_room(&self.file.path)),
                _ if only_looks => engine.without_catching_up().run(step)?,
                _ => engine.run_on_bytes(step, Cow::from)?,
            });
            // A wait for the file's lock takes nothing from a lease.
            if let (Step::Claim { .. }, Some(Ok(Answer::Found(look)))) = (step, answers.last_mut())
            {
                look.asked = Some(asked);
            }
        }
        *notices = mem::take(&mut tables.notices);
        progress.logged += tables.finish()?;
        progress.last_id = tables.tally.last_id;
        progress.known.extend(ownership.as_ref().map(|_| (*row, tables.known())));
        Ok((answers, tables.counts_at_once))
    }

    /// What is added to an answer once the file is unlocked.
    fn complete(&self, queue: &Handle, mut answer: Answer<Vec<u8>>, lacks_count: bool) -> Answered {
        let is_watched =
            self.owned.len() > FEW_QUEUES && self.lookout.is_some() && queue.ownership.is_some();
        match &mut answer {
            Answer::Found(look) => {
                look.next = look.next.within(if is_watched { RARE_RECHECK } else { RECHECK });
            }
            Answer::Stats(stats) if lacks_count => {
                let ready =
                    piles::count_ready(&mut self.session(), queue.row, queue.now().millis());
                let ready = ready.map_err(|error| failure::explain(&self.file.path, &error))?;
                let ready = ready.min(stats.delayed);
                stats.delayed -= ready;
                // While the whole queue is held, no message counts as ready.
                let is_held = !stats.limit.is_none() && stats.oldest_ready.is_none();
                *(if is_held { &mut stats.held } else { &mut stats.ready }) += ready;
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
    matches!(
        step,
        Step::Get(_)
            | Step::List { .. }
            | Step::Stats
            | Step::Groups { .. }
            | Step::History { .. }
            | Step::Consumers
    )
}

//! The SQLite store: one transaction for each round of steps, in which the [`Engine`] works on the
//! queue's [`Tables`].

mod disk;
mod failure;
mod file;
mod format;
mod piles;
mod records;
mod row;
mod sync;
mod tables;
mod tally;

use std::borrow::Cow;
use std::path::Path;
use std::slice;
use std::time::{Duration, Instant};

use rusqlite::ErrorCode;

use self::disk::Space;
use self::file::QueueFile;
use self::format::{Format, Occupant};
pub use self::sync::SqliteSync;
use self::tables::{Known, Tables};
use super::dispatch::{Answered, Backend};
use super::engine::Engine;
use super::{Answer, News, Step};
use crate::Wheel;
use crate::queue::rules::Settings;
use crate::queue::rules::admit::Draft;
use crate::queue::types::time::{self, Now};
use crate::queue::types::{Notes, QueueError};

/// The longest that a caller sleeps. The wheel notices neither a guest's change, nor a step of the wall
/// clock, nor the time that the machine spends asleep.
const RECHECK: Duration = Duration::from_secs(1);

pub(crate) struct Sqlite {
    file: QueueFile,
    wheel: Wheel,
    settings: Settings,
    /// As of the last commit.
    known: Known,
}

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

impl Sqlite {
    pub(crate) fn open(
        path: &Path,
        name: &str,
        sync: SqliteSync,
        wheel: Wheel,
        settings: Settings,
    ) -> Result<Self, QueueError> {
        let open = if settings.guest { QueueFile::visit } else { QueueFile::open };
        let file = open(path, name, sync)?;
        if settings.evicts() {
            file.index_by_age()?;
        }
        let mut store = Self { file, wheel, settings, known: Known::NOTHING };
        if store.settings.max_dead.is_some() {
            // Each commit stores the bound. If this one fails, so that the disk can still be drained,
            // a later one will.
            let _ = store.commit(&[], &mut { News::NONE });
        }
        Ok(store)
    }

    pub(crate) fn names(path: &Path) -> Result<Vec<String>, QueueError> {
        QueueFile::names(path)
    }

    fn commit(&mut self, steps: &[Step], news: &mut News) -> Result<Vec<Answered>, Undone> {
        let QueueFile { path, connection, queue, .. } = &self.file;
        let transaction = file::begin(connection)?;
        if !self.known.format.is_latest() {
            // Whoever has another queue of the file open may have upgraded it.
            let format = Occupant::of(&transaction)?.check(path).map_err(Undone::Format)?;
            self.known.format = format.unwrap_or(Format::OLDEST);
        }
        let (settings, mut room) = (&self.settings, Space::beside(path, &transaction)?);
        let mut tables = Tables::read(&transaction, *queue, self.known, settings.guest)?;
        let max_dead = settings.max_dead.map(|max| max.min(i64::MAX as u64));
        tables.tally.counts.max_dead = max_dead.or(tables.tally.counts.max_dead);

        let now = Now::new(time::since_epoch(self.wheel.system_time()));
        let mut answers = Vec::with_capacity(steps.len());
        for step in steps {
            let only_looks = settings.guest && !tables.format.is_latest() && is_read(step);
            let engine = Engine::new(&mut tables, settings, now, news);
            answers.push(match step {
                _ if !room.take(step) => Err(failure::no_room(path)),
                _ if only_looks => respond(engine.without_catching_up(), step)?,
                _ => respond(engine, step)?,
            });
        }
        let (known, logged) = tables.finish()?;
        transaction.commit()?;
        self.known = known;

        for answer in &mut answers {
            match answer {
                Ok(Answer::Found(look)) => look.next = look.next.within(RECHECK),
                Ok(Answer::Stats(stats)) if settings.guest => {
                    match piles::count_ready(connection, *queue, now.millis()) {
                        Ok(ready) => stats.ready = ready.min(stats.delayed),
                        Err(error) => {
                            *answer = Err(failure::explain(path, &error));
                            continue;
                        }
                    }
                    stats.delayed -= stats.ready;
                }
                _ => {}
            }
        }
        // Other calls wait for a checkpoint, so a backlog is worked off with shorter ones.
        let is_behind = |answer| matches!(answer, &Ok(Answer::Behind));
        let logged = if answers.iter().any(is_behind) { 4 * logged } else { logged };
        self.file.note_commit(if logged > 0 && room.is_tight() { u64::MAX } else { logged });
        Ok(answers)
    }

    /// After a failure that one step may be to blame for, so that it does not fail the others.
    fn commit_alone(&mut self, step: &Step, news: &mut News) -> Answered {
        // A smaller claim needs less room.
        let least = &Step::Claim { max: 1 };
        let step = if matches!(step, Step::Claim { .. }) { least } else { step };
        match self.commit(slice::from_ref(step), news) {
            Ok(mut answers) => answers.swap_remove(0),
            Err(undone) => Err(self.explain(undone)),
        }
    }

    fn explain(&self, undone: Undone) -> QueueError {
        match undone {
            Undone::Sqlite(error) => failure::explain(&self.file.path, &error),
            Undone::Format(error) => error,
        }
    }
}

fn is_read(step: &Step) -> bool {
    matches!(step, Step::Get(_) | Step::List { .. } | Step::Stats)
}

fn respond<'a>(mut engine: Engine<'_, Tables<'a>>, step: &'a Step) -> rusqlite::Result<Answered> {
    let Step::Insert(drafts) = step else { return engine.run(step) };
    let insert = |Draft { payload, notes, terms }: &'a Draft| {
        let way = match engine.admit(Notes::or_none(notes).key.as_ref(), &terms.intent)? {
            Ok(way) => way,
            Err(refusal) => return Ok(Err(refusal)),
        };
        engine.insert(way, Cow::from(payload), notes.clone(), terms).map(Ok)
    };
    drafts.iter().map(insert).collect::<Result<_, _>>().map(|results| Ok(Answer::Inserted(results)))
}

impl Backend for Sqlite {
    fn apply(&mut self, steps: &[Step], news: &mut News, _: Instant) -> Vec<Answered> {
        let undone = match self.commit(steps, news) {
            Ok(answers) => return answers,
            Err(undone) => undone,
        };
        let code = match &undone {
            Undone::Sqlite(error) => error.sqlite_error_code(),
            Undone::Format(_) => None,
        };
        if code == Some(ErrorCode::DiskFull) {
            // If this works, the log starts over in the room that it has, and consumers can go on.
            self.file.checkpoint();
        }
        if let Some(ErrorCode::DiskFull | ErrorCode::DatabaseCorrupt) = code {
            return steps.iter().map(|step| self.commit_alone(step, news)).collect();
        }
        let error = self.explain(undone);
        steps.iter().map(|_| Err(error.clone())).collect()
    }
}

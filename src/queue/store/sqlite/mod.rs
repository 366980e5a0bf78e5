//! The SQLite store: one transaction for each round of requests, in which the [`Engine`] works on the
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
use super::dispatch::{Backend, Request, Response};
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

    fn commit(&mut self, requests: &[Request], news: &mut News) -> Result<Vec<Response>, Undone> {
        let QueueFile { path, connection, queue, .. } = &self.file;
        let transaction = file::begin(connection)?;
        if self.known.format == Format::First {
            // Whoever has another queue of the file open may have upgraded it.
            let format = Occupant::of(&transaction)?.check(path).map_err(Undone::Format)?;
            self.known.format = format.unwrap_or(Format::First);
        }
        let (settings, mut room) = (&self.settings, Space::beside(path, &transaction)?);
        let mut tables = Tables::read(&transaction, *queue, self.known, settings.guest)?;
        let max_dead = settings.max_dead.map(|max| max.min(i64::MAX as u64));
        tables.tally.counts.max_dead = max_dead.or(tables.tally.counts.max_dead);

        let now = Now::new(time::since_epoch(self.wheel.system_time()));
        let mut responses = Vec::with_capacity(requests.len());
        for request in requests {
            let only_looks = settings.guest && tables.format == Format::First && is_read(request);
            let engine = Engine::new(&mut tables, settings, now, news);
            responses.push(match request {
                _ if !room.take(request) => Response::Failed(failure::no_room(path)),
                _ if only_looks => respond(engine.without_catching_up(), request)?,
                _ => respond(engine, request)?,
            });
        }
        let (known, logged) = tables.finish()?;
        transaction.commit()?;
        self.known = known;

        for response in &mut responses {
            match response {
                Response::Answered(Answer::Found(look)) => look.next = look.next.within(RECHECK),
                Response::Answered(Answer::Stats(stats)) if settings.guest => {
                    match piles::count_ready(connection, *queue, now.millis()) {
                        Ok(ready) => stats.ready = ready.min(stats.delayed),
                        Err(error) => {
                            *response = Response::Failed(failure::explain(path, &error));
                            continue;
                        }
                    }
                    stats.delayed -= stats.ready;
                }
                _ => {}
            }
        }
        // Other calls wait for a checkpoint, so a backlog is worked off with shorter ones.
        let is_behind = |response| matches!(response, &Response::Answered(Answer::Behind));
        let logged = if responses.iter().any(is_behind) { 4 * logged } else { logged };
        self.file.note_commit(if logged > 0 && room.is_tight() { u64::MAX } else { logged });
        Ok(responses)
    }

    /// After a failure that one request may be to blame for, so that it does not fail the others.
    fn commit_alone(&mut self, request: &Request, news: &mut News) -> Response {
        // A smaller claim needs less room.
        let least = &Request::Step(Step::Claim { max: 1 });
        let request =
            if matches!(request, Request::Step(Step::Claim { .. })) { least } else { request };
        match self.commit(slice::from_ref(request), news) {
            Ok(mut responses) => responses.swap_remove(0),
            Err(undone) => Response::Failed(self.explain(undone)),
        }
    }

    fn explain(&self, undone: Undone) -> QueueError {
        match undone {
            Undone::Sqlite(error) => failure::explain(&self.file.path, &error),
            Undone::Format(error) => error,
        }
    }
}

fn is_read(request: &Request) -> bool {
    matches!(request, Request::Step(Step::Get(_) | Step::List { .. } | Step::Stats))
}

fn respond<'a>(
    mut engine: Engine<'_, Tables<'a>>,
    request: &'a Request,
) -> rusqlite::Result<Response> {
    let drafts = match request {
        Request::Insert(drafts) => drafts,
        Request::Step(step) => return engine.run(step).map(Response::from),
    };
    let insert = |Draft { payload, key, headers, terms }: &'a Draft<Vec<u8>>| {
        let way = match engine.admit(key.as_ref(), &terms.intent)? {
            Ok(way) => way,
            Err(refusal) => return Ok(Err(refusal)),
        };
        let notes = Notes { key: key.clone(), headers: headers.clone(), ..Notes::NONE };
        engine.insert(way, Cow::from(payload), notes.unless_empty(), terms).map(Ok)
    };
    drafts.iter().map(insert).collect::<Result<_, _>>().map(Response::Inserted)
}

impl Backend for Sqlite {
    fn apply(&mut self, requests: &[Request], news: &mut News, _: Instant) -> Vec<Response> {
        let undone = match self.commit(requests, news) {
            Ok(responses) => return responses,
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
            return requests.iter().map(|request| self.commit_alone(request, news)).collect();
        }
        let error = self.explain(undone);
        requests.iter().map(|_| Response::Failed(error.clone())).collect()
    }
}

//! A step in the application's own transaction. The engine takes it there, as a guest would.

use std::borrow::Cow;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::format::Format;
use super::home::Home;
use super::lockout::Lockouts;
use super::lookout::{Bell, GLANCE};
use super::row::{self, Columns, Query, int};
use super::session::{Session, Wire};
use super::tables::Tables;
use super::{failure, remote, tally};
use crate::Wheel;
use crate::queue::rules::Settings;
use crate::queue::store::dispatch::Answered;
use crate::queue::store::engine::Engine;
use crate::queue::store::lodging::{self, Database, Lodging, Statement, Transcript};
use crate::queue::store::{Audience, News, Step};
use crate::queue::types::time::{self, Next, Now};
use crate::queue::types::{QueueError, StoreErrorKind};

pub(super) struct Lodger {
    pub(super) path: PathBuf,
    /// The queue's row in `queues`.
    pub(super) row: i64,
    pub(super) wheel: Wheel,
    pub(super) settings: Settings,
    pub(super) audience: Audience,
    pub(super) lockouts: Arc<Lockouts>,
    pub(super) bell: Option<Bell>,
}

impl Lodging for Lodger {
    fn database(&self) -> Database {
        Database::Sqlite
    }

    fn take(&self, step: &Step, transcript: &Transcript) -> Answered {
        let run =
            |sql: &str| transcript.ask(|| Statement { sql: sql.to_owned(), values: Vec::new() });
        let last_row = run("SELECT CAST(last_insert_rowid() AS TEXT) AS answer")?;
        run("SAVEPOINT tickwheel")?;
        // This takes the write lock, before a read could tie the transaction to an old snapshot. It also
        // breaks a foreign key until the step is over, so that half a step cannot be committed.
        let locked = run("INSERT INTO tickwheel_unfinished VALUES (1, 0)");
        let answer = self.check_file(transcript).and(locked).and_then(|_| {
            let answer = self.run_engine(step, transcript).map_err(|error| {
                remote::unwrap(error).unwrap_or_else(|error| failure::explain(&self.path, &error))
            })?;
            // The caller may have yet to ask for the id of its own last row.
            let sql = "REPLACE INTO tickwheel_unfinished VALUES (CAST(? AS INTEGER), 0)".to_owned();
            transcript.ask(|| Statement { sql, values: vec![last_row.concat().into_bytes()] })?;
            run("DELETE FROM tickwheel_unfinished").map(|_| answer)
        });
        let undone = if answer.is_err() { run("ROLLBACK TO tickwheel").map(drop) } else { Ok(()) };
        let released = undone.and_then(|()| run("RELEASE tickwheel"));
        let answer = answer?;
        released?;
        self.bell.iter().for_each(|bell| bell.await_commit(&self.audience));
        answer
    }

    fn time_locked_out(&self) -> Duration {
        Duration::from_millis(self.lockouts.total(time::floor(self.time())))
    }

    fn outwait(&self, error: &QueueError) -> Option<Next> {
        matches!(error, QueueError::Store(error) if error.kind() == StoreErrorKind::InUse)
            .then(|| Next::NEVER.within(GLANCE))
    }
}

impl Lodger {
    fn time(&self) -> Duration {
        time::since_epoch(self.wheel.system_time())
    }

    fn check_file(&self, transcript: &Transcript) -> Result<(), QueueError> {
        let sql =
            "SELECT CAST(file AS TEXT) AS answer FROM pragma_database_list WHERE name = 'main'";
        let files = transcript.ask(|| Statement { sql: sql.to_owned(), values: Vec::new() })?;
        let is_ours = |file: &Path| {
            file == self.path
                || fs::canonicalize(file)
                    .is_ok_and(|file| fs::canonicalize(&self.path).is_ok_and(|ours| ours == file))
        };
        let is_ours = transcript.once(|| files.iter().any(|file| is_ours(file.as_ref())).into());
        if is_ours == 1 { Ok(()) } else { Err(lodging::another_database()) }
    }

    fn run_engine(&self, step: &Step, transcript: &Transcript) -> rusqlite::Result<Answered> {
        let mut session = Session::new(Wire::Callers(transcript), Home::App, Format::LATEST);
        let format = Query(Columns::Only("version"), "FROM tickwheel_format");
        if session.first(format, [0; 0], |row| Ok(row::number(row, 0)))?.flatten()
            != Some(Format::LATEST.number())
        {
            let problem = "another release of tickwheel has changed its format";
            return Ok(Err(failure::error(&self.path, StoreErrorKind::NewerFormat, problem)));
        }
        let now = transcript.once(|| self.time().as_micros());
        let now = Now::new(Duration::from_micros(now.try_into().unwrap_or(u64::MAX)));
        let lockout =
            || self.lockouts.present(now.millis()).map_or(0, |lockout| lockout.since.into());
        if let Ok(since @ 1..) = u64::try_from(transcript.once(lockout)) {
            // The store will add the whole lockout. Until then, no lease may seem to have lapsed.
            let sql = "UPDATE messages INDEXED BY messages_by_alarm SET leased_until = ?3 + 1
                       WHERE queue = ?1 AND coalesce(leased_until, expires) IS NOT NULL
                         AND coalesce(leased_until, expires) BETWEEN ?2 + 1 AND ?3 AND leased_until IS NOT NULL";
            session.execute(sql, (self.row, int(since), int(now.millis())))?;
        }
        let (last_id, mut news) = (tally::last_id(&mut session)?, News::NONE);
        let mut tables = Tables::read(&mut session, self.row, last_id, None)?;
        let mut engine = Engine::new(&mut tables, &self.settings, now, &mut news);
        let answer = engine.run_on_bytes(step, Cow::from)?;
        tables.finish().map(|_| answer)
    }
}

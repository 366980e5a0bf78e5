//! Runs statements in a transaction: the store's own, or a caller's.

use std::ptr;

use rusqlite::{CachedStatement, Connection, Result};

use super::format::{self, Format};
use super::home::Home;
use super::remote;
use super::row::{Cells, Columns, Query, int};
use super::values::Values;
use crate::queue::store::lodging::Transcript;

#[derive(Clone, Copy)]
pub(super) enum Wire<'a> {
    Own(&'a Connection),
    Callers(&'a Transcript),
}

pub(super) struct Session<'a> {
    wire: Wire<'a>,
    home: Home,
    pub(super) format: &'static Format,
    keeps_out: bool,
    has_seen_annex: bool,
    /// The statements that have been run. To find one here is quicker than in the connection's cache.
    statements: Vec<(Query, CachedStatement<'a>)>,
}

pub(super) type Reader<R> = fn(&dyn Cells) -> Result<R>;

impl<'a> Session<'a> {
    pub(super) fn new(wire: Wire<'a>, home: Home, format: &'static Format) -> Self {
        Self { wire, home, format, keeps_out: false, has_seen_annex: false, statements: Vec::new() }
    }

    pub(super) fn upgrade(&mut self) -> Result<()> {
        self.upgrade_to(Format::LATEST)
    }

    pub(super) fn upgrade_to(&mut self, format: &Format) -> Result<()> {
        let Wire::Own(connection) = self.wire else { return Ok(()) };
        for later in self.format.later().filter(|later| later.number() <= format.number()) {
            self.statements.clear();
            later.install(connection, self.home)?;
            self.format = later;
        }
        Ok(())
    }

    pub(super) fn has_annex(&mut self) -> Result<bool> {
        let (Wire::Own(connection), false) = (self.wire, self.has_seen_annex) else {
            return Ok(true);
        };
        self.has_seen_annex = format::has_annex(connection, self.home)?;
        Ok(self.has_seen_annex)
    }

    pub(super) fn build_annex(&mut self) -> Result<()> {
        self.upgrade()?;
        match (self.wire, self.has_annex()?) {
            (Wire::Own(connection), false) => format::build_annex(connection, self.home),
            _ => Ok(()),
        }
    }

    /// Call this on storing what release 0.2 would not honour.
    pub(super) fn keep_out_earlier_releases(&mut self) -> Result<()> {
        let (Wire::Own(connection), Home::Own, false) = (self.wire, self.home, self.keeps_out)
        else {
            return Ok(());
        };
        self.build_annex()?;
        self.keeps_out = true;
        let version: i64 =
            connection.prepare_cached("PRAGMA user_version")?.query_row([], |row| row.get(0))?;
        let latest = int(Format::LATEST.number());
        if version < latest {
            connection.pragma_update(None, "user_version", latest)
        } else {
            Ok(())
        }
    }

    /// Changes rows, and returns how many.
    pub(super) fn execute(&mut self, sql: &'static str, values: impl Values) -> Result<u64> {
        match self.wire {
            Wire::Own(connection) => Ok(self
                .statement(connection, Query(Columns::None, sql))?
                .execute(values.list().as_ref())? as u64),
            Wire::Callers(transcript) => {
                remote::execute(transcript, &self.home.sql(sql), &values.plain())
            }
        }
    }

    /// Hands `take` up to `limit` rows, for as long as it returns `true`. The limit is not in our own
    /// SQL, where each new value would make SQLite compile it again.
    pub(super) fn each(
        &mut self,
        query: Query,
        values: impl Values,
        limit: usize,
        mut take: impl FnMut(&dyn Cells) -> Result<bool>,
    ) -> Result<()> {
        match self.wire {
            Wire::Own(connection) => {
                let mut rows = self.statement(connection, query)?.query(values.list().as_ref())?;
                for _ in 0..limit {
                    if rows.next()?.map(|row| take(row)).transpose()? != Some(true) {
                        break;
                    }
                }
            }
            Wire::Callers(transcript) => {
                let sql = self.home.sql(query.sql(self.format));
                for row in remote::select(transcript, &sql, &values.plain(), limit)? {
                    if !take(&row)? {
                        break;
                    }
                }
            }
        }
        Ok(())
    }

    pub(super) fn all<R>(
        &mut self,
        query: Query,
        values: impl Values,
        limit: usize,
        read: Reader<R>,
    ) -> Result<Vec<R>> {
        let mut all = Vec::new();
        self.each(query, values, limit, |row| read(row).map(|item| all.push(item)).map(|()| true))?;
        Ok(all)
    }

    pub(super) fn first<R>(
        &mut self,
        query: Query,
        values: impl Values,
        read: Reader<R>,
    ) -> Result<Option<R>> {
        let mut first = None;
        self.each(query, values, 1, |row| {
            read(row).map(|item| first = Some(item)).map(|()| false)
        })?;
        Ok(first)
    }

    fn statement(
        &mut self,
        connection: &'a Connection,
        query: Query,
    ) -> Result<&mut CachedStatement<'a>> {
        let is_same = |other: Query| ptr::eq(other.1, query.1) && other.0 == query.0;
        let known = self.statements.iter().position(|&(other, _)| is_same(other));
        let index = known.unwrap_or(self.statements.len());
        if known.is_none() {
            let prepare = |format| connection.prepare_cached(&self.home.sql(query.sql(format)));
            // A file that was taken back to an earlier format still has the later columns, and headers in them.
            let later = self.format.later().rev().find_map(|later| prepare(later).ok());
            self.statements.push((query, later.map_or_else(|| prepare(self.format), Ok)?));
        }
        Ok(&mut self.statements[index].1)
    }
}

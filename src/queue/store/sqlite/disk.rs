//! Keeps room on the disk for consumers.
//!
//! In SQLite even a removal needs room: for the log, and to copy the log into the file. So sends are
//! refused while some is left.

use std::path::Path;

use rusqlite::Connection;

use super::file::LOG_LIMIT;
use super::row::number;
use crate::queue::store::Step;

/// A quarter of a small disk is kept free, and this much of a large one.
const MAX_RESERVE: u64 = 64 << 20;

/// About what a message takes beside its payload, in the table and its indexes.
const ROW_BYTES: usize = 256;

/// The bytes that sends may still take.
#[derive(Clone, Copy)]
pub(super) struct Space {
    /// On the disk, beside the reserve.
    disk: u64,
    /// In the file, left by earlier messages.
    free_pages: u64,
}

impl Space {
    /// A file system that does not tell is left to refuse by itself.
    pub(super) fn beside(file: &Path, connection: &Connection) -> rusqlite::Result<Self> {
        let disk = fs4::statvfs(file).ok().filter(|disk| disk.total_space() > 0);
        let disk = disk.map_or(u64::MAX, |disk| {
            disk.available_space().saturating_sub(MAX_RESERVE.min(disk.total_space() / 4))
        });
        let mut space = Self { disk, free_pages: 0 };
        if space.is_tight() {
            let sql =
                "SELECT freelist_count * page_size FROM pragma_freelist_count, pragma_page_size";
            let free = connection.query_row(sql, [], |row| Ok(number(row, 0).unwrap_or(0)))?;
            space.free_pages = free;
        }
        Ok(space)
    }

    /// Takes what a step needs, if there is that much.
    pub(super) fn take(&mut self, step: &Step) -> bool {
        let rows = if let Step::Import { records, .. } = step {
            records.len()
        } else {
            step.drafts().len()
        };
        let bytes = (step.bytes() + rows * ROW_BYTES) as u64;
        // Once in the log, and once in the file. The log of a send into free pages may borrow from
        // the reserve, for consumers use the same log.
        if let Some(left) = self.free_pages.checked_sub(2 * bytes) {
            self.free_pages = left;
            return true;
        }
        self.disk.checked_sub(2 * bytes).map(|left| self.disk = left).is_some()
    }

    /// Whether a log of the usual length could use up the reserve.
    pub(super) fn is_tight(self) -> bool {
        self.disk < 4 * LOG_LIMIT
    }
}

//! Prints a listing a page at a time, so that memory does not grow with it.

use std::num::NonZeroU64;

use tickwheel::queue::{Cursor, Page, QueueError};

use crate::args::Paging;
use crate::error::Result;
use crate::output::Output;
use crate::table::Table;
use crate::terminal::{Progress, note};
use crate::view::{Column, Listed, OPTIONAL};

/// The most that the library puts on a page.
pub const PAGE: usize = 1000;

/// How many rows a table has unless `--limit` says.
const ROWS: u64 = 50;

/// Visits each item of a listing.
pub fn for_each<I>(
    read: impl Fn(Option<Cursor>, usize) -> std::result::Result<Page<I>, QueueError>,
    mut visit: impl FnMut(I),
) -> Result<()> {
    let (mut progress, mut seen, mut cursor) = (Progress::new("read", None), 0, None);
    loop {
        let page = read(cursor, PAGE)?;
        seen += page.items.len() as u64;
        page.items.into_iter().for_each(&mut visit);
        let Some(next) = page.next else { return Ok(()) };
        cursor = Some(next);
        progress.update(seen);
    }
}

/// How many items to list.
pub fn rows(limit: Option<NonZeroU64>, out: &Output) -> usize {
    let limit = limit.map_or(if out.is_json { u64::MAX } else { ROWS }, u64::from);
    usize::try_from(limit).unwrap_or(usize::MAX)
}

pub fn print<I: Listed>(
    read: impl Fn(Option<Cursor>, usize) -> std::result::Result<Page<I>, QueueError>,
    is_wanted: impl Fn(&I) -> bool,
    columns: &[Column],
    paging: &Paging,
    out: &Output,
) -> Result<()> {
    let (mut left, mut is_begun) = (rows(paging.limit, out), false);
    let mut table = Table::new(&Vec::from_iter(columns.iter().map(|column| column.0)));
    let (mut cursor, mut size) = (paging.cursor, left.min(PAGE));
    let (mut progress, mut seen) = (Progress::new("read", None), 0);
    loop {
        let page = read(cursor, size)?;
        let wanted = Vec::from_iter(page.items.iter().enumerate().filter(|(_, i)| is_wanted(i)));
        if let Some(&(excess, _)) = wanted.get(left) {
            // The limit falls within this page, and only a page's end has a cursor. Read a shorter one.
            size = excess;
            continue;
        }
        (cursor, left) = (page.next, left - wanted.len());
        for (index, (_, item)) in wanted.iter().enumerate() {
            let mut entry = item.entry();
            if out.is_json {
                let next = cursor.filter(|_| left == 0 && index + 1 == wanted.len());
                entry.next = next.map(|next| next.to_string());
                out.json(&entry)?;
            } else {
                table.push(columns.iter().map(|column| column.1(&entry)));
            }
        }
        let is_last = cursor.is_none() || left == 0;
        if !out.is_json && (is_last || table.unprinted() >= PAGE) {
            if is_last && !is_begun {
                table.drop_if_unused(OPTIONAL);
            }
            is_begun = true;
            table.print(out)?;
        }
        if is_last {
            break;
        }
        seen += page.items.len() as u64;
        progress.update(seen);
    }
    if let Some(cursor) = cursor.filter(|_| !out.is_json) {
        note(format_args!("To go on, add --cursor {cursor}"));
    }
    Ok(())
}

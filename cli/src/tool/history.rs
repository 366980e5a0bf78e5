//! `history`.

use std::time::Duration;

use serde_json::json;
use tickwheel::Wheel;
use tickwheel::queue::{Finished, QueueStats};

use crate::args::History;
use crate::confirm::confirm;
use crate::error::Result;
use crate::output::{Output, counted};
use crate::store::{Queue, Store};
use crate::terminal::note;
use crate::{pages, time, view};

pub fn run(store: &Store<'_>, args: &History, yes: bool, out: &Output) -> Result<()> {
    let queue = store.open(&args.queue.name)?;
    if args.keep.is_some() || args.keep_at_most.is_some() {
        return set(store, &queue, args, yes, out);
    }
    let read = |after, limit| {
        let mut page = match &args.key {
            Some(key) => queue.list_history_of_key(key, after, limit)?,
            None => queue.list_history(after, limit)?,
        };
        // All that follows is older still.
        let last = page.items.last().map(Finished::ended_at);
        page.next.take_if(|_| last.is_some() && last < args.ages.newer_than);
        Ok(page)
    };
    let is_wanted = |it: &Finished<_>| {
        (args.ending.is_empty() || args.ending.contains(&it.ending()))
            && args.ages.contains(it.ended_at())
    };
    pages::print(read, is_wanted, view::FINISHED, &args.paging, out)?;
    if queue.stats()?.history.is_none() {
        note(advice(&args.queue.name));
    }
    Ok(())
}

pub fn advice(name: &str) -> String {
    format!("\"{name}\" keeps no history; `tickwheel history {name} --keep 7d` starts one")
}

/// Completes "it keeps".
pub fn describe(stats: &QueueStats) -> String {
    let most = counted(stats.max_history, "message");
    stats
        .history
        .map_or("none".to_owned(), |span| format!("{}, and at most {most}", time::exact(span)))
}

fn set(store: &Store<'_>, queue: &Queue, args: &History, yes: bool, out: &Output) -> Result<()> {
    let (name, old, most) = (&args.queue.name, queue.stats()?, args.keep_at_most.map(u64::from));
    let shrinks = args.keep.is_some_and(|span| span < old.history.unwrap_or(Duration::ZERO))
        || most.is_some_and(|most| most < old.max_history);
    if shrinks && !yes && !queue.list_history(None, 1)?.items.is_empty() {
        confirm(&format!("remove all that no longer fits from the history of \"{name}\""))?;
    }
    let builder = Queue::builder(Wheel::global()).guest();
    let builder = args.keep.into_iter().fold(builder, |builder, span| builder.history(span));
    let builder = most.into_iter().fold(builder, |builder, most| builder.max_history(most));
    let new = store.connect(builder, name)?.stats()?;
    let text = match new.history {
        Some(_) => format!("\"{name}\" keeps a history of {}", describe(&new)),
        None => format!("\"{name}\" keeps no history"),
    };
    out.done(
        text,
        json!({ "history": new.history.map(time::seconds), "max_history": new.max_history }),
    )
}

//! `queues`, `stats`, `list` and `show`.

use std::io::{self, IsTerminal};

use tickwheel::queue::MessageInfo;

use crate::args::{List, Show, Target, Which};
use crate::error::{Error, Result};
use crate::output::Output;
use crate::store::{Queue, Store};
use crate::table::Table;
use crate::view::{self, Counts, Entry, Listed};
use crate::{dead, pages};

pub fn queues(store: &Store<'_>, out: &Output) -> Result<()> {
    let (mut table, mut failure) = (Table::new(&Counts::TITLES), None);
    for name in store.names()? {
        match store.open(&name).and_then(|queue| Ok(queue.stats()?)) {
            Ok(stats) if out.is_json => out.json(&Counts::new(&name, &stats))?,
            Ok(stats) => table.push(Counts::row(&name, &stats)),
            // One damaged queue does not hide the others.
            Err(error) => {
                failure.replace(error.context(name)).map(Error::report);
            }
        }
    }
    if !out.is_json {
        table.print(out)?;
    }
    failure.map_or(Ok(()), Err)
}

pub fn stats(queue: &Queue, name: &str, out: &Output) -> Result<()> {
    let stats = queue.stats()?;
    if out.is_json {
        return out.json(&Counts::new(name, &stats));
    }
    let mut table = Table::new(&Counts::TITLES);
    table.push(Counts::row(name, &stats));
    table.print(out)
}

pub fn list(queue: &Queue, list: &List, out: &Output) -> Result<()> {
    let (read, columns): (fn(&Queue, _, _) -> _, _) = match list.which {
        Which::Waiting => (Queue::list, view::WAITING),
        Which::Delayed => (Queue::list_delayed, view::WAITING),
        Which::Leased => (Queue::list_leased, view::LEASED),
        Which::Series => (Queue::list_series, view::SERIES),
    };
    pages::print(|after, limit| read(queue, after, limit), |_| true, columns, &list.paging, out)
}

pub fn show(queue: &Queue, show: &Show, out: &Output) -> Result<()> {
    let print = |entry: Entry<'_>| match show.raw {
        true if io::stdout().is_terminal() => out.line(entry.payload),
        true => out.bytes(entry.payload),
        false if out.is_json => out.json(&entry),
        false => entry.details().print(out),
    };
    let target = show.message.target();
    match live(queue, target)? {
        Some(message) => print(message.entry()),
        None => match dead::find(queue, target)? {
            Some(letter) => print(letter.entry()),
            None => Err(Error::NotFound(format!("there is no message or dead letter {target}"))),
        },
    }
}

pub fn live(queue: &Queue, target: Target<'_>) -> Result<Option<MessageInfo<Vec<u8>>>> {
    Ok(match target {
        Target::Id(id) => queue.get(id)?,
        Target::Key(key) => queue.get_key(key)?,
    })
}

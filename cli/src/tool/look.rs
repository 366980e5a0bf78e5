//! `queues`, `stats` and `list`.

use std::thread;

use serde::Serialize;
use tickwheel::queue::MessageInfo;

use crate::args::{List, Queues, Stats, Target, Which};
use crate::counts::{Counts, Rates, Report, Snapshot};
use crate::error::{Error, Result};
use crate::output::Output;
use crate::store::{Queue, Store};
use crate::table::Table;
use crate::{pages, view};

#[derive(Serialize)]
struct Json<'a> {
    #[serde(flatten)]
    report: Report<'a>,
    per_second: Option<Rates>,
}

pub fn queues(store: &Store<'_>, args: &Queues, out: &Output) -> Result<()> {
    let first_reading = |name: &str| {
        let queue = store.open(name)?;
        Ok((Snapshot::take(&queue)?, queue))
    };
    let names = store.names()?;
    let firsts: Vec<Result<_>> = names.iter().map(|name| first_reading(name)).collect();
    if firsts.iter().any(Result::is_ok) {
        thread::sleep(args.interval);
    }
    let with_rates = |(first, queue)| match args.interval.is_zero() {
        true => Ok((None, first)),
        false => Ok(Snapshot::take(&queue).map(|last| (Some(last.rates_since(&first)), last))?),
    };

    let mut table = Table::new(&[&Counts::TITLES[..], &["CONSUMERS"], &Rates::TITLES].concat());
    let mut failure = None;
    for (name, first) in names.iter().zip(firsts) {
        match first.and_then(with_rates) {
            Ok((per_second, reading)) if out.is_json => {
                out.json(&Json { report: reading.report(name), per_second })?;
            }
            Ok((rates, Snapshot { stats, consumers, .. })) => {
                let counts = Counts::row(name, &stats).into_iter();
                table.push(counts.chain([consumers.len().to_string()]).chain(Rates::row(rates)));
            }
            // One damaged queue does not hide the others.
            Err(error) => _ = failure.replace(error.context(name)).map(Error::report),
        }
    }
    if !out.is_json {
        table.print(out)?;
    }
    failure.map_or(Ok(()), Err)
}

pub fn stats(queue: &Queue, args: &Stats, out: &Output) -> Result<()> {
    let (name, reading) = (&args.queue.name, Snapshot::take(queue)?);
    match (out.is_json, args.full) {
        (true, true) => out.json(&reading.report(name)),
        (true, false) => out.json(&Counts::new(name, &reading.stats)),
        (false, full) => {
            let mut counts = Table::new(&Counts::TITLES);
            counts.push(Counts::row(name, &reading.stats));
            let more = full.then(|| [reading.details(), reading.consumer_table()]);
            out.bytes(
                Table::join([counts].into_iter().chain(more.into_iter().flatten())).as_bytes(),
            )
        }
    }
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

pub fn live(queue: &Queue, target: Target<'_>) -> Result<Option<MessageInfo<Vec<u8>>>> {
    Ok(match target {
        Target::Id(id) => queue.get(id)?,
        Target::Key(key) => queue.get_key(key)?,
    })
}

//! `check`: the dashboard's health as an exit code, for cron and probes.

use std::thread;

use serde_json::json;

use super::args::Check;
use super::health::{Problem, Reading};
use super::{side_by_side, words};
use crate::error::{Error, Result};
use crate::output::Output;
use crate::store::{Queue, Store};

pub fn run(store: &Store<'_>, check: &Check, out: &Output) -> Result<()> {
    let are_named = !check.queues.is_empty();
    let names = if are_named { check.queues.clone() } else { store.names()? };
    if names.is_empty() {
        // A probe with a wrong address must not pass.
        return Err(Error::NotFound("the store has no queues".into()));
    }
    let mut queues = Vec::new();
    for name in &names {
        queues.push(match store.open(name) {
            Err(error) if are_named => return Err(error),
            opened => opened.map_err(words::cause),
        });
    }
    let mut unhealthy = 0;
    for (name, reading) in names.iter().zip(read_all(&queues)) {
        let pair = |it: Problem| (it.kind.name(), it.reason);
        let problems = match reading {
            Ok(reading) => Vec::from_iter(reading.problems(&check.rules).into_iter().map(pair)),
            Err(cause) => vec![("unreadable", cause)],
        };
        unhealthy += usize::from(!problems.is_empty());
        let text = problems.iter().map(|(kind, why)| format!("{}: {why}", kind.replace('-', " ")));
        let text = format!("{name}: {}", Vec::from_iter(text).join("; "));
        let list = problems.iter().map(|(kind, why)| json!({ "problem": kind, "reason": why }));
        let json = json!({ "name": name, "healthy": problems.is_empty(), "problems": Vec::from_iter(list) });
        if out.is_json || !problems.is_empty() {
            out.done(text, json)?;
        }
    }
    let all = words::counted(names.len() as u64, "queue");
    match unhealthy {
        0 if out.is_json => Ok(()),
        0 => out.done(format!("healthy: {all}"), json!({})),
        _ => Err(Error::Failed(format!("unhealthy: {unhealthy} of {all}"))),
    }
}

type Checked<T> = std::result::Result<T, String>;

fn read_all(queues: &[Checked<Queue>]) -> Vec<Checked<Reading>> {
    let read = |queue: &Checked<Queue>| Reading::take(queue.as_ref()?, None).map_err(words::cause);
    let first = Vec::from_iter(queues.iter().zip(side_by_side(queues, read)));
    let doubt = |reading: &Checked<Reading>| reading.as_ref().ok()?.doubt();
    thread::sleep(first.iter().filter_map(|(_, reading)| doubt(reading)).max().unwrap_or_default());
    side_by_side(&first, |(queue, reading)| match doubt(reading) {
        Some(_) => read(queue),
        None => reading.clone(),
    })
}

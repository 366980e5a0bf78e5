//! `cancel`, `reschedule`, `purge`, `pause` and `resume`.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use serde_json::json;
use tickwheel::queue::{Outcome, QueueError, QueueStats};

use crate::args::{Cancel, Reschedule, Target};
use crate::confirm::confirm;
use crate::error::{Error, Result};
use crate::output::{Output, counted};
use crate::store::Queue;
use crate::terminal::Progress;
use crate::{look, series};

/// The time between the counts that show a purge's progress. Each is work for the store.
const COUNT_PERIOD: Duration = Duration::from_secs(1);

pub fn cancel(queue: &Queue, cancel: &Cancel, out: &Output) -> Result<()> {
    let target = cancel.message.target();
    let message = look::live(queue, target)?;
    let revoked = |was_live| if was_live { Outcome::Done } else { Outcome::Unknown };
    let outcome = match target {
        Target::Id(id) if cancel.revoke => revoked(queue.revoke(id)?),
        Target::Key(key) if cancel.revoke => revoked(queue.revoke_key(key)?),
        Target::Id(id) => queue.cancel(id)?,
        Target::Key(key) => queue.cancel_key(key)?,
    };
    check(outcome, target, "--revoke removes it all the same")?;
    let ended = Vec::from_iter(message.as_ref().and_then(series::key));
    series::report(
        out,
        format!("cancelled the message {target}"),
        json!({ "cancelled": 1 }),
        &ended,
    )
}

pub fn reschedule(queue: &Queue, change: &Reschedule, out: &Output) -> Result<()> {
    let (target, due) = (change.message.target(), change.when.due());
    let outcome = match target {
        Target::Id(id) => queue.reschedule(id, due)?,
        Target::Key(key) => queue.reschedule_key(key, due)?,
    };
    check(outcome, target, "try again once its attempt has ended")?;
    out.done(format!("rescheduled the message {target}"), json!({ "rescheduled": 1 }))
}

pub fn check(outcome: Outcome, target: Target<'_>, remedy: &str) -> Result<()> {
    match outcome {
        Outcome::Done => Ok(()),
        Outcome::InFlight => {
            Err(Error::Refused(format!("a consumer holds the message {target}; {remedy}")))
        }
        Outcome::Unknown => Err(Error::NotFound(format!("there is no live message {target}"))),
    }
}

pub fn purge(queue: &Queue, name: &str, yes: bool, out: &Output) -> Result<()> {
    let waiting = |stats: QueueStats| stats.ready + stats.delayed + stats.held;
    let total = waiting(queue.stats()?);
    if !yes {
        let has_series = !queue.list_series(None, 1)?.items.is_empty();
        let series = if has_series { ", and end their series" } else { "" };
        confirm(&format!("remove {} from \"{name}\"{series}", counted(total, "waiting message")))?;
    }
    let before = series::keys(queue)?;
    let purged = purge_with_progress(queue, Queue::purge, total, waiting)?;
    let after = series::keys(queue)?;
    let ended = Vec::from_iter(before.difference(&after).map(String::as_str));
    series::report(
        out,
        format!("purged {}", counted(purged, "message")),
        json!({ "purged": purged }),
        &ended,
    )
}

/// A purge is one call, so its progress is read from the count of what is `left`.
pub fn purge_with_progress(
    queue: &Queue,
    purge: fn(&Queue) -> std::result::Result<u64, QueueError>,
    total: u64,
    left: impl Fn(QueueStats) -> u64,
) -> Result<u64> {
    let (sender, result) = mpsc::channel();
    let mut progress = Progress::new("purged", Some(total));
    thread::scope(|scope| {
        scope.spawn(move || sender.send(purge(queue)));
        loop {
            match result.recv_timeout(COUNT_PERIOD) {
                Err(RecvTimeoutError::Timeout) if progress.is_due() => {
                    if let Ok(stats) = queue.stats() {
                        progress.update(total.saturating_sub(left(stats)));
                    }
                }
                Err(RecvTimeoutError::Timeout) => {}
                ended => return Ok(ended.unwrap_or(Err(QueueError::Closed))?),
            }
        }
    })
}

pub fn pause(queue: &Queue, name: &str, out: &Output) -> Result<()> {
    queue.pause()?;
    let leased = queue.stats()?.leased;
    let text = format!("paused \"{name}\"; consumers still hold {}", counted(leased, "message"));
    out.done(text, json!({ "paused": true, "leased": leased }))
}

pub fn resume(queue: &Queue, name: &str, out: &Output) -> Result<()> {
    queue.resume()?;
    out.done(format!("resumed \"{name}\""), json!({ "paused": false }))
}

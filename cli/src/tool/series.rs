//! `skip`, `purge --keep-series`, and the report of series that a command has ended.

use std::collections::BTreeSet;

use futures_util::future::join_all;
use serde_json::{Value, json};
use tickwheel::queue::{MessageInfo, Outcome};

use crate::args::Target;
use crate::confirm::confirm;
use crate::error::{Error, Result};
use crate::output::{Output, counted};
use crate::pages::{self, PAGE};
use crate::store::Queue;
use crate::terminal::Progress;
use crate::{act, look, time};

/// The key of the message's series, if it has one.
pub fn key(message: &MessageInfo<Vec<u8>>) -> Option<&str> {
    // An occurrence may have no slot yet, or a recurrence that only a later release can read.
    message.key().filter(|_| message.slot().is_some() || message.recurrence().is_some())
}

pub fn keys(queue: &Queue) -> Result<BTreeSet<String>> {
    let mut keys = BTreeSet::new();
    let read = |after, limit| queue.list_series(after, limit);
    pages::for_each(read, |occurrence| keys.extend(occurrence.key().map(String::from)))?;
    Ok(keys)
}

/// Says what a command has done, and names the series that it has `ended`.
pub fn report(out: &Output, text: String, mut json: Value, ended: &[&str]) -> Result<()> {
    if !ended.is_empty() {
        json["ended_series"] = ended.into();
    }
    out.done(text, json)?;
    if out.is_json {
        return Ok(());
    }
    ended.iter().try_for_each(|key| out.line(self::ended(key)))
}

pub fn ended(key: &str) -> String {
    format!("ended the series \"{key}\"")
}

pub fn skip(queue: &Queue, target: Target<'_>, out: &Output) -> Result<()> {
    let check = |outcome| act::check(outcome, target, "try again once its attempt has ended");
    let Some(message) = look::live(queue, target)? else { return check(Outcome::Unknown) };
    let key = key(&message).ok_or_else(|| {
        Error::Refused(format!("the message {target} is of no series; `cancel` removes it"))
    })?;
    check(queue.skip_key(key)?)?;

    let (text, mut json) = (format!("skipped an occurrence of \"{key}\""), json!({ "skipped": 1 }));
    let Some(next) = queue.get_key(key)? else { return report(out, text, json, &[key]) };
    let due = time::rfc3339(next.due());
    json["next_due"] = due.as_str().into();
    out.done(format!("{text}; the next is due at {due}"), json)
}

/// The library's purge spares nothing, so this cancels by id. What is sent after the listing stays.
pub fn purge_the_rest(queue: &Queue, name: &str, yes: bool, out: &Output) -> Result<()> {
    let mut ids = Vec::new();
    let read = |after, limit| queue.list(after, limit);
    pages::for_each(read, |message| ids.extend(key(&message).is_none().then(|| message.id())))?;
    let total = ids.len() as u64;
    if !yes {
        confirm(&format!("remove {} from \"{name}\"", counted(total, "waiting message")))?;
    }

    let runtime = tokio::runtime::Builder::new_current_thread().build();
    let runtime = runtime.map_err(|error| Error::Failed(error.to_string()))?;
    let (mut progress, mut purged) = (Progress::new("purged", Some(total)), 0);
    let result = ids.chunks(PAGE).try_for_each(|ids| {
        // Calls that wait together share a commit or a round trip.
        let outcomes = runtime.block_on(join_all(ids.iter().map(|&id| queue.cancel_async(id))));
        purged += outcomes.iter().filter(|&it| *it == Ok(Outcome::Done)).count() as u64;
        progress.update(purged);
        outcomes.into_iter().try_for_each(|outcome| outcome.map(drop))
    });
    out.done(format!("purged {}", counted(purged, "message")), json!({ "purged": purged }))?;
    Ok(result?)
}

//! What the dashboard can change, and the words for what it did.

use std::collections::HashSet;
use std::time::Duration;

use parking_lot::Mutex;
use tickwheel::queue::{Due, Limit, MessageId, Outcome, QueueError};

use super::census::{self, Census};
use super::link::Link;
use super::monitor::Watched;
use super::words::{self, counted};
use crate::error::{Error, Result};
use crate::pages::PAGE;
use crate::store::Queue;
use crate::{limits, rate, series, time};

#[derive(Clone)]
pub enum Action {
    RunNow(MessageId),
    Reschedule(MessageId),
    Cancel(MessageId),
    Skip(MessageId),
    Resend(MessageId),
    Delete(MessageId),
    /// All dead letters, or those of one [cause](census::cause).
    ResendDead(Option<String>),
    PurgeDead(Option<String>),
    Purge,
    Pause,
    Resume,
    /// One group's, or that for all.
    Limit(Option<String>),
}

/// An action with all its input, ready to run.
pub type Job = Box<dyn FnOnce(&Watched, &Queue) -> Result<String> + Send>;

impl Action {
    pub fn read(link: &Link) -> Result<Self> {
        Ok(match &*link.need::<String>("do")? {
            "run" => Self::RunNow(link.need("id")?),
            "reschedule" => Self::Reschedule(link.need("id")?),
            "cancel" => Self::Cancel(link.need("id")?),
            "skip" => Self::Skip(link.need("id")?),
            "resend" => Self::Resend(link.need("id")?),
            "delete" => Self::Delete(link.need("id")?),
            "resend-dead" => Self::ResendDead(link.read("cause")?),
            "purge-dead" => Self::PurgeDead(link.read("cause")?),
            "purge" => Self::Purge,
            "pause" => Self::Pause,
            "resume" => Self::Resume,
            "limit" => Self::Limit(link.read("group")?),
            other => return Err(Error::Invalid(format!("there is no action \"{other}\""))),
        })
    }

    /// Whether it destroys something or moves many messages, and so runs only from its own page.
    pub fn asks_first(&self) -> bool {
        !matches!(self, Self::RunNow(_) | Self::Resend(_) | Self::Pause | Self::Resume)
    }

    /// Fails if the `form` cannot be read.
    pub fn job(self, form: &Link) -> Result<Job> {
        Ok(match self {
            Self::RunNow(id) => Box::new(move |_, queue| {
                check(queue.reschedule(id, Duration::ZERO)?, id)?;
                Ok(format!("Message {id} is due now."))
            }),
            Self::Reschedule(id) => {
                let (due, words) = due(form.get("when").unwrap_or_default())?;
                Box::new(move |_, queue| {
                    check(queue.reschedule(id, due)?, id)?;
                    Ok(format!("Rescheduled message {id}, to fall due {words}."))
                })
            }
            Self::Cancel(id) => Box::new(move |_, queue| {
                let message = queue.get(id)?;
                check(queue.cancel(id)?, id)?;
                Ok(match message.as_ref().and_then(series::key) {
                    Some(key) => format!("Cancelled message {id}, and ended the series \"{key}\"."),
                    None => format!("Cancelled message {id}."),
                })
            }),
            Self::Skip(id) => Box::new(move |_, queue| skip(queue, id)),
            Self::Resend(id) => Box::new(move |watched, queue| {
                let new = queue.resend_dead(id)?.ok_or_else(|| no_letter(id))?;
                watched.census.lock().remove(&[id].into());
                Ok(format!("Resent dead letter {id}, as message {new}."))
            }),
            Self::Delete(id) => Box::new(move |watched, queue| {
                queue.remove_dead(id)?.then_some(()).ok_or_else(|| no_letter(id))?;
                watched.census.lock().remove(&[id].into());
                Ok(format!("Deleted dead letter {id}."))
            }),
            Self::ResendDead(cause) => {
                Box::new(move |watched, queue| resend(watched, queue, cause))
            }
            Self::PurgeDead(cause) => {
                Box::new(move |watched, queue| purge_dead(watched, queue, cause))
            }
            Self::Purge => Box::new(|_, queue| purge(queue)),
            Self::Pause => Box::new(|_, queue| {
                queue.pause()?;
                Ok("Paused the queue. Consumers finish what they hold.".into())
            }),
            Self::Resume => {
                Box::new(|_, queue| Ok(queue.resume().map(|()| "Resumed the queue.".into())?))
            }
            Self::Limit(group) => {
                let limit = limit(form)?;
                Box::new(move |_, queue| set_limit(queue, group, limit))
            }
        })
    }
}

fn check(outcome: Outcome, id: MessageId) -> Result<()> {
    match outcome {
        Outcome::Done => Ok(()),
        Outcome::InFlight => Err(Error::Refused(format!(
            "a consumer holds message {id}; try again once its attempt has ended"
        ))),
        Outcome::Unknown => Err(not_waiting(id)),
    }
}

pub fn not_waiting(id: MessageId) -> Error {
    Error::NotFound(format!("message {id} is no longer waiting"))
}

fn no_letter(id: MessageId) -> Error {
    Error::NotFound(format!("there is no dead letter {id}"))
}

/// A delay or a time, and how to say it.
fn due(text: &str) -> Result<(Due, String)> {
    let text = text.trim();
    let delay = text.trim_start_matches(['+']);
    let delay = delay
        .split_at_checked(3)
        .filter(|it| it.0.eq_ignore_ascii_case("in "))
        .map_or(delay, |it| it.1);
    let due = if time::is_instant(text) {
        time::instant(text).map(|at| (Due::At(at), format!("at {}", time::to_the_second(at))))
    } else if text.eq_ignore_ascii_case("now") {
        Ok((Due::After(Duration::ZERO), "now".to_owned()))
    } else {
        time::duration(delay).map(|delay| (Due::After(delay), format!("in {}", time::rough(delay))))
    };
    due.map_err(|cause| {
        Error::Invalid(format!("cannot read \"{}\": {cause}", words::start(text, 60)))
    })
}

fn limit(form: &Link) -> Result<Limit> {
    let field = |name| form.get(name).filter(|text| !text.trim().is_empty());
    let bad = |what| move |cause| Error::Invalid(cause).context(format_args!("cannot read {what}"));
    let at_once = field("at_once").map(rate::count).transpose().map_err(bad("the leases"))?;
    let rate = field("rate").map(str::parse).transpose().map_err(bad("the rate"))?;
    Ok(limits::of_parts(at_once, rate))
}

fn set_limit(queue: &Queue, group: Option<String>, limit: Limit) -> Result<String> {
    let Some(group) = group else {
        queue.limit_groups(limit)?;
        return Ok(format!(
            "Each group without a limit of its own now has: {}.",
            limits::describe(limit)
        ));
    };
    queue.limit_group(&group, limit)?;
    Ok(match limit == Limit::new() {
        true => format!("The group \"{group}\" is back under the limit for all groups."),
        false => format!("Limited the group \"{group}\" to {}.", limits::describe(limit)),
    })
}

/// By id, so that a second click does not skip the next occurrence too.
fn skip(queue: &Queue, id: MessageId) -> Result<String> {
    // The library skips by key, so the second click must not look before the first has skipped.
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock();
    let message = queue.get(id)?.ok_or_else(|| not_waiting(id))?;
    let key = series::key(&message)
        .ok_or_else(|| Error::Refused(format!("message {id} is of no series")))?;
    check(queue.skip_key(key)?, id)?;
    Ok(match queue.get_key(key)? {
        Some(next) => format!(
            "Skipped an occurrence of \"{key}\". The next is due {}.",
            time::relative(next.due())
        ),
        None => format!("Skipped the last occurrence of \"{key}\"."),
    })
}

fn purge(queue: &Queue) -> Result<String> {
    const MAX_NAMED: usize = 10;
    let before = series::keys(queue)?;
    let mut text = format!("Purged {}", counted(queue.purge()?, "message"));
    let after = series::keys(queue)?;
    let ended = Vec::from_iter(before.difference(&after).map(|key| format!("\"{key}\"")));
    if !ended.is_empty() {
        text +=
            &format!(", and ended the series {}", ended[..ended.len().min(MAX_NAMED)].join(", "));
    }
    if ended.len() > MAX_NAMED {
        text += &format!(" and {} more", ended.len() - MAX_NAMED);
    }
    Ok(text + ".")
}

/// All are chosen before any is touched, so that one which is resent and dies again is not met twice.
fn letters(queue: &Queue, cause: Option<&str>) -> Result<Vec<MessageId>> {
    let (mut ids, mut after) = (Vec::new(), None);
    loop {
        let page = queue.list_dead(after, PAGE)?;
        let chosen =
            page.items.iter().filter(|it| cause.is_none_or(|cause| census::cause(it) == cause));
        ids.extend(chosen.map(|letter| letter.id()));
        after = page.next;
        if after.is_none() {
            return Ok(ids);
        }
    }
}

fn resend(watched: &Watched, queue: &Queue, cause: Option<String>) -> Result<String> {
    let ids = letters(queue, cause.as_deref())?;
    let (mut resent, mut stayed, mut failure) = (HashSet::new(), 0, None::<QueueError>);
    for (&id, result) in ids.iter().zip(queue.resend_batch(ids.iter().copied())) {
        match result {
            Ok(new) => resent.extend(new.map(|_| id)),
            Err(error) => (stayed, failure) = (stayed + 1, failure.or(Some(error))),
        }
    }
    watched.census.lock().remove(&resent);
    let done = counted(resent.len() as u64, "dead letter");
    match failure {
        None => Ok(format!("Resent {done}.")),
        Some(error) => {
            Err(Error::from(error).context(format_args!("resent {done}, but not {stayed} more")))
        }
    }
}

fn purge_dead(watched: &Watched, queue: &Queue, cause: Option<String>) -> Result<String> {
    let count = if cause.is_none() {
        let count = queue.purge_dead()?;
        *watched.census.lock() = Census::default();
        count
    } else {
        let ids = letters(queue, cause.as_deref())?;
        let mut count = 0;
        for part in ids.chunks(PAGE) {
            let results = super::side_by_side(part, |&id| queue.remove_dead(id));
            count += results.iter().filter(|result| **result == Ok(true)).count() as u64;
            if let Some(error) = results.into_iter().find_map(|result| result.err()) {
                return Err(
                    Error::from(error).context(format_args!("stopped after deleting {count}"))
                );
            }
        }
        watched.census.lock().remove(&HashSet::from_iter(ids));
        count
    };
    Ok(format!("Deleted {}.", counted(count, "dead letter")))
}

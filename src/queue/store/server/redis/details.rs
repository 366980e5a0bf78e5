//! A message's details: all but its payload, as the MessagePack map that the server stores.

use std::sync::Arc;

use rmpv::ValueRef;

use crate::queue::types::time::{Millis, NEVER};
use crate::queue::types::{
    DeadReason, Ending, Extras, FailedAttempt, MessageId, Notes, Record, Series, Status, Story,
    Ties,
};

/// What the name of a failed attempt starts with. `one_message.lua` says what follows.
const FAILURE: &str = "failure ";

/// A map for the script. Lua has no nil in a table, so `None` is left out.
#[derive(Default)]
pub(super) struct Fields<'a>(Vec<(ValueRef<'a>, ValueRef<'a>)>);

impl<'a> Fields<'a> {
    pub(super) fn add(
        &mut self,
        name: &'a str,
        value: Option<impl Into<ValueRef<'a>>>,
    ) -> &mut Self {
        self.0.extend(value.map(|value| (name.into(), value.into())));
        self
    }

    /// What a sender gives a message, but for its time to live. `extras` are its own, encoded.
    pub(super) fn add_notes(&mut self, notes: &'a Notes, extras: Option<&'a str>) -> &mut Self {
        self.add("key", notes.key.as_deref())
            .add("headers", extras.filter(|text| !text.is_empty()))
            .add("group", notes.ties().group.as_deref())
            .add("chain", notes.ties().chain.as_deref())
    }

    /// Appends nothing if there are no fields.
    pub(super) fn pack(self, packed: &mut Vec<u8>) {
        if !self.0.is_empty() {
            // Writing to a vector does not fail.
            _ = rmpv::encode::write_value_ref(packed, &ValueRef::Map(self.0));
        }
    }
}

/// The details of a waiting message or a dead letter from another store.
pub(super) fn pack<P>(record: &Record<P>) -> Vec<u8> {
    let (notes, story) = (record.notes(), record.notes().story());
    let names = (1..).zip(&story.failures).map(|(number, failure)| {
        let FailedAttempt { attempt, process, error, .. } = failure;
        let error = error.as_ref().map_or(String::new(), |error| format!(":{error}"));
        format!("{FAILURE}{number} {attempt} {} {process}{error}", process.len())
    });
    let (names, extras) = (Vec::from_iter(names), notes.extras.encode());

    let mut fields = Fields::default();
    fields
        .add_notes(notes, extras.as_deref())
        .add("due", Some(record.due))
        .add("sent", Some(record.sent.map_or(-1, |sent| sent as i64)))
        .add("attempts", Some(record.attempts).filter(|&count| count > 0))
        .add("error", notes.last_error.as_deref())
        .add("ttl", notes.time_to_live)
        .add("slot", notes.slot)
        .add("first_due", story.first_due)
        .add("resent_from", story.resent_from.map(|id| id.serial))
        .add("failed", Some(names.len()).filter(|&count| count > 0));
    for (name, failure) in names.iter().zip(&story.failures) {
        fields.add(name, Some(failure.time));
    }
    if let Status::Dead { reason, died } = record.status {
        fields.add("reason", Some(reason.name())).add("died", Some(died));
    } else {
        fields.add("expires", Some(record.expires).filter(|&time| time < NEVER));
        if let Some(Series { schedule, left, ended, start }) = &notes.series {
            fields.add("schedule", Some(&**schedule)).add("left", *left);
            fields.add("ended", *ended).add("start", *start);
        }
    }
    let mut packed = Vec::new();
    fields.pack(&mut packed);
    packed
}

#[derive(Clone)]
pub(super) struct Details {
    pub(super) due: Millis,
    pub(super) expires: Millis,
    pub(super) attempts: u32,
    pub(super) notes: Option<Arc<Notes>>,
    /// Its status if it is a dead letter, and if it has finished.
    pub(super) as_dead: Status,
    pub(super) as_finished: Status,
    /// The outer `None` leaves it to the id.
    sent: Option<Option<Millis>>,
}

impl Details {
    /// A damaged field is left out: it must not fail the other messages of its reply.
    pub(super) fn unpack(mut packed: &[u8]) -> Self {
        let fields = match rmpv::decode::read_value_ref_with_max_depth(&mut packed, 8) {
            Ok(ValueRef::Map(fields)) => fields,
            _ => Vec::new(),
        };
        let (mut notes, mut ties, mut story) = (Notes::NONE, Ties::NONE, Story::NONE);
        let [mut due, mut attempts, mut died, mut finished, mut left, mut ended, mut start] =
            [None; 7];
        let (mut schedule, mut reason, mut ending, mut sent) = (None, None, None, None);
        let (mut expires, mut failures) = (None, Vec::new());
        for (name, value) in &fields {
            let (number, text) = (value.as_u64(), || bytes(value).map(lossy));
            match bytes(name).unwrap_or_default() {
                b"due" => due = number,
                b"expires" => expires = number,
                b"attempts" => attempts = number,
                b"sent" => sent = Some(number),
                b"key" => notes.key = text(),
                b"error" => notes.last_error = text(),
                b"headers" => notes.extras = bytes(value).map_or(Extras::NONE, Extras::decode),
                b"ttl" => notes.time_to_live = number,
                b"slot" => notes.slot = number,
                b"schedule" => schedule = text(),
                b"left" => left = number,
                b"ended" => ended = number,
                b"start" => start = number,
                b"group" => ties.group = text(),
                b"chain" => ties.chain = text(),
                b"first_due" => story.first_due = number,
                b"resent_from" => story.resent_from = number.map(MessageId::stored),
                b"reason" => reason = text(),
                b"died" => died = number,
                b"ending" => ending = text(),
                b"finished" => finished = number,
                name => failures.extend(failure(name, number)),
            }
        }
        failures.sort_by_key(|&(number, _)| number);
        story.failures = failures.into_iter().map(|(_, failure)| failure).collect();
        notes.series = schedule.map(|schedule| Series { schedule, left, ended, start });
        (notes.ties, notes.story) = (ties.unless_empty(), story.unless_empty());
        let reason = DeadReason::from_name(reason.as_deref().unwrap_or_default());
        let ending = Ending::from_name(ending.as_deref().unwrap_or_default());
        Self {
            due: due.unwrap_or(0),
            expires: expires.unwrap_or(NEVER),
            attempts: attempts.unwrap_or(0).try_into().unwrap_or(u32::MAX),
            notes: notes.unless_empty(),
            as_dead: Status::Dead { reason, died: died.unwrap_or(0) },
            as_finished: Status::Finished { ending, ended: finished.unwrap_or(0) },
            sent,
        }
    }

    /// Most messages have the time in their id, as `meta.lua` explains.
    pub(super) fn sent(&self, id: MessageId, dated_after: Option<u64>) -> Option<Millis> {
        let is_dated = dated_after.is_some_and(|last_undated| id.serial > last_undated);
        self.sent.unwrap_or_else(|| is_dated.then(|| (id.serial - 1) / 1000))
    }
}

/// A failed attempt, and its place among the others.
fn failure(name: &[u8], time: Option<Millis>) -> Option<(u64, FailedAttempt)> {
    let mut words = name.strip_prefix(FAILURE.as_bytes())?.splitn(4, |&byte| byte == b' ');
    let mut number = || std::str::from_utf8(words.next()?).ok()?.parse::<u64>().ok();
    let (place, attempt, length) = (number()?, number()?.try_into().ok()?, number()?);
    let (process, error) = words.next()?.split_at_checked(length.try_into().ok()?)?;
    let (process, error) = (lossy(process), error.strip_prefix(b":").map(lossy));
    Some((place, FailedAttempt { attempt, time: time?, process, error }))
}

fn bytes<'a>(value: &'a ValueRef<'_>) -> Option<&'a [u8]> {
    if let ValueRef::String(text) = value { Some(text.as_bytes()) } else { None }
}

pub(super) fn lossy(bytes: &[u8]) -> Arc<str> {
    String::from_utf8_lossy(bytes).into()
}

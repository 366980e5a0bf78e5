//! Live messages, dead letters and finished messages, as JSON and as rows. The fields have the library's names.

use std::collections::BTreeMap;
use std::time::SystemTime;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Serialize, Serializer};
use tickwheel::queue::{DeadLetter, FailedAttempt, Finished, MessageId, MessageInfo, MessageState};

use crate::table::{Table, excerpt, or_dash};
use crate::time;

#[derive(Clone, Copy, PartialEq)]
struct Time(SystemTime);

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&time::rfc3339(self.0))
    }
}

/// Text in JSON, whose readers round large numbers.
#[derive(Clone, Copy)]
pub struct Id(pub MessageId);

impl Serialize for Id {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0)
    }
}

#[derive(Serialize)]
struct Failure<'a> {
    attempt: u32,
    time: Time,
    process: &'a str,
    error: Option<&'a str>,
}

/// A message in any state. `send` reads its JSON back.
#[derive(Serialize)]
pub struct Entry<'a> {
    id: Id,
    state: &'static str,
    key: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    group: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    chain: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resent_from: Option<Id>,
    #[serde(skip_serializing_if = "Option::is_none")]
    sent_at: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    first_due: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    due: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    leased_until: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    died_at: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    ended_at: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    ending: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    slot: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    recurrence: Option<String>,
    attempts: u32,
    last_error: Option<&'a str>,
    failures: Vec<Failure<'a>>,
    headers: BTreeMap<&'a str, &'a str>,
    #[serde(flatten, serialize_with = "text_or_base64")]
    pub payload: &'a [u8],
    /// On the last entry of a listing that was cut short: the cursor to go on from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next: Option<String>,
}

fn text_or_base64<S: Serializer>(payload: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    match std::str::from_utf8(payload) {
        Ok(text) => serializer.collect_map([("payload", text)]),
        Err(_) => serializer.collect_map([("payload_base64", BASE64_STANDARD.encode(payload))]),
    }
}

/// What a listing holds.
pub trait Listed {
    fn entry(&self) -> Entry<'_>;
}

/// What a message has in each state. The library's three types share these methods, but no trait.
macro_rules! entry {
    ($message:ident, $state:expr) => {
        Entry {
            id: Id($message.id()),
            state: $state,
            key: $message.key(),
            group: $message.group(),
            chain: $message.chain(),
            resent_from: $message.resent_from().map(Id),
            sent_at: $message.sent_at().map(Time),
            first_due: $message.first_due().map(Time),
            due: None,
            leased_until: None,
            died_at: None,
            reason: None,
            ended_at: None,
            ending: None,
            slot: $message.slot().map(Time),
            recurrence: None,
            attempts: $message.attempts(),
            last_error: $message.last_error(),
            failures: $message.failures().iter().map(Failure::from).collect(),
            headers: $message.headers().collect(),
            payload: $message.payload().map_or(&[], Vec::as_slice),
            next: None,
        }
    };
}

impl<'a> From<&'a FailedAttempt> for Failure<'a> {
    fn from(it: &'a FailedAttempt) -> Self {
        Self {
            attempt: it.attempt(),
            time: Time(it.time()),
            process: it.process(),
            error: it.error(),
        }
    }
}

impl Listed for MessageInfo<Vec<u8>> {
    fn entry(&self) -> Entry<'_> {
        let state = match self.state() {
            MessageState::Delayed => "delayed",
            MessageState::Ready => "ready",
            MessageState::Leased => "leased",
            _ => "other",
        };
        Entry {
            due: Some(Time(self.due())),
            leased_until: self.leased_until().map(Time),
            recurrence: self.recurrence().map(|recurrence| recurrence.to_string()),
            ..entry!(self, state)
        }
    }
}

impl Listed for DeadLetter<Vec<u8>> {
    fn entry(&self) -> Entry<'_> {
        let (died_at, reason) = (Some(Time(self.died_at())), Some(self.reason().to_string()));
        Entry { died_at, reason, ..entry!(self, "dead") }
    }
}

impl Listed for Finished<Vec<u8>> {
    fn entry(&self) -> Entry<'_> {
        let (ended_at, ending) = (Some(Time(self.ended_at())), Some(self.ending().to_string()));
        Entry { ended_at, ending, ..entry!(self, "finished") }
    }
}

/// A table's title, and the cell below it.
pub struct Column(pub &'static str, pub fn(&Entry<'_>) -> String);

fn relative(time: Option<Time>) -> String {
    or_dash(time.map(|time| time::relative(time.0)))
}

const ID: Column = Column("ID", |entry| entry.id.0.to_string());
const STATE: Column = Column("STATE", |entry| entry.state.to_owned());
const KEY: Column = Column("KEY", |entry| or_dash(entry.key.map(excerpt)));
const GROUP: Column = Column("GROUP", |entry| or_dash(entry.group.map(excerpt)));
const CHAIN: Column = Column("CHAIN", |entry| or_dash(entry.chain.map(excerpt)));
const DUE: Column = Column("DUE", |entry| relative(entry.due));
const LEASE: Column = Column("LEASE ENDS", |entry| relative(entry.leased_until));
const DIED: Column = Column("DIED", |entry| relative(entry.died_at));
const REASON: Column = Column("REASON", |entry| or_dash(entry.reason.as_ref()));
const ENDED: Column = Column("ENDED", |entry| relative(entry.ended_at));
const ENDING: Column = Column("ENDING", |entry| or_dash(entry.ending.as_ref()));
const RECURRENCE: Column = Column("RECURRENCE", |entry| or_dash(entry.recurrence.as_ref()));
const ATTEMPTS: Column = Column("ATTEMPTS", |entry| entry.attempts.to_string());
const ERROR: Column = Column("LAST ERROR", |entry| or_dash(entry.last_error.map(excerpt)));
const PAYLOAD: Column = Column("PAYLOAD", |entry| excerpt(entry.payload));

pub const WAITING: &[Column] = &[ID, STATE, DUE, ATTEMPTS, KEY, GROUP, CHAIN, ERROR, PAYLOAD];
pub const LEASED: &[Column] = &[ID, LEASE, ATTEMPTS, KEY, GROUP, CHAIN, ERROR, PAYLOAD];
pub const SERIES: &[Column] = &[ID, STATE, DUE, KEY, RECURRENCE, PAYLOAD];
pub const DEAD: &[Column] = &[ID, DIED, REASON, ATTEMPTS, KEY, GROUP, CHAIN, ERROR, PAYLOAD];
pub const FINISHED: &[Column] = &[ID, ENDED, ENDING, ATTEMPTS, KEY, GROUP, CHAIN, ERROR, PAYLOAD];

/// The columns that a table has only if they say something.
pub const OPTIONAL: &[&str] = &[GROUP.0, CHAIN.0];

impl Entry<'_> {
    /// A row for each field that it has, with nothing cut, and its times in the order of its life.
    pub fn details(&self, queue: Option<&str>) -> Table {
        let moment = |Time(at)| format!("{} ({})", time::rfc3339(at), time::relative(at));
        let (when, text) =
            (|time: Option<Time>| time.map(moment), |it: Option<&str>| it.map(String::from));
        let mut table = Table::untitled();
        let mut push =
            |name: &str, value: Option<String>| value.inspect(|it| table.push([name, it]));
        push("queue", text(queue));
        push("id", Some(self.id.0.to_string()));
        push("state", Some(self.state.to_owned()));
        push("key", text(self.key));
        push("group", text(self.group));
        push("chain", text(self.chain));
        push("resent from", self.resent_from.map(|id| format!("dead letter {}", id.0)));
        push("sent at", when(self.sent_at));
        push("first due", when(self.first_due.filter(|&first| Some(first) != self.due)));
        for &Failure { attempt, time, process, error } in &self.failures {
            let place = if process.is_empty() { String::new() } else { format!(" in {process}") };
            let error = error.map(|error| format!(": {error}")).unwrap_or_default();
            push("failed", Some(format!("{}, attempt {attempt}{place}{error}", moment(time))));
        }
        push("due", when(self.due));
        push("leased until", when(self.leased_until));
        push("died at", when(self.died_at));
        push("reason", self.reason.clone());
        push("ended at", when(self.ended_at));
        push("ending", self.ending.clone());
        push("slot", when(self.slot));
        push("recurrence", self.recurrence.clone());
        push("attempts", Some(self.attempts.to_string()));
        push("last error", text(self.last_error));
        for (name, value) in &self.headers {
            push("header", Some(format!("{name}={value}")));
        }
        table.push([b"payload", self.payload]);
        table
    }
}

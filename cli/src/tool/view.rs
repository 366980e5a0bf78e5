//! Counts, messages and dead letters, as JSON and as rows. The fields have the library's names.

use std::collections::BTreeMap;
use std::time::SystemTime;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Serialize, Serializer};
use tickwheel::queue::{DeadLetter, MessageInfo, MessageState, QueueStats};

use crate::table::{Table, excerpt, or_dash};
use crate::time;

#[derive(Serialize)]
pub struct Counts<'a> {
    name: &'a str,
    ready: u64,
    delayed: u64,
    leased: u64,
    dead: u64,
    dead_dropped: u64,
    /// In seconds.
    oldest_ready: Option<f64>,
    paused: bool,
}

impl<'a> Counts<'a> {
    pub const TITLES: [&'static str; 7] =
        ["QUEUE", "READY", "DELAYED", "LEASED", "DEAD", "OLDEST READY", "PAUSED"];

    pub fn new(name: &'a str, stats: &QueueStats) -> Self {
        let QueueStats { ready, delayed, leased, dead, dead_dropped, paused, .. } = *stats;
        let oldest_ready = stats.oldest_ready.map(|age| age.as_millis() as f64 / 1000.0);
        Self { name, ready, delayed, leased, dead, dead_dropped, oldest_ready, paused }
    }

    pub fn row(name: &str, stats: &QueueStats) -> [String; 7] {
        let dead = match stats.dead_dropped {
            0 => stats.dead.to_string(),
            dropped => format!("{} (and {dropped} dropped)", stats.dead),
        };
        [
            name.to_owned(),
            stats.ready.to_string(),
            stats.delayed.to_string(),
            stats.leased.to_string(),
            dead,
            or_dash(stats.oldest_ready.map(time::rough)),
            if stats.paused { "yes" } else { "no" }.to_owned(),
        ]
    }
}

#[derive(Clone, Copy)]
struct Time(SystemTime);

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&time::rfc3339(self.0))
    }
}

/// A live message or a dead letter. `send` reads its JSON back.
#[derive(Serialize)]
pub struct Entry<'a> {
    /// Text, since JSON's readers round large numbers.
    id: String,
    state: &'static str,
    key: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    due: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    leased_until: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    died_at: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    slot: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    recurrence: Option<String>,
    attempts: u32,
    last_error: Option<&'a str>,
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

impl Listed for MessageInfo<Vec<u8>> {
    fn entry(&self) -> Entry<'_> {
        Entry {
            id: self.id().to_string(),
            state: match self.state() {
                MessageState::Delayed => "delayed",
                MessageState::Ready => "ready",
                MessageState::Leased => "leased",
                _ => "other",
            },
            key: self.key(),
            due: Some(Time(self.due())),
            leased_until: self.leased_until().map(Time),
            died_at: None,
            reason: None,
            slot: self.slot().map(Time),
            recurrence: self.recurrence().map(|recurrence| recurrence.to_string()),
            attempts: self.attempts(),
            last_error: self.last_error(),
            headers: self.headers().collect(),
            payload: self.payload().map_or(&[], Vec::as_slice),
            next: None,
        }
    }
}

impl Listed for DeadLetter<Vec<u8>> {
    fn entry(&self) -> Entry<'_> {
        Entry {
            id: self.id().to_string(),
            state: "dead",
            key: self.key(),
            due: None,
            leased_until: None,
            died_at: Some(Time(self.died_at())),
            reason: Some(self.reason().to_string()),
            slot: self.slot().map(Time),
            recurrence: None,
            attempts: self.attempts(),
            last_error: self.last_error(),
            headers: self.headers().collect(),
            payload: self.payload().map(Vec::as_slice).or(self.undecoded()).unwrap_or_default(),
            next: None,
        }
    }
}

/// A table's title, and the cell below it.
pub struct Column(pub &'static str, pub fn(&Entry<'_>) -> String);

fn relative(time: Option<Time>) -> String {
    or_dash(time.map(|time| time::relative(time.0)))
}

const ID: Column = Column("ID", |entry| entry.id.clone());
const STATE: Column = Column("STATE", |entry| entry.state.to_owned());
const KEY: Column = Column("KEY", |entry| or_dash(entry.key.map(excerpt)));
const DUE: Column = Column("DUE", |entry| relative(entry.due));
const LEASE: Column = Column("LEASE ENDS", |entry| relative(entry.leased_until));
const DIED: Column = Column("DIED", |entry| relative(entry.died_at));
const REASON: Column = Column("REASON", |entry| or_dash(entry.reason.as_ref()));
const RECURRENCE: Column = Column("RECURRENCE", |entry| or_dash(entry.recurrence.as_ref()));
const ATTEMPTS: Column = Column("ATTEMPTS", |entry| entry.attempts.to_string());
const ERROR: Column = Column("LAST ERROR", |entry| or_dash(entry.last_error.map(excerpt)));
const PAYLOAD: Column = Column("PAYLOAD", |entry| excerpt(entry.payload));

pub const WAITING: &[Column] = &[ID, STATE, DUE, ATTEMPTS, KEY, ERROR, PAYLOAD];
pub const LEASED: &[Column] = &[ID, LEASE, ATTEMPTS, KEY, ERROR, PAYLOAD];
pub const SERIES: &[Column] = &[ID, STATE, DUE, KEY, RECURRENCE, PAYLOAD];
pub const DEAD: &[Column] = &[ID, DIED, REASON, ATTEMPTS, KEY, ERROR, PAYLOAD];

impl Entry<'_> {
    /// A row for each field that it has, with nothing cut.
    pub fn details(&self) -> Table {
        let when = |time: Option<Time>| {
            time.map(|Time(at)| format!("{} ({})", time::rfc3339(at), time::relative(at)))
        };
        let fields = [
            ("id", Some(self.id.clone())),
            ("state", Some(self.state.to_owned())),
            ("key", self.key.map(str::to_owned)),
            ("due", when(self.due)),
            ("leased until", when(self.leased_until)),
            ("died at", when(self.died_at)),
            ("reason", self.reason.clone()),
            ("slot", when(self.slot)),
            ("recurrence", self.recurrence.clone()),
            ("attempts", Some(self.attempts.to_string())),
            ("last error", self.last_error.map(str::to_owned)),
        ];
        let headers = self.headers.iter().map(|(name, value)| format!("{name}={value}"));
        let mut table = Table::untitled();
        for (name, value) in fields.into_iter().chain(headers.map(|text| ("header", Some(text)))) {
            if let Some(value) = value {
                table.push([name, &value]);
            }
        }
        table.push([b"payload", self.payload]);
        table
    }
}

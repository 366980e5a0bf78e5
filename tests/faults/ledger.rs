//! What the clients were told about each message. Their reports come in no common order.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::{Add, Range};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

/// Microseconds on the wall clock, which the clients and the servers share.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Time(u64);

impl Time {
    pub fn now() -> Self {
        Self(0) + SystemTime::now().duration_since(UNIX_EPOCH).unwrap()
    }
}

impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self(self.0 + span.as_micros() as u64)
    }
}

impl From<Time> for SystemTime {
    fn from(time: Time) -> Self {
        UNIX_EPOCH + Duration::from_micros(time.0)
    }
}

/// The time of day in UTC, as in a server's log.
impl fmt::Debug for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (seconds, micros) = (self.0 / 1_000_000 % 86_400, self.0 % 1_000_000);
        write!(f, "{:02}:{:02}:{:02}.{micros:06}", seconds / 3600, seconds / 60 % 60, seconds % 60)
    }
}

/// What the sender meant a message to do. It travels in the payload.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plan {
    /// No other message has it. It is also the key, if there is one.
    pub name: String,
    pub is_keyed: bool,
    pub made: Time,
    pub due: Time,
    /// It is due long after the test, so it must outlast every later fault in the store.
    pub stays: bool,
    pub tie: Option<Tie>,
    pub first_attempt_fails: bool,
    pub work: Duration,
}

/// A message that has one is due at once.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Tie {
    /// The group that may have [`PLACES`] leases at once.
    Narrow,
    /// The group that may have one delivery in each [`GAP`].
    Paced,
    /// The chain of the clients in this slot.
    Chain(usize),
}

pub const PLACES: usize = 2;
pub const GAP: Duration = Duration::from_millis(20);

impl Plan {
    /// Blanks after the JSON make the payload longer.
    pub fn to_payload(&self, padding: usize) -> String {
        serde_json::to_string(self).unwrap() + &" ".repeat(padding)
    }

    pub fn from_payload(payload: &str) -> Self {
        serde_json::from_str(payload).unwrap()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Event {
    /// A send gave this id, as the new message's or as that of its key's holder.
    Accepted(String),
    /// A send failed, and may have taken effect.
    Unsure,
    /// A cancel begins. If no answer follows, it may have taken effect.
    Cancelling,
    Cancelled,
    NotCancelled,
    Handled(Handling),
    /// The store confirmed the acknowledgement of this id and attempt.
    Acknowledged(String, u32),
    /// It was in the queue with this id, when all that was due had been drained.
    Listed(String),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Handling {
    pub id: String,
    pub attempt: u32,
    pub began: Time,
    /// The library gave the client to understand that its lease lasted until then.
    pub held_until: Option<Time>,
    pub succeeded: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Entry {
    /// The number of the process, or none for the test itself.
    pub client: Option<u32>,
    pub at: Time,
    pub event: Event,
}

pub struct History {
    pub plan: Plan,
    pub entries: Vec<Entry>,
}

impl History {
    /// When the first such event was reported.
    pub fn first(&self, is_it: impl Fn(&Event) -> bool) -> Option<Time> {
        self.entries.iter().filter(|entry| is_it(&entry.event)).map(|entry| entry.at).min()
    }

    pub fn has(&self, is_it: impl Fn(&Event) -> bool) -> bool {
        self.first(is_it).is_some()
    }

    pub fn handlings(&self) -> impl Iterator<Item = &Handling> {
        self.entries.iter().filter_map(|entry| match &entry.event {
            Event::Handled(handling) => Some(handling),
            _ => None,
        })
    }
}

impl fmt::Display for History {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "  {:?}", self.plan)?;
        let mut entries = Vec::from_iter(&self.entries);
        entries.sort_by_key(|entry| entry.at);
        entries.iter().try_for_each(|Entry { client, at, event }| match client {
            Some(client) => writeln!(f, "    {at:?} client {client}: {event:?}"),
            None => writeln!(f, "    {at:?} {event:?}"),
        })
    }
}

#[derive(Default)]
pub struct Ledger {
    pub histories: BTreeMap<String, History>,
    /// When a delivery may have come from a primary whose replica never heard of the lease, or even
    /// of the message.
    pub unconfirmed: Vec<Range<Time>>,
}

impl Ledger {
    pub fn note(&mut self, plan: Plan, entry: Entry) {
        let history = self.histories.entry(plan.name.clone());
        history.or_insert(History { plan, entries: Vec::new() }).entries.push(entry);
    }

    pub fn is_confirmed(&self, handling: &Handling) -> bool {
        !self.unconfirmed.iter().any(|span| span.contains(&handling.began))
    }
}

impl fmt::Display for Ledger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let count =
            |is_it: fn(&History) -> bool| self.histories.values().filter(|h| is_it(h)).count();
        write!(
            f,
            "Messages: {} accepted, {} with a failed send, {} cancelled, {} with a lapsed lease",
            count(|history| history.has(|event| matches!(event, Event::Accepted(_)))),
            count(|history| history.has(|event| matches!(event, Event::Unsure))),
            count(|history| history.has(|event| matches!(event, Event::Cancelled))),
            count(|history| {
                let planned = 1 + u32::from(history.plan.first_attempt_fails);
                history.handlings().any(|handling| handling.attempt > planned)
            }),
        )
    }
}

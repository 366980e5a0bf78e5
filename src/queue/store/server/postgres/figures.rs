//! Reading the answers that come as JSON: a queue's counts, its groups and its consumers.

use std::time::Duration;

use serde_json::Value;

use super::row::{Read, unreadable};
use crate::queue::rules::story::USUAL_MAX_HISTORY;
use crate::queue::types::time::{self, Millis};
use crate::queue::types::{ConsumerInfo, GroupInfo, Limit, QueueStats};

/// A JSON object. A field that is missing reads as null.
pub(super) struct Figures(Value);

/// The ready messages that `stats` has counted so far. A large queue takes several steps.
#[derive(Clone, Copy, Default)]
pub(super) struct PartialCount {
    /// The due time and the id of the last that was counted.
    pub(super) place: (u64, u64),
    /// All that were not leased when the count began.
    waiting: Option<u64>,
    ready: u64,
    first_due: Option<Millis>,
}

/// Text that was sent as hexadecimal digits, because it may hold NUL.
pub(super) fn text_of(digits: &str) -> String {
    let byte = |pair| u8::from_str_radix(std::str::from_utf8(pair).ok()?, 16).ok();
    let bytes = Vec::from_iter(digits.as_bytes().chunks(2).filter_map(byte));
    String::from_utf8_lossy(&bytes).into_owned()
}

/// A count may be negative for a moment, and then reads as 0.
fn number(value: &Value) -> Option<u64> {
    value.as_i64().map(|number| number.try_into().unwrap_or(0))
}

impl Figures {
    pub(super) fn read(word: &Option<String>) -> Read<Self> {
        serde_json::from_str(word.as_deref().unwrap_or("")).map(Self).map_err(|_| unreadable())
    }

    fn get(&self, name: &str) -> Option<u64> {
        number(&self.0[name])
    }

    fn count(&self, name: &str) -> u64 {
        self.get(name).unwrap_or(0)
    }

    fn text(&self, name: &str) -> String {
        text_of(self.0[name].as_str().unwrap_or(""))
    }

    fn limit(&self, name: &str) -> Limit {
        let field = |field| number(&self.0[name][field]);
        let small = |field| Some(u32::try_from(field?).unwrap_or(u32::MAX));
        Limit { at_once: small(field("at_once")), rate: small(field("count")).zip(field("span")) }
    }

    pub(super) fn group(&self) -> GroupInfo {
        let (own, leased) = (self.limit("own_limit"), self.count("leases"));
        GroupInfo {
            name: self.text("name"),
            waiting: self.count("members").saturating_sub(leased),
            leased,
            limit: if own.is_none() { self.limit("group_limit") } else { own },
            has_own_limit: !own.is_none(),
        }
    }

    pub(super) fn consumer(&self) -> ConsumerInfo {
        ConsumerInfo {
            process: self.text("process"),
            concurrency: self.count("concurrency").try_into().unwrap_or(u32::MAX),
            last_seen: time::system_time(self.count("last_seen")),
        }
    }

    /// Takes what `private.count` gives. The error is a count that needs another step.
    pub(super) fn stats(
        &self,
        earlier: PartialCount,
        now: Millis,
    ) -> Result<QueueStats, PartialCount> {
        let (live, leased) = (self.count("live"), self.count("leased"));
        let waiting = earlier.waiting.unwrap_or(live.saturating_sub(leased));
        let ready = earlier.ready + self.count("ready");
        let first_due = earlier.first_due.or(self.get("first_ready"));
        if let Some(place) = number(&self.0["place"][0]).zip(number(&self.0["place"][1])) {
            return Err(PartialCount { place, waiting: Some(waiting), ready, first_due });
        }
        let age = |other| {
            let since = first_due.into_iter().chain(self.get(other)).min()?;
            now.checked_sub(since).map(Duration::from_millis)
        };
        let (due, is_shut) = (ready + self.count("parked"), self.count("opens_at") > now);
        let held = if is_shut { due } else { self.count("held").min(due) };
        Ok(QueueStats {
            delayed: waiting.saturating_sub(due),
            ready: due - held,
            leased,
            dead: self.count("letters"),
            dead_dropped: self.count("dropped"),
            oldest_ready: age("first_at_gate").filter(|_| !is_shut),
            paused: self.0["paused"] == true,
            held,
            retrying: self.count("retrying").min(live),
            oldest_unfinished: age("first_aside"),
            total_sent: self.count("sent"),
            total_acknowledged: self.count("acknowledged"),
            total_failed: self.count("failed"),
            total_dead: self.count("died"),
            limit: self.limit("queue_limit"),
            group_limit: self.limit("group_limit"),
            history: self.get("history").filter(|&span| span > 0).map(Duration::from_millis),
            max_history: self.get("max_history").unwrap_or(USUAL_MAX_HISTORY),
        })
    }
}

//! A queue's metrics. Their keys are made once, but the recorder is asked at each use, so that it can
//! be installed after the queue is opened.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use metrics::{
    Key, Label, Level, Metadata, counter, describe_counter, describe_gauge, describe_histogram,
    gauge, with_recorder,
};

use crate::queue::rules::life::Event;
use crate::queue::types::QueueStats;
use crate::queue::types::time::{self, Millis};

static METADATA: Metadata<'_> = Metadata::new("tickwheel::queue", Level::INFO, None);

const ATTEMPTS: &str = "tickwheel_queue_attempts_total";
const LOST_LEASES: &str = "tickwheel_queue_lost_leases_total";
const STORE_ERRORS: &str = "tickwheel_queue_store_errors_total";
const LATENESS: &str = "tickwheel_queue_lateness_seconds";
const HANDLER_TIME: &str = "tickwheel_queue_handler_seconds";
const MESSAGES: &str = "tickwheel_queue_messages";
const OLDEST_READY: &str = "tickwheel_queue_oldest_ready_seconds";
const SENT: &str = "tickwheel_queue_sent_total";
const HELD: &str = "tickwheel_queue_held_messages";
const RETRYING: &str = "tickwheel_queue_retrying_messages";
const OLDEST_UNFINISHED: &str = "tickwheel_queue_oldest_unfinished_seconds";
const PAUSED: &str = "tickwheel_queue_paused";
const STORED: &str = "tickwheel_queue_events_total";

pub(super) struct Meters {
    queue: Label,
    sent: Key,
    acknowledged: Key,
    retried: Key,
    dead: Key,
    postponed: Key,
    released: Key,
    lost_leases: Key,
    store_errors: Key,
    lateness: Key,
    handler_time: Key,
}

impl Meters {
    pub(super) fn new(label: &Arc<str>) -> Self {
        let queue = Label::new("queue", label.clone());
        let key = |name: &'static str| Key::from_parts(name, vec![queue.clone()]);
        let outcome = |outcome: &'static str| {
            key(ATTEMPTS).with_extra_labels(vec![Label::new("outcome", outcome)])
        };
        let meters = Self {
            acknowledged: outcome("acknowledged"),
            retried: outcome("retried"),
            dead: outcome("dead"),
            postponed: outcome("postponed"),
            released: outcome("released"),
            sent: key(SENT),
            lost_leases: key(LOST_LEASES),
            store_errors: key(STORE_ERRORS),
            lateness: key(LATENESS),
            handler_time: key(HANDLER_TIME),
            queue,
        };
        meters.announce();
        meters
    }

    /// A counter that first appears at 1 shows no increase, so each is there from the start.
    fn announce(&self) {
        describe();
        let Self {
            acknowledged,
            retried,
            dead,
            postponed,
            released,
            lost_leases,
            store_errors,
            ..
        } = self;
        with_recorder(|recorder| {
            for key in [
                acknowledged,
                retried,
                dead,
                postponed,
                released,
                lost_leases,
                store_errors,
                &self.sent,
            ] {
                recorder.register_counter(key, &METADATA).increment(0);
            }
            for key in [&self.lateness, &self.handler_time] {
                _ = recorder.register_histogram(key, &METADATA);
            }
        });
    }

    pub(super) fn settled(&self, event: Event) {
        count(match event {
            Event::Ack => &self.acknowledged,
            Event::Retry(_) => &self.retried,
            Event::GiveUp(_) => &self.dead,
            Event::Postpone(_) => &self.postponed,
            Event::Release => &self.released,
            _ => return,
        });
    }

    pub(super) fn sent(&self) {
        count(&self.sent);
    }

    pub(super) fn lease_lost(&self) {
        count(&self.lost_leases);
    }

    pub(super) fn store_failed(&self) {
        count(&self.store_errors);
    }

    pub(super) fn lateness(&self, due: Millis, now: SystemTime) {
        record(&self.lateness, now.duration_since(time::system_time(due)).unwrap_or_default());
    }

    pub(super) fn handler_time(&self, time: Duration) {
        record(&self.handler_time, time);
    }

    pub(super) fn counted(&self, stats: &QueueStats) {
        // The recorder may be newer than the queue.
        self.announce();
        let QueueStats { delayed, ready, leased, dead, .. } = *stats;
        for (state, count) in
            [("delayed", delayed), ("ready", ready), ("leased", leased), ("dead", dead)]
        {
            let labels = vec![self.queue.clone(), Label::new("state", state)];
            gauge!(MESSAGES, labels).set(count as f64);
        }
        let seconds = |age: Option<Duration>| age.unwrap_or_default().as_secs_f64();
        for (name, value) in [
            (OLDEST_READY, seconds(stats.oldest_ready)),
            (OLDEST_UNFINISHED, seconds(stats.oldest_unfinished)),
            (HELD, stats.held as f64),
            (RETRYING, stats.retrying as f64),
            (PAUSED, u8::from(stats.paused).into()),
        ] {
            gauge!(name, vec![self.queue.clone()]).set(value);
        }
        let QueueStats { total_sent, total_acknowledged, total_failed, total_dead, .. } = *stats;
        for (event, total) in [
            ("sent", total_sent),
            ("acknowledged", total_acknowledged),
            ("failed", total_failed),
            ("dead", total_dead),
        ] {
            counter!(STORED, vec![self.queue.clone(), Label::new("event", event)]).absolute(total);
        }
    }
}

fn describe() {
    describe_counter!(ATTEMPTS, "Attempts that have ended, by outcome");
    describe_counter!(LOST_LEASES, "Leases that were found to be gone");
    describe_counter!(STORE_ERRORS, "A consumer's round trips to the store that failed");
    describe_histogram!(LATENESS, "From a message's due time to its handler's start");
    describe_histogram!(HANDLER_TIME, "From a handler's start to its end");
    describe_counter!(SENT, "Messages that this process has sent");
    describe_counter!(STORED, "The store's totals for all processes, by event");
    describe_gauge!(HELD, "Messages that wait for their chain or behind a limit");
    describe_gauge!(RETRYING, "Live messages of which an attempt has failed");
    describe_gauge!(OLDEST_UNFINISHED, "How long ago the oldest live message first fell due");
    describe_gauge!(PAUSED, "1 while the queue is paused");
    describe_gauge!(MESSAGES, "Messages in the queue, by state");
    describe_gauge!(OLDEST_READY, "How long the first ready message has been due");
}

fn count(key: &Key) {
    with_recorder(|recorder| recorder.register_counter(key, &METADATA)).increment(1);
}

fn record(key: &Key, time: Duration) {
    with_recorder(|recorder| recorder.register_histogram(key, &METADATA)).record(time);
}

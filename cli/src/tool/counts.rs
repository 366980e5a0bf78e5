//! What a queue reports about itself, as JSON and as rows. The fields have the library's names.

use std::time::Instant;

use serde::Serialize;
use tickwheel::queue::{ConsumerInfo, QueueError, QueueStats};

use crate::limits::{self, LimitView};
use crate::store::Queue;
use crate::table::{Table, or_dash};
use crate::{history, time};

/// The object of `stats`. For a queue with no limit or chain it is exactly what release 0.2 printed.
#[derive(Serialize)]
pub struct Counts<'a> {
    name: &'a str,
    ready: u64,
    delayed: u64,
    leased: u64,
    dead: u64,
    dead_dropped: u64,
    /// In seconds, as each span of time is.
    oldest_ready: Option<f64>,
    paused: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    held: Option<u64>,
}

impl<'a> Counts<'a> {
    pub const TITLES: [&'static str; 9] =
        ["QUEUE", "READY", "DELAYED", "LEASED", "DEAD", "OLDEST READY", "PAUSED", "HELD", "LATE"];

    pub fn new(name: &'a str, stats: &QueueStats) -> Self {
        let QueueStats { ready, delayed, leased, dead, dead_dropped, paused, held, .. } = *stats;
        let (oldest_ready, held) =
            (stats.oldest_ready.map(time::seconds), (held > 0).then_some(held));
        Self { name, ready, delayed, leased, dead, dead_dropped, oldest_ready, paused, held }
    }

    pub fn row(name: &str, stats: &QueueStats) -> [String; 9] {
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
            stats.held.to_string(),
            or_dash(stats.oldest_unfinished.map(time::rough)),
        ]
    }
}

#[derive(Serialize)]
pub struct Report<'a> {
    #[serde(flatten)]
    counts: Counts<'a>,
    retrying: u64,
    oldest_unfinished: Option<f64>,
    total_sent: u64,
    total_acknowledged: u64,
    total_failed: u64,
    total_dead: u64,
    limit: LimitView,
    group_limit: LimitView,
    history: Option<f64>,
    max_history: u64,
    consumers: Vec<ConsumerView<'a>>,
}

#[derive(Serialize)]
struct ConsumerView<'a> {
    process: &'a str,
    concurrency: u32,
    last_seen: String,
}

/// All that a queue has said of itself at one time.
pub struct Snapshot {
    pub stats: QueueStats,
    pub consumers: Vec<ConsumerInfo>,
    taken: Instant,
}

impl Snapshot {
    pub fn take(queue: &Queue) -> Result<Self, QueueError> {
        let (stats, taken) = (queue.stats()?, Instant::now());
        Ok(Self { stats, taken, consumers: queue.consumers()? })
    }

    pub fn report<'a>(&'a self, name: &'a str) -> Report<'a> {
        let stats = &self.stats;
        let consumers = self.consumers.iter().map(|it| ConsumerView {
            process: &it.process,
            concurrency: it.concurrency,
            last_seen: time::rfc3339(it.last_seen),
        });
        Report {
            counts: Counts { held: Some(stats.held), ..Counts::new(name, stats) },
            retrying: stats.retrying,
            oldest_unfinished: stats.oldest_unfinished.map(time::seconds),
            total_sent: stats.total_sent,
            total_acknowledged: stats.total_acknowledged,
            total_failed: stats.total_failed,
            total_dead: stats.total_dead,
            limit: stats.limit.into(),
            group_limit: stats.group_limit.into(),
            history: stats.history.map(time::seconds),
            max_history: stats.max_history,
            consumers: consumers.collect(),
        }
    }

    /// What a row of [`Counts`] leaves out, but for the consumers.
    pub fn details(&self) -> Table {
        let (stats, mut table) = (&self.stats, Table::untitled());
        for (name, value) in [
            ("retrying", stats.retrying.to_string()),
            ("total sent", stats.total_sent.to_string()),
            ("total acknowledged", stats.total_acknowledged.to_string()),
            ("total failed", stats.total_failed.to_string()),
            ("total dead", stats.total_dead.to_string()),
            ("the whole queue", limits::describe(stats.limit)),
            ("each group", limits::describe(stats.group_limit)),
            ("history", history::describe(stats)),
        ] {
            table.push([name, &value]);
        }
        table
    }

    pub fn consumer_table(&self) -> Table {
        if self.consumers.is_empty() {
            return Table::new(&["No consumer is running."]);
        }
        let mut table = Table::new(&["CONSUMER", "HANDLERS", "LAST SEEN"]);
        for it in &self.consumers {
            table.push([&it.process, &it.concurrency.to_string(), &time::relative(it.last_seen)]);
        }
        table
    }

    pub fn rates_since(&self, earlier: &Self) -> Rates {
        let change = |count: fn(&QueueStats) -> u64| {
            let span = (self.taken - earlier.taken).as_secs_f64();
            let rate = (count(&self.stats) as f64 - count(&earlier.stats) as f64) / span;
            // Adding zero turns -0.0 into 0.0.
            (rate * 10.0).round() / 10.0 + 0.0
        };
        // A total falls only when a store loses its last changes.
        let flow = |total| change(total).max(0.0);
        Rates {
            ready: change(|stats| stats.ready),
            delayed: change(|stats| stats.delayed),
            dead: change(|stats| stats.dead + stats.dead_dropped),
            sent: flow(|stats| stats.total_sent),
            acknowledged: flow(|stats| stats.total_acknowledged),
            failed: flow(|stats| stats.total_failed),
            died: flow(|stats| stats.total_dead),
        }
    }
}

/// In a second: the net change of three counts, and what has passed through the queue.
#[derive(Clone, Copy, Serialize)]
pub struct Rates {
    pub ready: f64,
    pub delayed: f64,
    pub dead: f64,
    sent: f64,
    acknowledged: f64,
    failed: f64,
    died: f64,
}

impl Rates {
    pub const TITLES: [&'static str; 3] = ["SENT/S", "ACKED/S", "FAILED/S"];

    pub fn row(rates: Option<Self>) -> [String; 3] {
        let cells =
            |it: Self| [it.sent, it.acknowledged, it.failed].map(|rate| format!("{rate:.1}"));
        rates.map_or(["-"; 3].map(String::from), cells)
    }
}

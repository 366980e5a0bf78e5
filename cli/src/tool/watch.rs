//! `watch`: a screen that is redrawn on a terminal, and otherwise a line for each look.

use std::io::{self, IsTerminal};
use std::thread;
use std::time::{Instant, SystemTime};

use serde::Serialize;
use tickwheel::queue::{QueueError, StoreErrorKind};

use crate::args::Watch;
use crate::counts::{Rates, Report, Snapshot};
use crate::error::Result;
use crate::output::Output;
use crate::pages::PAGE;
use crate::store::Queue;
use crate::table::{Table, or_dash};
use crate::terminal::note;
use crate::time;

/// A look reads no further page once it has this many bytes of payloads.
const MAX_BYTES: usize = 16 << 20;

const HORIZONS: [u64; 4] = [60, 600, 3600, 86_400];
const BAR_WIDTH: u64 = 30;

const TITLES: [&str; 13] = [
    "TIME",
    "READY",
    "READY/S",
    "DELAYED",
    "DELAYED/S",
    "LEASED",
    "DEAD",
    "DEAD/S",
    "OLDEST READY",
    "NEXT DUE",
    "HELD",
    "LATE",
    "CONSUMERS",
];

/// How many delayed messages fall due in each span after the one before it.
#[derive(Clone, Copy, Serialize)]
struct Upcoming {
    within_1m: u64,
    within_10m: u64,
    within_1h: u64,
    within_1d: u64,
    later: u64,
    /// Those past `--ahead`, which fall due after all that are counted.
    unread: u64,
}

struct Look {
    time: SystemTime,
    reading: Snapshot,
    rates: Option<Rates>,
    next_due: Option<SystemTime>,
    forecast: Upcoming,
}

#[derive(Serialize)]
struct Json<'a> {
    time: String,
    #[serde(flatten)]
    report: Report<'a>,
    per_second: Option<Rates>,
    next_due: Option<String>,
    due: Upcoming,
}

pub fn run(queue: &Queue, watch: &Watch, out: &Output) -> Result<()> {
    let (mut log, mut last, name) =
        (Table::new(&[&TITLES[..], &Rates::TITLES].concat()), None, &watch.queue.name);
    let mut left = watch.count.map_or(u64::MAX, u64::from);
    loop {
        let start = Instant::now();
        left -= 1;
        match Look::take(queue, watch.ahead, last.as_ref()) {
            Ok(look) => {
                if out.is_json {
                    out.json(&look.json(name))?;
                } else if io::stdout().is_terminal() {
                    out.bytes(format!("\x1b[H\x1b[J{}", look.screen(name)).as_bytes())?;
                } else {
                    log.push(look.row().into_iter().chain(Rates::row(look.rates)));
                    log.print(out)?;
                }
                last = Some(look);
            }
            // An outage is when an operator most wants to go on watching.
            Err(QueueError::Store(error))
                if left > 0 && error.kind() == StoreErrorKind::Unreachable =>
            {
                note(format_args!("{error}; trying again"));
            }
            Err(error) => return Err(error.into()),
        }
        if left == 0 {
            return Ok(());
        }
        thread::sleep(watch.interval.saturating_sub(start.elapsed()));
    }
}

/// Reads the first `ahead` of the `delayed` messages. Also returns when the first is due.
fn forecast(
    queue: &Queue,
    delayed: u64,
    ahead: usize,
    now: SystemTime,
) -> std::result::Result<(Upcoming, Option<SystemTime>), QueueError> {
    let (mut counts, mut next_due, mut cursor) = ([0; HORIZONS.len() + 1], None, None);
    let (mut read, mut bytes, mut is_whole) = (0, 0, delayed == 0);
    while !is_whole && read < ahead && bytes < MAX_BYTES && counts[HORIZONS.len()] == 0 {
        let page = queue.list_delayed(cursor, PAGE.min(ahead - read))?;
        for message in &page.items {
            let wait = message.due().duration_since(now).unwrap_or_default();
            counts[HORIZONS.partition_point(|&horizon| horizon <= wait.as_secs())] += 1;
            next_due.get_or_insert(message.due());
            bytes += message.payload().map_or(0, Vec::len);
        }
        (read, cursor, is_whole) = (read + page.items.len(), page.next, page.next.is_none());
    }
    let rest = if is_whole { 0 } else { delayed.saturating_sub(read as u64) };
    let [within_1m, within_10m, within_1h, within_1d, later] = counts;
    // The list is by due time, so once one message is over a day away, all unread ones are too.
    let (later, unread) = if later > 0 { (later + rest, 0) } else { (0, rest) };
    Ok((Upcoming { within_1m, within_10m, within_1h, within_1d, later, unread }, next_due))
}

impl Look {
    fn take(
        queue: &Queue,
        ahead: usize,
        last: Option<&Self>,
    ) -> std::result::Result<Self, QueueError> {
        let (reading, time) = (Snapshot::take(queue)?, SystemTime::now());
        let rates = last.map(|last| reading.rates_since(&last.reading));
        let (forecast, next_due) = forecast(queue, reading.stats.delayed, ahead, time)?;
        Ok(Self { time, reading, rates, next_due, forecast })
    }

    fn json<'a>(&'a self, name: &'a str) -> Json<'a> {
        Json {
            time: time::rfc3339(self.time),
            report: self.reading.report(name),
            per_second: self.rates,
            next_due: self.next_due.map(time::rfc3339),
            due: self.forecast,
        }
    }

    fn row(&self) -> [String; TITLES.len()] {
        let rate = |of: fn(Rates) -> f64| or_dash(self.rates.map(|it| format!("{:+.1}", of(it))));
        let stats = &self.reading.stats;
        [
            time::to_the_second(self.time),
            stats.ready.to_string(),
            rate(|rates| rates.ready),
            stats.delayed.to_string(),
            rate(|rates| rates.delayed),
            stats.leased.to_string(),
            stats.dead.to_string(),
            rate(|rates| rates.dead),
            or_dash(stats.oldest_ready.map(time::rough)),
            or_dash(self.next_due.map(time::relative)),
            stats.held.to_string(),
            or_dash(stats.oldest_unfinished.map(time::rough)),
            self.reading.consumers.len().to_string(),
        ]
    }

    fn screen(&self, name: &str) -> String {
        let [time, ready, ready_rate, delayed, delayed_rate, leased, dead, dead_rate, rest @ ..] =
            self.row();
        let [oldest, next, held, late, _] = rest;
        let mut title = Table::untitled();
        title.push([name, &time].into_iter().chain(self.reading.stats.paused.then_some("PAUSED")));

        let mut depth = Table::new(&["STATE", "COUNT", "CHANGE/S"]);
        depth.push(["ready", &ready, &ready_rate, &format!("oldest: {oldest}")]);
        depth.push(["delayed", &delayed, &delayed_rate, &format!("next: {next}")]);
        depth.push(["held", &held]);
        depth.push(["leased", &leased]);
        depth.push(["dead", &dead, &dead_rate]);

        let mut flow = Table::new(&[&Rates::TITLES[..], &["RETRYING", "LATE"]].concat());
        flow.push(
            Rates::row(self.rates)
                .into_iter()
                .chain([self.reading.stats.retrying.to_string(), late]),
        );

        let Upcoming { within_1m, within_10m, within_1h, within_1d, later, unread } = self.forecast;
        let spans = [
            ("within 1m", within_1m),
            ("1m to 10m", within_10m),
            ("10m to 1h", within_1h),
            ("1h to 1d", within_1d),
            ("later", later),
        ];
        let most = spans.iter().map(|(_, count)| *count).max().unwrap_or(0).max(1);
        let mut due = Table::new(&["FALLS DUE", "COUNT"]);
        for (span, count) in spans {
            let bar = "#".repeat((count * BAR_WIDTH).div_ceil(most) as usize);
            due.push([span, &count.to_string(), &bar].into_iter().filter(|cell| !cell.is_empty()));
        }
        if unread > 0 {
            due.push(["unread", &unread.to_string(), "after all of these; see --ahead"]);
        }
        Table::join([title, depth, flow, self.reading.consumer_table(), due])
    }
}

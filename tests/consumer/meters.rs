//! The feature `metrics`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, Once};

use metrics::{
    Counter, CounterFn, Gauge, GaugeFn, Histogram, HistogramFn, Key, KeyName, Metadata, Recorder,
    SharedString, Unit,
};
use tickwheel::{ManualClock, Wheel};

use super::*;

/// By the name and the labels' values. A histogram is kept as its sum.
static VALUES: Mutex<BTreeMap<String, f64>> = Mutex::new(BTreeMap::new());

struct Meter(String);

impl Meter {
    fn of(key: &Key) -> Arc<Self> {
        let name = key.name().to_owned();
        Arc::new(Self(key.labels().fold(name, |name, label| name + " " + label.value())))
    }
}

impl GaugeFn for Meter {
    fn increment(&self, value: f64) {
        *VALUES.lock().unwrap().entry(self.0.clone()).or_default() += value;
    }

    fn decrement(&self, value: f64) {
        self.record(-value);
    }

    fn set(&self, value: f64) {
        VALUES.lock().unwrap().insert(self.0.clone(), value);
    }
}

impl CounterFn for Meter {
    fn increment(&self, value: u64) {
        self.record(value as f64);
    }

    fn absolute(&self, value: u64) {
        self.set(value as f64);
    }
}

impl HistogramFn for Meter {
    fn record(&self, value: f64) {
        GaugeFn::increment(self, value);
    }
}

struct Table;

impl Recorder for Table {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        Counter::from_arc(Meter::of(key))
    }

    fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::from_arc(Meter::of(key))
    }

    fn register_histogram(&self, key: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::from_arc(Meter::of(key))
    }
}

fn listen() {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| assert!(metrics::set_global_recorder(Table).is_ok()));
}

#[track_caller]
fn assert_values(expected: &[(&str, f64)]) {
    let values = VALUES.lock().unwrap().clone();
    for (name, value) in expected {
        assert_eq!(values.get(&format!("tickwheel_{name}")), Some(value), "{name}");
    }
}

#[test]
fn a_queue_is_measured() {
    let site = Site::memory();
    let queue = queue_with(&site, |builder| builder.label("m"));
    listen();
    assert!(queue.send_batch((0..4).map(message)).iter().all(Result::is_ok));
    site.clock.advance(2 * SECOND);
    take(&queue).reject().unwrap();

    let run = Run::start(queue.consumer(), Kind::Blocking);
    let handler = run.next();
    assert_values(&[("queue_messages m ready", 3.0), ("queue_oldest_ready_seconds m", 2.0)]);
    site.clock.advance(SECOND);
    handler.succeeds();
    run.next().fails("no luck");
    run.next().succeeds();
    run.stop();
    queue.stats().unwrap();
    assert_values(&[
        ("queue_attempts_total m acknowledged", 2.0),
        ("queue_attempts_total m retried", 1.0),
        ("queue_attempts_total m dead", 1.0),
        ("queue_lateness_seconds m", 2.0 + 3.0 + 3.0),
        ("queue_handler_seconds m", 1.0),
        ("queue_messages m ready", 0.0),
        ("queue_messages m delayed", 1.0),
        ("queue_messages m dead", 1.0),
        ("queue_sent_total m", 4.0),
        ("queue_events_total m failed", 2.0),
        ("queue_retrying_messages m", 1.0),
        ("queue_oldest_unfinished_seconds m", 3.0),
        ("queue_paused m", 0.0),
    ]);
}

#[test]
fn a_wheel_publishes_its_stats() {
    listen();
    let clock = ManualClock::new();
    let wheel = Wheel::builder().clock(&clock).thread_name("w").build().unwrap();
    let [_, _, cancelled] = [SECOND, HOUR, HOUR].map(|delay| wheel.schedule(delay, || {}).unwrap());
    cancelled.cancel();
    clock.jump(3 * SECOND);
    clock.advance(Duration::ZERO);
    _ = wheel.stats();
    assert_values(&[
        ("wheel_tasks w waiting", 1.0),
        ("wheel_outcomes_total w completed", 1.0),
        ("wheel_outcomes_total w cancelled", 1.0),
        ("wheel_lateness_seconds w 1", 2.0),
    ]);
}

/// What is said of each metric on this thread, by its name.
#[derive(Default)]
struct Catalogue(Mutex<BTreeMap<String, Listing>>);

#[derive(Debug, Default, PartialEq)]
struct Listing {
    kind: String,
    has_help: bool,
    /// The names and values of its labels, but for the value of `queue` or `wheel`.
    words: BTreeSet<String>,
}

impl Catalogue {
    fn describe(&self, name: &KeyName, help: &str) {
        self.0.lock().unwrap().entry(name.as_str().into()).or_default().has_help = !help.is_empty();
    }

    fn register(&self, key: &Key, kind: &str) {
        let mut listings = self.0.lock().unwrap();
        let listing = listings.entry(key.name().into()).or_default();
        listing.kind = kind.into();
        let words = key.labels().flat_map(|label| [label.key(), label.value()]);
        listing.words.extend(words.filter(|&word| word != "own").map(String::from));
    }
}

impl Recorder for Catalogue {
    fn describe_counter(&self, name: KeyName, _: Option<Unit>, help: SharedString) {
        self.describe(&name, &help);
    }

    fn describe_gauge(&self, name: KeyName, _: Option<Unit>, help: SharedString) {
        self.describe(&name, &help);
    }

    fn describe_histogram(&self, name: KeyName, _: Option<Unit>, help: SharedString) {
        self.describe(&name, &help);
    }

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        self.register(key, "counter");
        Counter::noop()
    }

    fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
        self.register(key, "gauge");
        Gauge::noop()
    }

    fn register_histogram(&self, key: &Key, _: &Metadata<'_>) -> Histogram {
        self.register(key, "histogram");
        Histogram::noop()
    }
}

fn manual() -> BTreeMap<String, Listing> {
    let rows = include_str!("../../docs/consumer.md").lines();
    let listing = |row: &str| {
        let [name, kind, text] = Vec::from_iter(row.split(" | "))[..] else { panic!("{row}") };
        let owner = name.split('_').nth(1);
        let words = text.split('`').skip(1).step_by(2).chain(owner).map(String::from).collect();
        (
            name.trim_matches(['|', ' ', '`']).into(),
            Listing { kind: kind.into(), has_help: true, words },
        )
    };
    rows.filter(|row| row.starts_with("| `tickwheel_")).map(listing).collect()
}

#[test]
fn a_late_recorder_learns_each_metric_of_the_manual_with_its_labels_and_help() {
    let wheel = Wheel::builder().clock(&ManualClock::new()).thread_name("own").build().unwrap();
    let queue = Queue::builder(&wheel).label("own").in_memory();
    let catalogue = Catalogue::default();
    metrics::with_local_recorder(&catalogue, || (wheel.stats(), queue.stats().unwrap()));
    assert_eq!(*catalogue.0.lock().unwrap(), manual());
}

#[test]
fn a_queue_s_counters_start_at_zero() {
    listen();
    let site = Site::memory();
    let _queue = queue_with(&site, |builder| builder.label("new"));
    assert_values(&[
        ("queue_attempts_total new dead", 0.0),
        ("queue_lost_leases_total new", 0.0),
        ("queue_store_errors_total new", 0.0),
    ]);
}

#[test]
fn the_consumers_of_a_queue_count_it_once() {
    listen();
    let site = Site::memory();
    let queue = queue_with(&site, |builder| builder.label("once"));
    let count = || {
        queue.send(message("x").after(HOUR)).unwrap();
        queue.consumer().until_idle().run(|_| Ok(())).unwrap();
    };
    let start = Instant::now();
    count();
    count();
    if start.elapsed() < 10 * SECOND {
        assert_values(&[("queue_messages once delayed", 1.0)]);
    }
}

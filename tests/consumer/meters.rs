//! The feature `metrics`.

use std::collections::BTreeMap;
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

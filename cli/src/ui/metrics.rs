//! `/metrics`, in Prometheus's text format. What the library's feature `metrics` also has is named as there.

use std::fmt::Write;
use std::time::Duration;

use super::args::Rules;
use super::health::{Kind, Reading};
use super::monitor::Monitor;

/// A metric's values for one queue, each with the value of its second label.
type Values = Vec<(&'static str, f64)>;

/// The name after `tickwheel_queue_`, the second label, the help, and the values.
type Metric = (&'static str, &'static str, &'static str, fn(&Reading, &Rules) -> Values);

const METRICS: [Metric; 9] = [
    ("messages", "state", "Messages in the queue, by state", |Reading { stats: it, .. }, _| {
        counts([
            ("delayed", it.delayed),
            ("ready", it.ready),
            ("leased", it.leased),
            ("dead", it.dead),
        ])
    }),
    ("held_messages", "", "Messages that wait for their chain or behind a limit", |it, _| {
        counts([("", it.stats.held)])
    }),
    ("retrying_messages", "", "Live messages of which an attempt has failed", |it, _| {
        counts([("", it.stats.retrying)])
    }),
    ("oldest_ready_seconds", "", "How long the first ready message has been due", |it, _| {
        seconds(it.stats.oldest_ready)
    }),
    (
        "oldest_unfinished_seconds",
        "",
        "How long ago the oldest live message first fell due",
        |it, _| seconds(it.stats.oldest_unfinished),
    ),
    ("paused", "", "1 while the queue is paused", |it, _| counts([("", it.stats.paused.into())])),
    ("consumers", "", "Consumers that are running, in any process", |it, _| {
        counts([("", it.consumers.len() as u64)])
    }),
    ("events_total", "event", "The store's totals for all processes, by event", |it, _| {
        counts([
            ("sent", it.stats.total_sent),
            ("acknowledged", it.stats.total_acknowledged),
            ("failed", it.stats.total_failed),
            ("dead", it.stats.total_dead),
        ])
    }),
    ("problem", "problem", "1 while the dashboard shows this problem", |it, rules| {
        let problems = it.problems(rules);
        counts(
            Kind::ALL.map(|kind| (kind.name(), problems.iter().any(|it| it.kind == kind).into())),
        )
    }),
];

fn counts<const N: usize>(counts: [(&'static str, u64); N]) -> Values {
    counts.map(|(label, count)| (label, count as f64)).into()
}

fn seconds(age: Option<Duration>) -> Values {
    vec![("", age.unwrap_or_default().as_secs_f64())]
}

/// What cannot be read now is left out, so that no old count passes for a present one.
pub fn text(monitor: &Monitor, rules: &Rules) -> String {
    let is_up = monitor.is_listed() && monitor.outage().is_none();
    let queues = monitor.queues().into_iter().filter(|_| is_up);
    let label = |name: &str| name.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
    let queues = Vec::from_iter(queues.map(|queue| (label(&queue.name), queue.known())));

    let mut text = head("tickwheel_store_up", "1 while the store answers");
    _ = writeln!(text, "tickwheel_store_up {}", u8::from(is_up));
    text += &head("tickwheel_queue_up", "1 unless the queue's last count failed");
    for (queue, known) in &queues {
        _ = writeln!(
            text,
            "tickwheel_queue_up{{queue=\"{queue}\"}} {}",
            u8::from(known.failure.is_none())
        );
    }
    for (name, second, help, values) in METRICS {
        let name = format!("tickwheel_queue_{name}");
        text += &head(&name, help);
        for (queue, known) in queues.iter().filter(|(_, known)| known.failure.is_none()) {
            for (which, value) in known.reading.iter().flat_map(|reading| values(reading, rules)) {
                let more = if second.is_empty() {
                    String::new()
                } else {
                    format!(",{second}=\"{which}\"")
                };
                _ = writeln!(text, "{name}{{queue=\"{queue}\"{more}}} {value}");
            }
        }
    }
    text
}

fn head(name: &str, help: &str) -> String {
    let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
    format!("# HELP {name} {help}\n# TYPE {name} {kind}\n")
}

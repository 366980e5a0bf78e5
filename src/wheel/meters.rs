//! A wheel's metrics. They are copied from its stats, so scheduling pays nothing for them.

use metrics::{Label, counter, describe_counter, describe_gauge, gauge};

use super::Stats;

const TASKS: &str = "tickwheel_wheel_tasks";
const OUTCOMES: &str = "tickwheel_wheel_outcomes_total";
const LATENESS: &str = "tickwheel_wheel_lateness_seconds";
const SLEEPS: &str = "tickwheel_wheel_sleeps";
const WAKEUPS: &str = "tickwheel_wheel_wakeups_total";

pub(super) fn publish(wheel: &str, stats: &Stats) {
    describe();
    let wheel = Label::new("wheel", wheel.to_owned());
    let labels =
        |name: &'static str, value: &'static str| vec![wheel.clone(), Label::new(name, value)];
    let Stats { waiting, due, running, completed, panicked, cancelled, discarded, refused, .. } =
        *stats;

    for (state, count) in [("waiting", waiting), ("due", due), ("running", running)] {
        gauge!(TASKS, labels("state", state)).set(count as f64);
    }
    for (outcome, count) in [
        ("completed", completed),
        ("panicked", panicked),
        ("cancelled", cancelled),
        ("discarded", discarded),
        ("refused", refused),
    ] {
        counter!(OUTCOMES, labels("outcome", outcome)).absolute(count);
        // The series of 0.2. One more label on it would rename it wherever labels become part of a name.
        counter!(OUTCOMES, labels("ending", outcome)).absolute(count);
    }
    for (quantile, percent) in [("0.5", 50.0), ("0.99", 99.0), ("1", 100.0)] {
        gauge!(LATENESS, labels("quantile", quantile)).set(stats.lateness.percentile(percent));
    }
    gauge!(SLEEPS, vec![wheel.clone()]).set(stats.sleeping as f64);
    counter!(WAKEUPS, vec![wheel]).absolute(stats.wakeups);
}

fn describe() {
    describe_gauge!(TASKS, "Tasks in the wheel, by state");
    describe_counter!(
        OUTCOMES,
        "Tasks that have ended, once by outcome and once by ending; select one label"
    );
    describe_gauge!(LATENESS, "From a task's deadline to its start, since the wheel began");
    describe_gauge!(SLEEPS, "Futures that wait");
    describe_counter!(WAKEUPS, "Wake-ups of the ticker");
}

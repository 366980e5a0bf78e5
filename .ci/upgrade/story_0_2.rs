//! What a fixture holds, as far as release 0.2 can write it.

use std::mem::forget;
use std::time::Duration;

use tickwheel::queue::{DelayQueue, Recurrence};
use tickwheel::{Backoff, Cron, Missed};

use crate::open;
use crate::story_0_1::{self, AGES, builder, message};

pub fn write(store: &str) {
    story_0_1::write(store);
    headers_series_and_a_pause(&open(builder(), store, "reports").unwrap());

    let one_brief_attempt = builder().lease(Duration::from_millis(1)).retry(Backoff::ladder([]));
    an_unplanned_occurrence(&open(one_brief_attempt, store, "orphans").unwrap());
}

fn headers_series_and_a_pause(queue: &DelayQueue<String>) {
    let traced = |text| message(text).header("traceparent", text).header("größe", "3:a,\n");
    let at_once = || Recurrence::every(AGES).first_after(Duration::ZERO);
    queue.send(traced("dead")).unwrap();
    queue.recv().unwrap().reject().unwrap();
    queue.send(traced("leased")).unwrap();
    forget(queue.recv().unwrap());
    queue.recur("counted", "thrice".into(), at_once().times(3).missed(Missed::Burst)).unwrap();
    queue.recv().unwrap().reject().unwrap();
    queue.recur("running", "endless".into(), at_once()).unwrap();
    forget(queue.recv().unwrap());
    let cron = "30 2 * * Mon-Fri".parse::<Cron>().unwrap().in_zone("Europe/Berlin").unwrap();
    queue.recur("nightly", "calendar".into(), Recurrence::cron(cron).first_after(AGES)).unwrap();
    queue.send(traced("ready")).unwrap();
    queue.pause().unwrap();
}

/// The occurrence before it dies by a lapse, and no receiver comes after that.
fn an_unplanned_occurrence(queue: &DelayQueue<String>) {
    let at_once = Recurrence::every(AGES).first_after(Duration::ZERO);
    queue.recur("orphan", "unplanned".into(), at_once).unwrap();
    forget(queue.recv().unwrap());
    testkit::wait_until(|| queue.stats().unwrap().dead == 1);
}

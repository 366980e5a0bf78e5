//! A process is killed in the middle of its work. What it was told must hold.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};
use std::{process, thread};

use fastrand::Rng;
use testkit::child::{self, Child, report};
use testkit::{Builder, HOUR, MILLI, Queue, counts, message};
use tickwheel::queue::{DelayQueue, Outcome, QueueError};
use tickwheel::{Backoff, Wheel};

use crate::site::Site;

const FILES: u64 = 10;
const KILLS_PER_FILE: u64 = 20;

/// Leases lapse soon, and no message runs out of attempts.
fn settings(builder: Builder) -> Builder {
    builder.lease(20 * MILLI).retry(Backoff::ladder([Duration::ZERO; 1000]))
}

/// Reports each call before it is made, and again when it has returned.
fn work(queue: &Queue, seed: u64) {
    let (mut rng, mut sent) = (Rng::with_seed(seed), Vec::new());
    for serial in 0.. {
        let (key, removed) = match rng.u8(0..5) {
            0 | 1 => {
                let (key, delay) = (format!("{seed}-{serial}"), rng.u32(0..30) * MILLI);
                let due = (UNIX_EPOCH.elapsed().unwrap() + delay).as_micros();
                // Some payloads span several pages.
                let payload = format!("{due} {}", "x".repeat(1 << rng.u8(0..15)));
                report(format!("sending {key}"));
                queue.send(message(payload).key(&key).after(delay)).unwrap();
                report(format!("sent {key}"));
                sent.push(key);
                continue;
            }
            2 => {
                let Some(key) = sent.pop() else { continue };
                report(format!("removing {key}"));
                let outcome = queue.cancel_key(&key).unwrap();
                (key, outcome == Outcome::Done)
            }
            _ => {
                let Some(delivery) = queue.try_recv().unwrap() else { continue };
                let key = delivery.key().unwrap().to_owned();
                let due = delivery.payload().split_once(' ').unwrap().0.parse().unwrap();
                let early = UNIX_EPOCH.elapsed().unwrap().as_micros() < due;
                report(format!("{} {key}", if early { "early" } else { "received" }));
                report(format!("removing {key}"));
                match delivery.ack() {
                    Err(QueueError::LeaseLost) => (key, false),
                    result => (key, result.map(|()| true).unwrap()),
                }
            }
        };
        report(format!("{} {key}", if removed { "removed" } else { "kept" }));
    }
}

fn work_until_killed(path: &Path, seed: u64) {
    std::panic::set_hook(Box::new(|panic| {
        eprintln!("{panic}");
        process::exit(1);
    }));
    report("opening file");
    let queue = settings(DelayQueue::builder(&Wheel::new())).open_sqlite(path, "q").unwrap();
    thread::scope(|scope| {
        for worker in 0..3 {
            let queue = &queue;
            scope.spawn(move || work(queue, seed * 3 + worker));
        }
    });
}

/// What the children were told of one message.
#[derive(Debug, Default)]
struct Story {
    sent: bool,
    removed: bool,
    /// Cancels and acknowledgements that have not returned, and may or may not have happened.
    removing: u32,
}

#[derive(Default)]
struct Ledger(HashMap<String, Story>);

impl Ledger {
    /// Takes in all that one child reported.
    fn record(&mut self, reports: &[String]) {
        let reports = reports.iter().map(|line| line.split_once(' ').unwrap());
        // Within one child, threads may report out of order, so this is checked against earlier ones.
        for (_, key) in reports.clone().filter(|&(event, _)| event == "received") {
            assert!(self.0.get(key).is_none_or(|story| !story.removed), "{key} came back");
        }
        for (event, key) in reports.filter(|&(event, _)| event != "opening") {
            let story = self.0.entry(key.to_owned()).or_default();
            match event {
                "sending" | "received" => {}
                "sent" => story.sent = true,
                "removing" => story.removing += 1,
                "kept" => story.removing -= 1,
                "removed" => {
                    assert!(!story.removed, "{key} was removed twice");
                    (story.removed, story.removing) = (true, story.removing - 1);
                }
                _ => panic!("{key} was {event}"),
            }
        }
    }

    /// Compares with the file, which settles all that was in doubt.
    fn audit(&mut self, site: &Site) {
        // By then every lease has lapsed, so the list is complete.
        site.clock.set_system_time(SystemTime::now() + HOUR);
        let queue = settings(site.builder()).open_sqlite(&site.path, "q").unwrap();
        let page = queue.list(None, 1000).unwrap();
        assert_eq!(counts(&queue), [0, page.items.len() as u64, 0, 0]);
        let mut stored = BTreeSet::from_iter(page.items.iter().map(|item| item.key().unwrap()));
        for (key, story) in &mut self.0 {
            let is_stored = stored.remove(key.as_str());
            assert!(!(story.removed && is_stored), "{key} came back");
            let must_be_stored = story.sent && !story.removed && story.removing == 0;
            assert!(is_stored || !must_be_stored, "{key} was lost");
            *story = Story { sent: true, removed: !is_stored, removing: 0 };
        }
        assert!(stored.is_empty(), "{stored:?} were never sent");
        site.assert_sound();
    }
}

#[test]
fn two_hundred_kills_undo_no_call_that_returned() {
    if let Some((path, seed)) = child::role() {
        return work_until_killed(&path, seed);
    }
    let (mut rng, mut removals) = (Rng::with_seed(6), 0);
    for _ in 0..FILES {
        let (site, mut ledger) = (Site::new(), Ledger::default());
        for round in 0..KILLS_PER_FILE {
            let mut child = Child::start(&site.path, round);
            // One report in, the child is creating or recovering the file.
            let count = if round % 10 == 0 { 1 } else { rng.usize(1..300) };
            let mut reports = Vec::from_iter(child.reports().take(count));
            assert_eq!(reports.len(), count, "the child has failed");
            thread::sleep(Duration::from_micros(rng.u64(0..3000)));
            child.kill();
            reports.extend(child.reports());
            ledger.record(&reports);
            removals += reports.iter().filter(|line| line.starts_with("removed")).count();
            // In between, it is the next child that recovers the file.
            if round % 2 == 1 {
                ledger.audit(&site);
            }
        }
    }
    assert!(removals > 1000, "only {removals} cancels and acknowledgements were confirmed");
}

#[test]
fn an_overdue_backlog_survives_a_kill_while_it_drains() {
    const COUNT: u64 = 100_000;
    if let Some((path, _)) = child::role() {
        let queue = settings(DelayQueue::builder(&Wheel::new())).lease(HOUR);
        let queue = queue.open_sqlite(path, "q").unwrap();
        loop {
            // Odd numbers stay leased, even ones are acknowledged.
            let (even, odd): (Vec<_>, Vec<_>) = (queue.recv_batch(500).unwrap().into_iter())
                .partition(|delivery| delivery.payload().parse::<u64>().unwrap() % 2 == 0);
            let last = even.last().unwrap().payload().clone();
            std::mem::forget(odd);
            report(&last);
            assert!(queue.ack_batch(even).iter().all(Result::is_ok));
            report(&last);
        }
    }
    let site = Site::new();
    site.clock.set_system_time(SystemTime::now() - 2 * HOUR);
    let sent = site.open().send_batch((0..COUNT).map(|n| message(n).after(HOUR)));
    assert!(sent.iter().all(Result::is_ok));

    let mut child = Child::start(&site.path, 0);
    let mut reports = Vec::from_iter(child.reports().take(41));
    child.kill();
    reports.extend(child.reports());
    let number = |index: usize| reports[index].parse::<u64>().unwrap();
    let (confirmed, tried) = (number(reports.len() / 2 * 2 - 1), number(reports.len() - 1));

    site.clock.set_system_time(SystemTime::now() + 2 * HOUR);
    let queue = settings(site.builder()).open_sqlite(&site.path, "q").unwrap();
    let mut left = BTreeSet::<u64>::new();
    while counts(&queue)[1] > 0 {
        let batch = queue.recv_batch(1000).unwrap();
        assert!(batch.iter().all(|delivery| left.insert(delivery.payload().parse().unwrap())));
        assert!(queue.ack_batch(batch).iter().all(Result::is_ok));
    }
    for n in (0..COUNT).filter(|n| n % 2 == 1 || !(confirmed + 1..=tried).contains(n)) {
        assert_eq!(left.contains(&n), n % 2 == 1 || n > tried, "message {n}");
    }
}

//! What the stores' fixtures hold. `.ci/upgrade` has the programs that wrote them.
//!
//! A released fixture is never written again. A new format gets a new one beside it, from `.ci/release fixture`.

use std::time::UNIX_EPOCH;

use testkit::{assert_nothing, counts, dead, drain, message, take};
use tickwheel::Wheel;
use tickwheel::queue::{DelayQueue, FailedAttempt, Limit, MessageInfo, Outcome, QueueError};

use super::*;

/// How far away the fixtures put what must not happen.
const AGES: Duration = Duration::from_secs(400 * 365 * 86_400);

fn builder() -> Builder {
    DelayQueue::builder(&Wheel::new())
}

/// Checks a fixture of release 0.1. `open` opens the queue of that name.
pub fn assert_whole(open: impl Fn(Builder, &str) -> Queue) {
    live_messages(&open(builder(), "orders"));
    dead_letters(&open(builder(), "callbacks 回调"));

    let queue = open(builder().retry(Backoff::ladder([Duration::ZERO])), "lapses");
    let lapsed = take(&queue);
    assert_eq!((lapsed.key(), lapsed.attempt()), (Some("order-1"), 2));
    assert!(queue.send(message("new")).unwrap() > lapsed.id());
}

/// Checks a fixture of release 0.2, which has one queue more.
pub fn assert_whole_with_series(open: impl Fn(Builder, &str) -> Queue) {
    headers_series_and_a_pause(&open(builder(), "reports"));
    assert_whole(open);
}

/// Checks a fixture of release 0.3, which has two more again.
pub fn assert_whole_with_groups(open: impl Fn(Builder, &str) -> Queue) {
    an_unplanned_occurrence(&open(builder(), "orphans"));
    let queue = open(builder(), "merchants");
    counts_and_settings(&queue);
    every_ending(&queue);
    groups_and_chains(&queue);
    assert_whole_with_series(open);
}

fn payloads(messages: &[MessageInfo<String>]) -> Vec<&str> {
    messages.iter().map(|it| it.payload().unwrap().as_str()).collect()
}

fn live_messages(queue: &Queue) {
    assert_eq!(counts(queue), [3, 1, 1, 0]);
    let mut live = queue.list(None, 9).unwrap().items;
    live.extend(queue.list_leased(None, 9).unwrap().items);
    assert_eq!(payloads(&live), ["ready", "订单", "retried", "", "leased"]);
    let expected = [
        (None, 0, None),
        (Some("order-3"), 0, None),
        (Some("order-2"), 1, Some("timed out")),
        (None, 0, None),
        (Some("order-1"), 1, None),
    ];
    assert_eq!(
        Vec::from_iter(live.iter().map(|it| (it.key(), it.attempts(), it.last_error()))),
        expected
    );
    assert_eq!([live[0].due(), live[1].due()], [UNIX_EPOCH + HOUR, UNIX_EPOCH + AGES]);
    assert!(live[4].leased_until().unwrap() >= live[4].due() + AGES);

    let duplicate = queue.send(message("x").key("order-2")).unwrap_err();
    assert_eq!(*duplicate.reason(), QueueError::Duplicate(live[2].id()));
    assert_eq!(queue.cancel_key("order-1"), Ok(Outcome::InFlight));
    // Of two messages that become long overdue, the one with a time to live dies.
    for key in ["order-2", "order-3"] {
        assert_eq!(queue.reschedule_key(key, UNIX_EPOCH), Ok(Outcome::Done));
    }
    assert_eq!(drain(queue), ["retried", "ready"]);
    assert_eq!(dead(queue)[0].key(), Some("order-3"));
}

fn dead_letters(queue: &Queue) {
    use tickwheel::queue::DeadReason::*;

    assert_eq!((counts(queue), queue.stats().unwrap().dead_dropped), ([0, 0, 0, 5], 1));
    let letters = dead(queue);
    let stories =
        letters.iter().map(|it| (it.payload().map(String::as_str), it.reason(), it.attempts()));
    let expected = [
        (Some("rejected"), Rejected, 1),
        (Some("failed"), OutOfAttempts, 2),
        (Some("expired"), Expired, 0),
        (Some("evicted"), OverLength, 0),
        (None, Undecodable, 1),
    ];
    assert_eq!(Vec::from_iter(stories), expected);
    assert_eq!((letters[0].key(), letters[0].last_error()), (Some("call-1"), Some("no such shop")));
    assert_eq!(letters[4].undecoded(), Some(&[0xff, 0][..]));

    // The first has kept its time to live, and dies again after the others.
    let resent = queue.resend_dead(letters[0].id()).unwrap().unwrap();
    assert_eq!(queue.reschedule(resent, UNIX_EPOCH), Ok(Outcome::Done));
    assert_eq!((dead(queue)[4].id(), dead(queue)[4].reason()), (resent, Expired));
}

fn headers_series_and_a_pause(queue: &Queue) {
    assert_eq!((counts(queue), queue.stats().unwrap().paused), ([2, 1, 2, 2], true));
    assert_nothing(queue);
    queue.resume().unwrap();

    let leased = queue.list_leased(None, 9).unwrap().items;
    let (ready, letters) = (take(queue), dead(queue));
    assert_eq!(payloads(&leased), ["leased", "endless"]);
    let traced = |text| vec![("traceparent", text), ("größe", "3:a,\n")];
    assert_eq!(Vec::from_iter(ready.headers()), traced("ready"));
    assert_eq!(Vec::from_iter(leased[0].headers()), traced("leased"));
    assert_eq!(Vec::from_iter(letters[0].headers()), traced("dead"));
    ready.ack().unwrap();

    let series = queue.list_series(None, 9).unwrap().items;
    assert_eq!(payloads(&series), ["thrice", "endless", "calendar"]);
    let schedules = series.iter().map(|it| it.recurrence().unwrap().to_string());
    let expected = [
        "every 146000d; first after 0s; times 3; missed burst",
        "every 146000d; first after 0s",
        "cron CRON_TZ=Europe/Berlin 30 2 * * Mon-Fri; first after 146000d",
    ];
    assert_eq!(Vec::from_iter(schedules), expected);
    assert_eq!(series[0].slot(), Some(letters[1].slot().unwrap() + AGES));

    // One of its three occurrences is the dead letter.
    for _ in 0..2 {
        assert_eq!(queue.reschedule_key("counted", Duration::ZERO), Ok(Outcome::Done));
        assert_eq!(drain(queue), ["thrice"]);
    }
    assert!(queue.get_key("counted").unwrap().is_none());
}

pub fn an_unplanned_occurrence(queue: &Queue) {
    assert_nothing(queue);
    assert_eq!(counts(queue), [1, 0, 0, 1]);
    let next = queue.get_key("orphan").unwrap().unwrap();
    let slot = dead(queue)[0].slot().unwrap() + AGES;
    assert_eq!((next.slot(), next.due()), (Some(slot), slot));
}

fn counts_and_settings(queue: &Queue) {
    let stats = queue.stats().unwrap();
    assert_eq!((counts(queue), stats.held, stats.retrying), ([3, 1, 2, 1], 5, 1));
    assert_eq!(
        [stats.total_sent, stats.total_acknowledged, stats.total_failed, stats.total_dead],
        [20, 1, 5, 2]
    );
    assert_eq!((stats.history, stats.max_history), (Some(AGES), 100));
    let one = Limit::new().at_once(1);
    let roomy = Limit::new().at_once(50).rate(1_000_000, Duration::from_secs(1));
    assert_eq!((stats.limit, stats.group_limit), (roomy, one));

    let groups = queue.list_groups(None, 9).unwrap().items;
    let groups = groups.iter().map(|it| (it.name.as_str(), it.waiting, it.leased, it.limit));
    let expected = [
        ("busy", 1, 1, one),
        ("closed", 1, 0, Limit::new().at_once(0)),
        ("paced", 2, 0, Limit::new().rate(1, AGES)),
        ("商户", 2, 0, one),
    ];
    assert_eq!(Vec::from_iter(groups), expected);
}

fn errors(failures: &[FailedAttempt]) -> Vec<(u32, Option<&str>)> {
    assert!(failures.iter().all(|it| it.process().contains(':') && it.time() > UNIX_EPOCH));
    failures.iter().map(|it| (it.attempt(), it.error())).collect()
}

fn every_ending(queue: &Queue) {
    let history = queue.list_history(None, 99).unwrap().items;
    let endings = Vec::from_iter(history.iter().rev().map(|it| it.ending().to_string()));
    assert_eq!(
        endings.join(" "),
        "moved purged skipped acknowledged cancelled replaced revoked resent"
    );
    assert!(history.iter().rev().map(|it| it.payload().unwrap()).eq(&endings));

    let order = queue.history_of_key("order-0").unwrap();
    assert_eq!(order.len(), 5);
    for it in &order {
        let expected = [Some("商户"), Some("order-0"), it.payload().map(String::as_str)];
        assert_eq!([it.group(), it.chain(), it.header("h")], expected);
        assert!(it.sent_at().unwrap() <= it.ended_at() && it.first_due() == it.sent_at());
    }
    assert_eq!((order[0].attempts(), errors(order[0].failures())), (2, vec![(1, Some("503"))]));
    assert_eq!(errors(order[4].failures()), [(1, Some("404"))]);

    let letter = &dead(queue)[0];
    assert_eq!(letter.resent_from(), Some(order[4].id()));
    assert_eq!([letter.group(), letter.chain()], [Some("商户"), Some("order-0")]);
    assert_eq!(errors(letter.failures()), [(1, None), (2, Some("3:a,\n"))]);
}

fn groups_and_chains(queue: &Queue) {
    let get = |key| queue.get_key(key).unwrap().unwrap();
    for put_off in [get("created"), get("postponed")] {
        assert_eq!(put_off.first_due(), put_off.sent_at());
        assert!(put_off.due() >= put_off.sent_at().unwrap() + AGES);
    }
    assert_eq!(errors(get("created").failures()), [(1, Some("timed out"))]);
    assert!(queue.stats().unwrap().oldest_unfinished > Some(HOUR));
    let leased = queue.list_leased(None, 9).unwrap().items;
    assert_eq!(payloads(&leased), ["leased", "displaced"]);
    assert_eq!(get("debounced").payload().unwrap(), "debounced");

    // Each message that is held comes once its cause is gone, and not before.
    assert_eq!(drain(queue), ["ready"]);
    assert_eq!(queue.revoke_key("leased"), Ok(true));
    assert_eq!(drain(queue), ["busy"]);
    for group in ["closed", "paced"] {
        queue.limit_group(group, Limit::new()).unwrap();
        assert_eq!(drain(queue), [group]);
    }
    assert_eq!(queue.reschedule_key("created", Duration::ZERO), Ok(Outcome::Done));
    assert_eq!(drain(queue), ["created", "paid", "shipped"]);

    let stats = queue.stats().unwrap();
    assert_eq!((counts(queue), stats.held, stats.retrying), ([2, 0, 1, 1], 0, 0));
    assert_eq!(queue.list_history(None, 99).unwrap().items.len(), 16);
}

//! What a release has stored must open, whole, in every later one.
//!
//! `fixtures/format-1.db` is never written again. A new format gets a new fixture beside it.

use std::fs;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use testkit::{HOUR, MILLI, SECOND, assert_nothing, counts, dead, message, take};
use tickwheel::Backoff;
use tickwheel::queue::{DeadReason, MessageState, QueueError};

use crate::site::Site;

/// When the fixture was written.
fn then() -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(1_800_000_000)
}

fn fixture() -> Site {
    let site = Site::new();
    fs::write(&site.path, include_bytes!("../fixtures/format-1.db")).unwrap();
    site.clock.set_system_time(then());
    site
}

#[test]
fn format_1_keeps_its_live_messages() {
    let site = fixture();
    let builder = site.builder().retry(Backoff::ladder([Duration::ZERO]));
    let queue = builder.open_sqlite(&site.path, "orders").unwrap();
    assert_eq!(counts(&queue), [3, 1, 1, 0]);

    let page = queue.list(None, 10).unwrap();
    let listed = page.items.iter().map(|item| {
        let delay = item.due().duration_since(then()).unwrap();
        (item.payload().unwrap().as_str(), item.key(), delay, item.attempts(), item.last_error())
    });
    let never = Duration::from_millis(253_402_300_799_999 - 1_800_000_000_000);
    let expected = [
        ("expiring", None, Duration::ZERO, 0, None),
        ("retried", Some("order-2"), 5 * SECOND, 1, Some("timed out")),
        ("订单", Some("order-3"), HOUR, 0, None),
        ("", None, never, 0, None),
    ];
    assert_eq!(Vec::from_iter(listed), expected);

    let leased = queue.get_key("order-1").unwrap().unwrap();
    assert_eq!((leased.id(), leased.state()), ("1".parse().unwrap(), MessageState::Leased));
    let duplicate = queue.send(message("x").key("order-1")).unwrap_err();
    assert_eq!(*duplicate.reason(), QueueError::Duplicate(leased.id()));

    site.clock.advance(30 * SECOND - MILLI);
    assert_eq!(take(&queue).ack(), Ok(()));
    assert_nothing(&queue);
    assert_eq!(dead(&queue)[0].died_at(), then() + 2 * SECOND);
    site.clock.advance(MILLI);
    let lapsed = take(&queue);
    assert_eq!((lapsed.payload().as_str(), lapsed.attempt()), ("leased", 2));
    assert!(queue.send(message("new")).unwrap() > "12".parse().unwrap());
}

#[test]
fn format_1_keeps_its_dead_letters() {
    let site = fixture();
    let queue = site.try_open("callbacks").unwrap();
    assert_eq!((counts(&queue), queue.stats().unwrap().dead_dropped), ([0, 0, 0, 5], 1));

    let letters = dead(&queue);
    let stories = letters.iter().map(|letter| {
        assert_eq!(letter.died_at(), then());
        (letter.payload().map(String::as_str), letter.reason(), letter.attempts())
    });
    let expected = [
        (Some("rejected"), DeadReason::Rejected, 1),
        (Some("failed"), DeadReason::OutOfAttempts, 1),
        (Some("expired"), DeadReason::Expired, 0),
        (Some("evicted"), DeadReason::OverLength, 0),
        (None, DeadReason::Undecodable, 1),
    ];
    assert_eq!(Vec::from_iter(stories), expected);
    assert_eq!((letters[0].key(), letters[0].last_error()), (Some("call-1"), Some("no such shop")));
    assert_eq!(letters[4].undecoded(), Some(&[0xff, 0][..]));

    // It has kept its time to live of an hour, and dies again after the others.
    queue.resend_dead(letters[0].id()).unwrap().unwrap();
    site.clock.advance(HOUR);
    assert_eq!(dead(&queue)[4].payload().unwrap(), "rejected");
}

#[test]
fn the_schema_changes_only_with_the_format_and_is_documented() {
    let layout = |site: &Site| {
        let sql = "SELECT user_version, application_id, group_concat(sql, ';') FROM (
                       SELECT sql FROM sqlite_master WHERE name != 'messages_by_age' ORDER BY name
                   ), pragma_user_version, pragma_application_id";
        site.sql().query_row(sql, [], |row| <(i32, i32, String)>::try_from(row)).unwrap()
    };
    let new = Site::new();
    drop(new.open());
    assert_eq!(layout(&new), layout(&fixture()));

    let manual = include_str!("../../docs/sqlite.md");
    assert!(layout(&new).2.split(';').all(|statement| manual.contains(statement)));
}

//! Two releases at work on one queue.

use tickwheel::queue::QueueError;

use super::traffic::MESSAGES;
use super::*;

const PAIRINGS: [(&str, fn() -> Place); 3] =
    [(RELEASE_0_1, Place::redis), (RELEASE_0_2, Place::redis), (RELEASE_0_2, Place::postgres)];

/// The queue "orders", which the old process opens first.
fn both_brief(release: &str, store: &str) -> (Old, Queue) {
    (Old::open_brief(release, store), open(brief(), store, "orders"))
}

#[test]
fn each_message_is_acknowledged_once() {
    for (release, place) in PAIRINGS {
        let place = place();
        println!("{release} on {}", place.address());
        let (mut old, new) = both_brief(release, &place.address());
        old.tell("traffic");
        let by_new = traffic::run(&new, "new");
        let by_old = Vec::from_iter(old.answer().split(' ').map(str::to_owned));
        assert!(by_old.iter().any(|name| name.starts_with("new")));
        assert!(by_new.iter().any(|name| name.starts_with("old")));

        let names = |side| (0..MESSAGES).map(move |n| format!("{side}-{n}"));
        let mut sent = Vec::from_iter(names("old").chain(names("new")));
        let mut acked = [by_old, by_new].concat();
        sent.sort();
        acked.sort();
        assert_eq!(acked, sent);
        assert_eq!(old.ask("counts"), "[0, 0, 0, 0]");
        let stats = new.stats().unwrap();
        assert_eq!((stats.retrying, stats.oldest_unfinished), (0, None));
    }
}

#[test]
fn each_release_honours_the_other_s_keys_retries_and_lapses() {
    for (release, place) in PAIRINGS {
        let place = place();
        println!("{release} on {}", place.address());
        let (mut old, new) = both_brief(release, &place.address());
        assert_eq!(old.ask("send a"), "done");
        assert!(matches!(new.send(message("a")).unwrap_err().reason(), QueueError::Duplicate(_)));
        assert_eq!(new.cancel_key("a"), Ok(Outcome::Done));
        new.send(message("b")).unwrap();
        assert!(old.ask("send b").starts_with("Duplicate"));

        assert_eq!(old.ask("take"), "b 1");
        let lapsing = take(&new);
        assert_eq!((lapsing.attempt(), old.ask("ack").as_str()), (2, "LeaseLost"));
        let mut old = Old::open(release, "orders", &place.address());
        assert_eq!(old.ask("take"), "b 3");
        assert_eq!(lapsing.ack(), Err(QueueError::LeaseLost));
        assert_eq!(old.ask("retry"), "done");
        take(&open(builder(), &place.address(), "orders")).retry().unwrap();
        assert_eq!(
            [old.ask("take"), old.ask("ack"), old.ask("cancel b")],
            ["b 5", "done", "Unknown"]
        );
    }
}

//! A host's limit on arguments, and a queue's limits when they are new.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use testkit::redis::{Fate, filter};
use testkit::{HOUR, Queue, Task, counts, dead, message};
use tickwheel::queue::{Message, Overflow, Recurrence};

use super::*;

fn send_all(queue: &Queue, messages: impl IntoIterator<Item = Message<String>>) {
    assert!(queue.send_batch(messages).iter().all(Result::is_ok));
}

fn evicting(server: &Server, max_len: u64) -> Queue {
    let builder = builder().max_len(max_len).overflow(Overflow::DeadLetterOldest);
    builder.connect_redis(server.url(), "q").unwrap()
}

#[test]
#[ignore = "needs redis-server"]
fn no_request_has_4000_arguments() {
    let (server, longest) = (Server::start(""), Arc::new(AtomicUsize::new(0)));
    let seen = longest.clone();
    let url = filter(&server, move |words| {
        seen.fetch_max(words.len(), SeqCst);
        Fate::Pass
    });
    let queue = builder().lease(HOUR).store_timeout(LIMIT).connect_redis(url, "q").unwrap();
    let sends = (0..2500).map(|n| Task::new(queue.send_async(message(n))));
    assert!(at_once(&server, sends.collect()).iter().all(Result::is_ok));
    send_all(&queue, (0..2500).map(message));

    let held = Vec::from_iter((0..5).flat_map(|_| queue.recv_batch(1000).unwrap()));
    let renewals = held.iter().map(|delivery| Task::new(delivery.extend_async(HOUR)));
    assert!(at_once(&server, renewals.collect()).iter().all(Result::is_ok));
    let acks = held.into_iter().map(|delivery| Task::new(delivery.ack_async()));
    assert!(at_once(&server, acks.collect()).iter().all(Result::is_ok));
    assert_eq!(counts(&queue), [0; 4]);
    assert!((1000..4000).contains(&longest.load(SeqCst)), "{longest:?}");
}

#[test]
#[ignore = "needs redis-server"]
fn a_queue_that_starts_to_evict_takes_its_oldest_message_and_no_series() {
    let server = Server::start("");
    let old = connect(&server);
    old.recur("series", "series".into(), Recurrence::every(HOUR)).unwrap();
    old.reschedule_key("series", Duration::ZERO).unwrap();
    send_all(&old, [message("oldest").after(2 * HOUR), message("older").after(HOUR)]);

    let new = evicting(&server, 3);
    send_all(&new, ["a", "b", "c"].map(message));
    let evicted = dead(&new);
    assert!(evicted.iter().map(|it| it.payload().unwrap()).eq(["oldest", "older", "a"]));
}

#[test]
#[ignore = "needs redis-server"]
fn a_backlog_is_put_in_order_of_age_in_slices() {
    let server = Server::start("");
    send_all(&connect(&server), (0..3000).map(|n| message(n).after(HOUR)));
    let queue = evicting(&server, 3000);
    let ordered = || server.run_line::<u32>("ZCARD tickwheel:{q}:by_age");
    queue.send(message("new")).unwrap();
    assert!((500..1500).contains(&ordered()));
    (0..4).for_each(|_| _ = queue.send(message("new")).unwrap());
    assert_eq!((ordered(), counts(&queue)), (3000, [2995, 5, 0, 5]));

    // A client of format 1 that does not evict keeps no order.
    server.run_line::<()>("DEL tickwheel:{q}:by_age");
    queue.send(message("new")).unwrap();
}

#[test]
#[ignore = "needs redis-server"]
fn the_one_message_to_evict_is_found_among_many_series() {
    let server = Server::start("");
    let old = connect(&server);
    let keys = Vec::from_iter((0..8000).map(|n| n.to_string()));
    let recur = |key| Task::new(old.recur_async(key, String::new(), Recurrence::every(HOUR)));
    assert!(
        at_once(&server, keys.iter().map(String::as_str).map(recur).collect())
            .iter()
            .all(Result::is_ok)
    );
    for _ in 0..4 {
        let plain = old.send(message("plain")).unwrap();
        server.run_line::<()>("DEL tickwheel:{q}:by_age");
        server.run_line::<()>("HDEL tickwheel:{q}:meta age_scan");
        let new = evicting(&server, 8001).send(message("new")).unwrap();
        assert_eq!(dead(&old).pop().unwrap().id(), plain);
        old.cancel(new).unwrap();
    }
}

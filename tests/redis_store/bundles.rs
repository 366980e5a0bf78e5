//! Steps that the script takes many at a time.

use std::time::Duration;

use testkit::{HOUR, counts, dead, message};
use tickwheel::queue::{Limit, Recurrence};

use super::*;

#[test]
#[ignore = "needs redis-server"]
fn series_and_dead_letters_cost_few_commands_each() {
    let server = Server::start("");
    let (queue, hourly) = (connect(&server), Recurrence::every(HOUR).first_after(Duration::ZERO));
    let commands_each = |work: &mut dyn FnMut()| {
        let before = server.commands();
        work();
        (server.commands() - before) / 500
    };
    for key in 0..500 {
        queue.recur(key.to_string(), String::new(), hourly.clone()).unwrap();
    }
    let mut held = Some(queue.recv_batch(500).unwrap());
    let mut ack = || assert!(queue.ack_batch(held.take().unwrap()).iter().all(Result::is_ok));
    assert!(commands_each(&mut ack) <= 4);
    assert_eq!(counts(&queue), [500, 0, 0, 0]);

    assert!(queue.send_batch((0..500).map(message)).iter().all(Result::is_ok));
    queue.recv_batch(500).unwrap().into_iter().for_each(|delivery| delivery.reject().unwrap());
    let ids = Vec::from_iter(dead(&queue).iter().map(|letter| letter.id()));
    let mut resend = || assert!(queue.resend_batch(ids.clone()).iter().all(Result::is_ok));
    assert!(commands_each(&mut resend) <= 2);
    assert_eq!(counts(&queue), [500, 500, 0, 0]);
}

#[test]
#[ignore = "needs redis-server"]
fn letters_that_share_an_id_or_a_key_are_resent_once_in_one_run() {
    let server = Server::start("");
    let queue = connect(&server);
    let [a, b] = ["a", "b"].map(|text| {
        let id = queue.send(message(text).key("k")).unwrap();
        queue.recv().unwrap().reject().unwrap();
        id
    });
    let results = queue.resend_batch([a, a, b]);
    let new = results[0].clone().unwrap().unwrap();
    assert_eq!(results[1..], [Ok(None), Err(QueueError::Duplicate(new))]);
    assert_eq!(counts(&queue), [0, 1, 0, 1]);
}

#[test]
#[ignore = "needs redis-server"]
fn parked_messages_are_listed_in_order_evicted_and_purged_in_slices() {
    let server = Server::start("");
    let queue = connect(&server);
    queue.limit_groups(Limit::new().at_once(0)).unwrap();
    let first = queue.send(message("first").chain("c")).unwrap();
    let _held = queue.recv().unwrap();
    let tie = |n: u32| [message(n).group("g"), message(n).chain("c"), message(n).after(HOUR)];
    assert!(queue.send_batch((0..1500).flat_map(tie)).iter().all(Result::is_ok));
    assert!(queue.try_recv().unwrap().is_none());
    assert_eq!(queue.stats().unwrap().held, 3000);

    let (mut listed, mut after) = (Vec::new(), None);
    loop {
        let page = queue.list(after, 700).unwrap();
        listed.extend(page.items.iter().map(|it| (it.due(), it.id())));
        let Some(next) = page.next else { break };
        after = Some(next);
    }
    assert!(listed.len() == 4500 && listed.is_sorted_by(|a, b| a < b));

    let evicts = builder().max_len(4501).overflow(tickwheel::queue::Overflow::DeadLetterOldest);
    let evicts = evicts.connect_redis(server.url(), "q").unwrap();
    (0..9).for_each(|n| _ = evicts.send(message(n).after(HOUR)).unwrap());
    assert_eq!(server.run_line::<u32>("ZCARD tickwheel:{q}:by_age"), 4500);
    assert_eq!((queue.purge(), counts(&queue)), (Ok(4500), [0, 0, 1, 9]));
    assert_eq!(server.run_line::<u32>("ZCARD tickwheel:{q}:lines"), 1);
    assert!(queue.get(first).unwrap().is_some());
}

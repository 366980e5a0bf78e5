//! Several clients on one queue, and what they ask of the server.

use std::error::Error;
use std::time::Duration;

use testkit::{HOUR, Task, assert_nothing, counts, dead, drain, message, take};
use tickwheel::queue::{DeadReason, MAX_PAYLOAD_LEN, Message, Overflow, Payload};
use tickwheel::{Backoff, ManualClock};

use super::*;

#[test]
#[ignore = "needs redis-server"]
fn an_earlier_message_from_another_client_wakes_a_receiver() {
    let server = Server::start("");
    let (producer, consumer) = (connect(&server), connect(&server));
    producer.send(message("far").after(HOUR)).unwrap();
    let mut receiver = Task::waiting(&consumer, consumer.recv_async());
    wait_until(|| server.subscribers() == 1);
    receiver.assert_waits(&consumer);

    let start = Instant::now();
    producer.send(message("near").after(50 * MILLI)).unwrap();
    assert_eq!(receiver.finish().unwrap().payload(), "near");
    assert!((50 * MILLI..Duration::from_secs(5)).contains(&start.elapsed()));
}

#[test]
#[ignore = "needs redis-server"]
fn the_recheck_covers_a_notification_that_never_comes() {
    let server = Server::start("");
    server.run::<()>(&[
        "ACL",
        "SETUSER",
        "deaf",
        "on",
        ">pw",
        "~tickwheel:*",
        "+@all",
        "resetchannels",
    ]);
    let queue = builder().connect_redis(server.tcp_url("deaf:pw@"), "q").unwrap();
    let receiver = Task::waiting(&queue, queue.recv_async());
    queue.send(message("x")).unwrap();
    assert_eq!(receiver.finish().unwrap().payload(), "x");
    assert_eq!(server.subscribers(), 0);
}

#[test]
#[ignore = "needs redis-server"]
fn idle_consumers_leave_the_server_alone_and_a_dropped_queue_hangs_up() {
    let server = Server::start("");
    let queue = connect(&server);
    queue.send(message("far").after(HOUR)).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| queue.consume(16, |_| Ok::<(), &str>(())).unwrap());
        wait_until(|| server.subscribers() == 1);
        thread::sleep(Duration::from_secs(1));
        let before = server.commands();
        thread::sleep(Duration::from_secs(3));
        let commands = server.commands() - before;
        queue.close();
        // One look at most, of nine commands, and the three of asking.
        assert!(commands <= 12, "{commands} commands");
    });
    drop(queue);
    let clients = || server.run::<String>(&["CLIENT", "LIST"]).lines().count();
    wait_until(|| clients() == 1);
}

#[test]
#[ignore = "needs redis-server"]
fn a_client_whose_clock_runs_ahead_gets_nothing_early() {
    let server = Server::start("");
    let clock = ManualClock::new();
    let wheel = Wheel::builder().clock(&clock).build().unwrap();
    let skewed: Queue = DelayQueue::builder(&wheel).connect_redis(server.url(), "q").unwrap();
    clock.set_system_time(std::time::UNIX_EPOCH);
    skewed.send(message("x").after(HOUR)).unwrap();
    clock.jump(100 * 365 * 24 * HOUR);
    assert_nothing(&skewed);
    assert_eq!(counts(&connect(&server)), [1, 0, 0, 0]);
}

#[test]
#[ignore = "needs redis-server"]
fn another_client_takes_over_from_one_that_has_gone() {
    let server = Server::start("");
    let builder = builder().lease(300 * MILLI).retry(Backoff::ladder([Duration::ZERO]));
    let first = builder.clone().connect_redis(server.url(), "q").unwrap();
    first.send(message("x")).unwrap();
    let _abandoned = take(&first);
    drop(first);
    let second = builder.connect_redis(server.url(), "q").unwrap();
    assert_eq!(second.recv_timeout(LIMIT).unwrap().unwrap().attempt(), 2);
}

#[test]
#[ignore = "needs redis-server"]
fn new_limits_apply_to_a_queue_that_is_already_over_them() {
    let server = Server::start("");
    let old = connect(&server);
    assert!(old.send_batch((0..6).map(message)).iter().all(Result::is_ok));
    (0..3).for_each(|_| take(&old).reject().unwrap());

    let builder = builder().max_len(2).overflow(Overflow::DeadLetterOldest).max_dead(1);
    let new = builder.connect_redis(server.url(), "q").unwrap();
    new.send(message("a")).and(new.send(message("b"))).unwrap();
    assert_eq!((counts(&new), new.stats().unwrap().dead_dropped), ([0, 3, 0, 1], 4));
}

#[test]
#[ignore = "needs redis-server"]
fn a_damaged_message_is_set_aside_and_the_rest_flow_on() {
    let server = Server::start("");
    let queue = connect(&server);
    let bytes = DelayQueue::builder(&Wheel::new()).connect_redis(server.url(), "q").unwrap();
    let largest = "x".repeat(MAX_PAYLOAD_LEN);
    let refused = queue.send(message(format!("{largest}x"))).unwrap_err();
    assert_eq!(*refused.reason(), QueueError::PayloadTooLarge(MAX_PAYLOAD_LEN + 1));

    let sent =
        queue.send_batch([message(&largest).key("k"), message("").key("k"), message(&largest)]);
    assert_eq!(Vec::from_iter(sent.iter().map(Result::is_ok)), [true, false, true]);
    bytes.send(Message::new(vec![0xff, 0, 0xfe])).unwrap();
    let missing = queue.send(message("missing")).unwrap();
    server.run::<()>(&["HDEL", "tickwheel:{q}:payloads", &missing.to_string()]);
    let scrambled = queue.send(message("small")).unwrap();
    server.run::<()>(&["HSET", "tickwheel:{q}:details", &scrambled.to_string(), "\u{c1}"]);

    assert!(drain(&queue) == [&largest, &largest, "small"]);
    let letters = dead(&queue);
    assert_eq!(Vec::from_iter(letters.iter().map(|l| l.reason())), [DeadReason::Undecodable; 2]);
    assert_eq!((letters[0].payload(), letters[0].undecoded()), (None, Some(&[0xff, 0, 0xfe][..])));
    assert!(letters[0].last_error().unwrap().contains("utf-8"));
    assert_eq!(letters[1].id(), missing);
}

/// Cannot encode 0, and panics on decoding 1.
#[derive(Debug)]
struct Brittle(u8);

impl Payload for Brittle {
    fn encode(&self) -> Result<Vec<u8>, Box<dyn Error + Send + Sync>> {
        if self.0 == 0 { Err("zero".into()) } else { Ok(vec![self.0]) }
    }

    fn decode(bytes: &[u8]) -> Result<Self, Box<dyn Error + Send + Sync>> {
        if bytes == [1] { std::panic::resume_unwind(Box::new(())) } else { Ok(Self(bytes[0])) }
    }
}

#[test]
#[ignore = "needs redis-server"]
fn a_failing_encoder_or_a_panicking_decoder_costs_only_its_message() {
    let server = Server::start("");
    let queue = DelayQueue::builder(&Wheel::new()).connect_redis(server.url(), "q").unwrap();
    let sent = queue.send_batch((0..3).map(|n| Message::new(Brittle(n))));
    assert_eq!(*sent[0].as_ref().unwrap_err().reason(), QueueError::Encode("zero".into()));
    assert!(queue.list(None, 1).unwrap().items[0].payload().is_none());
    assert_eq!(queue.try_recv().unwrap().unwrap().payload().0, 2);
    assert_eq!(queue.watch_dead().recv().unwrap().undecoded(), Some(&[1][..]));
}

#[test]
#[ignore = "needs redis-server"]
fn nothing_but_counters_and_receipts_is_left_of_an_emptied_queue() {
    let server = Server::start("");
    let builder = builder().max_len(5).overflow(Overflow::DeadLetterOldest).max_dead(2);
    let queue = builder.time_to_live(HOUR).connect_redis(server.url(), "q").unwrap();
    let batch = (0..9).map(|n| message(n).key(n.to_string()));
    assert!(queue.send_batch(batch).iter().all(Result::is_ok));
    take(&queue).ack().and(take(&queue).retry()).and(take(&queue).reject()).unwrap();
    queue.cancel_key("7").unwrap();
    queue.replace(message("x").key("8")).unwrap();
    queue.resend_dead(dead(&queue)[0].id()).unwrap();
    assert_eq!((queue.purge(), queue.purge_dead()), (Ok(3), Ok(1)));

    let mut keys: Vec<String> = server.run(&["KEYS", "*"]);
    keys.sort();
    assert!(keys.len() == 2 && keys[0] == "tickwheel:{q}:meta", "{keys:?}");
    assert!((1..=60).contains(&server.run::<i64>(&["TTL", &keys[1]])));
}

#[test]
#[ignore = "needs redis-server"]
fn a_receiver_that_has_long_been_idle_is_still_notified() {
    let server = Server::start("");
    let (queue, producer) = (connect(&server), connect(&server));
    let mut receive = Task::waiting(&queue, queue.recv_async());
    wait_until(|| server.subscribers() == 1);
    // Long enough for the subscriber's reads to time out, and well short of the re-check.
    std::thread::sleep(2_500 * MILLI);
    receive.assert_waits(&queue);
    let sent = std::time::Instant::now();
    producer.send(message("wake up")).unwrap();
    assert_eq!(receive.finish().unwrap().payload(), "wake up");
    assert!(sent.elapsed() < 5_000 * MILLI, "only the re-check found it");
}

#[test]
#[ignore = "needs redis-server"]
fn a_message_that_is_sent_expired_is_not_claimed_in_the_same_run() {
    let server = Server::start("");
    let queue = connect(&server);
    // The pause holds up one run, so that the next two steps share the one after.
    server.run::<()>(&["CLIENT", "PAUSE", "500"]);
    let mut held_up = Task::new(queue.stats_async());
    assert!(held_up.poll().is_pending());
    let stale = message("stale").at(std::time::UNIX_EPOCH).time_to_live(MILLI);
    let mut send = Task::new(queue.send_async(stale));
    assert!(send.poll().is_pending());
    assert!(queue.try_recv().unwrap().is_none());
    assert_eq!(queue.stats().unwrap().dead, 1);
}

#[test]
#[ignore = "needs redis-server"]
fn a_page_ends_at_its_bound_on_bytes() {
    let server = Server::start("");
    let queue = connect(&server);
    (0..3).for_each(|_| _ = queue.send(message("x".repeat(8 << 20))).unwrap());
    assert_eq!(queue.list(None, 1000).unwrap().items.len(), 2);
}

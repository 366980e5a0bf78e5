//! What only Redis does under load, and its layouts.

use testkit::redis::Server;
use testkit::{MILLI, Task, counts, message, take};
use tickwheel::Wheel;
use tickwheel::queue::{DelayQueue, Outcome, QueueError, Recurrence, StoreErrorKind};

use super::*;

fn connect(server: &Server, set: impl FnOnce(Builder) -> Builder) -> Queue {
    set(DelayQueue::builder(&Wheel::new())).connect_redis(server.url(), "q").unwrap()
}

/// Starts futures while the server is held up, so that they share one run of the script.
fn in_one_run<'a, A, B>(
    server: &Server,
    queue: &'a Queue,
    mut a: Task<'a, A>,
    mut b: Task<'a, B>,
) -> (A, B) {
    server.run::<()>(&["CLIENT", "PAUSE", "300"]);
    let mut held_up = Task::new(queue.get_key_async("none"));
    assert!(held_up.poll().is_pending() && a.poll().is_pending() && b.poll().is_pending());
    (a.finish(), b.finish())
}

#[test]
#[ignore = "needs redis-server"]
fn a_call_behind_a_backlog_leaves_it_and_sends_its_payload_once() {
    let server = Server::start("");
    let queue = connect(&server, |builder| builder.lease(HOUR));
    queue.send(message("held")).unwrap();
    let held = take(&queue);
    assert!(
        queue
            .send_batch((0..3000).map(|n| message(n).time_to_live(HOUR)))
            .iter()
            .all(Result::is_ok)
    );
    let expire_all = "for _, id in ipairs(redis.call('ZRANGE', KEYS[1], 0, -1)) do redis.call('ZADD', KEYS[1], 1, id) end";
    server.run::<()>(&["EVAL", expire_all, "1", "tickwheel:{q}:expiring"]);

    server.run::<()>(&["CONFIG", "RESETSTAT"]);
    held.ack().and(queue.send(message("x".repeat(1 << 20))).map_err(Into::into)).unwrap();
    let read: u64 =
        server.run::<::redis::InfoDict>(&["INFO", "stats"]).get("total_net_input_bytes").unwrap();
    assert!(read < 1_100_000 && server.run::<u32>(&["ZCARD", "tickwheel:{q}:dead"]) <= 2);
    assert_eq!(counts(&queue), [0, 1, 0, 3000]);
}

#[test]
#[ignore = "needs redis-server"]
fn a_full_server_extends_leases_and_refuses_a_send_that_shares_a_run_with_a_removal() {
    let server = Server::start("");
    let queue = connect(&server, |builder| builder);
    queue.send(message("held")).unwrap();
    let held = take(&queue);
    server.run::<()>(&["CONFIG", "SET", "maxmemory", "1"]);
    held.extend(HOUR).unwrap();
    queue.pause().unwrap();

    let (acked, sent) = in_one_run(
        &server,
        &queue,
        Task::new(held.ack_async()),
        Task::new(queue.send_async(message("x"))),
    );
    let refusal = QueueError::from(sent.unwrap_err());
    assert!(
        matches!(&refusal, QueueError::Store(error) if error.kind() == StoreErrorKind::OutOfSpace)
    );
    assert_eq!((acked, counts(&queue)), (Ok(()), [0; 4]));
}

#[test]
#[ignore = "needs redis-server"]
fn a_message_that_is_sent_expired_is_not_revived_in_the_same_run() {
    let server = Server::start("");
    let queue = connect(&server, |builder| builder);
    let stale = message("stale").key("k").at(std::time::UNIX_EPOCH).time_to_live(MILLI);
    let (send, reschedule) =
        (Task::new(queue.send_async(stale)), Task::new(queue.reschedule_key_async("k", HOUR)));
    assert_eq!(in_one_run(&server, &queue, send, reschedule).1, Ok(Outcome::Unknown));
    assert_eq!(counts(&queue), [0, 0, 0, 1]);
}

#[test]
#[ignore = "needs redis-server"]
fn the_layout_stays_1_until_a_header_a_series_or_a_pause() {
    let server = Server::start("");
    let version = || server.run::<u32>(&["HGET", "tickwheel:{q}:meta", "version"]);
    let uses: [fn(&Queue); 3] = [
        |queue| _ = queue.send(message("x").header("h", "v")).unwrap(),
        |queue| _ = queue.recur("k", "x".into(), Recurrence::every(HOUR)).unwrap(),
        |queue| queue.pause().unwrap(),
    ];
    for first_use in uses {
        server.run::<()>(&["FLUSHALL"]);
        let queue = connect(&server, |builder| builder.max_dead(5));
        queue.send(message("x").key("plain")).unwrap();
        take(&queue).postpone(HOUR).and(queue.resume()).and(queue.revoke_key("plain")).unwrap();
        assert_eq!(version(), 1);
        first_use(&queue);
        queue.send(message("later")).unwrap();
        assert_eq!(version(), 3);
    }
}

#[test]
#[ignore = "needs redis-server"]
fn a_lapsed_lease_of_layout_1_is_left_to_a_receiver() {
    let server = Server::start("");
    let fill = "redis.call('ZADD', 'tickwheel:{q}:leased', 1, ARGV[1])
                redis.call('HSET', 'tickwheel:{q}:payloads', ARGV[1], 'x')
                redis.call('HSET', 'tickwheel:{q}:details', ARGV[1], cmsgpack.pack({ attempts = 8, due = 0 }))";
    server.run::<()>(&["EVAL", fill, "0", "1700000000000001"]);
    let monitor = connect(&server, |builder| builder);
    assert!(monitor.watch_dead().try_recv().unwrap().is_none());
    assert_eq!(counts(&monitor), [0, 0, 1, 0]);
    let consumer = connect(&server, |builder| builder.retry(Backoff::ladder([SECOND; 15])));
    assert_eq!(take(&consumer).attempt(), 9);
}

fn restored(dump: &[u8]) -> Server {
    let mut server = Server::start("");
    std::fs::write(server.socket().with_file_name("dump.rdb"), dump).unwrap();
    server.restart();
    server
}

#[test]
#[ignore = "needs redis-server"]
fn a_dump_of_layout_1_with_several_queues_opens_whole() {
    let server = restored(include_bytes!("../fixtures/redis-layout-1-queues.rdb"));
    let names = Queue::builder(&Wheel::new()).redis_queues(server.url()).unwrap();
    assert_eq!(names, ["callbacks 回调", "lapses", "orders"]);
    fixtures::assert_whole(|builder, name| builder.connect_redis(server.url(), name).unwrap());
}

#[test]
#[ignore = "needs redis-server"]
fn a_dump_of_layout_3_opens_whole() {
    let server = restored(include_bytes!("../fixtures/redis-layout-3.rdb"));
    fixtures::assert_whole_with_series(|builder, name| {
        builder.connect_redis(server.url(), name).unwrap()
    });
}

#[test]
#[ignore = "needs redis-server"]
fn a_dump_of_layout_4_opens_whole() {
    let server = restored(include_bytes!("../fixtures/redis-layout-4.rdb"));
    assert_eq!(server.run_line::<u32>("HGET tickwheel:{merchants}:meta version"), 4);
    fixtures::assert_whole_with_groups(|builder, name| {
        builder.connect_redis(server.url(), name).unwrap()
    });
}

/// `fixtures/redis-layout-1.rdb` was written by tickwheel 0.1, and is never written again.
#[test]
#[ignore = "needs redis-server"]
fn a_dump_of_layout_1_opens_whole() {
    let server = restored(include_bytes!("../fixtures/redis-layout-1.rdb"));
    let queue: Queue =
        DelayQueue::builder(&Wheel::new()).connect_redis(server.url(), "orders").unwrap();
    assert_eq!((counts(&queue), queue.stats().unwrap().dead_dropped), ([3, 2, 1, 4], 1));

    let (waiting, leased) =
        (queue.list(None, 9).unwrap().items, queue.list_leased(None, 9).unwrap().items);
    let live = waiting
        .iter()
        .chain(&leased)
        .map(|it| (it.payload().unwrap().as_str(), it.key(), it.attempts(), it.last_error()));
    let expected = [
        ("ready", None, 0, None),
        ("expiring", None, 0, None),
        ("订单", Some("order-3"), 0, None),
        ("retried", Some("order-2"), 1, Some("timed out")),
        ("", None, 0, None),
        ("leased", Some("order-1"), 1, None),
    ];
    assert_eq!(Vec::from_iter(live), expected);
    let letters = testkit::dead(&queue);
    let stories = letters.iter().map(|it| format!("{}: {}", it.payload().unwrap(), it.reason()));
    assert!(stories.eq([
        "rejected: rejected",
        "failed: out of attempts",
        "expired: expired",
        "evicted: over length"
    ]));
    assert_eq!(
        (letters[0].key(), letters[0].last_error()),
        (Some("order-0"), Some("no such shop"))
    );

    assert_eq!(
        (queue.cancel_key("order-1"), queue.cancel_key("order-3")),
        (Ok(Outcome::InFlight), Ok(Outcome::Done))
    );
    queue.resend_dead(letters[0].id()).unwrap();
    assert_eq!(testkit::drain(&queue), ["ready", "expiring", "rejected"]);
}

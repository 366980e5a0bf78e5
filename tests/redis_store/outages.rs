//! Lost replies, lost connections, restarts, and servers that are gone or full.

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use redis::ConnectionLike;
use testkit::redis::Proxy;
use testkit::{HOUR, Task, counts, drain, message, spawn, take};
use tickwheel::Backoff;
use tickwheel::queue::Outcome;

use super::*;

/// Well under the re-check, so what comes within it was notified.
const NOTIFIED: Duration = Duration::from_secs(5);

#[test]
#[ignore = "needs redis-server"]
fn each_step_is_safe_to_repeat_when_its_reply_is_lost() {
    let server = Server::start("");
    let proxy = Proxy::start(&server);
    let builder = builder().retry(Backoff::ladder([Duration::ZERO]));
    let queue = builder.connect_redis(&proxy.url, "q").unwrap();

    let id = proxy.losing_the_reply(|| queue.send(message("a"))).unwrap();
    let batch = [message("b").key("k").after(HOUR), message("c").key("k")];
    let sent = proxy.losing_the_reply(|| queue.send_batch(batch));
    assert!(sent[0].is_ok() && sent[1].is_err());
    let replaced = proxy.losing_the_reply(|| queue.replace(message("d").key("k").after(HOUR)));
    assert_eq!(replaced.unwrap().previous, sent[0].clone().ok());
    assert_eq!(counts(&queue), [1, 1, 0, 0]);

    let first = proxy.losing_the_reply(|| take(&queue));
    assert_eq!((first.id(), first.attempt(), first.payload().as_str()), (id, 1, "a"));
    proxy.losing_the_reply(|| first.retry()).unwrap();
    let second = take(&queue);
    proxy.losing_the_reply(|| second.reject()).unwrap();
    assert!(proxy.losing_the_reply(|| queue.resend_dead(id)).unwrap().is_some());
    let third = take(&queue);
    proxy.losing_the_reply(|| third.ack()).unwrap();
    assert_eq!(proxy.losing_the_reply(|| queue.cancel_key("k")), Ok(Outcome::Done));

    queue.send(message("e")).unwrap();
    assert_eq!(proxy.losing_the_reply(|| queue.purge()), Ok(1));
    assert_eq!(counts(&queue), [0; 4]);
}

#[test]
#[ignore = "needs redis-server"]
fn a_request_that_turns_up_after_a_later_one_changes_nothing() {
    let server = Server::start("");
    let proxy = Proxy::start(&server);
    let queue = builder().connect_redis(&proxy.url, "q").unwrap();
    let id = queue.send(message("a")).unwrap();
    let request = proxy.last_request();
    queue.cancel(id).unwrap();

    let mut straggler = UnixStream::connect(server.socket()).unwrap();
    straggler.write_all(&request).unwrap();
    let reply = redis::Parser::new().parse_value(&straggler).unwrap();
    assert!(format!("{reply:?}").contains("overtaken"), "{reply:?}");
    assert_eq!(counts(&queue), [0; 4]);
}

#[test]
#[ignore = "needs redis-server"]
fn it_carries_on_after_dropped_connections_and_a_flushed_script_cache() {
    let server = Server::start("");
    let queue = connect(&server);
    let upsets: [&[&str]; 3] = [
        &["SCRIPT", "FLUSH"],
        &["CLIENT", "KILL", "TYPE", "normal"],
        &["CLIENT", "KILL", "TYPE", "pubsub"],
    ];
    for upset in upsets {
        let receiver = Task::waiting(&queue, queue.recv_async());
        wait_until(|| server.subscribers() == 1);
        server.run::<()>(upset);
        let start = Instant::now();
        queue.send(message("x")).unwrap();
        receiver.finish().unwrap().ack().unwrap();
        assert!(start.elapsed() < NOTIFIED, "{upset:?}");
    }
}

#[test]
#[ignore = "needs redis-server"]
fn messages_keys_and_leases_outlive_a_crash_of_the_server() {
    let mut server = Server::start("appendonly yes\nappendfsync always");
    let queue = connect(&server);
    queue.send(message("dead")).and(queue.send(message("held"))).unwrap();
    take(&queue).reject().unwrap();
    let held = take(&queue);
    let waiting = queue.send(message("waiting").key("k").after(HOUR)).unwrap();
    let receiver = Task::waiting(&queue, queue.recv_async());

    server.kill();
    let producer = queue.clone();
    let sent_meanwhile = spawn(move || producer.send(message("meanwhile").after(HOUR)));
    server.restart();
    assert!(sent_meanwhile().unwrap() > waiting);
    assert_eq!(counts(&queue), [2, 0, 1, 1]);
    held.ack().unwrap();
    assert_eq!(queue.reschedule_key("k", Duration::ZERO), Ok(Outcome::Done));
    assert_eq!(receiver.finish().unwrap().id(), waiting);
}

#[test]
#[ignore = "needs redis-server"]
fn a_server_that_has_lost_its_data_gives_no_id_twice() {
    let server = Server::start("");
    let queue = connect(&server);
    let old = queue.send(message("lost")).unwrap();
    let stale = take(&queue);
    server.run::<()>(&["FLUSHALL"]);
    assert!(queue.send(message("new")).unwrap() > old);
    let current = take(&queue);
    assert_eq!((stale.ack(), current.ack()), (Err(QueueError::LeaseLost), Ok(())));
}

#[test]
#[ignore = "needs redis-server"]
fn a_server_that_is_gone_is_an_error_in_bounded_time_however_many_wait() {
    let mut server = Server::start("");
    let queue = connect(&server);
    server.kill();

    let start = Instant::now();
    let mut crowd = Vec::from_iter((0..20_000).map(|_| Task::new(queue.stats_async())));
    assert!(crowd.iter_mut().all(|task| task.poll().is_pending()));
    for (n, result) in queue.send_batch((0..20_000).map(message)).into_iter().enumerate() {
        let refused = result.unwrap_err();
        assert_eq!(kind(Err::<(), _>(refused.reason().clone())), StoreErrorKind::Unreachable);
        assert_eq!(refused.into_message(), message(n));
    }
    assert!(crowd.into_iter().all(|task| kind(task.finish()) == StoreErrorKind::Unreachable));
    assert!(start.elapsed() < Duration::from_secs(30));

    server.restart();
    queue.send(message("back")).unwrap();
    assert_eq!(drain(&queue), ["back"]);
}

#[test]
#[ignore = "needs redis-server"]
fn a_full_server_refuses_sends_and_can_be_drained() {
    let server = Server::start("");
    let queue = connect(&server);
    assert!(queue.send_batch((0..3).map(message)).iter().all(Result::is_ok));
    server.run::<()>(&["CONFIG", "SET", "maxmemory", "1"]);

    assert_eq!(kind(queue.send(message("x").key("k"))), StoreErrorKind::OutOfSpace);
    take(&queue).retry_after(Duration::ZERO).unwrap();
    assert_eq!(drain(&queue).len(), 3);
    server.run::<()>(&["CONFIG", "SET", "maxmemory", "0"]);
    queue.send(message("x").key("k")).unwrap();
}

#[test]
#[ignore = "needs redis-server"]
fn an_async_caller_is_not_held_up_by_a_server_that_stalls() {
    let server = Server::start("");
    let queue = connect(&server);
    let mut operator = redis::Client::open(server.url()).unwrap().get_connection().unwrap();
    operator.req_command(redis::cmd("CLIENT").arg(("PAUSE", 60_000, "WRITE"))).unwrap();
    let mut send = Task::new(queue.send_async(message("x")));
    assert!(send.poll().is_pending());
    operator.req_command(redis::cmd("CLIENT").arg("UNPAUSE")).unwrap();
    send.finish().unwrap();
    assert_eq!(drain(&queue), ["x"]);
}

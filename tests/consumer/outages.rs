//! A server that goes away, on the real clock.

use std::io::Write;
use std::os::unix::net::UnixStream;

use testkit::redis::Server;
use tickwheel::Wheel;
use tickwheel::queue::{DelayQueue, StoreErrorKind};

use super::*;

fn server() -> Server {
    Server::start("appendonly yes\nappendfsync no\nenable-debug-command yes")
}

fn connect(server: &Server, lease: Duration, store_timeout: Duration) -> Queue {
    let builder = DelayQueue::builder(&Wheel::new()).lease(lease).retry(Backoff::ladder([MILLI]));
    // A loaded machine can miss a short timeout.
    let mut tries = (0..50)
        .map(|_| builder.clone().store_timeout(store_timeout).connect_redis(server.url(), "q"));
    tries.find_map(Result::ok).unwrap()
}

/// The queue as another process sees it, which is patient with the server.
fn observer(server: &Server) -> Queue {
    connect(server, HOUR, LIMIT)
}

fn is_outage(error: &QueueError) -> bool {
    matches!(error, QueueError::Store(error) if error.kind() == StoreErrorKind::Unreachable)
}

#[track_caller]
fn hears_of_an_outage(run: &Run) {
    let error = run.errors.recv_timeout(LIMIT).unwrap();
    assert!(is_outage(&error), "{error}");
}

#[test]
#[ignore = "needs redis-server"]
fn a_verdict_and_the_run_outlast_an_outage() {
    for kind in BOTH {
        let mut server = server();
        let observer = observer(&server);
        observer.send(message("before")).unwrap();
        let run = Run::start(connect(&server, HOUR, SECOND / 2).consumer(), kind);
        let handler = run.next();
        server.kill();
        handler.succeeds();
        (0..3).for_each(|_| hears_of_an_outage(&run));

        server.restart();
        observer.send(message("after")).unwrap();
        let handler = run.next();
        assert_eq!(handler.payload, "after");
        handler.succeeds();
        assert!(run.stop().iter().all(is_outage));
        assert_eq!(counts(&observer), [0; 4]);
    }
}

#[test]
#[ignore = "needs redis-server"]
fn a_verdict_that_got_through_unanswered_is_no_lost_lease() {
    let server = server();
    let observer = observer(&server);
    observer.send(message("x")).unwrap();
    let run = Run::start(connect(&server, HOUR, SECOND / 2).consumer(), Kind::Async);
    let handler = run.next();
    let mut staller = UnixStream::connect(server.socket()).unwrap();
    staller.write_all(b"DEBUG SLEEP 2\r\n").unwrap();
    thread::sleep(100 * MILLI);
    handler.fails(Failure::retry_after(HOUR, "later"));
    wait_until(|| counts(&observer) == [1, 0, 0, 0]);
    let errors = run.stop();
    assert!(errors.iter().all(is_outage), "{errors:?}");
}

#[test]
#[ignore = "needs redis-server"]
fn a_verdict_is_given_up_with_its_lease() {
    let mut server = server();
    observer(&server).send(message("x")).unwrap();
    let run = Run::start(connect(&server, 2 * SECOND, SECOND / 2).consumer(), Kind::Blocking);
    let handler = run.next();
    server.kill();
    wait_until(|| handler.sees() == Some(Interruption::LeaseLost));
    handler.succeeds();
    assert!(run.stop().contains(&QueueError::LeaseLost));
}

#[test]
#[ignore = "needs redis-server"]
fn a_stop_does_not_wait_for_a_server_that_is_away() {
    for kind in BOTH {
        let mut server = server();
        let observer = observer(&server);
        observer.send(message("x")).unwrap();
        let run = Run::start(connect(&server, HOUR, HOUR).consumer().concurrency(2), kind);
        let handler = run.next();
        server.kill();
        handler.succeeds();
        run.consumer.stop(10 * MILLI);
        let errors = run.join();
        server.restart();
        assert!(errors[0].to_string().contains("before the store had confirmed 1 "), "{errors:?}");
        wait_until(|| counts(&observer) == [0; 4]);
    }
}

#[test]
#[ignore = "needs redis-server"]
fn consume_ends_on_a_failed_receive() {
    let mut server = server();
    let queue = connect(&server, HOUR, SECOND / 2);
    server.kill();
    assert!(is_outage(&queue.consume(2, |_| Ok::<(), &str>(())).unwrap_err()));
}

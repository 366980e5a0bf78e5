//! Renewal, time limits, and what a handler sees of a lease that is gone.

use std::sync::mpsc;

use super::*;

testkit::on_every_store! {
    a_handler_that_outlasts_its_lease_runs_once
    renewal_survives_a_blocked_executor
    an_async_handler_is_dropped_at_its_time_limit
    a_blocking_handler_sees_its_time_limit
    a_blocking_handler_that_ignores_its_time_limit_loses_its_lease
    a_lost_lease_is_seen_and_told_once
    a_revoked_message_is_seen_and_never_comes_again
    a_handler_can_extend_its_own_lease
    consume_renews_no_lease
}

fn a_handler_that_outlasts_its_lease_runs_once(site: &Site) {
    for kind in BOTH {
        let queue = queue_of(site, &["x"]);
        let run = Run::start(queue.consumer().concurrency(2), kind);
        let handler = run.next();
        site.clock.advance(10 * LEASE);
        assert_eq!((handler.sees(), counts(&queue)), (None, [0, 0, 1, 0]));
        handler.succeeds();
        assert_eq!((run.stop(), counts(&queue)), (vec![], [0; 4]));
    }
}

/// On the real clock, for the manual one would wait for the worker.
#[test]
fn renewal_needs_no_worker_of_the_wheel() {
    let wheel = tickwheel::Wheel::builder().workers(1).build().unwrap();
    let ((blocked, is_blocked), (_free, freed)) = (mpsc::channel(), mpsc::channel::<()>());
    wheel.schedule(Duration::ZERO, move || _ = (blocked.send(()), freed.recv())).unwrap();
    is_blocked.recv().unwrap();

    let queue = Queue::builder(&wheel).lease(6 * SECOND).in_memory();
    let id = queue.send(message("x")).unwrap();
    let run = Run::start(queue.consumer(), Kind::Blocking);
    let (handler, lease_end) = (run.next(), || queue.get(id).unwrap().unwrap().leased_until());
    let first = lease_end();
    wait_until(|| lease_end() > first);
    handler.succeeds();
    assert_eq!(run.stop(), []);
}

fn renewal_survives_a_blocked_executor(site: &Site) {
    let queue = queue_of(site, &["blocks"]);
    let run = Run::start(queue.consumer().concurrency(2), Kind::Async);
    let (handler, clock) = (run.next(), site.clock.clone());
    queue.send(message("is claimed meanwhile").after(LEASE)).unwrap();
    handler.does(move |_| clock.advance(10 * LEASE));
    handler.succeeds();
    let second = run.next();
    assert_eq!((second.attempt, second.sees()), (1, None));
    second.succeeds();
    assert_eq!((run.stop(), counts(&queue)), (vec![], [0; 4]));
}

fn an_async_handler_is_dropped_at_its_time_limit(site: &Site) {
    let queue = queue_of(site, &["x"]);
    let run = Run::start(queue.consumer().time_limit(2 * SECOND), Kind::Async);
    let handler = run.next();
    site.clock.advance(2 * SECOND - MILLI);
    assert_eq!(handler.sees(), None);
    site.clock.advance(MILLI);
    handler.is_dropped();
    assert_eq!(run.stop(), []);
    let info = queue.get_key("x").unwrap().unwrap();
    assert_eq!(
        (info.attempts(), info.last_error()),
        (1, Some("the handler reached its time limit"))
    );
}

fn a_blocking_handler_sees_its_time_limit(site: &Site) {
    let queue = queue_of(site, &["gives up", "finishes"]);
    let run = Run::start(queue.consumer().time_limit(SECOND), Kind::Blocking);
    for gives_up in [true, false] {
        let handler = run.next();
        site.clock.advance(SECOND - MILLI);
        assert_eq!(handler.sees(), None);
        site.clock.advance(MILLI);
        assert_eq!(handler.sees(), Some(Interruption::TimeUp));
        handler
            .ends_with(move |delivery| Ok(if gives_up { delivery.checkpoint() } else { Ok(()) }?));
    }
    assert_eq!((run.stop(), counts(&queue)), (vec![], [1, 0, 0, 0]));
    let info = queue.get_key("gives up").unwrap().unwrap();
    assert_eq!(info.last_error(), Some("the handler reached its time limit"));
}

fn a_blocking_handler_that_ignores_its_time_limit_loses_its_lease(site: &Site) {
    let queue = queue_of(site, &["x"]);
    let run = Run::start(queue.consumer().time_limit(SECOND), Kind::Blocking);
    let handler = run.next();
    site.clock.advance(SECOND + LEASE);
    assert_eq!((handler.sees(), counts(&queue)), (Some(Interruption::LeaseLost), [1, 0, 0, 0]));
    handler.succeeds();
    assert_eq!((run.stop(), counts(&queue)), (vec![QueueError::LeaseLost], [1, 0, 0, 0]));
}

fn a_lost_lease_is_seen_and_told_once(site: &Site) {
    // With no retry the message is gone, as a revoked one is.
    for (kind, retries) in [(Kind::Blocking, 0), (Kind::Async, 1)] {
        let queue = queue_with(site, |builder| builder.retry(Backoff::ladder(vec![HOUR; retries])));
        queue.send(message("x")).unwrap();
        let run = Run::start(queue.consumer(), kind);
        let handler = run.next();
        site.clock.jump(2 * LEASE);
        assert_eq!(run.errors.recv_timeout(LIMIT), Ok(QueueError::LeaseLost));
        assert_eq!(handler.sees(), Some(Interruption::LeaseLost));
        handler.succeeds();
        assert_eq!(run.stop(), []);
    }
}

fn a_revoked_message_is_seen_and_never_comes_again(site: &Site) {
    for kind in BOTH {
        let queue = queue_of(site, &["seen", "unseen"]);
        let run = Run::start(queue.consumer(), kind);
        let handler = run.next();
        assert!(queue.revoke_key("seen").unwrap());
        site.clock.advance(LEASE / 3);
        assert_eq!(handler.sees(), Some(Interruption::Revoked));
        handler.fails("no luck");

        let handler = run.next();
        assert!(queue.revoke_key("unseen").unwrap());
        handler.fails("no luck");
        assert_eq!((run.stop(), counts(&queue)), (vec![], [0; 4]));
    }
}

fn a_handler_can_extend_its_own_lease(site: &Site) {
    let queue = queue_of(site, &["x"]);
    let run = Run::start(queue.consumer(), Kind::Blocking);
    let handler = run.next();
    handler.does(|delivery| delivery.extend(HOUR)).unwrap();
    site.clock.jump(HOUR / 2);
    assert_eq!(handler.sees(), None);
    handler.succeeds();
    assert_eq!((run.stop(), counts(&queue)), (vec![], [0; 4]));
}

fn consume_renews_no_lease(site: &Site) {
    let queue = queue_of(site, &["x"]);
    let handler = |_: &_| {
        for _ in 0..6 {
            site.clock.advance(LEASE / 6);
            thread::sleep(MILLI); // A renewal would have its chance.
        }
        queue.close();
        Ok::<(), &str>(())
    };
    queue.consume(1, handler).unwrap();
    assert_eq!(counts(&queue), [1, 0, 0, 0]);
}

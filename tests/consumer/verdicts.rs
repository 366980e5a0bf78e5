//! What becomes of a message, and how many are leased.

use std::collections::BTreeSet;
use std::sync::Mutex;

use tickwheel::queue::Recurrence;

use super::*;

testkit::on_every_store! {
    each_result_has_its_effect
    a_last_failure_makes_a_dead_letter
    no_message_is_leased_before_a_handler_is_free
    handlers_that_come_free_during_a_wait_are_all_used
    a_free_handler_gets_what_is_sent_while_another_runs
    a_series_goes_on
    two_consumers_share_many_messages
}

testkit::on_stored_queues! {
    an_undecodable_message_is_left_for_a_newer_consumer
}

fn each_result_has_its_effect(site: &Site) {
    for kind in BOTH {
        let queue = queue_of(site, &["ok", "error", "after", "postpone", "panic", "reject"]);
        let run = Run::start(queue.consumer(), kind);
        run.next().succeeds();
        run.next().fails("no luck");
        run.next().fails(Failure::retry_after(SECOND, "busy"));
        run.next().fails(Failure::postpone(2 * SECOND));
        run.next().ends_with(|_| std::panic::resume_unwind(Box::new("boom")));
        run.next().fails(Failure::reject("nonsense"));
        assert_eq!(run.stop(), []);

        for (key, wait, attempts, error) in [
            ("error", HOUR, 1, Some("no luck")),
            ("after", SECOND, 1, Some("busy")),
            ("postpone", 2 * SECOND, 0, None),
            ("panic", HOUR, 1, Some("the handler panicked: boom")),
        ] {
            let info = queue.get_key(key).unwrap().unwrap();
            let due = site.clock.system_time() + wait;
            assert_eq!((info.due(), info.attempts(), info.last_error()), (due, attempts, error));
        }
        assert_eq!(counts(&queue), [4, 0, 0, 1]);
        let letter = &dead(&queue)[0];
        assert_eq!(
            (letter.reason(), letter.last_error()),
            (DeadReason::Rejected, Some("nonsense"))
        );
    }
}

fn a_last_failure_makes_a_dead_letter(site: &Site) {
    for kind in BOTH {
        let queue = queue_of(site, &["x"]);
        let run = Run::start(queue.consumer(), kind);
        run.next().fails(Failure::retry_after(Duration::ZERO, "first"));
        let again = run.next();
        assert_eq!(again.attempt, 2);
        again.fails(Failure::retry_after(Duration::ZERO, "second"));
        assert_eq!(run.stop(), []);
        let letter = &dead(&queue)[0];
        assert_eq!(
            (letter.reason(), letter.last_error()),
            (DeadReason::OutOfAttempts, Some("second"))
        );
    }
}

fn no_message_is_leased_before_a_handler_is_free(site: &Site) {
    for kind in BOTH {
        let queue = queue_of(site, &["a", "b", "c", "d", "e"]);
        let run = Run::start(queue.consumer().concurrency(3), kind);
        let mut handlers = vec![run.next(), run.next(), run.next()];
        for ready in [2, 1] {
            site.clock.advance(Duration::ZERO);
            assert_eq!(counts(&queue), [0, ready, 3, 0]);
            handlers.remove(0).succeeds();
            handlers.push(run.next());
        }
        handlers.into_iter().for_each(puppet::Handler::succeeds);
        assert_eq!((run.stop(), counts(&queue)), (vec![], [0; 4]));
    }
}

fn handlers_that_come_free_during_a_wait_are_all_used(site: &Site) {
    for kind in BOTH {
        let queue = queue_of(site, &["a", "b"]);
        let run = Run::start(queue.consumer().concurrency(3), kind);
        [run.next(), run.next()].into_iter().for_each(puppet::Handler::succeeds);
        assert!(
            queue.send_batch((0..3).map(|n| message(n).after(SECOND))).iter().all(Result::is_ok)
        );
        site.clock.advance(SECOND);
        [run.next(), run.next(), run.next()].into_iter().for_each(puppet::Handler::succeeds);
        assert_eq!((run.stop(), counts(&queue)), (vec![], [0; 4]));
    }
}

fn a_free_handler_gets_what_is_sent_while_another_runs(site: &Site) {
    let queue = queue_of(site, &["a"]);
    let run = Run::start(queue.consumer().concurrency(2), Kind::Blocking);
    let first = run.next();
    queue.send(message("b")).unwrap();
    [run.next(), first].into_iter().for_each(puppet::Handler::succeeds);
    assert_eq!((run.stop(), counts(&queue)), (vec![], [0; 4]));
}

fn a_series_goes_on(site: &Site) {
    for kind in BOTH {
        let (queue, start) = (queue_of(site, &[]), site.clock.system_time());
        queue.recur("tick", "x".into(), Recurrence::every(SECOND).times(3)).unwrap();
        let run = Run::start(queue.consumer(), kind);
        for count in 1..=3 {
            site.clock.advance(SECOND);
            let handler = run.next();
            assert_eq!(handler.does(|delivery| delivery.slot()), Some(start + count * SECOND));
            handler.succeeds();
            wait_until(|| counts(&queue)[2] == 0);
        }
        assert_eq!((run.stop(), counts(&queue)), (vec![], [0; 4]));
    }
}

fn two_consumers_share_many_messages(site: &Site) {
    let queue = queue_of(site, &[]);
    assert!(queue.send_batch((0..3000).map(message)).iter().all(Result::is_ok));
    let (consumer, seen) = (queue.consumer().concurrency(16), Mutex::new(BTreeSet::new()));
    let note = |payload: &String| {
        let mut seen = seen.lock().unwrap();
        assert!(seen.insert(payload.clone()));
        if seen.len() == 3000 {
            consumer.stop(Duration::MAX);
        }
        Ok(())
    };
    thread::scope(|scope| {
        scope.spawn(|| consumer.run(|delivery| note(delivery.payload())).unwrap());
        let run = consumer.run_async(|delivery| async move {
            futures_lite::future::yield_now().await;
            note(delivery.payload())
        });
        futures_lite::future::block_on(run).unwrap();
    });
    assert_eq!(counts(&queue), [0; 4]);
}

fn an_undecodable_message_is_left_for_a_newer_consumer(site: &Site) {
    let newer = site.open(site.builder::<Vec<u8>>());
    for payload in [vec![0xff], b"fine".to_vec()] {
        newer.send(tickwheel::queue::Message::new(payload)).unwrap();
    }
    let older = site.builder().retry(Backoff::ladder([SECOND]));
    let older = site.open(older.undecodable(tickwheel::queue::Undecodable::Retry));
    let run = Run::start(older.consumer(), Kind::Async);
    let handler = run.next();
    assert_eq!(handler.payload, "fine");
    handler.succeeds();
    assert_eq!(run.stop(), []);
    site.clock.advance(SECOND);
    assert_eq!(newer.try_recv().unwrap().unwrap().payload(), &[0xff]);
}

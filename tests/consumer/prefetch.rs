//! Messages that are leased ahead of the free handlers.

use super::*;

testkit::on_every_store! {
    prefetched_leases_are_renewed_and_start_in_order
    a_time_limit_starts_with_the_handler
    a_stop_or_a_close_releases_them_while_a_handler_runs
    none_starts_after_a_handlers_stop
    a_revoked_one_never_starts
    they_are_taken_in_halves_and_verdicts_do_not_wait
}

fn prefetched_leases_are_renewed_and_start_in_order(site: &Site) {
    for kind in BOTH {
        let queue = queue_of(site, &["a", "b", "c", "d"]);
        let run = Run::start(queue.consumer().prefetch(2), kind);
        let first = run.next();
        site.clock.advance(3 * LEASE);
        assert_eq!((first.payload.as_str(), counts(&queue)), ("a", [0, 1, 3, 0]));
        assert!(run.has_no_new_handler());
        first.succeeds();
        for payload in ["b", "c", "d"] {
            let handler = run.next();
            assert_eq!((&*handler.payload, handler.attempt, handler.sees()), (payload, 1, None));
            handler.succeeds();
        }
        assert_eq!((run.stop(), counts(&queue)), (vec![], [0; 4]));
    }
}

fn a_time_limit_starts_with_the_handler(site: &Site) {
    for kind in BOTH {
        let queue = queue_of(site, &["a", "b", "c"]);
        let run = Run::start(queue.consumer().prefetch(4).time_limit(SECOND), kind);
        for _ in 0..3 {
            let handler = run.next();
            site.clock.advance(SECOND - MILLI);
            assert_eq!(handler.sees(), None);
            handler.succeeds();
        }
        assert_eq!((run.stop(), counts(&queue)), (vec![], [0; 4]));
    }
}

fn a_stop_or_a_close_releases_them_while_a_handler_runs(site: &Site) {
    for (kind, closes) in BOTH.into_iter().flat_map(|kind| [(kind, false), (kind, true)]) {
        let queue = queue_of(site, &["a", "b", "c"]);
        let run = Run::start(queue.consumer().prefetch(2), kind);
        let handler = run.next();
        wait_until(|| counts(&queue) == [0, 0, 3, 0]);
        if closes {
            queue.close();
            site.clock.advance(LEASE / 6);
        } else {
            run.consumer.stop(HOUR);
        }
        wait_until(|| counts(&queue) == [0, 2, 1, 0]);
        handler.succeeds();
        assert_eq!(run.join(), []);
        assert!(queue.list(None, 2).unwrap().items.iter().all(|info| info.attempts() == 0));
    }
}

fn none_starts_after_a_handlers_stop(site: &Site) {
    for kind in BOTH {
        let queue = queue_of(site, &["a", "b", "c"]);
        let run = Run::start(queue.consumer().prefetch(10), kind);
        let consumer = run.consumer.clone();
        run.next().ends_with(move |_| {
            consumer.stop(HOUR);
            Ok(())
        });
        assert_eq!((run.join(), counts(&queue)), (vec![], [0, 2, 0, 0]));
    }
}

fn a_revoked_one_never_starts(site: &Site) {
    for kind in BOTH {
        let queue = queue_of(site, &["a", "b", "c"]);
        let run = Run::start(queue.consumer().prefetch(10).until_idle(), kind);
        let first = run.next();
        assert!(queue.revoke_key("b").unwrap());
        site.clock.advance(LEASE / 3);
        first.succeeds();
        let last = run.next();
        assert_eq!(last.payload, "c");
        last.succeeds();
        assert_eq!((run.join(), counts(&queue)), (vec![], [0; 4]));
    }
}

fn they_are_taken_in_halves_and_verdicts_do_not_wait(site: &Site) {
    for kind in BOTH {
        let queue = queue_of(site, &[]);
        assert!(queue.send_batch((0..20).map(message)).iter().all(Result::is_ok));
        let run = Run::start(queue.consumer().prefetch(6), kind);
        let mut handler = run.next();
        for (ready, leased) in [(13, 7), (13, 6), (13, 5), (10, 7)] {
            // A handler that answers has had the verdict before its own passed on.
            assert_eq!(handler.sees(), None);
            site.clock.advance(Duration::ZERO);
            assert_eq!(counts(&queue), [0, ready, leased, 0]);
            handler.succeeds();
            handler = run.next();
        }
        run.consumer.stop(HOUR);
        handler.succeeds();
        assert_eq!((run.join(), counts(&queue)), (vec![], [0, 15, 0, 0]));
    }
}

//! `until_idle`.

use tickwheel::Missed;
use tickwheel::queue::Recurrence;

use super::*;

testkit::on_every_store! {
    a_run_ends_when_nothing_is_ready_and_can_be_repeated
    ready_retries_and_follow_ups_are_handled_first
    occurrences_that_are_due_are_handled_first
    a_paused_queue_is_idle
}

fn a_run_ends_when_nothing_is_ready_and_can_be_repeated(site: &Site) {
    for kind in BOTH {
        let queue = queue_of(site, &["another's"]);
        let (_held, consumer) = (take(&queue), queue.consumer().until_idle());
        queue.send(message("later").after(MILLI)).unwrap();
        assert_eq!(Run::start(consumer.clone(), kind).join(), []);
        site.clock.advance(MILLI);
        let run = Run::start(consumer, kind);
        run.next().succeeds();
        assert_eq!((run.join(), counts(&queue)), (vec![], [0, 0, 1, 0]));
    }
}

fn ready_retries_and_follow_ups_are_handled_first(site: &Site) {
    for kind in BOTH {
        let queue = queue_of(site, &["x"]);
        let run = Run::start(queue.consumer().concurrency(4).until_idle(), kind);
        let (first, sender) = (run.next(), queue.clone());
        site.clock.advance(Duration::ZERO);
        first.fails(Failure::retry_after(Duration::ZERO, "again"));
        run.next().ends_with(move |_| Ok(sender.send(message("follow-up")).map(drop)?));
        run.next().fails("for an hour");
        assert_eq!((run.join(), counts(&queue)), (vec![], [1, 0, 0, 0]));
    }
}

fn occurrences_that_are_due_are_handled_first(site: &Site) {
    for kind in BOTH {
        let queue = queue_of(site, &[]);
        queue.recur("tick", "x".into(), Recurrence::every(SECOND).missed(Missed::Burst)).unwrap();
        site.clock.jump(5 * SECOND);
        let run = Run::start(queue.consumer().concurrency(2).until_idle(), kind);
        (0..5).for_each(|_| run.next().succeeds());
        assert_eq!((run.join(), counts(&queue)), (vec![], [1, 0, 0, 0]));
    }
}

fn a_paused_queue_is_idle(site: &Site) {
    for kind in BOTH {
        let queue = queue_of(site, &["x"]);
        queue.pause().unwrap();
        let run = Run::start(queue.consumer().until_idle(), kind);
        assert_eq!((run.join(), counts(&queue)), (vec![], [0, 1, 0, 0]));
    }
}

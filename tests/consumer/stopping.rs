//! The ways in which a run ends.

use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use testkit::Task;
use tickwheel::queue::{Message, Payload};

use super::*;

testkit::on_every_store! {
    a_stop_lets_handlers_finish_and_send
    a_last_attempt_that_outlasts_the_grace_is_unspent
    a_blocking_handler_is_waited_for_past_the_grace
    a_stop_before_the_run_takes_nothing
    a_stop_from_a_handler_takes_no_more
    a_second_stop_can_only_shorten_the_grace
    closing_the_queue_ends_a_run
    a_dropped_run_releases_its_messages
    a_dropped_run_ends_its_thread
    a_stop_at_any_moment_spends_no_attempt
}

testkit::on_stored_queues!(a_run_that_is_dropped_with_its_queue_leaves_no_lease);

fn a_stop_lets_handlers_finish_and_send(site: &Site) {
    for kind in BOTH {
        let queue = queue_of(site, &["x"]);
        let run = Run::start(queue.consumer().concurrency(2), kind);
        let (handler, sender) = (run.next(), queue.clone());
        run.consumer.stop(HOUR);
        assert_eq!(handler.sees(), Some(Interruption::Stopping));
        site.clock.advance(3 * LEASE);
        assert!(run.is_running());
        handler.ends_with(move |delivery| {
            delivery.checkpoint()?;
            sender.send(message("follow-up"))?;
            Ok(())
        });
        assert_eq!((run.join(), counts(&queue)), (vec![], [0, 1, 0, 0]));
        assert_eq!(take(&queue).payload(), "follow-up");
    }
}

fn a_last_attempt_that_outlasts_the_grace_is_unspent(site: &Site) {
    let queue = queue_with(site, |builder| builder.retry(Backoff::ladder([])));
    queue.send(message("x")).unwrap();
    let run = Run::start(queue.consumer(), Kind::Async);
    let handler = run.next();
    run.consumer.stop(2 * SECOND);
    site.clock.advance(2 * SECOND - MILLI);
    assert_eq!(handler.sees(), Some(Interruption::Stopping));
    site.clock.advance(MILLI);
    handler.is_dropped();
    run.join();
    let again = take(&queue);
    assert_eq!((again.attempt(), again.last_error()), (1, None));
}

fn a_blocking_handler_is_waited_for_past_the_grace(site: &Site) {
    let queue = queue_of(site, &["a", "b"]);
    let run = Run::start(queue.consumer().concurrency(2), Kind::Blocking);
    let (gives_up, finishes) = (run.next(), run.next());
    run.consumer.stop(SECOND);
    site.clock.advance(SECOND + 3 * LEASE);
    assert_eq!(gives_up.sees(), Some(Interruption::GraceOver));
    let payload = gives_up.payload.clone();
    gives_up.ends_with(|delivery| Ok(delivery.checkpoint()?));
    assert!(run.is_running());
    finishes.succeeds();
    run.join();
    assert_eq!(counts(&queue), [0, 1, 0, 0]);
    let again = take(&queue);
    assert_eq!((again.payload(), again.attempt()), (&payload, 1));
}

fn a_stop_before_the_run_takes_nothing(site: &Site) {
    for (kind, grace) in BOTH.into_iter().zip([HOUR, Duration::ZERO]) {
        let queue = queue_of(site, &["x"]);
        let consumer = queue.consumer();
        consumer.clone().stop(grace);
        assert_eq!((Run::start(consumer, kind).join(), counts(&queue)), (vec![], [0, 1, 0, 0]));
    }
}

fn a_stop_from_a_handler_takes_no_more(site: &Site) {
    for kind in BOTH {
        let queue = queue_of(site, &["a", "b"]);
        let run = Run::start(queue.consumer(), kind);
        let consumer = run.consumer.clone();
        run.next().ends_with(move |_| {
            consumer.stop(HOUR);
            Ok(())
        });
        assert_eq!((run.join(), counts(&queue)), (vec![], [0, 1, 0, 0]));
    }
}

fn a_second_stop_can_only_shorten_the_grace(site: &Site) {
    let run = Run::start(queue_of(site, &["x"]).consumer(), Kind::Async);
    let handler = run.next();
    for grace in [HOUR, SECOND, HOUR] {
        run.consumer.stop(grace);
        site.clock.advance(Duration::ZERO);
    }
    site.clock.advance(SECOND);
    handler.is_dropped();
    run.join();
}

fn closing_the_queue_ends_a_run(site: &Site) {
    for kind in BOTH {
        let queue = queue_of(site, &["x"]);
        let busy = Run::start(queue.consumer(), kind);
        let (handler, idle) = (busy.next(), Run::start(queue.consumer(), kind));
        site.clock.advance(Duration::ZERO);
        queue.close();
        assert_eq!((idle.join(), handler.sees()), (vec![], Some(Interruption::Stopping)));
        handler.succeeds();
        assert_eq!((busy.join(), counts(&queue)), (vec![], [0; 4]));
    }
}

fn a_dropped_run_releases_its_messages(site: &Site) {
    let queue = queue_of(site, &["a", "b"]);
    let mut task = Task::new(queue.consumer().concurrency(2).run_async(|_| std::future::pending()));
    wait_until(|| task.poll().is_pending() && counts(&queue)[2] == 2);
    drop(task);
    wait_until(|| counts(&queue) == [0, 2, 0, 0]);
    assert_eq!(take(&queue).attempt(), 1);
}

fn a_run_that_is_dropped_with_its_queue_leaves_no_lease(site: &Site) {
    /// Holds up the steward with a claim in its hands.
    struct Slow;
    static DECODED: AtomicUsize = AtomicUsize::new(0);

    impl Payload for Slow {
        fn encode(&self) -> Result<Vec<u8>, Box<dyn Error + Send + Sync>> {
            Ok(Vec::new())
        }

        fn decode(_: &[u8]) -> Result<Self, Box<dyn Error + Send + Sync>> {
            DECODED.fetch_add(1, SeqCst);
            thread::sleep(50 * MILLI);
            Ok(Self)
        }
    }

    let queue = site.try_open::<Slow>(site.builder(), "q").unwrap();
    assert!(queue.send(Message::new(Slow)).is_ok());
    let before = DECODED.load(SeqCst);
    let mut task = Task::new(queue.consumer().run_async(|_| std::future::pending()));
    assert!(task.poll().is_pending());
    wait_until(|| DECODED.load(SeqCst) > before);
    drop((task, queue));
    assert_eq!(counts(&site.try_open(site.builder(), "q").unwrap()), [0, 1, 0, 0]);
}

fn a_dropped_run_ends_its_thread(site: &Site) {
    let (queue, in_hook) = (queue_of(site, &[]), Arc::new(()));
    let hook = Arc::downgrade(&in_hook);
    let consumer = queue.consumer().on_error(move |_| drop(in_hook.clone()));
    let mut task = Task::new(consumer.run_async(|_| std::future::pending()));
    assert!(task.poll().is_pending());
    site.clock.advance(Duration::ZERO);
    drop((task, consumer));
    wait_until(|| hook.strong_count() == 0);
}

fn a_stop_at_any_moment_spends_no_attempt(site: &Site) {
    let (queue, mut random) = (queue_of(site, &[]), fastrand::Rng::with_seed(3));
    assert!(queue.send_batch((0..20).map(message)).iter().all(Result::is_ok));
    for kind in BOTH.repeat(20) {
        let (consumer, again) =
            (queue.consumer().concurrency(8), || Err(Failure::postpone(Duration::ZERO)));
        thread::scope(|scope| {
            scope.spawn(|| match kind {
                Kind::Blocking => consumer.run(|_| again()),
                Kind::Async => {
                    futures_lite::future::block_on(consumer.run_async(|_| async { again() }))
                }
            });
            thread::sleep(Duration::from_micros(random.u64(..3000)));
            consumer.stop(HOUR);
        });
        assert_eq!(counts(&queue), [0, 20, 0, 0]);
    }
    assert!(queue.list(None, 20).unwrap().items.iter().all(|info| info.attempts() == 0));
}

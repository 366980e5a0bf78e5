//! What a store knows of its consumers: `Store::stop`, and `advance`.

use std::sync::mpsc;

use tickwheel::queue::Store;

use super::*;

testkit::on_every_store! {
    it_stops_each_consumer_as_their_own_stop_would
    it_ends_consume
}

fn open(site: &Site, store: &Store, name: &str) -> Queue {
    let queue = site.builder().lease(LEASE).open(store, name).unwrap();
    assert!(queue.send_batch(["x", "y"].map(message)).iter().all(Result::is_ok));
    queue
}

fn it_stops_each_consumer_as_their_own_stop_would(site: &Site) {
    let store = site.store();
    let queues = ["a", "b"].map(|name| open(site, &store, name));
    let runs = [0, 1].map(|n| Run::start(queues[n].consumer().prefetch(2), BOTH[n]));
    let [blocking, future] = runs.each_ref().map(Run::next);
    runs[0].consumer.stop(HOUR);
    store.stop(SECOND);
    assert_eq!(future.sees(), Some(Interruption::Stopping));
    site.clock.advance(SECOND);
    future.is_dropped();
    assert_eq!(blocking.sees(), Some(Interruption::GraceOver));
    blocking.fails("no time");
    for (run, queue) in runs.iter().zip(&queues) {
        run.join();
        wait_until(|| counts(queue) == [0, 2, 0, 0]);
    }
    for (queue, kind) in [&queues[0], &open(site, &store, "later")].into_iter().zip(BOTH) {
        assert_eq!(
            (Run::start(queue.consumer(), kind).join(), counts(queue)),
            (vec![], [0, 2, 0, 0])
        );
    }
}

fn it_ends_consume(site: &Site) {
    let (store, (handled, was_handled)) = (site.store(), mpsc::channel());
    let queue = open(site, &store, "q");
    let result = testkit::spawn(move || queue.consume(1, |_| handled.send(())));
    (0..2).for_each(|_| was_handled.recv_timeout(LIMIT).unwrap());
    store.stop(HOUR);
    assert_eq!(result(), Ok(()));
}

#[cfg(feature = "test-util")]
#[test]
fn advance_lets_leases_lapse_only_while_no_consumer_runs() {
    let site = Site::memory();
    let queue = open(&site, &site.store(), "q");
    let run = Run::start(queue.consumer(), Kind::Async);
    let (handler, _by_hand) = (run.next(), take(&queue));
    queue.advance(LEASE).unwrap();
    assert_eq!(counts(&queue), [0, 0, 2, 0]);
    handler.succeeds();
    run.stop();
    queue.advance(LEASE).unwrap();
    assert_eq!(counts(&queue), [1, 0, 0, 0]);
}

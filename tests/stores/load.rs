//! Long work ends, and takes bounded memory.

use std::error::Error;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier};
use std::thread;

use testkit::{MILLI, counts, dead, message, patient, take};
use tickwheel::queue::{DeadReason, Limit, Message, Outcome, Overflow, Payload, QueueError};

use super::*;

testkit::on_every_store! {
    a_purge_and_a_listing_end_while_threads_send
    a_call_behind_a_backlog_finds_its_own_message_up_to_date
    a_full_queue_finds_an_expired_message_behind_lapsed_leases
    a_resend_finds_room_behind_lapsed_leases
    a_batch_that_passes_over_expired_messages_keeps_to_its_size
    a_listing_waits_for_a_backlog_of_expiries
    a_batch_of_acknowledgements_is_under_way_after_one_poll
    thousands_that_have_moved_are_counted_as_they_fall_due
}

testkit::on_stored_queues! {
    a_lazy_batch_of_large_messages_is_taken_a_little_at_a_time
    large_messages_that_are_due_together_each_reach_a_receiver
    a_batch_of_large_messages_is_cut_short_under_a_limit_too
}

fn a_purge_and_a_listing_end_while_threads_send(site: &Site) {
    let queue = queue(site);
    let old = queue.send_batch((0..4000).map(|n| message("old").after(n % 7 * HOUR)));
    let (stop, sent, started) = (AtomicBool::new(false), AtomicUsize::new(0), Barrier::new(3));
    let purged = thread::scope(|scope| {
        for delay in [Duration::ZERO, 3 * HOUR] {
            let (queue, stop, sent, started) = (&queue, &stop, &sent, &started);
            scope.spawn(move || {
                started.wait();
                while !stop.load(SeqCst) {
                    assert!(
                        queue
                            .send_batch((0..1000).map(|_| message("new").after(delay)))
                            .iter()
                            .all(Result::is_ok)
                    );
                    assert!(sent.fetch_add(1000, SeqCst) < 2_000_000, "the purge goes on and on");
                }
            });
        }
        started.wait();
        let (listed, purged) = (queue.list(None, 10), queue.purge());
        stop.store(true, SeqCst);
        assert_eq!(listed.unwrap().items.len(), 10);
        purged.unwrap()
    });
    assert!(old.into_iter().step_by(37).all(|id| queue.get(id.unwrap()).unwrap().is_none()));
    assert_eq!(counts(&queue).iter().sum::<u64>() + purged, 4000 + sent.into_inner() as u64);
}

fn a_call_behind_a_backlog_finds_its_own_message_up_to_date(site: &Site) {
    let queue = queue(site);
    queue.send(message("held")).and(queue.send(message("lapses").key("lapses"))).unwrap();
    let (held, lapses) = (take(&queue), take(&queue));
    held.extend(2 * HOUR).unwrap();
    let doomed = (0..1000).map(|n| message(n).key(n.to_string()).time_to_live(SECOND));
    let ids = queue.send_batch(doomed);
    site.clock.advance(HOUR);

    assert_eq!((held.ack(), lapses.ack()), (Ok(()), Err(QueueError::LeaseLost)));
    assert_eq!(queue.cancel_key("lapses"), Ok(Outcome::Done));
    assert_eq!(queue.reschedule_key("999", HOUR), Ok(Outcome::Unknown));
    assert!(queue.send(message("the key is free").key("998")).is_ok());
    assert!(queue.get_key("997").unwrap().is_none());
    assert_eq!(queue.remove_dead(ids[996].clone().unwrap()), Ok(true));
    assert!(queue.resend_dead(ids[995].clone().unwrap()).unwrap().is_some());
    assert_eq!(counts(&queue), [0, 2, 0, 998]);
}

fn a_full_queue_finds_an_expired_message_behind_lapsed_leases(site: &Site) {
    use Overflow::{DeadLetterOldest, Refuse};

    for (leases, overflow) in
        [(100, Refuse), (100, DeadLetterOldest), (1100, DeadLetterOldest), (1200, DeadLetterOldest)]
    {
        let queue = queue_with(site, |it| patient(it).max_len(leases + 2).overflow(overflow));
        let oldest = queue.send(message("healthy").after(9 * HOUR)).unwrap();
        assert!(queue.send_batch((0..leases).map(message)).iter().all(Result::is_ok));
        let _lapse = [(); 2].map(|()| queue.recv_batch(leases as usize / 2).unwrap());
        let expired = queue.send(message("expires").time_to_live(2 * HOUR)).unwrap();
        site.clock.advance(3 * HOUR);

        // A server stops short, and the next send goes on from there.
        if site.is_on_a_server() && leases > 1000 {
            assert_eq!(*queue.send(message("new")).unwrap_err().reason(), QueueError::Full);
        }
        queue.send(message("new")).unwrap();
        assert!(queue.get(oldest).unwrap().is_some());
        let deaths = Vec::from_iter(dead(&queue).iter().map(|it| (it.id(), it.reason())));
        assert_eq!(deaths, [(expired, DeadReason::Expired)]);
        // The next case opens the same queue.
        assert_eq!((queue.purge(), queue.purge_dead()), (Ok(leases + 2), Ok(1)));
    }
}

fn a_resend_finds_room_behind_lapsed_leases(site: &Site) {
    let queue = queue_with(site, |it| patient(it).max_len(101));
    let letter = queue.send(message("resent")).unwrap();
    take(&queue).reject().unwrap();
    assert!(queue.send_batch((0..100).map(message)).iter().all(Result::is_ok));
    let _lapse = queue.recv_batch(100).unwrap();
    queue.send(message("expires").time_to_live(2 * HOUR)).unwrap();
    site.clock.advance(2 * HOUR);
    assert!(queue.resend_dead(letter).unwrap().is_some());
}

fn send_doomed(queue: &Queue, count: usize) {
    let doomed = (0..count).map(|n| message(n).time_to_live(SECOND));
    assert!(queue.send_batch(doomed).iter().all(Result::is_ok));
}

fn a_batch_that_passes_over_expired_messages_keeps_to_its_size(site: &Site) {
    let queue = queue(site);
    queue.send(message("healthy")).unwrap();
    send_doomed(&queue, 40);
    assert!(queue.send_batch(["healthy"; 9].map(message)).iter().all(Result::is_ok));
    site.clock.advance(SECOND);
    let batch = queue.recv_batch(2).unwrap();
    assert!(batch.len() <= 2 && batch.iter().all(|it| it.payload() == "healthy"), "{batch:?}");
    assert_eq!(queue.stats().unwrap().leased, batch.len() as u64);
}

fn a_listing_waits_for_a_backlog_of_expiries(site: &Site) {
    let queue = queue(site);
    send_doomed(&queue, 100);
    site.clock.advance(SECOND);
    assert!(queue.list(None, 1).unwrap().items.is_empty());
    send_doomed(&queue, 100);
    site.clock.advance(SECOND);
    assert_eq!(dead(&queue).len(), 200);
}

fn a_batch_of_acknowledgements_is_under_way_after_one_poll(site: &Site) {
    let queue = queue(site);
    assert!(queue.send_batch((0..2000).map(message)).iter().all(Result::is_ok));
    let held = Vec::from_iter((0..2).flat_map(|_| queue.recv_batch(1000).unwrap()));
    let _ = testkit::Task::new(queue.ack_batch_async(held)).poll();
    assert_eq!(counts(&queue), [0; 4]);
}

fn thousands_that_have_moved_are_counted_as_they_fall_due(site: &Site) {
    let queue = queue_with(site, |builder| builder.lease(SECOND).retry(Backoff::ladder([SECOND])));
    assert!(queue.send_batch((0..5000).map(message)).iter().all(Result::is_ok));
    let _held = Vec::from_iter((0..5).map(|_| queue.recv_batch(1000).unwrap()));
    site.clock.advance(2 * SECOND - MILLI);
    assert_eq!(counts(&queue), [5000, 0, 0, 0]);
    site.clock.advance(MILLI);
    assert_eq!(counts(&queue), [0, 5000, 0, 0]);
    take(&queue).ack().unwrap();
    assert_eq!(counts(&queue), [0, 4999, 0, 0]);
}

/// 4 MiB when encoded. The count tells how many exist.
#[derive(Default)]
struct Bulky {
    _count: Arc<()>,
}

impl Payload for Bulky {
    fn encode(&self) -> Result<Vec<u8>, Box<dyn Error + Send + Sync>> {
        Ok(vec![0; 4 << 20])
    }

    fn decode(_: &[u8]) -> Result<Self, Box<dyn Error + Send + Sync>> {
        Ok(Self::default())
    }
}

fn a_lazy_batch_of_large_messages_is_taken_a_little_at_a_time(site: &Site) {
    let (queue, count) = (site.open(site.builder()), Arc::new(()));
    let sent = queue.send_batch((0..10).map(|_| {
        assert!(Arc::strong_count(&count) <= 5, "more than 16 MiB are in hand");
        Message::new(Bulky { _count: count.clone() })
    }));
    assert_eq!(sent.iter().flatten().count(), 10);
}

fn large_messages_that_are_due_together_each_reach_a_receiver(site: &Site) {
    let queue = site.open(site.builder());
    let due = (0..12).map(|_| Message::new(Bulky::default()).after(SECOND));
    assert!(queue.send_batch(due).iter().all(Result::is_ok));
    thread::scope(|scope| {
        let receivers = [(); 12].map(|()| scope.spawn(|| queue.recv().unwrap()));
        site.clock.advance(SECOND);
        let deliveries = receivers.map(|receiver| receiver.join().unwrap());
        assert!(deliveries.iter().all(|delivery| delivery.attempt() == 1));
    });
}

fn a_batch_of_large_messages_is_cut_short_under_a_limit_too(site: &Site) {
    let queue = site.open(site.builder());
    queue.limit(Limit::new().at_once(9)).unwrap();
    assert!(
        queue.send_batch((0..6).map(|_| Message::new(Bulky::default()))).iter().all(Result::is_ok)
    );
    assert!(queue.recv_batch(6).unwrap().len() < 6);
}

//! Waiting, waking, closing and consuming.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Barrier, Mutex};
use std::task::Poll;
use std::thread;

use tickwheel::queue::{DeadReason, Outcome, QueueError};

use super::*;

testkit::on_every_store! {
    a_receiver_waits_on_until_a_message_comes
    a_blocked_thread_is_woken_on_time
    rescheduling_to_now_wakes_a_receiver
    a_retry_or_a_lapse_wakes_a_receiver
    a_timeout_ends_the_wait_and_not_the_queue
    a_batch_holds_what_is_due_up_to_its_size
    a_dropped_receive_loses_nothing
    a_stalled_receiver_holds_up_no_other
    the_async_forms_do_the_same
    closing_ends_receivers_and_lets_consumers_finish
    deliveries_and_watches_do_not_keep_a_queue_open
    many_producers_and_consumers_share_the_messages
    consume_acknowledges_or_retries
    consume_leases_no_more_than_its_concurrency
}

fn a_receiver_waits_on_until_a_message_comes(site: &Site) {
    let queue = queue(site);
    let mut receiver = Task::waiting(&queue, queue.recv_async());
    let id = queue.send(message("cancelled").after(SECOND)).unwrap();
    receiver.assert_waits(&queue);
    queue.cancel(id).unwrap();
    site.clock.advance(SECOND);
    receiver.assert_waits(&queue);

    queue.send(message("far").after(HOUR)).unwrap();
    receiver.assert_waits(&queue);
    queue.send(message("near").after(SECOND)).unwrap();
    site.advance_checking(SECOND, || receiver.assert_waits(&queue));
    assert_eq!(receiver.finish().unwrap().payload(), "near");
}

fn a_blocked_thread_is_woken_on_time(site: &Site) {
    let queue = queue(site);
    let (consumer, wheel) = (queue.clone(), site.wheel.clone());
    let received = spawn(move || (consumer.recv().unwrap(), wheel.system_time()));
    let due = site.now() + SECOND;
    queue.send(message("x").after(SECOND)).unwrap();
    site.clock.advance(SECOND);
    let (delivery, time) = received();
    assert_eq!(time, due);
    delivery.ack().unwrap();
}

fn rescheduling_to_now_wakes_a_receiver(site: &Site) {
    let queue = queue(site);
    let id = queue.send(message("x").after(HOUR)).unwrap();
    let receiver = Task::waiting(&queue, queue.recv_async());
    assert_eq!(queue.reschedule(id, Duration::ZERO), Ok(Outcome::Done));
    assert_eq!(receiver.finish().unwrap().id(), id);
}

fn a_retry_or_a_lapse_wakes_a_receiver(site: &Site) {
    let retry = Backoff::ladder([Duration::ZERO; 2]);
    let queue = queue_with(site, |builder| builder.lease(SECOND).retry(retry));
    queue.send(message("x")).unwrap();
    let first = take(&queue);
    let receiver = Task::waiting(&queue, queue.recv_async());
    first.retry().unwrap();
    let second = receiver.finish().unwrap();

    let receiver = Task::waiting(&queue, queue.recv_async());
    site.clock.advance(SECOND);
    assert_eq!((second.attempt(), receiver.finish().unwrap().attempt()), (2, 3));
}

fn a_timeout_ends_the_wait_and_not_the_queue(site: &Site) {
    let queue = queue(site);
    assert!(queue.recv_timeout(Duration::ZERO).unwrap().is_none());
    queue.send(message("far").after(1000 * HOUR)).unwrap();

    let (consumer, timeout, start) = (queue.clone(), SECOND, site.now());
    let waiter = thread::spawn(move || consumer.recv_timeout(timeout).unwrap());
    // Nothing tells when the thread has read the clock, so the clock moves until the wait ends.
    wait_until(|| {
        site.clock.advance(timeout / 4);
        waiter.is_finished()
    });
    assert!(waiter.join().unwrap().is_none() && site.now() >= start + timeout);

    queue.send(message("near")).unwrap();
    assert_eq!(queue.recv_timeout(Duration::ZERO).unwrap().unwrap().payload(), "near");
}

fn a_batch_holds_what_is_due_up_to_its_size(site: &Site) {
    let queue = queue(site);
    assert!(queue.recv_batch(0).unwrap().is_empty());
    for n in 0..5 {
        queue.send(message(n)).unwrap();
    }
    queue.send(message("later").after(HOUR)).unwrap();
    let (first, second) = (queue.recv_batch(3).unwrap(), queue.recv_batch(3).unwrap());
    assert_eq!(Vec::from_iter(first.iter().map(Delivery::payload)), ["0", "1", "2"]);
    assert_eq!(Vec::from_iter(second.iter().map(Delivery::payload)), ["3", "4"]);
    assert_eq!(queue.ack_batch(first), [Ok(()), Ok(()), Ok(())]);
    assert_eq!(counts(&queue), [1, 0, 2, 0]);
}

fn a_dropped_receive_loses_nothing(site: &Site) {
    let queue = queue(site);
    for round in 0..30 {
        let waiting = Task::waiting(&queue, queue.recv_async());
        let id = queue.send(message(round)).unwrap();
        drop(waiting);

        // A stored queue will have this claim in its line, under way, or answered but unread.
        let mut dropped = Task::new(queue.recv_async());
        let polled = dropped.poll();
        if round % 3 == 1 {
            thread::yield_now();
        }
        if round % 3 == 2 {
            queue.stats().unwrap();
        }
        drop(dropped);
        let delivery = match polled {
            Poll::Ready(delivery) => delivery.unwrap(),
            Poll::Pending => take(&queue),
        };
        assert_eq!((delivery.id(), delivery.attempt()), (id, 1));
        delivery.ack().unwrap();
    }
}

fn a_stalled_receiver_holds_up_no_other(site: &Site) {
    let queue = queue(site);
    let _stalled = Task::waiting(&queue, queue.recv_async());
    let receiver = Task::waiting(&queue, queue.recv_async());
    let id = queue.send(message("x")).unwrap();
    assert_eq!(receiver.finish().unwrap().id(), id);
}

fn the_async_forms_do_the_same(site: &Site) {
    let queue = queue_with(site, |builder| builder.retry(Backoff::ladder([Duration::ZERO; 2])));
    let now = Duration::ZERO;
    Task::new(async {
        let id = queue.send_async(message("a").after(HOUR)).await?;
        assert_eq!(queue.reschedule_async(id, now).await?, Outcome::Done);
        queue.recv_async().await?.retry_async().await?;
        queue.recv_async().await?.retry_after_async(now).await?;
        let third = queue.recv_async().await?;
        third.extend_async(HOUR).await?;
        assert_eq!(queue.get_async(id).await?.unwrap().attempts(), 3);
        assert_eq!(queue.cancel_async(id).await?, Outcome::InFlight);
        third.reject_async().await?;
        assert_eq!(queue.watch_dead().recv_async().await?.id(), id);

        let batch = ["b", "c", "d", "e"].map(|text| message(text).key(text));
        assert!(queue.send_batch_async(batch).await.iter().all(Result::is_ok));
        assert!(queue.replace_async(message("E").key("e")).await?.previous.is_some());
        assert_eq!(queue.get_key_async("e").await?.unwrap().payload().unwrap(), "E");
        assert_eq!(queue.reschedule_key_async("e", HOUR).await?, Outcome::Done);
        assert_eq!(queue.cancel_key_async("b").await?, Outcome::Done);
        queue.recv_async().await?.ack_async().await?;
        assert_eq!(queue.ack_batch_async(queue.recv_batch_async(9).await?).await, [Ok(())]);
        assert_eq!(queue.stats_async().await?.delayed, 1);
        Ok::<(), QueueError>(())
    })
    .finish()
    .unwrap();
    assert_eq!(counts(&queue), [1, 0, 0, 1]);
}

fn closing_ends_receivers_and_lets_consumers_finish(site: &Site) {
    let queue = queue(site);
    queue.send(message("held")).unwrap();
    queue.send(message("later").after(HOUR)).unwrap();
    let held = take(&queue);
    let (consumer, mut watch) = (queue.clone(), queue.watch_dead());
    let blocked = spawn(move || consumer.recv().err());
    let receiver = Task::waiting(&queue, queue.recv_async());
    let watcher = Task::waiting(&queue, watch.recv_async());

    assert!(!queue.is_closed());
    queue.clone().close();
    let closed = Some(QueueError::Closed);
    assert!(queue.is_closed());
    assert_eq!(blocked(), closed);
    assert_eq!(receiver.finish().err(), closed);
    assert_eq!(watcher.finish().err(), closed);
    assert_eq!(queue.try_recv().err(), closed);
    assert_eq!(queue.send(message("x")).map_err(QueueError::from).err(), closed);
    held.ack().unwrap();
    assert_eq!(counts(&queue), [1, 0, 0, 0]);
}

fn deliveries_and_watches_do_not_keep_a_queue_open(site: &Site) {
    let queue = queue(site);
    queue.send(message("a")).unwrap();
    queue.send(message("b")).unwrap();
    let (settled, dropped, mut watch) = (take(&queue), take(&queue), queue.watch_dead());
    let watcher = spawn(move || watch.recv().err());
    drop(queue);
    assert_eq!(watcher(), Some(QueueError::Closed));
    assert_eq!(settled.ack(), Err(QueueError::Closed));
    assert_eq!(dropped.payload(), "b");
}

fn many_producers_and_consumers_share_the_messages(site: &Site) {
    const EACH: usize = 250;
    let queue = queue(site);
    let (sender, received) = mpsc::channel();
    for producer in 0..4 {
        let (producer_queue, queue, sender) = (queue.clone(), queue.clone(), sender.clone());
        thread::spawn(move || {
            for n in 0..EACH {
                producer_queue.send(message(producer * EACH + n)).unwrap();
            }
        });
        thread::spawn(move || {
            let recv = || match producer % 2 {
                0 => queue.recv(),
                _ => futures_lite::future::block_on(queue.recv_async()),
            };
            while let Ok(delivery) = recv() {
                let number: usize = delivery.payload().parse().unwrap();
                delivery.ack().unwrap();
                sender.send(number).unwrap();
            }
        });
    }
    let numbers = (0..4 * EACH).map(|_| received.recv_timeout(LIMIT).unwrap());
    assert_eq!(BTreeSet::from_iter(numbers).len(), 4 * EACH);
    assert_eq!(counts(&queue), [0; 4]);
    queue.close();
}

fn consume_acknowledges_or_retries(site: &Site) {
    let queue = queue_with(site, |builder| builder.retry(Backoff::ladder([Duration::ZERO])));
    for text in ["fine", "flaky", "fails", "panics"] {
        queue.send(message(text)).unwrap();
    }
    let consumer = queue.clone();
    let seen = spawn(move || {
        let seen = Mutex::new(Vec::new());
        let handler = |delivery: &Delivery<String>| {
            let mut seen = seen.lock().unwrap();
            seen.push(delivery.payload().clone());
            if seen.len() == 7 {
                consumer.close();
            }
            drop(seen);
            match (delivery.payload().as_str(), delivery.attempt()) {
                ("fine", _) | ("flaky", 2) => Ok(()),
                ("panics", _) => std::panic::resume_unwind(Box::new("boom")),
                _ => Err("no luck"),
            }
        };
        consumer.consume(1, handler).unwrap();
        seen.into_inner().unwrap()
    });
    let mut seen = seen();
    seen.sort();
    assert_eq!(seen, ["fails", "fails", "fine", "flaky", "flaky", "panics", "panics"]);
    assert_eq!(counts(&queue), [0, 0, 0, 2]);
    let letters = dead(&queue);
    let errors = BTreeSet::from_iter(letters.iter().filter_map(DeadLetter::last_error));
    assert_eq!(errors, ["no luck", "the handler panicked: boom"].into());
    assert!(letters.iter().all(|letter| letter.reason() == DeadReason::OutOfAttempts));
}

fn consume_leases_no_more_than_its_concurrency(site: &Site) {
    let queue = queue(site);
    for concurrency in [0, usize::MAX] {
        let refused = queue.consume(concurrency, |_| Ok::<(), &str>(()));
        assert!(matches!(refused, Err(QueueError::InvalidArgument(_))));
    }
    assert!(queue.send_batch((0..30).map(message)).iter().all(Result::is_ok));
    let consumer = queue.clone();
    let most_leased = spawn(move || {
        let (three, handled, most) = (Barrier::new(3), AtomicUsize::new(0), AtomicUsize::new(0));
        let handler = |_: &Delivery<String>| {
            three.wait();
            most.fetch_max(consumer.stats()?.leased as usize, SeqCst);
            three.wait();
            if handled.fetch_add(1, SeqCst) == 29 {
                consumer.close();
            }
            Ok::<(), QueueError>(())
        };
        consumer.consume(3, handler).unwrap();
        most.into_inner()
    });
    assert_eq!(most_leased(), 3);
    assert_eq!(counts(&queue), [0; 4]);
}

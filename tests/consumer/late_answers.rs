//! Leases that are over, or nearly, by the time that a handler could start.

use std::collections::BTreeMap;
use std::error::Error;
use std::sync::Mutex;

use futures_lite::future::block_on;
use tickwheel::ManualClock;
use tickwheel::queue::{Consumer, DelayQueue, Delivery, Message, Payload};

use super::*;

testkit::on_stored_queues! {
    a_lease_counts_from_the_request
    a_lease_that_came_late_is_renewed_at_once
    no_handler_starts_after_a_late_answer
    a_receiver_gets_no_lease_that_is_over
    a_lease_that_is_shorter_than_a_claim_still_starts_a_handler
}

testkit::on_every_store!(no_prefetched_handler_starts_after_a_stall);

/// A payload whose first decoding moves the clock, as an answer that is late does.
struct Late(u64);

static DELAYS: Mutex<BTreeMap<u64, (ManualClock, Duration)>> = Mutex::new(BTreeMap::new());

impl Payload for Late {
    fn encode(&self) -> Result<Vec<u8>, Box<dyn Error + Send + Sync>> {
        Ok(self.0.to_be_bytes().into())
    }

    fn decode(bytes: &[u8]) -> Result<Self, Box<dyn Error + Send + Sync>> {
        let key = u64::from_be_bytes(bytes.try_into()?);
        let delay = DELAYS.lock().unwrap().remove(&key);
        delay.into_iter().for_each(|(clock, delay)| clock.jump(delay));
        Ok(Self(key))
    }
}

/// A queue with one message, whose claim is answered after `delay`. A lapse makes it ready at once.
fn answered_after(site: &Site, delay: Duration) -> DelayQueue<Late> {
    with_lease(site, LEASE, delay)
}

fn with_lease(site: &Site, lease: Duration, delay: Duration) -> DelayQueue<Late> {
    let (key, retry) = (fastrand::u64(..), Backoff::ladder([Duration::ZERO]));
    let queue = site.try_open(site.builder().lease(lease).retry(retry), &key.to_string()).unwrap();
    assert!(queue.send(Message::new(Late(key))).is_ok());
    DELAYS.lock().unwrap().insert(key, (site.clock.clone(), delay));
    queue
}

/// What `look` gives in each handler.
fn seen<T: Send + Sync + 'static, R: Send>(
    consumer: Consumer<T>,
    kind: Kind,
    look: impl Fn(&Delivery<T>) -> R + Sync,
) -> Vec<R> {
    let (consumer, seen) = (consumer.until_idle().on_error(|_| {}), Mutex::new(Vec::new()));
    let handler = |delivery: &Delivery<T>| {
        let result = look(delivery);
        seen.lock().unwrap().push(result);
        Ok(())
    };
    match kind {
        Kind::Blocking => consumer.run(handler),
        Kind::Async => block_on(consumer.run_async(|it| std::future::ready(handler(&it)))),
    }
    .unwrap();
    seen.into_inner().unwrap()
}

/// `consume` shows the lease as it was granted, for it renews none.
fn a_lease_counts_from_the_request(site: &Site) {
    let (queue, seen) = (answered_after(site, LEASE / 2), Mutex::new(Vec::new()));
    let handler = |delivery: &Delivery<Late>| {
        for step in [LEASE / 2 - MILLI, MILLI] {
            site.clock.jump(step);
            seen.lock().unwrap().push(delivery.checkpoint());
        }
        queue.close();
        Ok::<(), &str>(())
    };
    queue.consume(1, handler).unwrap();
    assert_eq!(*seen.lock().unwrap(), [Ok(()), Err(Interruption::LeaseLost)]);
}

fn a_lease_that_came_late_is_renewed_at_once(site: &Site) {
    let queue = answered_after(site, LEASE - MILLI);
    let look = |delivery: &Delivery<Late>| {
        site.clock.advance(2 * LEASE);
        (delivery.attempt(), delivery.interruption())
    };
    assert_eq!(seen(queue.consumer(), Kind::Blocking, look), [(1, None)]);
}

fn no_handler_starts_after_a_late_answer(site: &Site) {
    for kind in BOTH {
        let queue = answered_after(site, LEASE);
        let look = |delivery: &Delivery<Late>| (delivery.attempt(), delivery.interruption());
        assert_eq!(seen(queue.consumer(), kind, look), [(2, None)]);
    }
}

fn a_receiver_gets_no_lease_that_is_over(site: &Site) {
    let delivery = answered_after(site, 2 * SECOND).try_recv().unwrap().unwrap();
    assert_eq!(delivery.attempt(), 2);
    // So short a stall may be the store's usual time, and to try again might never end.
    assert_eq!(answered_after(site, LEASE).try_recv().unwrap().unwrap().attempt(), 1);
}

fn no_prefetched_handler_starts_after_a_stall(site: &Site) {
    for kind in BOTH {
        let queue = queue_of(site, &["stalls", "waits"]);
        let look = |delivery: &Delivery<String>| {
            site.clock.jump(LEASE);
            delivery.payload().clone()
        };
        assert_eq!(seen(queue.consumer().prefetch(2), kind, look), ["stalls"]);
        assert_eq!(counts(&queue), [2, 0, 0, 0]);
    }
}

fn a_lease_that_is_shorter_than_a_claim_still_starts_a_handler(site: &Site) {
    let queue = with_lease(site, MILLI, 10 * MILLI);
    let attempts = Mutex::new(Vec::new());
    let handler = |delivery: &Delivery<Late>| {
        attempts.lock().unwrap().push(delivery.attempt());
        queue.close();
        Ok::<(), &str>(())
    };
    queue.consume(1, handler).unwrap();
    assert_eq!(*attempts.lock().unwrap(), [1]);
}

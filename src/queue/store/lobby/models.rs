//! loom runs the real lobby, with the real wait and the memory store, through each of its races.
//!
//! A call that is lost shows as a deadlock, which loom reports.

use std::future::{poll_fn, ready};
use std::pin::Pin;
use std::time::Duration;

use super::WATCHDOG;
use super::visitor::Visitor;
use crate::Wheel;
use crate::queue::hub::Caller;
use crate::queue::store::{Pile, Step};
use crate::queue::types::time::Next;
use crate::queue::{DelayQueue, Message, QueueError};
use crate::sync::rig::{model, poll_once, unexplored};
use crate::sync::thread::{self, JoinHandle};
use crate::sync::{block_on, channel};

const TICK: Duration = Duration::from_millis(1);
const HOUR: Duration = Duration::from_secs(3_600);

type Queue = DelayQueue<u8>;
type Received = Result<Option<u8>, QueueError>;
type Receive = Pin<Box<dyn Future<Output = Received>>>;

/// Its leases never end, so no bell makes up for a lost call.
fn queue(wheel: &Wheel) -> Queue {
    Queue::builder(wheel).lease(Duration::MAX).in_memory()
}

fn send(queue: &Queue, payload: u8, delay: Duration) {
    queue.send(Message::new(payload).after(delay)).unwrap();
}

/// `recv_timeout`, without the shortcut that would pass the lobby by.
fn receive(queue: &Queue, caller: Caller, patience: Duration) -> Receive {
    let hub = queue.hub().clone();
    Box::pin(async move {
        let look = || hub.claim(1, caller);
        let found = hub.wait_for(&hub.lobbies.receivers, caller, patience, look).await?.pop();
        Ok(found.map(|delivery| {
            let payload = *delivery.payload();
            delivery.ack().unwrap();
            payload
        }))
    })
}

fn receiver(queue: &Queue) -> JoinHandle<Received> {
    on_a_thread(receive(queue, Caller::Thread, Duration::MAX))
}

fn on_a_thread(receive: Receive) -> JoinHandle<Received> {
    thread::spawn(|| block_on(receive))
}

/// A receiver that has looked, and sleeps.
fn sleeper(queue: &Queue, caller: Caller) -> Receive {
    let mut receive = receive(queue, caller, Duration::MAX);
    assert!(unexplored(|| poll_once(&mut receive)).is_pending());
    receive
}

fn payloads<const N: usize>(receivers: [JoinHandle<Received>; N]) -> [u8; N] {
    let mut payloads = receivers.map(|receiver| receiver.join().unwrap().unwrap().unwrap());
    payloads.sort_unstable();
    payloads
}

#[test]
fn an_announcement_against_going_to_sleep() {
    model(4, |_, wheel| {
        let queue = queue(wheel);
        let receiver = receiver(&queue);
        send(&queue, 1, Duration::ZERO);
        assert_eq!(payloads([receiver]), [1]);
    });
}

#[test]
fn two_announcements_against_two_receivers() {
    model(3, |_, wheel| {
        let queue = queue(wheel);
        let receivers = [receiver(&queue), receiver(&queue)];
        send(&queue, 1, Duration::ZERO);
        send(&queue, 2, Duration::ZERO);
        assert_eq!(payloads(receivers), [1, 2]);
    });
}

#[test]
fn one_announcement_of_two_messages_against_two_receivers() {
    model(3, |_, wheel| {
        let queue = queue(wheel);
        let receivers = [receiver(&queue), receiver(&queue)];
        assert!(queue.send_batch([1, 2].map(Message::new)).iter().all(Result::is_ok));
        assert_eq!(payloads(receivers), [1, 2]);
    });
}

/// It may be dropped before its call or after, and as the last visitor or not.
#[test]
fn a_receiver_that_is_dropped_against_its_call() {
    model(3, |_, wheel| {
        let queue = queue(wheel);
        let (first, second) = (sleeper(&queue, Caller::Future), receiver(&queue));
        let dropper = thread::spawn(|| drop(first));
        send(&queue, 1, Duration::ZERO);
        assert_eq!(payloads([second]), [1]);
        dropper.join().unwrap();
    });
}

#[test]
fn a_look_that_fails_against_the_call_that_it_took() {
    model(3, |_, wheel| {
        let queue = queue(wheel);
        let (hub, other) = (queue.hub().clone(), receiver(&queue));
        send(&queue, 1, Duration::ZERO);
        let look = || ready(Err::<(Vec<()>, _), _>(QueueError::Closed));
        let wait = hub.wait_for(&hub.lobbies.receivers, Caller::Thread, Duration::MAX, look);
        assert!(block_on(wait).is_err());
        assert_eq!(payloads([other]), [1]);
    });
}

#[test]
fn a_timeout_against_a_call() {
    model(3, |clock, wheel| {
        let queue = queue(wheel);
        let mut hasty = receive(&queue, Caller::Thread, TICK);
        assert!(unexplored(|| poll_once(&mut hasty)).is_pending());
        let patient = sleeper(&queue, Caller::Thread);
        unexplored(|| clock.advance(TICK));
        let (hasty, patient) = (on_a_thread(hasty), on_a_thread(patient));
        send(&queue, 1, Duration::ZERO);
        if hasty.join().unwrap() == Ok(Some(1)) {
            send(&queue, 1, Duration::ZERO);
        }
        assert_eq!(payloads([patient]), [1]);
    });
}

#[test]
fn an_earlier_message_against_the_bell_being_set_for_a_later() {
    model(3, |clock, wheel| {
        let queue = queue(wheel);
        send(&queue, 2, HOUR);
        let receiver = receiver(&queue);
        send(&queue, 1, TICK);
        clock.jump(TICK);
        assert_eq!(payloads([receiver]), [1]);
    });
}

/// The slower report may start its sleep last, and must not put it in the place of the sooner one.
#[test]
fn two_reports_against_each_other_to_set_the_bell() {
    model(3, |clock, wheel| {
        let (queue, asked) = (queue(wheel), clock.now());
        let lobby = queue.hub().lobbies.receivers.clone();
        let mut visitor = lobby.enter(false);
        let report = move |visitor: &mut Visitor<'_>, wait: Duration| {
            visitor.begin_look();
            visitor.report(Next { at: wait.as_millis() as u64, wait }, asked, false);
        };
        let other = lobby.clone();
        let other = thread::spawn(move || report(&mut other.enter(false), HOUR));
        report(&mut visitor, TICK);
        other.join().unwrap();
        clock.jump(TICK);
        block_on(poll_fn(|cx| visitor.poll_call(cx)));
    });
}

/// A message that is due after the bell is no news, so the look that follows the bell must find it.
#[test]
fn a_later_message_against_the_bell_ringing() {
    model(3, |clock, wheel| {
        let queue = queue(wheel);
        let first = queue.send(Message::new(1).after(TICK)).unwrap();
        let sleeper = sleeper(&queue, Caller::Thread);
        unexplored(|| (queue.cancel(first).unwrap(), clock.advance(Duration::ZERO)));
        let receiver = on_a_thread(sleeper);
        clock.jump(TICK);
        send(&queue, 2, Duration::ZERO);
        assert_eq!(payloads([receiver]), [2]);
    });
}

#[test]
fn a_future_that_is_never_polled_against_another_going_to_sleep() {
    model(3, |clock, wheel| {
        let queue = queue(wheel);
        let (_deaf, other) = (sleeper(&queue, Caller::Future), receiver(&queue));
        send(&queue, 1, Duration::ZERO);
        unexplored(|| clock.advance(WATCHDOG));
        assert_eq!(payloads([other]), [1]);
    });
}

/// The watchdog was started for a sleeper, who leaves. It rings while the only other visitor is in a
/// look that began before the message came.
#[test]
fn the_watchdog_against_a_slow_look() {
    model(3, |clock, wheel| {
        let queue = queue(wheel);
        let (_deaf, leaver) = (sleeper(&queue, Caller::Future), sleeper(&queue, Caller::Future));
        let (hub, (looked, has_looked)) = (queue.hub().clone(), channel::unbounded());
        let slow = thread::spawn(move || {
            let look = || async {
                let claimed = hub.claim(1, Caller::Thread).await;
                looked.send(()).unwrap();
                claimed
            };
            block_on(hub.wait_for(&hub.lobbies.receivers, Caller::Thread, Duration::MAX, look))
        });
        has_looked.recv().unwrap();
        send(&queue, 1, Duration::ZERO);
        drop(leaver);
        clock.advance(WATCHDOG);
        assert_eq!(slow.join().unwrap().unwrap().len(), 1);
    });
}

#[test]
fn close_against_two_receivers_going_to_sleep() {
    model(3, |_, wheel| {
        let queue = queue(wheel);
        let receivers = [receiver(&queue), receiver(&queue)];
        queue.close();
        assert!(receivers.into_iter().all(|it| it.join().unwrap() == Err(QueueError::Closed)));
    });
}

#[test]
fn dropping_the_queue_against_a_watcher_going_to_sleep() {
    model(3, |_, wheel| {
        let queue = queue(wheel);
        let mut watch = queue.watch_dead();
        let watcher = thread::spawn(move || block_on(watch.recv_async()).err());
        drop(queue);
        assert_eq!(watcher.join().unwrap(), Some(QueueError::Closed));
    });
}

#[test]
fn a_death_against_two_watchers_going_to_sleep() {
    model(3, |_, wheel| {
        let queue = queue(wheel);
        let id = queue.send(Message::new(1)).unwrap();
        let delivery = queue.try_recv().unwrap().unwrap();
        let watchers = [(); 2].map(|()| {
            let hub = queue.hub().clone();
            thread::spawn(move || {
                let look = || async {
                    let step = Step::List { pile: Pile::Dead, after: None, limit: 1 };
                    hub.look(step, Caller::Thread).await.map(|look| (look.found, look.next))
                };
                let wait = hub.wait_for(&hub.lobbies.watchers, Caller::Thread, Duration::MAX, look);
                block_on(wait).unwrap()[0].id
            })
        });
        delivery.reject().unwrap();
        assert_eq!(watchers.map(|watcher| watcher.join().unwrap()), [id; 2]);
    });
}

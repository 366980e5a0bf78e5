//! loom runs the real steward, with each crew, through the races of a run.
//!
//! A lost wake-up shows as a deadlock, which loom reports. There are too few threads for everything
//! at once, so the blocking crew has the memory store, and the async one has the dispatcher.

use std::future::{pending, poll_fn, ready};
use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::time::Duration;

use super::inbox::Inbox;
use super::parker::Parker;
use super::pool::{After, CHECK_PERIOD, Job, Pool};
use super::steward::Steward;
use super::threads::{Dismissal, Threads};
use super::{Consumer, Failure};
use crate::Wheel;
use crate::queue::store::dispatch::models::{Fate, Table};
use crate::queue::{DelayQueue, Delivery, Message, QueueError};
use crate::sync::rig::{model, poll_once, unexplored};
use crate::sync::{block_on, channel, thread};

const TICK: Duration = Duration::from_millis(1);
/// It is renewed at each tick.
const SHORT_LEASE: Duration = Duration::from_millis(6);
/// As a lease or a grace it sets no timer, so the ticker stays out of the race.
const FOR_EVER: Duration = Duration::MAX;

fn in_memory(wheel: &Wheel, lease: Duration, messages: u8) -> DelayQueue<u8> {
    let queue = DelayQueue::builder(wheel).lease(lease).in_memory();
    (0..messages).for_each(|payload| _ = queue.send(Message::new(payload)).unwrap());
    queue
}

/// `Consumer::run`, for loom has no scoped threads. Returns the payloads that were handled, and fails
/// if the consumer reports an error.
fn run(
    consumer: &Consumer<u8>,
    handler: impl Fn(u8) -> Result<(), Failure> + Send + Sync + 'static,
) -> Vec<u8> {
    let (handled, errors) = (Arc::new(Mutex::new(Vec::new())), Arc::new(Mutex::new(Vec::new())));
    // An assertion in the hook would be caught.
    let (reported, parker) = (errors.clone(), Arc::<Parker>::default());
    let consumer = consumer.clone().on_error(move |it| reported.lock().unwrap().push(it.clone()));
    let inbox = Inbox::new(parker.clone().into());
    let (crew, handler) = (Threads::new(inbox.clone(), &consumer.options), Arc::new(handler));
    let threads = Vec::from_iter((0..consumer.options.concurrency).map(|_| {
        let (crew, handler, handled) = (crew.clone(), handler.clone(), handled.clone());
        thread::spawn(move || {
            crew.serve(&|delivery: &Delivery<u8>| {
                handled.lock().unwrap().push(*delivery.payload());
                handler(*delivery.payload())
            });
        })
    }));
    parker.run(Steward::new(consumer.hub(), &consumer.options, &inbox, crew.clone())).unwrap();
    drop(Dismissal(&crew));
    threads.into_iter().for_each(|thread| thread.join().unwrap());
    assert_eq!(*errors.lock().unwrap(), []);
    handled.lock().unwrap().clone()
}

/// How many messages are left. None may be leased, or have spent an attempt.
fn untouched(queue: &DelayQueue<u8>) -> usize {
    unexplored(|| {
        let waiting = queue.list(None, 10).unwrap().items;
        assert!(waiting.iter().all(|message| message.attempts() == 0));
        assert_eq!(queue.stats().unwrap().leased, 0);
        waiting.len()
    })
}

#[test]
fn a_send_against_the_steward_going_to_sleep() {
    model(2, |_, wheel| {
        let queue = in_memory(wheel, FOR_EVER, 0);
        let (consumer, other) = (queue.consumer(), queue.clone());
        let (sender, stopper) =
            (thread::spawn(move || other.send(Message::new(7))), consumer.clone());
        let handled = run(&consumer, move |_| {
            stopper.stop(FOR_EVER);
            Ok(())
        });
        assert_eq!(handled, [7]);
        sender.join().unwrap().unwrap();
    });
}

#[test]
fn a_stop_against_a_claim_and_a_verdict() {
    model(2, |_, wheel| {
        let queue = in_memory(wheel, FOR_EVER, 1);
        let consumer = queue.consumer();
        let stopper = consumer.clone();
        let stopper = thread::spawn(move || stopper.stop(FOR_EVER));
        assert_eq!(run(&consumer, |_| Ok(())).len() + untouched(&queue), 1);
        stopper.join().unwrap();
    });
}

#[test]
fn a_close_against_a_claim_and_a_verdict() {
    model(2, |_, wheel| {
        let queue = in_memory(wheel, FOR_EVER, 1);
        let other = queue.clone();
        let closer = thread::spawn(move || other.close());
        assert_eq!(run(&queue.consumer(), |_| Ok(())).len() + untouched(&queue), 1);
        closer.join().unwrap();
    });
}

/// The first handler returns only once the third has begun, which needs the second's verdict.
#[test]
fn a_blocked_handler_against_the_waking_of_another_and_its_verdict() {
    model(2, |_, wheel| {
        let queue = in_memory(wheel, FOR_EVER, 3);
        let (consumer, (unblock, blocked)) =
            (queue.consumer().concurrency(2), channel::unbounded());
        let stopper = consumer.clone();
        let handled = run(&consumer, move |payload| {
            match payload {
                0 => blocked.recv().unwrap(),
                1 => {}
                _ => {
                    stopper.stop(FOR_EVER);
                    unblock.send(()).unwrap();
                }
            }
            Ok(())
        });
        assert_eq!((handled.len(), untouched(&queue)), (3, 0));
    });
}

/// The renewal may reach the store after the verdict, and its refusal is no lost lease.
#[test]
fn a_renewal_against_a_verdict() {
    model(2, |clock, wheel| {
        let queue = in_memory(wheel, SHORT_LEASE, 1);
        let (consumer, clock) = (queue.consumer(), clock.clone());
        let stopper = consumer.clone();
        let handled = run(&consumer, move |_| {
            stopper.stop(FOR_EVER);
            clock.jump(TICK);
            Err(Failure::postpone(FOR_EVER))
        });
        assert_eq!((handled.len(), untouched(&queue)), (1, 1));
    });
}

#[test]
fn a_stop_against_the_start_of_a_prefetched_handler() {
    model(2, |_, wheel| {
        let queue = in_memory(wheel, FOR_EVER, 2);
        let consumer = queue.consumer().prefetch(2);
        let stopper = consumer.clone();
        let stopper = thread::spawn(move || stopper.stop(FOR_EVER));
        assert_eq!(run(&consumer, |_| Ok(())).len() + untouched(&queue), 2);
        stopper.join().unwrap();
    });
}

/// The second handler is free, so an empty claim may be under way when the verdict comes.
#[test]
fn the_look_that_ends_an_idle_run_against_a_verdict() {
    model(2, |_, wheel| {
        let table = Table::with(1);
        let consumer = table.queue(wheel, FOR_EVER).consumer().concurrency(2).until_idle();
        block_on(consumer.run_async(|_| ready(Ok(())))).unwrap();
        assert_eq!(table.fates(), [Fate::Acked]);
        unexplored(|| drop(consumer));
    });
}

/// A job that sleeps once, and tells when it is done.
struct Napper {
    bed: Option<channel::Sender<Box<dyn Job>>>,
    done: channel::Sender<()>,
}

impl Job for Napper {
    fn take_turn(mut self: Box<Self>) -> After {
        match self.bed.take() {
            Some(bed) => bed.send(self).map(|()| After::Asleep),
            None => self.done.send(()).map(|()| After::Done),
        }
        .unwrap()
    }
}

/// A thread that stays behind shows as a deadlock, as does a job that gets none.
#[test]
fn a_new_job_against_the_end_of_the_pools_last_thread() {
    model(2, |_, wheel| {
        let pool = Pool::shared(wheel);
        let ((bed, asleep), (done, is_done)) = (channel::unbounded(), channel::unbounded());
        for bed in [None, Some(bed)] {
            let naps = bed.is_some();
            pool.admit(Box::new(Napper { bed, done: done.clone() })).unwrap();
            if naps {
                pool.resume(asleep.recv().unwrap());
            }
            is_done.recv().unwrap();
        }
    });
}

struct Once(Box<dyn FnOnce() + Send>);

impl Job for Once {
    fn take_turn(self: Box<Self>) -> After {
        self.0();
        After::Done
    }
}

/// The first job ends only after the second, which needs the watchdog.
#[test]
fn a_stuck_turn_against_a_job_that_lines_up() {
    model(1, |clock, wheel| {
        let pool = Pool::shared(wheel);
        let ((free, freed), (stick, is_stuck)) = (channel::unbounded(), channel::unbounded());
        let first = move || stick.send(()).and_then(|()| freed.recv()).unwrap();
        pool.admit(Box::new(Once(Box::new(first)))).unwrap();
        pool.admit(Box::new(Once(Box::new(move || free.send(()).unwrap())))).unwrap();
        is_stuck.recv().unwrap();
        clock.advance(2 * CHECK_PERIOD);
    });
}

/// Runs the consumer until a handler has begun that never ends.
fn run_until_stuck(
    consumer: &Consumer<Vec<u8>>,
) -> Pin<Box<impl Future<Output = Result<(), QueueError>> + use<>>> {
    let (begin, has_begun) = channel::unbounded();
    let mut run = Box::pin(consumer.run_async(move |_| {
        begin.send(()).unwrap();
        pending()
    }));
    block_on(poll_fn(|cx| {
        assert!(run.as_mut().poll(cx).is_pending());
        has_begun.try_recv().map_or(Poll::Pending, Poll::Ready)
    }));
    run
}

#[test]
fn a_stop_against_a_claim_that_is_under_way() {
    model(3, |_, wheel| {
        let table = Table::with(1);
        let consumer = table.queue(wheel, FOR_EVER).consumer();
        let mut run = pin!(consumer.run_async(|_| ready(Ok(()))));
        assert!(poll_once(&mut run).is_pending());
        consumer.stop(FOR_EVER);
        block_on(run).unwrap();
        assert!(matches!(table.fates()[..], [Fate::Waiting | Fate::Acked]));
        unexplored(|| drop(consumer));
    });
}

/// The renewal that falls due gives the steward a turn while the handler runs.
#[test]
fn a_handlers_stop_against_the_claim_that_would_follow_its_verdict() {
    model(2, |clock, wheel| {
        let table = Table::with(2);
        let consumer = table.queue(wheel, SHORT_LEASE).consumer();
        loom::stop_exploring();
        block_on(consumer.run_async(|_| {
            loom::explore();
            clock.jump(TICK);
            consumer.stop(FOR_EVER);
            ready(Ok(()))
        }))
        .unwrap();
        assert_eq!((table.fates(), table.leases()), (vec![Fate::Acked, Fate::Waiting], 1));
        unexplored(|| drop(consumer));
    });
}

#[test]
fn the_end_of_the_grace_against_a_handler() {
    model(2, |clock, wheel| {
        let table = Table::with(1);
        let consumer = table.queue(wheel, FOR_EVER).consumer();
        let run = unexplored(|| run_until_stuck(&consumer));
        consumer.stop(TICK);
        clock.jump(TICK);
        block_on(run).unwrap();
        assert_eq!(table.fates(), [Fate::Waiting]);
        unexplored(|| drop(consumer));
    });
}

#[test]
fn a_run_that_is_dropped_against_its_claim_or_its_sleep() {
    for messages in [0, 1] {
        model(2, move |clock, wheel| {
            let table = Table::with(messages);
            let consumer = table.queue(wheel, FOR_EVER).consumer();
            assert!(poll_once(&mut pin!(consumer.run_async(|_| pending()))).is_pending());
            unexplored(|| clock.advance(Duration::ZERO));
            assert_eq!(Arc::strong_count(consumer.hub()), 1, "the steward has not ended");
            assert_eq!(table.fates(), vec![Fate::Waiting; messages]);
            unexplored(|| drop(consumer));
        });
    }
}

/// The run holds the last queue, so its drop shuts the store while the steward has work left.
#[test]
fn the_last_queue_being_dropped_against_a_claim() {
    model(2, |_, wheel| {
        let table = Table::with(1);
        let mut run = Box::pin(table.queue(wheel, FOR_EVER).consumer().run_async(|_| pending()));
        assert!(poll_once(&mut run).is_pending());
        drop(run);
        assert_eq!(table.fates(), [Fate::Waiting]);
    });
}

#[test]
fn a_verdict_that_fails_against_a_stop() {
    model(2, |clock, wheel| {
        let (table, clock) = (Table::with(1), clock.clone());
        // The hook outlasts the pause that it is told of.
        let consumer = table.queue(wheel, FOR_EVER).consumer();
        let consumer = consumer.on_error(move |_| clock.jump(Duration::from_secs(1)));
        let handler = |_| {
            table.fail_once();
            consumer.stop(FOR_EVER);
            ready(Ok(()))
        };
        block_on(consumer.run_async(handler)).unwrap();
        assert_eq!(table.fates(), [Fate::Acked]);
        unexplored(|| drop(consumer));
    });
}

#[test]
fn a_manual_clock_against_a_renewal() {
    model(1, |clock, wheel| {
        let table = Table::with(1);
        let consumer = table.queue(wheel, SHORT_LEASE).consumer();
        let run = unexplored(|| run_until_stuck(&consumer));
        clock.advance(TICK);
        assert_eq!(table.renewals(), 1);
        unexplored(|| drop((run, consumer)));
    });
}

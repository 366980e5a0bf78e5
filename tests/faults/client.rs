//! A service, as a process of its own. It sends, cancels and receives until it gets SIGTERM.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;
use std::{env, panic, process, thread};

use fastrand::Rng;
use serde::{Deserialize, Serialize};
use testkit::{HOUR, LIMIT, MILLI, Queue, child};
use tickwheel::queue::{
    DelayQueue, Delivery, Failure, Message, MessageId, Outcome, QueueError, SendError,
    StoreErrorKind,
};
use tickwheel::{Backoff, Wheel};
use tokio::signal::unix::{SignalKind, signal};

use crate::LEASE;
use crate::deployment::Deployment;
use crate::ledger::{Entry, Event, Handling, Plan, Tie, Time};

/// The variable that holds a process's [`Client`], as JSON.
pub const VARIABLE: &str = "TICKWHEEL_TEST_CLIENT";
const HANDLERS: usize = 8;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Client {
    /// No other process of the test has it.
    pub number: u32,
    /// Which of the running clients it is. That decides how it receives.
    pub slot: usize,
    pub lease: Duration,
    pub sends: bool,
}

/// A line of a client's output.
#[derive(Serialize, Deserialize)]
pub enum Report {
    /// It has opened the queue, and can be stopped cleanly.
    Ready,
    Entry(Plan, Entry),
}

impl Report {
    fn send(&self) {
        child::report(serde_json::to_string(self).unwrap());
    }
}

pub fn serve<D: Deployment>(address: &str, seed: u64) -> ! {
    // A panic on any thread, the library's included, must fail the test.
    panic::set_hook(Box::new(|panic| {
        eprintln!("A client {panic}");
        process::exit(1)
    }));
    thread::spawn(|| {
        child::wait_to_be_killed();
        process::exit(1)
    });
    let client: Client = serde_json::from_str(&env::var(VARIABLE).unwrap()).unwrap();
    let queue = client.open::<D>(address);
    let consumer = queue.consumer().concurrency(HANDLERS).on_error(assert_is_passing);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let mut term = runtime.block_on(async { signal(SignalKind::terminate()).unwrap() });
    let is_stopping = AtomicBool::new(false);
    Report::Ready.send();

    thread::scope(|scope| {
        let sending = scope.spawn(|| {
            let random = Rng::with_seed(seed);
            let mut sender = Sender { client, queue: &queue, random, made: 0, recent: Vec::new() };
            while client.sends && !is_stopping.load(SeqCst) {
                sender.act();
            }
        });
        scope.spawn(|| match client.slot {
            0 => consumer
                .run(|delivery| {
                    let (began, plan) = (Time::now(), Plan::from_payload(delivery.payload()));
                    thread::sleep(plan.work);
                    client.finish(delivery, &plan, began)
                })
                .unwrap(),
            1 => runtime
                .block_on(consumer.run_async(|delivery| async move {
                    let (began, plan) = (Time::now(), Plan::from_payload(delivery.payload()));
                    tokio::time::sleep(plan.work).await;
                    client.finish(&delivery, &plan, began)
                }))
                .unwrap(),
            _ => client.receive_by_hand(&queue, &is_stopping),
        });
        runtime.block_on(term.recv());
        is_stopping.store(true, SeqCst);
        consumer.stop(LIMIT);
        sending.join().unwrap();
        if client.slot > 1 {
            queue.close();
        }
    });
    // The queue is not dropped, so the run alone must have left all in order.
    process::exit(0)
}

/// No fault here is one that an operator would have to mend.
fn assert_is_passing(error: &QueueError) {
    let kinds = [StoreErrorKind::Unreachable, StoreErrorKind::InUse];
    match error {
        QueueError::LeaseLost => {}
        QueueError::Store(error) if kinds.contains(&error.kind()) => {}
        _ => panic!("an error that will not pass: {error:?}"),
    }
}

impl Client {
    fn open<D: Deployment>(self, address: &str) -> Queue {
        let retry = Backoff::ladder([Duration::ZERO; 100]);
        let builder = DelayQueue::builder(&Wheel::new()).lease(self.lease).retry(retry);
        loop {
            // A SQLite queue has one owner.
            let builder = if self.slot == 0 { builder.clone() } else { builder.clone().guest() };
            match D::open(builder, address) {
                Ok(queue) => return queue,
                Err(error) => assert_is_passing(&error),
            }
            thread::sleep(20 * MILLI);
        }
    }

    fn report(self, plan: &Plan, event: Event) {
        let entry = Entry { client: Some(self.number), at: Time::now(), event };
        Report::Entry(plan.clone(), entry).send();
    }

    /// The end of a consumer's handler.
    fn finish(self, delivery: &Delivery<String>, plan: &Plan, began: Time) -> Result<(), Failure> {
        let now = Time::now();
        let held_until = delivery.checkpoint().is_ok().then_some(now);
        let handling = Handling { held_until, ..handling(delivery, plan, began) };
        let result = if handling.succeeded { Ok(()) } else { Err("as planned".into()) };
        self.report(plan, Event::Handled(handling));
        result
    }

    /// Unlike a consumer's handler, this learns whether an acknowledgement has counted.
    fn receive_by_hand(self, queue: &Queue, is_stopping: &AtomicBool) {
        while !is_stopping.load(SeqCst) {
            let asked = Time::now();
            let batch = match queue.recv_batch(HANDLERS) {
                Err(QueueError::Closed) => return,
                result => result.inspect_err(assert_is_passing).unwrap_or_default(),
            };
            let (began, mut done, mut receipts) = (Time::now(), Vec::new(), Vec::new());
            for delivery in batch {
                let plan = Plan::from_payload(delivery.payload());
                let mut handling = handling(&delivery, &plan, began);
                if handling.succeeded {
                    handling.held_until = Some(asked + self.lease);
                    let event = Event::Acknowledged(handling.id.clone(), handling.attempt);
                    receipts.push((plan.clone(), event));
                    done.push(delivery);
                } else if let Err(error) = delivery.retry() {
                    assert_is_passing(&error);
                }
                self.report(&plan, Event::Handled(handling));
            }
            for ((plan, event), result) in receipts.into_iter().zip(queue.ack_batch(done)) {
                match result {
                    Ok(()) => self.report(&plan, event),
                    Err(error) => assert_is_passing(&error),
                }
            }
        }
    }
}

fn handling(delivery: &Delivery<String>, plan: &Plan, began: Time) -> Handling {
    let (id, attempt) = (delivery.id().to_string(), delivery.attempt());
    let succeeded = attempt > 1 || !plan.first_attempt_fails;
    Handling { id, attempt, began, held_until: None, succeeded }
}

struct Sender<'a> {
    client: Client,
    queue: &'a Queue,
    random: Rng,
    made: u32,
    /// The latest that were accepted and have not been cancelled, the oldest first.
    recent: Vec<(Plan, MessageId)>,
}

impl Sender<'_> {
    fn act(&mut self) {
        match self.random.u32(..10) {
            0 => self.cancel(),
            1 => {
                let batch = (0..self.random.u32(2..10)).map(|_| self.make());
                let (plans, messages): (Vec<_>, Vec<_>) = batch.unzip();
                for (plan, result) in plans.into_iter().zip(self.queue.send_batch(messages)) {
                    self.follow_up(plan, result);
                }
            }
            _ => {
                let (plan, message) = self.make();
                self.follow_up(plan, self.queue.send(message));
            }
        }
        thread::sleep(self.random.u32(..50) * MILLI);
    }

    fn make(&mut self) -> (Plan, Message<String>) {
        let (random, made) = (&mut self.random, Time::now());
        let (stays, delay) = match random.u32(..10) {
            0 => (true, 1000 * HOUR),
            1..5 => (false, random.u32(..800) * MILLI),
            _ => (false, Duration::ZERO),
        };
        let work = match random.u32(..100) {
            0 => LEASE + 100 * MILLI,
            1..30 => random.u32(..100) * MILLI,
            _ => Duration::ZERO,
        };
        let ties = [Tie::Narrow, Tie::Narrow, Tie::Paced, Tie::Chain(self.client.slot)];
        let tie = ties.get(random.usize(..10)).copied().filter(|_| delay.is_zero());
        self.made += 1;
        let plan = Plan {
            name: format!("{}-{}", self.client.number, self.made),
            is_keyed: random.bool(),
            made,
            due: made + delay,
            stays,
            tie,
            first_attempt_fails: random.u32(..20) == 0,
            work,
        };
        // A long one passes the network in pieces, so a fault can come between them.
        let padding = if !stays && random.u32(..100) == 0 { 100_000 } else { 0 };
        let message = Message::new(plan.to_payload(padding));
        let message = match random.bool() && !delay.is_zero() {
            true => message.at(plan.due.into()),
            false => message.after(delay),
        };
        let message = if plan.is_keyed { message.key(&plan.name) } else { message };
        let message = match tie {
            Some(Tie::Narrow) => message.group("narrow"),
            Some(Tie::Paced) => message.group("paced"),
            Some(Tie::Chain(slot)) => message.chain(slot.to_string()),
            None => message,
        };
        (plan, message)
    }

    /// Sends it again while it fails, if it has a key, as the manual advises.
    fn follow_up(&mut self, plan: Plan, mut result: Result<MessageId, SendError<String>>) {
        let id = loop {
            let error = match result {
                Ok(id) => break id,
                Err(error) => error,
            };
            match error.reason() {
                QueueError::Duplicate(id) => break *id,
                reason => assert_is_passing(reason),
            }
            self.client.report(&plan, Event::Unsure);
            if !plan.is_keyed {
                return;
            }
            thread::sleep(10 * MILLI);
            result = self.queue.send(error.into_message());
        };
        self.client.report(&plan, Event::Accepted(id.to_string()));
        self.recent.push((plan, id));
        if self.recent.len() > 8 {
            self.recent.remove(0);
        }
    }

    fn cancel(&mut self) {
        let Some(index) = self.random.choice(0..self.recent.len()) else { return };
        let (plan, id) = self.recent.remove(index);
        self.client.report(&plan, Event::Cancelling);
        let by_key = self.random.bool() && plan.is_keyed;
        match if by_key { self.queue.cancel_key(&plan.name) } else { self.queue.cancel(id) } {
            Ok(Outcome::Done) => self.client.report(&plan, Event::Cancelled),
            Ok(_) => self.client.report(&plan, Event::NotCancelled),
            Err(error) => assert_is_passing(&error),
        }
    }
}

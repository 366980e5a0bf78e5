//! loom runs the real dispatcher, its thread and its tickets through each of their races.
//!
//! A step that is never started, or a caller who is never woken, shows as a deadlock, which loom reports.

use std::future::poll_fn;
use std::mem;
use std::sync::Arc;
use std::task::{Context, Wake, Waker};
use std::time::{Duration, Instant};

use super::dispatcher::Desk;
use super::ticket::Ticket;
use super::{Answered, Backend, Depot, Opened, Opening, Part, Stored, depot};
use crate::Wheel;
use crate::queue::rules::Settings;
use crate::queue::rules::life::{Event, Standing};
use crate::queue::runs::Runs;
use crate::queue::store::{Act, Acted, Answer, Audience, Lobbies, Look, News, Step, Target};
use crate::queue::types::time::{NEVER, Next};
use crate::queue::types::{Record, Status};
use crate::queue::{DelayQueue, MessageId, QueueError, StoreErrorKind};
use crate::sync::rig::{model, unexplored};
use crate::sync::{Condvar, Mutex, block_on, channel, now, thread};

const TIMEOUT: Duration = Duration::from_secs(3_600);
const CLAIM: Step = Step::Claim { max: 1 };

/// The least of a backend: messages that are all due, and leases that never lapse.
#[derive(Clone, Default)]
pub(crate) struct Table(Arc<(Mutex<Rows>, Condvar)>);

#[derive(Default)]
struct Rows {
    /// By the serial of their id.
    fates: Vec<Fate>,
    leases: usize,
    renewals: usize,
    /// What each `Step::Pause` said. Those stand for the steps whose order shows.
    pauses: Vec<bool>,
    fails_once: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Fate {
    /// It has spent no attempt.
    Waiting,
    Leased,
    Acked,
    Failed,
}

impl Table {
    pub(crate) fn with(messages: usize) -> Self {
        let table = Self::default();
        table.0.0.lock().fates = vec![Fate::Waiting; messages];
        table
    }

    pub(crate) fn queue(&self, wheel: &Wheel, lease: Duration) -> DelayQueue<Vec<u8>> {
        let (lobbies, runs) = (Lobbies::new(wheel), Runs::new(wheel, Arc::default()));
        runs.name.audience.add(&lobbies);
        let store =
            Stored::new(open_in(&*depot(self.clone(), TIMEOUT), wheel, &runs.name.audience));
        DelayQueue::new(
            DelayQueue::builder(wheel).lease(lease),
            "q",
            lobbies,
            Box::new(store),
            runs,
        )
        .unwrap()
    }

    pub(crate) fn fates(&self) -> Vec<Fate> {
        self.0.0.lock().fates.clone()
    }

    pub(crate) fn leases(&self) -> usize {
        self.0.0.lock().leases
    }

    pub(crate) fn renewals(&self) -> usize {
        self.0.0.lock().renewals
    }

    pub(crate) fn fail_once(&self) {
        self.0.0.lock().fails_once = true;
    }

    fn pauses(&self) -> Vec<bool> {
        self.0.0.lock().pauses.clone()
    }

    fn wait_while(&self, holds: fn(&mut Rows) -> bool) {
        self.0.1.wait_while(&mut self.0.0.lock(), holds);
    }

    fn dispatcher(&self, wheel: &Wheel) -> Arc<dyn Desk> {
        open_in(&*depot(self.clone(), TIMEOUT), wheel, &Audience::default()).desk
    }

    /// Two handles in one store.
    fn desks(&self, wheel: &Wheel) -> [Arc<dyn Desk>; 2] {
        let depot = depot(self.clone(), TIMEOUT);
        [(); 2].map(|()| open_in(&*depot, wheel, &Audience::default()).desk)
    }
}

fn open_in(depot: &dyn Depot, wheel: &Wheel, audience: &Audience) -> Opened {
    depot
        .open(
            Opening { name: "q", settings: &Settings::default(), wheel, audience },
            Arc::new(|_| ()),
        )
        .unwrap()
}

impl Backend for Table {
    type Queue = ();

    const LANES: usize = 2;

    fn names(&self) -> Result<Vec<String>, QueueError> {
        Ok(Vec::new())
    }

    fn open(&self, _: Opening<'_>) -> Result<(), QueueError> {
        Ok(())
    }

    /// Of a shared round it answers the first part alone.
    fn apply(&self, parts: &mut [Part<'_, ()>], _: Instant) {
        // It takes long enough for the next round to wait for its callers.
        (0..3).for_each(|_| _ = now());
        let (mut rows, Part { steps, news, answers, .. }) = (self.0.0.lock(), &mut parts[0]);
        self.0.1.notify_all();
        *answers = Some(steps.iter().map(|step| rows.apply(step, news)).collect());
    }
}

impl Rows {
    fn apply(&mut self, step: &Step, news: &mut News) -> Answered {
        if mem::take(&mut self.fails_once) {
            return Err(QueueError::store(StoreErrorKind::Other, "it was told to fail"));
        }
        Ok(match *step {
            Step::Claim { max } => Answer::Found(Look::new(self.claim(max), 0, Next::NEVER)),
            Step::Act(Act { target: Target::Id(id), event, .. }) => {
                let fate = &mut self.fates[id.serial as usize];
                let standing = (*fate == Fate::Leased).then_some(Standing::Held);
                match event {
                    _ if standing.is_none() => {}
                    Event::Extend(_) => self.renewals += 1,
                    Event::Ack => *fate = Fate::Acked,
                    Event::Release => {
                        *fate = Fate::Waiting;
                        news.due_at(0);
                    }
                    _ => *fate = Fate::Failed,
                }
                Answer::Acted(Acted { standing, ..Acted::default() })
            }
            Step::Pause(paused) => {
                self.pauses.push(paused);
                Answer::Done
            }
            _ => Answer::Done,
        })
    }

    fn claim(&mut self, max: usize) -> Vec<Record<Vec<u8>>> {
        let waiting = self.fates.iter_mut().zip(0..).filter(|(fate, _)| **fate == Fate::Waiting);
        let lease = |(fate, serial): (&mut Fate, u64)| {
            (*fate, self.leases) = (Fate::Leased, self.leases + 1);
            let (id, status) =
                (MessageId::stored(serial), Status::Leased { until: NEVER, receipt: 1 });
            Record {
                id,
                rank: 0,
                status,
                due: 0,
                expires: NEVER,
                sent: None,
                attempts: 1,
                notes: None,
                payload: Vec::new(),
            }
        };
        waiting.take(max).map(lease).collect()
    }
}

/// A race on a store of this many `messages`, which stays open for all of it.
fn open(preemptions: usize, messages: usize, race: fn(&Table, &Arc<dyn Desk>)) {
    model(preemptions, move |_, wheel| {
        let table = Table::with(messages);
        let dispatcher = table.dispatcher(wheel);
        race(&table, &dispatcher);
        unexplored(|| dispatcher.shut());
    });
}

fn blocking(dispatcher: &Arc<dyn Desk>, step: Step) -> Answered {
    Ticket::new(dispatcher, step).wait()
}

fn awaiting(dispatcher: &Arc<dyn Desk>, step: Step) -> Answered {
    let ticket = Ticket::new(dispatcher, step);
    block_on(poll_fn(|cx| ticket.poll(cx)))
}

/// A ticket whose first poll has called a store's thread.
fn started(dispatcher: &Arc<dyn Desk>, step: Step, waker: &Waker) -> Ticket {
    // The thread goes to sleep first, or it might answer before that poll.
    unexplored(thread::yield_now);
    let ticket = Ticket::new(dispatcher, step);
    assert!(ticket.poll(&Context::from_waker(waker)).is_pending());
    ticket
}

const CALLERS: [fn(&Arc<dyn Desk>, Step) -> Answered; 2] = [blocking, awaiting];

fn found(answer: Answered) -> Vec<u64> {
    let Ok(Answer::Found(look)) = answer else { panic!("{answer:?}") };
    look.found.iter().map(|record| record.id.serial).collect()
}

/// The claims may be merged, and each caller may run the other's.
#[test]
fn a_blocking_caller_against_one_of_each_kind() {
    open(3, 2, |_, dispatcher| two_claims(dispatcher, blocking));
    open(3, 2, |_, dispatcher| two_claims(dispatcher, awaiting));

    fn two_claims(dispatcher: &Arc<dyn Desk>, call: fn(&Arc<dyn Desk>, Step) -> Answered) {
        let other = dispatcher.clone();
        let other = thread::spawn(move || found(call(&other, CLAIM)));
        let shares = [found(blocking(dispatcher, CLAIM)), other.join().unwrap()];
        assert!(shares == [[0], [1]] || shares == [[1], [0]]);
    }
}

/// A step on the whole queue is left for a round of its own, which its caller does not run.
#[test]
fn a_step_that_is_left_behind_against_the_thread_going_to_sleep() {
    open(4, 0, |_, dispatcher| {
        let _ahead = Ticket::new(dispatcher, Step::Pause(true));
        blocking(dispatcher, Step::Stats).unwrap();
    });
}

#[test]
fn a_dropped_ticket_against_the_end_of_a_round() {
    open(3, 0, |table, dispatcher| {
        let other = dispatcher.clone();
        let other = thread::spawn(move || blocking(&other, Step::Stats).unwrap());
        drop(Ticket::new(dispatcher, Step::Pause(true)));
        table.wait_while(|rows| rows.pauses.is_empty());
        other.join().unwrap();
    });
}

#[test]
fn the_order_of_one_callers_steps_against_a_round_that_gathers() {
    open(3, 0, |table, dispatcher| {
        awaiting(dispatcher, Step::Stats).unwrap();
        drop(Ticket::new(dispatcher, Step::Pause(true)));
        blocking(dispatcher, Step::Pause(false)).unwrap();
        assert_eq!(table.pauses(), [true, false]);
    });
}

/// It may be dropped before its round, during it or after.
#[test]
fn a_dropped_claim_against_its_round() {
    open(4, 1, |table, dispatcher| {
        drop(started(dispatcher, CLAIM, Waker::noop()));
        table.wait_while(|rows| rows.fates != [Fate::Waiting]);
        // The message may have been waiting only because the round had yet to lease it.
        while found(blocking(dispatcher, CLAIM)).is_empty() {
            table.wait_while(|rows| rows.fates != [Fate::Waiting]);
        }
    });
}

struct OnWake<F>(F);

impl<F: Fn()> Wake for OnWake<F> {
    fn wake(self: Arc<Self>) {
        self.0();
    }
}

/// An executor may poll a task in its waker, and that may drop the last queue.
#[test]
fn a_waker_that_shuts_the_store_against_another_caller() {
    model(3, |_, wheel| {
        let (dispatcher, (done, is_done)) =
            (Table::with(0).dispatcher(wheel), channel::unbounded());
        let other = dispatcher.clone();
        let waker = Waker::from(Arc::new(OnWake(move || {
            other.shut();
            done.send(()).unwrap();
        })));
        let _ticket = started(&dispatcher, Step::Stats, &waker);
        _ = blocking(&dispatcher, Step::Pause(true));
        is_done.recv().unwrap();
    });
}

/// A step has taken effect by the time that `shut` returns, or its caller is told that it never will.
#[test]
fn shut_against_a_caller() {
    for call in CALLERS {
        model(3, move |_, wheel| {
            let table = Table::with(0);
            let dispatcher = table.dispatcher(wheel);
            let other = dispatcher.clone();
            let caller = thread::spawn(move || call(&other, Step::Pause(true)).err());
            dispatcher.shut();
            assert_eq!(Arc::strong_count(&table.0), 1);
            let refusal = table.pauses().is_empty().then_some(QueueError::Closed);
            assert_eq!(caller.join().unwrap(), refusal);
        });
    }
}

/// The message is leased only if its caller is told so.
#[test]
fn shut_against_a_claim() {
    model(4, |_, wheel| {
        let table = Table::with(1);
        let dispatcher = table.dispatcher(wheel);
        let ticket = started(&dispatcher, CLAIM, Waker::noop());
        dispatcher.shut();
        let fate = if ticket.wait().is_ok() { Fate::Leased } else { Fate::Waiting };
        assert_eq!(table.fates(), [fate]);
    });
}

/// Its caller could settle nothing.
#[test]
fn a_claim_that_shut_itself_runs_is_released() {
    model(4, |_, wheel| {
        let table = Table::with(1);
        let dispatcher = table.dispatcher(wheel);
        unexplored(thread::yield_now);
        let ticket = Ticket::new(&dispatcher, CLAIM);
        dispatcher.shut();
        assert_eq!(
            (ticket.wait().err(), table.fates()),
            (Some(QueueError::Closed), vec![Fate::Waiting])
        );
    });
}

#[test]
fn shut_against_the_release_of_a_dropped_claim() {
    model(4, |_, wheel| {
        let table = Table::with(1);
        let dispatcher = table.dispatcher(wheel);
        drop(started(&dispatcher, CLAIM, Waker::noop()));
        dispatcher.shut();
        assert_eq!(table.fates(), [Fate::Waiting]);
    });
}

/// Their steps may share a round, which leaves one to come again, or take a lane each.
#[test]
fn the_callers_of_two_queues() {
    for call in CALLERS {
        model(2, move |_, wheel| {
            let table = Table::with(0);
            let [first, second] = table.desks(wheel);
            let ticket = Ticket::new(&first, Step::Pause(true));
            call(&second, Step::Pause(true)).unwrap();
            ticket.wait().unwrap();
            assert_eq!(table.pauses(), [true, true]);
            unexplored(|| [first, second].iter().for_each(|desk| desk.shut()));
        });
    }
}

/// The one that is shut may have the other's step in its round, or be in the other's.
#[test]
fn shut_against_a_caller_of_another_queue() {
    model(2, |_, wheel| {
        let table = Table::with(0);
        let [first, second] = table.desks(wheel);
        let _ticket = Ticket::new(&first, Step::Pause(true));
        // The store may start a thread for each lane, which leaves loom none for a caller.
        let other = Ticket::new(&second, Step::Pause(false));
        second.run_elsewhere(None);
        first.shut();
        assert!(table.pauses().contains(&true));
        block_on(poll_fn(|cx| other.poll(cx))).unwrap();
        unexplored(|| second.shut());
    });
}

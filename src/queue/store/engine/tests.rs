//! How much one step does. A public call repeats its steps, so it cannot show that.

use std::sync::Arc;
use std::time::Duration;

use crate::queue::rules::life::{Event, TIME_TO_PLAN};
use crate::queue::store::{Act, Answer, SLICE, Step, Target};
use crate::queue::types::{Contents, MAX_BATCH};
use crate::queue::{DelayQueue, Limit, Message, Recurrence};
use crate::{ManualClock, Wheel};

const SECOND: Duration = Duration::from_secs(1);
const SHUT: Limit = Limit::new().at_once(0);

/// A queue in memory that keeps no dead letter, and whose payloads are counted.
struct Rig {
    clock: ManualClock,
    queue: DelayQueue<Arc<()>>,
    count: Arc<()>,
}

impl Rig {
    fn new() -> Self {
        let clock = ManualClock::new();
        let wheel = Wheel::builder().clock(&clock).workers(1).build().unwrap();
        Self {
            clock,
            queue: DelayQueue::builder(&wheel).max_dead(0).in_memory(),
            count: Arc::default(),
        }
    }

    fn send(&self, count: usize, set: impl Fn(Message<Arc<()>>, usize) -> Message<Arc<()>>) {
        let messages = (0..count).map(|n| set(Message::new(self.count.clone()), n));
        assert!(self.queue.send_batch(messages).iter().all(Result::is_ok));
    }

    fn live(&self) -> usize {
        Arc::strong_count(&self.count) - 1
    }

    fn step(&self, step: Step) -> Answer<Contents<Arc<()>>> {
        self.queue.hub().store.submit(step).wait().unwrap()
    }

    /// Makes one claim, which must find nothing and ask for another at once.
    #[track_caller]
    fn claim_a_slice(&self) {
        let Answer::Found(look) = self.step(Step::Claim { max: 1 }) else { panic!("no look") };
        assert_eq!((look.found.len(), look.next.wait), (0, Duration::ZERO));
    }
}

#[test]
fn a_claim_parks_one_batch() {
    let rig = Rig::new();
    rig.queue.limit_groups(SHUT).unwrap();
    rig.send(2 * MAX_BATCH, |message, _| message.group("a"));
    rig.claim_a_slice();
    assert_eq!(rig.queue.stats().unwrap().held, MAX_BATCH as u64);
}

#[test]
fn a_claim_catches_up_on_one_slice_of_expiries_and_passes_over_another() {
    for (is_grouped, is_parked) in [(false, false), (true, false), (true, true)] {
        let rig = Rig::new();
        rig.send(5 * SLICE, |message, _| {
            if is_grouped { message.group("a") } else { message }.time_to_live(SECOND)
        });
        if is_parked {
            rig.queue.limit_groups(SHUT).unwrap();
            assert!(rig.queue.try_recv().unwrap().is_none());
            rig.queue.limit_groups(Limit::new()).unwrap();
        }
        rig.clock.advance(SECOND);
        rig.claim_a_slice();
        assert_eq!(rig.live(), 3 * SLICE, "grouped: {is_grouped}, parked: {is_parked}");
    }
}

#[test]
fn a_claim_forgets_about_one_batch_of_groups() {
    let rig = Rig::new();
    rig.queue.limit_groups(Limit::new().rate(1, SECOND)).unwrap();
    rig.send(MAX_BATCH + 2 * SLICE, |message, n| message.group(n.to_string()));
    while let Some(delivery) = rig.queue.try_recv().unwrap() {
        delivery.ack().unwrap();
    }
    rig.clock.advance(SECOND);
    rig.claim_a_slice();
    let Answer::Groups(left, _) = rig.step(Step::Groups { after: None, limit: MAX_BATCH }) else {
        panic!("no groups")
    };
    assert!((1..2 * SLICE).contains(&left.len()), "{}", left.len());
}

#[test]
fn one_receiver_at_a_time_is_asked_to_plan_an_occurrence() {
    let rig = Rig::new();
    let hourly = Recurrence::every(3600 * SECOND).first_after(Duration::ZERO);
    let id = rig.queue.recur("k", Arc::default(), hourly).unwrap();
    rig.step(Step::Act(Act::new(Target::Id(id), Event::Skip)));
    let is_asked = || matches!(rig.step(Step::Claim { max: 1 }), Answer::Found(look) if look.unplanned.len() == 1);
    assert_eq!([is_asked(), is_asked()], [true, false]);
    rig.clock.advance(TIME_TO_PLAN);
    assert!(is_asked());
}

#[test]
fn a_consumer_that_falls_silent_is_listed_for_a_minute_and_a_half() {
    let rig = Rig::new();
    rig.step(Step::Attend { id: 1, concurrency: Some(1) });
    rig.clock.advance(90 * SECOND);
    assert_eq!(rig.queue.consumers().unwrap().len(), 1);
    rig.clock.advance(SECOND);
    assert_eq!(rig.queue.consumers().unwrap(), []);
}

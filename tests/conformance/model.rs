//! Random calls on a queue and on a plain list of messages, which must agree after each.
//!
//! The list delivers a message only when it is due, only when it is not leased, and until it is
//! settled; so agreement shows that none is early, leased twice at once, or lost.

use std::cell::Cell;
use std::time::SystemTime;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use tickwheel::queue::{DeadReason, MessageId, Outcome, Overflow, QueueError};

use super::*;

testkit::on_stored_queues!(queues_in_one_store_agree_with_a_plain_model);

fn queues_in_one_store_agree_with_a_plain_model(site: &Site) {
    check(25, || site.clone());
}

#[test]
fn memory_agrees_with_a_plain_model() {
    check(400, Site::memory);
}

#[cfg(feature = "sqlite")]
#[test]
fn a_new_file_agrees_with_a_plain_model() {
    check(80, Site::sqlite);
}

const LEASE: u64 = 40;
const LADDER: [u64; 2] = [0, 25];
const MAX_LEN: usize = 8;

/// Times are in milliseconds; an index picks among the ids or deliveries so far.
#[derive(Clone, Debug)]
enum Call {
    Send { delay: u64, key: Option<u8>, time_to_live: Option<u64>, replace: bool },
    Cancel(usize),
    Reschedule(usize, u64),
    Recv,
    Ack(usize),
    Retry(usize, Option<u64>),
    Reject(usize),
    Extend(usize, u64),
    Resend(usize),
    Purge,
    Pass(u64),
}

fn call() -> impl Strategy<Value = Call> {
    // Multiples of five make ties common.
    let time = || prop_oneof![2 => Just(0), 6 => (0..14u64).prop_map(|n| n * 5), 1 => 0..5000u64];
    let (index, maybe) = (|| 0..6usize, proptest::option::of);
    let send = (time(), proptest::option::of(0..4u8), maybe(time()), any::<bool>());
    prop_oneof![
        24 => send.prop_map(|(delay, key, time_to_live, replace)| {
            Call::Send { delay, key, time_to_live, replace }
        }),
        3 => index().prop_map(Call::Cancel),
        6 => (index(), time()).prop_map(|(index, delay)| Call::Reschedule(index, delay)),
        20 => Just(Call::Recv),
        4 => index().prop_map(Call::Ack),
        8 => (index(), maybe(time())).prop_map(|(index, wait)| Call::Retry(index, wait)),
        2 => index().prop_map(Call::Reject),
        3 => (index(), time()).prop_map(|(index, lease)| Call::Extend(index, lease)),
        4 => index().prop_map(Call::Resend),
        1 => Just(Call::Purge),
        14 => time().prop_map(Call::Pass),
    ]
}

#[derive(Clone, Debug)]
struct Item {
    id: MessageId,
    payload: String,
    key: Option<u8>,
    due: u64,
    time_to_live: Option<u64>,
    expires: u64,
    attempts: u32,
    leased_until: Option<u64>,
}

impl Item {
    fn set_due(&mut self, due: u64) {
        self.due = due;
        self.expires = self.time_to_live.map_or(u64::MAX, |span| due + span);
    }
}

#[derive(Default)]
struct Model {
    now: u64,
    evicts: bool,
    /// In the order of sending.
    live: Vec<Item>,
    dead: Vec<(Item, DeadReason, u64)>,
}

impl Model {
    fn find(&self, wanted: impl Fn(&Item) -> bool) -> Option<usize> {
        self.live.iter().position(wanted)
    }

    fn bury(&mut self, index: usize, reason: DeadReason, time: u64) {
        self.dead.push((self.live.remove(index), reason, time));
    }

    fn fail(&mut self, index: usize, wait: Option<u64>, time: u64) {
        let item = &mut self.live[index];
        let Some(&step) = LADDER.get(item.attempts as usize - 1) else {
            return self.bury(index, DeadReason::OutOfAttempts, time);
        };
        (item.due, item.leased_until) = (time + wait.unwrap_or(step), None);
        item.expires = item.expires.max(time);
    }

    fn catch_up(&mut self) {
        while let Some(index) =
            self.find(|item| item.leased_until.unwrap_or(item.expires) <= self.now)
        {
            match self.live[index].leased_until {
                Some(end) => self.fail(index, None, end),
                None => self.bury(index, DeadReason::Expired, self.live[index].expires),
            }
        }
    }

    /// Makes room for a new message, and returns the one that it replaces.
    fn admit(&mut self, key: Option<u8>, replace: bool) -> Result<Option<MessageId>, QueueError> {
        if let Some(index) = self.find(|item| key.is_some() && item.key == key) {
            let Item { id, leased_until, .. } = self.live[index];
            return match (replace, leased_until) {
                (false, _) => Err(QueueError::Duplicate(id)),
                (true, Some(_)) => Err(QueueError::InFlight(id)),
                (true, None) => Ok(Some(self.live.remove(index).id)),
            };
        }
        if self.live.len() == MAX_LEN {
            let oldest = self.find(|item| self.evicts && item.leased_until.is_none());
            self.bury(oldest.ok_or(QueueError::Full)?, DeadReason::OverLength, self.now);
        }
        Ok(None)
    }

    fn add(&mut self, item: Item, delay: u64) {
        let mut item = Item { attempts: 0, leased_until: None, ..item };
        item.set_due(self.now + delay);
        self.live.push(item);
    }

    fn change(&mut self, id: MessageId, change: impl FnOnce(&mut Self, usize)) -> Outcome {
        match self.find(|item| item.id == id) {
            None => Outcome::Unknown,
            Some(index) if self.live[index].leased_until.is_some() => Outcome::InFlight,
            Some(index) => {
                change(self, index);
                Outcome::Done
            }
        }
    }

    fn settle(
        &mut self,
        delivery: &Delivery<String>,
        change: impl FnOnce(&mut Self, usize),
    ) -> Result<(), QueueError> {
        let receipt = (delivery.id(), delivery.attempt());
        let held =
            self.find(|item| (item.id, item.attempts) == receipt && item.leased_until.is_some());
        held.map(|index| change(self, index)).ok_or(QueueError::LeaseLost)
    }

    fn waiting(&self) -> Vec<&Item> {
        let mut waiting =
            Vec::from_iter(self.live.iter().filter(|item| item.leased_until.is_none()));
        waiting.sort_by_key(|item| item.due);
        waiting
    }
}

struct Run<'a> {
    site: &'a Site,
    queue: Queue,
    start: SystemTime,
    model: Model,
    ids: Vec<MessageId>,
    held: Vec<Delivery<String>>,
}

fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

impl Run<'_> {
    /// Returns `None` if the call has no id or delivery to act on.
    fn call(&mut self, call: Call) -> Option<()> {
        let Self { queue, model, ids, held, .. } = self;
        let now = model.now;
        let mut pick = |back: usize| held.len().checked_sub(back % 3 + 1).map(|at| held.remove(at));
        match call {
            Call::Send { delay, key, time_to_live, replace } => {
                let payload = ids.len().to_string();
                let mut new = message(&payload).after(millis(delay));
                if let Some(key) = key {
                    new = new.key(key.to_string());
                }
                if let Some(span) = time_to_live {
                    new = new.time_to_live(millis(span));
                }
                let sent = match replace {
                    true => queue.replace(new).map(|sent| (sent.id, sent.previous)),
                    false => queue.send(new).map(|id| (id, None)),
                };
                let sent = sent.map_err(QueueError::from);
                assert_eq!(sent.clone().map(|(_, previous)| previous), model.admit(key, replace));
                let (id, due, expires, attempts, leased_until) = (sent.ok()?.0, 0, 0, 0, None);
                let item =
                    Item { id, payload, key, due, time_to_live, expires, attempts, leased_until };
                model.add(item, delay);
                ids.push(id);
            }
            Call::Cancel(back) => {
                let id = *ids.iter().nth_back(back)?;
                let expected = model.change(id, |model, at| drop(model.live.remove(at)));
                assert_eq!(queue.cancel(id), Ok(expected));
            }
            Call::Reschedule(back, delay) => {
                let id = *ids.iter().nth_back(back)?;
                let expected = model.change(id, |model, at| model.live[at].set_due(now + delay));
                assert_eq!(queue.reschedule(id, millis(delay)), Ok(expected));
            }
            Call::Recv => {
                let delivery = queue.try_recv().unwrap();
                let first =
                    model.waiting().first().filter(|item| item.due <= now).map(|item| item.id);
                assert_eq!(delivery.as_ref().map(Delivery::id), first);
                let delivery = delivery?;
                let item = model.live.iter_mut().find(|item| Some(item.id) == first)?;
                (item.attempts, item.leased_until) = (item.attempts + 1, Some(now + LEASE));
                assert_eq!(
                    (delivery.payload(), delivery.attempt()),
                    (&item.payload, item.attempts)
                );
                held.push(delivery);
            }
            Call::Ack(back) => {
                let delivery = pick(back)?;
                let expected = model.settle(&delivery, |model, at| drop(model.live.remove(at)));
                assert_eq!(delivery.ack(), expected);
            }
            Call::Retry(back, wait) => {
                let delivery = pick(back)?;
                let expected = model.settle(&delivery, |model, at| model.fail(at, wait, now));
                match wait {
                    Some(wait) => assert_eq!(delivery.retry_after(millis(wait)), expected),
                    None if back < 3 => assert_eq!(delivery.retry(), expected),
                    None => {
                        drop(delivery);
                        // A drop does not wait for a store, and the clock must not move before it is done.
                        queue.stats().unwrap();
                    }
                }
            }
            Call::Reject(back) => {
                let delivery = pick(back)?;
                let reject = |model: &mut Model, at| model.bury(at, DeadReason::Rejected, now);
                let expected = model.settle(&delivery, reject);
                assert_eq!(delivery.reject(), expected);
            }
            Call::Extend(back, lease) => {
                let delivery = held.iter().nth_back(back % 3)?;
                let expected = model.settle(delivery, |model, at| {
                    let end = &mut model.live[at].leased_until;
                    *end = Some(now + lease).max(*end);
                });
                assert_eq!(delivery.extend(millis(lease)), expected);
            }
            Call::Resend(at) => {
                let item = model.dead.get(at)?.0.clone();
                let sent = queue.resend_dead(item.id);
                assert_eq!(sent.clone().err(), model.admit(item.key, false).err());
                let id = sent.ok()?.expect("the letter is there");
                model.dead.remove(at);
                model.add(Item { id, ..item }, 0);
                ids.push(id);
            }
            Call::Purge => {
                assert_eq!(queue.purge(), Ok(model.waiting().len() as u64));
                model.live.retain(|item| item.leased_until.is_some());
            }
            Call::Pass(time) => {
                self.site.clock.jump(millis(time));
                model.now += time;
            }
        }
        Some(())
    }

    fn compare(&self) {
        let (model, queue, time) = (&self.model, &self.queue, |at| self.start + millis(at));
        let waiting = model.waiting();
        let ready = waiting.iter().filter(|item| item.due <= model.now).count();
        let leased = model.live.len() - waiting.len();
        let expected = [waiting.len() - ready, ready, leased, model.dead.len()];
        assert_eq!(counts(queue), expected.map(|count| count as u64));

        let listed = queue.list(None, 100).unwrap().items;
        assert_eq!(
            Vec::from_iter(listed.iter().map(|found| (found.id(), found.due(), found.attempts()))),
            Vec::from_iter(waiting.iter().map(|item| (item.id, time(item.due), item.attempts))),
        );

        // Letters that die in one millisecond may arrive in any order.
        let story = |letter: &DeadLetter<_>| (letter.id(), letter.reason(), letter.died_at());
        let mut letters = Vec::from_iter(dead(queue).iter().map(story));
        let mut expected =
            Vec::from_iter(model.dead.iter().map(|(item, why, at)| (item.id, *why, time(*at))));
        letters.sort_by_key(|&(id, ..)| id);
        expected.sort_by_key(|&(id, ..)| id);
        assert_eq!(letters, expected);
    }
}

/// Checks `cases` seeded runs, each on a new queue.
fn check(cases: u32, site: impl Fn() -> Site) {
    let case = Cell::new(0);
    let rng_seed = RngSeed::Fixed(5);
    let config = Config { cases, rng_seed, failure_persistence: None, ..Config::default() };
    // A comparison makes the store catch up, so some calls go without one.
    let calls = proptest::collection::vec((call(), any::<bool>()), 0..120);
    let result = TestRunner::new(config).run(&(any::<bool>(), calls), |(evicts, calls)| {
        let (site, name) = (&site(), case.replace(case.get() + 1).to_string());
        let overflow = if evicts { Overflow::DeadLetterOldest } else { Overflow::Refuse };
        let builder =
            site.builder().lease(millis(LEASE)).retry(Backoff::ladder(LADDER.map(millis)));
        let queue =
            site.try_open(builder.max_len(MAX_LEN as u64).overflow(overflow), &name).unwrap();
        let model = Model { evicts, ..Model::default() };
        let mut run =
            Run { site, queue, start: site.now(), model, ids: Vec::new(), held: Vec::new() };
        for (call, compare) in calls {
            run.call(call);
            run.model.catch_up();
            if compare {
                run.compare();
            }
        }
        run.compare();
        Ok(())
    });
    result.unwrap_or_else(|failure| panic!("{failure}"));
}

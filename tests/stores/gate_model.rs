//! Random calls on a queue with groups, chains and limits, beside a plain list of its messages.
//!
//! The list says which messages may be delivered, and leaves the choice to the store. So a run shows that no
//! limit or order is broken, and that nothing is held without a reason.

use std::collections::BTreeMap;

use fastrand::Rng;
use testkit::{MILLI, Task, message};
use tickwheel::queue::{Delivery, Limit, MessageId, Outcome};

use super::*;

testkit::on_every_store!(a_message_is_delivered_exactly_when_it_may_be);

const LEASE: u64 = 400;
const RETRY: u64 = 100;
/// The group `paced` may have one delivery in this time.
const GAP: u64 = 150;
const GROUPS: [&str; 4] = ["a", "b", "c", "paced"];

#[derive(Debug)]
struct Item {
    id: MessageId,
    group: Option<&'static str>,
    chain: Option<u8>,
    due: u64,
    was_delivered: bool,
    leased_until: Option<u64>,
}

#[derive(Debug, Default)]
struct Model {
    now: u64,
    /// In the order of sending.
    live: Vec<Item>,
    for_queue: Option<u32>,
    for_groups: Option<u32>,
    for_group: BTreeMap<&'static str, u32>,
    paced_until: u64,
}

impl Model {
    fn may_deliver(&self, item: &Item) -> bool {
        let has_place = |limit: Option<u32>, counts: &dyn Fn(&Item) -> bool| {
            let leases = self.live.iter().filter(|it| it.leased_until.is_some() && counts(it));
            limit.is_none_or(|limit| leases.count() < limit as usize)
        };
        let group_is_open = item.group.is_none_or(|group| match group {
            "paced" => self.paced_until <= self.now,
            _ => has_place(self.for_group.get(group).copied().or(self.for_groups), &|it| {
                it.group == item.group
            }),
        });
        let chain = self.live.iter().filter(|it| it.chain == item.chain);
        let first = chain.min_by_key(|it| (!it.was_delivered, it.due));
        item.leased_until.is_none()
            && item.due <= self.now
            && has_place(self.for_queue, &|_| true)
            && group_is_open
            && (item.chain.is_none() || first.is_some_and(|first| first.id == item.id))
    }

    fn has_any(&self) -> bool {
        self.live.iter().any(|item| self.may_deliver(item))
    }

    fn place(&self, id: MessageId) -> Option<usize> {
        self.live.iter().position(|item| item.id == id)
    }

    fn deliver(&mut self, id: MessageId) {
        let place = self.place(id).expect("it is live");
        assert!(self.may_deliver(&self.live[place]), "{id} is delivered in {self:#?}");
        let item = &mut self.live[place];
        (item.was_delivered, item.leased_until) = (true, Some(self.now + LEASE));
        if item.group == Some("paced") {
            self.paced_until = self.now + GAP;
        }
    }

    fn pass(&mut self, time: u64) {
        self.now += time;
        for item in &mut self.live {
            if let Some(end) = item.leased_until.take_if(|end| *end <= self.now) {
                item.due = end + RETRY;
            }
        }
    }
}

struct Run<'a> {
    site: &'a Site,
    queue: &'a Queue,
    random: Rng,
    model: Model,
    /// With the end of the lease.
    held: Vec<(Delivery<String>, u64)>,
}

impl Run<'_> {
    fn receive(&mut self) {
        if !self.model.has_any() {
            let found = self.queue.try_recv().unwrap();
            return assert!(found.is_none(), "{found:?} is delivered in {:#?}", self.model);
        }
        let first = self.queue.try_recv().unwrap();
        self.hold(vec![
            first.unwrap_or_else(|| panic!("nothing is delivered in {:#?}", self.model)),
        ]);
        if self.random.bool() && self.model.has_any() {
            let batch = Task::new(self.queue.recv_batch_async(self.random.usize(1..6))).finish();
            self.hold(batch.unwrap());
        }
    }

    fn hold(&mut self, batch: Vec<Delivery<String>>) {
        for delivery in batch {
            self.model.deliver(delivery.id());
            self.held.push((delivery, self.model.now + LEASE));
        }
    }

    /// Returns `None` if there is nothing to act on.
    fn change(&mut self) -> Option<()> {
        let Self { site, queue, random, model, held } = self;
        let time = [0, 0, 0, 50, 100, 250][random.usize(..6)];
        let (span, due) = (time as u32 * MILLI, model.now + time);
        match random.u8(..20) {
            0..8 => {
                let (group, chain) = (
                    GROUPS.get(random.usize(..5)).copied(),
                    Some(random.u8(..6)).filter(|&n| n < 3),
                );
                let mut new = message("").after(span);
                new = group.into_iter().fold(new, |new, group| new.group(group));
                new = chain.into_iter().fold(new, |new, chain| new.chain(chain.to_string()));
                let id = queue.send(new).unwrap();
                model.live.push(Item {
                    id,
                    group,
                    chain,
                    due,
                    was_delivered: false,
                    leased_until: None,
                });
            }
            action @ 8..14 => {
                let (delivery, end) = held.swap_remove(random.choice(0..held.len())?);
                let place = model.place(delivery.id()).filter(|_| end > model.now);
                let (result, due) = match action {
                    8 => (delivery.retry_after(span), Some(due)),
                    9 => (delivery.release(), place.map(|place| model.live[place].due)),
                    10 => (delivery.reject(), None),
                    _ => (delivery.ack(), None),
                };
                assert_eq!(result.is_ok(), place.is_some());
                match (&mut model.live[place?], due) {
                    (item, Some(due)) => (item.due, item.leased_until) = (due, None),
                    _ => _ = model.live.remove(place?),
                }
            }
            14 => {
                _ = queue.revoke(model.live.remove(random.choice(0..model.live.len())?).id).unwrap()
            }
            15 => {
                let place = random.choice(0..model.live.len())?;
                let item = &mut model.live[place];
                if queue.reschedule(item.id, span).unwrap() == Outcome::Done {
                    item.due = due;
                }
            }
            16 | 17 => {
                let places = Some(random.u32(..4)).filter(|&places| places < 3);
                let limit = |places: Option<u32>| {
                    places.map_or(Limit::new(), |places| Limit::new().at_once(places))
                };
                match GROUPS[..3].get(random.usize(..5)) {
                    Some(&group) => {
                        model.for_group.remove(group);
                        model.for_group.extend(places.map(|places| (group, places)));
                        queue.limit_group(group, limit(places))
                    }
                    None if random.bool() => {
                        model.for_groups = places;
                        queue.limit_groups(limit(places))
                    }
                    None => {
                        model.for_queue = places.map(|places| 2 * places + 1);
                        queue.limit(limit(model.for_queue))
                    }
                }
                .unwrap();
            }
            _ => {
                site.clock.advance(span);
                model.pass(time);
            }
        }
        Some(())
    }

    fn compare(&self) {
        let (model, stats) = (&self.model, self.queue.stats().unwrap());
        let count = |counts: &dyn Fn(&Item) -> bool| {
            model.live.iter().filter(|it| counts(it)).count() as u64
        };
        let (leased, due) = (
            count(&|it| it.leased_until.is_some()),
            count(&|it| it.leased_until.is_none() && it.due <= model.now),
        );
        assert_eq!(
            [stats.leased, stats.ready + stats.held, stats.delayed],
            [leased, due, count(&|_| true) - leased - due]
        );

        let listed = self.queue.list_groups(None, 10).unwrap().items;
        for group in GROUPS {
            let found = listed
                .iter()
                .find(|it| it.name == group)
                .map_or([0, 0], |it| [it.waiting, it.leased]);
            let expected = [false, true].map(|leased| {
                count(&|it| it.group == Some(group) && it.leased_until.is_some() == leased)
            });
            assert_eq!(found, expected, "{group} in {model:#?}");
        }
    }
}

fn a_message_is_delivered_exactly_when_it_may_be(site: &Site) {
    let seeds = std::env::var("MODEL_SEEDS")
        .map_or(if site.is_stored() { 5 } else { 100 }, |it| it.parse().unwrap());
    for seed in 0..seeds {
        let builder = site
            .builder()
            .lease(LEASE as u32 * MILLI)
            .retry(Backoff::ladder([RETRY as u32 * MILLI; 99]));
        let queue = &site.try_open(builder, &seed.to_string()).unwrap();
        queue.limit_group("paced", Limit::new().rate(1, GAP as u32 * MILLI)).unwrap();
        let mut run = Run {
            site,
            queue,
            random: Rng::with_seed(seed),
            model: Model::default(),
            held: Vec::new(),
        };
        for _ in 0..250 {
            match run.random.u8(..10) {
                0 => run.compare(),
                // One who already waits must be woken by whatever frees a message.
                1 | 2 if !run.model.has_any() => {
                    let receiver = Task::waiting(queue, queue.recv_async());
                    while !run.model.has_any() {
                        run.change();
                    }
                    run.hold(vec![receiver.finish().unwrap()]);
                }
                1..5 => run.receive(),
                _ => _ = run.change(),
            }
        }
    }
}

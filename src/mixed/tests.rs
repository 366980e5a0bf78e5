//! A `MixedWheel` against a sorted map, used as a shard uses it: by tags, with no type at hand.

use std::collections::BTreeMap;
use std::ops::Range;
use std::{iter, mem};

use super::{MixedWheel, Popped, Tagged};
use crate::raw::{Key, SPIKE};

type Wheel = MixedWheel<Tag>;

#[derive(Clone, Copy)]
struct Tag {
    remove: fn(&mut Wheel, Key) -> Option<u64>,
    take: fn(&mut Wheel, Popped) -> (u64, u64),
    park: fn(&mut Wheel, Popped) -> (Key, u64),
}

/// A number, `N` times over. Sizes differ so that pages do.
struct Value<const N: usize>([u64; N]);

impl<const N: usize> Tagged<Tag> for Value<N> {
    const TAG: Tag = Tag {
        remove: |wheel, key| wheel.remove::<Self>(key).map(|value| value.0[N - 1]),
        take: |wheel, popped| {
            let (deadline, value) = wheel.take::<Self>(popped);
            (deadline, value.0[N - 1])
        },
        park: |wheel, popped| {
            let (key, deadline, _) = wheel.park::<Self>(popped);
            (key, deadline)
        },
    };
}

const INSERTS: [fn(&mut Wheel, u64, u64) -> Key; 3] = [
    |wheel, deadline, id| wheel.insert(deadline, Value([id; 1])),
    |wheel, deadline, id| wheel.insert(deadline, Value([id; 5])),
    |wheel, deadline, id| wheel.insert(deadline, Value([id; 70])),
];

#[derive(Clone, Copy, PartialEq)]
enum Fate {
    /// By deadline, then by order of arrival.
    InLine((u64, u64)),
    Parked,
    Gone,
}

struct Pair {
    wheel: Wheel,
    rng: fastrand::Rng,
    now: u64,
    arrivals: u64,
    /// By id.
    timers: Vec<(Key, Fate)>,
    line: BTreeMap<(u64, u64), usize>,
}

impl Pair {
    fn deadline(&mut self) -> u64 {
        let span = self.rng.choice([3, 200, 700, 2_000, 10_000, 1 << 20]).unwrap();
        let overdue_by = if self.rng.u8(..8) == 0 { self.rng.u64(..300) } else { 0 };
        (self.now + self.rng.u64(..span)).saturating_sub(overdue_by)
    }

    fn join_line(&mut self, id: usize, deadline: u64) {
        self.arrivals += 1;
        self.line.insert((deadline, self.arrivals), id);
        self.timers[id].1 = Fate::InLine((deadline, self.arrivals));
    }

    /// Returns whether the timer was there.
    fn leave(&mut self, id: usize, fate: Fate) -> bool {
        let old = mem::replace(&mut self.timers[id].1, fate);
        if let Fate::InLine(position) = old {
            self.line.remove(&position);
        }
        old != Fate::Gone
    }

    /// A run: timers of several types, one after another, with one deadline.
    fn insert_run(&mut self, len: usize) {
        // At times an earlier run goes on.
        let earlier = self.rng.choice(self.line.keys()).filter(|_| self.rng.bool());
        let deadline = earlier.map(|&(deadline, _)| deadline).unwrap_or_else(|| self.deadline());
        for id in self.timers.len()..self.timers.len() + len {
            let key = self.rng.choice(INSERTS).unwrap()(&mut self.wheel, deadline, id as u64);
            self.timers.push((key, Fate::Gone));
            self.join_line(id, deadline);
        }
    }

    fn remove(&mut self, id: usize) {
        let key = self.timers[id].0;
        let removed = self.wheel.tag(key).and_then(|tag| (tag.remove)(&mut self.wheel, key));
        assert_eq!(removed, self.leave(id, Fate::Gone).then_some(id as u64));
    }

    fn reset(&mut self, id: usize) {
        let deadline = self.deadline();
        let is_there = self.leave(id, Fate::Gone);
        assert_eq!(self.wheel.reset_if(self.timers[id].0, deadline, |_| true), is_there);
        if is_there {
            self.join_line(id, deadline);
        }
    }

    fn advance_and_pop(&mut self, most: usize) {
        self.now = self.deadline().max(self.now);
        while self.wheel.layout().next_turn() <= self.now {
            self.wheel.advance_slice(self.now);
        }
        for _ in 0..most {
            let first = self.line.first_key_value().filter(|((due, _), _)| *due <= self.now);
            let Some((&(due, _), &id)) = first else {
                return assert!(self.wheel.pop_due(self.now).is_none());
            };
            assert_eq!(self.wheel.first_due(), Some((self.timers[id].0, due)));
            assert!(due == 0 || self.wheel.pop_due(due - 1).is_none());
            let (popped, tag) = self.wheel.pop_due(due).unwrap();
            if self.rng.u8(..50) == 0 {
                assert_eq!((tag.park)(&mut self.wheel, popped), (self.timers[id].0, due));
                self.leave(id, Fate::Parked);
            } else {
                assert_eq!((tag.take)(&mut self.wheel, popped), (due, id as u64));
                self.leave(id, Fate::Gone);
            }
        }
    }

    fn check(&mut self) {
        while self.wheel.take_spare().is_some() {}
        assert!(!self.wheel.has_spare());
        assert_eq!(self.wheel.pending(), self.line.len());
        // Seldom, because it finishes the work that was put off.
        if self.rng.u8(..10) == 0 {
            assert_eq!(self.wheel.earliest(), self.line.keys().next().map(|&(due, _)| due));
        }
        let to_come = self.line.keys().nth(self.wheel.layout().due_len());
        assert!(to_come.is_none_or(|&(deadline, _)| self.wheel.layout().floor() <= deadline));

        let mut listed: Vec<_> =
            (0..).map_while(|page| self.wheel.keys_of_page(page)).flatten().collect();
        listed.sort_by_key(|key| key.stamp);
        let there = self.timers.iter().filter(|(_, fate)| *fate != Fate::Gone);
        assert!(there.map(|&(key, _)| key).eq(listed));
    }
}

#[test]
fn matches_a_sorted_map() {
    for seed in 0..24 {
        let (wheel, rng) = (Wheel::new(), fastrand::Rng::with_seed(seed));
        let (timers, line) = Default::default();
        let mut pair = Pair { wheel, rng, now: 0, arrivals: 0, timers, line };
        pair.insert_run(1);
        for _ in 0..80 {
            let count = pair.rng.choice([1, 3, 40, 40, 100, 100, 700, 4_000]).unwrap();
            let end = pair.rng.usize(1..=pair.timers.len());
            // Neighbours, with gaps, so that runs are cut in the middle.
            let mut ids: Vec<_> = (end.saturating_sub(count)..end).collect();
            ids.retain(|_| pair.rng.u8(..16) > 0);
            match pair.rng.u8(..12) {
                0..4 => pair.insert_run(count),
                4..6 => ids.into_iter().for_each(|id| pair.remove(id)),
                6..8 => ids.into_iter().for_each(|id| pair.reset(id)),
                8 => (0..pair.timers.len()).for_each(|id| pair.remove(id)),
                _ => pair.advance_and_pop(count),
            }
            pair.check();
        }
    }
}

#[test]
fn a_key_gives_no_value_of_another_type() {
    let mut wheel = Wheel::new();
    let (small, large) = (wheel.insert(1, Value([7; 1])), wheel.insert(1, Value([8; 5])));
    assert!(wheel.remove::<Value<5>>(small).is_none());
    assert!(wheel.get_mut::<Value<1>>(large).is_none());
    assert_eq!(wheel.get_mut::<Value<5>>(large).map(|value| value.0), Some([8; 5]));
    assert_eq!(wheel.pending(), 2);
}

/// Pops what is due by `now`, and returns the ids.
fn drain(wheel: &mut Wheel, now: u64) -> Vec<u64> {
    while wheel.layout().next_turn() <= now {
        wheel.advance_slice(now);
    }
    iter::from_fn(|| wheel.pop_due(now).map(|(popped, tag)| (tag.take)(wheel, popped).1)).collect()
}

fn insert_all(wheel: &mut Wheel, deadline: u64, ids: Range<u64>) -> Vec<Key> {
    ids.map(|id| wheel.insert(deadline, Value([id]))).collect()
}

#[test]
fn an_overdue_timer_goes_before_the_front_wherever_it_stands() {
    for count in [1, 32, 40] {
        let mut wheel = Wheel::new();
        let keys = insert_all(&mut wheel, 10, 100..200);
        wheel.advance_slice(10);
        let (popped, tag) = wheel.pop_due(10).unwrap();
        assert_eq!((tag.take)(&mut wheel, popped), (10, 100));
        // No bucket is left, so the next timers start in the near list.
        assert!(keys[5..].iter().all(|&key| (tag.remove)(&mut wheel, key).is_some()));
        insert_all(&mut wheel, 5, 0..count);
        // After 32 timers, this one spills the list.
        wheel.insert(20, Value([0]));
        assert!(drain(&mut wheel, 10).into_iter().eq((0..count).chain(101..105)));
    }
}

#[test]
fn an_overdue_timer_goes_before_the_front_though_nothing_else_has_come() {
    let mut wheel = Wheel::new();
    insert_all(&mut wheel, 10, 1..100);
    wheel.advance_slice(10);
    let (popped, tag) = wheel.pop_due(10).unwrap();
    assert_eq!((tag.take)(&mut wheel, popped), (10, 1));
    wheel.insert(5, Value([1]));
    assert!(drain(&mut wheel, 10).into_iter().eq(1..100));
}

#[test]
fn a_run_does_not_outlast_the_opening_of_the_intake() {
    let mut wheel = Wheel::new();
    // Too many for an intake, so the far timers make a run.
    let crowd = insert_all(&mut wheel, 10, 0..2_000);
    insert_all(&mut wheel, 5_000, 0..100);
    crowd.into_iter().for_each(|key| _ = wheel.remove::<Value<1>>(key));
    insert_all(&mut wheel, 6_000, 0..40);
    // They fill the intake, have to help empty it, and so close it again.
    insert_all(&mut wheel, 5_000, 100..5_000);
    assert!(drain(&mut wheel, 5_000).into_iter().eq(0..5_000));
}

#[test]
fn the_intake_is_sorted_a_slice_at_a_time_and_before_its_gate() {
    let mut wheel = Wheel::new();
    insert_all(&mut wheel, 100_000, 0..3_000);
    let mut turns = Vec::new();
    while wheel.layout().next_turn() < 2_000 {
        turns.push(wheel.layout().next_turn());
        wheel.advance_slice(wheel.layout().next_turn());
    }
    assert!(turns.into_iter().eq(512..518));
}

#[test]
fn a_run_that_goes_on_behind_a_later_timer_is_still_the_earliest() {
    let mut wheel = Wheel::new();
    let first = insert_all(&mut wheel, 200, 0..100);
    insert_all(&mut wheel, 201, 0..1);
    let second = insert_all(&mut wheel, 200, 0..100);
    first.iter().chain(&second[..50]).for_each(|&key| _ = wheel.remove::<Value<1>>(key));
    assert_eq!(wheel.earliest(), Some(200));
}

#[test]
fn a_stale_key_finds_nothing_in_a_slot_that_was_taken_again() {
    let mut wheel = Wheel::new();
    let stale = wheel.insert(1, Value([7]));
    assert!(wheel.remove::<Value<1>>(stale).is_some());
    let new = wheel.insert(2, Value([8]));
    assert_eq!(new.index, stale.index);
    assert!(wheel.header(stale).is_none() && wheel.get_mut::<Value<1>>(stale).is_none());
    assert_eq!(wheel.header(new).map(|header| header.deadline), Some(2));
}

#[test]
fn only_a_spike_makes_an_empty_wheel_start_afresh() {
    for (count, starts_afresh) in [(SPIKE as u64, false), (SPIKE as u64 + 1, true)] {
        let mut wheel = Wheel::new();
        insert_all(&mut wheel, 10, 0..count);
        assert_eq!(drain(&mut wheel, 10).len() as u64, count);
        assert_eq!(wheel.has_spare(), starts_afresh);
    }
}

#[test]
fn starting_afresh_keeps_the_time_and_the_count_of_those_that_fell_due() {
    let mut wheel = Wheel::new();
    wheel.advance_slice(10);
    for key in insert_all(&mut wheel, 10, 0..3_000) {
        wheel.remove::<Value<1>>(key);
    }
    assert!(wheel.take_spare().is_some() && wheel.keys_of_page(0).is_none());
    assert_eq!((wheel.layout().reached(), wheel.layout().unreported_arrivals()), (10, 3_000));
}

#[test]
fn thin_pages_of_timers_and_of_chunks_are_spare_while_a_timer_is_left() {
    let mut wheel = Wheel::new();
    let keys = insert_all(&mut wheel, 500, 0..100_000);
    assert!(!wheel.has_spare());
    keys[1..].iter().for_each(|&key| _ = wheel.remove::<Value<1>>(key));
    assert!(wheel.racks.has_spare() && wheel.layout().has_spare());
    while wheel.racks.take_spare().is_some() {}
    assert!(wheel.has_spare());
    while wheel.take_spare().is_some() {}
    assert!(!wheel.has_spare());
    assert_eq!(drain(&mut wheel, 500), [0]);
}

#[test]
fn a_crowded_run_is_cascaded_early() {
    for (count, first_turn) in [(200, 640), (300, 576)] {
        let mut wheel = Wheel::new();
        insert_all(&mut wheel, 640, 0..count);
        assert_eq!(wheel.layout().next_turn(), first_turn);
    }
}

#[test]
fn only_a_wheel_that_is_busy_but_not_large_opens_its_intake() {
    for (near, far, opens) in [(0, 40, false), (0, 100, true), (2_000, 100, false)] {
        let mut wheel = Wheel::new();
        insert_all(&mut wheel, 1_000, 0..near);
        insert_all(&mut wheel, 5_000, 0..far);
        assert_eq!(wheel.layout().next_turn() == 512, opens, "{near} and {far}");
    }
}

#[test]
fn newcomers_empty_an_intake_that_has_grown_long() {
    let mut wheel = Wheel::new();
    insert_all(&mut wheel, 100_000, 0..5_000);
    assert!(wheel.layout().next_turn() > 1_024);
}

//! `RawWheel` against a sorted map, with every invariant checked after every step.

use std::cell::Cell;
use std::collections::{BTreeMap, HashMap, HashSet};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::bucket::{Bucket, Chunk, Spot};
use super::layout::CROWDED;
use super::levels::{BucketId, Level};
use super::near::FEW;
use super::*;

/// The most timers that one step may move.
const STEP_BOUND: usize = SLICE + CHUNK_LEN - 1;

/// A wheel whose values are the order in which its timers were last linked, beside the model.
#[derive(Default)]
struct Pair {
    wheel: RawWheel<u64>,
    sorted: BTreeMap<(u64, u64), Key>,
    live: HashMap<Key, (u64, u64)>,
    issued: Vec<Key>,
    order: u64,
}

impl Pair {
    fn remember(&mut self, key: Key, deadline: u64) {
        self.sorted.insert((deadline, self.order), key);
        assert_eq!(self.live.insert(key, (deadline, self.order)), None);
        self.order += 1;
    }

    fn forget(&mut self, key: Key) -> Option<u64> {
        let position = self.live.remove(&key)?;
        self.sorted.remove(&position);
        Some(position.1)
    }

    fn insert(&mut self, deadline: u64) {
        let key = self.wheel.insert(deadline, self.order);
        self.issued.push(key);
        self.remember(key, deadline);
    }

    fn remove(&mut self, key: Key) {
        assert_eq!(self.wheel.deadline(key), self.live.get(&key).map(|at| at.0));
        assert_eq!(self.wheel.get(key), self.live.get(&key).map(|at| &at.1));
        assert_eq!(self.wheel.remove(key), self.forget(key));
    }

    fn reset(&mut self, key: Key, deadline: u64) {
        let live = self.forget(key).is_some();
        assert_eq!(self.wheel.reset(key, deadline), live);
        assert_eq!(self.wheel.get_mut(key).map(|order| *order = self.order).is_some(), live);
        if live {
            self.remember(key, deadline);
        }
    }

    fn pop(&mut self) -> bool {
        let first = self.sorted.iter().next().filter(|(at, _)| at.0 <= self.wheel.now());
        let expected = first.map(|(&(deadline, order), &key)| (key, deadline, order));
        assert_eq!(self.wheel.peek().map(|(key, at, &order)| (key, at, order)), expected);
        let order = expected.and_then(|(key, ..)| self.forget(key));
        if self.sorted.len() % 2 == 0 {
            assert_eq!(self.wheel.pop(), order);
        } else {
            assert_eq!(self.wheel.pop_entry(), expected);
        }
        expected.is_some()
    }

    fn pick(&self, choice: usize) -> Option<Key> {
        self.issued.get(choice % self.issued.len().max(1)).copied()
    }

    fn apply(&mut self, step: Step) {
        let now = self.wheel.now();
        match step {
            Step::Insert(offset) => self.insert(now.saturating_add_signed(offset)),
            Step::InsertAt(deadline) => self.insert(deadline),
            Step::Crowd { offset, spread, count } => (0..count).for_each(|n| {
                self.insert(now.saturating_add_signed(offset).saturating_add(n * 7 % spread));
            }),
            Step::Twin(choice) => {
                if let Some(deadline) = self.pick(choice).and_then(|key| self.wheel.deadline(key)) {
                    self.insert(deadline);
                }
            }
            Step::Remove { from, count } => {
                let keys: Vec<_> = (from..from + count).filter_map(|n| self.pick(n)).collect();
                keys.into_iter().for_each(|key| self.remove(key));
            }
            Step::Reset(choice, offset) => {
                if let Some(key) = self.pick(choice) {
                    self.reset(key, now.saturating_add_signed(offset));
                }
            }
            Step::Advance(offset) => {
                let to = now.saturating_add_signed(offset);
                self.wheel.advance(to);
                assert_eq!(self.wheel.now(), now.max(to));
            }
            Step::Wake => {
                let before = self.wheel.layout.moved;
                self.wheel.advance(self.wheel.next_wake().unwrap_or(now));
                assert!(self.wheel.layout.moved - before <= STEP_BOUND);
            }
            Step::Pop(count) => _ = (0..count).all(|_| self.pop()),
            Step::Shrink => self.wheel.shrink_to_fit(),
            Step::Release => while self.wheel.take_spare().is_some() {},
            Step::Clear => {
                self.wheel.clear();
                self.sorted.clear();
                self.live.clear();
            }
        }
    }

    fn check(&self) {
        let wheel = &self.wheel;
        assert_eq!(wheel.len(), self.sorted.len());
        assert_eq!(wheel.iter().count(), wheel.len());
        assert!(wheel.iter().all(|(key, deadline, &order)| self.live[&key] == (deadline, order)));
        let needed = self.sorted.keys().next().map(|at| at.0.max(wheel.now()));
        assert_eq!(wheel.next_wake().is_some(), needed.is_some());
        assert!(wheel.next_wake() <= needed, "next_wake is too late");
        assert!(wheel.next_wake().is_none_or(|wake| wake >= wheel.now()));
        let first = self.sorted.iter().next().map(|((at, order), &key)| (key, *at, order));
        assert_eq!(wheel.earliest(), first);
        let waiting = self.sorted.keys().find(|at| at.0 > wheel.layout.cursor);
        assert!(waiting.is_none_or(|at| wheel.layout.floor() <= at.0), "the floor is too high");
        let mut wheel = wheel.clone();
        wheel.layout.flush_vacated();
        check_structure(&wheel);
    }
}

fn check_structure(wheel: &RawWheel<u64>) {
    let (now, layout) = (wheel.now(), &wheel.layout);
    assert!(layout.cursor <= now);
    let (mut timers, mut chunks) = (0, HashSet::new());
    let mut walk = |bucket: &Bucket, place: &dyn Fn(Spot) -> Place| -> Vec<(u64, u64)> {
        let entries = bucket.walk(&layout.chunks).into_iter().map(|(spot, index)| {
            let timer = &wheel.timers[index];
            // A timer that is reached keeps the id of the bucket that it came in.
            let stored = match timer.header.place {
                Place::Level(_, spot) if timer.header.deadline <= layout.cursor => {
                    Place::Level(BucketId::ANY, spot)
                }
                other => other,
            };
            assert_eq!(stored, place(spot));
            assert!(timer.header.deadline >= bucket.earliest());
            timers += 1;
            chunks.insert(spot.chunk);
            (timer.header.deadline, timer.value)
        });
        entries.collect()
    };

    let near: Vec<_> = (0..).map_while(|position| layout.near.get(position)).collect();
    assert!(near.is_sorted_by_key(|&(deadline, index)| (deadline, wheel.timers[index].value)));
    assert!(near.len() <= CROWDED + FEW && near.iter().all(|at| at.0 <= layout.near.horizon));
    assert!(near.iter().all(|&(_, index)| wheel.timers[index].header.place == Place::Near));
    let within_horizon = wheel.iter().filter(|&(_, at, _)| at <= layout.near.horizon);
    assert!(near.is_empty() || within_horizon.count() == near.len());
    assert!(near.iter().all(|at| at.0 <= layout.cursor || layout.wake <= at.0));
    let mut due = near.iter().filter(|at| at.0 <= layout.cursor).count();

    let reached = walk(&layout.reached, &|spot| Place::Level(BucketId::ANY, spot));
    assert!(reached.is_sorted() && reached.iter().all(|at| at.0 <= layout.cursor));
    due += reached.len();
    for (&deadline, bucket) in &layout.overdue.0 {
        let found = walk(bucket, &Place::Overdue);
        assert!(deadline < layout.cursor && !found.is_empty() && found.is_sorted());
        assert!(found.iter().all(|at| at.0 == deadline));
        due += found.len();
    }
    assert_eq!(wheel.due_len(), due);

    let mut lowest_first = Vec::new();
    for (level, start, bucket) in layout.levels.walk().into_iter().rev() {
        let found = walk(bucket, &|spot| Place::Level(level.bucket_id(start), spot));
        assert!(start > layout.cursor && (start - layout.cursor) / level.span() < 128);
        assert!(found.iter().all(|at| level.start(at.0) == start && layout.wake <= at.0));
        if level > Level::LOWEST && found.len() > CROWDED && layout.cursor == now {
            let early = (start - level.span()).max(layout.cursor + 1);
            assert!(layout.wake <= early, "a crowded bucket would be cascaded late");
        }
        assert!(level == Level::LOWEST || layout.calm <= start);
        lowest_first.extend(found);
    }
    lowest_first.sort_by_key(|at| at.0);
    assert!(lowest_first.is_sorted(), "equal deadlines have changed places");
    assert_eq!((timers + near.len(), chunks.len()), (wheel.len(), layout.chunks.len()));
}

#[derive(Clone, Copy, Debug)]
enum Step {
    Insert(i64),
    InsertAt(u64),
    Crowd { offset: i64, spread: u64, count: u64 },
    Twin(usize),
    Remove { from: usize, count: usize },
    Reset(usize, i64),
    Advance(i64),
    Wake,
    Pop(usize),
    Shrink,
    Release,
    Clear,
}

fn offset() -> impl Strategy<Value = i64> {
    prop_oneof![
        3 => -3..70_i64,
        3 => 0..10_000_i64,
        2 => (0..5_u32, 1..3_i64, -2..3_i64).prop_map(|(level, laps, by)| (laps << (6 * level)) + by),
        1 => (0..63_u32, any::<i64>()).prop_map(|(shift, bits)| bits >> shift),
    ]
}

fn boundary() -> impl Strategy<Value = u64> {
    let edges = prop_oneof![(0..11_u32).prop_map(|level| 1_u64 << (6 * level)), Just(u64::MAX)];
    let before = prop_oneof![0..3_u64, 0..200_u64, 0..20_000_u64];
    (edges, before).prop_map(|(edge, before)| edge.saturating_sub(before))
}

fn step() -> impl Strategy<Value = Step> {
    let choice = || 0..100_000_usize;
    let spread = prop_oneof![1..4_u64, 1..5_000_u64];
    prop_oneof![
        20 => offset().prop_map(Step::Insert),
        4 => boundary().prop_map(Step::InsertAt),
        4 => (offset(), spread, prop_oneof![20..70_u64, 245..265_u64, 500..1_300_u64])
            .prop_map(|(offset, spread, count)| Step::Crowd { offset, spread, count }),
        12 => choice().prop_map(Step::Twin),
        10 => (choice(), prop_oneof![1..3_usize, 1..1_200_usize])
            .prop_map(|(from, count)| Step::Remove { from, count }),
        8 => (choice(), offset()).prop_map(|(choice, offset)| Step::Reset(choice, offset)),
        10 => offset().prop_map(Step::Advance),
        20 => Just(Step::Wake),
        14 => prop_oneof![1..3_usize, Just(usize::MAX)].prop_map(Step::Pop),
        1 => Just(Step::Shrink),
        2 => Just(Step::Release),
        1 => Just(Step::Clear),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn matches_a_sorted_map(start in boundary(), steps in prop::collection::vec(step(), 1..80)) {
        let mut pair = Pair::default();
        pair.wheel.advance(start);
        for step in steps {
            pair.apply(step);
            pair.check();
        }
        while !pair.sorted.is_empty() {
            pair.apply(Step::Wake);
            pair.apply(Step::Pop(usize::MAX));
        }
        pair.check();
    }
}

/// Empties a wheel, and returns the most timers moved by one step with its pops, and the steps.
fn drain(wheel: &mut RawWheel<u64>, next: impl Fn(&RawWheel<u64>) -> u64) -> (usize, usize) {
    let (mut worst, mut steps) = (0, 0);
    while !wheel.is_empty() {
        let (before, now) = (wheel.layout.moved, next(wheel));
        wheel.advance(now);
        while let Some(deadline) = wheel.pop() {
            assert_eq!(deadline, now);
        }
        (worst, steps) = (worst.max(wheel.layout.moved - before), steps + 1);
    }
    (worst, steps)
}

fn filled(count: u64, from: u64, spread: u64) -> RawWheel<u64> {
    let mut wheel = RawWheel::new();
    for deadline in (0..count).map(|n| from + n * 7_919 % spread) {
        wheel.insert(deadline, deadline);
    }
    wheel.layout.moved = 0;
    wheel
}

fn by_wake(wheel: &RawWheel<u64>) -> u64 {
    wheel.next_wake().unwrap()
}

fn by_tick(wheel: &RawWheel<u64>) -> u64 {
    wheel.now() + 1
}

#[test]
fn no_step_moves_more_than_a_slice_however_many_are_pending() {
    for count in [1_000, 200_000] {
        for (from, spread) in [(1 << 18, 1), (1 << 18, 60_000), (300_001, 100), (1 << 40, 5_000)] {
            let (worst, _) = drain(&mut filled(count, from, spread), by_wake);
            assert!((1..=STEP_BOUND).contains(&worst), "{count} from {from}: {worst}");
        }
    }
    let (worst, _) = drain(&mut filled(200_000, 1 << 18, 60_000), by_tick);
    assert!(worst <= STEP_BOUND, "{worst}");
}

#[test]
fn a_caller_who_ignores_next_wake_gets_the_cascade_spread_evenly() {
    let (worst, _) = drain(&mut filled(200_000, 8_192, 1), by_tick);
    assert!(worst < 200_000 / 50, "{worst}");
}

#[test]
fn a_cascade_with_time_to_spare_takes_one_slice_a_tick() {
    let mut wheel = filled(5_000, 8_192, 4_096);
    assert_eq!(wheel.next_wake(), Some(4_096));
    wheel.advance(4_096);
    assert!((SLICE..=STEP_BOUND).contains(&wheel.layout.moved));
    assert_eq!(wheel.next_wake(), Some(4_097));
}

#[test]
fn a_few_timers_take_one_wake_each_and_no_move() {
    assert_eq!(drain(&mut filled(FEW as u64, 1 << 50, 1 << 20), by_wake), (0, FEW));
}

#[test]
fn a_timer_alone_in_its_bucket_takes_one_wake_and_one_move() {
    let mut wheel = RawWheel::new();
    for deadline in (1..=50).map(|n| (n << 48) + 123_456_789) {
        wheel.insert(deadline, deadline);
    }
    assert_eq!(drain(&mut wheel, by_wake), (1, 50));
}

#[test]
fn a_thin_bucket_skips_the_levels_below() {
    let mut wheel = filled(2_000, 1 << 18, 20 << 18);
    drain(&mut wheel, by_wake);
    assert_eq!(wheel.layout.moved, 2_000);
}

#[test]
fn the_near_list_keeps_its_order_with_newcomers_and_past_its_horizon() {
    for (gap, newcomers, is_spilled) in [(400, 3, false), (40, FEW as u64, false), (40, 40, true)] {
        let mut pair = Pair::default();
        (0..400).for_each(|n| pair.insert(8_192 + n * 7_919 % 200 * gap));
        pair.apply(Step::Advance(8_600));
        assert!(!pair.wheel.layout.near.is_empty());
        pair.apply(Step::Crowd { offset: -8, spread: 300, count: newcomers });
        assert_eq!(pair.wheel.layout.near.is_empty(), is_spilled);
        for step in [Step::Pop(3), Step::Advance(5_000), Step::Pop(usize::MAX)] {
            pair.check();
            pair.apply(step);
        }
    }
}

#[test]
fn a_spill_of_the_near_list_counts_against_the_slice() {
    let mut wheel = filled(CROWDED as u64, 4_200, 1);
    (0..5_000).for_each(|_| _ = wheel.insert(20_000, 20_000));
    wheel.advance(4_200);
    assert!(!wheel.layout.near.is_empty());
    let before = wheel.layout.moved;
    wheel.advance_slice(20_000);
    assert!(wheel.layout.moved - before <= STEP_BOUND);
}

#[test]
fn a_leap_is_made_up_in_slices() {
    let mut wheel = filled(50_000, 1 << 20, 10_000);
    let mut due = 0;
    while wheel.next_turn() != u64::MAX {
        let before = wheel.layout.moved;
        due += wheel.advance_slice(1 << 30);
        assert!(wheel.layout.moved - before <= STEP_BOUND);
    }
    assert_eq!((due, wheel.due_len()), (50_000, 50_000));
}

#[test]
fn a_survivor_pins_at_most_one_chunk() {
    assert_eq!(size_of::<Chunk>(), 128);
    let mut wheel = RawWheel::new();
    let keys: Vec<_> = (0..CHUNK_LEN * 2_000).map(|_| wheel.insert(1 << 20, 1 << 20)).collect();
    for key in keys.chunks(CHUNK_LEN).flat_map(|chunk| &chunk[1..]) {
        wheel.remove(*key);
    }
    assert_eq!((wheel.len(), wheel.layout.chunks.len()), (2_000, 2_000));

    // The next cascade packs them again, in slices as small as ever.
    while wheel.now() < (1 << 20) - 100 {
        let before = wheel.layout.moved;
        wheel.advance(by_wake(&wheel));
        assert!(wheel.layout.moved - before <= STEP_BOUND);
    }
    assert_eq!(wheel.layout.chunks.len(), 2_000_usize.div_ceil(CHUNK_LEN));
}

#[test]
fn a_parked_timer_keeps_its_key_and_waits_for_a_reset() {
    let mut wheel = RawWheel::new();
    let key = wheel.insert(5, "series");
    wheel.park(key);
    wheel.advance(10);
    assert_eq!((wheel.pop(), wheel.get(key)), (None, Some(&"series")));
    assert!(wheel.reset(key, 10));
    assert_eq!(wheel.pop(), Some("series"));
}

#[test]
fn the_earliest_of_rising_deadlines_is_found_without_a_search() {
    let mut wheel = RawWheel::new();
    let keys: Vec<_> = (0..1_000).map(|n| wheel.insert((1 << 20) + n, n)).collect();
    wheel.remove(keys[0]);
    let counted = Counted(&wheel, Cell::new(0));
    assert_eq!((wheel.layout.earliest(&counted), counted.1.get()), (Some(keys[1].index), 1));
}

/// Counts the looks at a wheel's timers.
struct Counted<'a>(&'a RawWheel<u64>, Cell<usize>);

impl TimerHeaders for Counted<'_> {
    fn header(&self, index: u32) -> &Header {
        self.1.set(self.1.get() + 1);
        self.0.timers.header(index)
    }

    fn header_mut(&mut self, _: u32) -> &mut Header {
        unreachable!("a search changes nothing")
    }
}

#[test]
fn memory_is_spare_as_pages_grow_thin_and_all_of_it_once_a_spike_is_over() {
    let mut wheel = RawWheel::new();
    wheel.advance(7);
    let keys: Vec<_> = (0..20_000).map(|n| wheel.insert(1 << 20, n)).collect();
    assert!(wheel.take_spare().is_none());
    let mut remove = |keys: &[Key]| {
        keys.iter().for_each(|&key| _ = wheel.remove(key));
        while wheel.take_spare().is_some() {}
        wheel.capacity()
    };
    assert!((1..5_000).contains(&remove(&keys[1..])));
    assert_eq!(remove(&keys[..1]), 0);

    wheel.insert(8, 0);
    assert_eq!((wheel.now(), wheel.get(keys[0])), (7, None));
}

#[test]
fn a_small_wheel_keeps_its_memory_when_it_empties() {
    let mut wheel = filled(SPIKE as u64, 1, 1);
    drain(&mut wheel, by_wake);
    assert!(wheel.take_spare().is_none());
}

#[test]
fn shrinking_leaves_room_for_the_survivors_and_fills_their_pages_first() {
    let mut wheel = RawWheel::new();
    let keys: Vec<_> = (0..4_096).map(|n| wheel.insert(1, n)).collect();
    keys[1..].iter().for_each(|&key| _ = wheel.remove(key));
    wheel.shrink_to_fit();
    assert_eq!((wheel.capacity(), wheel.page_count()), (1, 1));
    wheel.insert(1, 0_u64);
    assert_eq!(wheel.page_count(), 1);
}

//! What the timer holds on the heap. It is one test, because the allocator counts for all threads.

use std::alloc::System;
use std::collections::VecDeque;
use std::hint::black_box;
use std::thread;
use std::time::Duration;

use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};
use tickwheel::{ManualClock, RawWheel, Wheel};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const MILLION: usize = 1_000_000;

fn held(region: &Region<'_, System>) -> usize {
    region.change().bytes_allocated.saturating_sub(region.change().bytes_deallocated)
}

#[test]
fn memory_is_small_and_goes_back() {
    a_raw_wheel_keeps_its_memory_until_it_is_shrunk();
    a_spike_is_given_back(true);
    a_spike_is_given_back(false);
    emptied_shards_keep_next_to_nothing();
    a_reset_allocates_nothing();
    a_steady_flow_allocates_nothing::<0>(10_000);
    a_steady_flow_allocates_nothing::<40>(10_000);
    a_steady_flow_allocates_nothing::<500>(10_000);
    a_steady_flow_allocates_nothing::<65_536>(100);
    memory_follows_the_survivors();
}

fn a_raw_wheel_keeps_its_memory_until_it_is_shrunk() {
    let region = Region::new(ALLOCATOR);
    let mut wheel = RawWheel::new();
    assert_eq!(held(&region), 0);
    (0..MILLION as u64).for_each(|value| _ = wheel.insert(1 + value * 7_919 % 600_000, value));
    assert!(held(&region) <= 43 * MILLION);

    wheel.clear();
    let survivor = wheel.insert(1, 7);
    assert!(wheel.capacity() >= MILLION);
    wheel.shrink_to_fit();
    assert!(held(&region) < 50_000 && wheel.capacity() < 2_000);
    assert_eq!(wheel.remove(survivor), Some(7));
    assert!(RawWheel::<u64>::with_capacity(5_000).capacity() >= 5_000);
}

fn a_spike_is_given_back(by_cancelling: bool) {
    let (clock, mut rng) = (ManualClock::new(), fastrand::Rng::with_seed(1));
    let mut handles = Vec::with_capacity(MILLION);
    let region = Region::new(ALLOCATOR);
    let wheel = Wheel::builder().clock(&clock).build().unwrap();
    wheel.schedule(Duration::MAX, || {}).unwrap();
    for word in 0..MILLION {
        let delay = Duration::from_millis(rng.u64(10_000..11_000));
        handles.push(wheel.schedule(delay, move || _ = black_box(word)).unwrap());
    }
    let peak = held(&region);
    assert!(peak <= 64 * MILLION, "{peak}");

    if by_cancelling {
        rng.shuffle(&mut handles);
        assert!(handles.iter().all(|handle| handle.cancel()));
    } else {
        clock.advance(Duration::from_secs(11));
    }
    assert!(held(&region) < peak / 100, "{} of {peak}", held(&region));
}

fn emptied_shards_keep_next_to_nothing() {
    let wheel = Wheel::builder().clock(&ManualClock::new()).build().unwrap();
    let region = Region::new(ALLOCATOR);
    let spike = || {
        let handles: Vec<_> =
            (0..5_000).map(|_| wheel.schedule(Duration::MAX, || {}).unwrap()).collect();
        assert!(handles.iter().all(|handle| handle.cancel()));
    };
    (0..16).for_each(|_| thread::scope(|scope| _ = scope.spawn(spike)));
    assert!(held(&region) < 20_000, "{}", held(&region));
}

fn a_reset_allocates_nothing() {
    let clock = ManualClock::new();
    let wheel = Wheel::builder().clock(&clock).build().unwrap();
    let handles: Vec<_> =
        (0..10_000).map(|_| wheel.schedule(Duration::from_secs(30), || {}).unwrap()).collect();
    let reset_all =
        |secs| assert!(handles.iter().all(|handle| handle.reset(Duration::from_secs(secs))));
    reset_all(40);
    clock.advance(Duration::ZERO);
    // On a busy machine a worker may start only now, and that allocates.
    let is_free = |first: u64| {
        let region = Region::new(ALLOCATOR);
        (first..first + 9).for_each(reset_all);
        (region.change().allocations, region.change().reallocations) == (0, 0)
    };
    assert!([41, 50, 59].into_iter().any(is_free));
}

/// Closures of `N` bytes, of which half are cancelled and half run.
fn a_steady_flow_allocates_nothing<const N: usize>(pending: usize) {
    let clock = ManualClock::new();
    let wheel = Wheel::builder().clock(&clock).build().unwrap();
    let (mut handles, bytes) = (VecDeque::with_capacity(pending), [0_u8; N]);
    let schedule = |secs| wheel.schedule(Duration::from_secs(secs), move || _ = black_box(&bytes));
    handles.extend((0..pending).map(|_| schedule(3_600).unwrap()));
    let mut allocations_of_a_round = || {
        clock.advance(Duration::from_secs(1));
        let region = Region::new(ALLOCATOR);
        (0..10).for_each(|_| _ = schedule(1).unwrap());
        for _ in 0..2 * pending {
            assert!(handles.pop_front().unwrap().cancel());
            handles.push_back(schedule(3_600).unwrap());
        }
        region.change().allocations + region.change().reallocations
    };
    let rounds = [(); 8].map(|()| allocations_of_a_round());
    assert_eq!(rounds[3..], [0; 5], "{N} bytes");
}

/// One in a thousand is left, so that nearly every page has one.
fn memory_follows_the_survivors() {
    let wheel = Wheel::builder().clock(&ManualClock::new()).build().unwrap();
    let mut rng = fastrand::Rng::with_seed(1);
    let mut doomed: Vec<_> = (0..MILLION).collect();
    rng.shuffle(&mut doomed);
    let survivors = doomed.split_off(MILLION - 1_000);
    let delay = |word: usize| Duration::from_millis(30_000 + word as u64 * 7_919 % 30_000);
    let (mut handles, mut keys) = (Vec::with_capacity(MILLION), Vec::with_capacity(MILLION));

    let region = Region::new(ALLOCATOR);
    let task = |word| wheel.schedule(delay(word), move || _ = black_box(word)).unwrap();
    handles.extend((0..MILLION).map(task));
    assert!(doomed.iter().all(|&word| handles[word].cancel()));
    assert!(held(&region) < MILLION, "tasks: {}", held(&region));
    assert!(survivors.iter().all(|&word| handles[word].is_pending()));

    let (region, mut raw) = (Region::new(ALLOCATOR), RawWheel::new());
    keys.extend((0..MILLION).map(|word| raw.insert(delay(word).as_millis() as u64, word)));
    doomed.iter().for_each(|&word| _ = raw.remove(keys[word]));
    raw.shrink_to_fit();
    assert!(held(&region) < MILLION, "raw: {}", held(&region));
    assert!(survivors.iter().all(|&word| raw.get(keys[word]) == Some(&word)));

    let (region, mut map) = (Region::new(ALLOCATOR), wheel.delay_map());
    (0..MILLION).for_each(|word| _ = map.insert(word, word, delay(word)));
    doomed.iter().for_each(|word| _ = map.remove(word));
    map.shrink_to_fit();
    assert!(held(&region) < MILLION, "map: {}", held(&region));
    assert!(survivors.iter().all(|word| map.get(word) == Some(word)));
}

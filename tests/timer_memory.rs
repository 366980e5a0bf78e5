//! What the timer holds on the heap. It is one test, because the allocator counts for all threads.

use std::alloc::System;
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
    let region = Region::new(ALLOCATOR);
    (41..50).for_each(reset_all);
    assert_eq!((region.change().allocations, region.change().reallocations), (0, 0));
}

//! What a waiting message costs in memory. A file of its own, because it counts all allocations.

#![cfg(feature = "queue")]

use std::alloc::System;
use std::time::Duration;

use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};
use tickwheel::queue::{DelayQueue, Message};
use tickwheel::{ManualClock, Wheel};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const COUNT: usize = 300_000;

#[test]
fn a_waiting_message_takes_at_most_128_bytes_and_gives_them_back() {
    let clock = ManualClock::new();
    let builder = DelayQueue::builder(&Wheel::builder().clock(&clock).build().unwrap());
    let expiring = builder.clone().time_to_live(Duration::from_secs(3600));
    for (name, builder) in [("plain", builder), ("with the queue's time to live", expiring)] {
        let (queue, mut random) = (builder.in_memory(), fastrand::Rng::with_seed(1));
        let region = Region::new(ALLOCATOR);
        let held = || region.change().bytes_allocated - region.change().bytes_deallocated;
        for n in 0..COUNT as u64 {
            queue
                .send(Message::new(n).after(Duration::from_millis(random.u64(..600_000))))
                .unwrap();
        }
        let each = held() / COUNT - size_of::<u64>();
        println!("{name}: {each} bytes beside the payload");
        assert!(each <= 128);

        clock.jump(Duration::from_secs(600));
        while let Some(delivery) = queue.try_recv().unwrap() {
            delivery.ack().unwrap();
        }
        assert!(held() < COUNT * each / 10, "{} bytes are still held", held());
    }
}

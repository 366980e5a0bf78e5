//! Deadlines on the real clock, where a thread may reuse its last reading.

use std::thread;
use std::time::{Duration, Instant};

use tickwheel::Wheel;

use crate::rig::HOUR;

/// More threads than cores, so that they are preempted and moved between any two steps.
#[test]
fn no_deadline_is_early_and_equal_delays_keep_their_order() {
    let wheel = Wheel::builder().tick(Duration::from_micros(500)).build().unwrap();
    let watch = || {
        let mut latest = Instant::now();
        for round in 0..10_000 {
            let before = Instant::now();
            let handle = wheel.schedule(HOUR, || {}).unwrap().cancel_on_drop();
            let scheduled = handle.deadline().unwrap();
            assert!(scheduled >= latest.max(before + HOUR));

            let before = Instant::now();
            assert!(handle.reset(HOUR));
            latest = handle.deadline().unwrap();
            assert!(latest >= scheduled.max(before + HOUR));
            if round % 500 == 0 {
                thread::sleep(Duration::from_micros(round / 100));
            }
        }
    };
    thread::scope(|scope| (0..8).for_each(|_| _ = scope.spawn(watch)));
}

use std::thread;
use std::time::{Duration, UNIX_EPOCH};

use tickwheel::Wheel;

use crate::rig::{HOUR, Log, Rig, ms};

#[test]
fn advance_follows_tasks_that_schedule_on_each_others_wheels() {
    fn volley(here: Wheel, there: Wheel, log: Log, shot: u64) {
        log.note(shot);
        if shot < 40 {
            there
                .clone()
                .schedule(ms(shot % 2), move || volley(there, here, log, shot + 1))
                .unwrap();
        }
    }

    let rig = Rig::new();
    let other = Wheel::builder().clock(&rig.clock).build().unwrap();
    volley(rig.wheel.clone(), other.clone(), rig.log.clone(), 0);
    rig.clock.advance(ms(20));
    assert_eq!(rig.log.take(), Vec::from_iter((0..=40).map(|shot| (shot, shot / 2))));
}

#[test]
fn advance_from_inside_a_task_moves_time_without_waiting() {
    let rig = Rig::new();
    let clock = rig.clock.clone();
    rig.wheel.schedule(ms(1), move || clock.advance(ms(100))).unwrap();
    rig.schedule(ms(50), 1);
    rig.clock.advance(ms(10));
    assert_eq!(rig.log.take(), [(1, 101)]);
}

#[test]
fn advances_from_several_threads_add_up() {
    let rig = Rig::new();
    let start = rig.clock.now();
    (1..=400).for_each(|due| _ = rig.schedule(ms(due), due));
    thread::scope(|scope| {
        (0..4).for_each(|_| _ = scope.spawn(|| (0..50).for_each(|_| rig.clock.advance(ms(2)))));
    });
    assert_eq!(rig.clock.now() - start, ms(400));
    assert_eq!(rig.log.take(), Vec::from_iter((1..=400).map(|due| (due, due))));
}

#[test]
fn a_wheel_counts_ticks_from_when_it_was_built() {
    let rig = Rig::new();
    rig.clock.advance(Duration::from_micros(300));
    let late = Wheel::builder().clock(&rig.clock).build().unwrap();
    late.schedule(ms(10), rig.log.task(1)).unwrap();
    rig.clock.advance(ms(10));
    assert_eq!(rig.log.take_ids(), [1]);
}

#[test]
fn the_clock_outlives_its_wheels() {
    let Rig { clock, wheel, log, .. } = Rig::new();
    let handle = wheel.schedule(ms(1), log.task(1)).unwrap();
    drop(wheel);
    clock.advance(HOUR);
    assert_eq!((log.take(), handle.cancel()), (vec![], false));
}

#[test]
fn wall_time_moves_with_the_clock_and_can_be_stepped_alone() {
    let rig = Rig::new();
    let (wall, now) = (rig.wheel.system_time(), rig.wheel.now());
    assert_eq!(wall.duration_since(UNIX_EPOCH).unwrap().subsec_nanos(), 0);
    rig.clock.advance(ms(5));
    assert_eq!(rig.wheel.system_time(), wall + ms(5));
    rig.clock.set_system_time(wall - HOUR);
    rig.clock.jump(ms(5));
    assert_eq!((rig.clock.system_time(), rig.wheel.now()), (wall - HOUR + ms(5), now + ms(10)));
}

use std::sync::{Arc, Barrier};
use std::thread;
use std::time::Duration;

use crossbeam_channel::unbounded;
use tickwheel::{Repeat, ScheduleError, Wheel};

use crate::rig::{HOUR, Rig, holding, ms, wait, wait_until};

#[test]
fn shutdown_discards_what_is_pending_and_waits_for_what_runs() {
    let rig = Rig::new();
    let gate = rig.block_a_worker();
    let [due, _waiting] = [Duration::ZERO, HOUR].map(|delay| rig.schedule(delay, 1));
    thread::scope(|scope| {
        let shut_down = || (rig.wheel.shutdown().discarded, rig.wheel.stats().completed);
        let callers = [scope.spawn(shut_down), scope.spawn(shut_down)];
        wait_until(|| rig.wheel.stats().discarded == 2);
        drop(gate);
        let [first, second] = callers.map(|caller| caller.join().unwrap());
        assert_eq!((first.0 + second.0, first.1, second.1), (2, 1, 1));
    });
    assert_eq!(rig.wheel.schedule(HOUR, || {}).unwrap_err(), ScheduleError::ShutDown);
    rig.clock.advance(2 * HOUR);
    assert_eq!((rig.log.take(), due.cancel(), rig.wheel.pending()), (vec![], false, 0));
}

#[test]
fn dropping_the_last_clone_shuts_down() {
    let (Rig { wheel, .. }, held) = (Rig::new(), Arc::new(()));
    let handle = wheel.schedule(HOUR, holding(Arc::clone(&held))).unwrap();
    drop(wheel.clone());
    assert!(handle.is_pending());
    drop(wheel);
    assert_eq!((handle.is_pending(), Arc::strong_count(&held)), (false, 1));
}

#[test]
fn two_tasks_may_shut_down_at_once() {
    let (rig, barrier) = (Rig::with(|builder| builder.workers(2)), Arc::new(Barrier::new(2)));
    rig.schedule(HOUR, 9);
    for _ in 0..2 {
        let (wheel, barrier, log) = (rig.wheel.clone(), Arc::clone(&barrier), rig.log.clone());
        let task = move || {
            barrier.wait();
            log.note(wheel.shutdown().discarded as u64);
        };
        rig.wheel.schedule(ms(1), task).unwrap();
    }
    rig.clock.advance(2 * HOUR);
    let discarded = rig.log.take_ids();
    assert_eq!((discarded.len(), discarded.iter().sum()), (2, 1));
}

#[test]
fn shutdown_from_a_task_waits_for_the_other_tasks() {
    let rig = Rig::with(|builder| builder.workers(2));
    let (gate, wheel, log) = (rig.block_a_worker(), rig.wheel.clone(), rig.log.clone());
    let witness = rig.schedule(HOUR, 9);
    let task = move || {
        wheel.shutdown();
        log.note(wheel.stats().completed);
    };
    rig.wheel.schedule(Duration::ZERO, task).unwrap();
    wait_until(|| !witness.is_pending());
    drop(gate);
    rig.settle();
    assert_eq!(rig.log.take_ids(), [1]);
}

#[test]
fn a_task_may_drop_the_last_clone() {
    let (Rig { wheel, clock, .. }, (done, is_done)) = (Rig::new(), unbounded());
    let (last, later) = (wheel.clone(), wheel.schedule(HOUR, || {}).unwrap());
    let task = move || {
        drop(last);
        done.send(later.is_pending()).unwrap();
    };
    wheel.schedule(ms(1), task).unwrap();
    drop(wheel);
    clock.advance(ms(1));
    assert!(!wait(&is_done));
}

#[test]
fn tasks_due_within_the_grace_period_run_each_at_its_time() {
    let rig = Rig::new();
    let start = rig.clock.now();
    [10, 100, 101].into_iter().for_each(|delay| _ = rig.schedule(ms(delay), delay));
    let (wheel, log, postponed) = (rig.wheel.clone(), rig.log.clone(), rig.schedule(ms(50), 50));
    let series = move |_: &mut _| {
        assert_eq!(wheel.schedule(ms(1), || {}).unwrap_err(), ScheduleError::ShutDown);
        assert!(!postponed.reset(HOUR));
        log.note(0);
    };
    rig.wheel.repeat(Repeat::fixed_rate(ms(40)), series).unwrap();
    assert_eq!(rig.wheel.shutdown_with_grace(ms(100)).discarded, 3);
    assert_eq!(rig.log.take(), [(10, 10), (0, 40), (0, 80), (100, 100)]);
    assert_eq!(rig.clock.now() - start, ms(100));
}

#[test]
fn an_endless_grace_period_ends_with_the_last_task_that_can_run() {
    let rig = Rig::with(|builder| builder.tick(HOUR));
    let start = rig.clock.now();
    rig.schedule(HOUR, 1);
    rig.schedule(Duration::MAX, 2);
    assert_eq!(rig.wheel.shutdown_with_grace(Duration::MAX).discarded, 1);
    assert_eq!((rig.log.take_ids(), rig.clock.now() - start), (vec![1], HOUR));
}

#[test]
fn a_grace_period_begun_by_a_task_does_not_wait_for_its_own_worker() {
    let rig = Rig::new();
    let (wheel, log) = (rig.wheel.clone(), rig.log.clone());
    rig.wheel
        .schedule(ms(1), move || log.note(wheel.shutdown_with_grace(ms(10)).discarded as u64))
        .unwrap();
    rig.schedule(ms(5), 5);
    rig.schedule(ms(50), 50);
    rig.clock.advance(HOUR);
    assert_eq!(rig.log.take(), [(1, 1), (5, 5)]);
}

#[test]
fn on_the_real_clock_a_cancel_ends_the_wait_for_a_grace_period() {
    let (wheel, (ran, runs)) = (Wheel::new(), unbounded());
    wheel.schedule(ms(5), move || ran.send(()).unwrap()).unwrap();
    let [within, beyond] = [HOUR, 3 * HOUR].map(|delay| wheel.schedule(delay, || {}).unwrap());
    thread::scope(|scope| {
        let shutdown = scope.spawn(|| wheel.shutdown_with_grace(2 * HOUR));
        wait(&runs);
        wait_until(|| !beyond.is_pending());
        assert!(within.cancel());
        assert_eq!(shutdown.join().unwrap().discarded, 1);
    });
}

#[test]
fn a_grace_period_that_ends_within_a_tick_still_runs_that_tick() {
    let rig = Rig::with(|builder| builder.tick(ms(100)));
    rig.schedule(ms(10), 1);
    assert_eq!(rig.wheel.shutdown_with_grace(ms(10)).discarded, 0);
    assert_eq!(rig.log.take(), [(1, 100)]);
}

#[test]
fn no_thread_holds_the_hook_once_the_wheel_is_dropped() {
    let held = Arc::new(());
    for _ in 0..20 {
        let hook = Arc::clone(&held);
        drop(Wheel::builder().on_panic(move |_| drop(Arc::clone(&hook))).build().unwrap());
        assert_eq!(Arc::strong_count(&held), 1);
    }
}

#[test]
fn a_task_is_an_outsider_to_another_wheel() {
    let (rig, other) = (Rig::new(), Rig::new());
    let (wheel, log) = (other.wheel.clone(), other.log.clone());
    other.schedule(ms(5), 1);
    let task = move || {
        wheel.shutdown_with_grace(HOUR);
        log.note(2);
    };
    rig.wheel.schedule(ms(1), task).unwrap();
    rig.clock.advance(ms(1));
    assert_eq!(other.log.take(), [(1, 5), (2, 5)]);
}

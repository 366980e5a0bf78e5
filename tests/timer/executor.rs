//! The caller's executor in place of the pool.

use std::thread;

use crossbeam_channel::{Receiver, bounded, unbounded};
use futures_lite::future::block_on;
use tickwheel::{Job, Repeat};

use crate::rig::{HOUR, Rig, ms, wait, wait_until};

/// The test itself is the executor.
fn by_hand() -> (Rig, Receiver<Job>) {
    let (send, jobs) = unbounded();
    (Rig::with(|builder| builder.executor(move |job| send.send(job).unwrap())), jobs)
}

#[test]
fn tasks_and_series_run_on_rayon() {
    let rig = Rig::with(|builder| builder.executor(|job| rayon::spawn(|| job.run())));
    let log = rig.log.clone();
    let on_rayon = move |_: &mut _| log.note(rayon::current_thread_index().map_or(0, |_| 1));
    rig.wheel.repeat(Repeat::fixed_rate(ms(10)), on_rayon).unwrap();
    (0..100).for_each(|_| _ = rig.schedule(ms(15), 2));
    rig.clock.advance(ms(20));
    assert_eq!(rig.log.take(), [&[(1, 10)], &[(2, 15); 100][..], &[(1, 20)]].concat());
}

#[test]
fn a_task_on_tokio_can_spawn_async_work() {
    let (runtime, (done, is_done)) = (tokio::runtime::Runtime::new().unwrap(), unbounded());
    let tokio = runtime.handle().clone();
    let rig =
        Rig::with(|builder| builder.executor(move |job| drop(tokio.spawn(async { job.run() }))));
    rig.wheel.schedule(ms(1), move || drop(tokio::spawn(async move { done.send(42) }))).unwrap();
    rig.clock.advance(ms(1));
    assert_eq!(wait(&is_done), 42);
}

#[test]
fn cancel_wins_until_the_job_is_run() {
    let (rig, jobs) = by_hand();
    let handle = rig.schedule(ms(1), 1);
    rig.clock.jump(ms(1));
    let job = wait(&jobs);
    assert!(handle.cancel());
    job.run();
    assert_eq!(rig.log.take(), []);
}

#[test]
fn jobs_that_are_run_out_of_order_still_run_every_task() {
    let (rig, jobs) = by_hand();
    let [first, second] = [1, 2].map(|id| {
        rig.schedule(ms(1), id);
        rig.clock.jump(ms(1));
        wait(&jobs)
    });
    second.run();
    assert_eq!(rig.log.take_ids(), [1]);
    first.run();
    assert_eq!((rig.log.take_ids(), rig.wheel.stats().completed), (vec![2], 2));
}

#[test]
fn a_dropped_job_discards_its_task() {
    let rig = Rig::with(|builder| builder.executor(|_job| panic!("no room")));
    let handle = rig.schedule(ms(1), 1);
    rig.clock.advance(HOUR);
    assert_eq!((handle.is_pending(), rig.wheel.stats().discarded), (false, 1));
    assert_eq!((wait(&rig.panics).as_str(), rig.wheel.shutdown().discarded), ("no room", 0));
}

#[test]
fn shutdown_does_not_wait_for_a_job_that_has_not_started() {
    let (rig, jobs) = by_hand();
    rig.schedule(ms(1), 1);
    rig.clock.jump(ms(1));
    let job = wait(&jobs);
    assert_eq!(rig.wheel.shutdown().discarded, 1);
    rig.clock.advance(HOUR);
    job.run();
    assert_eq!(rig.log.take(), []);
}

#[test]
fn a_blocked_executor_delays_no_sleep() {
    let rig = Rig::with(|builder| builder.executor(Job::run));
    let _gate = rig.block_a_worker();
    let sleep = rig.wheel.sleep(ms(1));
    let sleeper = thread::spawn(|| block_on(sleep));
    wait_until(|| rig.wheel.stats().sleeping == 1);
    rig.clock.jump(ms(1));
    sleeper.join().unwrap();
    assert_eq!(rig.wheel.stats().running, 1);
}

#[test]
fn dropping_a_job_that_a_cancel_made_spare_discards_nothing() {
    let (rig, jobs) = by_hand();
    let handles = [1, 2, 3].map(|id| rig.schedule(ms(1), id));
    rig.clock.jump(ms(1));
    let [first, second, third] = [(); 3].map(|()| wait(&jobs));
    handles[0].cancel();
    drop(first);
    second.run();
    drop(third);
    assert_eq!((rig.log.take_ids(), rig.wheel.stats().discarded), (vec![2], 1));
}

#[test]
fn shutdown_does_not_wait_for_an_executor_that_is_blocked() {
    let (send, jobs) = bounded(1);
    let rig = Rig::with(|builder| builder.executor(move |job| _ = send.send(job)));
    (0..100).for_each(|id| _ = rig.schedule(ms(0), id));
    wait_until(|| jobs.is_full());
    assert_eq!(rig.wheel.shutdown().discarded, 100);
}

#[test]
fn a_job_inside_a_task_of_another_wheel_may_shut_that_wheel_down() {
    let (outer, (inner, jobs)) = (Rig::new(), by_hand());
    let (wheel, log) = (outer.wheel.clone(), outer.log.clone());
    inner.wheel.schedule(ms(0), move || log.note(wheel.shutdown().discarded as u64)).unwrap();
    outer.schedule(HOUR, 9);
    outer.wheel.schedule(ms(0), move || wait(&jobs).run()).unwrap();
    outer.settle();
    assert_eq!(outer.log.take_ids(), [1]);
}

#[test]
fn a_job_on_a_foreign_thread_may_advance_the_clock() {
    let rig = Rig::with(|builder| builder.executor(|job| _ = thread::spawn(|| job.run())));
    let clock = rig.clock.clone();
    rig.wheel.schedule(ms(1), move || clock.advance(ms(100))).unwrap();
    rig.schedule(ms(50), 1);
    rig.clock.advance(ms(1));
    assert_eq!(rig.log.take(), [(1, 101)]);
}

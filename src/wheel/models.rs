//! loom runs the real wheel, threads and all, through the interleavings of each race.
//!
//! A lost wake-up shows as a deadlock, which loom reports.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use super::shard::Phase;
use super::task::Inline;
use crate::sync::{channel, thread};
use crate::{ManualClock, Repeat, TaskHandle, Wheel};

const TICK: Duration = Duration::from_millis(1);
const HOUR: Duration = Duration::from_secs(3_600);

fn check(preemptions: usize, race: impl Fn(&ManualClock) + Send + Sync + 'static) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound.get_or_insert(preemptions);
    model.max_branches = 10_000;
    model.check(move || race(&ManualClock::new()));
}

fn model(workers: usize, preemptions: usize, race: fn(&ManualClock, &Wheel)) {
    check(preemptions, move |clock| {
        let wheel = Wheel::builder().workers(workers).clock(clock).build().unwrap();
        race(clock, &wheel);
        // Shutdown has models of its own, and would multiply the interleavings of every other.
        loom::stop_exploring();
    });
}

/// Advances the clock in one order of events, where that is no part of the race.
fn advance_unexplored(clock: &ManualClock, duration: Duration) {
    loom::stop_exploring();
    clock.advance(duration);
    loom::explore();
}

fn schedule_on(
    wheel: &Wheel,
    shard: usize,
    tick: u64,
    task: impl FnOnce() + Send + 'static,
) -> TaskHandle {
    wheel.works.shards[shard].schedule(tick, Inline(task)).unwrap()
}

#[derive(Clone, Default)]
struct Runs(Arc<AtomicUsize>);

impl Runs {
    fn task(&self) -> impl Fn() + Send + use<> {
        let runs = self.clone();
        move || _ = runs.0.fetch_add(1, Relaxed)
    }

    fn count(&self) -> usize {
        self.0.load(Relaxed)
    }
}

#[test]
fn schedule_against_the_ticker_going_to_sleep() {
    model(1, 3, |_, wheel| {
        let (done, wait) = channel::unbounded();
        wheel.schedule(HOUR, || {}).unwrap();
        for _ in 0..2 {
            let done = done.clone();
            wheel.schedule(Duration::ZERO, move || done.send(()).unwrap()).unwrap();
            wait.recv().unwrap();
        }
        assert_eq!(wheel.pending(), 1);
    });
}

#[test]
fn schedule_on_two_shards_against_time_moving() {
    model(1, 2, |clock, wheel| {
        advance_unexplored(clock, Duration::ZERO);
        let ((done, wait), due) = (channel::unbounded(), clock.now() + TICK);
        let schedule = {
            let (wheel, clock) = (wheel.clone(), clock.clone());
            move || {
                let (done, clock) = (done.clone(), clock.clone());
                wheel.schedule_at(due, move || done.send(clock.now()).unwrap()).unwrap();
            }
        };
        let other = thread::spawn(schedule.clone());
        schedule();
        clock.jump(TICK);
        assert_eq!([wait.recv(), wait.recv()], [Ok(due); 2]);
        other.join().unwrap();
    });
}

#[test]
fn cancel_against_claim() {
    model(1, 3, |clock, wheel| {
        let runs = Runs::default();
        let cancelled = wheel.schedule(Duration::ZERO, runs.task()).unwrap().cancel();
        clock.advance(Duration::ZERO);
        assert_eq!(runs.count(), usize::from(!cancelled));
    });
}

#[test]
fn reset_against_claim() {
    model(1, 3, |clock, wheel| {
        let runs = Runs::default();
        let moved = wheel.schedule(Duration::ZERO, runs.task()).unwrap().reset(HOUR);
        advance_unexplored(clock, Duration::ZERO);
        assert_eq!((runs.count(), wheel.pending()), if moved { (0, 1) } else { (1, 0) });
    });
}

#[test]
fn cancel_against_rearming() {
    model(1, 3, |clock, wheel| {
        let (runs, (started, wait)) = (Runs::default(), channel::unbounded());
        let task = runs.task();
        let series =
            wheel.repeat(Repeat::fixed_rate(TICK).first_after(Duration::ZERO), move |_| {
                task();
                started.send(()).unwrap();
            });
        wait.recv().unwrap();
        assert!(series.unwrap().cancel());
        advance_unexplored(clock, TICK);
        assert_eq!((runs.count(), Arc::strong_count(&runs.0), wheel.pending()), (1, 1, 0));
    });
}

#[test]
fn schedule_against_shutdown() {
    model(1, 2, |_, wheel| {
        let runs = Runs::default();
        let (other, task) = (wheel.clone(), runs.task());
        let scheduler = thread::spawn(move || other.schedule(Duration::ZERO, task).is_err());
        let discarded = wheel.shutdown().discarded;
        let ran = runs.count();
        let refused = usize::from(scheduler.join().unwrap());
        assert_eq!((ran + discarded + refused, Arc::strong_count(&runs.0)), (1, 1));
    });
}

#[test]
fn a_blocked_task_against_a_later_call() {
    model(2, 2, |clock, wheel| {
        advance_unexplored(clock, Duration::ZERO);
        let ((unblock, blocked), (done, wait)) = (channel::unbounded(), channel::unbounded());
        let first = move || done.send(blocked.recv()).unwrap();
        wheel.schedule(Duration::ZERO, first).unwrap();
        wheel.schedule(TICK, move || unblock.send(()).unwrap()).unwrap();
        clock.jump(TICK);
        assert_eq!(wait.recv(), Ok(Ok(())));
    });
}

struct Signal(channel::Sender<()>);

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.0.send(()).unwrap();
    }
}

#[test]
fn a_look_at_the_tickers_progress_against_its_visit() {
    model(1, 3, |clock, wheel| {
        let ((signal, woken), shard) = (channel::unbounded(), &wheel.works.shards[0]);
        shard.start_sleep(1, Waker::from(Arc::new(Signal(signal))));
        assert!(shard.will_wake(1));
        clock.jump(TICK);
        woken.recv().unwrap();
        assert!(!shard.will_wake(1) && shard.will_wake(2));
    });
}

#[test]
fn a_change_of_waker_against_the_ticker() {
    model(1, 3, |clock, wheel| {
        let (signal, woken) = channel::unbounded();
        let waker = Waker::from(Arc::new(Signal(signal)));
        let mut sleep = wheel.sleep(TICK);
        let mut poll = |waker| Pin::new(&mut sleep).poll(&mut Context::from_waker(waker));
        assert!(poll(Waker::noop()).is_pending());
        clock.jump(TICK);
        if poll(&waker).is_pending() {
            woken.recv().unwrap();
            assert!(poll(&waker).is_ready());
        }
    });
}

#[test]
fn a_call_that_is_spared_against_a_worker_leaving_the_board() {
    model(1, 2, |clock, wheel| {
        let (done, wait) = channel::unbounded();
        for due in 1..=3 {
            let done = done.clone();
            wheel.schedule(due * TICK, move || done.send(due).unwrap()).unwrap();
        }
        (0..3).for_each(|_| clock.jump(TICK));
        assert_eq!([wait.recv(), wait.recv(), wait.recv()], [Ok(1), Ok(2), Ok(3)]);
    });
}

#[test]
fn a_worker_in_one_shard_against_the_ticker_posting_another() {
    model(1, 2, |clock, wheel| {
        let (done, wait) = channel::unbounded();
        for (shard, due) in [(0, 1), (1, 2), (0, 3)] {
            let done = done.clone();
            schedule_on(wheel, shard, due, move || done.send(due).unwrap());
        }
        clock.jump(3 * TICK);
        assert_eq!([wait.recv(), wait.recv(), wait.recv()], [Ok(1), Ok(2), Ok(3)]);
    });
}

/// The reset holds the first shard's lock, so the ticker may pass that shard by.
#[test]
fn a_shard_that_is_locked_against_the_ticker_passing_it_by() {
    model(1, 2, |clock, wheel| {
        let (done, wait) = channel::unbounded();
        loom::stop_exploring();
        let far = schedule_on(wheel, 0, 1_000, || {});
        for (shard, due) in [(1, 1), (0, 2), (1, 3)] {
            let done = done.clone();
            schedule_on(wheel, shard, due, move || done.send(due).unwrap());
        }
        clock.advance(Duration::ZERO);
        loom::explore();
        clock.jump(3 * TICK);
        assert!(far.reset(HOUR));
        assert_eq!([wait.recv(), wait.recv(), wait.recv()], [Ok(1), Ok(2), Ok(3)]);
    });
}

/// The task that follows has the same type, so it takes the same slot and the same box.
#[test]
fn a_stale_cancel_against_the_reuse_of_its_tasks_storage() {
    model(1, 2, |clock, wheel| {
        let runs = Runs::default();
        let schedule = || {
            let (task, ballast) = (runs.task(), [0_u8; 1_000]);
            wheel.schedule(Duration::ZERO, move || _ = (task(), ballast.len())).unwrap()
        };
        let (first, _second) = (schedule(), schedule());
        let cancelled = first.cancel();
        schedule();
        assert!(!first.cancel());
        advance_unexplored(clock, Duration::ZERO);
        assert_eq!((runs.count(), Arc::strong_count(&runs.0)), (3 - usize::from(cancelled), 1));
    });
}

#[test]
fn a_job_that_runs_against_one_that_is_dropped() {
    for cancels in [0, 1] {
        check(2, move |clock| {
            let (runs, (send, jobs)) = (Runs::default(), channel::unbounded());
            let builder = Wheel::builder().executor(move |job| _ = send.send(job));
            let wheel = builder.clock(clock).build().unwrap();
            let handles = [0, 1].map(|shard| schedule_on(&wheel, shard, 1, runs.task()));
            clock.jump(TICK);
            let (run, dropped) = (jobs.recv().unwrap(), jobs.recv().unwrap());
            assert!(cancels == 0 || handles[0].cancel());
            let runner = thread::spawn(|| run.run());
            drop(dropped);
            runner.join().unwrap();
            let fates = (runs.count(), wheel.stats().discarded, wheel.pending());
            assert_eq!(fates, (1, 1 - cancels, 0));
        });
    }
}

#[test]
fn the_last_cancel_against_a_grace_period_that_waits() {
    model(1, 2, |_, wheel| {
        let handle = wheel.schedule(HOUR, || {}).unwrap();
        let shard = &wheel.works.shards[wheel.works.shard_index()];
        shard.enter(Phase::Grace(u64::MAX));
        let canceller = thread::spawn(move || handle.cancel());
        shard.wait_until_empty();
        assert!(shard.is_empty() && canceller.join().unwrap());
    });
}

#[test]
fn two_first_tasks_against_each_other_to_start_the_workers() {
    check(1, |clock| {
        let wheel = Wheel::builder().workers(1).clock(clock).build_without_workers().unwrap();
        let runs = Runs::default();
        let (other, task) = (wheel.clone(), runs.task());
        let scheduler = thread::spawn(move || other.schedule(Duration::ZERO, task).is_ok());
        wheel.schedule(Duration::ZERO, runs.task()).unwrap();
        assert!(scheduler.join().unwrap());
        clock.advance(Duration::ZERO);
        assert_eq!(runs.count(), 2);
    });
}

#[test]
fn dropping_the_wheel_against_a_task_falling_due() {
    check(2, |clock| {
        let (runs, wheel) = (Runs::default(), Wheel::builder().workers(1).clock(clock).build());
        wheel.unwrap().schedule(Duration::ZERO, runs.task()).unwrap();
        assert_eq!(Arc::strong_count(&runs.0), 1);
    });
}

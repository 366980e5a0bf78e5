//! Never early, within a tick, in order, for any delay.

use std::thread;
use std::time::Duration;

use futures_lite::future::{block_on, pending, poll_once};
use tickwheel::{Backoff, Repeat};

use crate::rig::{HOUR, Rig, ms, wait_until};

const YEAR: Duration = Duration::from_secs(365 * 24 * 3_600);

#[test]
fn a_task_is_on_time_after_a_long_idle() {
    let (rig, idle) = (Rig::new(), (1 << 36) + 1);
    rig.clock.advance(ms(idle));
    rig.schedule(ms(10_000), 1);
    rig.clock.advance(ms(9_999));
    assert_eq!(rig.log.take(), []);
    rig.clock.advance(ms(1));
    assert_eq!(rig.log.take(), [(1, idle + 10_000)]);
    assert!(rig.wheel.stats().wakeups <= 3);
}

#[test]
fn huge_delays_are_safe_at_every_entry_point() {
    let two_to_64_ns = Duration::from_nanos(u64::MAX) + Duration::from_nanos(1);
    let delays =
        [ms(1 << 32), two_to_64_ns, 100 * YEAR, Duration::from_secs(u64::MAX), Duration::MAX];
    for (delay, tick) in
        delays.into_iter().flat_map(|delay| [(delay, ms(1)), (delay, ms(1) / 1_000)])
    {
        let rig = Rig::with(|builder| builder.tick(tick));
        rig.clock.advance(HOUR);
        let (wheel, log) = (&rig.wheel, rig.log.clone());
        let (task, every_hour) =
            (rig.log.task(1), Repeat::fixed_rate(HOUR).first_after(Duration::ZERO));
        let mut handles = vec![
            rig.schedule(delay, 1),
            rig.schedule(ms(1), 1),
            wheel.repeat(Repeat::fixed_rate(delay), move |_| task()).unwrap(),
            wheel.repeat(Repeat::fixed_rate(delay).first_after(Duration::ZERO), |_| {}).unwrap(),
            wheel.repeat(Repeat::fixed_delay(delay).first_after(Duration::ZERO), |_| {}).unwrap(),
            wheel.repeat(every_hour, move |run| run.next_after(delay)).unwrap(),
            wheel.retry(Backoff::ladder([delay]), |_| Err(()), move |()| log.note(1)).unwrap(),
        ];
        assert!(handles[1].reset(delay));
        let mut sleeps = vec![wheel.sleep(delay), wheel.sleep(ms(1))];
        sleeps[1].reset(delay);
        if let Some(instant) = wheel.now().checked_add(delay) {
            handles.push(wheel.schedule_at(instant, rig.log.task(1)).unwrap());
            assert!(handles[0].reset_at(instant));
            sleeps.push(wheel.sleep_until(instant));
        }
        let (mut timeout, mut interval) =
            (wheel.timeout(delay, pending::<()>()), wheel.interval(delay).unwrap());

        for _ in 0..2 {
            assert!(sleeps.iter_mut().all(|sleep| block_on(poll_once(sleep)).is_none()));
            assert!(block_on(poll_once(&mut timeout)).is_none());
            assert!(block_on(poll_once(interval.tick())).is_none());
            rig.clock.advance((delay - ms(2)).min(1_000 * YEAR) / 2);
        }
        assert_eq!(rig.log.take(), []);
        assert_eq!(wheel.stats().completed, 4);
        assert!(handles.iter().all(|handle| handle.cancel()));
    }
}

#[test]
fn a_delay_of_centuries_ends_on_time_and_never_does_not() {
    let rig = Rig::new();
    rig.schedule(600 * YEAR + ms(1), 1);
    let never = rig.schedule(Duration::MAX, 2);
    rig.clock.advance(Duration::MAX);
    assert_eq!(rig.log.take_exact(), [(1, 600 * YEAR + ms(1))]);
    assert_eq!((never.is_pending(), never.deadline()), (true, None));
}

#[test]
fn past_instants_run_at_once() {
    let rig = Rig::new();
    let start = rig.wheel.now();
    rig.clock.advance(ms(1_000));
    for at in [1_000, 954, 999] {
        rig.wheel.schedule_at(start + ms(at), rig.log.task(at)).unwrap();
    }
    rig.wheel.schedule_at(start - ms(1), rig.log.task(0)).unwrap();
    rig.settle();
    assert_eq!(rig.log.take(), [(1_000, 1_000), (954, 1_000), (999, 1_000), (0, 1_000)]);
}

#[test]
fn delays_around_each_level_span_match_a_sorted_list() {
    for span in (1..=7).map(|level| 1_u64 << (6 * level)) {
        for (offset, jumping) in
            [0, 1, span - 1].into_iter().flat_map(|at| [(at, false), (at, true)])
        {
            let rig = Rig::new();
            rig.clock.advance(ms(offset));
            // Ten of each are too many for the wheel's short list, so the levels are in play.
            let delays = [2 * span, span + 1, span, span - 1].repeat(10);
            let mut expected: Vec<_> =
                (0..).zip(delays.iter().map(|delay| offset + delay)).collect();
            (0..).zip(&delays).for_each(|(id, &delay)| _ = rig.schedule(ms(delay), id));
            expected.sort_by_key(|&(_, due)| due);
            if jumping {
                for leap in [span - 2, 1, 1, 1, span - 2, 1] {
                    rig.clock.jump(ms(leap));
                    rig.settle();
                }
            } else {
                rig.clock.advance(ms(2 * span));
            }
            assert_eq!(rig.log.take(), expected, "span {span}, offset {offset}");
        }
    }
}

#[test]
fn deadlines_round_up_to_the_next_tick() {
    for tick in [ms(100), Duration::from_micros(100), Duration::from_micros(1_500)] {
        let (rig, now) = (Rig::with(|builder| builder.tick(tick)), tick * 99 / 100);
        rig.clock.advance(now);
        let delays = [Duration::from_nanos(1), tick, tick * 3 / 2];
        (0..).zip(delays).for_each(|(id, delay)| _ = rig.schedule(delay, id));
        rig.clock.advance(10 * tick);
        assert_eq!(rig.log.take_exact(), [(0, tick), (1, 2 * tick), (2, 3 * tick)]);
    }
}

#[test]
fn a_deadline_comes_from_the_clock_when_the_ticker_is_behind() {
    let rig = Rig::new();
    rig.schedule(HOUR, 0);
    rig.clock.jump(ms(500));
    rig.schedule(ms(100), 1);
    rig.clock.advance(ms(1_000));
    assert_eq!(rig.log.take(), [(1, 600)]);
}

#[test]
fn tasks_of_several_threads_are_merged_by_tick_after_a_leap() {
    let rig = Rig::new();
    let gate = rig.block_a_worker();
    for first in 1..=3 {
        let schedule = || (first..6_000).step_by(3).for_each(|due| _ = rig.schedule(ms(due), due));
        thread::scope(|scope| _ = scope.spawn(schedule));
    }
    // This leaves a batch with nothing of its own, which must not take a later task instead.
    let cancelled = rig.schedule(ms(1), 0);
    rig.schedule(ms(6_000), 6_000);
    rig.clock.jump(HOUR);
    wait_until(|| rig.wheel.stats().waiting == 0);
    assert!(cancelled.cancel());
    drop(gate);
    rig.settle();
    assert_eq!(rig.log.take_ids(), Vec::from_iter(1..=6_000));
}

#[test]
fn a_crowded_tick_keeps_its_order_through_the_cascade() {
    let rig = Rig::new();
    let due = rig.wheel.now() + ms(300_000);
    let mut ids = 0..;
    for step in [0, 200_000, 94_000, 1_000, 4_900, 50, 49] {
        rig.clock.advance(ms(step));
        for id in ids.by_ref().take(5_000) {
            rig.wheel.schedule_at(due, rig.log.task(id)).unwrap();
        }
    }
    rig.clock.advance(ms(1));
    assert_eq!(rig.log.take(), Vec::from_iter((0..35_000).map(|id| (id, 300_000))));
}

#[test]
fn stats_follow_each_task_from_waiting_to_done() {
    let rig = Rig::new();
    let gate = rig.block_a_worker();
    let handles = [10, 10, 20, 500, 500].map(|delay| rig.schedule(ms(delay), delay));
    rig.clock.jump(ms(30));
    wait_until(|| rig.wheel.stats().due == 3);
    handles[4].cancel();
    let stats = rig.wheel.stats();
    assert_eq!((stats.waiting, stats.running, stats.completed, stats.cancelled), (1, 1, 0, 1));
    assert_eq!(rig.wheel.pending(), 4);

    drop(gate);
    rig.settle();
    let stats = rig.wheel.stats();
    assert_eq!((stats.waiting, stats.due, stats.running, stats.completed), (1, 0, 0, 4));
    let lateness = stats.lateness;
    assert_eq!((lateness.count(), lateness.max(), lateness.mean()), (4, ms(20), ms(50) / 4));
    assert!((ms(10)..ms(12)).contains(&lateness.percentile(50.0)));
    assert!(stats.wakeups > 0);
}

#[test]
fn lateness_counts_the_wait_behind_a_slow_task() {
    for (before, after) in [(1, 1), (1_000, 16)] {
        let rig = Rig::new();
        let clock = rig.clock.clone();
        (0..before).for_each(|id| _ = rig.schedule(ms(1), id));
        rig.wheel.schedule(ms(1), move || clock.jump(ms(7))).unwrap();
        (0..after).for_each(|id| _ = rig.schedule(ms(1), id));
        rig.clock.advance(ms(1));
        assert_eq!(rig.wheel.stats().lateness.max(), ms(7));
    }
}

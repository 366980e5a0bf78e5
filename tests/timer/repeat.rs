use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crossbeam_channel::unbounded;
use tickwheel::{Missed, Repeat, Run, ScheduleError, TaskHandle};

use crate::rig::{HOUR, Rig, ms, wait};

/// Logs each run, then calls `body`.
fn start(rig: &Rig, repeat: Repeat, mut body: impl FnMut(&mut Run) + Send + 'static) -> TaskHandle {
    let log = rig.log.clone();
    let task = move |run: &mut Run| {
        log.note(run.number());
        body(run);
    };
    rig.wheel.repeat(repeat, task).unwrap()
}

#[test]
fn a_fixed_rate_does_not_drift_off_a_period_that_is_no_whole_tick() {
    let rig = Rig::new();
    start(&rig, Repeat::fixed_rate(Duration::from_micros(1_500)), |_| {});
    rig.clock.advance(ms(300));
    assert_eq!(
        rig.log.take(),
        Vec::from_iter((1..=200_u64).map(|run| (run, (3 * run).div_ceil(2))))
    );
}

#[test]
fn the_first_delay_and_the_number_of_runs_are_kept() {
    let rig = Rig::new();
    let series = start(&rig, Repeat::fixed_delay(ms(10)).first_after(ms(3)).times(3), |_| {});
    rig.clock.advance(HOUR);
    assert_eq!(rig.log.take(), [(1, 3), (2, 13), (3, 23)]);
    assert_eq!((series.cancel(), rig.wheel.pending()), (false, 0));
}

#[test]
fn each_policy_carries_on_in_its_own_way_after_a_hold_up() {
    let rate = Repeat::fixed_rate(ms(100));
    let cases = [
        (rate, 950, vec![1_100, 1_200]),
        (rate.missed(Missed::Burst), 950, [&[1_050; 9][..], &[1_100, 1_200]].concat()),
        (rate.missed(Missed::Delay), 950, vec![1_150]),
        (Repeat::fixed_delay(ms(100)), 950, vec![1_150]),
        (rate, 1_000, vec![1_100, 1_200]),
        (rate.missed(Missed::Delay), 100, (2..=12).map(|run| run * 100).collect()),
    ];
    for (repeat, hold_up, expected) in cases {
        let rig = Rig::new();
        let clock = rig.clock.clone();
        start(&rig, repeat, move |run| clock.jump(ms(if run.number() == 1 { hold_up } else { 0 })));
        rig.clock.advance(ms(1_200));
        assert_eq!(rig.log.take_times()[1..], expected, "{repeat:?}");
    }
}

#[test]
fn a_series_cancelled_from_outside_during_its_third_run_runs_three_times() {
    let (rig, (started, has_started), (gate, opened)) =
        (Rig::new(), unbounded(), unbounded::<()>());
    let series = start(&rig, Repeat::fixed_rate(ms(10)), move |run| {
        if run.number() == 3 {
            started.send(()).unwrap();
            _ = opened.recv();
        }
    });
    rig.clock.advance(ms(29));
    rig.clock.jump(ms(1));
    wait(&has_started);
    assert_eq!((series.is_pending(), series.reset(ms(1)), rig.wheel.pending()), (false, false, 0));
    assert_eq!([series.cancel(), series.cancel()], [true, false]);
    drop(gate);
    rig.clock.advance(HOUR);
    assert_eq!((rig.log.take_ids(), rig.wheel.pending()), (vec![1, 2, 3], 0));
    assert!(has_started.recv().is_err(), "the closure is dropped");
}

#[test]
fn a_series_can_end_itself_by_stop_or_by_its_handle() {
    for by_handle in [false, true] {
        let (rig, own) = (Rig::new(), Arc::new(OnceLock::<TaskHandle>::new()));
        let handle = Arc::clone(&own);
        let series = start(&rig, Repeat::fixed_rate(ms(10)), move |run| match run.number() {
            3 if by_handle => assert!(handle.get().unwrap().cancel()),
            3 => run.stop(),
            _ => {}
        });
        own.set(series).unwrap();
        rig.clock.advance(HOUR);
        assert_eq!((rig.log.take_times(), rig.wheel.stats().completed), (vec![10, 20, 30], 3));
    }
}

#[test]
fn the_rate_counts_on_from_a_named_delay_or_a_reset() {
    let rig = Rig::new();
    let series = start(&rig, Repeat::fixed_rate(ms(10)), |run| {
        if run.number() == 1 {
            run.next_after(ms(3));
        }
    });
    rig.clock.advance(ms(25));
    assert!(series.reset(ms(100)));
    rig.clock.advance(ms(115));
    assert_eq!(rig.log.take_times(), [10, 13, 23, 125, 135]);
}

#[test]
fn a_series_goes_on_after_a_panic() {
    let rig = Rig::new();
    start(&rig, Repeat::fixed_rate(ms(10)), |run| assert!(run.number() != 2, "second"));
    rig.clock.advance(ms(30));
    assert_eq!(rig.log.take_times(), [10, 20, 30]);
    assert!(rig.panics.try_iter().eq(["second"]));
}

#[test]
fn a_series_keeps_its_place_under_the_cap_while_it_runs() {
    let rig = Rig::with(|builder| builder.max_pending(1));
    let wheel = rig.wheel.clone();
    start(&rig, Repeat::fixed_rate(ms(10)).times(2), move |_| {
        assert!(wheel.schedule(HOUR, || {}).is_err())
    });
    rig.clock.advance(ms(20));
    assert_eq!(rig.wheel.stats().completed, 2);
    assert!(rig.wheel.schedule(HOUR, || {}).is_ok());
}

#[test]
fn a_zero_period_or_zero_runs_is_an_error() {
    let wheel = Rig::new().wheel;
    let error = |repeat| wheel.repeat(repeat, |_| {}).unwrap_err();
    assert_eq!(error(Repeat::fixed_rate(Duration::ZERO)), ScheduleError::ZeroPeriod);
    assert_eq!(error(Repeat::fixed_delay(Duration::ZERO)), ScheduleError::ZeroPeriod);
    assert_eq!(error(Repeat::fixed_rate(HOUR).times(0)), ScheduleError::ZeroRuns);
    assert_eq!(wheel.interval(Duration::ZERO).unwrap_err().to_string(), "the period is zero");
}

#[test]
fn a_period_shorter_than_the_tick_runs_once_a_tick_unless_it_bursts() {
    for (missed, runs) in [(Missed::Skip, 5), (Missed::Delay, 5), (Missed::Burst, 50)] {
        let rig = Rig::with(|builder| builder.tick(ms(10)));
        start(&rig, Repeat::fixed_rate(ms(1)).missed(missed), |_| {});
        rig.clock.advance(ms(50));
        assert_eq!(rig.log.take().len(), runs, "{missed:?}");
    }
}

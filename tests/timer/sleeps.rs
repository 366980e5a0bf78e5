//! Sleeps, timeouts and intervals under control, and on the real clock.

use std::future::pending;
use std::task::Poll;
use std::time::{Duration, Instant};

use futures_lite::future::{block_on, yield_now};
use tickwheel::{Missed, Wheel};

use crate::polling::Task;
use crate::rig::{HOUR, Rig, ms, wait, wait_until};

#[test]
fn the_global_futures_need_no_wheel() {
    let start = Instant::now();
    block_on(tickwheel::sleep(ms(2)));
    assert!(block_on(tickwheel::timeout(ms(2), pending::<()>())).is_err());
    assert!(start.elapsed() >= ms(4));
}

#[test]
fn a_sleep_is_elapsed_when_its_time_has_come_polled_or_not() {
    let rig = Rig::new();
    let mut sleep = rig.wheel.sleep(ms(10));
    rig.clock.jump(ms(9));
    assert!(!sleep.is_elapsed());
    rig.clock.jump(ms(1));
    assert!(sleep.is_elapsed());
    sleep.reset(ms(1));
    assert!(!sleep.is_elapsed() && Wheel::global().sleep(Duration::ZERO).is_elapsed());
}

#[test]
fn a_timeout_first_polled_late_is_the_same_on_both_clocks() {
    let rig = Rig::new();
    let timeouts = [&rig.wheel, Wheel::global()].map(|wheel| wheel.timeout(ms(1), yield_now()));
    rig.clock.jump(ms(5));
    block_on(tickwheel::sleep(ms(5)));
    for mut timeout in timeouts {
        assert!(matches!(Task::new().poll(&mut timeout), Poll::Ready(Err(_))));
    }
}

#[test]
fn a_timeout_gives_its_future_back() {
    let rig = Rig::new();
    let (start, mut timeout) = (rig.clock.now(), rig.wheel.timeout(ms(1), rig.wheel.sleep(HOUR)));
    assert!(rig.clock.block_on(&mut timeout).is_err());
    rig.clock.block_on(timeout.into_inner());
    assert_eq!(rig.clock.now(), start + HOUR);
}

#[test]
fn a_sleep_pushed_later_on_the_real_clock_outlasts_its_old_deadline() {
    let (wheel, task) = (Wheel::new(), Task::new());
    let mut sleep = wheel.sleep(ms(5));
    while task.poll(&mut sleep).is_ready() {
        sleep.reset(ms(5));
    }
    sleep.reset(HOUR);
    wait(&task.woken);
    assert!(task.poll(&mut sleep).is_pending() && !sleep.is_elapsed());
    assert_eq!(wheel.stats().sleeping, 1);

    // It is back in the wheel, with its waker, and can be brought forward.
    let start = Instant::now();
    sleep.reset(ms(2));
    wait(&task.woken);
    assert!(task.poll(&mut sleep).is_ready() && start.elapsed() >= ms(2));
}

#[test]
fn a_sleep_pushed_again_and_again_is_never_early_or_lost() {
    let wheel = Wheel::builder().tick(Duration::from_micros(10)).build().unwrap();
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..100 {
        let (mut sleep, mut due) = (wheel.sleep(ms(1)), wheel.now());
        let (first, second) = (Task::new(), Task::new());
        let mut task = &first;
        for _ in 0..rng.u32(1..200) {
            task = if rng.u8(..10) == 0 { &second } else { &first };
            _ = task.poll(&mut sleep);
            let delay = Duration::from_micros(rng.u64(..300));
            due = wheel.now() + delay;
            sleep.reset(delay);
        }
        while task.poll(&mut sleep).is_pending() {
            wait(&task.woken);
        }
        assert!(wheel.now() >= due);
    }
    wait_until(|| wheel.stats().sleeping == 0);
}

#[test]
fn an_interval_can_start_at_an_instant_and_be_moved() {
    let Rig { wheel, clock, .. } = Rig::new();
    let start = clock.now();
    assert!(wheel.interval_at(start, Duration::ZERO).is_err());
    let mut interval = wheel.interval_at(start, ms(100)).unwrap();
    assert_eq!((clock.block_on(interval.tick()), clock.now()), (start, start));
    assert_eq!((interval.deadline(), interval.period()), (Some(start + ms(100)), ms(100)));

    let task = Task::new();
    assert!(interval.poll_tick(&mut task.cx()).is_pending());
    interval.reset(ms(30));
    clock.advance(ms(30));
    assert_eq!(task.woken.len(), 1);
    assert_eq!(clock.block_on(interval.tick()), start + ms(30));
    assert_eq!(clock.block_on(interval.tick()), start + ms(130));
    interval.reset_at(start + HOUR);
    assert_eq!((clock.block_on(interval.tick()), clock.now()), (start + HOUR, start + HOUR));
}

#[test]
fn a_start_from_before_the_wheel_was_built_sets_the_rhythm() {
    let cases = [
        (Missed::Skip, [0, 300, 400, 500]),
        (Missed::Burst, [0, 100, 200, 300]),
        (Missed::Delay, [0, 350, 450, 550]),
    ];
    for (missed, expected) in cases {
        let clock = tickwheel::ManualClock::new();
        let start = clock.now();
        clock.jump(ms(250));
        let wheel = Wheel::builder().clock(&clock).build().unwrap();
        let mut interval = wheel.interval_at(start, ms(100)).unwrap().missed(missed);
        assert_eq!(
            [(); 4].map(|()| (clock.block_on(interval.tick()) - start).as_millis()),
            expected
        );
    }
}

#[cfg(feature = "stream")]
#[test]
fn the_traits_of_futures_core_follow_the_timers() {
    use futures_core::FusedFuture;
    use futures_lite::StreamExt;

    let Rig { wheel, clock, .. } = Rig::new();
    let (start, mut sleep) = (clock.now(), wheel.sleep(Duration::ZERO));
    assert!(!sleep.is_terminated(), "a `select!` must still poll it");
    clock.block_on(&mut sleep);
    assert!(sleep.is_terminated());
    sleep.reset(Duration::ZERO);
    assert!(!sleep.is_terminated());

    let ticks: Vec<_> = clock.block_on(wheel.interval(HOUR).unwrap().take(2).collect());
    assert_eq!(ticks, [start + HOUR, start + HOUR * 2]);

    let mut map = wheel.delay_map();
    map.insert("key", 7, HOUR);
    assert_eq!(clock.block_on(map.next()), Some(("key", 7)));
    assert!(Task::new().poll(&mut map.next()).is_pending());
}

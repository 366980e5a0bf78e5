//! Loops on timers that are always due.

use std::cell::Cell;
use std::future::pending;
use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use futures_lite::future::{block_on, or};
use tickwheel::{Backoff, Missed};

use crate::polling::Task;
use crate::rig::{HOUR, Rig, ms};

const NOW: Duration = Duration::ZERO;

/// Checks that a loop on `round` yields, has arranged to be woken, and goes on afterwards.
#[track_caller]
fn assert_yields(mut round: impl AsyncFnMut()) {
    let (task, rounds) = (Task::new(), Cell::new(0));
    let mut endless = pin!(async {
        while rounds.replace(rounds.get() + 1) < 5_000 {
            round().await;
        }
    });
    for _ in 0..3 {
        let before = rounds.get();
        assert!(task.poll(&mut endless).is_pending() && task.woken.try_iter().count() > 0);
        assert!((1..=150).contains(&(rounds.get() - before)), "{before} to {rounds:?}");
    }
}

#[test]
fn every_kind_of_loop_gives_way() {
    let Rig { wheel, clock, .. } = Rig::new();
    assert_yields(async || wheel.sleep(NOW).await);
    assert_yields(async || or(wheel.sleep(HOUR), wheel.sleep(NOW)).await);
    assert_yields(async || or(wheel.sleep(NOW), wheel.sleep(NOW)).await);
    assert_yields(async || wheel.timeout(NOW, wheel.sleep(NOW)).await.unwrap());
    assert_yields(async || _ = wheel.timeout(NOW, pending::<()>()).await.unwrap_err());

    let (mut sleep, mut map) = (wheel.sleep(NOW), wheel.delay_map());
    let mut interval = wheel.interval(ms(1)).unwrap().missed(Missed::Burst);
    (0..1_000).for_each(|key| _ = map.insert(key, (), ms(1)));
    clock.jump(HOUR);
    assert_yields(async || (&mut sleep).await);
    assert_yields(async || _ = interval.tick().await);
    assert_yields(async || _ = map.expired().await);

    let mut retry =
        wheel.retry_async(Backoff::ladder([NOW; 999]), |_| std::future::ready(Err::<(), _>(())));
    assert!(Task::new().poll(&mut retry).is_pending());
}

#[test]
fn another_task_on_the_same_thread_runs() {
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let rounds = runtime.block_on(runtime.spawn(async move {
        let mut rounds = 0;
        let other = tokio::spawn(async {});
        while !other.is_finished() && rounds < 5_000 {
            tickwheel::sleep(NOW).await;
            rounds += 1;
        }
        rounds
    }));
    assert!(rounds.unwrap() < 5_000);
}

#[test]
fn a_timeout_fires_around_a_slow_loop_that_never_waits() {
    let Rig { wheel, clock, .. } = Rig::new();
    for nested in [false, true] {
        let start = clock.now();
        let mut interval = wheel.interval(ms(1)).unwrap().missed(Missed::Burst);
        let work = async {
            for _ in 0..1_000 {
                clock.jump(ms(2));
                if nested {
                    wheel.timeout(HOUR, interval.tick()).await.unwrap();
                } else {
                    interval.tick().await;
                }
            }
        };
        assert!(block_on(wheel.timeout(ms(100), work)).is_err());
        assert!((ms(100)..=ms(106)).contains(&(clock.now() - start)), "{:?}", clock.now() - start);
    }
}

#[test]
fn a_single_poll_of_a_due_sleep_is_ready() {
    let Rig { wheel, clock, .. } = Rig::new();
    let task = Task::new();
    for _ in 0..1_000 {
        let mut cx = Context::from_waker(Waker::noop());
        assert_eq!(pin!(wheel.sleep(NOW)).poll(&mut cx), Poll::Ready(()));
    }
    for _ in 0..1_000 {
        let mut waited = wheel.sleep(ms(1));
        assert!(task.poll(&mut waited).is_pending());
        clock.jump(ms(1));
        assert!(task.poll(&mut waited).is_ready() && task.poll(&mut wheel.sleep(NOW)).is_ready());
    }
}

#[test]
fn a_caller_who_never_polls_twice_is_not_refused_for_ever() {
    let (rig, task) = (Rig::new(), Task::new());
    let ready = (0..1_440).filter(|_| task.poll(&mut rig.wheel.sleep(NOW)).is_ready()).count();
    assert_eq!((ready, task.woken.len()), (1_280, 160));
}

use std::future::{pending, ready};
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, unbounded};
use futures_lite::future::{block_on, poll_once};
use tickwheel::{Missed, Wheel};

use crate::rig::{HOUR, Rig, ms, wait};

struct Signal(Sender<()>);

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        _ = self.0.send(());
    }
}

/// Polls a future that must be pending, with a new waker. Returns what that waker signals.
fn register(future: &mut (impl Future + Unpin)) -> Receiver<()> {
    let (signal, woken) = unbounded();
    let waker = Waker::from(Arc::new(Signal(signal)));
    assert!(Pin::new(future).poll(&mut Context::from_waker(&waker)).is_pending());
    woken
}

fn is_ready(future: impl Future) -> bool {
    block_on(poll_once(future)).is_some()
}

#[test]
fn a_sleep_enters_on_its_first_poll_and_leaves_on_drop() {
    let rig = Rig::new();
    let mut sleep = rig.wheel.sleep(HOUR);
    assert_eq!((rig.wheel.stats().sleeping, sleep.deadline()), (0, Some(rig.wheel.now() + HOUR)));
    let woken = register(&mut sleep);
    assert_eq!((rig.wheel.stats().sleeping, rig.wheel.pending()), (1, 0));
    drop(sleep);
    assert_eq!(rig.wheel.stats().sleeping, 0);
    assert!(woken.recv().is_err(), "the waker is dropped, not woken");
}

#[test]
fn only_the_latest_waker_is_woken_and_not_early() {
    let rig = Rig::new();
    let mut sleep = rig.wheel.sleep(ms(10));
    let (first, second) = (register(&mut sleep), register(&mut sleep));
    rig.clock.advance(ms(9));
    assert!(second.is_empty());
    rig.clock.advance(ms(1));
    assert_eq!((first.len(), second.len()), (0, 1));
    assert!(is_ready(&mut sleep) && is_ready(&mut sleep));
}

#[test]
fn a_sleep_whose_time_has_passed_is_ready_at_once() {
    let rig = Rig::new();
    let (start, unpolled) = (rig.wheel.now(), rig.wheel.sleep(ms(1)));
    rig.clock.jump(Duration::from_micros(1_500));
    assert!(is_ready(unpolled) && is_ready(rig.wheel.sleep(Duration::ZERO)));
    assert!(is_ready(rig.wheel.sleep_until(start)));
}

#[test]
fn a_reset_moves_a_sleep_either_way_and_keeps_its_waker() {
    let rig = Rig::new();
    let mut sleep = rig.wheel.sleep(ms(10));
    let woken = register(&mut sleep);
    sleep.reset(HOUR);
    rig.clock.advance(ms(20));
    assert!(woken.is_empty());
    sleep.reset_at(rig.wheel.now() + ms(5));
    rig.clock.advance(ms(5));
    assert_eq!(woken.len(), 1);

    sleep.reset(HOUR);
    let woken = register(&mut sleep);
    sleep.reset(Duration::ZERO);
    assert!(woken.len() == 1 && is_ready(&mut sleep));
}

#[test]
fn sleeps_wake_while_every_worker_is_blocked() {
    let rig = Rig::new();
    let _gate = rig.block_a_worker();
    rig.schedule(ms(5), 1);
    let mut sleeps: Vec<_> = (0..1_000).map(|_| rig.wheel.sleep(ms(10))).collect();
    let signals: Vec<_> = sleeps.iter_mut().map(register).collect();
    rig.clock.jump(ms(10));
    signals.iter().for_each(wait);
    assert!(sleeps.into_iter().all(is_ready));
}

#[test]
fn a_sleep_outlives_shutdown_and_the_wheel() {
    let Rig { wheel, clock, .. } = Rig::new();
    let mut polled = wheel.sleep(ms(10));
    let woken = register(&mut polled);
    wheel.shutdown();
    let mut unpolled = wheel.sleep(ms(20));
    drop(wheel);
    clock.advance(ms(10));
    assert!(woken.len() == 1 && is_ready(polled));
    let woken = register(&mut unpolled);
    clock.advance(ms(10));
    assert!(woken.len() == 1 && is_ready(unpolled));
}

#[test]
fn a_timeout_prefers_a_ready_future() {
    let rig = Rig::new();
    let mut hopeless = rig.wheel.timeout_at(rig.wheel.now() + ms(10), pending::<()>());
    let (_woken, late) = (register(&mut hopeless), rig.wheel.timeout(ms(10), ready(7)));
    rig.clock.advance(ms(10));
    assert_eq!(block_on(late), Ok(7));
    let error = io::Error::from(block_on(hopeless).unwrap_err());
    assert_eq!(error.kind(), io::ErrorKind::TimedOut);
    assert_eq!(error.to_string(), "the time limit has elapsed");
}

#[test]
fn an_interval_follows_its_policy_for_missed_ticks() {
    let burst = (1..=12).map(|tick| tick * 100).collect();
    let cases = [
        (Missed::Skip, vec![100, 1_100, 1_200]),
        (Missed::Burst, burst),
        (Missed::Delay, vec![100, 1_150]),
    ];
    for (missed, expected) in cases {
        let rig = Rig::new();
        let (start, mut interval) =
            (rig.wheel.now(), rig.wheel.interval(ms(100)).unwrap().missed(missed));
        let mut ticks = Vec::new();
        for step in [99, 951, 50, 50, 50] {
            rig.clock.advance(ms(step));
            while let Poll::Ready(due) = interval.poll_tick(&mut Context::from_waker(Waker::noop()))
            {
                assert!(due <= rig.wheel.now());
                ticks.push((due - start).as_millis());
            }
        }
        assert_eq!(ticks, expected);
    }
}

#[test]
fn dropping_the_wheel_does_not_wait_for_a_waker() {
    let Rig { wheel, clock, .. } = Rig::new();
    // The waker blocks until the test receives, as it would on an executor's lock.
    let (signal, woken) = crossbeam_channel::bounded(0);
    let mut sleep = wheel.sleep(ms(1));
    let waker = Waker::from(Arc::new(Signal(signal)));
    assert!(Pin::new(&mut sleep).poll(&mut Context::from_waker(&waker)).is_pending());
    clock.jump(ms(1));
    crate::rig::wait_until(|| wheel.stats().sleeping == 0);
    drop((sleep, wheel));
    wait(&woken);
}

async fn use_every_future(wheel: Wheel) {
    let start = Instant::now();
    wheel.sleep(ms(2)).await;
    assert!(start.elapsed() >= ms(2));
    wheel.sleep_until(start + ms(4)).await;
    assert!(start.elapsed() >= ms(4));
    assert!(wheel.timeout(ms(2), wheel.sleep(HOUR)).await.is_err());
    assert_eq!(wheel.timeout(HOUR, wheel.sleep(ms(1))).await, Ok(()));
    let mut interval = wheel.interval(ms(1)).unwrap().missed(Missed::Burst);
    let first = interval.tick().await;
    assert_eq!(interval.tick().await, first + ms(1));
}

#[test]
fn futures_work_under_a_plain_block_on() {
    block_on(use_every_future(Wheel::new()));
}

#[test]
fn futures_work_under_tokio_with_its_own_timer_off() {
    let (runtime, wheel) =
        (tokio::runtime::Builder::new_multi_thread().build().unwrap(), Wheel::new());
    let tasks: Vec<_> = (0..200).map(|_| runtime.spawn(use_every_future(wheel.clone()))).collect();
    tasks.into_iter().for_each(|task| runtime.block_on(task).unwrap());
    assert_eq!(wheel.stats().sleeping, 0);
}

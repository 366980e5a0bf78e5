//! Idle timeouts: a timer picked at random is pushed later, as on each read from a connection.

use std::future::Future;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_lite::future::poll_fn;
use tickwheel::{Sleep, TaskHandle, Wheel};

use super::schedulers::runtime;
use super::tasks::task;
use super::{MILLION, OURS, nanos_each, rng};

const IDLE: Duration = Duration::from_secs(60);

pub trait IdleTimer: Sized + Send + 'static {
    const NAME: &'static str;

    fn start(wheel: &Wheel) -> Self;
    fn push_later(&mut self);
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()>;
}

pub struct TickwheelSleep(Sleep);

impl IdleTimer for TickwheelSleep {
    const NAME: &'static str = OURS;

    fn start(wheel: &Wheel) -> Self {
        Self(wheel.sleep(IDLE))
    }

    fn push_later(&mut self) {
        self.0.reset(IDLE);
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        Pin::new(&mut self.0).poll(cx)
    }
}

pub struct TickwheelTask(TaskHandle);

impl IdleTimer for TickwheelTask {
    const NAME: &'static str = OURS;

    fn start(wheel: &Wheel) -> Self {
        Self(wheel.schedule(IDLE, task(0)).unwrap())
    }

    fn push_later(&mut self) {
        assert!(self.0.reset(IDLE));
    }

    fn poll(&mut self, _: &mut Context<'_>) -> Poll<()> {
        if self.0.is_pending() { Poll::Pending } else { Poll::Ready(()) }
    }
}

/// tokio has no task that can be moved, so its sleep stands in for both.
pub struct TokioSleep(Pin<Box<tokio::time::Sleep>>);

impl IdleTimer for TokioSleep {
    const NAME: &'static str = "tokio";

    fn start(_: &Wheel) -> Self {
        Self(Box::pin(tokio::time::sleep(IDLE)))
    }

    fn push_later(&mut self) {
        // Its own `Instant::now` is slower here, because another peer needs its paused clock.
        self.0.as_mut().reset((std::time::Instant::now() + IDLE).into());
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.0.as_mut().poll(cx)
    }
}

pub fn push<T: IdleTimer>(live: usize) -> f64 {
    pushes::<T, false>(live)
}

/// A `select!` loop polls its sleep again after each reset.
pub fn push_and_poll<T: IdleTimer>(live: usize) -> f64 {
    pushes::<T, true>(live)
}

fn pushes<T: IdleTimer, const POLL: bool>(live: usize) -> f64 {
    let (runtime, wheel) = (runtime(1), Wheel::new());
    let work = poll_fn(move |cx| {
        let (mut timers, mut rng) = (Vec::from_iter((0..live).map(|_| T::start(&wheel))), rng());
        assert!(timers.iter_mut().all(|timer| timer.poll(cx).is_pending()));
        Poll::Ready(nanos_each(MILLION, || {
            for _ in 0..MILLION {
                let timer = &mut timers[rng.usize(..live)];
                timer.push_later();
                assert!(!POLL || timer.poll(cx).is_pending());
            }
        }))
    });
    runtime.block_on(runtime.spawn(tokio::task::unconstrained(work))).unwrap()
}

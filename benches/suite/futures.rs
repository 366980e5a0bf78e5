//! A timeout around a future that is pending once, in tasks of a tokio runtime.

use std::future::{self, Future};
use std::pin::pin;
use std::task::Poll;
use std::time::{Duration, Instant};

use futures_lite::FutureExt;
use futures_lite::future::poll_once;
use tickwheel::Wheel;

use super::schedulers::runtime;
use super::{OURS, millis};

pub trait Timeouts: Clone + Default + Send + Sync + 'static {
    const NAME: &'static str;

    /// Gives `true` if the future completed in time.
    fn timeout(
        &self,
        limit: Duration,
        future: impl Future<Output = ()> + Send,
    ) -> impl Future<Output = bool> + Send;
}

#[derive(Clone, Default)]
pub struct TickwheelTimeout(Wheel);

impl Timeouts for TickwheelTimeout {
    const NAME: &'static str = OURS;

    async fn timeout(&self, limit: Duration, future: impl Future<Output = ()> + Send) -> bool {
        self.0.timeout(limit, future).await.is_ok()
    }
}

#[derive(Clone, Default)]
pub struct TokioTimeout;

impl Timeouts for TokioTimeout {
    const NAME: &'static str = "tokio";

    async fn timeout(&self, limit: Duration, future: impl Future<Output = ()> + Send) -> bool {
        tokio::time::timeout(limit, future).await.is_ok()
    }
}

#[derive(Clone, Default)]
pub struct AsyncIo;

impl Timeouts for AsyncIo {
    const NAME: &'static str = "async-io";

    async fn timeout(&self, limit: Duration, future: impl Future<Output = ()> + Send) -> bool {
        let expiry = async {
            async_io::Timer::after(limit).await;
            false
        };
        async {
            future.await;
            true
        }
        .or(expiry)
        .await
    }
}

fn pending_once() -> impl Future<Output = ()> {
    let mut polled = false;
    future::poll_fn(move |_| {
        if std::mem::replace(&mut polled, true) { Poll::Ready(()) } else { Poll::Pending }
    })
}

/// Each timeout is polled twice in a row, so the figure is the timer's cost without the executor's.
pub fn timeout<T: Timeouts>(threads: usize) -> f64 {
    let (runtime, timer, start) = (runtime(threads), T::default(), Instant::now());
    let spawn = |_| {
        let timer = timer.clone();
        runtime.spawn(tokio::task::unconstrained(async move {
            // As in a busy server, an earlier timer is pending, so the new ones wake no driver.
            let mut earlier = pin!(timer.timeout(millis(10_000), future::pending()));
            poll_once(&mut earlier).await;
            let mut count = 0;
            while count % 1_024 != 0 || start.elapsed() < millis(200) {
                let mut timeout = pin!(timer.timeout(millis(30_000), pending_once()));
                assert_eq!(poll_once(&mut timeout).await, None);
                assert!(timeout.await);
                count += 1;
            }
            count
        }))
    };
    let tasks: Vec<_> = (0..threads).map(spawn).collect();
    let count: u64 = tasks.into_iter().map(|task| runtime.block_on(task).unwrap()).sum();
    start.elapsed().as_nanos() as f64 / count as f64
}

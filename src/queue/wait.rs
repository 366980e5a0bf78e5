//! Waiting for something to turn up in a store, written once for threads and for futures.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use super::QueueError;
use super::delay_queue::Shared;
use super::signal::Signal;
use super::store::{Look, Reply};
use super::time::NEVER;

/// Who is waiting.
#[derive(Clone, Copy, Debug)]
pub(super) enum Caller {
    /// A thread, which may do the store's work itself. It gives up after this long.
    Blocking(Duration),
    /// A future, which must not block, and gives up by being dropped.
    Async,
}

impl Caller {
    pub(super) const PATIENT: Self = Self::Blocking(Duration::MAX);
}

impl<T> Shared<T> {
    /// Repeats `look` until it finds something. The result is empty only if the caller gave up.
    pub(super) async fn wait_for<I>(
        &self,
        signal: &Signal,
        caller: Caller,
        mut look: impl FnMut() -> Reply<Result<Look<I>, QueueError>>,
    ) -> Result<Vec<I>, QueueError> {
        let mut first_asked = None;
        loop {
            let listener = signal.listen();
            self.check_open()?;
            // Read before the store reads its clock, so that a sleep from here is never too long.
            let asked = self.wheel.now();
            let (Look { found, next }, patience) = match caller {
                Caller::Blocking(patience) => (look().wait()?, patience),
                Caller::Async => (look().get().await?, Duration::MAX),
            };
            if !found.is_empty() {
                return Ok(found);
            }
            let (until, wait) = next.map_or((NEVER, Duration::MAX), |next| (next.at, next.wait));
            if wait.is_zero() {
                continue;
            }
            let deadline = first_asked.get_or_insert(asked).checked_add(patience);
            if deadline.is_some_and(|deadline| deadline <= asked) {
                return Ok(found);
            }
            let wake = asked.checked_add(wait).into_iter().chain(deadline).min();
            let mut sleep = wake.map(|wake| self.wheel.sleep_until(wake));
            // `close` announces time 0, which must count as news.
            poll_fn(|cx| match (listener.poll_before(until.max(1), cx), &mut sleep) {
                (Poll::Pending, Some(sleep)) => Pin::new(sleep).poll(cx),
                (heard, _) => heard,
            })
            .await;
        }
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

#[inline]
pub(super) fn block_on<F: Future>(future: F) -> F::Output {
    let mut future = pin!(future);
    // Most calls end on the first poll, and need no waker.
    if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
        return output;
    }
    let waker = Waker::from(Arc::new(Unpark(thread::current())));
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return output,
            Poll::Pending => thread::park(),
        }
    }
}

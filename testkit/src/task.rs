//! Runs a future by hand.

use std::pin::Pin;
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Wake, Waker};

use crate::{LIMIT, Queue};

/// A future that is polled only when it has been woken, so that a lost wake-up fails the test.
pub struct Task<'a, R> {
    future: Pin<Box<dyn Future<Output = R> + Send + 'a>>,
    waker: Waker,
    woken: mpsc::Receiver<()>,
}

struct Notify(mpsc::Sender<()>);

impl Wake for Notify {
    fn wake(self: Arc<Self>) {
        let _ = self.0.send(());
    }
}

impl<'a, R> Task<'a, R> {
    pub fn new(future: impl Future<Output = R> + Send + 'a) -> Self {
        let (sender, woken) = mpsc::channel();
        let waker = Waker::from(Arc::new(Notify(sender)));
        waker.wake_by_ref();
        Self { future: Box::pin(future), waker, woken }
    }

    /// Starts a future that must find nothing in `queue`, and runs it until it waits.
    #[track_caller]
    pub fn waiting(queue: &Queue, future: impl Future<Output = R> + Send + 'a) -> Self {
        let mut task = Self::new(future);
        task.assert_waits(queue);
        task
    }

    #[track_caller]
    pub fn assert_waits(&mut self, queue: &Queue) {
        while self.woken.try_iter().count() > 0 {
            assert!(self.poll().is_pending(), "the future has finished");
            // Steps are answered in order, so by the second of these the future's waker has run.
            queue.stats().and(queue.stats()).unwrap();
        }
    }

    pub fn poll(&mut self) -> Poll<R> {
        self.future.as_mut().poll(&mut Context::from_waker(&self.waker))
    }

    #[track_caller]
    pub fn finish(mut self) -> R {
        loop {
            self.woken.recv_timeout(LIMIT).expect("the future is woken");
            if let Poll::Ready(output) = self.poll() {
                return output;
            }
        }
    }
}

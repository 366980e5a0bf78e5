//! Polling futures by hand.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use crossbeam_channel::{Receiver, Sender, unbounded};

struct Signal(Sender<()>);

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        _ = self.0.send(());
    }
}

/// Stands in for an executor's task.
pub struct Task {
    waker: Waker,
    pub woken: Receiver<()>,
}

impl Task {
    pub fn new() -> Self {
        let (signal, woken) = unbounded();
        Self { waker: Waker::from(Arc::new(Signal(signal))), woken }
    }

    pub fn cx(&self) -> Context<'_> {
        Context::from_waker(&self.waker)
    }

    pub fn poll<F: Future + Unpin>(&self, future: &mut F) -> Poll<F::Output> {
        Pin::new(future).poll(&mut self.cx())
    }
}

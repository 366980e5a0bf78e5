use std::future::poll_fn;
use std::task::{Context, Poll};

/// The result of a step, which a thread can wait for and a future can await.
#[must_use]
pub(crate) enum Reply<R> {
    Ready(R),
    Pending(Box<dyn Pending<R>>),
}

/// A step that is under way. It is carried out even if this is dropped.
pub(crate) trait Pending<R>: Send {
    /// Blocks, and may do the store's work on this thread.
    fn wait(self: Box<Self>) -> R;

    /// Leaves the work to another thread. Not to be called again once it is ready.
    fn poll(&mut self, cx: &Context<'_>) -> Poll<R>;
}

impl<R> Reply<R> {
    #[inline]
    pub(crate) fn wait(self) -> R {
        match self {
            Self::Ready(result) => result,
            Self::Pending(pending) => pending.wait(),
        }
    }

    pub(crate) async fn get(self) -> R {
        match self {
            Self::Ready(result) => result,
            Self::Pending(mut pending) => poll_fn(|cx| pending.poll(cx)).await,
        }
    }
}

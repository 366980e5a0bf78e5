//! A caller's hold on the response to its request.

use std::future::poll_fn;
use std::mem;
use std::sync::Arc;
use std::task::{Context, Poll};

use super::backend::{Request, Response};
use super::dispatcher::{Dispatcher, Mailbox, Post};

/// The request starts when this is waited for, polled or dropped.
pub(super) struct Ticket {
    dispatcher: Arc<Dispatcher>,
    mailbox: Mailbox,
}

impl Ticket {
    pub(super) fn new(dispatcher: &Arc<Dispatcher>, request: Request) -> Self {
        Self { mailbox: dispatcher.submit(request), dispatcher: dispatcher.clone() }
    }

    pub(super) fn wait(&self) -> Response {
        if matches!(*self.mailbox.lock(), Post::Awaited(_)) {
            self.dispatcher.run_here();
        }
        pollster::block_on(poll_fn(|cx| self.check(cx)))
    }

    pub(super) fn poll(&self, cx: &Context<'_>) -> Poll<Response> {
        let poll = self.check(cx);
        if poll.is_pending() {
            self.dispatcher.run_elsewhere(None);
        }
        poll
    }

    fn check(&self, cx: &Context<'_>) -> Poll<Response> {
        let awaited = Post::Awaited(Some(cx.waker().clone()));
        let mut post = self.mailbox.lock();
        let next = if matches!(*post, Post::Awaited(_)) { awaited } else { Post::Unwanted };
        let previous = mem::replace(&mut *post, next);
        drop(post);
        match previous {
            Post::Arrived(response) => Poll::Ready(response),
            _ => Poll::Pending,
        }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let post = mem::replace(&mut *self.mailbox.lock(), Post::Unwanted);
        match post {
            Post::Unwanted => {}
            Post::Awaited(_) => self.dispatcher.run_elsewhere(None),
            Post::Arrived(response) => self.dispatcher.run_elsewhere(Some(response)),
        }
    }
}

//! A caller's hold on the answer to its step.

use std::future::poll_fn;
use std::mem;
use std::sync::Arc;
use std::task::{Context, Poll};

use super::backend::Answered;
use super::dispatcher::{Dispatcher, Mailbox, Post};
use crate::queue::store::Step;

/// The step starts when this is waited for, polled or dropped.
pub(super) struct Ticket {
    dispatcher: Arc<Dispatcher>,
    mailbox: Mailbox,
}

impl Ticket {
    pub(super) fn new(dispatcher: &Arc<Dispatcher>, step: Step) -> Self {
        Self { mailbox: dispatcher.submit(step), dispatcher: dispatcher.clone() }
    }

    pub(super) fn wait(&self) -> Answered {
        if matches!(*self.mailbox.lock(), Post::Awaited(_)) {
            self.dispatcher.run_here();
        }
        pollster::block_on(poll_fn(|cx| self.check(cx)))
    }

    pub(super) fn poll(&self, cx: &Context<'_>) -> Poll<Answered> {
        let poll = self.check(cx);
        if poll.is_pending() {
            self.dispatcher.run_elsewhere(None);
        }
        poll
    }

    fn check(&self, cx: &Context<'_>) -> Poll<Answered> {
        let awaited = Post::Awaited(Some(cx.waker().clone()));
        let mut post = self.mailbox.lock();
        let next = if matches!(*post, Post::Awaited(_)) { awaited } else { Post::Unwanted };
        let previous = mem::replace(&mut *post, next);
        drop(post);
        match previous {
            Post::Arrived(answer) => Poll::Ready(answer),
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
            Post::Arrived(answer) => self.dispatcher.run_elsewhere(Some(answer)),
        }
    }
}

//! A caller's hold on the answer to its step.

use std::future::poll_fn;
use std::mem;
use std::sync::Arc;
use std::task::{Context, Poll};

use super::backend::Answered;
use super::dispatcher::Dispatcher;
use super::line::Mailbox;
use crate::queue::store::Step;
use crate::sync::{Mutex, block_on};

/// Its step starts when this is waited for, polled or dropped, unless another caller's round has taken it.
pub(super) struct Ticket {
    dispatcher: Arc<Dispatcher>,
    mailbox: Arc<Mutex<Mailbox>>,
}

impl Ticket {
    pub(super) fn new(dispatcher: &Arc<Dispatcher>, step: Step) -> Self {
        Self { mailbox: dispatcher.submit(step), dispatcher: dispatcher.clone() }
    }

    pub(super) fn wait(&self) -> Answered {
        if matches!(*self.mailbox.lock(), Mailbox::Empty(_)) {
            self.dispatcher.run_here();
        }
        block_on(poll_fn(|cx| self.check(cx)))
    }

    pub(super) fn poll(&self, cx: &Context<'_>) -> Poll<Answered> {
        let poll = self.check(cx);
        if poll.is_pending() {
            self.dispatcher.run_elsewhere(None);
        }
        poll
    }

    fn check(&self, cx: &Context<'_>) -> Poll<Answered> {
        let empty = Mailbox::Empty(Some(cx.waker().clone()));
        let mut mailbox = self.mailbox.lock();
        let next = if matches!(*mailbox, Mailbox::Empty(_)) { empty } else { Mailbox::Closed };
        let previous = mem::replace(&mut *mailbox, next);
        drop(mailbox);
        match previous {
            Mailbox::Full(answer) => Poll::Ready(answer),
            _ => Poll::Pending,
        }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let mailbox = mem::replace(&mut *self.mailbox.lock(), Mailbox::Closed);
        match mailbox {
            Mailbox::Closed => {}
            Mailbox::Empty(_) => self.dispatcher.run_elsewhere(None),
            Mailbox::Full(answer) => self.dispatcher.run_elsewhere(Some(answer)),
        }
    }
}

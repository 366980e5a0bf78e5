//! A caller's hold on the answer to its step.

use std::future::poll_fn;
use std::mem;
use std::sync::Arc;
use std::task::{Context, Poll};

use super::backend::Answered;
use super::batch::Mailbox;
use super::dispatcher::Desk;
use crate::queue::store::Step;
use crate::sync::{Mutex, block_on};

/// Its step starts when this is waited for, polled or dropped, unless another caller's round has taken it.
pub(super) struct Ticket {
    desk: Arc<dyn Desk>,
    mailbox: Arc<Mutex<Mailbox>>,
}

impl Ticket {
    pub(super) fn new(desk: &Arc<dyn Desk>, step: Step) -> Self {
        Self { mailbox: desk.submit(step), desk: desk.clone() }
    }

    pub(super) fn wait(&self) -> Answered {
        if matches!(*self.mailbox.lock(), Mailbox::Empty(_)) {
            self.desk.run_here();
        }
        block_on(poll_fn(|cx| self.check(cx)))
    }

    pub(super) fn poll(&self, cx: &Context<'_>) -> Poll<Answered> {
        let poll = self.check(cx);
        if poll.is_pending() {
            self.desk.run_elsewhere(None);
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
            Mailbox::Empty(_) => self.desk.run_elsewhere(None),
            Mailbox::Full(answer) => self.desk.run_elsewhere(Some(answer)),
        }
    }
}

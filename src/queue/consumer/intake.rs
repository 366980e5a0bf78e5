//! A steward's wait for messages.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use crate::queue::shared::{Caller, Shared};
use crate::queue::{Delivery, QueueError};

type Claimed<T> = Result<Vec<Delivery<T>>, QueueError>;

pub(super) struct Intake<'a, T> {
    shared: &'a Arc<Shared<T>>,
    wait: Option<Pin<Box<dyn Future<Output = Claimed<T>> + 'a>>>,
    state: Rc<State>,
}

#[derive(Default)]
struct State {
    /// Each claim reads this anew, for handlers come free during a wait.
    wanted: Cell<usize>,
    is_claiming: Cell<bool>,
    was_answered: Cell<bool>,
}

impl<'a, T> Intake<'a, T> {
    pub(super) fn new(shared: &'a Arc<Shared<T>>) -> Self {
        Self { shared, wait: None, state: Rc::default() }
    }

    /// Waits for up to `wanted` messages. With zero, it only sees a claim through that is under way.
    pub(super) fn poll(&mut self, wanted: usize, cx: &mut Context<'_>) -> Poll<Claimed<T>> {
        self.state.wanted.set(wanted);
        if wanted == 0 && !self.is_claiming() {
            self.wait = None;
            return Poll::Pending;
        }
        let wait = self.wait.get_or_insert_with(|| Box::pin(wait(self.shared, self.state.clone())));
        let claimed = wait.as_mut().poll(cx);
        // A wait that is not wanted must leave the lobby, so that its calls go to others.
        if claimed.is_ready() || (wanted == 0 && !self.is_claiming()) {
            self.wait = None;
        }
        claimed
    }

    /// Whether a claim has succeeded since this was last asked, be it with no message.
    pub(super) fn was_answered(&self) -> bool {
        self.state.was_answered.take()
    }

    /// Whether the store owes an answer.
    pub(super) fn is_claiming(&self) -> bool {
        self.state.is_claiming.get()
    }
}

async fn wait<T>(shared: &Arc<Shared<T>>, state: Rc<State>) -> Claimed<T> {
    let claim = || async {
        // A claim that found nothing can be followed by another within one poll.
        poll_fn(|_| if state.wanted.get() == 0 { Poll::Pending } else { Poll::Ready(()) }).await;
        state.is_claiming.set(true);
        let claimed = shared.claim(state.wanted.get(), Caller::Future).await;
        state.is_claiming.set(false);
        state.was_answered.set(claimed.is_ok());
        claimed
    };
    shared.wait_for(&shared.lobbies.receivers, Caller::Future, Duration::MAX, claim).await
}

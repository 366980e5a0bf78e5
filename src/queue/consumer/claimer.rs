//! A steward's wait for messages.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use crate::queue::QueueError;
use crate::queue::hub::{Caller, Hub};
use crate::queue::receive::Claim;

/// A claim that found something, and a time before it was made. `None` if nothing is ready.
type Claimed<T> = Result<Option<(Claim<T>, Instant)>, QueueError>;

pub(super) struct Claimer<'a, T> {
    hub: Arc<Hub<T>>,
    wait: Option<Pin<Box<dyn Future<Output = Claimed<T>> + Send + 'a>>>,
    /// How long `wait` goes on while nothing is ready.
    patience: Duration,
    demand: Arc<Demand>,
}

/// What the claimer shares with its wait. Only one thread at a time uses it.
#[derive(Default)]
struct Demand {
    /// How many messages to claim. It changes during a wait, as handlers come free.
    wanted: AtomicUsize,
    is_claiming: AtomicBool,
    was_answered: AtomicBool,
}

impl<'a, T: Send + Sync + 'a> Claimer<'a, T> {
    pub(super) fn new(hub: &Arc<Hub<T>>) -> Self {
        Self { hub: hub.clone(), wait: None, patience: Duration::MAX, demand: Arc::default() }
    }

    /// Waits for up to `wanted` messages. With zero, it only finishes a claim that is under way.
    /// Another `patience` begins another wait, once that claim is answered.
    pub(super) fn poll(
        &mut self,
        wanted: usize,
        patience: Duration,
        cx: &mut Context<'_>,
    ) -> Poll<Claimed<T>> {
        self.demand.wanted.store(wanted, Relaxed);
        if !self.is_claiming() {
            if wanted == 0 || patience != self.patience {
                (self.wait, self.patience) = (None, patience);
            }
            if wanted == 0 {
                return Poll::Pending;
            }
        }
        let begin = || Box::pin(wait(self.hub.clone(), self.demand.clone(), patience)) as _;
        let claimed = self.wait.get_or_insert_with(begin).as_mut().poll(cx);
        // A wait that wants no message must leave the lobby, or it would take other receivers' wake-ups.
        if claimed.is_ready() || (wanted == 0 && !self.is_claiming()) {
            self.wait = None;
        }
        claimed
    }

    /// Whether a claim has succeeded since this was last asked, even one that found no message.
    pub(super) fn was_answered(&self) -> bool {
        self.demand.was_answered.swap(false, Relaxed)
    }

    /// Whether the store owes an answer.
    pub(super) fn is_claiming(&self) -> bool {
        self.demand.is_claiming.load(Relaxed)
    }
}

async fn wait<T>(hub: Arc<Hub<T>>, demand: Arc<Demand>, patience: Duration) -> Claimed<T> {
    let wanted = || demand.wanted.load(Relaxed);
    let claim = || async {
        // After an empty claim the wait may look again at once, when no message is wanted any more.
        poll_fn(|_| if wanted() == 0 { Poll::Pending } else { Poll::Ready(()) }).await;
        demand.is_claiming.store(true, Relaxed);
        let before = hub.wheel.now();
        let claimed = hub.lease(wanted(), Caller::Future).await;
        demand.is_claiming.store(false, Relaxed);
        demand.was_answered.store(claimed.is_ok(), Relaxed);
        let claim = claimed?;
        let (next, asked) = (claim.next, claim.asked.unwrap_or(before));
        let is_empty = claim.deliveries.is_empty() && claim.unplanned.is_empty();
        Ok((if is_empty { Vec::new() } else { vec![(claim, asked)] }, next))
    };
    Ok(hub.wait_for(&hub.lobbies.receivers, Caller::Future, patience, claim).await?.pop())
}

//! Waiting for something to turn up in a store, written once for threads and for futures.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use super::QueueError;
use super::hub::{Caller, Hub};
use super::store::lobby::Lobby;
use super::types::time::Next;

impl<T> Hub<T> {
    /// Repeats `look` until it finds something. The result is empty only if `patience` has run out.
    pub(super) async fn wait_for<I, L>(
        &self,
        lobby: &Arc<Lobby>,
        caller: Caller,
        patience: Duration,
        mut look: impl FnMut() -> L,
    ) -> Result<Vec<I>, QueueError>
    where
        L: Future<Output = Result<(Vec<I>, Next), QueueError>>,
    {
        let mut visitor = lobby.enter(caller == Caller::Future);
        let (mut deadline, mut timeout) = (None, None);
        loop {
            visitor.begin_look();
            self.check_open()?;
            // Read before the store reads its clock, so that a sleep from here is never too long.
            let asked = self.wheel.now();
            let deadline = *deadline.get_or_insert_with(|| asked.checked_add(patience));
            let (found, next) = look().await.or_else(|error| {
                let lodging = self.store.lodging().filter(|_| !patience.is_zero());
                lodging
                    .and_then(|it| it.outwait(&error))
                    .map(|next| (Vec::new(), next))
                    .ok_or(error)
            })?;
            let is_over = deadline.is_some_and(|deadline| deadline <= asked);
            if found.is_empty() && next.wait.is_zero() && (patience.is_zero() || !is_over) {
                caller.take_a_breath().await;
                continue;
            }
            let leaving = !found.is_empty() || is_over;
            visitor.report(next, asked, leaving);
            if leaving {
                return Ok(found);
            }
            poll_fn(|cx| match (visitor.poll_call(cx), deadline) {
                (Poll::Pending, Some(deadline)) => {
                    Pin::new(timeout.get_or_insert_with(|| self.wheel.sleep_until(deadline)))
                        .poll(cx)
                }
                (called, _) => called,
            })
            .await;
        }
    }
}

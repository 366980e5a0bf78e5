//! Acknowledging many deliveries together.

use std::sync::Arc;

use pollster::block_on;

use super::hub::{Caller, Hub};
use super::rules::life::Event;
use super::store::{Acted, Reply};
use super::types::MAX_BATCH;
use super::{DelayQueue, Delivery, MessageId, QueueError};

impl<T> DelayQueue<T> {
    /// [Acknowledges](Delivery::ack) each delivery, and returns a result for each, in order. In a
    /// stored queue they share a commit or a round trip.
    #[must_use = "some leases may have lapsed"]
    pub fn ack_batch(
        &self,
        deliveries: impl IntoIterator<Item = Delivery<T>>,
    ) -> Vec<Result<(), QueueError>> {
        block_on(ack_all(deliveries, Caller::Thread))
    }

    /// The async form of [`ack_batch`](Self::ack_batch).
    #[must_use = "some leases may have lapsed"]
    pub async fn ack_batch_async(
        &self,
        deliveries: impl IntoIterator<Item = Delivery<T>>,
    ) -> Vec<Result<(), QueueError>> {
        ack_all(deliveries, Caller::Future).await
    }
}

/// Submits all before any is waited for. So once the future has been polled, dropping it fails no attempt.
async fn ack_all<T>(
    deliveries: impl IntoIterator<Item = Delivery<T>>,
    caller: Caller,
) -> Vec<Result<(), QueueError>> {
    let mut deliveries = Vec::from_iter(deliveries);
    deliveries.iter_mut().for_each(|delivery| delivery.settled = true);
    let mut replies = Vec::with_capacity(deliveries.len());
    // The deliveries may come from several queues.
    let by_queue = deliveries.chunk_by(|a, b| Arc::ptr_eq(&a.hub, &b.hub));
    for some in by_queue.flat_map(|same| same.chunks(MAX_BATCH)) {
        match some[0].hub.store.ack_at_once(&mut some.iter().map(|it| &it.record)) {
            Some(acted) => replies.extend(acted.into_iter().map(|acted| Reply::Ready(Ok(acted)))),
            None => replies.extend(some.iter().map(|it| it.submit(Event::Ack, None))),
        }
    }

    let mut results = Vec::with_capacity(replies.len());
    let mut successors: Vec<(Arc<Hub<T>>, Vec<MessageId>)> = Vec::new();
    for (delivery, reply) in deliveries.into_iter().zip(replies) {
        let acted = caller.wait(reply).await;
        if let Ok(Acted { successor: Some(next), .. }) = acted {
            match successors.iter_mut().find(|(hub, _)| Arc::ptr_eq(hub, &delivery.hub)) {
                Some((_, ids)) => ids.push(next),
                None => successors.push((delivery.hub.clone(), vec![next])),
            }
        }
        results.push(acted.and_then(|acted| delivery.confirmed(acted, Event::Ack)));
    }
    for (hub, ids) in successors {
        hub.try_to_plan(&ids, caller).await;
    }
    results
}

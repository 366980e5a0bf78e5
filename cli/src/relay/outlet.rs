//! Moves messages from the store to the target as they fall due.

use std::convert::Infallible;

use futures_util::future::join_all;
use tickwheel::queue::Delivery;
use tokio::time::sleep;

use super::broker::{Broker, Link};
use super::envelope::Envelope;
use super::publisher::{Fate, Publisher};
use super::{BATCH, LEASE, Queue, RETRY_WAIT, Result, topology};

/// Returns `Ok` once it is told to stop and has finished what it has in hand.
pub async fn run(broker: &Broker<'_>, link: &Link, queue: &Queue) -> Result<()> {
    // A relay that cannot publish takes nothing, and so leaves it to any other on the same queue.
    topology::declare_all(broker.settings, &link.connection).await?;
    let mut publisher = Publisher::new(broker.settings, &link.connection);
    loop {
        let due = tokio::select! {
            biased;
            () = broker.stop.cancelled() => return Ok(()),
            () = link.lost.cancelled() => return Err("the connection was lost".into()),
            due = next_batch(queue) => due,
        };
        let envelopes = Vec::from_iter(due.iter().map(Delivery::payload));
        let fates = tokio::select! {
            fates = publisher.forward(&envelopes) => fates,
            never = keep_leases(&due) => match never {},
        };
        settle(queue, due, fates).await;
        publisher.check()?;
    }
}

/// Waits out a store that fails.
async fn next_batch(queue: &Queue) -> Vec<Delivery<Envelope>> {
    loop {
        match queue.recv_batch_async(BATCH.into()).await {
            Ok(due) => return due,
            Err(error) => log!("outlet: {error}; trying again in {RETRY_WAIT:?}"),
        }
        sleep(RETRY_WAIT).await;
    }
}

/// Without this, a batch that the broker is slow to confirm would be published again.
async fn keep_leases(due: &[Delivery<Envelope>]) -> Infallible {
    loop {
        sleep(LEASE / 4).await;
        // A lease that is lost for good shows when the message is settled.
        join_all(due.iter().map(|delivery| delivery.extend_async(LEASE))).await;
    }
}

async fn settle(queue: &Queue, due: Vec<Delivery<Envelope>>, fates: Vec<Fate>) {
    let (mut done, mut retries, mut rejections) = (Vec::new(), Vec::new(), Vec::new());
    let mut last_cause = None;
    for (delivery, fate) in due.into_iter().zip(fates) {
        match fate {
            Fate::Done => done.push(delivery),
            Fate::Retry(cause) => {
                retries.push(delivery.with_error(last_cause.insert(cause)).retry_async());
            }
            Fate::Unsendable(cause) => {
                log!("message {} stays among the store's dead letters: {cause:?}", delivery.id());
                rejections.push(delivery.with_error(cause).reject_async());
            }
        }
    }
    if let Some(cause) = last_cause {
        log!("outlet: {} of a batch will be tried again: {cause:?}", retries.len());
    }
    // If a retry or a rejection fails, the lease lapses and the message comes again.
    let (acks, ..) =
        tokio::join!(queue.ack_batch_async(done), join_all(retries), join_all(rejections));
    if let Some(error) = acks.into_iter().find_map(|ack| ack.err()) {
        log!("messages that were published may be published again: {error}");
    }
}

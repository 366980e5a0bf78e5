//! Gives a steward's unplanned occurrences their slots, a batch at a time.

use std::mem;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use super::trouble::Trouble;
use crate::queue::hub::{Caller, Hub};
use crate::queue::{MessageId, QueueError};

type Planned = Result<(), (QueueError, Vec<MessageId>)>;

pub(super) struct Planner<'a, T> {
    hub: Arc<Hub<T>>,
    batch: Option<Pin<Box<dyn Future<Output = Planned> + Send + 'a>>>,
    next_batch: Vec<MessageId>,
    failed: Vec<MessageId>,
}

impl<'a, T: Send + Sync + 'a> Planner<'a, T> {
    pub(super) fn new(hub: &Arc<Hub<T>>) -> Self {
        Self { hub: hub.clone(), batch: None, next_batch: Vec::new(), failed: Vec::new() }
    }

    pub(super) fn add(&mut self, ids: impl IntoIterator<Item = MessageId>) {
        self.next_batch.extend(ids);
    }

    pub(super) fn awaits_store(&self) -> bool {
        self.batch.is_some() || !self.next_batch.is_empty()
    }

    pub(super) fn take_failed(&mut self) -> Vec<MessageId> {
        mem::take(&mut self.failed)
    }

    pub(super) fn poll(&mut self, trouble: &mut Trouble<T>, cx: &mut Context<'_>) {
        while self.awaits_store() {
            let batch = self.batch.get_or_insert_with(|| {
                let (hub, ids) = (self.hub.clone(), mem::take(&mut self.next_batch));
                Box::pin(
                    async move { hub.plan_all(&ids, Caller::Future).await.map_err(|it| (it, ids)) },
                )
            });
            let Poll::Ready(planned) = batch.as_mut().poll(cx) else { return };
            self.batch = None;
            if let Err((error, ids)) = planned {
                trouble.store_failed(error);
                self.failed.extend(ids);
            }
        }
    }
}

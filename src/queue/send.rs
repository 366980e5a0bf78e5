//! Putting messages in.

use super::rules::admit::Intent;
use super::store::{Checked, Reply, Sent};
use super::types::MAX_BATCH;
use super::{DelayQueue, Message, MessageId, Replaced, SendError};

impl<T> DelayQueue<T> {
    /// Adds a message. If a live message has the same key, the new one is kept out.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tickwheel::{Wheel, queue::{DelayQueue, Message, QueueError}};
    /// # let queue = DelayQueue::builder(&Wheel::new()).in_memory();
    /// let timeout = Message::new("close it").after(Duration::from_secs(1800)).key("order-42");
    /// let id = queue.send(timeout.clone())?;
    ///
    /// let again = queue.send(timeout).unwrap_err();
    /// assert_eq!(*again.reason(), QueueError::Duplicate(id));
    /// # Ok::<(), QueueError>(())
    /// ```
    ///
    /// # Errors
    ///
    /// The error gives the message back, with one of these [reasons](super::QueueError): `Duplicate`,
    /// `Full`, `Closed`, `UnknownLevel`, `InvalidKey`, `InvalidArgument` for its headers, group or chain,
    /// and for a stored queue `Encode` or `PayloadTooLarge`.
    pub fn send(&self, message: Message<T>) -> Result<MessageId, SendError<T>> {
        self.count(self.insert(message, Intent::Send).wait()).map(|sent| sent.id)
    }

    /// The async form of [`send`](Self::send).
    ///
    /// # Errors
    ///
    /// As for `send`.
    pub async fn send_async(&self, message: Message<T>) -> Result<MessageId, SendError<T>> {
        self.count(self.insert(message, Intent::Send).get().await).map(|sent| sent.id)
    }

    /// Adds a message in place of the waiting one with the same key, if there is one.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tickwheel::{Wheel, queue::{DelayQueue, Message, QueueError}};
    /// # let queue = DelayQueue::builder(&Wheel::new()).in_memory();
    /// let save = |text| Message::new(text).after(Duration::from_secs(5)).key("draft-7");
    /// let first = queue.replace(save("Dear"))?;
    /// let second = queue.replace(save("Dear Sir"))?;
    /// assert_eq!((first.previous, second.previous), (None, Some(first.id)));
    /// # Ok::<(), QueueError>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`send`](Self::send), but in place of `Duplicate` there is `InFlight`, if a consumer
    /// holds the message with that key.
    pub fn replace(&self, message: Message<T>) -> Result<Replaced, SendError<T>> {
        self.count(self.insert(message, Intent::Replace).wait())
    }

    /// The async form of [`replace`](Self::replace).
    ///
    /// # Errors
    ///
    /// As for `replace`.
    pub async fn replace_async(&self, message: Message<T>) -> Result<Replaced, SendError<T>> {
        self.count(self.insert(message, Intent::Replace).get().await)
    }

    /// Like [`replace`](Self::replace), but it also succeeds while a consumer holds the message with that
    /// key. That one gives up the key and runs on, so the last event is never dropped. If it belongs to a
    /// series, that ends.
    ///
    /// ```
    /// # use tickwheel::{Wheel, queue::{DelayQueue, Message, QueueError}};
    /// # let queue = DelayQueue::builder(&Wheel::new()).in_memory();
    /// queue.debounce(Message::new("Dear").key("draft-7"))?;
    /// let saving = queue.recv()?;
    /// queue.debounce(Message::new("Dear Sir").key("draft-7"))?;
    /// saving.ack()?;
    /// assert_eq!(*queue.recv()?.payload(), "Dear Sir");
    /// # Ok::<(), QueueError>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`send`](Self::send), but never `Duplicate`.
    pub fn debounce(&self, message: Message<T>) -> Result<Replaced, SendError<T>> {
        self.count(self.insert(message, Intent::Debounce).wait())
    }

    /// The async form of [`debounce`](Self::debounce).
    ///
    /// # Errors
    ///
    /// As for `debounce`.
    pub async fn debounce_async(&self, message: Message<T>) -> Result<Replaced, SendError<T>> {
        self.count(self.insert(message, Intent::Debounce).get().await)
    }

    /// [Sends](Self::send) each message, and returns a result for each, in order. One that is refused
    /// does not stop the rest. A stored queue writes up to 1,000, or 16 MiB, at a time, and takes no
    /// more than that from the iterator.
    #[must_use = "some messages may have been refused"]
    pub fn send_batch(
        &self,
        messages: impl IntoIterator<Item = Message<T>>,
    ) -> Vec<Result<MessageId, SendError<T>>> {
        let mut messages = messages.into_iter().fuse();
        let mut results = Vec::with_capacity(messages.size_hint().0.min(MAX_BATCH));
        while let Some(reply) = self.insert_some(&mut messages, &results) {
            results.extend(
                reply.wait().into_iter().map(|result| self.count(result).map(|sent| sent.id)),
            );
        }
        results
    }

    /// The async form of [`send_batch`](Self::send_batch).
    #[must_use = "some messages may have been refused"]
    pub async fn send_batch_async(
        &self,
        messages: impl IntoIterator<Item = Message<T>>,
    ) -> Vec<Result<MessageId, SendError<T>>> {
        let mut messages = messages.into_iter().fuse();
        let mut results = Vec::with_capacity(messages.size_hint().0.min(MAX_BATCH));
        while let Some(reply) = self.insert_some(&mut messages, &results) {
            results.extend(
                reply.get().await.into_iter().map(|result| self.count(result).map(|sent| sent.id)),
            );
        }
        results
    }

    #[inline(always)]
    pub(super) fn count(&self, sent: Sent<T>) -> Sent<T> {
        sent.inspect(|_| self.hub().telemetry.sent())
    }

    #[inline(always)]
    pub(super) fn insert(&self, message: Message<T>, intent: Intent) -> Reply<Sent<T>> {
        match self.check(message, intent) {
            Ok((message, terms)) => self.hub().store.insert(message, terms),
            Err(refused) => Reply::Ready(Err(refused)),
        }
    }

    /// Starts on the next part of a batch, given the results so far.
    fn insert_some(
        &self,
        messages: &mut impl Iterator<Item = Message<T>>,
        results: &[Result<MessageId, SendError<T>>],
    ) -> Option<Reply<Vec<Sent<T>>>> {
        // Waiting out an outage once for each part would take without bound.
        let recent = results.iter().rev().take(MAX_BATCH);
        let mut reasons = recent.filter_map(|result| Some(result.as_ref().err()?.reason()));
        let outage = reasons.find(|reason| reason.is_unreachable());
        let mut messages = messages.peekable();
        messages.peek()?;
        let check = |message| match outage {
            Some(outage) => Err(SendError::new(outage.clone(), message)),
            None => self.check(message, Intent::Send),
        };
        Some(self.hub().store.insert_some(&mut messages.map(check)))
    }

    #[inline(always)]
    pub(super) fn check(&self, message: Message<T>, intent: Intent) -> Checked<T> {
        let hub = self.hub();
        match hub.check_open().and_then(|()| hub.settings.terms(&message, intent)) {
            Ok(terms) => Ok((message, terms)),
            Err(reason) => Err(SendError::new(reason, message)),
        }
    }
}

//! The plainest way to run a handler for each message.

use std::fmt::Display;

use super::{DelayQueue, Delivery, QueueError};

impl<T: Send + Sync> DelayQueue<T> {
    /// Runs `handler` for each message, on `concurrency` threads, until the queue is closed or its
    /// store is [stopped](super::Store::stop).
    ///
    /// `Ok` acknowledges the message. `Err` or a panic [retries](Delivery::retry) it, with the text as
    /// its last error. A message is leased only when a thread is free for it; a handler that needs
    /// longer than the lease must [`extend`](Delivery::extend) it, or its verdict is ignored and the
    /// attempt has failed. A [`consumer`](Self::consumer) renews leases, outlasts failures of the store, and
    /// lets a handler reject a message or choose a wait.
    ///
    /// The call blocks, and returns when the last handler has finished.
    ///
    /// ```
    /// # use tickwheel::{Wheel, queue::{DelayQueue, Message, QueueError}};
    /// # let queue = DelayQueue::builder(&Wheel::new()).in_memory();
    /// queue.send(Message::new("42"))?;
    /// queue.consume(4, |delivery| {
    ///     let order: u64 = delivery.payload().parse()?;
    ///     println!("closing order {order}");
    ///     queue.close(); // A service would do this when it is told to stop.
    ///     Ok::<(), std::num::ParseIntError>(())
    /// })?;
    /// # Ok::<(), QueueError>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`QueueError::InvalidArgument`] unless `concurrency` is 1 to 4,096. [`QueueError::Store`] if a
    /// thread cannot be started or a receive fails; call `consume` again to go on.
    pub fn consume<E: Display>(
        &self,
        concurrency: usize,
        handler: impl Fn(&Delivery<T>) -> Result<(), E> + Sync,
    ) -> Result<(), QueueError> {
        let consumer = self.consumer().concurrency(concurrency).without_perseverance();
        consumer.run(|delivery| handler(delivery).map_err(|error| error.to_string().into()))
    }
}

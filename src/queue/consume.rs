//! Running a handler for each message.

use std::any::Any;
use std::fmt::Display;
use std::panic::{self, AssertUnwindSafe};
use std::thread;

use super::{DelayQueue, Delivery, QueueError};

/// The most threads that one call of `consume` starts.
const MAX_CONCURRENCY: usize = 4096;

impl<T: Send + Sync> DelayQueue<T> {
    /// Runs `handler` for each message, on `concurrency` threads, until the queue is closed.
    ///
    /// `Ok` acknowledges the message. `Err` or a panic [retries](Delivery::retry) it, with the text as
    /// its last error. A message is leased only when a thread is free for it; a handler that needs
    /// longer than the lease must [`extend`](Delivery::extend) it, or its verdict is ignored and the
    /// attempt has failed. To reject a message or choose a wait, loop over [`recv`](Self::recv) instead.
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
        if !(1..=MAX_CONCURRENCY).contains(&concurrency) {
            return Err(QueueError::InvalidArgument(format!(
                "the concurrency must be 1 to {MAX_CONCURRENCY}, not {concurrency}"
            )));
        }
        // This thread alone waits on the store, and leases as many messages as threads are free.
        thread::scope(|scope| {
            let (work, inbox) = crossbeam_channel::unbounded();
            let (report_free, freed) = crossbeam_channel::unbounded();
            for _ in 0..concurrency {
                let (inbox, report_free, handler) = (inbox.clone(), report_free.clone(), &handler);
                let consumer = move || {
                    while let (Ok(()), Ok(delivery)) = (report_free.send(()), inbox.recv()) {
                        handle(delivery, handler);
                    }
                };
                let thread = thread::Builder::new().name("tickwheel-consumer".into());
                thread.spawn_scoped(scope, consumer).map_err(QueueError::no_thread)?;
            }
            drop(report_free);

            let mut free = 0;
            while free > 0 || freed.recv().is_ok() {
                free = free.max(1) + freed.try_iter().count();
                let deliveries = match self.recv_batch(free) {
                    Err(QueueError::Closed) => break,
                    deliveries => deliveries?,
                };
                free -= deliveries.len();
                for delivery in deliveries {
                    // `inbox` is alive here, so the channel is open.
                    let _ = work.send(delivery);
                }
            }
            Ok(())
        })
    }
}

fn handle<T, E: Display>(delivery: Delivery<T>, handler: impl Fn(&Delivery<T>) -> Result<(), E>) {
    let run = || handler(&delivery).map_err(|error| error.to_string());
    let result = panic::catch_unwind(AssertUnwindSafe(run));
    // If the store does not take the verdict, the lease lapses and the message comes again.
    let _ = match result.unwrap_or_else(|panic| Err(describe(&*panic))) {
        Ok(()) => delivery.ack(),
        Err(error) => delivery.with_error(error).retry(),
    };
}

fn describe(panic: &(dyn Any + Send)) -> String {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    match text.or_else(|| panic.downcast_ref::<&str>().copied()) {
        Some(text) => format!("the handler panicked: {text}"),
        None => "the handler panicked".to_owned(),
    }
}

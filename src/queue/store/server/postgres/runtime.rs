//! The driver needs a tokio runtime, and a caller may be inside one of its own, where another can
//! neither be run nor dropped. So each connection has a thread.

use std::pin::Pin;
use std::thread;

use crossbeam_channel::bounded;
use tokio::sync::mpsc;

use crate::queue::types::{QueueError, StoreErrorKind};

/// Runs the future that `main` makes, on a new thread.
pub(super) fn spawn(
    name: &str,
    main: impl AsyncFnOnce() + Send + 'static,
) -> Result<(), QueueError> {
    let (report, failure) = bounded(1);
    let run = move || match tokio::runtime::Builder::new_current_thread().enable_all().build() {
        Ok(runtime) => {
            drop(report);
            runtime.block_on(main());
        }
        Err(error) => drop(report.send(error)),
    };
    thread::Builder::new().name(name.into()).spawn(run).map_err(QueueError::no_thread)?;
    failure.recv().map_or(Ok(()), |error| Err(QueueError::no_thread(error)))
}

type Job<S> = Box<dyn for<'a> FnOnce(&'a mut S) -> Pin<Box<dyn Future<Output = ()> + 'a>> + Send>;

/// A value that lives on such a thread, which ends after this is dropped.
pub(super) struct OnThread<S> {
    jobs: mpsc::UnboundedSender<Job<S>>,
}

impl<S: Send + 'static> OnThread<S> {
    pub(super) fn start(
        name: &str,
        mut value: S,
        close: impl AsyncFnOnce(S) + Send + 'static,
    ) -> Result<Self, QueueError> {
        let (jobs, mut inbox) = mpsc::unbounded_channel::<Job<S>>();
        spawn(name, async move || {
            while let Some(job) = inbox.recv().await {
                job(&mut value).await;
            }
            close(value).await;
        })?;
        Ok(Self { jobs })
    }

    /// Blocks while `work` runs there.
    pub(super) fn with<R: Send + 'static>(
        &self,
        work: impl AsyncFnOnce(&mut S) -> Result<R, QueueError> + Send + 'static,
    ) -> Result<R, QueueError> {
        let (reply, result) = bounded(1);
        // If the thread is gone, the job is dropped and the reply with it.
        let _ = self
            .jobs
            .send(Box::new(|value| Box::pin(async move { drop(reply.send(work(value).await)) })));
        result.recv().unwrap_or_else(|_| {
            Err(QueueError::store(StoreErrorKind::Other, "the connection's thread has ended"))
        })
    }
}

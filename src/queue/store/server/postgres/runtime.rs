//! The driver needs a tokio runtime. Each connection has a small one, which runs on the thread that
//! uses the connection, so a call costs no switch of threads.

use std::time::Duration;
use std::{io, panic, thread};

use tokio::runtime::{self, Handle};

/// Unlike tokio's own, it may be used and dropped inside another runtime.
pub(super) struct Runtime(Option<runtime::Runtime>);

impl Runtime {
    pub(super) fn new() -> io::Result<Self> {
        let mut builder = runtime::Builder::new_current_thread();
        // Its only threads are those that look up a host's name.
        let runtime = builder.enable_all().thread_keep_alive(Duration::ZERO).build()?;
        Ok(Self(Some(runtime)))
    }

    /// Blocks until `work` is done.
    pub(super) fn run<R: Send>(&self, work: impl AsyncFnOnce() -> R + Send) -> io::Result<R> {
        let runtime = self.0.as_ref().expect("it is taken only in `drop`");
        let run = || runtime.block_on(work());
        if Handle::try_current().is_err_and(|error| error.is_missing_context()) {
            return Ok(run());
        }
        // Tokio refuses to run one runtime inside another.
        thread::scope(|scope| {
            let builder = thread::Builder::new().name("tickwheel-postgres".into());
            let result = builder.spawn_scoped(scope, run)?.join();
            Ok(result.unwrap_or_else(|panic| panic::resume_unwind(panic)))
        })
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}

//! Work on threads of its own.

use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use crossbeam_channel::{Receiver, Sender, TryRecvError};

use super::fault::Fault;
use super::takeovers::Takeovers;

/// The pause after a refusal for a missing right, which is unlikely to be granted soon.
pub(super) const PAUSE_WHEN_DENIED: Duration = Duration::from_secs(60);

/// A thread that keeps a connection up. Dropping this ends it.
pub(super) struct Background {
    _alive: Sender<()>,
}

/// The thread's side of a [`Background`].
pub(super) struct Duty {
    alive: Receiver<()>,
    failures: u32,
}

impl Background {
    /// Runs `work` until it returns `Ok`, with a pause after each failure.
    pub(super) fn start(
        takeovers: Arc<Takeovers>,
        mut work: impl FnMut(&mut Duty) -> Result<(), Fault> + Send + 'static,
    ) -> io::Result<Self> {
        let (sender, alive) = crossbeam_channel::bounded(0);
        let mut duty = Duty { alive, failures: 0 };
        thread::Builder::new().name("tickwheel-redis".into()).spawn(move || {
            while duty.goes_on() {
                let seen = takeovers.count();
                let Err(fault) = work(&mut duty) else { return };
                duty.failures = duty.failures.saturating_add(1);
                match fault.code() {
                    Some("NOPERM") => _ = duty.alive.recv_timeout(PAUSE_WHEN_DENIED),
                    _ => takeovers.pause(seen, duty.failures, Duration::MAX),
                }
            }
        })?;
        Ok(Self { _alive: sender })
    }
}

impl Duty {
    pub(super) fn goes_on(&self) -> bool {
        self.alive.try_recv() == Err(TryRecvError::Empty)
    }

    /// Starts the pauses afresh.
    pub(super) fn succeeded(&mut self) {
        self.failures = 0;
    }
}

/// Runs `work`, which cannot be interrupted, on a thread that the caller can leave behind.
pub(super) fn detach<R: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> R + Send + 'static,
) -> io::Result<Receiver<R>> {
    let (sender, result) = crossbeam_channel::bounded(1);
    thread::Builder::new().name(name.into()).spawn(move || drop(sender.send(work())))?;
    Ok(result)
}

//! Trying several ways to a server, of which any may hang.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::timeout;

use super::fault::Fault;

/// How long an attempt has before the next one starts beside it.
const HEAD_START: Duration = Duration::from_secs(1);

/// Remembers which candidate to start with: the last that worked, or the one after that which hung.
#[derive(Default)]
pub(super) struct Rota(AtomicUsize);

/// Moves the rota on by one when a race ends with no winner, also by being dropped.
struct Unwon<'a> {
    rota: &'a Rota,
    start: usize,
}

impl Drop for Unwon<'_> {
    fn drop(&mut self) {
        // If another race has ended meanwhile, it knows better.
        let next = self.start.wrapping_add(1);
        let _ = self.rota.0.compare_exchange(self.start, next, Relaxed, Relaxed);
    }
}

impl Rota {
    pub(super) fn first(&self, candidates: usize) -> usize {
        self.0.load(Relaxed) % candidates
    }

    pub(super) fn pass(&self) {
        self.0.fetch_add(1, Relaxed);
    }

    /// Returns the first success, or else the fault that tells most.
    pub(super) async fn race<R: Send + 'static, F>(
        &self,
        candidates: usize,
        attempt: impl Fn(usize) -> F,
    ) -> Result<R, Fault>
    where
        F: Future<Output = Result<R, Fault>> + Send + 'static,
    {
        let unwon = Unwon { rota: self, start: self.0.load(Relaxed) };
        let mut untried =
            (0..candidates).cycle().skip(unwon.start % candidates.max(1)).take(candidates);
        let (mut running, mut faults) = (JoinSet::new(), Vec::new());
        loop {
            if let Some(index) = untried.next() {
                let attempt = attempt(index);
                running.spawn(async move { (index, attempt.await) });
            }
            match timeout(HEAD_START, running.join_next()).await {
                Ok(Some(Ok((index, Ok(success))))) => {
                    std::mem::forget(unwon);
                    self.0.store(index, Relaxed);
                    return Ok(success);
                }
                Ok(Some(Ok((_, Err(fault))))) => faults.push(fault),
                Ok(None) => break,
                Ok(Some(Err(_))) | Err(_) => {}
            }
        }
        // A refusal says more than a standby does, and that more than silence.
        let weight = |fault: &Fault| (!fault.may_pass(), matches!(fault, Fault::WrongRole(..)));
        let nothing = || Fault::Unresolved(io::Error::other("no address could be tried"));
        Err(faults.into_iter().max_by_key(weight).unwrap_or_else(nothing))
    }
}

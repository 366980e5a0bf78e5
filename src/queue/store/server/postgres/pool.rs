//! A store's connections for calls. Each is made when all the others are busy.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use tokio::task::yield_now;
use tokio::time::timeout_at;

use super::address::Address;
use super::fault::Fault;
use super::runtime::Runtime;
use super::session::Session;

pub(super) const SIZE: usize = 3;

const GOODBYE_LIMIT: Duration = Duration::from_millis(250);

pub(super) struct Pool {
    pub(super) address: Address,
    /// The last is taken first, and those that are connected are last.
    idle: Mutex<Vec<Link>>,
    returned: Condvar,
    breaks: AtomicU64,
}

#[derive(Default)]
struct Link {
    session: Option<Session>,
    runtime: Option<Runtime>,
}

/// Gives a link back, also after a panic.
struct Loan<'a> {
    pool: &'a Pool,
    link: Link,
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        let mut idle = self.pool.idle.lock();
        let place = if self.link.session.is_some() { idle.len() } else { 0 };
        idle.insert(place, std::mem::take(&mut self.link));
        self.pool.returned.notify_one();
    }
}

impl Pool {
    pub(super) fn new(address: Address) -> Self {
        let idle = Mutex::new((0..SIZE).map(|_| Link::default()).collect());
        Self { address, idle, returned: Condvar::new(), breaks: AtomicU64::new(0) }
    }

    /// How often a connection has broken. Each time, the server may have crashed and lost commits.
    pub(super) fn breaks(&self) -> u64 {
        self.breaks.load(Relaxed)
    }

    /// Tries `work` once. Getting a connection has until `reach_by`, and all of it until `end_by`.
    pub(super) fn attempt<R: Send>(
        &self,
        reach_by: Instant,
        end_by: Instant,
        work: impl AsyncFnOnce(&mut Session) -> Result<R, Fault> + Send,
    ) -> Result<R, Fault> {
        let mut loan = self.lend(reach_by)?;
        let Link { session: kept, runtime } = &mut loan.link;
        let runtime = match runtime {
            Some(runtime) => runtime,
            None => runtime.insert(Runtime::new().map_err(Fault::Local)?),
        };
        let attempt = async || {
            let session = timeout_at(reach_by.into(), self.connected(kept.take())).await;
            // This closes the sockets of any attempts to connect that were given up.
            if !matches!(session, Ok(Ok(_))) {
                yield_now().await;
            }
            let mut session = session??;
            let result = timeout_at(end_by.into(), work(&mut session)).await?;
            if result.as_ref().is_err_and(|fault| fault.may_pass() && !fault.is_contention()) {
                self.breaks.fetch_add(1, Relaxed);
            } else {
                *kept = Some(session);
            }
            result
        };
        let result = runtime.run(attempt).map_err(Fault::Local)?;
        if matches!(result, Err(Fault::Timeout)) {
            // The idle connections lead to the same silent host.
            self.idle.lock().iter_mut().for_each(|link| link.session = None);
            self.address.try_others_first();
        }
        result
    }

    fn lend(&self, deadline: Instant) -> Result<Loan<'_>, Fault> {
        let mut idle = self.idle.lock();
        self.returned.wait_while_until(&mut idle, |idle| idle.is_empty(), deadline);
        Ok(Loan { pool: self, link: idle.pop().ok_or(Fault::Busy)? })
    }

    async fn connected(&self, session: Option<Session>) -> Result<Session, Fault> {
        if let Some(mut session) = session {
            if !session.has_ended().await {
                return Ok(session);
            }
            self.breaks.fetch_add(1, Relaxed);
        }
        // The future is large, and seldom needed.
        Box::pin(Session::start(&self.address)).await
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        let deadline = Instant::now() + GOODBYE_LIMIT;
        for link in self.idle.get_mut() {
            if let (Some(session), Some(runtime)) = (link.session.take(), &link.runtime) {
                let _ = runtime.run(async || timeout_at(deadline.into(), session.close()).await);
            }
        }
    }
}
